"""A task in the form that a job receives: self-contained, and serialisable as JSON."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from boldgraph.execution.tasks import Task, TaskGraph
from boldgraph.provenance.digests import DigestCache
from boldgraph.provenance.output_directory import OutputDirectory
from boldgraph.provenance.record import CONFIG_FILE_PREFIX, RAW_PREFIX, Record


@dataclass(frozen=True, slots=True)
class TaskSpec:
    step: str
    name: str
    settings: dict[str, Any]
    code: str  # digest
    inputs: dict[str, tuple[str, str]]  # role -> published name, location
    outputs: dict[str, str]
    directory_producers: dict[str, str]  # input directory -> id of the task that writes it
    is_per_scan: bool
    is_forced: bool = False

    @classmethod
    def from_task(cls, task: Task, graph: TaskGraph, code: str, source: Path, is_forced: bool) -> Self:
        inputs = {role: (_get_published_name(path, source), str(path)) for role, path in task.inputs.items()}
        producers = {path: graph.producers[path].id for _, path in inputs.values() if path.endswith("/")}
        is_per_scan = task.participant is not None
        return cls(
            task.step, task.name, task.settings, code, inputs, task.outputs, producers, is_per_scan, is_forced
        )

    @property
    def id(self) -> str:
        return f"{self.step}/{self.name}"

    def build_expected_record(self, directory: OutputDirectory, digests: DigestCache) -> Record:
        """Return the record, without outputs, that running the task on the present inputs would write."""
        inputs = {}
        for role, (name, location) in self.inputs.items():
            if producer := self.directory_producers.get(location):
                record = directory.read_record(producer)
                digest = digests.get_directory_digest(
                    directory.root, location, record.outputs if record else ()
                )
            else:
                digest = digests.get_digest(directory.root / location)
            if digest:
                inputs[role] = {"path": name, "sha256": digest}
        return Record(self.step, self.name, self.settings, self.code, inputs)


def _get_published_name(path: Path | str, source: Path) -> str:
    """Name an input without this machine's directories."""
    if isinstance(path, str):
        return path
    if path == source:
        return RAW_PREFIX + path.name
    relative_path = str(path).removeprefix(f"{source}/")
    return CONFIG_FILE_PREFIX + path.name if relative_path == str(path) else RAW_PREFIX + relative_path
