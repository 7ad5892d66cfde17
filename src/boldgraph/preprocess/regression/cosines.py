"""The orthonormal DCT-II basis, in which drift, band-pass filters and autocorrelation are diagonal.

Cosine k of n volumes is cos(pi (t + 1/2) k / n), with frequency k / (2 n TR) Hz.
"""

import numpy as np

# Regularizes the fit inside a block of censored volumes, where it is ill-conditioned.
RIDGE = 1e-10


def make_cosine_basis(volume_count: int, times: np.ndarray, count: int) -> np.ndarray:
    """Return the first `count` cosines at the volume indices `times`, shape (times, count)."""
    lookup_table = np.sqrt(2 / volume_count) * np.cos(
        np.pi / (2 * volume_count) * np.arange(4 * volume_count)
    )
    columns = lookup_table.take(np.outer(2 * times + 1, np.arange(count)) % len(lookup_table))
    columns[:, :1] = volume_count**-0.5
    return columns


def count_drift_cosines(volume_count: int, repetition_time: float, high_pass: float) -> int:
    """Count the cosines, including the intercept, whose period is at least `high_pass` seconds."""
    return min(volume_count, int(2 * volume_count * repetition_time / high_pass) + 1) if high_pass else 1


def make_cosine_drift(volume_count: int, repetition_time: float, high_pass: float) -> np.ndarray:
    """Return the drift regressors for a cutoff period of `high_pass` seconds, shape (volume_count, k)."""
    return make_cosine_basis(
        volume_count, np.arange(volume_count), count_drift_cosines(volume_count, repetition_time, high_pass)
    )


def compute_dct(columns: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """Return the DCT (volumes, k) of `columns` (kept volumes, k), zero-filled where `kept` is false."""
    from scipy.fft import dct  # Deferred: the import takes 0.1 s, and unfiltered series do not need it.

    padded = np.zeros((len(kept), columns.shape[1]))
    padded[kept] = columns
    return dct(padded, norm="ortho", axis=0, overwrite_x=True)


def compute_inverse_dct(coordinates: np.ndarray) -> np.ndarray:
    """Return the inverse DCT along axis 0. `coordinates` is overwritten."""
    from scipy.fft import idct

    return idct(coordinates, norm="ortho", axis=0, overwrite_x=True)


def apply_band_pass(columns: np.ndarray, kept: np.ndarray, start: int, stop: int) -> tuple[np.ndarray, int]:
    """Project `columns` (kept volumes, k) on the cosines `start:stop`; also return the projection's rank.

    The result is the least-squares fit of the cosines below `stop` to the kept volumes, minus the fit of
    those below `start`. Censoring a volume therefore removes no in-band signal from the others.
    """
    coordinates = compute_dct(columns, kept)
    censored_basis = make_cosine_basis(len(kept), np.flatnonzero(~kept), stop)
    drift, drift_rank = _fit_cosines(coordinates[:start], censored_basis[:, :start])
    coordinates[:stop], rank = _fit_cosines(coordinates[:stop], censored_basis)
    coordinates[:start] -= drift
    coordinates[stop:] = 0
    filtered = compute_inverse_dct(coordinates)
    return filtered if kept.all() else filtered[kept], round(rank - drift_rank)


def _fit_cosines(products: np.ndarray, censored_basis: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the cosine coefficients from their inner `products` with the data, and the fit's trace.

    With G = `censored_basis`, the cosines at the censored volumes, the Gram matrix is I - G'G. The Woodbury
    identity reduces its inverse to a system with one unknown per censored volume.
    """
    inverse = np.linalg.inv((1 + RIDGE) * np.eye(len(censored_basis)) - censored_basis @ censored_basis.T)
    return products + censored_basis.T @ (inverse @ (censored_basis @ products)), len(
        products
    ) - RIDGE * np.trace(inverse)
