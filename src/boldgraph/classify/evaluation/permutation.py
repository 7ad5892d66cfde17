"""Label permutation tests of the models' AUCs.

Observed and permuted labels are treated identically: the first repeat's folds are stratified by the labels
at hand, and every fit has the same seed.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from boldgraph.classify.evaluation.cross_validation import CrossValidationResult, average_member_log_odds
from boldgraph.classify.evaluation.folds import TrainTestSplit
from boldgraph.classify.evaluation.metrics import compute_auc
from boldgraph.classify.models.registry import get_tested_models
from boldgraph.stats.exceedances import compute_p_values, count_exceedances
from boldgraph.stats.significance import ALPHA


def compute_tested_aucs(
    models: Sequence[str],
    results: Mapping[str, CrossValidationResult],
    splits: Sequence[TrainTestSplit],
    fold_count: int,
    weights: np.ndarray | None = None,
) -> np.ndarray:
    """Return the mean AUC over folds, (labellings, tested models), from the members' `results`.

    Each labelling has `fold_count` consecutive `splits`. Rows of `results` beyond `splits` are ignored.
    """
    labels = np.array([split.labels for split in splits])
    log_odds = {name: result.log_odds[: len(splits)] for name, result in results.items()}
    aucs = [
        compute_auc(labels, average_member_log_odds(model, log_odds), weights)
        for model in get_tested_models(models)
    ]
    return np.reshape(aucs, (len(aucs), -1, fold_count)).mean(axis=-1).T


def compute_test_p_values(observed: np.ndarray, null: np.ndarray) -> np.ndarray:
    """Return the p-values of the AUCs `observed`, (models,), given `null`, (permutations, models)."""
    return compute_p_values(count_exceedances(observed, null), len(null))


def should_stop_early(observed: np.ndarray, null: np.ndarray, planned_count: int) -> bool:
    """Return whether no p-value can reach `ALPHA` after `planned_count` permutations, given those in `null`.

    Stopping then changes no decision. Without an exceedance the test continues, even if `planned_count` is
    too small to reach `ALPHA`.
    """
    counts = count_exceedances(observed, null)
    return bool(counts.min() > 0 and compute_p_values(counts, planned_count).min() > ALPHA)
