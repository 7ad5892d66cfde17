"""The result of discovery: metadata and paths, with no image or time series loaded."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from boldgraph.config.types import Entry
from boldgraph.errors import ScanError

if TYPE_CHECKING:  # steps import this module, and must not load the models
    from boldgraph.config.models import Config


@dataclass(frozen=True)
class Participant:
    """A row of the participants table, or a subject who has scans and no row."""

    id: str  # with its `sub-`, and safe as a file name
    group: str | None = None  # one spelling for each group
    covariates: dict[str, str] = field(default_factory=dict)  # site, age, sex, motion, and those in config
    excluded: str | None = None  # the reason, from the table alone: no row, no group, group not compared


@dataclass(frozen=True)
class Anatomy:
    """An anatomical image."""

    name: str  # sub-01_ses-1_T1w
    relative_directory: str  # sub-01/ses-1
    image: Path
    contrast: Literal["T1w", "T2w"]


@dataclass(frozen=True)
class FieldMap:
    """The images that measure a run's susceptibility distortion.

    The roles of `files` by `kind`: `fieldmap` (fieldmap, magnitude), `phasediff` (phasediff, magnitude),
    `phases` (phase1, phase2, magnitude), `pepolar` (reverse, and forward if it was acquired).
    """

    kind: Literal["fieldmap", "phasediff", "phases", "pepolar"]
    files: dict[str, Path]
    metadata: dict[str, Any]  # BIDS keys: Units, EchoTime1, EchoTime2, PhaseEncodingDirection (of reverse)


@dataclass(frozen=True)
class Scan:
    """A functional run, an ROI time series or a contrast image."""

    name: str  # its BIDS entities: sub-01_ses-1_task-rest_run-1, or just sub-01
    participant: str
    relative_directory: str  # sub-01/ses-1
    files: tuple[Path, ...]  # one file, or a series of 3D images in order
    # The sidecar keys that the steps use (`layouts.runs.METADATA_KEYS`), with RepetitionTime if it is
    # known, and `Part`, which selects this scan's series in a file that holds several.
    metadata: dict[str, Any] = field(default_factory=dict)
    events: Path | None = None
    confounds: Path | None = None
    anatomy: Anatomy | None = None
    field_map: FieldMap | None = None
    acquisition_time: float | None = None  # of one volume in seconds, if the acquisition is sparse
    dropped_volumes: int = 0  # leading volumes of the raw run that another tool removed
    is_denoised: bool = False  # by the tool that wrote the series
    outliers: Path | None = None  # that tool's flags of the volumes that it censored or interpolated
    errors: list[str] = field(default_factory=list)  # faults of its sidecars, which exclude it


@dataclass(frozen=True)
class Factor:
    """A variable of the design's formula."""

    levels: tuple[str, ...]  # the reference first; empty for a continuous variable
    is_within: bool  # whether it varies within subjects


@dataclass(frozen=True)
class DesignSpecification:
    """The resolved `design` settings and each scan's variables. The cohort step builds on these."""

    formula: str
    covariates: Literal["auto"] | tuple[str, ...]
    subject: str  # participant_id, or the variable that joins several ids into one subject
    cluster: str | None
    references: dict[str, str]  # variable -> its reference level, where a setting or the control gives it
    # Scan name (or participant id, in a table of betas) -> variable -> text. It has the scans that the
    # tables do not exclude, and only the variables that the design uses. A missing value has no entry.
    variables: dict[str, dict[str, str]]
    factors: dict[str, Factor]  # by variable of the formula
    group_variable: str | None = None  # the variable of the formula that holds `groups.column`
    measured: tuple[str, ...] = ()  # the variables that the scans' own measurements override
    excluded: dict[str, str] = field(default_factory=dict)  # scan name -> reason, such as a missing value
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Study:
    """The validated input of a run."""

    root: Path  # the input directory, or the table of betas
    entry: Entry
    config: Config  # resolved; a named atlas has filled in `atlas.image` and `atlas.labels`
    participants: tuple[Participant, ...]  # sorted by id: every row and every subject with a scan
    scans: tuple[Scan, ...]  # sorted by name; none for a table of betas
    groups: tuple[str, ...]  # the control first, the rest sorted; empty unless the design tests them
    notes: tuple[str, ...] = ()  # inferred settings, as sentences without paths
    omitted: tuple[Participant, ...] = ()  # those that the setting `participants` leaves out
    design: DesignSpecification | None = None  # None without any tested term


def raise_scan_errors(errors: Sequence[str]) -> None:
    """Raise one ScanError for a scan's `errors`, if it has any."""
    if errors:
        raise ScanError(" ".join(error[0].upper() + error[1:] for error in errors))
