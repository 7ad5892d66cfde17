"""The permutation tests: false-positive rates under the null hypothesis, and power for single edges."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from boldgraph.dag.inference import permutation
from boldgraph.dag.inference.analysis import DagAnalysis, fit_pooled_graph
from boldgraph.dag.inference.effects import InteractionFeature, estimate_edge_effects
from boldgraph.dag.inference.tables import DagResults
from boldgraph.dag.model import DagSettings
from boldgraph.dag.observations import DagDesign, build_beta_observations
from boldgraph.dag.priors import Priors
from boldgraph.simulate.networks import simulate_networks
from boldgraph.stats.design import build_design
from boldgraph.stats.exceedances import compute_fdr


def run_analysis(groups, permutations, subsamples=0):
    sizes, d = np.array([len(rows) for rows in groups]), groups[0].shape[1]
    rows = build_beta_observations(
        np.vstack(groups), DagDesign.from_labels(np.repeat([0, 1], sizes))
    ).rescale_regions(by_region=True)
    settings, priors = DagSettings(sweeps=5), Priors.create_empty(d)
    analysis = DagAnalysis(rows, settings, priors, fit_pooled_graph(rows, settings, priors, 0), 0)
    no_edges, draws = priors.required, analysis.fit_permutations(range(permutations))
    design = build_design(pd.DataFrame({"group": rows.labels}))
    feature = InteractionFeature.from_betas(np.vstack(groups), analysis.pooled_edges, rows.transform, design)
    return DagResults(
        np.array(["a", "b"]),
        np.arange(d),
        sizes,
        analysis.pooled_edges,
        no_edges,
        no_edges,
        analysis.fit_observed(),
        analysis.fit_subsamples(range(subsamples)),
        draws,
        "group",
        estimate_edge_effects(feature, design, permutations, 0),
    )


def test_fdr_matches_benjamini_hochberg_for_exchangeable_tests():
    statistics = np.random.default_rng(0).chisquare(1, (4000, 50))
    statistics[0, :8] += np.linspace(3, 9, 8)
    expected = stats.false_discovery_control(stats.chi2.sf(statistics[0], 1))
    np.testing.assert_allclose(compute_fdr(statistics[0], statistics[1:]), expected, atol=0.02)


def test_single_effect_among_hundreds_survives_correction():
    statistics = np.random.default_rng(0).chisquare(1, (1001, 400))
    statistics[0, 7] = 30.0
    assert np.flatnonzero(compute_fdr(statistics[0], statistics[1:]) <= 0.05).tolist() == [7]
    assert permutation.compute_uncorrected_p_values(statistics)[7] == 1 / 1001
    assert permutation.compute_fwer_p_values(statistics[0], statistics.max(axis=1))[7] == 1 / 1001


def test_group_contrast_ignores_constant_group_bias():
    values, sizes = np.random.default_rng(0).standard_normal((100, 2, 5)), np.array([116, 92])
    biased = values + np.array([0.0, 30.0])[:, None]
    np.testing.assert_allclose(
        permutation.compute_group_contrast(biased, sizes), permutation.compute_group_contrast(values, sizes)
    )


def test_false_positive_rate_is_controlled_under_null():
    studies = [
        run_analysis(simulate_networks("none", seed, (116, 92), 13, edges="weak").rows, 39)
        for seed in range(40)
    ]
    assert sum(len(study.build_characteristic_edge_table()) > 0 for study in studies) <= 4
    assert sum((study.build_measure_table().p_corrected <= 0.05).any() for study in studies) <= 4
    assert sum((study.build_hub_table().p_corrected <= 0.05).any() for study in studies) <= 4


def simulate_groups(weights):
    d = weights.shape[1]
    return list(np.random.default_rng(0).standard_normal((2, 150, d)) @ np.linalg.inv(np.eye(d) - weights))


def test_presence_test_detects_edge_that_cancels_when_pooled():
    weights = np.zeros((2, 6, 6))
    weights[:, 0, 1], weights[:, 2, 3] = (0.7, -0.7), 0.7
    difference = run_analysis(simulate_groups(weights), 249).build_difference_table().iloc[0]
    assert ({difference.source, difference.target}, difference.test) == ({0, 1}, "presence")
    assert difference.p_corrected == pytest.approx(10 / 250)
    assert difference.weight_a > 0.4 and difference.weight_b < -0.4


def test_direction_test_detects_reversed_edge():
    weights = np.zeros((2, 6, 6))
    weights[:, [0, 4], 1] = weights[:, [3, 5], 2] = weights[0, 1, 2] = weights[1, 2, 1] = 0.9
    differences = (
        run_analysis(simulate_groups(weights), 249)
        .build_difference_table()
        .query("test == 'direction' and p_corrected <= 0.05")
    )
    assert {*differences.source, *differences.target} == {1, 2}


def test_density_and_degree_tests_detect_removed_hub():
    weights = np.zeros((2, 14, 14))
    weights[0, 0, 1:11] = 0.7
    results = run_analysis(simulate_groups(weights), 99)
    assert (results.build_measure_table().query("measure == 'density'").p_corrected <= 0.05).all()
    hubs = results.build_hub_table().query("kind == 'sum' and hub and group == 'a'")
    assert hubs.region.tolist() == [0] and hubs.p_value.item() <= 0.05


def test_subsamples_give_compelled_edge_counts_and_measure_intervals():
    weights = np.zeros((2, 16, 16))
    weights[:, [0, 1, 3], [2, 2, 4]] = 0.8  # a collider, and an undirected edge
    weights[:, range(5, 15), range(6, 16)] = 0.22  # detected less often in subsamples
    results = run_analysis(simulate_groups(weights), 0, subsamples=21)
    compelled, adjacent = (
        results.subsamples[key][:, [0, 1, 3, 4], [2, 2, 4, 3]] for key in ("compelled", "joined")
    )
    assert (adjacent == 21).all() and (compelled[:, :2] >= 17).all() and (compelled[:, 2:] <= 4).all()
    density, samples = (
        results.build_measure_table().query("measure == 'density'"),
        results.subsamples["directed_measures"],
    )
    low, median, high = np.percentile(samples[:, :, 0], [2.5, 50, 97.5], axis=0)
    assert (median != density.value).any()
    np.testing.assert_allclose(
        [density.low, density.high], [density.value + low - median, density.value + high - median]
    )
