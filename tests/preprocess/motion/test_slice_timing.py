import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from boldgraph.errors import ScanError
from boldgraph.imaging.grid import Grid
from boldgraph.imaging.run import BoldRun
from boldgraph.preprocess.motion.correction import RunCorrection
from boldgraph.preprocess.motion.slice_timing import compute_slice_shifts, shift_slices


@given(st.permutations(range(5)), st.integers(0, 2), st.floats(0.01, 0.15))
def test_slices_are_shifted_to_middle_of_repetition_time(order, axis, hertz):
    times = np.array(order) * 2 / 5
    seconds = 2 * np.arange(40)[:, None, None, None] + np.moveaxis(times[:, None, None], 0, axis)
    volumes = np.broadcast_to(np.sin(2 * np.pi * hertz * seconds), (40, 5, 5, 5)).astype(np.float32)
    shifted = np.array(list(shift_slices(volumes, compute_slice_shifts(times, 2, 5), axis)))
    assert abs(shifted.T - np.sin(2 * np.pi * hertz * (2 * np.arange(40) + 1)))[..., 5:-5].max() < 0.015


@given(st.integers(1, 14))
def test_zero_shift_is_identity_for_any_volume_count(length):
    volumes = np.random.default_rng(0).normal(size=(length, 2, 3, 4)).astype(np.float32)
    np.testing.assert_allclose(list(shift_slices(volumes, np.zeros(2), 0)), volumes, atol=1e-6)


def test_dummy_scans_cause_no_ringing_in_steady_volumes():
    levels = [900, 500, *[100] * 10]
    run = BoldRun(Grid((2, 3, 3), np.eye(4)), 12, lambda: (np.full((2, 3, 3), v, np.float32) for v in levels))
    correction = RunCorrection(np.tile(np.eye(4), (12, 1, 1)), 2, 0, np.array([0.5, -0.3]))
    np.testing.assert_allclose([volume.mean() for volume in correction.correct_run(run)], levels, rtol=1e-5)


@pytest.mark.parametrize(
    ("times", "message"), [([0, 1], "2 entries.* 3 slices"), ([0, 600, 1200], "in seconds")]
)
def test_inconsistent_slice_timing_is_rejected(times, message):
    with pytest.raises(ScanError, match=message):
        compute_slice_shifts(times, 2, 3)
