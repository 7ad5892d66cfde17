"""Markov equivalence classes, topological orders and acyclic subgraphs."""

from collections import defaultdict
from graphlib import TopologicalSorter

import numpy as np


def compute_cpdag(graph: np.ndarray, known_directions: np.ndarray | None = None) -> np.ndarray:
    """Return the CPDAG of `graph`, a (d, d) boolean DAG. An undirected edge is true in both directions.

    Edges of unshielded colliders and those in `known_directions`, (d, d) boolean, are compelled. Meek's four
    rules orient the rest.
    """
    edges = [(i, j) for i, j in np.argwhere(graph).tolist()]
    parents, neighbours, directed_parents, directed_children = (
        defaultdict[int, set[int]](set) for _ in range(4)
    )
    for i, j in edges:
        parents[j].add(i)
        neighbours[i].add(j)
        neighbours[j].add(i)

    def is_compelled(i: int, j: int) -> bool:
        adjacent_parents = directed_parents[j] & neighbours[i]
        undirected_parents = adjacent_parents - directed_parents[i] - directed_children[i]
        return bool(
            directed_parents[i] - neighbours[j]
            or directed_children[i] & directed_parents[j]
            or any(len(undirected_parents - neighbours[k]) > 1 for k in undirected_parents)
            or any((directed_parents[k] & neighbours[i]) - neighbours[j] for k in adjacent_parents)
        )

    undirected_edges = []
    for i, j in edges:
        if len(parents[j] - neighbours[i]) > 1 or (known_directions is not None and known_directions[i, j]):
            directed_parents[j].add(i)
            directed_children[i].add(j)
        else:
            undirected_edges.append((i, j))
    # The rules are sound, so an edge can only be compelled in the direction that it has in the DAG.
    while newly_compelled := {edge for edge in undirected_edges if is_compelled(*edge)}:
        for i, j in newly_compelled:
            directed_parents[j].add(i)
            directed_children[i].add(j)
        undirected_edges = [edge for edge in undirected_edges if edge not in newly_compelled]
    cpdag = graph.copy()
    for i, j in undirected_edges:
        cpdag[j, i] = True
    return cpdag


def compute_topological_order(graph: np.ndarray) -> list[int]:
    """Return the regions of `graph`, a (d, d) boolean DAG, with parents before their children."""
    parents = {j: np.flatnonzero(column).tolist() for j, column in enumerate(graph.T)}
    return list(TopologicalSorter(parents).static_order())


def select_acyclic_edges(strength: np.ndarray, fixed: np.ndarray) -> np.ndarray:
    """Greedily select edges that close no cycle: `fixed` first, then by decreasing positive `strength`.

    Both arguments and the boolean result are (d, d).
    """
    strength = np.where(fixed, np.inf, strength)
    selected, reachable = np.zeros(strength.shape, bool), np.eye(len(strength), dtype=bool)
    edges = np.argwhere(strength > 0)
    for i, j in edges[np.argsort(-strength[strength > 0], kind="stable")]:
        if not reachable[j, i]:
            selected[i, j] = True
            if not reachable[i, j]:
                reachable[reachable[:, i]] |= reachable[j]
    return selected
