"""Orient edges by skew, after Hyvärinen and Smith (2013).

If y = r x + noise and x has skew s > 0, then r E[x^2 y - x y^2] = r^2 (1 - r) s > 0: the cause is the more
skewed. Gaussian data give zero, and so no direction.
"""

from collections.abc import Iterable

import numpy as np
from scipy.special import stdtr

from boldgraph.dag.equivalence import select_acyclic_edges
from boldgraph.dag.priors import Priors
from boldgraph.stats.significance import ALPHA


def orient_edges_by_skew(series: Iterable[np.ndarray], graph: np.ndarray, priors: Priors) -> np.ndarray:
    """Return the directions, (d, d) boolean, that skew supports for the edges of `graph`.

    `series` holds each subject's centred (time, d) array. Each edge gets a t-test over subjects, with
    Bonferroni correction. The result is acyclic, and omits the pairs that `priors` constrain.
    """
    i, j = np.nonzero(graph & ~priors.forbidden & ~priors.forbidden.T)
    skews, moments = [], []
    for subject_series in series:
        z = np.array(subject_series.T, order="C")
        deviations = np.sqrt(_compute_mean_product(z, z))[:, None]
        z /= np.where(deviations > 0, deviations, np.inf)
        x, y = z[i], z[j]
        skews.append(_compute_mean_product(z, z, z))
        moments.append(
            [_compute_mean_product(x, y), _compute_mean_product(x, x, y), _compute_mean_product(x, y, y)]
        )
    skew = np.mean(skews, axis=0)
    correlation, forward, backward = np.stack(moments, axis=1)
    forward, backward = np.sign(correlation.mean(axis=0)) * np.array([forward, backward])
    asymmetry = np.sign(skew.sum()) * (forward - backward)
    t_values = (
        asymmetry.mean(axis=0) * np.sqrt(len(asymmetry)) / np.maximum(asymmetry.std(axis=0, ddof=1), 1e-12)
    )
    # The statistic assumes one sign of skew for all regions. The noisier per-region signs must agree.
    signs_agree = t_values * np.mean(np.sign(skew[i]) * forward - np.sign(skew[j]) * backward, axis=0) > 0
    p_values = 2 * stdtr(len(asymmetry) - 1, -np.abs(t_values))
    strength = np.zeros(graph.shape)
    strength[i, j] = t_values * (signs_agree & (p_values * len(p_values) <= ALPHA))
    strength[j, i] = -strength[i, j]
    return select_acyclic_edges(strength, priors.known_directions) & (strength > 0)


def _compute_mean_product(*factors: np.ndarray) -> np.ndarray:
    return np.einsum(",".join(["it"] * len(factors)) + "->i", *factors) / factors[0].shape[1]
