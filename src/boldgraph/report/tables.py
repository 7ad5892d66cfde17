"""Convert DataFrames to the cells of sortable HTML tables."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from math import floor, log10
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from boldgraph.common.formatting import format_number
from boldgraph.report.values import format_p_value

ESTIMATE_HEADINGS = {"estimate": "Estimate", "ci_low": "95% CI from", "ci_high": "to"}


class TableCell(NamedTuple):
    text: str
    value: float | None = None  # the sort key of a numeric cell
    link: str | None = None


@dataclass(frozen=True)
class HtmlTable:
    headings: list[str]
    is_numeric: list[bool]
    rows: list[list[TableCell]]
    row_classes: list[str]  # a CSS class for each row
    source_path: str | None  # the complete TSV file, relative to the output directory
    omitted_row_count: int


def build_table(
    frame: pd.DataFrame,
    headings: Mapping[str, str] | None = None,
    source_path: str | None = None,
    row_classes: Iterable[str] | None = None,
    max_rows: int = 3000,
) -> HtmlTable:
    """Format the first `max_rows` rows of `frame`.

    `headings` maps column names to display headings; absent and all-NaN columns are omitted.
    """
    headings = headings or {name: name for name in frame}
    names = [name for name in headings if name in frame and frame[name].notna().any()]
    columns = [_format_column(frame[name].head(max_rows)) for name in names]
    rows = [list(row) for row in zip(*columns, strict=True)]
    return HtmlTable(
        [headings[name] for name in names],
        [any(cell.value is not None for cell in column) for column in columns],
        rows,
        [""] * len(rows) if row_classes is None else list(row_classes),
        source_path,
        max(0, len(frame) - max_rows),
    )


def _format_column(values: pd.Series) -> list[TableCell]:
    """Format `values` with a common number of decimals: three significant digits at their median."""
    formatter: Callable[[float], str] = format_number
    if str(values.name).startswith("p_"):
        formatter = format_p_value
    elif values.dtype.kind in "if" and (magnitudes := values[np.isfinite(values) & (values != 0)].abs()).size:
        decimals = 0 if (magnitudes % 1 == 0).all() else max(0, 2 - floor(log10(magnitudes.median())))
        formatter = f"{{:,.{decimals}f}}".format if decimals < 7 else formatter
    return [_format_cell(value, formatter) for value in values]


def _format_cell(value: Any, formatter: Callable[[float], str]) -> TableCell:
    if isinstance(value, TableCell):
        return value
    if pd.isna(value):
        return TableCell("")
    if isinstance(value, bool | np.bool_):
        return TableCell("yes" if value else "no")
    if isinstance(value, Real):
        return TableCell(formatter(float(value)), float(value))
    return TableCell(str(value))
