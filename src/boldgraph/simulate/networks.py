"""Simulate groups from known linear DAG models: one row per subject, or time series."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class SimulatedNetworks:
    """`rows` has a (subjects, d) array for each group; `weights[k, i, j]` is the edge i -> j of group k."""

    rows: list[np.ndarray]
    weights: np.ndarray
    changed_edges: list[tuple[int, int]]  # the edges that not every group has


@dataclass(frozen=True)
class SimulatedNetworkSeries:
    """`series` is (subjects, volumes, d), of unit variance; `labels` has each subject's group, 0 first."""

    series: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    changed_edges: list[tuple[int, int]]


def simulate_networks(
    effect: str = "directed",
    seed: int = 0,
    sizes: Sequence[int] = (116, 92),
    n_regions: int = 116,
    *,
    edges: str = "moderate",
    hubs: bool = False,
    n_changed: int = 6,
    shared_signals: int = 0,
) -> SimulatedNetworks:
    """Sample rows from X = XW + noise, with two edges per region in each group.

    With `effect` "none" all groups are one population. Otherwise `n_changed` edges belong to one group only.
    `edges` is "strong" (|w| 0.5-2, drawn for each group; unit noise), "weak" (|w| 0.2-0.6, jittered by 15%
    for each group; noise sd 0.7-1.4) or "moderate" (|w| 0.4-0.8, equal in all groups; changed edges 0.8).
    `hubs` grows the graph by preferential attachment. The first of the `shared_signals` reaches every
    region, and the others one network of regions each.
    """
    rng = np.random.default_rng(seed)
    group_count, d = len(sizes), n_regions
    n_changed = min(n_changed, d) if _has_effect(effect) else 0
    graph = _sample_graph(rng, d, 2 * d + n_changed * (group_count - 1) // group_count, hubs)
    low, high = {"strong": (0.5, 2.0), "moderate": (0.4, 0.8), "weak": (0.2, 0.6)}[edges]
    weights = rng.uniform(low, high, (group_count, d, d)) * rng.choice([-1, 1], (group_count, d, d)) * graph
    if edges != "strong" or effect == "none":
        weights[:] = weights[0]
    if edges == "weak" and effect != "none":
        weights *= 1 + 0.15 * rng.standard_normal(weights.shape)
    changed = rng.permutation(np.argwhere(graph))[:n_changed]
    for edge_index, (i, j) in enumerate(changed):
        if edges == "moderate":
            weights[:, i, j] = high * np.sign(weights[:, i, j])
        weights[np.arange(group_count) != edge_index % group_count, i, j] = 0.0

    noise = np.ones(d) if edges == "strong" else rng.uniform(0.7, 1.4, d)
    mixing = noise[:, None] * np.linalg.inv(np.eye(d) - weights)
    loadings = _sample_loadings(rng, d, shared_signals) * np.sqrt(np.sum(mixing**2, axis=1).mean(axis=0))
    rows = [
        rng.standard_normal((size, d)) @ mixing[k] + rng.standard_normal((size, shared_signals)) @ loadings
        for k, size in enumerate(sizes)
    ]
    permutation = rng.permutation(d)  # hides the topological order
    return SimulatedNetworks(
        [group_rows[:, permutation] for group_rows in rows], *_permute_regions(weights, changed, permutation)
    )


def simulate_network_series(
    effect: str = "directed",
    seed: int = 0,
    sizes: Sequence[int] = (10, 10),
    n_regions: int = 32,
    n_volumes: int = 160,
    *,
    n_changed: int = 3,
    autocorrelation: float = 0.5,
) -> SimulatedNetworkSeries:
    """Sample time series from X = XW + noise, with about one edge per region.

    The noise is AR(1) with coefficient `autocorrelation`, and each subject's weights vary around the group's.
    Unless `effect` is "none", `n_changed` edges with no region in common have a weight of 0.65 in one group
    and are absent from the others.
    """
    rng = np.random.default_rng(seed)
    group_count, d = len(sizes), n_regions
    graph = _sample_graph(rng, d, d, hubs=False)
    graph &= graph.cumsum(axis=0) <= 2  # more parents would leave no variance for the noise
    weights = np.tile(rng.uniform(0.35, 0.5, (d, d)) * graph, (group_count, 1, 1))
    n_changed = n_changed if _has_effect(effect) else 0
    changed: list[np.ndarray] = []
    for edge in rng.permutation(np.argwhere(graph)):
        if len(changed) < n_changed and not np.isin(edge, changed).any():
            weights[:, :, edge[1]] *= 0.8
            weights[:, edge[0], edge[1]] = 0.65 * (np.arange(group_count) == len(changed) % group_count)
            changed.append(edge)

    labels = np.repeat(np.arange(group_count), sizes)
    noise = rng.standard_normal((len(labels), n_volumes, d))
    for volume in range(1, n_volumes):
        noise[:, volume] = (
            autocorrelation * noise[:, volume - 1] + np.sqrt(1 - autocorrelation**2) * noise[:, volume]
        )
    subject_weights = weights[labels] * (1 + 0.1 * rng.standard_normal((len(labels), d, d)))
    mixing = np.zeros_like(subject_weights)  # column j: region j as a mixture of the noises
    for j in range(d):
        mixing[:, :, j] = np.einsum("sni,si->sn", mixing, subject_weights[:, :, j])
        mixing[:, j, j] = np.sqrt(np.maximum(1 - np.sum(mixing[:, :, j] ** 2, axis=1), 0.15))
    permutation = rng.permutation(d)
    return SimulatedNetworkSeries(
        (noise @ mixing)[:, :, permutation], labels, *_permute_regions(weights, changed, permutation)
    )


def _has_effect(effect: str) -> bool:
    if effect not in ("directed", "none"):
        raise ValueError(f"Unknown effect {effect!r}: choose from directed, none.")
    return effect == "directed"


def _sample_graph(rng: np.random.Generator, n_regions: int, edge_count: int, hubs: bool) -> np.ndarray:
    """Sample a DAG with about `edge_count` edges, each from a lower to a higher index.

    With `hubs`, high-degree nodes have low indices, so most of their edges are outgoing.
    """
    graph = np.zeros((n_regions, n_regions), bool)
    if hubs:
        for j in range(1, n_regions):
            degree = (graph.sum(axis=0) + graph.sum(axis=1))[:j] + 0.1
            parent_count = min(j, edge_count * (j + 1) // n_regions - edge_count * j // n_regions)
            graph[rng.choice(j, parent_count, replace=False, p=degree / degree.sum()), j] = True
    else:
        pairs = rng.permutation(np.column_stack(np.triu_indices(n_regions, 1)))[:edge_count]
        graph[tuple(pairs.T)] = True
    return graph


def _sample_loadings(rng: np.random.Generator, n_regions: int, signal_count: int) -> np.ndarray:
    """Sample loadings (signal_count, n_regions), in units of each region's standard deviation."""
    loadings = rng.uniform(0.6, 1.2, (signal_count, n_regions))
    if signal_count > 1:
        loadings[1:] *= rng.integers(signal_count - 1, size=n_regions) == np.arange(signal_count - 1)[:, None]
    return loadings


def _permute_regions(
    weights: np.ndarray, changed: Sequence[np.ndarray] | np.ndarray, permutation: np.ndarray
) -> tuple[np.ndarray, list[tuple[int, int]]]:
    new_indices = np.argsort(permutation)
    return weights[:, permutation][:, :, permutation], sorted(
        (int(new_indices[i]), int(new_indices[j])) for i, j in changed
    )
