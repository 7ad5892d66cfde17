"""QC-FC: the correlation of functional connectivity with motion across subjects (Ciric et al. 2017)."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

MIN_DEGREES_OF_FREEDOM = 6
HISTOGRAM_BIN_EDGES = np.linspace(-1, 1, 41)


def summarize_qc_fc(
    runs: Sequence[Sequence[np.ndarray]],
    motion: np.ndarray,
    strata: Sequence[Hashable],
    coordinates: np.ndarray | None = None,
) -> dict[str, Any] | None:
    """Summarize the edges' QC-FC correlations and their null expectation; None for too few subjects.

    `runs[subject]` are (volumes, regions), and `motion` is (subjects,), NaN where unknown. `coordinates`
    (regions, 3) add the distance dependence, since motion artefacts affect short edges more.
    """
    if not np.isfinite(motion).any():
        return None
    correlations, degrees_of_freedom = compute_motion_correlations(runs, motion, strata)
    valid = np.isfinite(correlations) & (degrees_of_freedom >= MIN_DEGREES_OF_FREEDOM)
    if not valid.any():
        return None
    correlations, degrees_of_freedom = correlations[valid], degrees_of_freedom[valid]

    dependence = None
    if coordinates is not None and valid.sum() > 2:
        first, second = np.triu_indices(len(coordinates), 1)
        distances = np.linalg.norm(coordinates[first] - coordinates[second], axis=1)[valid]
        spearman = pd.Series(distances).rank().corr(pd.Series(correlations).rank())
        dependence = float(spearman) if np.isfinite(spearman) else None
    levels, level_indices = np.unique(degrees_of_freedom, return_inverse=True)
    return {
        "subjects": int(np.isfinite(motion).sum()),
        "edges": len(correlations),
        "median_absolute_r": float(np.median(np.abs(correlations))),
        "chance_median_absolute_r": float(_compute_null_quantile(np.median(degrees_of_freedom), 0.75)),
        "significant_share": float(
            np.mean(np.abs(correlations) > _compute_null_quantile(levels, 0.975)[level_indices])
        ),
        "distance_dependence": dependence,
        "histogram": {
            "edges": HISTOGRAM_BIN_EDGES.round(2).tolist(),
            "counts": np.histogram(correlations, HISTOGRAM_BIN_EDGES)[0].tolist(),
        },
    }


def compute_motion_correlations(
    runs: Sequence[Sequence[np.ndarray]], motion: np.ndarray, strata: Sequence[Hashable]
) -> tuple[np.ndarray, np.ndarray]:
    """Return each edge's correlation of Fisher z with `motion`, and its degrees of freedom.

    The correlation is pooled within `strata`, such as group and site, so that a true difference between
    groups that also differ in motion does not count. Only one subject's connectivity is in memory at a time.
    """
    edge_indices = np.flatnonzero(~np.tri(runs[0][0].shape[1], dtype=bool))
    subjects_by_stratum = defaultdict(list)
    for subject in np.flatnonzero(np.isfinite(motion)).tolist():
        subjects_by_stratum[strata[subject]].append(subject)

    cross_products, z_variation, motion_variation, degrees_of_freedom = np.zeros((4, len(edge_indices)))
    for subjects in subjects_by_stratum.values():
        sums = np.zeros((6, len(edge_indices)))
        for subject in subjects:
            z = np.mean(
                [_compute_fisher_z(run, edge_indices) for run in runs[subject]], axis=0, dtype=np.float64
            )
            is_finite = np.isfinite(z)
            z, shifted_motion = (
                np.where(is_finite, z, 0.0),
                is_finite * (motion[subject] - motion[subjects[0]]),
            )
            for total, term in zip(
                sums,
                (is_finite, z, shifted_motion, z * z, shifted_motion * shifted_motion, z * shifted_motion),
                strict=True,
            ):
                total += term
        count, z, shifted_motion, z_squares, motion_squares, products = sums
        count = np.maximum(count, 1)
        cross_products += products - z * shifted_motion / count
        z_variation += z_squares - z * z / count
        motion_variation += motion_squares - shifted_motion * shifted_motion / count
        degrees_of_freedom += count - 1
    variation_product = z_variation * motion_variation
    return np.clip(
        cross_products / np.sqrt(np.where(variation_product > 0, variation_product, np.nan)), -1, 1
    ), degrees_of_freedom - 1


def _compute_fisher_z(run: np.ndarray, edge_indices: np.ndarray) -> np.ndarray:
    """Return Fisher z at the flat `edge_indices`, in the dtype of `run`."""
    centred = run - run.mean(axis=0)
    centred /= np.abs(centred).max(axis=0)  # squares could otherwise overflow or underflow float32
    products = centred.T @ centred
    norms = np.sqrt(products.diagonal())
    return np.arctanh(np.clip((products / norms / norms[:, None]).take(edge_indices), -0.999999, 0.999999))


def _compute_null_quantile(degrees_of_freedom: Any, probability: float) -> np.ndarray:
    """Return the `probability` quantile of Pearson's r under the null hypothesis."""
    t = stdtrit(degrees_of_freedom, probability)
    return t / np.sqrt(degrees_of_freedom + t**2)
