"""Shared by all layouts: select files by their entities, and build and name scans."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from boldgraph.common.diagnostics import Diagnostics
from boldgraph.common.formatting import format_list
from boldgraph.common.text import count_common_prefix, normalize_key
from boldgraph.config.models import Config
from boldgraph.config.types import Entry
from boldgraph.study.ids import normalize_participant_id, parse_participant_id, strip_subject_prefix
from boldgraph.study.layouts.sidecars import get_sparse_acquisition_time, normalize_sidecar
from boldgraph.study.layouts.tree import ENTITIES, BidsFile, StudyTree, get_entity_key, is_same_entity_label
from boldgraph.study.model import Scan

RUN_SUFFIXES = ("bold", "cbv")
# These name a pipeline's options: fMRIPrep's and XCP-D's, HALFpipe's, and C-PAC's.
VERSION_ENTITIES = ("hash", "feature", "reg")
# All scans of a study must have the same label for these.
STUDY_WIDE_ENTITIES = ("task", "space", "seg", "atlas", *VERSION_ENTITIES)
# Files that differ only in these are variants of one acquisition.
VARIANT_ENTITIES = ("echo", "rec", "res", "den", "cohort", "desc", "stat", "part")
DERIVATIVE_ENTITIES = (*STUDY_WIDE_ENTITIES[1:], *(key for key in VARIANT_ENTITIES if key != "rec"))
METADATA_KEYS = (
    *("RepetitionTime", "StartTime", "SliceTiming", "SliceEncodingDirection"),
    *("PhaseEncodingDirection", "TotalReadoutTime"),
)

_ENTITY_ABBREVIATIONS = {"session": "ses", "acquisition": "acq", "direction": "dir", "resolution": "res"}
_ABSENT_LABELS = {"res": "native", "rec": "none", "desc": "none", "hash": "none"}
_UNSAFE = re.compile(r"[^\w+]+|_")


@dataclass(frozen=True)
class LayoutMatch:
    """A detected layout with its scans."""

    entry: Entry
    layout: str  # for display, such as raw BIDS or fMRIPrep
    scans: list[Scan]
    table: Path | None = None  # of betas, in place of scans


@dataclass(frozen=True)
class LayoutContext:
    """The inputs of a layout detector."""

    tree: StudyTree
    config: Config
    diagnostics: Diagnostics
    table_ids: Collection[str] = field(default_factory=set)  # normalized ids of the participants table

    def select_files(self, files: list[BidsFile]) -> list[BidsFile]:
        """Filter `files` by `task`, `space` and `select`; add a question for any remaining ambiguity."""
        selection = {
            _ENTITY_ABBREVIATIONS.get(normalize_key(key), normalize_key(key)): label
            for key, label in self.config.select.items()
        }
        selection |= {
            key: label for key, label in (("task", self.config.task), ("space", self.config.space)) if label
        }
        for key, label in selection.items():
            label = label.removeprefix(f"{key}-")
            if selected := [
                file for file in files if is_same_entity_label(key, _get_label(file, key), label)
            ]:
                files = selected
            elif labels := _list_labels(files, key):
                self.diagnostics.add_problem(
                    f"No scan has {key}-{label}. "
                    f"Set {_get_setting_key(key)} to {format_list(labels, last='or')}."
                )
            elif key not in STUDY_WIDE_ENTITIES:
                self.diagnostics.add_problem(
                    f"No scan has `{key}-` in its name. Remove {_get_setting_key(key)}."
                )
        for key in (*STUDY_WIDE_ENTITIES, *VARIANT_ENTITIES):
            if len(labels := _list_labels(files, key)) > 1 and (
                key in STUDY_WIDE_ENTITIES or _has_variants(files, key)
            ):
                message = (
                    f"The scans come with {key}-{format_list(labels, 20)}. "
                    f"Choose one with {_get_setting_key(key)}."
                )
                self.diagnostics.add_question(_get_setting_key(key), labels, message)
                files = [
                    file for file in files if is_same_entity_label(key, _get_label(file, key), labels[0])
                ]
        requested_ids = {
            normalize_participant_id(parse_participant_id(name)) for name in self.config.participants
        }
        # A DataLad study may hold only the content of the subjects that are to be run.
        return [
            file
            for file in files
            if not (file.is_dangling and requested_ids)
            or normalize_participant_id(f"sub-{file.entities.get('sub')}") in requested_ids
        ]

    def build_scan(
        self, files: list[BidsFile], metadata: dict[str, Any], errors: Iterable[str] = (), **scan_fields: Any
    ) -> Scan:
        """Build the scan that consists of `files`, named by the entities of the first."""
        name, participant, directory = build_scan_names(files[0])
        metadata = normalize_sidecar(metadata, self.diagnostics)
        scan_metadata = {key: metadata[key] for key in METADATA_KEYS if key in metadata}
        errors = [*self.tree.list_sidecar_errors(files[0]), *errors]
        if "VolumeTiming" in metadata and "RepetitionTime" not in metadata:
            errors.append("its sidecar's VolumeTiming is not evenly spaced, as the models require.")
        return Scan(
            name,
            participant,
            directory,
            tuple(map(self.tree.require_file, files)),
            scan_metadata,
            acquisition_time=get_sparse_acquisition_time(metadata),
            errors=errors,
            **scan_fields,
        )

    def extract_ids(self, stems: Iterable[str]) -> dict[str, str]:
        """Map each of `stems` to its id, without the tokens that all stems share and the table's ids lack.

        For example, `ROISignals_rat1` and `NYU_0050952_rois_aal` give `rat1` and `NYU_0050952`.
        """
        tokens_by_stem = {stem: stem.split("_") for stem in stems}

        def strip_tokens(start: int, end: int) -> dict[str, str]:
            return {stem: "_".join(parts[start : len(parts) - end]) for stem, parts in tokens_by_stem.items()}

        starts = range(count_common_prefix(*(parts[:-1] for parts in tokens_by_stem.values())) + 1)
        ends = range(count_common_prefix(*(parts[:0:-1] for parts in tokens_by_stem.values())) + 1)
        return max(
            (strip_tokens(start, end) for start in starts for end in ends),
            key=lambda labels: self.count_table_matches(labels.values()),
        )

    def count_table_matches(self, labels: Iterable[str]) -> int:
        """Count the `labels` that match an id of the participants table."""
        return sum(
            normalize_participant_id(f"sub-{strip_subject_prefix(label)}") in self.table_ids
            for label in labels
        )


def build_scan_names(file: BidsFile) -> tuple[str, str, str]:
    """Return the scan name, the participant id and the relative output directory for `file`."""
    participant = parse_participant_id(file.entities["sub"])
    pairs = {
        key: f"{key}-{_UNSAFE.sub('', label)[:40]}"
        for key in (*ENTITIES[1:], *file.entities)
        if (label := file.entities.get(key))
        and key not in ("sub", *STUDY_WIDE_ENTITIES[1:], *VARIANT_ENTITIES)
    }
    directory = f"{participant}/{pairs['ses']}" if "ses" in pairs else participant
    return "_".join([participant, *pairs.values()]), participant, directory


def add_directory_entities(tree: StudyTree, file: BidsFile) -> BidsFile:
    """Return `file` with the `sub` and `ses` entities of its BIDS directories."""
    subject, session = [*file.directory.split("/"), ""][:2]
    directory_entities = {"sub": subject[4:]} | (
        {"ses": session[4:]} if session[:4].lower() == "ses-" else {}
    )
    for key, label in directory_entities.items():
        if key in file.entities and normalize_participant_id(
            f"sub-{file.entities[key]}"
        ) != normalize_participant_id(f"sub-{label}"):
            tree.diagnostics.add_problem(
                "its name and its directory give different subjects or sessions. Rename or move it.",
                tree.get_path(file),
            )
    if directory_entities.items() <= file.entities.items():
        return file
    return replace(file, entities=directory_entities | file.entities | {"sub": directory_entities["sub"]})


def is_same_version(companion: BidsFile, file: BidsFile) -> bool:
    """Return whether `companion`, such as a confounds table, is from the pipeline version of `file`."""
    return all(companion.entities.get(key) in (None, file.entities.get(key)) for key in VERSION_ENTITIES)


def sort_naturally(files: Iterable[BidsFile]) -> list[BidsFile]:
    """Sort `files` with numbers in numeric order: `vol2` before `vol10`."""
    return sorted(files, key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(20), file.stem))


def _get_setting_key(key: str) -> str:
    return key if key in ("task", "space") else f"select.{key}"


def _get_label(file: BidsFile, key: str) -> str | None:
    """Return the label of entity `key`. A file that lacks a variant's entity can be selected too."""
    return file.entities.get(key, _ABSENT_LABELS.get(key))


def _list_labels(files: list[BidsFile], key: str) -> list[str]:
    labels: list[str] = []
    if not any(key in file.entities for file in files):
        return labels
    for label in sorted({label for file in files if (label := _get_label(file, key))})[:100]:
        if not any(is_same_entity_label(key, label, other) for other in labels):
            labels.append(label)
    return labels


def _has_variants(files: list[BidsFile], key: str) -> bool:
    """Return whether any acquisition in `files` has several labels for entity `key`."""
    labels_by_scan = defaultdict(set)
    for file in files:
        labels_by_scan[get_entity_key(file.entities, without=VARIANT_ENTITIES)].add(file.entities.get(key))
    return any(len(labels) > 1 for labels in labels_by_scan.values())
