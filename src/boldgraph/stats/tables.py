"""The result tables of the statistics analysis, and their columns."""

from dataclasses import dataclass

import pandas as pd

from boldgraph.stats.features import TableName

RESULT_COLUMNS = ("estimate", "ci_low", "ci_high", "effect_size", "statistic", "p_value", "p_fdr", "p_fwer")
UNADJUSTED_COLUMNS = {
    "estimate": "estimate_unadjusted",
    "p_value": "p_unadjusted",
    "p_fwer": "p_fwer_unadjusted",
}
_CONTEXT_COLUMNS = ("contrast", "kind", "subject_count", *UNADJUSTED_COLUMNS.values())
_PEAK_COLUMNS = ("peak_partner", "peak_estimate", "peak_statistic")
_EXTENT_COLUMNS = ("edge_count", "positive_fraction", "region_count", "regions")
TABLE_COLUMNS: dict[TableName, tuple[str, ...]] = {
    "regions": ("region", *RESULT_COLUMNS, *_CONTEXT_COLUMNS, "p_fwer_combined", "measure", *_PEAK_COLUMNS),
    "edges": ("source", "target", *RESULT_COLUMNS, "component", *_CONTEXT_COLUMNS),
    "components": ("component", *RESULT_COLUMNS, "contrast", "kind", *_EXTENT_COLUMNS),
    "networks": ("source", "target", *RESULT_COLUMNS, *_CONTEXT_COLUMNS, "edge_count"),
    "measures": ("measure", *RESULT_COLUMNS, *_CONTEXT_COLUMNS),
}
OMNIBUS_COLUMNS = (
    "term",
    "feature",
    "p_value",
    "p_study",
    "p_unadjusted",
    "contrast",
    "status",
    "subject_count",
)


@dataclass(frozen=True, eq=False)
class StatisticsTables:
    """Each field is published as `<field>.tsv`. A table without rows still has its columns."""

    omnibus: pd.DataFrame
    regions: pd.DataFrame
    edges: pd.DataFrame
    components: pd.DataFrame
    networks: pd.DataFrame
    measures: pd.DataFrame
    design: pd.DataFrame


def concatenate_tables(name: TableName, parts: list[pd.DataFrame]) -> pd.DataFrame:
    """Join the `parts` of the table `name`, with its standard columns first."""
    table = pd.concat(parts, ignore_index=True) if parts else pd.DataFrame()
    table = table.reindex(
        columns=list(dict.fromkeys(["term", "feature", *TABLE_COLUMNS[name], *table.columns]))
    )
    return table.astype({column: "Int64" for column in ("component", "subject_count") if column in table})
