"""A model fitted to a whole cohort, to be applied to new subjects."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from boldgraph.classify.evaluation.cross_validation import average_member_log_odds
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


@dataclass(frozen=True)
class FittedModel:
    model: str
    states: dict[str, ModelState]  # by member
    confound_mean: np.ndarray

    def predict_log_odds(self, features: Features, confounds: np.ndarray, device: str = "cpu") -> np.ndarray:
        subset = _select_all_subjects(features, confounds, self.confound_mean)
        member_log_odds = {
            name: build_model(name).predict_log_odds([state], [subset], select_device(name, device))[0]
            for name, state in self.states.items()
        }
        return average_member_log_odds(self.model, member_log_odds)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays of model.npz, named `<member>:<state key>` and `confound_mean`."""
        flat = {f"{name}:{key}": value for name, state in self.states.items() for key, value in state.items()}
        return flat | {"confound_mean": self.confound_mean}

    @classmethod
    def from_arrays(cls, model: str, arrays: dict[str, np.ndarray]) -> Self:
        states: dict[str, ModelState] = {}
        for key in arrays.keys() - {"confound_mean"}:
            member, name = key.split(":")
            states.setdefault(member, {})[name] = arrays[key]
        # Raises KeyError if the arrays belong to another model.
        states = {member: states[member] for member in get_member_models([model])}
        return cls(model, states, arrays["confound_mean"])


def fit_cohort(
    model: str,
    features: Features,
    labels: np.ndarray,
    confounds: np.ndarray,
    seed: int,
    epochs: int | None = None,
    device: str = "cpu",
) -> FittedModel:
    """Fit `model` to all subjects, after regressing out `confounds`, (subjects, k); k may be 0."""
    mean = compute_nan_mean(confounds)
    training_set = TrainingSet(_select_all_subjects(features, confounds, mean), labels, (seed,))
    states = {
        name: build_model(name, epochs).fit([training_set], select_device(name, device))[0]
        for name in get_member_models([model])
    }
    return FittedModel(model, states, mean)


def _select_all_subjects(features: Features, confounds: np.ndarray, mean: np.ndarray) -> SubjectSubset:
    return SubjectSubset(features, np.arange(len(confounds)), center_confounds(confounds, mean))
