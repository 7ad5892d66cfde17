"""Find data that appear under two participant ids, which would count as independent subjects."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence

import numpy as np

from boldgraph.common.formatting import format_list
from boldgraph.quality.scans import ScanRecord

# Relative RMS difference of two series: above the rounding of a text export, and far below any noise.
SERIES_TOLERANCE = 1e-3
FINGERPRINT_SIZE = 8
MAX_FINGERPRINT_VALUES = 4096
# Fewer values can be equal by chance.
MIN_SERIES_VALUES = 20
MIN_BETA_COUNT = 3


def mark_duplicates(scans: Sequence[ScanRecord], groups: Mapping[str, str | None], excludes: bool) -> None:
    """Set `copy_of` for the included `scans` that repeat an earlier id's data. If `excludes`, exclude them.

    If the ids differ in `groups` (by participant), the true group is unknown, so the first is marked too.
    """
    for copies in _find_copies([scan for scan in scans if scan.included]):
        is_ambiguous = len({groups[scan.participant] for scan in copies}) > 1
        for scan in copies:
            if is_ambiguous or scan.participant != copies[0].participant:
                scan.copy_of = [other.name for other in copies if other.participant != scan.participant]
            if scan.copy_of and excludes:
                scan.blocking_reason = (
                    f"It has the same data as {format_list(scan.copy_of, 3)}"
                    f"{', in another group' if is_ambiguous else ''}. Replace or remove the copy."
                )


def _find_copies(scans: Sequence[ScanRecord]) -> Iterator[list[ScanRecord]]:
    """Yield each set of scans with the same data, in the order of `scans`."""
    keys: dict[int, Hashable] = {}
    fingerprints = {}
    projection = np.random.default_rng(0).normal(size=(FINGERPRINT_SIZE, MAX_FINGERPRINT_VALUES))
    for index, scan in enumerate(scans):
        if (data := scan.series if scan.matrix is None else _stack_edges(scan.matrix)) is not None:
            values = _sample_normalized_values(data)
            if np.count_nonzero(values) >= MIN_SERIES_VALUES:
                fingerprints[index] = projection[:, : len(values)] @ values
        elif scan.effects is not None and len(np.unique(betas := scan.effects[0, 0])) >= MIN_BETA_COUNT:
            keys[index] = np.nan_to_num(betas + 0.0).tobytes()
    keys |= _match_fingerprints(fingerprints)
    sets = defaultdict(list)
    for index in sorted(keys):
        sets[keys[index]].append(scans[index])
    yield from (copies for copies in sets.values() if len(copies) > 1)


def _stack_edges(matrix: np.ndarray) -> np.ndarray:
    """Return the upper triangle of a connectivity `matrix` as one column."""
    return np.nan_to_num(matrix[np.triu_indices(len(matrix), 1)])[:, None]


def _sample_normalized_values(series: np.ndarray) -> np.ndarray:
    """Return evenly spaced values of the centred `series`, scaled to unit norm unless all are zero."""
    if len(series) < 2:
        return np.zeros(0)
    centred = np.nan_to_num(series - series.mean(axis=0, dtype=float))
    # Scaling each region keeps one region with large units from deciding alone.
    scaled = centred / np.maximum(np.abs(centred).max(axis=0), np.finfo(float).tiny)
    values = scaled.ravel()[np.unique(np.linspace(0, scaled.size - 1, MAX_FINGERPRINT_VALUES).astype(int))]
    return values / (np.linalg.norm(values) or 1)


def _match_fingerprints(fingerprints: dict[int, np.ndarray]) -> dict[int, int]:
    """Map each index to that of a representative among the `fingerprints` within the tolerance."""
    indices = sorted(fingerprints, key=lambda index: fingerprints[index][0])
    vectors = np.array([fingerprints[index] for index in indices]).reshape(-1, FINGERPRINT_SIZE)
    radius = SERIES_TOLERANCE * np.sqrt(FINGERPRINT_SIZE)
    starts = np.searchsorted(vectors[:, 0], vectors[:, 0] - radius)
    representatives: dict[int, int] = {}
    for position, (index, start) in enumerate(zip(indices, starts, strict=True)):
        distances = np.linalg.norm(vectors[start : position + 1] - vectors[position], axis=1)
        match = indices[start + np.argmax(distances <= radius)]
        representatives[index] = representatives.get(match, match)
    return representatives
