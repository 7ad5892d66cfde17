from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from nilearn.glm import compute_contrast
from nilearn.glm.contrasts import _compute_fixed_effects_params
from nilearn.glm.first_level import make_first_level_design_matrix, run_glm
from scipy import fft, linalg, signal, stats

from boldgraph.errors import ScanError
from boldgraph.preprocess.regression.autocorrelation import (
    compute_noise_spectrum,
    estimate_autocovariance,
    make_lag_diagonals,
)
from boldgraph.preprocess.regression.cosines import make_cosine_drift
from boldgraph.preprocess.regression.glm import build_task_design, compute_fixed_effects, fit_glm
from boldgraph.preprocess.regression.strategies import MOTION_COLUMNS
from boldgraph.preprocess.task import TaskModel, fit_task

VOLUME_COUNT = 240
EVENTS = pd.DataFrame({"onset": np.arange(10.0, 460, 38), "duration": 16.0, "trial_type": ["a", "b"] * 6})
DESIGN = build_task_design(EVENTS, VOLUME_COUNT, 2.0)
FULL_DESIGN = np.c_[DESIGN.matrix, make_cosine_drift(VOLUME_COUNT, 2.0, 128)]
NO_CONFOUNDS = pd.DataFrame(index=range(VOLUME_COUNT))


def sample_ar1_noise(seed, rho, regions=400):
    white = np.random.default_rng(seed).normal(size=(VOLUME_COUNT + 50, regions))
    return signal.lfilter([1], [1, -rho], white, axis=0)[50:]


def test_design_matches_nilearn():
    times = np.arange(VOLUME_COUNT) * 2.0 + 1
    reference = make_first_level_design_matrix(times, EVENTS, "spm + derivative", high_pass=1 / 128)
    assert DESIGN.matrix.shape[1] + DESIGN.drift_count == reference.shape[1]
    assert np.corrcoef(DESIGN.matrix[:, 1], reference["b"])[0, 1] > 0.998
    drift = reference.filter(regex="drift|constant").to_numpy()
    assert linalg.subspace_angles(make_cosine_drift(VOLUME_COUNT, 2.0, 128), drift).max() < 1e-8


def test_betas_and_t_values_match_nilearn():
    contrast = DESIGN.make_contrast_vector({"a": 1, "b": -1})
    series = sample_ar1_noise(0, 0.3) + np.outer(DESIGN.matrix[:, 0], np.linspace(-2, 2, 400))
    fit = fit_glm(series - series.mean(axis=0), DESIGN, contrast[None])
    reference = compute_contrast(
        *run_glm(series, FULL_DESIGN, noise_model="ar1"), np.pad(contrast, (0, DESIGN.drift_count))
    )
    np.testing.assert_allclose(fit.betas[0], reference.effect_size(), atol=0.06)
    t = fit.betas[0] / fit.standard_errors[0]
    assert np.corrcoef(t, reference.stat())[0, 1] > 0.99 and 0.85 < t.std() / reference.stat().std() < 1.05
    assert fit.autocorrelation == pytest.approx(0.3, abs=0.02) and not fit.is_percent


@pytest.mark.parametrize("rho", [0.5, -0.4])
@pytest.mark.parametrize("censored", [[], [0, 1, 2, 239], range(5, 240, 11), range(100, 130)])
def test_fit_glm_matches_gls_with_censoring(censored, rho):
    kept = ~np.isin(np.arange(VOLUME_COUNT), censored)
    series, contrast = sample_ar1_noise(1, rho, 20), DESIGN.make_contrast_vector({"a": 1})
    fit = fit_glm(np.where(kept[:, None], series, 1e6), DESIGN, contrast[None], kept)
    times, design = np.flatnonzero(kept), FULL_DESIGN[kept]
    precision = np.linalg.inv(fit.autocorrelation ** np.abs(times[:, None] - times))
    expected = np.linalg.solve(design.T @ precision @ design, design.T @ precision)[0]
    np.testing.assert_allclose(fit.weights[0, kept], expected, atol=1e-10)
    np.testing.assert_allclose(fit.betas, fit.weights @ series, atol=1e-10)
    assert fit.degrees_of_freedom == kept.sum() - design.shape[1]


def test_fit_task_recovers_percent_signal_change():
    motion = pd.DataFrame(sample_ar1_noise(2, 0.9, 6), columns=MOTION_COLUMNS)
    response = (
        1 + 0.02 * (DESIGN.matrix[:, 0] - DESIGN.matrix[:, 0].mean()) + 0.002 * motion["rot_x"].to_numpy()
    )
    series = (response[:, None] + 1e-4 * sample_ar1_noise(3, 0, 3)) * [1, 800, 3e4]
    task = fit_task(series, EVENTS, motion, 2.0, TaskModel(("a", "b", "a - b")))
    np.testing.assert_allclose(task.fit.betas, np.repeat([[2], [0], [2]], 3, axis=1), atol=0.02)
    np.testing.assert_allclose(task.fit.betas, 100 * task.fit.weights @ series / series.mean(axis=0))


@pytest.mark.parametrize("rhos", [[0.0], [0.6], [0.0, 0.0, 0.7]])
@pytest.mark.parametrize("censored", [0, 0.2])
def test_false_positive_rate_is_nominal(rhos, censored):
    kept = np.random.default_rng(0).random(VOLUME_COUNT) >= censored
    series = np.hstack([sample_ar1_noise(10 + seed, rho, 3000) for seed, rho in enumerate(rhos)])
    fit = fit_glm(series, DESIGN, DESIGN.make_contrast_vector({"a": 0.5, "b": 0.5})[None], kept)
    significant = np.abs(fit.betas / fit.standard_errors) > stats.t.isf(0.025, fit.degrees_of_freedom)
    for rate in significant.reshape(len(rhos), -1).mean(axis=1):
        assert 0.03 < rate < 0.08


def test_autocovariance_is_unbiased():
    basis = fft.dct(linalg.orth(FULL_DESIGN), axis=0, norm="ortho")
    white = sample_ar1_noise(4, 0, 4000)
    moving = fft.dct(white + 0.5 * np.roll(white, 1, axis=0), axis=0, norm="ortho")
    lags = estimate_autocovariance(
        moving - basis @ (basis.T @ moving), basis, make_lag_diagonals(VOLUME_COUNT, 2)
    )
    np.testing.assert_allclose(lags.mean(axis=1), [1.25, 0.5, 0], atol=0.01)


@pytest.mark.parametrize(("rows", "order"), [(5, 1), (40, 8)])
def test_autocovariance_solves_worsley_equations(rows, order):
    rng = np.random.default_rng(4)
    basis = linalg.orth(rng.normal(size=(rows, 2)).cumsum(axis=0))
    residual = np.eye(rows) - basis @ basis.T
    errors = residual @ rng.normal(size=(rows, 1))
    mirrored = np.pad(np.eye(rows), [(order, order), (0, 0)], "symmetric")
    shifts = [sum(mirrored[order + by :][:rows] for by in {lag, -lag}) for lag in range(order + 1)]
    traces = [[np.trace(residual @ a @ residual @ b) for a in shifts] for b in shifts]
    expected = np.linalg.solve(traces, [errors[:, 0] @ shift @ errors for shift in shifts])
    spectra = (fft.dct(columns, axis=0, norm="ortho") for columns in (errors, basis))
    np.testing.assert_allclose(estimate_autocovariance(*spectra, make_lag_diagonals(rows, order)), expected)


def test_duplicate_column_does_not_change_fit():
    series, contrast = sample_ar1_noise(1, 0.5, 5), DESIGN.make_contrast_vector({"a": 1})
    once = fit_glm(series, DESIGN, contrast[None])
    repeated = replace(DESIGN, matrix=np.c_[DESIGN.matrix, DESIGN.matrix[:, -1], FULL_DESIGN[:, -1]])
    twice = fit_glm(series, repeated, np.r_[contrast, 0, 0][None])
    np.testing.assert_allclose([twice.betas, twice.standard_errors], [once.betas, once.standard_errors])
    assert twice.degrees_of_freedom == once.degrees_of_freedom


def test_noise_spectrum_matches_ar_process(monkeypatch):
    monkeypatch.setattr("boldgraph.preprocess.regression.autocorrelation.WHITE_NOISE_FLOOR", 0)
    impulse = signal.lfilter([1], [1, -0.5, 0.3], np.eye(1, 400)[0])
    lags = np.correlate(impulse, impulse, "full")[399:403, None]
    expected = np.abs(signal.freqz([1], [1, -0.5, 0.3], 100)[1]) ** 2
    np.testing.assert_allclose(compute_noise_spectrum(lags, make_lag_diagonals(100, 3))[:, 0], expected)


def test_standard_error_is_calibrated_for_ar2_noise():
    series = signal.lfilter([1], [1, -1.0, 0.6], sample_ar1_noise(11, 0, 2000), axis=0)
    fit = fit_glm(series, DESIGN, DESIGN.make_contrast_vector({"a": 1})[None])
    assert np.sqrt(np.mean(fit.standard_errors**2)) == pytest.approx(fit.betas.std(), rel=0.15)


def test_noiseless_region_has_nan_standard_error():
    series = np.c_[sample_ar1_noise(12, 0, 2), 2 * DESIGN.matrix[:, 0]]
    fit = fit_glm(series, DESIGN, DESIGN.make_contrast_vector({"a": 1})[None])
    assert fit.betas[0, 2] == pytest.approx(2) and np.isnan(fit.standard_errors[0]).tolist() == [0, 0, 1]


@pytest.mark.parametrize(("baseline", "percent"), [(2.5, False), (3.5, True)])
def test_percent_scaling_requires_baseline_ratio(baseline, percent):
    assert (
        fit_glm(
            baseline + sample_ar1_noise(13, 0, 9), DESIGN, DESIGN.make_contrast_vector({"a": 1})[None]
        ).is_percent
        == percent
    )


def test_fixed_effects_match_nilearn():
    betas, errors = np.random.default_rng(6).uniform(0.5, 2, size=(2, 3, 8))
    effect, variance, *_ = _compute_fixed_effects_params(betas, errors**2, True, [100] * 3)
    np.testing.assert_allclose(compute_fixed_effects(betas, errors), [effect, np.sqrt(variance)])


def test_fixed_effects_handle_nan():
    betas = np.array([[1, np.nan, np.nan], [3, 5, np.nan]])
    combined = compute_fixed_effects(betas, np.array([[np.nan, np.nan, np.nan], [np.nan, 2, np.nan]]))
    np.testing.assert_allclose(combined, [[2, 5, np.nan], [np.nan, 2, np.nan]])


def test_explicit_rest_matches_implicit_baseline():
    onsets = np.arange(-40.0, 480, 20)
    tiled = pd.DataFrame({"onset": onsets, "duration": 20.0, "trial_type": ["rest", "on"] * 13})
    tiled.loc[0, ["onset", "duration"]] = [-60, 40]
    series = sample_ar1_noise(7, 0.2, 5)
    logged, unlogged = (
        fit_task(series, events, NO_CONFOUNDS, 2.0, TaskModel()) for events in (tiled, tiled[1::2])
    )
    np.testing.assert_allclose(logged.fit.betas, unlogged.fit.betas, atol=0.02)
    assert not logged.notes


def test_fit_task_notes_missing_rest():
    tiled = pd.DataFrame({"onset": np.arange(0.0, 480, 20), "duration": 20.0, "trial_type": ["a", "b"] * 12})
    notes = [
        fit_task(sample_ar1_noise(8, 0, 3), tiled, NO_CONFOUNDS, 2.0, TaskModel(names)).notes
        for names in [(), ("a-b",)]
    ]
    assert "almost no rest" in notes[0][0] and not notes[1]


def test_start_time_shifts_sampling_times():
    series = sample_ar1_noise(9, 0, 3)
    early = fit_task(series, EVENTS, NO_CONFOUNDS, 2.0, TaskModel(start_time=0.25))
    middle = fit_task(series, EVENTS.assign(onset=EVENTS["onset"] + 0.75), NO_CONFOUNDS, 2.0, TaskModel())
    np.testing.assert_allclose(early.fit.betas, middle.fit.betas)


def test_censored_volume_has_zero_weight():
    confounds = pd.DataFrame({"framewise_displacement": np.where(np.arange(VOLUME_COUNT) == 50, 0.6, 0.4)})
    task = fit_task(sample_ar1_noise(9, 0, 3), EVENTS, confounds, 2.0, TaskModel(censor=0.5))
    assert np.flatnonzero(task.fit.weights[0] == 0).tolist() == [50]


def test_secondary_contrast_with_unknown_trial_type_is_nan():
    task = fit_task(sample_ar1_noise(9, 0, 3), EVENTS, NO_CONFOUNDS, 2.0, TaskModel(("a", "error - a")))
    assert np.isfinite(task.fit.betas[0]).all() and np.isnan(task.fit.betas[1]).all()
    assert "'error'" in task.notes[0]


@pytest.mark.parametrize(
    ("events", "message"),
    [
        (EVENTS.assign(onset=EVENTS["onset"] * 1000), "in seconds"),
        (pd.concat([EVENTS.assign(trial_type="a"), EVENTS.assign(trial_type="b")]), "cannot be estimated"),
        (
            pd.DataFrame({"onset": np.arange(480.0), "duration": 1.0, "trial_type": ["a", "b", *range(478)]}),
            "columns",
        ),
    ],
)
def test_fit_task_rejects_invalid_events(events, message):
    with pytest.raises(ScanError, match=message):
        fit_task(sample_ar1_noise(9, 0, 3), events, NO_CONFOUNDS, 2.0, TaskModel(("a - b",)))
