"""Match regions by name across scans, and drop those that are missing in too many subjects."""

from collections import Counter

import numpy as np

from boldgraph.common.formatting import format_list
from boldgraph.common.text import normalize_text
from boldgraph.quality.scans import QualityLimits, ScanRecord

# A region is analysed if it is missing in at most this fraction of the subjects.
MAX_MISSING_SUBJECT_FRACTION = 0.1


def match_regions(scans: list[ScanRecord], limits: QualityLimits, atlas_order: list[str]) -> list[str]:
    """Reorder `scans` in place to the study's regions, check for missing ones, and return the names.

    The study's regions are those of the most common header, and any that most scans name. Only included scans
    count, so an excluded scan does not affect the others.
    """
    scans = [scan for scan in scans if scan.regions]
    reference_scans = [scan for scan in scans if scan.included] or scans
    _assign_names_by_position(scans, reference_scans)
    regions = _find_consensus_names(reference_scans, atlas_order)
    for scan in scans:
        if scan.regions != regions:
            _check_region_names(scan, regions, limits)
            _reorder_regions(scan, regions)

    reference_scans = [scan for scan in reference_scans if scan.included] or reference_scans
    consensus_mask = 2 * np.sum([scan.region_mask for scan in reference_scans], axis=0) >= len(
        reference_scans
    )
    for scan in scans:
        region_mask = scan.region_mask
        missing = [regions[index] for index in np.flatnonzero(consensus_mask & ~region_mask)]
        scan.missing_regions = len(missing)
        failure_message = (
            f"It lacks {len(missing)} of the study's {consensus_mask.sum()} regions, more than "
            f"{limits.max_missing_regions:.0%} (quality.max_missing_regions): {format_list(missing)}. "
            "They are not covered, constant or absent."
        )
        scan.check_limit(len(missing), limits.max_missing_regions * consensus_mask.sum(), failure_message)
        if region_mask.sum() < 2 and not scan.blocking_reason:
            scan.blocking_reason = (
                " ".join(scan.failed_checks) or "Fewer than two regions have data. Check the atlas."
            )
    return regions


def pool_regions(scans: list[ScanRecord]) -> list[str]:
    """Reorder `scans` in place to the union of their regions, without checks, and return the names."""
    regions: list[str] = []
    for header in dict.fromkeys(tuple(scan.regions) for scan in scans):
        regions = list(dict.fromkeys(regions + _canonicalize_names(list(header), regions)))
    for scan in scans:
        if scan.regions and scan.regions != regions:
            _reorder_regions(scan, regions)
    return regions


def select_analyzed_regions(region_mask: np.ndarray) -> np.ndarray:
    """Return a mask (regions,) of the regions to analyse, from `region_mask` (subjects, regions)."""
    return (~region_mask).sum(axis=0) <= MAX_MISSING_SUBJECT_FRACTION * len(region_mask) + 1e-9


def _has_positional_names(names: list[str]) -> bool:
    return all(name == f"region_{number}" for number, name in enumerate(names, start=1))


def _assign_names_by_position(scans: list[ScanRecord], reference_scans: list[ScanRecord]) -> None:
    """Give headerless scans the header of `reference_scans`, if it is unique and of the same length."""
    headers = Counter(
        tuple(scan.regions) for scan in reference_scans if not _has_positional_names(scan.regions)
    )
    if len({tuple(map(normalize_text, header)) for header in headers}) == 1:
        header = headers.most_common(1)[0][0]
        for scan in scans:
            if len(scan.regions) == len(header) and _has_positional_names(scan.regions):
                scan.regions = list(header)
                scan.add_note("A series without a header took the region names of the others, by position.")


def _find_consensus_names(reference_scans: list[ScanRecord], atlas_order: list[str]) -> list[str]:
    headers = Counter(tuple(scan.regions) for scan in reference_scans)
    modal_header = list(headers.most_common(1)[0][0]) if headers else []
    if _has_positional_names(modal_header):
        return modal_header
    name_counts: Counter[str] = Counter()
    for header, count in headers.most_common():
        name_counts.update(dict.fromkeys(_canonicalize_names(list(header), modal_header), count))
    names = [
        name
        for name, count in name_counts.items()
        if 2 * count > len(reference_scans) or name in set(modal_header)
    ]
    atlas_indices = {name: index for index, name in enumerate(atlas_order)}
    return sorted(names, key=lambda name: atlas_indices.get(name, len(atlas_indices)))


def _canonicalize_names(names: list[str], regions: list[str]) -> list[str]:
    """Map `names` to their spelling in `regions`, ignoring case and spacing unless that is ambiguous."""
    spelling = {normalize_text(region): region for region in regions}
    if len(spelling) < len(regions) or len({normalize_text(name) for name in names}) < len(names):
        return names
    return [spelling.get(normalize_text(name), name) for name in names]


def _check_region_names(scan: ScanRecord, regions: list[str], limits: QualityLimits) -> None:
    if _has_positional_names(scan.regions):
        scan.blocking_reason = scan.blocking_reason or (
            f"Its {len(scan.regions)} unnamed columns cannot be matched to the other subjects' "
            f"{len(regions)} regions. Add a header of region names."
        )
    scan_names, study_names = dict.fromkeys(_canonicalize_names(scan.regions, regions)), set(regions)
    unexpected = [name for name in scan_names if name not in study_names]
    missing = [name for name in regions if name not in scan_names]
    if unexpected and (missing or len(unexpected) > limits.max_missing_regions * len(regions)):
        scan.concern = max(scan.concern, 2.0)
        scan.failed_checks.append(
            f"Its region names differ from the other subjects': it has {format_list(unexpected)}"
            + (f", but not {format_list(missing)}" if missing else "")
            + ". Use one atlas and one spelling."
        )
    elif unexpected:
        scan.add_note(f"Columns that most subjects do not have were left out: {format_list(unexpected)}.")


def _reorder_regions(scan: ScanRecord, regions: list[str]) -> None:
    column_indices = {name: index for index, name in enumerate(_canonicalize_names(scan.regions, regions))}
    source_indices = np.array([column_indices.get(name, -1) for name in regions], dtype=int)
    scan.regions = regions
    if scan.series is not None:
        scan.series = np.where(source_indices >= 0, scan.series[..., source_indices], np.nan)
    if scan.matrix is not None:
        padded = np.pad(scan.matrix, (0, 1), constant_values=np.nan)  # index -1 selects the padding
        scan.matrix = padded[np.ix_(source_indices, source_indices)]
    if scan.effects is not None:
        scan.effects = np.where(source_indices >= 0, scan.effects[..., source_indices], np.nan)
