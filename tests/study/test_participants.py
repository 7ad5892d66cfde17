import re
import shutil
from collections import Counter

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from boldgraph.errors import InputError
from boldgraph.study.ids import parse_participant_id


def get_groups_by_id(study):
    return {participant.id: participant.group for participant in study.participants}


def test_ids_stay_text_and_match_their_files(write_series_study, load_test_study):
    table = "participant_id\tgroup\n007\tcontrol\nsub-7\tcase\n1e3\tcase\nNA\tcontrol\n1000\tcontrol\n"
    write_series_study(["sub-007", "7", "1e3", "sub-NA", "1000"], table)
    study = load_test_study()
    assert get_groups_by_id(study) == {
        "sub-007": "control",
        "sub-1000": "control",
        "sub-1e3": "case",
        "sub-7": "case",
        "sub-NA": "control",
    }
    assert [scan.files[0].stem for scan in study.scans] == ["sub-007", "1000", "1e3", "7", "sub-NA"]


def test_normalized_ids_match_unless_ambiguous(write_series_study, load_test_study):
    write_series_study(
        ["sub-007", "sub-rat01", "sub-08", "sub-008"], "ID,Group\n7,sham\nRat 1,lesion\n8,sham\n"
    )
    study = load_test_study()
    assert get_groups_by_id(study) == {
        "sub-007": "sham",
        "sub-rat01": "lesion",
        "sub-8": "sham",
        "sub-08": None,
        "sub-008": None,
    }
    assert "sub-7 as sub-007" in study.notes[0]


@pytest.mark.parametrize("ids", [("01", "sub-01"), ("a", "A"), ("a/b", "a b")])
def test_ids_that_collide_are_an_error(write_series_study, load_test_study, ids):
    write_series_study(["x"], f"participant_id,group\n{ids[0]},control\n{ids[1]},case\nx,case\n")
    with pytest.raises(InputError, match="lines 2 and 3 are both"):
        load_test_study()


@given(st.text(max_size=30) | st.sampled_from(["../../x", "a;b $(c)", "<b>", "sub-sub-1", "=1+1"]))
def test_parsed_id_is_path_safe_and_idempotent(text):
    try:
        name = parse_participant_id(text)
    except InputError as error:
        assert "cannot be a participant id" in str(error)
    else:
        assert re.fullmatch(r"sub-[\w.+-]+", name) and ".." not in name
        assert parse_participant_id(name) == name


def test_group_labels_are_canonical_and_exclusions_have_reasons(write_series_study, load_test_study):
    rows = ["1,Control", "2,control ", "3,CONTROL", "4,Cre+", "5,Cre-", "6,", "7,control", "8,n/a"]
    write_series_study("12345689", "\n".join(["participant_id,group", *rows, ""]))
    study = load_test_study()
    assert study.groups == ("control", "Cre+", "Cre-")
    assert Counter(get_groups_by_id(study).values()) == {"control": 4, "Cre+": 1, "Cre-": 1, None: 3}
    assert {
        participant.id: participant.excluded for participant in study.participants if participant.excluded
    } == {
        "sub-6": "It has no group in the participants table.",
        "sub-8": "It has no group in the participants table.",
        "sub-9": "It has no row in the participants table.",
    }
    pair = load_test_study({"groups": {"compare": ["cre-", "CONTROL"]}})
    assert pair.groups == ("control", "Cre-")
    assert pair.participants[3].excluded == "Its group Cre+ is not compared."


@pytest.mark.parametrize("control", ["HC", "sham", "Wild-Type", "WT", "healthy controls"])
def test_control_is_detected_by_alias(write_series_study, load_test_study, control):
    write_series_study("12", f"participant_id,group\n1,aged\n2,{control}\n")
    assert load_test_study().groups == (control, "aged")


@pytest.mark.parametrize("names", [("0", "1.0"), ("sham", "vehicle"), ("A", "B")])
def test_ambiguous_control_requires_setting(write_series_study, load_test_study, names):
    write_series_study("12", f"participant_id,group\n1,{names[0]}\n2,{names[1]}\n")
    with pytest.raises(InputError, match=r"Which group is the control.*groups\.control"):
        load_test_study()
    assert load_test_study({"groups": {"control": names[1].removesuffix(".0").upper()}}).groups == names[::-1]
    assert load_test_study({"analyses": []}).groups == names
    with pytest.raises(InputError, match="names other, but the groups are"):
        load_test_study({"groups": {"control": "other"}})


def test_codes_take_their_names_from_the_sidecar(write_series_study, write_file, load_test_study):
    write_series_study("12", "participant_id,dx\n1,1\n2,2\n")
    write_file("study/participants.json", {"dx": {"Levels": {"1": "autism", "2": "control"}}})
    assert load_test_study().groups == ("control", "autism")
    assert load_test_study({"groups": {"control": 1}}).groups == ("autism", "control")


def test_ambiguous_group_column_requires_setting(write_series_study, load_test_study):
    write_series_study("12", "participant_id,Genotype,Treatment\n1,wt,drug\n2,ko,saline\n")
    with pytest.raises(InputError, match="Genotype and Treatment could each hold it"):
        load_test_study()
    assert load_test_study({"groups": {"column": "treatment"}}).groups == ("saline", "drug")
    with pytest.raises(InputError, match="Did you mean Genotype"):
        load_test_study({"groups": {"column": "genotyp"}})


def test_covariates_are_detected_by_alias(write_series_study, load_test_study):
    table = (
        "Subject;group;Centre;Age (y);Gender;mean FD;IQ;TR\n"
        "1;hc;Bonn;20,50;male;0,1;99;2\n2;x;bonn;89+;F;n/a;;1,5\n"
    )
    write_series_study("12", table, "Participants.CSV")
    study = load_test_study({"dag": {"covariates": ["iq"]}})
    assert [participant.covariates for participant in study.participants] == [
        {"site": "bonn", "age": "20.5", "sex": "M", "motion": "0.1", "iq": "99"},
        {"site": "bonn", "age": "89", "sex": "F"},
    ]
    assert [scan.metadata["RepetitionTime"] for scan in study.scans] == [2, 1.5]
    with pytest.raises(InputError, match="no column weight"):
        load_test_study({"classification": {"covariates": ["weight"]}})


@pytest.mark.parametrize(("first", "second"), [("WT", "Null"), ("+", "-")])
def test_group_label_resembling_missing_value_is_an_error(write_series_study, load_test_study, first, second):
    write_series_study(["a", "b"], f"id,group\na,{first}\nb,{second}\n")
    with pytest.raises(InputError, match="could be a group or a missing value"):
        load_test_study()


def test_nonnumeric_age_fails_only_when_requested(write_series_study, load_test_study):
    write_series_study("12", "participant_id,group,age\n1,hc,20-25\n2,x,30\n")
    assert [participant.covariates for participant in load_test_study().participants] == [{}, {"age": "30"}]
    with pytest.raises(InputError, match="line 2, column age: '20-25'"):
        load_test_study({"dag": {"covariates": ["age"]}})


def test_quality_overrides_must_match_an_id(write_series_study, load_test_study):
    write_series_study(["sub-01_run-1", "sub-02_run-1"], "participant_id,group\n01,hc\n02,x\n")
    quality = load_test_study({"quality": {"include": [1], "exclude": {"02_run-01": "woke"}}}).config.quality
    assert (quality.include, quality.exclude) == (["sub-01"], {"sub-02_run-1": "woke"})
    with pytest.raises(InputError, match="exclude names sub-03, which is not in the study"):
        load_test_study({"quality": {"exclude": {"sub-03": "woke"}}})


@pytest.mark.parametrize(
    ("name", "settings", "sizes"),
    [
        ("ds000030", {}, {"CONTROL": 130, "ADHD": 43, "BIPOLAR": 49, "SCHZ": 50}),
        ("ds000115", {}, {"CON": 20, "CON-SIB": 21, "SCZ": 23, "SCZ-SIB": 35}),
        ("ds005077", {"column": "participant_id"}, {"wt": 6, "tph": 8}),
        ("ds000009", {}, {}),
    ],
)
def test_published_participants_tables(
    test_data_directory, write_series_study, load_test_study, tmp_path, name, settings, sizes
):
    directory = test_data_directory / "participants_examples" / name
    ids = pd.read_csv(directory / "participants.tsv", sep="\t")["participant_id"]
    write_series_study(ids, "")
    shutil.copytree(directory, tmp_path / "study", dirs_exist_ok=True, copy_function=shutil.copyfile)
    study = load_test_study({"groups": settings})
    assert study.groups == tuple(sizes)
    assert Counter(filter(None, get_groups_by_id(study).values())) == sizes
    assert {participant.covariates.get("sex") for participant in study.participants} <= {"M", "F", None}
    assert all(
        "age" in participant.covariates
        for participant in study.participants
        if "sex" in participant.covariates
    )


def test_abide_as_downloaded_gives_the_cohorts_labels(test_data_directory, load_test_study, tmp_path):
    original = test_data_directory / "abide1_aal116/original"
    shutil.copytree(original, tmp_path / "study/timeseries", ignore=shutil.ignore_patterns("*.csv"))
    study = load_test_study(
        {"groups": {"table": original / "Phenotypic_V1_0b_preprocessed1.csv", "control": 2}}
    )
    clean = {
        participant.id[-7:]: participant
        for participant in load_test_study(root=test_data_directory / "abide1_aal116").participants
    }
    assert [scan.name for scan in study.scans] == ["sub-NYU_0050952", "sub-UCLA_1_0051201", "sub-USM_0050433"]
    for participant in study.participants:
        if reference := clean.get(participant.id[-7:]):
            assert {"1": "autism", "2": "control"}[participant.group] == reference.group
            assert participant.covariates["site"] == reference.covariates["site"]
            assert float(participant.covariates["motion"]) == pytest.approx(
                float(reference.covariates["motion"]), abs=1e-4
            )
    assert len(clean.keys() & {participant.id[-7:] for participant in study.participants}) == 398
