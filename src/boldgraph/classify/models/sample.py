"""The models' inputs and interface, with centring and confound regression fitted on training subjects."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

CHANNELS = ("static", "trend", "variability")

# By name, with subjects first, float32, and NaN wherever a subject lacks a region:
#   correlation (subjects, regions, regions)            Pearson, over the whole series
#   windows     (subjects, windows, regions, regions)   Pearson, in each window
#   channels    (subjects, channels, regions, regions)  CHANNELS; only the first where there is one window
#   signals     (subjects, windows, regions, volumes)   the windows' series, of unit variance
type Features = Mapping[str, np.ndarray]
type ModelState = dict[str, np.ndarray]  # all fitted parameters; the keys are array names in stored models


@dataclass(frozen=True)
class SubjectSubset:
    """The subjects at indices `rows` of a cohort's features."""

    features: Features
    rows: np.ndarray
    confounds: np.ndarray  # (rows, k), centred on the training subjects; regressed out

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, name: str) -> np.ndarray:
        return np.asarray(self.features[name][self.rows])


@dataclass(frozen=True)
class TrainingSet:
    subset: SubjectSubset
    labels: np.ndarray  # true for the positive class
    seed: tuple[int, ...]


class ClassifierModel(Protocol):
    """A classifier that fits several training sets in one call, so that it can stack them."""

    def fit(self, training_sets: Sequence[TrainingSet], device: str) -> list[ModelState]: ...

    def predict_log_odds(
        self, states: Sequence[ModelState], subsets: Sequence[SubjectSubset], device: str
    ) -> list[np.ndarray]:
        """Return the log odds of the positive class for each of `subsets`, under the matching state."""


def compute_nan_mean(values: np.ndarray) -> np.ndarray:
    """Return the mean of `values` over axis 0, ignoring NaN; all-NaN columns give 0."""
    mean = values.mean(axis=0)
    if (has_nan := np.isnan(mean)).any():
        incomplete = values[:, has_nan]
        mean[has_nan] = np.nansum(incomplete, axis=0) / np.maximum(np.isfinite(incomplete).sum(axis=0), 1)
    return mean


def center_confounds(confounds: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """Subtract the training `mean` from `confounds`. A missing value becomes 0, that is, the mean."""
    return np.nan_to_num(confounds - mean)


def residualize_features(
    values: np.ndarray, confounds: np.ndarray, state: ModelState, name: str, fit: bool
) -> np.ndarray:
    """Subtract from `values`, in place, each feature's training mean and the effects of `confounds`.

    With `fit`, both are first estimated from these subjects, without labels, and stored in `state` under the
    prefix `name`. A missing value becomes 0, so it contributes nothing to a score.
    """
    flat = values.reshape(len(values), -1)
    if fit:
        state[f"{name}_mean"] = compute_nan_mean(flat).reshape(values.shape[1:])
    flat -= state[f"{name}_mean"].reshape(-1)
    missing = np.isnan(flat)
    flat[missing] = 0
    if confounds.size:
        if fit:
            state[f"{name}_effects"] = np.linalg.pinv(confounds, rcond=1e-8).astype(flat.dtype) @ flat
        flat -= confounds.astype(flat.dtype) @ state[f"{name}_effects"]
        flat[missing] = 0
    return flat.reshape(values.shape)


def compute_inverse_rms(values: np.ndarray) -> np.ndarray:
    """Return the factor that gives `values` unit mean square, or 0 if their RMS is at most 1e-6."""
    rms = np.sqrt(np.mean([np.vdot(part, part) / part.size for part in values]))
    return np.array(1 / rms if rms > 1e-6 else 0, dtype=np.float32)
