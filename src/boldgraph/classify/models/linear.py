"""Linear models of static connectivity, solved in the dual because edges outnumber subjects."""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from boldgraph.classify.models.calibration import fit_calibration
from boldgraph.classify.models.sample import (
    ModelState,
    SubjectSubset,
    TrainingSet,
    compute_nan_mean,
    residualize_features,
)
from boldgraph.connectivity.tangent import compute_fisher_z, compute_tangent_vectors

RIDGE_PENALTY = 0.3  # on a kernel of unit mean diagonal


def fit_logistic_regression(x: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the weights and intercept that minimize summed log loss + |w|^2 / 2, by Newton's method."""
    if x.shape[1] > len(x):
        eigenvalues, eigenvectors = np.linalg.eigh(_compute_gram_matrix(x))
        is_nonzero = eigenvalues > 1e-6 * max(eigenvalues[-1], 1e-6)
        eigenvectors, singular_values = eigenvectors[:, is_nonzero], np.sqrt(eigenvalues[is_nonzero])
        weights, intercept = fit_logistic_regression(eigenvectors * singular_values, labels)
        return (eigenvectors @ (weights / singular_values)).astype(x.dtype) @ x, intercept
    design = np.column_stack([x, np.ones(len(x))])
    penalty = np.append(np.ones(x.shape[1]), 1e-9)
    solution = np.zeros(len(penalty))
    for _ in range(100):
        p = expit(design @ solution)
        hessian = (design.T * (p * (1 - p))) @ design + np.diag(penalty)
        step = np.linalg.solve(hessian, design.T @ (p - labels) + penalty * solution)
        solution -= step
        if np.abs(step).max() < 1e-6:
            break
    return solution[:-1], float(solution[-1])


def fit_calibrated_ridge(x: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, float]:
    """Fit ridge regression of `labels` on centred `x`, and calibrate it on leave-one-out predictions."""
    gram, subject_count = _compute_gram_matrix(x), len(x)
    kernel_scale = max(gram.diagonal().mean(), 1e-12)
    target = labels - labels.mean()
    inverse = np.linalg.inv(gram / kernel_scale + RIDGE_PENALTY * np.eye(subject_count))
    dual = inverse @ target
    # The leverage includes the intercept's; the mean of the other labels is taken out of each prediction.
    loo_predictions = target * subject_count / (subject_count - 1) - dual / (
        inverse.diagonal() - 1 / (RIDGE_PENALTY * subject_count)
    )
    slope, intercept = fit_calibration(loo_predictions, labels)
    return (slope * dual / kernel_scale).astype(x.dtype) @ x, intercept


def _compute_gram_matrix(x: np.ndarray) -> np.ndarray:
    return (x @ x.T).astype(np.float64)


class _LinearModel:
    def extract_edges(self, correlations: np.ndarray, state: ModelState, fit: bool) -> np.ndarray:
        raise NotImplementedError

    def fit_weights(self, x: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, float]:
        raise NotImplementedError

    def fit(self, training_sets: Sequence[TrainingSet], device: str) -> list[ModelState]:
        states: list[ModelState] = [{} for _ in training_sets]
        for state, training_set in zip(states, training_sets, strict=True):
            weights, intercept = self.fit_weights(
                self._build_inputs(training_set.subset, state, fit=True), training_set.labels
            )
            state.update(weights=weights, intercept=np.array(intercept))
        return states

    def predict_log_odds(
        self, states: Sequence[ModelState], subsets: Sequence[SubjectSubset], device: str
    ) -> list[np.ndarray]:
        return [
            self._build_inputs(subset, state, fit=False) @ state["weights"] + state["intercept"]
            for state, subset in zip(states, subsets, strict=True)
        ]

    def _build_inputs(self, subset: SubjectSubset, state: ModelState, fit: bool) -> np.ndarray:
        return residualize_features(
            self.extract_edges(subset["correlation"], state, fit), subset.confounds, state, "edges", fit
        )


class LogisticModel(_LinearModel):
    """L2 logistic regression on Fisher's z of each edge, centred but not scaled."""

    def extract_edges(self, correlations: np.ndarray, state: ModelState, fit: bool) -> np.ndarray:
        return compute_fisher_z(_extract_upper_triangle(correlations))

    def fit_weights(self, x: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, float]:
        return fit_logistic_regression(x, labels)


class TangentModel(_LinearModel):
    """Ridge regression in the tangent space at the training subjects' mean."""

    def extract_edges(self, correlations: np.ndarray, state: ModelState, fit: bool) -> np.ndarray:
        if fit:
            state["reference"] = compute_nan_mean(correlations)
        return _extract_upper_triangle(compute_tangent_vectors(correlations, state["reference"]))

    def fit_weights(self, x: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, float]:
        return fit_calibrated_ridge(x, labels)


def _extract_upper_triangle(matrices: np.ndarray) -> np.ndarray:
    upper = np.flatnonzero(~np.tri(matrices.shape[-1], dtype=bool))
    return matrices.reshape(len(matrices), -1).take(upper, axis=1)
