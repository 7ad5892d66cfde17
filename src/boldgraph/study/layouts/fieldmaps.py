"""Find the field map of a BIDS run by B0FieldSource and B0FieldIdentifier, or else by IntendedFor."""

import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from boldgraph.errors import ScanError
from boldgraph.io.nifti_header import IMAGE_FORMATS, read_header
from boldgraph.study.layouts.runs import RUN_SUFFIXES, LayoutContext
from boldgraph.study.layouts.sidecars import DIRECTIONS, normalize_sidecar, parse_direction, parse_number
from boldgraph.study.layouts.tree import BidsFile, get_entity_key, is_same_entity_label, parse_file_name
from boldgraph.study.model import FieldMap

_REVERSED_TOKEN = re.compile(r"_rev[a-z]*(?=_(bold|cbv)$)", re.IGNORECASE)
_REMEDY = "Add that, or set realign.distortion to false."


def compute_readout_time(metadata: dict[str, Any], image: Path) -> float | None:
    """Return TotalReadoutTime in seconds, or compute it as EffectiveEchoSpacing * (ReconMatrixPE - 1).

    ReconMatrixPE defaults to the size of `image` along the phase-encoding axis: some converters omit it.
    """
    total, spacing, line_count = map(
        metadata.get, ("TotalReadoutTime", "EffectiveEchoSpacing", "ReconMatrixPE")
    )
    if isinstance(total, int | float):
        return total
    if not isinstance(spacing, int | float):
        return None
    direction = metadata.get("PhaseEncodingDirection")
    if line_count is None and direction in DIRECTIONS and (header := read_header(image)):
        line_count = header.shape["ijk".index(direction[0])]
    return spacing * (line_count - 1) if isinstance(line_count, int) else None


def list_reversed_runs(run: BidsFile, files: list[BidsFile]) -> list[BidsFile]:
    """Return the `files` named as `run` with a token such as `_revPE`, which is common outside BIDS."""
    return [file for file in files if _REVERSED_TOKEN.sub("", file.stem) == run.stem != file.stem]


def find_field_map(context: LayoutContext, run: BidsFile, metadata: dict[str, Any]) -> FieldMap | None:
    """Return the field map of `run`, or None. Raise ScanError if its sidecars do not suffice to apply it."""
    tree, subject = context.tree, run.directory.partition("/")[0]
    fmap_images = _filter_images(tree.list_subject_files(subject, "fmap"))
    linked: list[BidsFile] = []
    for source in _list_strings(metadata.get("B0FieldSource")):
        other_runs = [
            file for file in _filter_images(tree.list_subject_files(subject, "func")) if file.name != run.name
        ]
        linked = linked or [
            file
            for file in fmap_images + other_runs
            if source in _list_strings(tree.get_metadata(file).get("B0FieldIdentifier"))
        ]
    linked = linked or [file for file in fmap_images if _is_intended_for(tree.get_metadata(file), run)]
    linked = linked or _filter_images(list_reversed_runs(run, tree.list_files(run.directory)))
    if not linked:
        if fmap_images:
            context.diagnostics.add_note(
                "Some runs are not corrected for distortion: "
                "no field map names them in IntendedFor or B0FieldIdentifier."
            )
        return None
    # Labs reuse one identifier in every session.
    linked = [
        f for f in linked if is_same_entity_label("ses", f.entities.get("ses"), run.entities.get("ses"))
    ] or linked
    if metadata.get("PhaseEncodingDirection") not in DIRECTIONS:
        raise ScanError(
            f"it has a field map, but no PhaseEncodingDirection (i, j or k, or with -). {_REMEDY}"
        )
    measured = _build_measured_field_map(context, linked, fmap_images)
    if measured and "TotalReadoutTime" not in metadata:
        raise ScanError(f"it has a field map, but no TotalReadoutTime. {_REMEDY}")
    return measured or _build_pepolar_field_map(context, metadata["PhaseEncodingDirection"], linked)


def _filter_images(files: list[BidsFile]) -> list[BidsFile]:
    return [
        file
        for file in files
        if file.extension in IMAGE_FORMATS and file.entities.get("part", "mag") == "mag"
    ]


def _list_strings(value: object) -> list[str]:
    return [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, str)]


def _is_intended_for(metadata: dict[str, Any], run: BidsFile) -> bool:
    """Return whether IntendedFor names `run`; relative paths and `bids::` URIs both end in its name."""
    targets = (
        parse_file_name(path.replace("\\", "/").rpartition("/")[2])
        for path in _list_strings(metadata.get("IntendedFor"))
    )
    return any(
        target.suffix in RUN_SUFFIXES and get_entity_key(target.entities) == get_entity_key(run.entities)
        for target in targets
    )


def _build_measured_field_map(
    context: LayoutContext, linked: list[BidsFile], fmap_images: list[BidsFile]
) -> FieldMap | None:
    """Build a direct or phase-based field map from `linked` and the files with the same entities."""
    tree = context.tree
    primary = next(
        (file for file in linked if file.suffix in ("fieldmap", "phasediff", "phase1", "phase2")), None
    )
    if primary is None:
        return None
    files = {
        f.suffix: f
        for f in fmap_images
        if f.directory == primary.directory and get_entity_key(f.entities) == get_entity_key(primary.entities)
    }
    sidecar = defaultdict(dict, {suffix: tree.get_metadata(file) for suffix, file in files.items()})
    if primary.suffix == "fieldmap":
        result = FieldMap("fieldmap", {}, {"Units": sidecar["fieldmap"].get("Units")})
    elif primary.suffix == "phasediff":
        result = FieldMap(
            "phasediff",
            {},
            {f"EchoTime{n}": parse_number(sidecar["phasediff"].get(f"EchoTime{n}")) for n in (1, 2)},
        )
    else:
        result = FieldMap(
            "phases", {}, {f"EchoTime{n}": parse_number(sidecar[f"phase{n}"].get("EchoTime")) for n in (1, 2)}
        )
    roles = {
        role: files.get(role)
        for role in (("phase1", "phase2") if result.kind == "phases" else (result.kind,))
    }
    roles["magnitude"] = files.get("magnitude") or files.get("magnitude1") or files.get("magnitude2")
    result.files.update({role: tree.require_file(file) for role, file in roles.items() if file})
    if missing := [name for name, value in (roles | result.metadata).items() if value is None]:
        raise ScanError(f"its field map {primary.name} lacks its {' and '.join(missing)}. {_REMEDY}")
    return result


def _build_pepolar_field_map(context: LayoutContext, direction: str, linked: list[BidsFile]) -> FieldMap:
    """Build a PEPOLAR field map from the image in `linked` that is encoded opposite to `direction`."""
    tree = context.tree
    opposite = direction[0] if direction.endswith("-") else f"{direction}-"
    by_direction: dict[str | None, BidsFile] = {}
    for file in sorted(
        linked, key=lambda file: file.suffix in RUN_SUFFIXES
    ):  # a whole run is the last resort
        by_direction.setdefault(parse_direction(tree.get_metadata(file).get("PhaseEncodingDirection")), file)
    if (reverse := by_direction.get(opposite)) is None:
        raise ScanError(
            f"no image of its field map has the opposite PhaseEncodingDirection, {opposite}. {_REMEDY}"
        )
    files = {"reverse": tree.require_file(reverse)}
    if (forward := by_direction.get(direction)) and forward.suffix == reverse.suffix not in RUN_SUFFIXES:
        files["forward"] = tree.require_file(forward)
    metadata: dict[str, Any] = {"PhaseEncodingDirection": opposite}
    sidecar = normalize_sidecar(tree.get_metadata(reverse), context.diagnostics)
    if (readout := compute_readout_time(sidecar, files["reverse"])) is not None:
        metadata["TotalReadoutTime"] = readout
    return FieldMap("pepolar", files, metadata)
