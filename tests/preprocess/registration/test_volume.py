import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from nibabel.affines import apply_affine, from_matvec
from nilearn import datasets
from scipy import ndimage
from scipy.spatial.transform import Rotation

from boldgraph.imaging.grid import Grid
from boldgraph.preprocess.registration.mapping import DisplacementField, SpatialMapping
from boldgraph.preprocess.registration.mni152 import load_mni152
from boldgraph.preprocess.registration.volume import ImageVolume
from boldgraph.simulate.head_model import sample_smooth_noise
from boldgraph.study.bundled_template import find_bundled_template

seeds = st.integers(0, 2**16)


def make_oblique_affine(rng):
    return from_matvec(Rotation.random(rng=rng).as_matrix() * rng.uniform(0.5, 2, 3), rng.uniform(-3, 3, 3))


@given(seeds)
def test_resampling_matches_scipy(seed):
    rng = np.random.default_rng(seed)
    volume = ImageVolume(rng.random(rng.integers(2, 9, 3), np.float32), make_oblique_affine(rng))
    grid, transform = Grid((5, 6, 7), make_oblique_affine(rng)), make_oblique_affine(rng)
    displacement = rng.normal(size=(3, *grid.shape)).astype(np.float32)
    points = np.moveaxis(grid.get_world_points() + displacement, 0, -1)
    voxels = apply_affine(np.linalg.inv(volume.affine) @ transform, points)
    expected = ndimage.map_coordinates(volume.data, np.moveaxis(voxels, -1, 0), order=1, mode="nearest")
    inside = ((voxels >= -0.5) & (voxels <= np.array(volume.data.shape) - 0.5)).all(axis=-1)

    world = np.moveaxis(apply_affine(transform, points), -1, 0)
    assert np.allclose(volume.resample_to_grid(grid, transform, displacement), expected, atol=1e-4)
    assert np.allclose(volume.sample_points(world, clamp=False), expected * inside, atol=1e-4)
    assert np.array_equal(volume.grid.contains_indices(np.moveaxis(voxels, -1, 0)), inside)
    assert np.array_equal(
        volume.grid.contains_grid(grid, transform), volume.resample_to_grid(grid, transform, clamp=False) > 0
    )


@given(st.floats(1.0, 3.5), st.integers(40, 47))
def test_smoothing_preserves_centroid_and_adds_variance(sigma, size):
    grid = Grid((size, 2 * size, size), np.diag([1.0, 0.5, 1.0, 1.0]))
    centre = np.array([20.3, 19.6, 21.0])[:, None, None, None]
    blurred = ImageVolume(
        np.exp(-((grid.get_world_points() - centre) ** 2).sum(0) / 18).astype(np.float32), grid.affine
    ).smooth_and_downsample(sigma)
    weights, offsets = blurred.data / blurred.data.sum(), blurred.grid.get_world_points() - centre
    assert np.allclose((weights * offsets).sum(axis=(1, 2, 3)), 0, atol=0.02)
    expected = 9 + sigma**2 - (0.35 * grid.spacing) ** 2
    assert np.allclose((weights * offsets**2).sum(axis=(1, 2, 3)), expected, rtol=0.02)


@given(seeds)
def test_mapping_transforms_points_and_grids_consistently(seed):
    rng = np.random.default_rng(seed)
    mapping = SpatialMapping(
        make_oblique_affine(rng),
        DisplacementField(sample_smooth_noise((3, 9, 9, 9), 2, rng), make_oblique_affine(rng)),
    )
    grid = Grid((4, 5, 6), make_oblique_affine(rng))
    assert np.allclose(
        mapping.transform_points(grid.get_world_points().reshape(3, -1).T).T,
        mapping.get_positions(grid).reshape(3, -1),
        atol=1e-3,
    )


def test_jacobian_of_linear_field_equals_its_determinant():
    grid = Grid((6, 7, 8), np.diag([2.0, 3.0, 1.0, 1.0]))
    linear = np.eye(3) + np.random.default_rng(0).normal(0, 0.2, (3, 3))
    field = DisplacementField(
        grid.get_world_points(from_matvec(linear)) - grid.get_world_points(), grid.affine
    )
    assert np.allclose(field.compute_jacobian().data, np.linalg.det(linear), atol=1e-4)


def test_default_template_matches_nilearn():
    mni = load_mni152(find_bundled_template())
    for actual, load in (
        (mni.template.image, datasets.load_mni152_template),
        (mni.grey, datasets.load_mni152_gm_template),
    ):
        expected_image = load(resolution=1).slicer[::2, ::2, ::2]
        assert np.allclose(actual.affine, expected_image.affine)
        assert np.corrcoef(actual.data.ravel(), expected_image.get_fdata().ravel())[0, 1] > 0.995
