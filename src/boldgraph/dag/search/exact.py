"""Minimise the joint BIC over graphs that share an order, by dynamic programming over sets of regions.

A set is stored as a bit mask, so time and memory double with every region.
"""

import numpy as np

from boldgraph.dag.priors import Priors
from boldgraph.dag.search.order_search import DecomposableScore


def find_optimal_graphs(score: DecomposableScore, priors: Priors) -> tuple[np.ndarray, np.ndarray]:
    """Return the optimal order, (d,), and graphs, (groups, d, d) boolean, for a `build_bic_score` score."""
    d = score.covariance.shape[1]
    sets, bits = np.arange(1 << d), 1 << np.arange(d)
    set_sizes, row_counts, parent_penalties = (
        np.bitwise_count(sets),
        score.parameters[:, :1],
        score.parameters[:, 1:],
    )

    # [k, set, j]: region j's score in group k with the set as its parents. s2 = det(set + j) / det(set).
    minors = row_counts * _compute_log_minors(score.covariance)
    total_penalties = (parent_penalties.cumsum(axis=1) - parent_penalties).take(
        set_sizes, axis=1, mode="clip"
    )
    required, forbidden = bits @ priors.required, (bits @ priors.forbidden) | bits
    group_scores = minors.take(sets[:, None] | bits, axis=1) + (total_penalties - minors)[:, :, None]
    group_scores += np.where(sets[:, None] & (required | forbidden) == required, 0.0, np.inf)
    # [set, j]: its score in all groups, with the set as the union of its parents.
    joint_scores = _minimise_over_subsets(group_scores).sum(axis=0) + score.penalty * set_sizes[:, None]

    order = _find_best_order(_minimise_over_subsets(joint_scores), set_sizes)
    predecessors = (bits[order].cumsum() - bits[order])[order.argsort()]
    parents = _find_best_subsets(group_scores, _find_best_subsets(joint_scores, predecessors))
    return order, parents[:, None] & bits[:, None] != 0


def _compute_log_minors(correlation: np.ndarray) -> np.ndarray:
    """Return the log determinant of every set, (groups, sets), by omitting or regressing out each region."""
    group_count, d, _ = correlation.shape
    log_minors, remainder = np.zeros((1, group_count)), correlation.transpose(1, 2, 0)[:, :, None]
    for _ in range(d):
        variance, covariance, remainder = remainder[0, 0], remainder[0, 1:], remainder[1:, 1:]
        log_minors = np.concatenate([log_minors, log_minors + np.log(np.maximum(variance, 1e-7))])
        slope = covariance / np.where(variance > 1e-7, variance, np.inf)
        remainder = np.concatenate([remainder, remainder - slope[:, None] * covariance], axis=2)
    return log_minors.T


def _minimise_over_subsets(values: np.ndarray) -> np.ndarray:
    """Return the minimum of `values`, (..., sets, d), over each set's subsets."""
    minima, d = values.copy(), values.shape[-1]
    for region in range(d):
        pairs = minima.reshape(-1, 2, d << region)
        np.minimum(pairs[:, 0], pairs[:, 1], out=pairs[:, 1])
    return minima


def _find_best_subsets(values: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """Return, for each region, the subset of its `allowed` set that minimises `values`, (..., sets, d)."""
    outside = np.arange(values.shape[-2]) & ~allowed[:, None] != 0
    return np.where(outside, np.inf, values.mT).argmin(axis=-1)


def _find_best_order(cost: np.ndarray, set_sizes: np.ndarray) -> np.ndarray:
    """Return the order of least total `cost`, where [set, j] is the cost of region j after that set."""
    d = cost.shape[1]
    regions = np.arange(d)
    total, last_regions = np.where(set_sizes == 0, 0.0, np.inf), np.zeros(len(cost), int)
    for size in range(1, d + 1):
        sets = np.flatnonzero(set_sizes == size)
        # For a region outside the set this gives a larger set, whose total is still infinite.
        subsets = sets[:, None] ^ 1 << regions
        candidate_costs = total[subsets] + cost.take(subsets * d + regions)
        last_regions[sets] = best = candidate_costs.argmin(axis=1)
        total[sets] = candidate_costs[np.arange(len(sets)), best]
    order, remaining_set = np.empty(d, int), len(cost) - 1
    for position in reversed(range(d)):
        order[position] = last_regions[remaining_set]
        remaining_set ^= 1 << order[position]
    return order
