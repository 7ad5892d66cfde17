"""The classifier's permutation test of a resampled study, with the workflow's samples, folds and labels."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks._null_studies import NULL_STUDY_KINDS, ResampledStudy, draw_null_study
from boldgraph.classify.evaluation.cross_validation import cross_validate
from boldgraph.classify.evaluation.folds import make_fold_splits
from boldgraph.classify.evaluation.permutation import compute_tested_aucs
from boldgraph.classify.evaluation.relabelling import draw_permuted_labels
from boldgraph.classify.evaluation.target import build_sample_design, group_scans
from boldgraph.classify.features import FeatureExtractor, WindowSpec, join_runs
from boldgraph.classify.models import registry
from boldgraph.stats.covariates import CovariateSetting
from boldgraph.stats.design import build_design
from boldgraph.stats.exceedances import count_exceedances
from boldgraph.stats.hypothesis import TermStatus

FOLD_COUNT = 4
PERMUTATION_COUNT = 19  # p = 0.05 if none reaches the observed AUC, so the first that does ends the test
CLASSIFIER_NULL_KINDS = (*NULL_STUDY_KINDS, "within subjects")


def draw_classifier_null(kind: str, data_directory: Path, rng: np.random.Generator) -> ResampledStudy:
    """Draw a study of one of CLASSIFIER_NULL_KINDS, whose `term` is a two-level factor without an effect."""
    if kind == "within subjects":
        study = draw_null_study("repeated scans", data_directory, rng)
        scan_numbers = study.participants.groupby("participant_id", sort=False).cumcount()
        is_swapped = dict(
            zip(study.participants["participant_id"].unique(), rng.random(16) < 0.5, strict=True)
        )
        is_drug = (scan_numbers == 0) ^ study.participants["participant_id"].map(is_swapped)
        participants = study.participants.assign(condition=np.where(is_drug, "drug", "saline"))
        return ResampledStudy(study.series, participants, "condition", "condition")
    study = draw_null_study(kind, data_directory, rng)
    if kind != "interaction":
        return study
    # An interaction is not classified. A null factor is, which holds 3 of 10 controls and 10 of 14 cases.
    is_treated = np.repeat(np.r_[np.arange(10) < 3, np.arange(14) < 10], 2)
    participants = study.participants.assign(arm=np.where(is_treated, "treated", "sham"))
    return replace(study, participants=participants, formula=f"arm + {study.formula}", term="arm")


def run_permutation_test(
    study: ResampledStudy, model: str, seed: int, covariates: CovariateSetting = "auto"
) -> tuple[float, bool | None]:
    """Return the AUC of `model`, and whether it is significant; None if the term is not testable."""
    design = build_design(study.participants, study.formula, covariates)
    term = design.get_term(study.term)
    sample_scans = group_scans(design, term, study.participants["participant_id"].to_numpy(str))
    samples = build_sample_design(design, term, sample_scans)
    series = [join_runs([study.series[scan] for scan in scans]) for scans in sample_scans]
    sites = design.sites[[scans[0] for scans in sample_scans]]
    windows = WindowSpec(1 if model in registry.LINEAR_MODELS else 4)  # the linear models read no windows
    features = FeatureExtractor.from_cohort(series, samples.labels, sites, windows).extract_features(series)

    def compute_aucs(labels: np.ndarray) -> np.ndarray:
        splits = make_fold_splits(samples.clusters.tolist(), labels, FOLD_COUNT, seed, 0)
        results = {
            name: cross_validate(name, features, splits) for name in registry.get_member_models([model])
        }
        return compute_tested_aucs([model], results, splits, FOLD_COUNT, samples.weights)

    (observed,) = compute_aucs(samples.labels)
    if term.status is not TermStatus.TESTABLE:
        return observed.item(), None
    labellings = draw_permuted_labels(samples, seed, range(1, PERMUTATION_COUNT + 1))
    return observed.item(), not any(
        count_exceedances(observed, compute_aucs(labels)) for labels in labellings
    )
