"""Start a run: unpublish what is stale, and write the files that its jobs and the progress display read."""

import json
import pickle
import re
import shutil
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Self

from boldgraph.common.formatting import format_count, format_list
from boldgraph.execution.batching import Batch, Cost
from boldgraph.execution.request import RunRequest
from boldgraph.execution.staleness import Plan
from boldgraph.provenance.digests import list_files
from boldgraph.provenance.output_directory import LOGS
from boldgraph.provenance.record import CONFIG_FILE_PREFIX
from boldgraph.provenance.versions import describe_mixed_versions

_PARTICIPANT_ID = re.compile(r"sub-[^\W_]+")


@dataclass(frozen=True)
class Schedule:
    """The jobs of one run, as cluster nodes and the command line see them."""

    costs: dict[str, Cost]  # by batch id
    logs: dict[str, str]  # by batch id, relative to the output directory
    task_names: dict[str, list[str]]  # by step
    titles: dict[str, str]  # by step

    @classmethod
    def load(cls, request: RunRequest) -> Self | None:
        """Return the schedule of `request`, or None if its run has not started."""
        file = request.run_directory / "schedule.pickle"
        return pickle.loads(file.read_bytes()) if file.exists() else None

    def save(self, request: RunRequest) -> None:
        temporary = request.run_directory / "schedule.tmp"
        temporary.write_bytes(pickle.dumps(self))
        temporary.replace(temporary.with_suffix(".pickle"))


def save_request(request: RunRequest) -> Path:
    file = request.run_directory / "request.pickle"
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(pickle.dumps(request))
    return file


def load_request(file: Path) -> RunRequest:
    return pickle.loads(file.read_bytes())


def get_spec_file(request: RunRequest, batch_id: str) -> Path:
    return request.run_directory / f"{batch_id}.json"


def unpublish_stale_results(plan: Plan) -> None:
    """Move stale and obsolete results to the cache. The caller must hold the locks of `plan.request`."""
    request, directory = plan.request, plan.request.output_directory
    # A job that outlived a killed run finds its specification gone, and publishes nothing.
    for other in request.run_directory.parent.glob(f"{request.scope}-*" if request.is_concurrent else "*"):
        if other != request.run_directory:
            shutil.rmtree(other, ignore_errors=True)
    for task_id in plan.obsolete:
        directory.move_outputs_to_cache(task_id, (), plan.digests, request.backup_directory)
    for task_id, stale in reversed(plan.stale.items()):
        directory.move_outputs_to_cache(
            task_id, stale.task.outputs.values(), plan.digests, request.backup_directory
        )
    _unpublish_obsolete_logs(plan)
    if not request.is_concurrent:  # another run may be about to fill a directory
        directory.remove_empty_directories()
    directory.save_digests(plan.digests, request.scope, replace_others=not request.is_concurrent)
    directory.save_source_path("input", request.study.root)
    directory.save_source_path("table", request.study.config.groups.table)


def write_job_specs(plan: Plan, batches: list[Batch]) -> None:
    request = plan.request
    external_files = {
        Path(location)
        for stale in plan.due
        for name, location in stale.spec.inputs.values()
        if name.startswith(CONFIG_FILE_PREFIX)
    }
    shared = {
        "source": str(request.study.root),
        "output": str(request.output_directory.root),
        "backup": str(request.backup_directory.root),
        "reuse_directory": request.reuse_directory and str(request.reuse_directory),
        "external_directories": sorted({str(file.parent) for file in external_files}),
        "is_concurrent": request.is_concurrent,
        "snakemake_version": version("snakemake"),
    }
    for batch in batches:
        file = get_spec_file(request, batch.id)
        file.parent.mkdir(parents=True, exist_ok=True)
        specs = [plan.stale[task.id].spec for task in batch.tasks]
        file.write_text(json.dumps(shared | {"tasks": specs}, default=asdict))


def describe_run(request: RunRequest) -> list[str]:
    """Return what the user must know about the output directory after a run."""
    directory, backup = request.output_directory, request.backup_directory.root
    records = filter(None, map(directory.read_record, directory.list_task_ids()))
    messages = describe_mixed_versions(records)
    if files := [str(file.relative_to(backup)) for file in sorted(backup.rglob("*")) if file.is_file()]:
        count = format_count(len(files), "edited or unrecorded file")
        messages.append(f"Set aside {count} in {backup}: {format_list(files)}.")
    if request.reuse_directory:
        messages.append(f"The full study's results are unchanged. The subset's are in {directory.root}.")
    return messages


def _unpublish_obsolete_logs(plan: Plan) -> None:
    """Move to the cache each job log that names a participant who is no longer in the study."""
    request, directory = plan.request, plan.request.output_directory
    known = " ".join([*request.unselected, *(participant.id for participant in request.study.participants)])
    participants = set(_PARTICIPANT_ID.findall(known))
    for file in [file for step in plan.graph.titles for file in list_files(directory.root / LOGS / step)]:
        path = str(file.relative_to(directory.root))
        if not participants.issuperset(
            _PARTICIPANT_ID.findall(path + "\n" + file.read_text(errors="replace"))
        ):
            directory.move_file(path, directory.cache)
    # Version 0.1.0 published Snakemake's log, which holds this machine's paths.
    if (directory.root / LOGS / "snakemake.log").exists():
        directory.move_file(f"{LOGS}/snakemake.log", directory.cache)
