"""The solver of Zhang et al.: a smooth acyclicity constraint and an augmented Lagrangian.

    minimise  loss + penalties + sum_k (alpha_k h_k + rho h_k^2 / 2),    h(W) = tr exp(W * W) - d

then alpha_k += rho h_k, with rho raised tenfold whenever h has not fallen to a quarter. The inner problem is
solved by L-BFGS without penalties, and by proximal quasi-Newton on an active set with them.
"""

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numba import njit
from scipy.linalg import expm
from scipy.optimize import minimize

from boldgraph.dag.equivalence import select_acyclic_edges
from boldgraph.dag.model import Moments
from boldgraph.dag.priors import Priors
from boldgraph.dag.search.kernels import UNFITTED_WEIGHT

type SmoothObjective = Callable[[np.ndarray], tuple[float, np.ndarray, np.ndarray]]

_HISTORY_SIZE = 6
_SIGNS = np.repeat([1.0, -1.0], _HISTORY_SIZE)
_TOLERANCE = 1e-7  # an inner solve ends when the relative decrease of the objective is below this
_MAX_STEP_COUNT = 30  # per inner solve; the next resumes it, and longer solves find no better order


def compute_acyclicity(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return h(W) for each group, and exp(W * W)', whose product with 2W is the gradient of h."""
    exponential = expm(weights * weights)
    return np.einsum("kii->k", exponential) - weights.shape[1], exponential.transpose(0, 2, 1)


def solve_augmented_lagrangian(
    moments: Moments, penalties: tuple[float, float], priors: Priors
) -> np.ndarray:
    """Return acyclic weights, (groups, d, d). Remaining cycles are broken at their weakest edges."""
    covariance = moments.covariance / moments.variance_scale
    group_count, d, _ = covariance.shape
    free = ~priors.forbidden & ~np.eye(d, dtype=bool)
    l1, l2 = (penalty / moments.variance_scale * ~priors.required for penalty in penalties)
    weights, alpha, rho, previous_h = np.zeros(covariance.shape), np.zeros(group_count), 1.0, np.inf
    while previous_h > 1e-8 * group_count and rho < 1e16:
        smooth = partial(_evaluate_smooth_part, covariance, alpha, rho)
        trial = (
            _minimise_proximal(smooth, weights, free, l1, l2)
            if any(penalties)
            else _minimise_lbfgs(smooth, weights, free)
        )
        h, _ = compute_acyclicity(trial)
        if h.sum() > previous_h / 4:
            rho *= 10
        else:
            alpha, previous_h = alpha + rho * h, h.sum()
        weights = trial
    selected = np.array(
        [select_acyclic_edges(np.abs(group_weights), priors.required) for group_weights in weights]
    )
    return np.where(priors.required & (weights == 0), UNFITTED_WEIGHT, weights * selected)


def _evaluate_smooth_part(
    covariance: np.ndarray, alpha: np.ndarray, rho: float, weights: np.ndarray
) -> tuple[float, np.ndarray, np.ndarray]:
    """Return the Lagrangian without penalties, its gradient, and its approximate Hessian diagonal."""
    residual = np.eye(weights.shape[1]) - weights
    negative_gradient = covariance @ residual
    with np.errstate(all="ignore"):  # a long trial step can overflow; the line search then shortens it
        h, exponential = compute_acyclicity(weights)
        value = 0.5 * np.sum(residual * negative_gradient) + np.sum(alpha * h + 0.5 * rho * h * h)
        constraint_curvature = 2 * (alpha + rho * h)[:, None, None] * np.abs(exponential)
        gradient = constraint_curvature * weights - negative_gradient
    curvature = np.einsum("kii->ki", covariance)[:, :, None] + constraint_curvature + 1e-9
    return float(np.nan_to_num(value, nan=1e300, posinf=1e300)), gradient, curvature


def _minimise_lbfgs(smooth: SmoothObjective, start: np.ndarray, free: np.ndarray) -> np.ndarray:
    scale = free / np.sqrt(smooth(start)[2])  # in these coordinates the Hessian's diagonal is near 1

    def evaluate_objective(step: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient, _ = smooth(start + scale * step.reshape(start.shape))
        return value, (np.nan_to_num(gradient) * scale).ravel()

    options = {"ftol": _TOLERANCE / 10}
    result = minimize(evaluate_objective, np.zeros(start.size), jac=True, method="L-BFGS-B", options=options)
    return start + scale * result.x.reshape(start.shape)


def _minimise_proximal(
    smooth: SmoothObjective, weights: np.ndarray, free: np.ndarray, l1: np.ndarray, l2: np.ndarray
) -> np.ndarray:
    def compute_penalty(candidate: np.ndarray) -> float:
        return float(np.sum(l1 * np.abs(candidate)) + np.sum(l2 * np.linalg.norm(candidate, axis=0)))

    history: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=_HISTORY_SIZE)
    value, gradient, curvature = smooth(weights)
    penalty = compute_penalty(weights)
    for _ in range(_MAX_STEP_COUNT):
        # Active: the edges in use, and those for which zero is not a minimum by the subgradient.
        subgradient_norm = np.linalg.norm(np.maximum(np.abs(gradient) - l1, 0), axis=0)
        active: Any = (slice(None), *np.nonzero(free & (weights.any(axis=0) | (subgradient_norm > l2))))
        pairs = [(step[active], gradient_change[active]) for step, gradient_change in history]
        factors = _compute_lbfgs_factors(curvature[active], pairs)
        # The largest curvature among an edge's groups gives its update a closed form.
        bound = np.maximum((curvature[active] + factors**2 @ _SIGNS).max(axis=0), 1e-12)
        model = (np.ascontiguousarray(array[active]) for array in (weights, gradient, curvature))
        direction = np.zeros(weights.shape)
        direction[active] = _run_coordinate_descent(*model, factors, bound, l1[active[1:]], l2[active[1:]])

        expected_change = np.sum(gradient * direction) + compute_penalty(weights + direction) - penalty
        for step_length in 0.3 ** np.arange(20):
            trial = weights + step_length * direction
            (new_value, new_gradient, new_curvature), new_penalty = smooth(trial), compute_penalty(trial)
            decrease = value + penalty - new_value - new_penalty
            if decrease >= max(-1e-4 * step_length * expected_change, 0):
                break
        else:
            break
        history.append((trial - weights, new_gradient - gradient))
        weights, value, penalty, gradient, curvature = (
            trial,
            new_value,
            new_penalty,
            new_gradient,
            new_curvature,
        )
        if decrease < _TOLERANCE * (value + penalty) and step_length > 0.01:
            break
    return weights


def _compute_lbfgs_factors(diagonal: np.ndarray, pairs: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Return F, (groups, active, 2 * _HISTORY_SIZE), of the L-BFGS matrix diag(diagonal) + F S F'.

    S is diag(_SIGNS), and `pairs` holds the steps and their gradient changes.
    """
    factors = np.zeros((*diagonal.shape, 2 * _HISTORY_SIZE))
    for index, (step, gradient_change) in enumerate(pairs):
        hessian_step = diagonal * step + (factors @ (step[:, None] @ factors * _SIGNS).mT)[..., 0]
        model_curvature, observed_curvature = np.vecdot(step, hessian_step), np.vecdot(step, gradient_change)
        for k in np.flatnonzero(
            (observed_curvature > 1e-6 * model_curvature) & (model_curvature > 0)
        ):  # keeps it positive definite
            factors[k, :, index] = gradient_change[k] / np.sqrt(observed_curvature[k])
            factors[k, :, _HISTORY_SIZE + index] = hessian_step[k] / np.sqrt(model_curvature[k])
    return factors


@njit(cache=True, error_model="numpy", fastmath=True)
def _run_coordinate_descent(
    weights: np.ndarray,
    gradient: np.ndarray,
    diagonal: np.ndarray,
    factors: np.ndarray,
    bound: np.ndarray,
    l1: np.ndarray,
    l2: np.ndarray,
) -> np.ndarray:
    """Return the step that minimises the penalised quadratic model, updating one edge at a time."""
    group_count, edge_count = weights.shape
    step, projections, shrunk = (
        np.zeros((group_count, edge_count)),
        np.zeros((group_count, 2 * _HISTORY_SIZE)),
        np.zeros((group_count, 1)),
    )
    for _ in range(30):
        for e in range(edge_count):
            squared_norm = 0.0
            for k in range(group_count):
                model_gradient = gradient[k, e] + diagonal[k, e] * step[k, e]
                for m in range(2 * _HISTORY_SIZE):
                    model_gradient += factors[k, e, m] * projections[k, m]
                target = bound[e] * (weights[k, e] + step[k, e]) - model_gradient
                shrunk[k, 0] = max(target - l1[e], 0.0) + min(target + l1[e], 0.0)
                squared_norm += shrunk[k, 0] ** 2
            scale = (1 - l2[e] / np.sqrt(squared_norm)) / bound[e] if squared_norm > l2[e] ** 2 else 0.0
            for k in range(group_count):
                delta = scale * shrunk[k, 0] - weights[k, e] - step[k, e]
                step[k, e] = scale * shrunk[k, 0] - weights[k, e]
                for m in range(2 * _HISTORY_SIZE):
                    projections[k, m] += delta * _SIGNS[m] * factors[k, e, m]
    return step
