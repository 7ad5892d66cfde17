import numpy as np
from scipy.stats import zscore

from boldgraph.classify.features import WindowSpec, compute_features, join_runs


def test_join_runs_standardizes_each_run_and_propagates_missing_regions():
    first, second = np.random.default_rng(0).normal(size=(2, 30, 3))
    second[:, 2] = 0.1
    joined = join_runs([first, 50 * second + 1000])
    np.testing.assert_allclose(
        joined[:, :2], np.vstack([zscore(first[:, :2]), zscore(second[:, :2])]), atol=1e-6
    )
    assert np.isnan(joined[:, 2]).all()


def test_sliding_windows_span_longer_scan():
    windows = WindowSpec(length=20, step=10).limit_to_length(40)
    assert [part.start for part in windows.get_slices(100)] == [0, 40, 80]


def test_dynamic_channels_match_definitions():
    series, edges = np.random.default_rng(0).normal(size=(80, 5)), ~np.eye(5, dtype=bool)
    z = np.arctanh([np.corrcoef(series[start : start + 20].T)[edges] for start in range(0, 61, 5)])
    (channels,) = compute_features([series], WindowSpec())["channels"]
    for actual, expected in zip(channels[1:], ([3, 1, -1, -3] @ z[::4], z.std(axis=0)), strict=True):
        np.testing.assert_allclose(actual[edges], expected / np.sqrt(np.mean(expected**2)), atol=1e-5)
