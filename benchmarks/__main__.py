"""Run the benchmarks, each case in a process of its own on one thread, and print Markdown tables."""

import os

for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS"):
    os.environ[variable] = "1"
os.environ["ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS"] = os.environ["RAYON_NUM_THREADS"] = "1"

import multiprocessing  # noqa: E402
import re  # noqa: E402
import secrets  # noqa: E402
import traceback  # noqa: E402
from concurrent.futures import ProcessPoolExecutor  # noqa: E402
from dataclasses import replace  # noqa: E402
from importlib import import_module  # noqa: E402
from pathlib import Path  # noqa: E402

import click  # noqa: E402

from benchmarks import _tables  # noqa: E402
from benchmarks.harness import CASES, BenchmarkCase, Measurement  # noqa: E402

AREAS = sorted({path.stem for path in Path(__file__).parent.glob("[a-z]*.py")} - {"harness"})


def read_peak_megabytes() -> float:
    """The most resident memory since the last call; proc(5) describes both files."""
    peak = re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[0]
    Path("/proc/self/clear_refs").write_text("5")
    return int(peak) / 1024


def run_case(case: BenchmarkCase, seed: int) -> list[Measurement]:
    rows: list[Measurement] = []
    for row in case.function(seed, **case.shape):
        peak = read_peak_megabytes()
        rows.append(replace(row, megabytes=row.megabytes or peak))
        print(_tables.format_last_row(case, rows), flush=True)
    return rows


@click.command()
@click.argument("names", nargs=-1, metavar="[AREA[.CASE]]...")
@click.option("--seed", type=int, help="By default a fresh one.")
@click.option("--size", "sizes", multiple=True, type=click.Choice(_tables.SIZES), help="By default all.")
@click.option("--validate", is_flag=True, help="Run the studies of accuracy in place of the timings.")
def main(names: tuple[str, ...], seed: int | None, sizes: tuple[str, ...], validate: bool) -> None:
    seed = secrets.randbelow(10**6) if seed is None else seed
    requested_sizes = ("",) if validate else sizes or _tables.SIZES
    print(f"Seed {seed}\n\n{_tables.HEADER}", flush=True)
    results, failed = [], False
    for requested in names or AREAS:
        import_module(f"benchmarks.{requested.partition('.')[0]}")
        for case in CASES:
            if requested in (case.name, case.name.partition(".")[0]) and case.size in requested_sizes:
                with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
                    try:
                        results.append((case, process.submit(run_case, case, seed).result()))
                    except Exception:  # an hour's other cases are still worth having
                        traceback.print_exc()
                        failed = True
    if not validate:
        print(f"\n{_tables.format_summary(results)}")
    raise SystemExit(failed)


if __name__ == "__main__":
    main()
