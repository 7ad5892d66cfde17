"""Read covariates from the participants table: site, age, sex, motion and any configured column."""

import math
from collections.abc import Iterable

from boldgraph.common.diagnostics import Diagnostics
from boldgraph.common.formatting import format_list
from boldgraph.common.text import canonicalize_labels, is_missing, normalize_key, suggest_choice
from boldgraph.io.tables.table import TextTable, is_number
from boldgraph.stats.columns import COVARIATE_ALIASES, is_factor_name

SCAN_DERIVED_COVARIATES = ("motion", "length")  # computed from the scans if not in the table

_SEX_CODES = {"m": "M", "male": "M", "f": "F", "female": "F", "o": "O", "other": "O"}


def read_covariates(
    table: TextTable, requested_names: Iterable[str], diagnostics: Diagnostics
) -> list[dict[str, str]]:
    """Return each row's covariates as canonical text. A missing value has no entry.

    Site, age, sex and motion are found by their aliases. A column in `requested_names` must exist.
    """
    requested_names = list(requested_names)
    columns: dict[str, list[str]] = {}
    for name in dict.fromkeys([*COVARIATE_ALIASES, *requested_names]):
        with diagnostics.collect_errors():
            column = table.find_column(COVARIATE_ALIASES.get(name, [name]))
            if column is not None:
                columns[name] = parse_covariate(table, column, name, name in requested_names, diagnostics)
            elif name in requested_names and name not in SCAN_DERIVED_COVARIATES:
                hint = suggest_choice(name, table.header)
                diagnostics.add_problem(f"{table.path} has no column {name}, which the config needs. {hint}")
    return [
        {name: values[row] for name, values in columns.items() if values[row]}
        for row in range(len(table.rows))
    ]


def parse_covariate(
    table: TextTable, column: int, name: str, is_requested: bool, diagnostics: Diagnostics
) -> list[str]:
    """Return the values of `column` as canonical labels or numbers, with "" where missing."""
    cells = table.get_column(column)
    if name == "sex":
        return [_SEX_CODES.get(normalize_key(value), value) for value in canonicalize_labels(cells)]
    nonmissing_cells = [cell for cell in cells if not is_missing(cell)]
    number_count = sum(map(is_number, nonmissing_cells))
    is_text = 2 * number_count <= len(nonmissing_cells) or (
        is_factor_name(name) and number_count < len(nonmissing_cells)
    )
    if name == "site" or (is_text and name not in COVARIATE_ALIASES):
        return canonicalize_labels(cells)
    if name == "age":  # BIDS writes the oldest as 89+
        cells = [cell.removesuffix("+") for cell in cells]
    if not is_requested and (
        nonnumeric_cells := [cell for cell in cells if not is_number(cell) and not is_missing(cell)]
    ):
        diagnostics.add_note(
            f"Values of {name} that are not numbers count as missing: "
            f"{format_list(dict.fromkeys(nonnumeric_cells), 3)}."
        )
        cells = [cell if is_number(cell) else "" for cell in cells]
    column_table = TextTable(
        table.path, [table.header[column]], [[cell] for cell in cells], table.lines, table.separator
    )
    return ["" if math.isnan(value) else f"{value:.12g}" for (value,) in column_table.parse_numbers([0])]
