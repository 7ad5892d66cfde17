"""The joint BIC. For node j, with s2_jk its residual variance in group k:

    F_j = sum_k n_k log s2_jk + log(n) (a sum_k |pa_k(j)| + b |union_k pa_k(j)|)

An edge costs `a` in each group that has it and `b` once, so evidence is pooled across groups. The score is
invariant to the regions' units, and equal for all graphs of one equivalence class.
"""

import numpy as np

from boldgraph.dag.model import Moments
from boldgraph.dag.search.order_search import DecomposableScore

MAX_PARENTS = 40


def has_reached_parent_limit(weights: np.ndarray) -> bool:
    """Return whether a region of `weights`, (groups, d, d), has MAX_PARENTS parents."""
    return bool(np.count_nonzero(weights, axis=1).max() >= MAX_PARENTS)


def compute_bic_penalty(moments: Moments) -> float:
    """Return log(n), with n at least 100 because spurious correlations are no rarer in small studies."""
    return float(np.log(max(moments.row_counts.mean(), 100.0)))


def compute_parent_penalties(moments: Moments, penalties: tuple[float, float]) -> tuple[np.ndarray, float]:
    """Return the penalty of each successive parent per group, (groups, parents), and the shared penalty."""
    d = moments.covariance.shape[1]
    per_group, shared = np.multiply(penalties, compute_bic_penalty(moments))
    shared += 2 * max(0.0, np.log(d / 116))  # more pairs give more spurious correlations
    # Bartlett's correction: few residual degrees of freedom inflate a null parent's likelihood ratio.
    residual_dof = moments.row_counts[:, None] - np.arange(1, min(d, MAX_PARENTS + 1) + 1) - 1.5
    parent_penalties = per_group + (per_group + shared) * (
        moments.row_counts[:, None] / np.maximum(residual_dof, 1e-3) - 1
    )
    parent_penalties[:, -1] = 1e6
    return parent_penalties, shared


def build_bic_score(moments: Moments, penalties: tuple[float, float]) -> DecomposableScore:
    """Build the score on correlations, rounded so that a change of units cannot alter the search."""
    parent_penalties, shared = compute_parent_penalties(moments, penalties)
    parameters = np.column_stack([moments.row_counts, parent_penalties])
    max_score_increase = max(120.0, 0.6 * moments.row_counts.sum())
    return DecomposableScore(
        _fit_family,
        moments.correlation.round(8),
        parameters,
        shared,
        (6.0, 0.6),
        max_score_increase,
        tolerance=0.01,
    )


def _fit_family(
    correlation: np.ndarray,
    parameters: np.ndarray,
    constraints: np.ndarray,
    shared_penalty: float,
    node: int,
    members: np.ndarray,
    weight: np.ndarray,
    gain: np.ndarray,
    work: np.ndarray,
) -> float:
    """Fit `node` on its parents, as `DecomposableScore.fit_family` specifies.

    The parents' Cholesky factor, extended to all regions, gives every region's likelihood ratio at once.
    """
    group_count, d = weight.shape
    factor, covariance, variance, inverse, parents = work[0], work[1, 0], work[1, 1], work[1, 2], work[1, 3]
    last_column = parameters.shape[1] - 1
    value = 0.0
    for i in members:
        for k in range(group_count):
            if weight[k, i] != 0:
                value += shared_penalty
                break
    for k in range(group_count):
        row_count = parameters[k, 0]
        for i in range(d):
            covariance[i], variance[i] = correlation[k, node, i], 1.0
        parent_count = 0
        for parent in members:
            if weight[k, parent] == 0:
                continue
            row = factor[parent_count]
            for i in range(d):
                row[i] = correlation[k, parent, i]
            for q in range(parent_count):
                previous_row, projection = factor[q], factor[q, parent]
                for i in range(d):
                    row[i] -= projection * previous_row[i]
            scale = 1 / np.sqrt(max(row[parent], 1e-7))
            node_loading = row[node] * scale
            for i in range(d):
                row[i] *= scale
                covariance[i] -= node_loading * row[i]
                variance[i] -= row[i] * row[i]
            row[parent] = 1 / scale
            parents[parent_count] = parent
            value += parameters[k, min(1 + parent_count, last_column)]
            parent_count += 1
        residual = max(covariance[node], 1e-7)
        value += row_count * np.log(residual)

        # A new parent's likelihood ratio is -n log(1 - r^2), for its partial correlation r with the node.
        penalty = parameters[k, min(1 + parent_count, last_column)]
        min_squared_correlation = 1 - np.exp(-penalty / row_count)
        group_gain = gain[k]
        for i in range(d):
            squared_correlation = covariance[i] * covariance[i] / (max(variance[i], 1e-7) * residual)
            group_gain[i] = (
                squared_correlation
                if (squared_correlation > min_squared_correlation) & (variance[i] > 1e-6)
                else 0.0
            )
        for i in range(d):
            if group_gain[i] > 0:
                group_gain[i] = -row_count * np.log(max(1 - group_gain[i], 1e-7 / residual)) - penalty

        # A current parent's is n log(1 + t^2 / n); row p of the factor's inverse gives its weight and t.
        for p in range(parent_count):
            beta = variance_inflation = 0.0
            for q in range(p, parent_count):
                column = int(parents[q])
                entry = 1.0 if q == p else 0.0
                for r in range(p, q):
                    entry -= inverse[r] * factor[r, column]
                inverse[q] = entry = entry / factor[q, column]
                beta += entry * factor[q, node]
                variance_inflation += entry * entry
            likelihood_ratio = row_count * np.log(1 + beta * beta / (variance_inflation * residual))
            weight[k, int(parents[p])] = beta if beta != 0 else 1e-30
            group_gain[int(parents[p])] = likelihood_ratio - parameters[k, min(parent_count, last_column)]
    return value
