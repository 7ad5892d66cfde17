"""The classifier as a scikit-learn estimator."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import assert_all_finite, check_is_fitted, column_or_1d

from boldgraph.classify.evaluation.cross_validation import get_gate_probabilities
from boldgraph.classify.features import FeatureExtractor, WindowSpec, join_runs
from boldgraph.classify.models.fitted import fit_cohort
from boldgraph.classify.models.registry import MODELS, get_region_model
from boldgraph.errors import InputError


class SARNClassifier(ClassifierMixin, BaseEstimator):
    """Classify two groups by dynamic functional connectivity, and rank the discriminative regions.

    `X` holds a (time, regions) array or DataFrame for each subject, of any lengths, or is one array
    (subjects, time, regions). DataFrames are matched by their column names. A region that is constant or has
    a NaN counts as missing in that subject.

    Parameters
    ----------
    model : any name that `classification.models` takes, such as `ensemble` or `tangent`.
    windows : the number of equal parts.
    window_length, window_step : sliding windows instead, in volumes.
    epochs : None for the model's default.
    device : `auto`, `cpu` or `cuda`.

    Attributes
    ----------
    classes_ : the two labels, sorted; the second is the positive class.
    region_scores_ : (regions,) the probability that each region's gate is open, for models with gates.
        Some regions rank first in any data: only a permutation test makes one a finding.
    """

    def __init__(
        self,
        model: str = "sarn_bfs",
        *,
        windows: int = 4,
        window_length: int | None = None,
        window_step: int | None = None,
        epochs: int | None = None,
        device: str = "auto",
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.model = model
        self.windows = windows
        self.window_length = window_length
        self.window_step = window_step
        self.epochs = epochs
        self.device = device
        self.random_state = random_state

    def fit(self, X: Any, y: ArrayLike) -> Self:
        if self.model not in MODELS:
            raise InputError(f"Unknown model={self.model!r}: choose from {', '.join(MODELS)}.")
        if self.epochs is not None and self.epochs < 1:
            raise InputError(f"epochs must be at least 1, not {self.epochs}.")
        subjects = _list_subjects(X)
        y = column_or_1d(y)
        assert_all_finite(y, input_name="y")
        classes, class_indices, sizes = np.unique(y, return_inverse=True, return_counts=True)
        if len(class_indices) != len(subjects):
            raise InputError(f"X has {len(subjects)} subjects, but y has {len(class_indices)} labels.")
        if len(classes) != 2 or sizes.min() < 2:
            class_sizes = dict(zip(classes.tolist(), sizes.tolist(), strict=True))
            raise InputError(f"y must hold two classes of at least two subjects, but it holds {class_sizes}.")
        region_names = getattr(subjects[0], "columns", None)
        series, labels = _validate_series(subjects, region_names), class_indices == 1

        for attribute in ("feature_names_in_", "region_scores_"):
            self.__dict__.pop(attribute, None)
        self.classes_, self.n_features_in_ = classes, series[0].shape[1]
        if region_names is not None:
            self.feature_names_in_ = np.asarray(region_names, dtype=object)
        windows = WindowSpec(self.windows, self.window_length, self.window_step)
        self.extractor_ = FeatureExtractor.from_cohort(series, labels, np.zeros(len(labels)), windows)
        seed = int(check_random_state(self.random_state).randint(2**31))
        features, no_confounds = self.extractor_.extract_features(series), np.empty((len(labels), 0))
        self.model_ = fit_cohort(self.model, features, labels, no_confounds, seed, self.epochs, self.device)
        if gated_state := self.model_.states.get(get_region_model([self.model])):
            region_indices = self.extractor_.region_indices
            self.region_scores_ = np.zeros(self.n_features_in_)
            self.region_scores_[region_indices] = get_gate_probabilities(
                gated_state, len(region_indices)
            ).max(axis=0)
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """Return the log odds of `classes_[1]`, one per subject in `X`."""
        check_is_fitted(self, "model_")
        series = _validate_series(
            _list_subjects(X), getattr(self, "feature_names_in_", None), self.n_features_in_
        )
        return self.model_.predict_log_odds(
            self.extractor_.extract_features(series), np.empty((len(series), 0)), self.device
        )

    def predict_proba(self, X: Any) -> np.ndarray:
        return expit(np.outer(self.decision_function(X), [-1, 1]))

    def predict(self, X: Any) -> np.ndarray:
        positive = self.decision_function(X) > 0
        return self.classes_[positive.astype(int)]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.input_tags.two_d_array = False
        tags.input_tags.three_d_array = tags.input_tags.allow_nan = True
        return tags


def _list_subjects(X: Any) -> list[Any]:
    if getattr(X, "ndim", None) == 2:
        raise InputError(
            "X is a single 2-D table. Pass a list with a (time, regions) series for each subject."
        )
    return list(X)


def _validate_series(
    subjects: Sequence[Any], region_names: Any, region_count: int | None = None
) -> list[np.ndarray]:
    """Return each subject's standardized (time, regions) array, ordered by `region_names` if given."""
    if not subjects:
        raise InputError("X holds no subjects.")
    series = []
    for index, subject in enumerate(subjects):
        if region_names is not None and hasattr(subject, "columns"):
            if mismatched := sorted(map(str, set(region_names) ^ set(subject.columns))):
                raise InputError(
                    f"The columns of X[{index}] differ from the training regions in "
                    f"{', '.join(mismatched[:5])}. Use the same region names for every subject."
                )
            subject = subject[list(region_names)]
        values = np.asarray(subject, dtype=np.float64)
        if values.ndim != 2 or not values.size:
            raise InputError(
                f"X needs a (time, regions) series for each subject, but X[{index}] has shape {values.shape}."
            )
        region_count = region_count or values.shape[1]
        if values.shape[1] != region_count:
            raise InputError(
                f"X[{index}] has {values.shape[1]} regions, expected {region_count}. "
                "Pass (time, regions) arrays, with time in the rows."
            )
        if np.isinf(values).any():
            raise InputError(f"X[{index}] contains an infinite value. Use NaN for a missing region.")
        series.append(join_runs([values]))
        if np.isfinite(series[-1][0]).sum() < 2:
            raise InputError(f"X[{index}] has fewer than two regions that vary and are free of NaN.")
    return series
