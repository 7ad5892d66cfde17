"""Render the study page, and collect the same findings as plain text for the terminal."""

from typing import Any

import yaml

from boldgraph.common.formatting import format_count, format_list
from boldgraph.report import citations, statistics_tables, study_tables
from boldgraph.report.dag_results import DagResults
from boldgraph.report.exclusions import describe_exclusions
from boldgraph.report.explorer import build_explorer_data
from boldgraph.report.methods import ENTRY_DESCRIPTIONS, build_methods
from boldgraph.report.rendering import render_page
from boldgraph.report.report_data import ReportData
from boldgraph.report.result_summaries import format_headline, summarize_results
from boldgraph.report.term_summaries import describe_design, summarize_terms

MAX_OVERLAYS = 3  # unverified registrations shown at the top of the page


def collect_findings(report_data: ReportData) -> dict[str, list[str]]:
    summaries = summarize_results(report_data)
    notes = [
        *_describe_design(report_data),
        *report_data.skipped_analyses,
        *_describe_positive_class(report_data),
        *_collect_warnings(report_data),
        *_collect_notes(report_data),
    ]
    return {
        "answers": [
            format_headline(summaries, report_data),
            *(summary.format_line() for summary in summarize_terms(report_data.terms)),
            *(summary.format_line() for summary in summaries),
        ],
        "exclusions": describe_exclusions(report_data.cohort),
        "notes": list(dict.fromkeys(notes)),
    }


def find_unverified_scans(report_data: ReportData) -> list[str]:
    """Return the included scans whose registration is unverified or failed, by ascending margin."""
    scans = report_data.cohort["scans"]
    scans = scans[scans["included"].astype(bool) & scans["registration"].isin(["unverified", "failed"])]
    return list(scans.sort_values("registration_margin", kind="stable")["scan"])


def select_overlay_scans(report_data: ReportData) -> list[str]:
    """Return up to `MAX_OVERLAYS` unverified scans or, if there is none, the one with the least margin."""
    scans = report_data.cohort["scans"].sort_values(
        ["included", "registration_margin"], ascending=[False, True], kind="stable"
    )
    return find_unverified_scans(report_data)[:MAX_OVERLAYS] or list(scans["scan"].head(1))


def render_study_page(
    report_data: ReportData, scan_pages: dict[str, str], figures: dict[str, Any], overlays: dict[str, str]
) -> bytes:
    """Render report.html.

    `scan_pages` maps scan names to relative URLs, `figures` maps figure names to their index entries, and
    `overlays` maps scan names to data URIs.
    """
    cohort, classification, dag = report_data.cohort, report_data.classification, report_data.dag
    summaries = summarize_results(report_data)
    paragraphs = build_methods(report_data)
    citation_keys = citations.list_citation_keys(paragraphs)
    tables = study_tables.build_cohort_tables(cohort, scan_pages)
    tables |= study_tables.build_provenance_tables(report_data.records)
    if classification:
        tables |= study_tables.build_classification_tables(classification)
    if dag:
        tables |= study_tables.build_dag_tables(dag)
    if report_data.terms:
        tables["omnibus"] = statistics_tables.build_omnibus_table(report_data.terms)
    return render_page(
        "report.html",
        ("tables.js", "explorer.js"),
        headline=format_headline(summaries, report_data),
        description=" ".join([_describe_sample(report_data), *_describe_positive_class(report_data)]),
        entry=report_data.entry,
        design=" ".join(_describe_design(report_data)),
        term_summaries=summarize_terms(report_data.terms),
        terms=[(term, statistics_tables.build_term_tables(term)) for term in report_data.terms],
        skipped_analyses=report_data.skipped_analyses,
        statistics=report_data.statistics and report_data.statistics.summary,
        summaries=summaries,
        exclusions=describe_exclusions(cohort, limit=4),
        warnings=cohort.summary["warnings"],
        unverified_scans=find_unverified_scans(report_data),
        overlays=overlays,
        scan_pages=scan_pages,
        quality=cohort.summary,
        classification=classification and classification.summary,
        dag=dag and dag.summary,
        explorer=dag and build_explorer_data(DagResults(dag), cohort["regions"]),
        figures=figures,
        tables=tables,
        methods=paragraphs,
        citation_numbers={key: index + 1 for index, key in enumerate(citation_keys)},
        references=[citations.format_reference(key) for key in citation_keys],
        versions=report_data.versions,
        config=yaml.safe_dump(
            report_data.config, sort_keys=False, allow_unicode=True, default_flow_style=None
        ),
    )


def _describe_sample(report_data: ReportData) -> str:
    quality = report_data.cohort.summary
    groups = format_list(f"{group} (n = {size:,})" for group, size in quality["groups"].items())
    sample = (
        f"Groups: {groups}" if groups else format_count(quality["counts"]["included_participants"], "subject")
    )
    regions = format_count(quality["regions"]["analysed"], "region")
    return f"{sample}; {regions}, from {ENTRY_DESCRIPTIONS[report_data.entry]}."


def _describe_design(report_data: ReportData) -> list[str]:
    design = report_data.design
    return [describe_design(design), *design["notes"]] if design else []


def _describe_positive_class(report_data: ReportData) -> list[str]:
    return (
        [f"The positive class is {report_data.classification.summary['positive']}."]
        if report_data.classification
        else []
    )


def _collect_warnings(report_data: ReportData) -> list[str]:
    warnings = list(report_data.cohort.summary["warnings"])
    if unverified_scans := find_unverified_scans(report_data):
        names = format_list(unverified_scans, 3)
        warnings.insert(0, f"The registration of {names} is not verified: look at the report's overlays.")
    return warnings


def _collect_notes(report_data: ReportData) -> list[str]:
    stages = (report_data.cohort, report_data.statistics, report_data.classification, report_data.dag)
    return [note for results in stages if results for note in results.summary["notes"]]
