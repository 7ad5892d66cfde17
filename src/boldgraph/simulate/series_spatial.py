"""A second simulator of resting-state cohorts, which shares no mechanism with the factor model.

Activity spreads between regions that are near in space, has heavy tails, and is seen through a
haemodynamic response with measurement noise. Its dynamics are not aligned to the analysis windows.
"""

import numpy as np

from boldgraph.simulate.series import SimulatedSeries

EFFECT_STRENGTHS = {"static": 0.6, "switching": 1.0, "oscillating": 1.2, "episode": 1.5, "none": 0.0}
_EPISODE_FRACTION = 0.25  # of the scan


def simulate_spatial_series(
    effect: str = "switching",
    seed: int = 0,
    n_control: int = 8,
    n_case: int = 16,
    n_volumes: int = 800,
    n_regions: int = 150,
    n_planted: int = 5,
) -> SimulatedSeries:
    """Simulate a cohort whose cases have `n_planted` regions driven by activity at a distant site.

    The coupling gain depends on `effect`:

    - `static`: constant;
    - `switching`: positive or negative, with random sign flips, on average six per scan;
    - `oscillating`: a sinusoid of 1.5 to 3 cycles per scan, with a random phase for each subject;
    - `episode`: zero except for a quarter of the scan, with a random onset for each subject;
    - `none`: zero.

    With a time-varying gain, controls receive its mean, and independent noise of the remaining variance. The
    expected static covariance is therefore equal in both groups.
    """
    if effect not in EFFECT_STRENGTHS:
        raise ValueError(f"Unknown effect {effect!r}: choose from {', '.join(EFFECT_STRENGTHS)}.")
    rng = np.random.default_rng(seed)
    positions = rng.uniform(0, 1, (n_regions, 3))
    distance = np.linalg.norm(positions[:, None] - positions, axis=-1)
    kernel = np.exp(-0.5 * (distance / (n_regions ** (-1 / 3))) ** 2)
    planted = np.sort(rng.permutation(n_regions)[:n_planted])
    distant_regions = np.argsort(distance[planted], axis=1)[:, n_regions // 2 :]
    drivers = np.array([rng.choice(np.setdiff1d(row, planted)) for row in distant_regions], dtype=int)
    lags = np.arange(12) * 2.0  # seconds
    response = lags**5 * np.exp(-lags) / 120 - lags**15 * np.exp(-lags) / 7.8e12

    labels = np.repeat([0, 1], [n_control, n_case])
    series = np.empty((len(labels), n_volumes, n_regions), dtype=np.float32)
    for subject, label in enumerate(labels):
        subject_kernel = kernel * rng.lognormal(0, 0.3, kernel.shape)
        subject_kernel /= np.linalg.norm(subject_kernel, axis=1, keepdims=True)
        length = n_volumes + len(lags) - 1
        activity = rng.laplace(0, 0.5**0.5, (length, n_regions)) @ subject_kernel.T
        activity += rng.uniform(0.2, 0.5) * rng.standard_normal((length, 1))
        strength, gain = (
            EFFECT_STRENGTHS[effect] * rng.uniform(0.7, 1.3),
            _sample_gain(effect, length, rng)[:, None],
        )
        drive = activity[:, drivers]
        independent_noise = rng.standard_normal(drive.shape) * drive.std(axis=0)
        if label or effect != "static":
            mean = _EPISODE_FRACTION if effect == "episode" else 0
            activity[:, planted] += strength * (
                mean * drive + (gain - mean) * (drive if label else independent_noise)
            )
        bold = np.lib.stride_tricks.sliding_window_view(activity, len(lags), axis=0) @ response[::-1]
        series[subject] = 0.8 * bold / bold.std(axis=0) + 0.6 * rng.standard_normal(bold.shape)
    return SimulatedSeries(series, labels, planted[:0] if effect == "none" else planted)


def _sample_gain(effect: str, length: int, rng: np.random.Generator) -> np.ndarray:
    time = np.linspace(0, 1, length)
    if effect == "switching":
        return (-1.0) ** (rng.integers(2) + np.cumsum(rng.random(length) < 6 / length))
    if effect == "oscillating":
        return np.sin(2 * np.pi * (rng.uniform(1.5, 3) * time + rng.random()))
    if effect == "episode":
        return (
            np.abs(time - rng.uniform(_EPISODE_FRACTION / 2, 1 - _EPISODE_FRACTION / 2))
            < _EPISODE_FRACTION / 2
        ).astype(float)
    return np.ones(length)
