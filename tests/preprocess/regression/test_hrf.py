import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import gamma

from boldgraph.preprocess.regression.hrf import (
    compute_stimulus_regressors,
    make_hrf_basis,
    sample_canonical_hrf,
)


@pytest.mark.parametrize("step", [2, 1, 0.125])
def test_canonical_hrf_matches_spm(test_data_directory, step):
    expected = np.loadtxt(test_data_directory / f"spm_reference/spm_hrf_dt{step}.txt")
    np.testing.assert_allclose(sample_canonical_hrf(step), expected, atol=1e-12, rtol=0)


def test_hrf_derivative_matches_spm(test_data_directory):
    expected = np.loadtxt(test_data_directory / "spm_reference/spm_basis_dt0.125.txt")[:, :2]
    np.testing.assert_allclose(make_hrf_basis(0.125), expected, atol=1e-12, rtol=0)


def compute_step_response(times):
    times = np.clip(times, 0, 32)
    return (gamma.cdf(times, 6) - gamma.cdf(times, 16) / 6) / (gamma.cdf(32, 6) - gamma.cdf(32, 16) / 6)


@given(st.floats(-60, 130), st.floats(0.05, 60), st.sampled_from([0.72, 2.0, 3.0]), st.floats(0, 1))
def test_block_regressor_matches_hrf_integral(onset, duration, repetition_time, reference):
    times = (np.arange(60) + reference) * repetition_time
    expected = compute_step_response(times - onset) - compute_step_response(times - onset - duration)
    regressors = compute_stimulus_regressors(
        np.array([onset]), np.array([duration]), 60, repetition_time, reference
    )
    np.testing.assert_allclose(regressors[:, 0], expected, atol=1e-3)
    assert abs(regressors[:, 0] @ regressors[:, 1]) < 1e-9


def test_impulse_regressor_has_unit_area():
    for repetition_time in (0.5, 2.0):
        response = compute_stimulus_regressors(np.array([10.3]), np.zeros(1), 100, repetition_time)[:, 0]
        assert response.sum() * repetition_time == pytest.approx(1, abs=0.01)
        assert (response.argmax() + 0.5) * repetition_time == pytest.approx(15.3, abs=repetition_time / 2)
