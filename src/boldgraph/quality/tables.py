"""Build the cohort's tables and arrays, which docs/outputs/scans.md describes."""

from typing import Any

import numpy as np
import pandas as pd

from boldgraph.cohort import BetaCohort, ScanArray, SeriesCohort
from boldgraph.quality.inclusion import CohortSelection, CohortSubject
from boldgraph.quality.scans import ScanRecord, summarize_registration

COVARIATES = ("site", "age", "sex", "motion", "length", "repetition_time")
_METADATA_COLUMNS = (
    *("volumes", "kept_volumes", "repetition_time", "strategy", "degrees_of_freedom"),
    *("mean_fd", "max_fd", "mean_dvars", "tsnr"),
)
SCAN_COLUMNS = (
    *("scan", "participant_id", "group", "included", "reason", "overruled", "concern", *_METADATA_COLUMNS),
    *("coverage", "missing_regions", "registration", "registration_margin", "smoothing_correlation"),
)


def build_participants_table(selection: CohortSelection, has_scans: bool) -> pd.DataFrame:
    rows = [
        {
            "participant_id": subject.participant.id,
            "group": subject.participant.group,
            "included": subject.reason is None,
            "reason": subject.reason,
            "scans": len(subject.scans) if has_scans else 0,
            "included_scans": len(subject.included_scans) if has_scans else 0,
        }
        for subject in selection.subjects
    ]
    return pd.DataFrame(rows).join(build_covariates_table(selection.subjects).drop(columns="participant_id"))


def build_scans_table(subjects: list[CohortSubject]) -> pd.DataFrame:
    rows = [
        _build_scan_row(scan, subject.participant.group) for subject in subjects for scan in subject.scans
    ]
    return pd.DataFrame(rows, columns=SCAN_COLUMNS)


def build_covariates_table(subjects: list[CohortSubject]) -> pd.DataFrame:
    """Return one row per subject, with the `COVARIATES` that are known for at least one subject.

    The repetition time is left out if all subjects share it.
    """
    table = pd.DataFrame([_collect_covariates(subject) for subject in subjects], columns=COVARIATES)
    for name in ("age", "motion", "length", "repetition_time"):
        table[name] = pd.to_numeric(table[name], errors="coerce")
    if table["repetition_time"].nunique() < 2:
        table = table.drop(columns="repetition_time")
    table = table.dropna(axis="columns", how="all")
    table.insert(0, "participant_id", [subject.participant.id for subject in subjects])
    return table


def build_labels_table(
    subjects: list[CohortSubject], control: str | None, covariates: list[str]
) -> pd.DataFrame:
    covariate_rows = [_collect_covariates(subject) for subject in subjects]
    groups = [subject.participant.group for subject in subjects]
    return pd.DataFrame(
        {
            "participant_id": [subject.participant.id for subject in subjects],
            "group": groups,
            "control": np.array([group is not None and group == control for group in groups], bool),
        }
        | {name: [row.get(name) for row in covariate_rows] for name in ["site", *covariates]}
    )


def build_series_cohort(selection: CohortSelection) -> SeriesCohort:
    runs = [
        [
            np.where(region_mask, scan.series, np.nan)[:, selection.analyzed_mask]
            if not (region_mask.all() and selection.analyzed_mask.all())
            else scan.series
            for scan in subject.included_scans
            if scan.series is not None
        ]
        for subject, region_mask in zip(selection.included, selection.region_mask, strict=True)
    ]
    subjects = [subject.participant.id for subject in selection.included]
    return SeriesCohort(subjects, selection.analyzed_regions, runs, selection.dropped_regions)


def build_beta_cohort(selection: CohortSelection) -> BetaCohort:
    """Collect the betas of the first contrast; NaN for a subject without betas."""
    betas = np.full(selection.region_mask.shape, np.nan)
    for row, subject in enumerate(selection.included):
        if (effects := subject.combine_effects()) is not None:
            betas[row] = effects[0, 0]
    subjects = [subject.participant.id for subject in selection.included]
    analyzed_betas = betas[:, selection.analyzed_mask]
    return BetaCohort(subjects, selection.analyzed_regions, analyzed_betas, selection.dropped_regions)


def build_scan_betas(selection: CohortSelection) -> ScanArray:
    """Collect each included scan's own betas, for a study whose input is betas or contrast images."""
    betas = [scan.effects[0, 0] for scan in selection.scans if scan.included and scan.effects is not None]
    return ScanArray(selection.analyzed_regions, np.array(betas)[:, selection.analyzed_mask])


def build_group_betas_table(cohort: BetaCohort, labels: pd.DataFrame) -> pd.DataFrame:
    betas = pd.DataFrame(cohort.betas, columns=cohort.regions)
    return pd.concat([labels[["participant_id", "group"]], betas], axis="columns")


def build_contrasts_table(selection: CohortSelection) -> pd.DataFrame:
    """Return one row per included subject, contrast and region, with runs combined by fixed effects."""
    glm_subjects = [
        (
            subject.participant.id,
            effects,
            [scan for scan in subject.included_scans if scan.effects is not None],
        )
        for subject in selection.included
        if (effects := subject.combine_effects()) is not None
    ]
    ids, effects, runs = zip(*glm_subjects, strict=True)
    index = pd.MultiIndex.from_product(
        [ids, runs[0][0].contrasts, selection.regions], names=["participant_id", "contrast", "region"]
    )
    betas, errors = np.stack(effects, axis=1).reshape(2, -1)
    run_counts = [sum(np.isfinite(scan.effects[0]) for scan in subject_runs) for subject_runs in runs]
    columns = {"beta": betas, "t": betas / errors, "standard_error": errors, "runs": np.ravel(run_counts)}
    return pd.DataFrame(columns, index).swaplevel().reset_index()


def _collect_covariates(subject: CohortSubject) -> dict[str, Any]:
    """Return the participants table's covariates, with motion, length and TR from the included scans."""
    covariates: dict[str, Any] = dict(subject.participant.covariates)
    scans = subject.included_scans or subject.scans
    if motion := [scan.metadata["mean_fd"] for scan in scans if scan.metadata.get("mean_fd") is not None]:
        covariates["motion"] = sum(motion) / len(motion)
    if times := [seconds for scan in scans if (seconds := scan.rounded_repetition_time)]:
        covariates["repetition_time"] = round(sum(times) / len(times), 6)
    if lengths := [len(scan.series) for scan in subject.included_scans if scan.series is not None]:
        covariates["length"] = sum(lengths)
    return covariates


def _build_scan_row(scan: ScanRecord, group: str | None) -> dict[str, Any]:
    coverage = list((scan.metadata.get("coverage") or {}).values())
    verdict, margin = summarize_registration(scan.metadata)
    return {name: scan.metadata.get(name) for name in (*_METADATA_COLUMNS, "smoothing_correlation")} | {
        "scan": scan.name,
        "participant_id": scan.participant,
        "group": group,
        "included": scan.included,
        "reason": scan.reason,
        "overruled": " ".join(scan.failed_checks) if scan.included and scan.failed_checks else None,
        "concern": round(scan.concern, 3) if scan.regions else None,
        "coverage": sum(coverage) / len(coverage) if coverage else None,
        "missing_regions": scan.missing_regions,
        "registration": verdict,
        "registration_margin": margin,
    }
