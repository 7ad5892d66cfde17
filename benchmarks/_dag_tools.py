"""Peer tools, simulated studies and accuracy metrics for the joint DAG's benchmarks."""

import contextlib
import io
from collections.abc import Sequence
from dataclasses import replace

import bct
import flopsearch
import networkx as nx
import numpy as np
from dagma.linear import DagmaLinear

from boldgraph.dag.equivalence import compute_cpdag, select_acyclic_edges
from boldgraph.dag.estimator import JointDAG
from boldgraph.dag.fit import fit_dags
from boldgraph.dag.inference.measures import compute_graph_measures
from boldgraph.dag.inference.tables import DagResults
from boldgraph.dag.model import DagSettings, Moments, compute_covariance
from boldgraph.dag.observations import DagDesign, Observations, build_beta_observations
from boldgraph.simulate.networks import SimulatedNetworks, simulate_networks

GroupRows = Sequence[np.ndarray]
LEAST_SQUARES = DagSettings("least_squares", threshold=0.0)
make_rng = np.random.default_rng


def fit_joint_cpdags(groups: GroupRows) -> np.ndarray:
    return JointDAG(random_state=0).fit(list(groups)).cpdag_


def fit_separate_cpdags(groups: GroupRows) -> np.ndarray:
    return np.concatenate([fit_joint_cpdags([rows]) for rows in groups])


def fit_flop(groups: GroupRows) -> np.ndarray:
    """Fit each group separately with FLOP, using 20 restarts."""
    graphs = []
    for rows in groups:
        (n, d), weight = rows.shape, 2.5
        if n <= d + 1:  # FLOP needs more rows than regions: d + 2 with the same correlations and the same BIC
            basis, _ = np.linalg.qr(
                np.column_stack([np.ones(d + 2), make_rng(0).standard_normal((d + 2, d))])
            )
            rows = basis[:, 1:] @ np.linalg.cholesky(np.corrcoef(rows.T) + 1e-5 * np.eye(d)).T
            weight *= np.log(n) / n * (d + 2) / np.log(d + 2)
        graphs.append(flopsearch.flop(rows, weight, restarts=20) != 0)
    return np.array(graphs)


def fit_dagma(groups: GroupRows, l1: float) -> np.ndarray:
    """Fit each group's weights with DAGMA, and break cycles as the Lagrangian solver does."""
    with contextlib.redirect_stderr(io.StringIO()):
        weights = [DagmaLinear("l2").fit(rows.copy(), lambda1=l1, w_threshold=0.0) for rows in groups]
    return np.array(
        [
            group_weights * select_acyclic_edges(np.abs(group_weights), np.zeros(group_weights.shape, bool))
            for group_weights in weights
        ]
    )


def compute_bctpy_measures(graph: np.ndarray) -> list[float]:
    matrix = graph.astype(float)
    local = bct.efficiency_wei(matrix, local=True)
    return [bct.clustering_coef_bd(matrix).mean(), bct.efficiency_bin(matrix), local.mean()]


def compute_networkx_measures(graph: np.ndarray) -> list[float]:
    undirected = nx.Graph(graph)
    return [
        nx.average_clustering(undirected),
        nx.global_efficiency(undirected),
        nx.local_efficiency(undirected),
    ]


def simulate_study(
    seed: int, d: int, edges: str, hubs: bool = False, sizes: Sequence[int] = (100, 100), **options: int
) -> SimulatedNetworks:
    """Simulate groups that each share 80% of their edges."""
    return simulate_networks(
        "directed", seed, sizes, d, edges=edges, hubs=hubs, n_changed=4 * d // 5, **options
    )


def build_observations(groups: GroupRows) -> Observations:
    return build_beta_observations(
        np.vstack(groups), DagDesign.from_labels(np.repeat([0, 1], [len(group) for group in groups]))
    )


def compute_moments(groups: GroupRows) -> Moments:
    return Moments(np.array([*map(compute_covariance, groups)]), np.array([*map(len, groups)], float))


def describe_detected_edges(results: DagResults, changed: list[tuple[int, int]]) -> str:
    table, truth = results.build_characteristic_edge_table(), set(map(frozenset, changed))
    detected = set(map(frozenset, zip(table.source, table.target, strict=True)))
    adjacent_count = sum(any(edge & other for other in truth) for edge in detected - truth)
    others = f"{len(detected - truth)} others, {adjacent_count} adjoining one"
    return f"{len(detected & truth)} of {len(truth)} changed edges; {others}"


def compute_cpdags(weights: np.ndarray) -> np.ndarray:
    return np.array([compute_cpdag(group_weights != 0) for group_weights in weights])


def compute_f1(estimated: np.ndarray, truth: np.ndarray) -> float:
    return 2 * np.sum(estimated & truth) / (estimated.sum() + truth.sum())


def compute_fit_f1(moments: Moments, truth: np.ndarray, settings: DagSettings | None = None) -> float:
    return compute_f1(
        compute_cpdags(fit_dags(moments, settings or DagSettings(), None, make_rng(0)).weights),
        compute_cpdags(truth),
    )


def compile_kernels() -> None:
    rows = simulate_study(0, 4, "weak").rows
    fit_joint_cpdags(rows)
    for settings in (LEAST_SQUARES, replace(LEAST_SQUARES, solver="lagrangian")):
        compute_graph_measures(fit_dags(compute_moments(rows), settings, None, make_rng(0)).weights[0] != 0)
