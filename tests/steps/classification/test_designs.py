"""The classifier under each kind of study design, from a study directory to its tables."""

import json

import numpy as np
import pandas as pd
import pytest

from boldgraph.config.loading import resolve_config
from boldgraph.errors import InputError
from boldgraph.execution.prediction import create_prediction_request
from boldgraph.execution.snakefile import load_task_graph
from boldgraph.io.tsv import read_table, write_table
from boldgraph.study.capabilities import describe_skipped_classification, list_analyses, validate_analyses
from boldgraph.study.classification import get_classified_factor
from boldgraph.study.discover import load_study
from tests.support import list_tasks, run_tasks

REGIONS = [f"Region{index}" for index in range(6)]
IDS = [f"sub-{index:02d}" for index in range(24)]
SETTINGS = {
    "repetition_time": 2,
    "windows": {"count": 1},
    "statistics": {"resamples": 199},
    "classification": {"models": ["tangent"], "repeats": 1, "permutations": 19, "epochs": 1},
}
PREPARATION_STEPS = ("describe", "ingest", "denoise", "cohort", "statistics")


def write_study(directory, participants, series, regions=REGIONS, **settings):
    root = directory / "study"
    (root / "timeseries").mkdir(parents=True)
    write_table(root / "participants.tsv", pd.DataFrame(participants))
    for name, values in series.items():
        write_table(root / f"timeseries/{name}.tsv", pd.DataFrame(values, columns=regions))
    return load_study(resolve_config(SETTINGS, settings, {"input": root}))


def draw_series(names, couplings=0.0, seed=0):
    series = np.random.default_rng(seed).normal(size=(len(names), 120, 6))
    series[..., 1] += series[..., 0] * np.reshape(couplings, (-1, 1))
    return dict(zip(names, series, strict=True))


def run_classifier(study):
    output = study.root.parent / "results"
    tasks = [task for task in list_tasks(study) if task.step in PREPARATION_STEPS]
    run_tasks(tasks + list_tasks(study, "classification"), output)
    published = output / "group/classification"
    tables = {file.stem: read_table(file) for file in published.glob("*.tsv")}
    return json.loads((published / "summary.json").read_text()), tables


@pytest.fixture(scope="module")
def paired_study(tmp_path_factory):
    """Ten subjects with saline and drug, and one with saline only."""
    directory = tmp_path_factory.mktemp("paired")
    names = [f"{subject}_ses-{session}" for subject in IDS[:11] for session in ("saline", "drug")][:-1]
    series = draw_series(names, np.arange(21) % 2)
    return directory, series, *run_classifier(write_study(directory, {"participant_id": IDS[:11]}, series))


def test_within_subject_factor_is_classified_scan_by_scan(paired_study):
    _, _, summary, tables = paired_study
    assert (summary["term"], summary["within_subject"], summary["units"]) == ("ses", True, 10)
    assert summary["sizes"] == {"saline": 10, "drug": 10}
    assert summary["significant"]
    assert summary["chance_auc"] == pytest.approx(0.5, abs=0.1)
    assert sorted(summary["significant_regions"]) == REGIONS[:2]
    assert any("sub-10" in note for note in summary["notes"])
    predictions = tables["predictions"]
    assert predictions["scan"].nunique() == 20
    assert (predictions.groupby("participant_id")["fold"].nunique() == 1).all()


def run_prediction(directory, model_directory, series, **settings):
    ids = sorted({name.partition("_")[0] for name in series})
    write_study(directory, {"participant_id": ids}, series, [name.upper() for name in REGIONS])
    request = create_prediction_request(
        model_directory, directory / "study", [settings], directory / "results"
    )
    run_tasks(load_task_graph(request).tasks.values(), directory / "results")
    return read_table(directory / "results/predictions.tsv")


def test_predict_labels_each_scan_and_notes_unsuitable_data(paired_study, tmp_path):
    directory, training_series, _, _ = paired_study
    series = draw_series(["sub-00_ses-a", "sub-00_ses-b", "sub-01_ses-a", "sub-02_ses-a"], [0, 1, 0, 0], 1)
    series["sub-01_ses-a"] = training_series["sub-03_ses-drug"]
    series["sub-02_ses-a"][:, 2:] = 0
    predictions = run_prediction(tmp_path, directory / "results", series)
    assert predictions["scan"].tolist() == list(series)
    assert predictions["predicted_group"].fillna("").tolist() == ["saline", "drug", "drug", ""]
    assert predictions["note"].dropna().to_dict() == {
        2: "The model was trained on this data, so the prediction is no test of it.",
        3: "No prediction: 4 of the model's 6 regions are missing.",
    }


def test_predict_notes_another_repetition_time(paired_study, tmp_path):
    series = draw_series(IDS[:1], seed=1)
    predictions = run_prediction(tmp_path, paired_study[0] / "results", series, repetition_time=0.72)
    assert predictions["note"].tolist() == ["The repetition time is 0.72 s; the study's was 2 s."]


@pytest.mark.parametrize(("column", "subject_count"), [("animal", 4), ("litter", 12)])
def test_folds_keep_animals_and_litters_together(column, subject_count, tmp_path):
    units = np.arange(24) // 3
    participants = pd.DataFrame(
        {"participant_id": IDS, column: units, "group": np.where(units % 2, "case", "control")}
    )
    summary, tables = run_classifier(write_study(tmp_path, participants, draw_series(IDS)))
    assert (summary["units"], summary["within_subject"]) == (8, False)
    assert summary["sizes"] == {"control": subject_count, "case": subject_count}
    predictions = tables["predictions"].merge(participants, on="participant_id")
    assert predictions.groupby(column)["fold"].nunique().tolist() == [1] * 8


def test_group_equal_to_site_gets_no_p_value(tmp_path):
    participants = {"participant_id": IDS[:12], "group": ["control", "case"] * 6, "site": ["a", "b"] * 6}
    summary, tables = run_classifier(write_study(tmp_path, participants, draw_series(IDS[:12], [0, 1] * 6)))
    assert summary["auc"] > 0.9
    assert summary["status"] == "not testable"
    assert (summary["p_value"], summary["significant"], summary["chance_auc"]) == (None, None, None)
    assert not summary["permutations"]["stopped_early"]
    assert tables["biomarkers"]["p_corrected"].isna().all()
    assert sorted(tables["biomarkers"]["region"][:2]) == REGIONS[:2]


@pytest.mark.parametrize(
    ("groups", "formula", "factor", "reason"),
    [
        ("ab", "diet * group", "group", None),
        ("abc", "group * diet", "diet", None),
        ("abc", None, None, "groups.compare"),
        ("ab", "age", None, "term of two levels"),
        ("aaaaaaab", None, "group", "Too few subjects"),
    ],
)
def test_classifier_takes_a_two_level_factor_or_is_skipped(groups, formula, factor, reason, tmp_path):
    participants = {
        "participant_id": IDS,
        "group": np.resize(list(groups.replace("a", "0")), 24),
        "diet": np.repeat(["fat", "lean"], 12),
        "age": np.arange(24),
    }
    settings = {"design": {"formula": formula}, "groups": {"control": "0"}}
    study = write_study(tmp_path, participants, draw_series(IDS), **settings)
    validate_analyses(study)
    assert get_classified_factor(study) == factor
    assert "statistics" in list_analyses(study)
    assert ("classification" in list_analyses(study)) == (reason is None)
    assert [reason in note for note in describe_skipped_classification(study)] == [True] * bool(reason)
    if reason:
        with pytest.raises(InputError, match=reason):
            validate_analyses(load_study(resolve_config(study.config, {"analyses": ["classification"]})))
