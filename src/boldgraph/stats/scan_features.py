"""From the scans of a design to its connectivity features, for `GroupComparison` and the workflow alike."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from boldgraph.stats.connectivity import build_connectivity_features
from boldgraph.stats.design import StudyDesign
from boldgraph.stats.edge_measures import measure_matrices, measure_series
from boldgraph.stats.features import Feature
from boldgraph.stats.nbs import DEFAULT_THRESHOLD
from boldgraph.stats.scan_checks import check_duplicates, check_empty_scans, find_volume_limit


@dataclass(frozen=True, eq=False)
class ScanFeatures:
    features: list[Feature]
    notes: list[str]  # what was truncated or omitted


def build_scan_features(
    design: StudyDesign,
    scans: Sequence[Sequence[np.ndarray]],
    regions: Sequence[str],
    networks: Mapping[str, str],
    *,
    is_matrix: bool,
    window_count: int,
    nbs_threshold: float = DEFAULT_THRESHOLD,
) -> ScanFeatures:
    """Measure and validate `scans`, which has an entry for each row of the design's table.

    An entry lists (time, regions) runs or, if `is_matrix`, one matrix of Pearson correlations.
    """
    notes = []
    if is_matrix:
        measures = measure_matrices(runs[0] for runs in scans)
    else:
        limit = find_volume_limit(design, np.array([sum(map(len, runs)) for runs in scans]))
        measures = measure_series(scans, window_count, limit)
        if limit is not None:
            notes.append(f"Scan length depends on the design, so each scan's first {limit} volumes are used.")
        if window_count > 1 and not measures.dynamic:
            notes.append(
                f"Dynamic connectivity is not tested: a scan is too short for {window_count} windows."
            )
    check_empty_scans(measures.fisher_z, design.is_included)
    check_duplicates(measures.fisher_z, design.subjects)
    return ScanFeatures(build_connectivity_features(measures, regions, networks, nbs_threshold), notes)
