"""The settings as frozen pydantic models, with the keys and the key order of config.yaml.

The models hold types and bounds; the defaults are in config.yaml. To add a setting, add a field here and a
line there, then regenerate the JSON Schema with `python -m boldgraph.config.schema`. A field's `description`
completes the sentence "Use ..." in the message for an invalid value; without one, the type is described.
"""

from operator import attrgetter
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from boldgraph.config.fields import (
    FROM_SPECIES,
    NORMALIZED,
    PAIR,
    UNIQUE,
    NonNegative,
    PathSetting,
    Positive,
    Proportion,
    ResampleCount,
    Section,
    Text,
    get_member_types,
    iter_fields,
    normalize_case,
)
from boldgraph.config.types import (
    Analysis,
    AnalysisLevel,
    DagRows,
    DagScore,
    DagSolver,
    Device,
    GlobalSignalMode,
    MatrixScale,
    ModelName,
    PenaltySelection,
    Species,
    Warp,
)

_STRATEGY = "(none|detrend|motion6|motion24|tissue|acompcor|global|scrub)"


class SeriesConfig(Section):
    variable: Text | None


class MatricesConfig(Section):
    scale: MatrixScale


class GroupsConfig(Section):
    table: PathSetting | None
    column: Text
    control: Text | None
    compare: list[Text]


class DesignConfig(Section):
    formula: Text | None
    covariates: Literal["auto"] | Annotated[list[Text], UNIQUE] = Field(
        description="auto or a list of columns, as in [age, batch]"
    )
    subject: Text | None
    cluster: Text | None
    references: dict[str, Text] = Field(description="each factor with a level, as in {acq: yellow}")


class AtlasConfig(Section):
    name: Text | None
    image: PathSetting | None
    labels: PathSetting | None
    networks: PathSetting | None


class TemplateConfig(Section):
    image: PathSetting | None
    mask: PathSetting | None
    white_matter: PathSetting | None
    csf: PathSetting | None


class RealignConfig(Section):
    non_steady: Annotated[int, Field(ge=0)] | Literal["auto"] = Field(
        description="auto or a number of volumes"
    )
    slice_timing: bool
    unwarp: Literal["auto"] | bool = Field(description="auto, true or false")
    distortion: bool


class RegistrationConfig(Section):
    anatomy: bool
    warp: Annotated[Warp, FROM_SPECIES]


class SmoothingConfig(Section):
    fwhm: Annotated[float, Field(ge=0, le=30), NORMALIZED, FROM_SPECIES]


class ImagesConfig(Section):
    bold: bool
    contrast: bool


class DenoiseConfig(Section):
    strategy: (
        Annotated[str, Field(pattern=rf"^{_STRATEGY}( ?\+ ?{_STRATEGY})*$"), BeforeValidator(normalize_case)]
        | None
    ) = Field(
        description="none, detrend, motion6, motion24, tissue, acompcor, global or scrub, "
        "or several joined by +"
    )
    band: Annotated[list[NonNegative | None], PAIR] | Annotated[list[None], Field(max_length=0)] | None = (
        Field(description="[low, high] in Hz, as in [0.01, 0.1], or [] for no filter")
    )
    censor: NonNegative | None


class GlmConfig(Section):
    contrast: Text | Annotated[list[Text], Field(min_length=1)] | None = Field(
        description="an expression over trial types, as in faces - houses, or a list of them"
    )
    high_pass: NonNegative
    derivative: bool
    motion: bool


class WindowsConfig(Section):
    count: int = Field(ge=1, le=1000)
    length: int | None = Field(ge=4)
    step: int | None = Field(ge=1)


class QualityConfig(Section):
    head_radius: Annotated[Positive, FROM_SPECIES]
    spike: Annotated[Positive, FROM_SPECIES]
    max_mean_fd: Annotated[Positive, FROM_SPECIES]
    min_degrees_of_freedom: NonNegative
    min_coverage: Proportion
    max_missing_regions: Proportion
    include: list[Text]
    exclude: dict[str, Text] = Field(
        description="each subject or scan with a reason, as in {sub-01: woke up}"
    )


class StatisticsConfig(Section):
    resamples: ResampleCount


class ClassificationConfig(Section):
    models: Annotated[list[ModelName], Field(min_length=1), UNIQUE]
    folds: int = Field(ge=2, le=1000)
    repeats: int = Field(ge=1, le=1000)
    permutations: ResampleCount
    epochs: int | None = Field(ge=1)
    covariates: list[Text]
    harmonise: bool
    leave_one_site_out: bool
    single_windows: bool
    device: Device


class DagConfig(Section):
    score: DagScore
    solver: DagSolver
    penalties: PenaltySelection | Annotated[list[NonNegative], PAIR] = Field(
        description="fixed, cv or two numbers, [within a group, across groups]"
    )
    threshold: NonNegative | None
    rows: DagRows
    subsamples: ResampleCount
    permutations: ResampleCount
    priors: PathSetting | None
    covariates: list[Text]
    global_signal: GlobalSignalMode | Annotated[int, Field(ge=0)] = Field(
        description="auto, remove, keep or a number of components"
    )
    screen: Annotated[float, Field(gt=0, le=1), NORMALIZED] | None
    skew: bool
    undirected: bool | Literal["tested"] = Field(description="true, false or tested")


class Config(Section):
    """All settings of a run."""

    input: PathSetting | None
    output: PathSetting
    level: AnalysisLevel
    participants: list[Text]

    species: Species
    preset: Text | None
    seed: int = Field(ge=0, le=2**32 - 1)
    analyses: Annotated[list[Analysis], UNIQUE]
    repetition_time: Annotated[float, Field(ge=0.02, le=60), NORMALIZED] | None = Field(
        description="seconds, not milliseconds, from 0.02 to 60"
    )
    task: Text | None
    space: Text | None
    select: dict[str, Text] = Field(description="BIDS entities with their labels, as in {ses: 1}")

    series: SeriesConfig
    matrices: MatricesConfig
    groups: GroupsConfig
    design: DesignConfig
    atlas: AtlasConfig
    template: TemplateConfig
    realign: RealignConfig
    registration: RegistrationConfig
    smoothing: SmoothingConfig
    images: ImagesConfig
    denoise: DenoiseConfig
    glm: GlmConfig
    windows: WindowsConfig
    quality: QualityConfig
    statistics: StatisticsConfig
    classification: ClassificationConfig
    dag: DagConfig

    def get_files(self) -> dict[str, Path]:
        """Return the files that the settings name, by dotted key. `input` and `output` are not included."""
        paths = {key: attrgetter(key)(self) for key in PATH_KEYS if key not in ("input", "output")}
        return {key: path for key, path in paths.items() if path is not None}


# Every section and setting, by dotted key.
FIELDS = dict(iter_fields(Config))
PATH_KEYS = tuple(key for key, field in FIELDS.items() if Path in get_member_types(field.annotation))
