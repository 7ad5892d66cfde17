"""Confounds and quality metrics, as fMRIPrep and Nipype define them."""

import numpy as np
from scipy import linalg

COMPCOR_COMPONENT_COUNT = 6
CARPET_SIZE = (240, 1200)  # maximum rows and columns


def remove_linear_trend(series: np.ndarray) -> np.ndarray:
    """Return `series` (volumes, voxels) without each voxel's mean and slope."""
    ramp = np.linspace(-1, 1, len(series), dtype=series.dtype)
    centred = series - series.mean(0, dtype=float).astype(series.dtype)
    centred -= np.outer(ramp, ramp @ centred / (ramp @ ramp))
    return centred


def compute_tsnr(series: np.ndarray) -> float:
    """Return the median over voxels of the mean divided by the standard deviation about a linear trend."""
    return float(np.median(series.mean(0) / np.maximum(remove_linear_trend(series).std(0), 1e-12)))


def compute_expected_dvars(series: np.ndarray) -> float:
    """Return the null DVARS (Nichols, 2013): the mean over voxels of sqrt(2 (1 - rho)) x a robust SD."""
    sorted_series = np.sort(series, axis=0)
    robust_std = (sorted_series[3 * (len(series) - 1) // 4] - sorted_series[(len(series) - 1) // 4]) / 1.349
    centred = series - series.mean(0)
    rho = (centred[1:] * centred[:-1]).sum(0) / np.maximum((centred**2).sum(0), 1e-24)
    return float(
        (np.sqrt(2 * np.maximum(1 - rho, 0)) * robust_std)[robust_std > 0].sum()
        / max((robust_std > 0).sum(), 1)
    )


def compute_compcor(series: np.ndarray, drift: np.ndarray) -> np.ndarray:
    """Return the leading principal components (volumes, k) of the tissue `series` (volumes, voxels).

    Voxels are standardised after removing `drift`, which is (volumes, n) with orthogonal columns. Each
    component's largest entry is positive.
    """
    basis = (drift / np.linalg.norm(drift, axis=0)).astype(np.float32)
    values = series - series.mean(0, dtype=float).astype(np.float32)
    values -= basis @ (basis.T @ values)
    values /= np.maximum(values.std(0), 1e-12)
    is_tall = len(values) > values.shape[1]
    gram = values.T @ values if is_tall else values @ values.T
    eigenvalues, vectors = linalg.eigh(
        gram, subset_by_index=(max(len(gram) - COMPCOR_COMPONENT_COUNT, 0), len(gram) - 1)
    )
    vectors = vectors[:, eigenvalues > 1e-5 * eigenvalues[-1]][:, ::-1]
    components = values @ vectors if is_tall else vectors
    components = components / np.linalg.norm(components, axis=0)
    return components * np.sign(components[abs(components).argmax(0), np.arange(components.shape[1])])


def compute_carpet(series: np.ndarray) -> np.ndarray:
    """Return the uint8 carpet plot (voxels, time) of detrended `series`: -2.5 to 2.5 SD in 16 grey levels."""
    max_rows, max_columns = CARPET_SIZE
    values = remove_linear_trend(series[:, subsample_indices(series.shape[1], max_rows)])
    starts = subsample_indices(len(values), max_columns)
    values = np.add.reduceat(values, starts) / np.diff(starts, append=len(values))[:, None]
    scores = values / np.maximum(values.std(0), 1e-12)
    return (np.clip(scores.T * 3 + 7.5, 0, 15).round() * 17).astype(np.uint8)


def subsample_indices(size: int, max_count: int) -> np.ndarray:
    """Return at most `max_count` evenly spaced indices of range(size)."""
    count = min(size, max_count)
    return np.arange(count) * size // max(count, 1)
