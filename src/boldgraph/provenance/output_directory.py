"""The output directory, and how results enter and leave it atomically.

A result is published while it is current. One that may be stale moves to the cache before a run starts, and
returns if its inputs turn out unchanged. A file is deleted or overwritten only if a record lists it with its
present digest; any other file that is in the way moves to a backup directory.
"""

import json
import shutil
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from boldgraph.provenance.digests import DigestCache
from boldgraph.provenance.record import RECORD_DIRECTORY, Record, get_record_path

PRIVATE = ".boldgraph"
CONFIG = "config.yaml"
FILE_COPY_DIRECTORY = "sourcedata/given/"  # copies of the files that the config names
RAW_DATA = "sourcedata/raw"  # where BIDS lets a derivative keep its own input
SUBSETS = "subsets"  # holds an output directory for each analysed subset of a finished study
LOGS = "logs"


@dataclass(frozen=True)
class OutputDirectory:
    root: Path

    @property
    def private(self) -> Path:
        """Holds machine paths, scratch space, the cache and backups. It is never published."""
        return self.root / PRIVATE

    @property
    def cache(self) -> OutputDirectory:
        return OutputDirectory(self.private / "withdrawn")

    def read_record(self, task_id: str) -> Record | None:
        return Record.read(self.root / get_record_path(task_id))

    def list_task_ids(self) -> list[str]:
        files = (self.root / RECORD_DIRECTORY).glob("*/*.json")
        return sorted(f"{file.parent.name}/{file.stem}" for file in files)

    def find_modified_outputs(self, record: Record, digests: DigestCache) -> list[str]:
        """Describe each of `record.outputs` that was edited or is missing."""
        actual = {path: digests.get_digest(self.root / path) for path in record.outputs}
        return [
            f"{path} {'was edited' if actual[path] else 'is missing'}"
            for path, digest in record.outputs.items()
            if actual[path] != digest
        ]

    def find_valid_record(self, expected: Record, digests: DigestCache) -> Record | None:
        """Return the stored record if it matches `expected` and its outputs are intact."""
        record = self.read_record(expected.id)
        if record is None or record.find_differences(expected) or self.find_modified_outputs(record, digests):
            return None
        return record

    def move_outputs_to_cache(
        self, task_id: str, declared_paths: Collection[str], digests: DigestCache, backup: OutputDirectory
    ) -> None:
        """Unpublish a task. Its files move to the cache if unchanged, and to `backup` otherwise."""
        published = self.read_record(task_id)
        record = published or self.cache.read_record(task_id)  # an interrupted move leaves it in the cache
        recorded = record.outputs if record else {}
        for path in dict.fromkeys([*recorded, *declared_paths]):
            # These stay until they are replaced, since `--config OUTPUT/config.yaml` reads them.
            is_in_use = path in declared_paths and (path == CONFIG or path.startswith(FILE_COPY_DIRECTORY))
            if not is_in_use and (digest := digests.get_digest(self.root / path)):
                self.move_file(path, self.cache if digest == recorded.get(path) else backup)
        if (self.root / get_record_path(task_id)).exists():
            self.move_file(get_record_path(task_id), self.cache if published else backup)

    def publish(
        self, record: Record, source: OutputDirectory, digests: DigestCache, backup: OutputDirectory
    ) -> None:
        """Move `record.outputs` here from `source`, then the record, so no record lacks its outputs."""
        previous = self.cache.read_record(record.id)
        replaceable = previous.outputs if previous else {}
        for path, new_digest in record.outputs.items():
            if digests.get_digest(self.root / path) not in (None, new_digest, replaceable.get(path)):
                self.move_file(path, backup)
        if source != self.cache:
            for path, digest in replaceable.items():
                if digests.get_digest(self.cache.root / path) == digest:
                    (self.cache.root / path).unlink()
            record.write(self.cache.root)  # identifies the outputs if the moves are interrupted
        for path in record.outputs:
            source.move_file(path, self)
        self.cache.move_file(get_record_path(record.id), self)

    def move_file(self, path: str, destination: OutputDirectory) -> None:
        (destination.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).replace(destination.root / path)

    def remove_empty_directories(self) -> None:
        """Remove the directories that moving files to the cache left empty."""
        for parent, _, _ in self.cache.root.walk(top_down=False):
            if parent != self.cache.root:
                with suppress(OSError):
                    (self.root / parent.relative_to(self.cache.root)).rmdir()

    def load_digests(self) -> DigestCache:
        entries: dict[str, list[Any]] = {}
        for file in sorted((self.private / "digests").glob("*.json")):
            with suppress(ValueError, FileNotFoundError):  # only a cache
                entries |= json.loads(file.read_text())
        return DigestCache(entries)

    def save_digests(self, digests: DigestCache, name: str, replace_others: bool = False) -> None:
        if replace_others:
            shutil.rmtree(self.private / "digests", ignore_errors=True)
        (self.private / "digests").mkdir(exist_ok=True)
        (self.private / "digests" / f"{name}.json").write_text(json.dumps(digests.persistent_entries))

    def save_source_path(self, name: str, path: Path | None) -> None:
        """Store where the `input` or the participants `table` is on this machine."""
        (self.private / name).write_text(str(path or ""))

    def load_source_path(self, name: str) -> Path | None:
        path = (self.private / name).read_text() if (self.private / name).exists() else ""
        return Path(path) if path and Path(path).exists() else None
