"""Equivalence classes, measures and the undirected model, against brute force and other libraries."""

from itertools import combinations, permutations

import bct
import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.covariance import graphical_lasso

from boldgraph.dag.equivalence import compute_cpdag, select_acyclic_edges
from boldgraph.dag.inference.measures import (
    MEASURES,
    compute_degrees,
    compute_graph_measures,
    compute_group_measures,
    is_hub,
    match_density,
)
from boldgraph.dag.model import Moments, compute_covariance
from boldgraph.dag.undirected import estimate_partial_correlations, fit_group_graphical_lasso
from boldgraph.simulate.networks import simulate_networks

SEEDS = st.integers(0, 10_000)


def make_random_graph(seed, d, density):
    return (np.random.default_rng(seed).random((d, d)) < density) & ~np.eye(d, dtype=bool)


def find_colliders(graph):
    pairs = ((i, k, j) for j in range(len(graph)) for i, k in combinations(np.flatnonzero(graph[:, j]), 2))
    return {(i, k, j) for i, k, j in pairs if not graph[i, k] and not graph[k, i]}


@settings(max_examples=150)
@given(SEEDS, st.floats(0.3, 0.9), st.sampled_from([0.0, 0.3]))
def test_cpdag_equals_union_of_equivalent_dags(seed, density, known_fraction):
    graph = np.triu(make_random_graph(seed, 5, density))
    known = graph & make_random_graph(seed + 1, 5, known_fraction)
    union, truth = np.zeros_like(graph), find_colliders(graph)
    for positions in map(np.array, permutations(range(5))):
        other = (graph | graph.T) & (positions[:, None] < positions)
        if other[known].all() and find_colliders(other) == truth:
            union |= other
    np.testing.assert_array_equal(compute_cpdag(graph, known), union)


def test_select_acyclic_edges_drops_weakest_unfixed_edge():
    strength, fixed = np.array([[0, 3.0, 0], [0, 0, 2], [1, 0, 0]]), np.zeros((3, 3), bool)
    assert np.argwhere(select_acyclic_edges(strength, fixed)).tolist() == [[0, 1], [1, 2]]
    fixed[2, 0] = True
    assert np.argwhere(select_acyclic_edges(strength, fixed)).tolist() == [[0, 1], [2, 0]]


@given(SEEDS, st.integers(2, 25), st.floats(0, 0.5))
def test_graph_measures_match_bctpy_and_networkx(seed, d, density):
    graph = make_random_graph(seed, d, density)
    matrix = graph.astype(float)
    local = bct.efficiency_wei(matrix, local=True)  # bctpy's binary version ignores incoming neighbours
    expected = [bct.clustering_coef_bd(matrix).mean(), bct.efficiency_bin(matrix), local.mean()]
    np.testing.assert_allclose(compute_graph_measures(graph), expected, atol=1e-12)
    undirected = nx.Graph(graph | graph.T)
    expected = [
        nx.average_clustering(undirected),
        nx.global_efficiency(undirected),
        nx.local_efficiency(undirected),
    ]
    np.testing.assert_allclose(compute_graph_measures(graph | graph.T), expected, atol=1e-12)


def test_match_density_keeps_strongest_edges():
    graphs = np.array(
        [np.triu(make_random_graph(seed, 12, density)) for seed, density in enumerate((0.2, 0.6))]
    )
    weights = graphs * np.random.default_rng(0).standard_normal(graphs.shape)
    strongest = np.abs(weights[1]) >= np.sort(np.abs(weights[1]), axis=None)[-graphs[0].sum()]
    matched = match_density(graphs, np.abs(weights + weights.mT))
    np.testing.assert_array_equal(matched, [graphs[0], strongest])
    actual = dict(zip(MEASURES, compute_group_measures(graphs, weights)[1], strict=True))
    assert actual["density", False] == pytest.approx(nx.density(nx.DiGraph(graphs[1])))
    assert actual["clustering", True] == pytest.approx(nx.average_clustering(nx.DiGraph(strongest)))


def test_degrees_count_undirected_edge_half_and_identify_hubs():
    graph = np.zeros((1, 20, 20), bool)
    graph[0, 0, 2:12] = graph[0, 10:, 1] = graph[0, 2, 0] = True
    actual = compute_degrees(graph)[0]
    assert actual[:, 0].tolist() == [0.5, 9.5, 10]
    assert [np.flatnonzero(kind).tolist() for kind in is_hub(actual)] == [[1], [0], [0, 1]]


def simulate_moments(sizes, d):
    networks = simulate_networks("directed", 0, sizes, d, edges="weak")
    return Moments(
        np.array([compute_covariance(rows) for rows in networks.rows]), np.array(sizes, float)
    ), networks


def test_single_group_graphical_lasso_matches_scikit_learn():
    moments, _ = simulate_moments((90,), 15)
    _, expected = graphical_lasso(moments.correlation[0], 0.2, tol=1e-8, enet_tol=1e-10)
    np.testing.assert_allclose(fit_group_graphical_lasso(moments, 0.12, 0.08, 1e-8)[0], expected, atol=1e-5)


def test_group_graphical_lasso_satisfies_optimality_conditions():
    moments, _ = simulate_moments((90, 30, 60), 15)
    precision = fit_group_graphical_lasso(moments, 0.1, 0.15, 1e-9)
    negative_gradient = (moments.row_counts / 60)[:, None, None] * (
        np.linalg.inv(precision) - moments.correlation
    )
    thresholded = np.sign(negative_gradient) * np.maximum(np.abs(negative_gradient) - 0.1, 0)
    norms = np.linalg.norm(precision, axis=0) * ~np.eye(15, dtype=bool)
    assert np.linalg.norm(thresholded, axis=0)[norms == 0].max() <= 0.15 + 1e-6
    np.testing.assert_allclose(
        thresholded[:, norms > 0], 0.15 * precision[:, norms > 0] / norms[norms > 0], atol=1e-6
    )


def test_partial_correlation_signs_match_edge_weights():
    moments, networks = simulate_moments((300, 200), 30)
    partial, strong = estimate_partial_correlations(moments), np.abs(networks.weights) > 0.45
    assert not np.einsum("kii->ki", partial).any()
    assert np.mean(np.sign(partial[strong]) == np.sign(networks.weights[strong])) > 0.9
