"""Simulate resting-state cohorts from a factor model, with a group difference in known regions."""

from dataclasses import dataclass

import numpy as np

EFFECT_STRENGTHS = {"static": 0.32, "dynamic": 0.42, "unlocked": 0.5, "diffuse": 0.07, "none": 0.0}
_PHASE_COUNT = 4
_WEAK_FACTOR_COUNT = 30
_AUTOCORRELATION = 0.5


@dataclass(frozen=True)
class SimulatedSeries:
    series: np.ndarray  # (subjects, volumes, regions) float32, of about unit variance
    labels: np.ndarray  # (subjects,): 0 for the controls, who come first, and 1 for the cases
    planted: np.ndarray  # the indices of the changed regions; empty without a focal effect


def simulate_series(
    effect: str = "static",
    seed: int = 0,
    n_control: int = 8,
    n_case: int = 16,
    n_volumes: int = 800,
    n_regions: int = 150,
    n_planted: int = 5,
    strength: float | None = None,
) -> SimulatedSeries:
    """Sample x(t) = L f(t) + u e(t), with a global factor, one for each module and many weak ones.

    In the cases, each planted region also loads on one module that is not its own, by `strength` times:

    - `static`: 1 throughout;
    - `dynamic`: a ramp from 1 to -1 over the scan, which leaves static connectivity unchanged;
    - `unlocked`: the same levels, in a random order for each subject;
    - `diffuse`: 1 throughout, but weakly and in every region;
    - `none`: 0.
    """
    if effect not in EFFECT_STRENGTHS:
        raise ValueError(f"Unknown effect {effect!r}: choose from {', '.join(EFFECT_STRENGTHS)}.")
    rng = np.random.default_rng(seed)
    n_modules = int(np.clip(n_regions // 6, 2, 8))
    module = np.arange(n_regions) * n_modules // n_regions
    loadings = np.hstack(
        [
            np.eye(n_modules)[module] * rng.uniform(0.35, 0.6, (n_regions, 1)),
            rng.uniform(0.2, 0.4, (n_regions, 1)),
            rng.normal(0, 0.05, (n_regions, _WEAK_FACTOR_COUNT)),
        ]
    )
    changed = np.sort(rng.permutation(n_regions)[: n_regions if effect == "diffuse" else n_planted])
    other_modules = (module[changed] + rng.integers(1, n_modules, len(changed))) % n_modules
    change = np.zeros_like(loadings)
    change[changed, other_modules] = rng.choice([-1, 1], len(changed))
    change *= EFFECT_STRENGTHS[effect] if strength is None else strength

    labels = np.repeat([0, 1], [n_control, n_case])
    series = [
        _simulate_subject(
            loadings,
            change * label * (effect != "none"),
            _sample_effect_time_course(effect, rng),
            n_volumes,
            rng,
        )
        for label in labels
    ]
    planted = changed[:0] if effect in ("diffuse", "none") else changed
    return SimulatedSeries(np.array(series, dtype=np.float32), labels, planted)


def _sample_effect_time_course(effect: str, rng: np.random.Generator) -> np.ndarray:
    """Sample the multiplier of the loading change in each phase of one subject's scan."""
    ramp = np.linspace(1, -1, _PHASE_COUNT)
    levels = {"dynamic": ramp, "unlocked": rng.permutation(ramp)}.get(effect, np.ones(_PHASE_COUNT))
    return levels * rng.normal(1, 0.25)


def _simulate_subject(
    loadings: np.ndarray,
    change: np.ndarray,
    time_course: np.ndarray,
    n_volumes: int,
    rng: np.random.Generator,
) -> np.ndarray:
    n_regions, n_factors = loadings.shape
    subject_loadings = loadings * rng.lognormal(0, 0.12, n_factors) + rng.normal(0, 0.05, loadings.shape)
    sources = rng.standard_normal((n_volumes, n_factors + n_regions))
    sources[1:] *= np.sqrt(1 - _AUTOCORRELATION**2)
    for time in range(1, n_volumes):
        sources[time] += _AUTOCORRELATION * sources[time - 1]

    phases = []
    for level, phase in zip(time_course, np.array_split(sources, _PHASE_COUNT), strict=True):
        shared = subject_loadings + level * change + rng.normal(0, 0.02, subject_loadings.shape)
        shared *= np.minimum(1, 0.97 / np.linalg.norm(shared, axis=1, keepdims=True))
        unique = np.sqrt(1 - np.square(shared).sum(axis=1))
        phases.append(phase[:, :n_factors] @ shared.T + phase[:, n_factors:] * unique)
    return np.vstack(phases)
