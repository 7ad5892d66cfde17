"""Schemas of the JSON files that the classification steps write and read."""

from pydantic import BaseModel

from boldgraph.classify.evaluation.confounds import CovariateLevels
from boldgraph.classify.features import WindowSpec

# The stored model's format. Increment it when the features or a model's weights change their meaning.
FORMAT_VERSION = 1


class FeatureMetadata(BaseModel, frozen=True):
    """preparation.json: the regions, windows and volumes from which the features were computed."""

    regions: list[str]
    dropped_regions: list[str]
    windows: WindowSpec
    cropped_to: int | None  # the maximum volume count; None if no series was truncated
    shortest: int  # the volume count of the shortest series


class TargetMetadata(BaseModel, frozen=True):
    """target.json: the classified term of the study design, and the scans of each sample."""

    term: str
    status: str
    is_testable: bool
    adjusted_for: list[str]
    units: int
    within_subject: bool
    sample_scans: list[list[int]]  # indices into the cohort's flattened runs
    fingerprints: list[str]  # of those scans
    notes: list[str]


class ModelMetadata(BaseModel, frozen=True):
    """The stored model's description. model.json holds these keys, then those of `FeatureMetadata`."""

    format_version: int
    model: str
    removed: CovariateLevels
    sites: list[str]
    control: str
    positive: str
    seed: int
    epochs: int | None
    # Optional in format 1.
    term: str = "group"
    within_subject: bool = False
    repetition_times: list[float] = []  # of the training scans, in seconds
    fingerprints: list[str] = []
