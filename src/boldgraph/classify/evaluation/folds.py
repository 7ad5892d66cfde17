"""Stratified, grouped k-fold splits and leave-one-site-out splits."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class TrainTestSplit:
    labels: np.ndarray  # (subjects,) true for the positive class; possibly permuted
    test: np.ndarray  # (subjects,) true for held-out subjects
    seed: tuple[int, ...]  # of the fit


def assign_folds(
    clusters: Sequence[str], labels: np.ndarray, fold_count: int, seed: int, repeat: int
) -> np.ndarray:
    """Return each sample's fold index. Samples with the same entry in `clusters` share a fold.

    Clusters are assigned round-robin, ordered by their fraction of positive `labels` and by a hash of their
    name. Every fold therefore has both classes if each class occurs in `fold_count` clusters.
    """
    names, indices = np.unique(clusters, return_inverse=True)
    keys = [hashlib.sha256(f"{seed}/{repeat}/{name}".encode()).hexdigest() for name in names]
    positive_fractions = np.bincount(indices, labels) / np.bincount(indices)
    fold_indices = np.empty(len(names), dtype=int)
    fold_indices[np.lexsort((np.array(keys), positive_fractions))] = np.arange(len(names)) % fold_count
    return fold_indices[indices]


def make_fold_splits(
    clusters: Sequence[str], labels: np.ndarray, fold_count: int, seed: int, repeat: int
) -> list[TrainTestSplit]:
    fold_indices = assign_folds(clusters, labels, fold_count, seed, repeat)
    return [TrainTestSplit(labels, fold_indices == fold, (seed, repeat, fold)) for fold in range(fold_count)]


def make_site_splits(
    labels: np.ndarray, sites: np.ndarray, seed: int, clusters: np.ndarray | None = None
) -> dict[str, TrainTestSplit]:
    """Return a leave-one-site-out split for each site that leaves two training subjects per class.

    Each of `clusters` that spans several sites is held out whole, with the site of its first sample.
    """
    if clusters is not None:
        _, first_samples, indices = np.unique(clusters, return_index=True, return_inverse=True)
        sites = sites[first_samples[indices]]
    splits = {
        str(site): TrainTestSplit(labels, sites == site, (seed, index))
        for index, site in enumerate(np.unique(sites))
    }
    return {
        site: split
        for site, split in splits.items()
        if np.bincount(labels[~split.test], minlength=2).min() > 1
    }
