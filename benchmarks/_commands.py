"""Run a study as users do, in other processes, and read what it cost from the kernel and the jobs' logs."""

import os
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from benchmarks.harness import Measurement
from boldgraph.common.package_resources import ROOT

BOLDGRAPH = (sys.executable, "-m", "boldgraph")
COMMAND_LINE, SNAKEMAKE = "command line", "Snakemake"


@dataclass(frozen=True)
class Usage:
    seconds: float
    cpu_seconds: float
    megabytes: float  # of the largest process

    def to_measurement(self, feature: str, accuracy: str = "", tool: str = "boldgraph") -> Measurement:
        return Measurement(feature, tool, self.seconds, accuracy, self.megabytes)


def measure_command(*command: object, **variables: str) -> Usage:
    """With the environment of a user, who has not limited the libraries' threads."""
    environment = {name: value for name, value in os.environ.items() if "THREADS" not in name} | variables
    with tempfile.TemporaryDirectory() as directory:
        # Started from a small process, since a child inherits its parent's peak memory.
        process = subprocess.run(
            [sys.executable, "-S", "-c", _TIMER_SCRIPT, *map(str, command)],
            env=environment,
            cwd=directory,
            capture_output=True,
            text=True,
        )
    assert process.returncode == 0, re.sub("import time:.*\n", "", process.stderr)
    return Usage(*map(float, process.stdout.split()))


_TIMER_SCRIPT = """
import os, sys, time
start = time.perf_counter()
child = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=[(os.POSIX_SPAWN_DUP2, 2, 1)])
_, status, used = os.wait4(child, 0)
print(time.perf_counter() - start, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)
sys.exit(bool(status))
"""


def run_study(
    interface: str, study: Path, output: Path, config: dict[str, Any], *flags: str, cores: int = 2
) -> Usage:
    file = output.with_suffix(".yaml")
    file.write_text(yaml.safe_dump(config | {"input": str(study), "output": str(output)}))
    if interface == COMMAND_LINE:
        command = (*BOLDGRAPH, "run", study, output, config.get("level", "group"), "--config", file)
    else:
        command = (sys.executable, "-m", "snakemake", "--snakefile", ROOT / "Snakefile", "--configfile", file)
    return measure_command(*command, "--cores", cores, *flags, PYTHONPROFILEIMPORTTIME="1")


def read_step_usage(output: Path) -> Iterator[tuple[str, float, float]]:
    """Each step's seconds of work without its imports, and the MiB of its largest job."""
    seconds: dict[str, float] = defaultdict(float)
    megabytes: dict[str, float] = defaultdict(float)
    for log in sorted(output.glob("logs/**/*.log"), key=lambda log: log.stat().st_mtime):
        step, in_tasks = (
            log.relative_to(output).parts[1],
            log.read_text().partition("| boldgraph.execution.runner\n")[2],
        )
        seconds[step] += sum(map(float, re.findall(r": computed in ([\d.]+) s", in_tasks)))
        seconds[step] -= sum(map(int, re.findall(r"import time: +(\d+)", in_tasks))) / 1e6
        megabytes[step] = max(megabytes[step], float(re.findall(r"(\d+) MiB\.$", in_tasks, re.MULTILINE)[-1]))
    return ((step, seconds[step], megabytes[step]) for step in seconds)


def format_overhead(usage: Usage, output: Path) -> str:
    """The share of CPU time in start-up, imports, planning and scheduling."""
    return f"overhead {1 - sum(seconds for _, seconds, _ in read_step_usage(output)) / usage.cpu_seconds:.0%}"
