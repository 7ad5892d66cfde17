"""The objective of Zhang et al.: least squares with an L1 and a group penalty.

sum_k |X_k - X_k W_k|^2 / (2 n_k) + l1 sum_k |W_k|_1 + l2 sum_ij sqrt(sum_k W_k[i, j]^2)
"""

import numpy as np

from boldgraph.dag.model import Moments
from boldgraph.dag.search.kernels import REQUIRED
from boldgraph.dag.search.order_search import DecomposableScore


def compute_objective(covariance: np.ndarray, weights: np.ndarray, penalties: tuple[float, float]) -> float:
    """Return the objective for `covariance` and `weights`, both (groups, d, d), and `penalties` (l1, l2)."""
    residual = np.eye(weights.shape[1]) - weights
    loss = 0.5 * np.sum(residual * (covariance @ residual))
    return float(
        loss + penalties[0] * np.abs(weights).sum() + penalties[1] * np.linalg.norm(weights, axis=0).sum()
    )


def build_least_squares_score(
    moments: Moments, penalties: tuple[float, float], *, approximate: bool = False
) -> DecomposableScore:
    """Build the score, in the data's units.

    Most parents enter with weights near zero. An `approximate` score excludes those and stops its fits early,
    which ranks orders equally well in a fraction of the time.
    """
    variance_scale, d = moments.variance_scale, moments.covariance.shape[1]
    parameters = np.tile(
        [*penalties, (1e-3 if approximate else 1e-13) * variance_scale], (len(moments.row_counts), 1)
    )
    entry_penalty = (
        penalties[1] + (0.4 * sum(penalties) if approximate else 0.0)
    ) ** 2 + 1e-14 * variance_scale**2
    return DecomposableScore(
        _fit_family,
        moments.covariance,
        parameters,
        entry_penalty,
        temperatures=(0.05 * variance_scale, 0.002 * variance_scale),
        max_score_increase=(0.2 if approximate else 10.0) * variance_scale,
        tolerance=(1e-4 * d if approximate else 1e-6) * variance_scale,
        min_gain_ratio=0.1,
    )


def _fit_family(
    covariance: np.ndarray,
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

    Use block coordinate descent with Newton steps; a block is one parent's weights in all groups.
    """
    group_count, d = weight.shape
    member_count = len(members)
    l1, l2, tolerance = parameters[0, 0], parameters[0, 1], parameters[0, 2]
    factor, free, step, support, norms = work[0], work[1], work[1, -1], work[1, -2], work[1, -3]
    negative_gradient = gain  # of the loss; updated for the members only
    for k in range(group_count):
        for i in members:
            free[k, i] = weight[k, i] != 0
            negative_gradient[k, i] = covariance[k, node, i]
            for other in members:
                negative_gradient[k, i] -= covariance[k, i, other] * weight[k, other]

    for _ in range(500):
        decrease = 0.0
        for i in members:
            l1_penalty, l2_penalty = (0.0, 0.0) if constraints[i] == REQUIRED else (l1, l2)
            squared_norm = max_curvature = 0.0
            for k in range(group_count):
                target = negative_gradient[k, i] + covariance[k, i, i] * weight[k, i]
                shrunk = max(abs(target) - l1_penalty, 0.0) * free[k, i]
                factor[k, 0] = shrunk if target > 0 else -shrunk
                squared_norm += shrunk * shrunk
                max_curvature = max(max_curvature, covariance[k, i, i] * (shrunk > 0))
            # The block's norm t solves sum_k c_k^2 / (S_k[i, i] t + l2)^2 = 1.
            norm = (
                (np.sqrt(squared_norm) - l2_penalty) / max_curvature
                if squared_norm > l2_penalty * l2_penalty
                else 0.0
            )
            for _ in range(20 if norm > 0 and l2_penalty > 0 else 0):
                total = derivative = 0.0
                for k in range(group_count):
                    scale = 1 / (covariance[k, i, i] * norm + l2_penalty)
                    total += (factor[k, 0] * scale) ** 2
                    derivative += (factor[k, 0] * scale) ** 2 * scale * covariance[k, i, i]
                norm += total * (np.sqrt(total) - 1) / derivative
                if abs(total - 1) < 1e-5:
                    break
            norms[i] = norm
            for k in range(group_count):
                new_weight = (
                    factor[k, 0] * norm / (covariance[k, i, i] * norm + l2_penalty)
                    if norm * factor[k, 0]
                    else 0.0
                )
                delta = new_weight - weight[k, i]
                weight[k, i] = new_weight
                decrease += 0.5 * covariance[k, i, i] * delta * delta
                for other in members:
                    negative_gradient[k, other] -= delta * covariance[k, i, other]

        # Correlated parents stall coordinate descent. Per group, minimise a quadratic bound with the
        # signs fixed, and stop at the first weight that reaches zero.
        for k in range(group_count if member_count > 1 else 0):
            support_size = 0
            for i in members:
                if weight[k, i] == 0:
                    continue
                l1_penalty, curvature_bound = (
                    (0.0, 0.0) if constraints[i] == REQUIRED else (l1, l2 / norms[i])
                )
                target = (
                    negative_gradient[k, i]
                    - curvature_bound * weight[k, i]
                    - (l1_penalty if weight[k, i] > 0 else -l1_penalty)
                )
                pivot = covariance[k, i, i] * (1 + 1e-10) + curvature_bound
                for b in range(support_size):
                    entry = covariance[k, i, int(support[b])]
                    for c in range(b):
                        entry -= factor[support_size, c] * factor[b, c]
                    factor[support_size, b] = entry = entry * factor[b, b]
                    pivot -= entry * entry
                    target -= entry * step[b]
                factor[support_size, support_size] = 1 / np.sqrt(max(pivot, 1e-12 * covariance[k, i, i]))
                step[support_size], support[support_size] = target * factor[support_size, support_size], i
                support_size += 1
            step_length, zeroed_index, expected_decrease = 1.0, -1, 0.0
            for a in range(support_size):
                expected_decrease += step[a] * step[a]
            for a in range(support_size - 1, -1, -1):
                step[a] *= factor[a, a]
                for c in range(a):
                    step[c] -= step[a] * factor[a, c]
                current_weight = weight[k, int(support[a])]
                if l1 > 0 and current_weight * (current_weight + step_length * step[a]) < 0:
                    step_length, zeroed_index = -current_weight / step[a], a
            decrease += expected_decrease * step_length * (1 - 0.5 * step_length) + tolerance * (
                zeroed_index >= 0
            )
            for a in range(support_size):
                i = int(support[a])
                delta = -weight[k, i] if a == zeroed_index else step_length * step[a]
                weight[k, i] += delta
                for other in members:
                    negative_gradient[k, other] -= delta * covariance[k, i, other]
        if decrease < tolerance:
            break

    value = 0.0
    for k in range(group_count):
        group_gain = gain[k]
        for i in range(d):
            group_gain[i] = covariance[k, node, i]
        for parent in members:
            fitted, row = weight[k, parent], covariance[k, parent]
            for i in range(d):
                group_gain[i] -= fitted * row[i]
        value += 0.5 * group_gain[node]
        for parent in members:
            value -= 0.5 * weight[k, parent] * group_gain[parent]
        for i in range(d):
            group_gain[i] = max(abs(group_gain[i]) - l1, 0.0) ** 2
    for parent in members:
        squared_norm = 0.0
        for k in range(group_count):
            squared_norm += weight[k, parent] ** 2
            value += l1 * abs(weight[k, parent]) * (constraints[parent] != REQUIRED)
            if weight[k, parent] != 0:
                gain[k, parent] = 2 * shared_penalty  # keep the parent until its fitted weight is zero
        value += l2 * np.sqrt(squared_norm) * (constraints[parent] != REQUIRED)
    return value
