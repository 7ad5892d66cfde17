"""Build the joint DAG's observations from the cohort's betas, contrast images or time series."""

from typing import Any, Literal

import numpy as np
import pandas as pd

from boldgraph.cohort import BetaCohort, SeriesCohort
from boldgraph.common.formatting import format_list
from boldgraph.config.types import Species
from boldgraph.dag.grouping import Grouping
from boldgraph.dag.observations import (
    Observations,
    build_beta_observations,
    build_contrast_observations,
    build_series_observations,
)
from boldgraph.errors import InputError
from boldgraph.io.tsv import read_table
from boldgraph.stats.hypothesis import TermStatus
from boldgraph.steps.context import StepSettings, TaskContext
from boldgraph.steps.dag._design import encode_covariates, get_scan_betas, list_scan_series
from boldgraph.steps.dag._storage import save_observations
from boldgraph.steps.design import load_design

_LOW_ROW_COUNT = 30


class Settings(StepSettings):
    rows: Literal["betas", "contrasts", "series"]
    factor: str  # the variable of the formula whose levels get a graph each
    unused_series: bool  # the study has time series, but the rows are not built from them
    covariates: list[str]
    screen: float | None  # the voxel screen's p-value threshold
    species: Species | None = None  # given with `screen`, to read the contrast images


def run_step(context: TaskContext[Settings]) -> None:
    kind = context.settings.rows
    if "cohort" not in context.inputs:
        raise InputError(
            f"No subject has {kind} for the joint DAG. See group/participants.tsv for the reasons."
        )
    cohort = (SeriesCohort if kind == "series" else BetaCohort).load(context.inputs["cohort"])
    scans, study_design = load_design(context)
    grouping = Grouping.from_design(study_design, context.settings.factor)
    term, group_sizes = grouping.term, pd.Series(np.bincount(grouping.labels), grouping.groups)
    if len(group_sizes) < 2 or group_sizes.min() < 2:
        raise InputError(
            f"The joint DAG needs at least 2 groups of 2 subjects; '{group_sizes.idxmin()}' has "
            f"{group_sizes.min()}. See group/participants.tsv for exclusions, or omit the group from "
            "groups.compare."
        )
    if len(cohort.regions) < 2:
        raise InputError(
            f"The joint DAG needs at least 2 regions; the cohort has {len(cohort.regions)}. "
            "Use a finer atlas, or remove dag from analyses."
        )
    names = context.settings.covariates
    design = grouping.build_dag_design(encode_covariates(read_table(context.inputs["labels"]), scans, names))
    if not design.is_estimable:
        raise InputError(
            f"dag.covariates: {', '.join(names)} are collinear with the groups, so regressing them out "
            "would remove the group differences. List fewer covariates."
        )
    if isinstance(cohort, SeriesCohort):
        series = list_scan_series(cohort)
        runs = [[series[scan] for scan in scan_indices] for scan_indices in grouping.scans]
        observations = build_series_observations(runs, design)
    elif kind == "betas":
        observations = build_beta_observations(grouping.average_scans(get_scan_betas(cohort, scans)), design)
    else:
        assert context.settings.screen is not None  # rows are contrasts only with a screen
        participants = [set(scans["participant_id"].iloc[scan_indices]) for scan_indices in grouping.scans]
        observations = build_contrast_observations(
            *_load_contrast_voxels(context, cohort.regions, participants),
            grouping.average_scans(get_scan_betas(cohort, scans)),
            design,
            context.settings.screen,
        )

    summary = {
        "groups": [
            {
                "name": name,
                "subjects": count,
                "effective_rows": round(count * observations.rows_per_subject, 1),
            }
            for name, count in group_sizes.items()
        ],
        "regions": cohort.regions,
        "dropped_regions": cohort.dropped,
        "rows": kind,
        "covariates": context.settings.covariates,
        "screen": _summarise_screen(observations, cohort.regions),
        "factor": grouping.factor,
        "term": term.name,
        "status": term.status.value,
        # Permuting the factor's levels tests its main effect, and no interaction.
        "is_permutable": term.status is TermStatus.TESTABLE and term.name == grouping.factor,
        "notes": _build_notes(observations, context.settings) + _describe_grouping(grouping),
    }
    save_observations(context.prepare_output("rows"), observations, summary)


def _load_contrast_voxels(
    context: TaskContext[Settings], regions: list[str], participants: list[set[str]]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean first contrast, (observations, atlas voxels), and each voxel's region index.

    `participants` holds the ids of each observation.
    All images and the atlas are resampled to the grid of the first image.
    """
    from nibabel.processing import resample_from_to

    from boldgraph.io.nifti import load_image

    scans = read_table(context.inputs["scans"]).set_index("scan")
    scan_subjects = scans.participant_id[scans.included].reindex(context.get_inputs("image"))
    rows = {name: row for row, names in enumerate(participants) for name in names}
    images = {name: path for name, path in context.get_inputs("image").items() if scan_subjects[name] in rows}
    grid = load_image(next(iter(images.values())), context.settings.species, first_volume=True)
    atlas_image = resample_from_to(load_image(context.inputs["atlas"]), grid, order=0)
    atlas = np.asarray(atlas_image.dataobj).astype(int)
    region_names = read_table(context.inputs["region_table"]).region
    voxel_regions = np.append(-1, pd.Index(regions).get_indexer(region_names))[atlas]

    sums = np.zeros((len(participants), np.count_nonzero(voxel_regions >= 0)), np.float32)
    run_counts = np.zeros((len(sums), 1), np.float32)
    for name, path in images.items():
        image = load_image(path, context.settings.species, first_volume=True)
        if image.shape != grid.shape or not np.allclose(image.affine, grid.affine, atol=1e-4):
            image = resample_from_to(image, grid, order=0)
        subject = rows[scan_subjects[name]]
        values = np.asarray(image.dataobj, np.float32)[voxel_regions >= 0]
        sums[subject] += np.where(values == 0, np.nan, values)
        run_counts[subject] += 1
    return sums / run_counts, voxel_regions[voxel_regions >= 0]


def _summarise_screen(observations: Observations, regions: list[str]) -> dict[str, Any] | None:
    if observations.screen is None:
        return None
    is_selected = observations.screen.select_voxels(observations.labels)
    emptied_regions = [
        regions[region] for region in observations.screen.find_emptied_regions(observations.labels)
    ]
    return {
        "p": observations.screen.p,
        "voxels": len(is_selected),
        "kept": int(is_selected.sum()),
        "emptied_regions": emptied_regions,
    }


def _build_notes(observations: Observations, settings: Settings) -> list[str]:
    notes = []
    if settings.screen is not None and observations.screen is None:
        notes.append("The voxel screen was not applied, because the rows do not come from contrast images.")
    min_row_count = np.bincount(observations.labels).min() * observations.rows_per_subject
    if min_row_count < _LOW_ROW_COUNT:
        remedy = " With dag.rows: series, the time points count too." if settings.unused_series else ""
        notes.append(
            f"The smallest group has {min_row_count:.0f} rows, "
            f"so only very strong edges can be found.{remedy}"
        )
    return notes


def _describe_grouping(grouping: Grouping) -> list[str]:
    notes, term = [], grouping.term
    if others := [name for name in grouping.design.values if name != grouping.factor]:
        notes.append(
            f"There is one graph for each level of {grouping.factor}, pooled over {format_list(others)}. "
            "effects.tsv tests the edges under the formula's other terms."
        )
    if term.status is TermStatus.TOO_FEW:
        notes.append(f"There are too few subjects to test the edges for {term.name}.")
    elif term.status is TermStatus.NOT_TESTABLE:
        notes.append(" ".join([f"The edges were not tested for {term.name}.", *term.main.notes]))
    return notes
