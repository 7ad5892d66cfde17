"""The published tables of an evaluation. docs/outputs/classification.md describes their columns."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from scipy.special import expit

from boldgraph.classify.evaluation import confounds
from boldgraph.classify.evaluation.folds import TrainTestSplit
from boldgraph.classify.evaluation.metrics import (
    METRICS,
    compute_auc,
    compute_chance_metrics,
    compute_metrics,
)
from boldgraph.classify.models.sample import CHANNELS

TOP_REGION_COUNT = 5

type LogOdds = Mapping[str, np.ndarray]  # by model: (repeats x folds, subjects), NaN if in training


def tabulate_fold_metrics(log_odds: LogOdds, labels: np.ndarray, fold_count: int) -> pd.DataFrame:
    rows = [
        (model, index // fold_count + 1, index % fold_count + 1, metric, value)
        for model, model_log_odds in log_odds.items()
        for index, row in enumerate(model_log_odds)
        for metric, value in compute_metrics(labels, row).items()
    ]
    return pd.DataFrame(rows, columns=["model", "repeat", "fold", "metric", "value"])


def summarize_metrics(metrics: pd.DataFrame, labels: np.ndarray) -> pd.DataFrame:
    table = metrics.groupby(["model", "metric"], sort=False)["value"].agg(mean="mean", sd="std").reset_index()
    return table.assign(chance=table["metric"].map(compute_chance_metrics(labels)))


def tabulate_predictions(log_odds: LogOdds, samples: pd.DataFrame, fold_count: int) -> pd.DataFrame:
    parts = []
    for model, model_log_odds in log_odds.items():
        split, sample = np.nonzero(~np.isnan(model_log_odds))
        keys = pd.DataFrame(
            {"model": model, "repeat": split // fold_count + 1, "fold": split % fold_count + 1}
        )
        identifiers = _select_identifiers(samples).iloc[sample].reset_index(drop=True)
        parts.append(keys.join(identifiers).assign(probability=expit(model_log_odds[split, sample])))
    return pd.concat(parts)


def tabulate_biomarkers(regions: Sequence[str], tests: pd.DataFrame, gates: np.ndarray) -> pd.DataFrame:
    """Rank `regions` by their `tests`, then by `gates`, (folds, channels, regions).

    `tests` holds the rows of the statistics' regions.tsv for one hypothesis.
    """
    tests = tests[tests["feature"].isin(["connectivity", "dynamic_connectivity"])]
    # Without resamples a region has no statistic of its own, and its strongest edge ranks it.
    scores = tests["statistic"] if tests["statistic"].notna().any() else tests["peak_statistic"].abs()
    channel_scores = (
        tests.assign(
            score=scores, channel=np.where(tests["feature"] == "connectivity", "static", tests["measure"])
        )
        .pivot_table("score", "region", "channel")
        .reindex(index=regions, columns=CHANNELS)
        .astype(float)
    )
    ranks = np.argsort(np.argsort(-gates.max(axis=1), axis=1, kind="stable"), axis=1)
    table = pd.DataFrame(
        {
            "score": channel_scores.max(axis=1),
            "selection_frequency": (ranks < TOP_REGION_COUNT).mean(axis=0),
            "p_corrected": tests.groupby("region")["p_fwer_combined"].min().reindex(regions),
            "effect": np.where(
                channel_scores.fillna(-np.inf).idxmax(axis=1) == "static", "static", "dynamic"
            ),
            **channel_scores,
            "gate": gates.mean(axis=0).max(axis=0),
        }
    ).sort_values(["p_corrected", "score", "gate"], ascending=[True, False, False])
    table = table.reset_index(names="region")
    table.insert(0, "rank", range(1, len(table) + 1))
    return table


def tabulate_permutations(aucs: np.ndarray, models: Sequence[str], top_region_score: float) -> pd.DataFrame:
    """Tabulate `aucs`, (labellings, models), whose first row belongs to the observed labels."""
    return pd.DataFrame(
        [
            (index, model, value, np.nan if index else top_region_score)
            for index, row in enumerate(aucs)
            for model, value in zip(models, row, strict=True)
        ],
        columns=["permutation", "model", "auc", "top_region_score"],
    )


def tabulate_confound_aucs(covariates: pd.DataFrame, splits: Sequence[TrainTestSplit]) -> pd.DataFrame:
    """Tabulate the cross-validated AUC of each non-constant covariate, and of all of them together."""
    labels, levels = splits[0].labels, confounds.find_covariate_levels(covariates)
    encoded = {
        name: confounds.encode_covariates(covariates, {name: categories})
        for name, categories in levels.items()
    }
    encoded = {
        name: x for name, x in encoded.items() if x.size and np.ptp(x[~np.isnan(x).any(axis=1)], axis=0).any()
    }
    if len(encoded) > 1:
        encoded["all"] = np.hstack(list(encoded.values()))
    rows = []
    for name, values in encoded.items():
        aucs = compute_auc(labels, confounds.predict_from_covariates(values, splits))
        rows.append((name, np.mean(aucs), np.std(aucs, ddof=1)))
    return pd.DataFrame(rows, columns=["confound", "auc", "sd"])


def tabulate_site_metrics(log_odds: LogOdds, splits: Mapping[str, TrainTestSplit]) -> pd.DataFrame:
    rows = []
    for model, model_log_odds in log_odds.items():
        for (site, split), row in zip(splits.items(), model_log_odds, strict=True):
            sizes = np.bincount(split.labels[split.test], minlength=2)
            scores = compute_metrics(split.labels, row) if sizes.all() else dict.fromkeys(METRICS, np.nan)
            rows.append((model, site, *sizes, scores["auc"], scores["balanced_accuracy"]))
    return pd.DataFrame(rows, columns=["model", "site", "controls", "cases", "auc", "balanced_accuracy"])


def tabulate_signals(
    series: Sequence[np.ndarray], regions: Sequence[str], samples: pd.DataFrame, labels: np.ndarray
) -> dict[str, pd.DataFrame]:
    """Tabulate amplitudes, t-tests and mean time courses from each sample's (time, regions) `series`."""
    amplitudes = np.array([values.std(axis=0, dtype=np.float64) for values in series])
    min_length = min(map(len, series))
    scaled = (
        np.array([(values - values.mean(axis=0))[:min_length] for values in series]) / amplitudes[:, None]
    )
    identifiers = _select_identifiers(samples)
    amplitude_tables, courses, tests = [], [], []
    for index, region in enumerate(regions):
        amplitude_tables.append(
            identifiers.assign(region=region, amplitude=amplitudes[:, index])[
                ["region", *identifiers, "amplitude"]
            ]
        )
        tests.append((region, *confounds.compute_t_test(amplitudes[:, index], labels), True))
        for group_mask in ~labels, labels:
            values = pd.DataFrame(scaled[group_mask, :, index])
            keys = {
                "region": region,
                "group": identifiers["group"][group_mask].iloc[0],
                "volume": values.columns + 1,
            }
            courses.append(pd.DataFrame(keys | {"mean": values.mean(), "sem": values.sem()}))
    return {
        "signals": pd.concat(amplitude_tables),
        "signal_courses": pd.concat(courses),
        "signal_tests": pd.DataFrame(tests, columns=["region", "t", "p_value", "circular"]),
    }


def _select_identifiers(samples: pd.DataFrame) -> pd.DataFrame:
    """Return the columns that identify a sample; `scan` exists only for a within-subject factor."""
    return samples.filter(["participant_id", "scan", "group"])
