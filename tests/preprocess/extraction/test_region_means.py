import nibabel as nib
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from nibabel.affines import from_matvec
from scipy import ndimage

from boldgraph.imaging.grid import Grid
from boldgraph.imaging.run import BoldRun
from boldgraph.preprocess.extraction.extract import RegisteredRun, extract_region_series
from boldgraph.preprocess.extraction.region_means import RegionMeans


def make_image(values, voxel_size):
    """Return an image with isotropic voxels of `voxel_size`, whose outer corner is the origin."""
    return nib.Nifti1Image(values, from_matvec(voxel_size * np.eye(3), [voxel_size / 2] * 3))


def upsample_to_1_mm(image):
    return np.kron(image.dataobj, np.ones([int(image.affine[0, 0])] * 3, int))


def compute_region_means(atlas, image):
    return RegionMeans.from_atlas(atlas, 4, image.shape, image.affine)(np.asarray(image.dataobj))


@given(st.sampled_from([1, 2, 3, 4]), st.sampled_from([2, 3]), st.integers(0, 99))
def test_means_match_common_fine_grid_and_skip_missing_voxels(atlas_side, image_side, seed):
    rng = np.random.default_rng(seed)
    atlas = make_image(
        np.resize(rng.permutation(25) % 5, [12 // atlas_side] * 3).astype(np.int16), atlas_side
    )
    values = rng.normal(size=[12 // image_side] * 3)
    values[0, 0], values[1, 1] = np.nan, 0
    image = make_image(values, image_side)
    fine, labels = upsample_to_1_mm(image), upsample_to_1_mm(atlas)
    valid = np.isfinite(fine) & (fine != 0)
    actual, coverage = compute_region_means(atlas, image)
    np.testing.assert_allclose(actual, ndimage.mean(fine[valid], labels[valid], range(1, 5)), atol=2e-4)
    np.testing.assert_allclose(coverage, ndimage.mean(valid, labels, range(1, 5)), atol=1e-3)


def test_full_coverage_means_match_extracted_series():
    rng = np.random.default_rng(0)
    atlas = make_image(rng.integers(0, 5, (12, 12, 12), np.int16), 2)
    run = make_image(rng.normal(100, 10, (8, 8, 8, 5)), 3)
    registered = RegisteredRun.from_preprocessed(BoldRun.from_images([run]), fwhm=0)
    series = extract_region_series(registered, (atlas.dataobj.T, Grid.from_image(atlas)), 4).series
    actual, coverage = compute_region_means(atlas, run.slicer[..., 0])
    np.testing.assert_allclose(actual, series[0], rtol=1e-6)
    assert coverage.tolist() == [1] * 4
