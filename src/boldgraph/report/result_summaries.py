"""Summarise each analysis in a sentence, with its uncertainty, and combine them into a headline."""

from dataclasses import dataclass, replace

import pandas as pd

from boldgraph.common.formatting import format_count, format_list, format_number, truncate_items
from boldgraph.report import display_names
from boldgraph.report.dag_results import DagResults, format_edge
from boldgraph.report.report_data import ReportData
from boldgraph.report.results import StageResults
from boldgraph.report.statistics_results import TermResults
from boldgraph.report.task_response import compute_task_response
from boldgraph.report.term_summaries import format_study_headline
from boldgraph.report.values import format_p_value, is_missing
from boldgraph.stats.hypothesis import TermStatus
from boldgraph.stats.significance import ALPHA


@dataclass(frozen=True)
class ResultSummary:
    section: str  # the id of its section in the study page
    question: str
    verdict: str
    detail: str
    is_significant: bool | None  # None if no test was run
    headline_clause: str = ""
    secondary_findings: str = ""  # significant graph measures and degrees
    items: tuple[str, ...] = ()  # the significant regions or edges

    def format_line(self) -> str:
        item_list = f": {format_list(self.items)}" if self.items else ""
        return f"{self.question} {self.verdict}{item_list}. {self.detail}"


def summarize_results(report_data: ReportData) -> list[ResultSummary]:
    """Return the summaries of the classifier and the DAG or, if no analysis ran, of the task response."""
    classification, dag, terms = report_data.classification, report_data.dag, report_data.terms
    summaries = []
    if classification:
        summary = _summarize_classification(classification)
        summaries.append(_mark_exploratory(summary, classification, terms))
        if not terms:  # otherwise the statistics report the regions, from the same test
            summaries.append(_summarize_regions(classification))
    if dag:
        summaries.append(_mark_exploratory(_summarize_edges(DagResults(dag)), dag, terms))
    if (
        not summaries
        and not terms
        and len(response := compute_task_response(report_data.cohort["contrasts"]))
    ):
        summaries.append(_summarize_task_response(response))
    return summaries


def format_headline(summaries: list[ResultSummary], report_data: ReportData) -> str:
    """Return the study's headline: from the statistics alone if they ran, and otherwise from `summaries`."""
    if report_data.terms:
        return format_study_headline(report_data.terms)
    cohort = report_data.cohort
    groups = [f"group {name}" if name.isdecimal() else name for name in _list_compared_levels(report_data)]
    counts = cohort.summary["counts"]
    tested = [summary for summary in summaries if summary.is_significant is not None]
    if any(summary.is_significant for summary in tested):
        text = format_list(summary.headline_clause for summary in tested)
        if [summary.section for summary in tested] == ["networks"]:
            text += f" between {format_list(groups)}"
        return f"{text[0].upper()}{text[1:]}."
    if secondary_findings := "".join(summary.secondary_findings for summary in tested):
        clauses = format_list(summary.headline_clause for summary in tested)
        return f"The graphs of {format_list(groups)} differ in {secondary_findings}, but {clauses}."
    if tested:
        return f"No significant difference between {format_list(groups)}."
    if any(summary.section != "task" for summary in summaries):
        verdicts = {summary.verdict.lower() for summary in summaries} - {"not tested"}
        reason = format_list(sorted(verdicts)) or "the permutations are switched off"
        return f"Nothing was tested for significance: {reason}."
    scan_count, included_count = counts["scans"], counts["included_scans"]
    if not scan_count:
        return f"{format_count(counts['participants'], 'subject')} read; no groups were compared."
    if scan_count == 1:
        return f"The scan is {'usable' if included_count else 'not usable'}; no groups were compared."
    verb = "is" if included_count == 1 else "are"
    return f"{included_count:,} of {scan_count:,} scans {verb} usable; no groups were compared."


def _list_compared_levels(report_data: ReportData) -> list[str]:
    """Return the levels that the DAG or the classifier compared, which need not be groups of subjects."""
    if report_data.dag:
        return DagResults(report_data.dag).groups
    if report_data.classification:
        return [report_data.classification.summary[key] for key in ("control", "positive")]
    return []


def _mark_exploratory(
    summary: ResultSummary, results: StageResults, terms: list[TermResults]
) -> ResultSummary:
    """Qualify a significant `summary` if the statistics do not find its term significant."""
    is_confirmed = any(term.name == results.summary["term"] and term.is_significant for term in terms)
    if not terms or not summary.is_significant or is_confirmed:
        return summary
    caveat = "The statistics do not confirm this, and it is not corrected for the study's other tests."
    return replace(
        summary,
        verdict=f"{summary.verdict} (exploratory)",
        detail=f"{summary.detail} {caveat}",
        is_significant=False,
        items=(),
    )


def _summarize_classification(results: StageResults) -> ResultSummary:
    summary = results.summary
    low, high = summary["auc_interval"]
    chance = "chance 0.50"
    if summary["adjusted_for"] and summary["chance_auc"] is not None:
        chance = f"chance {summary['chance_auc']:.2f} given {format_list(summary['adjusted_for'])}"
    detail = (
        f"{display_names.MODELS[summary['headline']]} AUC {summary['auc']:.2f} (95% interval about "
        f"{low:.2f} to {high:.2f}; {chance}) and balanced accuracy {summary['balanced_accuracy']:.2f}, "
        "on held-out subjects. "
    )
    if summary["significant"] is None:
        verdict, clause = _format_untested_verdict(summary["status"]), ""
        detail += (
            "A confound may account for all of this."
            if summary["status"] == TermStatus.NOT_TESTABLE
            else "Without permutations this may be chance: the null distribution is wide in small groups."
        )
    else:
        verdict, clause = (
            ("Yes", "the groups are classified above chance")
            if summary["significant"]
            else ("Not significantly", "the classifier is not significantly above chance")
        )
        permutation_count = summary["permutations"]["run"]
        detail += (
            f"p = {format_p_value(summary['p_value'])} (uncorrected) from "
            f"{format_count(permutation_count, 'permutation')}"
        )
        detail += f"{_describe_permutation_limit(summary['permutations']['planned'])}."
    if summary["confounded"] and summary["significant"] is not False:
        confounds = results["confounds"].set_index("confound")["auc"]
        confound_scores = [
            f"{display_names.format_variable(name)} (AUC {confounds[name]:.2f} alone)"
            for name in summary["confounded"]
        ]
        detail += f" The groups also differ in {format_list(confound_scores)}."
    question = f"Can {summary['positive']} be classified against {summary['control']}?"
    if summary["positive"].isdecimal():
        question = question.replace("Can ", f"Can {summary['term']} ", 1)
    return ResultSummary("classification", question, verdict, detail, summary["significant"], clause)


def _summarize_regions(results: StageResults) -> ResultSummary:
    biomarkers, significant = results["biomarkers"], results.summary["significant_regions"]
    question, top_region = "Which regions differ in functional connectivity?", biomarkers.iloc[0]
    if is_missing(top_region["p_corrected"]):
        detail = (
            f"{format_list(biomarkers['region'].head(5))} rank highest. Some regions do in any data, so "
            "without a test these are not findings."
        )
        return ResultSummary("regions", question, "Not tested", detail, None)
    if not significant:
        detail = (
            f"None of the {len(biomarkers):,} regions is significant after FWER correction. "
            f"{top_region['region']} ranks first (p = {format_p_value(top_region['p_corrected'])}, FWER), "
            "as some region does in any data."
        )
        return ResultSummary(
            "regions", question, "None found", detail, False, "no single region is significant"
        )
    rows = biomarkers[biomarkers["region"].isin(significant)]
    detail = f"{_format_p_range(rows['p_corrected'])}, FWER-corrected over {len(biomarkers):,} regions."
    effects = rows["effect"].value_counts()
    if len(effects) > 1:
        detail += f" The effect is static in {effects['static']} and dynamic in {effects['dynamic']}."
    elif len(effects):
        detail += f" The effect is {effects.index[0]}."
    verdict = format_count(len(rows), "region")
    clause = f"{verdict} {'carries' if len(rows) == 1 else 'carry'} the difference"
    return ResultSummary(
        "regions", question, verdict, detail, True, clause, items=truncate_items(significant, 5)
    )


def _summarize_edges(dag_results: DagResults) -> ResultSummary:
    summary, significant_edges = dag_results.results.summary, dag_results.significant_edges
    question = f"Where does effective connectivity differ by {display_names.format_term(summary['term'])}?"
    if not dag_results.is_tested:
        edge_counts = format_list(f"{group['edges']:,} in {group['name']}" for group in summary["groups"])
        detail = (
            f"Edges: {edge_counts}. Two samples of one population also give different graphs, so without "
            "a test no difference is a finding."
        )
        return ResultSummary("networks", question, _format_untested_verdict(summary["status"]), detail, None)
    test_description = (
        f"{format_count(summary['tested_edges'], 'edge')} with "
        f"{format_count(summary['permutations'], 'resample')}"
    )
    if summary["adjusted_for"]:
        test_description += f", adjusted for {format_list(summary['adjusted_for'])}"
    edges = [f"{format_edge(edge)} (stronger in {edge.group})" for edge in significant_edges.itertuples()]
    if significant_edges.empty:
        verdict, clause = "None found", "no single connection differs significantly"
        caveat = _describe_permutation_limit(summary["permutations"])
        detail = f"No edge differs after FDR correction, testing {test_description}{caveat}."
        detail = detail if summary["tested_edges"] else "The data gave no edge to test."
    else:
        verdict = format_count(len(significant_edges), "connection")
        clause = f"{verdict} {'differs' if len(significant_edges) == 1 else 'differ'}"
        p_range = _format_p_range(significant_edges["p_corrected"])
        detail = f"{p_range}, FDR-corrected over {test_description}."
        if not significant_edges["directed"].head(4).all():
            detail += " A dash is an undirected edge, whose direction is undecided."
    hubs = dag_results.results["hubs"]
    is_significant = (hubs["graph"] == "directed") & (hubs["p_corrected"] <= ALPHA)
    degree_regions = hubs.loc[is_significant, "region"].unique()
    secondary_findings = [display_names.format_variable(measure) for measure in summary["different_measures"]]
    secondary_findings += [f"the degree of {format_list(degree_regions, 2)}"] if len(degree_regions) else []
    if secondary_findings:
        detail += f" The graphs differ in {format_list(secondary_findings)} (FWER)."
    return ResultSummary(
        "networks",
        question,
        verdict,
        detail,
        not significant_edges.empty,
        clause,
        format_list(secondary_findings, 2),
        truncate_items(edges, 3),
    )


def _summarize_task_response(response: pd.DataFrame) -> ResultSummary:
    top = response[response["contrast"] == response["contrast"].iloc[0]].head(5)
    statistic = "t" if top["t"].notna().any() else "beta"
    regions = [f"{row['region']} ({format_number(row[statistic])})" for _, row in top.iterrows()]
    detail = f"By mean {statistic} for “{top['contrast'].iloc[0]}”: {format_list(regions)}."
    return ResultSummary(
        "task", "Which regions respond most to the task?", top["region"].iloc[0], detail, None
    )


def _format_untested_verdict(status: str) -> str:
    """Return the verdict of an analysis without p-values, given the `status` of its term."""
    return "Not tested" if status == TermStatus.TESTABLE else status.capitalize()


def _format_p_range(p_values: pd.Series) -> str:
    return f"p {'=' if p_values.min() == p_values.max() else '≤'} {format_p_value(p_values.max())}"


def _describe_permutation_limit(permutation_count: int) -> str:
    """Return a caveat if the smallest attainable p, 1 / (`permutation_count` + 1), exceeds `ALPHA`."""
    return ", too few to reach significance" if 1 / (permutation_count + 1) > ALPHA else ""
