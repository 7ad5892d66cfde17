"""Derivatives of other pipelines: fMRIPrep and RABIES images in template space."""

import re
from collections import defaultdict
from dataclasses import replace

from boldgraph.io.nifti_header import IMAGE_FORMATS
from boldgraph.study.layouts.raw_study import build_derivative_scan, find_raw_study
from boldgraph.study.layouts.runs import (
    DERIVATIVE_ENTITIES,
    RUN_SUFFIXES,
    LayoutContext,
    LayoutMatch,
    add_directory_entities,
    is_same_version,
)
from boldgraph.study.layouts.tree import BidsFile, get_entity_key, parse_file_name

NATIVE_SPACES = (None, "T1w", "T2w", "anat", "func", "boldref", "orig", "individual")


def find_fmriprep(context: LayoutContext) -> LayoutMatch | None:
    tree = context.tree
    files = [file for subject in tree.list_subjects() for file in tree.list_subject_files(subject, "func")]
    description = context.config.select.get("desc", "preproc")
    images = [
        add_directory_entities(tree, file)
        for file in files
        if file.suffix in RUN_SUFFIXES
        and file.extension in IMAGE_FORMATS
        and file.entities.get("desc") == description
    ]
    if not images:
        return None
    if not (normalised := [file for file in images if file.entities.get("space") not in NATIVE_SPACES]):
        context.diagnostics.add_problem(
            f"{tree.root} has preprocessed images, but none in a template's space. "
            "Run fMRIPrep with --output-spaces MNI152NLin2009cAsym, or give the raw study."
        )
    confounds = defaultdict(list)
    for file in files:
        if file.entities.get("desc") == "confounds" and file.extension == ".tsv":
            confounds[get_entity_key(file.entities, without=DERIVATIVE_ENTITIES)].append(file)
    raw_tree = find_raw_study(tree)
    scans = []
    for file in context.select_files(normalised):
        tables = confounds[get_entity_key(file.entities, without=DERIVATIVE_ENTITIES)]
        paths = (tree.require_file(table) for table in reversed(tables) if is_same_version(table, file))
        scans.append(
            build_derivative_scan(context, raw_tree, [file], tree.get_metadata(file), next(paths, None))
        )
    return LayoutMatch("preprocessed", "fMRIPrep", scans)


def find_rabies(context: LayoutContext) -> LayoutMatch | None:
    """Detect RABIES output, where a scan's image and motion are in parallel data sink directories."""
    tree, sink = context.tree, "bold_datasink/commonspace_bold"
    if not (tree.root / sink).is_dir():
        return None
    images = [
        _restore_raw_entities(file)
        for directory in tree.walk_directories(sink, 3)
        for file in tree.list_files(directory)
        if file.extension in IMAGE_FORMATS and "sub" in file.entities
    ]
    raw_tree = find_raw_study(tree)
    scans = []
    for file in context.select_files(images):
        directories = [
            file.directory.replace(sink, other, 1)
            for other in ("motion_datasink/motion_params_csv", "confounds_datasink/confounds_csv")
        ]
        tables = [
            tree.require_file(table)
            for directory in directories
            if (tree.root / directory).is_dir()
            for table in tree.list_files(directory)
            if table.extension == ".csv"
            and all(
                file.entities.get(key) == label
                for key, label in _restore_raw_entities(table).entities.items()
            )
        ]
        scans.append(build_derivative_scan(context, raw_tree, [file], {}, tables[0] if tables else None))
    return LayoutMatch("preprocessed", "RABIES", scans)


def _restore_raw_entities(file: BidsFile) -> BidsFile:
    """Return `file` with the raw run's entities, without the tokens that RABIES appends after `bold`."""
    return replace(
        file,
        entities=parse_file_name(f"{re.split('_bold|_cbv', file.stem)[0]}_bold.nii").entities,
        suffix="bold",
    )
