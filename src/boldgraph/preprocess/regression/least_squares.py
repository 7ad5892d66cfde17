"""Least-squares routines shared by nuisance regression and the first-level GLM."""

from contextlib import suppress

import numpy as np

# Singular values below this, for unit-norm columns, are rounding error.
RANK_TOLERANCE = 1e-8
# The normal equations are accurate if every eigenvalue of the Gram matrix exceeds this.
MIN_GRAM_EIGENVALUE = 1e-4
# A residual norm below this fraction of the data's norm is rounding error: the region was constant.
RESIDUAL_TOLERANCE = 1e-9


def mask_invalid_data(
    series: np.ndarray, kept: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a copy of the valid part of `series`, its volume mask (volumes,) and region mask (regions,).

    A volume that is all zeros, or NaN in most regions, is treated as censored by another tool. A valid region
    is finite in all remaining volumes, and not constant.
    """
    series = np.asarray(series, dtype=np.float64)
    finite = np.isfinite(series)
    finite_counts = finite.sum(axis=1)
    volume_mask = (finite & (series != 0)).any(axis=1) & (2 * finite_counts > finite_counts.max(initial=0))
    if kept is not None:
        volume_mask &= kept
    values = series[volume_mask]
    region_mask = finite[volume_mask].all(axis=0) & (values != values[:1]).any(axis=0)
    return values if region_mask.all() else values[:, region_mask], volume_mask, region_mask


def compute_column_norms(columns: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("tk,tk->k", columns, columns))


def find_zero_columns(residuals: np.ndarray, original_norms: np.ndarray) -> np.ndarray:
    """Return a mask of the columns of `residuals` that are negligible relative to `original_norms`."""
    return compute_column_norms(residuals) <= RESIDUAL_TOLERANCE * original_norms


def compute_orthonormal_basis(design: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return an orthonormal basis of `design`, and the transform M such that basis = design @ M.

    The columns of `design` must have norms of about one or less. If `design` is rank-deficient, M has fewer
    columns than rows, and its columns are orthogonal.
    """
    gram = design.T @ design
    with suppress(np.linalg.LinAlgError):
        np.linalg.cholesky(gram - MIN_GRAM_EIGENVALUE * np.eye(len(gram)))  # raises if ill-conditioned
        transform = np.linalg.inv(np.linalg.cholesky(gram)).T
        return design @ transform, transform
    basis, singular_values, right_vectors = np.linalg.svd(design, full_matrices=False)
    is_nonzero = singular_values > RANK_TOLERANCE
    return basis[:, is_nonzero], right_vectors[is_nonzero].T / singular_values[is_nonzero]


def compute_residuals(basis: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the residuals of `values` after projection on the orthonormal columns of `basis`."""
    fitted = basis @ (basis.T @ values)
    return np.subtract(values, fitted, out=fitted)
