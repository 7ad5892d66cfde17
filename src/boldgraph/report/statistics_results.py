"""Accessors for the statistics' results, shared by the summaries, the tables and the figures."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from boldgraph.report import display_names
from boldgraph.report.results import StageResults
from boldgraph.stats.significance import ALPHA

TABLE_NAMES = ("measures", "networks", "components", "regions", "edges")
_KEY_COLUMNS = {
    "measures": ["feature", "measure"],
    "networks": ["feature", "source", "target"],
    "regions": ["feature", "region"],
    "edges": ["feature", "source", "target"],
}


@dataclass(frozen=True)
class Finding:
    table: str  # one of TABLE_NAMES
    row: pd.Series

    @property
    def label(self) -> str:
        return format_row_label(self.table, self.row)

    @property
    def is_pattern(self) -> bool:
        """Whether this is a region's test of all its edges, whose estimate is only their mean."""
        return self.table == "regions" and self.row["feature"] == "connectivity"

    @property
    def has_clear_sign(self) -> bool:
        """False for a region whose interval includes zero, as when its edges change in both directions."""
        return self.table != "regions" or self.row["ci_low"] > 0 or self.row["ci_high"] < 0


@dataclass(frozen=True, eq=False)
class TermResults:
    """One term of the formula, with its rows of each table."""

    number: int  # its position in the formula, from 1; names its figures and its section
    design: dict[str, Any]  # `DesignTerm.to_dict()`
    results: StageResults

    @property
    def name(self) -> str:
        return self.design["name"]

    @property
    def title(self) -> str:
        return display_names.format_term(self.name)

    @property
    def is_interaction(self) -> bool:
        return len(self.design["levels"]) > 1

    @cached_property
    def feature_tests(self) -> pd.DataFrame:
        """The term's rows of omnibus.tsv, indexed by feature."""
        return self._select_rows("omnibus").set_index("feature")

    @property
    def omnibus(self) -> pd.Series:
        return self.feature_tests.loc["all"]

    @property
    def is_tested(self) -> bool:
        return bool(pd.notna(self.omnibus["p_value"]))

    @property
    def is_significant(self) -> bool:
        """Whether the test over all features is significant, before the correction over terms."""
        return bool(self.omnibus["p_value"] <= ALPHA)

    @property
    def depends_on_adjustment(self) -> bool:
        """Whether exactly one of the adjusted and the unadjusted test is significant."""
        return self.is_tested and self.is_significant != (self.omnibus["p_unadjusted"] <= ALPHA)

    @cached_property
    def tables(self) -> dict[str, pd.DataFrame]:
        """The term's rows of each table, by ascending FWER-corrected p and descending statistic."""
        return {
            name: self._select_rows(name).sort_values(
                ["p_fwer", "statistic"],
                ascending=[True, False],
                key=lambda column: column.astype(float).abs(),
                kind="stable",
            )
            for name in TABLE_NAMES
        }

    def get_main_rows(self, table: str) -> pd.DataFrame:
        """Return the rows of the term's own test, without pairwise contrasts and simple effects."""
        return self.tables[table][self.tables[table]["kind"] == "main"]

    def get_significant_rows(self, table: str) -> pd.DataFrame:
        """Return the main rows that survive FWER correction: none unless the term is significant."""
        rows = self.get_main_rows(table)
        return rows[(rows["p_fwer"] <= ALPHA) & self.is_significant]

    def get_follow_ups(self, finding: Finding) -> pd.DataFrame:
        """Return the pairwise contrasts or simple effects of `finding`, in the design's order."""
        rows = self.tables[finding.table]
        if finding.table not in _KEY_COLUMNS:
            return rows.head(0)
        rows = rows[rows["kind"] != "main"]
        for column in _KEY_COLUMNS[finding.table]:
            rows = rows[rows[column] == finding.row[column]]
        return rows.sort_index()

    def find_strongest_edge(self, region: str) -> Finding:
        edges = self.get_main_rows("edges").query("feature == 'connectivity'")
        return Finding("edges", edges[(edges["source"] == region) | (edges["target"] == region)].iloc[0])

    def list_findings(self, limit: int) -> list[Finding]:
        """Return up to `limit` significant rows, alternating among the tables; those of unclear sign last."""
        ranked: list[tuple[int, Finding]] = []
        for table in ("edges", "regions", "networks", "measures"):
            rows = self.get_significant_rows(table)
            rows = rows[rows["measure"] != "all_edges"] if table == "measures" else rows
            ranked += enumerate(Finding(table, row) for _, row in rows.head(limit).iterrows())
        ranked.sort(key=lambda pair: (not pair[1].has_clear_sign, pair[0]))
        return [finding for _, finding in ranked[:limit]]

    def _select_rows(self, table: str) -> pd.DataFrame:
        rows = self.results[table]
        return rows[rows["term"].astype(str) == self.name]


def list_term_results(results: StageResults) -> list[TermResults]:
    terms = results.summary["design"]["terms"]
    return [TermResults(number, term, results) for number, term in enumerate(terms, start=1)]


def format_row_label(table: str, row: Any) -> str:
    """Name the edge, region, pair of networks, component or measure in `row` of `table`."""
    match table:
        case "edges":
            symbol = "→" if row.feature == "effective_connectivity" else "—"
            return f"{row.source} {symbol} {row.target}"
        case "networks" if row.source == row.target:
            return f"Within {row.source}"
        case "networks":
            return f"Between {row.source} and {row.target}"
        case "components":
            return f"Component {row.component:.0f}"
        case "measures":
            return display_names.format_variable(row.measure).capitalize()
        case _:
            return row.region
