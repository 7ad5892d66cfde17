"""File locks on an output directory. The kernel releases them when a process ends, so none goes stale."""

import fcntl
import time
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from boldgraph.errors import InputError
from boldgraph.provenance.output_directory import OutputDirectory

_TIMEOUT_SECONDS = 5  # for a run that was killed a moment ago to stop its jobs


def lock_directory(directory: OutputDirectory, participants: Collection[str] = ()) -> ExitStack:
    """Lock `participants` in `directory`, or all of it if there are none, until the result is closed."""
    with ExitStack() as locks:
        mode = fcntl.LOCK_SH if participants else fcntl.LOCK_EX
        _acquire_lock(locks, directory.private / "lock", mode, f"output={directory.root}")
        for participant in sorted(participants):
            path = directory.private / "locks" / participant
            _acquire_lock(locks, path, fcntl.LOCK_EX, f"{participant} in output={directory.root}")
        return locks.pop_all()


@contextmanager
def lock_shared_files(directory: OutputDirectory) -> Iterator[None]:
    """Serialise concurrent runs while they inspect or publish the files that all participants share."""
    with (directory.private / "shared-files.lock").open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def _acquire_lock(locks: ExitStack, path: Path, mode: int, subject: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    file = locks.enter_context(path.open("a+"))  # NFS needs read access for a shared lock
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while True:
        try:
            return fcntl.flock(file, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() > deadline:
                raise InputError(
                    f"{subject} is locked by another process ({path}). "
                    "Wait for that run, or use a different output directory."
                ) from None
            time.sleep(0.1)
