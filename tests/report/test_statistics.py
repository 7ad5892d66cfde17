"""The statistics' summaries, tables and figures, from the real tables of simulated studies."""

import json
from dataclasses import fields
from itertools import product

import numpy as np
import pandas as pd
import pytest

from boldgraph.io.tsv import read_table, write_table
from boldgraph.report import statistics_tables
from boldgraph.report.figures.export import save_figures
from boldgraph.report.figures.scan_values import ScanValues
from boldgraph.report.figures.statistics import plot_figures
from boldgraph.report.methods_statistics import describe_statistics
from boldgraph.report.results import StageResults
from boldgraph.report.statistics_results import list_term_results
from boldgraph.report.term_summaries import describe_design, format_study_headline, summarize_terms
from boldgraph.stats.analysis import analyze_study
from boldgraph.stats.connectivity import build_connectivity_features
from boldgraph.stats.design import build_design
from boldgraph.stats.edge_measures import measure_series

REGIONS = list("ABCDEFGH")
NETWORKS = dict(zip(REGIONS, ["front", "back"] * 4, strict=True))


def make_scan_table(group_size=12, groups=("control", "case"), sessions=("1",)):
    rows = product(groups, range(group_size), sessions)
    table = pd.DataFrame(rows, columns=["group", "participant_id", "ses"])
    return table.assign(participant_id=table["group"] + table["participant_id"].astype(str))


@pytest.fixture
def run_statistics(tmp_path):
    """Return a function that tests series in which each scan's `coupling` adds region A to region B."""

    def analyze_series(table, coupling, formula="group", resample_count=499):
        series = np.random.default_rng(0).normal(size=(len(table), 150, len(REGIONS)))
        series[:, :, 1] += np.asarray(coupling, float).reshape(-1, 1) * series[:, :, 0]
        design = build_design(table, formula, references={"group": "control"})
        measures = measure_series(series[:, None], 1)
        tables = analyze_study(
            design, build_connectivity_features(measures, REGIONS, NETWORKS), resample_count
        )
        for field in fields(tables):
            write_table(tmp_path / f"{field.name}.tsv", getattr(tables, field.name))
        summary = {"design": design.to_dict(), "resamples": resample_count, "alpha": 0.05, "notes": []}
        (tmp_path / "summary.json").write_text(json.dumps(summary))
        results = StageResults({file.name: file for file in tmp_path.glob("*.*")})
        return results, ScanValues(design, REGIONS, NETWORKS, measures.fisher_z)

    return analyze_series


def save_statistics_figures(results, scans, directory):
    """Return each figure's source data by name."""
    directory.mkdir()
    index = save_figures(plot_figures(results, None, scans), directory)
    return {entry["name"]: read_table(directory / f"{entry['name']}.tsv") for entry in index}


def test_significant_term_lists_signed_findings_that_match_its_figures(run_statistics, tmp_path):
    table = make_scan_table()
    results, scans = run_statistics(table, -0.8 * (table["group"] == "case"))
    terms = list_term_results(results)
    assert format_study_headline(terms) == "Functional connectivity differs between control and case."
    (summary,) = summarize_terms(terms)
    edge = results["edges"].iloc[0]
    assert (summary.verdict, summary.findings[0].label) == ("Significant", "A — B")
    assert summary.findings[0].effect == (
        f"{edge.estimate:+.2f} z (95% CI {edge.ci_low:+.2f} to {edge.ci_high:+.2f}), "
        f"d = {edge.effect_size:+.2f}, p = 0.002 (FWER)"
    )

    figures = save_statistics_figures(results, scans, tmp_path / "figures")
    assert set(figures) == {"matrices_1", "edges_1", "regions_1", "subjects_1"}
    matrices = figures["matrices_1"]
    difference = matrices["mean: group = case (n = 12)"] - matrices["mean: group = control (n = 12)"]
    np.testing.assert_allclose(difference, matrices["estimate: case - control"], atol=1e-5)
    means = figures["subjects_1"].groupby(["finding", "group"])["value"].mean()
    for finding in terms[0].list_findings(3):
        difference = means[finding.label, "case"] - means[finding.label, "control"]
        assert difference == pytest.approx(finding.row["estimate"], abs=1e-5)


def test_confounded_difference_is_reported_with_a_warning_and_no_findings(run_statistics, tmp_path):
    table = make_scan_table(20)
    table["age"] = 30 + 6 * (table["group"] == "case") + np.tile(np.linspace(-5, 5, 20), 2)
    results, scans = run_statistics(table, 0.05 * (table["age"] - 33))
    terms = list_term_results(results)
    assert format_study_headline(terms) == (
        "No significant difference between control and case after adjustment for age."
    )
    (summary,) = summarize_terms(terms)
    assert "adjusted for age; unadjusted, p = 0.00" in summary.detail
    assert "Without adjustment it is significant" in summary.warning
    assert not summary.findings
    assert set(save_statistics_figures(results, scans, tmp_path / "figures")) == {"matrices_1"}


def test_interaction_is_shown_as_its_simple_effects(run_statistics, tmp_path):
    table = make_scan_table(sessions=("01", "02"))
    results, scans = run_statistics(table, (table["group"] == "case") & (table["ses"] == "02"), "group * ses")
    assert describe_design(results.summary["design"]) == (
        "24 subjects with 48 scans and the formula group * ses: group (control and case) varies between "
        "subjects; ses (01 and 02) varies within subjects."
    )
    summary = summarize_terms(list_term_results(results))[-1]
    assert "(Holm over 3 terms)" in summary.detail
    simple_effects = dict(text.split(": ") for text in summary.findings[0].follow_ups)
    assert len(simple_effects) == 4 and simple_effects["02 - 01 at group=case"].startswith("+0.")
    points = save_statistics_figures(results, scans, tmp_path / "figures")["subjects_3"]
    assert set(points.groupby(["finding", "participant_id"]).size()) == {2}


def test_headline_follows_the_correction_over_terms(run_statistics):
    table = make_scan_table(sessions=("1", "2"))
    results, _ = run_statistics(table, 0, "group + ses")
    omnibus = results["omnibus"]
    omnibus.loc[omnibus["feature"] == "all", ["p_value", "p_study"]] = [[0.04, 0.08], [0.5, 0.5]]
    terms = list_term_results(results)
    assert (
        format_study_headline(terms) == "No significant effect of group or ses after correction over 2 terms."
    )
    assert summarize_terms(terms)[0].verdict == "Significant only before correction over terms"


@pytest.mark.parametrize("formula", ["group", "score", "group * score"])
def test_multilevel_and_continuous_terms_have_findings(run_statistics, tmp_path, formula):
    table = make_scan_table(groups=("control", "low", "high")).assign(score=np.tile(np.arange(12) / 12, 3))
    results, scans = run_statistics(table, table["score"] * (1 + 2 * (table["group"] == "high")), formula)
    terms = list_term_results(results)
    finding = summarize_terms(terms)[0].findings[0]
    assert len(finding.follow_ups) == (0 if formula == "score" else 3)
    assert "nan" not in " ".join(summary.format_line() for summary in summarize_terms(terms))
    assert "subjects_1" in save_statistics_figures(results, scans, tmp_path / "figures")


@pytest.mark.parametrize(
    ("group_size", "site_column", "resample_count", "verdict", "headline"),
    [
        (2, "ses", 499, "Too few to test", "Too few subjects to test group: these are estimates only."),
        (8, "group", 499, "Not testable", "The effect of group is not testable: group and site cannot be"),
        (8, "ses", 0, "Not tested", "Nothing was tested for significance"),
    ],
)
def test_untested_term_gives_the_reason(
    run_statistics, group_size, site_column, resample_count, verdict, headline
):
    table = make_scan_table(group_size)
    table["site"] = table[site_column]
    results, _ = run_statistics(table, table["group"] == "case", resample_count=resample_count)
    terms = list_term_results(results)
    (summary,) = summarize_terms(terms)
    assert format_study_headline(terms).startswith(headline)
    assert summary.verdict == verdict and not summary.findings and "p =" not in summary.detail
    assert not statistics_tables.build_omnibus_table(terms).rows
    assert list(describe_statistics(results))[-1].text == "No significance test was run"


def test_tables_are_truncated_to_the_strongest_rows(run_statistics, monkeypatch):
    monkeypatch.setattr(statistics_tables, "MAX_ROWS", 5)
    table = make_scan_table()
    results, _ = run_statistics(table, table["group"] == "case")
    edges = statistics_tables.build_term_tables(list_term_results(results)[0])["Edges"]
    assert (len(edges.rows), edges.omitted_row_count, edges.rows[0][0].text) == (5, 23, "A — B")
    assert edges.headings[-3:] == ["p (uncorrected)", "p (FDR)", "p (FWER)"]
