"""The study design that every analysis follows, built from a table with a row for each scan."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from boldgraph.common.formatting import format_count, format_list
from boldgraph.errors import InputError
from boldgraph.stats.columns import CONDITION_COLUMNS
from boldgraph.stats.covariates import CovariateSetting, impute_covariate, read_covariates
from boldgraph.stats.formula import add_marginal_terms, list_formula_variables, parse_formula
from boldgraph.stats.reduction import ScanModel
from boldgraph.stats.terms import DesignTerm, build_term
from boldgraph.stats.units import classify_variable, find_clustering, read_subjects
from boldgraph.stats.variables import Variable, find_column, read_tested_variable, read_variable

_CONDITION_COLUMNS = ("ses", "acq", "task", *CONDITION_COLUMNS)


@dataclass(frozen=True, eq=False)
class StudyDesign:
    """The tested terms and what they are adjusted for. Arrays have a row for each row of the table."""

    formula: str
    terms: tuple[DesignTerm, ...]
    subject_column: str | None
    cluster_column: str | None
    subjects: np.ndarray  # (scans,) text
    clusters: np.ndarray  # (scans,) text: what a fold keeps together; the subject if there are no clusters
    sites: np.ndarray  # (scans,) text; empty where unknown
    is_included: np.ndarray  # (scans,): false where a variable of the formula is missing
    values: pd.DataFrame  # the formula's variables: ordered categories (the reference first) or floats
    covariates: dict[str, np.ndarray]  # name -> (scans, columns), imputed; NaN for an excluded scan
    matrix: pd.DataFrame  # design.tsv: the included scans, indexed by their position in the table
    notes: tuple[str, ...]

    @property
    def subject_count(self) -> int:
        return len(set(self.subjects[self.is_included]))

    @property
    def scan_count(self) -> int:
        return int(self.is_included.sum())

    def get_term(self, name: str) -> DesignTerm:
        """Return the term `name`, such as `group` or `group:ses`."""
        return {term.name: term for term in self.terms}[name]

    def get_covariate_matrix(self, term: DesignTerm) -> np.ndarray:
        """Return (scans, columns) of the covariates that `term` is adjusted for, without an intercept."""
        return np.hstack([np.empty((len(self.subjects), 0)), *(self.covariates[n] for n in term.covariates)])

    def describe(self) -> list[str]:
        """Return the design in words: the sample, a paragraph for each term, and the notes."""
        sample = f"{format_count(self.subject_count, 'subject')} with {format_count(self.scan_count, 'scan')}"
        return [f"{sample}; formula: {self.formula}.", *(term.describe() for term in self.terms), *self.notes]

    def to_dict(self) -> dict[str, Any]:
        """Return a summary of plain JSON types."""
        return {
            "formula": self.formula,
            "subject_count": self.subject_count,
            "scan_count": self.scan_count,
            "subject_column": self.subject_column,
            "cluster_column": self.cluster_column,
            "terms": [term.to_dict() for term in self.terms],
            "notes": list(self.notes),
            "description": self.describe(),
        }


def build_design(
    table: pd.DataFrame,
    formula: str = "group",
    covariates: CovariateSetting = "auto",
    *,
    subject: str | None = None,
    cluster: str | None = None,
    references: Mapping[str, str] | None = None,
) -> StudyDesign:
    """Build the design from `table`, which has a row for each scan. Cells may be numbers or text.

    `covariates` is "auto" (`AUTOMATIC_COVARIATES`, where known) or a list of columns. `subject` and
    `cluster` name columns, and are found by name if None. `references` maps a factor to its control level;
    an entry for a variable outside the formula is ignored.
    """
    table = table.rename(columns=str).reset_index(drop=True)
    if table.columns.has_duplicates:
        duplicates = format_list(table.columns[table.columns.duplicated()])
        raise InputError(f"The participants table has more than one column {duplicates}. Rename one.")
    terms = parse_formula(formula)
    names = list_formula_variables(formula)
    references = {name: str(level) for name, level in (references or {}).items()}
    variables = [read_tested_variable(table, name, references.get(name)) for name in names]
    subject_column, subjects = read_subjects(table, subject)
    is_included = np.all([np.isfinite(variable.values) for variable in variables], axis=0)
    if not is_included.any():
        raise InputError(f"No row of the participants table has a value for {format_list(names)}.")
    notes = [
        f"{format_count(len(missing), 'scan')} without a value for {variable.name} left out: "
        f"{format_list(dict.fromkeys(missing), 3)}."
        for variable in variables
        if len(missing := subjects[np.isnan(variable.values)])
    ]

    included_table, included_subjects = table[is_included], subjects[is_included]
    variables = [classify_variable(v.select_scans(is_included), included_subjects) for v in variables]
    clustering = find_clustering(included_table, cluster, included_subjects, variables)
    if cluster is not None and clustering is None:
        notes.append(
            f"No tested variable is assigned to whole clusters of {cluster}, so subjects are the units."
        )
    model = ScanModel(
        scans=np.flatnonzero(is_included),
        table_length=len(table),
        subjects=included_subjects,
        variables={variable.name: variable for variable in variables},
        terms=add_marginal_terms(terms),
        covariates={},
        clustering=clustering,
    )
    covariate_variables, covariate_notes = read_covariates(
        included_table, covariates, names, included_subjects
    )
    codes = {}
    for variable in covariate_variables:
        codes[variable.name], imputation_notes = impute_covariate(
            variable, included_subjects, model.encode_terms(model.terms)
        )
        covariate_notes += imputation_notes
    model = replace(model, covariates=codes)

    clusters = subjects.astype(object)
    if clustering:
        clusters[is_included] = clustering.labels
    return StudyDesign(
        formula=formula,
        terms=tuple(build_term(model, term, isinstance(covariates, str)) for term in terms),
        subject_column=subject_column,
        cluster_column=clustering.column if clustering else None,
        subjects=subjects,
        clusters=clusters.astype(str),
        sites=_read_sites(table),
        is_included=is_included,
        values=pd.DataFrame({v.name: _decode_values(v) for v in variables}, model.scans).reindex(table.index),
        covariates={
            name: pd.DataFrame(columns, model.scans).reindex(table.index).to_numpy()
            for name, columns in codes.items()
        },
        matrix=_build_matrix(model, covariate_variables),
        notes=(*notes, *_describe_averaging(model, included_table), *covariate_notes),
    )


def _decode_values(variable: Variable) -> Any:
    if not variable.levels:
        return variable.values
    return pd.Categorical.from_codes(variable.values.astype(int), variable.levels, ordered=True)


def _read_sites(table: pd.DataFrame) -> np.ndarray:
    if (column := find_column(table, "site")) is None:
        return np.full(len(table), "")
    site = read_variable("site", table[column])
    return np.array(["" if np.isnan(index) else site.levels[int(index)] for index in site.values])


def _build_matrix(model: ScanModel, covariates: list[Variable]) -> pd.DataFrame:
    names = [
        ":".join(parts) or "intercept"
        for term in model.terms
        for parts in product(*(model.variables[name].list_column_names() for name in term))
    ]
    names += [name for variable in covariates for name in variable.list_column_names()]
    matrix = pd.DataFrame(
        np.hstack([model.encode_terms(model.terms), *model.covariates.values()]), model.scans
    )
    matrix = matrix.set_axis(names, axis="columns").round(12) + 0.0  # no negative zero
    matrix.insert(0, "participant_id", model.subjects, allow_duplicates=True)
    return matrix


def _describe_averaging(model: ScanModel, table: pd.DataFrame) -> list[str]:
    """Return a note if scans of one subject are averaged, with the conditions in which they differ."""
    keys = [model.subjects, model.label_cells(list(model.variables))]
    if not pd.MultiIndex.from_arrays(keys).has_duplicates:
        return []
    columns = [column for name in _CONDITION_COLUMNS if (column := find_column(table, name))]
    pooled = [column for column in columns if table[column].groupby(keys).nunique().max() > 1]
    suffix = f", although they differ in {format_list(pooled)}" if pooled else ""
    return [f"A subject's scans with equal values of {format_list(model.variables)} are averaged{suffix}."]
