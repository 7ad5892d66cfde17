"""An output directory that a release wrote opens in this version."""

import io
import sys
import tarfile

import pandas as pd
import pytest

from tests.workflow.conftest import Workspace


@pytest.fixture
def released(test_data_directory, tmp_path):
    with tarfile.open(test_data_directory.parent / "releases/d1a19cb/study.tar.gz") as archive:
        archive.extractall(tmp_path)
    workspace = Workspace(tmp_path)
    workspace.study, workspace.output = tmp_path / "study", tmp_path / "output"
    return workspace


def test_released_output_audits_until_relabelled(released):
    assert "The audit passed" in released.run_audit("--input", released.study)
    released.edit_participants(lambda rows: [row.replace("sub-12\tcase", "sub-12\tcontrol") for row in rows])
    assert "`participants` changed" in released.run_audit("--input", released.study, status=1)


def test_released_model_predicts_the_same_probabilities(released):
    stdout = released.run_command(
        [sys.executable, "-m", "boldgraph", "predict", released.output, released.study]
    )
    table = "\n".join(line for line in stdout.splitlines() if "\t" in line)
    columns = ["participant_id", "probability", "predicted_group"]
    predicted, expected = (
        pd.read_csv(source, sep="\t")[columns]
        for source in (io.StringIO(table), released.root / "predictions.tsv")
    )
    pd.testing.assert_frame_equal(predicted, expected, atol=1e-6)


def test_released_output_reruns_from_its_config(released):
    def read_edges():  # `frequency` depends on how subsamples are drawn
        return pd.read_csv(released.output / "group/dag/edges.tsv", sep="\t").drop(columns="frequency")

    expected = read_edges()
    assert "Set aside" not in released.run_study("--config", released.output / "config.yaml")
    pd.testing.assert_frame_equal(read_edges(), expected)
    assert "Not checked" not in released.run_audit()
