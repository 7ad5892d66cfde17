"""The scikit-learn interface of JointDAG."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.base import clone
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from boldgraph.dag.equivalence import compute_cpdag
from boldgraph.dag.estimator import JointDAG
from boldgraph.simulate.networks import simulate_networks


def simulate_small_groups(seed=0, d=10):
    return simulate_networks("directed", seed, (80, 60), d, n_changed=2).rows


def test_fit_recovers_strong_edges_with_more_regions_than_rows():
    networks = simulate_networks("directed", 100, (100, 100), 116, edges="strong", n_changed=92)
    actual = JointDAG(random_state=0).fit(networks.rows).cpdag_
    truth = np.array([compute_cpdag(group != 0) for group in networks.weights])
    assert 2 * (actual & truth).sum() / (actual.sum() + truth.sum()) >= 0.96


@given(st.integers(0, 10_000), st.sampled_from([9, 30]))
def test_fit_is_invariant_to_units_and_column_order(seed, d):
    rng, rows = np.random.default_rng(seed), simulate_small_groups(seed, d)
    order, units = rng.permutation(d), 10.0 ** rng.uniform(-4, 4, d)
    expected = JointDAG(random_state=1).fit(rows).weights_ * units / units[:, None]
    actual = JointDAG(random_state=1).fit([(group * units + 7)[:, order] for group in rows]).weights_
    np.testing.assert_allclose(actual, expected[:, order][:, :, order], rtol=1e-5)


def test_fit_gives_same_result_for_lists_labels_and_data_frames():
    rows, names = simulate_small_groups(), list("abcdefghij")
    expected = JointDAG(random_state=0).fit(rows)
    frames = [pd.DataFrame(group, columns=names) for group in rows]
    labelled = JointDAG(random_state=0).fit(np.vstack(rows), ["x"] * 80 + ["y"] * 60)
    named = JointDAG(random_state=0).fit([frames[0], frames[1][names[::-1]]])
    np.testing.assert_allclose(labelled.weights_, expected.weights_)
    np.testing.assert_allclose(named.weights_, expected.weights_)
    assert set(labelled.edges_.group) == {"x", "y"}
    assert named.edges_.source.tolist() == [names[i] for i in expected.edges_.source]
    priors = pd.DataFrame({"kind": ["required"], "target": ["a"], "source": ["j"]})
    assert JointDAG(priors=priors).fit(frames).weights_[:, 9, 0].all()


def test_estimator_works_in_cross_validated_pipeline():
    X, y = np.vstack(simulate_small_groups()), np.repeat([0, 1], [80, 60])
    scores = [
        cross_val_score(make_pipeline(StandardScaler(), clone(model)), X, y, cv=StratifiedKFold(3)).mean()
        for model in (JointDAG(random_state=0), JointDAG(penalties=(1e3, 0), random_state=0))
    ]
    assert scores[0] > scores[1] + 2


def test_score_equals_gaussian_log_likelihood():
    rows = simulate_small_groups()[0]
    model = JointDAG(random_state=0).fit(rows[:60])
    mixing = np.linalg.inv(np.eye(10) - model.weights_[0])
    normal = stats.multivariate_normal(
        model.means_[0], mixing.T @ np.diag(model.noise_variances_[0]) @ mixing
    )
    assert model.score(rows[60:]) == pytest.approx(normal.logpdf(rows[60:]).mean())


@pytest.mark.parametrize("criterion", ["bic", "least_squares"])
def test_cross_validation_selects_larger_penalties_for_noise(criterion):
    noise = np.random.default_rng(0).standard_normal((2, 80, 20))
    noise_model, graph_model = (
        JointDAG(criterion, penalties="cv", random_state=0).fit(X)
        for X in (noise, simulate_small_groups(0, 20))
    )
    assert len(noise_model.cv_results_) == 25
    assert len(noise_model.edges_) <= 2 < 60 <= len(graph_model.edges_)
    assert sum(noise_model.penalties_) > sum(graph_model.penalties_)


@pytest.mark.parametrize("criterion", ["bic", "least_squares"])
def test_fit_handles_constant_and_duplicate_columns(criterion):
    rows = [
        np.column_stack([group, np.full(len(group), 0.1), group[:, 0]]) for group in simulate_small_groups()
    ]
    weights = JointDAG(criterion, random_state=0).fit(rows).weights_
    assert np.abs(weights).max() < 3
    assert not weights[:, 10].any() and not weights[:, :, 10].any()


@pytest.mark.parametrize(
    ("model", "X", "message"),
    [
        (JointDAG(), [np.full((5, 3), np.nan)] * 2, "NaN"),
        (JointDAG(), [np.eye(3), np.ones((1, 3))], "at least 2"),
        (JointDAG(), [pd.DataFrame({"a": [1, 2]}), pd.DataFrame({"b": [1, 2]})], "columns"),
        (JointDAG("aic"), [np.eye(3)], "criterion.*'aic'"),
        (JointDAG(), {"a": [1, 2], "b": [3, 4]}, "table for each group"),
        (JointDAG(solver="lagrangian"), [np.eye(3)], "least_squares"),
        (JointDAG(penalties=(np.nan, 1)), [np.eye(3)], "finite"),
        (JointDAG(penalties="auto"), [np.eye(3)], "'auto'"),
    ],
)
def test_fit_rejects_invalid_input(model, X, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X)


def test_dict_keys_become_group_labels():
    first, second = np.random.default_rng(0).standard_normal((2, 80, 3))
    first[:, 1] += 2 * first[:, 0]
    model = JointDAG(random_state=0).fit({"wild": first, "mutant": second})
    assert model.groups_.tolist() == ["mutant", "wild"] and model.edges_.group.tolist() == ["wild"]
    assert model.score({"wild": first}) > model.score({"mutant": first})
