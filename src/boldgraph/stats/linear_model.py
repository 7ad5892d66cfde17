"""A linear model with a robust covariance, for many features at once."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement
from typing import Self

import numpy as np
from scipy.sparse import csr_array
from scipy.special import fdtrc, stdtrit

from boldgraph.stats.hypothesis import (
    Hypothesis,
    compute_basis,
    compute_partial_basis,
    find_exact_fits,
    has_enough_units,
)
from boldgraph.stats.significance import ALPHA

ESTIMATE_COLUMNS = ("estimate", "ci_low", "ci_high", "effect_size", "statistic", "p_parametric")
MIN_RELATIVE_VARIANCE = 1e-6  # float32 cancellation leaves less than this undetermined
_MIN_RELATIVE_RESIDUAL = 1e-6  # below this, the null model fits a feature to rounding error


@dataclass(frozen=True, eq=False)
class RobustModel:
    """A hypothesis on the rows at which some features are known.

    With orthonormal directions d of the predictors given the nuisance, coefficients c = d'y and residuals
    e, the covariance is V = sum over units of u u', where u sums `score_weights` * e over the unit's rows.
    The weights are d / sqrt(1 - leverage) (HC2), or d times Stata's factor for clusters (CR1).
    """

    rows: np.ndarray  # indices into the hypothesis's rows
    units: np.ndarray  # (rows,) indices into the hypothesis's sorted units
    cells: np.ndarray  # (rows,) the tested between-subject levels, whose variances may differ
    basis: np.ndarray  # (rows, p) orthonormal; the last `predictor_count` columns are the directions
    predictor_count: int
    score_weights: np.ndarray  # (rows, predictor_count); NaN if a row has leverage 1
    unit_sums: csr_array  # (units, rows) indicator
    coefficient_scale: float  # c times this is the coefficient of a single predictor
    predictor_scale: float
    is_testable: bool

    @classmethod
    def from_hypothesis(cls, hypothesis: Hypothesis, is_known: np.ndarray) -> Self | None:
        """Return the model on the rows `is_known`, or None if these cannot estimate the predictors."""
        nuisance, rows = hypothesis.nuisance, np.flatnonzero(is_known)
        basis = compute_basis(nuisance[rows])
        if (is_exact := find_exact_fits(basis)).any():  # such a row has no influence on the estimate
            rows = rows[~is_exact]
            basis = compute_basis(nuisance[rows])
        predictors = hypothesis.predictors[rows]
        directions = compute_partial_basis(predictors, basis)
        if not 0 < directions.shape[1] == predictors.shape[1]:
            return None
        projection = float(directions[:, 0] @ predictors[:, 0])
        directions = directions * np.copysign(1, projection)
        basis = np.hstack([basis, directions])
        units = np.unique(hypothesis.units, return_inverse=True)[1][rows]
        unit_count, row_count = len(np.unique(units)), len(rows)
        has_variance = unit_count > directions.shape[1] and not find_exact_fits(basis).any()
        if not has_variance:
            factors = np.full(row_count, np.nan)
        elif hypothesis.is_clustered:
            correction = unit_count / (unit_count - 1) * (row_count - 1) / (row_count - basis.shape[1])
            factors = np.full(row_count, correction)
        else:
            factors = 1 / (1 - np.square(basis).sum(axis=1))
        return cls(
            rows=rows,
            units=units,
            cells=hypothesis.cells[rows],
            basis=basis,
            predictor_count=directions.shape[1],
            score_weights=directions * np.sqrt(factors)[:, None],
            unit_sums=csr_array((np.ones(row_count), (units, np.arange(row_count)))),
            coefficient_scale=1 / abs(projection) if directions.shape[1] == 1 else np.nan,
            predictor_scale=hypothesis.predictor_scale,
            is_testable=has_variance
            and has_enough_units(units, hypothesis.cells[rows])
            and len(np.unique(hypothesis.cells[rows])) == len(np.unique(hypothesis.cells)),
        )

    def compute_null_residuals(self, values: np.ndarray) -> np.ndarray:
        """Return the residuals of `values` (rows, features) under the null model; 0 for an exact fit."""
        nuisance_basis = self.basis[:, : -self.predictor_count]
        residuals = values - nuisance_basis @ (nuisance_basis.T @ values)
        is_exact = np.abs(residuals).max(axis=0) <= _MIN_RELATIVE_RESIDUAL * np.abs(values).max(axis=0)
        residuals[:, is_exact] = 0
        return residuals

    def estimate_effects(self, null_residuals: np.ndarray) -> np.ndarray:
        """Return (features, ESTIMATE_COLUMNS).

        One predictor gives its coefficient, Cohen's d and t; several give Cohen's f and the Wald F.
        """
        count, (row_count, rank) = self.predictor_count, self.basis.shape
        directions = self.basis[:, -count:]
        coefficients = directions.T @ null_residuals
        residuals = null_residuals - directions @ coefficients
        covariance = self.compute_score_products(residuals)
        bias, design_freedom = self._compute_satterthwaite(slice(None))
        with np.errstate(divide="ignore", invalid="ignore"):
            residual_sd = np.sqrt(np.square(residuals).sum(axis=0) / (row_count - rank))
            wald = compute_wald_f(coefficients, covariance)
            freedom = np.fmin(
                design_freedom, self._compute_welch_freedom(residuals) if count == 1 else np.nan
            )
            # Hotelling's scaling, which changes nothing for one predictor.
            denominator_freedom = freedom - count + 1
            p_values = fdtrc(count, denominator_freedom, wald * bias * denominator_freedom / freedom)
            if count > 1:
                effect_size = np.sqrt(np.square(coefficients).sum(axis=0) / row_count) / residual_sd
                return np.column_stack([np.full((len(wald), 3), np.nan), effect_size, wald, p_values])
            estimate = coefficients[0] * self.coefficient_scale
            margin = stdtrit(freedom, 1 - ALPHA / 2) * np.sqrt(covariance[0] / bias) * self.coefficient_scale
            effect_size = estimate * self.predictor_scale / residual_sd
            statistic = np.copysign(np.sqrt(wald), estimate)
        return np.column_stack(
            [estimate, estimate - margin, estimate + margin, effect_size, statistic, p_values]
        )

    def compute_scores(self, residuals: np.ndarray) -> list[np.ndarray]:
        """Return, for each predictor, the (units, features) scores of `residuals` (rows, features)."""
        return [self.unit_sums @ (weights[:, None] * residuals) for weights in self.score_weights.T]

    def compute_score_products(self, residuals: np.ndarray) -> np.ndarray:
        """Return the upper triangle of V for `residuals` (rows, features), as (pairs, features)."""
        pairs = combinations_with_replacement(self.compute_scores(residuals), 2)
        return np.stack([np.einsum("uf,uf->f", first, second) for first, second in pairs])

    @cached_property
    def loadings(self) -> list[np.ndarray]:
        """For each predictor, the (units, p) dependence of the units' scores on the fit."""
        return self.compute_scores(self.basis)

    def _compute_welch_freedom(self, residuals: np.ndarray) -> np.ndarray:
        """Return each feature's degrees of freedom from the cells' shares of the first predictor's V."""
        squares = np.square(self.unit_sums @ (self.score_weights[:, :1] * residuals))
        units, first_rows = np.unique(self.units, return_index=True)
        denominator = np.zeros(residuals.shape[1])
        for cell in np.unique(self.cells[first_rows]):
            members = units[self.cells[first_rows] == cell]
            denominator += squares[members].sum(axis=0) ** 2 / self._compute_satterthwaite(members)[1]
        return squares.sum(axis=0) ** 2 / denominator

    def _compute_satterthwaite(self, units: np.ndarray | slice) -> tuple[float, float]:
        """Return the expectation and the degrees of freedom of the part of V that `units` contribute.

        Both assume independent errors of variance 1 (Bell and McCaffrey 2002).
        """
        moments = []
        for weights, all_loadings in zip(self.score_weights.T, self.loadings, strict=True):
            loadings = all_loadings[units]
            totals, fitted = (self.unit_sums @ np.square(weights))[units], np.square(loadings).sum(axis=1)
            trace = (totals - fitted).sum()
            squares = (totals * (totals - 2 * fitted)).sum() + np.square(loadings.T @ loadings).sum()
            moments.append((trace, trace**2 / squares if squares > 0 else np.nan))
        bias, freedom = np.mean(moments, axis=0)
        return float(bias), float(freedom)


def compute_wald_f(coefficients: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Return c' V^-1 c / q for `coefficients` (q, ...) and V's upper triangle (pairs, ...)."""
    count = len(coefficients)
    if count == 1:
        return np.square(coefficients[0]) / covariance[0]
    entries = dict(zip(combinations_with_replacement(range(count), 2), covariance, strict=True))
    floors = [MIN_RELATIVE_VARIANCE * entries[j, j] for j in range(count)]
    remaining, total = list(coefficients), np.zeros_like(coefficients[0])
    for j in range(count):
        pivot = np.maximum(entries[j, j], floors[j])
        total += np.square(remaining[j]) / pivot
        for k in range(j + 1, count):
            ratio = entries[j, k] / pivot
            remaining[k] = remaining[k] - ratio * remaining[j]
            for m in range(k, count):
                entries[k, m] = entries[k, m] - ratio * entries[j, m]
    return total / count
