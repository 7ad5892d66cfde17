"""Aggregate the cross-validation and permutation results into the published tables and summary.json."""

from collections.abc import Collection, Iterator
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from boldgraph.classify.evaluation import metrics, tables
from boldgraph.classify.evaluation.cross_validation import average_member_log_odds
from boldgraph.classify.evaluation.permutation import compute_test_p_values
from boldgraph.classify.evaluation.samples import find_mixed_samples
from boldgraph.classify.evaluation.target import find_site_names
from boldgraph.classify.features import MAX_WINDOWS
from boldgraph.classify.models import registry
from boldgraph.classify.models.registry import FEATURE_SETS
from boldgraph.cohort import SeriesCohort
from boldgraph.io.files import write_json
from boldgraph.io.tsv import read_table, write_table
from boldgraph.quality.balance import compare_groups
from boldgraph.stats.significance import ALPHA
from boldgraph.steps.classification._formats import FeatureMetadata, TargetMetadata
from boldgraph.steps.classification._inputs import (
    LabelledSamples,
    read_cross_validation,
    read_feature_metadata,
    read_permutation_aucs,
    read_samples,
    read_target_metadata,
)
from boldgraph.steps.classification._settings import EvaluationSettings
from boldgraph.steps.context import TaskContext

type TablesByRole = dict[str, pd.DataFrame]


class Settings(EvaluationSettings):
    repeats: int
    permutations: int
    covariates: list[str]
    harmonise: bool


def run_step(context: TaskContext[Settings]) -> None:
    samples, metadata = read_samples(context), read_feature_metadata(context)
    target = read_target_metadata(context)
    biomarkers = _build_biomarker_table(context, target.term, metadata.regions)
    published = {"biomarkers": biomarkers} | _build_performance_tables(
        context, samples, biomarkers["score"].max()
    )
    top_regions = biomarkers["region"].head(tables.TOP_REGION_COUNT).tolist()
    published |= _build_series_tables(context, samples, target, top_regions)
    published |= _build_experiment_tables(context, samples)
    dynamics = None
    if metadata.windows.count > 1:
        published["dynamics"], dynamics = _compare_feature_sets(context, samples.labels)
    for role, table in published.items():
        # Probabilities near 1 need 15 digits to keep their order.
        write_table(context.prepare_output(role), table, digits=15 if role == "predictions" else 7)
    summary = _build_summary(context.settings, samples, target, metadata, published)
    write_json(context.prepare_output("verdict"), summary | {"dynamics": dynamics})


def _read_log_odds(
    context: TaskContext[Settings], experiment: str, models: Collection[str]
) -> dict[str, np.ndarray]:
    """Return the held-out log odds of each of `models`, or an empty dict if `experiment` did not run."""
    by_member = {
        name: result.log_odds
        for name in registry.get_member_models(models)
        if (result := read_cross_validation(context, experiment, name))
    }
    return {model: average_member_log_odds(model, by_member) for model in models} if by_member else {}


def _build_biomarker_table(context: TaskContext[Settings], term: str, regions: list[str]) -> pd.DataFrame:
    tests = read_table(context.inputs["region_tests"])
    gated_result = read_cross_validation(context, "folds", registry.get_region_model(context.settings.models))
    assert gated_result
    is_main_test = (tests["term"] == term) & (tests["kind"] == "main")
    return tables.tabulate_biomarkers(regions, tests[is_main_test], gated_result.gates)


def _build_performance_tables(
    context: TaskContext[Settings], samples: LabelledSamples, top_region_score: float
) -> TablesByRole:
    models, fold_count, labels = context.settings.models, context.settings.folds, samples.labels
    log_odds = _read_log_odds(context, "folds", models)
    published = {
        "folds": tables.tabulate_fold_metrics(log_odds, labels, fold_count),
        "predictions": tables.tabulate_predictions(log_odds, samples.table, fold_count),
    }

    p_values: dict[str, float] = {}
    chance_aucs: dict[str, float] = {}
    if context.get_inputs("permuted"):
        observed, null = read_permutation_aucs(context, samples)
        tested_models = registry.get_tested_models(models)
        p_values = dict(zip(tested_models, compute_test_p_values(observed, null), strict=True))
        chance_aucs = dict(zip(tested_models, null.mean(axis=0), strict=True))
        aucs = np.vstack([observed, null])
        published["permutations"] = tables.tabulate_permutations(aucs, tested_models, top_region_score)
    summary = tables.summarize_metrics(published["folds"], labels)
    auc_models = summary["model"].where(summary["metric"] == "auc")
    published["summary"] = summary.assign(
        p_value=auc_models.map(p_values), conditional_chance=auc_models.map(chance_aucs)
    )
    return published


def _read_sample_covariates(
    context: TaskContext[Settings], samples: LabelledSamples, sample_runs: list[list[np.ndarray]]
) -> pd.DataFrame:
    """Return the possible confounds of each sample. A scan has its own motion and length."""
    covariates = read_table(context.inputs["covariates"]).set_index("participant_id")
    covariates = covariates.loc[samples.table["participant_id"]].reset_index(drop=True)
    if samples.design.is_within_subject:
        observations = read_table(context.inputs["observations"]).set_index("scan").loc[samples.table["scan"]]
        for name in covariates.columns.intersection(observations.columns):
            values = observations[name]
            is_numeric = pd.api.types.is_numeric_dtype(covariates[name])
            covariates[name] = (pd.to_numeric(values, errors="coerce") if is_numeric else values).to_numpy()
        covariates["length"] = [len(run) for (run,) in sample_runs]
    covariates["missing_regions"] = [
        np.isnan([run[0] for run in runs]).any(axis=0).sum() for runs in sample_runs
    ]
    return covariates


def _build_series_tables(
    context: TaskContext[Settings], samples: LabelledSamples, target: TargetMetadata, top_regions: list[str]
) -> TablesByRole:
    """Build the tables that need the time series: the confounds' AUCs and the signals of `top_regions`."""
    settings, cohort = context.settings, SeriesCohort.load(context.inputs["series"])
    all_runs = list(chain.from_iterable(cohort.runs))
    sample_runs = [[all_runs[scan] for scan in scans] for scans in target.sample_scans]
    covariates = _read_sample_covariates(context, samples, sample_runs)
    covariates = covariates.drop(columns=target.term, errors="ignore")
    splits = [
        split
        for repeat in range(settings.repeats)
        for split in samples.make_splits(settings.folds, settings.seed, repeat)
    ]
    # A subject counts once in each class, however many samples it has.
    keys = pd.DataFrame({"subject": samples.design.subjects, "group": samples.table["group"]})
    is_first, group_order = ~keys.duplicated(), list(samples.groups.values())
    tests = (
        compare_groups(str(name), values, keys["group"][is_first], group_order)
        for name, values in covariates[is_first].items()
    )
    p_values = {test["variable"]: test["p_value"] for test in tests if test}
    confounds = tables.tabulate_confound_aucs(covariates, splits)
    confounds["p_value"] = confounds["confound"].map(p_values)
    if cohort.is_surrogate:
        return {"confounds": confounds}

    columns = [cohort.regions.index(name) for name in top_regions]
    series = [
        np.vstack([run[:, columns] - run[:, columns].mean(axis=0) for run in runs]) for runs in sample_runs
    ]
    signals = tables.tabulate_signals(series, top_regions, samples.table, samples.labels)
    return {"confounds": confounds} | signals


def _build_experiment_tables(context: TaskContext[Settings], samples: LabelledSamples) -> TablesByRole:
    """Build the tables of the single-window and leave-one-site-out experiments, where they ran."""
    settings, labels, published = context.settings, samples.labels, {}
    for log_odds in _read_log_odds(context, "windows", [registry.get_region_model(settings.models)]).values():
        parts = log_odds.reshape(-1, settings.repeats * settings.folds, len(labels))
        by_window = {str(index + 1): part for index, part in enumerate(parts)}
        fold_metrics = tables.tabulate_fold_metrics(by_window, labels, settings.folds)
        summary = tables.summarize_metrics(fold_metrics, labels)
        published["windows"] = summary.rename(columns={"model": "window"})
    if site_log_odds := _read_log_odds(context, "sites", settings.models):
        splits = samples.make_site_splits(settings.seed)
        published["sites"] = tables.tabulate_site_metrics(site_log_odds, splits)
    return published


def _compare_feature_sets(
    context: TaskContext[Settings], labels: np.ndarray
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Test whether the dynamic channels improve on the static one. Return the table and its summary."""
    by_model = _read_log_odds(context, "folds", FEATURE_SETS.values())
    log_odds = {name: by_model[model] for name, model in FEATURE_SETS.items()}
    aucs = pd.DataFrame({name: metrics.compute_auc(labels, values) for name, values in log_odds.items()})
    table = pd.DataFrame({"features": aucs.columns, "auc": aucs.mean(), "sd": aucs.std()})
    # The Brier score has more power: a fold's AUC is coarse, and saturates at 1.
    static, both = (metrics.compute_brier_scores(labels, log_odds[name]) for name in ("static", "both"))
    p_value = metrics.compute_gain_p_value(static - both, context.settings.folds)
    gain = (aucs["both"] - aucs["static"]).mean()
    summary = {f"{name}_auc": mean for name, mean in aucs.mean().items()}
    return table, summary | {"gain": gain, "p_value": p_value, "adds": bool(p_value <= ALPHA and gain > 0)}


def _build_summary(
    settings: Settings,
    samples: LabelledSamples,
    target: TargetMetadata,
    metadata: FeatureMetadata,
    published: TablesByRole,
) -> dict[str, Any]:
    """Return the content of summary.json, which docs/outputs/classification.md describes."""
    primary_model, design = registry.get_primary_model(settings.models), samples.design
    scores = published["summary"].set_index(["model", "metric"]).loc[primary_model]
    completed_count = (
        int(published["permutations"]["permutation"].max()) if "permutations" in published else 0
    )
    p_value = float(scores["p_value"]["auc"]) if completed_count else None
    regions, confounds = published["biomarkers"], published["confounds"]
    target_keys = {"term", "status", "adjusted_for", "units", "within_subject"}
    return (
        target.model_dump(include=target_keys)
        | samples.groups
        | {
            "sizes": dict(zip(samples.groups.values(), design.count_by_class(design.subjects), strict=True)),
            "regions": len(regions),
            "folds": settings.folds,
            "repeats": settings.repeats,
            "models": settings.models,
            "covariates": settings.covariates,
            "headline": primary_model,
            "region_model": registry.get_region_model(settings.models),
            "auc": scores["mean"]["auc"],
            "auc_interval": metrics.compute_auc_interval(
                scores["mean"]["auc"], *design.count_by_class(design.clusters)
            ),
            "chance_auc": float(scores["conditional_chance"]["auc"]) if completed_count else None,
            "balanced_accuracy": scores["mean"]["balanced_accuracy"],
            "p_value": p_value,
            "significant": None if p_value is None else p_value <= ALPHA,
            "alpha": ALPHA,
            "permutations": {
                "planned": settings.permutations,
                "run": completed_count,
                "stopped_early": 0 < completed_count < settings.permutations,
                "within_site": len(set(samples.sites)) > 1 and bool(find_site_names(target.adjusted_for)),
            },
            "significant_regions": regions["region"][regions["p_corrected"] <= ALPHA].tolist(),
            "confounded": confounds["confound"][confounds["p_value"] <= ALPHA].tolist(),
            "harmonised": settings.harmonise or "site" in settings.covariates,
            "windows": metadata.model_dump()["windows"],
            "cropped_to": metadata.cropped_to,
            "dropped_regions": metadata.dropped_regions,
            "notes": [*target.notes, *_generate_notes(settings, samples, metadata)],
        }
    )


def _generate_notes(settings: Settings, samples: LabelledSamples, metadata: FeatureMetadata) -> Iterator[str]:
    if volumes := metadata.cropped_to:
        yield f"Scan length went with group, so the classifiers read at most {volumes} volumes a subject."
    if dropped := metadata.dropped_regions:
        yield f"The classifiers left out regions whose absence went with group: {', '.join(dropped)}."
    if metadata.windows.length and metadata.windows.count == MAX_WINDOWS:
        yield f"The classifiers read {MAX_WINDOWS} of each subject's sliding windows, evenly spread."
    if 0 < settings.permutations < 1 / ALPHA - 1:
        yield f"With {settings.permutations} permutations no p-value can reach {ALPHA}."
    if not find_mixed_samples(samples.labels, samples.sites).any():
        yield "No site holds both groups, so a difference of group cannot be told from one of site."
