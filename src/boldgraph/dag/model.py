"""The inputs of a fit: the groups' second moments and the settings."""

from dataclasses import dataclass

import numpy as np

DEFAULT_PENALTIES = {"bic": (0.75, 1.75), "least_squares": (0.1, 0.1)}
DEFAULT_THRESHOLDS = {"bic": 0.0, "least_squares": 0.1}


@dataclass(frozen=True)
class Moments:
    """The sufficient statistics of the scores.

    `covariance` is (groups, d, d), of rows centred within each group. `row_counts` is (groups,): the
    effective number of independent rows of each matrix, which may be fractional.
    """

    covariance: np.ndarray
    row_counts: np.ndarray

    @property
    def standard_deviations(self) -> np.ndarray:
        """Standard deviations, (groups, d). A constant region gets 1, so its correlations are 0."""
        variances = np.einsum("kii->ki", self.covariance)
        return np.sqrt(np.where(variances > 0, variances, 1.0))

    @property
    def correlation(self) -> np.ndarray:
        deviations = self.standard_deviations
        correlation = self.covariance / (deviations[:, :, None] * deviations[:, None, :])
        np.einsum("kii->ki", correlation)[:] = 1.0
        return correlation

    @property
    def variance_scale(self) -> float:
        """The squared 10th percentile of the standard deviations, which scales unit-dependent constants."""
        return float(np.quantile(self.standard_deviations, 0.1) ** 2)


def compute_covariance(rows: np.ndarray) -> np.ndarray:
    """Return X'X / n of the centred `rows`, (n, d). A constant column gives exactly zero."""
    centred = (rows - rows.mean(axis=0)) * (np.ptp(rows, axis=0) > 0)
    return centred.T @ centred / len(rows)


@dataclass(frozen=True)
class DagSettings:
    """The score, solver and hyperparameters of a fit.

    `penalties` holds the penalty of an edge in each group that has it, and the penalty counted once for all
    groups: (a, b) of the joint BIC, or (l1, l2) of the least-squares objective. Weights below `threshold` are
    set to zero. `sweeps` is the number of annealing sweeps. For all three, None selects the score's default.
    """

    score: str = "bic"  # or "least_squares"
    solver: str = "order"  # or "lagrangian"
    penalties: tuple[float, float] | None = None
    threshold: float | None = None
    sweeps: int | None = None

    def __post_init__(self) -> None:
        if self.score not in DEFAULT_PENALTIES:
            raise ValueError(f"score must be 'bic' or 'least_squares', not {self.score!r}.")
        if self.solver not in ("order", "lagrangian"):
            raise ValueError(f"solver must be 'order' or 'lagrangian', not {self.solver!r}.")
        if self.solver == "lagrangian" and self.score != "least_squares":
            raise ValueError(f"solver='lagrangian' requires the score 'least_squares', not {self.score!r}.")
        if self.penalties is not None and (
            np.shape(self.penalties) != (2,) or not all(0 <= penalty < np.inf for penalty in self.penalties)
        ):
            raise ValueError(f"penalties must be two finite, non-negative numbers, not {self.penalties!r}.")

    @property
    def effective_penalties(self) -> tuple[float, float]:
        per_group, shared = DEFAULT_PENALTIES[self.score] if self.penalties is None else self.penalties
        return float(per_group), float(shared)

    def get_sweep_count(self, region_count: int) -> int:
        """Return `sweeps` or its default, which falls with `region_count` for least squares.

        On large graphs, least-squares sweeps are expensive and improve the score little.
        """
        default = 20 if self.score == "bic" else min(30, 12_000 // region_count**2)
        return default if self.sweeps is None else self.sweeps

    @property
    def effective_threshold(self) -> float:
        return DEFAULT_THRESHOLDS[self.score] if self.threshold is None else self.threshold
