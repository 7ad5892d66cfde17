"""Test the readers of events, confounds, priors and betas."""

import numpy as np
import pandas as pd
import pytest

from boldgraph.errors import InputError
from boldgraph.preprocess.regression.strategies import MOTION_COLUMNS
from boldgraph.study.readers.betas import read_betas
from boldgraph.study.readers.confounds import read_confounds
from boldgraph.study.readers.events import read_events
from boldgraph.study.readers.priors import read_prior_edges


def test_read_events_normalizes_spreadsheet_export(write_file):
    events = read_events(
        write_file("e.csv", "Design\n\nTrial type;Duration (s);Onset\nFace;1,5;0\nface ;2;10\nface;2;20\n")
    )
    assert events.to_dict("list") == {
        "onset": [0, 10, 20],
        "duration": [1.5, 2, 2],
        "trial_type": ["face"] * 3,
    }
    assert events.attrs["notes"] == []


def test_read_events_handles_missing_values(write_file):
    events = read_events(
        write_file("e.tsv", "onset\tduration\ttrial_type\n1\tn/a\t1\nn/a\t1\t2\n5\t1\tn/a\n")
    )
    assert events.to_numpy().tolist() == [[1, 0, "1"]]
    assert [note[-2] for note in events.attrs["notes"]] == ["2", "1"]
    assert read_events(write_file("e.tsv", "onset\tduration\n1\t2\n"))["trial_type"].tolist() == ["stimulus"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("onset,trial_type\n1,a\n", "no column duration"),
        ("onset (ms),duration\n1000,2\n", "is in ms"),
        ("onset,duration\n1,-2\n", "line 2, column duration: a duration cannot be negative"),
        ("onset,duration\n,2\n", "line 2, column onset is empty"),
        ("onset,duration\n0:30,2\n", "'0:30' is not a finite number"),
    ],
)
def test_read_events_error_names_cause(write_file, content, cause):
    with pytest.raises(InputError, match=cause):
        read_events(write_file("events.csv", content))


@pytest.mark.parametrize(
    ("name", "header", "order"),
    [
        ("rp_run.txt", None, [0, 1, 2, 3, 4, 5]),
        ("run.par", None, [3, 4, 5, 0, 1, 2]),
        ("early_fmriprep.tsv", "X Y Z RotX RotY RotZ", [0, 1, 2, 3, 4, 5]),
        ("run_motion_params.csv", "mov1 mov2 mov3 rot1 rot2 rot3", [0, 1, 2, 3, 4, 5]),
        ("rabies_0.4.7.csv", "mov1 mov2 mov3 rot1 rot2 rot3 WM_signal", [3, 4, 5, 0, 1, 2, 0]),
        ("rabies_0.4.8.csv", "mov1 mov2 mov3 rot1 rot2 rot3 WM_signal", [0, 1, 2, 3, 4, 5, 0]),
    ],
)
def test_read_confounds_standardizes_motion_names(tmp_path, name, header, order):
    motion = np.random.default_rng(0).normal(size=(8, 6)) * np.repeat([1, 0.05], 3)
    motion[0], motion[:, 0] = 0, np.arange(8)  # a linear drift must not be dropped as an index
    if header:
        pd.DataFrame(motion[:, order], columns=header.split()).to_csv(tmp_path / name)
    else:
        np.savetxt(tmp_path / name, motion[:, order], delimiter="   ")
    np.testing.assert_array_equal(read_confounds(tmp_path / name)[MOTION_COLUMNS], motion)


def test_read_confounds_standardizes_signal_names(write_file):
    legacy_table = (
        "WhiteMatter,stdDVARS,FramewiseDisplacement,aCompCor00,NonSteadyStateOutlier00\n1,n/a,n/a,2,1\n"
    )
    assert read_confounds(write_file("c.tsv", legacy_table)).iloc[0].to_dict() == {
        **{"white_matter": 1, "std_dvars": 0, "framewise_displacement": 0},
        **{"a_comp_cor_00": 2, "non_steady_state_outlier00": 1},
    }
    rabies = read_confounds(
        write_file("c.csv", ",CSF_signal,aCompCor1,mov1^2,mov1_der\n0,1,2,3,4\n1,1,2,3,4\n")
    )
    assert list(rabies) == ["csf", "a_comp_cor_00", "mov1^2", "mov1_der"]
    assert rabies["mov1_der"].tolist() == [4, 4]  # only NaN in the first row becomes 0
    with pytest.raises(InputError, match="3 unnamed columns"):
        read_confounds(write_file("c.txt", "0.1 0.2 0.3\n0.2 0.1 0.4\n"))


def test_read_confounds_preserves_real_values(test_data_directory):
    paths = sorted(test_data_directory.glob("fmriprep_confounds/**/*confounds*.tsv"))
    assert len(paths) == 3
    for path in paths:
        confounds, expected = read_confounds(path), pd.read_csv(path, sep="\t")
        assert expected.iloc[0].isna().any()
        np.testing.assert_allclose(confounds, expected.fillna(0), rtol=1e-10)
        assert list(confounds) == [name.lower() for name in expected]
    path = test_data_directory / "spm_reference/rp_human.txt"
    np.testing.assert_array_equal(read_confounds(path), np.loadtxt(path))


def test_prior_edges_are_normalized_and_validated(write_file):
    path = write_file(
        "p.csv", "Kind;From;To\nRequired;V1;NA\nforbidden.;1;2\nrequired;v1;NA\ndirection;a;A\n"
    )
    edges = [("V1", "NA", "required"), ("1", "2", "forbidden"), ("a", "A", "direction")]
    assert read_prior_edges(path, ["1", "2", "V1", "NA", "a", "A"]) == edges
    for rows, cause in {
        "A,B,maybe": "'maybe' is not known",
        "A,B,required\nA,B,forbidden": "line 3.*both",
        "A,B,required\nB,A,required": "cycle",
    }.items():
        with pytest.raises(InputError, match=cause):
            read_prior_edges(write_file("p.csv", f"source,target,kind\n{rows}\n"), ["A", "B"])


def test_read_betas_excludes_descriptive_columns(write_file):
    table = ";Subject;Group;Age;IQ;Notes;V1;M1;CA1\n0;1e3;1;30;99;fine;1,5;2;n/a\n1;007;2;31;98;;-1;n/a;n/a\n"
    betas = read_betas(write_file("b.csv", table), ignore=["iq"])
    expected = pd.DataFrame(
        {"V1": [-1, 1.5], "M1": [np.nan, 2], "CA1": np.nan},
        pd.Index(["sub-007", "sub-1e3"], name="participant_id"),
    )
    pd.testing.assert_frame_equal(betas, expected)


def test_read_betas_excludes_summaries_and_counts(write_file, load_test_study):
    rows = [
        *("Max,sham,.1,.2,.3,99,.2", "r2,sham,.2,.1,.4,104,.2", "Mean (sham),sham,.1,.1,.3,101,.2"),
        *("SD,sham,.1,.1,#DIV/0!,3,0", "r3,lesion,.5,.6,.7,87,.6", "SE,lesion,.3,.2,.1,90,.2"),
        *("r5_mean,lesion,.4,.2,.9,95,.5", "TOTAL,,1.5,1.3,2.4,475,1.7"),
    ]
    path = write_file("b.csv", "\n".join(["animal,group,V1,SUB,M1,IQ,Average", *rows]))
    betas, study = read_betas(path), load_test_study(root="b.csv")
    subjects = ["sub-Max", "sub-SE", "sub-r2", "sub-r3", "sub-r5_mean"]
    assert list(betas.index) == [participant.id for participant in study.participants] == subjects
    assert list(betas) == ["V1", "SUB", "M1"]
    assert betas.loc["sub-r3"].tolist() == [0.5, 0.6, 0.7]
    assert [note.partition(": ")[2] for note in study.notes] == [
        "Mean (sham), SD and TOTAL.",
        "IQ and Average.",
    ]


@pytest.mark.parametrize(
    ("header", "row_prefixes", "ids"),
    [("", [""] * 3, "123"), (",", ["7,", "8,", "9,"], "789"), ("Tier,", ["a,", "b,", "c,"], "abc")],
)
def test_read_betas_infers_missing_ids(write_file, load_test_study, header, row_prefixes, ids):
    rows = map(str.__add__, row_prefixes, [".1,sham,.2", ".3,lesion,.4", ".5,sham,.6"], strict=False)
    path = write_file("b.csv", "\n".join([f"{header}SUB,arm,M1", *rows]))
    study = load_test_study({"groups": {"column": "arm"}}, "b.csv")
    betas = read_betas(path, ["arm"])
    assert (
        list(betas.index)
        == [participant.id for participant in study.participants]
        == [f"sub-{i}" for i in ids]
    )
    assert [participant.group for participant in study.participants] == ["sham", "lesion", "sham"]
    assert betas.to_dict("list") == {"SUB": [0.1, 0.3, 0.5], "M1": [0.2, 0.4, 0.6]}
    assert "ids" in study.notes[0]


def test_read_betas_drops_total_row_without_ids(write_file):
    path = write_file("b.csv", "group,V1,M1\nsham,.1,.2\ntotal cut,.3,.4\ntotal cut,.5,.6\nTotal,.9,1.2\n")
    assert read_betas(path)["V1"].tolist() == [0.1, 0.3, 0.5]


def test_load_study_rejects_positional_join(write_file, load_test_study):
    write_file("study/betas.csv", "group,V1,M1\nsham,.1,.2\nlesion,.3,.4\n")
    write_file("study/participants.csv", "id,group\n1,lesion\n2,sham\n")
    for root in ("study", write_file("series.csv", "V1,M1\n.1,.2\n.3,.4\n")):
        with pytest.raises(InputError, match="no column participant_id"):
            load_test_study(root=root)


def test_read_betas_reads_sachs_dataset(test_data_directory, load_test_study):
    path = test_data_directory / "sachs/cells.tsv.gz"
    study, expected = load_test_study({"groups": {"control": "cd3_cd28"}}, path), pd.read_csv(path, sep="\t")
    assert [participant.group for participant in study.participants] == expected.pop("condition").tolist()
    np.testing.assert_array_equal(read_betas(path), expected)


def test_read_betas_rejects_text_in_region_column(write_file):
    with pytest.raises(InputError, match="line 3, column M1: 'failed'"):
        read_betas(write_file("b.csv", "participant_id,group,V1,M1,S1\n1,a,1,2,3\n2,b,3,failed,4\n"))
