"""Raw BIDS: sessions, runs, inherited sidecars and events, anatomical images and field maps."""

import re
from collections import defaultdict
from dataclasses import replace
from typing import Literal

from boldgraph.errors import ScanError
from boldgraph.io.nifti_header import IMAGE_FORMATS, read_header
from boldgraph.study.layouts.fieldmaps import compute_readout_time, find_field_map, list_reversed_runs
from boldgraph.study.layouts.runs import (
    RUN_SUFFIXES,
    LayoutContext,
    LayoutMatch,
    add_directory_entities,
    build_scan_names,
    sort_naturally,
)
from boldgraph.study.layouts.sidecars import normalize_sidecar
from boldgraph.study.layouts.tree import BidsFile, is_same_entity_label, parse_file_name
from boldgraph.study.model import Anatomy

MIN_VOLUME_COUNT = 5  # fewer numbered images are not taken for a run

_NUMBERED = re.compile(r"(.*?)[-_.]?(?:vol)?\d+", re.IGNORECASE)


def find_raw_bids(context: LayoutContext) -> LayoutMatch | None:
    tree = context.tree
    runs = {
        (first.directory, first.name): (first, files)
        for subject in tree.list_subjects()
        for first, files in _find_runs(context, tree.list_subject_files(subject, "func"))
    }
    if not runs:
        return None
    if {first.suffix for first, _ in runs.values()} >= set(RUN_SUFFIXES):
        runs = {key: run for key, run in runs.items() if run[0].suffix != "cbv"}
        context.diagnostics.add_note("The study has _bold and _cbv runs; only the _bold runs are analysed.")
    elif any(first.suffix == "cbv" for first, _ in runs.values()):
        context.diagnostics.add_note(
            "The runs are CBV-weighted. With an iron oxide agent, a rise in blood volume is a negative beta."
        )
    scans = []
    for first in context.select_files([first for first, _ in runs.values()]):
        files = runs[first.directory, first.name][1]
        sidecar = tree.get_metadata(first, "cbv" if first.suffix == "cbv" else "bold")
        metadata = normalize_sidecar(sidecar, context.diagnostics)
        if (readout := compute_readout_time(metadata, tree.get_path(first))) is not None:
            metadata["TotalReadoutTime"] = readout
        field_map, errors = None, []
        try:
            field_map = (
                find_field_map(context, first, metadata) if context.config.realign.distortion else None
            )
        except ScanError as error:
            errors.append(str(error))
        scan = context.build_scan(
            [first, *files[1:]],
            metadata,
            errors,
            events=tree.find_table(first, "events"),
            anatomy=_find_anatomy(context, first) if context.config.registration.anatomy else None,
            field_map=field_map,
        )
        scans.append(scan)
    return LayoutMatch("raw", "raw BIDS", scans)


def is_magnitude(file: BidsFile) -> bool:
    """Return whether `file` is an image that is neither a phase image nor a derivative."""
    entities = file.entities
    is_raw_magnitude = (
        entities.get("part", "mag") == "mag" and "space" not in entities and entities.get("desc") != "preproc"
    )
    return file.extension in IMAGE_FORMATS and is_raw_magnitude


def _find_runs(context: LayoutContext, files: list[BidsFile]) -> list[tuple[BidsFile, list[BidsFile]]]:
    """Return each run as a file with its entities, and its files: one 4D image or numbered 3D images."""
    images = list(filter(is_magnitude, files))
    # SPM leaves `rsub-01_bold.nii` and the like beside the raw run.
    runs = [(file, [file]) for file in images if file.suffix in RUN_SUFFIXES and _is_unprefixed(file)]
    reversed_names = {other.name for run, _ in runs for other in list_reversed_runs(run, images)}
    runs = [run for run in runs if run[0].name not in reversed_names]
    numbered_series = defaultdict(list)
    # Numbered files beside SPM's motion table are not raw any more.
    realigned_directories = {file.directory for file in files if file.name.startswith("rp_")}
    for file in images if not runs else ():
        if file.directory not in realigned_directories and (numbered := _NUMBERED.fullmatch(file.stem)):
            numbered_series[file.directory, numbered[1]].append(file)
    for (directory, stem), volumes in numbered_series.items():
        ordered = sort_naturally(volumes)
        header = read_header(context.tree.get_path(ordered[0]))
        if len(ordered) >= MIN_VOLUME_COUNT and (header is None or header.volumes == 1):
            runs.append(
                (replace(ordered[0], entities=parse_file_name(f"{stem}.nii", directory).entities), ordered)
            )
    return [(add_directory_entities(context.tree, first), files) for first, files in runs]


def _is_unprefixed(file: BidsFile) -> bool:
    return not any(key != "sub" and key.endswith("sub") for key in file.entities)


def _find_anatomy(context: LayoutContext, run: BidsFile) -> Anatomy | None:
    """Return the anatomical image for `run`, preferring its session, then the species' usual contrast."""
    contrasts = ("t1w", "t2w") if context.config.species == "human" else ("t2w", "t1w")
    images = [
        add_directory_entities(context.tree, file)
        for file in context.tree.list_subject_files(run.directory.partition("/")[0], "anat")
        if file.suffix in contrasts and is_magnitude(file) and _is_unprefixed(file)
    ]
    if not images:
        return None

    def get_rank(file: BidsFile) -> tuple[bool, int]:
        is_same_session = is_same_entity_label("ses", file.entities.get("ses"), run.entities.get("ses"))
        return not is_same_session, contrasts.index(file.suffix)

    best = min(images, key=get_rank)
    if sum(get_rank(file) == get_rank(best) for file in images) > 1:
        context.diagnostics.add_note(
            "Where a subject has several anatomical images that fit a run, the first is used."
        )
    name, _, directory = build_scan_names(best)
    contrast: Literal["T1w", "T2w"] = "T1w" if best.suffix == "t1w" else "T2w"
    return Anatomy(f"{name}_{contrast}", directory, context.tree.require_file(best), contrast)
