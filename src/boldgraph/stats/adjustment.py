"""Decide, from the design alone, what a hypothesis is adjusted for and whether it can be tested."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import betainc

from boldgraph.common.formatting import format_list
from boldgraph.stats.hypothesis import (
    MIN_UNIT_COUNT,
    Hypothesis,
    TermStatus,
    compute_basis,
    compute_partial_basis,
    find_exact_fits,
    has_enough_units,
)
from boldgraph.stats.significance import ALPHA

MAX_EXPLAINED_VARIANCE = 0.9  # of a predictor, by a covariate
MAX_CONCORDANCE = 0.98  # the AUC with which a covariate alone orders the subjects as the predictor does
MIN_CONCORDANCE_SUBJECTS = 8  # with fewer, chance alone often gives a concordance of 1
MIN_ADVANCING_FRACTION = 0.9  # of subjects whose age changes in one direction
UNITS_PER_COVARIATE = 4
MIN_RESIDUAL_UNITS = 4


def adjust_hypothesis(
    hypothesis: Hypothesis,
    name: str,
    *,
    is_automatic: bool,
    is_main_effect: bool,
    studied: Sequence[str] = (),
    inseparable: Sequence[str] = (),
) -> Hypothesis:
    """Return `hypothesis` with its final covariates, rows, status and notes.

    `name` is its term. `is_automatic` allows covariates to be dropped. `studied` names the covariates that
    are part of what the term studies, and `inseparable` those already known to determine it.
    """
    candidates = {key: columns for key, columns in hypothesis.covariates.items() if columns.any()}
    unadjusted = replace(hypothesis, covariates={})
    if not _is_estimable(unadjusted):
        if not has_enough_units(hypothesis.units, hypothesis.cells):
            return replace(unadjusted, status=TermStatus.TOO_FEW)
        note = f"{name} is constant, has an empty cell, or is determined by the formula's other terms."
        return replace(unadjusted, status=TermStatus.NOT_TESTABLE, notes=(note,))

    determining = [
        key
        for key, columns in candidates.items()
        if key in inseparable
        or _explains_predictor(unadjusted, columns)
        or (is_main_effect and _separates_predictor(unadjusted, columns))
    ]
    notes = []
    is_age_studied = is_automatic and "age" in candidates and "age" in (*determining, *studied)
    if is_age_studied:
        del candidates["age"]
        determining = [key for key in determining if key != "age"]
        notes.append(f"Age goes with {name} by design, so {name} is not adjusted for age.")
    if is_automatic and not determining:
        selected = _select_covariates(unadjusted, candidates)
        if skipped := [key for key in candidates if key not in selected]:
            notes.append(
                f"There are too few subjects to adjust {name} for {format_list(skipped, last='or')}."
            )
        candidates = {key: columns for key, columns in candidates.items() if key in selected}
    if not determining and candidates and _explains_predictor(unadjusted, np.hstack([*candidates.values()])):
        determining = list(candidates)
    if determining:
        names = [name, *determining]
        notes.append(f"{format_list(names)} cannot be separated, so the estimates are unadjusted.")
        if is_age_studied:
            notes.append(f"In this study {format_list(['age', *determining])} cannot be separated.")
        return replace(
            unadjusted, status=TermStatus.NOT_TESTABLE, inseparable=tuple(determining), notes=tuple(notes)
        )

    adjusted = _drop_exact_fits(replace(hypothesis, covariates=candidates, notes=tuple(notes)))
    basis = compute_basis(np.hstack([adjusted.nuisance, adjusted.predictors]))
    if (
        has_enough_units(adjusted.units, adjusted.cells)
        and adjusted.unit_count > adjusted.predictors.shape[1] + 1  # else the robust covariance is singular
        and _is_estimable(adjusted)
        and not find_exact_fits(basis).any()
    ):
        return adjusted
    return replace(unadjusted, status=TermStatus.TOO_FEW)


def is_advancing(hypothesis: Hypothesis, covariate: str) -> bool:
    """Return whether a within-subject contrast of `covariate` has one sign in nearly all subjects."""
    columns = hypothesis.covariates.get(covariate)
    if columns is None or columns.shape[1] != 1 or not len(columns):
        return False
    contrasts = columns.reshape(hypothesis.subject_count, -1)
    return bool(max((contrasts > 0).mean(0).max(), (contrasts < 0).mean(0).max()) >= MIN_ADVANCING_FRACTION)


def _is_estimable(hypothesis: Hypothesis) -> bool:
    directions = compute_partial_basis(hypothesis.predictors, compute_basis(hypothesis.nuisance))
    return 0 < directions.shape[1] == hypothesis.predictors.shape[1]


def _measure_association(hypothesis: Hypothesis, columns: np.ndarray) -> tuple[float, int, int]:
    """Return the largest squared partial canonical correlation of `columns` with the predictors.

    Also return the rank that `columns` add to the nuisance, and the nuisance's residual degrees of freedom.
    """
    basis = compute_basis(hypothesis.nuisance)
    added = compute_partial_basis(columns, basis)
    cosines = np.linalg.svdvals(added.T @ compute_partial_basis(hypothesis.predictors, basis))
    return min(float(cosines.max(initial=0)) ** 2, 1), added.shape[1], len(basis) - basis.shape[1]


def _explains_predictor(hypothesis: Hypothesis, columns: np.ndarray) -> bool:
    """Return whether `columns` leave the predictors with the information of too few subjects."""
    explained, _, _ = _measure_association(hypothesis, columns)
    return explained >= MAX_EXPLAINED_VARIANCE and (1 - explained) * hypothesis.subject_count < MIN_UNIT_COUNT


def _separates_predictor(hypothesis: Hypothesis, columns: np.ndarray) -> bool:
    """Return whether the levels do not overlap in one covariate, so that adjustment would extrapolate."""
    if columns.shape[1] > 1 or hypothesis.predictors.shape[1] > 1 or len(columns) < MIN_CONCORDANCE_SUBJECTS:
        return False
    predictor, covariate = hypothesis.predictors[:, 0], columns[:, 0]
    if np.allclose(predictor, predictor[0]):  # within subjects, the covariate is a contrast already
        signs = np.sign(covariate)
    else:
        # The pairs of subjects that differ by more than one SD: for two groups, this gives the AUC.
        is_higher = predictor[:, None] > predictor + predictor.std()
        signs = np.sign(covariate[:, None] - covariate)[is_higher]
    return bool(len(signs) and (1 + abs(signs.mean())) / 2 >= MAX_CONCORDANCE)


def _select_covariates(hypothesis: Hypothesis, candidates: dict[str, np.ndarray]) -> list[str]:
    """Return the covariates that the sample size allows, those most associated with the predictors first.

    One column is allowed for every UNITS_PER_COVARIATE units. A covariate with a significant association
    may exceed that, because omitting it would bias the test.
    """
    rows_per_subject = len(hypothesis.subjects) / hypothesis.subject_count
    p_values = {}
    for key, columns in candidates.items():
        explained, rank, freedom = _measure_association(hypothesis, columns)
        p_values[key] = betainc((freedom - rank) / 2, rank / 2, 1 - explained) if 0 < rank < freedom else 1
    selected: list[str] = []
    for key in sorted(candidates, key=p_values.__getitem__):
        columns = np.hstack([candidates[other] for other in (*selected, key)])
        _, rank, freedom = _measure_association(hypothesis, columns)
        available = (freedom - hypothesis.predictors.shape[1]) / rows_per_subject
        required = rank / rows_per_subject
        if required * UNITS_PER_COVARIATE <= min(available, hypothesis.unit_count - 2) or (
            p_values[key] <= ALPHA and available - required >= MIN_RESIDUAL_UNITS
        ):
            selected.append(key)
    return selected


def _drop_exact_fits(hypothesis: Hypothesis) -> Hypothesis:
    """Leave out the subjects of leverage 1 in the null model, for which HC2 is undefined."""
    dropped: list[str] = []
    while (is_exact := find_exact_fits(compute_basis(hypothesis.nuisance))).any():
        dropped += np.unique(hypothesis.subjects[is_exact]).tolist()
        hypothesis = hypothesis.select_rows(~np.isin(hypothesis.subjects, dropped))
    return replace(hypothesis, leverage_subjects=tuple(dropped))
