"""Shared benchmark infrastructure: measurements, the case registry and a CPU timer."""

import os
import resource
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Measurement:
    """One measurement. The first of each `feature` is boldgraph's; the others are from peer tools."""

    feature: str
    tool: str
    seconds: float
    accuracy: str = ""
    megabytes: float | None = None  # None: the process's peak since the previous measurement


type BenchmarkFunction = Callable[..., Iterator[Measurement]]


@dataclass(frozen=True)
class BenchmarkCase:
    name: str  # area.function
    function: BenchmarkFunction
    size: str = ""  # empty for a validation case
    shape: dict[str, Any] = field(default_factory=dict)


CASES: list[BenchmarkCase] = []


def register_speed_case(**sizes: dict[str, Any]) -> Callable[[BenchmarkFunction], BenchmarkFunction]:
    """Register `function(seed, **shape)` for each of `sizes`: `small`, `paper` and `tenfold`."""

    def register_function(function: BenchmarkFunction) -> BenchmarkFunction:
        CASES.extend(
            BenchmarkCase(_get_case_name(function), function, size, shape) for size, shape in sizes.items()
        )
        return function

    return register_function


def register_validation_case(function: BenchmarkFunction) -> BenchmarkFunction:
    """Register `function(seed)`, which measures accuracy on real data or on many simulated cohorts."""
    CASES.append(BenchmarkCase(_get_case_name(function), function))
    return function


def measure_cpu_time[T](call: Callable[[], T], repeats: int = 1) -> tuple[T, float]:
    """Return the result of `call()` and its minimum CPU seconds over `repeats`, including child processes."""
    min_seconds = float("inf")
    for _ in range(repeats):
        start = _get_cpu_seconds()
        result = call()
        min_seconds = min(min_seconds, _get_cpu_seconds() - start)
    return result, min_seconds


def get_test_data_directory() -> Path | None:
    """Return `BOLDGRAPH_TEST_DATA` as a path, or None if unset; cases that need it then yield nothing."""
    directory = os.environ.get("BOLDGRAPH_TEST_DATA")
    return Path(directory).resolve() if directory else None


def _get_case_name(function: BenchmarkFunction) -> str:
    return f"{function.__module__.rpartition('.')[2]}.{function.__name__}"


def _get_cpu_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime
