import networkx as nx
import numpy as np
import pytest

from boldgraph.simulate.networks import simulate_network_series, simulate_networks


def assert_regression_recovers_weights(weights, rows, tolerance):
    assert nx.is_directed_acyclic_graph(nx.DiGraph(weights != 0))
    for j in np.flatnonzero(weights.any(axis=0)):
        parents = np.flatnonzero(weights[:, j])
        fitted = np.linalg.lstsq(rows[:, parents], rows[:, j])[0]
        np.testing.assert_allclose(fitted, weights[parents, j], atol=tolerance)


@pytest.mark.parametrize("hubs", [False, True])
def test_rows_follow_group_weights(hubs):
    networks = simulate_networks("directed", 0, (20_000, 10_000), 20, hubs=hubs)
    for weights, rows in zip(networks.weights, networks.rows, strict=True):
        assert_regression_recovers_weights(weights, rows, 0.05)
    assert list(map(tuple, np.argwhere(networks.weights[0] != networks.weights[1]))) == networks.changed_edges
    assert len(networks.changed_edges) == 6


def test_series_follow_group_weights():
    study = simulate_network_series("directed", 0, (40, 40), 20, 400)
    for group, weights in enumerate(study.weights):
        assert_regression_recovers_weights(weights, study.series[study.labels == group].reshape(-1, 20), 0.06)
    np.testing.assert_allclose(study.series.var(axis=(0, 1)), 1, atol=0.1)
    assert list(map(tuple, np.argwhere(study.weights[0] != study.weights[1]))) == study.changed_edges


@pytest.mark.parametrize("edges", ["strong", "moderate", "weak"])
def test_null_effect_gives_equal_weights(edges):
    for study in (simulate_networks("none", 0, edges=edges), simulate_network_series("none", 0)):
        np.testing.assert_array_equal(*study.weights)
        assert study.changed_edges == []


@pytest.mark.parametrize("simulate", [simulate_networks, simulate_network_series])
def test_unknown_effect_raises_value_error(simulate):
    with pytest.raises(ValueError, match="'None'"):
        simulate("None")


def test_hub_graph_has_high_degree_nodes():
    graph = simulate_networks("none", 0, (1,), 1000, hubs=True).weights[0] != 0
    assert graph.sum(axis=1).max() > 40  # about 15 if every earlier region were as likely a parent
