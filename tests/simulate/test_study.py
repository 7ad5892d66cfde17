import json
from pathlib import Path

import numpy as np
import pytest

from boldgraph.errors import InputError
from boldgraph.io.tsv import read_table
from boldgraph.simulate.study import GROUND_TRUTH_PATH, SimulationSpec, write_study


def test_ground_truth_edges_match_betas_table(tmp_path):
    table = read_table(
        write_study(
            tmp_path / "study", SimulationSpec.from_options("betas", controls=900, cases=800, regions=12)
        )
    )
    truth = json.loads((tmp_path / "study" / GROUND_TRUTH_PATH).read_text())
    assert table.group.value_counts().to_dict() == {"control": 900, "case": 800}
    for source, target in truth["changed_edges"]:
        parents = list({i for edges in truth["edges"].values() for i, j in edges if j == target})
        for group, rows in table.groupby("group"):
            weight = np.linalg.lstsq(rows[parents], rows[target])[0][parents.index(source)]
            assert (abs(weight) > 0.4) == ([source, target] in truth["edges"][group])


def test_write_study_preserves_current_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_study(tmp_path, SimulationSpec.from_options("betas", regions=8))
    assert Path("betas.tsv").is_file() and Path(GROUND_TRUTH_PATH).is_file()
    with pytest.raises(InputError, match="not empty"):
        write_study(tmp_path, SimulationSpec.from_options("betas", regions=8))


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("timeseries", {"template": Path("a"), "atlas": Path("b")}, "--kind raw"),
        ("raw", {"labels": Path("a")}, "both --template and --atlas"),
        ("raw", {"species": "rat"}, "both --template and --atlas"),
        ("betas", {"effect": "dynamic"}, "no time course"),
    ],
)
def test_incompatible_options_raise_input_error(kind, options, message):
    with pytest.raises(InputError, match=message):
        SimulationSpec.from_options(kind, **options)
