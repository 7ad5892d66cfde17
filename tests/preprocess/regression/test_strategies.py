import shutil

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from nilearn.interfaces.fmriprep import load_confounds

from boldgraph.errors import InputError, ScanError
from boldgraph.preprocess.regression.strategies import (
    MOTION_COLUMNS,
    STRATEGIES,
    DenoisingStrategy,
    build_nuisance_regressors,
    compute_framewise_displacement,
    compute_sample_mask,
)
from boldgraph.study.readers.confounds import read_confounds

FMRIPREP_CONFOUNDS = (
    "fmriprep_confounds/v21.0.2/sub-10159/func/sub-10159_task-rest_desc-confounds_timeseries.tsv"
)


def test_overrides_replace_band_and_censoring():
    assert DenoisingStrategy.from_name("motion6").band == (0.01, 0.1)
    assert (
        DenoisingStrategy.from_name("detrend").band is None
        and not DenoisingStrategy.from_name("none").detrend
    )
    assert DenoisingStrategy.from_name("motion6", band=[]).band is None
    assert DenoisingStrategy.from_name("detrend", band=[0.008, None]).band == (0.008, None)
    assert DenoisingStrategy.from_name("scrub", spike=0.1).censor == 0.1
    assert DenoisingStrategy.from_name("scrub", censor=0).censor is None
    assert DenoisingStrategy.from_name("tissue", censor=0.2).censor == 0.2


@pytest.mark.parametrize("options", [{"name": "motion"}, {"name": "motion6", "band": [0.1, 0.01]}])
def test_invalid_settings_raise_input_error(options):
    with pytest.raises(InputError, match=r"denoise\."):
        DenoisingStrategy.from_name(**options)


@pytest.mark.parametrize(
    ("name", "nilearn_options"),
    [
        ("motion6", {"strategy": ["motion"], "motion": "basic"}),
        ("motion24", {"strategy": ["motion"], "motion": "full"}),
        ("tissue", {"strategy": ["motion", "wm_csf"], "motion": "basic"}),
        ("motion24+global", {"strategy": ["motion", "wm_csf", "global_signal"], "motion": "full"}),
        ("acompcor", {"strategy": ["motion", "compcor", "high_pass"], "motion": "basic", "n_compcor": 5}),
    ],
)
def test_regressors_match_nilearn_load_confounds(test_data_directory, tmp_path, name, nilearn_options):
    for suffix in (".tsv", ".json"):
        shutil.copy((test_data_directory / FMRIPREP_CONFOUNDS).with_suffix(suffix), tmp_path)
    image = tmp_path / "sub-10159_task-rest_space-MNI_desc-preproc_bold.nii.gz"
    nib.Nifti1Image(np.zeros((1, 1, 1, 2)), np.eye(4)).to_filename(image)
    expected = load_confounds(str(image), demean=False, **nilearn_options)[0].filter(regex="^(?!cosine)")
    regressors = pd.DataFrame(
        build_nuisance_regressors(
            read_confounds(test_data_directory / FMRIPREP_CONFOUNDS),
            DenoisingStrategy.from_name(name).regressors,
        )
    )
    assert sorted(regressors) == sorted(expected)
    np.testing.assert_allclose(regressors[expected.columns][1:], expected[1:], atol=1e-9, rtol=1e-5)
    assert not regressors.filter(like="derivative").iloc[0].any()


def test_strategies_accept_real_fmriprep_confounds(test_data_directory):
    files = sorted((test_data_directory / "fmriprep_confounds").rglob("*.tsv"))
    assert len(files) == 3
    for confounds in map(read_confounds, files):
        for kinds in STRATEGIES.values():
            assert np.isfinite(list(build_nuisance_regressors(confounds, kinds).values())).all()


def test_framewise_displacement_matches_fmriprep(test_data_directory):
    confounds = read_confounds(test_data_directory / FMRIPREP_CONFOUNDS)
    displacement = compute_framewise_displacement(confounds[MOTION_COLUMNS].to_numpy(), 50)
    np.testing.assert_allclose(displacement, confounds["framewise_displacement"], atol=1e-4)
    assert (~compute_sample_mask(confounds, censor=0.5)).sum() == 2


def test_nan_confounds_are_filled():
    confounds = pd.DataFrame({name: [np.nan, 1.0, np.nan, 3.0] for name in MOTION_COLUMNS})
    confounds["framewise_displacement"] = [np.nan, 0.9, np.nan, 0.1]
    assert build_nuisance_regressors(confounds, ("motion",))["rot_z"].tolist() == [1, 1, 1, 3]
    assert compute_sample_mask(confounds, censor=0.5).tolist() == [True, False, True, True]


def test_missing_confound_error_names_setting():
    confounds = pd.DataFrame(np.eye(6), columns=MOTION_COLUMNS).assign(csf=np.nan, global_signal=1.0)
    with pytest.raises(ScanError, match=r"white_matter, csf.*template\.white_matter"):
        build_nuisance_regressors(confounds, STRATEGIES["tissue"])
    assert list(build_nuisance_regressors(confounds, STRATEGIES["global"])) == [
        *MOTION_COLUMNS,
        "global_signal",
    ]
