import bct
import numpy as np
import pandas as pd
import pytest
from scipy.linalg import logm
from scipy.sparse import csr_array
from scipy.spatial.distance import squareform

from boldgraph import GroupComparison
from boldgraph.stats.edge_measures import average_edges, measure_matrices, measure_series
from boldgraph.stats.region_scores import RegionAccumulator


def test_measures_equal_their_definitions():
    series = np.random.default_rng(0).normal(size=(80, 5))
    measures, correlation = measure_series([[series]]), np.corrcoef(series.T)
    np.testing.assert_allclose(
        np.tanh(measures.fisher_z[0]), squareform(correlation, checks=False), atol=1e-6
    )
    logarithm = logm(0.7 * correlation + 0.3 * np.eye(5))
    np.testing.assert_allclose(measures.logarithm[0], squareform(logarithm, checks=False), atol=1e-5)
    windows = np.array([np.corrcoef(part.T) for part in np.split(series, 4)])
    trend = measure_matrices([correlation], [windows]).dynamic["trend"]
    np.testing.assert_allclose(measures.dynamic["trend"], trend, atol=1e-4)


def test_missing_region_does_not_shift_the_logarithm_of_other_edges():
    rng = np.random.default_rng(0)
    series = rng.normal(size=(80, 5)) + rng.normal(size=(80, 1))
    logarithm = measure_series([[series], [series * [0, 1, 1, 1, 1]]]).logarithm
    assert np.isnan(logarithm[1, :4]).all()
    np.testing.assert_allclose(logarithm[1, 4:], logarithm[0, 4:], atol=1e-6)


def test_missing_edge_does_not_shift_a_mean():
    means = average_edges(np.array([[1.0, 5], [1, 5], [1, np.nan]]), csr_array(np.ones((1, 2))))
    np.testing.assert_allclose(means, 3)


def test_region_kernel_equals_its_matrix_form():
    statistics, evidence = np.random.default_rng(0).gamma(1, size=(2, 30, 21)).astype(np.float32)
    evidence -= 0.5
    accumulator = RegionAccumulator(7)
    accumulator.add_chunk(statistics, evidence)

    wald, matrices = (np.array([squareform(row) for row in edges]) for edges in (statistics, evidence))
    rows = matrices.sum(axis=2, keepdims=True)
    floored, others = np.maximum(rows, rows[1:].std()), np.maximum(rows - matrices, 1.5 * rows[1:].std())
    sums = (matrices * np.minimum(1, floored / floored.mT) ** 3).sum(axis=2)
    maxima = (wald * np.minimum(1, others / others.mT)).max(axis=2)
    np.testing.assert_allclose(accumulator.get_region_statistics(), [sums, maxima], atol=1e-4)


def test_nbs_components_equal_bctpy():
    rng = np.random.default_rng(0)
    fisher_z = np.array([squareform(row) for row in rng.normal(0, 0.1, (20, 190))])
    # With equal group sizes, the HC2 t is bctpy's pooled t.
    participants = pd.DataFrame({"group": ["a"] * 10 + ["b"] * 10})
    comparison = GroupComparison(resample_count=999, nbs_threshold=2.0).fit(np.tanh(fisher_z), participants)
    p_values, labels, _ = bct.nbs_bct(fisher_z[:10].T, fisher_z[10:].T, 2.0, k=100, seed=0)

    expected, components = squareform(labels), comparison.edges_["component"].fillna(0).to_numpy()
    assert len(comparison.components_) == len(p_values) > 1
    np.testing.assert_array_equal(components > 0, expected > 0)
    np.testing.assert_array_equal(components[:, None] == components, expected[:, None] == expected)
    assert comparison.components_["p_fwer"].min() == pytest.approx(p_values.min(), abs=0.15)
