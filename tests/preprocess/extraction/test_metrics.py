import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from nipype.algorithms.confounds import compute_dvars, compute_noise_components
from scipy.signal import lfilter

from boldgraph.imaging.run import BoldRun
from boldgraph.preprocess.extraction import confounds, metrics
from boldgraph.preprocess.extraction.extract import RegisteredRun, extract_region_series
from boldgraph.preprocess.regression.cosines import make_cosine_drift
from boldgraph.preprocess.regression.strategies import MOTION_COLUMNS


@pytest.fixture(scope="module")
def values():
    rng = np.random.default_rng(0)
    shared = rng.normal(size=(10, 10, 10, 6)) * np.arange(3, 9) @ rng.normal(size=(6, 120))
    noise = lfilter([10], [1, -0.4], rng.normal(size=(10, 10, 10, 120)))
    return (rng.uniform(400, 600, (10, 10, 10, 1)) + noise + shared).astype(np.float32)


def test_dvars_and_global_signal_match_nipype(values, tmp_path, monkeypatch):
    # Nipype takes the Yule-Walker estimate from nitime, which is not installed.
    monkeypatch.setattr("nipype.algorithms.confounds._AR_est_YW", lambda x, _: [x[1:] @ x[:-1] / (x @ x)])
    image, mask = nib.Nifti1Image(values, np.eye(4)), np.ones(values.shape[:3], np.uint8)
    image.to_filename(tmp_path / "bold.nii")
    nib.Nifti1Image(mask, np.eye(4)).to_filename(tmp_path / "mask.nii")
    standardised, unstandardised, _ = compute_dvars(str(tmp_path / "bold.nii"), str(tmp_path / "mask.nii"))
    run = BoldRun.from_images([image])
    actual = extract_region_series(RegisteredRun.from_preprocessed(run, 0), (mask, run.grid), 1).confounds
    np.testing.assert_allclose(actual["dvars"][1:], unstandardised, rtol=2e-3)
    np.testing.assert_allclose(actual["std_dvars"][1:], standardised, rtol=2e-3)
    np.testing.assert_allclose(actual["global_signal"], values.mean((0, 1, 2), dtype=float), rtol=1e-6)


@pytest.mark.parametrize("side", [4, 10])  # fewer voxels than volumes, and more
def test_compcor_matches_nipype(values, side):
    block = values[:side, :side, :side]
    mask = nib.Nifti1Image(np.ones(block.shape[:3]), np.eye(4))
    expected, drift, _ = compute_noise_components(block.astype(float), [mask], 6, "cosine", 0, 128, 2.0)
    actual = metrics.compute_compcor(
        block.reshape(-1, 120).T, make_cosine_drift(120, 2.0, 128)[:, : 1 + drift.shape[1]]
    )
    np.testing.assert_allclose(abs((actual * expected).sum(0)), 1, atol=1e-3)


def test_tsnr_ignores_linear_drift():
    series = 1000 + np.random.default_rng(0).normal(0, 20, (400, 200)) + np.linspace(-90, 90, 400)[:, None]
    assert metrics.compute_tsnr(series) == pytest.approx(50, rel=0.02)


def test_carpet_shows_spike_as_bright_column():
    series = np.random.default_rng(0).normal(size=(2400, 500))
    series[1000] += 10
    carpet = metrics.compute_carpet(series)
    assert carpet.shape == metrics.CARPET_SIZE and carpet.mean(0).argmax() == 500


def test_framewise_displacement_matches_fmriprep_and_depends_on_radius(test_data_directory):
    table = pd.read_csv(
        next(test_data_directory.glob("fmriprep_confounds/v21*/sub-10159/func/*timeseries.tsv")), sep="\t"
    )
    human, rat = (
        confounds.merge_confounds(table, {}, 0, radius)["framewise_displacement"] for radius in (50, 7)
    )
    np.testing.assert_allclose(human, table["framewise_displacement"], atol=1e-6)
    assert (rat < human)[1:].all()


def test_supplied_confounds_are_kept_and_completed():
    supplied = pd.DataFrame(np.outer(np.arange(5.0), [1, 0, 0, 0.01, 0, 0]), columns=MOTION_COLUMNS)
    supplied = supplied.assign(
        csf=7.0, white_matter=np.nan, a_comp_cor_00=1.0, non_steady_state_outlier00=[1, 0, 0, 0, 0]
    )
    measured = dict.fromkeys(["csf", "white_matter", "dvars", "a_comp_cor_01"], np.ones(5))
    table = confounds.merge_confounds(confounds.rescale_lengths(supplied, 0.1), measured, 2, 7)
    assert (
        confounds.count_flagged_non_steady(supplied) == 1 and confounds.count_flagged_non_steady(table) == 2
    )
    assert (
        table.loc[0, ["csf", "white_matter", "dvars"]].tolist() == [7, 1, 1] and "a_comp_cor_01" not in table
    )
    assert confounds.summarise_confounds(table, 2) == {"mean_fd": 0.17, "max_fd": 0.17, "mean_dvars": 1}
