"""Write a run, or its voxelwise contrasts, in template space."""

from boldgraph.config.types import Species
from boldgraph.interfaces.extraction import TemplateImages
from boldgraph.steps.context import StepSettings, TaskContext
from boldgraph.steps.scan._interfaces import get_bold_files, get_transform_files, run_interface


class Settings(StepSettings):
    species: Species
    fwhm: float  # mm
    repetition_time: float | None  # seconds; None reads it from the header
    bold: bool
    contrast: bool


def run_step(context: TaskContext[Settings]) -> None:
    settings = context.settings
    run_interface(
        context,
        TemplateImages,
        {"bold_file": "bold_image", "contrast_file": "contrast_image"},
        in_files=get_bold_files(context),
        weights_file=context.inputs.get("weights") if settings.contrast else None,
        species=settings.species,
        fwhm=settings.fwhm,
        repetition_time=settings.repetition_time,
        write_bold=settings.bold,
        percent=context.scan_metadata.get("glm", {}).get("units") != "input",
        **get_transform_files(context),
    )
