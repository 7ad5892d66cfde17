"""Which steps and analyses a study's input and settings allow."""

from collections import Counter
from typing import Literal, get_args

from boldgraph.config.types import Analysis
from boldgraph.dag.constants import CV_FOLD_COUNT
from boldgraph.errors import InputError
from boldgraph.stats.columns import canonicalize_levels
from boldgraph.study.classification import check_classified_factor, get_classified_factor
from boldgraph.study.model import Participant, Scan, Study


def has_images(study: Study) -> bool:
    return study.entry in ("raw", "preprocessed")


def has_series(study: Study) -> bool:
    """Matrices count: the cohort step makes surrogate series that have their correlations."""
    return has_images(study) or study.entry in ("series", "matrices")


def has_glm(study: Study, scan: Scan) -> bool:
    """Images get a GLM wherever they have events; ROI time series only if `glm.contrast` is set."""
    is_requested = has_images(study) or study.config.glm.contrast is not None
    return has_series(study) and scan.events is not None and is_requested


def has_betas(study: Study) -> bool:
    return not has_series(study) or any(has_glm(study, scan) for scan in study.scans)


def list_candidates(study: Study) -> list[Participant]:
    """List the participants who will be analysed unless their data fail a check."""
    scanned = {scan.participant for scan in study.scans}
    return [
        participant
        for participant in study.participants
        if (participant.group or not study.groups) and not participant.excluded
        if study.entry == "betas" or participant.id in scanned
    ]


def has_tested_terms(study: Study) -> bool:
    """Return whether the study has a design whose variables all vary among the selected participants."""
    if study.design is None:
        return False
    names = [scan.name for scan in study.scans] or [participant.id for participant in study.participants]
    rows = [study.design.variables[name] for name in names if name in study.design.variables]
    return all(
        name in study.design.measured or len({row[name] for row in rows}) > 1 for name in study.design.factors
    )


def list_sites(study: Study) -> set[str]:
    return {site for participant in list_candidates(study) if (site := participant.covariates.get("site"))}


def _count_level_subjects(study: Study, factor: str) -> dict[str, int]:
    assert study.design is not None
    rows = study.design.variables
    names = {scan.name: scan.participant for scan in study.scans} or {
        each.id: each.id for each in study.participants
    }
    names = {name: participant for name, participant in names.items() if name in rows}
    levels = canonicalize_levels([rows[name][factor] for name in names])
    subjects = [rows[name].get(study.design.subject, participant) for name, participant in names.items()]
    counts = Counter(level for level, _ in set(zip(levels, subjects, strict=True)))
    return {level: counts[level] for level in study.design.factors[factor].levels}


def _varies_within_participants(study: Study, name: str) -> bool:
    """Return whether the variable `name` differs between scans whose betas the cohort averages."""
    rows = study.design.variables if study.design else {}
    pairs = {(scan.participant, rows[scan.name][name]) for scan in study.scans if scan.name in rows}
    return len(pairs) > len({participant for participant, _ in pairs})


def get_dag_factor(study: Study) -> str | None:
    """Return the variable whose levels get a graph each: the groups, else the first factor that allows it."""
    if study.design is None or not has_tested_terms(study):
        return None
    design, allows_series = study.design, has_series(study) and study.config.dag.rows != "betas"
    for name in sorted(design.factors, key=lambda name: name != design.group_variable):
        if (
            design.factors[name].levels
            and (allows_series or not _varies_within_participants(study, name))
            and (name == design.group_variable or min(_count_level_subjects(study, name).values()) > 1)
        ):
            return name
    return None


def describe_skipped_dag(study: Study) -> list[str]:
    """Return a note if the joint DAG is configured, but does not apply to the tested terms."""
    if "dag" not in study.config.analyses or not has_tested_terms(study) or get_dag_factor(study):
        return []
    return [
        "The joint DAG was skipped: it fits a graph for each level of a factor, and the formula has no "
        "factor with two subjects in every level. A factor that varies between a participant's scans needs "
        "time series as dag.rows."
    ]


def get_dag_rows(study: Study) -> Literal["betas", "series", "contrasts"]:
    """Return the kind of observations that the joint DAG is fitted to."""
    config, factor = study.config.dag, get_dag_factor(study)
    needs_series = not has_betas(study) or (factor is not None and _varies_within_participants(study, factor))
    if config.rows == "series" or (config.rows == "auto" and needs_series):
        return "series"
    # Betas and series that come without their voxels leave nothing to screen; the summary says so.
    return "contrasts" if config.screen is not None and study.entry not in ("betas", "series") else "betas"


def describe_skipped_classification(study: Study) -> list[str]:
    """Return a note if classification is configured, but does not apply to the tested terms.

    There is none where the user asked for it in `analyses`: `validate_analyses` then raises the reason.
    """
    analyses = set(study.config.analyses)
    if "classification" not in analyses or not has_series(study) or not has_tested_terms(study):
        return []
    try:
        check_classified_factor(study)
    except InputError as error:
        is_default = analyses == set(get_args(Analysis))
        is_required = not is_default if get_classified_factor(study) else len(analyses) == 1
        return [] if is_required else [f"The classifier was skipped. {error}"]
    return []


def has_classification(study: Study) -> bool:
    return has_series(study) and has_tested_terms(study) and not describe_skipped_classification(study)


def list_analyses(study: Study) -> list[Analysis]:
    """List the configured analyses that apply."""
    possible: list[Analysis] = ["statistics"] if has_tested_terms(study) else []
    possible += ["classification"] if has_classification(study) else []
    possible += ["dag"] if get_dag_factor(study) else []
    return [name for name in possible if name in study.config.analyses]


def validate_analyses(study: Study) -> None:
    """Raise now the InputError that a group step would raise only after every scan is processed."""
    if study.config.level == "participant":  # the per-scan steps may precede the last subjects
        return
    if "classification" in list_analyses(study):
        _validate_classification(study)
    if "dag" in list_analyses(study):
        _validate_dag(study)


def _validate_classification(study: Study) -> None:
    config = study.config.classification
    check_classified_factor(study)
    for key in ("harmonise", "leave_one_site_out"):
        if getattr(config, key) and len(list_sites(study)) < 2:
            raise InputError(
                f"classification.{key} needs at least two sites in the participants table's `site` column: "
                "add the column, or set it to false."
            )


def _validate_dag(study: Study) -> None:
    config, factor = study.config.dag, get_dag_factor(study)
    assert factor is not None
    if config.solver == "lagrangian" and config.score != "least_squares":
        raise InputError(
            "dag.solver: lagrangian solves the paper's objective only. Set dag.score: least_squares."
        )
    group, size = min(_count_level_subjects(study, factor).items(), key=lambda item: item[1])
    if size < 2:
        raise InputError(
            f"The joint DAG needs at least 2 subjects a group; '{group}' has {size}. "
            "Leave the group out with groups.compare, or take dag out of analyses."
        )
    if config.penalties == "cv" and size < CV_FOLD_COUNT:
        raise InputError(
            f"Cross-validating the penalties needs at least {CV_FOLD_COUNT} subjects a group; "
            f"'{group}' has {size}. Set dag.penalties: fixed."
        )
    if config.rows == "series" and not has_series(study):
        raise InputError("dag.rows: series needs time series, and this input has none. Set dag.rows: auto.")
    if config.rows == "betas" and not has_betas(study):
        raise InputError("dag.rows: betas needs events and a contrast. Set glm.contrast, or dag.rows: auto.")
