import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import _moving_head as heads
from boldgraph import realign
from boldgraph.errors import ScanError
from boldgraph.imaging.grid import Grid, make_translation
from boldgraph.preprocess.motion.correction import RunCorrection
from boldgraph.preprocess.motion.rigid import compute_motion_parameters, make_rigid_transform
from boldgraph.preprocess.motion.steady_state import count_non_steady


@pytest.fixture(scope="module")
def scan():
    rng = np.random.default_rng(1)
    return heads.simulate_scan(heads.SMALL, 3 * heads.simulate_poses(20, rng), rng)


def modify_image(image, edit):
    values = np.array(image.dataobj, float)
    edit(values)
    return nib.Nifti1Image(values, image.affine)


@pytest.mark.parametrize(("scanner", "limit"), [(heads.HUMAN, 0.04), (heads.RAT_SCALE, 0.008)])
def test_realign_recovers_known_motion(scanner, limit):
    rng = np.random.default_rng(2)
    scan = heads.simulate_scan(scanner, 3 * heads.simulate_poses(10, rng), rng)
    actual = realign(scan.image)
    assert scan.compute_error(actual.transforms) < limit < scan.compute_error(np.eye(4)) / 5
    assert actual.converged.all() and actual.non_steady == 0
    np.testing.assert_array_equal(actual.transforms[0], np.eye(4))


@pytest.mark.parametrize(("name", "limit"), [("human", 0.05), ("rat", 0.015)])
def test_motion_parameters_match_spm(test_data_directory, name, limit):
    directory = test_data_directory / "spm_reference"
    actual = realign(nib.load(directory / f"{name}.nii.gz")).parameters
    spm, mask = np.loadtxt(directory / f"rp_{name}.txt"), nib.load(directory / f"{name}_mask.nii.gz")
    brain = nib.affines.apply_affine(mask.affine, np.argwhere(mask.get_fdata()))
    assert (
        heads.compute_rms_distance(
            heads.convert_spm_parameters(actual), heads.convert_spm_parameters(spm), brain
        )
        < limit
    )


def test_auditory_run_matches_spm_within_hundredth_of_voxel(test_data_directory):
    study = test_data_directory / "bids_moae_auditory"
    image = nib.load(study / "sub-01/func/sub-01_task-auditory_bold.nii.gz")
    spm = heads.convert_spm_parameters(np.loadtxt(study / "derivatives/spm12_reference/rp_fM00223_016.txt"))
    first = image.dataobj[..., 0]
    points = nib.affines.apply_affine(image.affine, np.argwhere(first > first.mean()))
    assert heads.compute_rms_distance(realign(image).transforms, spm, points) < 0.03


@given(st.lists(st.floats(-1, 1), min_size=6, max_size=6))
def test_motion_parameters_round_trip_through_transforms(row):
    np.testing.assert_allclose(
        compute_motion_parameters(heads.convert_spm_parameters(np.array([row]))), [row], atol=1e-9
    )


def test_rotation_about_centre_has_zero_translation():
    centre = np.array([90.0, -120, 40])
    rotation = make_rigid_transform(np.zeros(3), np.array([0.02, -0.01, 0.03]), centre)[None]
    assert (
        abs(compute_motion_parameters(rotation, centre)[0, :3]).max()
        < 1e-9
        < 1
        < abs(compute_motion_parameters(rotation)).max()
    )


def test_realign_recovers_jumps_of_many_voxels():
    poses = np.zeros((14, 6))
    poses[9], poses[11:] = (14, -22, 6, 10, -4, 12), (-20, 16, -5, -9, 5, -14)
    scan = heads.simulate_scan(heads.HUMAN, poses, np.random.default_rng(0))
    assert scan.compute_error(realign(scan.image).transforms) < 0.05


def test_realign_is_invariant_to_voxel_order_and_intensity_scale(scan):
    expected = realign(scan.image).transforms
    shuffled = scan.image.as_reoriented([[2, -1], [0, -1], [1, 1]])
    np.testing.assert_allclose(realign(shuffled).transforms, expected, atol=1e-6)
    for factor in (1e-6, 1e6):
        actual = realign(nib.Nifti1Image(scan.image.get_fdata() * factor, scan.image.affine))
        assert heads.compute_rms_distance(actual.transforms, expected, scan.brain) < 0.005


def test_realign_is_equivariant_to_oblique_header(scan):
    tilt = make_rigid_transform(np.array([5.0, 0, 9]), np.array([0.3, 0.1, -0.2]), np.zeros(3))
    actual = realign(nib.Nifti1Image(scan.image.get_fdata(), tilt @ scan.image.affine)).transforms
    assert scan.compute_error(np.linalg.inv(tilt) @ actual @ tilt) < 0.05


@pytest.mark.parametrize("slices", [1, 3])
def test_thin_volumes_are_realigned_in_plane(slices):
    poses = np.outer(np.arange(6), (0.5, -0.4, 0, 0, 0, 0.4))
    scan = heads.simulate_scan(heads.Scanner((64, 64, slices), snr=200), poses, np.random.default_rng(0))
    assert scan.compute_error(realign(scan.image).transforms) < 0.05


def test_dummy_scans_are_detected_and_do_not_bias_motion(scan):
    bright = modify_image(scan.image, lambda v: np.multiply(v[..., :3], (1.5, 1.15, 1.04), out=v[..., :3]))
    actual = realign(bright, sample_count=5)
    assert actual.non_steady == 3 == min(actual.sample) and len(actual.sample) == 5
    assert scan.compute_error(actual.transforms) < 0.05
    assert realign(bright, non_steady=0).non_steady == 0


def test_drift_is_not_detected_as_dummy_scans():
    assert count_non_steady((np.full(3, 1000 + 5 * 0.7**t) for t in range(40)), 40) == 0


def test_invalid_runs_raise_scan_error_with_cause(scan):
    with pytest.raises(ScanError, match="Volume 8 of 20 is blank"):
        realign(modify_image(scan.image, lambda v: v[..., 7].fill(0)))
    with pytest.raises(ScanError, match=r"non_steady is 20"):
        realign(scan.image, non_steady=20)
    stripes = np.broadcast_to(np.sin(np.arange(16.0))[:, None, None, None] + 2, (16, 16, 16, 4))
    with pytest.raises(ScanError, match="too little structure"):
        realign(nib.Nifti1Image(stripes, np.eye(4)))


def test_noise_volume_does_not_affect_other_volumes(scan):
    noise = np.random.default_rng(0).uniform(0, 900, scan.image.shape[:3])
    for corrupt_index in (0, 1, 12):
        values = np.array(scan.image.dataobj, float)
        values[..., corrupt_index] = noise
        actual = realign(nib.Nifti1Image(values, scan.image.affine)).transforms
        others = np.arange(20) != corrupt_index
        actual, truth = (
            transforms[others] @ np.linalg.inv(transforms[5]) for transforms in (actual, scan.motion)
        )
        assert heads.compute_rms_distance(actual, truth, scan.brain) < 0.1


def test_realign_rejects_paths_arrays_and_single_volumes(scan):
    for other in ("bold.nii", np.asarray(scan.image.dataobj)):
        with pytest.raises(TypeError, match=r"nibabel\.load"):
            realign(other)
    with pytest.raises(ScanError, match="one volume"):
        realign(scan.image.slicer[..., 0])


@pytest.mark.parametrize(("displaced_count", "slices_lost"), [(2, 0), (3, 2)])
def test_coverage_mask_drops_slices_outside_in_over_5_percent_of_volumes(displaced_count, slices_lost):
    transforms = np.array(
        [make_translation([2, 0, 0])] * displaced_count + [np.eye(4)] * (50 - displaced_count)
    )
    inside = RunCorrection(transforms).compute_coverage_mask(Grid((6, 5, 4), np.eye(4)))
    assert inside.mean(axis=(1, 2)).tolist() == [1] * (6 - slices_lost) + [0] * slices_lost
