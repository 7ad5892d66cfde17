"""Benchmark windowed connectivity and the classifiers: speed against other libraries, and accuracy."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch
from nilearn.connectome import ConnectivityMeasure
from scipy.signal import detrend
from sklearn.covariance import EmpiricalCovariance
from sklearn.linear_model import LogisticRegression, RidgeClassifier

from benchmarks._classifier_test import (
    CLASSIFIER_NULL_KINDS,
    FOLD_COUNT,
    draw_classifier_null,
    run_permutation_test,
)
from benchmarks._null_studies import ABIDE, load_background
from benchmarks._plain_sarn import time_epoch
from benchmarks._planted_studies import DIFFUSE_STUDIES, PLANTED_STUDIES, draw_planted_study
from benchmarks.harness import (
    Measurement,
    get_test_data_directory,
    measure_cpu_time,
    register_speed_case,
    register_validation_case,
)
from boldgraph.classify.estimator import SARNClassifier
from boldgraph.classify.evaluation import permutation
from boldgraph.classify.evaluation.cross_validation import (
    CrossValidationResult,
    average_member_log_odds,
    cross_validate,
)
from boldgraph.classify.evaluation.folds import TrainTestSplit, make_fold_splits, make_site_splits
from boldgraph.classify.evaluation.metrics import compute_auc, compute_auc_interval, compute_metrics
from boldgraph.classify.features import FeatureExtractor, WindowSpec, join_runs
from boldgraph.classify.models import registry, sarn
from boldgraph.classify.models.sample import Features
from boldgraph.classify.models.training import Tensors
from boldgraph.connectivity.tangent import compute_tangent_vectors
from boldgraph.connectivity.windows import make_window_slices, windowed_connectivity
from boldgraph.simulate.series import SimulatedSeries, simulate_series
from boldgraph.simulate.series_spatial import simulate_spatial_series
from boldgraph.stats.permutation import permute_within_strata

DEFAULT_MODELS = ("ensemble", "sarn_bfs", "logistic", "tangent")
COHORT_SHAPES = {
    "small": {"subjects": 24, "volumes": 160, "regions": 32},
    "paper": {"subjects": 24, "volumes": 800, "regions": 150},
    "tenfold": {"subjects": 240, "volumes": 800, "regions": 150},
}
TUNING_SITES = ("NYU", "PITT")  # the only real data that the defaults were chosen on


@dataclass(frozen=True)
class BenchmarkCohort:
    features: Features
    labels: np.ndarray
    true_regions: np.ndarray
    seed: int

    @staticmethod
    def from_series(
        series: Sequence[np.ndarray], labels: np.ndarray, true_regions: np.ndarray, seed: int
    ) -> BenchmarkCohort:
        series = [join_runs([values]) for values in series]
        extractor = FeatureExtractor.from_cohort(series, labels, np.zeros(len(labels)), WindowSpec())
        return BenchmarkCohort(extractor.extract_features(series), labels, true_regions, seed)

    @staticmethod
    def from_simulation(simulated: SimulatedSeries, seed: int) -> BenchmarkCohort:
        return BenchmarkCohort.from_series(
            list(simulated.series), simulated.labels == 1, simulated.planted, seed
        )

    def make_splits(self, repeats: int = 1) -> list[TrainTestSplit]:
        ids = [str(index) for index in range(len(self.labels))]
        return [
            split
            for repeat in range(repeats)
            for split in make_fold_splits(ids, self.labels, FOLD_COUNT, self.seed, repeat)
        ]

    def make_labellings(self, permutations: int) -> list[np.ndarray]:
        """Return the observed labels, followed by `permutations` permutations of them."""
        rngs = (np.random.default_rng((self.seed, index + 1)) for index in range(permutations))
        strata = np.zeros(len(self.labels))
        return [self.labels, *(permute_within_strata(self.labels, strata, rng) for rng in rngs)]

    def compute_aucs(self, models: Sequence[str], labellings: Sequence[np.ndarray]) -> np.ndarray:
        """Return the tested models' AUCs under each of `labellings`."""
        splits = [split for labels in labellings for split in replace(self, labels=labels).make_splits()]
        cv_results = {
            name: cross_validate(name, self.features, splits)
            for name in registry.get_permuted_members(models)
        }
        return permutation.compute_tested_aucs(models, cv_results, splits, FOLD_COUNT)

    def count_top_true_regions(self, result: CrossValidationResult) -> int:
        """Count the ground-truth regions among the five highest gates."""
        return int(np.isin(np.argsort(-result.gates.mean(axis=0).max(axis=0))[:5], self.true_regions).sum())

    def compute_mean_metric(self, log_odds: np.ndarray, name: str = "auc") -> float:
        return float(np.mean([compute_metrics(self.labels, row)[name] for row in log_odds]))


def _simulate_static_cohort(seed: int, subjects: int, volumes: int, regions: int) -> SimulatedSeries:
    return simulate_series("static", seed, subjects // 3, subjects - subjects // 3, volumes, regions)


@register_speed_case(
    small={"volumes": 160, "regions": 32},
    paper={"volumes": 800, "regions": 150},
    tenfold={"volumes": 8000, "regions": 150},
)
def connectivity(seed: int, volumes: int, regions: int) -> Iterator[Measurement]:
    series = np.random.default_rng(seed).normal(size=(volumes, regions))
    measure = ConnectivityMeasure(
        EmpiricalCovariance(store_precision=False), "correlation", standardize=False
    )
    sliding = {"length": 40, "step": 10}
    for feature, options in ("Pearson, four windows", {}), ("Pearson, sliding windows", sliding):
        parts = [series[window] for window in make_window_slices(volumes, **options)]
        repeats = max(3, 200 // len(parts))
        actual, seconds = measure_cpu_time(partial(windowed_connectivity, series, **options), repeats)
        expected, peer_seconds = measure_cpu_time(
            lambda parts=parts: np.array([np.corrcoef(part.T) for part in parts]), repeats
        )
        yield Measurement(feature, "boldgraph", seconds, f"within {np.abs(actual - expected).max():.0e}")
        yield Measurement(feature, "numpy.corrcoef", peer_seconds)
        yield Measurement(feature, "nilearn", measure_cpu_time(partial(measure.fit_transform, parts), 3)[1])


@register_speed_case(**COHORT_SHAPES)
def linear(seed: int, **shape: int) -> Iterator[Measurement]:
    """The features, and four folds of each linear model."""
    simulated, repeats = _simulate_static_cohort(seed, **shape), 3
    cohort, seconds = measure_cpu_time(partial(BenchmarkCohort.from_simulation, simulated, seed), repeats)
    yield Measurement("classifiers' features", "boldgraph", seconds)

    def compute_matrices() -> np.ndarray:
        return np.vstack([windowed_connectivity(series, 1) for series in simulated.series])

    matrices, correlation_seconds = measure_cpu_time(compute_matrices, repeats)
    seconds = measure_cpu_time(lambda: compute_tangent_vectors(matrices, matrices.mean(axis=0)), repeats)[1]
    yield Measurement("tangent features", "boldgraph", correlation_seconds + seconds)
    measure = ConnectivityMeasure(kind="tangent", vectorize=True, standardize="zscore_sample")
    yield Measurement(
        "tangent features",
        "nilearn",
        measure_cpu_time(partial(measure.fit_transform, list(simulated.series)))[1],
    )

    def predict_logistic(train: np.ndarray, test: np.ndarray) -> np.ndarray:
        edges = np.arctanh(cohort.features["correlation"][:, *np.triu_indices(shape["regions"], 1)])
        return LogisticRegression().fit(edges[train], cohort.labels[train]).decision_function(edges[test])

    def predict_tangent(train: np.ndarray, test: np.ndarray) -> np.ndarray:
        ridge = RidgeClassifier().fit(
            measure.fit_transform(list(simulated.series[train])), cohort.labels[train]
        )
        return ridge.decision_function(measure.transform(list(simulated.series[test])))

    for model, tool, peer in (
        ("logistic", "scikit-learn", predict_logistic),
        ("tangent", "nilearn", predict_tangent),
    ):
        feature, splits = f"{model}, 4 folds", cohort.make_splits()
        result, seconds = measure_cpu_time(partial(cross_validate, model, cohort.features, splits), repeats)
        seconds += correlation_seconds if model == "tangent" else 0  # as nilearn starts from the series
        yield Measurement(
            feature, "boldgraph", seconds, f"AUC {cohort.compute_mean_metric(result.log_odds):.2f}"
        )
        runs = [measure_cpu_time(partial(peer, ~split.test, split.test), repeats) for split in splits]
        aucs = [
            compute_auc(cohort.labels[split.test], run[0]) for split, run in zip(splits, runs, strict=True)
        ]
        yield Measurement(feature, tool, sum(run[1] for run in runs), f"AUC {np.mean(aucs):.2f}")


@register_speed_case(**COHORT_SHAPES)
def networks(seed: int, **shape: int) -> Iterator[Measurement]:
    """One fit of each network and one epoch of it, a permutation of the default models, and prediction."""
    simulated, repeats = _simulate_static_cohort(seed, **shape), 3 if shape["subjects"] < 100 else 1
    cohort = BenchmarkCohort.from_simulation(simulated, seed)
    (split,) = splits = cohort.make_splits()[:1]
    windows, static = (
        cohort.features["windows"][~split.test],
        cohort.features["correlation"][~split.test, None],
    )

    def time_fit(model: str, epochs: int | None = None) -> tuple[CrossValidationResult, float]:
        return measure_cpu_time(
            partial(cross_validate, model, cohort.features, splits, epochs=epochs), repeats
        )

    def time_model_epoch(model: str, count: int) -> float:
        return (time_fit(model, 1 + count)[1] - time_fit(model, 1)[1]) / count

    for model in "sarn_bfs", "gat_bfs", "gated_linear", "gcn", "dgi":
        cross_validate(model, cohort.features, splits, epochs=1)  # loads the kernels and libraries
        result, seconds = time_fit(model)
        yield Measurement(
            f"{model}, a fit", "boldgraph", seconds, f"AUC {cohort.compute_mean_metric(result.log_odds):.2f}"
        )
        if model in ("gcn", "dgi"):
            yield Measurement(
                f"{model}, a fit", "torch-geometric, scaled", 100 * time_epoch(model, static, 11)
            )
        elif model != "gated_linear":
            peer_seconds = time_epoch(model, windows, 11)
            yield Measurement(
                f"{model}, a fit", "torch-geometric, scaled to 1,000 epochs", 1000 * peer_seconds
            )
            yield Measurement(f"{model}, an epoch", "boldgraph", (seconds - time_fit(model, 1)[1]) / 29)
            yield Measurement(f"{model}, an epoch", "torch-geometric", peer_seconds)
    # On the full graph the peer takes 1 GiB for each 18 subjects.
    feature, part = "sarn_bfs_paper, an epoch", windows[:18]
    yield Measurement(feature, "boldgraph", time_model_epoch("sarn_bfs_paper", 10))
    peer_seconds = time_epoch("sarn_bfs_paper", part, shape["regions"]) * len(windows) / len(part)
    yield Measurement(feature, "torch-geometric, scaled", peer_seconds)

    labellings = cohort.make_labellings(repeats)[1:]
    seconds = measure_cpu_time(partial(cohort.compute_aucs, DEFAULT_MODELS, labellings))[1]
    yield Measurement("default models, a permutation", "boldgraph", seconds / len(labellings))
    fitted = SARNClassifier("ensemble", random_state=seed).fit(
        simulated.series[~split.test], split.labels[~split.test]
    )
    log_odds, seconds = measure_cpu_time(partial(fitted.decision_function, simulated.series), repeats)
    score = compute_auc(split.labels[split.test], log_odds[split.test])
    yield Measurement("prediction from series", "boldgraph", seconds, f"held-out AUC {score:.2f}")


def _compare_models(
    case: str, cohorts: list[BenchmarkCohort], models: Sequence[str], splits: list[list[TrainTestSplit]]
) -> Iterator[Measurement]:
    cv_results, seconds = {}, {}
    for name in registry.get_member_models(models):
        cv_results[name], seconds[name] = measure_cpu_time(
            lambda name=name: [
                cross_validate(name, cohort.features, cohort_splits)
                for cohort, cohort_splits in zip(cohorts, splits, strict=True)
            ]
        )
    for model in models:
        log_odds = [
            average_member_log_odds(
                model, {name: results[i].log_odds for name, results in cv_results.items()}
            )
            for i in range(len(cohorts))
        ]
        aucs, balanced = (
            [
                cohort.compute_mean_metric(values, metric)
                for cohort, values in zip(cohorts, log_odds, strict=True)
            ]
            for metric in ("auc", "balanced_accuracy")
        )
        text = f"AUC {np.mean(aucs):.3f} (least {min(aucs):.2f}), balanced {np.mean(balanced):.2f}"
        if model in registry.GATED_MODELS and len(cohorts[0].true_regions):
            true_counts = [
                cohort.count_top_true_regions(result)
                for cohort, result in zip(cohorts, cv_results[model], strict=True)
            ]
            text += f", regions {np.mean(true_counts):.1f} (least {min(true_counts)})"
        yield Measurement(
            case, model, sum(seconds[name] for name in registry.get_member_models([model])), text
        )


def _evaluate_effects(
    simulate: Callable[[str, int], SimulatedSeries], effects: Sequence[str], seed: int
) -> Iterator[Measurement]:
    """Compare the default models on ten cohorts of 8 against 16 per effect, with one repeat each."""
    for effect in effects:
        cohorts = [
            BenchmarkCohort.from_simulation(simulate(effect, cohort_seed), cohort_seed)
            for cohort_seed in range(10 * seed, 10 * seed + 10)
        ]
        yield from _compare_models(
            effect, cohorts, DEFAULT_MODELS, [cohort.make_splits() for cohort in cohorts]
        )


@register_validation_case
def factor(seed: int) -> Iterator[Measurement]:
    return _evaluate_effects(simulate_series, ("static", "dynamic", "unlocked", "diffuse"), seed)


@register_validation_case
def spatial(seed: int) -> Iterator[Measurement]:
    return _evaluate_effects(simulate_spatial_series, ("static", "switching", "oscillating", "episode"), seed)


@register_validation_case
def ablation(seed: int) -> Iterator[Measurement]:
    """The paper's comparisons, on one cohort for each effect."""
    models = ("sarn_bfs", "sarn", "gat_bfs", "gat", "gated_linear", "gcn", "dgi", "sarn_bfs_paper")
    for effect in "static", "dynamic":
        cohort = BenchmarkCohort.from_simulation(simulate_series(effect, seed), seed)
        yield from _compare_models(effect, [cohort], models, [cohort.make_splits()])


def _skip_calibration(model: sarn.SarnNetwork, weights: Tensors, inputs: Tensors, _: Any) -> Tensors:
    return {"calibration": torch.cat([torch.ones_like(weights["intercept"]), weights["intercept"]], dim=1)}


@register_validation_case
def departures(seed: int) -> Iterator[Measurement]:
    """The linear path with one of the default's choices undone, on three cohorts for each effect."""

    def patch_hyperparameters(**changes: Any) -> Any:
        return patch.object(
            sarn.SarnNetwork, "hyperparameters", replace(sarn.SarnNetwork.hyperparameters, **changes)
        )

    variants = {
        "the default": nullcontext(),
        "KL weight 1": patch_hyperparameters(kl_weight=1.0),
        "rate 0.001 and decay 0.01 throughout": patch_hyperparameters(rates_by_weight={}),
        "a shut gate passes nothing": patch.object(sarn, "STATIC_FLOOR", 0.0),
        "no calibration": patch.object(sarn.SarnNetwork, "fit_output_calibration", _skip_calibration),
        "Pearson as the static channel": nullcontext(),
    }
    for effect in "static", "dynamic", "diffuse":
        cohorts = [
            BenchmarkCohort.from_simulation(simulate_series(effect, cohort_seed), cohort_seed)
            for cohort_seed in range(3 * seed, 3 * seed + 3)
        ]
        splits = [cohort.make_splits() for cohort in cohorts]
        for name, change in variants.items():
            for cohort in cohorts if name.startswith("Pearson") else ():
                cohort.features["channels"][:, 0] = cohort.features["correlation"]
            with change:
                (row,) = _compare_models(effect, cohorts, ["gated_linear"], splits)
            yield replace(row, tool=name)


@register_validation_case
def null(seed: int) -> Iterator[Measurement]:
    """100 small cohorts without an effect. With 19 permutations, p = 0.05 means that none did as well."""

    def evaluate_cohort(cohort: BenchmarkCohort) -> tuple[float, bool]:
        observed, *others = cohort.make_labellings(19)
        score = cohort.compute_aucs(["ensemble"], [observed]).item()
        waves = others[:3], others[3:9], others[9:]
        return score, all(cohort.compute_aucs(["ensemble"], wave).max() < score - 1e-9 for wave in waves)

    seeds = range(100 * seed, 100 * seed + 100)
    cohorts = (
        BenchmarkCohort.from_simulation(simulate_series("none", cohort_seed, 8, 16, 160, 20), cohort_seed)
        for cohort_seed in seeds
    )
    results, seconds = measure_cpu_time(lambda: np.array([evaluate_cohort(cohort) for cohort in cohorts]))
    aucs, significant = results.T
    covered = sum(low <= 0.5 <= high for low, high in (compute_auc_interval(value, 8, 16) for value in aucs))
    text = (
        f"AUC {aucs.mean():.3f} +- {aucs.std(ddof=1) / 10:.3f}; {significant.sum():.0f} significant; "
        f"{covered} intervals cover 0.5"
    )
    yield Measurement("100 cohorts, no effect", "ensemble", seconds, text)


def _measure_null_designs(model: str, study_count: int, seed: int) -> Iterator[Measurement]:
    if not (data_directory := get_test_data_directory()):
        return
    for kind_index, kind in enumerate(CLASSIFIER_NULL_KINDS):
        runs = []
        for index in range(study_count):
            study = draw_classifier_null(
                kind, data_directory, np.random.default_rng((seed, kind_index, index))
            )
            runs.append(measure_cpu_time(partial(run_permutation_test, study, model, index)))
        yield _summarize_tests(f"no effect, {kind}", model, runs)


def _summarize_tests(
    case: str, tool: str, runs: list[tuple[tuple[float, bool | None], float]]
) -> Measurement:
    results, seconds = zip(*runs, strict=True)
    aucs, decisions = zip(*results, strict=True)
    tested_count = len(decisions) - decisions.count(None)
    text = f"{decisions.count(True)} of {tested_count} significant; AUC {np.mean(aucs):.2f}"
    return Measurement(case, tool, sum(seconds), text)


@register_validation_case
def null_designs(seed: int) -> Iterator[Measurement]:
    """The false-positive rate of `tangent` in 200 studies of each kind, on real backgrounds."""
    return _measure_null_designs("tangent", 200, seed)


@register_validation_case
def ensemble_null_designs(seed: int) -> Iterator[Measurement]:
    """The same for the ensemble, on the first ten of those studies."""
    return _measure_null_designs("ensemble", 10, seed)


@register_validation_case
def conditional_power(seed: int) -> Iterator[Measurement]:
    """The power of `tangent` with and without conditioning, in 20 studies of each planted effect."""
    if not (data_directory := get_test_data_directory()):
        return
    background = load_background(data_directory, ABIDE).select_site("NYU")
    for kind_index, name in enumerate(PLANTED_STUDIES | DIFFUSE_STUDIES):
        rngs = (np.random.default_rng((seed, kind_index, index)) for index in range(20))
        studies = [draw_planted_study(name, background, rng, 20) for rng in rngs]
        for tool, covariates in ("conditional", "auto"), ("unconditional", ()):
            runs = [
                measure_cpu_time(partial(run_permutation_test, study, "tangent", index, covariates))
                for index, study in enumerate(studies)
            ]
            yield _summarize_tests(name, tool, runs)


def _read_abide(data_directory: Path) -> tuple[pd.DataFrame, list[np.ndarray]]:
    data_directory /= "abide1_aal116"
    table = pd.read_csv(data_directory / "participants.tsv", sep="\t").sort_values("participant_id")
    series = []
    for name in table["participant_id"]:
        values = pd.read_csv(data_directory / "timeseries" / f"{name}.tsv.gz", sep="\t").to_numpy(float)
        series.append(np.where(np.ptp(values, axis=0) > 0, detrend(values, axis=0), np.nan))
    return table, series


@register_validation_case
def abide(seed: int) -> Iterator[Measurement]:
    if not (data_directory := get_test_data_directory()):
        return
    table, series = _read_abide(data_directory)
    labels, sites = (table["group"] == "autism").to_numpy(), table["site"].to_numpy(str)

    def select_cohort(rows: np.ndarray) -> BenchmarkCohort:
        return BenchmarkCohort.from_series(
            [series[row] for row in np.flatnonzero(rows)], labels[rows], np.empty(0), seed
        )

    held_out = select_cohort(~np.isin(sites, TUNING_SITES))
    yield from _compare_models(
        "ABIDE, the sites kept aside, 4 x 5", [held_out], DEFAULT_MODELS, [held_out.make_splits(5)]
    )
    full_cohort = select_cohort(np.ones(len(labels), dtype=bool))
    left_out = list(make_site_splits(labels, sites, seed).values())
    yield from _compare_models("ABIDE, each site left out", [full_cohort], DEFAULT_MODELS, [left_out])
    yield from _compare_models(
        "ABIDE, 4 x 10", [full_cohort], (*DEFAULT_MODELS, "gated_linear"), [full_cohort.make_splits(10)]
    )
