"""SHA-256 of files and directories, cached so that an unchanged scan is read once."""

import hashlib
import json
import os
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

# A file changed twice within one tick of the file system's clock would keep its timestamps.
_CLOCK_TICK_NS = 2_000_000_000
_MIN_PARALLEL_BYTES = 2**18


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_json(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def list_files(directory: Path) -> list[Path]:
    """List the files below `directory`, sorted, except hidden ones, which file managers leave behind."""
    files = []
    for parent, subdirectories, names in os.walk(directory):
        subdirectories[:] = [name for name in subdirectories if not name.startswith(".")]
        files += [Path(parent, name) for name in names if not name.startswith(".")]
    return sorted(files)


class DigestCache:
    """Digests by path, valid while size, inode, mtime and ctime stay the same.

    Any write changes ctime, so new content under an old mtime is detected.
    """

    def __init__(self, entries: dict[str, list[Any]] | None = None) -> None:
        self._entries = entries or {}
        self.persistent_entries: dict[str, list[Any]] = {}  # those that were used and are safe to store

    def get_digest(self, path: Path) -> str | None:
        """Return the file's SHA-256, or None if it does not exist."""
        try:
            return self.get_or_compute(path, hash_file)
        except FileNotFoundError, NotADirectoryError, IsADirectoryError:
            return None

    def get_directory_digest(self, root: Path, directory: str, recorded_paths: Iterable[str]) -> str | None:
        """Hash the names and contents of the `recorded_paths` in `directory`, but of no other file."""
        members = {
            path.removeprefix(directory): self.get_digest(root / path)
            for path in recorded_paths
            if path.startswith(directory)
        }
        return hash_json(members) if members else None

    def get_digests(self, paths: Sequence[Path], thread_count: int) -> list[str | None]:
        """Hash large files in threads. hashlib releases the GIL, but small files would only queue for it."""
        large = [path for path in paths if path.is_file() and path.stat().st_size > _MIN_PARALLEL_BYTES]
        with ThreadPoolExecutor(thread_count) as pool:
            digests = dict(zip(large, pool.map(self.get_digest, large), strict=True))
        return [digests.get(path) or self.get_digest(path) for path in paths]

    def get_or_compute(self, path: Path, compute: Callable[[Path], Any]) -> Any:
        status = path.stat()
        key = f"{compute.__name__}:{path}"
        stamp = [status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns]
        is_stable = time.time_ns() - status.st_ctime_ns > _CLOCK_TICK_NS
        entry = self._entries.get(key)
        if entry is None or entry[0] != stamp:
            entry = [stamp, compute(path)]
        if is_stable:
            self._entries[key] = self.persistent_entries[key] = entry
        return entry[1]
