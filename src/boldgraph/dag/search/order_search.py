"""Simulated annealing over topological orders, for any score that is a sum over nodes.

Given an order for each group, the best graph is one regression of each node on its predecessors. A move
reinserts one node elsewhere in the order; passing another node changes the parents of those two only.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numba import cfunc, float64, int8, int64, typeof

from boldgraph.dag.priors import Priors
from boldgraph.dag.search.kernels import (
    CACHE_FULL,
    FAMILY_DTYPE,
    FORBIDDEN,
    FREE,
    REQUIRED,
    UNFITTED_WEIGHT,
    FamilyCache,
    SearchProblem,
    apply_insertion_moves,
)

_GREEDY_TEMPERATURE_RATIO = 1e-3  # of the final temperature; low enough that it only breaks ties

_FIT_FAMILY_SIGNATURE = float64(
    float64[:, :, ::1], float64[:, ::1], int8[::1], float64, int64, int64[::1], float64[:, ::1],
    float64[:, ::1], float64[:, :, ::1],
)  # fmt: skip


@dataclass(frozen=True)
class DecomposableScore:
    """A score that is a sum over nodes, with its search parameters. Lower is better.

    `fit_family(covariance, parameters, constraints, penalty, node, members, weight, gain, work)` fits `node`
    on the non-zero entries of `weight`, (groups, d), all from regions in `members`, and returns the node's
    score. It writes the fitted weights to `weight`, and each edge's score improvement in its group to `gain`,
    (groups, d). A region improves the score as a parent when its positive gains sum to more than `penalty`.
    """

    fit_family: Callable[..., float]
    covariance: np.ndarray
    parameters: np.ndarray
    penalty: float
    temperatures: tuple[float, float]  # initial and final
    max_score_increase: float  # a move stops scanning positions beyond this increase
    tolerance: float  # greedy sweeps stop when they improve the score by less
    min_gain_ratio: float = 1.0  # parent changes with this fraction of the best gain are applied together


@cache
def _compile_score_function(fit_family: Callable[..., float]) -> Any:
    """Compile `fit_family` to a function pointer, so that each score is compiled only when used."""
    compiled = cfunc(_FIT_FAMILY_SIGNATURE, cache=True, error_model="numpy", fastmath=True, _nrt=False)(
        fit_family
    )
    compiled._numba_type_ = typeof(compiled)  # otherwise Numba infers the type on every call
    return compiled


class OrderSearch:
    """The state of one search: an order for each group, (groups, d), and the best parents given them."""

    def __init__(
        self, score: DecomposableScore, priors: Priors, order: np.ndarray, weights: np.ndarray | None = None
    ):
        group_count, d, _ = score.covariance.shape
        self.score = score
        self.order = np.array(np.broadcast_to(order, (group_count, d)), np.int64, order="C")
        constraints = np.where(priors.required, REQUIRED, np.where(priors.forbidden, FORBIDDEN, FREE))
        np.fill_diagonal(constraints, FORBIDDEN)
        self._problem = SearchProblem(
            np.ascontiguousarray(score.covariance, float),
            np.ascontiguousarray(score.parameters, float),
            np.ascontiguousarray(constraints.T, np.int8),
            float(score.penalty),
            float(score.min_gain_ratio),
            np.zeros(d + 1, np.int64),
            np.zeros((group_count, d)),
            np.zeros((group_count, d)),
            np.empty((2, max(d, group_count) + 4, d)),
        )
        self._capacity = 1 << min(int(np.log2(d)) + 10, 17)
        self._reset_cache(
            np.tile(priors.required * UNFITTED_WEIGHT, (group_count, 1, 1)) if weights is None else weights
        )
        self._apply_moves(np.empty((0, 4)))

    @property
    def value(self) -> float:
        return float(self._cache.families["value"][self._current_families].sum())

    @property
    def weights(self) -> np.ndarray:
        """The current weights, (groups, d, d)."""
        families = self._cache.families[self._current_families]
        parent_counts = families["parents"] - families["first"]
        entries = np.repeat(families["parents"] - parent_counts.cumsum(), parent_counts) + np.arange(
            parent_counts.sum()
        )
        weights = np.zeros(self.score.covariance.shape)
        targets = np.repeat(np.arange(len(parent_counts)), parent_counts)
        weights[:, self._cache.entry_regions[entries], targets] = self._cache.entry_values[entries, 1].T
        return weights

    def run_annealing(self, sweeps: int, rng: np.random.Generator, *, per_group: bool = False) -> None:
        """Move every node `sweeps` times while the temperature decreases.

        With `per_group`, a move changes one group's order. Without it, all groups must have the same order.
        """
        self._run_sweeps(np.geomspace(*self.score.temperatures, sweeps), per_group, rng)

    def run_descent(self, rng: np.random.Generator, *, per_group: bool = False, sweeps: int = 20) -> None:
        """Move nodes greedily until the score converges, for at most `sweeps` sweeps."""
        temperature = self.score.temperatures[1] * _GREEDY_TEMPERATURE_RATIO
        for _ in range(sweeps):
            previous_value = self.value
            self._run_sweeps(np.array([temperature]), per_group, rng)
            if self.value > previous_value - self.score.tolerance:
                break

    def _run_sweeps(self, temperatures: np.ndarray, per_group: bool, rng: np.random.Generator) -> None:
        groups = range(len(self.order)) if per_group else [-1]
        moves = np.empty((len(temperatures), self.order.shape[1], len(groups), 4))
        moves[..., 0] = rng.random(moves.shape[:2]).argsort(axis=1)[:, :, None]
        moves[..., 1] = groups
        moves[..., 2] = temperatures[:, None, None]
        moves[..., 3] = rng.random(moves.shape[:3])
        self._apply_moves(moves.reshape(-1, 4))

    def _apply_moves(self, moves: np.ndarray) -> None:
        d = self.order.shape[1]
        while True:
            was_empty = self._cache.family_count[0] == 1
            state = (
                self._cache,
                self._initial_weights,
                self.order,
                2 * self.order.argsort(axis=1),
                self._current_families,
            )
            work_arrays = (np.empty((2, d), np.int64), np.empty(d))
            applied_count = apply_insertion_moves(
                _compile_score_function(self.score.fit_family),
                self._problem,
                *state,
                moves,
                float(self.score.max_score_increase),
                *work_arrays,
            )
            if applied_count == len(moves):
                return
            # The cache is full: resume with an empty one, doubled if it filled within a few moves.
            if was_empty and applied_count < d // 4 + 1:
                self._capacity *= 2
            self._reset_cache(
                self._initial_weights.transpose(1, 2, 0) if applied_count == CACHE_FULL else self.weights
            )
            moves = moves[max(applied_count, 0) :]

    def _reset_cache(self, weights: np.ndarray) -> None:
        group_count, d = self.order.shape
        self._initial_weights = np.ascontiguousarray(weights.transpose(2, 0, 1))
        self._current_families = np.zeros(d, np.int64)
        self._problem.weight[:] = 0
        self._cache = FamilyCache(
            np.ones(1, np.int64),
            np.zeros(2 * self._capacity, np.int32),
            np.zeros(self._capacity, FAMILY_DTYPE),
            np.empty((self._capacity, 2, (d + 63) // 64), np.int64),
            np.empty(16 * self._capacity // group_count + d, np.int32),
            np.empty((16 * self._capacity // group_count + d, 2, group_count)),
            np.random.default_rng(0).integers(1 << 63, size=(group_count + 1, d)),
        )
