import numpy as np
import pandas as pd
import pytest
from nipype import Node, Workflow

from boldgraph.interfaces.signals import Denoise, TaskGLM
from boldgraph.io.tsv import read_table
from boldgraph.preprocess.regression.hrf import compute_stimulus_regressors


@pytest.fixture
def input_directory(tmp_path):
    rng = np.random.default_rng(0)
    onsets, motion = np.arange(20.0, 300, 60), rng.normal(0, 1e-3, (150, 6))
    motion[70:, 0] += 1
    response = compute_stimulus_regressors(onsets, np.full(5, 20.0), 150, 2.0)[:, 0]
    series = rng.normal(0, 0.1, (150, 2)) + np.outer(response, [3, 0]) + 40 * motion[:, 1:2]
    pd.DataFrame(series, columns=["active", "quiet"]).to_csv(tmp_path / "series.csv", index=False)
    pd.DataFrame({"onset": onsets, "duration": 20, "trial_type": "left hand"}).to_csv(
        tmp_path / "events.tsv", sep="\t", index=False
    )
    np.savetxt(tmp_path / "rp_run.txt", motion)
    return tmp_path


def test_interfaces_run_in_nipype_workflow(input_directory):
    denoise = Node(
        Denoise(strategy="scrub", band=[], confounds_file=input_directory / "rp_run.txt"), "denoise"
    )
    denoise.inputs.regions_file = input_directory / "series.csv"
    glm = Node(
        TaskGLM(events_file=input_directory / "events.tsv", contrasts="left hand", repetition_time=2), "glm"
    )
    workflow = Workflow("mine", base_dir=input_directory / "work")
    workflow.config["execution"]["remove_unnecessary_outputs"] = False
    workflow.connect(denoise, "denoised_file", glm, "regions_file")
    outputs = {node.name: node.result.outputs for node in workflow.run()}

    assert outputs["denoise"].degrees_of_freedom == 150 - 1 - 2 - 6
    assert outputs["glm"].facts["contrasts"] == ["left hand"]
    betas = read_table(outputs["glm"].betas_file).set_index("region")
    assert betas.loc["active", "t"] > 10 > 3 > abs(betas.loc["quiet", "t"])


def test_contrast_weights_reproduce_betas(input_directory):
    glm = TaskGLM(
        regions_file=input_directory / "series.csv",
        confounds_file=input_directory / "rp_run.txt",
        repetition_time=2,
    )
    outputs = glm.run(cwd=input_directory, events_file=input_directory / "events.tsv", censor=0.5).outputs
    weights, betas = (
        read_table(outputs.weights_file)["stimuli - rest"],
        read_table(outputs.betas_file)["beta"],
    )
    np.testing.assert_allclose(betas, [3, 0], atol=0.1)
    np.testing.assert_allclose(weights @ pd.read_csv(input_directory / "series.csv"), betas, rtol=1e-6)
    assert weights[70] == 0
