"""The order search and its scores, against reference implementations, brute force and ground truth."""

from itertools import combinations, pairwise, permutations, product

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Lasso

from boldgraph.dag.equivalence import compute_topological_order
from boldgraph.dag.fit import compute_residual_variance, fit_dags, regress_on_parents
from boldgraph.dag.model import DagSettings, Moments, compute_covariance
from boldgraph.dag.priors import Priors
from boldgraph.dag.scores.bic import build_bic_score, compute_parent_penalties
from boldgraph.dag.scores.least_squares import build_least_squares_score, compute_objective
from boldgraph.dag.search import lagrangian
from boldgraph.dag.search.exact import find_optimal_graphs
from boldgraph.dag.search.lagrangian import compute_acyclicity, solve_augmented_lagrangian
from boldgraph.dag.search.order_search import OrderSearch
from boldgraph.simulate.networks import simulate_networks

LEAST_SQUARES = DagSettings("least_squares", threshold=0.0)
LAGRANGIAN = DagSettings("least_squares", "lagrangian", threshold=0.0)
SEEDS = st.integers(0, 10_000)
make_rng = np.random.default_rng


def simulate_moments(seed, d, sizes=(60, 40), **options):
    rows = simulate_networks("directed", seed, sizes, d, n_changed=d // 3, **options).rows
    return Moments(np.array([compute_covariance(group) for group in rows]), np.array(sizes, float))


def is_acyclic(weights):
    return all(nx.is_directed_acyclic_graph(nx.DiGraph(group_weights != 0)) for group_weights in weights)


def compute_reference_family_bic(moments, node, parents):
    parent_penalties, shared = compute_parent_penalties(moments, (0.75, 1.75))
    value = shared * len(set().union(*parents))
    for matrix, size, penalties, group_parents in zip(
        moments.correlation, moments.row_counts, parent_penalties, parents, strict=True
    ):
        residual = 1 / np.linalg.inv(matrix[np.ix_([node, *group_parents], [node, *group_parents])])[0, 0]
        value += size * np.log(residual) + penalties[: len(group_parents)].sum()
    return value


@given(SEEDS, st.integers(2, 70), st.lists(st.integers(20, 80), min_size=1, max_size=3))
def test_reported_bic_matches_returned_acyclic_graph(seed, d, sizes):
    moments = simulate_moments(seed, d, sizes, edges="weak")
    result = fit_dags(moments, DagSettings(sweeps=2), None, make_rng(seed))
    expected = [
        compute_reference_family_bic(moments, j, [np.flatnonzero(w[:, j]) for w in result.weights])
        for j in range(d)
    ]
    assert is_acyclic(result.weights)
    assert result.value == pytest.approx(sum(expected), abs=1e-2)
    for covariance, weights in zip(moments.covariance, result.weights, strict=True):
        np.testing.assert_allclose(weights, regress_on_parents(covariance[None], weights != 0)[0], atol=1e-5)


@pytest.mark.parametrize("seed", range(6))
def test_bic_matches_brute_force_optimum(seed):
    moments, d = simulate_moments(seed, 5, (60, 15), edges=("weak", "moderate", "strong")[seed % 3]), 5
    priors = Priors.from_rows([(3, 1, "required"), (0, 2, "forbidden")] * (seed % 2), range(d))
    best = {}
    for node in range(d):
        sets = [frozenset(s) for size in range(d) for s in combinations(set(range(d)) - {node}, size)]
        required, forbidden = (set(np.flatnonzero(candidate[:, node])) for candidate in vars(priors).values())
        allowed = [candidate for candidate in sets if required <= candidate and not forbidden & candidate]
        values = {
            pair: compute_reference_family_bic(moments, node, pair) for pair in product(allowed, repeat=2)
        }
        for predecessors in sets:
            best[node, predecessors] = min(
                (v for (a, b), v in values.items() if a | b <= predecessors), default=np.inf
            )
    optimum = min(sum(best[v, frozenset(o[:n])] for n, v in enumerate(o)) for o in permutations(range(d)))
    order, graphs = find_optimal_graphs(build_bic_score(moments, (0.75, 1.75)), priors)
    exact = sum(
        compute_reference_family_bic(moments, j, [np.flatnonzero(g[:, j]) for g in graphs]) for j in range(d)
    )
    assert exact == pytest.approx(optimum, abs=1e-3)
    assert not np.tril(graphs[:, order][:, :, order]).any()
    assert fit_dags(moments, DagSettings(), priors, make_rng(0)).value <= optimum + 1e-3


@given(SEEDS, st.integers(2, 12), st.lists(st.integers(20, 80), min_size=1, max_size=3))
def test_exact_search_scores_no_worse_than_annealing(seed, d, sizes):
    moments = simulate_moments(seed, d, sizes)
    search = OrderSearch(build_bic_score(moments, (0.75, 1.75)), Priors.create_empty(d), np.arange(d))
    search.run_annealing(50, make_rng(seed))
    assert fit_dags(moments, DagSettings(), None, make_rng(seed)).value <= search.value + 1e-6


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("rows", [2, 4, 9])
def test_fit_is_finite_and_acyclic_with_fewer_rows_than_regions(rows):
    result = fit_dags(
        simulate_moments(rows, 12, (rows, rows), edges="strong"), DagSettings(), None, make_rng(0)
    )
    assert is_acyclic(result.weights) and np.isfinite(result.weights).all() and np.isfinite(result.value)


@pytest.mark.parametrize(("seed", "edges"), list(product(range(2), ["strong", "weak"])))
def test_least_squares_matches_brute_force_optimum(seed, edges):
    moments = simulate_moments(seed, 6, edges=edges)
    score = build_least_squares_score(moments, LEAST_SQUARES.effective_penalties)
    optimum = min(
        OrderSearch(score, Priors.create_empty(6), np.array(order)).value for order in permutations(range(6))
    )
    assert fit_dags(moments, LEAST_SQUARES, None, make_rng(0)).value <= optimum + 1e-7


@given(SEEDS, st.integers(3, 30), st.sampled_from([(0.1, 0.1), (0.0, 0.3), (0.2, 0.0)]))
def test_least_squares_satisfies_optimality_conditions_for_fixed_order(seed, d, penalties):
    moments = simulate_moments(seed, d, (50, 20, 35))
    search = OrderSearch(build_least_squares_score(moments, penalties), Priors.create_empty(d), np.arange(d))
    weights, (l1, l2) = search.weights, penalties
    assert search.value == pytest.approx(compute_objective(moments.covariance, weights, penalties))
    negative_gradient = np.triu(moments.covariance @ (np.eye(d) - weights), 1)
    norms = np.linalg.norm(weights, axis=0)
    thresholded = np.maximum(np.abs(negative_gradient) - l1, 0)
    assert np.linalg.norm(thresholded, axis=0)[norms == 0].max() <= l2 + 1e-4
    np.testing.assert_allclose(
        (thresholded * np.sign(negative_gradient) * norms)[:, norms > 0],
        l2 * weights[:, norms > 0],
        atol=1e-4,
    )


def test_single_group_least_squares_matches_lasso():
    (rows,) = simulate_networks("none", 0, (80,), 12).rows
    score = build_least_squares_score(Moments(compute_covariance(rows)[None], np.array([80.0])), (0.05, 0.1))
    weights = OrderSearch(score, Priors.create_empty(12), np.arange(12)).weights[0]
    lasso = Lasso(alpha=0.15, tol=1e-12).fit(rows[:, :11], rows[:, 11])
    np.testing.assert_allclose(weights[:11, 11], lasso.coef_, atol=1e-6)


@pytest.mark.parametrize(("seed", "edges", "d"), [(0, "weak", 8), (1, "strong", 8), (2, "moderate", 16)])
def test_order_search_and_lagrangian_solver_agree(seed, edges, d):
    moments = simulate_moments(seed, d, edges=edges)
    searched, solved = (
        fit_dags(moments, settings, None, make_rng(0)) for settings in (LEAST_SQUARES, LAGRANGIAN)
    )
    assert is_acyclic(searched.weights) and is_acyclic(solved.weights)
    assert searched.value <= solved.value + 1e-9 <= 1.1 * searched.value
    # Refitting exactly on the Lagrangian solver's orders must reproduce its objective.
    unrefitted = solve_augmented_lagrangian(
        moments, LEAST_SQUARES.effective_penalties, Priors.create_empty(d)
    )
    exact = OrderSearch(
        build_least_squares_score(moments, LEAST_SQUARES.effective_penalties),
        Priors.create_empty(d),
        np.array(list(map(compute_topological_order, unrefitted != 0))),
    )
    assert exact.value == pytest.approx(
        compute_objective(moments.covariance, unrefitted, LEAST_SQUARES.effective_penalties), rel=3e-3
    )


def test_unpenalised_lagrangian_solver_recovers_noise_variances():
    moments = simulate_moments(0, 5, (3000,), edges="strong")
    result = fit_dags(moments, DagSettings("least_squares", "lagrangian", (0.0, 0.0), 0.0), None, make_rng(0))
    searched = fit_dags(moments, DagSettings("least_squares", "order", (0.0, 0.0), 0.0), None, make_rng(0))
    assert is_acyclic(result.weights)
    assert result.value == pytest.approx(searched.value, rel=1e-3)
    np.testing.assert_allclose(compute_residual_variance(moments.covariance, result.weights), 1, atol=0.1)


def test_acyclicity_is_zero_for_dag_and_matches_numerical_gradient():
    weights, direction = make_rng(0).normal(0, 0.4, (2, 1, 5, 5))
    assert compute_acyclicity(np.triu(weights, 1))[0] == pytest.approx(0, abs=1e-12)
    h, exponential = compute_acyclicity(weights)
    slope = (compute_acyclicity(weights + 1e-7 * direction)[0] - h) / 1e-7
    assert slope[0] == pytest.approx(np.sum(2 * weights * exponential * direction), rel=1e-4)


def test_result_is_independent_of_family_cache_capacity():
    weights = []
    for capacity in (None, 16):
        search = OrderSearch(
            build_bic_score(simulate_moments(0, 30), (0.75, 1.75)), Priors.create_empty(30), np.arange(30)
        )
        if capacity:
            search._capacity = capacity
            search._reset_cache(search.weights)
        search.run_annealing(5, make_rng(0))
        weights.append(search.weights)
    np.testing.assert_allclose(*weights, atol=1e-9)


def test_fit_recovers_opposite_directions_in_two_groups():
    weights = np.zeros((2, 4, 4))
    weights[:, 0, 1] = weights[:, 3, 2] = weights[0, 1, 2] = weights[1, 2, 1] = 0.9
    success_count = 0
    for seed in range(100):
        rows = make_rng(seed).standard_normal((2, 500, 4)) @ np.linalg.inv(np.eye(4) - weights)
        moments = Moments(np.array([compute_covariance(group) for group in rows]), np.full(2, 500.0))
        graphs = fit_dags(moments, DagSettings(), None, make_rng(seed)).weights != 0
        success_count += graphs[:, [1, 2], [2, 1]].tolist() == [[True, False], [False, True]]
    assert success_count >= 80


@pytest.mark.parametrize(
    "settings", [DagSettings(), DagSettings("least_squares"), DagSettings("least_squares", "lagrangian")]
)
@pytest.mark.parametrize("d", [8, 14])
def test_fit_satisfies_priors(settings, d):
    moments = simulate_moments(0, d)
    (i, j), (k, m) = np.argwhere(fit_dags(moments, settings, None, make_rng(0)).weights.all(axis=0))[
        [0, -1]
    ].tolist()
    a, b = sorted(set(range(d)) - {i, j, k, m})[:2]
    rows = [(i, j, "forbidden"), (m, k, "direction"), (a, b, "required"), (b, i, "required")]
    weights = fit_dags(moments, settings, Priors.from_rows(rows, range(d)), make_rng(0)).weights
    assert is_acyclic(weights)
    assert not weights[:, i, j].any() and not weights[:, k, m].any()
    assert weights[:, a, b].all() and weights[:, b, i].all()


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([("a", "b", "required"), ("b", "c", "direction"), ("c", "a", "required")], "cycle, .*a -> b"),
        ([("a", "a", "required")], "cycle"),
        ([("a", "b", "required"), ("a", "b", "forbidden")], "both require and forbid a -> b"),
        ([("a", "z", "required")], "unknown region, 'z'"),
        ([("a", "b", "maybe")], "'maybe'"),
    ],
)
def test_priors_reject_invalid_rows(rows, message):
    with pytest.raises(ValueError, match=message):
        Priors.from_rows(rows, ["a", "b", "c"])


def test_false_edges_stay_rare_with_few_rows_or_many_regions():
    def count_edges_per_region(row_count, d):
        noise = make_rng(0).standard_normal((2, row_count, d))
        moments = Moments(
            np.array([compute_covariance(group) for group in noise]), np.full(2, float(row_count))
        )
        return (
            np.count_nonzero(fit_dags(moments, DagSettings(sweeps=0), None, make_rng(0)).weights.any(axis=0))
            / d
        )

    baseline = count_edges_per_region(100, 116)
    assert count_edges_per_region(15, 116) < 2 * baseline
    assert count_edges_per_region(100, 600) < 2 * baseline


def test_threshold_drops_small_weights_except_required_edges():
    moments = simulate_moments(0, 8)
    used = fit_dags(moments, LEAST_SQUARES, None, make_rng(0)).weights.any(axis=0)
    i, j = np.argwhere(np.triu(~used & ~used.T, 1))[0]
    priors = Priors.from_rows([(i, j, "required")], range(8))
    full, thresholded = (
        fit_dags(moments, DagSettings("least_squares", threshold=t), priors, make_rng(0)).weights
        for t in (0, 0.5)
    )
    np.testing.assert_array_equal(thresholded, full * ((np.abs(full) >= 0.5) | priors.required))
    assert 0 < np.abs(thresholded[:, i, j]).min() < 0.5


def test_lagrangian_iteration_updates_either_multipliers_or_rho(monkeypatch):
    iterations, minimise = [], lagrangian._minimise_proximal

    def record_iteration(smooth, *args):
        weights = minimise(smooth, *args)
        iterations.append((*smooth.args[1:], compute_acyclicity(weights)[0]))
        return weights

    monkeypatch.setattr(lagrangian, "_minimise_proximal", record_iteration)
    solve_augmented_lagrangian(
        simulate_moments(0, 5), LEAST_SQUARES.effective_penalties, Priors.create_empty(5)
    )
    for (alpha, rho, h), (next_alpha, next_rho, _) in pairwise(iterations):
        assert next_rho in (rho, 10 * rho)
        np.testing.assert_allclose(next_alpha, alpha + rho * h * (next_rho == rho))
    assert iterations[-1][2].sum() < 1e-7
