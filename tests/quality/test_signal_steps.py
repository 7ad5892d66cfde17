"""Test the steps from user-supplied series, confounds, events and contrast images to the cohort."""

import subprocess
import sys

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from scipy import ndimage, signal, stats

from boldgraph.errors import InputError
from boldgraph.preprocess.regression.hrf import compute_stimulus_regressors
from boldgraph.preprocess.regression.strategies import MOTION_COLUMNS

DENOISED_PATH = "sub-01/func/sub-01_desc-denoised_timeseries.tsv"
EVENTS = pd.DataFrame({"onset": [10.0, 50, 90, 130], "duration": 15.0, "trial_type": ["no-go", "go"] * 2})


def read_denoised(result):
    return result.read_table(DENOISED_PATH).reset_index()


def add_confounds(study):
    for name in study.series:
        table = pd.DataFrame(study.rng.normal(0, 1e-4, (80, 6)), columns=MOTION_COLUMNS)
        study.files[f"timeseries/{name}_desc-confounds_timeseries.tsv"] = table
    return study.files["timeseries/sub-01_desc-confounds_timeseries.tsv"]


@pytest.mark.parametrize("strategy", [None, "none"])
def test_ingested_series_are_only_detrended(study, strategy):
    if strategy:
        add_confounds(study)
    result = study.run_steps(denoise={"strategy": strategy}, repetition_time=2.0)
    np.testing.assert_allclose(
        read_denoised(result), signal.detrend(study.series["sub-01"], axis=0), atol=1e-5
    )


def test_confounds_length_mismatch_excludes_scan(study):
    study.files["timeseries/sub-01_desc-confounds_timeseries.tsv"] = add_confounds(study)[:77]
    excluded = study.run_steps().excluded
    assert (
        list(excluded) == ["sub-01"]
        and "77 rows" in excluded["sub-01"]
        and "80 volumes" in excluded["sub-01"]
    )


@pytest.mark.parametrize(("species", "radius", "censored"), [("human", 50, [60]), ("rat", 7, [30, 60])])
def test_displacement_and_censoring_depend_on_species(study, species, radius, censored):
    confounds = add_confounds(study)
    confounds.loc[30:, "trans_y"] += 0.2
    confounds.loc[60:, "rot_x"] += 0.02
    confounds["framewise_displacement"] = 9.0  # computed for another head radius, so it must be ignored
    result = study.run_steps(species=species, denoise={"strategy": "scrub"}, repetition_time=2.0)
    assert np.flatnonzero(read_denoised(result)["A"].isna()).tolist() == censored
    assert len(result.series.runs[0][0]) == 80 - len(censored)
    written = result.read_table("sub-01/func/sub-01_desc-confounds_timeseries.tsv")["framewise_displacement"]
    assert written.iloc[60] == pytest.approx(0.02 * radius, rel=0.03)


def test_fmriprep_confounds_keep_first_volume(study, test_data_directory):
    file = next((test_data_directory / "fmriprep_confounds").rglob("sub-10159*.tsv"))
    study.series, study.participants = {"sub-01": study.sample_noise(152)}, study.participants[:1]
    study.files["timeseries/sub-01_desc-confounds_timeseries.tsv"] = lambda path: path.write_text(
        file.read_text()
    )
    result = study.run_steps(denoise={"strategy": "motion24+acompcor"}, repetition_time=2.0)
    scan = result.read_table("group/scans.tsv").loc["sub-01"]
    assert (scan["kept_volumes"], scan["degrees_of_freedom"]) == (152, 54 - 30)
    assert scan["mean_fd"] == pytest.approx(0.163, abs=0.001)
    fitted = pd.read_csv(file, sep="\t")[["rot_x_derivative1_power2", "a_comp_cor_04"]].fillna(0)
    assert fitted.corrwith(read_denoised(result)["A"]).abs().max() < 1e-5


def test_band_pass_requires_repetition_time(study):
    with pytest.raises(InputError, match="repetition_time"):
        study.run_steps(denoise={"band": [0.01, 0.1]})


def test_glm_combines_runs_and_excludes_missing_contrast(study):
    study.series["sub-01_run-1"], study.series["sub-01_run-2"] = (
        study.series.pop("sub-01"),
        study.sample_noise(),
    )
    response = compute_stimulus_regressors(np.array([10.0, 90]), np.full(2, 15.0), 80, 2.0)[:, 0]
    for name, series in study.series.items():
        series["C"] += 5 * response
        study.files[f"timeseries/{name}_events.tsv"] = EVENTS[1::2] if name == "sub-07" else EVENTS
    options = {"repetition_time": 2.0, "glm": {"contrast": ["no-go - go", "go"]}}
    result = study.run_steps(**options)
    assert list(result.excluded) == ["sub-07"] and "no event has the trial type" in result.excluded["sub-07"]
    np.testing.assert_allclose(result.betas.betas.mean(axis=0), 5.0 * (np.arange(10) == 2), atol=0.4)

    runs = [
        result.read_table(f"sub-01/func/sub-01_run-{run}_desc-regions_betas.tsv").loc["C"] for run in (1, 2)
    ]
    betas, errors = (np.array([run[column].iloc[0] for run in runs]) for column in ("beta", "standard_error"))
    combined = result.read_table("group/contrasts.tsv").loc["sub-01"].query("region == 'C'").iloc[0]
    assert combined["beta"] == pytest.approx(np.average(betas, weights=errors**-2), rel=1e-5)
    assert combined["runs"] == 2 and combined["t"] > (betas / errors).max()
    assert not study.run_steps(**options, analyses=["classification"]).excluded


def test_betas_are_invariant_to_column_order(study):
    study.files = {f"timeseries/{name}_events.tsv": EVENTS for name in study.series}
    study.series["sub-02"] = study.series["sub-01"].iloc[:, ::-1]
    betas = study.run_steps(repetition_time=2.0, glm={"contrast": "go"}, analyses=[]).betas.betas
    np.testing.assert_allclose(betas[1], betas[0], rtol=1e-5)


def test_glm_detects_stimulated_nucleus_in_real_mice(study, test_data_directory):
    options = {"species": "mouse", "repetition_time": 1.0, "glm": {"contrast": "light"}}
    betas = study.run_steps_on(test_data_directory / "mouse_opto_drn", **options).read_table(
        "group/betas.tsv"
    )
    controls = betas.pop("group") == "control"
    t = stats.ttest_ind(betas[~controls], betas[controls]).statistic
    assert betas.columns[t.argmax()] == "DRN" and t.max() > 4


def test_contrast_image_means_are_invariant_to_orientation(study, tmp_path):
    labels = np.zeros((48, 60, 48), np.int16)
    labels[6:22, 9:50, 9:30], labels[26:42, 9:50, 9:30], labels[30, 30, 36] = 10, 20, 35
    atlas = nib.Nifti1Image(labels, np.diag([2.0, 2, 2, 1]))
    atlas.to_filename(tmp_path / "atlas.nii")
    (tmp_path / "atlas.tsv").write_text("index\tname\n20\tright\n10\tleft\n35\ttiny\n")
    x, y, z = np.indices((32, 40, 32)) * 3.0
    image = nib.Nifti1Image((1 + x + y / 10 + np.sin(z)), np.diag([3.0, 3, 3, 1]))
    incomplete = nib.Nifti1Image(np.where(x < 40, np.nan, image.dataobj), image.affine)
    images = [image, image.as_reoriented([[1, -1], [0, 1], [2, -1]]), incomplete]
    study.series, study.participants = {}, study.participants[:3]
    study.files = {
        f"contrasts/sub-0{n}.nii": subject_image.to_filename for n, subject_image in enumerate(images, 1)
    }
    result = study.run_steps(
        atlas={"image": str(tmp_path / "atlas.nii"), "labels": str(tmp_path / "atlas.tsv")}
    )

    cells = [np.minimum((np.arange(4 * n) + 1) // 6, 2 * n // 3 - 1) for n in labels.shape]  # of 0.5 mm
    fine = labels.repeat(4, 0).repeat(4, 1).repeat(4, 2)
    expected = ndimage.mean(np.asarray(image.dataobj)[np.ix_(*cells)], fine, [10, 20, 35])
    assert result.betas.regions == ["left", "right", "tiny"]
    np.testing.assert_allclose(result.betas.betas, [expected] * 2, rtol=1e-3)
    assert list(result.excluded) == ["sub-03"] and "left" in result.excluded["sub-03"]


def test_series_steps_avoid_heavy_imports():
    code = (
        "import sys; from boldgraph.steps.scan import ingest, denoise, glm, cohort;"
        "print([m for m in sys.argv[1:] if m in sys.modules])"
    )
    heavy = ["nilearn", "sklearn", "scipy.stats", "scipy.signal", "numba"]
    assert subprocess.check_output([sys.executable, "-c", code, *heavy], text=True).strip() == "[]"
