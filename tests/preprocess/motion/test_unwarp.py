from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks import _moving_head as heads
from boldgraph.imaging.run import AxisDirection, BoldRun
from boldgraph.preprocess.motion.estimate import CorrectionOptions, estimate_correction


def simulate_pitch_oscillation(susceptibility, degrees=1.0, seed=5):
    rng = np.random.default_rng(seed)
    poses = heads.simulate_poses(24, rng) * degrees
    poses[:, 3] = degrees * np.sin(np.arange(24) / 1.5)
    scan = heads.simulate_scan(
        heads.Scanner((48, 56, 24), (4, 4, 5), snr=80), poses, rng, None, susceptibility
    )
    return scan, BoldRun.from_images([scan.image])


@pytest.mark.parametrize("phase", [None, AxisDirection(1, -1)])
def test_auto_unwarp_detects_effect_and_phase_axis(phase):
    scan, run = simulate_pitch_oscillation(1.0)
    rigid, auto = (
        estimate_correction(run, CorrectionOptions(unwarp=u, phase_direction=phase)).correction
        for u in (False, "auto")
    )
    assert auto.phase_axis == 1
    assert (
        heads.compute_displacement_error(auto, run.grid, scan)
        < heads.compute_displacement_error(rigid, run.grid, scan) / 2
    )
    before, after = (np.var(list(correction.correct_run(run)), axis=0).mean() for correction in (rigid, auto))
    assert after < before


@pytest.mark.parametrize("seed", [6, 7, 8])
def test_auto_unwarp_is_not_applied_without_susceptibility(seed):
    _, run = simulate_pitch_oscillation(0.0, seed=seed)
    rigid, auto = (estimate_correction(run, CorrectionOptions(unwarp=u)) for u in (False, "auto"))
    assert auto.unwarp is not None and auto.correction.unwarp is None
    np.testing.assert_array_equal(auto.correction.transforms, rigid.correction.transforms)


def test_readout_axis_displacement_is_ignored_unless_forced():
    _, run = simulate_pitch_oscillation(1.0)
    along_x = AxisDirection(2, 1)
    assert estimate_correction(run, CorrectionOptions(phase_direction=along_x)).correction.unwarp is None
    assert (
        estimate_correction(
            run, CorrectionOptions(unwarp=True, phase_direction=along_x)
        ).correction.phase_axis
        == 2
    )


def test_unwarp_fields_are_undistorted_by_field_map():
    _, run = simulate_pitch_oscillation(1.0)
    settings = CorrectionOptions(phase_direction=AxisDirection(1, 1))
    three_voxels = SimpleNamespace(estimate_shift=lambda mean, *_: np.full_like(mean, 3))
    undistorted, shifted = (
        estimate_correction(run, settings, field).correction for field in (None, three_voxels)
    )
    np.testing.assert_allclose(shifted.unwarp[:, :, :-3], undistorted.unwarp[:, :, 3:], atol=1e-3)


def test_unwarp_is_skipped_without_rotation():
    assert (
        estimate_correction(
            simulate_pitch_oscillation(1.0, degrees=0.0)[1], CorrectionOptions(unwarp=True)
        ).unwarp
        is None
    )
