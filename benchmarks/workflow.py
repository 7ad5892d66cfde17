"""Whole studies through the command line and plain Snakemake. Times are wall seconds on two cores."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import nibabel as nib
import pandas as pd

import boldgraph
from benchmarks._commands import (
    BOLDGRAPH,
    COMMAND_LINE,
    SNAKEMAKE,
    format_overhead,
    measure_command,
    read_step_usage,
    run_study,
)
from benchmarks.harness import (
    Measurement,
    get_test_data_directory,
    register_speed_case,
    register_validation_case,
)
from boldgraph.io.tsv import read_table, write_table
from boldgraph.provenance.digests import hash_file, list_files
from boldgraph.simulate.study import GROUND_TRUTH_PATH, SimulationSpec, write_study

Scorer = Callable[[Path, Path], str]  # of a study and its results
_MAX_SIMULATED_SUBJECTS = 24  # raw subjects; more are links to these, which cost a run the same
_SHORT_RUN_SECONDS = 25  # seconds; such a run may have compiled kernels, and is repeated
PER_SCAN = {"level": "participant"}


@contextmanager
def simulate_study(kind: str, seed: int, subjects: int, **options: Any) -> Iterator[tuple[Path, Path]]:
    """A study in which a third are controls, and where its results go."""
    simulated_count = min(subjects, _MAX_SIMULATED_SUBJECTS) if kind == "raw" else subjects
    options = {"controls": simulated_count // 3, "cases": simulated_count - simulated_count // 3} | options
    with tempfile.TemporaryDirectory() as directory:
        study = write_study(
            Path(directory, "study"), SimulationSpec.from_options(kind, seed=seed, **options), cores=2
        )
        if simulated_count < subjects:
            _replicate_subjects(study, subjects // simulated_count)
        yield study, Path(directory, "results")


def _replicate_subjects(study: Path, times: int) -> None:
    participants, scans = read_table(study / "participants.tsv"), list(study.glob("sub-*/*/*"))
    copies = [f"sub-{number}x" for number in range(1, times)]
    for copy in copies:
        _link_scans(study, scans, copy)
    added = [participants.replace({"participant_id": {"sub-": copy}}, regex=True) for copy in copies]
    write_table(study / "participants.tsv", pd.concat([participants, *added]))


def _link_scans(study: Path, scans: list[Path], prefix: str) -> None:
    for scan in scans:
        link = study / str(scan.relative_to(study)).replace("sub-", prefix)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.hardlink_to(scan)


def get_rat_options() -> dict[str, Any] | None:
    if (directory := get_test_data_directory()) is None:
        return None
    sigma = directory / "atlases/sigma_rat"
    brain = {"template": sigma / "sigma_anat_T2w_brain.nii.gz", "atlas": sigma / "sigma_anat_atlas.nii.gz"}
    return {"species": "rat", "effect": "static", **brain}


def hash_tables(output: Path) -> dict[Path, str]:
    return {file.relative_to(output): hash_file(file) for file in list_files(output) if file.suffix == ".tsv"}


def score_regions(study: Path, output: Path) -> str:
    planted = set(json.loads((study / GROUND_TRUTH_PATH).read_text())["regions"])
    summary = json.loads((output / "group/classification/summary.json").read_text())
    found = set(summary["significant_regions"])
    regions = f"{len(found & planted)} of {len(planted)} regions and {len(found - planted)} more"
    return f"AUC {summary['auc']:.2f}, {regions}"


def score_changed_edges(study: Path, output: Path) -> str:
    planted = set(map(frozenset, json.loads((study.parent / GROUND_TRUTH_PATH).read_text())["changed_edges"]))
    differing = read_table(output / "group/dag/differences.tsv").query("p_corrected <= 0.05")
    found = set(map(frozenset, zip(differing["source"], differing["target"], strict=True)))
    return f"{len(found & planted)} of {len(planted)} changed edges and {len(found - planted)} more"


def score_skeleton(study: Path, output: Path) -> str:
    planted = {
        frozenset(edge)
        for edge in json.loads((study.parent / GROUND_TRUTH_PATH).read_text())["edges"]["control"]
    }
    edges = read_table(output / "group/dag/edges.tsv").query("group == 'control'")
    found = set(map(frozenset, zip(edges["source"], edges["target"], strict=True)))
    return f"skeleton F1 {2 * len(found & planted) / (len(found) + len(planted)):.2f}"


def score_models(study: Path, output: Path) -> str:
    aucs = read_table(output / "group/classification/summary.tsv").query("metric == 'auc'")
    return "AUC " + ", ".join(f"{row.model} {row.mean:.2f}" for row in aucs.itertuples())


def count_included_scans(study: Path, output: Path) -> str:
    kept, scanned = len(list(output.glob("sub-*/func/*denoised*"))), len(list(study.glob("sub-*")))
    assert kept == scanned, "an excluded scan would flatter the time"
    return f"{kept} series"


def time_both_interfaces(
    feature: str,
    study: Path,
    output: Path,
    config: dict[str, Any],
    score_results: Scorer,
    one_core: bool = False,
) -> Iterator[Measurement]:
    """The run through each interface, and each of its steps. The command line's results are left."""
    for interface, destination in ((COMMAND_LINE, output), (SNAKEMAKE, output.with_name("plain"))):
        usage = run_study(interface, study, destination, config)
        if usage.seconds < _SHORT_RUN_SECONDS and interface == COMMAND_LINE:
            shutil.rmtree(destination)
            usage = run_study(interface, study, destination, config)
        found = (
            score_results(study, destination)
            if destination == output
            else f"same tables: {hash_tables(destination) == hash_tables(output)}"
        )
        yield usage.to_measurement(
            f"{feature}, {interface}", f"{found}; {format_overhead(usage, destination)}"
        )
        for step, seconds, megabytes in read_step_usage(destination):
            yield Measurement(f"{feature}, {interface}: {step}", "boldgraph", seconds, megabytes=megabytes)
        yield run_study(interface, study, destination, config).to_measurement(
            f"{feature}, {interface}, nothing to do"
        )
    shutil.rmtree(destination)
    if one_core:
        usage = run_study(COMMAND_LINE, study, destination, config, cores=1)
        busy = f"{usage.cpu_seconds / usage.seconds:.2f} cores busy"
        yield usage.to_measurement(
            f"{feature}, one core", f"same tables: {hash_tables(destination) == hash_tables(output)}; {busy}"
        )


@register_speed_case(small={})
def time_startup(seed: int) -> Iterator[Measurement]:
    commands = {"--help": (*BOLDGRAPH, "--help")}
    for name in boldgraph.__all__:
        commands[f"Importing {name}"] = (sys.executable, "-c", f"from boldgraph import {name}")
    for feature, command in commands.items():
        yield min(
            (measure_command(*command) for _ in range(3)), key=lambda usage: usage.seconds
        ).to_measurement(feature)


@register_speed_case(small={})
def time_demo(seed: int) -> Iterator[Measurement]:
    with tempfile.TemporaryDirectory() as directory:
        for state in ("first run, with compilation", "kernels compiled"):
            output = Path(directory, state)
            usage = measure_command(
                *BOLDGRAPH, "demo", output, "--cores", 2, NUMBA_CACHE_DIR=f"{directory}/kernels"
            )
            yield usage.to_measurement(f"The demo, {state}", score_regions(output / "sourcedata/raw", output))


@register_speed_case(
    small={"subjects": 12, "volumes": 100},
    paper={"subjects": 24, "volumes": 800},
    tenfold={"subjects": 240, "volumes": 800},
)
def time_rats(seed: int, subjects: int, volumes: int) -> Iterator[Measurement]:
    if (options := get_rat_options()) is None:
        return
    with simulate_study("raw", seed, subjects, volumes=volumes, **options) as (study, output):
        yield from time_both_interfaces(
            "Raw rats to series", study, output, PER_SCAN, count_included_scans, subjects == 24
        )
        yield measure_command(*BOLDGRAPH, "check", study).to_measurement("check, raw rats")


@register_speed_case(paper={"subjects": 24, "volumes": 800})
def time_rats_to_report(seed: int, subjects: int, volumes: int) -> Iterator[Measurement]:
    if (options := get_rat_options()) is None:
        return
    with simulate_study("raw", seed, subjects, volumes=volumes, **options) as (study, output):
        usage = run_study(COMMAND_LINE, study, output, {})
        yield usage.to_measurement(
            "Raw rats to report", f"{score_regions(study, output)}; {format_overhead(usage, output)}"
        )
        yield measure_command(*BOLDGRAPH, "predict", output, study).to_measurement("predict, raw rats")
        yield from time_audit("audit, raw rats", study, output)

        kept = set(output.glob("sub-*/func/*"))
        modification_times = {file: file.stat().st_mtime_ns for file in kept}
        _link_scans(study, list(study.glob("sub-01/*/*")), "sub-new")
        usage = run_study(COMMAND_LINE, study, output, PER_SCAN)
        untouched = modification_times == {file: file.stat().st_mtime_ns for file in kept}
        yield usage.to_measurement("One more raw rat, to series", f"the others untouched: {untouched}")


def time_audit(feature: str, study: Path, output: Path) -> Iterator[Measurement]:
    """Beside plain hashing of the same files. Each goes twice, so that neither pays for filling the cache."""
    with tempfile.NamedTemporaryFile("w") as names:
        print(*list_files(output), *list_files(study), sep="\n", file=names, flush=True)
        hashing = "for f in open(sys.argv[1]): hashlib.file_digest(open(f[:-1], 'rb'), 'sha256')"
        commands = {
            "boldgraph": (*BOLDGRAPH, "audit", output),
            "hashlib": (sys.executable, "-c", f"import hashlib, sys\n{hashing}", names.name),
            "sha256sum": ("xargs", "--arg-file", names.name, "--delimiter", "\n", "sha256sum"),
        }
        for tool, command in commands.items():
            yield min((measure_command(*command) for _ in range(2)), key=lambda u: u.seconds).to_measurement(
                feature, tool=tool
            )


@register_speed_case(small={"volumes": 60}, paper={"volumes": 200}, tenfold={"volumes": 2000})
def time_human_task(seed: int, volumes: int) -> Iterator[Measurement]:
    """Four people, with the optional steps: slice timing, unwarping, the GLM and template-space contrasts."""
    with simulate_study("raw", seed, 4, volumes=volumes) as (study, output):
        for run_file in study.glob("sub-*/func/*.nii.gz"):
            slices = nib.load(run_file).shape[2]
            sidecar = {"PhaseEncodingDirection": "j", "SliceTiming": [2 * n / slices for n in range(slices)]}
            run_file.with_suffix("").with_suffix(".json").write_text(json.dumps(sidecar))
        blocks = pd.DataFrame({"onset": range(10, 2 * volumes - 20, 40), "duration": 20, "trial_type": "cue"})
        write_table(study / "task-rest_events.tsv", blocks)
        config = PER_SCAN | {"realign": {"unwarp": True}, "images": {"contrast": True}}
        yield from time_both_interfaces(
            "Human task runs to betas", study, output, config, count_included_scans
        )


@register_speed_case(
    small={"subjects": 12, "volumes": 120, "regions": 20},
    paper={"subjects": 24, "volumes": 800, "regions": 150},
    tenfold={"subjects": 240, "volumes": 800, "regions": 150},
)
def time_series(seed: int, subjects: int, **shape: int) -> Iterator[Measurement]:
    """With 19 of the classifier's 99 permutations; other cases run them all."""
    config = {"classification": {"permutations": 19}}
    with simulate_study("timeseries", seed, subjects, **shape) as (study, output):
        yield from time_both_interfaces(
            "Series to report", study, output, config, score_regions, subjects == 24
        )
        yield measure_command(*BOLDGRAPH, "check", study).to_measurement("check, series")
        yield measure_command(*BOLDGRAPH, "predict", output, study).to_measurement("predict, series")
        yield from time_audit("audit, series", study, output)


@register_speed_case(tenfold={"subjects": 24, "volumes": 8000, "regions": 150})
def time_long_series(seed: int, subjects: int, **shape: int) -> Iterator[Measurement]:
    with simulate_study("timeseries", seed, subjects, **shape) as (study, output):
        usage = run_study(COMMAND_LINE, study, output, {"classification": {"permutations": 19}})
        yield usage.to_measurement(
            "Long series to report", f"{score_regions(study, output)}; {format_overhead(usage, output)}"
        )


@register_speed_case(
    small={"subjects": 12, "volumes": 120, "regions": 20},
    paper={"subjects": 24, "volumes": 800, "regions": 150},
    tenfold={"subjects": 240, "volumes": 800, "regions": 150},
)
def time_baselines(seed: int, subjects: int, **shape: int) -> Iterator[Measurement]:
    """The models that are not run by default, on one split in two."""
    models = ["gated_linear", "sarn", "gat_bfs", "gat", "gcn", "dgi"]
    options = {"models": models, "folds": 2, "repeats": 1, "permutations": 0}
    with simulate_study("timeseries", seed, subjects, **shape) as (study, output):
        config = {"analyses": ["classification"], "classification": options}
        yield from time_both_interfaces("Baselines", study, output, config, score_models)


BETAS = {
    "small": {"controls": 20, "cases": 20, "regions": 20},
    "paper": {"controls": 116, "cases": 92, "regions": 116},
    "tenfold": {"controls": 1160, "cases": 920, "regions": 116},
}


@register_speed_case(**BETAS)
def time_betas(seed: int, **shape: int) -> Iterator[Measurement]:
    with simulate_study("betas", seed, 0, **shape) as (study, output):
        yield from time_both_interfaces(
            "Betas to report", study, output, {}, score_changed_edges, shape == BETAS["paper"]
        )


@register_speed_case(**BETAS)
def time_lagrangian(seed: int, **shape: int) -> Iterator[Measurement]:
    """One fit by the second paper's own solver."""
    config = {"dag": {"score": "least_squares", "solver": "lagrangian", "subsamples": 0, "permutations": 0}}
    with simulate_study("betas", seed, 0, **shape) as (study, output):
        yield from time_both_interfaces("The Lagrangian solver", study, output, config, score_skeleton)


@register_speed_case(tenfold={"subjects": 1000, "volumes": 120, "regions": 20})
def time_many_subjects(seed: int, subjects: int, **shape: int) -> Iterator[Measurement]:
    with simulate_study("timeseries", seed, subjects, **shape) as (study, output):
        usage = run_study(COMMAND_LINE, study, output, {})
        yield usage.to_measurement(
            "1,000 small series", f"{score_regions(study, output)}; {format_overhead(usage, output)}"
        )
        yield run_study(COMMAND_LINE, study, output, {}).to_measurement("1,000 small series, nothing to do")
    with simulate_study("timeseries", seed, 10_000, regions=8, volumes=20) as (study, output):
        for interface in (COMMAND_LINE, SNAKEMAKE):
            yield run_study(interface, study, output, {}, "--dry-run").to_measurement(
                f"Planning 10,000 subjects, {interface}"
            )


@register_validation_case
def validate_kills(seed: int) -> Iterator[Measurement]:
    config = {
        "classification": {"repeats": 2, "permutations": 9},
        "dag": {"subsamples": 20, "permutations": 99},
    }
    rng = random.Random(seed)
    with simulate_study("timeseries", seed, 12, regions=20, volumes=120) as (study, output):
        run_study(COMMAND_LINE, study, output, config)  # compiles
        expected, identical_count, seconds = hash_tables(output), 0, 0.0
        shutil.rmtree(output)
        uninterrupted = run_study(COMMAND_LINE, study, output, config)
        for _ in range(20):
            shutil.rmtree(output)
            command = [*BOLDGRAPH, "run", study, output, "--config", output.with_suffix(".yaml")]
            quiet = subprocess.DEVNULL
            child = subprocess.Popen(command, start_new_session=True, stdout=quiet, stderr=quiet)
            time.sleep(rng.uniform(0, uninterrupted.seconds))
            os.killpg(child.pid, signal.SIGKILL)
            child.wait()
            seconds += run_study(COMMAND_LINE, study, output, config).seconds
            identical_count += hash_tables(output) == expected
        yield Measurement(
            "Resuming after a kill, mean",
            "boldgraph",
            seconds / 20,
            f"{identical_count} of 20 gave the same tables",
        )
