import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from boldgraph.connectivity.windows import make_window_slices, windowed_connectivity
from boldgraph.errors import InputError
from boldgraph.io.tsv import read_numbers, write_table


@given(st.integers(20, 90), st.integers(1, 5), st.floats(-1e4, 1e4))
def test_equal_windows_match_corrcoef(volume_count, count, offset):
    series = np.random.default_rng(volume_count).normal(size=(volume_count, 6)) + offset
    expected = [np.corrcoef(part.T) for part in np.split(series[: volume_count // count * count], count)]
    np.testing.assert_allclose(windowed_connectivity(series, count), expected, atol=1e-10)


@given(st.integers(4, 200), st.floats(-1e4, 1e4))
def test_constant_series_gives_nan(volume_count, value):
    assert np.isnan(windowed_connectivity(np.full((volume_count, 2), value), 1)).all()


def test_step_defaults_to_window_length():
    assert make_window_slices(25, length=10) == [slice(0, 10), slice(10, 20)]


def test_correlations_are_clipped_to_unit_range():
    copies = np.random.default_rng(0).normal(size=(40, 1)) * np.linspace(-3, 3, 30)
    assert np.abs(windowed_connectivity(copies)).max() == 1


def test_sliding_windows_match_pandas():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 3)))
    rolling = table.rolling(20).corr().to_numpy().reshape(50, 3, 3)
    np.testing.assert_allclose(windowed_connectivity(table, length=20, step=7), rolling[19::7], atol=1e-10)


def test_constant_or_missing_region_does_not_affect_other_regions():
    series = np.random.default_rng(0).normal(size=(42, 4))
    series[:, 0], series[:, 1] = 0.1, np.nan
    actual = windowed_connectivity(series, 2)
    assert np.isnan(actual[:, :2]).all()
    np.testing.assert_allclose(actual[:, 2:, 2:], windowed_connectivity(series[:, 2:], 2))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"count": 9}, "too few"),
        ({"count": 0}, "at least 1"),
        ({"length": 31}, "do not suit"),
        ({"step": 2}, "both"),
    ],
)
def test_invalid_windows_raise(options, message):
    with pytest.raises(InputError, match=message):
        make_window_slices(30, **options)


def test_connectivity_step_drops_censored_volumes(run_step, tmp_path):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(23, 3)), columns=["007", "NA", "c"])
    table.iloc[[0, 1, 7]] = np.nan
    write_table(tmp_path / "denoised.tsv", table)
    files = {"denoised": tmp_path / "denoised.tsv"}, {"connectivity": "relmat.npz", "matrix": "relmat.tsv"}
    with np.load(run_step("connectivity", {"count": 2}, *files).prepare_output("connectivity")) as stored:
        np.testing.assert_allclose(stored["connectivity"][0], table.dropna()[:10].corr(), atol=1e-6)
        assert stored["volumes"].tolist() == [[3, 13], [14, 23]]
        assert stored["regions"].tolist() == ["007", "NA", "c"]

    short = run_step("connectivity", {"count": 8}, *files)
    assert not short.prepare_output("connectivity").exists()
    np.testing.assert_allclose(read_numbers(short.prepare_output("matrix")), table.corr(), atol=1e-6)
    assert "too few" in short.scan_metadata["notes"][0]


def test_last_sliding_window_includes_final_volume():
    series = np.random.default_rng(0).normal(size=(40, 3))
    actual = windowed_connectivity(series, length=20, step=10)
    assert len(actual) == 3
    np.testing.assert_allclose(actual[-1], np.corrcoef(series[20:].T))
