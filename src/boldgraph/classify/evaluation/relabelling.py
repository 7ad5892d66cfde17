"""Draw labels under the null hypothesis that, given the covariates, they are independent of the features.

This is the conditional permutation test of Berrett et al. (2020), with a logistic propensity model. The
permuted labels depend on the covariates as the observed labels do, so a classifier that detects only a
covariate scores equally well on both.
"""

from collections.abc import Callable, Iterable

import numpy as np
from scipy.special import expit

from boldgraph.classify.evaluation.samples import SampleDesign, find_mixed_samples
from boldgraph.classify.models.linear import fit_logistic_regression
from boldgraph.stats.permutation import permute_within_strata

type _Sampler = Callable[[np.random.Generator], np.ndarray]

# The prior SD of each coefficient, in log odds. A tighter prior would understate a strong confound.
_PRIOR_SD = 2.5


def draw_permuted_labels(design: SampleDesign, seed: int, indices: Iterable[int]) -> list[np.ndarray]:
    """Return the labels (samples,) of the permutations `indices`. Each depends on `seed` and its index."""
    build_sampler = _build_swap_sampler if design.is_within_subject else _build_permutation_sampler
    draw_labels = build_sampler(design)
    return [draw_labels(np.random.default_rng((seed, index))) for index in indices]


def draw_conditional_bernoulli(log_odds: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Draw independent booleans with `log_odds`, conditional on exactly `count` of them being true."""
    # log_totals[i, k]: the log of the summed odds of all ways to select k of the entries from index i on.
    log_totals = np.full((len(log_odds) + 1, count + 1), -np.inf)
    log_totals[:, 0] = 0
    for index in reversed(range(len(log_odds))):
        following = log_totals[index + 1]
        log_totals[index, 1:] = np.logaddexp(following[1:], log_odds[index] + following[:-1])
    is_selected = np.zeros(len(log_odds), bool)
    for index, uniform in enumerate(rng.random(len(log_odds))):
        if not count:
            break
        log_probability = log_odds[index] + log_totals[index + 1, count - 1] - log_totals[index, count]
        is_selected[index] = uniform < np.exp(log_probability)
        count -= int(is_selected[index])
    return is_selected


def _build_swap_sampler(design: SampleDesign) -> _Sampler:
    """Swap the two labels in all of a subject's scans or in none, since its scans of one level are dependent.

    The propensity is a conditional logistic regression on each subject's difference of the covariates.
    """
    subjects, labels = np.unique(design.subjects, return_inverse=True)[1], design.labels
    ranks = _rank_columns(design.covariates)
    positive_means, control_means = (_average_rows(ranks[rows], subjects[rows]) for rows in (labels, ~labels))
    differences = _scale_columns(positive_means - control_means)
    weights, _ = fit_logistic_regression(
        np.vstack([differences, -differences]), np.repeat([True, False], len(differences))
    )
    swap_probabilities = expit(-differences @ weights)
    return lambda rng: labels ^ (rng.random(len(differences)) < swap_probabilities)[subjects]


def _build_permutation_sampler(design: SampleDesign) -> _Sampler:
    """Permute the labels of whole units, preserving the number of positive units in each stratum."""
    units, strata = _find_units(design)
    labels = design.labels[np.unique(units, return_index=True)[1]]
    log_odds = _fit_propensity(_average_rows(design.covariates, units), labels, strata)
    if not log_odds.any():
        return lambda rng: permute_within_strata(labels, strata, rng)[units]

    def draw_labels(rng: np.random.Generator) -> np.ndarray:
        permuted = np.empty_like(labels)
        for stratum in np.unique(strata):
            rows = strata == stratum
            permuted[rows] = draw_conditional_bernoulli(log_odds[rows], int(labels[rows].sum()), rng)
        return permuted[units]

    return draw_labels


def _find_units(design: SampleDesign) -> tuple[np.ndarray, np.ndarray]:
    """Return each sample's unit index, and each unit's stratum index.

    A cluster of one class is a unit. A cluster with both classes is a stratum, whose units are its subjects.
    """
    is_mixed = find_mixed_samples(design.labels, design.clusters)
    clusters, subjects = (
        np.unique(ids, return_inverse=True)[1] for ids in (design.clusters, design.subjects)
    )
    keys = np.column_stack([clusters, np.where(is_mixed, subjects, -1)])
    _, first_samples, units = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    # A unit that spans several strata is exchanged only with units that span the same ones.
    membership = np.zeros((len(first_samples), design.strata.max() + 1), int)
    membership[units, design.strata] = 1
    stratum_keys = np.column_stack([np.where(is_mixed, clusters, -1)[first_samples], membership])
    return units, np.unique(stratum_keys, axis=0, return_inverse=True)[1]


def _fit_propensity(covariates: np.ndarray, labels: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """Return each unit's log odds of the positive class, relative to its stratum, by ridge regression."""
    log_odds = np.zeros(len(labels))
    is_informative = find_mixed_samples(labels, strata)
    if not is_informative.any():
        return log_odds
    ranks = _rank_columns(covariates[is_informative])
    strata = np.unique(strata[is_informative], return_inverse=True)[1]
    x = _scale_columns(ranks - _average_rows(ranks, strata)[strata])
    intercepts = _PRIOR_SD * np.eye(strata.max() + 1)[strata]
    weights, _ = fit_logistic_regression(np.hstack([x, intercepts]), labels[is_informative])
    log_odds[is_informative] = x @ weights[: x.shape[1]]
    return log_odds


def _rank_columns(values: np.ndarray) -> np.ndarray:
    """Return the mid-ranks in each column, so that the tail of a skewed covariate cannot set its slope."""
    ranks = np.empty(values.shape)
    for index, column in enumerate(values.T):
        tolerance, ordered = 1e-9 * np.abs(column).max(), np.sort(column)  # means of equal values must tie
        lower = np.searchsorted(ordered, column - tolerance, "left")
        ranks[:, index] = (lower + np.searchsorted(ordered, column + tolerance, "right")) / 2
    return ranks


def _average_rows(values: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Return the mean of the rows of `values` for each of `indices`, which count from 0 without gaps."""
    sums = np.zeros((indices.max() + 1, values.shape[1]))
    np.add.at(sums, indices, values)
    return sums / np.bincount(indices)[:, None]


def _scale_columns(values: np.ndarray) -> np.ndarray:
    """Return the non-zero columns of `values`, scaled to a root mean square of `_PRIOR_SD`."""
    rms = np.sqrt(np.square(values).mean(axis=0))
    return _PRIOR_SD * values[:, rms > 1e-9] / rms[rms > 1e-9]
