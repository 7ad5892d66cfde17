"""Graph measures as the Brain Connectivity Toolbox defines them, on (d, d) boolean graphs.

An undirected edge is true in both directions. All DAGs of an equivalence class therefore have the same
measures, and a symmetric graph gets the undirected measures.
"""

import numpy as np
from numba import njit

# The name, and whether it is computed at matched density.
MEASURES = (
    ("density", False),
    *(
        (name, matched)
        for matched in (False, True)
        for name in ("clustering", "global_efficiency", "local_efficiency")
    ),
)


def compute_group_measures(graphs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return (groups, MEASURES) for `graphs` and their `weights`, both (groups, d, d)."""
    d = graphs.shape[1]
    density = np.count_nonzero(weights, axis=(1, 2)) / (d * (d - 1))
    strength = np.abs(weights) + np.abs(weights.mT)
    matched_graphs = match_density(graphs, strength)
    return np.array(
        [
            [group_density, *compute_graph_measures(graph), *compute_graph_measures(matched_graph)]
            for group_density, graph, matched_graph in zip(density, graphs, matched_graphs, strict=True)
        ]
    )


def match_density(graphs: np.ndarray, strength: np.ndarray) -> np.ndarray:
    """Reduce each of `graphs` to the sparsest one's edge count, keeping the largest symmetric `strength`."""
    edges = [np.argwhere(np.triu(group_strength)) for group_strength in strength]
    min_edge_count = min(map(len, edges))
    matched_graphs = graphs.copy()
    for k, pairs in enumerate(edges):
        i, j = pairs[np.argsort(-strength[k][tuple(pairs.T)], kind="stable")[min_edge_count:]].T
        matched_graphs[k, i, j] = matched_graphs[k, j, i] = False
    return matched_graphs


def compute_degrees(graphs: np.ndarray) -> np.ndarray:
    """Return in-, out- and total degree, (groups, 3, d). An undirected edge counts half in and half out."""
    edge_fractions = graphs / (1 + graphs.mT)
    in_degree, out_degree = edge_fractions.sum(axis=1), edge_fractions.sum(axis=2)
    return np.stack([in_degree, out_degree, in_degree + out_degree], axis=1)


def is_hub(degree: np.ndarray) -> np.ndarray:
    """Mark each `degree` that is more than two standard deviations above the mean of the last axis."""
    return (
        degree > degree.mean(axis=-1, keepdims=True) + 2 * degree.std(axis=-1, ddof=1, keepdims=True) + 1e-9
    )


def compute_graph_measures(graph: np.ndarray) -> tuple[float, float, float]:
    """Return mean clustering (Fagiolo), and global and mean local efficiency (Latora and Marchiori)."""
    d = len(graph)
    sources, targets = np.divmod(np.flatnonzero(graph), d)
    links = graph + graph.T.astype(float)
    # Row v holds the weights of v's neighbours; a last row of ones selects the whole graph.
    weights = np.vstack([links, np.ones(d)])
    sums = np.zeros((d + 1, 2))
    _sum_inverse_distances(
        np.searchsorted(sources, np.arange(d + 1)), targets, weights, sums, np.empty((3, d), np.int64)
    )
    pair_counts = weights.sum(axis=1) ** 2 - np.sum(weights**2, axis=1)
    clustering, efficiency = (sums / np.maximum(pair_counts, 1)[:, None]).T
    return float(clustering[:d].mean()), float(efficiency[d]), float(efficiency[:d].mean())


@njit(cache=True, error_model="numpy", _nrt=False, no_cfunc_wrapper=True)
def _sum_inverse_distances(
    starts: np.ndarray, targets: np.ndarray, weights: np.ndarray, sums: np.ndarray, work: np.ndarray
) -> None:
    """Run a breadth-first search in the subgraph of the non-zero regions of each row of `weights`.

    Add w_i w_j over its edges to `sums[row, 0]`, and w_i w_j / distance over its pairs to `sums[row, 1]`.
    `starts` and `targets` are the graph in compressed sparse row format.
    """
    queue, distance, last_visit = work[0], work[1], work[2]
    d, search_index = len(queue), 0
    for i in range(d):
        last_visit[i] = 0
    for row in range(len(weights)):
        for source in range(d):
            if weights[row, source] == 0:
                continue
            search_index += 1
            queue[0], distance[source], last_visit[source], head, tail = source, 0, search_index, 0, 1
            while head < tail:
                i = queue[head]
                head += 1
                for edge in range(starts[i], starts[i + 1]):
                    j = targets[edge]
                    if last_visit[j] != search_index and weights[row, j] != 0:
                        queue[tail], distance[j], last_visit[j] = j, distance[i] + 1, search_index
                        tail += 1
                        sums[row, 0] += weights[row, source] * weights[row, j] * (i == source)
                        sums[row, 1] += weights[row, source] * weights[row, j] / distance[j]
