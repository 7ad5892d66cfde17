"""Map the template into one scan's mean image, through its anatomical image if it has one."""

from boldgraph.config.types import Species, Warp
from boldgraph.interfaces.registration import Coregister
from boldgraph.steps.context import StepSettings, TaskContext
from boldgraph.steps.scan._interfaces import AnatomyContrast, run_interface


class Settings(StepSettings):
    species: Species
    contrast: AnatomyContrast | None  # None without an anatomical image
    warp: Warp


def run_step(context: TaskContext[Settings]) -> None:
    outputs = run_interface(
        context,
        Coregister,
        {"mapping_file": "mapping", "overlay_file": "overlay"},
        mean_file=context.inputs["mean"],
        anatomy_file=context.inputs.get("anatomy"),
        normalisation_file=context.inputs.get("normalisation"),
        template_dir=context.inputs["template"],
        species=context.settings.species,
        contrast=context.settings.contrast,
        warp=context.settings.warp,
    )
    metadata = context.scan_metadata
    metadata["registration"] = metadata.get("registration", {}) | {"functional": outputs["check"]}
