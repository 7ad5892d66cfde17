"""The data before a fit: observations, the voxel screen, shared-signal removal and orientation by skew."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from boldgraph.dag.fit import fit_dags
from boldgraph.dag.model import DagSettings, Moments, compute_covariance
from boldgraph.dag.observations import (
    MAX_ROWS_PER_GROUP,
    DagDesign,
    build_beta_observations,
    build_contrast_observations,
    build_series_observations,
)
from boldgraph.dag.priors import Priors
from boldgraph.dag.resampling import EXCLUDED_LABEL, ResamplingScheme
from boldgraph.dag.shared_signal import estimate_shared_signal
from boldgraph.dag.skew import orient_edges_by_skew
from boldgraph.simulate.networks import simulate_network_series, simulate_networks

make_rng = np.random.default_rng


def build_dag_design(labels, covariates, strata):
    return DagDesign(labels, covariates, ResamplingScheme.from_strata(strata))


def test_beta_observations_remove_group_means_and_confounded_covariate():
    labels = np.repeat([0, 1], [300, 200])
    age, noise = labels + make_rng(0).standard_normal(500), make_rng(1).standard_normal((500, 3))
    betas = noise + 5 * labels[:, None] + 3 * age[:, None]
    betas[7, 1] = np.nan
    observations = build_beta_observations(betas, build_dag_design(labels, age[:, None], np.zeros(500, int)))
    for labelling in (labels, observations.permute_labels(make_rng(0))):
        np.testing.assert_allclose(
            observations.compute_moments(labelling).covariance, [np.eye(3)] * 2, atol=0.25
        )


def test_subjects_are_permuted_within_site_and_subsampled_within_group():
    labels, sites = make_rng(0).integers(2, size=50), make_rng(1).integers(3, size=50)
    observations = build_beta_observations(
        np.zeros((50, 2)), build_dag_design(labels, np.empty((50, 0)), sites)
    )
    permuted, subsampled = (
        observations.permute_labels(make_rng(0)),
        observations.subsample_labels(make_rng(0)),
    )
    assert (permuted != labels).any()
    np.testing.assert_array_equal(np.bincount(sites, permuted), np.bincount(sites, labels))
    kept = subsampled != EXCLUDED_LABEL
    np.testing.assert_array_equal(subsampled[kept], labels[kept])
    np.testing.assert_array_equal(np.bincount(labels[kept]), np.bincount(labels) * 4 // 5)


def test_series_observations_weight_subjects_equally():
    runs = [make_rng(n).standard_normal((30 + 10 * n, 3)) * 10**n + n for n in range(4)]
    expected = np.array([np.corrcoef(run.T) for run in runs])
    runs[3][:, 2] = np.nan
    expected[3, 2], expected[3, :, 2] = expected[:3, 2].mean(axis=0), expected[:3, 2].mean(axis=0)
    observations = build_series_observations(
        [[run] for run in runs], DagDesign.from_labels(np.array([0, 0, 1, 1]))
    )
    np.testing.assert_allclose(
        observations.compute_moments(observations.labels).covariance,
        expected.reshape(2, 2, 3, 3).mean(axis=1),
        atol=1e-6,
    )


def test_series_observations_remove_site_effect():
    sites = np.arange(40) % 2
    runs = [
        [make_rng(n).standard_normal((200, 2)) + sites[n] * make_rng(99 + n).standard_normal((200, 1))]
        for n in range(40)
    ]
    observations = build_series_observations(
        runs, build_dag_design(np.arange(40) // 20, np.eye(2)[sites], sites)
    )
    assert observations.compute_moments(sites).covariance[:, 0, 1] == pytest.approx(0.25, abs=0.03)


def test_effective_row_count_follows_bartlett_formula_up_to_limit():
    study = simulate_network_series("none", 0, (3, 3), 60, 120, autocorrelation=0.8)
    observations = build_series_observations(study.series[:, None], DagDesign.from_labels(study.labels))
    assert observations.rows_per_subject == pytest.approx(120 * (1 - 0.64) / (1 + 0.64), rel=0.2)
    study = simulate_network_series("none", 0, (30, 10), 10)
    observations = build_series_observations(study.series[:, None], DagDesign.from_labels(study.labels))
    np.testing.assert_allclose(
        observations.compute_moments(observations.labels).row_counts,
        np.array([1.5, 0.5]) * MAX_ROWS_PER_GROUP,
    )


@pytest.mark.parametrize("groups", [2, 3])
def test_voxel_screen_is_repeated_for_every_labelling(groups):
    labels, regions = np.arange(30) % groups, make_rng(0).integers(12, size=200)
    voxels = 100 + make_rng(1).standard_normal((30, 200))
    observations = build_contrast_observations(
        voxels, regions, np.zeros((30, 12)), DagDesign.from_labels(labels), 0.05
    )
    for labelling in (
        labels,
        observations.permute_labels(make_rng(0)),
        observations.subsample_labels(make_rng(0)),
    ):
        kept = stats.f_oneway(*(voxels[labelling == k] for k in range(groups))).pvalue < 0.05
        emptied = [r for r in range(12) if not kept[regions == r].any()]
        assert (
            0 < len(emptied) < 12 and observations.screen.find_emptied_regions(labelling).tolist() == emptied
        )
        means = np.column_stack(
            [voxels[:, (regions == r) & (kept | (r in emptied))].mean(axis=1) for r in range(12)]
        )
        unscreened = np.column_stack([voxels[:, regions == r].mean(axis=1) for r in range(12)])
        means -= np.array([unscreened[labels == k].mean(axis=0) for k in range(groups)])[labels]
        expected = [compute_covariance(means[labelling == k]) for k in range(groups)]
        np.testing.assert_allclose(observations.compute_moments(labelling).covariance, expected, atol=1e-5)


def test_voxel_screen_ignores_held_out_subjects():
    labels, voxels = np.arange(30) % 2, 100 + make_rng(1).standard_normal((30, 200))
    observations = build_contrast_observations(
        voxels, np.arange(200) % 4, np.zeros((30, 4)), DagDesign.from_labels(labels), 0.05
    )
    training_labels = observations.subsample_labels(make_rng(0))
    screened = replace(
        observations,
        values=observations.values + observations.screen.compute_mean_shift(training_labels),
        screen=None,
    )
    np.testing.assert_allclose(
        observations.compute_held_out_moments(training_labels, labels).covariance,
        screened.compute_held_out_moments(training_labels, labels).covariance,
    )


def compute_skeleton_f1(covariance, truth):
    estimated = (
        fit_dags(Moments(covariance, np.full(2, 100.0)), DagSettings(), None, make_rng(0)).weights != 0
    )
    estimated, truth = estimated | estimated.mT, (truth != 0) | (truth != 0).mT
    return 2 * (estimated & truth).sum() / (estimated.sum() + truth.sum())


@pytest.mark.parametrize(("signals", "hubs"), [(1, False), (1, True), (4, False)])
def test_shared_signal_removal_improves_skeleton_f1(signals, hubs):
    networks = simulate_networks("directed", 50, (100, 100), 48, hubs=hubs, shared_signals=signals)
    observations = build_beta_observations(
        np.vstack(networks.rows), DagDesign.from_labels(np.arange(200) // 100)
    )
    shared, covariance = (
        estimate_shared_signal(observations.compute_pooled_moments(), None, make_rng(0)),
        observations.compute_moments(observations.labels).covariance,
    )
    assert shared.component_count >= 1
    assert (
        compute_skeleton_f1(shared.transform(covariance), networks.weights)
        > compute_skeleton_f1(covariance, networks.weights) + 0.15
    )


@pytest.mark.parametrize("graph", ["signed", "positive", "star"])
@pytest.mark.parametrize("seed", [50, 51, 52])
def test_shared_signal_removal_preserves_hubs(graph, seed):
    weights = simulate_networks("none", seed, (1,), 48, hubs=True).weights[0]
    weights = {
        "signed": weights,
        "positive": np.abs(weights),
        "star": np.outer(np.arange(48) == 0, np.arange(48) > 0),
    }
    values = make_rng(seed).standard_normal((200, 48)) @ np.linalg.inv(np.eye(48) - weights[graph])
    pooled = Moments(compute_covariance(values)[None], np.array([200.0]))
    shared = estimate_shared_signal(pooled, None, make_rng(0))
    assert shared.component_count == 0
    np.testing.assert_allclose(shared.transform(pooled.covariance), pooled.covariance, atol=1e-9)


@pytest.mark.parametrize("signs", [(1, 1, 1), (-1, -1, -1), (-1, 1, 1)])
def test_skew_orients_chain(signs):
    chain, adjacent = np.diag([0.6, 0.6], -1), np.eye(3, k=1, dtype=bool)
    mixing = np.linalg.inv(np.eye(3) - chain) * signs
    skewed, gaussian = make_rng(0).exponential(size=(20, 300, 3)), make_rng(0).standard_normal((20, 300, 3))
    np.testing.assert_array_equal(
        orient_edges_by_skew((skewed - 1) @ mixing, adjacent, Priors.create_empty(3)), chain != 0
    )
    assert not orient_edges_by_skew(gaussian @ mixing, adjacent, Priors.create_empty(3)).any()
    known = Priors.from_rows([(0, 1, "direction")], range(3))
    assert np.argwhere(orient_edges_by_skew((skewed - 1) @ mixing, adjacent, known)).tolist() == [[2, 1]]


def test_skew_orients_no_edge_of_gaussian_series():
    series = make_rng(0).standard_normal((20, 100, 30)) + make_rng(1).standard_normal((20, 100, 1))
    assert not orient_edges_by_skew(
        series, np.triu(np.ones((30, 30), bool), 1), Priors.create_empty(30)
    ).any()


def test_skew_leaves_edge_of_oppositely_skewed_cause_undirected():
    mixing = np.linalg.inv(np.eye(3) - np.diag([0.6, 0.6], -1)) * (1, -1, 1)
    series = (make_rng(0).exponential(size=(20, 300, 3)) - 1) @ mixing
    assert np.argwhere(
        orient_edges_by_skew(series, np.eye(3, k=1, dtype=bool), Priors.create_empty(3))
    ).tolist() == [[2, 1]]


def test_each_covariate_removes_one_degree_of_freedom():
    labels, values = np.arange(40) % 2, make_rng(0).standard_normal((40, 5))
    observations = build_beta_observations(
        values[:, :2], build_dag_design(labels, values[:, [2, 3, 4, 4]], np.zeros(40, int))
    )
    assert observations.compute_moments(labels).row_counts.sum() == pytest.approx(37)
