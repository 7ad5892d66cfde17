"""Locate the header below any title rows, build a rectangular table, and parse its cells as numbers."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from boldgraph.common import limits
from boldgraph.common.formatting import format_list, normalize_whitespace
from boldgraph.common.text import is_missing, normalize_key
from boldgraph.errors import InputError
from boldgraph.io.tables.loading import read_sheets
from boldgraph.io.tables.sheet import Sheet, make_size_error

MAX_TITLE_ROWS = 100  # rows that are searched for the header

_NUMBER = re.compile(r"[-+\u2212]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?|[-+]?inf(inity)?", re.IGNORECASE)
_NUMBER_PREFIX = re.compile(r"\W{0,2}(\d|inf(inity)?$)", re.IGNORECASE)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


@dataclass(frozen=True)
class TextTable:
    """Text cells in rows of equal length. `header` contains empty strings if the file has no header."""

    path: Path
    header: list[str]
    rows: list[list[str]]
    lines: list[int]
    separator: str | None

    def find_column(self, names: Iterable[str]) -> int | None:
        """Return the index of the column that matches the earliest of `names` in any spelling, or None."""
        for name in names:
            candidates = self._columns_by_key.get(normalize_key(name), [])
            exact_matches = [column for column in candidates if self.header[column] == name]
            if len(exact_matches) == 1 or len({tuple(self.get_column(column)) for column in candidates}) == 1:
                return (exact_matches or candidates)[0]
            if candidates:
                raise InputError(
                    f"{self.path} has {len(candidates)} different columns named {name}. Keep one."
                )
        return None

    @cached_property
    def _columns_by_key(self) -> dict[str, list[int]]:
        columns: dict[str, list[int]] = defaultdict(list)
        for column, name in enumerate(self.header):
            columns[normalize_key(name)] += [column] if name else []
        return columns

    def require_column(self, names: Sequence[str]) -> int:
        """Return the index of the column that matches `names`, or raise InputError."""
        if (column := self.find_column(names)) is None:
            raise InputError(
                f"{self.path} has no column {names[0]}; its columns are {format_list(self.header)}. "
                "Add or rename one."
            )
        return column

    def get_column(self, column: int) -> list[str]:
        return [row[column] for row in self.rows]

    def is_text_column(self, column: int) -> bool:
        """Return whether `column` contains text, and no cell that starts like a number."""
        has_numbers = any(_NUMBER_PREFIX.match(row[column]) for row in self.rows)
        return not has_numbers and not all(is_missing(row[column]) for row in self.rows)

    def format_location(self, row: int, column: int) -> str:
        return f"{self.path}, line {self.lines[row]}, column {self.header[column] or column + 1}"

    def parse_numbers(self, columns: Sequence[int]) -> list[list[float]]:
        """Parse `columns` into rows of exactly rounded floats, with NaN for missing values."""
        is_all_columns = list(columns) == list(range(len(self.header)))
        cells = self.rows if is_all_columns else [list(map(row.__getitem__, columns)) for row in self.rows]
        uses_comma = self._uses_decimal_comma(cells, columns)
        values = []
        for index, row in enumerate(cells):
            try:
                parsed = list(map(float, [cell.replace(",", ".") for cell in row] if uses_comma else row))
                is_valid = math.isfinite(sum(parsed)) and "_" not in "".join(row)
            except ValueError:
                is_valid = False
            values.append(parsed if is_valid else [self._parse_cell(index, column) for column in columns])
        return values

    def _parse_cell(self, row: int, column: int) -> float:
        cell = self.rows[row][column]
        if is_missing(cell):
            return math.nan
        if is_number(cell) and math.isfinite(value := float(cell.replace(",", ".").replace("\u2212", "-"))):
            return value
        raise InputError(
            f"{self.format_location(row, column)}: '{normalize_whitespace(cell)[:40]}' "
            "is not a finite number. Write a plain number, such as -1234.5, or n/a."
        )

    def _uses_decimal_comma(self, cells: list[list[str]], columns: Sequence[int]) -> bool:
        """Return whether commas in `cells` are decimal marks. Raise InputError if that is ambiguous."""
        comma_rows = [index for index, row in enumerate(cells) if "," in "".join(row)]
        comma_cells = (
            (index, column, cell)
            for index in comma_rows
            for column, cell in zip(columns, cells[index], strict=True)
            if "," in cell and is_number(cell)
        )
        if (first := next(comma_cells, None)) is None:
            return False
        row, column, cell = first
        if any("." in cell and is_number(cell) for row in cells for cell in row):
            cause = "has a comma while other numbers have a point"
        elif self.separator != ";" and all(_THOUSANDS.fullmatch(c) for *_, c in (first, *comma_cells)):
            cause = "could have a decimal comma or a thousands comma"
        else:
            return True
        raise InputError(
            f"{self.format_location(row, column)}: '{cell}' {cause}. "
            "Write all numbers with a decimal point and no thousands separator."
        )


def read_text_table(path: Path, names: Sequence[str]) -> TextTable:
    """Read a table whose header contains one of the column `names`, or raise InputError."""
    sheets = read_sheets(path)
    if (table := find_table(path, sheets, names)) is None:
        widest_row = max(sheets[0].rows[:MAX_TITLE_ROWS], key=lambda row: sum(map(bool, row)))
        raise InputError(
            f"{path} has no column {names[0]}; line {sheets[0].lines[sheets[0].rows.index(widest_row)]} "
            f"reads {format_list(widest_row)}. Add a header row that names it."
        )
    return table


def find_table(path: Path, sheets: list[Sheet], names: Sequence[str]) -> TextTable | None:
    """Return the table in `sheets` whose header contains one of the column `names`, or None."""
    header_keys = set(map(normalize_key, names))
    header_locations = [
        (sheet, row_index)
        for sheet in sheets
        if (row_index := _find_header_row(sheet, header_keys)) is not None
    ]
    if not header_locations:
        return None
    require_single_sheet(path, [sheet for sheet, _ in header_locations])
    sheet, row_index = header_locations[0]
    return build_rectangular_table(path, sheet, sheet.rows[row_index], row_index + 1, pad=True)


def require_single_sheet(path: Path, sheets: list[Sheet]) -> Sheet:
    if len(sheets) > 1:
        names = format_list(sheet.name for sheet in sheets)
        raise InputError(f"{path} has a table on each of the sheets {names}. Keep one, or hide the others.")
    return sheets[0]


def _find_header_row(sheet: Sheet, header_keys: set[str]) -> int | None:
    # A key-value row of metadata can contain a column name too ("Subject, rats"); the header has more cells.
    best_index, best_count = None, 0
    for index, row in enumerate(sheet.rows[:MAX_TITLE_ROWS]):
        if (
            not header_keys.isdisjoint(map(normalize_key, row[:200]))
            and (cell_count := sum(map(bool, row))) > best_count
        ):
            best_index, best_count = index, cell_count
            if cell_count > 2:
                break
    return best_index


def build_rectangular_table(
    path: Path, sheet: Sheet, header: list[str] | None, start: int, pad: bool
) -> TextTable:
    """Build a table from the rows of `sheet` from index `start` on, without comments or empty margins.

    With `pad`, short rows are filled with empty cells; otherwise they raise InputError.
    """
    row_indices = [index for index in range(start, len(sheet.rows)) if not _is_comment(sheet.rows[index])]
    rows, lines = [sheet.rows[index] for index in row_indices], [sheet.lines[index] for index in row_indices]
    if not rows:
        raise InputError(f"{path} has a header but no rows. Export or copy it again.")
    names = [normalize_whitespace(name).lstrip("#").strip() for name in header or []]
    if names and header and header[0] == "#" and sheet.separator == " ":
        del names[0]
    if (
        names
        and names[-1]
        and all(get_trimmed_width(row) == len(names) + 1 and row[0].isdecimal() for row in rows)
    ):
        names.insert(0, "")  # R writes no header cell for row names
    width = get_trimmed_width(names) or max(map(get_trimmed_width, rows))
    if width * len(rows) > limits.MAX_TABLE_CELLS:
        raise make_size_error(path)
    for index, row in enumerate(rows):
        if len(row) == width:
            continue
        mismatch = f"{get_trimmed_width(row)} values where {width} are expected"
        if len(row) < width and index == len(rows) - 1 and (sheet.lacks_final_newline or not pad):
            raise InputError(
                f"{path} looks truncated: its last line, {lines[index]}, has {mismatch}. "
                "Copy the file again, or complete that line."
            )
        # Spreadsheets pad the header with empty cells above notes that are beside the table.
        is_side_note = pad and len(row) <= len(names)
        if (any(row[width:]) and not is_side_note) or (len(row) < width and not pad):
            raise InputError(
                f"{path}, line {lines[index]}: {mismatch}. "
                "Give every column a name and every row a cell for each."
            )
        rows[index] = (row + [""] * width)[:width]
    names = (names + [""] * width)[:width]
    margin = next(column for column in range(width) if names[column] or any(row[column] for row in rows))
    rows = [row[margin:] for row in rows] if margin else rows
    return TextTable(path, names[margin:], rows, lines, sheet.separator)


def get_trimmed_width(row: list[str]) -> int:
    """Return the length of `row` without its trailing empty cells."""
    width = len(row)
    while width and not row[width - 1]:
        width -= 1
    return width


def _is_comment(row: list[str]) -> bool:
    # `#12` may be an animal's name, and `#N/A` is a value.
    return row[0] == "#" or row[0].startswith(("# ", "##"))
