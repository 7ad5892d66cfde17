"""Run one job's tasks: reuse or compute each, record it, and publish it atomically."""

import json
import os
import resource
import shutil
import sys
import tempfile
import time
import traceback
import warnings
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from importlib import import_module
from pathlib import Path

from boldgraph.errors import InputError
from boldgraph.execution.locking import lock_shared_files
from boldgraph.execution.task_spec import TaskSpec
from boldgraph.provenance.digests import DigestCache, hash_file, list_files
from boldgraph.provenance.output_directory import OutputDirectory
from boldgraph.provenance.privacy import redact_paths
from boldgraph.provenance.record import Record
from boldgraph.provenance.versions import get_loaded_versions
from boldgraph.steps.context import TaskContext, execute_task, find_step_module


def run_batch(spec_file: Path) -> int:
    """Run the tasks of `spec_file`, and return the exit status. One failure does not stop the others."""
    batch = json.loads(spec_file.read_text())
    specs = [TaskSpec(**fields) for fields in batch.pop("tasks")]
    runner = Runner(spec_file, **batch)
    warnings.showwarning = lambda message, category, *_, **__: runner.log_message(
        f"{category.__name__}: {message}"
    )
    _get_status_file(spec_file).write_text("")
    failures = []
    for spec in specs:
        start = time.perf_counter()
        try:
            runner.log_message(f"{spec.id}: {runner.run_task(spec)} in {time.perf_counter() - start:.3f} s")
        except Exception as error:
            if not spec_file.exists():
                return 1  # a later run has taken over
            is_input_error = isinstance(error, InputError)
            cause = str(error) if is_input_error else f"{type(error).__name__}: {error}"
            detail = cause if isinstance(error, InputError | OSError) else traceback.format_exc()
            runner.log_message(f"{spec.id} failed: {detail}")
            failures.append({"task": spec.id, "cause": cause, "is_input_error": is_input_error})
    runner.log_message(_describe_resource_usage())
    runner.directory.save_digests(runner.digests, "-".join(spec_file.with_suffix("").parts[-3:]))
    _get_status_file(spec_file).write_text(json.dumps(failures))
    return 0 if not failures else 2 if all(failure["is_input_error"] for failure in failures) else 1


def read_failures(spec_file: Path) -> list[dict[str, str | bool]] | None:
    """Return the failed tasks of a job, or None if it never started."""
    try:
        return json.loads(_get_status_file(spec_file).read_text())
    except FileNotFoundError:
        return None
    except ValueError:
        task_id = f"{spec_file.parent.name}/{spec_file.stem}"
        return [{"task": task_id, "cause": "it was killed, or the disk is full", "is_input_error": False}]


@dataclass(frozen=True)
class Runner:
    spec_file: Path
    source: str  # the study's input
    output: str
    backup: str  # receives users' files that are in the way
    reuse_directory: str | None
    external_directories: list[str]  # of inputs outside the study
    is_concurrent: bool
    snakemake_version: str
    digests: DigestCache = field(default_factory=DigestCache)

    @property
    def directory(self) -> OutputDirectory:
        return OutputDirectory(Path(self.output))

    def log_message(self, text: str) -> None:
        print(self._redact_paths(text), flush=True)

    def run_task(self, spec: TaskSpec) -> str:
        """Bring one task up to date, and return how, for the log."""
        expected = spec.build_expected_record(self.directory, self.digests)
        if self.directory.find_valid_record(expected, self.digests):
            return "done by an earlier attempt"
        if not spec.is_forced and (record := self.directory.cache.find_valid_record(expected, self.digests)):
            self._publish_task(spec, record, self.directory.cache)
            return "reused"
        with tempfile.TemporaryDirectory(dir=self.spec_file.parent, ignore_cleanup_errors=True) as scratch:
            inputs = {role: self.directory.root / spec.inputs[role][1] for role in expected.inputs}
            context = TaskContext(spec.name, spec.settings, inputs, spec.outputs, Path(scratch))
            copied = self._copy_from_full_study(spec, expected, context.staging)
            record = copied or self._compute_task(spec, expected, context)
            self._publish_task(spec, record, OutputDirectory(context.staging))
        return "reused" if copied else "computed"

    def _copy_from_full_study(self, spec: TaskSpec, expected: Record, staging: Path) -> Record | None:
        if self.reuse_directory is None or spec.is_forced:
            return None
        full_study = OutputDirectory(Path(self.reuse_directory))
        record = full_study.find_valid_record(expected, self.digests)
        for path in record.outputs if record else ():
            (staging / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(full_study.root / path, staging / path)
        return record

    def _compute_task(self, spec: TaskSpec, expected: Record, context: TaskContext) -> Record:
        import_module(find_step_module(spec.step))  # so that the recorded times exclude imports
        started = _get_timestamp()
        context.records.extend(json.loads(file.read_text()) for file in context.get_inputs("record").values())
        execute_task(
            spec.step,
            context,
            spec.is_per_scan,
            lambda reason: self._redact_paths(reason).replace("INPUT/", ""),
        )
        outputs = {}
        for path in spec.outputs.values():
            staged = context.staging / path
            for file in [staged] if staged.is_file() else list_files(staged):
                outputs[str(file.relative_to(context.staging))] = hash_file(file)
        return replace(
            expected,
            outputs=outputs,
            versions=get_loaded_versions() | {"snakemake": self.snakemake_version},
            started=started,
            ended=_get_timestamp(),
            slurm_job=os.environ.get("SLURM_JOB_ID"),
        )

    def _publish_task(self, spec: TaskSpec, record: Record, source: OutputDirectory) -> None:
        is_shared = self.is_concurrent and not spec.is_per_scan
        with lock_shared_files(self.directory) if is_shared else nullcontext():
            if not self.spec_file.exists():
                raise RuntimeError("a later run has taken over the output directory")
            if not (is_shared and self.directory.find_valid_record(record, self.digests)):
                self.directory.publish(record, source, self.digests, OutputDirectory(Path(self.backup)))

    def _redact_paths(self, text: str) -> str:
        return redact_paths(text, Path(self.source), Path(self.output), map(Path, self.external_directories))


def _get_status_file(spec_file: Path) -> Path:
    """The file is empty while the job runs, and then lists its failures."""
    return spec_file.with_suffix(".status")


def _describe_resource_usage() -> str:
    usage = resource.getrusage(resource.RUSAGE_SELF)
    peak_mebibytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return f"The job used {usage.ru_utime + usage.ru_stime:.2f} CPU seconds and {peak_mebibytes:.0f} MiB."


def _get_timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")
