import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nilearn.signal import clean
from scipy import linalg

from boldgraph.preprocess.denoise import denoise

BAND = (0.01, 0.1)


def simulate_scan(seed, volumes=200, regions=5):
    rng = np.random.default_rng(seed)
    confounds = rng.normal(size=(volumes, 6)).cumsum(axis=0) * [1, 1, 1, 1e-4, 1e-4, 1e-4]
    noise = rng.normal(size=(volumes, regions))
    return 1000 + noise + (confounds / confounds.std(axis=0)) @ rng.normal(size=(6, regions)), confounds


def make_stop_band_cosines(volumes, band, repetition_time):
    orders = np.arange(volumes)
    frequencies = orders / (2 * volumes * repetition_time)
    outside = (orders == 0) | (frequencies < (band[0] or 0)) | (frequencies > (band[1] or np.inf))
    return np.cos(np.pi * np.outer(orders + 0.5, orders[outside]) / volumes)


def fit_full_design(series, confounds, kept, band):
    """Return the reference residuals and degrees of freedom, from the explicit design matrix."""
    slow, fast = (
        make_stop_band_cosines(200, (band[0], None), 2)[kept],
        make_stop_band_cosines(200, (None, band[1]), 2)[:, 1:],
    )
    below = np.cos(np.pi * np.outer(np.arange(200) + 0.5, np.arange(200 - fast.shape[1])) / 200)[kept]
    nuisance = np.column_stack([np.arange(200) / 200, confounds / confounds.std(0)])[kept]
    design = np.column_stack([nuisance, slow, linalg.null_space(below.T)])
    residuals = series[kept] - design @ np.linalg.lstsq(design, series[kept])[0]
    return residuals, kept.sum() - np.linalg.matrix_rank(design)


@given(
    st.integers(0, 1000),
    st.sampled_from([BAND, (0.01, None), (None, 0.08), (0.02, 5.0)]),
    st.sets(st.integers(1, 198), max_size=8),
)
def test_denoise_matches_joint_regression(seed, band, censored):
    series, confounds = simulate_scan(seed)
    kept = ~np.isin(np.arange(200), list(censored))
    result = denoise(series, confounds, kept=kept, band=band, repetition_time=2)
    expected, degrees_of_freedom = fit_full_design(series, confounds, kept, band)
    np.testing.assert_allclose(result.series[kept], expected, atol=1e-6)
    assert np.isnan(result.series[~kept]).all() and result.degrees_of_freedom == degrees_of_freedom


@pytest.mark.parametrize("length", [9, 40, 120])
def test_denoise_handles_censored_block(length):
    series, confounds = simulate_scan(0)
    kept = (np.arange(200) < 60) | (np.arange(200) >= 60 + length)
    result = denoise(series, confounds, kept=kept, band=BAND, repetition_time=2)
    removed = np.column_stack([confounds, make_stop_band_cosines(200, (0.01, None), 2)[:, 1:]])[kept]
    assert np.abs(np.corrcoef(result.series[kept].T, removed.T)[:5, 5:]).max() < 1e-3
    impulses = denoise(np.eye(200), confounds, kept=kept, band=BAND, repetition_time=2).series
    gains = np.linalg.svd(impulses[np.ix_(kept, kept)], compute_uv=False)
    assert gains[0] < 1.01 and (gains**2).sum() == pytest.approx(result.degrees_of_freedom, abs=1)


def test_censoring_preserves_in_band_signal():
    rng = np.random.default_rng(0)
    waves = np.sin(2 * np.pi * (np.outer(np.arange(150), rng.uniform(0.04, 0.18, 50)) + rng.random(50)))
    kept = rng.random(150) > 0.15
    result = denoise(waves, kept=kept, band=BAND, repetition_time=2)
    assert np.corrcoef(result.series[kept].ravel(), waves[kept].ravel())[0, 1] > 0.98


@pytest.mark.parametrize("band", [None, BAND])
def test_denoise_matches_nilearn(band):
    series, confounds = simulate_scan(1)
    regressors = (
        confounds
        if band is None
        else np.column_stack([confounds, make_stop_band_cosines(200, band, 2)[:, 1:]])
    )
    expected = clean(series, confounds=regressors, detrend=True, standardize=None, filter=False)
    np.testing.assert_allclose(
        denoise(series, confounds, band=band, repetition_time=2).series, expected, atol=1e-7
    )


def test_band_pass_attenuates_stop_band():
    waves = np.sin(2 * np.pi * np.outer(np.arange(600), [0.003, 0.04, 0.2]) + 1)
    gains = denoise(waves, band=BAND, repetition_time=1).series.std(axis=0) / waves.std(axis=0)
    assert gains[1] > 0.98 and gains[0] < 0.1 and gains[2] < 0.1


def test_band_pass_does_not_reintroduce_confounds():
    series, confounds = simulate_scan(2)
    result = denoise(series, confounds, band=BAND, repetition_time=2).series
    assert np.abs(np.corrcoef(result.T, confounds.T)[:5, 5:]).max() < 1e-9
    assert np.abs(make_stop_band_cosines(200, BAND, 2).T @ result).max() < 1e-8


def test_censored_spike_does_not_affect_kept_volumes():
    series, confounds = simulate_scan(3)
    kept = ~np.isin(np.arange(200), [0, 50, 51, 52, 199])
    spiky = np.where(kept[:, None], series, 1e9)
    results = [
        denoise(test_data_directory, confounds, kept=kept, band=BAND, repetition_time=2)
        for test_data_directory in (series, spiky)
    ]
    np.testing.assert_array_equal(results[0].series, results[1].series)


def test_censoring_leading_volumes_equals_truncation():
    series, confounds = simulate_scan(4)
    censored_result = denoise(series, confounds, kept=np.arange(200) >= 5, band=BAND, repetition_time=2)
    truncated_result = denoise(series[5:], confounds[5:], band=BAND, repetition_time=2)
    np.testing.assert_allclose(censored_result.series[5:], truncated_result.series, atol=1e-9)
    assert censored_result.degrees_of_freedom == truncated_result.degrees_of_freedom


def test_degrees_of_freedom_match_residual_noise_power():
    _, confounds = simulate_scan(5)
    rng = np.random.default_rng(5)
    redundant = np.column_stack([confounds, 2 * confounds[:, 0], np.ones(200)])
    result = denoise(
        rng.normal(size=(200, 2000)), redundant, kept=rng.random(200) > 0.05, band=BAND, repetition_time=2
    )
    assert np.nansum(result.series**2) / 2000 == pytest.approx(result.degrees_of_freedom, abs=0.7)


def test_invalid_regions_become_nan():
    series, _ = simulate_scan(6, regions=7)
    expected = denoise(series[:, 5:]).series
    series[:, :4] = [0.0, 7.1, np.nan, 0.0]
    series[:, 3] += np.linspace(3, 4, 200)
    series[9, 4] = np.nan
    result = denoise(series).series
    assert np.isnan(result[:, :5]).all()
    np.testing.assert_allclose(result[:, 5:], expected)


@pytest.mark.parametrize("blank", [0.0, np.nan, [np.nan, np.nan, 1.0, np.nan, np.nan]])
def test_blank_volumes_are_censored(blank):
    series, _ = simulate_scan(7)
    series[[20, 21]] = blank
    result = denoise(series)
    assert np.flatnonzero(~result.kept).tolist() == [20, 21]
    assert result.degrees_of_freedom == 196 and np.nanmax(np.abs(result.series)) < 30


@pytest.mark.parametrize("volumes", [1, 2, 12])
def test_zero_degrees_of_freedom_returns_nan(volumes):
    series, confounds = (array[:volumes] for array in simulate_scan(8))
    result = denoise(series, confounds, band=BAND, repetition_time=2)
    assert result.degrees_of_freedom == 0 and np.isnan(result.series).all()


def test_empty_model_returns_input():
    series, _ = simulate_scan(9)
    np.testing.assert_array_equal(denoise(series, detrend=False).series, series)
