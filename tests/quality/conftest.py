"""Fixtures that write small studies and run the planned steps in-process, up to the cohort step."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from boldgraph.cohort import BetaCohort, SeriesCohort
from boldgraph.config.loading import resolve_config
from boldgraph.io.tsv import read_table
from boldgraph.study.discover import load_study
from tests.support import list_tasks, run_tasks

STEPS = ("atlas", "ingest", "denoise", "glm", "contrast", "cohort")


@dataclass
class CohortOutputs:
    root: Path

    def read_table(self, name, index=None):
        table = read_table(self.root / name)
        return table.set_index(index or table.columns[0])

    @property
    def excluded(self):
        return self.read_table("group/participants.tsv").query("not included")["reason"].to_dict()

    @property
    def quality(self):
        return json.loads((self.root / "group/quality.json").read_text())

    @property
    def series(self):
        return SeriesCohort.load(self.root / "work/cohort/series.npz")

    @property
    def betas(self):
        return BetaCohort.load(self.root / "work/cohort/betas.npz")

    @property
    def analysis_input_bytes(self):
        return {file.name: file.read_bytes() for file in (self.root / "work/cohort").iterdir()}


@dataclass
class StudyBuilder:
    """Twelve subjects of noise in ten regions; sub-01 to sub-06 are controls. Modify, then `run_steps`."""

    tmp_path_factory: pytest.TempPathFactory
    series: dict = field(default_factory=dict)
    files: dict = field(default_factory=dict)  # other tables or writers, by their path in the study
    scan_metadata: dict = field(default_factory=dict)  # by scan, as if the image steps had measured them
    cohort_settings: dict = field(default_factory=dict)

    def __post_init__(self):
        self.rng = np.random.default_rng(0)
        ids = [f"sub-{number:02}" for number in range(1, 13)]
        self.participants = pd.DataFrame({"participant_id": ids, "group": ["control"] * 6 + ["case"] * 6})
        self.series = {name: self.sample_noise() for name in ids}

    def sample_noise(self, volumes=80):
        return pd.DataFrame(self.rng.normal(100, 1, (volumes, 10)).round(4), columns=list("ABCDEFGHIJ"))

    def run_steps(self, source="", **config):
        root = self.tmp_path_factory.mktemp("study")
        files = {f"timeseries/{name}.tsv": table for name, table in self.series.items()}
        for name, content in (files | {"participants.tsv": self.participants} | self.files).items():
            (root / name).parent.mkdir(exist_ok=True)
            if callable(content):
                content(root / name)
            elif content is not None:
                content.to_csv(root / name, sep="\t", index=False, na_rep="n/a")
        return self.run_steps_on(root / source, **config)

    def run_steps_on(self, source, **config):
        study = load_study(resolve_config({"input": str(source)} | config))
        output = self.tmp_path_factory.mktemp("output")
        for task in list_tasks(study):
            if task.step in STEPS:
                settings = task.settings | (self.cohort_settings if task.step == "cohort" else {})
                run_tasks([replace(task, settings=settings)], output)
                if task.name in self.scan_metadata:
                    file = output / task.outputs["facts"]
                    file.write_text(json.dumps(json.loads(file.read_text()) | self.scan_metadata[task.name]))
        return CohortOutputs(output)


@pytest.fixture
def study(tmp_path_factory):
    return StudyBuilder(tmp_path_factory)
