"""Select the included scans, subjects and regions, and write the QC tables and the analyses' input data."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from boldgraph.config.types import Entry, MatrixScale
from boldgraph.errors import InputError
from boldgraph.io.files import read_json, write_json
from boldgraph.io.tsv import read_numbers, read_table, write_table
from boldgraph.quality import tables
from boldgraph.quality.inclusion import CohortSelection, InclusionPolicy, select_cohort, validate_cohort_size
from boldgraph.quality.scans import QualityLimits, ScanRecord
from boldgraph.quality.summary import summarize_quality
from boldgraph.steps.context import StepSettings, TaskContext
from boldgraph.steps.design import (
    DesignSettings,
    build_arguments,
    build_observations,
    build_study_design,
    save_design,
)
from boldgraph.steps.scan._matrices import build_matrix_cohort
from boldgraph.study.readers.betas import read_betas
from boldgraph.study.readers.priors import read_prior_edges

_NOT_SELECTED = "It is not in the subset that --participant-label or `participants` selected."


class ParticipantSettings(StepSettings):
    id: str
    group: str | None
    covariates: dict[str, str]
    excluded: str | None  # the reason, if the participants table alone excludes the subject


class QualitySettings(StepSettings):
    head_radius: float
    spike: float
    # `int | float` preserves integers, as these four values are copied to quality.json.
    max_mean_fd: int | float
    min_degrees_of_freedom: int | float
    min_coverage: int | float
    max_missing_regions: int | float
    include: list[str]
    exclude: dict[str, str | None]


class Settings(StepSettings):
    entry: Entry
    groups: list[str]  # the control group first
    participants: list[ParticipantSettings]
    omitted: list[ParticipantSettings]  # those that the setting `participants` leaves out
    scans: dict[str, str]  # scan name -> participant ID
    quality: QualitySettings
    group_column: str
    needs_betas: bool
    smallest_group: int  # the minimum number of subjects per group; 0 without analyses
    covariates: list[str]
    notes: list[str]
    matrix_scale: MatrixScale = "auto"
    keep_regions: bool = False  # true in prediction, where the stored model defines the regions
    design: DesignSettings | None = None
    design_columns: tuple[str, ...] = ()  # the columns that the `design` settings name


def run_step(context: TaskContext[Settings]) -> None:
    settings = context.settings
    groups = settings.groups
    participants = settings.participants + [
        participant.model_copy(update={"excluded": _NOT_SELECTED}) for participant in settings.omitted
    ]
    has_scans = settings.entry != "betas"
    scans = (
        [_load_scan_record(context, *names) for names in settings.scans.items()]
        if has_scans
        else list(_read_beta_records(context))
    )
    atlas = (
        read_table(context.inputs["region_table"]).set_index("region")
        if "region_table" in context.inputs
        else None
    )

    policy = _build_policy(settings)
    selection = select_cohort(participants, scans, policy, [] if atlas is None else list(atlas.index))
    if not policy.keep_regions:
        validate_cohort_size(selection, policy, groups)
    if (
        "priors" in context.inputs and selection.included
    ):  # fail on an unknown region before any model is fitted
        read_prior_edges(context.inputs["priors"], selection.regions)

    labels = tables.build_labels_table(selection.included, groups[0] if groups else None, settings.covariates)
    write_table(context.prepare_output("labels"), labels)
    write_table(context.prepare_output("covariates"), tables.build_covariates_table(selection.included))
    write_table(context.prepare_output("participants"), tables.build_participants_table(selection, has_scans))
    write_table(
        context.prepare_output("scans"), tables.build_scans_table(selection.subjects if has_scans else [])
    )

    included_scans = [scan for scan in scans if scan.included]
    series = (
        tables.build_series_cohort(selection)
        if any(scan.series is not None for scan in included_scans)
        else None
    )
    matrices = build_matrix_cohort(selection, settings.matrix_scale) if selection.included_matrices else None
    if matrices is not None:
        matrices.correlations.save(context.prepare_output("matrices"))
        series = matrices.surrogates
    if series is not None:
        series.save(context.prepare_output("series"))
    if any(scan.effects is not None for scan in included_scans):
        betas = tables.build_beta_cohort(selection)
        betas.save(context.prepare_output("betas"))
        if series is None:
            tables.build_scan_betas(selection).save(context.prepare_output("scan_betas"))
        write_table(context.prepare_output("betas_table"), tables.build_group_betas_table(betas, labels))
        write_table(context.prepare_output("contrasts"), tables.build_contrasts_table(selection))

    summary = summarize_quality(
        selection, groups, policy.limits, series, _get_region_coordinates(atlas, selection)
    )
    reference_notes = [
        note for file in context.get_inputs("notes").values() for note in read_json(file).get("notes", ())
    ]
    if matrices is not None:
        summary["matrices"] = matrices.summary
        reference_notes += matrices.notes
    if settings.omitted:
        sizes = f"{len(settings.participants)} of the {len(participants)} participants"
        summary["notes"].insert(0, f"This is a subset analysis of {sizes}.")
    design_notes = settings.design.notes if settings.design else []
    summary["notes"] = settings.notes + design_notes + reference_notes + summary["notes"]
    counts = {
        "participants": len(participants),
        "included_participants": len(selection.included),
        "scans": len(scans) if has_scans else 0,
        "included_scans": len(included_scans) if has_scans else 0,
    }
    limits = asdict(policy.limits) | {"min_coverage": settings.quality.min_coverage}
    summary["design"] = _write_design(context, selection)
    write_json(context.prepare_output("quality"), {"counts": counts, "limits": limits} | summary)


def _write_design(context: TaskContext[Settings], selection: CohortSelection) -> dict[str, Any] | None:
    """Write the included scans' observations and design, and return its summary for quality.json."""
    if (settings := context.settings.design) is None:
        return None
    scans = [scan for subject in selection.included for scan in subject.included_scans]
    try:
        observations = build_observations(settings, scans)
        arguments = build_arguments(settings, observations)
        design = build_study_design(observations, arguments)
    except InputError:
        if context.settings.smallest_group:
            raise
        return None  # no analysis needs the design, and the QC report explains the exclusions
    save_design(context, observations, arguments)
    return design.to_dict()


def _build_policy(settings: Settings) -> InclusionPolicy:
    quality = settings.quality
    return InclusionPolicy(
        QualityLimits(quality.max_mean_fd, quality.min_degrees_of_freedom, quality.max_missing_regions),
        quality.include,
        quality.exclude,
        settings.needs_betas,
        settings.smallest_group,
        settings.keep_regions,
        settings.design.excluded if settings.design else {},
    )


def _load_scan_record(context: TaskContext[Settings], name: str, participant: str) -> ScanRecord:
    series_metadata, glm_metadata = (
        _read_scan_metadata(context, f"facts/{name}"),
        _read_scan_metadata(context, f"betas_facts/{name}"),
    )
    metadata = (
        glm_metadata
        | series_metadata
        | {"notes": [*series_metadata.get("notes", ()), *glm_metadata.get("notes", ())]}
    )
    scan = ScanRecord(
        name, participant, metadata, blocking_reason=(series_metadata or glm_metadata).get("excluded")
    )
    scan.glm_error = glm_metadata.get("excluded")
    if scan.blocking_reason:
        return scan
    if file := context.inputs.get(f"denoised/{name}"):
        table = read_numbers(file)
        series = table.to_numpy(np.float32)
        scan.regions, scan.series = table.columns.tolist(), series[~np.isnan(series).all(axis=1)]
    if file := context.inputs.get(f"matrices/{name}"):
        table = read_numbers(file)
        scan.regions, scan.matrix = table.columns.tolist(), table.to_numpy()
    if file := context.inputs.get(f"betas/{name}"):
        table = read_table(file)
        scan.contrasts = table["contrast"].unique().tolist()
        scan.effects = table[["beta", "standard_error"]].to_numpy(float).T.reshape(2, len(scan.contrasts), -1)
        scan.regions = scan.regions or table["region"].tolist()[: scan.effects.shape[2]]
    return scan


def _read_scan_metadata(context: TaskContext[Settings], role: str) -> dict[str, Any]:
    return read_json(context.inputs[role]) if role in context.inputs else {}


def _read_beta_records(context: TaskContext[Settings]) -> Iterator[ScanRecord]:
    """Yield one record per row of a betas table, so that the scan checks apply to rows."""
    settings = context.settings
    descriptive_columns = [settings.group_column, *settings.covariates, *settings.design_columns]
    table = read_betas(context.inputs["table"], descriptive_columns)
    participant_ids = {participant.id for participant in settings.participants}
    regions = table.columns.tolist()
    for name, betas in zip(table.index, table.to_numpy(), strict=True):
        if name in participant_ids:
            effects = np.array([[betas], [np.full_like(betas, np.nan)]])
            yield ScanRecord(name, name, regions=regions, contrasts=["table"], effects=effects)


def _get_region_coordinates(atlas: pd.DataFrame | None, selection: CohortSelection) -> np.ndarray | None:
    return (
        None if atlas is None else atlas.reindex(selection.analyzed_regions)[["x", "y", "z"]].to_numpy(float)
    )
