import subprocess
import sys

import pytest

from boldgraph.config.loading import resolve_config
from boldgraph.errors import InputError
from boldgraph.study.discover import load_study

EVENTS = "onset\tduration\n0\t1\n"
MOTION = "0 0 0 0 0 0\n" * 6
RUN_STEM = "study/sub-01/func/sub-01_task-rest_bold"


def get_scan_names(study):
    return [scan.name for scan in study.scans]


def get_file_names(scan):
    return [path.name for path in scan.files]


@pytest.fixture
def bids_dataset(write_file):
    write_file("study/dataset_description.json", {"Name": "test", "BIDSVersion": "1.9.0"})
    write_file("study/task-a_bold.json", {"RepetitionTime": 2, "SliceTiming": [0, 1], "TaskName": "a"})
    write_file("study/task-a_acq-fast_bold.json", {"RepetitionTime": 1.5})
    write_file("study/task-a_events.tsv", EVENTS)
    write_file("study/sub-02/sub-02_task-a_bold.json", {"RepetitionTime": 3})
    write_file("study/sub-01/ses-1/func/sub-01_ses-1_task-a_run-2_bold.json", {"SliceTiming": [1, 0]})
    write_file("study/sub-01/ses-1/func/sub-01_ses-1_task-a_run-2_events.tsv", EVENTS)
    for run in (
        "01_ses-1_task-a_run-1",
        "01_ses-1_task-a_run-2",
        "01_ses-2_task-a_acq-fast",
        "02_ses-1_task-a",
    ):
        write_file(f"study/sub-{run[:2]}/{run[3:8]}/func/sub-{run}_bold.nii.gz")
    for image in ("T1w", "T2w"):
        write_file(f"study/sub-01/ses-1/anat/sub-01_ses-1_{image}.nii", volumes=1)


def test_raw_bids_agrees_with_pybids(bids_dataset, load_test_study, tmp_path):
    layout = pytest.importorskip("bids").BIDSLayout(tmp_path / "study")
    study = load_test_study()
    runs = layout.get(suffix="bold", extension=".nii.gz")
    assert study.entry == "raw"
    assert [str(scan.files[0]) for scan in study.scans] == sorted(run.path for run in runs)
    for scan in study.scans:
        expected = layout.get_metadata(str(scan.files[0]))
        assert scan.metadata == {key: expected[key] for key in ("RepetitionTime", "SliceTiming")}
    assert [scan.metadata["RepetitionTime"] for scan in study.scans] == [2, 2, 1.5, 3]


def test_scans_get_sessions_events_and_anatomy(bids_dataset, load_test_study):
    scans = load_test_study().scans
    assert [scan.relative_directory for scan in scans] == [
        "sub-01/ses-1",
        "sub-01/ses-1",
        "sub-01/ses-2",
        "sub-02/ses-1",
    ]
    assert [scan.events.name.removesuffix("_events.tsv") for scan in scans] == [
        *("task-a", "sub-01_ses-1_task-a_run-2", "task-a", "task-a")
    ]
    assert [scan.anatomy and scan.anatomy.name for scan in scans] == ["sub-01_ses-1_T1w"] * 3 + [None]
    assert load_test_study({"species": "rat"}).scans[0].anatomy.contrast == "T2w"
    assert get_scan_names(load_test_study({"select": {"session": "1", "run": "02"}})) == [
        "sub-01_ses-1_task-a_run-2"
    ]


def test_run_index_ignores_leading_zeros(write_file, load_test_study):
    write_file("study/sub-01/func/sub-01_run-01_bold.nii")
    write_file("study/sub-01/func/sub-01_run-1_events.csv", EVENTS)
    assert load_test_study().scans[0].events.name == "sub-01_run-1_events.csv"
    write_file("study/sub-01/func/sub-01_run-1_bold.nii.gz")
    with pytest.raises(InputError, match="are all the scan sub-01_run-01"):
        load_test_study()


def test_non_bold_files_are_ignored(write_file, load_test_study):
    write_file("study/sub-rat_1/func/sub-rat_1_part-mag_bold.nii")
    write_file("study/sub-rat_1/anat/sub-rat_1_T1w.nii", volumes=1)
    for name in ("._sub-rat_1_bold", "rsub-rat_1_bold", "sub-rat_1_part-phase_bold", "sub-rat_1_sbref"):
        write_file(f"study/sub-rat_1/func/{name}.nii")
    write_file("study/derivatives/x/sub-02/func/sub-02_bold.nii")
    (scan,) = load_test_study().scans
    assert (scan.name, scan.anatomy.name) == ("sub-rat_1", "sub-rat_1_T1w")


@pytest.mark.parametrize(
    ("key", "setting"), [("task", "task"), ("echo", "select.echo"), ("rec", "select.rec")]
)
def test_ambiguous_task_or_variant_requires_selection(write_file, load_test_study, key, setting):
    for label in "12":
        write_file(f"study/sub-01/func/sub-01_{key}-{label}_bold.nii")
    with pytest.raises(InputError, match=f"{key}-1 and 2. Choose one with {setting}"):
        load_test_study()
    assert get_file_names(
        load_test_study({setting: 2} if key == "task" else {"select": {key: 2}}).scans[0]
    ) == [f"sub-01_{key}-2_bold.nii"]


@pytest.mark.parametrize(
    ("step", "unit", "setting", "sidecar", "seconds"),
    [
        (0.72, "sec", None, None, 0.72),
        (2000, "msec", None, None, 2),
        (2000, "sec", None, None, 2),
        (2.5, "unknown", None, None, 2.5),
        (2000, "msec", None, 3, 3),
        (0, "sec", 1.5, None, 1.5),
        (2, "sec", 1.5, "3", 3),
        (0, "sec", None, None, "Set repetition_time"),
        (1, "unknown", None, None, "Set repetition_time"),
        (2, "msec", None, None, "Set repetition_time"),
        (2, "sec", None, 2000, "2000, cannot be in seconds"),
    ],
)
def test_repetition_time_precedence_and_units(
    write_file, load_test_study, step, unit, setting, sidecar, seconds
):
    write_file(f"{RUN_STEM}.nii.gz", step=step, unit=unit)
    write_file("study/task-rest_bold.json", {"RepetitionTime": sidecar})
    if isinstance(seconds, str):
        with pytest.raises(InputError, match=seconds):
            load_test_study({"repetition_time": setting})
    else:
        assert load_test_study({"repetition_time": setting}).scans[0].metadata == {"RepetitionTime": seconds}


def test_a_corrupt_scan_does_not_stop_discovery(write_file, load_test_study):
    write_file(f"{RUN_STEM}.nii.gz", b"\x1f\x8b broken")
    write_file("study/sub-02/func/sub-02_task-rest_bold.nii")
    assert [scan.metadata for scan in load_test_study().scans] == [{}, {"RepetitionTime": 2}]


def test_a_series_of_3d_files_is_one_run_in_numeric_order(write_file, load_test_study):
    for volume in range(1, 12):
        write_file(f"study/sub-01/func/sub-01_task-rest_bold_{volume}.nii", volumes=1)
    with pytest.raises(InputError, match="Set repetition_time"):
        load_test_study()
    write_file(f"{RUN_STEM}.json", {"RepetitionTime": 2})
    (scan,) = load_test_study().scans
    assert scan.name == "sub-01_task-rest"
    assert get_file_names(scan) == [f"sub-01_task-rest_bold_{volume}.nii" for volume in range(1, 12)]


PHASE_ENCODING = {"PhaseEncodingDirection": "j", "EffectiveEchoSpacing": 0.001, "ReconMatrixPE": 51}
INTENDED_FOR_PATH = {"IntendedFor": ["func/sub-01_task-rest_bold.nii.gz"]}
INTENDED_FOR_URI = {"IntendedFor": "bids::sub-01/func/sub-01_task-rest_bold.nii.gz"}
FIELD_MAPS = {
    "fieldmap": (
        {"fieldmap": {"Units": "Hz"} | INTENDED_FOR_URI, "magnitude": {}},
        {"fieldmap": "fieldmap", "magnitude": "magnitude"},
        {"Units": "Hz"},
    ),
    "phasediff": (
        {
            "phasediff": {"EchoTime1": 0.004, "EchoTime2": 0.006} | INTENDED_FOR_PATH,
            "magnitude1": {},
            "magnitude2": {},
        },
        {"phasediff": "phasediff", "magnitude": "magnitude1"},
        {"EchoTime1": 0.004, "EchoTime2": 0.006},
    ),
    "phases": (
        {
            "phase1": {"EchoTime": 0.004, "B0FieldIdentifier": "b0"},
            "phase2": {"EchoTime": 0.006},
            "magnitude1": {},
        },
        {"phase1": "phase1", "phase2": "phase2", "magnitude": "magnitude1"},
        {"EchoTime1": 0.004, "EchoTime2": 0.006},
    ),
    "pepolar": (
        {
            "dir-AP_epi": {"PhaseEncodingDirection": "j-", "B0FieldIdentifier": ["b0"]},
            "dir-PA_epi": {"PhaseEncodingDirection": "j", "B0FieldIdentifier": "b0"},
            "dir-old_epi": {"PhaseEncodingDirection": "j-"} | INTENDED_FOR_PATH,
        },
        {"reverse": "dir-AP_epi", "forward": "dir-PA_epi"},
        {"PhaseEncodingDirection": "j-"},
    ),
}


@pytest.mark.parametrize("kind", FIELD_MAPS)
def test_field_map_kinds_are_detected(write_file, load_test_study, kind):
    sidecars, roles, metadata = FIELD_MAPS[kind]
    write_file(f"{RUN_STEM}.nii")
    write_file(f"{RUN_STEM}.json", PHASE_ENCODING | {"B0FieldSource": "b0"})
    for name, sidecar in sidecars.items():
        write_file(f"study/sub-01/fmap/sub-01_{name}.nii", volumes=1)
        write_file(f"study/sub-01/fmap/sub-01_{name}.json", sidecar)
    (scan,) = load_test_study().scans
    assert (scan.field_map.kind, scan.field_map.metadata) == (kind, metadata)
    assert {role: path.stem.removeprefix("sub-01_") for role, path in scan.field_map.files.items()} == roles
    assert scan.metadata["TotalReadoutTime"] == pytest.approx(0.05)
    write_file(f"{RUN_STEM}.json", {"B0FieldSource": "b0"})
    with pytest.raises(InputError, match="no PhaseEncodingDirection"):
        load_test_study()
    assert load_test_study({"realign": {"distortion": False}}).scans[0].field_map is None


def test_each_session_has_its_own_anatomy_and_field_map(write_file, load_test_study):
    for session in "12":
        stem = f"study/sub-01/ses-{session}/{{}}/sub-01_ses-{session}_{{}}"
        write_file(stem.format("anat", "T1w.nii"), volumes=1)
        write_file(stem.format("func", "bold.nii"))
        write_file(stem.format("fmap", "epi.nii"))
        write_file(stem.format("func", "bold.json"), {"PhaseEncodingDirection": "j", "B0FieldSource": "b0"})
        write_file(
            stem.format("fmap", "epi.json"), {"PhaseEncodingDirection": "j-", "B0FieldIdentifier": "b0"}
        )
    assert [
        (scan.anatomy.name, scan.field_map.files["reverse"].name) for scan in load_test_study().scans
    ] == [(f"sub-01_ses-{session}_T1w", f"sub-01_ses-{session}_epi.nii") for session in "12"]


def test_readout_time_is_computed_from_echo_spacing(write_file, load_test_study):
    write_file(f"{RUN_STEM}.nii")
    write_file(f"{RUN_STEM}.json", {"PhaseEncodingDirection": "k-", "EffectiveEchoSpacing": 0.01})
    assert load_test_study().scans[0].metadata["TotalReadoutTime"] == pytest.approx(0.04)  # five lines


def test_a_mistyped_region_in_the_priors_stops_discovery(write_series_study, write_file, load_test_study):
    def write_priors(source, target):
        return {
            "dag": {"priors": write_file("priors.csv", f"source,target,kind\n{source},{target},required\n")}
        }

    write_series_study("123", "id,group\n1,wt\n2,ko\n3,ko\n")
    write_file("study/timeseries/1.tsv", "cut sho")
    write_file("study/timeseries/3.tsv", "A\tB\tCA1\n1\t2\t3\n")
    write_file("betas.csv", "id,group,A,B,CA1\n1,wt,.1,.2,.3\n2,ko,.4,.5,.6\n")
    write_file("images/sub-01/func/sub-01_bold.nii")
    labels = {"atlas": {"labels": write_file("labels.csv", "index,name\n1,A\n2,CA1\n")}}
    for root, atlas in {"study": {}, "betas.csv": {}, "images": labels}.items():
        load_test_study(write_priors("a", "CA1") | atlas, root)
        with pytest.raises(InputError, match=r"priors\.csv.*'CA11'.*Did you mean 'CA1'"):
            load_test_study(write_priors("A", "CA11") | atlas, root)
    load_test_study(write_priors("A", "label 7") | labels, "images")
    load_test_study(write_priors("A", "CA11"), "images")  # only the cohort will know the names
    load_test_study(write_priors("A", "CA11") | {"analyses": []})


def test_two_runs_in_opposite_directions_correct_each_other(write_file, load_test_study):
    for name, direction in {"AP": "j-", "PA": "j"}.items():
        write_file(f"study/sub-01/func/sub-01_dir-{name}_bold.nii")
        sidecar = {"PhaseEncodingDirection": direction, "B0FieldIdentifier": "pair", "B0FieldSource": "pair"}
        write_file(f"study/sub-01/func/sub-01_dir-{name}_bold.json", sidecar)
    first, second = load_test_study().scans
    assert (first.field_map.files, second.field_map.files) == (
        {"reverse": second.files[0]},
        {"reverse": first.files[0]},
    )


def test_fmriprep_inherits_raw_events_and_participants(bids_dataset, write_file, load_test_study):
    write_file("study/participants.tsv", "participant_id\tgroup\nsub-02\tcontrol\n")
    stem = "study/derivatives/fmriprep/sub-02/ses-1/func/sub-02_ses-1_task-a"
    for space in ("T1w", "MNI152NLin2009cAsym_res-2"):
        write_file(f"{stem}_space-{space}_desc-preproc_bold.nii.gz")
        write_file(f"{stem}_space-{space}_desc-brain_mask.nii.gz", volumes=1)
    write_file(f"{stem}_space-MNI152NLin2009cAsym_res-2_desc-preproc_bold.json", {"StartTime": 0.9})
    confounds = write_file(f"{stem}_desc-confounds_regressors.tsv", "trans_x\n0\n")
    study = load_test_study(root="study/derivatives/fmriprep")
    (scan,) = study.scans
    assert (study.entry, study.groups, scan.name) == ("preprocessed", ("control",), "sub-02_ses-1_task-a")
    assert (scan.confounds, scan.events.name) == (confounds, "task-a_events.tsv")
    assert scan.metadata == {"RepetitionTime": 3, "StartTime": 0.9}
    write_file(f"{stem}_space-MNI152NLin6Asym_desc-preproc_bold.nii.gz")
    with pytest.raises(InputError, match="Choose one with space"):
        load_test_study(root="study/derivatives/fmriprep")
    assert (
        "6Asym"
        in load_test_study({"space": "MNI152NLin6Asym"}, "study/derivatives/fmriprep").scans[0].files[0].name
    )


def test_rabies_runs_are_paired_with_motion(write_file, load_test_study):
    for run in "12":
        directory = f"_scan_info_subject_id01.session1/_run_{run}/sub-01_ses-1_run-{run}_bold"
        write_file(f"study/bold_datasink/commonspace_bold/{directory}_RAS_combined.nii.gz")
        write_file(f"study/bold_datasink/commonspace_mask/{directory}_RAS_EPI_brain_mask.nii.gz", volumes=1)
        write_file(
            f"study/motion_datasink/motion_params_csv/{directory}_RAS_motion_params.csv", ",mov1\n0,0\n"
        )
    study = load_test_study({"species": "rat"})
    assert (study.entry, get_scan_names(study)) == (
        "preprocessed",
        ["sub-01_ses-1_run-1", "sub-01_ses-1_run-2"],
    )
    assert [scan.confounds.parent.name for scan in study.scans] == ["_run_1", "_run_2"]


def test_xcpd_series_are_selected_by_atlas(write_file, load_test_study):
    for run in ("_run-1", "_run-2", ""):
        stem = f"study/sub-01/func/sub-01_task-rest{run}_space-fsLR"
        write_file(f"{stem}_den-91k_desc-denoised_bold.json", {"RepetitionTime": 0.8})
        for atlas in ("Glasser", "Gordon"):
            write_file(f"{stem}_seg-{atlas}_stat-mean_timeseries.tsv", "A\tB\n1\t2\n")
            write_file(f"{stem}_seg-{atlas}_stat-pearsoncorrelation_relmat.tsv", "A\tB\n1\t2\n")
    with pytest.raises(InputError, match=r"seg-Glasser and Gordon\. Choose one with select\.seg"):
        load_test_study()
    study = load_test_study({"select": {"seg": "gordon"}})
    assert (study.entry, get_scan_names(study)) == (
        "series",
        ["sub-01_task-rest_run-1", "sub-01_task-rest_run-2"],
    )
    assert study.scans[0].metadata == {"RepetitionTime": 0.8}


def test_spm_in_subject_directories_under_group_directories(write_file, load_test_study):
    write_file("study/participants.csv", "id,group\nr1,sham\nr2,lesion\n")
    for name in ("wrarun1", "swrarun1", "wrarun2", "wrarun3", "wmeanarun1", "arun1"):
        write_file(f"study/sham/r1/{name}.nii")
    write_file("study/sham/r1/rp_arun1.txt", MOTION)
    write_file("study/sham/r1/rp_arun2.txt", MOTION)
    for volume in range(98, 104):
        write_file(f"study/lesion/r2/func/wf0042-0003-{volume:05}-{volume:06}-01.img", volumes=1)
    write_file("study/lesion/r2/func/rp_f0042-0003-00098-000098-01.txt", MOTION)
    study = load_test_study({"repetition_time": 2})
    assert (study.entry, get_scan_names(study)) == (
        "preprocessed",
        ["sub-r1_run-1", "sub-r1_run-2", "sub-r2"],
    )
    assert [get_file_names(scan) for scan in study.scans[:2]] == [["wrarun1.nii"], ["wrarun2.nii"]]
    assert [int(name.split("-")[2]) for name in get_file_names(study.scans[2])] == list(range(98, 104))
    assert [scan.confounds.name[:8] for scan in study.scans] == ["rp_arun1", "rp_arun2", "rp_f0042"]


def test_spm_3d_files_in_bids_directories_are_preprocessed(write_file, load_test_study):
    for volume in range(1, 7):
        write_file(f"study/sub-01/func/wf{volume:03}.nii", volumes=1)
    write_file("study/sub-01/func/rp_f001.txt", MOTION)
    study = load_test_study({"repetition_time": 2})
    assert (study.entry, get_scan_names(study), len(study.scans[0].files)) == ("preprocessed", ["sub-01"], 6)


def test_smoothed_spm_images_require_zero_fwhm(write_file, load_test_study):
    write_file("study/participants.csv", "id,group\nr1,sham\nr2,lesion\n")
    for name in ("r1_rest", "r2_rest"):
        write_file(f"study/sw{name}.nii")
        write_file(f"study/rp_{name}.txt", MOTION)
    with pytest.raises(InputError, match=r"Set smoothing\.fwhm to 0"):
        load_test_study()
    assert get_scan_names(load_test_study({"smoothing": {"fwhm": 0}})) == ["sub-r1", "sub-r2"]


def test_series_with_runs_confounds_and_events(write_series_study, write_file, load_test_study):
    write_series_study(
        ["rat_1_run-1", "rat_1_run-2", "rat_1_run-2_confounds", "rat_10"], "id,group\nrat_1,wt\nrat_10,ko\n"
    )
    write_file("study/events.tsv", EVENTS)
    write_file("study/events/rat_10.csv", EVENTS)
    write_file("study/confounds/rp_rat_10.txt", MOTION)
    write_file("study/timeseries/rat_10.json", {"RepetitionTime": 1})
    scans = {scan.name: scan for scan in load_test_study().scans}
    assert {
        name: (scan.confounds and scan.confounds.name, scan.events.name) for name, scan in scans.items()
    } == {
        "sub-rat_1_run-1": (None, "events.tsv"),
        "sub-rat_1_run-2": ("rat_1_run-2_confounds.tsv", "events.tsv"),
        "sub-rat_10": ("rp_rat_10.txt", "rat_10.csv"),
    }
    assert scans["sub-rat_10"].metadata == {"RepetitionTime": 1}
    with pytest.raises(InputError, match=r"glm\.contrast needs the series' repetition time"):
        load_test_study({"glm": {"contrast": "stimulus"}})


def test_shared_file_name_tokens_are_stripped_from_ids(write_series_study, write_file, load_test_study):
    write_series_study(["ROISignals_a1_aal", "ROISignals_a2_aal"], "id,group\na1,wt\na2,ko\n")
    assert get_scan_names(load_test_study()) == ["sub-a1", "sub-a2"]


def test_contrasts_stacked_series_and_a_table_of_betas(write_file, load_test_study):
    table = "participant_id,group,A,B\n1,control,1,2\n2,case,3,4\n"
    for directory in ("contrasts", "stacked"):
        write_file(f"{directory}/participants.csv", table)
    write_file("contrasts/contrasts/sub-1.nii", volumes=1)
    write_file("contrasts/contrasts/2.nii.gz", volumes=1)
    write_file("stacked/timeseries.csv", "participant_id,A,B\n1,1,2\n1,2,1\n2,3,4\n")
    studies = [
        load_test_study(root=root) for root in ("contrasts", "stacked", write_file("betas.csv", table))
    ]
    assert [study.entry for study in studies] == ["contrasts", "series", "betas"]
    assert [get_scan_names(study) for study in studies] == [["sub-1", "sub-2"], ["sub-1", "sub-2"], []]
    assert {study.groups for study in studies} == {("control", "case")}
    assert studies[1].scans[1].metadata == {"Part": "2"}


def test_a_directory_with_one_table_is_a_study_of_betas(write_file, load_test_study):
    table = write_file("study/betas.tsv", "participant_id\tA\tB\n007\t1\t2\n008\t3\t4\n")
    write_file("study/participants.csv", "id,group\n7,case\n8,control\n")
    study = load_test_study()
    assert (study.entry, study.root) == ("betas", table)
    assert {participant.id: participant.group for participant in study.participants} == {
        "sub-007": "case",
        "sub-008": "control",
    }


@pytest.mark.parametrize("rows", ["", "0\t600\tRest\n"])
def test_a_resting_run_has_no_events(write_file, load_test_study, rows):
    write_file(f"{RUN_STEM}.nii")
    write_file("study/task-rest_events.tsv", f"onset\tduration\ttrial_type\n{rows}")
    assert load_test_study().scans[0].events is None


def test_the_species_must_fit_the_scans_and_the_atlas(write_file, load_test_study, tmp_path):
    write_file(f"{RUN_STEM}.nii", voxel=5)
    with pytest.raises(InputError, match="span 30 mm, too little for a human"):
        load_test_study()
    with pytest.raises(InputError, match=r"(?s)aal is a human atlas.*Set template\.image"):
        load_study(resolve_config({"input": tmp_path / "study", "species": "rat", "atlas": {"name": "aal"}}))


def test_scaled_rodent_is_not_detected_as_human(write_file, load_test_study):
    write_file(f"{RUN_STEM}.nii", voxel=42)
    with pytest.raises(InputError, match="atlas spans 312 mm, as a rat's does"):
        load_test_study({"atlas": {"image": write_file("rat.nii", volumes=1, voxel=52)}})
    mouse = load_test_study({"atlas": {"image": write_file("mouse.nii", volumes=1, voxel=19)}})
    assert any("For a mouse" in note for note in mouse.notes)
    write_file(f"{RUN_STEM}.nii", voxel=58)
    assert any("For a rat" in note for note in load_test_study().notes)


def test_a_mistyped_contrast_stops_discovery(write_file, load_test_study):
    for subject, trial in (("01", "face"), ("02", "Face"), ("03", "house")):
        write_file(f"study/sub-{subject}/func/sub-{subject}_bold.nii")
        write_file(
            f"study/sub-{subject}/func/sub-{subject}_events.tsv",
            f"onset\tduration\ttrial_type\n0\t2\t{trial}\n",
        )
    assert len(load_test_study({"glm": {"contrast": "FACE - house"}}).scans) == 3
    with pytest.raises(InputError, match=r"trial type 'huose' \(is it 'house'"):
        load_test_study({"glm": {"contrast": ["face", "face - huose"]}})


def test_all_problems_are_reported_together(write_file, tmp_path):
    write_file(f"{RUN_STEM}.nii", step=0)
    write_file("study/sub-02/func/sub-02_task-rest_bold.nii")
    write_file("study/sub-02/func/sub-02_task-rest_bold.json", '{"RepetitionTime": 2,}')
    write_file("study/sub-03/func/sub-04_task-rest_bold.nii")
    write_file("study/sub-03/func/sub-03_task-rest_bold.json", {"SliceTiming": [0, 5000]})
    (tmp_path / "study/sub-02/func/sub-02_task-rest_run-2_bold.nii").symlink_to("absent")
    write_file("study/participants.tsv", "participant_id\tgroup\n01\ta\n02\tb\n02\tb\n")
    with pytest.raises(InputError) as caught:
        load_study(resolve_config({"input": tmp_path / "study", "dag": {"priors": "absent.tsv"}}))
    causes = ["dag.priors is", "different subjects", "not valid JSON", "datalad get", "lines 3 and 4"]
    causes += ["Set groups.control", "Set repetition_time", "SliceTiming", "need an atlas", "9 problems"]
    assert [cause for cause in causes if cause not in str(caught.value)] == []


def test_wrong_input_directory_gets_a_suggestion(write_file, load_test_study):
    write_file("study/rawdata/sub-01/func/sub-01_bold.nii")
    with pytest.raises(InputError, match=r"No scans were found.*Did you mean .*rawdata"):
        load_test_study()
    with pytest.raises(InputError, match="does not exist"):
        load_test_study(root="absent")


def test_readers_do_not_import_config_dependencies():
    script = (
        "import sys; from boldgraph.study.readers import betas, confounds, events, labels, priors, series;"
        "print(sorted({'yaml', 'boldgraph.config.models', 'platformdirs'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[]\n"


def test_discovery_imports_no_numerical_library(bids_dataset, write_file, tmp_path):
    config = {"input": str(tmp_path / "study"), "atlas": {"image": str(write_file("atlas.nii", volumes=1))}}
    script = (
        "import sys; from boldgraph.config import loading; from boldgraph.study import discover;"
        f"discover.load_study(loading.resolve_config({config}));"
        "print(sorted({'numpy', 'pandas', 'nibabel', 'nilearn'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[]\n"


@pytest.mark.parametrize(
    ("name", "entry", "scans", "groups", "seconds"),
    [
        ("abide1_aal116", "series", 398, ("control", "autism"), None),
        ("mouse_opto_drn", "series", 14, ("control", "transgenic"), None),
        ("netsim/sim1", "series", 50, (), None),
        ("bids_moae_auditory", "raw", 1, (), 7),
        ("bids_studyforrest_localizer", "raw", 1, (), 2),
    ],
)
def test_real_studies_need_no_settings(
    test_data_directory, load_test_study, name, entry, scans, groups, seconds
):
    study = load_test_study(root=test_data_directory / name)
    assert (study.entry, len(study.scans), study.groups) == (entry, scans, groups)
    assert study.scans[0].metadata.get("RepetitionTime") == seconds
    assert entry != "raw" or (study.scans[0].events and study.scans[0].anatomy)
