"""Read the nuisance variables, and impute their missing values from the design."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd

from boldgraph.common.formatting import format_count, format_list
from boldgraph.errors import InputError
from boldgraph.stats.variables import Variable, find_column, read_variable, require_column

AUTOMATIC_COVARIATES = ("site", "age", "sex", "motion", "repetition_time")

type CovariateSetting = Literal["auto"] | Sequence[str]


def read_covariates(
    table: pd.DataFrame, covariates: CovariateSetting, tested_names: Sequence[str], subjects: np.ndarray
) -> tuple[list[Variable], list[str]]:
    """Return the covariates that vary and are not tested variables, and notes on those that are unusable."""
    if not isinstance(covariates, str):
        columns = {name: require_column(table, name, "design.covariates") for name in covariates}
    elif covariates == "auto":
        columns = {name: column for name in AUTOMATIC_COVARIATES if (column := find_column(table, name))}
    else:
        raise InputError(f"design.covariates={covariates!r} must be 'auto' or a list of column names.")
    is_automatic = isinstance(covariates, str)
    tested_columns = {find_column(table, name) for name in tested_names}
    variables, notes = [], []
    for name, column in columns.items():
        if column in tested_columns:
            continue
        variable = read_variable(name, table[column])
        is_known = np.isfinite(variable.values)
        known_count, subject_count = len(set(subjects[is_known])), len(set(subjects))
        if len(set(variable.values[is_known])) < 2:
            if not is_automatic:
                notes.append(f"No adjustment for {name}: it does not vary.")
        elif is_automatic and 2 * known_count < subject_count:
            notes.append(f"No adjustment for {name}: {known_count} of {subject_count} subjects have it.")
        else:
            variables.append(variable)
    return variables, notes


def impute_covariate(
    variable: Variable, subjects: np.ndarray, design_matrix: np.ndarray
) -> tuple[np.ndarray, list[str]]:
    """Return the codes (scans, columns) of `variable` without missing values, and a note if it had any.

    A missing value is the mean of the subject's other scans, or else its least-squares prediction from
    `design_matrix`. The overall mean would hide part of a difference between the groups.
    """
    codes = variable.encode()
    is_missing = np.isnan(variable.values)
    if not is_missing.any():
        return codes, []
    subject_means = pd.DataFrame(codes).groupby(subjects).transform("mean").to_numpy()
    coefficients = np.linalg.lstsq(design_matrix[~is_missing], codes[~is_missing])[0]
    predictions = pd.DataFrame(design_matrix @ coefficients).groupby(subjects).transform("mean").to_numpy()
    codes[is_missing] = np.where(np.isnan(subject_means), predictions, subject_means)[is_missing]
    affected = np.unique(subjects[is_missing])
    return codes, [
        f"The covariate {variable.name} is missing for {format_count(len(affected), 'subject')} "
        f"({format_list(affected, 3)}) and was imputed from the design."
    ]
