"""Settings that several classification steps share."""

from boldgraph.config.types import Device, ModelName
from boldgraph.steps.context import StepSettings


class CohortSettings(StepSettings):
    remove: list[str]  # columns of the labels table that are regressed out of the features


class TrainingSettings(CohortSettings):
    seed: int
    epochs: int | None  # None for each model's default
    device: Device


class EvaluationSettings(CohortSettings):
    seed: int
    models: list[ModelName]
    folds: int
