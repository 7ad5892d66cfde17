"""The joint DAG under a study design: resampling, and the tests of the edges' weights."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

from boldgraph.dag.grouping import Grouping
from boldgraph.dag.inference.effects import (
    POOLED_FDR_COLUMN,
    InteractionFeature,
    WeightFeature,
    add_covariates,
    estimate_edge_effects,
)
from boldgraph.dag.resampling import EXCLUDED_LABEL
from boldgraph.stats.design import build_design

make_rng = np.random.default_rng
COLLIDER = np.array([[0, 0, 1], [0, 0, 1], [0, 0, 0]], bool)


def build_scheme(table, formula="group", factor="group"):
    grouping = Grouping.from_design(build_design(pd.DataFrame(table), formula), factor)
    return grouping.labels, grouping.build_dag_design({}).scheme


def draw_permutations(labels, scheme, count=200):
    return np.array([scheme.permute_labels(labels, make_rng(seed)) for seed in range(count)])


def simulate_collider(slopes, seed=0):
    """Return rows of COLLIDER in which region 0 has the weights `slopes`, and region 1 has 0.5."""
    values = make_rng(seed).standard_normal((len(slopes), 3))
    values[:, 2] += slopes * values[:, 0] + 0.5 * values[:, 1]
    return values


def estimate_beta_effects(betas, design):
    feature = InteractionFeature.from_betas(betas, COLLIDER, None, design)
    return estimate_edge_effects(feature, design, 199, 0)


def test_resampling_keeps_litters_whole():
    litters = np.repeat(np.arange(10), [2, 3, 4, 2, 5] * 2)
    labels, scheme = build_scheme({"group": litters // 5, "litter": litters})
    permutations = draw_permutations(labels, scheme, 20)
    subsampled, folds = (
        scheme.subsample_labels(labels, make_rng(0), 0.8),
        scheme.assign_folds(labels, make_rng(0), 5),
    )
    for values in (*permutations, subsampled, folds):
        assert (pd.Series(values).groupby(litters).nunique() == 1).all()
    assert len(np.unique(permutations, axis=0)) > 10
    assert len(set(litters[subsampled == EXCLUDED_LABEL])) == 2


def test_within_subject_factor_is_swapped_within_subjects_and_subsampled_in_pairs():
    table = {"participant_id": np.repeat(np.arange(10), 4), "drug": ["saline", "saline", "x", "x"] * 10}
    labels, scheme = build_scheme(table, "drug", "drug")
    assert labels.tolist() == [0, 1] * 10
    permutations = draw_permutations(labels, scheme)
    assert (permutations.reshape(-1, 10, 2).sum(axis=2) == 1).all()
    assert permutations.mean(axis=0) == pytest.approx(0.5, abs=0.15)
    is_excluded = scheme.subsample_labels(labels, make_rng(0), 0.8).reshape(10, 2) == EXCLUDED_LABEL
    assert sorted(is_excluded.sum(axis=1)) == [0] * 8 + [2] * 2


def test_resampling_preserves_group_sizes_at_each_site():
    sites = np.repeat([0, 1, 0, 1], [15, 5, 5, 15])
    labels, scheme = build_scheme({"group": np.arange(40) // 20, "site": sites})
    assert (draw_permutations(labels, scheme)[:, sites == 0].sum(axis=1) == 5).all()
    is_kept = scheme.subsample_labels(labels, make_rng(0), 0.8) != EXCLUDED_LABEL
    assert np.bincount((2 * labels + sites)[is_kept]).tolist() == [12, 4, 4, 12]


def test_permutations_preserve_association_with_continuous_covariate():
    groups = np.arange(80) % 2
    age = groups + make_rng(0).standard_normal(80)
    labels, scheme = build_scheme({"group": groups, "age": age})
    permutations = draw_permutations(labels, scheme)
    correlations = np.corrcoef(age, np.vstack([labels, permutations]))[0, 1:]
    assert correlations[1:].mean() == pytest.approx(correlations[0], abs=0.05)
    assert (permutations != labels).mean() > 0.3


def test_scan_weights_are_regression_coefficients_or_missing():
    series = [simulate_collider(np.full(50, 0.7), seed) for seed in range(2)]
    series[1][:, 0] = np.nan
    weights = WeightFeature.from_series(series, COLLIDER, None).values
    z = (series[0] - series[0].mean(axis=0)) / series[0].std(axis=0)
    np.testing.assert_allclose(weights[0], np.linalg.lstsq(z[:, :2], z[:, 2])[0], rtol=1e-6)
    assert np.isnan(weights[1]).all()


def test_pooled_fdr_detects_one_edge_among_hundreds_in_small_study():
    design = build_design(pd.DataFrame({"group": np.arange(12) // 6}))
    graph = np.triu(np.ones((25, 25), bool), 1)
    weights = make_rng(0).standard_normal((12, graph.sum()))
    weights[6:, 7] += 9
    effects = estimate_edge_effects(WeightFeature(graph, weights), design, 9999, 0)
    assert np.flatnonzero(effects[POOLED_FDR_COLUMN] <= 0.04).tolist() == [7]


def test_beta_interaction_equals_statsmodels():
    table = pd.DataFrame({"group": np.arange(90) % 2, "age": make_rng(1).standard_normal(90)})
    table["age"] += table["group"]
    betas = simulate_collider(0.9 * table["group"].to_numpy() + 0.3 * table["age"].to_numpy())
    betas[4, 1] = np.nan
    effects = estimate_beta_effects(betas, build_design(table))
    fit = smf.ols("y ~ (a + b) * (group + age)", table.assign(**dict(zip("aby", betas.T, strict=True))))
    fit = fit.fit(cov_type="HC2")
    np.testing.assert_allclose(effects["estimate"], fit.params[["a:group", "b:group"]])
    np.testing.assert_allclose(effects["statistic"], fit.tvalues[["a:group", "b:group"]])
    assert effects["p_fwer"][0] <= 0.05


def test_within_subject_beta_interaction_equals_cluster_robust_statsmodels():
    table = pd.DataFrame({"participant_id": np.arange(120) // 2, "drug": np.arange(120) % 2})
    table["group"] = table["participant_id"] % 2
    betas = simulate_collider(table["drug"].to_numpy() + table["group"].to_numpy())
    effects = estimate_beta_effects(betas, build_design(table, "group * drug")).query("kind == 'main'")
    table = table.assign(
        **dict(zip("aby", betas.T, strict=True)), drug=table["drug"] - 0.5, group=table["group"] - 0.5
    )
    fit = smf.ols("y ~ (a + b) * group * drug", table).fit(
        cov_type="cluster", cov_kwds={"groups": table["participant_id"]}
    )
    for term in ("drug", "group:drug"):
        rows, names = effects[effects["term"] == term], [f"a:{term}", f"b:{term}"]
        np.testing.assert_allclose(rows["estimate"], fit.params[names])
        np.testing.assert_allclose(rows["statistic"], fit.tvalues[names])


def test_added_covariate_explains_slope_that_differs_by_site():
    groups, sites = np.arange(2000) // 1000, np.repeat([0, 1, 0, 1], [800, 200, 200, 800])
    betas, design = simulate_collider(1.5 * sites), build_design(pd.DataFrame({"group": groups}))
    edge = estimate_beta_effects(betas, add_covariates(design, {"site": np.eye(2)[sites]})).iloc[0]
    # The groups differ by 60% in their share of the second site.
    assert (edge["estimate_unadjusted"], edge["estimate"]) == pytest.approx((0.6 * 1.5, 0), abs=0.2)
