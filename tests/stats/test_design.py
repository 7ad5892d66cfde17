import json

import numpy as np
import pandas as pd
import pytest

from boldgraph.errors import InputError
from boldgraph.stats.design import build_design


def build_table(subject_count=24, **columns):
    index = np.arange(subject_count)
    groups = np.where(index < subject_count // 2, "control", "case")
    return pd.DataFrame({"participant_id": [f"s{i:02}" for i in index], "group": groups, **columns})


def cross_with(table, **factors):
    for name, levels in factors.items():
        table = table.merge(pd.DataFrame({name: levels}), how="cross")
    return table


def test_design_describes_scope_and_serializes():
    design = build_design(cross_with(build_table(), ses=[1, 2, 10], acq=["drug", "saline"]), "group*ses*acq")
    assert [term.scope for term in design.terms] == [
        "between",
        "within",
        "within",
        "mixed",
        "mixed",
        "within",
        "mixed",
    ]
    assert design.get_term("group:ses").levels == {"group": ("control", "case"), "ses": ("1", "2", "10")}
    assert design.get_term("acq").main.contrast == "drug - saline"
    assert design.describe()[0].startswith("24 subjects with 144 scans")
    assert design.matrix.shape == (144, 13)
    assert json.loads(json.dumps(design.to_dict(), allow_nan=False))["terms"][1]["degrees_of_freedom"] == 2


def test_references_set_the_sign():
    term = build_design(build_table(), references={"group": "Case"}).terms[0]
    assert term.main.contrast == "control - case"
    assert term.main.predictors[0, 0] == pytest.approx(0.5)


def test_repeated_scans_count_as_one_subject_and_pooling_is_stated():
    table = cross_with(build_table(), acq=["blue", "yellow"]).rename(columns={"participant_id": "animal"})
    design = build_design(table.assign(participant_id=range(48)))
    assert (design.subject_column, design.terms[0].main.unit_count) == ("animal", 24)
    assert "averaged, although they differ in acq" in design.notes[0]


def test_levels_have_equal_weight_whatever_their_scan_count():
    table = cross_with(build_table(), ses=["pre", "post", "post"])
    design = build_design(table, "group * ses")
    np.testing.assert_allclose(design.get_term("group").main.weights.toarray()[0, :3], [0.5, 0.25, 0.25])
    np.testing.assert_allclose(design.get_term("ses").main.weights.toarray()[0, :3], [-1, 0.5, 0.5])


def test_subject_without_a_level_is_left_out_of_the_contrasts_that_need_it():
    term = build_design(cross_with(build_table(), ses=[1, 2, 3]).drop(index=2), "ses").terms[0]
    assert term.main.incomplete_subjects == ("s00",)
    assert [pair.subject_count for pair in term.follow_ups] == [24, 23, 23]


@pytest.mark.parametrize(("litters", "unit_count"), [(np.arange(24) // 3, 8), (np.arange(24) % 8, 24)])
def test_cluster_counts_only_if_the_factor_is_assigned_to_whole_clusters(litters, unit_count):
    design = build_design(build_table(litter=litters))
    assert design.terms[0].main.unit_count == len(set(design.clusters)) == unit_count


@pytest.mark.parametrize(
    "table",
    [build_table(5), build_table(12).iloc[4:], build_table(cage=np.arange(24) // 6), build_table(2)],
    ids=["five subjects", "two in a level", "four cages", "one in each level"],
)
def test_too_few_units_are_not_tested(table):
    assert build_design(table).terms[0].status == "too few to test"


@pytest.mark.parametrize(
    ("column", "values", "name"),
    [("site", np.arange(24) // 6, "site"), ("mean_fd", 1.3 ** np.arange(24), "motion")],
)
def test_covariate_that_determines_the_term_makes_it_not_testable(column, values, name):
    term = build_design(build_table(**{column: values})).terms[0]
    assert (term.status, term.main.inseparable, term.covariates) == ("not testable", (name,), ())


def test_site_equal_to_group_leaves_the_within_subject_term_testable():
    table = build_table().iloc[3:].assign(site=lambda table: table["group"])
    design = build_design(cross_with(table, ses=[1, 2]), "group * ses")
    assert [term.status for term in design.terms] == ["not testable", "testable", "not testable"]


def test_age_that_determines_the_term_is_dropped_only_if_automatic():
    table = build_table(age=np.arange(24.0))
    term = build_design(table).terms[0]
    assert (term.status, term.covariates) == ("testable", ())
    assert "not adjusted for age" in term.describe()
    assert build_design(table, covariates=["age"]).terms[0].status == "not testable"


def test_age_that_advances_with_the_session_is_dropped():
    table = cross_with(build_table(), ses=[1, 2])
    table["age"] = 20 + table["ses"] * np.random.default_rng(0).uniform(1, 1.5, 48)
    assert [term.covariates for term in build_design(table, "group * ses").terms] == [("age",), (), ()]


def test_small_study_keeps_the_covariates_that_go_with_the_term():
    rng = np.random.default_rng(0)
    table = build_table(8, age=rng.normal(size=8), sex=list("MFMFMFMF"), mean_fd=[1, 2, 3, 6, 4, 7, 8, 9])
    term = build_design(table).terms[0]
    assert term.covariates == ("motion",)
    assert "too few subjects to adjust group for age or sex" in term.describe()


def test_missing_covariate_is_imputed_and_missing_group_is_reported():
    table = build_table(age=np.random.default_rng(0).normal(30, 5, 24).astype(str))
    table.loc[0, "age"], table.loc[23, "group"] = "n/a", None
    design = build_design(table)
    assert (design.terms[0].main.subject_count, design.terms[0].covariates) == (23, ("age",))
    ages = design.get_covariate_matrix(design.terms[0])[:, 0]
    assert ages[0] == pytest.approx(ages[1:12].mean())
    assert "s23" in design.notes[0]
    assert "s00" in design.notes[1]


def test_only_subject_of_a_site_is_left_out_and_reported():
    term = build_design(build_table(site=["c", *"ab" * 11, "a"])).terms[0]
    assert (term.status, term.main.leverage_subjects) == ("testable", ("s00",))


def test_interaction_with_an_empty_cell_is_not_testable():
    design = build_design(build_table(drug=["no"] * 18 + ["yes"] * 6), "group * drug")
    assert design.get_term("group:drug").status == "not testable"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"formula": "grop"}, "Did you mean group"),
        ({"formula": "participant_id"}, "24 levels"),
        ({"covariates": "age"}, "'auto' or a list"),
        ({"covariates": ["age"]}, "design.covariates names age"),
        ({"subject": "animal"}, "design.subject names animal"),
        ({"references": {"group": "sham"}}, "'sham' does not occur in group"),
    ],
)
def test_invalid_setting_is_named(arguments, message):
    with pytest.raises(InputError, match=message):
        build_design(build_table(), **arguments)


@pytest.mark.parametrize("formula", ["group", "age"])
def test_rat_development_cannot_separate_age_and_motion(test_data_directory, formula):
    term = build_design(
        pd.read_csv(test_data_directory / "rat_development_seeds/participants.tsv", sep="\t"), formula
    ).terms[0]
    assert term.status == "not testable"
    assert "age and motion cannot be separated" in term.describe()
