"""The joint DAG as a scikit-learn estimator."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import check_consistent_length, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from boldgraph.dag.equivalence import compute_cpdag
from boldgraph.dag.fit import compute_log_likelihood, compute_residual_variance, fit_dags
from boldgraph.dag.model import DEFAULT_PENALTIES, DagSettings
from boldgraph.dag.observations import Observations
from boldgraph.dag.penalties import cross_validate_penalties
from boldgraph.dag.priors import Priors
from boldgraph.dag.resampling import ResamplingScheme
from boldgraph.dag.scores.bic import MAX_PARENTS, has_reached_parent_limit


class JointDAG(BaseEstimator):
    """Jointly estimate one directed acyclic graph for each group.

    Rows are assumed to be independent and are centred within each group. No nuisance signal is removed:
    for global signal, see `boldgraph.dag.shared_signal`.

    Parameters
    ----------
    criterion : "bic" or "least_squares"
        The joint BIC, or the objective of Zhang et al., which depends on the data's units.
    solver : "order" or "lagrangian"
        Search over topological orders, or the paper's augmented Lagrangian (least squares only).
    penalties : "fixed", "cv" or (per_group, shared)
        The criterion's defaults, 5-fold cross-validation, or two numbers.
    threshold : float or None
        Smaller weights are dropped. By default 0 for the BIC and 0.1 for least squares.
    priors : DataFrame or sequence of (source, target, kind), or None
        Regions by column name, or by position for arrays. Kinds: "required", "forbidden", "direction".
    sweeps : int or None
        The number of annealing sweeps. The default depends on the criterion and the number of regions.
    random_state : int, RandomState or None

    Attributes
    ----------
    weights_ : (groups, d, d) array
        [k, i, j] is the edge i -> j of group k, in the data's units.
    cpdag_ : (groups, d, d) boolean array
        Each group's CPDAG: an undirected edge is true in both directions.
    edges_ : DataFrame of group, source, target, weight and directed
    groups_ : the groups' labels, or their positions in the list that was fitted
    means_, noise_variances_ : (groups, d) arrays
    penalties_ : the two penalties that were used
    cv_results_ : DataFrame with a row for each point of the penalty grid, or None
    objective_ : the criterion's value before thresholding; lower is better
    """

    def __init__(
        self,
        criterion: str = "bic",
        *,
        solver: str = "order",
        penalties: str | tuple[float, float] = "fixed",
        threshold: float | None = None,
        priors: Any = None,
        sweeps: int | None = None,
        random_state: Any = None,
    ):
        self.criterion = criterion
        self.solver = solver
        self.penalties = penalties
        self.threshold = threshold
        self.priors = priors
        self.sweeps = sweeps
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit a list or dict of (rows, d) tables, one per group; or one table, with group labels in `y`."""
        if self.criterion not in DEFAULT_PENALTIES:
            raise ValueError(f"criterion must be 'bic' or 'least_squares', not {self.criterion!r}.")
        values, row_groups = self._stack_groups(X, y, reset=True)
        self.groups_, labels, group_sizes = np.unique(row_groups, return_inverse=True, return_counts=True)
        if group_sizes.min() < 2:
            raise ValueError(
                f"Group {self.groups_[group_sizes.argmin()]} has 1 sample; each needs at least 2."
            )
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31 - 1))
        prior_rows = self.priors
        if isinstance(prior_rows, pd.DataFrame):
            prior_rows = prior_rows[["source", "target", "kind"]].itertuples(index=False)
        priors = Priors.from_rows(() if prior_rows is None else prior_rows, self._region_names.tolist())
        observations = Observations(values, labels, ResamplingScheme.from_strata(np.zeros_like(labels)), 1.0)

        is_named = isinstance(self.penalties, str) and self.penalties in ("fixed", "cv")
        penalties: Any = None if is_named else self.penalties
        settings = DagSettings(self.criterion, self.solver, penalties, self.threshold, self.sweeps)
        self.cv_results_ = None
        if is_named and self.penalties == "cv":
            grid_result = cross_validate_penalties(observations, labels, settings, priors, rng)
            self.cv_results_ = pd.DataFrame(grid_result.to_columns())
            settings = replace(settings, penalties=grid_result.best_penalties)

        moments = observations.compute_moments(labels)
        result = fit_dags(moments, settings, priors, rng)
        self.weights_, self.objective_, self.penalties_ = (
            result.weights,
            result.value,
            settings.effective_penalties,
        )
        self.cpdag_ = np.array(
            [compute_cpdag(weights != 0, priors.known_directions) for weights in self.weights_]
        )
        self.means_ = np.array([values[labels == k].mean(axis=0) for k in range(len(group_sizes))])
        self.noise_variances_ = compute_residual_variance(moments.covariance, self.weights_)
        if self.criterion == "bic" and has_reached_parent_limit(self.weights_):
            warnings.warn(f"A region reached the limit of {MAX_PARENTS} parents.", stacklevel=2)
        return self

    @property
    def edges_(self) -> pd.DataFrame:
        k, i, j = np.nonzero(self.weights_)
        edges = {"group": self.groups_[k], "source": self._region_names[i], "target": self._region_names[j]}
        return pd.DataFrame(edges | {"weight": self.weights_[k, i, j], "directed": ~self.cpdag_[k, j, i]})

    @property
    def _region_names(self) -> np.ndarray:
        return getattr(self, "feature_names_in_", np.arange(self.n_features_in_))

    def score(self, X: Any, y: Any = None) -> float:
        """Return the mean Gaussian log-likelihood of the rows of `X`, each under its group's graph."""
        check_is_fitted(self)
        values, row_groups = self._stack_groups(X, y, reset=False)
        if unknown_groups := sorted(set(row_groups.tolist()) - set(self.groups_.tolist())):
            raise ValueError(f"No graph was fitted for the groups {unknown_groups}.")
        centred = [
            values[row_groups == group] - mean for group, mean in zip(self.groups_, self.means_, strict=True)
        ]
        covariance = np.array([rows.T @ rows / max(len(rows), 1) for rows in centred])
        log_likelihoods = compute_log_likelihood(covariance, self.weights_, self.noise_variances_)
        return float(np.average(log_likelihoods, weights=[len(rows) for rows in centred]))

    def _stack_groups(self, X: Any, y: Any, *, reset: bool) -> tuple[np.ndarray, np.ndarray]:
        """Validate `X` and `y`, and return all rows as one array with each row's group label."""
        group_names = None
        if isinstance(X, Mapping):
            group_names, X = list(X), list(X.values())
            if not X or any(np.ndim(table) != 2 for table in X):
                raise ValueError("X is a dict, so it must hold a (rows, regions) table for each group.")
        is_sequence = isinstance(X, list | tuple) or getattr(X, "ndim", 2) == 3
        if is_sequence and len(X) and np.ndim(X[0]) == 2:
            if y is not None:
                raise ValueError("y must be None when X holds a table for each group.")
            y = np.repeat(group_names or np.arange(len(X)), [len(table) for table in X])
            if min(map(len, X)) == 0:
                raise ValueError("X holds a table without rows; each group needs at least 2.")
            if all(isinstance(table, pd.DataFrame) for table in X):
                if unshared_columns := {
                    name for table in X for name in set(table.columns) ^ set(X[0].columns)
                }:
                    names = sorted(map(str, unshared_columns))
                    raise ValueError(f"The tables in X must have the same columns; some lack {names}.")
                X = pd.concat(X)  # matches the columns by name
            else:
                X = np.concatenate(X)
        values = validate_data(self, X, reset=reset, dtype=np.float64)
        check_consistent_length(values, y)
        return values, np.zeros(len(values), int) if y is None else np.asarray(y).ravel()
