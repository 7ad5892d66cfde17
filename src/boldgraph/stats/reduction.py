"""Reduce scans to subjects: the mean for a between-subject term, a contrast or slope for a within one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from boldgraph.stats.formula import TermVariables, add_marginal_terms
from boldgraph.stats.hypothesis import RANK_TOLERANCE, Hypothesis, HypothesisKind
from boldgraph.stats.units import Clustering
from boldgraph.stats.variables import Variable, encode_interaction, multiply_columns


@dataclass(frozen=True, eq=False)
class ScanModel:
    """The formula's variables on a subset of the scans. Every array has a row for each of `scans`."""

    scans: np.ndarray  # indices into the table
    table_length: int
    subjects: np.ndarray
    variables: dict[str, Variable]
    terms: list[TermVariables]  # with all marginal terms
    covariates: dict[str, np.ndarray]  # name -> (scans, columns), without missing values
    clustering: Clustering | None

    def select_levels(self, levels: Mapping[str, Sequence[str]]) -> Self:
        """Return the model on the scans at which each factor has one of its `levels`."""
        is_selected = np.ones(len(self.scans), bool)
        for name, selected in levels.items():
            variable = self.variables[name]
            is_selected &= np.isin(variable.values, [variable.levels.index(level) for level in selected])
        clustering = self.clustering
        return replace(
            self,
            scans=self.scans[is_selected],
            subjects=self.subjects[is_selected],
            variables={name: variable.select_scans(is_selected) for name, variable in self.variables.items()},
            covariates={name: columns[is_selected] for name, columns in self.covariates.items()},
            clustering=clustering and replace(clustering, labels=clustering.labels[is_selected]),
        )

    def encode_terms(self, terms: Sequence[TermVariables]) -> np.ndarray:
        """Return the design matrix (scans, columns) of `terms`."""
        blocks = [encode_interaction([self.variables[n] for n in term], len(self.scans)) for term in terms]
        return np.hstack([np.empty((len(self.scans), 0)), *blocks])

    def label_cells(self, names: Sequence[str]) -> np.ndarray:
        """Return an integer (scans,) for each scan's combination of values of the variables `names`."""
        columns = [np.zeros(len(self.scans)), *(self.variables[name].values for name in names)]
        return np.unique(np.column_stack(columns), axis=0, return_inverse=True)[1]

    def find_constant_covariates(self) -> set[str]:
        """Return the names of the covariates that are constant within every subject."""
        _, first_scans, inverse = np.unique(self.subjects, return_index=True, return_inverse=True)
        return {
            name
            for name, columns in self.covariates.items()
            if np.allclose(columns, columns[first_scans[inverse]], rtol=0, atol=1e-12)
        }


def reduce_term(model: ScanModel, term: TermVariables, contrast: str, kind: HypothesisKind) -> Hypothesis:
    """Return the hypothesis that `term` has no effect, adjusted for all of `model.covariates`.

    The other terms get the same reduction as the data. They vanish from a complete subject's rows, and
    absorb the bias of a subject that lacks a level of another within-subject factor.
    """
    within = tuple(name for name in term if model.variables[name].is_within)
    between = [model.variables[name] for name in term if name not in within]
    weights, first_scans, contrast_indices = _compute_weights(model, within)
    subjects = model.subjects[first_scans]
    constant_covariates = model.find_constant_covariates()
    indicators = np.eye(contrast_indices.max(initial=0) + 1)[contrast_indices]
    between_terms = [other for other in model.terms if not any(model.variables[n].is_within for n in other)]
    between_design = model.encode_terms(between_terms)[first_scans]
    covariates = {}
    for name, columns in model.covariates.items():
        if name in constant_covariates and len(subjects):
            # A subject's sex or site can change its contrast. Centring at the mean of the balanced design
            # keeps the within-subject effect an average over the groups.
            center = np.linalg.lstsq(between_design, columns[first_scans])[0][0]
            centered = _zero_rounding_errors(columns[first_scans] - center, columns)
            covariates[name] = multiply_columns(indicators, centered)
        else:
            covariates[name] = _zero_rounding_errors(weights @ columns, columns)
    other_terms = model.encode_terms([other for other in model.terms if other != term])
    design_nuisance = _zero_rounding_errors(weights @ other_terms, other_terms)
    clustering = model.clustering if model.clustering and model.clustering.variables & set(term) else None
    return Hypothesis(
        contrast=contrast,
        kind=kind,
        weights=csr_array(
            (weights.data, model.scans[weights.indices], weights.indptr), (len(subjects), model.table_length)
        ),
        predictors=weights @ model.encode_terms([term]),
        design_nuisance=design_nuisance[:, design_nuisance.any(axis=0)],
        subjects=subjects,
        units=clustering.labels[first_scans] if clustering else subjects,
        cells=model.label_cells([variable.name for variable in between if variable.levels])[first_scans],
        is_clustered=clustering is not None,
        predictor_scale=float(
            np.prod(
                [v.values[first_scans].std(ddof=1) for v in between if not v.levels and len(subjects) > 1]
            )
        ),
        covariates=covariates,
        incomplete_subjects=tuple(np.setdiff1d(model.subjects, subjects).tolist()),
    )


def _compute_weights(model: ScanModel, within: TermVariables) -> tuple[csr_array, np.ndarray, np.ndarray]:
    """Return the (rows, scans) weights, and each row's first scan and contrast index.

    A subject's rows are its own least-squares coefficients of the interaction `within`. Scans with equal
    design values are averaged first, so each combination of levels has the same weight.
    """
    codes = model.encode_terms(add_marginal_terms([within]))
    contrast_count = model.encode_terms([within]).shape[1]
    cells = model.label_cells([name for name, variable in model.variables.items() if variable.is_within])
    order = np.argsort(model.subjects, kind="stable")
    boundaries = np.unique(model.subjects[order], return_index=True)[1][1:]
    rows: list[tuple[np.ndarray, np.ndarray, int]] = []
    for scans in np.split(order, boundaries):
        scan_weights = 1 / np.bincount(cells[scans])[cells[scans]]
        if not within:
            rows.append((scans, scan_weights / scan_weights.sum(), 0))
        elif np.linalg.matrix_rank(codes[scans]) == codes.shape[1]:
            root_weights = np.sqrt(scan_weights)
            solution = np.linalg.pinv(codes[scans] * root_weights[:, None]) * root_weights
            rows += [(scans, solution[index - contrast_count], index) for index in range(contrast_count)]
    weights = csr_array(
        (
            np.concatenate([np.empty(0), *(values for _, values, _ in rows)]),
            np.concatenate([np.empty(0, int), *(scans for scans, _, _ in rows)]),
            np.cumsum([0, *(len(scans) for scans, _, _ in rows)]),
        ),
        (len(rows), len(model.scans)),
    )
    return weights, np.array([row[0][0] for row in rows], int), np.array([row[2] for row in rows], int)


def _zero_rounding_errors(reduced: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Set to zero the entries of `reduced` that are negligible beside the scan-level `columns`."""
    return np.where(np.abs(reduced) > RANK_TOLERANCE * np.abs(columns).max(axis=0, initial=0), reduced, 0)
