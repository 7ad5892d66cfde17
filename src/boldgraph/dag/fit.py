"""Fit the DAGs of all groups jointly."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from boldgraph.dag.equivalence import compute_topological_order
from boldgraph.dag.model import DagSettings, Moments
from boldgraph.dag.priors import Priors
from boldgraph.dag.scores.bic import build_bic_score
from boldgraph.dag.scores.least_squares import build_least_squares_score
from boldgraph.dag.search.exact import find_optimal_graphs
from boldgraph.dag.search.kernels import UNFITTED_WEIGHT
from boldgraph.dag.search.order_search import OrderSearch

# Up to this many regions, the BIC's shared order is exact, and least squares uses restarts and exact fits.
_SMALL_REGION_COUNT = 12
_RESTART_COUNT = 6


@dataclass(frozen=True)
class DagFit:
    """The fitted `weights`, (groups, d, d) in the data's units, and the `value` of the score."""

    weights: np.ndarray
    value: float


def fit_dags(
    moments: Moments, settings: DagSettings, priors: Priors | None, rng: np.random.Generator
) -> DagFit:
    """Return exactly acyclic weights that minimise the score of `settings`, from a cold start."""
    priors = priors or Priors.create_empty(moments.covariance.shape[1])
    # The solvers are sensitive to column order, so the regions are sorted by a statistic of the data.
    canonical_order = np.argsort(np.abs(moments.correlation).sum(axis=(0, 1)).round(7), kind="stable")
    covariance = moments.covariance[:, canonical_order][:, :, canonical_order]
    problem = (Moments(covariance, moments.row_counts), settings, priors.reorder_regions(canonical_order))
    if settings.solver == "lagrangian":
        search = _run_lagrangian_solver(*problem)
    elif settings.score == "bic" and len(canonical_order) <= _SMALL_REGION_COUNT:
        search = _select_best_search(_run_exact_searches(*problem, rng))
    else:
        search = _select_best_search(_run_annealed_searches(*problem, rng))
    result, inverse_order = finish_search(search, *problem), np.argsort(canonical_order)
    weights = result.weights[:, inverse_order][:, :, inverse_order]
    weights[(np.abs(weights) < settings.effective_threshold) & ~priors.required] = 0.0
    return DagFit(weights, result.value)


def _run_lagrangian_solver(moments: Moments, settings: DagSettings, priors: Priors) -> OrderSearch:
    """Solve, then refit the weights on the resulting orders, as the constraint holds only approximately."""
    from boldgraph.dag.search.lagrangian import (
        solve_augmented_lagrangian,  # SciPy's optimisers are slow to import
    )

    weights = solve_augmented_lagrangian(moments, settings.effective_penalties, priors)
    orders = np.array([compute_topological_order(group_weights != 0) for group_weights in weights])
    return OrderSearch(
        build_least_squares_score(moments, settings.effective_penalties), priors, orders, weights
    )


def _run_exact_searches(
    moments: Moments, settings: DagSettings, priors: Priors, rng: np.random.Generator
) -> Iterator[OrderSearch]:
    """Yield the optimum for a shared order, refined per group: first greedily, then with annealing."""
    score = build_bic_score(moments, settings.effective_penalties)
    order, graphs = find_optimal_graphs(score, priors)
    for sweeps in (0, settings.get_sweep_count(len(order)) // 2)[
        : len(graphs)
    ]:  # a single group is already optimal
        search = OrderSearch(score, priors, order, graphs * UNFITTED_WEIGHT)
        if sweeps:
            search.run_annealing(sweeps, rng, per_group=True)
        search.run_descent(rng, per_group=True)
        yield search


def _run_annealed_searches(
    moments: Moments, settings: DagSettings, priors: Priors, rng: np.random.Generator
) -> Iterator[OrderSearch]:
    """Yield converged searches, which optimise a shared order first and then each group's order."""
    group_count, d, _ = moments.covariance.shape
    sweeps = settings.get_sweep_count(d)
    for _ in range(_RESTART_COUNT if d <= _SMALL_REGION_COUNT else 1):
        search = start_search(moments, settings, priors)
        search.run_annealing(sweeps, rng)
        search.run_descent(rng)
        if group_count > 1:
            search.run_descent(rng, per_group=True)
        yield search
        if (
            group_count > 1 and sweeps and settings.score == "least_squares"
        ):  # it couples the orders only weakly
            search = start_search(moments, settings, priors, search)
            search.run_annealing(sweeps, rng, per_group=True)
            search = OrderSearch(
                build_least_squares_score(moments, settings.effective_penalties),
                priors,
                search.order,
                search.weights,
            )
            search.run_descent(rng, per_group=True)
            yield search


def _select_best_search(searches: Iterator[OrderSearch]) -> OrderSearch:
    """Return the search with the lowest score. Ties go to the first, so rounding errors cannot decide."""
    best = next(searches)
    for search in searches:
        if search.value < best.value - best.score.tolerance:
            best = search
    return best


def start_search(
    moments: Moments, settings: DagSettings, priors: Priors, warm_start: OrderSearch | None = None
) -> OrderSearch:
    """Create a search, initialised from the orders and weights of `warm_start` if given."""
    if settings.score == "bic":
        score = build_bic_score(moments, settings.effective_penalties)
    else:
        score = build_least_squares_score(
            moments, settings.effective_penalties, approximate=len(priors.required) > _SMALL_REGION_COUNT
        )
    if warm_start is not None:
        return OrderSearch(score, priors, warm_start.order, warm_start.weights)
    return OrderSearch(score, priors, _compute_initial_order(score.covariance, priors))


def finish_search(search: OrderSearch, moments: Moments, settings: DagSettings, priors: Priors) -> DagFit:
    """Return the optimal weights for the orders of `search`, in the data's units."""
    if settings.score == "bic":
        deviations = moments.standard_deviations
        return DagFit(search.weights * deviations[:, None, :] / deviations[:, :, None], search.value)
    exact = OrderSearch(
        build_least_squares_score(moments, settings.effective_penalties), priors, search.order, search.weights
    )
    return DagFit(exact.weights, exact.value)


def _compute_initial_order(covariance: np.ndarray, priors: Priors) -> np.ndarray:
    """Order the regions greedily by least residual variance (a pivoted Cholesky factorisation)."""
    group_count, d, _ = covariance.shape
    variance = np.einsum("kii->ki", covariance)
    ridge = 0.05 * max(variance.min(), 1e-3 * np.median(variance), 1e-300)  # regions can outnumber rows
    variance = variance + ridge
    factor, order = np.zeros((group_count, d, d)), np.empty(d, np.int64)
    precedence = priors.required * 1e200 + priors.known_directions * 1e100
    has_precedence, placed_cost = precedence != 0, np.zeros(d)
    precedence_cost = precedence.sum(axis=0)
    for step in range(d):
        order[step] = region = np.argmin(variance.sum(axis=0) + precedence_cost + placed_cost)
        placed_cost[region] = np.inf
        if has_precedence[region].any():
            precedence_cost[has_precedence[region]] = (placed_cost == 0) @ precedence[
                :, has_precedence[region]
            ]
        explained = (factor[:, None, :step, region] @ factor[:, :step])[:, 0]
        scale = np.sqrt(np.maximum(variance[:, region, None], ridge))
        factor[:, step] = (covariance[:, region] - explained) / scale
        factor[:, step, placed_cost != 0] = 0.0
        variance -= factor[:, step] ** 2
    return order


def regress_on_parents(covariance: np.ndarray, graph: np.ndarray) -> np.ndarray:
    """Regress each region on its parents in `graph`, (d, d) boolean. Return weights, (groups, d, d)."""
    weights = np.zeros(covariance.shape)
    parent_counts = graph.sum(axis=0)
    for parent_count in np.unique(parent_counts[parent_counts > 0]):
        targets = np.flatnonzero(parent_counts == parent_count)[:, None]
        parents = np.nonzero(graph.T[targets[:, 0]])[1].reshape(-1, parent_count)
        gram = covariance[:, parents[:, :, None], parents[:, None, :]]
        gram = gram * (1 + 1e-9 * np.eye(parent_count)) + 1e-300 * np.eye(parent_count)
        weights[:, parents, targets] = np.linalg.solve(gram, covariance[:, parents, targets, None])[..., 0]
    return weights


def compute_residual_variance(covariance: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the variance of X - XW, (groups, d), for `covariance` and `weights`, both (groups, d, d)."""
    residual = np.eye(weights.shape[1]) - weights
    return np.sum(residual * (covariance @ residual), axis=1)


def compute_log_likelihood(
    covariance: np.ndarray, weights: np.ndarray, noise_variances: np.ndarray
) -> np.ndarray:
    """Return each group's mean Gaussian log-likelihood per row, for `noise_variances`, (groups, d)."""
    noise_variances = np.maximum(noise_variances, 1e-12 * noise_variances.mean() + 1e-300)
    return -0.5 * np.sum(
        np.log(2 * np.pi * noise_variances)
        + compute_residual_variance(covariance, weights) / noise_variances,
        axis=1,
    )
