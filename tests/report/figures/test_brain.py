import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from scipy.ndimage import map_coordinates
from scipy.spatial.transform import Rotation

from boldgraph.report.dag_results import order_regions_on_circle
from boldgraph.report.figures.brain import BrainAtlas, SampledImage
from boldgraph.report.figures.regions import plot_orthogonal_slices


def test_oblique_resampling_matches_scipy():
    rng = np.random.default_rng(0)
    matrix = Rotation.from_rotvec([0.2, -0.1, 0.3]).as_matrix() * [-2, 1.5, 3]
    image = SampledImage(rng.integers(1, 9, (7, 8, 6)), nib.affines.from_matvec(matrix, [4, -5, -7]))
    axis = np.linspace(-12, 12, 17)
    world = np.stack(np.meshgrid(axis, axis, axis, indexing="ij"), axis=-1)
    voxels = np.moveaxis(nib.affines.apply_affine(np.linalg.inv(image.affine), world), -1, 0)
    expected = map_coordinates(image.values, voxels, order=0, mode="grid-constant")
    assert 0 < np.count_nonzero(expected) < expected.size
    np.testing.assert_array_equal(image.resample_to_grid(axis, axis, axis), expected)


@pytest.mark.parametrize("flip", [1, -1])
@pytest.mark.parametrize("voxel_size", [3.0, 0.15])
def test_left_anterior_region_is_plotted_left_anterior(flip, voxel_size):
    labels = np.full((21, 21, 21), 2)
    labels[2:5, 14:17, 6:9] = 1
    affine = nib.affines.from_matvec(
        voxel_size * np.diag([flip, 1, 1]), -10 * voxel_size * np.array([flip, 1, 1])
    )
    brain = BrainAtlas.from_images(
        ["spot", "rest"], np.zeros((2, 3)), SampledImage(labels[::flip], affine), None
    )
    figure, source_data = plot_orthogonal_slices(brain, pd.DataFrame({"region": ["spot"]}), [""], ["red"])
    centroid = voxel_size * np.array([-7, 5, -3])
    np.testing.assert_allclose(
        source_data[["slice_x", "slice_y", "slice_z"]].iloc[0], centroid, atol=0.01 * voxel_size
    )
    for axes, view_axes in zip(figure.axes, ([0, 1], [0, 2], [1, 2]), strict=True):
        contour = axes.collections[0].get_segments()[0]
        contour_center = (contour.min(axis=0) + contour.max(axis=0)) / 2
        np.testing.assert_allclose(contour_center, centroid[view_axes], atol=0.01 * voxel_size)
        assert not axes.xaxis_inverted() and not axes.yaxis_inverted()


def test_empty_region_has_no_slice_coordinates():
    atlas = SampledImage(np.ones((5, 5, 5), int), np.eye(4))
    brain = BrainAtlas.from_images(["all", "gone"], np.array([[2, 2, 2], [np.nan] * 3]), atlas, None)
    _, source_data = plot_orthogonal_slices(brain, pd.DataFrame({"region": ["gone"]}), [""], ["red"])
    assert source_data[["slice_x", "slice_y", "slice_z"]].isna().all(axis=None)


def test_circular_order_is_clockwise_by_hemisphere():
    centroids = {"front L": (-1, 1, 0), "back R": (1, -1, 0), "back L": (-1, -1, 0), "front R": (1, 1, 0)}
    order = order_regions_on_circle(list(centroids), np.array(list(centroids.values()), float))
    assert order == ["front R", "back R", "back L", "front L"]
