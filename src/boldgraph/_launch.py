"""Start a job: `python _launch.py BATCH.json`.

This makes the package importable and nothing else of the Python that runs Snakemake, so that a rule's
conda environment is all that the job sees.
"""

import gc
import hashlib
import importlib.util
import os
import signal
import sys
from pathlib import Path

PACKAGE = Path(__file__).parent


def get_kernel_cache_directory() -> Path:
    """Return a directory specific to this environment and processor model.

    numba numbers the files in a cache without a lock, so nodes with different processors that compile at
    the same time could load each other's machine code. Equal nodes write equal files, atomically.
    """
    home = PACKAGE / "__pycache__" if os.access(PACKAGE, os.W_OK) else Path.home() / ".cache/boldgraph"
    cpu = Path("/proc/cpuinfo").read_text().splitlines() if sys.platform == "linux" else []
    traits = {line for line in cpu if line.startswith(("model name", "flags", "Features"))}
    kind = hashlib.sha256(repr([sys.prefix, *sorted(traits)]).encode()).hexdigest()[:12]
    return Path(os.environ.get("NUMBA_CACHE_DIR") or home) / f"kernels-{kind}"


def exit_with_parent() -> None:
    """Poll the parent's id on a timer, which needs no thread, and exit once Snakemake is gone."""
    parent_id = os.getppid()
    signal.signal(signal.SIGALRM, lambda *_: os.getppid() == parent_id or os._exit(1))
    signal.siginterrupt(signal.SIGALRM, False)
    signal.setitimer(signal.ITIMER_REAL, 1, 1)


if __name__ == "__main__":
    exit_with_parent()
    # Every job declares one thread, and sums keep their order whatever the machine's core count.
    for library in ("OMP", "OPENBLAS", "MKL", "NUMBA"):
        os.environ[f"{library}_NUM_THREADS"] = "1"
    os.environ["NUMBA_CACHE_DIR"] = str(get_kernel_cache_directory())
    os.environ["MPLBACKEND"] = "agg"
    gc.set_threshold(50_000)  # imports make many objects and no garbage

    spec = importlib.util.spec_from_file_location("boldgraph", PACKAGE / "__init__.py")
    assert spec and spec.loader
    sys.modules["boldgraph"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["boldgraph"])

    from boldgraph.execution.runner import run_batch

    # Every file is closed by now, and unloading the libraries would take a third as long as importing them.
    os._exit(run_batch(Path(sys.argv[1])))
