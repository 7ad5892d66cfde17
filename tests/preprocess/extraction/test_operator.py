import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nibabel.affines import from_matvec
from scipy import ndimage

from boldgraph.imaging.grid import Grid
from boldgraph.imaging.smoothing import apply_separable_filter, make_smoothing_kernel
from boldgraph.preprocess.extraction.operator import RegionOperator, TemplateResampler
from boldgraph.preprocess.extraction.region_means import compute_partial_volumes
from boldgraph.preprocess.motion.rigid import make_rigid_transform

SOURCE = Grid((14, 20, 18), np.diag([4.0, 3, 3, 1]))
GRID = Grid((16, 20, 18), from_matvec(2.5 * np.eye(3), [6, 4, 4]))
ATLAS = (
    np.random.default_rng(0)
    .permutation(np.arange(36) % 7)
    .reshape(4, 3, 3)
    .repeat(4, 0)
    .repeat(6, 1)
    .repeat(6, 2)
)
ATLAS = np.pad(ATLAS, ((0, 0), (1, 1), (0, 0)))


def make_resampler(fwhm, valid=None, shift=0.0):
    points = GRID.get_world_points(SOURCE.inverse).reshape(3, -1)
    points = (points + 0.4 * np.sin(points[::-1] / 2) + shift).reshape(3, *GRID.shape)
    return TemplateResampler(
        GRID, points, SOURCE, np.ones(SOURCE.shape, bool) if valid is None else valid, fwhm
    )


def make_identity_resampler(grid, fwhm=0):
    return TemplateResampler(
        grid, grid.get_indices().reshape(3, *grid.shape), grid, np.ones(grid.shape, bool), fwhm
    )


def compute_region_means(resampler, volume, atlas=ATLAS, grid=GRID, region_count=6):
    weights, coverage = resampler.compute_region_weights(atlas, grid, region_count)
    operator = RegionOperator(weights)
    return operator(volume.ravel()[None, operator.voxels].astype(np.float32))[0], coverage


@given(st.sampled_from([0, 3, 6, 12]), st.integers(0, 99))
def test_operator_matches_sequential_warp_smooth_and_average(fwhm, seed):
    volume, resampler = np.random.default_rng(seed).normal(1000, 100, SOURCE.shape), make_resampler(fwhm)

    def smooth_volume(values):
        for axis in range(3):
            values = ndimage.convolve1d(values, make_smoothing_kernel(fwhm / 2.5), axis, mode="constant")
        return values

    image = smooth_volume(ndimage.map_coordinates(volume, resampler.points, order=1)) / smooth_volume(
        np.ones(GRID.shape)
    )
    actual, coverage = compute_region_means(resampler, volume)
    np.testing.assert_allclose(actual, ndimage.mean(image, ATLAS, range(1, 7)), rtol=1e-5)
    np.testing.assert_allclose(resampler.normalise_volume(volume.astype(np.float32)), image, rtol=1e-5)
    np.testing.assert_allclose(coverage, 1, atol=1e-5)


@given(st.floats(-9, 9), st.integers(0, 99))
def test_adjoint_is_transpose_of_interpolation_across_the_edge(shift, seed):
    rng, resampler = np.random.default_rng(seed), make_resampler(0, shift=shift)
    x, y = rng.random(SOURCE.size, np.float32), rng.random(GRID.shape, np.float32)
    assert np.vdot(resampler.interpolate_volume(x), y) == pytest.approx(
        x @ resampler.apply_adjoint(y), rel=1e-4
    )


def test_invalid_voxels_reduce_coverage_without_affecting_means():
    valid = np.ones(SOURCE.shape, bool)
    valid[:7] = False
    resampler = make_resampler(8, valid)
    actual, coverage = compute_region_means(resampler, np.where(valid, 100.0, 1e6))
    np.testing.assert_allclose(actual[coverage > 0], 100, rtol=1e-5)
    valid_fraction = ndimage.map_coordinates(valid.astype(float), resampler.points, order=1)
    np.testing.assert_allclose(coverage, ndimage.mean(valid_fraction, ATLAS, range(1, 7)), atol=1e-5)
    assert coverage.min() < 0.5


def test_subvoxel_region_gets_partial_volume_weights():
    fine = Grid((40, 40, 40), from_matvec(0.5 * np.eye(3), [10.2, 10.2, 10.2]))
    atlas = np.zeros(fine.shape, int)
    atlas[5, 5, 5], atlas[20:, 20:, 20:] = 1, 3
    volume = np.arange(GRID.size, dtype=float).reshape(GRID.shape)
    actual, coverage = compute_region_means(make_identity_resampler(GRID), volume, atlas, fine, 3)
    np.testing.assert_allclose(coverage, [1, 0, 1], atol=1e-3)
    assert actual[0] == pytest.approx(volume[3, 3:5, 3:5].ravel() @ np.outer((0.6, 0.4), (0.6, 0.4)).ravel())


def test_grids_differing_by_rounding_are_treated_as_equal():
    grid, other = (Grid(GRID.shape, np.diag([voxel_size] * 3 + [1])) for voxel_size in (0.3, 0.30000001))
    volume = np.random.default_rng(0).normal(size=grid.shape)
    weights = make_identity_resampler(grid).compute_region_weights(ATLAS, other, 6)[0]
    assert weights.nnz == np.count_nonzero(ATLAS)
    np.testing.assert_allclose(weights @ volume.ravel(), ndimage.mean(volume, ATLAS, range(1, 7)), atol=1e-6)


@given(st.sampled_from([1.0, 2.0, 4.0]), st.sampled_from([0, 0.3]))
def test_partial_volumes_preserve_region_size_and_centroid(voxel_size, angle):
    rotation = make_rigid_transform(np.zeros(3), np.array([angle, 0, angle]), GRID.centre)
    n = int(16 / voxel_size)
    grid = Grid((n, n, n), rotation @ from_matvec(voxel_size * np.eye(3), GRID.centre - 6.3))
    fractions = apply_separable_filter(*compute_partial_volumes(np.ones(grid.shape, np.float32), grid, GRID))
    assert fractions.sum() * GRID.voxel_volume == pytest.approx(16**3, rel=0.01) and fractions.max() < 1.001
    np.testing.assert_allclose(
        GRID.affine @ [*ndimage.center_of_mass(fractions), 1], [*grid.centre, 1], atol=0.1
    )


def test_noise_correlation_matches_simulated_white_noise():
    operator = RegionOperator(make_resampler(12).compute_region_weights(ATLAS, GRID, 6)[0])
    noise = np.random.default_rng(0).standard_normal((3000, len(operator.voxels)), np.float32)
    expected = operator.compute_noise_correlation()
    np.testing.assert_allclose(np.corrcoef(operator(noise).T), expected, atol=0.06)
    assert np.sort(expected)[:, -2].min() > 0.2
