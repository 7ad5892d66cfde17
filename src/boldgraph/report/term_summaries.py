"""State the study design, each term's verdict with its strongest findings, and the study's headline."""

from dataclasses import dataclass
from math import floor, isfinite, log10
from typing import Any

import pandas as pd

from boldgraph.common.formatting import format_count, format_list
from boldgraph.report import display_names
from boldgraph.report.statistics_results import Finding, TermResults
from boldgraph.report.values import format_p_value
from boldgraph.stats.hypothesis import MIN_UNIT_COUNT, MIN_UNITS_PER_LEVEL, TermStatus
from boldgraph.stats.significance import ALPHA

MAX_FINDINGS = 3
MAX_FOLLOW_UPS = 4  # for each finding
_COUNTED_NOUNS = {
    "edges": ("edge", None),
    "regions": ("region", None),
    "networks": ("pair of networks", "pairs of networks"),
    "components": ("NBS component", None),
}


@dataclass(frozen=True)
class FindingSummary:
    label: str
    effect: str
    follow_ups: tuple[str, ...]  # its pairwise contrasts or simple effects


@dataclass(frozen=True)
class TermSummary:
    section: str  # the id of its section in the study page
    title: str
    contrast: str
    verdict: str
    detail: str
    is_significant: bool
    warning: str = ""  # set where the adjusted and the unadjusted test disagree
    counts: str = ""
    findings: tuple[FindingSummary, ...] = ()

    def format_line(self) -> str:
        """Return the summary for the terminal, with the first finding."""
        parts = [f"{self.title} ({self.contrast}): {self.verdict}.", self.detail, self.warning, self.counts]
        for finding in self.findings[:1]:
            parts.append(f"Strongest: {finding.label}: {'; '.join([finding.effect, *finding.follow_ups])}.")
        return " ".join(filter(None, parts))


def describe_design(design: dict[str, Any]) -> str:
    """Return `design`, a `StudyDesign.to_dict()`, as its sample, its formula and each variable's role."""
    clauses = {}
    for term in design["terms"]:
        for name, levels in term["levels"].items():
            scope = "within" if name in term["within"] else "between"
            clauses[name] = f"{name} ({format_list(levels, 6) or 'continuous'}) varies {scope} subjects"
    subjects, scans = (format_count(design[f"{noun}_count"], noun) for noun in ("subject", "scan"))
    text = f"{subjects} with {scans} and the formula {design['formula']}: {'; '.join(clauses.values())}."
    if design["cluster_column"]:
        text += f" Subjects are clustered by {design['cluster_column']}."
    return text


def describe_term_sample(term: dict[str, Any]) -> str:
    """Return the subject and cluster counts of `term`, a `DesignTerm.to_dict()`."""
    sample = format_count(term["subject_count"], "subject")
    if term["cluster_column"]:
        sample += f" in {format_count(term['unit_count'], 'cluster')} ({term['cluster_column']})"
    return sample


def summarize_terms(terms: list[TermResults]) -> list[TermSummary]:
    tested_count = sum(term.is_tested for term in terms)
    return [_summarize_term(term, tested_count) for term in terms]


def format_study_headline(terms: list[TermResults]) -> str:
    """Return the headline, which claims an effect only where `p_study` is significant."""
    tested = [term for term in terms if term.is_tested]
    untested = [term for term in terms if term.design["status"] != TermStatus.TESTABLE]
    if not tested:
        if len(untested) < len(terms):
            return "Nothing was tested for significance: the statistics are estimates only."
        if all(term.design["status"] == TermStatus.TOO_FEW for term in terms):
            return f"Too few subjects to test {_format_titles(terms, 'or')}: these are estimates only."
        reason = next((f": {text}" for term in terms if (text := _describe_confounding(term))), "")
        return f"The effect of {_format_titles(terms, 'or')} is not testable{reason}."

    groups = _format_groups(terms[0]) if len(terms) == 1 else ""
    if significant := [term for term in tested if term.omnibus["p_study"] <= ALPHA]:
        measures = _list_significant_measures(significant)
        suffix = "s" * (len(measures) == 1)
        claim = (
            f"differ{suffix} between {groups}"
            if groups
            else f"depend{suffix} on {_format_titles(significant)}"
        )
        text = f"{format_list(measures)} {claim}"
        text = text[0].upper() + text[1:]
        if all(term.depends_on_adjustment for term in significant):
            text += f", but only after adjustment for {_format_covariates(significant)}"
    else:
        titles = f" of {_format_titles(tested, 'or')}" if len(tested) <= 3 else ""
        text = f"No significant difference between {groups}" if groups else f"No significant effect{titles}"
        if any(term.is_significant for term in tested):
            text += f" after correction over {len(tested)} terms"
        elif confounded := [term for term in tested if term.depends_on_adjustment]:
            text += f" after adjustment for {_format_covariates(confounded)}"
    if untested:
        text += f"; {_format_titles(untested)} could not be tested"
    return f"{text}."


def format_effect(row: pd.Series, term: TermResults) -> str:
    """Return the signed estimate of `row` with its interval, effect size and FWER-corrected p."""
    p_value = "not tested" if pd.isna(row["p_fwer"]) else f"p = {format_p_value(row['p_fwer'])} (FWER)"
    if pd.isna(row["estimate"]):
        return f"Cohen's f = {row['effect_size']:.2f}, {p_value}" if pd.notna(row["effect_size"]) else p_value
    width = row["ci_high"] - row["ci_low"]
    if not (isfinite(width) and width > 0):
        return f"{row['estimate']:+.2g}, {p_value}"
    decimals = max(0, 1 - floor(log10(width)))
    estimate, low, high = (f"{row[column]:+z.{decimals}f}" for column in ("estimate", "ci_low", "ci_high"))
    unit = " z" if row["feature"] == "connectivity" else ""
    symbol = "dz" if term.design["scope"] == "within" else "d"
    if any(
        not levels and name not in term.design["within"] for name, levels in term.design["levels"].items()
    ):
        symbol = "d per SD"
    return f"{estimate}{unit} (95% CI {low} to {high}), {symbol} = {row['effect_size']:+z.2f}, {p_value}"


def _summarize_term(term: TermResults, tested_count: int) -> TermSummary:
    design, omnibus = term.design, term.omnibus
    is_omnibus_interaction = term.is_interaction and design["degrees_of_freedom"] > 1
    heading = (
        f"term-{term.number}",
        term.title,
        "interaction" if is_omnibus_interaction else design["contrast"],
    )
    sample = describe_term_sample(design)
    if omitted_count := len(design["incomplete_subjects"]) + len(design["leverage_subjects"]):
        sample += f" ({omitted_count:,} left out)"
    if not term.is_tested:
        verdict, reason = _explain_missing_test(term)
        return TermSummary(*heading, verdict, " ".join([f"{sample}.", *reason, *design["notes"]]), False)

    verdict = "Significant" if term.is_significant else "Not significant"
    detail = f"p = {format_p_value(omnibus['p_value'])} (FWER over all features)"
    if tested_count > 1:
        detail += f", p = {format_p_value(omnibus['p_study'])} (Holm over {tested_count} terms)"
        if term.is_significant and omnibus["p_study"] > ALPHA:
            verdict = "Significant only before correction over terms"
    covariates, warning = format_list(design["covariates"], None), ""
    unadjusted = f"p = {format_p_value(omnibus['p_unadjusted'])} (FWER)"
    detail += f". {sample}, " + (
        f"adjusted for {covariates}; unadjusted, {unadjusted}." if covariates else "no covariates."
    )
    if term.depends_on_adjustment:
        warning = (
            f"The result depends on the adjustment: without {covariates} it is not significant."
            if term.is_significant
            else f"Without adjustment it is significant, so {covariates} may account for that difference."
        )
    finding_limit = MAX_FINDINGS
    if design["follow_ups"]:  # each finding then takes several lines
        finding_limit = 1 if tested_count > 1 else 2
    return TermSummary(
        *heading,
        verdict,
        " ".join([detail, *design["notes"]]),
        term.is_significant,
        warning,
        _count_findings(term) if term.is_significant else "",
        tuple(_summarize_finding(each, term) for each in term.list_findings(finding_limit)),
    )


def _explain_missing_test(term: TermResults) -> tuple[str, list[str]]:
    """Return the verdict of an untested term, and the reason unless the term's own notes give it."""
    match term.design["status"]:
        case TermStatus.TOO_FEW:
            return "Too few to test", [
                f"A test needs at least {MIN_UNIT_COUNT} independent units, {MIN_UNITS_PER_LEVEL} in each "
                "level, and more units than the model has parameters. The estimates are unadjusted."
            ]
        case TermStatus.NOT_TESTABLE:
            return "Not testable", []
        case _ if term.results.summary["resamples"]:
            return "Not tested", ["No feature varies in enough subjects."]
        case _:
            return "Not tested", ["statistics.resamples is 0, which gives estimates without tests."]


def _count_findings(term: TermResults) -> str:
    counts = []
    for table, (noun, plural) in _COUNTED_NOUNS.items():
        rows = term.get_significant_rows(table)
        if count := rows["region"].nunique() if table == "regions" else len(rows):
            counts.append(format_count(count, noun, plural))
    if counts:
        text = f"Significant after FWER correction: {format_list(counts)}."
        for component in term.get_significant_rows("components").head(1).itertuples():
            size, p_value = format_count(int(component.edge_count), "edge"), format_p_value(component.p_fwer)
            text += f" The largest component has {size}, p = {p_value} (FWER)."
        return text
    text = "No single edge or region survives FWER correction."
    for p in term.get_significant_rows("measures").query("measure == 'all_edges'")["p_fwer"]:
        text += f" The effect is diffuse: for all edges together, p = {format_p_value(p)} (FWER)."
    return text


def _summarize_finding(finding: Finding, term: TermResults) -> FindingSummary:
    label, row = finding.label, finding.row
    effect = format_effect(row, term)
    if finding.is_pattern and (term.design["follow_ups"] or not finding.has_clear_sign):
        # The mean of the region's edges would not show what its test detected.
        finding = term.find_strongest_edge(row["region"])
        effect = (
            f"p = {format_p_value(row['p_fwer'])} (FWER) for the pattern of its edges. The strongest is "
            f"{finding.label}: {format_effect(finding.row, term)}"
        )
    elif finding.table == "regions":
        label += f" ({display_names.describe_region_measure(row['feature'], row['measure'])})"
    follow_ups = term.get_follow_ups(finding)
    follow_ups = follow_ups.sort_values("p_fwer", kind="stable").head(MAX_FOLLOW_UPS).sort_index()
    prefix = "" if term.is_interaction else f"{term.name} "
    details = (
        f"{prefix}{each['contrast']}: {format_effect(each, term)}" for _, each in follow_ups.iterrows()
    )
    return FindingSummary(label, effect, tuple(details))


def _list_significant_measures(terms: list[TermResults]) -> list[str]:
    """Name the features whose own omnibus test is significant, or else those with the smallest p."""
    tests = pd.concat(term.feature_tests["p_value"].drop("all") for term in terms)
    features = list(tests[tests <= max(ALPHA, tests.min())].index.unique())
    if "connectivity" in features:
        features = [feature for feature in features if feature != "dynamic_connectivity"]
    return [display_names.format_feature(feature) for feature in features]


def _describe_confounding(term: TermResults) -> str:
    inseparable = term.design["inseparable"]
    return f"{format_list([term.title, *inseparable])} cannot be separated" if inseparable else ""


def _format_groups(term: TermResults) -> str:
    """Return the levels of a between-subject factor as a list, and "" for any other term."""
    if term.is_interaction or term.design["scope"] != "between":
        return ""
    levels = term.design["levels"][term.name]
    return format_list((f"{term.name} {level}" if level.isdecimal() else level for level in levels), 4)


def _format_titles(terms: list[TermResults], conjunction: str = "and") -> str:
    return format_list((term.title for term in terms), 4, conjunction)


def _format_covariates(terms: list[TermResults]) -> str:
    return format_list(dict.fromkeys(name for term in terms for name in term.design["covariates"]))
