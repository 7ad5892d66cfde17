import numpy as np
import pandas as pd
import pytest

from boldgraph.errors import ScanError
from boldgraph.preprocess.event_units import check_event_units
from boldgraph.preprocess.outliers import find_outlier_volumes
from boldgraph.preprocess.regression.hrf import compute_stimulus_regressors
from boldgraph.preprocess.task import TaskModel, fit_task

BLOCKS = pd.DataFrame({"onset": np.arange(20.0, 380, 60), "duration": 20.0, "trial_type": "stim"})


def sample_series(volume_count=200, region_count=10):
    return np.random.default_rng(0).normal(1000, 5, (volume_count, region_count))


@pytest.mark.parametrize("indices", [[0], [60], [198, 199], list(range(170, 200))])
def test_dropouts_are_found_anywhere(indices):
    series = sample_series()
    series[indices] *= 0.5
    assert np.flatnonzero(find_outlier_volumes(series)).tolist() == indices


def test_spike_is_found_without_baseline_and_under_drift():
    series = sample_series() - 1000 + np.linspace(0, 400, 200)[:, None]
    series[60] += 100
    assert np.flatnonzero(find_outlier_volumes(series)).tolist() == [60]


def test_margin_extends_a_dropout():
    series = sample_series()
    series[199] = 10
    assert np.flatnonzero(find_outlier_volumes(series, margin=2)).tolist() == [197, 198, 199]


def test_noise_slow_responses_and_local_spikes_are_kept():
    rng = np.random.default_rng(1)
    shapes = [(10, 2), (20, 2), (60, 3), (300, 50)] * 25
    assert not any(find_outlier_volumes(rng.normal(100, 1, shape)).any() for shape in shapes)
    series = sample_series()
    series[150:] += 100  # a drug challenge
    series[20, :4] += 200
    assert not find_outlier_volumes(series).any()


def test_glm_censors_dropout_but_not_strong_response():
    events = pd.DataFrame({"onset": [100.0, 300], "duration": 1.0, "trial_type": "stim"})
    response = compute_stimulus_regressors(np.array([100.0, 300]), np.ones(2), 200, 2.0, 0.5)[:, :1]
    series = sample_series() + 1000 * response
    assert find_outlier_volumes(series).any()
    series[120] = 10
    fit = fit_task(series, events, pd.DataFrame(index=range(200)), 2.0, TaskModel()).fit
    assert np.flatnonzero(fit.weights[0] == 0).tolist() == [120]
    assert fit.betas.mean() == pytest.approx(100, rel=0.03)


def test_event_units_are_named():
    assert check_event_units(BLOCKS, 200, 2.0) == []
    in_volumes = BLOCKS.assign(onset=BLOCKS["onset"] / 2, duration=10.0)
    assert "in volumes" in check_event_units(in_volumes, 200, 2.0)[0]
    with pytest.raises(ScanError, match="onsets are probably in volumes"):
        check_event_units(in_volumes, 200, 0.25)
    with pytest.raises(ScanError, match="onsets are probably in milliseconds"):
        check_event_units(BLOCKS.assign(onset=BLOCKS["onset"] * 1000), 200, 2.0)
    with pytest.raises(ScanError, match="durations are probably in milliseconds"):
        check_event_units(BLOCKS.assign(duration=20000.0), 200, 2.0)
