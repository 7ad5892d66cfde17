"""Read numeric tables, with or without a header, from text, workbook, NumPy and MATLAB files."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from boldgraph.common.formatting import format_list
from boldgraph.common.text import is_missing, normalize_key
from boldgraph.errors import InputError
from boldgraph.io.files import split_name
from boldgraph.io.tables.arrays import ARRAY_FORMATS, read_array
from boldgraph.io.tables.cifti import read_parcellated_series
from boldgraph.io.tables.loading import read_sheets
from boldgraph.io.tables.sheet import Sheet
from boldgraph.io.tables.table import (
    MAX_TITLE_ROWS,
    TextTable,
    build_rectangular_table,
    get_trimmed_width,
    is_number,
    require_single_sheet,
)

TIME_NAMES = frozenset({"time", "times", "timesec", "timepoint", "timepoints", "seconds", "volume", "frame"})
# `File` and `Sub-brick` are the first columns in the output of AFNI's 3dROIstats.
INDEX_NAMES = TIME_NAMES | {"", "index", "unnamed0", "row", "t", "tr", "vol", "scan", "file", "subbrick"}
RUN_NAMES = frozenset({"run", "ses", "session"})


@dataclass(frozen=True)
class NamedMatrix:
    values: np.ndarray  # (rows, columns) float64, NaN where missing
    names: list[str] | None


def read_matrix(path: Path, variable: str | None = None) -> NamedMatrix:
    """Read the matrix in `path` without index columns. `variable` selects one of a .mat file's matrices."""
    if split_name(path.name)[1] in ARRAY_FORMATS:
        matrix = NamedMatrix(*read_array(path, variable))
        return matrix if matrix.names else _drop_counter_column(matrix)
    if split_name(path.name)[1] == ".nii":
        return NamedMatrix(*read_parcellated_series(path))
    return convert_to_matrix(read_numeric_table(path))


def read_numeric_table(path: Path) -> TextTable:
    """Read the numeric rows of a text file or workbook, and the header above them, if there is one."""
    sheets = read_sheets(path)
    sheet = require_single_sheet(
        path,
        [candidate for candidate in sheets if any(map(_is_numeric_row, candidate.rows[:MAX_TITLE_ROWS]))]
        or sheets[:1],
    )
    leading_rows = sheet.rows[: MAX_TITLE_ROWS + 20]
    width = max((get_trimmed_width(row) for row in leading_rows if _is_numeric_row(row)), default=0)
    start = next(
        (
            row_index
            for row_index, row in enumerate(leading_rows)
            if _is_numeric_row(row) and not _is_title(sheet, row_index, width)
        ),
        None,
    )
    if start is None:
        raise InputError(
            f"{path} has no rows of numbers; it starts with {format_list(leading_rows[0], 4)}. "
            "Export or copy it again."
        )
    header_indices = [
        row_index for row_index in range(start) if _is_header_candidate(sheet, row_index, width)
    ]
    if not header_indices and _has_numeric_header(sheet.rows[start:]):
        header_indices, start = [start], start + 1
    if len(header_indices) > 1 and not sheet.rows[header_indices[-2]][0].startswith("#"):
        raise InputError(
            f"{path}: lines {sheet.lines[header_indices[-2]]} and {sheet.lines[header_indices[-1]]} "
            "could both be the header. Keep one row of column names above the numbers."
        )
    return build_rectangular_table(
        path,
        sheet,
        _get_header_cells(sheet, header_indices[-1]) if header_indices else None,
        start,
        pad=False,
    )


def convert_to_matrix(table: TextTable) -> NamedMatrix:
    """Parse `table` as float64, without its index, run and text columns."""
    columns = list(range(len(table.header)))
    first_column = [row[0] for row in table.rows]
    if _are_region_names(first_column) and not _is_index_column(table, 0, named_only=True):
        raise InputError(
            f"{table.path} looks transposed: its first column holds names ({format_list(first_column, 3)}). "
            "Save it with a row for each time point and a column for each region."
        )
    if not any(table.header):
        return _drop_counter_column(NamedMatrix(np.asarray(table.parse_numbers(columns)), None))
    while columns and _is_index_column(table, columns[0]):
        del columns[0]
    _validate_single_run(table)
    columns = [
        column
        for column in columns
        if normalize_key(table.header[column]) not in RUN_NAMES
        and not _is_index_column(table, column, named_only=True)
    ]
    columns = [column for column in columns if table.header[column] or any(table.get_column(column))]
    columns = [column for column in columns if not table.is_text_column(column)]
    names = [table.header[column] for column in columns]
    if not all(names):
        raise InputError(
            f"{table.path}: column {columns[names.index('')] + 1} has no name. Name or remove it."
        )
    values = np.asarray(table.parse_numbers(columns))
    if names == [str(position) for position in range(len(names))]:  # pandas' default column labels
        return _drop_counter_column(NamedMatrix(values, None))
    return NamedMatrix(values, names)


def _validate_single_run(table: TextTable) -> None:
    for column, key in enumerate(map(normalize_key, table.header)):
        has_several_runs = key in RUN_NAMES and len(set(table.get_column(column))) > 1
        if has_several_runs or (key in TIME_NAMES and not _is_index_column(table, column)):
            raise InputError(
                f"{table.path}: by its column {table.header[column]}, the rows are not one run in order. "
                "Give each run a file of its own, as in timeseries/sub-01_run-2.tsv."
            )


def _is_numeric_row(row: list[str]) -> bool:
    """Return whether at least half of the leading cells of `row` are numbers or missing values."""
    if row[0].startswith("#") and not is_missing(row[0]) and not row[0].endswith(("!", "?")):  # as #DIV/0!
        return False
    cells = [cell for cell in row[:12] if cell]
    # One-character missing values do not count: dashes indicate a row of units.
    numeric_count = sum(is_number(cell) or (is_missing(cell) and len(cell) > 1) for cell in cells)
    return 2 * numeric_count >= max(len(cells), 1)


def _is_title(sheet: Sheet, row_index: int, width: int) -> bool:
    """Return whether the row contains text and has fewer than `width` cells, as `Study 12` or `TR, 2`."""
    row = sheet.rows[row_index]
    has_text = any(not is_number(cell) and not is_missing(cell) for cell in row[:12])
    return has_text and get_trimmed_width(row) < width


def _has_numeric_header(rows: list[list[str]]) -> bool:
    """Return whether the first row is column indices, or label values: distinct integers above fractions."""
    first_row = [cell for cell in rows[0] if cell]
    if (
        first_row
        and not is_number(first_row[0])
        and normalize_key(first_row[0]) in INDEX_NAMES | {"participantid", "region"}
    ):
        del first_row[0]
    if (
        len(first_row) < 2
        or len(rows) < 2
        or not all(cell.isdecimal() and len(cell) < 10 for cell in first_row)
    ):
        return False
    values = list(map(int, first_row))
    if values in (list(range(len(values))), list(range(1, len(values) + 1))):
        return True
    fraction_count = sum(not cell.lstrip("-").isdecimal() for cell in rows[1] if cell)
    return len(values) > 3 and len(set(values)) == len(values) and 2 * fraction_count > len(values)


def _get_header_cells(sheet: Sheet, row_index: int) -> list[str]:
    row = sheet.rows[row_index]
    if (
        row[0].startswith("#") and get_trimmed_width(row) == 1
    ):  # numpy.savetxt keeps the header's own separator
        return re.split(r"[\s,;]+", row[0].lstrip("# "))
    return row[1:] if row[0] == "#" and sheet.separator == " " else row


def _is_header_candidate(sheet: Sheet, row_index: int, width: int) -> bool:
    cells = _get_header_cells(sheet, row_index)
    name_count = sum(map(bool, cells))
    if sheet.separator == " " or cells is not sheet.rows[row_index]:  # a title also splits at spaces
        return name_count == width or (name_count == width - 1 and sheet.rows[row_index + 1][0] == "1")
    return name_count > 1 and 2 * name_count > width if width > 1 else name_count == 1


def _are_region_names(cells: list[str]) -> bool:
    return len(set(cells)) == len(cells) > 1 and not any(
        is_number(cell) or is_missing(cell) for cell in cells
    )


def _is_index_column(table: TextTable, column: int, named_only: bool = False) -> bool:
    name = table.header[column]
    if (
        normalize_key(name) not in INDEX_NAMES
        or (name and not normalize_key(name))
        or (named_only and not name)
    ):
        return False
    cells = [cell for cell in table.get_column(column) if not is_missing(cell)]
    if not all(map(is_number, cells)) or (not name and all(map(str.isdecimal, cells))):
        return True
    # A region may be called TR or T; an index is strictly increasing.
    return bool((np.diff([float(cell.replace(",", ".")) for cell in cells]) > 0).all())


def _drop_counter_column(matrix: NamedMatrix) -> NamedMatrix:
    """Drop an unnamed first column that increases in equal steps, as volume indices and times do."""
    if min(matrix.values.shape) < 2 or len(matrix.values) < 4:
        return matrix
    steps = np.diff(matrix.values[:, :2], axis=0)
    is_arithmetic = (steps[0] > 0) & np.isclose(steps, steps[0], rtol=1e-3, atol=0).all(axis=0)
    return NamedMatrix(matrix.values[:, 1:], None) if is_arithmetic[0] and not is_arithmetic[1] else matrix
