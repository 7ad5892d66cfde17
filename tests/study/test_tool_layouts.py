"""Other tools' directory layouts and converters' sidecars, from discovery to the per-scan results."""

import json

import numpy as np
import pandas as pd
import pytest

from boldgraph.cli.check import check_study
from boldgraph.config.loading import resolve_config
from boldgraph.errors import InputError
from boldgraph.io.tsv import read_table
from boldgraph.preprocess.motion.slice_timing import compute_slice_shifts
from boldgraph.preprocess.regression.hrf import compute_stimulus_regressors
from boldgraph.preprocess.regression.strategies import MOTION_COLUMNS
from boldgraph.study.discover import load_study
from tests.support import list_tasks, run_tasks

RUN_STEM = "sub-01/func/sub-01_task-x"
EVENTS = "onset\tduration\n10\t10\n50\t10\n"


def format_table(table):
    return table.to_csv(sep="\t", index=False, na_rep="n/a")


def run_steps(study, output, steps=("ingest", "denoise")):
    """Run `steps`, and return the metadata that each scan's last step wrote."""
    tasks = [task for task in list_tasks(study) if task.step in steps]
    run_tasks(tasks, output)
    return {task.name: json.loads((output / task.outputs["facts"]).read_text()) for task in tasks}


def has_note(study, text):
    return any(text in note for note in study.notes)


def test_series_are_denoised_with_their_confounds_by_default(write_file, tmp_path):
    rng = np.random.default_rng(0)
    signals = [*MOTION_COLUMNS, "white_matter", "csf", "global_signal"]
    for name, columns in {"sub-1": signals, "sub-2": MOTION_COLUMNS, "sub-3": ["dvars", "csf"]}.items():
        confounds = pd.DataFrame(rng.normal(0, 1e-4, (100, len(columns))), columns=columns)
        series = 1000 + rng.normal(size=(100, 4)) + 2e4 * confounds.to_numpy()[:, :1]
        series[60] /= 2
        write_file(f"study/timeseries/{name}.tsv", format_table(pd.DataFrame(series, columns=list("ABCD"))))
        write_file(f"study/confounds/{name}.tsv", format_table(confounds))
    config = {"input": tmp_path / "study"}
    scans = run_steps(load_study(resolve_config(config)), tmp_path / "output")
    assert [scan["strategy"] for scan in scans.values()] == ["global", "motion6", "detrend"]
    assert [scan["outlier_volumes"] for scan in scans.values()] == [[60]] * 3
    assert scans["sub-1"]["censored_volumes"] == 1 and "Outlier volumes" in scans["sub-1"]["notes"][0]
    denoised = read_table(tmp_path / "output/sub-2/func/sub-2_desc-denoised_timeseries.tsv")
    assert abs(denoised.corr()["A"]["B"]) < 0.25
    (tmp_path / "study/confounds/sub-3.tsv").unlink()
    assert has_note(load_study(resolve_config(config)), "1 of 3 scans have no confounds")


def test_xcpd_censoring_and_motion(write_file, tmp_path):
    flags = ((np.arange(100) >= 30) & (np.arange(100) < 70)).astype(int)
    series = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 4)), columns=list("ABCD"))
    motion = pd.DataFrame(0.0, index=range(100), columns=MOTION_COLUMNS).assign(
        trans_x=np.arange(100) % 2 / 4
    )
    outliers = pd.DataFrame({"framewise_displacement": flags, "exact_20": 1 - flags})
    for subject, rows in {
        "interpolated": series,
        "removed": series[flags == 0],
        "unflagged": series[:60],
    }.items():
        stem = f"study/sub-{subject}/func/sub-{subject}_task-rest"
        write_file(f"{stem}_space-fsLR_atlas-Tian_stat-mean_timeseries.tsv", format_table(rows))
        write_file(f"{stem}_motion.tsv", format_table(motion))
        if subject != "unflagged":
            write_file(f"{stem}_outliers.tsv", format_table(outliers))
    scans = run_steps(load_study(resolve_config({"input": tmp_path / "study"})), tmp_path / "output").values()
    assert {(scan["kept_volumes"], scan["mean_fd"], scan["strategy"]) for scan in scans} == {
        (60, 0.25, "detrend")
    }
    assert [scan["censored_volumes"] for scan in scans] == [40, 40, 0]


def test_real_xcpd_motion_is_read(test_data_directory, tmp_path):
    root = test_data_directory / "pipeline_outputs/xcpd_0.12.0"
    study = load_study(resolve_config({"input": root, "select": {"seg": "Tian"}}))
    for scan, metadata in zip(study.scans, run_steps(study, tmp_path).values(), strict=True):
        expected = pd.read_csv(scan.confounds, sep="\t")["framewise_displacement"][1:].mean()
        assert (metadata["mean_fd"], metadata["repetition_time"]) == (pytest.approx(expected, abs=1e-4), 3)


def test_pipeline_versions_are_not_runs(write_file, load_test_study):
    for label in ("a1", "b2"):
        stem = f"study/sub-01/func/sub-01_hash-{label}_task-rest"
        write_file(f"{stem}_atlas-Tian_stat-mean_timeseries.tsv", "A\tB\n1\t2\n")
        write_file(f"{stem}_motion.tsv", "trans_x\n0\n")
    with pytest.raises(InputError, match=r"select\.hash"):
        load_test_study()
    (scan,) = load_test_study({"select": {"hash": "b2"}}).scans
    assert (scan.name, scan.confounds.name) == ("sub-01_task-rest", "sub-01_hash-b2_task-rest_motion.tsv")


@pytest.mark.parametrize(
    ("listing", "selection", "first_scan", "has_motion"),
    [
        ("halfpipe", {"feature": "cCompCor"}, "sub-10171_task-rest", False),
        ("cpac_rbc", {"atlas": "AAL", "reg": "36Parameter"}, "sub-colornest001_ses-1_task-rest_run-01", True),
        ("xcpd_0.10.6", {"seg": "Tian", "task": "rest"}, "sub-02_task-rest_run-1", True),
    ],
)
def test_real_file_lists(
    test_data_directory, write_file, load_test_study, listing, selection, first_scan, has_motion
):
    for line in (test_data_directory / f"pipeline_outputs/file_names/{listing}.txt").read_text().splitlines():
        if "/func/" in line and line.endswith((".tsv", ".1D")):
            write_file(f"study/{line[line.index('sub-') :]}", "")
    if listing == "cpac_rbc":  # the list has C-PAC's motion files, but not its series
        for strategy in ("36Parameter", "aCompCor"):
            entities = f"atlas-AAL_space-MNI152NLin6ASym_reg-{strategy}_desc-Mean"
            write_file(f"study/sub-colornest001/ses-1/func/{first_scan}_{entities}_timeseries.1D", "")
    scan = load_test_study({"select": selection}).scans[0]
    assert (scan.name, scan.is_denoised, scan.confounds is not None) == (first_scan, True, has_motion)


def test_dpabi_result_directory(write_file, load_test_study):
    for name in (
        "ROISignals_Sub_01.mat",
        "ROISignals_Sub_01.txt",
        "ROICorrelation_Sub_01.mat",
        "ROISignals_Sub_02.txt",
    ):
        write_file(f"study/Results/ROISignals_FunImgARCFW/{name}", "")
    files = [scan.files[0].name for scan in load_test_study().scans]
    assert files == ["ROISignals_Sub_01.mat", "ROISignals_Sub_02.txt"]


@pytest.mark.parametrize("raw_name", ["bids", "bids/rawbids", "elsewhere"])
def test_fmriprep_finds_raw_study(write_file, load_test_study, tmp_path, raw_name):
    root = "bids/derivatives/fmriprep"
    write_file(f"{root}/dataset_description.json", {"DatasetLinks": {"raw": str(tmp_path / "elsewhere")}})
    write_file(f"{root}/{RUN_STEM}_desc-confounds_timeseries.tsv", "trans_x\n0\n")
    for entities in ("", "_res-2"):
        write_file(f"{root}/{RUN_STEM}_space-MNIPediatricAsym+1{entities}_desc-preproc_bold.nii")
    with pytest.raises(InputError, match=r"res-2 and native\. Choose one with select\.res"):
        load_test_study(root=root)
    settings = {"select": {"res": "native"}, "template": {"image": None}}
    study = load_test_study(settings, root)
    assert has_note(study, "task-x has no events") and has_note(study, "space MNIPediatricAsym+1")
    events = write_file(f"{raw_name}/{RUN_STEM}_events.tsv", EVENTS)
    assert load_test_study(settings, root).scans[0].events == events


def test_spm_derivative_uses_raw_events_and_timing(write_file, load_test_study):
    write_file("bids/task-x_bold.json", {"RepetitionTime": 3, "StartTime": 0.0})
    write_file(f"bids/{RUN_STEM}_bold.nii")
    events = write_file(f"bids/{RUN_STEM}_events.tsv", EVENTS)
    write_file("bids/derivatives/spm/sub-01/func/wrasub-01_task-x_bold.nii", step=1.0)
    write_file("bids/derivatives/spm/sub-01/func/rp_asub-01_task-x_bold.txt", "0 0 0 0 0 0\n")
    study = load_test_study(root="bids/derivatives/spm")
    assert (study.scans[0].events, study.scans[0].metadata) == (events, {"RepetitionTime": 3, "StartTime": 0})
    assert has_note(study, "image header says 1 s")


def test_sparse_timing_and_dropped_volumes_reach_the_glm(write_file, load_test_study, tmp_path):
    onsets = np.sort(np.random.default_rng(0).choice(np.arange(8, 110), 50, replace=False)) * 10 + 5.5
    write_file("bids/task-x_bold.json", {"RepetitionTime": 10, "DelayTime": 8})
    write_file(f"bids/{RUN_STEM}_bold.nii", volumes=120)
    write_file(f"bids/{RUN_STEM}_events.tsv", format_table(pd.DataFrame({"onset": onsets, "duration": 1})))
    root = "bids/derivatives/rabies"
    write_file(f"{root}/bold_datasink/commonspace_bold/_run_None/sub-01_task-x_bold_RAS.nii", volumes=116)
    study = load_test_study({"denoise": {"strategy": "detrend"}}, root)
    (task,) = [task for task in list_tasks(study) if task.step == "glm"]
    response = compute_stimulus_regressors(onsets, np.ones(50), 120, 10.0, 0.1)[4:, :1]
    series = 1000 + 10 * response + np.random.default_rng(1).normal(0, 0.1, (116, 3))
    write_file(f"output/{task.inputs['regions']}", format_table(pd.DataFrame(series, columns=list("ABC"))))
    write_file(f"output/{task.inputs['facts']}", {"repetition_time": 10.0})
    run_tasks([task], tmp_path / "output")
    np.testing.assert_allclose(read_table(tmp_path / "output" / task.outputs["betas"])["beta"], 1, rtol=0.05)
    np.testing.assert_allclose(compute_slice_shifts([0, 1, 1.9], 10, 3, 2), [0.1, 0, -0.09])


def test_converter_values_are_normalized(write_file, load_test_study):
    sidecars = [
        {
            "PhaseEncodingDirection": "y-",
            "SliceTiming": [0, 400, 800, 1200, 1600],
            "TotalReadoutTime": "0.03",
        },
        {"PhaseEncodingDirection": "col_dir", "SliceEncodingDirection": 2},
        {"VolumeTiming": [0, 8, 16, 24, 32, 40], "AcquisitionDuration": 2},
    ]
    for index, sidecar in enumerate(sidecars):
        write_file(f"study/sub-{index}/func/sub-{index}_task-rest_cbv.nii")
        write_file(f"study/sub-{index}/func/sub-{index}_task-rest_cbv.json", sidecar)
    study = load_test_study()
    assert [scan.metadata for scan in study.scans] == [
        {
            "RepetitionTime": 2,
            "PhaseEncodingDirection": "j-",
            "SliceTiming": [0, 0.4, 0.8, 1.2, 1.6],
            "TotalReadoutTime": 0.03,
        },
        {"RepetitionTime": 2},
        {"RepetitionTime": 8},
    ]
    assert study.scans[2].acquisition_time == 2
    assert has_note(study, "'col_dir' is not a BIDS value") and has_note(study, "CBV")


@pytest.mark.parametrize("dataset", ["ds003520", "ds007859", "ds008951"])
def test_real_rodent_sidecars(test_data_directory, tmp_path, write_file, load_test_study, dataset):
    source = test_data_directory / "scanner_samples/rodent_sidecars" / dataset
    for path in source.rglob("*.json"):
        write_file(f"study/{path.relative_to(source)}", path.read_bytes())
        write_file(f"study/{path.relative_to(source).with_suffix('.nii')}")
    if dataset == "ds008951":  # its run lacks the direction that its field map needs
        with pytest.raises(InputError, match="no PhaseEncodingDirection"):
            load_test_study()
    elif dataset == "ds007859":
        assert has_note(load_test_study(), "SliceTiming is too short")
    else:
        reversed_names = [scan.field_map.files["reverse"].name for scan in load_test_study().scans]
        assert [name.split("_", 4)[4] for name in reversed_names] == [f"run-{n}_revPE_bold.nii" for n in "12"]


@pytest.fixture
def mouse_settings(test_data_directory, tmp_path):
    directory = test_data_directory / "atlases/allen_mouse"
    return {
        "input": tmp_path / "study",
        "species": "mouse",
        "template": {
            "image": directory / "mouse_epi_template.nii.gz",
            "mask": directory / "mouse_mask.nii.gz",
        },
        "atlas": {"image": directory / "mouse_atlas.nii.gz"},
    }


def test_invalid_sidecar_excludes_only_its_scan(write_file, mouse_settings, tmp_path, capsys):
    sidecars = {
        "valid": {"PhaseEncodingDirection": "j", "TotalReadoutTime": 0.02},
        "json": '{"RepetitionTime": 2,}',
        "slices": {"SliceTiming": [0, 1]},
        "tr": {"RepetitionTime": "long"},
        "uneven": {"VolumeTiming": [0, 1, 5]},
    }
    for subject, sidecar in sidecars.items():
        write_file(f"study/sub-{subject}/func/sub-{subject}_bold.nii", voxel=3.0)
        write_file(f"study/sub-{subject}/func/sub-{subject}_bold.json", sidecar)
    for suffix in ("fieldmap", "magnitude"):
        write_file(f"study/sub-valid/fmap/sub-valid_{suffix}.nii", volumes=1, voxel=3.0)
    write_file(
        "study/sub-valid/fmap/sub-valid_fieldmap.json",
        {"Units": "Tesla", "IntendedFor": "func/sub-valid_bold.nii"},
    )
    check_study(resolve_config(mouse_settings))
    lines = capsys.readouterr().out.partition("Excluded\n")[2].partition("\n\n")[0].splitlines()
    reasons = dict(line.strip().split(": ", 1) for line in lines)
    assert list(reasons) == ["sub-json", "sub-slices", "sub-tr", "sub-uneven"]
    tasks = [
        task for task in list_tasks(load_study(resolve_config(mouse_settings))) if task.step == "realign"
    ]
    for task in tasks[:-1]:
        run_tasks([task], tmp_path / "output")
        assert (
            json.loads((tmp_path / "output" / task.outputs["facts"]).read_text())["excluded"]
            == reasons[task.name]
        )


def test_check_rejects_atlas_of_another_template(write_file, mouse_settings, test_data_directory):
    write_file("study/sub-01/func/sub-01_bold.nii", voxel=3.0)
    atlas = {"image": test_data_directory / "atlases/sigma_rat/sigma_epi_atlas.nii.gz"}
    with pytest.raises(InputError, match="not in one space"):
        check_study(resolve_config(mouse_settings | {"atlas": atlas}))


def test_named_atlas_space_is_stated(write_file, load_test_study):
    write_file("study/sub-01/func/sub-01_bold.nii")
    atlas = {"name": "schaefer100", "image": write_file("schaefer100.nii.gz", volumes=1)}
    assert has_note(load_test_study({"atlas": atlas, "template": {"image": None}}), "space MNI152NLin6Asym")


@pytest.mark.parametrize(("name", "converter"), [("dicom", "dcm2niix"), ("bruker", "brkraw")])
def test_scanner_directory_names_converter(test_data_directory, name, converter):
    with pytest.raises(InputError, match=converter):
        load_study(resolve_config({"input": test_data_directory / "scanner_samples" / name}))
