"""Metrics of held-out predictions, their chance levels and their uncertainty.

Labels are true for the positive class. A NaN score marks a training subject, which is ignored.
"""

import numpy as np
from scipy.special import expit, stdtr

METRICS = ("accuracy", "balanced_accuracy", "precision", "recall", "f1", "auc")


def compute_auc(labels: np.ndarray, scores: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Return the ROC AUC along the last axis of `scores`, (..., subjects). `labels` is broadcast against it.

    This is the normalized Mann-Whitney U, in which ties count half. It avoids scikit-learn and `scipy.stats`,
    whose imports take longer than a task of the permutation test. `weights`, (subjects,), default to 1.
    """
    labels, aucs = np.broadcast_to(labels, scores.shape), np.empty(scores.shape[:-1])
    weights = np.ones(scores.shape[-1]) if weights is None else weights
    for index in np.ndindex(aucs.shape):
        row = scores[index]
        order = np.argsort(row)[: np.count_nonzero(~np.isnan(row))]  # NaN sorts last
        cases, controls = order[labels[index][order]], order[~labels[index][order]]
        cumulative = np.append(0, np.cumsum(weights[controls]))
        lower = cumulative[np.searchsorted(row[controls], row[cases], "left")]
        upper = cumulative[np.searchsorted(row[controls], row[cases], "right")]
        aucs[index] = weights[cases] @ (lower + upper) / (2 * weights[cases].sum() * cumulative[-1])
    return aucs[()]


def compute_metrics(labels: np.ndarray, log_odds: np.ndarray) -> dict[str, float]:
    """Return `METRICS` for one split's `log_odds`, (subjects,), thresholded at a probability of 0.5."""
    from sklearn import metrics  # deferred: only the published tables need scikit-learn

    is_tested = ~np.isnan(log_odds)
    y_true, y_pred = labels[is_tested], log_odds[is_tested] > 0
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(
        y_true, y_pred, average="binary", zero_division=0
    )
    false_positive_rate = metrics.confusion_matrix(y_true, y_pred, normalize="true")[0, 1]
    balanced_accuracy = (recall + 1 - false_positive_rate) / 2
    accuracy = metrics.accuracy_score(y_true, y_pred)
    values = accuracy, balanced_accuracy, precision, recall, f1, compute_auc(labels, log_odds)
    return dict(zip(METRICS, map(float, values), strict=True))


def compute_brier_scores(labels: np.ndarray, log_odds: np.ndarray) -> np.ndarray:
    """Return the Brier score of each row of `log_odds`, (splits, subjects)."""
    return np.nanmean(np.square(expit(log_odds) - labels), axis=1)


def compute_chance_metrics(labels: np.ndarray) -> dict[str, float]:
    """Return `METRICS` for always predicting the positive class; for accuracy, the majority class."""
    constant = compute_metrics(labels, np.ones(len(labels)))
    return constant | {"accuracy": max(constant["accuracy"], 1 - constant["accuracy"])}


def compute_auc_interval(observed_auc: float, control_count: int, case_count: int) -> tuple[float, float]:
    """Return an approximate 95% score interval, which keeps a positive width at an AUC of 1.

    The variance is Hanley and McNeil's, symmetrized and doubled: in cross-validation each pair of subjects
    counts twice, once with each of them in the training set.
    """
    auc = np.linspace(0, 1, 2001)
    shape = 1 + ((control_count + case_count) / 2 - 1) * ((1 - auc) / (2 - auc) + auc / (1 + auc))
    variance = 2 * auc * (1 - auc) * shape / (control_count * case_count)
    accepted = auc[np.square(observed_auc - auc) <= 1.96**2 * variance]
    return float(accepted.min()), float(accepted.max())


def compute_gain_p_value(gains: np.ndarray, fold_count: int) -> float:
    """Return the one-sided p-value for a positive mean of `gains`, the paired differences over splits.

    This is Nadeau and Bengio's corrected t-test, which accounts for overlapping training sets.
    """
    variance = np.var(gains, ddof=1) * (1 / len(gains) + 1 / (fold_count - 1))
    return float(stdtr(len(gains) - 1, -np.mean(gains) / np.sqrt(variance + 1e-12)))
