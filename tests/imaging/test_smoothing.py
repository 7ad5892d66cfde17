import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from boldgraph.imaging.smoothing import FWHM_PER_SIGMA, apply_separable_filter, make_smoothing_kernel
from boldgraph.interfaces.motion import Smooth


@pytest.mark.parametrize("fwhm", [4, 10])
def test_smooth_matches_spm(test_data_directory, fwhm, tmp_path):
    directory = test_data_directory / "spm_reference"
    smoothed_file = (
        Smooth(in_files=directory / "human.nii.gz", fwhm=fwhm).run(cwd=tmp_path).outputs.smoothed_file
    )
    spm = nib.load(directory / f"human_vol0_smooth{fwhm}.nii.gz")
    np.testing.assert_allclose(nib.load(smoothed_file).dataobj[..., 0], spm.get_fdata(), atol=1e-3)


@given(st.floats(0.5, 12))
def test_kernel_variance_is_gaussian_plus_linear_spline(fwhm):
    kernel = make_smoothing_kernel(2 + fwhm)
    offsets = np.arange(len(kernel)) - len(kernel) // 2
    assert kernel.sum() == pytest.approx(1) and kernel @ offsets == pytest.approx(0, abs=1e-9)
    assert kernel @ offsets**2 == pytest.approx(((2 + fwhm) / FWHM_PER_SIGMA) ** 2 + 1 / 6, rel=1e-4)


def test_zero_fwhm_gives_identity_kernel():
    assert make_smoothing_kernel(0).tolist() == [1]


def test_separable_filter_matches_einsum():
    rng = np.random.default_rng(0)
    volume, matrices = rng.normal(size=(3, 4, 5)), [rng.normal(size=(n + 3, n)) for n in (3, 4, 5)]
    np.testing.assert_allclose(
        apply_separable_filter(volume, matrices), np.einsum("ai,bj,ck,ijk->abc", *matrices, volume)
    )
