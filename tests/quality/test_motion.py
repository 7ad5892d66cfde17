import numpy as np
import pytest
from scipy import stats

from boldgraph.quality.motion import compute_motion_correlations, summarize_qc_fc


def simulate_runs(seed, strengths, decay_length=np.inf, regions=20):
    """Simulate one run per subject, with a shared signal that decays over `decay_length` region indices."""
    rng = np.random.default_rng(seed)
    mixing = np.exp(-np.abs(np.subtract.outer(range(regions), range(regions))) / decay_length)
    mixing /= np.linalg.norm(mixing, axis=0)
    return [
        [rng.normal(size=(100, regions)) + s * rng.normal(size=(100, regions)) @ mixing] for s in strengths
    ]


def test_qc_fc_ignores_missing_values():
    motion = np.random.default_rng(0).random(15)
    runs = simulate_runs(0, motion, regions=3)
    runs[4][0][:, 1], motion[7] = np.nan, np.nan
    correlations, freedom = compute_motion_correlations(runs, motion, [0] * 15)
    is_known = ~np.isin(np.arange(15), [4, 7])
    z = np.arctanh([np.corrcoef(run.T)[0, 1] for (run,) in runs])
    assert correlations[0] == pytest.approx(stats.pearsonr(z[is_known], motion[is_known]).statistic)
    assert freedom.tolist() == [11, 12, 11]


def test_qc_fc_averages_runs_and_is_scale_invariant():
    motion = np.random.default_rng(0).random(15)
    runs = [
        first + second
        for first, second in zip(simulate_runs(0, motion, 3, 2), simulate_runs(1, motion, 3, 2), strict=True)
    ]
    z = [np.mean([np.arctanh(np.corrcoef(run.T)[0, 1]) for run in subject_runs]) for subject_runs in runs]
    tiny = [[np.float32(1e-25 * run) for run in subject_runs] for subject_runs in runs]
    expected = stats.pearsonr(z, motion).statistic
    assert compute_motion_correlations(tiny, motion, [0] * 15)[0] == pytest.approx([expected], abs=1e-5)


def test_qc_fc_detects_distance_dependent_artefact():
    motion = np.linspace(0, 1.5, 60)
    summary = summarize_qc_fc(
        simulate_runs(1, motion, decay_length=3), motion, [0] * 60, np.outer(range(20), [1, 0, 0])
    )
    assert summary["significant_share"] > 0.3 and summary["distance_dependence"] < -0.5
    assert sum(summary["histogram"]["counts"]) == summary["edges"] == 190


def test_qc_fc_ignores_group_difference():
    groups = np.repeat([0, 1], 30)
    motion = groups + np.random.default_rng(2).random(60)
    summary = summarize_qc_fc(simulate_runs(2, groups * 0.4, regions=40), motion, groups.tolist())
    assert summary["significant_share"] == pytest.approx(0.05, abs=0.03)
    assert summary["median_absolute_r"] == pytest.approx(summary["chance_median_absolute_r"], abs=0.015)


@pytest.mark.parametrize("stratum", ["group", "site"])
def test_qc_fc_is_stratified_by_group_and_site(study, stratum):
    if stratum == "site":
        study.participants = study.participants.assign(
            site=["a"] * 6 + ["b"] * 6, group=["control", "case"] * 6
        )
    for number, (name, series) in enumerate(study.series.items()):
        case = number >= 6
        study.series[name] = series + case * study.rng.normal(0, 2, (80, 1))
        study.scan_metadata[name] = {"mean_fd": 0.05 + 0.2 * case + number % 3 / 100}
    assert study.run_steps().quality["connectivity_motion"]["significant_share"] < 0.3
