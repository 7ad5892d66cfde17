"""Join the participants table with the subjects who have data."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from copy import replace
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean

from boldgraph.common.diagnostics import Diagnostics
from boldgraph.common.formatting import format_list
from boldgraph.common.text import canonicalize_labels, normalize_key
from boldgraph.config.models import Config
from boldgraph.errors import InputError
from boldgraph.io.files import SPREADSHEET_FORMATS, read_json, split_name
from boldgraph.io.tables.table import TextTable
from boldgraph.stats.columns import COLUMN_ALIASES
from boldgraph.study.covariates import read_covariates
from boldgraph.study.groups import (
    CONTROL_NAMES,
    GROUP_NAMES,
    GROUP_TERM,
    extract_groups_from_ids,
    find_group_column,
    find_group_variable,
    get_code_labels,
    order_groups,
)
from boldgraph.study.ids import ID_NAMES, match_ids
from boldgraph.study.model import Participant, Scan
from boldgraph.study.readers.subject_table import find_id_columns, get_valid_ids, group_rows_by_id
from boldgraph.study.scan_tables import (
    FILE_NAMES,
    MatchedTable,
    Observation,
    add_ids_from_files,
    build_observation,
    match_rows,
    match_scan_table,
    read_row_entities,
)
from boldgraph.study.variables import Values, VariableSources, collect_values


@dataclass(frozen=True)
class ParticipantTable:
    participants: tuple[Participant, ...]
    groups: tuple[str, ...] = ()  # `levels`, if each participant has one and the design tests them
    group_column: str | None = None  # None if no table has groups
    repetition_times: dict[str, float] = field(default_factory=dict)  # seconds, by scan
    sources: VariableSources = field(default_factory=VariableSources)
    ids_without_data: frozenset[str] = frozenset()
    scan_groups: Values = field(default_factory=dict)
    levels: tuple[str, ...] = ()  # the groups that are compared, the control first


def find_participants_table(root: Path) -> Path | None:
    """Return `participants.tsv`, or the only file of that stem in another format or letter case."""
    candidates = [
        path
        for path in sorted(root.glob("[Pp][Aa][Rr][Tt]*"))
        if split_name(path.name.lower()) in {("participants", extension) for extension in SPREADSHEET_FORMATS}
    ]
    if len(candidates) > 1:
        raise InputError(
            f"{root} has {format_list(path.name for path in candidates)}. "
            "Keep one, or name it with groups.table."
        )
    return candidates[0] if candidates else None


def join_participants(
    table: TextTable | None,
    scanned_ids: Collection[str] | None,
    config: Config,
    diagnostics: Diagnostics,
    scans: Sequence[Scan] = (),
    scan_tables: Sequence[TextTable] = (),
) -> ParticipantTable:
    """Join the rows of `table` with `scanned_ids`, which is None if the table itself holds the data.

    `scan_tables` are the sessions and scans tables that describe `scans`, in rising precedence.
    """
    observations = list(map(build_observation, scans))
    rows: dict[str, list[int]] = {}
    if table is not None:
        table = add_ids_from_files(table, observations)
        rows = _index_rows_by_id(table, scanned_ids, observations, diagnostics)
    ids = sorted({*rows, *(scanned_ids or ())})
    ids_with_scans = {scan.participant for scan in scans}
    observations += [Observation(name, name) for name in ids if name not in ids_with_scans]
    primary = None if table is None else _match_participants_table(table, rows, observations)
    matched_tables = [match_scan_table(other, observations) for other in scan_tables]
    sources = VariableSources(observations, [primary, *matched_tables] if primary else matched_tables)
    ids_without_data = frozenset(() if scanned_ids is None else rows.keys() - set(scanned_ids))

    group_column, scan_groups, codes = _read_groups(sources, list(rows), config, diagnostics)
    memberships = collect_values(scan_groups, {each.name: each.participant for each in observations})
    counts = Counter(
        group for name, groups in memberships.items() if name not in ids_without_data for group in groups
    )
    config = replace(config, groups=replace(config.groups, column=group_column or config.groups.column))
    is_tested = find_group_variable(config) is not None
    groups_by_id = {name: min(groups) for name, groups in memberships.items() if len(groups) == 1}
    has_groups = is_tested and len(groups_by_id) == len(memberships)
    levels: tuple[str, ...] = ()
    if counts and (is_tested or config.groups.compare):
        requires_control = has_groups and bool(config.analyses) and config.level == "group"
        levels = order_groups(counts, codes, config.groups, requires_control, diagnostics)
    covariates = _read_participant_covariates(primary, observations, config, diagnostics) if primary else {}

    def get_exclusion_reason(name: str) -> str | None:
        groups = memberships.get(name, set())
        if not levels or not groups.isdisjoint(levels) or (groups and groups.isdisjoint(counts)):
            return None
        if groups:
            return f"Its group {format_list(sorted(groups))} is not compared."
        return f"It has no {'group' if name in rows else 'row'} in the participants table."

    return ParticipantTable(
        tuple(
            Participant(name, groups_by_id.get(name), covariates.get(name, {}), get_exclusion_reason(name))
            for name in ids
        ),
        levels if has_groups else (),
        group_column,
        _read_repetition_times(primary, observations, diagnostics) if primary and scans else {},
        sources,
        ids_without_data,
        scan_groups,
        levels,
    )


def _match_participants_table(
    table: TextTable, rows: dict[str, list[int]], observations: Sequence[Observation]
) -> MatchedTable:
    """A table with one row for each participant describes all scans, whatever session it names."""
    if any(len(indices) > 1 for indices in rows.values()):
        return match_rows(table, rows, observations)
    return MatchedTable(table, {each.name: rows.get(each.participant, []) for each in observations}, rows)


def _read_participant_covariates(
    source: MatchedTable, observations: Sequence[Observation], config: Config, diagnostics: Diagnostics
) -> dict[str, dict[str, str]]:
    """Return each participant's covariates: over several rows, the mean age or motion, or the first value."""
    row_values = read_covariates(source.table, _get_requested_covariates(config), diagnostics)
    scanned_rows = defaultdict(set)
    for observation in observations:
        scanned_rows[observation.participant].update(source.rows[observation.name])
    covariates = {}
    for participant, all_rows in source.participant_rows.items():
        records = [row_values[row] for row in sorted(scanned_rows[participant] or all_rows)]
        covariates[participant] = {name: value for row in reversed(records) for name, value in row.items()}
        for name in ("age", "motion"):
            if len(values := [float(row[name]) for row in records if name in row]) > 1:
                covariates[participant][name] = f"{fmean(values):.12g}"
    return covariates


def _read_repetition_times(
    source: MatchedTable, observations: Sequence[Observation], diagnostics: Diagnostics
) -> dict[str, float]:
    if (column := source.table.find_column(COLUMN_ALIASES["repetition_time"])) is not None:
        with diagnostics.collect_errors():
            cells = [
                "" if math.isnan(value) else repr(value) for (value,) in source.table.parse_numbers([column])
            ]
            return {scan: float(text) for scan, text in source.select_values(cells, observations).items()}
    return {}


def _get_requested_covariates(config: Config) -> list[str]:
    analyses = [name for name in config.analyses if name != "statistics"]
    names = [name for analysis in analyses for name in getattr(config, analysis).covariates]
    uses_site = config.classification.harmonise or config.classification.leave_one_site_out
    return [*names, "site"] if uses_site and "classification" in config.analyses else names


def _index_rows_by_id(
    table: TextTable,
    scanned_ids: Collection[str] | None,
    observations: Sequence[Observation],
    diagnostics: Diagnostics,
) -> dict[str, list[int]]:
    """Return each participant's row indices: several if the rows are its sessions or scans."""
    columns = find_id_columns(table)
    if scanned_ids and len(columns) > 1:
        columns.sort(key=lambda column: -len(match_ids(set(get_valid_ids(table, column)), scanned_ids)))
    row_keys = None
    if observations and len(set(cells := table.get_column(columns[0]))) < len(cells):
        all_rows = group_rows_by_id(table, columns[0], Diagnostics(), range(len(table.rows)))
        file_column = table.find_column(FILE_NAMES)
        row_keys = [
            (None if file_column is None else row[file_column], *entities.items())
            for row, entities in zip(
                table.rows, read_row_entities(table, all_rows, observations), strict=True
            )
        ]
    rows = group_rows_by_id(table, columns[0], diagnostics, row_keys)
    if not scanned_ids:
        return rows
    matches = match_ids(rows, scanned_ids)
    if rows and not matches:
        diagnostics.add_problem(
            f"No id in {table.path} ({format_list(rows, 3)}) matches a scan "
            f"({format_list(sorted(scanned_ids), 3)}). "
            "Spell the ids as the file names do."
        )
    if renamed_ids := [f"{name} as {other}" for name, other in matches.items() if name != other]:
        diagnostics.add_note(f"Ids are spelled as in the file names: {format_list(renamed_ids, 3)}.")
    return {matches.get(name, name): indices for name, indices in rows.items()}


def _read_groups(
    sources: VariableSources, table_ids: list[str], config: Config, diagnostics: Diagnostics
) -> tuple[str | None, Values, dict[str, str]]:
    """Return the group column's name, each observation's group, and the labels that replaced codes."""
    name = config.groups.column
    if name == ID_NAMES[0] and table_ids:
        groups = dict(zip(table_ids, extract_groups_from_ids(table_ids), strict=True))
        return name, {o.name: group for o in sources.observations if (group := groups.get(o.participant))}, {}
    if not sources.tables:
        return None, {}, {}
    # A formula without groups needs no choice among the columns that could hold them.
    is_needed = find_group_variable(config) is not None or bool(config.groups.compare) or name != GROUP_TERM
    column_name = _find_group_column_name(sources, name, diagnostics if is_needed else Diagnostics())
    if column_name is None:
        id_groups = set(extract_groups_from_ids(table_ids))
        if is_needed and len(id_groups) > 1 and not CONTROL_NAMES.isdisjoint(map(normalize_key, id_groups)):
            diagnostics.add_note(
                f"The table has no groups, but its ids start with {format_list(sorted(id_groups))}: "
                "set groups.column to participant_id to compare these."
            )
        return None, {}, {}
    codes: dict[str, str] = {}

    def parse_groups(table: TextTable, column: int) -> list[str]:
        labels, table_codes = _parse_group_labels(table, column, diagnostics)
        codes.update(table_codes)
        return [codes.get(label, label) for label in labels]

    return column_name, sources.read_columns(column_name, parse_groups), codes


def _find_group_column_name(sources: VariableSources, name: str, diagnostics: Diagnostics) -> str | None:
    """Search the first table as `find_group_column` does, and the later ones only for usual names."""
    first, *others = (source.table for source in sources.tables)
    for table in (first, *others):
        if (column := table.find_column([name])) is not None:
            return table.header[column]
    if (column := find_group_column(first, name, diagnostics)) is not None:
        return first.header[column]
    if name == GROUP_TERM and "groups.column" not in diagnostics.questions:
        for table in others:
            if (column := table.find_column([*GROUP_NAMES, "drug"])) is not None:
                diagnostics.add_note(f"The groups are taken from the column {table.header[column]}.")
                return table.header[column]
    return None


def _parse_group_labels(
    table: TextTable, column: int, diagnostics: Diagnostics
) -> tuple[list[str], dict[str, str]]:
    """Return each row's group, and the labels that the table's sidecar gives to numeric codes."""
    cells = table.get_column(column)
    if ambiguous_cells := [
        cell for cell in cells if cell.casefold() == "null" or (cell == "-" and "+" in cells)
    ]:
        diagnostics.add_problem(
            f"{table.path}: '{ambiguous_cells[0]}' in the column {table.header[column]} "
            "could be a group or a missing value. "
            "Give the group another name, or write n/a."
        )
    values = canonicalize_labels(cells)
    sidecar = table.path.with_name(f"{split_name(table.path.name)[0]}.json")
    has_codes = all(value[:1].isdigit() for value in values if value) and sidecar.is_file()
    codes = get_code_labels(values, read_json(sidecar), table.header[column]) if has_codes else {}
    return values, codes
