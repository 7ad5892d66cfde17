"""Exceedance counts and the p-values that follow from them."""

import numpy as np
import pytest

from boldgraph.stats.exceedances import compute_p_values, count_exceedances, count_pooled_exceedances


@pytest.mark.parametrize("count", [count_exceedances, count_pooled_exceedances])
@pytest.mark.parametrize("statistic", [2.0, -2.0])
def test_rounding_error_counts_as_tie(count, statistic):
    null = statistic + np.array([[-1e-3], [-1e-7], [0.0], [1.0]])
    assert count(np.array([statistic]), null).tolist() == [3]


@pytest.mark.parametrize("count", [count_exceedances, count_pooled_exceedances])
def test_atol_ties_statistics_near_zero(count):
    observed, null = np.array([1e-12]), np.zeros((4, 1))
    assert count(observed, null).tolist() == [0]
    assert count(observed, null, atol=1e-9).tolist() == [4]


def test_max_t_p_values_are_at_least_uncorrected_p_values():
    null, observed = np.array([[1.0, 4.0], [2.0, 0.0], [0.0, 1.0]]), np.array([3.0, 5.0])
    assert compute_p_values(count_exceedances(observed, null), 3).tolist() == [0.25, 0.25]
    assert compute_p_values(count_pooled_exceedances(observed, null.max(axis=1)), 3).tolist() == [0.5, 0.25]
