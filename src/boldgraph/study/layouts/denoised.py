"""ROI time series that a pipeline has denoised: XCP-D, C-PAC, HALFpipe and giga_connectome."""

from collections import ChainMap, defaultdict
from pathlib import Path

from boldgraph.study.layouts.runs import (
    DERIVATIVE_ENTITIES,
    LayoutContext,
    LayoutMatch,
    add_directory_entities,
    is_same_version,
)
from boldgraph.study.layouts.sidecars import parse_number
from boldgraph.study.layouts.tree import BidsFile, StudyTree, get_entity_key

# XCP-D's motion tables have no description, or `filtered`; C-PAC has a file for each measure.
_MOTION_DESCRIPTIONS = (None, "filtered", "dcan", "FDPower")


def find_denoised_series(context: LayoutContext) -> LayoutMatch | None:
    tree = context.tree
    files = [file for subject in tree.list_subjects() for file in _list_functional_files(tree, subject)]
    series = [
        add_directory_entities(tree, file)
        for file in files
        if file.suffix == "timeseries"
        and file.extension in (".tsv", ".1d")
        and {"seg", "atlas"} & file.entities.keys()
    ]
    if not series:
        return None
    files_by_run = defaultdict(list)
    for file in files:
        files_by_run[get_entity_key(file.entities, without=DERIVATIVE_ENTITIES)].append(file)
    scans = []
    for file in context.select_files(_drop_concatenated_runs(series)):
        run_files = files_by_run[get_entity_key(file.entities, without=DERIVATIVE_ENTITIES)]
        run_files = [other for other in run_files if is_same_version(other, file)]
        scans.append(
            context.build_scan(
                [file],
                {"RepetitionTime": _find_repetition_time(tree, file, run_files)},
                confounds=_find_table(tree, run_files, "motion"),
                outliers=_find_table(tree, run_files, "outliers"),
                is_denoised=True,
            )
        )
    return LayoutMatch("series", _identify_pipeline(series[0]), scans)


def _list_functional_files(tree: StudyTree, subject: str) -> list[BidsFile]:
    """List the files in `func`, and in the directory that HALFpipe makes there for each task."""
    directories = filter(
        None, (tree.find_subdirectory(session, "func") for session in tree.list_sessions(subject))
    )
    return [
        file
        for directory in directories
        for child in tree.walk_directories(directory, 1)
        if child == directory or child.rpartition("/")[2].startswith("task-")
        for file in tree.list_files(child)
    ]


def _identify_pipeline(file: BidsFile) -> str:
    if "feature" in file.entities:
        return "HALFpipe"
    if file.extension == ".1d":
        return "C-PAC"
    return "giga_connectome" if file.entities.get("desc", "").startswith("denoise") else "XCP-D"


def _find_repetition_time(tree: StudyTree, file: BidsFile, run_files: list[BidsFile]) -> object:
    denoised_images = [
        other
        for other in run_files
        if (other.suffix, other.extension) == ("bold", ".json")
        and other.entities.get("desc", "").startswith(("deno", "preproc"))
    ]
    sidecar = dict(ChainMap(tree.get_metadata(file), *map(tree.read_sidecar, denoised_images)))
    frequency = parse_number(sidecar.get("SamplingFrequency"))  # XCP-D writes "TR"
    return sidecar.get("RepetitionTime", round(1 / frequency, 6) if frequency else None)


def _find_table(tree: StudyTree, run_files: list[BidsFile], suffix: str) -> Path | None:
    tables = (
        tree.require_file(file)
        for file in run_files
        if file.suffix == suffix
        and file.extension in (".tsv", ".1d")
        and file.entities.get("desc") in _MOTION_DESCRIPTIONS
    )
    return next(tables, None)


def _drop_concatenated_runs(series: list[BidsFile]) -> list[BidsFile]:
    """Drop the concatenated series that XCP-D's --combine-runs writes without `run` and `dir`."""
    run_entities = ("run", "dir")
    concatenated_keys = {
        get_entity_key(file.entities, without=run_entities)
        for file in series
        if file.entities.keys() & run_entities
    }
    return [file for file in series if get_entity_key(file.entities) not in concatenated_keys]
