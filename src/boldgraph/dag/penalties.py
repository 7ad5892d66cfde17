"""Select the penalties by subject-wise cross-validation over a warm-started grid."""

from dataclasses import dataclass, replace

import numpy as np

from boldgraph.dag.constants import CV_FOLD_COUNT
from boldgraph.dag.fit import compute_log_likelihood, compute_residual_variance, finish_search, start_search
from boldgraph.dag.model import DagSettings, Moments
from boldgraph.dag.observations import Observations
from boldgraph.dag.priors import Priors
from boldgraph.dag.resampling import EXCLUDED_LABEL

# From sparse to dense. The least-squares grid is multiplied by `Moments.variance_scale`.
_GRIDS = {
    "bic": ((1.5, 1.2, 0.95, 0.75, 0.6), (3.5, 3.0, 2.5, 2.1, 1.75)),
    "least_squares": ((0.4, 0.2, 0.1, 0.05, 0.025), (0.8, 0.4, 0.2, 0.1, 0.05)),
}


@dataclass(frozen=True)
class PenaltyGridResult:
    """`penalties` is (points, 2); held-out `losses` and mean `edge_counts` per group are (folds, points)."""

    penalties: np.ndarray
    losses: np.ndarray
    edge_counts: np.ndarray

    @property
    def best_index(self) -> int:
        return int(self.losses.mean(axis=0).argmin())

    @property
    def best_penalties(self) -> tuple[float, float]:
        return float(self.penalties[self.best_index, 0]), float(self.penalties[self.best_index, 1])

    def to_columns(self) -> dict[str, np.ndarray]:
        """Return the columns of penalties.tsv, with a row for each grid point."""
        return {
            "per_group": self.penalties[:, 0],
            "shared": self.penalties[:, 1],
            "loss": self.losses.mean(axis=0),
            "loss_sd": self.losses.std(axis=0, ddof=1),
            "edges": self.edge_counts.mean(axis=0),
            "chosen": np.arange(len(self.penalties)) == self.best_index,
        }


def cross_validate_penalties(
    observations: Observations,
    labels: np.ndarray,
    settings: DagSettings,
    priors: Priors,
    rng: np.random.Generator,
) -> PenaltyGridResult:
    """Evaluate the held-out loss per row at each point of the penalty grid.

    The loss is the negative Gaussian log-likelihood for the BIC, and half the squared error for least
    squares. Order search is used whatever `settings.solver` is, because it minimises the Lagrangian solver's
    objective faster.
    """
    if (min_group_size := np.bincount(labels).min()) < CV_FOLD_COUNT:
        raise ValueError(
            f"Cross-validating the penalties needs at least {CV_FOLD_COUNT} subjects in each group; "
            f"the smallest has {min_group_size}."
        )
    per_group_grid, shared_grid = _GRIDS[settings.score]
    grid = np.array(
        [
            (a, b)
            for row, a in enumerate(per_group_grid)
            for b in (shared_grid[::-1] if row % 2 else shared_grid)
        ]
    )
    if settings.score == "least_squares":
        grid *= observations.compute_pooled_moments().variance_scale
    folds = observations.scheme.assign_folds(labels, rng, CV_FOLD_COUNT)
    losses, edge_counts = np.empty((2, CV_FOLD_COUNT, len(grid)))
    for fold in range(CV_FOLD_COUNT):
        training_labels = np.where(folds == fold, EXCLUDED_LABEL, labels)
        train, test = (
            observations.compute_moments(training_labels),
            observations.compute_held_out_moments(training_labels, labels),
        )
        search = None
        for point, (a, b) in enumerate(grid):
            is_first_point = search is None
            search = start_search(train, replace(settings, penalties=(a, b)), priors, search)
            search.run_annealing(settings.get_sweep_count(len(priors.required)) if is_first_point else 0, rng)
            search.run_descent(rng, sweeps=1)
            weights = finish_search(search, train, settings, priors).weights
            losses[fold, point] = np.average(
                _compute_held_out_loss(train, test, weights, settings), weights=test.row_counts
            )
            edge_counts[fold, point] = np.count_nonzero(np.abs(weights) > settings.effective_threshold) / len(
                weights
            )
    return PenaltyGridResult(grid, losses, edge_counts)


def _compute_held_out_loss(
    train: Moments, test: Moments, weights: np.ndarray, settings: DagSettings
) -> np.ndarray:
    if settings.score == "least_squares":
        return 0.5 * compute_residual_variance(test.covariance, weights).sum(axis=1)
    return -compute_log_likelihood(
        test.covariance, weights, compute_residual_variance(train.covariance, weights)
    )
