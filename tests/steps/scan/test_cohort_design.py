"""The cohort step's observations and design, from a study directory."""

import json

import numpy as np
import pandas as pd
import pytest

from boldgraph.cohort import SeriesCohort
from boldgraph.config.loading import resolve_config
from boldgraph.io.tsv import read_table
from boldgraph.steps.context import TaskContext
from boldgraph.steps.design import load_design
from boldgraph.study.discover import load_study
from tests.support import list_tasks, run_tasks


@pytest.fixture
def write_study(tmp_path):
    def write_study(names, columns):
        (tmp_path / "study/timeseries").mkdir(parents=True)
        for seed, name in enumerate(names):
            series = pd.DataFrame(np.random.default_rng(seed).normal(size=(30, 3)), columns=list("ABC"))
            series.to_csv(tmp_path / f"study/timeseries/{name}.tsv", sep="\t", index=False)
        pd.DataFrame(columns).to_csv(tmp_path / "study/participants.tsv", sep="\t", index=False)
        return tmp_path / "study"

    return write_study


@pytest.fixture
def run_cohort(tmp_path):
    def run_cohort(root, settings=None):
        study = load_study(resolve_config({"analyses": []}, settings or {}, {"input": root}))
        output = tmp_path / "results"
        run_tasks([t for t in list_tasks(study, "scan") if t.step != "connectivity"], output)
        return output

    return run_cohort


def read_design(output):
    cohort = output / "work/cohort"
    inputs = {"observations": cohort / "observations.tsv", "design": cohort / "design.json"}
    return load_design(TaskContext("test", None, inputs, {}, output))


def test_observations_follow_the_included_scans(write_study, run_cohort):
    ids = [f"sub-{index:02d}" for index in range(8)]
    root = write_study(
        [f"{name}_ses-{session}" for name in ids for session in ("01", "02")],
        {"participant_id": ids, "group": ["control", "case"] * 4, "age": range(20, 28), "initials": "AB"},
    )
    output = run_cohort(root, {"quality": {"exclude": {"sub-03_ses-01": "moved"}}})
    observations, design = read_design(output)

    series = SeriesCohort.load(output / "work/cohort/series.npz")
    subjects = [name for name, runs in zip(series.subjects, series.runs, strict=True) for _ in runs]
    assert observations["participant_id"].tolist() == subjects
    assert list(observations) == ["scan", "participant_id", "group", "ses", "age"]
    assert observations["age"].dtype.kind in "if"
    assert design.get_term("ses").levels == {"ses": ("01", "02")}
    assert (design.formula, design.subject_count, design.scan_count) == ("group * ses", 8, 15)
    assert json.loads((output / "group/quality.json").read_text())["design"] == design.to_dict()


def test_betas_table_with_an_animal_column(tmp_path, run_cohort):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(12, 4)), columns=["A", "B", "C", "score"])
    table = table.assign(participant_id=range(12), animal=np.repeat(list("uvwxyz"), 2))
    table.assign(treatment=["saline", "drug"] * 6).to_csv(tmp_path / "betas.tsv", sep="\t", index=False)
    output = run_cohort(tmp_path / "betas.tsv", {"design": {"covariates": ["score"]}})
    _, design = read_design(output)

    assert list(read_table(output / "group/betas.tsv")) == ["participant_id", "group", "A", "B", "C"]
    assert (design.subject_count, design.scan_count) == (6, 12)
    assert design.get_term("treatment").scope == "within"
    assert design.get_term("treatment").main.contrast == "drug - saline"
