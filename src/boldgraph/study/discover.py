"""Build a `Study` from a `Config`: detect the input layout, and collect all validation errors."""

from collections import defaultdict
from collections.abc import Collection
from copy import replace
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from boldgraph.common.diagnostics import Diagnostics
from boldgraph.common.formatting import format_list
from boldgraph.common.text import normalize_key
from boldgraph.config.models import Config
from boldgraph.errors import InputError
from boldgraph.io.files import SPREADSHEET_FORMATS, split_name
from boldgraph.io.tables.table import TextTable
from boldgraph.stats.formula import parse_formula
from boldgraph.study import requirements
from boldgraph.study.capabilities import describe_skipped_dag
from boldgraph.study.design import resolve_design
from boldgraph.study.ids import normalize_participant_id
from boldgraph.study.layouts import bids, denoised, derivatives, directories, spm, toolboxes
from boldgraph.study.layouts.raw_study import find_raw_study
from boldgraph.study.layouts.runs import LayoutContext, LayoutMatch
from boldgraph.study.layouts.scanner import describe_scanner_format
from boldgraph.study.layouts.tree import StudyTree, get_entity_key, parse_file_name
from boldgraph.study.matrix_settings import restrict_to_static
from boldgraph.study.model import Scan, Study
from boldgraph.study.participants import ParticipantTable, find_participants_table, join_participants
from boldgraph.study.readers.subject_table import (
    find_id_columns,
    find_region_columns,
    get_descriptive_columns,
    get_valid_ids,
    read_ids,
    read_subject_table,
)
from boldgraph.study.readers.trials import is_placeholder
from boldgraph.study.scan_tables import read_scan_tables
from boldgraph.study.spaces import check_spaces
from boldgraph.study.timing import report_scan_errors, resolve_timing

# The first match is used. Derivatives come before raw BIDS, whose names they resemble.
LAYOUT_DETECTORS = (
    toolboxes.find_parcellated_cifti,
    directories.find_series,
    directories.find_contrasts,
    derivatives.find_rabies,
    denoised.find_denoised_series,
    derivatives.find_fmriprep,
    bids.find_raw_bids,
    spm.find_spm,
    toolboxes.find_dpabi,
    directories.find_matrices,
    directories.find_betas,
)


@dataclass(frozen=True)
class DiscoveryResult:
    """A possibly incomplete study with its diagnostics, which `check` and `init` describe."""

    study: Study | None
    layout: str
    diagnostics: Diagnostics


def load_study(config: Config) -> Study:
    """Return the study at `config.input`, or raise one InputError that lists all its problems."""
    result = discover_study(config)
    result.diagnostics.raise_problems()
    assert result.study is not None
    return result.study


def discover_study(config: Config) -> DiscoveryResult:
    """Discover the study at `config.input`, collecting errors instead of raising them."""
    diagnostics = Diagnostics()
    requirements.check_files(config, diagnostics)
    config = requirements.resolve_named_atlas(config, diagnostics)
    with diagnostics.collect_errors():
        return _build_study(config, diagnostics)
    return DiscoveryResult(None, "", diagnostics)


def _build_study(config: Config, diagnostics: Diagnostics) -> DiscoveryResult:
    if config.design.formula is not None:
        parse_formula(config.design.formula)
    if config.input is None:
        raise InputError(
            "input is not set. Give the study directory: boldgraph run INPUT OUTPUT, or the setting input."
        )
    root = config.input
    if not root.exists():
        raise InputError(f"{root} does not exist. Give the study directory, or its table of betas.")
    tree = StudyTree(root, diagnostics) if root.is_dir() else None
    table = _read_participants_table(tree, config, diagnostics)
    if tree is not None:
        match = _find_scans(LayoutContext(tree, config, diagnostics, _collect_table_ids(table)))
    elif split_name(root.name)[1] in SPREADSHEET_FORMATS:
        match = directories.build_betas_match(root)
    else:
        raise InputError(
            describe_scanner_format(root)
            or f"{root} is neither a directory nor a table. Give the directory that holds the whole study."
        )

    scans = _deduplicate_scans(_drop_placeholder_events(match.scans), diagnostics)
    match = replace(match, scans=scans)
    scanned_ids: Collection[str] | None = {scan.participant for scan in scans}
    if match.table is not None:
        # Rows can be numbered only where no other table has to be matched to them.
        root = match.table
        betas_table = read_subject_table(root, diagnostics, [] if table else [config.groups.column])
        if table:
            scanned_ids = read_ids(betas_table, find_id_columns(betas_table)[0], diagnostics)
        else:
            scanned_ids, table = None, betas_table
    participant_table = ParticipantTable(())
    with diagnostics.collect_errors():
        trees = [tree, *filter(None, [find_raw_study(tree)])] if tree and scans else []
        scan_tables = read_scan_tables(trees, diagnostics)
        participant_table = join_participants(table, scanned_ids, config, diagnostics, scans, scan_tables)
    group_column = participant_table.group_column
    if group_column and normalize_key(group_column) != normalize_key(config.groups.column):
        config = replace(config, groups=replace(config.groups, column=group_column))
    if match.table is not None:
        find_region_columns(betas_table, get_descriptive_columns(config), diagnostics)  # adds a note
    if match.entry == "matrices":
        config = restrict_to_static(config, diagnostics)
    elif match.entry != "contrasts":
        for scan in scans:
            resolve_timing(scan, match.entry, participant_table.repetition_times, config, diagnostics)
    requirements.check_references(match, config, diagnostics)
    requirements.check_events_and_confounds(match, config, diagnostics)
    check_spaces(match, config, diagnostics)
    report_scan_errors(scans, diagnostics)
    config = requirements.normalize_override_ids(
        config, [participant.id for participant in participant_table.participants], scans, diagnostics
    )
    design = None
    # Without analyses, as in prediction, a design that does not fit the tables stops nothing.
    design_diagnostics = diagnostics if config.analyses else Diagnostics()
    with design_diagnostics.collect_errors():
        design = resolve_design(participant_table, bool(scans), config, design_diagnostics)
    has_terms = participant_table.groups or config.design.formula or (design and config.analyses)
    if not has_terms and len(participant_table.participants) > 1:
        diagnostics.add_note(
            "The study has no groups, so only the per-scan steps run. Groups come from participants.tsv."
        )
    study = Study(
        root,
        match.entry,
        config,
        participant_table.participants,
        tuple(scans),
        participant_table.groups,
        tuple(diagnostics.notes),
        design=design,
    )
    for note in describe_skipped_dag(study):
        diagnostics.add_note(note)
    study = replace(study, notes=tuple(diagnostics.notes))
    if (priors := config.dag.priors) and "dag" in config.analyses and priors.is_file():
        from boldgraph.study.readers.priors import check_priors  # imported late: it loads pandas

        with diagnostics.collect_errors():
            check_priors(priors, study)
    return DiscoveryResult(study, match.layout, diagnostics)


def _read_participants_table(
    tree: StudyTree | None, config: Config, diagnostics: Diagnostics
) -> TextTable | None:
    configured_path = config.groups.table
    with diagnostics.collect_errors():
        path = configured_path or (find_participants_table(tree.root) if tree else None)
        if path is None and tree and (raw_tree := derivatives.find_raw_study(tree)):
            path = find_participants_table(raw_tree.root)
        if path is not None and (path.is_file() or not configured_path):
            return read_subject_table(path, diagnostics)
    return None


def _collect_table_ids(table: TextTable | None) -> set[str]:
    """Return the normalized ids in every candidate id column of `table`."""
    if table is None:
        return set()
    names = (name for column in find_id_columns(table) for name in get_valid_ids(table, column))
    return set(map(normalize_participant_id, names))


def _find_scans(context: LayoutContext) -> LayoutMatch:
    root = context.tree.root
    for detect_layout in LAYOUT_DETECTORS:
        if match := detect_layout(context):
            if not match.scans and not match.table and not context.diagnostics.problems:
                raise InputError(
                    f"{root} has {match.layout} directories, but no scan in them. Is the copy complete?"
                )
            if match.entry == "series" and context.tree.find_subdirectory("", "contrasts"):
                raise InputError(
                    f"{root} has both timeseries and contrasts. Use one input directory for each."
                )
            return match
    raise InputError(
        describe_scanner_format(root)
        or f"No scans were found in {root}. It should hold sub-*/func/*_bold.nii.gz (BIDS); "
        "the output of fMRIPrep, RABIES, XCP-D or SPM (w*.nii with rp_*.txt); "
        f"or a directory timeseries, connectivity or contrasts.{_suggest_input(context.tree)}"
    )


def _suggest_input(tree: StudyTree) -> str:
    """Return a sentence that suggests a subdirectory or a table as the input, or ""."""
    subjects = tree.list_subjects()[:50]
    parents = [directory for directory in tree.list_directories()[:50] if directory not in subjects]
    for directory in (child for parent in parents for child in tree.walk_directories(parent, 1)):
        if any(
            Path(child).name.startswith(("sub-", "timeseries", "connectivity", "bold_"))
            for child in tree.list_directories(directory)
        ):
            return f" Did you mean {tree.root / directory}?"
    tables = [file.name for file in directories.list_data_tables(tree)]
    return f" If one of {format_list(tables, 3)} is a table of betas, give that file." if tables else ""


def _drop_placeholder_events(scans: list[Scan]) -> list[Scan]:
    is_placeholder_cached = cache(is_placeholder)
    return [
        replace(scan, events=None) if scan.events and is_placeholder_cached(scan.events) else scan
        for scan in scans
    ]


def _deduplicate_scans(scans: list[Scan], diagnostics: Diagnostics) -> list[Scan]:
    """Return `scans` sorted by name, and report those whose entities are equivalent."""
    scans_by_identity = defaultdict(list)
    for scan in sorted(scans, key=lambda scan: scan.name):
        entities = parse_file_name(f"{scan.name[len(scan.participant) :]}.nii").entities
        scans_by_identity[scan.participant.casefold(), get_entity_key(entities)].append(scan)
    for first, *duplicates in scans_by_identity.values():
        if duplicates:
            files = format_list((scan.files[0] for scan in (first, *duplicates)), 3)
            diagnostics.add_problem(
                f"{files} are all the scan {first.name}. Keep one, or distinguish them with run-1, run-2."
            )
    return [first for first, *_ in scans_by_identity.values()]
