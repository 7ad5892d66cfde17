"""Convert a user-supplied connectivity matrix to a standard table. The cohort step decides its scale."""

from boldgraph.io.tsv import write_table
from boldgraph.steps.context import StepSettings, TaskContext
from boldgraph.study.model import raise_scan_errors
from boldgraph.study.readers.matrices import read_connectivity


class Settings(StepSettings):
    part: str | None  # selects the matrix in a .mat file that holds several
    errors: list[str]  # faults that discovery found in the scan's sidecars


def run_step(context: TaskContext[Settings]) -> None:
    raise_scan_errors(context.settings.errors)
    matrix = read_connectivity(context.inputs["matrix"], context.inputs.get("labels"), context.settings.part)
    write_table(context.prepare_output("matrix"), matrix)
