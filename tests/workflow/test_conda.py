"""A study runs in the rules' conda environments."""

import json
import shutil

import pandas as pd
import pytest

from boldgraph.io.tsv import read_table

pytestmark = pytest.mark.skipif(not shutil.which("conda"), reason="needs conda on PATH")


def test_study_runs_in_conda_environments(workspace, completed_workspace):
    shutil.rmtree(workspace.output)
    workspace.run_study("--conda")
    for table in ("group/dag/edges.tsv", "group/classification/biomarkers.tsv"):
        actual, expected = (read_table(each.output / table) for each in (workspace, completed_workspace))
        pd.testing.assert_frame_equal(actual, expected, rtol=1e-3, atol=1e-3)
    torch_versions = [
        json.loads(each.read_records()["store_model/study"])["versions"]["torch"]
        for each in (workspace, completed_workspace)
    ]
    assert torch_versions[0] != torch_versions[1]  # the job saw its environment, not the host's packages
    workspace.run_audit()
