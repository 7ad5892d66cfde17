"""Check an output directory against its records, and trace a file back to the raw data."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from boldgraph.common.formatting import format_count, format_list
from boldgraph.errors import InputError
from boldgraph.provenance.digests import DigestCache, list_files
from boldgraph.provenance.output_directory import (
    FILE_COPY_DIRECTORY,
    LOGS,
    RAW_DATA,
    SUBSETS,
    OutputDirectory,
)
from boldgraph.provenance.record import (
    CONFIG_FILE_PREFIX,
    RAW_PREFIX,
    RECORD_DIRECTORY,
    Record,
    get_record_path,
)

_CRATE = "ro-crate-metadata.json"
BUNDLED_ROLE_PREFIX = "bundled/"  # of inputs that come with the installation, and are not copied


@dataclass
class AuditResult:
    records: list[Record] = field(default_factory=list)
    faults: dict[str, str] = field(default_factory=dict)  # by file, its first fault
    unchecked: list[str] = field(default_factory=list)

    def add_fault(self, path: str, description: str) -> None:
        self.faults.setdefault(path, description)

    def add_stale_outputs(self, record: Record, reason: str) -> None:
        for path in record.outputs:
            self.add_fault(path, f"is out of date: {reason}")


def read_records(directory: OutputDirectory) -> AuditResult:
    result = AuditResult()
    for task_id in directory.list_task_ids():
        record = directory.read_record(task_id)
        if record and record.id == task_id:
            result.records.append(record)
        else:
            result.add_fault(get_record_path(task_id), "was edited")
    if not result.records and not result.faults:
        raise InputError(
            f"{directory.root} holds no {RECORD_DIRECTORY}/ records. Give the output of `boldgraph run`."
        )
    return result


def check_hash_chain(
    directory: OutputDirectory, source: Path | None, digests: DigestCache, cores: int = 1
) -> AuditResult:
    """Check that every output is what its task wrote, and that every task read what is there now."""
    result = read_records(directory)
    outputs = {path: digest for record in result.records for path, digest in record.outputs.items()}
    inputs = {entry["path"] for record in result.records for entry in record.inputs.values()}
    raw_inputs = {path for path in inputs if path.startswith(RAW_PREFIX)}
    if raw_inputs and source is None:
        result.unchecked.append(
            f"{len(raw_inputs)} input files, or whether the study has changed: name it with --input"
        )
        inputs -= raw_inputs
    paths = [path for path in inputs.union(outputs) if not path.startswith(CONFIG_FILE_PREFIX)]
    locations = [_locate_file(path, directory, source) for path in paths]
    actual = dict(zip(paths, digests.get_digests(locations, cores), strict=True))
    actual |= {
        path: digests.get_directory_digest(directory.root, path, outputs) for path in paths if path[-1] == "/"
    }

    for path, digest in outputs.items():
        if actual[path] != digest:
            result.add_fault(path, "was edited" if actual[path] else "is missing")
    copies = {digest for path, digest in outputs.items() if path.startswith(FILE_COPY_DIRECTORY)}
    for record in result.records:
        for role, entry in record.inputs.items():
            path, digest = entry["path"], entry["sha256"]
            if path.startswith(CONFIG_FILE_PREFIX):
                is_changed = digest not in copies and not role.startswith(BUNDLED_ROLE_PREFIX)
            else:
                is_changed = actual.get(path, digest) != digest
                if is_changed and (path.startswith((RAW_PREFIX, f"{RECORD_DIRECTORY}/")) or not actual[path]):
                    result.add_fault(path, "has changed" if actual[path] else "is missing")
            if is_changed:
                result.add_stale_outputs(record, f"{path} is not what {record.id} read")
    _check_unrecorded_files(result, directory, {*outputs, *map(get_record_path, directory.list_task_ids())})
    return result


def format_lineage(records: list[Record], path: str) -> Iterator[str]:
    """Yield the tasks behind `path` as the lines of an indented tree. Each task is expanded once."""
    producers = {output: record for record in records for output in record.outputs}
    if path not in producers:
        raise InputError(
            f"No recorded task wrote {path}. Name a file of the output directory, such as report.html."
        )
    expanded = set()

    def format_subtree(path: str, digest: str, indent: str) -> Iterator[str]:
        record = producers.get(path) or next((r for p, r in producers.items() if p.startswith(path)), None)
        origin = "input" if record is None else record.id + (", above" if record.id in expanded else "")
        yield f"{indent}{path}  sha256:{digest[:12]}  ({origin})"
        if record is None or record.id in expanded:
            return
        expanded.add(record.id)
        settings = ", ".join(
            f"{key}={value}" for key, value in record.settings.items() if len(str(value)) < 80
        )
        yield f"{indent}  | {record.ended}, code {record.code[:12]}" + (f", {settings}" if settings else "")
        for entry in record.inputs.values():
            if not entry["path"].startswith(f"{RECORD_DIRECTORY}/"):
                yield from format_subtree(entry["path"], entry["sha256"], indent + "    ")

    return format_subtree(path, producers[path].outputs[path], "")


def _locate_file(path: str, directory: OutputDirectory, source: Path | None) -> Path:
    if source is None or not path.startswith(RAW_PREFIX):
        return directory.root / path
    return source / path.removeprefix(RAW_PREFIX) if source.is_dir() else source


def _check_unrecorded_files(result: AuditResult, directory: OutputDirectory, recorded: set[str]) -> None:
    """Name users' files as unchecked. The crate is the one output whose record no other task reads."""
    paths = (str(file.relative_to(directory.root)) for file in list_files(directory.root))
    ignored = tuple(f"{name}/" for name in (LOGS, RAW_DATA, SUBSETS))
    unrecorded = [path for path in paths if path not in recorded and not path.startswith(ignored)]
    if _CRATE in unrecorded:
        result.add_fault(_CRATE, "was not written by any recorded task")
    elif unrecorded:
        count = format_count(len(unrecorded), "file")
        result.unchecked.append(f"{count} that no recorded task wrote ({format_list(unrecorded, 5)})")
