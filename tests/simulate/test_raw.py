from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest
from nibabel.affines import apply_affine
from scipy import ndimage

from boldgraph.errors import InputError
from boldgraph.simulate.raw import Phantom


@pytest.fixture(scope="module")
def phantom():
    return Phantom.human(24, seed=1)


@pytest.fixture(scope="module")
def rat(phantom):
    """The human phantom at a rat's size, with gaps between its labels."""
    shrink = np.diag([0.1, 0.1, 0.1, 1])
    template = nib.Nifti1Image(phantom.template.get_fdata(), shrink @ phantom.template.affine)
    return Phantom.from_images(
        template, nib.Nifti1Image(10 * phantom.atlas.get_fdata(), template.affine), "rat"
    )


def sample_true_labels(phantom, scan):
    """Return the atlas label at each functional voxel's centre, flattened in C order."""
    points = apply_affine(scan.bold.affine, np.indices(scan.bold.shape[:3]).reshape(3, -1).T)
    voxels = apply_affine(np.linalg.inv(phantom.atlas.affine), scan.to_template.transform_points(points))
    return ndimage.map_coordinates(phantom.atlas.get_fdata(), voxels.T, order=0)


def test_parcellation_is_symmetric(phantom):
    labels = np.asarray(phantom.atlas.dataobj)
    assert list(phantom.names) == np.unique(labels)[1:].tolist() == list(range(1, 25))
    assert len(set(phantom.names.values())) == 24
    for value, name in phantom.names.items():
        x = apply_affine(phantom.atlas.affine, np.argwhere(labels == value))[:, 0]
        assert (x < 0).all() if name.endswith("_L") else (x > 0).all()
    assert np.array_equal(labels[::-1] == 1, labels == 2)


@pytest.mark.parametrize("species", ["phantom", "rat"])
def test_region_means_match_input_signals(request, species):
    phantom = request.getfixturevalue(species)
    signals = np.random.default_rng(0).normal(size=(40, 24))
    scan = phantom.scan(signals, 0, replace(phantom.protocol, motion=0))
    labels, voxels = sample_true_labels(phantom, scan), scan.bold.get_fdata().reshape(-1, 40)
    means = np.array([voxels[labels == value].mean(axis=0) for value in phantom.names])
    assert np.corrcoef(means, signals.T)[:24, 24:].diagonal().min() > 0.9
    assert 0.007 < np.median(means.std(axis=1) / means.mean(axis=1)) < 0.016


def test_ground_truth_motion_realigns_volumes(phantom):
    scan = phantom.scan(np.zeros((6, 24)), 2, replace(phantom.protocol, motion=0.6, coil=0, snr=1e4))
    test_data_directory, affine = scan.bold.get_fdata(), scan.bold.affine
    realigned = ndimage.affine_transform(
        test_data_directory[..., -1], np.linalg.inv(affine) @ scan.motion[-1] @ affine, order=3
    )
    brain = sample_true_labels(phantom, scan).reshape(realigned.shape) > 0
    assert np.array_equal(scan.motion[0], np.eye(4))
    assert (realigned - test_data_directory[..., 0])[brain].std() < 0.15 * (
        test_data_directory[..., -1] - test_data_directory[..., 0]
    )[brain].std()


def test_scan_is_deterministic_for_seed(phantom):
    first, repeated, other = (phantom.scan(np.zeros((2, 24)), seed) for seed in (5, 5, 6))
    assert first.bold.to_bytes() == repeated.bold.to_bytes()
    assert first.anatomy.to_bytes() == repeated.anatomy.to_bytes()
    assert not np.allclose(first.to_template.transform, other.to_template.transform, atol=0.01)
    assert first.bold.header.get_zooms() == (4.5, 4.5, 4.5, 2.0)


def test_phantom_rejects_invalid_input(phantom):
    with pytest.raises(ValueError, match=r"\(volumes, 24\)"):
        phantom.scan(np.zeros((24, 10)), 0)
    with pytest.raises(InputError, match="a rat's has"):
        Phantom.from_images(phantom.template, phantom.atlas, "rat")


def test_header_transform_matches_anatomy_affine(phantom):
    true, moved = (
        phantom.scan(np.zeros((2, 24)), 2, replace(phantom.protocol, header_error=e)) for e in (0, 8)
    )
    assert np.abs(moved.header[:3, 3]).max() > 2
    np.testing.assert_allclose(moved.anatomy.affine, moved.header @ true.anatomy.affine, atol=1e-4)
