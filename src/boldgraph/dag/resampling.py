"""Subsamples, folds and permutations that keep the structure of the study design."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from boldgraph.stats.permutation import permute_within_strata

EXCLUDED_LABEL = -1
_SWAP_SWEEP_COUNT = 20


@dataclass(frozen=True)
class ResamplingScheme:
    """Integer codes from 0, each (observations,), and the labels' propensities.

    Subsamples and folds keep each of `clusters` whole, and are stratified by `sites`. A permutation exchanges
    the labels of whole `units` within `strata`.
    """

    clusters: np.ndarray
    sites: np.ndarray
    units: np.ndarray
    strata: np.ndarray
    log_propensities: np.ndarray  # (units, groups), up to a constant for each unit and group; 0 if uniform

    @classmethod
    def from_strata(cls, strata: np.ndarray) -> Self:
        """Create the scheme of independent observations that are exchangeable within `strata`."""
        indices = np.arange(len(strata))
        return cls(indices, strata, indices, strata, np.zeros((len(strata), 1)))

    def permute_labels(self, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw a permutation in proportion to its propensity (Berrett et al. 2020's pairwise sampler)."""
        first_indices = np.unique(self.units, return_index=True)[1]
        strata = self.strata[first_indices]
        permuted = permute_within_strata(labels[first_indices], strata, rng)
        for _ in range(_SWAP_SWEEP_COUNT if self.log_propensities.any() else 0):
            order = np.lexsort((rng.random(len(strata)), strata))
            # Pairs start at each stratum's first unit, so a stratum of two is paired in every sweep.
            ranks = np.arange(len(order)) - np.searchsorted(strata[order], strata[order])
            starts = np.flatnonzero(ranks % 2)
            i, j = order[starts - 1], order[starts]
            differences = self.log_propensities[i] - self.log_propensities[j]
            pairs = np.arange(len(i))
            log_odds = differences[pairs, permuted[j]] - differences[pairs, permuted[i]]
            is_swapped = rng.logistic(size=len(i)) < log_odds
            i, j = i[is_swapped], j[is_swapped]
            permuted[i], permuted[j] = permuted[j], permuted[i]
        return permuted[self.units]

    def subsample_labels(self, labels: np.ndarray, rng: np.random.Generator, fraction: float) -> np.ndarray:
        """Return `labels` with EXCLUDED_LABEL outside a `fraction` of each group's clusters."""
        order, patterns = self._shuffle_clusters(labels, rng)
        kept = []
        for pattern in np.unique(patterns):
            members = order[patterns[order] == pattern]
            count = max(1, int(fraction * len(members) + 1e-9))
            # A systematic sample of the clusters, which are sorted by site, is proportional to the sites.
            kept.append(members[((np.arange(count) + rng.random()) * len(members) / count).astype(int)])
        return np.where(np.isin(self.clusters, np.concatenate(kept)), labels, EXCLUDED_LABEL)

    def assign_folds(self, labels: np.ndarray, rng: np.random.Generator, fold_count: int) -> np.ndarray:
        """Return each observation's fold. Clusters are split only if a fold would otherwise lack a group."""
        order, _ = self._shuffle_clusters(labels, rng)
        folds = (np.argsort(order) % fold_count)[self.clusters]
        if len(set(zip(folds, labels, strict=True))) < fold_count * (labels.max() + 1):
            folds[np.lexsort((self.clusters, labels))] = np.arange(len(labels)) % fold_count
        return folds

    def _shuffle_clusters(
        self, labels: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the clusters sorted by label set, site and chance, and a code for each one's label set."""
        first_indices = np.unique(self.clusters, return_index=True)[1]
        lacks_label = np.ones((len(first_indices), labels.max() + 1), bool)
        lacks_label[self.clusters, labels] = False
        patterns = np.unique(lacks_label, axis=0, return_inverse=True)[1]
        return np.lexsort((rng.random(len(patterns)), self.sites[first_indices], patterns)), patterns


def estimate_log_propensities(covariates: np.ndarray, labels: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """Return the linear discriminants, (units, groups), of `covariates`, (units, columns), within `strata`.

    The pooled covariance gets the ridge of one more unit, so separated groups have finite propensities.
    """
    groups, blocks = np.eye(labels.max() + 1)[labels], np.eye(strata.max() + 1)[strata]
    centred, groups = (
        columns - blocks @ np.linalg.lstsq(blocks, columns)[0] for columns in (covariates, groups)
    )
    deviations = centred.std(axis=0)
    is_varying = deviations > 1e-9 * np.abs(covariates).max(axis=0, initial=0)
    centred = centred[:, is_varying] / deviations[is_varying]
    means = np.linalg.lstsq(groups, centred, rcond=1e-9)[0]
    residuals = centred - groups @ means
    freedom = max(len(labels) - len(np.unique(strata)) - labels.max(), 0)
    covariance = (residuals.T @ residuals + np.eye(centred.shape[1])) / (freedom + 1)
    return centred @ np.linalg.solve(covariance, means.T)
