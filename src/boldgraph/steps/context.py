"""The interface between the runner and a step: a module with a `Settings` model and `run_step(context)`."""

import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict

from boldgraph.errors import InputError


class StepSettings(BaseModel):
    """Base of each step's `Settings`, whose fields are the `params` of its rule."""

    model_config = ConfigDict(frozen=True, extra="forbid")


@dataclass(frozen=True)
class TaskContext[S]:
    """One task, ready to run. The runner publishes the staged outputs when the step returns."""

    name: str
    settings: S
    inputs: dict[str, Path]  # by role; an optional file that was not written has no entry
    outputs: dict[str, str]  # by role, relative to the output directory; a directory ends in "/"
    scratch: Path
    # Inherited from the scan's earlier steps, and saved as the output role `facts`.
    scan_metadata: dict[str, Any] = field(default_factory=dict)
    records: list[dict[str, Any]] = field(default_factory=list)  # the contents of the inputs `record/*`

    @property
    def staging(self) -> Path:
        return self.scratch / "outputs"

    def prepare_output(self, role: str) -> Path:
        """Return the staged path of output `role`, after creating its directory."""
        path = self.staging / self.outputs[role]
        (path if self.outputs[role].endswith("/") else path.parent).mkdir(parents=True, exist_ok=True)
        return path

    def get_inputs(self, kind: str) -> dict[str, Path]:
        """Return the inputs whose role is `kind/<key>`, by key, in the rule's order."""
        prefix = f"{kind}/"
        return {
            role.removeprefix(prefix): path for role, path in self.inputs.items() if role.startswith(prefix)
        }


def list_steps() -> list[str]:
    return sorted(file.stem for file in Path(__file__).parent.glob("*/[a-z]*.py"))


@cache
def find_step_module(step: str) -> str:
    """Return the name of the module `steps/<stage>/<step>.py`, without importing it."""
    (file,) = Path(__file__).parent.glob(f"*/{step}.py")
    return f"boldgraph.steps.{file.parent.name}.{step}"


def execute_step(step: str, context: TaskContext[Any]) -> None:
    """Validate the JSON in `context.settings` against the step's `Settings`, and run the step."""
    module = import_module(find_step_module(step))
    module.run_step(replace(context, settings=module.Settings.model_validate(context.settings)))


def execute_task(
    step: str, context: TaskContext[Any], is_per_scan: bool, format_reason: Callable[[str], str] = str
) -> None:
    """Run a step and save its `scan_metadata`. In a scan's chain, an InputError excludes the scan."""
    metadata = context.scan_metadata
    if is_per_scan and "facts" in context.outputs:
        for role in ("anatomy_facts", "facts"):
            if role in context.inputs:
                _merge_metadata(metadata, json.loads(context.inputs[role].read_text()))
        try:
            if "excluded" not in metadata:
                execute_step(step, context)
        except InputError as error:
            shutil.rmtree(context.staging, ignore_errors=True)
            metadata["excluded"] = format_reason(str(error))
    else:
        execute_step(step, context)
    if "facts" in context.outputs:
        context.prepare_output("facts").write_text(json.dumps(metadata, default=lambda array: array.tolist()))


def _merge_metadata(metadata: dict[str, Any], other: dict[str, Any]) -> None:
    """Where two chains meet, as a run and its anatomy do, keep the notes and checks of both."""
    for key, value in other.items():
        if key == "notes":
            metadata[key] = list(dict.fromkeys([*metadata.get(key, []), *value]))
        elif isinstance(value, dict) and isinstance(metadata.get(key), dict):
            metadata[key] |= value
        else:
            metadata[key] = value
