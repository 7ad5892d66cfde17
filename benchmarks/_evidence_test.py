"""A baseline for the regions' test: the discounted sum of evidence alone, under label permutation.

It uses the logarithm, trend and variability of connectivity, and removes covariates from the features only.
"""

import numpy as np
from scipy.spatial.distance import squareform

from boldgraph.stats.edge_measures import EdgeMeasures
from boldgraph.stats.multiple_testing import compute_tail_p


def run_evidence_test(
    measures: EdgeMeasures,
    is_case: np.ndarray,
    covariates: np.ndarray,
    permutation_count: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return each region's family-wise p-value. `covariates` is (subjects, k), without an intercept."""
    labels = rng.permuted(np.tile(is_case, (permutation_count + 1, 1)), axis=1).astype(np.float32)
    labels[0] = is_case
    labels = (labels - is_case.mean()) / (is_case.std() * np.sqrt(len(is_case)))
    nuisance = np.column_stack([np.ones(len(is_case)), covariates])
    scores = []
    for edges in (measures.logarithm, *measures.dynamic.values()):
        residuals = edges - nuisance @ np.linalg.lstsq(nuisance, edges)[0]
        matrices = np.array([squareform(row) for row in residuals], np.float32)
        grams = np.einsum("sij,tij->ist", matrices, matrices, optimize=True) * ~np.eye(len(edges), dtype=bool)
        matrices *= (2 * np.square(grams).mean()) ** -0.25  # a row's sum gets a null SD of 1
        weights = labels.astype(np.float32)
        evidence = np.tensordot(weights, matrices, 1) ** 2 - np.tensordot(weights**2, matrices**2, 1)
        cubes = np.maximum(evidence.sum(axis=-1), 1) ** 3
        score = (evidence * np.minimum(1, cubes[:, :, None] / cubes[:, None])).sum(axis=-1)
        scores.append(score / max(np.quantile(score[1:].max(axis=1), 0.95), 1))
    combined = np.max(scores, axis=0)
    return compute_tail_p(combined.max(axis=1), combined[0])
