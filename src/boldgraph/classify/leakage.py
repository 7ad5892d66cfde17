"""Prevent label leakage through scan length and missing regions.

Shorter scans have noisier correlations, and a missing region changes its neighbours' features. Both
corrections apply to all subjects identically, so they can remove group information but cannot add any.
"""

import numpy as np

TOLERANCE = 0.15  # of Somers' D: a confound that alone reaches an AUC of 0.575
_LOG_LENGTH_TIE = 0.2  # lengths whose log ratio is smaller count as partly tied


def select_volume_limit(lengths: np.ndarray, labels: np.ndarray, sites: np.ndarray) -> int | None:
    """Return the largest volume count at which truncated `lengths` are not associated with `labels`.

    Return None if no truncation is needed.
    """

    def scale_lengths(limit: int) -> np.ndarray:
        return np.log(np.minimum(lengths, limit)) / _LOG_LENGTH_TIE

    if not _is_associated_with_label(scale_lengths(lengths.max()), labels, sites):
        return None
    limits = np.unique(lengths)[::-1].tolist()
    return next(
        limit
        for limit in limits
        if not _is_associated_with_label(scale_lengths(limit), labels, sites, standard_error_count=0)
    )


def select_regions(missing: np.ndarray, labels: np.ndarray, sites: np.ndarray) -> np.ndarray:
    """Return the indices of the regions whose missingness is not associated with `labels`.

    `missing` is a (subjects, regions) mask. It is tested per region, and as each subject's total.
    """
    keep_mask = missing.sum(axis=0) < len(missing)
    for region in np.flatnonzero(missing.any(axis=0)):
        keep_mask[region] &= not _is_associated_with_label(missing[:, region], labels, sites)
    if _is_associated_with_label(missing[:, keep_mask].sum(axis=1), labels, sites):
        excess = np.abs(missing[labels].mean(axis=0) - missing[~labels].mean(axis=0))
        for region in np.lexsort((-excess, ~missing.any(axis=0))):
            keep_mask[region] = False
            if not _is_associated_with_label(
                missing[:, keep_mask].sum(axis=1), labels, sites, standard_error_count=0
            ):
                break
    return np.flatnonzero(keep_mask)


def _is_associated_with_label(
    values: np.ndarray, labels: np.ndarray, sites: np.ndarray, standard_error_count: float = 1.28
) -> bool:
    """Return whether Somers' D of `values` with `labels` is too large, overall or within `sites`.

    The threshold is the larger of `TOLERANCE` and `standard_error_count` standard errors. Values less than 1
    apart count as partly tied.
    """
    comparisons = np.clip(values[:, None].astype(float) - values, -1, 1)
    for pair_mask in (np.ones(comparisons.shape, dtype=bool), sites[:, None] == sites):
        ranks = comparisons.mean(axis=1, where=pair_mask)
        standard_error = ranks.std() * np.sqrt(1 / labels.sum() + 1 / (~labels).sum())
        if abs(ranks[labels].mean() - ranks[~labels].mean()) > max(
            TOLERANCE, standard_error_count * standard_error
        ):
            return True
    return False
