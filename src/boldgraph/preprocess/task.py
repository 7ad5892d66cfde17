"""Estimate the contrasts of a task run from its ROI time series, events and confounds."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from boldgraph.errors import InputError, ScanError
from boldgraph.preprocess.event_units import check_event_units
from boldgraph.preprocess.outliers import find_outlier_volumes
from boldgraph.preprocess.regression.contrasts import make_default_contrast, parse_contrast
from boldgraph.preprocess.regression.glm import GlmFit, build_task_design, fit_glm
from boldgraph.preprocess.regression.hrf import HRF_DURATION
from boldgraph.preprocess.regression.least_squares import mask_invalid_data
from boldgraph.preprocess.regression.strategies import (
    MOTION_COLUMNS,
    compute_sample_mask,
    get_available_columns,
    get_required_columns,
)

DEFAULT_CONTRAST = "stimuli - rest"


@dataclass(frozen=True)
class TaskModel:
    """GLM options. `contrasts` are expressions (default: all stimuli - rest); `high_pass` is in seconds."""

    contrasts: tuple[str, ...] = ()
    high_pass: float = 128.0
    derivative: bool = True
    motion: bool = True
    censor: float | None = None  # the framewise displacement threshold for censoring, in mm
    start_time: float | None = None  # a volume's sampling time within its TR, in seconds; default TR / 2


@dataclass(frozen=True)
class TaskFit:
    fit: GlmFit
    contrasts: list[str]
    trial_types: list[str]
    motion: bool  # whether there were motion parameters to regress
    notes: list[str]


def fit_task(
    series: np.ndarray,
    events: pd.DataFrame,
    confounds: pd.DataFrame,
    repetition_time: float,
    model: TaskModel,
    *,
    dropped_volumes: int = 0,
    outlier_margin: int | None = 0,
) -> TaskFit:
    """Fit the first-level GLM to `series` (volumes, regions); `repetition_time` is in seconds.

    Raise `InputError` unless the first contrast, which the group analyses use, is estimable. Later contrasts
    that are not estimable are NaN. The onsets count from `dropped_volumes` volumes before `series`.
    `outlier_margin` is the `margin` of `find_outlier_volumes`; None keeps the outlier volumes.
    """
    notes = check_event_units(events, len(series) + dropped_volumes, repetition_time)
    events = events.assign(onset=events["onset"] - dropped_volumes * repetition_time)
    events, selection_notes = _select_events_in_run(events, len(series) * repetition_time)
    notes += selection_notes
    motion = get_available_columns(confounds, MOTION_COLUMNS) if model.motion else []
    design = build_task_design(
        events,
        len(series),
        repetition_time,
        get_required_columns(confounds, motion),
        high_pass=model.high_pass,
        derivative=model.derivative,
        reference=0.5 if model.start_time is None else model.start_time / repetition_time,
    )

    names = list(dict.fromkeys(" ".join(text.split()) for text in model.contrasts))
    if names:
        vectors = [design.make_contrast_vector(parse_contrast(names[0], design.trial_types))]
    else:
        names, vectors = (
            [DEFAULT_CONTRAST],
            [design.make_contrast_vector(make_default_contrast(design.trial_types))],
        )
    for name in names[1:]:
        try:
            vectors.append(design.make_contrast_vector(parse_contrast(name, design.trial_types)))
        except InputError as error:
            vectors.append(np.full_like(vectors[0], np.nan))
            notes.append(str(error))

    kept = compute_sample_mask(confounds, model.censor)
    if outlier_margin is not None:
        stimuli = design.matrix[:, : len(design.trial_types) * (1 + model.derivative)]
        kept &= ~_find_unexplained_outliers(series, stimuli, kept, outlier_margin)
    fit = fit_glm(series, design, np.array(vectors), kept)
    if np.isnan(fit.weights[0]).any():
        raise ScanError(
            f"The contrast {names[0]!r} cannot be estimated: its trial types cannot be told from each other "
            "or from the baseline. Check the events, or set another glm.contrast."
        )
    if abs(vectors[0].sum()) > 1e-9 and _compute_rest_fraction(events, len(series) * repetition_time) < 0.05:
        notes.append(
            f"The events leave almost no rest, so {names[0]!r} is poorly determined. "
            "Set glm.contrast to a difference between trial types."
        )
    return TaskFit(fit, names, design.trial_types, bool(motion), notes)


def build_betas_table(
    regions: list[str], contrasts: list[str], betas: np.ndarray, standard_errors: np.ndarray
) -> pd.DataFrame:
    """Return one row per contrast and region, from `betas` and `standard_errors` (contrasts, regions)."""
    return pd.DataFrame(
        {
            "region": regions * len(contrasts),
            "contrast": np.repeat(contrasts, len(regions)),
            "beta": betas.ravel(),
            "t": (betas / standard_errors).ravel(),
            "standard_error": standard_errors.ravel(),
        }
    )


def _find_unexplained_outliers(
    series: np.ndarray, stimuli: np.ndarray, kept: np.ndarray, margin: int
) -> np.ndarray:
    """Return a mask of the outlier volumes that are not a strong response to `stimuli` (volumes, k)."""
    if (outliers := find_outlier_volumes(series, kept, margin)).any():
        values, volume_mask, _ = mask_invalid_data(series, kept)
        regressors = stimuli[volume_mask] - stimuli[volume_mask].mean(axis=0)
        residuals = values - regressors @ np.linalg.lstsq(regressors, values)[0]
        outliers[volume_mask] &= find_outlier_volumes(residuals, margin=margin)
    return outliers


def _select_events_in_run(events: pd.DataFrame, run_duration: float) -> tuple[pd.DataFrame, list[str]]:
    onsets = events["onset"].to_numpy(float)
    outside = (onsets >= run_duration) | (onsets + events["duration"].to_numpy(float) <= -HRF_DURATION)
    if 2 * outside.sum() > len(events):
        raise ScanError(
            f"{outside.sum()} of {len(events)} events lie outside the run's {run_duration:g} s. "
            "Check that the onsets are in seconds from the first volume, and check repetition_time."
        )
    if not outside.any():
        return events, []
    return events[~outside], ["Some events lie outside the run and were left out. Check repetition_time."]


def _compute_rest_fraction(events: pd.DataFrame, run_duration: float) -> float:
    onsets = events["onset"].to_numpy(float)
    starts, ends = np.sort(onsets), np.sort(onsets + events["duration"].to_numpy(float))
    gaps = np.clip([*starts, run_duration], 0, run_duration) - np.clip([0, *ends], 0, run_duration)
    return float(gaps[gaps > 0].sum() / run_duration)
