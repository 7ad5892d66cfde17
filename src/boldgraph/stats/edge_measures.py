"""Each scan's connectivity as vectors over the edges of the upper triangle, in row-major order."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial.distance import squareform

SHRINKAGE = 0.3  # towards the identity, before the matrix logarithm
MAX_CORRELATION = 0.999  # keeps Fisher's z finite
MIN_WINDOW_LENGTH = 4  # volumes
WINDOW_OVERLAP = 4  # variability uses windows that start a quarter of their length apart
_MAX_OVERLAPPING_WINDOWS = 128
_BATCH_SCANS = 32  # bounds the float64 copies


@dataclass(frozen=True, eq=False)
class EdgeMeasures:
    """Arrays of (scans, edges) float32, with NaN where a scan lacks an edge."""

    fisher_z: np.ndarray
    logarithm: np.ndarray  # of the shrunk correlation matrix
    dynamic: dict[str, np.ndarray]  # `trend` and `variability` over windows; empty without windows

    @property
    def region_count(self) -> int:
        return _count_regions(self.fisher_z.shape[1])


def measure_matrices(
    correlations: Iterable[np.ndarray], windows: Iterable[np.ndarray] | None = None
) -> EdgeMeasures:
    """Measure each scan's Pearson matrix (regions, regions) and its `windows` (windows, regions, regions).

    Diagonals are ignored. Both arguments may be generators, so that one scan is in memory at a time.
    """
    dynamics = []
    for matrices in () if windows is None else windows:
        fisher_z = _compute_fisher_z(matrices)
        dynamics.append(_measure_dynamics(fisher_z, fisher_z))
    return _collect_measures([_compute_fisher_z(matrix) for matrix in correlations], dynamics)


def measure_series(
    scans: Iterable[Sequence[np.ndarray]], window_count: int = 4, volume_limit: int | None = None
) -> EdgeMeasures:
    """Measure each scan's runs, each (time, regions), of which the first `volume_limit` volumes are used.

    Runs are standardised and concatenated. There are no dynamic measures if `window_count` is below 2 or
    any scan is too short for that many windows.
    """
    fisher_z, dynamics = [], []
    for runs in scans:
        series = np.concatenate([_standardize_series(np.asarray(run, float)) for run in runs])[:volume_limit]
        fisher_z.append(_correlate_windows(series, len(series), 1)[0])
        length = len(series) // max(window_count, 1)
        if window_count > 1 and length >= MIN_WINDOW_LENGTH:
            step = max(length // WINDOW_OVERLAP, len(series) // _MAX_OVERLAPPING_WINDOWS, 1)
            series = series.astype(np.float32)
            disjoint = _correlate_windows(series, length, length)[:window_count]
            dynamics.append(_measure_dynamics(disjoint, _correlate_windows(series, length, step)))
    return _collect_measures(fisher_z, dynamics)


def average_edges(values: np.ndarray, membership: csr_array) -> np.ndarray:
    """Return (scans, sets) means of `values` (scans, edges) over the sets of `membership` (sets, edges).

    A scan's missing edges are replaced by its mean deviation from the other scans, so that lacking a
    strong edge does not lower its mean. The mean is NaN for a scan that lacks the whole set.
    """
    known_counts = np.isfinite(values).sum(axis=0)
    edge_means = np.nansum(values, axis=0, dtype=float) / np.maximum(known_counts, 1)
    deviations = []
    with np.errstate(invalid="ignore"):
        for start in range(0, len(values), _BATCH_SCANS):
            batch = (values[start : start + _BATCH_SCANS] - edge_means).T
            deviations.append((membership @ np.nan_to_num(batch)) / (membership @ np.isfinite(batch)))
        return np.hstack(deviations).T + (membership @ edge_means) / (membership @ (known_counts > 0))


def _collect_measures(
    fisher_z: list[np.ndarray], dynamics: list[tuple[np.ndarray, np.ndarray]]
) -> EdgeMeasures:
    dynamic = {}
    if len(dynamics) == len(fisher_z):
        dynamic = dict(zip(("trend", "variability"), map(np.stack, zip(*dynamics, strict=True)), strict=True))
    dynamics.clear()
    stacked = np.stack(fisher_z)
    fisher_z.clear()
    return EdgeMeasures(stacked, _compute_logarithms(stacked), dynamic)


def _count_regions(edge_count: int) -> int:
    return round((1 + np.sqrt(1 + 8 * edge_count)) / 2)


def _standardize_series(series: np.ndarray) -> np.ndarray:
    """Return (..., time, regions) with zero mean and unit variance; NaN if constant or with a NaN."""
    with np.errstate(invalid="ignore"):
        centered = series - series[..., :1, :]  # exact zeros for a constant region
        centered -= centered.mean(axis=-2, keepdims=True)
        return centered / np.sqrt(np.square(centered).mean(axis=-2, keepdims=True))


def _correlate_windows(series: np.ndarray, length: int, step: int) -> np.ndarray:
    """Return Fisher's z, (windows, edges), in the windows of `length` volumes that start `step` apart."""
    starts = np.arange(0, len(series) - length + 1, step)
    windows = _standardize_series(series[starts[:, None] + np.arange(length)])
    return _compute_fisher_z(windows.mT @ windows / length)


def _compute_fisher_z(matrices: np.ndarray) -> np.ndarray:
    correlations = matrices[..., ~np.tri(matrices.shape[-1], dtype=bool)].astype(np.float32)
    return np.arctanh(correlations.clip(-MAX_CORRELATION, MAX_CORRELATION))


def _measure_dynamics(disjoint: np.ndarray, overlapping: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the linear trend over `disjoint` windows and the SD over `overlapping` ones.

    Each is divided by its root mean square: short or noisy scans vary more on every edge.
    """
    trend = np.linspace(-1, 1, len(disjoint), dtype=np.float32) @ disjoint
    return _normalize_edges(trend), _normalize_edges(overlapping.std(axis=0))


def _normalize_edges(values: np.ndarray) -> np.ndarray:
    known = values[np.isfinite(values)]
    return values / np.sqrt(np.square(known).mean()) if known.any() else values


def _compute_logarithms(fisher_z: np.ndarray) -> np.ndarray:
    """Return the edges of each scan's matrix logarithm.

    An entry of a logarithm depends on all regions. Edges among the regions that every scan has are
    computed from those regions alone, so that a region missing in one group does not shift them.
    """
    region_count = _count_regions(fisher_z.shape[1])
    presence = np.array([squareform(np.isfinite(row), checks=False).any(axis=0) for row in fisher_z])
    is_common = presence.all(axis=0)
    logarithms = np.empty_like(fisher_z)
    for row, is_present, output in zip(fisher_z, presence, logarithms, strict=True):
        shrunk = squareform((1 - SHRINKAGE) * np.tanh(np.nan_to_num(row)), checks=False)
        np.fill_diagonal(shrunk, 1)
        logarithm = np.zeros((region_count, region_count), np.float32)
        for is_selected in [is_present] if is_present.sum() == is_common.sum() else [is_present, is_common]:
            block = np.ix_(is_selected, is_selected)
            eigenvalues, vectors = np.linalg.eigh(shrunk[block])
            # The floor projects a matrix that is not positive semidefinite.
            logarithm[block] = (vectors * np.log(np.maximum(eigenvalues, SHRINKAGE))) @ vectors.T
        output[:] = np.where(np.isfinite(row), squareform(logarithm, checks=False), np.nan)
    return logarithms
