"""Permutation tests of differences in the graphs' structure.

Row 0 of every array is the observed data, and each further row is a permutation.
"""

import numpy as np

from boldgraph.stats.exceedances import (
    compute_p_values,
    count_exceedances,
    count_pooled_exceedances,
)

_ATOL = 1e-9  # statistics that differ from zero by rounding errors alone must tie


def compute_group_contrast(values: np.ndarray, group_sizes: np.ndarray, min_std: float = 1e-12) -> np.ndarray:
    """Reduce `values`, (rows, groups, tests), to a statistic of the group differences, (rows, tests).

    Each group's deviation from the grand mean is standardised over the rows, with a standard deviation of at
    least `min_std`. That removes the bias due to group size, and puts all tests on one scale.
    """
    deviations = values - np.average(values, axis=1, weights=group_sizes, keepdims=True)
    z_scores = (deviations - deviations.mean(axis=0)) / np.maximum(deviations.std(axis=0), min_std)
    return np.sum(z_scores**2, axis=1)


def compute_uncorrected_p_values(statistics: np.ndarray) -> np.ndarray:
    """Compare each test of `statistics`, (rows, tests), with its own permutations."""
    return compute_p_values(count_exceedances(statistics[0], statistics[1:], atol=_ATOL), len(statistics) - 1)


def compute_fwer_p_values(observed: np.ndarray, maxima: np.ndarray) -> np.ndarray:
    """Compare each of `observed`, (tests,), with every row's largest statistic, `maxima` (max-T)."""
    return compute_p_values(count_pooled_exceedances(observed, maxima[1:], atol=_ATOL), len(maxima) - 1)
