"""Find the sessions and scans tables, and match the rows of any table to the scans that they describe."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from boldgraph.common.diagnostics import Diagnostics
from boldgraph.common.text import is_missing, normalize_key, normalize_text
from boldgraph.errors import InputError
from boldgraph.io.files import TABLE_FORMATS, split_name
from boldgraph.io.tables.table import TextTable, read_text_table
from boldgraph.stats.columns import ENTITY_ALIASES
from boldgraph.study.ids import ID_NAMES, match_ids, parse_participant_id
from boldgraph.study.layouts.runs import STUDY_WIDE_ENTITIES, VARIANT_ENTITIES
from boldgraph.study.layouts.tree import StudyTree, parse_file_name
from boldgraph.study.model import Scan
from boldgraph.study.readers.subject_table import find_id_columns, get_valid_ids

FILE_NAMES = ("filename", "file", "scan", "scan_id", "scan_name")

_HEADER_NAMES = (*ID_NAMES, *FILE_NAMES, *ENTITY_ALIASES["ses"])
_IGNORED_ENTITIES = frozenset({"sub", *STUDY_WIDE_ENTITIES[1:], *VARIANT_ENTITIES})
# A BIDS scans table also lists these, with the entities of a functional run.
_OTHER_DATATYPES = ("anat/", "fmap/", "dwi/", "perf/", "beh/", "eeg/", "meg/", "pet/")
_OTHER_SUFFIXES = ("sbref", "physio", "stim", "events")


@dataclass(frozen=True)
class Observation:
    """A scan, or a participant who has none, such as a row of a table of betas."""

    name: str
    participant: str
    entities: dict[str, str] = field(default_factory=dict)  # without `sub`
    file_stem: str = ""


@dataclass(frozen=True)
class MatchedTable:
    """A table with the indices of the rows that describe each observation, by its name."""

    table: TextTable
    rows: dict[str, list[int]]
    participant_rows: Mapping[str, list[int]]

    @cached_property
    def has_repeated_rows(self) -> bool:
        return any(len(rows) > 1 for rows in self.participant_rows.values())

    def select_values(self, column: Sequence[str], observations: Sequence[Observation]) -> dict[str, str]:
        """Return each observation's value in `column`; it has none where its rows disagree.

        An observation without a row gets its participant's value if no participant has two values.
        """
        selected = {}
        for observation in observations:
            rows = self.rows[observation.name]
            values = [column[rows[0]]] if len(rows) == 1 else list({column[row] for row in rows} - {""})
            if len(values) == 1 and values[0]:
                selected[observation.name] = values[0]
        if self.has_repeated_rows and len(selected) < len(observations):
            known = {
                name: {column[row] for row in rows} - {""} for name, rows in self.participant_rows.items()
            }
            if all(len(distinct) < 2 for distinct in known.values()):
                return {
                    each.name: value for each in observations for value in known.get(each.participant, ())
                }
        return selected


def build_observation(scan: Scan) -> Observation:
    entities = parse_file_name(f"{scan.name[len(scan.participant) :]}.nii").entities
    return Observation(scan.name, scan.participant, entities, split_name(scan.files[0].name)[0].casefold())


def normalize_entity_label(key: str, label: str) -> str:
    """Return a key that is equal for `ses-01`, `01`, `1` and `1.0`, and "" for a missing `label`."""
    text = "" if is_missing(label) else normalize_text(label).removeprefix(f"{key}-").removesuffix(".0")
    return text.lstrip("0") or "0" if text.isdecimal() else "".join(filter(str.isalnum, text))


def read_scan_tables(trees: Sequence[StudyTree], diagnostics: Diagnostics) -> list[TextTable]:
    """Return the sessions tables and then the scans tables of `trees`, in rising precedence.

    The tables in the subjects' directories are concatenated, with a column `participant_id`.
    """
    tables: list[TextTable] = []
    for suffix in ("sessions", "scans"):
        for tree in reversed(trees):
            subjects = tree.list_subjects()
            for directory in ["", *sorted(set(tree.list_directories()) - set(subjects))]:
                if directory in ("", "timeseries", "connectivity", "contrasts"):
                    tables += _read_tables(tree, directory, suffix, diagnostics)
            if subject_tables := [
                (subject, table)
                for subject in subjects
                for session in tree.list_sessions(subject)
                for table in _read_tables(tree, session, suffix, diagnostics)
            ]:
                tables.append(_concatenate_tables(tree.root / "sub-*" / f"*_{suffix}.tsv", subject_tables))
    return tables


def _read_tables(
    tree: StudyTree, directory: str, suffix: str, diagnostics: Diagnostics
) -> Iterator[TextTable]:
    """Yield the tables with `suffix` in `directory`. These are optional, so an invalid one gets a note."""
    for file in tree.list_files(directory):
        if file.suffix == suffix and file.extension in TABLE_FORMATS:
            path = tree.get_path(file)
            try:
                yield read_text_table(path, _HEADER_NAMES)
            except InputError as error:
                diagnostics.add_note(f"A table is ignored: {str(error).replace(str(path), file.name)}")


def _concatenate_tables(path: Path, tables: list[tuple[str, TextTable]]) -> TextTable:
    """Concatenate the tables of (subject directory, table) by column name."""
    header = {normalize_key(ID_NAMES[0]): ID_NAMES[0]}
    records, lines = [], []
    for subject, table in tables:
        keys = list(map(normalize_key, table.header))
        header |= {key: name for key, name in zip(keys, table.header, strict=True) if key not in header}
        records += [dict(zip(keys, row, strict=True)) | {"participantid": subject} for row in table.rows]
        lines += table.lines
    rows = [[record.get(key, "") for key in header] for record in records]
    return TextTable(path, list(header.values()), rows, lines, tables[0][1].separator)


def add_ids_from_files(table: TextTable, observations: Sequence[Observation]) -> TextTable:
    """Give a table that names each scan's file, but not its id, the column `participant_id`."""
    if table.find_column(ID_NAMES[:1]) is not None or (column := table.find_column(FILE_NAMES)) is None:
        return table
    ids = {observation.file_stem: observation.participant for observation in observations}
    cells = [ids.get(_get_file_stem(cell), "") for cell in table.get_column(column)]
    participants = set(ids.values())
    id_columns = find_id_columns(table) if table.find_column(ID_NAMES) is not None else []
    id_counts = (len(match_ids(set(get_valid_ids(table, other)), participants)) for other in id_columns)
    if len(set(cells) - {""}) <= max(id_counts, default=0):
        return table
    rows = [[name or _get_file_stem(row[column]), *row] for name, row in zip(cells, table.rows, strict=True)]
    return replace(table, header=[ID_NAMES[0], *table.header], rows=rows)


def match_scan_table(table: TextTable, observations: Sequence[Observation]) -> MatchedTable:
    """Match a sessions or scans table. Without ids, each row applies to every participant."""
    table = add_ids_from_files(table, observations)
    participants = {observation.participant for observation in observations}
    participant_rows: dict[str, list[int]] = defaultdict(list)
    if table.find_column(ID_NAMES) is not None:
        column = max(
            find_id_columns(table),
            key=lambda column: len(match_ids(set(get_valid_ids(table, column)), participants)),
        )
        cells = table.get_column(column)
    elif (file_column := table.find_column(FILE_NAMES)) is not None:
        cells = [_parse_file_cell(cell).get("sub", "") for cell in table.get_column(file_column)]
    else:
        cells = []
        participant_rows |= {name: list(range(len(table.rows))) for name in participants}
    for row, cell in enumerate(cells):
        with suppress(InputError):
            participant_rows[parse_participant_id(cell)].append(row)
    matches = match_ids(participant_rows, participants)
    participant_rows = {matches.get(name, name): rows for name, rows in participant_rows.items()}
    return match_rows(table, participant_rows, observations)


def match_rows(
    table: TextTable, participant_rows: Mapping[str, list[int]], observations: Sequence[Observation]
) -> MatchedTable:
    """Match each observation to those of its participant's rows that name its file or its entities."""
    row_entities = read_row_entities(table, participant_rows, observations)
    file_column = table.find_column(FILE_NAMES)
    files = [] if file_column is None else table.get_column(file_column)
    rows = {}
    for observation in observations:
        candidates = participant_rows.get(observation.participant, [])
        labels = _normalize_entities(observation.entities)
        names = (observation.file_stem, observation.name.casefold())
        rows[observation.name] = [
            row for row in candidates if files and _get_file_stem(files[row]) in names
        ] or [
            row
            for row in candidates
            if all(labels.get(key, label) == label for key, label in row_entities[row].items())
            if not (files and _is_other_file(files[row], labels))
        ]
    return MatchedTable(table, rows, participant_rows)


def read_row_entities(
    table: TextTable, participant_rows: Mapping[str, list[int]], observations: Sequence[Observation]
) -> list[dict[str, str]]:
    """Return the normalized entities that each row's columns give.

    An entity without a column of its name uses a column that holds its labels, as `timepoint` may for `ses`.
    """
    labels: dict[str, set[str]] = defaultdict(set)
    for observation in observations:
        for key, label in _normalize_entities(observation.entities).items():
            labels[key].add(label)
    columns = {
        key: column
        for key in dict.fromkeys([*ENTITY_ALIASES, *labels])
        if (column := table.find_column(ENTITY_ALIASES.get(key, [key]))) is not None
    }
    for key in labels:
        if key not in columns and table.find_column(FILE_NAMES) is None:
            for column in range(len(table.header)):
                cells = [normalize_entity_label(key, cell) for cell in table.get_column(column)]
                if (
                    column not in columns.values()
                    and labels[key] <= set(cells)
                    and any(len({cells[row] for row in rows}) > 1 for rows in participant_rows.values())
                ):
                    columns[key] = column
                    break
    return [_normalize_entities({key: row[column] for key, column in columns.items()}) for row in table.rows]


def _normalize_entities(entities: dict[str, str]) -> dict[str, str]:
    labels = {key: normalize_entity_label(key, label) for key, label in entities.items()}
    return {key: label for key, label in labels.items() if label and key not in _IGNORED_ENTITIES}


def _get_file_stem(cell: str) -> str:
    return split_name(cell.replace("\\", "/").rpartition("/")[2])[0].casefold()


def _parse_file_cell(cell: str) -> dict[str, str]:
    return parse_file_name(f"{_get_file_stem(cell)}.nii").entities


def _is_other_file(cell: str, labels: dict[str, str]) -> bool:
    """Return whether `cell` is the BIDS name of another file than the functional run with `labels`."""
    entities = _parse_file_cell(cell)
    return "sub" in entities and (
        _normalize_entities(entities) != labels
        or any(datatype in cell for datatype in _OTHER_DATATYPES)
        or _get_file_stem(cell).endswith(_OTHER_SUFFIXES)
    )
