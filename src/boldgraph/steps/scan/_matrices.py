"""The cohort step's data for a study of connectivity matrices."""

from dataclasses import dataclass

import numpy as np

from boldgraph.cohort import ScanArray, SeriesCohort
from boldgraph.config.types import MatrixScale
from boldgraph.connectivity.surrogate import build_surrogate_series, get_observation_count
from boldgraph.quality.inclusion import CohortSelection
from boldgraph.study.matrix_scales import convert_to_correlations, infer_scales


@dataclass(frozen=True)
class MatrixCohort:
    correlations: ScanArray  # as given, for the statistics
    surrogates: SeriesCohort  # projected, for the classifiers and the DAG
    summary: dict[str, int]
    notes: list[str]


def build_matrix_cohort(selection: CohortSelection, scale: MatrixScale) -> MatrixCohort:
    """Convert the included scans' matrices to correlations, and build their surrogate series."""
    matrices = selection.included_matrices
    scales, regions = infer_scales(matrices, scale), selection.analyzed_regions
    analyzed = np.ix_(selection.analyzed_mask, selection.analyzed_mask)
    correlations, projected_count = [], 0
    runs: list[list[np.ndarray]] = []
    for subject, is_present in zip(selection.included, selection.region_mask, strict=True):
        runs.append([])
        is_shared = np.outer(is_present, is_present)[analyzed]  # by all of the subject's scans
        for scan in subject.included_scans:
            matrix = convert_to_correlations(matrices[scan.name], scan.name in scales.fisher_z)[analyzed]
            series, is_projected = build_surrogate_series(np.where(is_shared, matrix, np.nan))
            correlations.append(matrix.astype(np.float32))
            runs[-1].append(series)
            projected_count += is_projected
    notes = list(scales.notes)
    if projected_count:
        notes.append(
            f"{projected_count} of {len(matrices)} connectivity matrices are not positive definite. The "
            "classifiers and the DAG use their projections; the statistics use them as given."
        )
    subjects = [subject.participant.id for subject in selection.included]
    return MatrixCohort(
        ScanArray(regions, np.array(correlations)),
        SeriesCohort(subjects, regions, runs, selection.dropped_regions, is_surrogate=True),
        {
            "fisher_z": len(scales.fisher_z),
            "projected": projected_count,
            "nominal_observations": get_observation_count(len(regions)),
        },
        notes,
    )
