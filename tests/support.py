"""Run a study's tasks in the test process, without Snakemake's jobs."""

import shutil
import tempfile
from pathlib import Path

from boldgraph.execution.request import RunRequest
from boldgraph.execution.snakefile import load_task_graph
from boldgraph.provenance.output_directory import OutputDirectory
from boldgraph.steps.context import TaskContext, execute_task, find_step_module


def list_tasks(study, stage=None):
    """List the tasks that the rules define for `study`; with `stage`, those of that package of `steps`."""
    tasks = load_task_graph(RunRequest(study, OutputDirectory(Path("unused")))).tasks.values()
    return [task for task in tasks if stage in (None, find_step_module(task.step).split(".")[2])]


def run_tasks(tasks, output_directory, records=()):
    for task in tasks:
        paths = {role: output_directory / path for role, path in task.inputs.items()}
        inputs = {role: path for role, path in paths.items() if path.exists()}
        with tempfile.TemporaryDirectory() as scratch:
            context = TaskContext(
                task.name, task.settings, inputs, task.outputs, Path(scratch), {}, list(records)
            )
            execute_task(task.step, context, is_per_scan=task.participant is not None)
            if context.staging.exists():
                shutil.copytree(context.staging, output_directory, dirs_exist_ok=True)
