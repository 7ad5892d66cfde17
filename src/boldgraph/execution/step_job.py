"""The Snakemake job of a step's rule."""

import copy
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from snakemake.exceptions import WorkflowError
from snakemake.io import IOFile, wait_for_files
from snakemake.iocontainers import InputFiles, OutputFiles, Params
from snakemake.jobs import Job


class StepJob(Job):
    """A job that runs a batch of tasks, and leaves its output files to the runner.

    Snakemake's own job deletes its outputs before it starts and after it fails, and requires all of them
    afterwards. That would cost a failed batch its finished tasks, and make every excluded scan an error.
    """

    def __init__(
        self,
        rule: Any,
        dag: Any,
        wildcards: dict[str, str],
        inputs: Iterable[str],
        missing_outputs: Collection[str],
        spec_file: Path,
    ) -> None:
        without_inputs = copy.copy(rule)  # the task graph has evaluated the input functions already
        without_inputs._input, without_inputs.dependencies = InputFiles(), {}
        super().__init__(without_inputs, dag, wildcards)
        self.rule = rule
        self.input = InputFiles(IOFile(path, rule=rule) for path in inputs)
        self.output: Any = OutputFiles(file for file in self.output if file not in missing_outputs)
        self.spec_file = spec_file

    @property
    def params(self) -> Any:
        """The rule's params, evaluated for each task of the batch, reach the job in the file `spec`."""
        return Params(fromdict={"spec": str(self.spec_file)})

    @property
    def non_derived_params(self) -> list[Any]:
        return []

    async def prepare(self) -> None:
        for file in self.log:
            file.prepare()

    def register(self, external_jobid: str | None = None) -> None:
        """Set no incomplete marker: a task without a record is incomplete."""

    def get_wait_for_files(self, skip_input_files: bool = False) -> list[str]:
        return [self.params.spec, *super().get_wait_for_files(skip_input_files=True)]

    async def postprocess(self, error: bool = False, **_: Any) -> None:
        """Wait for the files that targets and users' rules request, which a network file system may delay."""
        if error:
            return
        requested = [file for file in self.output if file in self.dag.targetfiles]
        for job, files in self.dag.depending[self].items():
            requested += [] if isinstance(job, StepJob) else files
        try:
            await wait_for_files(requested, latency_wait=self.dag.workflow.execution_settings.latency_wait)
        except OSError as cause:
            raise WorkflowError(
                f"Rule {self.rule.name} did not write a requested file: its scan is excluded, or the study "
                f"has no such result. {cause}"
            ) from None
