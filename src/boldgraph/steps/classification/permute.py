"""Compute the null AUCs for a range of label permutations, unless the test can stop early."""

from boldgraph.classify.evaluation.cross_validation import cross_validate
from boldgraph.classify.evaluation.permutation import compute_tested_aucs, should_stop_early
from boldgraph.classify.evaluation.relabelling import draw_permuted_labels
from boldgraph.classify.models import registry
from boldgraph.io.files import write_arrays
from boldgraph.steps.classification._inputs import (
    read_features,
    read_permutation_aucs,
    read_samples,
    read_target_metadata,
)
from boldgraph.steps.classification._settings import EvaluationSettings, TrainingSettings
from boldgraph.steps.context import TaskContext


class Settings(TrainingSettings, EvaluationSettings):
    # This task's permutation indices: inclusive, and counted from 1.
    first: int
    last: int
    planned: int | None = None  # the test's total permutation count; None disables early stopping


def run_step(context: TaskContext[Settings]) -> None:
    if not read_target_metadata(context).is_testable:
        return
    settings, samples, features = context.settings, read_samples(context), read_features(context)
    if settings.planned is not None and context.get_inputs("permuted"):
        observed, completed = read_permutation_aucs(context, samples)
        if should_stop_early(observed, completed, settings.planned):
            return

    labellings = draw_permuted_labels(samples.design, settings.seed, range(settings.first, settings.last + 1))
    splits = [
        split
        for labels in labellings
        for split in samples.make_splits(settings.folds, settings.seed, labels=labels)
    ]
    results = {
        name: cross_validate(name, features, splits, samples.confounds, settings.epochs, settings.device)
        for name in registry.get_permuted_members(settings.models)
    }
    aucs = compute_tested_aucs(settings.models, results, splits, settings.folds, samples.design.weights)
    write_arrays(context.prepare_output("result"), {"aucs": aucs})
