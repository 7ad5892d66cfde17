"""Generate the methods paragraphs of the study design and the statistics from their summaries."""

from collections.abc import Iterator
from typing import Any

from boldgraph.common.formatting import format_count, format_list
from boldgraph.report import display_names
from boldgraph.report.citations import Sentence, make_sentence
from boldgraph.report.results import StageResults
from boldgraph.report.term_summaries import describe_design, describe_term_sample
from boldgraph.stats.edge_measures import SHRINKAGE
from boldgraph.stats.hypothesis import TermStatus
from boldgraph.stats.nbs import DEFAULT_THRESHOLD


def describe_study_design(design: dict[str, Any], has_statistics: bool) -> Iterator[Sentence]:
    """Describe `design`, a `StudyDesign.to_dict()`, with each term's model if `has_statistics`."""
    yield make_sentence(f"The design had {describe_design(design).removesuffix('.')}")
    for term in design["terms"] if has_statistics else ():
        yield from _describe_term(term)
    for note in design["notes"]:
        yield make_sentence(note.removesuffix("."))


def _describe_term(term: dict[str, Any]) -> Iterator[Sentence]:
    title = display_names.format_term(term["name"])
    text = f"The effect of {title} was estimated in {describe_term_sample(term)}"
    if term["status"] != TermStatus.TESTABLE:
        text += f", without adjustment or a test ({term['status']})"
    elif term["covariates"]:
        text += f", adjusted for {format_list(term['covariates'], None)}"
    else:
        text += ", without covariates"
    yield make_sentence(text)
    for key, reason in (("incomplete_subjects", "lacked a level"), ("leverage_subjects", "had leverage 1")):
        if term[key]:
            yield make_sentence(f"It left out {format_count(len(term[key]), 'subject')} that {reason}")
    for note in term["notes"]:
        yield make_sentence(note.removesuffix("."))


def describe_statistics(results: StageResults) -> Iterator[Sentence]:
    summary, omnibus = results.summary, results["omnibus"]
    terms = summary["design"]["terms"]
    features = [name for name in omnibus["feature"].unique() if name != "all"]
    if "connectivity" in features:
        yield make_sentence("Functional connectivity was the Fisher z-transformed correlation of each scan")
    if "dynamic_connectivity" in features:
        yield make_sentence(
            "Dynamic functional connectivity was its linear trend and its variability over time windows"
        )
    reductions = {
        "between": "its mean for a between-subject term",
        "within": "its contrast for a within-subject term",
    }
    scopes = dict.fromkeys("between" if term["scope"] == "between" else "within" for term in terms)
    if summary["design"]["scan_count"] > summary["design"]["subject_count"]:
        yield make_sentence(f"A subject's scans were reduced to {format_list(map(reductions.get, scopes))}")
    clusters = summary["design"]["cluster_column"]
    errors = "heteroscedasticity-consistent (HC2) standard errors"
    errors += f", or cluster-robust (CR1) ones for terms assigned by {clusters}" if clusters else ""
    measures = format_list(map(display_names.format_feature, features))
    yield make_sentence(
        f"A linear model was fitted to each measure of {measures}, with {errors}", "mackinnon1985"
    )
    yield make_sentence(
        "Estimates have 95% confidence intervals, uncorrected for multiplicity, and effect sizes are "
        "estimates over the residual standard deviation"
    )
    tested_count = int(omnibus.loc[omnibus["feature"] == "all", "p_value"].count())
    if not tested_count:
        yield make_sentence("No significance test was run")
        return
    tested = [term for term in terms if term["status"] == TermStatus.TESTABLE]
    text = (
        f"P-values came from {format_count(summary['resamples'], 'random sign flip')} of the null model's "
        "residuals (the wild bootstrap)"
    )
    if any(2 ** (term["unit_count"] - 1) <= summary["resamples"] + 1 for term in tested):
        text += ", or from all sign patterns where there were no more than that"
    yield make_sentence(text, "davidson2008")
    yield make_sentence(
        "Within each term and feature, the family-wise error rate (FWER) was controlled by the maximum "
        "statistic, and the false discovery rate (FDR) by the Benjamini-Hochberg procedure",
        "nichols2002",
        "benjamini1995",
    )
    if "connectivity" in features:
        yield from _describe_connectivity_tests(has_networks=len(results["networks"]) > 0)
    if any(term["follow_ups"] for term in tested):
        yield make_sentence(
            "A term's pairwise contrasts or simple effects formed a family of their own, with a Bonferroni "
            "correction for their number"
        )
    yield make_sentence(
        "A term's verdict rested on one omnibus test, the minimum p-value over all levels and features "
        f"under the same sign flips, at a significance level of {summary['alpha']}"
    )
    if tested_count > 1:
        yield make_sentence(f"Holm's method corrected it over the {tested_count} tested terms", "holm1979")


def _describe_connectivity_tests(has_networks: bool) -> Iterator[Sentence]:
    levels = ["edge", "region", *["pair of networks"] * has_networks]
    yield make_sentence(f"Each {format_list(levels)} was tested, as was the whole brain")
    yield make_sentence(
        "A region's test combined the sum and the maximum of its edges' evidence, in Fisher's z and in the "
        f"logarithm of the correlation matrix (shrunk by {SHRINKAGE}), by Tippett's minimum p, and "
        "discounted edges to regions with stronger evidence"
    )
    yield make_sentence(
        "The network-based statistic (NBS) tested the extent of connected edges with "
        f"|t| > {DEFAULT_THRESHOLD:g}",
        "zalesky2010",
    )
