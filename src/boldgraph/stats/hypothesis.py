"""One null hypothesis, as a linear model on scans that were reduced to subjects."""

from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any, Literal, Self

import numpy as np
from scipy.sparse import csr_array

MIN_UNIT_COUNT = 6  # n units cannot give a p-value below 2^(1 - n)
MIN_UNITS_PER_LEVEL = 3
RANK_TOLERANCE = 1e-8

type HypothesisKind = Literal["main", "pairwise", "simple"]


class TermStatus(StrEnum):
    TESTABLE = "testable"
    TOO_FEW = "too few to test"
    NOT_TESTABLE = "not testable"


@dataclass(frozen=True, eq=False)
class Hypothesis:
    """The coefficients of `predictors` are zero in `weights @ features ~ predictors + nuisance`.

    There is one row for each subject. A within-subject factor of L > 2 levels gives L - 1 consecutive
    rows for each subject, which share a unit.
    """

    contrast: str  # the levels compared, such as "drug - saline"
    kind: HypothesisKind
    weights: csr_array  # (rows, scans): a subject's mean, contrast or slope
    predictors: np.ndarray  # (rows, degrees of freedom)
    design_nuisance: np.ndarray  # (rows, k): the formula's other terms, and the intercept unless it is tested
    subjects: np.ndarray  # (rows,) text
    units: np.ndarray  # (rows,) text: the subject or the cluster; a unit's rows share their sign flips
    cells: np.ndarray  # (rows,) integer: the combination of the tested between-subject levels
    is_clustered: bool = False
    predictor_scale: float = 1.0  # the SD of a continuous predictor, for the effect size
    covariates: dict[str, np.ndarray] = field(default_factory=dict)  # name -> (rows, columns)
    status: TermStatus = TermStatus.TESTABLE
    inseparable: tuple[str, ...] = ()  # the covariates that make it not testable
    incomplete_subjects: tuple[str, ...] = ()  # left out: they lack a level
    leverage_subjects: tuple[str, ...] = ()  # left out: the nuisance variables fit them exactly
    notes: tuple[str, ...] = ()

    @property
    def nuisance(self) -> np.ndarray:
        """The null model, (rows, columns). It need not have full rank."""
        return np.hstack([self.design_nuisance, *self.covariates.values()])

    @property
    def subject_count(self) -> int:
        return len(set(self.subjects))

    @property
    def unit_count(self) -> int:
        return len(set(self.units))

    @property
    def scans(self) -> np.ndarray:
        """The indices of the scans that contribute."""
        return np.unique(self.weights.indices)

    def select_rows(self, is_selected: np.ndarray) -> Self:
        """Return the hypothesis on the rows where `is_selected` (rows,) is true."""
        return replace(
            self,
            weights=self.weights[np.flatnonzero(is_selected)],
            predictors=self.predictors[is_selected],
            design_nuisance=self.design_nuisance[is_selected],
            subjects=self.subjects[is_selected],
            units=self.units[is_selected],
            cells=self.cells[is_selected],
            covariates={name: columns[is_selected] for name, columns in self.covariates.items()},
        )

    def to_dict(self) -> dict[str, Any]:
        """Return a summary of plain JSON types."""
        return {
            "contrast": self.contrast,
            "kind": self.kind,
            "status": self.status.value,
            "degrees_of_freedom": self.predictors.shape[1],
            "subject_count": self.subject_count,
            "unit_count": self.unit_count,
            "scan_count": len(self.scans),
            "covariates": list(self.covariates),
            "inseparable": list(self.inseparable),
            "incomplete_subjects": list(self.incomplete_subjects),
            "leverage_subjects": list(self.leverage_subjects),
            "notes": list(self.notes),
        }


def compute_basis(matrix: np.ndarray) -> np.ndarray:
    """Return an orthonormal basis (rows, rank) of the columns of `matrix`, whatever their units."""
    norms = np.linalg.norm(matrix, axis=0)
    if not norms.any():
        return matrix[:, :0]
    vectors, singular_values, _ = np.linalg.svd(matrix[:, norms > 0] / norms[norms > 0], full_matrices=False)
    return vectors[:, singular_values > RANK_TOLERANCE]


def compute_partial_basis(matrix: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Return an orthonormal basis of what the columns of `matrix` add to the orthonormal `basis`."""
    residuals = matrix - basis @ (basis.T @ matrix)
    is_independent = np.linalg.norm(residuals, axis=0) > RANK_TOLERANCE * np.linalg.norm(matrix, axis=0)
    return compute_basis(residuals[:, is_independent])


def find_exact_fits(basis: np.ndarray) -> np.ndarray:
    """Return whether each row has leverage 1 under the orthonormal `basis`."""
    return np.square(basis).sum(axis=1) > 1 - RANK_TOLERANCE


def has_enough_units(units: np.ndarray, cells: np.ndarray) -> bool:
    """Return whether there are enough independent units, in all and in each cell, for a valid test."""
    return len(np.unique(units)) >= MIN_UNIT_COUNT and all(
        len(np.unique(units[cells == cell])) >= MIN_UNITS_PER_LEVEL for cell in np.unique(cells)
    )
