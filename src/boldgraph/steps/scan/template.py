"""Prepare the template once for all registrations."""

from boldgraph.config.types import Species
from boldgraph.interfaces.registration_files import TEMPLATE_ROLES, write_template
from boldgraph.steps.context import StepSettings, TaskContext


class Settings(StepSettings):
    species: Species


def run_step(context: TaskContext[Settings]) -> None:
    # The bundled files are hashed inputs: the nilearn of this step's environment may hold other ones.
    context.scan_metadata["notes"] = write_template(
        context.prepare_output("template"),
        {role: path for role, path in context.inputs.items() if role in TEMPLATE_ROLES},
        context.settings.species,
        bundled_files=context.get_inputs("bundled"),
    )
