"""Study-level quality checks, with their warnings and notes."""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from boldgraph.cohort import SeriesCohort
from boldgraph.common.formatting import format_list
from boldgraph.quality.balance import compare_groups
from boldgraph.quality.inclusion import CohortSelection
from boldgraph.quality.motion import summarize_qc_fc
from boldgraph.quality.scans import QualityLimits, ScanRecord
from boldgraph.quality.tables import build_covariates_table

# Warning thresholds: three times the chance rate, and a correlation as large as many real ones.
MAX_SIGNIFICANT_QC_FC_FRACTION = 0.15
MAX_SMOOTHING_CORRELATION = 0.3
MAX_NOTES = 50

_VARIABLE_DESCRIPTIONS = {
    "length": "scan length",
    "repetition_time": "repetition time (TR)",
    "missing_regions": "how many regions they lack",
}


def summarize_quality(
    selection: CohortSelection,
    groups: list[str],
    limits: QualityLimits,
    series: SeriesCohort | None,
    coordinates: np.ndarray | None,
) -> dict[str, Any]:
    """Return the study-level entries of quality.json.

    `coordinates` (analysed regions, 3) are the region centroids in mm, or None without an atlas.
    """
    included_scans = [scan for scan in selection.scans if scan.included]
    labels = pd.Series([subject.participant.group for subject in selection.included], dtype=object)
    variables = build_covariates_table(selection.included).drop(columns="participant_id")
    variables["missing_regions"] = (~selection.region_mask[:, selection.analyzed_mask]).sum(axis=1)
    comparisons = (compare_groups(str(name), values, labels, groups) for name, values in variables.items())

    qc_fc = None
    if series is not None and "motion" in variables and len(series.regions) > 1:
        sites = variables["site"].fillna("") if "site" in variables else [""] * len(labels)
        strata = list(zip(labels, sites, strict=True))
        motion = variables["motion"].to_numpy(float)
        qc_fc = summarize_qc_fc(series.runs, motion, strata, coordinates)

    summary: dict[str, Any] = {
        "groups": {group: int((labels == group).sum()) for group in groups},
        "regions": _summarize_regions(selection),
        "balance": [comparison for comparison in comparisons if comparison],
        "connectivity_motion": qc_fc,
        "smoothing_correlation": _summarize_smoothing(included_scans),
        "betas": _summarize_betas(included_scans),
    }
    warnings = _build_scan_warnings(selection) + _build_study_warnings(summary)
    notes = (
        _build_region_notes(summary["regions"])
        + _build_motion_notes(selection, limits.max_mean_fd)
        + _collect_scan_notes(included_scans)
    )
    return summary | {"warnings": warnings, "notes": notes}


def _summarize_regions(selection: CohortSelection) -> dict[str, Any]:
    missing_counts = (~selection.region_mask).sum(axis=0)

    def list_regions(mask: np.ndarray) -> list[dict[str, Any]]:
        return [
            {"region": selection.regions[index], "subjects": int(missing_counts[index])}
            for index in np.flatnonzero(mask)
        ]

    return {
        "analysed": int(selection.analyzed_mask.sum()),
        "dropped": list_regions(~selection.analyzed_mask),
        "missing": list_regions(selection.analyzed_mask & (missing_counts > 0)),
    }


def _summarize_smoothing(scans: list[ScanRecord]) -> dict[str, float] | None:
    values = [value for scan in scans if (value := scan.metadata.get("smoothing_correlation")) is not None]
    return {"median": float(np.median(values)), "max": max(values)} if values else None


def _summarize_betas(scans: list[ScanRecord]) -> dict[str, str] | None:
    glm_scans = [scan for scan in scans if scan.effects is not None]
    if not glm_scans:
        return None
    units = {scan.metadata.get("glm", {}).get("units", "input") for scan in glm_scans}
    return {"contrast": glm_scans[0].contrasts[0], "units": units.pop() if len(units) == 1 else "mixed"}


def _build_scan_warnings(selection: CohortSelection) -> list[str]:
    scans = [
        scan for subject in selection.subjects if not subject.participant.excluded for scan in subject.scans
    ]
    included_scans = [scan for scan in scans if scan.included]
    warnings = []
    if 2 * len(included_scans) < len(scans):
        warnings.append(f"Most scans are excluded: {len(scans) - len(included_scans)} of {len(scans)}.")
    if overruled := [scan.name for scan in included_scans if scan.failed_checks]:
        warnings.append(f"Kept by quality.include although a check failed: {format_list(overruled)}.")
    if failed_scans := [scan for scan in included_scans if scan.glm_error]:
        names = format_list(scan.name for scan in failed_scans)
        warnings.append(f"No betas came from {names}. {failed_scans[0].glm_error}")
    if copies := [f"{scan.name} = {scan.copy_of[0]}" for scan in scans if scan.copy_of]:
        warnings.append(
            f"Different subjects have the same data: {format_list(copies)}. The analyses exclude such copies."
        )
    return warnings


def _build_study_warnings(summary: dict[str, Any]) -> list[str]:
    warnings = [
        f"The groups differ in {_VARIABLE_DESCRIPTIONS.get(check['variable'], check['variable'])} "
        f"(uncorrected p = {check['p_value']:.2g}), which could by itself tell them apart."
        for check in summary["balance"]
        if check["differs"]
    ]
    motion = summary["connectivity_motion"]
    if motion and motion["significant_share"] > MAX_SIGNIFICANT_QC_FC_FRACTION:
        warnings.append(
            f"{motion['significant_share']:.0%} of the connections correlate with motion, "
            "against 5% by chance. A stricter denoise.strategy may help."
        )
    if (smoothing := summary["smoothing_correlation"]) and smoothing["median"] > MAX_SMOOTHING_CORRELATION:
        warnings.append(
            f"Smoothing alone correlates neighbouring regions by {smoothing['median']:.2f}. "
            "A smaller smoothing.fwhm lessens that."
        )
    if summary["betas"] and summary["betas"]["units"] == "mixed":
        warnings.append("Some series are centred and some are not, so their betas are in different units.")
    return warnings


def _build_motion_notes(selection: CohortSelection, limit: float) -> list[str]:
    """Note subjects whose motion in the participants table exceeds `limit`.

    The unit and method of that value are unknown, so it excludes no subject.
    """
    unmeasured = [
        subject
        for subject in selection.included
        if all(scan.metadata.get("mean_fd") is None for scan in subject.included_scans)
    ]
    table = build_covariates_table(unmeasured)
    if "motion" not in table or not (exceeds_limit := table["motion"] > limit).any():
        return []
    return [
        f"The participants table gives {exceeds_limit.sum()} subjects more motion than quality.max_mean_fd "
        f"({limit:g} mm): {format_list(table['participant_id'][exceeds_limit])}. "
        "It was not measured here, so they stay in; quality.exclude leaves them out."
    ]


def _build_region_notes(regions: dict[str, Any]) -> list[str]:
    descriptions = {
        "dropped": "Regions left out, as they are not covered or constant",
        "missing": "Regions analysed although a few subjects lack them",
    }
    return [
        f"{text} ({len(regions[kind])}): {format_list(entry['region'] for entry in regions[kind])}."
        for kind, text in descriptions.items()
        if regions[kind]
    ]


def _collect_scan_notes(scans: list[ScanRecord]) -> list[str]:
    """Return the `MAX_NOTES` most common distinct notes. Each scan's report page lists all of its own."""
    counts = Counter(note for scan in scans for note in dict.fromkeys(scan.metadata.get("notes", ())))
    first_scan_names = {
        note: scan.name for scan in reversed(scans) for note in scan.metadata.get("notes", ())
    }
    return [
        f"{first_scan_names[note] if count == 1 else f'{count} scans'}: {note}"
        for note, count in counts.most_common(MAX_NOTES)
    ]
