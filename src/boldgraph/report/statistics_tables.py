"""Build the tables of the study page's statistics section."""

from dataclasses import replace

import pandas as pd

from boldgraph.report import display_names
from boldgraph.report.statistics_results import TermResults, format_row_label
from boldgraph.report.tables import ESTIMATE_HEADINGS, HtmlTable, build_table
from boldgraph.stats.significance import ALPHA

MAX_ROWS = 100  # of a term's main test in one table, and as many of its follow-up tests
MAX_NULL_ROWS = 20  # the same, for a term that is not significant
_DIRECTORY = "group/statistics"
_TITLES = {
    "measures": ("The whole brain", "Measure"),
    "networks": ("Pairs of networks", "Networks"),
    "components": ("Components of the network-based statistic (NBS)", "Component"),
    "regions": ("Regions", "Region"),
    "edges": ("Edges", "Edge"),
}
_RESULT_HEADINGS = {
    **ESTIMATE_HEADINGS,
    "effect_size": "Effect size",
    "p_value": "p (uncorrected)",
    "p_fdr": "p (FDR)",
    "p_fwer": "p (FWER)",
}
_UNADJUSTED_HEADINGS = {
    "estimate_unadjusted": "Unadjusted estimate",
    "p_fwer_unadjusted": "Unadjusted p (FWER)",
}
_COMPONENT_HEADINGS = {
    "edge_count": "Edges",
    "region_count": "Regions",
    "positive_fraction": "Fraction positive",
}


def build_omnibus_table(terms: list[TermResults]) -> HtmlTable:
    """Tabulate the omnibus tests; the table has no rows if no term was tested."""
    tests = pd.concat(
        term.feature_tests.reset_index().assign(
            term=term.title,
            p_unadjusted=lambda rows, term=term: rows["p_unadjusted"] if term.design["covariates"] else None,
        )
        for term in terms
    ).dropna(subset="p_value")
    headings = {
        "term": "Term",
        "feature": "Feature",
        "subject_count": "Subjects",
        "p_value": "p (FWER)",
        "p_study": "p (Holm over terms)",
        "p_unadjusted": "Unadjusted p (FWER)",
    }
    if tests["p_study"].count() < 2:
        del headings["p_study"]
    is_significant = (tests["feature"] == "all") & (tests["p_value"] <= ALPHA)
    return build_table(
        tests.assign(feature=tests["feature"].map(display_names.format_feature)),
        headings,
        f"{_DIRECTORY}/omnibus.tsv",
        ("significant" if flag else "" for flag in is_significant),
    )


def build_term_tables(term: TermResults) -> dict[str, HtmlTable]:
    """Return the strongest rows of each of the term's non-empty tables, by title."""
    return {
        _TITLES[name][0]: _build_term_table(term, name) for name, rows in term.tables.items() if len(rows)
    }


def _build_term_table(term: TermResults, name: str) -> HtmlTable:
    all_rows = term.tables[name]
    is_main, limit = all_rows["kind"] == "main", MAX_ROWS if term.is_significant else MAX_NULL_ROWS
    rows = pd.concat([all_rows[is_main].head(limit), all_rows[~is_main].head(limit)])
    rows["label"] = [format_row_label(name, row) for row in rows.itertuples()]
    headings = {"label": _TITLES[name][1]}
    if name == "regions":
        rows["measure"] = list(
            map(display_names.describe_region_measure, rows["feature"], rows["measure"], strict=True)
        )
        headings["measure"] = "Measure"
    if not is_main.all():
        headings["contrast"] = "Contrast"
        main_label = "interaction" if term.is_interaction else "all levels"
        rows["contrast"] = rows["contrast"].mask(rows["kind"] == "main", main_label)
    headings |= (_COMPONENT_HEADINGS if name == "components" else {}) | _RESULT_HEADINGS
    if any(hypothesis["covariates"] for hypothesis in [term.design, *term.design["follow_ups"]]):
        headings |= _UNADJUSTED_HEADINGS
    row_classes = ("significant" if term.is_significant and p <= ALPHA else "" for p in rows["p_fwer"])
    table = build_table(rows, headings, f"{_DIRECTORY}/{name}.tsv", row_classes)
    return replace(table, omitted_row_count=len(all_rows) - len(rows))
