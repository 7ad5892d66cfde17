"""Find the raw BIDS study of a derivative, and take each run's events and timing from it."""

from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from boldgraph.io.nifti_header import IMAGE_FORMATS, read_header
from boldgraph.study.layouts.runs import DERIVATIVE_ENTITIES, RUN_SUFFIXES, LayoutContext
from boldgraph.study.layouts.tree import BidsFile, StudyTree, get_entity_key
from boldgraph.study.model import Scan

RAW_DIRECTORIES = ("rawbids", "rawdata", "sourcedata/raw", "sourcedata/rawdata", "sourcedata/rawbids")

_TIMING_KEYS = (
    "RepetitionTime",
    "DelayTime",
    "VolumeTiming",
    "AcquisitionDuration",
    "FrameAcquisitionDuration",
    "StartTime",
)


def find_raw_study(tree: StudyTree) -> StudyTree | None:
    """Return the BIDS study that `tree` derives from; it has the events and participants.

    The first with subjects is used of: the parent of `derivatives`, the `RAW_DIRECTORIES` in that parent or
    in `tree`, and the local path in `DatasetLinks.raw`.
    """
    parents = [directory.parent for directory in tree.root.parents[:2] if directory.name == "derivatives"][:1]
    candidates = [*parents, *(root / name for root in (*parents, tree.root) for name in RAW_DIRECTORIES)]
    roots = (root for root in (*candidates, *_list_linked_roots(tree)) if any(root.glob("sub-*/")))
    root = next(roots, parents[0] if parents else None)
    return StudyTree(root, tree.diagnostics) if root else None


def _list_linked_roots(tree: StudyTree) -> list[Path]:
    description = next((file for file in tree.list_files() if file.name == "dataset_description.json"), None)
    links = tree.read_optional_json(description).get("DatasetLinks") if description else None
    link = links.get("raw") if isinstance(links, dict) else None
    if not isinstance(link, str) or not link:
        return []
    return [(tree.root / (unquote(urlsplit(link).path) if link.startswith("file:") else link)).resolve()]


def build_derivative_scan(
    context: LayoutContext,
    raw_tree: StudyTree | None,
    files: list[BidsFile],
    sidecar: dict[str, Any],
    confounds: Path | None,
) -> Scan:
    """Build a preprocessed scan from `files` and their `sidecar`; `raw_tree` supplies what they lack."""
    file, dropped_volumes, errors = files[0], 0, []
    events = context.tree.find_table(file, "events")
    if raw_tree is not None:
        session = f"/ses-{file.entities['ses']}" if "ses" in file.entities else ""
        directory = f"sub-{file.entities['sub']}{session}/func"
        source = replace(file, directory=directory if (raw_tree.root / directory).is_dir() else "")
        if events is None and (events := raw_tree.find_table(source, "events")):
            dropped_volumes = _count_dropped_volumes(context, raw_tree, source, files)
        raw_sidecar = raw_tree.get_metadata(source, "bold") or raw_tree.get_metadata(source, "cbv")
        errors = raw_tree.list_sidecar_errors(source)
        sidecar = {key: raw_sidecar.get(key) for key in _TIMING_KEYS} | sidecar
    timing = {key: sidecar.get(key) for key in _TIMING_KEYS}
    return context.build_scan(
        files, timing, events=events, confounds=confounds, dropped_volumes=dropped_volumes, errors=errors
    )


def _count_dropped_volumes(
    context: LayoutContext, raw_tree: StudyTree, source: BidsFile, files: list[BidsFile]
) -> int:
    """Return how many more volumes the raw run of `source` has than `files`; 0 if either is unreadable."""
    key = get_entity_key(source.entities, without=DERIVATIVE_ENTITIES)
    raw_headers = (
        read_header(raw_tree.get_path(file))
        for file in raw_tree.list_files(source.directory)
        if file.suffix in RUN_SUFFIXES
        and file.extension in IMAGE_FORMATS
        and get_entity_key(file.entities, without=DERIVATIVE_ENTITIES) == key
    )
    raw_header, header = next(raw_headers, None), read_header(context.tree.get_path(files[0]))
    if not raw_header or not header or (count := raw_header.volumes - header.volumes * len(files)) <= 0:
        return 0
    context.diagnostics.add_note(
        "Where a preprocessed run is shorter than its raw run, the missing volumes are taken to be dummy "
        "scans, and the raw study's events are shifted by them. Events beside the images are not shifted."
    )
    return count
