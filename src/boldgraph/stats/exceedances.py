"""Permutation p-values from exceedance counts, with max-T (FWER) and FDR corrections.

`observed` holds one statistic for each test and `null` one row for each permutation, without the observed
row. Larger statistics are more extreme, and all must be finite.

A permutation that repeats or mirrors the observed labels must tie with them despite rounding errors. A null
statistic therefore counts as an exceedance down to `observed - RTOL * |observed| - atol`.
"""

import numpy as np

RTOL = 1e-5


def count_exceedances(observed: np.ndarray, null: np.ndarray, *, atol: float = 0.0) -> np.ndarray:
    """Count, for each test, the rows of `null`, (permutations, tests), that reach `observed`, (tests,)."""
    return np.sum(null >= _compute_tie_thresholds(observed, atol), axis=0)


def count_pooled_exceedances(observed: np.ndarray, null: np.ndarray, *, atol: float = 0.0) -> np.ndarray:
    """Count, for each of `observed`, the values of `null` that reach it, whatever the shape of `null`.

    With each permutation's maximum over the tests as `null`, these are the counts of Westfall and Young's
    max-T procedure, which controls the family-wise error rate.
    """
    return null.size - np.searchsorted(np.sort(null, axis=None), _compute_tie_thresholds(observed, atol))


def compute_p_values(exceedance_counts: np.ndarray, permutation_count: int) -> np.ndarray:
    """Convert exceedance counts to p-values. The observed labels count as one more permutation."""
    return (exceedance_counts + 1) / (permutation_count + 1)


def compute_fdr(observed: np.ndarray, null: np.ndarray, *, atol: float = 0.0) -> np.ndarray:
    """Return each test's FDR-adjusted p-value, for `observed`, (tests,), and `null`, (permutations, tests).

    The rate is the mean number of statistics at least as extreme in a row, the observed row included, divided
    by that number in the observed row. This is Benjamini and Hochberg's rate with the null distribution
    pooled over the tests, so it can reach 1 / (permutations + 1) for any number of tests.
    """
    discovery_counts = count_pooled_exceedances(observed, observed, atol=atol)
    null_counts = count_pooled_exceedances(observed, null, atol=atol)
    rates = (null_counts + discovery_counts) / (len(null) + 1) / discovery_counts
    ascending = np.argsort(observed, kind="stable")
    rates[ascending] = np.minimum.accumulate(rates[ascending])
    return np.clip(rates, compute_p_values(count_exceedances(observed, null, atol=atol), len(null)), 1.0)


def _compute_tie_thresholds(observed: np.ndarray, atol: float) -> np.ndarray:
    return np.minimum(observed * (1 - RTOL), observed * (1 + RTOL)) - atol
