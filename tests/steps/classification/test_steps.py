import json
import subprocess
import sys
from pathlib import Path
from shutil import copytree

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from boldgraph.cohort import SeriesCohort
from boldgraph.config.loading import resolve_config
from boldgraph.errors import InputError
from boldgraph.io.tsv import read_table, write_table
from boldgraph.simulate.series import simulate_series
from boldgraph.study.capabilities import validate_analyses
from boldgraph.study.model import DesignSpecification, Factor, Participant, Scan, Study
from tests.support import list_tasks, run_tasks

REGIONS = [f"{index:03}" for index in range(16)]
DESIGN = {
    "formula": "group",
    "covariates": "auto",
    "subject": "participant_id",
    "cluster": None,
    "references": {"group": "sham"},
}


def write_cohort(directory, series, labels, sites=None, regions=REGIONS):
    ids = [f"sub-{index:02}" for index in range(len(labels))]
    (directory / "work/cohort/series.npz").parent.mkdir(parents=True)
    (directory / "group").mkdir()
    SeriesCohort(ids, regions, [[values] for values in series]).save(directory / "work/cohort/series.npz")
    table = pd.DataFrame({"participant_id": ids, "site": sites, "age": np.arange(len(ids)) + 20.0})
    write_table(directory / "work/cohort/covariates.tsv", table)
    table = table.assign(group=np.where(labels, "007", "sham"), control=labels == 0)
    write_table(directory / "work/cohort/labels.tsv", table)
    scans = table.assign(scan=ids)
    write_table(directory / "work/cohort/observations.tsv", scans.drop(columns="control"))
    write_table(directory / "group/scans.tsv", scans.assign(included=True, repetition_time=2.0))
    (directory / "work/cohort/design.json").write_text(json.dumps(DESIGN))
    return table


def plan_tasks(table, windows=None, **options):
    config = resolve_config(
        {"analyses": ["classification"], "statistics": {"resamples": 199}, "windows": windows or {}},
        {"classification": {"repeats": 2, "permutations": 0} | options},
    )
    participants = [
        Participant(row.participant_id, row.group, {"site": row.site}) for row in table.itertuples()
    ]
    scans = [Scan(row.id, row.id, row.id, (Path("unused"),)) for row in participants]
    design = DesignSpecification(
        **DESIGN,
        variables={row.id: {"group": row.group} for row in participants},
        factors={"group": Factor(("sham", "007"), is_within=False)},
    )
    study = Study(Path(), "series", config, tuple(participants), tuple(scans), ("sham", "007"), design=design)
    validate_analyses(study)
    return [task for task in list_tasks(study) if task.step == "statistics"] + list_tasks(
        study, "classification"
    )


def run_analysis(directory, series, labels, sites=None, **options):
    run_tasks(plan_tasks(write_cohort(directory, series, labels, sites), **options), directory)
    published = directory / "group/classification"
    tables = {file.stem: read_table(file) for file in published.glob("*.tsv")}
    return json.loads((published / "summary.json").read_text()), tables


@pytest.fixture(scope="module")
def simulated():
    return simulate_series("dynamic", 1, 20, 20, 800, 16, n_planted=2)


@pytest.fixture(scope="module")
def completed_study(tmp_path_factory, simulated):
    """Analyse the even-indexed subjects, which leaves the others for prediction."""
    directory = tmp_path_factory.mktemp("study")
    options = {"permutations": 23, "harmonise": True, "leave_one_site_out": True, "single_windows": True}
    return directory, *run_analysis(
        directory, simulated.series[::2], simulated.labels[::2], ["01", "02"] * 10, **options
    )


def test_summary_reports_ground_truth_regions(completed_study, simulated):
    directory, summary_json, tables = completed_study
    assert summary_json["significant"]
    assert summary_json["p_value"] == pytest.approx(1 / 24)
    assert summary_json["sizes"] == {"sham": 10, "007": 10}
    significant_regions = summary_json["significant_regions"]
    assert sorted(significant_regions[:2]) == [REGIONS[index] for index in simulated.planted]
    assert tables["biomarkers"]["effect"][:2].tolist() == ["dynamic"] * 2
    assert tables["biomarkers"]["selection_frequency"].sum() == pytest.approx(5)
    assert tables["biomarkers"]["gate"].nlargest(2).index.isin([0, 1]).all()
    assert tables["biomarkers"]["p_corrected"].is_monotonic_increasing
    tests = read_table(directory / "group/statistics/regions.tsv").query("feature == 'connectivity'")
    expected = tests.set_index("region")["p_fwer_combined"].to_dict()
    assert tables["biomarkers"].set_index("region")["p_corrected"].to_dict() == expected
    assert set(significant_regions) == {region for region, p_value in expected.items() if p_value <= 0.05}
    assert tables["biomarkers"]["selection_frequency"][:2].tolist() == [1, 1]
    assert summary_json["dynamics"]["adds"]
    assert summary_json["confounded"] == ["age"]


def test_summary_aucs_match_predictions(completed_study):
    tables = completed_study[2]
    predictions = tables["predictions"]
    assert (predictions.groupby(["model", "repeat"])["participant_id"].nunique() == 20).all()
    assert (predictions.groupby(["repeat", "participant_id"])["fold"].nunique() == 1).all()
    aucs = predictions.groupby(["model", "repeat", "fold"]).apply(
        lambda values: roc_auc_score(values["group"] == "007", values["probability"])
    )
    summary = tables["summary"].query("metric == 'auc'").set_index("model")
    assert summary["mean"].to_dict() == pytest.approx(aucs.groupby("model").mean().to_dict())
    observed = tables["permutations"].query("permutation == 0").set_index("model")["auc"]
    assert observed.to_dict() == pytest.approx(aucs.xs(1, level="repeat").groupby("model").mean().to_dict())


def test_window_and_site_experiments_detect_effect(completed_study):
    tables = completed_study[2]
    windows = tables["windows"].query("metric == 'auc'")["mean"].to_numpy()
    assert windows[[0, 3]].min() > 0.95  # the effect is strongest at both ends
    sites = tables["sites"].query("model == 'ensemble'")
    assert sites["site"].tolist() == ["01", "02"]
    assert sites["auc"].min() > 0.9
    assert tables["signal_tests"]["region"].tolist() == tables["biomarkers"]["region"][:5].tolist()


def run_prediction(run_step, model_directory, directory):
    inputs = {
        "model": model_directory / "group/classification/model.json",
        "weights": model_directory / "group/classification/model.npz",
    }
    inputs |= {"series": directory / "work/cohort/series.npz", "labels": directory / "work/cohort/labels.tsv"}
    inputs["scans"] = directory / "group/scans.tsv"
    return read_table(
        run_step("predict", {"device": "cpu"}, inputs, {"predictions": "new.tsv"}).prepare_output(
            "predictions"
        )
    )


def test_stored_model_predicts_new_subjects(completed_study, simulated, run_step, tmp_path):
    series, labels = simulated.series[1::2, :, ::-1].copy(), simulated.labels[1::2]
    series[0, :, np.setdiff1d(range(16), 15 - simulated.planted)[0]] = np.nan
    write_cohort(tmp_path, series, labels, ["01"] * 19 + ["03"], REGIONS[::-1])
    predictions = run_prediction(run_step, completed_study[0], tmp_path)
    assert np.mean((predictions["predicted_group"] == "007") == labels) >= 0.9
    assert predictions["note"].dropna().to_dict() == {
        0: "Missing regions: 1.",
        19: "The site is unknown to the model, and was not harmonised.",
    }


def test_predict_notes_unseen_site_without_harmonisation(simulated, run_step, tmp_path):
    run_analysis(
        tmp_path / "old", simulated.series[::4], simulated.labels[::4], "01", models=["logistic"], repeats=1
    )
    write_cohort(tmp_path, simulated.series[1:4], simulated.labels[1:4], ["01", "02", None])
    notes = run_prediction(run_step, tmp_path / "old", tmp_path)["note"].dropna().to_dict()
    assert notes == {1: "The site is unknown to the model, and was not harmonised."}


def test_predict_rejects_mismatched_regions_and_invalid_model_files(
    completed_study, simulated, run_step, tmp_path
):
    write_cohort(tmp_path, simulated.series[:1], simulated.labels[:1], regions=["other", *REGIONS[1:]])
    with pytest.raises(InputError, match="lack 1 of the regions"):
        run_prediction(run_step, completed_study[0], tmp_path)
    copytree(completed_study[0] / "group/classification", tmp_path / "group/classification")
    (tmp_path / "group/classification/model.json").write_text('{"format_version": 0}')
    with pytest.raises(InputError, match="has format 0"):
        run_prediction(run_step, tmp_path, tmp_path)
    (tmp_path / "group/classification/model.json").write_bytes(
        (completed_study[0] / "group/classification/model.json").read_bytes()
    )
    np.savez(
        tmp_path / "group/classification/model.npz", confound_mean=[0], **{"logistic:weights": [0]}
    )  # wrong model
    with pytest.raises(InputError, match="damaged"):
        run_prediction(run_step, tmp_path, tmp_path)
    np.savez(tmp_path / "group/classification/model.npz", weights=np.array([{}]))  # needs a pickle
    with pytest.raises(InputError, match="damaged"):
        run_prediction(run_step, tmp_path, tmp_path)


def test_training_steps_import_neither_scikit_learn_nor_scipy_stats():
    modules = ", ".join(
        f"boldgraph.steps.classification.{step}"
        for step in ("features", "cross_validate", "permute", "store_model", "predict")
    )
    code = (
        f"import sys, numpy, {modules}; from boldgraph.classify.evaluation.metrics import compute_auc; "
        "compute_auc(numpy.arange(2) > 0, numpy.ones(2)); "
        "print(sorted({'sklearn', 'scipy.stats'} & sys.modules.keys()))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_site_effect_is_not_significant_and_stops_permutations_early(tmp_path):
    simulated = simulate_series("static", 2, 10, 10, 120, 16, strength=0.8)
    labels = simulated.labels.copy()
    labels[[0, -1]] = 1, 0
    sites = list(map(str, simulated.labels))
    summary_json, _ = run_analysis(
        tmp_path, simulated.series, labels, sites, models=["tangent"], permutations=40
    )
    assert summary_json["auc"] > 0.75
    assert (summary_json["significant"], summary_json["significant_regions"]) == (False, [])
    assert summary_json["permutations"] == {
        "planned": 40,
        "run": 20,
        "stopped_early": True,
        "within_site": True,
    }
    assert "site" in summary_json["confounded"]
    assert summary_json["chance_auc"] > 0.75


@pytest.mark.parametrize(
    ("windows", "count"), [({"count": 1}, 1), ({"length": 100}, 1), ({"length": 30, "step": 1}, 32)]
)
def test_window_settings_support_unequal_scan_lengths(windows, count, simulated, tmp_path):
    series = [values[: 100 + index % 2 * 60] for index, values in enumerate(simulated.series[14:26])]
    summary_json, tables = run_analysis(
        tmp_path, series, simulated.labels[14:26], windows=windows, epochs=2, repeats=1
    )
    assert summary_json["windows"]["count"] == count
    assert (summary_json["dynamics"] is None) == (count == 1)
    assert summary_json["p_value"] is None
    assert tables["predictions"]["probability"].between(0, 1).all()


def test_gong2023_preset_runs_published_experiments(simulated, tmp_path):
    options = resolve_config({"preset": "gong2023"}).classification.model_dump() | {
        "epochs": 1,
        "repeats": 1,
        "permutations": 0,
    }
    _, tables = run_analysis(tmp_path, simulated.series[16:24, :40], simulated.labels[16:24], **options)
    assert set(tables["summary"]["model"]) > {
        "sarn_bfs_paper",
        "sarn_bfs",
        "sarn",
        "gat_bfs",
        "gat",
        "gcn",
        "dgi",
    }
    assert tables["windows"]["window"].unique().tolist() == [1, 2, 3, 4]


def test_invalid_studies_raise_before_training(simulated, tmp_path):
    table = write_cohort(tmp_path / "planned", simulated.series, simulated.labels)
    with pytest.raises(InputError, match="Too few subjects"):
        plan_tasks(table[18:])
    with pytest.raises(InputError, match="two sites"):
        plan_tasks(table, harmonise=True)
    series = [simulated.series[0, :12], *simulated.series[1:]]
    with pytest.raises(InputError, match="sub-00: 12 volumes are too few"):
        run_analysis(tmp_path / "short", series, simulated.labels)
