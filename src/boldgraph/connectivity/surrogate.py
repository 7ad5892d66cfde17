"""Series whose sample correlation is a given matrix, for the analyses that are written for time series."""

from functools import lru_cache

import numpy as np

MIN_EIGENVALUE = 1e-4  # of a projected matrix, before its diagonal is rescaled
MIN_OBSERVATION_COUNT = 200


def get_observation_count(region_count: int) -> int:
    """Return the nominal length of a series. A matrix of full rank needs more observations than regions."""
    return max(MIN_OBSERVATION_COUNT, region_count + 1)


def build_surrogate_series(correlations: np.ndarray) -> tuple[np.ndarray, bool]:
    """Return a (time, regions) float32 series, and whether `correlations` had to be projected.

    The series has the sample correlation `correlations` (regions, regions), after eigenvalues below
    MIN_EIGENVALUE are raised to it. A region with a NaN diagonal is NaN, and any other NaN counts as 0.
    The order of its rows has no meaning.
    """
    is_present = np.isfinite(correlations.diagonal())
    eigenvalues, vectors = np.linalg.eigh(np.nan_to_num(correlations[np.ix_(is_present, is_present)]))
    root = (vectors * np.sqrt(np.maximum(eigenvalues, MIN_EIGENVALUE))) @ vectors.T
    basis = _build_basis(len(correlations))
    series = np.full(basis.shape, np.nan, np.float32)
    series[:, is_present] = basis[:, is_present] @ (root / np.linalg.norm(root, axis=0))
    return series, bool((eigenvalues < MIN_EIGENVALUE).any())


@lru_cache(maxsize=1)
def _build_basis(region_count: int) -> np.ndarray:
    """Return fixed (time, regions) noise with zero means and an identity sample covariance."""
    noise = np.random.default_rng(0).standard_normal((get_observation_count(region_count), region_count))
    left, _, right = np.linalg.svd(noise - noise.mean(axis=0), full_matrices=False)
    return np.sqrt(len(noise)) * left @ right  # the polar factor does not depend on LAPACK's signs
