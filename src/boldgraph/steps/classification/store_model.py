"""Fit the primary model to all samples, and store it as JSON and plain arrays."""

from boldgraph.classify.models.fitted import fit_cohort
from boldgraph.config.types import ModelName
from boldgraph.io.files import write_arrays, write_json
from boldgraph.io.tsv import read_table
from boldgraph.steps.classification._formats import FORMAT_VERSION, ModelMetadata
from boldgraph.steps.classification._inputs import (
    read_feature_metadata,
    read_features,
    read_samples,
    read_target_metadata,
)
from boldgraph.steps.classification._settings import TrainingSettings
from boldgraph.steps.context import TaskContext


class Settings(TrainingSettings):
    model: ModelName


def run_step(context: TaskContext[Settings]) -> None:
    settings, samples, features = context.settings, read_samples(context), read_features(context)
    labels, confounds = samples.labels, samples.confounds
    fitted = fit_cohort(
        settings.model, features, labels, confounds, settings.seed, settings.epochs, settings.device
    )
    write_arrays(context.prepare_output("weights"), fitted.to_arrays())
    target, scans = read_target_metadata(context), read_table(context.inputs["scans"])
    scans = scans[scans["included"] & scans["participant_id"].isin(samples.table["participant_id"])]
    metadata = ModelMetadata(
        format_version=FORMAT_VERSION,
        model=settings.model,
        removed=samples.removed_covariates,
        sites=sorted(samples.table["site"].dropna().unique()),
        control=samples.groups["control"],
        positive=samples.groups["positive"],
        seed=settings.seed,
        epochs=settings.epochs,
        term=target.term,
        within_subject=target.within_subject,
        repetition_times=sorted(set(scans["repetition_time"].dropna())),
        fingerprints=target.fingerprints,
    )
    content = metadata.model_dump() | read_feature_metadata(context).model_dump()
    write_json(context.prepare_output("model"), content)
