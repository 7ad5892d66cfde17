"""The undirected counterpart: the group graphical lasso of Danaher, Wang and Witten (2014).

sum_k n_k / n (tr(R_k T_k) - log det T_k) + l1 sum_k |T_k|_1 + l2 sum_ij sqrt(sum_k T_k[i, j]^2)

R_k are correlations, n is the mean group size, and the diagonals of the precisions T_k are not penalised.
"""

import numpy as np
from scipy.linalg import eigh

from boldgraph.dag.model import DEFAULT_PENALTIES, Moments
from boldgraph.dag.scores.bic import compute_parent_penalties


def compute_matching_penalty(moments: Moments) -> float:
    """Return the l1 = l2 at which an isolated correlation, equal in all groups, enters as under the BIC."""
    parent_penalties, shared = compute_parent_penalties(moments, DEFAULT_PENALTIES["bic"])
    correlation = np.sqrt(1 - np.exp(-(parent_penalties[:, 0].sum() + shared) / moments.row_counts.sum()))
    return float(correlation / (1 + len(parent_penalties) ** -0.5))


def fit_group_graphical_lasso(moments: Moments, l1: float, l2: float, tolerance: float = 1e-3) -> np.ndarray:
    """Estimate the precision matrices, (groups, d, d), by over-relaxed ADMM."""
    dtype = np.float32 if tolerance >= 1e-4 else np.float64
    group_weights = (moments.row_counts / moments.row_counts.mean())[:, None].astype(dtype)
    weighted, rho = group_weights[..., None] * moments.correlation.astype(dtype), 2.5 * (l1 + l2) + 0.05
    diagonal = np.eye(weighted.shape[1], dtype=bool)

    def apply_proximal_map(matrices: np.ndarray, step: float) -> np.ndarray:
        """Apply the proximal operator of both penalties to the off-diagonal entries of `matrices`."""
        thresholded = matrices - np.clip(matrices, -l1 * step, l1 * step)
        thresholded *= np.maximum(1 - l2 * step / np.maximum(np.linalg.norm(thresholded, axis=0), 1e-30), 0)
        return np.where(diagonal, matrices, thresholded)

    # Initialising the dual at its solution for independent pairs saves a third of the iterations.
    sparse, dual = np.zeros_like(weighted) + diagonal, (apply_proximal_map(weighted, 1.0) - weighted) / rho
    for _ in range(500):
        # NumPy's eigh computes in double precision for any input type.
        spectra = (
            eigh(matrix, driver="evd", check_finite=False) for matrix in rho * (sparse - dual) - weighted
        )
        eigenvalues, eigenvectors = map(np.array, zip(*spectra, strict=True))
        root = (
            eigenvectors
            * np.sqrt((eigenvalues + np.sqrt(eigenvalues**2 + 4 * rho * group_weights)) / (2 * rho))[:, None]
        )
        dense = root @ root.mT
        target = 1.7 * dense - 0.7 * sparse + dual
        previous, sparse = sparse, apply_proximal_map(target, 1 / rho)
        dual = target - sparse
        if max(np.abs(dense - sparse).max(), rho * np.abs(sparse - previous).max()) < tolerance:
            break
    return (sparse + sparse.mT).astype(float) / 2


def estimate_partial_correlations(moments: Moments) -> np.ndarray:
    """Return each group's sparse partial correlations, (groups, d, d), with a zero diagonal."""
    penalty = compute_matching_penalty(moments)
    precision = fit_group_graphical_lasso(moments, penalty, penalty)
    return np.eye(precision.shape[1]) - Moments(precision, moments.row_counts).correlation
