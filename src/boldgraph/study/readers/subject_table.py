"""Read a table with a row for each subject: its ids, summary rows and region columns."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

from boldgraph.common.diagnostics import Diagnostics
from boldgraph.common.formatting import format_list
from boldgraph.common.text import normalize_key, normalize_text
from boldgraph.errors import InputError
from boldgraph.io.tables.loading import read_sheets
from boldgraph.io.tables.table import TextTable, find_table, is_number, read_text_table
from boldgraph.stats.columns import COVARIATE_ALIASES
from boldgraph.stats.formula import list_formula_variables
from boldgraph.study.groups import GROUP_NAMES
from boldgraph.study.ids import ID_NAMES, parse_participant_id

if TYPE_CHECKING:  # steps import this module, and must not load the models
    from boldgraph.config.models import Config

SUMMARY_NAMES = frozenset({"total", "totals", "sum", "mean", "means", "average", "avg", "median"})
# These could be a subject's name or initials, so they match only in rows adjacent to SUMMARY_NAMES.
DISPERSION_NAMES = frozenset(
    {"sd", "std", "stdev", "stddev", "deviation", "se", "sem", "min", "max", "n", "count"}
)
MIN_INTEGER_COUNT = 4  # a column of fewer integers could be betas by chance

_FRACTION = re.compile(r"[.,]\d*[1-9]|[eE]-")


def read_subject_table(path: Path, diagnostics: Diagnostics, group_columns: Sequence[str] = ()) -> TextTable:
    """Read the table in `path` without summary rows, such as totals and means.

    If `group_columns` is given, a table with one of them or of `GROUP_NAMES` needs no id column.
    """
    sheets = read_sheets(path)
    table = find_table(path, sheets, ID_NAMES)
    if group_columns and (
        table is None or all(_has_fractions(table, column) for column in find_id_columns(table))
    ):
        names = [*group_columns, *GROUP_NAMES]
        if grouped_table := find_table(path, sheets, names):
            table = _add_id_column(grouped_table, names, diagnostics)
    table = table or read_text_table(path, ID_NAMES)
    return _drop_summary_rows(table, table.get_column(find_id_columns(table)[0]), diagnostics)


def _drop_summary_rows(table: TextTable, names: list[str], diagnostics: Diagnostics) -> TextTable:
    summary_rows = _find_summary_rows(names)
    if len(summary_rows) in (0, len(names)):
        return table
    diagnostics.add_note(
        f"These rows are summaries, not subjects: {format_list(names[row] for row in summary_rows)}."
    )
    subject_rows = sorted(set(range(len(names))) - set(summary_rows))
    return replace(
        table,
        rows=[table.rows[row] for row in subject_rows],
        lines=[table.lines[row] for row in subject_rows],
    )


def _add_id_column(table: TextTable, group_columns: list[str], diagnostics: Diagnostics) -> TextTable:
    """Use the first column as ids if its values are unique names; otherwise number the rows."""
    first_column, name = table.get_column(0), table.header[0]
    has_names = not _has_fractions(table, 0) and not (name and all(map(is_number, first_column)))
    if (
        has_names
        and len(set(first_column) - {""}) == len(first_column)
        and normalize_key(name) not in map(normalize_key, group_columns)
    ):
        diagnostics.add_note(f"The ids are taken from the first column{name and f', {name}'}.")
        return replace(table, header=[ID_NAMES[0], *table.header[1:]])
    diagnostics.add_note("The table has no ids, so each row is a subject of its own, numbered from the top.")
    cell_counts = Counter(first_column)  # a `total lesion` that repeats is a group
    table = _drop_summary_rows(
        table, [cell if cell_counts[cell] == 1 else "" for cell in first_column], diagnostics
    )
    digits = len(str(len(table.rows)))
    rows = [[f"{number:0{digits}}", *row] for number, row in enumerate(table.rows, start=1)]
    return replace(table, header=[ID_NAMES[0], *table.header], rows=rows)


def _find_summary_rows(names: list[str]) -> list[int]:
    rows: list[int] = []
    for is_candidate, run in groupby(
        range(len(names)), lambda row: _is_summary(names[row], SUMMARY_NAMES | DISPERSION_NAMES)
    ):
        block = list(run)
        if is_candidate and any(_is_summary(names[row]) for row in block):
            rows += block
    return rows


def _is_summary(name: str, words: frozenset[str] = SUMMARY_NAMES) -> bool:
    """Match `Total`, `Mean (sham)` and `group 1 mean`, but not `sub-mean`, `rat1_mean` or `SD01`."""
    parts = re.findall(r"[\w-]+", normalize_text(name))
    return bool(parts) and not words.isdisjoint((parts[0], parts[-1]))


def find_id_columns(table: TextTable) -> list[int]:
    """Return the candidate id columns, the most likely first. `SUB` may also be the subiculum."""
    if (standard_column := table.find_column(ID_NAMES[:1])) is not None:
        return [standard_column]
    columns = dict.fromkeys(column for name in ID_NAMES if (column := table.find_column([name])) is not None)
    return sorted(columns, key=lambda column: _has_fractions(table, column)) or [
        table.require_column(ID_NAMES)
    ]


def get_valid_ids(table: TextTable, column: int) -> list[str]:
    """Return the participant ids in `column`, skipping invalid cells."""
    ids = []
    for cell in table.get_column(column):
        with suppress(InputError):
            ids.append(parse_participant_id(cell))
    return ids


def read_ids(table: TextTable, column: int, diagnostics: Diagnostics) -> dict[str, int]:
    """Return the row index of each id, in a table that has one row for each."""
    return {name: rows[0] for name, rows in group_rows_by_id(table, column, diagnostics).items()}


def group_rows_by_id(
    table: TextTable, column: int, diagnostics: Diagnostics, row_keys: Sequence[Hashable] | None = None
) -> dict[str, list[int]]:
    """Return the row indices of each id. Report invalid ids, and rows with the same id and `row_keys`.

    Ids that differ only in letter case are the same: they share a name on a case-insensitive file system.
    """
    rows: dict[str, list[int]] = {}
    spellings: dict[str, str] = {}
    first_rows: dict[tuple[str, Hashable], int] = {}
    for row, cell in enumerate(table.get_column(column)):
        if cell == "no_filename":  # ABIDE's placeholder for a subject without files
            continue
        try:
            name = parse_participant_id(cell)
        except InputError as error:
            message = str(error) if cell else "the row has no id. Add it, or remove the row."
            diagnostics.add_problem(message, f"{table.path}, line {table.lines[row]}")
            continue
        if (first_row := first_rows.setdefault((name.casefold(), row_keys and row_keys[row]), row)) == row:
            rows.setdefault(spellings.setdefault(name.casefold(), name), []).append(row)
        else:
            diagnostics.add_problem(
                f"{table.path}: lines {table.lines[first_row]} and {table.lines[row]} are both {name}. "
                "Give each subject one row and an id of its own. Repeated scans need "
                f"{'different sessions, or ' if row_keys else ''}an id for each row and a column animal."
            )
    return rows


def get_descriptive_columns(config: Config) -> list[str]:
    """Return the group, design and covariate columns that `config` names, the group column first."""
    return [
        config.groups.column,
        *list_design_columns(config),
        *config.classification.covariates,
        *config.dag.covariates,
    ]


def list_design_columns(config: Config) -> list[str]:
    design = config.design
    return [
        *(list_formula_variables(design.formula) if design.formula else ()),
        *(() if design.covariates == "auto" else design.covariates),
        *filter(None, (design.subject, design.cluster)),
    ]


def find_region_columns(table: TextTable, ignore: Iterable[str], diagnostics: Diagnostics) -> list[int]:
    """Return the numeric columns of a betas table that are neither subject attributes nor summaries."""
    excluded_keys = {"", "unnamed0", "index", *map(normalize_key, ignore)}
    excluded_keys |= {normalize_key(name) for names in COVARIATE_ALIASES.values() for name in names}
    label_keys, id_column = set(map(normalize_key, (*ID_NAMES, *GROUP_NAMES))), find_id_columns(table)[0]
    columns = [
        column
        for column, key in enumerate(map(normalize_key, table.header))
        if column != id_column
        and key not in excluded_keys
        and any(row[column] for row in table.rows)
        and not table.is_text_column(column)
        if key not in label_keys or _has_fractions(table, column)
    ]
    count_columns = {column for column in columns if _is_count_column(table, column)}
    excluded_columns = count_columns if 2 * len(count_columns) < len(columns) else set()  # such as IQ or cage
    excluded_columns |= {column for column in columns if normalize_key(table.header[column]) in SUMMARY_NAMES}
    if excluded_columns:
        names = format_list(table.header[column] for column in sorted(excluded_columns))
        diagnostics.add_note(f"These columns hold whole numbers or summaries, and are not regions: {names}.")
    return [column for column in columns if column not in excluded_columns]


def _has_fractions(table: TextTable, column: int) -> bool:
    return any(_FRACTION.search(row[column]) and is_number(row[column]) for row in table.rows)


def _is_count_column(table: TextTable, column: int) -> bool:
    if _has_fractions(table, column):
        return False
    numbers = list(filter(is_number, table.get_column(column)))
    return len(numbers) >= MIN_INTEGER_COUNT and len(set(numbers)) > 1
