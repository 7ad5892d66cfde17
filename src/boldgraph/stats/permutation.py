"""The relabelling behind the permutation tests of both analyses."""

import numpy as np


def permute_within_strata(labels: np.ndarray, strata: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The labels, permuted among the subjects of each stratum."""
    shuffled = np.empty_like(labels)
    shuffled[np.argsort(strata, kind="stable")] = labels[np.lexsort((rng.random(len(labels)), strata))]
    return shuffled
