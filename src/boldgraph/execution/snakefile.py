"""Open a study for the Snakefile, however it is read: directly, as a module, on a cluster node, or here."""

import atexit
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

from snakemake.api import SnakemakeApi
from snakemake.settings.types import ConfigSettings, OutputSettings, Quietness, ResourceSettings
from snakemake_interface_executor_plugins.settings import ExecMode

from boldgraph.common.package_resources import ROOT
from boldgraph.config.loading import read_config, resolve_config
from boldgraph.execution.exit_status import exit_on_input_error
from boldgraph.execution.request import RunRequest, create_request
from boldgraph.execution.schedule import load_request
from boldgraph.execution.study_workflow import StudyWorkflow
from boldgraph.execution.tasks import TaskGraph
from boldgraph.study.discover import load_study


def open_study_workflow(workflow: Any) -> StudyWorkflow:
    """Load the study that `workflow` is configured for, and direct the rules' paths to its output."""
    module = workflow.globals["__name__"] if workflow.modifier.parent_modifier else None
    opened = vars(workflow).setdefault("study_workflows", {})  # each `use rule` reads a module again
    if module not in opened:
        with exit_on_input_error():
            opened[module] = _create_study_workflow(workflow, module)
    return opened[module]


def load_task_graph(request: RunRequest) -> TaskGraph:
    """Read the Snakefile in this process, and return the tasks of `request`. Nothing is written."""
    with SnakemakeApi(OutputSettings(quiet={Quietness.ALL}, enable_file_logging=False)) as api:
        workflow = api.workflow(
            ResourceSettings(cores=1),
            ConfigSettings(config={"run_request": lambda: request}),  # a function survives deepcopy as it is
            snakefile=ROOT / "Snakefile",
        )._workflow
        return workflow.study_workflows[None].graph


def _create_study_workflow(workflow: Any, module: str | None) -> StudyWorkflow:
    variable = f"BOLDGRAPH_REQUEST_{module or ''}"
    is_worker = workflow.workflow_settings.exec_mode != ExecMode.DEFAULT
    stored = workflow.config.get("run_request") or (is_worker and os.environ.get(variable))
    if callable(stored):
        return StudyWorkflow(workflow, stored(), "", variable)
    if module:
        # The parent workflow keeps its working directory, so the rules' paths get a prefix instead.
        paths = workflow.modifier.path_modifier
        output = Path(paths.prefix or "", workflow.config.get("output", "" if paths.prefix else "results"))
        request = (
            load_request(Path(stored)) if stored else _discover_study(workflow.config, {"output": output})
        )
        # A subset's results lie below `output`.
        paths.prefix = f"{output / os.path.relpath(request.output_directory.root, output)}/"
        return StudyWorkflow(workflow, request, paths.prefix, variable)
    request = load_request(Path(stored)) if stored else _discover_study(*_list_config_layers(workflow))
    output = request.output_directory.root
    workflow.overwrite_workdir = None  # `--directory` says where relative paths start; jobs run in the output
    if workflow.output_settings.dryrun and not output.exists():  # Snakemake writes to its working directory
        output = Path(tempfile.mkdtemp(prefix="boldgraph-dry-run-"))
        atexit.register(shutil.rmtree, output, ignore_errors=True)
    workflow.workdir(output)
    return StudyWorkflow(workflow, request, "", variable)


def _list_config_layers(workflow: Any) -> list[dict[str, Any]]:
    if "boldgraph" in workflow.config:  # a Snakefile that includes this one has settings of its own
        return [workflow.config["boldgraph"]]
    # Read the files again: Snakemake's YAML parser turns the id 010 into 8, and the group NO into false.
    files = list(dict.fromkeys(Path(file).absolute() for file in workflow.configfiles))
    if not files:
        return [workflow.config]
    return [*map(read_config, files), dict(workflow.config_settings.config)]


def _discover_study(*layers: dict[str, Any]) -> RunRequest:
    return create_request(load_study(resolve_config(*layers)))
