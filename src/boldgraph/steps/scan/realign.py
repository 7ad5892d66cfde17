"""Estimate a raw run's motion, unwarp and susceptibility distortion, and write its mean image."""

from collections.abc import Sequence
from typing import Any, Literal

from boldgraph.config.types import Species
from boldgraph.interfaces.motion import Realign
from boldgraph.steps.context import StepSettings, TaskContext
from boldgraph.steps.scan._interfaces import (
    NonSteadySetting,
    get_bold_files,
    get_non_steady_count,
    run_interface,
)
from boldgraph.study.layouts.sidecars import get_usable_slice_times
from boldgraph.study.model import raise_scan_errors


class FieldMapSettings(StepSettings):
    metadata: dict[str, Any]  # the field map's BIDS sidecar


class Settings(StepSettings):
    species: Species
    non_steady: NonSteadySetting
    slice_timing: bool
    unwarp: bool | Literal["auto"]
    distortion: bool  # if false, the task has neither `field_map` nor the inputs `field_map/*`
    metadata: dict[str, Any]  # the run's BIDS sidecar
    field_map: FieldMapSettings | None = None
    acquisition_time: float | None = None  # of one volume in a sparse acquisition, in seconds
    errors: Sequence[str] = ()  # faults that discovery found in the scan's sidecars


def run_step(context: TaskContext[Settings]) -> None:
    settings, sidecar = context.settings, context.settings.metadata
    raise_scan_errors(settings.errors)
    run_interface(
        context,
        Realign,
        {"mean_image": "mean", "motion_file": "motion", "realignment_parameters": "rp"},
        in_files=get_bold_files(context),
        species=settings.species,
        repetition_time=sidecar.get("RepetitionTime"),
        non_steady=get_non_steady_count(settings.non_steady),
        slice_timing=get_usable_slice_times(sidecar.get("SliceTiming")) if settings.slice_timing else None,
        acquisition_time=settings.acquisition_time,
        slice_encoding_direction=sidecar.get("SliceEncodingDirection"),
        phase_encoding_direction=sidecar.get("PhaseEncodingDirection"),
        total_readout_time=sidecar.get("TotalReadoutTime"),
        unwarp=settings.unwarp,
        field_map=context.get_inputs("field_map"),
        field_map_metadata=settings.field_map.metadata if settings.field_map else None,
    )
