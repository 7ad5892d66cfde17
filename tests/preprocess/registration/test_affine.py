import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from nibabel.affines import apply_affine, from_matvec
from scipy import ndimage
from scipy.optimize import approx_fprime
from scipy.spatial.transform import Rotation

from boldgraph.imaging.grid import Grid, make_translation
from boldgraph.preprocess.registration import affine
from boldgraph.preprocess.registration.affine import AffineFit, BlockCorrelation, refine_transform
from boldgraph.preprocess.registration.pyramid import ImagePyramid, RegistrationReference
from boldgraph.preprocess.registration.search import TranslationSearch, list_axis_rotations
from boldgraph.preprocess.registration.verification import compute_peak_margin
from boldgraph.preprocess.registration.volume import ImageVolume
from boldgraph.preprocess.registration.warp import WARP_PRESETS, estimate_warp
from boldgraph.simulate.head_model import sample_smooth_noise

GRID = Grid((48, 48, 48), make_translation(np.full(3, -23.5)))
TEXTURE = ImageVolume(4 + sample_smooth_noise(GRID.shape, 3, np.random.default_rng(0)), GRID.affine)
BALL = RegistrationReference(
    TEXTURE, ImageVolume(np.linalg.norm(GRID.get_world_points(), axis=0) - 16, GRID.affine), unit=1.0, rim=0
)


def make_transform(shift, degrees, scales=(1, 1, 1)):
    return from_matvec(
        Rotation.from_euler("xyz", degrees, degrees=True).as_matrix() * scales, np.array(shift, float)
    )


def compute_max_distance(transform, other):
    return np.linalg.norm(apply_affine(transform, BALL.brain) - apply_affine(other, BALL.brain), axis=1).max()


def compute_reference_score(moving, transform, squared):
    """Return the mean correlation over 4 x 4 x 4 blocks with at least 16 compared points."""
    level, volume = BALL.get_level(2), moving.get_smoothed(2.0)
    voxels = np.argwhere((level.distance <= 0) & moving.grid.contains_grid(level.grid, transform))
    positions = apply_affine(np.linalg.inv(volume.affine) @ transform @ level.grid.affine, voxels)
    f = level.values[tuple(voxels.T)]
    v = ndimage.map_coordinates(volume.data, positions.T, order=1, mode="nearest")
    scores, sizes = [], []
    for block in np.unique(voxels // 4, axis=0):
        if (in_block := (voxels // 4 == block).all(axis=1)).sum() >= 16:
            (var_f, cov), (_, var_v) = np.cov(f[in_block], v[in_block], bias=True)
            scores.append((cov / np.sqrt((var_f + 1e-4) * (var_v + 1e-4))) ** (2 if squared else 1))
            sizes.append(in_block.sum())
    return np.average(scores, weights=sizes)


@pytest.mark.parametrize("squared", [False, True])
def test_block_correlation_matches_reference_implementation(squared):
    slab = ImagePyramid(ImageVolume(TEXTURE.data[:, :, :30].copy(), GRID.affine))
    transform = make_transform((1, -2, 0.5), (5, -3, 8), (1.05, 1, 0.95))
    correlation = BlockCorrelation(BALL, slab, transform, 2, squared)
    assert 0.6 < correlation.coverage < 0.85
    assert correlation(transform @ make_translation(BALL.centre))[0] == pytest.approx(
        compute_reference_score(slab, transform, squared), abs=1e-5
    )


@pytest.mark.parametrize("degrees_of_freedom", [6, 7, 12])
@pytest.mark.parametrize("squared", [False, True])
def test_cost_gradient_matches_finite_differences(monkeypatch, degrees_of_freedom, squared):
    costs, minimize = [], affine.minimize
    monkeypatch.setattr(
        affine, "minimize", lambda cost, *a, **k: costs.append(cost) or minimize(cost, *a, **k)
    )
    refine_transform(
        BALL,
        ImagePyramid(TEXTURE),
        make_transform((1, 0, 1), (9, -4, 6), (1.1, 0.95, 1)),
        2,
        degrees_of_freedom,
        squared,
        1,
    )
    parameters = np.random.default_rng(1).uniform(-0.5, 0.5, degrees_of_freedom)
    assert np.allclose(
        costs[0](parameters)[1],
        approx_fprime(parameters, lambda x: costs[0](x)[0], 1e-5),
        rtol=0.01,
        atol=2e-4,
    )


@settings(max_examples=10)
@given(st.tuples(*[st.floats(-200, 200)] * 3), st.tuples(*[st.floats(-6, 6)] * 3), st.sampled_from([1, -1]))
def test_rigid_transform_is_recovered_at_any_header_offset(shift, degrees, sign):
    truth = make_transform(shift, degrees)
    bias = np.exp(GRID.get_world_points()[2] / 100)
    moving = ImagePyramid(ImageVolume((4 + sign * (TEXTURE.data - 4)) * bias, truth @ GRID.affine))
    (transform,) = TranslationSearch(BALL, moving).find_initial_transforms([np.eye(3)], (-1, 1), 1)
    assert compute_max_distance(transform, truth) < 6
    for level in (2, 1):
        transform = refine_transform(BALL, moving, transform, level, 6, squared=True).transform
    assert compute_max_distance(transform, truth) < 0.2
    assert np.allclose(transform[:3, :3] @ transform[:3, :3].T, np.eye(3))


def test_weighted_score_penalises_low_coverage():
    assert (
        AffineFit(np.eye(4), score=0.6, coverage=0.1).weighted_score
        < AffineFit(np.eye(4), score=0.3, coverage=1).weighted_score
    )


def test_peak_margin_is_zero_on_a_ridge():
    stripes = ImageVolume(np.repeat(TEXTURE.data[..., :1], 48, axis=2), GRID.affine)
    reference = RegistrationReference(stripes, BALL.distance, unit=1.0, rim=0)
    fit = AffineFit(np.eye(4), 1, 1)
    assert abs(compute_peak_margin(reference, ImagePyramid(stripes), fit, squared=False)[1]) < 0.01
    assert compute_peak_margin(BALL, ImagePyramid(TEXTURE), fit, squared=False)[1] > 0.3


def test_reference_blocks_exclude_points_outside_the_image():
    half = RegistrationReference(
        ImageVolume(TEXTURE.data[:, :, :24].copy(), GRID.affine), BALL.distance, unit=1.0, rim=0
    )
    assert (half.get_blocks(1).points + half.centre)[:, 2].max() <= 0


def test_estimate_warp_ignores_threefold_coil_bias():
    biased = ImagePyramid(ImageVolume(TEXTURE.data * np.exp(GRID.get_world_points()[2] / 30), GRID.affine))
    field = estimate_warp(BALL, biased, np.eye(4), WARP_PRESETS["stiff"], squared=False)
    displacements = [
        ImageVolume(component, field.affine).sample_points(BALL.brain.T) for component in field.vectors
    ]
    assert np.sqrt(np.square(displacements).sum(0).mean()) < 0.4  # 0.6 without bias correction


def test_axis_rotations_exclude_reflections():
    rotations = np.array(list_axis_rotations())
    assert len(np.unique(rotations, axis=0)) == 24
    assert np.allclose(np.linalg.det(rotations), 1)
    assert np.array_equal(rotations[0], np.eye(3))
