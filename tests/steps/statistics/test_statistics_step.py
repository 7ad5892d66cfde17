"""The rule `statistics`, from a study directory to its tables."""

import json

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from boldgraph import GroupComparison
from boldgraph.cohort import SeriesCohort
from boldgraph.config.loading import resolve_config
from boldgraph.io.tsv import read_table, write_table
from boldgraph.study.discover import load_study
from tests.support import list_tasks, run_tasks

REGIONS = [f"7Networks_LH_{network}_{number}" for network in ("Vis", "Default") for number in (1, 2, 3)]
PARTICIPANTS = pd.DataFrame(
    {"participant_id": [f"sub-{index:02d}" for index in range(14)], "group": ["control", "drug"] * 7}
)


def run_statistics(root, **settings):
    defaults = {"analyses": ["statistics"], "statistics": {"resamples": 199}, "input": root}
    tasks = list_tasks(load_study(resolve_config(defaults, settings)))
    output = root.parent / "results"
    steps = ("atlas", "contrast", "ingest", "ingest_matrix", "denoise", "cohort", "statistics")
    run_tasks([task for task in tasks if task.step in steps], output)
    return output


def test_tables_equal_those_of_group_comparison(tmp_path):
    root, rng = tmp_path / "study", np.random.default_rng(0)
    (root / "timeseries").mkdir(parents=True)
    participants = PARTICIPANTS.assign(age=rng.integers(20, 60, 14))
    write_table(root / "participants.tsv", participants)
    for name, group in PARTICIPANTS.to_numpy():
        series = rng.normal(size=(80 if group == "drug" else 60, 6))
        series[:, 1] += series[:, 0] * (group == "drug")
        write_table(root / f"timeseries/{name}.tsv", pd.DataFrame(series, columns=REGIONS))
    output = run_statistics(root, seed=3, design={"covariates": ["age"]})

    runs = SeriesCohort.load(output / "work/cohort/series.npz").runs
    expected = GroupComparison("group", ["age"], 199, 3, networks=["Vis"] * 3 + ["Default"] * 3).fit(
        [pd.DataFrame(run, columns=REGIONS) for (run,) in runs], participants
    )
    for name in ("omnibus", "regions", "edges", "components", "networks", "measures"):
        write_table(tmp_path / "expected.tsv", getattr(expected, f"{name}_"))
        actual = read_table(output / f"group/statistics/{name}.tsv")
        pd.testing.assert_frame_equal(actual, read_table(tmp_path / "expected.tsv"), rtol=1e-4)
    assert expected.edges_.query("p_fwer < 0.05")[["source", "target"]].to_numpy().tolist() == [REGIONS[:2]]
    summary = json.loads((output / "group/statistics/summary.json").read_text())
    assert summary["features"] == ["connectivity", "dynamic_connectivity"]
    assert "first 60 volumes" in summary["notes"][0]
    assert list(read_table(output / "group/statistics/design.tsv"))[:2] == ["scan", "participant_id"]


def test_table_of_betas_is_tested_as_activation(tmp_path):
    betas = pd.DataFrame(np.random.default_rng(0).normal(size=(14, 6)), columns=REGIONS)
    betas.iloc[1::2, 2] += 6
    write_table(tmp_path / "betas.tsv", PARTICIPANTS.join(betas))
    regions = read_table(run_statistics(tmp_path / "betas.tsv") / "group/statistics/regions.tsv")
    assert set(regions["feature"]) == {"activation"}
    assert regions.query("p_fwer < 0.05")["region"].tolist() == [REGIONS[2]]
    assert regions["estimate"][2] == pytest.approx(betas.iloc[1::2, 2].mean() - betas.iloc[::2, 2].mean())


def test_contrast_images_are_compared_within_subjects(tmp_path):
    root, rng = tmp_path / "study", np.random.default_rng(0)
    (root / "contrasts").mkdir(parents=True)
    write_table(root / "participants.tsv", PARTICIPANTS)
    atlas, affine = np.arange(64, dtype=np.int16).reshape(4, 4, 4) // 16 + 1, np.diag([40, 40, 40, 1])
    nib.save(nib.Nifti1Image(atlas, affine), tmp_path / "atlas.nii")
    betas = rng.normal(size=(14, 2, 4)) + np.outer([0, 1], [0, 5, 0, 0])
    for subject, session in np.ndindex(14, 2):
        path = root / f"contrasts/sub-{subject:02d}_ses-{session + 1}.nii"
        nib.save(nib.Nifti1Image(betas[subject, session][atlas - 1], affine), path)
    output = run_statistics(root, atlas={"image": tmp_path / "atlas.nii"})
    regions = read_table(output / "group/statistics/regions.tsv").query("term == 'ses'")
    np.testing.assert_allclose(regions["estimate"], np.diff(betas, axis=1).mean(axis=0)[0], atol=1e-4)
    assert (regions["p_fwer"] < 0.05).tolist() == [False, True, False, False]


def test_matrices_are_tested_as_given_and_projected_for_the_other_analyses(tmp_path):
    root, rng = tmp_path / "study", np.random.default_rng(0)
    (root / "connectivity").mkdir(parents=True)
    write_table(root / "participants.tsv", PARTICIPANTS)
    matrices = [pd.DataFrame(rng.normal(size=(40, 6)), columns=REGIONS).corr() for _ in range(14)]
    matrices[0].iloc[:3, :3] = [[1, 0.9, 0.9], [0.9, 1, -0.5], [0.9, -0.5, 1]]
    matrices[1].iloc[5] = matrices[1].iloc[:, 5] = np.nan
    for index, matrix in enumerate(matrices):
        with np.errstate(divide="ignore"):
            fisher_z = np.arctanh(matrix.iloc[:5, :5].iloc[::-1, ::-1] if index == 1 else matrix)
        fisher_z.to_csv(root / f"connectivity/sub-{index:02d}.csv")
    output = run_statistics(root, quality={"max_missing_regions": 0.2})

    expected = GroupComparison(resample_count=199).fit(matrices, PARTICIPANTS).edges_
    columns = ["estimate", "p_fwer", "subject_count"]
    actual = read_table(output / "group/statistics/edges.tsv")
    np.testing.assert_allclose(actual[columns], expected[columns].astype(float), atol=1e-5)
    cohort = SeriesCohort.load(output / "work/cohort/series.npz")
    assert cohort.is_surrogate
    np.testing.assert_allclose(np.corrcoef(cohort.runs[2][0].T), matrices[2], atol=1e-5)
    assert np.linalg.eigvalsh(np.corrcoef(cohort.runs[0][0].T)).min() > 0
    summary = json.loads((output / "group/quality.json").read_text())["matrices"]
    assert summary == {"fisher_z": 14, "projected": 1, "nominal_observations": 200}
    assert "length" not in read_table(output / "group/participants.tsv")


def test_copied_matrix_is_excluded(tmp_path):
    root = tmp_path / "study"
    (root / "connectivity").mkdir(parents=True)
    write_table(root / "participants.tsv", PARTICIPANTS)
    for index in range(14):
        series = np.random.default_rng(index % 12).normal(size=(8, 40))
        np.savetxt(root / f"connectivity/sub-{index:02d}.txt", np.corrcoef(series), f"%.{5 + index // 12}f")
    participants = read_table(run_statistics(root) / "group/participants.tsv")
    assert participants.query("not included")["participant_id"].tolist() == ["sub-12", "sub-13"]
