"""Nuisance regression, band-pass filtering and censoring as one linear model.

    y = [trend | confounds | stop-band cosines] beta + e

The result is e. As all terms are removed at once, the filter cannot reintroduce what the regression
removed (Hallquist et al. 2013; Lindquist et al. 2019), nor can a censored spike leak into its neighbours.
"""

from dataclasses import dataclass

import numpy as np

from boldgraph.preprocess.regression.cosines import apply_band_pass
from boldgraph.preprocess.regression.least_squares import (
    compute_column_norms,
    compute_orthonormal_basis,
    compute_residuals,
    find_zero_columns,
    mask_invalid_data,
)

type Band = tuple[float | None, float | None]


@dataclass(frozen=True)
class DenoisingResult:
    """`series` is (volumes, regions): NaN where `kept` is false, and in missing or constant regions."""

    series: np.ndarray
    kept: np.ndarray
    degrees_of_freedom: int


def denoise(
    series: np.ndarray,
    confounds: np.ndarray | None = None,
    *,
    kept: np.ndarray | None = None,
    detrend: bool = True,
    band: Band | None = None,
    repetition_time: float | None = None,
) -> DenoisingResult:
    """Regress the trend, confounds and stop band jointly out of `series` (volumes, regions).

    `confounds` is (volumes, k). `kept` (volumes,) is false for volumes to censor. `band` is (low, high) in
    Hz, with None for no cutoff, and requires `repetition_time` in seconds.
    """
    values, kept, region_mask = mask_invalid_data(series, kept)
    result = np.full(np.shape(series), np.nan)
    if not kept.any():
        return DenoisingResult(result, kept, 0)

    volume_indices = np.flatnonzero(kept)
    nuisance = (
        np.empty((len(volume_indices), 0))
        if confounds is None
        else np.asarray(confounds, float)[volume_indices]
    )
    if detrend:
        nuisance = np.column_stack([volume_indices, nuisance])
    norms, degrees_of_freedom = compute_column_norms(values), len(volume_indices)
    if band is not None or nuisance.size:
        values -= values.mean(axis=0)
        nuisance, degrees_of_freedom = _normalize_columns(nuisance), degrees_of_freedom - 1
    if band is not None:
        # Filtering the data and the other columns alike gives the joint fit (Frisch-Waugh-Lovell).
        span_mask = kept[volume_indices[0] : volume_indices[-1] + 1]
        cosine_range = _find_cosine_range(band, len(span_mask), repetition_time)
        filtered, degrees_of_freedom = apply_band_pass(
            np.hstack([values, nuisance]), span_mask, *cosine_range
        )
        values, nuisance = np.hsplit(filtered, [len(norms)])

    basis, _ = compute_orthonormal_basis(nuisance)
    residuals, degrees_of_freedom = (
        compute_residuals(basis, values),
        max(degrees_of_freedom - basis.shape[1], 0),
    )
    residuals[:, find_zero_columns(residuals, norms)] = np.nan
    if degrees_of_freedom:
        result[kept if region_mask.all() else np.ix_(kept, region_mask)] = residuals
    return DenoisingResult(result, kept, degrees_of_freedom)


def _normalize_columns(columns: np.ndarray) -> np.ndarray:
    """Centre `columns` and scale them to unit norm, so that units do not affect rank. Drop constant ones."""
    centred = columns - columns.mean(axis=0)
    centred = centred[:, ~find_zero_columns(centred, compute_column_norms(columns))]
    return centred / compute_column_norms(centred)


def _find_cosine_range(band: Band, volume_count: int, repetition_time: float | None) -> tuple[int, int]:
    """Return the (start, stop) indices of the cosines within `band`, always excluding the intercept."""
    if not repetition_time:
        raise ValueError(f"band={band} requires repetition_time in seconds, got {repetition_time}.")
    frequencies = np.arange(1, volume_count) / (2 * volume_count * repetition_time)
    below, not_above = frequencies < (band[0] or 0), frequencies <= (band[1] or np.inf)
    return 1 + int(below.sum()), 1 + int(not_above.sum())
