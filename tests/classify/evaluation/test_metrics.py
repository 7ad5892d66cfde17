import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics as sklearn_metrics

from boldgraph.classify.evaluation import confounds, metrics

LABELS = np.arange(24) >= 8


@given(st.lists(st.integers(-2, 2), min_size=24, max_size=24))
def test_metrics_match_scikit_learn(values):
    log_odds = np.array(values, dtype=float)
    actual = metrics.compute_metrics(np.append(LABELS, True), np.append(log_odds, np.nan))
    assert actual.pop("auc") == pytest.approx(sklearn_metrics.roc_auc_score(LABELS, log_odds))
    assert actual.pop("precision") == pytest.approx(
        sklearn_metrics.precision_score(LABELS, log_odds > 0, zero_division=0)
    )
    assert actual == pytest.approx(
        {name: getattr(sklearn_metrics, f"{name}_score")(LABELS, log_odds > 0) for name in actual}
    )


def test_weighted_auc_matches_scikit_learn():
    scores, weights = np.random.default_rng(0).integers(1, 5, (2, 24)).astype(float)
    expected = sklearn_metrics.roc_auc_score(LABELS, scores, sample_weight=weights)
    assert metrics.compute_auc(LABELS, scores, weights) == pytest.approx(expected)


def test_auc_of_stacked_splits_matches_scikit_learn():
    rng = np.random.default_rng(0)
    labels = rng.permuted(np.tile(LABELS, (5, 1)), axis=1)
    is_tested = rng.permuted(np.tile(np.arange(24) >= 6, (5, 1)), axis=1)
    scores = np.where(is_tested, rng.integers(5, size=labels.shape), np.nan)
    expected = [
        sklearn_metrics.roc_auc_score(labels[row, mask], scores[row, mask])
        for row, mask in enumerate(is_tested)
    ]
    np.testing.assert_allclose(metrics.compute_auc(labels, scores), expected)


def test_chance_metrics_match_constant_prediction():
    assert list(metrics.compute_chance_metrics(LABELS).values()) == pytest.approx(
        [2 / 3, 0.5, 2 / 3, 1, 0.8, 0.5]
    )
    assert metrics.compute_chance_metrics(~LABELS)["accuracy"] == pytest.approx(2 / 3)


def test_auc_interval_narrows_with_sample_size_and_keeps_positive_width():
    assert metrics.compute_auc_interval(1.0, 8, 16)[0] < 0.8
    assert (
        metrics.compute_auc_interval(0.75, 8, 16)[0]
        < 0.5
        < metrics.compute_auc_interval(0.75, 200, 200)[0]
        < 0.75
    )


def test_t_tests_match_scipy():
    values = np.random.default_rng(0).normal(0.3, 1, 24)
    assert confounds.compute_t_test(values, LABELS) == pytest.approx(
        tuple(stats.ttest_ind(values[8:], values[:8]))
    )
    corrected = stats.ttest_1samp(values, 0).statistic / np.sqrt(1 + 24 / 3)
    assert metrics.compute_gain_p_value(values, fold_count=4) == pytest.approx(stats.t.sf(corrected, 23))
