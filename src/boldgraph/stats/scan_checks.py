"""Properties of the scans that would give findings without any effect: copies, and unequal lengths."""

from itertools import pairwise

import numpy as np

from boldgraph.common.formatting import format_list
from boldgraph.errors import InputError
from boldgraph.stats.design import StudyDesign
from boldgraph.stats.resampling import run_feature_tests

DUPLICATE_TOLERANCE = 1e-5  # relative to the largest value
MIN_DUPLICATE_FEATURES = 3  # fewer can be equal by chance
MAX_LOG_LENGTH_DIFFERENCE = 0.05


def check_empty_scans(fisher_z: np.ndarray, is_included: np.ndarray) -> None:
    """Raise an InputError if an included scan has no edge in `fisher_z` (scans, edges)."""
    if len(empty := np.flatnonzero(np.isnan(fisher_z).all(axis=1) & is_included)):
        raise InputError(
            f"series[{empty[0]}] has fewer than two regions that vary and have no NaN. "
            "Drop its censored volumes, or remove the scan."
        )


def check_duplicates(values: np.ndarray, subjects: np.ndarray) -> None:
    """Raise an InputError if two subjects have the same row of `values` (scans, features), up to rounding."""
    projection = np.random.default_rng(0).random(values.shape[1])
    order = np.argsort([np.nan_to_num(row) @ projection for row in values], kind="stable")
    pairs = []
    for first, second in pairwise(order):
        known = values[first][np.isfinite(values[first])]
        if subjects[first] == subjects[second] or len(known) < MIN_DUPLICATE_FEATURES:
            continue
        tolerance = DUPLICATE_TOLERANCE * np.abs(known).max()
        if np.allclose(values[first], values[second], rtol=0, atol=tolerance, equal_nan=True):
            pairs.append(" = ".join(sorted([subjects[first], subjects[second]])))
    if pairs:
        raise InputError(
            f"Different subjects have the same data: {format_list(sorted(set(pairs)), 5)}. Remove the copies."
        )


def find_volume_limit(design: StudyDesign, lengths: np.ndarray) -> int | None:
    """Return the largest volume count at which the truncated `lengths` (scans,) depend on no term.

    Return None if no truncation is needed. The matrix logarithm and the variability of connectivity are
    biased by an amount that depends on the number of volumes.
    """
    limits = np.unique(np.quantile(lengths[design.is_included], np.linspace(0, 1, 21), method="lower"))
    log_lengths = np.log(np.minimum(lengths[:, None], limits))
    is_confounded = np.zeros(len(limits), bool)
    for hypothesis in (each for term in design.terms for each in (term.main, *term.follow_ups)):
        table = run_feature_tests(log_lengths, hypothesis, None).table
        is_large = table["estimate"].abs() * hypothesis.predictor_scale > MAX_LOG_LENGTH_DIFFERENCE
        is_confounded |= (is_large & (table["ci_low"] * table["ci_high"] > 0)).to_numpy()
    return int(limits[~is_confounded].max()) if is_confounded[-1] else None
