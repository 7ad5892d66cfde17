import numpy as np
import pandas as pd
import pytest

from boldgraph.errors import InputError


def make_registration_metadata(verdict):
    checks = {
        "anatomy": {"verdict": "passed", "reason": None, "margin": 0.4},
        "functional": {"verdict": verdict, "reason": "a shifted copy fits as well", "margin": 0.01},
    }
    return {"registration": checks}


def test_cohort_order_matches_labels_table(study):
    study.participants = study.participants.assign(site="x", age=range(12), dose=2, unused=1)[::-1]
    result = study.run_steps(dag={"covariates": ["dose"]})
    labels = result.read_table("work/cohort/labels.tsv")
    assert not result.excluded
    assert result.series.subjects == list(labels.index) == sorted(study.series)
    assert (
        list(labels) == ["group", "control", "site", "dose"]
        and labels["control"].tolist() == [True] * 6 + [False] * 6
    )
    assert list(result.read_table("work/cohort/covariates.tsv")) == ["site", "age", "length"]
    for name, (run,) in zip(result.series.subjects, result.series.runs, strict=True):
        assert np.corrcoef(run[:, 3], study.series[name]["D"])[0, 1] > 0.9


def test_unmatched_rows_and_scans_are_excluded(study):
    study.series["sub-13"] = study.series.pop("sub-01")
    study.participants.loc[11, "group"] = None
    result = study.run_steps()
    assert set(result.excluded) == {"sub-01", "sub-12", "sub-13"}
    assert "scan" in result.excluded["sub-01"] and "row" in result.excluded["sub-13"]
    assert "group" in result.excluded["sub-12"]
    assert result.quality["groups"] == {"control": 5, "case": 5}


def test_corrupt_scan_does_not_affect_other_subjects(study):
    study.files["timeseries/sub-04.tsv"] = lambda path: path.write_text(
        study.series["sub-04"].to_csv(sep="\t", index=False)[:-40]
    )
    corrupt_result = study.run_steps()
    assert list(corrupt_result.excluded) == ["sub-04"] and "sub-04.tsv" in corrupt_result.excluded["sub-04"]
    assert (
        corrupt_result.analysis_input_bytes
        == study.run_steps(quality={"exclude": {"04": "asleep"}}).analysis_input_bytes
    )
    study.files["timeseries/sub-04.tsv"] = None
    assert corrupt_result.analysis_input_bytes == study.run_steps().analysis_input_bytes


@pytest.mark.parametrize(("species", "excluded"), [("human", ["sub-02"]), ("rat", ["sub-01", "sub-02"])])
def test_motion_limit_depends_on_species(study, species, excluded):
    study.scan_metadata = {
        "sub-01": {"mean_fd": 0.3},
        "sub-02": {"mean_fd": 0.9},
        "sub-03": {"mean_fd": 0.02},
    }
    result = study.run_steps(species=species)
    assert list(result.excluded) == excluded and "0.9 mm" in result.excluded["sub-02"]
    assert list(result.read_table("group/scans.tsv")["concern"].nlargest(2).index) == ["sub-02", "sub-01"]


def test_motion_limit_is_inclusive_and_runs_are_averaged(study):
    study.series["sub-01_run-1"], study.series["sub-01_run-2"] = (
        study.series.pop("sub-01"),
        study.sample_noise(),
    )
    study.scan_metadata = {"sub-01_run-1": {"mean_fd": 0.25}, "sub-01_run-2": {"mean_fd": 0.15}}
    result = study.run_steps(quality={"max_mean_fd": 0.25})
    assert result.read_table("group/participants.tsv").loc["sub-01", "motion"] == 0.2


def test_all_constant_betas_keep_regions(study):
    study.files["betas.tsv"] = study.participants.assign(A=0.1, B=0.2)
    assert study.run_steps("betas.tsv").betas.regions == ["A", "B"]


def test_only_failed_registration_excludes_scan(study):
    study.scan_metadata = {
        f"sub-0{n}": make_registration_metadata(v)
        for n, v in enumerate(["failed", "unverified", "passed"], 1)
    }
    result = study.run_steps()
    assert result.excluded == {"sub-01": "The functional registration failed. A shifted copy fits as well."}
    assert result.read_table("group/scans.tsv")["registration"][:3].tolist() == [
        "failed",
        "unverified",
        "passed",
    ]
    assert not result.quality["warnings"]  # the report names the scans that scans.tsv marks as unverified


def test_low_degrees_of_freedom_exclude_scan(study):
    study.series |= {"sub-01": study.sample_noise(22), "sub-02": study.sample_noise(4)}
    options = {"repetition_time": 1.0, "denoise": {"band": [0.01, 0.1]}}
    excluded = study.run_steps(**options).excluded
    assert list(excluded) == ["sub-01", "sub-02"] and "leaves 3 in 22 volumes" in excluded["sub-01"]
    assert list(study.run_steps(**options, quality={"include": ["01", "02"]}).excluded) == ["sub-02"]


def test_include_and_exclude_override_checks(study):
    study.scan_metadata = {"sub-01": {"mean_fd": 2.0}, "sub-02": make_registration_metadata("failed")}
    result = study.run_steps(
        quality={"include": ["sub-01", "02", "sub-03"], "exclude": {"sub-03": "woke up"}}
    )
    assert result.excluded == {"sub-03": "Named in quality.exclude. Woke up."}
    assert "Too much motion" in result.read_table("group/scans.tsv").loc["sub-01", "overruled"]
    assert "sub-01 and sub-02" in result.quality["warnings"][0]


def test_runs_are_grouped_by_subject(study):
    del study.series["sub-01"]
    study.series |= {f"sub-01_run-{run}": study.sample_noise(50 + run) for run in (1, 2, 3)}
    study.scan_metadata = {"sub-01_run-2": {"mean_fd": 3.0}}
    result = study.run_steps()
    assert [len(run) for run in result.series.runs[0]] == [51, 53] and len(result.series.subjects) == 12
    row = result.read_table("group/participants.tsv").loc["sub-01"]
    assert row[["included", "scans", "included_scans", "length"]].tolist() == [True, 3, 2, 104]
    excluded = study.run_steps(
        quality={"exclude": {"sub-01_run-1": "noise", "sub-01_run-3": "ghost"}}
    ).excluded
    assert all(word in excluded["sub-01"] for word in ("run-1", "Noise", "motion", "Ghost"))


def test_majority_exclusion_raises_only_if_groups_are_too_small(study):
    study.scan_metadata = {f"sub-{number:02}": {"mean_fd": number} for number in range(3, 11)}
    with pytest.raises(InputError, match=r"(?s)8 of 12 scans.*2 in control.*8 like sub-03: Too much motion"):
        study.run_steps()
    for analyses in ([], ["dag"]):
        assert "Most scans are excluded: 8 of 12." in study.run_steps(analyses=analyses).quality["warnings"]


def test_empty_group_error_reports_exclusion_reason(study):
    for name in list(study.series)[6:]:
        study.series[name] = study.series[name].add_prefix("other ")
    with pytest.raises(InputError, match=r"(?s)0 in case.*6 like sub-07: Its region names differ"):
        study.run_steps()


def test_no_readable_scan_raises_input_error(study):
    study.scan_metadata = {name: {"excluded": f"{name} is empty."} for name in study.series}
    with pytest.raises(InputError, match=r"None of the 12 scans.*\n.*12 like sub-01"):
        study.run_steps(analyses=[])


@pytest.mark.parametrize("mean_fd", [0.1, 5.0])
def test_single_subject_is_always_reported(study, mean_fd):
    study.series, study.participants = {"sub-01": study.sample_noise()}, study.participants[:1]
    study.scan_metadata = {"sub-01": {"mean_fd": mean_fd}}
    result = study.run_steps()
    assert result.quality["counts"]["included_scans"] == (mean_fd < 1) and not result.quality["balance"]
    assert result.read_table("group/scans.tsv").loc["sub-01", "mean_fd"] == mean_fd


def test_study_without_groups_includes_all_subjects(study):
    study.participants = study.participants[["participant_id"]]
    study.scan_metadata = {name: {"mean_fd": study.rng.uniform(0, 0.5)} for name in study.series}
    result = study.run_steps(analyses=[])
    assert len(result.series.subjects) == 12 and result.quality["groups"] == {}
    assert result.quality["connectivity_motion"]["subjects"] == 12


def test_copies_under_another_id_are_excluded(study):
    study.series["sub-03"] = (2 * study.series["sub-02"]).round(3)
    study.series["sub-09"] = study.series["sub-04"]
    unanalysed = study.run_steps(analyses=[])
    assert not unanalysed.excluded and "sub-03 = sub-02" in unanalysed.quality["warnings"][0]
    result = study.run_steps()
    assert result.excluded == {
        "sub-03": "It has the same data as sub-02. Replace or remove the copy.",
        "sub-04": "It has the same data as sub-09, in another group. Replace or remove the copy.",
        "sub-09": "It has the same data as sub-04, in another group. Replace or remove the copy.",
    }
    assert "sub-03 = sub-02" in result.quality["warnings"][0]


def test_copied_row_of_betas_is_excluded(study):
    betas = study.sample_noise(12)
    betas.loc[4] = betas.loc[1]
    study.files["betas.tsv"] = pd.concat([study.participants, betas], axis="columns")
    assert list(study.run_steps("betas.tsv").excluded) == ["sub-05"]


def test_repetition_time_that_goes_with_group_is_a_confound(study):
    study.participants["TR"] = [3] * 6 + [1] * 6
    quality = study.run_steps().quality
    assert "The groups differ in repetition time" in quality["warnings"][0]
    assert [term["status"] for term in quality["design"]["terms"]] == ["not testable"]


def test_betas_table_is_checked_by_row(study):
    betas = study.sample_noise(12).assign(J=0.0)
    betas.loc[0, "A"] = betas.loc[1, ["A", "B", "C", "D"]] = np.nan
    betas.loc[2] = np.nan
    study.files["betas.tsv"] = pd.concat([study.participants.assign(age=3), betas], axis="columns")
    result = study.run_steps("betas.tsv")
    assert list(result.excluded) == ["sub-02", "sub-03"] and result.read_table("group/scans.tsv").empty
    np.testing.assert_array_equal(result.betas.betas, betas.drop(index=[1, 2], columns="J"))
    assert result.quality["regions"]["dropped"] == [{"region": "J", "subjects": 0}]
    reloaded = study.run_steps_on(result.root / "group/betas.tsv")
    assert (result.betas.dropped, reloaded.betas.dropped) == (["J"], [])
    assert (reloaded.betas.subjects, reloaded.betas.regions) == (result.betas.subjects, result.betas.regions)
    np.testing.assert_array_equal(reloaded.betas.betas, result.betas.betas)


def test_formula_like_names_round_trip(study):
    study.participants["group"] = ["control"] * 6 + ["+(Cre)"] * 6
    betas = study.sample_noise(12).rename(columns={"A": "=A", "B": "-(B)"})
    study.files["betas.tsv"] = pd.concat([study.participants, betas], axis="columns")
    betas_path = study.run_steps("betas.tsv").root / "group/betas.tsv"
    assert "\t'=A\t" in betas_path.read_text()
    reloaded = study.run_steps_on(betas_path)
    assert reloaded.betas.regions == list(betas) and list(reloaded.quality["groups"]) == ["control", "+(Cre)"]


def test_priors_reject_region_outside_cohort(study, tmp_path):
    study.series["sub-01"]["K"] = study.sample_noise()[
        "A"
    ]  # known to discovery, but not a region of the cohort
    (tmp_path / "priors.csv").write_text("source,target,kind\nA,K,required\n")
    with pytest.raises(InputError, match="unknown region, 'K'"):
        study.run_steps(dag={"priors": tmp_path / "priors.csv"})


def test_reported_motion_does_not_exclude_subjects(study):
    study.participants["mean_fd"] = [0.1, 0.2] * 5 + [0.1, 0.9]
    result = study.run_steps()
    assert not result.excluded and "sub-12" in result.quality["notes"][-1]
    assert result.read_table("work/cohort/covariates.tsv").loc["sub-12", "motion"] == 0.9
    assert result.read_table("group/scans.tsv")["concern"].idxmax() == "sub-12"


def test_abide_cohort_is_complete_and_reports_motion_imbalance(study, test_data_directory):
    result = study.run_steps_on(test_data_directory / "abide1_aal116")
    assert result.quality["groups"] == {"control": 196, "autism": 202}
    assert "motion" in [check["variable"] for check in result.quality["balance"] if check["differs"]]
    assert sum(np.isnan(run).any() for (run,) in result.series.runs) == 14
