"""The ROI time series of DPABI's result directory, and parcellated CIFTI files."""

from dataclasses import replace

from boldgraph.common.formatting import format_list
from boldgraph.errors import InputError
from boldgraph.study.layouts.runs import LayoutContext, LayoutMatch
from boldgraph.study.layouts.tree import BidsFile, parse_file_name

CIFTI_ENDING = ".ptseries.nii"

_DPABI_PREFIX = "ROISignals_"


def find_dpabi(context: LayoutContext) -> LayoutMatch | None:
    """Detect `ROISignals_<id>.mat` or `.txt` in the input directory or in `[Results/]ROISignals_*`."""
    tree = context.tree
    parents = ["", *filter(None, [tree.find_subdirectory("", "results")])]
    children = [
        child for parent in parents for child in tree.list_directories(parent) if "ROISignals" in child
    ]
    files = [
        file
        for directory in ("", *children)
        for file in tree.list_files(directory)
        if file.stem.startswith(_DPABI_PREFIX) and file.extension in (".mat", ".txt")
    ]
    if len(directories := sorted({file.directory for file in files})) > 1:
        raise InputError(
            f"{tree.root} has DPABI series in {format_list(directories)}. Give one as the input."
        )
    # DPABI writes each series in both formats; the .mat file has full precision.
    files_by_id = {
        file.stem.removeprefix(_DPABI_PREFIX): file
        for file in sorted(files, key=lambda file: file.extension == ".mat")
    }
    files = [replace(file, entities={"sub": label}) for label, file in files_by_id.items()]
    return _build_match(context, "DPABI", files)


def find_parcellated_cifti(context: LayoutContext) -> LayoutMatch | None:
    """Detect `<id>.ptseries.nii` in the input directory or in `timeseries`."""
    directory = context.tree.find_subdirectory("", "timeseries") or ""
    files_by_stem = {
        file.name[: -len(CIFTI_ENDING)]: file
        for file in context.tree.list_files(directory)
        if file.name.lower().endswith(CIFTI_ENDING)
    }
    if not files_by_stem:
        return None
    labels = context.extract_ids(files_by_stem)
    files = [
        replace(file, entities={"sub": labels[stem]} | parse_file_name(f"{stem}.nii").entities)
        for stem, file in files_by_stem.items()
    ]
    if context.tree.find_subdirectory("", "confounds"):
        context.diagnostics.add_note(
            "Confounds are not read for CIFTI series. To use them, export the series as TSV."
        )
    return _build_match(context, "parcellated CIFTI", files)


def _build_match(context: LayoutContext, layout: str, files: list[BidsFile]) -> LayoutMatch | None:
    if not files:
        return None
    tree = context.tree
    scans = [
        context.build_scan(
            [file],
            {"RepetitionTime": tree.get_metadata(file, "timeseries").get("RepetitionTime")},
            events=tree.find_table(file, "events"),
        )
        for file in context.select_files(files)
    ]
    return LayoutMatch("series", layout, scans)
