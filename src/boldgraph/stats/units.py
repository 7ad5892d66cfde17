"""Find the units of a study: which scans share a subject, and which subjects share a cluster."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from boldgraph.errors import InputError
from boldgraph.stats.columns import (
    CLUSTER_COLUMNS,
    MIN_UNIFORM_CLUSTER_FRACTION,
    SUBJECT_COLUMNS,
    is_within_subjects,
)
from boldgraph.stats.variables import Variable, find_column, read_text, require_column


@dataclass(frozen=True, eq=False)
class Clustering:
    """A column of litters, cages or families, and the tested variables that are assigned to whole ones."""

    column: str
    labels: np.ndarray  # (scans,) text
    variables: frozenset[str]


def read_subjects(table: pd.DataFrame, subject: str | None) -> tuple[str | None, np.ndarray]:
    """Return the subject column and each scan's subject. Without such a column, each row is a subject.

    Of several columns with a usual name, the one with the fewest identifiers is used: where
    `participant_id` names the scan, `animal` names the subject.
    """
    if subject is not None:
        columns = [require_column(table, subject, "design.subject")]
    else:
        columns = [column for name in SUBJECT_COLUMNS if (column := find_column(table, name))]
        # A column `animal` that holds the species identifies nobody.
        columns = [column for column in columns if table[column].nunique() > 2] or columns[:1]
    if not columns:
        return None, np.array([f"row {index + 1}" for index in range(len(table))])
    labels = {column: read_text(table[column]) for column in columns}
    column = min(columns, key=lambda name: len(set(labels[name]) - {""}) + labels[name].count(""))
    if "" in labels[column]:
        raise InputError(
            f"The subject column {column} is empty in row {labels[column].index('') + 1}. "
            "Fill it in, or name another column with design.subject."
        )
    return column, np.array(labels[column])


def classify_variable(variable: Variable, subjects: np.ndarray) -> Variable:
    """Return `variable` with `is_within` set.

    A continuous variable that varies in at most half of the subjects is replaced by each subject's mean:
    slopes would leave most subjects out.
    """
    by_subject = pd.Series(variable.values).groupby(subjects)
    varying_fraction = (by_subject.nunique() > 1).mean()
    if is_within_subjects(varying_fraction, bool(variable.levels)):
        return replace(variable, is_within=True)
    return replace(variable, values=by_subject.transform("mean").to_numpy()) if varying_fraction else variable


def find_clustering(
    table: pd.DataFrame, cluster: str | None, subjects: np.ndarray, variables: Sequence[Variable]
) -> Clustering | None:
    """Return the coarsest cluster column that has one of `variables` assigned to whole clusters, or None."""
    if cluster is not None:
        columns = [require_column(table, cluster, "design.cluster")]
    else:
        tested_columns = {find_column(table, variable.name) for variable in variables}
        columns = [
            column
            for name in CLUSTER_COLUMNS
            if (column := find_column(table, name)) and column not in tested_columns
        ]
    clusterings = []
    for column in columns:
        labels = _read_cluster_labels(table[column], subjects)
        is_shared = pd.Series(subjects).groupby(labels).nunique() > 1
        assigned = frozenset(
            variable.name
            for variable in variables
            if (pd.Series(variable.values).groupby(labels).nunique() <= 1)[is_shared].mean()
            >= MIN_UNIFORM_CLUSTER_FRACTION
        )
        if assigned:
            clusterings.append(Clustering(column, labels, assigned))
    return min(clusterings, key=lambda clustering: len(set(clustering.labels)), default=None)


def _read_cluster_labels(column: pd.Series, subjects: np.ndarray) -> np.ndarray:
    """Give each subject its first known cluster, or a cluster of its own."""
    labels: dict[str, str] = {}
    for subject, label in zip(subjects, read_text(column), strict=True):
        if label.casefold() not in ("", "n/a", "nan"):
            labels.setdefault(subject, label)
    return np.array([labels.get(subject, f"subject {subject}") for subject in subjects])
