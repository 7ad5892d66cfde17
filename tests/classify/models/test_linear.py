import numpy as np
import pytest
from scipy.linalg import fractional_matrix_power, logm
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import LeaveOneOut, cross_val_predict

from boldgraph.classify.models.calibration import fit_calibration
from boldgraph.classify.models.linear import (
    RIDGE_PENALTY,
    TangentModel,
    fit_calibrated_ridge,
    fit_logistic_regression,
)
from boldgraph.classify.models.sample import residualize_features
from boldgraph.connectivity.tangent import SHRINKAGE, compute_tangent_vectors


def make_dataset(feature_count):
    labels = np.arange(30) % 3 > 0
    x = np.random.default_rng(0).normal(size=(30, feature_count)) + 0.4 * labels[:, None]
    return x - x.mean(axis=0), labels


@pytest.mark.parametrize("feature_count", [3, 200])
def test_logistic_regression_matches_scikit_learn(feature_count):
    x, labels = make_dataset(feature_count)
    weights, intercept = fit_logistic_regression(x, labels)
    expected = LogisticRegression(tol=1e-10, max_iter=1000).fit(x, labels)
    np.testing.assert_allclose([*weights, intercept], [*expected.coef_[0], *expected.intercept_], atol=1e-5)


def test_ridge_and_leave_one_out_match_scikit_learn():
    x, labels = make_dataset(50)
    ridge = Ridge(alpha=RIDGE_PENALTY * np.square(x).sum(axis=1).mean())
    other_means = (labels.sum() - labels) / (len(labels) - 1)
    slope, intercept = fit_calibration(
        cross_val_predict(ridge, x, labels * 1.0, cv=LeaveOneOut()) - other_means, labels
    )
    weights, actual = fit_calibrated_ridge(x, labels)
    np.testing.assert_allclose(
        [*weights, actual], [*slope * ridge.fit(x, labels).coef_, intercept], atol=1e-8
    )


def test_calibration_recovers_true_log_odds():
    labels = np.arange(30000) % 3 > 0
    scores = 5 + 0.1 * (np.random.default_rng(0).normal(size=len(labels)) + 0.8 * labels)
    slope, intercept = fit_calibration(scores, labels)
    assert slope == pytest.approx(8, rel=0.08)
    assert slope * 5.04 + intercept == pytest.approx(np.log(2), abs=0.02)
    assert fit_calibration(-scores, labels)[0] > 0


def test_tangent_vectors_match_scipy_and_skip_a_missing_region():
    matrices = np.array([np.corrcoef(values) for values in np.random.default_rng(0).normal(size=(3, 8, 6))])
    reference = matrices.mean(axis=0)
    shrunk = (1 - SHRINKAGE) * np.array([*matrices, reference]) + SHRINKAGE * np.eye(8)
    matrices[1, 0], matrices[1, :, 0] = np.nan, np.nan
    actual = compute_tangent_vectors(matrices, reference)
    for subject, part in (0, np.s_[:, :]), (1, np.s_[1:, 1:]):
        whitening = fractional_matrix_power(shrunk[-1][part], -0.5)
        expected = logm(whitening @ shrunk[subject][part] @ whitening)
        np.testing.assert_allclose(actual[subject][part], expected - np.diag(expected.diagonal()), atol=1e-5)
    assert np.isnan(actual[1, 0, 1:]).all()


def test_tangent_model_uses_training_mean_as_reference():
    matrices = np.array([np.corrcoef(values) for values in np.random.default_rng(0).normal(size=(3, 8, 20))])
    state = {}
    TangentModel().extract_edges(matrices, state, fit=True)
    np.testing.assert_allclose(
        TangentModel().extract_edges(matrices.mean(axis=0)[None], state, fit=False), 0, atol=1e-5
    )


def test_residualize_features_keeps_missing_values_at_zero():
    confounds = np.linspace(-1, 1, 6)[:, None]
    values = confounds * [2.0, 3.0] + 5
    values[0, 0] = np.nan
    actual = residualize_features(values, confounds, {}, "edges", fit=True)
    assert actual[0, 0] == 0
    np.testing.assert_allclose(actual[:, 1], 0, atol=1e-12)
