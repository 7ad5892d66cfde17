"""Run a Nipype interface as a step: map input roles to its traits, and its results to output roles."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from boldgraph.preprocess.motion.slice_timing import KERNEL_RADIUS
from boldgraph.steps.context import TaskContext

type AnatomyContrast = Literal["T1w", "T2w"]
type NonSteadySetting = int | Literal["auto"]


def get_bold_files(context: TaskContext[Any]) -> list[Path]:
    return list(context.get_inputs("bold").values())


def get_transform_files(context: TaskContext[Any]) -> dict[str, Any]:
    """Return the inputs that take a raw run to template space, by trait name. A preprocessed run has none."""
    roles = {"mean_image": "mean", "motion_file": "motion", "mapping_file": "mapping"}
    return {trait: context.inputs.get(role) for trait, role in roles.items()}


def get_non_steady_count(setting: NonSteadySetting | None) -> int | None:
    """Return the configured number of dummy scans, or None if they are to be detected."""
    return None if setting == "auto" else setting


def get_outlier_options(context: TaskContext[Any]) -> dict[str, Any]:
    """Return the traits of outlier censoring. Slice-timing correction spreads a dropout over its kernel."""
    margin = KERNEL_RADIUS if context.scan_metadata.get("slice_timing") else 0
    return {"censor_outliers": context.settings.censor != 0, "outlier_margin": margin}


def run_interface(
    context: TaskContext[Any],
    interface: type,
    output_roles: Mapping[str, str],
    *,
    metadata_key: str | None = None,
    **inputs: Any,
) -> dict[str, Any]:
    """Run `interface` with the `inputs` that are not None, and return the outputs that are not handled here.

    Each file named in `output_roles` moves to its role. The outputs `facts` and `notes` are merged into
    `context.scan_metadata`; `facts` is nested under `metadata_key` if that is set.
    """
    defined_inputs = {trait: value for trait, value in inputs.items() if value is not None}
    outputs = interface(**defined_inputs).run(cwd=str(context.scratch.absolute())).outputs.get_traitsfree()
    for trait, role in output_roles.items():
        if trait in outputs:
            Path(outputs.pop(trait)).rename(context.prepare_output(role))
    metadata, measurements = context.scan_metadata, outputs.pop("facts", {})
    metadata.update({metadata_key: measurements} if metadata_key else measurements)
    if "notes" in outputs:
        metadata["notes"] = list(dict.fromkeys([*metadata.get("notes", ()), *outputs.pop("notes")]))
    return outputs
