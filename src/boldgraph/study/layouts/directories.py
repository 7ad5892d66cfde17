"""Plain directories: `timeseries/`, `connectivity/` or `contrasts/` with a file per scan, or one table."""

import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from boldgraph.common.formatting import format_list
from boldgraph.io.files import TABLE_FORMATS
from boldgraph.io.nifti_header import IMAGE_FORMATS
from boldgraph.io.tables.table import read_text_table
from boldgraph.study.ids import ID_NAMES, parse_participant_id
from boldgraph.study.layouts.runs import STUDY_WIDE_ENTITIES, VARIANT_ENTITIES, LayoutContext, LayoutMatch
from boldgraph.study.layouts.tree import ENTITIES, BidsFile, StudyTree, get_entity_key, parse_file_name
from boldgraph.study.model import Scan
from boldgraph.study.readers.subject_table import find_id_columns

SERIES_FORMATS = (*TABLE_FORMATS, ".npy", ".mat")
RESERVED_STEMS = ("participants", "readme", "scans", "events", "labels", "timeseries", "bold")

_FIRST_ENTITY = re.compile(
    f"_(?:{'|'.join((*ENTITIES[1:], *STUDY_WIDE_ENTITIES, *VARIANT_ENTITIES))})-", re.IGNORECASE
)
_COMPANION = re.compile(r"(?:_desc-confounds_\w+|_(confounds|events))$", re.IGNORECASE)


def find_series(context: LayoutContext) -> LayoutMatch | None:
    tree = context.tree
    if (directory := tree.find_subdirectory("", "timeseries")) is None:
        stacked = [
            f for f in tree.list_files() if f.stem.lower() == "timeseries" and f.extension in TABLE_FORMATS
        ]
        return _read_stacked_series(context, stacked[0]) if stacked else None
    files = _list_subject_files(context, directory, SERIES_FORMATS)
    companions = {role: _index_companions(context, files, role) for role in ("confounds", "events")}
    sidecars = {file.stem: file for file in tree.list_files(directory) if file.extension == ".json"}
    scans = []
    for file in context.select_files(
        _assign_entities(context, [f for f in files if not _COMPANION.search(f.stem)])
    ):
        file_sidecar = tree.read_sidecar(sidecars[file.stem]) if file.stem in sidecars else {}
        metadata = tree.get_metadata(file, "bold") | tree.get_metadata(file, "timeseries") | file_sidecar
        key = get_entity_key(file.entities, without=VARIANT_ENTITIES)
        scan = context.build_scan(
            [file],
            {"RepetitionTime": metadata.get("RepetitionTime")},
            confounds=companions["confounds"].get(key),
            events=companions["events"].get(key) or tree.find_table(file, "events"),
        )
        if file.extension == ".mat" and context.config.series.variable:
            scan.metadata["Part"] = context.config.series.variable
        scans.append(scan)
    return LayoutMatch("series", "region series", scans)


def find_matrices(context: LayoutContext) -> LayoutMatch | None:
    if (directory := context.tree.find_subdirectory("", "connectivity")) is None:
        return None
    files = _assign_entities(context, _list_subject_files(context, directory, SERIES_FORMATS))
    scans = []
    for file in context.select_files(files):
        scans.append(context.build_scan([file], {}))
        if file.extension == ".mat" and context.config.series.variable:
            scans[-1].metadata["Part"] = context.config.series.variable
    return LayoutMatch("matrices", "connectivity matrices", scans)


def find_contrasts(context: LayoutContext) -> LayoutMatch | None:
    if (directory := context.tree.find_subdirectory("", "contrasts")) is None:
        return None
    files = context.select_files(
        _assign_entities(context, _list_subject_files(context, directory, IMAGE_FORMATS))
    )
    return LayoutMatch("contrasts", "contrast images", [context.build_scan([file], {}) for file in files])


def find_betas(context: LayoutContext) -> LayoutMatch | None:
    """Detect a directory with no scans and exactly one table other than the participants table."""
    tables = list_data_tables(context.tree)
    is_only_table = len(tables) == 1 and not context.tree.list_subjects()
    return build_betas_match(context.tree.require_file(tables[0])) if is_only_table else None


def build_betas_match(table: Path) -> LayoutMatch:
    return LayoutMatch("betas", "a table of betas", [], table)


def list_data_tables(tree: StudyTree) -> list[BidsFile]:
    return [
        f for f in tree.list_files() if f.extension in TABLE_FORMATS and f.stem.lower() not in RESERVED_STEMS
    ]


def _list_subject_files(context: LayoutContext, directory: str, formats: Collection[str]) -> list[BidsFile]:
    files = [file for file in context.tree.list_files(directory) if file.stem.lower() not in RESERVED_STEMS]
    if not (readable := [file for file in files if file.extension in formats]):
        context.diagnostics.add_problem(
            f"{context.tree.root / directory} has no {format_list(formats, last='or')} file. "
            "Put a file for each subject there, named by its id."
        )
    return readable


def _assign_entities(context: LayoutContext, files: list[BidsFile]) -> list[BidsFile]:
    """Return `files` with their entities; the text before the first BIDS entity is the id."""
    id_prefixes = [_FIRST_ENTITY.split(file.stem, maxsplit=1)[0] for file in files]
    labels = context.extract_ids(id_prefixes)
    return [
        replace(
            file,
            entities=parse_file_name(f"{file.stem[len(id_prefix) :]}.tsv").entities
            | {"sub": labels[id_prefix]},
        )
        for file, id_prefix in zip(files, id_prefixes, strict=True)
    ]


def _index_companions(
    context: LayoutContext, series_files: list[BidsFile], role: str
) -> dict[frozenset[tuple[str, str]], Path]:
    """Index by entities each `<name>_<role>.tsv` in `series_files` and each `<role>/<name>.tsv`."""
    tree = context.tree
    files = [
        f
        for f in series_files
        if (suffix_match := _COMPANION.search(f.stem)) and (suffix_match[1] or "confounds").lower() == role
    ]
    if directory := tree.find_subdirectory("", role):
        files += [file for file in tree.list_files(directory) if file.extension in (*TABLE_FORMATS, ".par")]
    stripped_files = [replace(file, stem=_COMPANION.sub("", file.stem).removeprefix("rp_")) for file in files]
    return {
        get_entity_key(file.entities, without=VARIANT_ENTITIES): tree.require_file(file)
        for file in _assign_entities(context, stripped_files)
    }


def _read_stacked_series(context: LayoutContext, file: BidsFile) -> LayoutMatch:
    """Build one scan for each id in `file`, a table with the series of all subjects."""
    tree = context.tree
    table = read_text_table(tree.require_file(file), ID_NAMES)
    metadata = tree.get_metadata(file, "bold") | tree.get_metadata(file, "timeseries")
    events = tree.find_table(file, "events")
    scans: list[Scan] = []
    for cell in dict.fromkeys(table.get_column(find_id_columns(table)[0])):
        with context.diagnostics.collect_errors():
            subject_file = replace(file, entities={"sub": parse_participant_id(cell)})
            scans.append(
                context.build_scan(
                    [subject_file], {"RepetitionTime": metadata.get("RepetitionTime")}, events=events
                )
            )
            scans[-1].metadata["Part"] = cell
    return LayoutMatch("series", "stacked region series", scans)
