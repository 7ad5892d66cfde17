"""Export the records as a Workflow Run RO-Crate, with a copy of the workflow that ran."""

import json
import shutil

from boldgraph.common.package_resources import ROOT
from boldgraph.provenance.crate import build_workflow_run_crate
from boldgraph.steps.context import StepSettings, TaskContext


class Settings(StepSettings):
    pass


def run_step(context: TaskContext[Settings]) -> None:
    shutil.copyfile(ROOT / "Snakefile", context.prepare_output("snakefile"))
    for role, source, pattern in (("workflow", "workflow", "*/*.smk"), ("environments", "envs", "*.yaml")):
        for file in (ROOT / source).glob(pattern):
            copy = context.prepare_output(role) / file.relative_to(ROOT / source)
            copy.parent.mkdir(exist_ok=True)
            shutil.copyfile(file, copy)
    crate = build_workflow_run_crate(context.records, snakefile=context.outputs["snakefile"])
    context.prepare_output("crate").write_text(json.dumps(crate) + "\n")
