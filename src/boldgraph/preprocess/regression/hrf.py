"""SPM's canonical haemodynamic response function (HRF), and its convolution with stimuli."""

import math

import numpy as np

HRF_DURATION = 32.0  # seconds
OVERSAMPLING = 16  # SPM's microtime resolution


def sample_canonical_hrf(step: float, delay: float = 0.0) -> np.ndarray:
    """Sample h(t - delay) every `step` seconds up to 32 s, and normalize it to sum to one.

    h(t) = gamma(t; 6) - gamma(t; 16) / 6.
    """
    times = np.maximum(np.arange(math.floor(HRF_DURATION / step + 1e-9) + 1) * step - delay, 0.0)
    response = np.exp(-times) * (times**5 / math.gamma(6) - times**15 / math.gamma(16) / 6)
    return response / response.sum()


def make_hrf_basis(step: float) -> np.ndarray:
    """Return the HRF and its orthogonalized time derivative (a 1 s difference), shape (samples, 2)."""
    response = sample_canonical_hrf(step)
    return _orthogonalize_pair(response, response - sample_canonical_hrf(step, delay=1.0))


def compute_stimulus_regressors(
    onsets: np.ndarray,
    durations: np.ndarray,
    volume_count: int,
    repetition_time: float,
    reference: float = 0.5,
) -> np.ndarray:
    """Return the response to one trial type and its time derivative, shape (volume_count, 2).

    `onsets` and `durations` are in seconds from the start of the first volume; volume i is sampled at (i +
    `reference`) TR. A long block plateaus at one, and a zero-duration event has the area of a 1 s block.
    """
    step = repetition_time / OVERSAMPLING
    basis = make_hrf_basis(step)
    lead_bin_count = len(basis) - 1
    is_impulse = durations <= 0
    heights = np.where(is_impulse, 1 / step, 1.0)

    # Bin j is centred on reference TR + (j - lead_bin_count) step. A partly covered bin is prorated.
    bin_count = lead_bin_count + (volume_count - 1) * OVERSAMPLING + 1
    starts = np.where(is_impulse, onsets - step / 2, onsets)
    edges = np.concatenate([starts, starts + np.where(is_impulse, step, durations)])
    position = np.clip((edges - reference * repetition_time) / step + lead_bin_count + 0.5, 0, bin_count)
    index, jumps = position.astype(int), np.concatenate([heights, -heights])
    next_bin_jumps = jumps * (position - index)
    changes = np.bincount(index, jumps - next_bin_jumps, bin_count + 2) + np.bincount(
        index + 1, next_bin_jumps, bin_count + 2
    )
    stimulus = np.cumsum(changes)[:bin_count]

    windows = np.lib.stride_tricks.sliding_window_view(stimulus, len(basis))[::OVERSAMPLING]
    response, derivative = (windows @ basis[::-1]).T
    return _orthogonalize_pair(response, derivative)


def _orthogonalize_pair(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    squared_norm = first @ first
    return np.column_stack([first, second - first * (first @ second / squared_norm if squared_norm else 0.0)])
