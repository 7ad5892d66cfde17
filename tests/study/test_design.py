"""Resolving the design from the participants, sessions and scans tables, and from scan names."""

import subprocess
import sys

import pytest

from boldgraph.errors import InputError
from boldgraph.study.model import Factor

IDS = [f"sub-{index}" for index in range(1, 7)]
GROUPS = dict(zip(IDS, ["control", "case"] * 3, strict=True))
DRUG_FACTOR = Factor(("saline", "ketamine"), is_within=True)


def format_table(header, rows, separator="\t"):
    return "".join(f"{separator.join(map(str, row))}\n" for row in [header.split(), *rows])


def list_scans(*suffixes):
    return [f"{name}_{suffix}" for name in IDS for suffix in suffixes]


def get_drug(name, session):
    """Counterbalance the order: the first three subjects get saline first."""
    return "saline" if (IDS.index(name) < 3) == (session == 1) else "ketamine"


GROUP_TABLE = format_table("participant_id group", GROUPS.items())


@pytest.fixture
def load_design(load_test_study):
    def load_design(formula=None, **settings):
        design = {"formula": formula} | settings.pop("design", {})
        return load_test_study({"analyses": ["statistics"], "design": design} | settings).design

    return load_design


def test_default_formula_crosses_the_entities_that_vary(write_series_study, load_design):
    suffixes = [f"ses-{s}_acq-{a}_run-{r}" for s in (1, 2) for a in ("blue", "yellow") for r in (1, 2)]
    write_series_study(list_scans(*suffixes), GROUP_TABLE.replace("group", "diagnosis"))
    design = load_design(design={"references": {"acq": "yellow"}})
    assert (design.formula, design.notes) == ("group * ses * acq", ())
    assert design.factors == {
        "group": Factor(("control", "case"), is_within=False),
        "ses": Factor(("1", "2"), is_within=True),
        "acq": Factor(("yellow", "blue"), is_within=True),
    }
    assert design.variables["sub-2_ses-1_acq-blue_run-2"] == {"group": "case", "ses": "1", "acq": "blue"}

    pooled = load_design("group")
    assert list(pooled.factors) == ["group"]
    assert "differ in ses (1 and 2) are pooled" in pooled.notes[0] and "acq" in pooled.notes[1]
    assert load_design(select={"ses": "1"}).formula == "group * acq"


def test_sessions_of_one_group_are_not_crossed_with_group(write_series_study, load_design):
    write_series_study([*list_scans("ses-1"), *(f"{name}_ses-2" for name in IDS[1::2])], GROUP_TABLE)
    design = load_design()
    assert design.formula == "group + ses" and "ses is not crossed with group" in design.notes[0]


def test_paired_study_needs_no_table(write_series_study, load_design, tmp_path):
    write_series_study(list_scans("ses-post", "ses-pre"), "")
    (tmp_path / "study/participants.tsv").unlink()
    assert load_design().factors == {"ses": Factor(("pre", "post"), is_within=True)}


def test_sessions_named_by_date_are_pooled_with_a_note(write_series_study, load_design):
    write_series_study([f"{name}_ses-2020{name[-1]}{day}" for name in IDS for day in (1, 2)], GROUP_TABLE)
    design = load_design()
    assert design.formula == "group" and "are pooled" in design.notes[0]


def test_scan_without_the_entity_has_its_own_level(write_series_study, load_design):
    write_series_study([*IDS, *list_scans("acq-fast")], GROUP_TABLE)
    design = load_design()
    assert design.factors["acq"].levels == ("none", "fast") and "Scans without acq" in design.notes[0]


@pytest.mark.parametrize(
    ("column", "labels"),
    [("session", ("1", "2.0")), ("Session_ID", ("ses-01", "ses-02")), ("week", ("01", "02"))],
)
def test_participants_table_with_a_row_for_each_session(write_series_study, load_test_study, column, labels):
    rows = [(name, labels[s], GROUPS[name], f"{3 * s},5") for name in IDS for s in (1, 0)]
    table = format_table(f"participant_id {column} group age", rows, ";")
    write_series_study(list_scans("ses-01", "ses-02"), table, "participants.csv")
    study = load_test_study()
    assert study.design.variables["sub-2_ses-02"] == {"group": "case", "ses": "02", "age": "3.5"}
    assert (study.groups, study.participants[0].covariates) == (("control", "case"), {"age": "2"})
    assert load_test_study({"select": {"ses": "01"}}).participants[0].covariates == {"age": "0.5"}


def test_repeated_session_is_an_error(write_series_study, load_design):
    rows = [(name, 1, GROUPS[name]) for name in [*IDS, "sub-1"]]
    write_series_study(list_scans("ses-1"), format_table("participant_id session group", rows))
    with pytest.raises(InputError, match="lines 2 and 8 are both sub-1"):
        load_design()


def test_group_column_may_vary_within_subjects(write_series_study, load_test_study):
    rows = [(name, s, get_drug(name, s)) for name in IDS for s in (1, 2)][:-1]
    write_series_study(list_scans("ses-1", "ses-2"), format_table("participant_id session treatment", rows))
    study = load_test_study()
    assert (study.groups, study.design.factors) == ((), {"treatment": DRUG_FACTOR})
    assert study.design.excluded == {"sub-6_ses-2": "It has no value of treatment, which the design tests."}


@pytest.mark.parametrize("layout", ["sessions", "subject sessions", "scans", "subject scans"])
def test_sessions_and_scans_tables(write_series_study, write_file, load_design, layout):
    write_series_study(list_scans("ses-1", "ses-2"), GROUP_TABLE)
    rows = [(name, s, get_drug(name, s)) for name in IDS for s in (1, 2)]
    if layout == "sessions":
        write_file("study/sessions.csv", format_table("subject session Drug", rows, ","))
    elif layout == "scans":
        files = [(f"timeseries/{name}_ses-{s}.tsv", drug) for name, s, drug in rows]
        write_file("study/scans.tsv", format_table("filename drug", files))
    for name in IDS:
        if layout == "subject sessions":
            sessions = [(f"ses-{s}", get_drug(name, s)) for s in (1, 2)]
            write_file(f"study/{name}/{name}_sessions.tsv", format_table("session_id drug", sessions))
        for s in (1, 2) if layout == "subject scans" else ():
            files = [
                (f"anat/{name}_ses-{s}_T1w.nii", "none"),
                (f"func/{name}_ses-{s}_bold.nii", get_drug(name, s)),
            ]
            write_file(f"study/{name}/ses-{s}/{name}_ses-{s}_scans.tsv", format_table("filename drug", files))
    design = load_design("group * drug")
    assert design.factors["drug"] == DRUG_FACTOR
    assert [values["drug"] for values in design.variables.values()] == [drug for *_, drug in rows]
    assert "drug (saline and ketamine) varies within subjects and is not tested" in load_design().notes[0]


def test_sessions_table_without_ids_applies_to_everyone(write_series_study, write_file, load_design):
    write_series_study(list_scans("ses-a", "ses-b", "ses-c"), GROUP_TABLE)
    write_file(
        "study/sessions.tsv", format_table("session_id dose", [("ses-a", 0), ("ses-b", 1), ("ses-c", 10)])
    )
    design = load_design("dose")
    assert (design.factors, design.notes) == ({"dose": Factor((), is_within=True)}, ())


def test_conditions_of_runs_are_compared_or_reported(write_series_study, write_file, load_design):
    write_series_study(list_scans("run-1", "run-2"), GROUP_TABLE)
    rows = [(name, run, get_drug(name, run)) for name in IDS for run in (1, 2)]
    write_file("study/scans.tsv", format_table("participant_id run condition", rows))
    assert load_design().formula == "group * condition"
    write_file("study/scans.tsv", format_table("participant_id run infusion", rows))
    assert "differ in infusion (saline and ketamine) are pooled" in load_design().notes[0]


def test_unreadable_sessions_table_gets_a_note_without_its_path(
    write_series_study, write_file, load_test_study, tmp_path
):
    write_series_study(IDS, GROUP_TABLE)
    write_file("study/sessions.tsv", "session_id\tage\n")
    (note,) = load_test_study().notes
    assert "sessions.tsv has a header but no rows" in note and str(tmp_path) not in note


@pytest.mark.parametrize("id_column", ["participant_id", "file"])
def test_animal_column_joins_ids(write_series_study, load_design, id_column):
    rows = [(f"scan{index}", f"rat{index // 2}", ("saline", "ketamine")[index % 2]) for index in range(8)]
    write_series_study([row[0] for row in rows], format_table(f"{id_column} animal treatment", rows))
    design = load_design()
    assert (design.subject, design.factors) == ("animal", {"treatment": DRUG_FACTOR})
    assert "joins 8 ids into 4 subjects" in design.notes[0]
    assert not load_design(design={"subject": "participant_id"}).factors["group"].is_within


def test_subiculum_is_no_subject_column(write_file, load_test_study):
    rows = [(name, GROUPS[name], beta, 1.5) for name, beta in zip(IDS, [0.1, 0.2, 0.3] * 2, strict=True)]
    write_file("study/betas.tsv", format_table("participant_id group SUB CA1", rows))
    assert load_test_study().design.subject == "participant_id"


def test_only_used_columns_are_kept(write_series_study, load_test_study):
    write_series_study(IDS, GROUP_TABLE)
    expected = load_test_study()
    # The numbers of `subject` restart for each sex, and each cage has both groups.
    rows = [(name, GROUPS[name], f"P{i}", i // 2, i % 3, "FM"[i // 3]) for i, name in enumerate(IDS)]
    write_series_study(IDS, format_table("participant_id group patient_id cage subject sex", rows))
    assert load_test_study({"design": {"covariates": []}}).design.variables == expected.design.variables
    assert load_test_study().design.variables["sub-1"] == {"group": "control", "sex": "F"}


def test_cluster_is_found_where_groups_are_assigned_to_litters(write_series_study, load_design):
    rows = [(name, GROUPS[name], index % 4) for index, name in enumerate(IDS)]
    write_series_study(IDS, format_table("participant_id group litter", rows))
    design = load_design()
    assert (design.cluster, design.variables["sub-5"]["litter"]) == ("litter", "0")


def test_continuous_predictor_in_a_subgroup(write_series_study, load_test_study):
    rows = zip(IDS, ["child"] * 4 + ["adult", "n/a"], [4, 5.5, 7, "n/a", 30, 9], strict=True)
    write_series_study(IDS, format_table("participant_id group age_years", rows))
    everyone = load_test_study({"design": {"formula": "age"}})
    assert (everyone.groups, everyone.design.factors) == ((), {"age": Factor((), is_within=False)})
    assert list(everyone.design.variables) == ["sub-1", "sub-2", "sub-3", "sub-5", "sub-6"]
    children = load_test_study({"design": {"formula": "age_years"}, "groups": {"compare": ["child"]}})
    assert list(children.design.variables.values()) == [{"age_years": age} for age in ("4", "5.5", "7")]


def test_numeric_group_codes_are_levels(write_series_study, load_design):
    write_series_study(IDS, format_table("participant_id dose", zip(IDS, [0, 1, 2] * 2, strict=True)))
    design = load_design(groups={"column": "dose", "control": "1"})
    assert design.factors == {"group": Factor(("1", "0", "2"), is_within=False)}


@pytest.mark.parametrize(
    ("design", "message"),
    [
        ({"formula": "group * sess"}, "design.formula names sess.*Did you mean ses"),
        ({"formula": "group + log(age)"}, "Use only names"),
        ({"formula": "ses"}, "every analysed scan has the value 1"),
        ({"covariates": "batch"}, "design.covariates names batch"),
        ({"subject": "animal"}, "design.subject names animal"),
        ({"cluster": "litter"}, "design.cluster names litter"),
        ({"references": {"acq": "blue"}}, "which the formula does not test"),
    ],
)
def test_invalid_design_names_the_setting(write_series_study, load_design, design, message):
    write_series_study(list_scans("ses-1"), GROUP_TABLE)
    with pytest.raises(InputError, match=message):
        load_design(design=design)


def test_discovery_does_not_import_pandas():
    script = "import sys, boldgraph.study.discover; sys.exit('pandas' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
