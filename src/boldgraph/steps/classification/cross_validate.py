"""Cross-validate one model: on folds of every repeat, on each single window, or leaving one site out."""

from typing import Literal

import numpy as np

from boldgraph.classify.evaluation.cross_validation import cross_validate
from boldgraph.classify.evaluation.folds import TrainTestSplit
from boldgraph.classify.features import select_window
from boldgraph.config.types import ModelName
from boldgraph.io.files import write_arrays
from boldgraph.steps.classification._inputs import LabelledSamples, read_features, read_samples
from boldgraph.steps.classification._settings import TrainingSettings
from boldgraph.steps.context import TaskContext


class Settings(TrainingSettings):
    experiment: Literal["folds", "windows", "sites"]
    model: Literal[ModelName, "gated_static", "gated_dynamic"]
    # The experiment `sites` has no folds.
    folds: int = 0
    repeats: int = 0
    fold_indices: tuple[int, ...] = ()  # the indices, from 0, of the folds that this task fits


def run_step(context: TaskContext[Settings]) -> None:
    settings, samples, features = context.settings, read_samples(context), read_features(context)
    window_count = features["windows"].shape[1]
    if settings.model == "gated_dynamic" and window_count == 1:
        return  # the sliding window is as long as the shortest scan, so there is no dynamic channel
    if not (splits := _make_splits(settings, samples)):
        return

    feature_sets = (
        (select_window(features, index) for index in range(window_count))
        if settings.experiment == "windows"
        else [features]
    )
    confounds = samples.confounds
    results = [
        cross_validate(
            settings.model, feature_set, list(splits.values()), confounds, settings.epochs, settings.device
        )
        for feature_set in feature_sets
    ]
    arrays = {
        "keys": np.array([(index, *key) for index in range(len(results)) for key in splits]),
        "log_odds": np.concatenate([result.log_odds for result in results]),
        "gates": np.concatenate([result.gates for result in results]),
    }
    write_arrays(context.prepare_output("result"), arrays)


def _make_splits(settings: Settings, samples: LabelledSamples) -> dict[tuple[int, int], TrainTestSplit]:
    """Return this task's splits, keyed by (repeat, fold) or by (0, site index)."""
    if settings.experiment == "sites":
        site_splits = samples.make_site_splits(settings.seed)
        return {(0, index): split for index, split in enumerate(site_splits.values())}
    return {
        (repeat, fold): split
        for repeat in range(settings.repeats)
        for fold, split in enumerate(samples.make_splits(settings.folds, settings.seed, repeat))
        if fold in settings.fold_indices
    }
