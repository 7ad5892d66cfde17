"""Run Snakemake until its standard input closes, which the kernel does however the parent command ends."""

import os
import signal
import threading
import time
from contextlib import suppress

import psutil

_CANCEL_TIMEOUT_SECONDS = 60


def stop_at_end_of_input(descriptor: int) -> None:
    os.read(descriptor, 1)
    # On SIGINT Snakemake cancels a cluster's jobs, but waits for local ones.
    os.kill(os.getpid(), signal.SIGINT)
    deadline = time.monotonic() + _CANCEL_TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                if any("_launch.py" in argument for argument in process.cmdline()):
                    process.kill()
        time.sleep(0.2)
    os.killpg(0, signal.SIGKILL)  # the parent started this process as the leader of a new group


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell ignores it in background jobs
    threading.Thread(target=stop_at_end_of_input, args=[os.dup(0)], daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    from snakemake.cli import main

    main()
