"""Read an atlas's label table: TSV, CSV, a workbook, plain text, or ITK-SNAP's, FreeSurfer's or FSL's."""

import re
from collections import Counter
from collections.abc import Callable, Collection
from pathlib import Path

from boldgraph.common import limits
from boldgraph.common.formatting import format_list, normalize_whitespace
from boldgraph.common.text import is_missing, normalize_key, normalize_text
from boldgraph.errors import InputError
from boldgraph.io.files import split_name
from boldgraph.io.tables.loading import read_sheets
from boldgraph.io.tables.sheet import Sheet
from boldgraph.io.tables.table import (
    TextTable,
    find_table,
    get_trimmed_width,
    is_number,
    require_single_sheet,
)
from boldgraph.study.readers.xml_labels import read_xml_labels

VALUE_NAMES = (
    *("index", "label", "value", "id", "idx", "label_id", "label_value", "roi_id"),
    *("number", "code", "roi"),
)
REGION_NAMES = (
    *("name", "region", "region_name", "label_name", "roi_name", "region_of_interest", "structure"),
    *("label", "labels", "roi", "area", "description", "acronym", "abbreviation"),
)
BACKGROUND_NAMES = frozenset(
    {"", "background", "bg", "clearlabel", "unknown", "unlabeled", "unlabelled", "undefined", "none", "null"}
    | {"air", "empty", "exterior", "outside", "void", "label0", "medialwall", "unclassified"}
)

# A hemisphere, a number or a separator.
_REGION_QUALIFIER = re.compile(r"(?<![^\W_])(l|r|lh|rh|left|right)(?![^\W_])|[\W\d_]")


def read_labels(path: Path, values: Collection[int] | None = None) -> dict[int, str]:
    """Return region names by label value, sorted by value and without the background.

    A duplicate name gets its label value appended. If the table has several numberings (AAL has 1..116 and
    2001..9170), the one that matches the atlas image's `values` is used.
    """
    table = _read_label_table(path)
    name_column = _find_name_column(table)
    labels: dict[int, str] = {}
    for value, name in _parse_entries(table, name_column, set(values or ()) - {0}):
        if labels.setdefault(value, name) != name:
            raise InputError(f"{path} names label {value} both {labels[value]} and {name}. Keep one.")
    _validate_one_based(path, labels, set(values or ()) - {0})
    labels.pop(0, None)
    if not labels:
        raise InputError(f"{path} lists no regions. Give each a row with its label value and name.")
    if values is None and len(labels) > 10 * limits.MAX_REGIONS:
        raise InputError(
            f"{path} lists {len(labels):,} labels; an atlas may have {limits.MAX_REGIONS:,} regions."
        )
    name_counts = Counter(map(normalize_text, labels.values()))
    return {
        value: f"{name} ({value})" if name_counts[normalize_text(name)] > 1 else name
        for value, name in sorted(labels.items())
    }


def _read_label_table(path: Path) -> TextTable:
    if split_name(path.name)[1] == ".xml":
        return read_xml_labels(path)
    sheets = read_sheets(path)
    if split_name(path.name)[1] == ".lut" and is_number(sheets[0].rows[0][0]):
        return _build_headerless_table(path, sheets[0])
    table = find_table(
        path, [_ignore_commented_header(sheet) for sheet in sheets], (*REGION_NAMES, *VALUE_NAMES)
    )
    if table is None or any(map(is_number, table.header)):
        return _build_headerless_table(path, require_single_sheet(path, sheets))
    return table


def _ignore_commented_header(sheet: Sheet) -> Sheet:
    """Return an empty sheet if the column names are in comments, as ITK-SNAP's and FreeSurfer's are."""
    is_itk_snap = any("itk-snap" in normalize_text(" ".join(row)) for row in sheet.rows[:5])
    return (
        Sheet([], [])
        if is_itk_snap or (sheet.separator == " " and sheet.rows[0][0].startswith("#"))
        else sheet
    )


def _build_headerless_table(path: Path, sheet: Sheet) -> TextTable:
    """Build a table from rows of a label value, a name and any trailing numbers."""
    rows, lines = [], []
    for row, line in zip(sheet.rows, sheet.lines, strict=True):
        row = row[: get_trimmed_width(row)]
        if sheet.separator == "," and re.match(r"\d+\s+\S", row[0]):  # the commas were part of a name
            row = ", ".join(row).split()
        if not row[0].startswith("#"):
            rows.append(row)
            lines.append(line)
    numbered_rows = [
        row_index
        for row_index, row in enumerate(rows)
        if len(row) > 1 and any(map(_is_label_value, (row[0], row[-1])))
    ]
    if 2 * len(numbered_rows) <= len(rows) or not any(
        _is_label_value(row[0]) or sheet.separator != " " for row in rows
    ):
        raise InputError(
            f"{path} does not give each region's label value, and names are never matched by position. "
            "Write a table with the columns index and name."
        )
    rows, lines = rows[numbered_rows[0] :], lines[numbered_rows[0] :]
    if all(
        len(row) >= 8 and all(map(is_number, row[:7])) for row in rows
    ):  # ITK-SNAP: value, colour, flags, name
        entries = [[row[0], " ".join(row[7:])] for row in rows]
    elif all(len(row) >= 5 and all(map(is_number, row[:4])) for row in rows) and not all(
        is_number(row[4]) for row in rows
    ):  # FSLeyes: value, red, green, blue, name
        entries = [[row[0], " ".join(row[4:])] for row in rows]
    elif sheet.separator == " " or len({len(row) for row in rows}) > 1:
        trailing_count = min(_count_trailing_numbers(row[2:]) for row in rows)
        if (
            len({tuple(row[1 : len(row) - trailing_count]) for row in rows}) < len(rows)
            and trailing_count == 1
        ):
            trailing_count = 0  # `Area 1`, `Area 2`: the number is part of the name
        entries = [
            [row[0], " ".join(row[1 : len(row) - trailing_count]), *row[len(row) - trailing_count :]]
            for row in rows
        ]
    else:
        entries = rows
    return TextTable(path, [""] * len(entries[0]), entries, lines, sheet.separator)


def _count_trailing_numbers(cells: list[str]) -> int:
    return next((count for count, cell in enumerate(reversed(cells)) if not is_number(cell)), len(cells))


def _find_name_column(table: TextTable) -> int:
    text_columns = [
        column for column in range(len(table.header)) if not _is_majority(table.get_column(column), is_number)
    ]
    for name in REGION_NAMES:
        if (column := table.find_column([name])) in text_columns:
            return column
    if len(text_columns) == 1 or (text_columns and not any(table.header)):
        return text_columns[0]
    raise InputError(f"{table.path} has no clear column of region names. Give it one, headed `name`.")


def _is_majority(cells: list[str], predicate: Callable[[str], bool]) -> bool:
    return 2 * sum(map(predicate, cells)) > len(cells)


def _parse_entries(table: TextTable, name_column: int, image_values: set[int]) -> list[tuple[int, str]]:
    columns = _find_value_columns(table)
    if image_values and all(image_values.isdisjoint(_get_label_values(table, column)) for column in columns):
        complete_columns = [
            column
            for column in range(len(table.header))
            if len(_get_label_values(table, column)) == len(table.rows)
        ]
        columns = [column for column in complete_columns if image_values <= _get_label_values(table, column)][
            :1
        ] or columns
    entries = []
    for column in columns:
        suffix = (
            {"left": "-L", "right": "-R"}.get(_parse_hemisphere(table.header[column]), "")
            if len(columns) > 1
            else ""
        )
        for row_index, row in enumerate(table.rows):
            if suffix and is_missing(row[column]):
                continue
            if not _is_label_value(row[column]):
                raise InputError(
                    f"{table.format_location(row_index, column)}: '{normalize_whitespace(row[column])[:40]}' "
                    "is not a label value. Write the whole number that the region has in the atlas image."
                )
            value, name = _parse_label_value(row[column]), normalize_whitespace(row[name_column])
            is_bilateral = suffix and len({row[other] for other in columns}) == 1
            entries.append((value, (name or f"label {value}") + ("" if is_bilateral else suffix)))
    return entries


def _validate_one_based(path: Path, labels: dict[int, str], image_values: set[int]) -> None:
    """Raise InputError if `labels` names a region at 0, which is the image's background.

    An unusual name for the background passes if the table names every label and no name resembles it.
    """
    if 0 not in labels or not image_values or normalize_key(labels[0]) in BACKGROUND_NAMES:
        return
    stems = Counter(_REGION_QUALIFIER.sub("", name.casefold()) for name in labels.values())
    is_incomplete = not image_values <= labels.keys() and (1 in labels or max(image_values) > max(labels))
    if is_incomplete or stems[_REGION_QUALIFIER.sub("", labels[0].casefold())] > 1:
        raise InputError(
            f"{path} counts its regions from 0 ({labels[0]}), but in the atlas image 0 is the background. "
            "Write the label values that the image uses, or name label 0 Background."
        )


def _find_value_columns(table: TextTable) -> list[int]:
    """Return the column of label values, or one for each hemisphere as in SIGMA's and DSURQE's tables."""
    integer_columns = [
        column
        for column in range(len(table.header))
        if _is_majority(table.get_column(column), _is_label_value)
    ]
    column_by_hemisphere = {_parse_hemisphere(table.header[column]): column for column in integer_columns}
    if "left" in column_by_hemisphere and "right" in column_by_hemisphere:
        return [column_by_hemisphere["left"], column_by_hemisphere["right"]]
    for name in VALUE_NAMES:
        if (column := table.find_column([name])) in integer_columns:
            return [column]
    named_columns = [column for column in integer_columns if table.header[column]]
    if len(named_columns) == 1 or (integer_columns and not named_columns):
        return (named_columns or integer_columns)[:1]
    raise InputError(
        f"{table.path} has no clear column of label values; its columns are {format_list(table.header)}. "
        "Call the one with the atlas image's values index."
    )


def _parse_hemisphere(name: str) -> str:
    match = re.fullmatch(r"(left|right)(hemisphere)?(label|index|id|value)?", normalize_key(name))
    return match[1] if match else ""


def _is_label_value(cell: str) -> bool:
    return is_number(cell) and cell[0].isdigit() and float(cell.replace(",", ".")).is_integer()


def _parse_label_value(cell: str) -> int:
    return int(float(cell.replace(",", ".")))


def _get_label_values(table: TextTable, column: int) -> set[int]:
    return {_parse_label_value(cell) for cell in table.get_column(column) if _is_label_value(cell)}
