"""Read the inputs that the classification steps share: samples, features and upstream results."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from boldgraph.classify.evaluation.confounds import CovariateLevels, encode_covariates, find_covariate_levels
from boldgraph.classify.evaluation.cross_validation import CrossValidationResult
from boldgraph.classify.evaluation.folds import TrainTestSplit, make_fold_splits, make_site_splits
from boldgraph.classify.evaluation.permutation import compute_tested_aucs
from boldgraph.classify.evaluation.samples import SampleDesign
from boldgraph.classify.models import registry
from boldgraph.classify.models.sample import Features
from boldgraph.io.files import read_arrays, read_json
from boldgraph.io.tsv import read_table
from boldgraph.steps.classification._formats import FeatureMetadata, TargetMetadata
from boldgraph.steps.classification._settings import CohortSettings, EvaluationSettings
from boldgraph.steps.context import TaskContext


@dataclass(frozen=True)
class LabelledSamples:
    """The samples that are classified: participants, or scans if the factor varies within subjects."""

    table: pd.DataFrame  # `participant_id`, `group`, `site`, the removed covariates, and `scan` for scans
    design: SampleDesign
    removed_covariates: CovariateLevels  # regressed out of the features

    @property
    def labels(self) -> np.ndarray:
        return self.design.labels

    @property
    def sites(self) -> np.ndarray:
        """Each sample's site. Samples without one form an additional site."""
        return self.table["site"].fillna("n/a").to_numpy(str)

    @property
    def confounds(self) -> np.ndarray:
        return encode_covariates(self.table, self.removed_covariates)

    @property
    def groups(self) -> dict[str, str]:
        names = self.table["group"]
        return {"control": names[~self.labels].iloc[0], "positive": names[self.labels].iloc[0]}

    def make_splits(
        self, fold_count: int, seed: int, repeat: int = 0, labels: np.ndarray | None = None
    ) -> list[TrainTestSplit]:
        """Return the folds of one `repeat`, stratified by `labels` (default: the observed labels)."""
        labels = self.labels if labels is None else labels
        return make_fold_splits(self.design.clusters.tolist(), labels, fold_count, seed, repeat)

    def make_site_splits(self, seed: int) -> dict[str, TrainTestSplit]:
        return make_site_splits(self.labels, self.sites, seed, self.design.clusters)


def read_samples(context: TaskContext[CohortSettings]) -> LabelledSamples:
    table, design = read_table(context.inputs["samples"]), read_arrays(context.inputs["sample_design"])
    return LabelledSamples(
        table, SampleDesign(**design), find_covariate_levels(table[context.settings.remove])
    )


def read_target_metadata(context: TaskContext[CohortSettings]) -> TargetMetadata:
    return TargetMetadata.model_validate(read_json(context.inputs["target"]))


def read_features(context: TaskContext[CohortSettings]) -> Features:
    return {file.stem: np.load(file, mmap_mode="r") for file in context.inputs["features"].glob("*.npy")}


def read_feature_metadata(context: TaskContext[CohortSettings]) -> FeatureMetadata:
    return FeatureMetadata.model_validate(read_json(context.inputs["preparation"]))


def read_cross_validation(
    context: TaskContext[CohortSettings], experiment: str, model: str
) -> CrossValidationResult | None:
    """Concatenate the results of `model` in `experiment`, by window, repeat and fold; None if it has none."""
    parts = [read_arrays(file) for file in context.get_inputs(f"{experiment}/{model}").values()]
    if not parts:
        return None
    keys, log_odds, gates = (
        np.concatenate([part[name] for part in parts]) for name in ("keys", "log_odds", "gates")
    )
    order = np.lexsort(keys.T[::-1])
    return CrossValidationResult(log_odds[order], gates[order])


def read_permutation_aucs(
    context: TaskContext[EvaluationSettings], samples: LabelledSamples
) -> tuple[np.ndarray, np.ndarray]:
    """Return the tested models' observed AUCs, and those of the completed permutations, a row for each."""
    settings = context.settings
    results = {
        name: result
        for name in registry.get_permuted_members(settings.models)
        if (result := read_cross_validation(context, "folds", name))
    }
    splits = samples.make_splits(settings.folds, settings.seed)
    (observed,) = compute_tested_aucs(
        settings.models, results, splits, settings.folds, samples.design.weights
    )
    return observed, np.vstack(
        [read_arrays(file)["aucs"] for file in context.get_inputs("permuted").values()]
    )
