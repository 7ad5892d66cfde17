"""P-values from resampled statistics, and corrections for multiple tests.

In every array of resampled statistics, row 0 is the observed data and counts as one resample.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from scipy.stats import false_discovery_control

TIE_TOLERANCE = 1e-5  # relative: equivalent sign patterns differ by float32 rounding


def compute_tie_threshold(values: np.ndarray) -> np.ndarray:
    """Return the smallest values that count as reaching `values`."""
    return values - TIE_TOLERANCE * np.abs(values) if values.dtype == np.float32 else values


def compute_tail_p(null: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the fraction of `null` (resamples,) that reaches each of `values`."""
    return (len(null) - np.searchsorted(np.sort(null), compute_tie_threshold(values))) / len(null)


def combine_statistics(families: Sequence[np.ndarray], weights: Sequence[float] | None = None) -> np.ndarray:
    """Return Tippett's combination of several (resamples, tests) statistics; larger is more extreme.

    Each value is ranked among the row maxima of its family, and the best rank over the families is kept.
    The standardised value breaks ties, which would otherwise raise the smallest attainable p-value.
    A rank is divided by its family's weight, which is the family's relative share of the error rate.
    """
    combined = np.array(-np.inf)
    for statistics, weight in zip(families, weights or [1] * len(families), strict=True):
        maxima = statistics.max(axis=1)
        median, upper = np.quantile(maxima.astype(float), [0.5, 0.9])
        tie_break = np.arctan((statistics - median) / (upper - median or 1)) / 4  # below 1/2 in magnitude
        ranks = len(maxima) * compute_tail_p(maxima, statistics)
        combined = np.maximum(combined, (tie_break - ranks) / weight)
    return combined


def combine_null_distributions(distributions: Iterable[np.ndarray]) -> np.ndarray:
    """Return Tippett's combination (resamples,) of several statistics of that shape."""
    return combine_statistics([distribution[:, None] for distribution in distributions])[:, 0]


def compute_observed_p(distribution: np.ndarray) -> float:
    """Return the p-value of row 0 of `distribution` (resamples,)."""
    return float(compute_tail_p(distribution, distribution[:1])[0])


def adjust_fdr(p_values: np.ndarray) -> np.ndarray:
    """Return Benjamini-Hochberg p-values. A NaN is no test, and stays NaN."""
    adjusted, is_tested = np.full(len(p_values), np.nan), np.isfinite(p_values)
    if is_tested.any():
        adjusted[is_tested] = false_discovery_control(p_values[is_tested])
    return adjusted


def adjust_holm(p_values: np.ndarray) -> np.ndarray:
    """Return Holm's family-wise p-values. A NaN is no test, and stays NaN."""
    adjusted = np.full(len(p_values), np.nan)
    order = np.argsort(p_values)[: np.isfinite(p_values).sum()]
    adjusted[order] = np.minimum(np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1)), 1)
    return adjusted
