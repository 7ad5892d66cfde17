"""Encode covariates, and measure how well they alone predict the labels."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import stdtr

from boldgraph.classify.evaluation.folds import TrainTestSplit
from boldgraph.classify.models.linear import fit_logistic_regression
from boldgraph.classify.models.sample import center_confounds, compute_nan_mean
from boldgraph.errors import InputError

type CovariateLevels = dict[str, list[str] | None]  # each covariate's categories, or None if it is numeric


def find_covariate_levels(table: pd.DataFrame) -> CovariateLevels:
    """Return the levels of each column. One is numeric if most of its values are, except `site`."""
    levels: CovariateLevels = {}
    for name in table:
        non_missing = table[name].dropna()
        is_numeric = name != "site" and pd.to_numeric(non_missing, errors="coerce").notna().mean() > 0.5
        levels[str(name)] = None if is_numeric else sorted(set(non_missing.astype(str)))
    return levels


def encode_covariates(table: pd.DataFrame, levels: CovariateLevels) -> np.ndarray:
    """Return (subjects, k): numeric and one-hot columns. Missing values and unseen levels are NaN."""
    columns = [np.empty((len(table), 0))]
    for name, categories in levels.items():
        values = table[name] if name in table else pd.Series(np.nan, table.index)
        if categories is None:
            numbers = pd.to_numeric(values, errors="coerce").to_numpy(float)[:, None]
            columns.append(np.where(np.isfinite(numbers), numbers, np.nan))
        else:
            matches = values.astype(str).to_numpy()[:, None] == np.array(categories, dtype=object)
            columns.append(np.where(matches.any(axis=1, keepdims=True), matches, np.nan))
    return np.hstack(columns)


def check_removable_covariates(table: pd.DataFrame) -> None:
    """Raise InputError if a column of `table` is empty or malformed, or if there are too many terms."""
    levels = find_covariate_levels(table)
    for name, categories in levels.items():
        if categories == []:
            raise InputError(
                f"No included subject has a value for {name!r} in the participants table: add it there."
            )
        is_invalid = table[name].notna() & np.isnan(encode_covariates(table, {name: categories})).all(axis=1)
        if is_invalid.any():
            raise InputError(
                f"The participants table has {table[name][is_invalid].iloc[0]!r} among the numbers "
                f"of {name!r}: replace it with a number or n/a."
            )
    if (term_count := encode_covariates(table, levels).shape[1]) > len(table) / 2:
        raise InputError(
            f"Removing {', '.join(levels)} takes {term_count} terms, too many for {len(table)} subjects: "
            "list fewer in classification.covariates."
        )


def predict_from_covariates(values: np.ndarray, splits: Sequence[TrainTestSplit]) -> np.ndarray:
    """Return held-out log odds, (splits, subjects), of logistic regression on encoded `values`."""
    log_odds = np.full((len(splits), len(values)), np.nan)
    for row, split in zip(log_odds, splits, strict=True):
        x = center_confounds(values, compute_nan_mean(values[~split.test]))
        x /= np.where((std := x[~split.test].std(axis=0)) > 1e-12, std, np.inf)
        weights, intercept = fit_logistic_regression(x[~split.test], split.labels[~split.test])
        row[split.test] = x[split.test] @ weights + intercept
    return log_odds


def compute_t_test(values: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """Return Student's t of cases minus controls, and its two-sided p-value. NaN `values` are ignored."""
    cases, controls = (values[group & ~np.isnan(values)] for group in (labels, ~labels))
    if (degrees_of_freedom := len(cases) + len(controls) - 2) < 1 or not (len(cases) and len(controls)):
        return np.nan, np.nan
    pooled_variance = (cases.var() * len(cases) + controls.var() * len(controls)) / degrees_of_freedom
    standard_error = np.sqrt(pooled_variance * (1 / len(cases) + 1 / len(controls)))
    t = (cases.mean() - controls.mean()) / max(standard_error, 1e-6 * np.abs(cases).mean(), 1e-30)
    return float(t), float(2 * stdtr(degrees_of_freedom, -abs(t)))
