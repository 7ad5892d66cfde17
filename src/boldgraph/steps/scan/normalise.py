"""Register one anatomical image to the template."""

from boldgraph.config.types import Species, Warp
from boldgraph.interfaces.registration import Normalise
from boldgraph.steps.context import StepSettings, TaskContext
from boldgraph.steps.scan._interfaces import AnatomyContrast, run_interface


class Settings(StepSettings):
    species: Species
    contrast: AnatomyContrast
    warp: Warp


def run_step(context: TaskContext[Settings]) -> None:
    outputs = run_interface(
        context,
        Normalise,
        {"normalisation_file": "normalisation", "overlay_file": "overlay"},
        anatomy_file=context.inputs["anatomy"],
        template_dir=context.inputs["template"],
        species=context.settings.species,
        contrast=context.settings.contrast,
        warp=context.settings.warp,
    )
    context.scan_metadata["registration"] = {"anatomy": outputs["check"]}
