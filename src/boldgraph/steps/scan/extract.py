"""Extract the ROI time series, confounds and carpet plot of a raw or preprocessed run."""

from collections.abc import Sequence
from typing import Any

from boldgraph.config.types import Species
from boldgraph.interfaces.extraction import AtlasExtract
from boldgraph.interfaces.registration_files import read_template
from boldgraph.io.nifti import open_run
from boldgraph.io.tsv import read_table
from boldgraph.preprocess.registration.overlay import render_overlay
from boldgraph.preprocess.registration.space_check import check_template_space
from boldgraph.preprocess.registration.volume import ImageVolume
from boldgraph.steps.context import StepSettings, TaskContext
from boldgraph.steps.scan._interfaces import (
    NonSteadySetting,
    get_bold_files,
    get_non_steady_count,
    get_transform_files,
    run_interface,
)
from boldgraph.study.model import raise_scan_errors

_TEMPLATE_MAPS = {"mask_file": "mask.nii.gz", "white_matter_file": "wm.nii.gz", "csf_file": "csf.nii.gz"}
_MEAN_VOLUME_COUNT = 8  # leading volumes averaged for the space check


class Settings(StepSettings):
    species: Species
    fwhm: float  # mm
    head_radius: float  # mm
    min_coverage: float
    repetition_time: float | None  # seconds; None reads it from the header
    non_steady: NonSteadySetting | None = None  # None for a raw run, whose count is in `motion`
    errors: Sequence[str] = ()  # faults that discovery found in the scan's sidecars


def run_step(context: TaskContext[Settings]) -> None:
    settings = context.settings
    raise_scan_errors(settings.errors)
    template = context.inputs["template"]
    map_files: dict[str, Any] = {
        trait: template / name for trait, name in _TEMPLATE_MAPS.items() if (template / name).exists()
    }
    run_interface(
        context,
        AtlasExtract,
        {"regions_file": "regions", "confounds_file": "confounds", "carpet_file": "carpet"},
        in_files=get_bold_files(context),
        atlas_file=context.inputs["atlas"],
        confounds_file=context.inputs.get("confounds"),
        regions=read_table(context.inputs["region_table"])["region"].tolist(),
        species=settings.species,
        fwhm=settings.fwhm,
        head_radius=settings.head_radius,
        min_coverage=settings.min_coverage,
        repetition_time=settings.repetition_time,
        non_steady=get_non_steady_count(settings.non_steady),
        **get_transform_files(context),
        **map_files,
    )
    if "overlay" in context.outputs:
        _check_external_registration(context)


def _check_external_registration(context: TaskContext[Settings]) -> None:
    """Write the overlay and the registration verdict of a run that another tool normalised."""
    bold_run = open_run(get_bold_files(context), context.settings.species)
    mean = ImageVolume.from_image(bold_run.grid.to_image(bold_run.compute_mean(_MEAN_VOLUME_COUNT)))
    template = read_template(context.inputs["template"])
    render_overlay(mean, template).save(context.prepare_output("overlay"))
    context.scan_metadata["registration"] = {
        "functional": check_template_space(mean, template, context.settings.species)
    }
