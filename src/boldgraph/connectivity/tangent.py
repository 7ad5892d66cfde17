"""Transforms of correlations for linear models: Fisher's z and the tangent space."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import eigh

SHRINKAGE = 0.3  # towards the identity; it also regularizes scans with fewer volumes than regions


def compute_fisher_z(correlations: np.ndarray) -> np.ndarray:
    """Return Fisher's z of `correlations`, which are clipped to +-0.999 to keep it finite."""
    return np.arctanh(np.clip(correlations, -0.999, 0.999, dtype=np.float32))


def compute_tangent_vectors(correlations: np.ndarray, reference: np.ndarray | None = None) -> np.ndarray:
    """Return log(G^-1/2 C G^-1/2), with a zero diagonal, for each shrunk matrix C of `correlations`.

    `correlations` is (subjects, regions, regions). G is the shrunk `reference`, or the identity. A subject's
    missing region is excluded from both matrices, and is NaN in the result.
    """
    vectors = np.full(correlations.shape, np.nan, dtype=np.float32)
    whitening = {}
    for correlation, vector in zip(correlations, vectors, strict=True):
        present = np.isfinite(correlation.diagonal())
        block = np.s_[:, :] if present.all() else np.ix_(present, present)
        matrix = _shrink_correlation(correlation[block])
        if reference is not None:
            if (key := present.tobytes()) not in whitening:
                whitening[key] = _apply_to_eigenvalues(
                    _shrink_correlation(reference[block]), lambda eigenvalues: eigenvalues**-0.5
                )
            matrix = whitening[key] @ matrix @ whitening[key]
        vector[block] = _apply_to_eigenvalues(matrix, np.log)
        np.fill_diagonal(vector, 0)
    return vectors


def _shrink_correlation(correlation: np.ndarray) -> np.ndarray:
    matrix = (1 - SHRINKAGE) * correlation.astype(np.float32)
    np.fill_diagonal(matrix, 1)
    return matrix


def _apply_to_eigenvalues(matrix: np.ndarray, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    eigenvalues, vectors = eigh(matrix, driver="evd", check_finite=False)
    # A mean over subjects who lack different regions need not be positive definite.
    return (vectors * function(np.maximum(eigenvalues, 1e-3))) @ vectors.T
