"""Inclusion of scans and subjects, from the QC checks, the participants table and the user's overrides."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from boldgraph.errors import InputError
from boldgraph.preprocess.regression.glm import compute_fixed_effects
from boldgraph.quality.duplicates import mark_duplicates
from boldgraph.quality.regions import match_regions, pool_regions, select_analyzed_regions
from boldgraph.quality.scans import QualityLimits, ScanRecord, append_reason, check_scan


class ParticipantLike(Protocol):
    """A row of the participants table, from the study model or from the cohort step's settings."""

    @property
    def id(self) -> str: ...
    @property
    def group(self) -> str | None: ...
    @property
    def covariates(self) -> dict[str, str]: ...
    @property
    def excluded(self) -> str | None: ...


@dataclass(frozen=True)
class InclusionPolicy:
    limits: QualityLimits
    # `include` and `exclude` hold scan names, or participant IDs that apply to all of a subject's scans.
    include: list[str] = field(default_factory=list)  # failed checks are overruled
    exclude: dict[str, str | None] = field(default_factory=dict)  # with the user's reason
    needs_betas: bool = False
    min_group_size: int = 0  # the minimum number of subjects per group; 0 without analyses
    keep_regions: bool = False  # true in prediction, where the stored model defines the regions
    design_exclusions: dict[str, str] = field(default_factory=dict)  # scan name -> reason


@dataclass(frozen=True)
class CohortSubject:
    participant: ParticipantLike
    scans: list[ScanRecord]

    @property
    def included_scans(self) -> list[ScanRecord]:
        return [scan for scan in self.scans if scan.included]

    @property
    def reason(self) -> str | None:
        """The reason for exclusion, or None if the subject is included."""
        if self.participant.excluded:
            return self.participant.excluded
        if self.included_scans:
            return None
        if len(reasons := {scan.reason for scan in self.scans}) > 1:
            return " ".join(f"{scan.name}: {scan.reason}" for scan in self.scans)
        return reasons.pop() if reasons else "No scan was found for this row of the participants table."

    def combine_effects(self) -> np.ndarray | None:
        """Return the fixed-effects betas and standard errors over runs, shape (2, contrasts, regions)."""
        runs = [scan.effects for scan in self.included_scans if scan.effects is not None]
        if len(runs) < 2:
            return runs[0] if runs else None
        return np.array(compute_fixed_effects(*np.stack(runs, axis=1)))

    def compute_region_mask(self) -> np.ndarray:
        """Return a mask (regions,) of the regions that have data in all included runs."""
        masks = [scan.region_mask for scan in self.included_scans]
        if (effects := self.combine_effects()) is not None:
            masks.append(np.isfinite(effects[0, 0]))
        return np.logical_and.reduce(masks)


@dataclass(frozen=True)
class CohortSelection:
    subjects: list[CohortSubject]  # included and excluded, sorted by ID
    included: list[CohortSubject]
    regions: list[str]  # analysed and dropped
    region_mask: np.ndarray  # (included subjects, regions)
    analyzed_mask: np.ndarray  # (regions,)

    @property
    def scans(self) -> list[ScanRecord]:
        return [scan for subject in self.subjects for scan in subject.scans]

    @property
    def included_matrices(self) -> dict[str, np.ndarray]:
        """The connectivity matrices that the included scans were given as, by scan name."""
        return {scan.name: scan.matrix for scan in self.scans if scan.included and scan.matrix is not None}

    @property
    def analyzed_regions(self) -> list[str]:
        return [self.regions[index] for index in np.flatnonzero(self.analyzed_mask)]

    @property
    def dropped_regions(self) -> list[str]:
        return [self.regions[index] for index in np.flatnonzero(~self.analyzed_mask)]


def select_cohort(
    participants: Sequence[ParticipantLike],
    scans: list[ScanRecord],
    policy: InclusionPolicy,
    atlas_order: list[str],
) -> CohortSelection:
    """Select the scans, subjects and regions to analyse. `scans` are updated in place with the results."""
    subjects = {participant.id: CohortSubject(participant, []) for participant in participants}
    for scan in scans:
        subject = subjects[scan.participant]
        subject.scans.append(scan)
        scan.overruled = scan.name in policy.include or scan.participant in policy.include
        for name in (scan.participant, scan.name):
            if name in policy.exclude:
                scan.blocking_reason = append_reason("Named in quality.exclude.", policy.exclude[name])
        scan.blocking_reason = (
            scan.blocking_reason or subject.participant.excluded or policy.design_exclusions.get(scan.name)
        )
        check_scan(scan, policy.limits, subject.participant.covariates.get("motion"))
    regions = pool_regions(scans) if policy.keep_regions else match_regions(scans, policy.limits, atlas_order)
    groups = {participant.id: participant.group for participant in participants}
    mark_duplicates(scans, groups, excludes=policy.min_group_size > 0)  # copies mislead only the analyses

    sorted_subjects = [subjects[name] for name in sorted(subjects)]
    if policy.needs_betas:
        for subject in sorted_subjects:
            _exclude_scans_without_betas(subject)
    included = [subject for subject in sorted_subjects if subject.included_scans]
    region_mask = np.array([subject.compute_region_mask() for subject in included], bool).reshape(
        len(included), len(regions)
    )
    analyzed_mask = (
        select_analyzed_regions(region_mask) & ~_find_constant_betas(included)
    ) | policy.keep_regions
    return CohortSelection(sorted_subjects, included, regions, region_mask, analyzed_mask)


def validate_cohort_size(selection: CohortSelection, policy: InclusionPolicy, groups: list[str]) -> None:
    """Raise `InputError`, with the most common exclusion reasons, if too little data remains to analyse."""
    # Scans of groups that are not compared do not count as exclusions.
    eligible_subjects = [subject for subject in selection.subjects if not subject.participant.excluded]
    scans = [
        scan
        for subject in eligible_subjects
        for scan in subject.scans
        if scan.name not in policy.design_exclusions
    ]
    excluded_scans = [scan for scan in scans if not scan.included]
    group_sizes = Counter(subject.participant.group for subject in selection.included)

    if scans and not any(scan.regions for scan in scans):
        raise InputError(
            f"None of the {len(scans)} scans could be used.{_format_exclusion_reasons(excluded_scans)}"
        )
    failed_scans = [scan for scan in scans if scan.glm_error and scan.regions]
    if failed_scans and not any(scan.effects is not None for scan in scans):
        raise InputError(
            f"The GLM failed for every scan. {failed_scans[0].name}: {failed_scans[0].glm_error}"
        )
    if not policy.min_group_size:
        return
    too_small = any(group_sizes[group] < policy.min_group_size for group in groups)
    has_one_group = len(group_sizes) < 2 <= len(groups)
    if (2 * len(excluded_scans) > len(scans) and too_small) or (excluded_scans and has_one_group):
        remaining = ", ".join(f"{group_sizes[group]} in {group}" for group in groups)
        raise InputError(
            f"{len(excluded_scans)} of {len(scans)} scans are excluded, which leaves {remaining}; "
            f"the analyses require {policy.min_group_size} subjects per group."
            f"{_format_exclusion_reasons(excluded_scans)}\n"
            "Fix the excluded scans, list them in quality.include, or set `analyses: []` for the QC report."
        )
    if selection.included and selection.analyzed_mask.sum() < 2:
        raise InputError(
            "Fewer than two regions have data in 90% of the subjects. Set `analyses: []` to list the missing "
            "regions in the QC report, then add the affected subjects to quality.exclude."
        )


def _exclude_scans_without_betas(subject: CohortSubject) -> None:
    if not any(scan.effects is not None for scan in subject.included_scans):
        for scan in subject.included_scans:
            scan.blocking_reason = (
                scan.glm_error or "It gave no betas, as it has no events. Add its events file."
            )


def _find_constant_betas(subjects: list[CohortSubject]) -> np.ndarray | np.bool:
    """Return a mask of the regions whose beta is identical in all `subjects`, such as a zero fill value."""
    betas = np.array(
        [effects[0, 0] for subject in subjects if (effects := subject.combine_effects()) is not None]
    )
    if len(betas) < 2:
        return np.False_
    is_constant = np.fmax.reduce(betas) == np.fmin.reduce(betas)
    return is_constant & ~is_constant.all()


def _format_exclusion_reasons(excluded_scans: list[ScanRecord], max_count: int = 4) -> str:
    """Format one example of each of the `max_count` most common reasons, ignoring numbers in them."""
    scans_by_reason: dict[str, list[ScanRecord]] = {}
    for scan in excluded_scans:
        reason = str(scan.reason).replace(scan.name, "").replace(scan.participant, "")
        scans_by_reason.setdefault(re.sub(r"[\d.]+", "", reason)[:60], []).append(scan)
    most_common = sorted(scans_by_reason.values(), key=len, reverse=True)[:max_count]
    return "".join(
        f"\n  {len(similar)} like {similar[0].name}: {similar[0].reason}" for similar in most_common
    )
