"""Generate the methods paragraphs of the classification and the joint DAG from their summaries."""

from collections.abc import Iterator
from typing import Any

from boldgraph.common.formatting import format_count, format_list, format_number
from boldgraph.report.citations import Sentence, make_sentence
from boldgraph.report.dag_results import MIN_EDGE_FREQUENCY
from boldgraph.report.results import StageResults
from boldgraph.stats.hypothesis import TermStatus

_MODEL_DESCRIPTIONS = {
    "ensemble": "the mean log odds of SARN + BFS and tangent-space ridge regression",
    "sarn_bfs": "SARN + BFS",
    "sarn": "SARN without feature selection",
    "gat_bfs": "a graph attention network with feature selection",
    "gat": "a graph attention network",
    "gcn": "a graph convolutional network",
    "dgi": "Deep Graph Infomax",
    "gated_linear": "the gated linear path of SARN + BFS",
    "sarn_bfs_paper": "SARN + BFS exactly as published",
    "logistic": "logistic regression",
    "tangent": "tangent-space ridge regression",
}
_OBSERVATION_DESCRIPTIONS = {
    "betas": "each subject's region betas",
    "contrasts": "each subject's contrast image",
    "series": "the ROI time series",
    "matrices": "the connectivity matrices",
}


def describe_classification(
    results: StageResults, entry: str, cluster_column: str | None
) -> Iterator[Sentence]:
    summary = results.summary
    windows, models = summary["windows"], summary["models"]
    if summary["cropped_to"]:
        yield make_sentence(
            f"Each subject's time series was truncated to {summary['cropped_to']:,} volumes, to prevent "
            "leakage of the group through scan length"
        )
    if summary["dropped_regions"]:
        yield make_sentence(
            f"Because of missing values, {format_list(summary['dropped_regions'], 10)} were left out"
        )
    window_description = format_count(
        windows["count"], "sliding window" if windows["length"] else "equal window"
    )
    window_description += (
        f" of {windows['length']} volumes, with a step of {windows['step']}" if windows["length"] else ""
    )
    connectivity = f"the Pearson correlation between {summary['regions']:,} regions"
    source = "as given in the matrices" if entry == "matrices" else f"computed in {window_description}"
    yield make_sentence(f"Functional connectivity was {connectivity}, {source}")
    other_models = [_MODEL_DESCRIPTIONS[model] for model in models if model != summary["headline"]]
    text = (
        f"The level {summary['positive']} of {summary['term']} (the positive class) was classified against "
        f"{summary['control']} by "
        f"{_MODEL_DESCRIPTIONS[summary['headline']]}"
    )
    text += f", and compared on the same folds with {format_list(other_models, None)}" if other_models else ""
    yield make_sentence(text, *["varoquaux2010"] * bool({"tangent", "ensemble"} & set(models)))
    yield make_sentence(
        "SARN + BFS is a spatial attention recurrent network with Bayesian feature selection", "gong2023"
    )
    if {"ensemble", "sarn_bfs"} & set(models):
        yield make_sentence(
            "It departs from the published model: regions are described by their connectivity, the gates "
            "act before message passing, a gated linear path runs beside the graph network, and "
            "probabilities are calibrated inside the training folds"
        )
    folds = f"{summary['folds']}-fold cross-validation with {format_count(summary['repeats'], 'repeat')}"
    unit = f"each {cluster_column}'s subjects" if cluster_column else "each subject's scans"
    sample = "each scan was a sample" if summary["within_subject"] else "each subject was a sample"
    yield make_sentence(f"Metrics were averaged over {folds}; {sample}, and folds kept {unit} together")
    removed = [*summary["covariates"], *["site differences"] * bool(summary["harmonised"])]
    if removed:
        yield make_sentence(
            f"The removal of {format_list(removed, None)} was fitted inside each training fold"
        )
    yield from _describe_auc_test(summary)
    text = "Regions were ranked by the linear model's region test"
    if results["biomarkers"]["p_corrected"].notna().any():
        text += ", with the family-wise error rate (FWER) controlled over regions and connectivity features"
    yield make_sentence(text)
    yield make_sentence(
        f"Selection frequencies are those of the gates of {_MODEL_DESCRIPTIONS[summary['region_model']]}"
    )


def _describe_auc_test(summary: dict[str, Any]) -> Iterator[Sentence]:
    permutations = summary["permutations"]
    if not permutations["run"]:
        reason = "" if summary["status"] == TermStatus.TESTABLE else f" ({summary['status']})"
        yield make_sentence(f"No permutation test was run{reason}")
        return
    text = f"The AUC was tested against {format_count(permutations['run'], 'permutation')} of the labels"
    text += ", swapped within subjects" * summary["within_subject"]
    text += ", with sites as exchangeability blocks" * (
        permutations["within_site"] and not summary["within_subject"]
    )
    if permutations["stopped_early"]:
        text += f", stopping early from {permutations['planned']:,} once no test could succeed"
    yield make_sentence(text)
    if summary["adjusted_for"]:
        yield make_sentence(
            f"The permutations were conditional on {format_list(summary['adjusted_for'], None)}, and their "
            f"mean AUC ({summary['chance_auc']:.2f}) is the chance level",
            "berrett2020",
        )


def describe_dag(results: StageResults, entry: str) -> Iterator[Sentence]:
    summary = results.summary
    observations = _OBSERVATION_DESCRIPTIONS["matrices" if entry == "matrices" else summary["rows"]]
    penalties, global_signal, screen = summary["penalties"], summary["shared_signal"], summary["screen"]
    yield make_sentence(
        f"A directed acyclic graph (DAG) over {summary['regions']:,} regions was estimated for each level "
        f"of {summary['factor']}, jointly, from {observations}",
        "zhang2022",
    )
    if screen:
        yield make_sentence(
            f"Regions averaged the {screen['kept']:,} of {screen['voxels']:,} voxels that passed a group "
            f"t-test at p < {screen['p']} (uncorrected), a screen that every permutation repeated"
        )
    removed = list(summary["covariates"])
    if global_signal["components"]:
        components = format_count(global_signal["components"], "global signal component")
        removed.append(f"{components} ({global_signal['variance_share']:.0%} of the variance)")
    if removed:
        yield make_sentence(
            f"Before the fit, {format_list(removed, None)} "
            f"{'was' if len(removed) == 1 and global_signal['components'] < 2 else 'were'} removed"
        )
    score = (
        "a joint BIC, in place of the published objective,"
        if summary["score"] == "bic"
        else "the published penalised least squares,"
    )
    penalty_sources = {
        "default": "the defaults",
        "user": "set by the user",
        "cv": "chosen by 5-fold cross-validation",
    }
    yield make_sentence(
        f"The score was {score} with penalties of {format_number(penalties['per_group'])} within a group and "
        f"{format_number(penalties['shared'])} across groups ({penalty_sources[penalties['chosen_by']]})"
    )
    if summary["solver"] == "order":
        yield make_sentence("It was minimised by a search over topological orders")
    else:
        yield make_sentence(
            "It was minimised under the NOTEARS constraint by an augmented Lagrangian", "zheng2018"
        )
    if summary["threshold"]:
        yield make_sentence(f"Weights under {summary['threshold']} were set to zero")
    if priors := [f"{count:,} {kind}" for kind, count in summary["priors"].items() if count]:
        yield make_sentence(f"Priors constrained the edges: {format_list(priors)}")
    if summary["subsamples"]:
        yield make_sentence(
            f"By stability selection, edges are shown if at least {MIN_EDGE_FREQUENCY:.0%} of "
            f"{format_count(summary['subsamples'], 'subsample')} of the subjects had them, and as directed "
            "edges only where the direction was decided"
        )
    if summary["skew_directions"]:
        yield make_sentence(
            f"The skewness of the time series oriented {format_count(summary['skew_directions'], 'edge')}"
        )
    yield make_sentence(
        "Density, clustering and global and local efficiency were computed as fitted and at matched "
        "density, and hubs were the regions whose degree exceeded the mean by two standard deviations",
        "rubinov2010",
    )
    yield from _describe_dag_tests(results)
    if len(results["overlap"]):
        yield make_sentence("The group graphical lasso gave the undirected counterpart", "danaher2014")


def _describe_dag_tests(results: StageResults) -> Iterator[Sentence]:
    summary = results.summary
    if not summary["permutations"]:
        reason = "" if summary["status"] == TermStatus.TESTABLE else f" ({summary['status']})"
        yield make_sentence(f"Differences between the graphs were not tested{reason}")
        return
    adjustment = (
        f", adjusted for {format_list(summary['adjusted_for'], None)}" if summary["adjusted_for"] else ""
    )
    response = "each scan's own weight" if summary["rows"] == "series" else "the source's slope"
    yield make_sentence(
        f"For each edge of the graph of all subjects, the effect of {summary['term']} on {response} was "
        f"tested in a linear model{adjustment}, with {format_count(summary['permutations'], 'sign flip')} "
        "of the null model's residuals",
        "davidson2008",
    )
    yield make_sentence(
        f"The false discovery rate (FDR) was controlled over {format_count(summary['tested_edges'], 'edge')} "
        f"at {summary['alpha']}, with the resamples pooled over the edges",
        "benjamini1995",
    )
    if results["measures"]["p_corrected"].notna().any():
        yield make_sentence(
            "Changes in an edge's presence or direction, in graph measures and in degrees were tested by "
            "refitting the graphs under permuted labels that kept the design's sites, pairs and clusters"
            f"{' and were conditional on its covariates' * bool(summary['adjusted_for'])}, with the "
            "family-wise error rate (FWER) controlled by the maximum statistic",
            *["berrett2020"] * bool(summary["adjusted_for"]),
        )
