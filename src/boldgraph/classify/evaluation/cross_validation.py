"""Fit a model to each split's training subjects, and predict the held-out subjects."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from boldgraph.classify.evaluation.folds import TrainTestSplit
from boldgraph.classify.models.factory import build_model, select_device
from boldgraph.classify.models.registry import get_member_models
from boldgraph.classify.models.sample import (
    Features,
    ModelState,
    SubjectSubset,
    TrainingSet,
    center_confounds,
    compute_nan_mean,
)

# The maximum number of windowed correlations in one stack of fits: about a CPU cache, or a few GB on a GPU.
STACK_VALUES = {"cpu": 2_500_000, "cuda": 100_000_000}


@dataclass(frozen=True)
class CrossValidationResult:
    log_odds: np.ndarray  # (splits, subjects), NaN for training subjects
    gates: np.ndarray  # (splits, channels, regions), from `get_gate_probabilities`


def cross_validate(
    model_name: str,
    features: Features,
    splits: Sequence[TrainTestSplit],
    confounds: np.ndarray | None = None,
    epochs: int | None = None,
    device: str = "cpu",
) -> CrossValidationResult:
    """Fit and test `model_name`, a member model of the registry, on each of `splits`.

    `confounds`, (subjects, k), are regressed out with coefficients from each split's training subjects.
    """
    model, device = build_model(model_name, epochs), select_device(model_name, device)
    subject_count, _, region_count, _ = features["windows"].shape
    confounds = np.empty((subject_count, 0)) if confounds is None else confounds
    log_odds, gates = np.full((len(splits), subject_count), np.nan), []
    # In plain torch, messages on the full graph take many times the memory of the windows themselves.
    value_count = features["windows"].size * (16 if model_name == "sarn_bfs_paper" else 1)
    stack_size = max(1, STACK_VALUES[device] // value_count)
    for start in range(0, len(splits), stack_size):
        stack = splits[start : start + stack_size]
        training_sets, test_sets = zip(
            *(_apply_split(features, confounds, split) for split in stack), strict=True
        )
        states = model.fit(training_sets, device)
        for row, test, test_log_odds in zip(
            log_odds[start:], test_sets, model.predict_log_odds(states, test_sets, device), strict=False
        ):
            row[test.rows] = test_log_odds
        gates += [get_gate_probabilities(state, region_count) for state in states]
    return CrossValidationResult(log_odds, np.array(gates))


def get_gate_probabilities(state: ModelState, region_count: int) -> np.ndarray:
    """Return the probability that each gate is open, (channels, regions); no channels if ungated."""
    return expit(state.get("weight_gates", np.empty((0, region_count, 1)))[..., 0].astype(np.float64))


def average_member_log_odds(model: str, log_odds: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return the log odds of `model`: the mean of its members' entries in `log_odds`."""
    return np.mean([log_odds[member] for member in get_member_models([model])], axis=0)


def _apply_split(
    features: Features, confounds: np.ndarray, split: TrainTestSplit
) -> tuple[TrainingSet, SubjectSubset]:
    centered = center_confounds(confounds, compute_nan_mean(confounds[~split.test]))
    train, test = (
        SubjectSubset(features, np.flatnonzero(rows), centered[rows]) for rows in (~split.test, split.test)
    )
    return TrainingSet(train, split.labels[train.rows], split.seed), test
