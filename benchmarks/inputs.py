"""Benchmark dataset discovery, table input and output, quality checks and cohort serialization."""

import contextlib
import io
import json
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd
from scipy import stats
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold

from benchmarks.harness import Measurement, measure_cpu_time, register_speed_case, register_validation_case
from boldgraph.classify.leakage import select_regions, select_volume_limit
from boldgraph.cli.check import check_study
from boldgraph.cohort import SeriesCohort
from boldgraph.common.diagnostics import Diagnostics
from boldgraph.config.loading import resolve_config
from boldgraph.config.models import Config
from boldgraph.io import tsv
from boldgraph.quality.balance import compare_groups
from boldgraph.quality.inclusion import InclusionPolicy, select_cohort
from boldgraph.quality.motion import compute_motion_correlations
from boldgraph.quality.scans import QualityLimits, ScanRecord
from boldgraph.quality.summary import summarize_quality
from boldgraph.quality.tables import build_series_cohort
from boldgraph.study.discover import load_study
from boldgraph.study.model import Participant
from boldgraph.study.participants import join_participants
from boldgraph.study.readers.betas import read_betas
from boldgraph.study.readers.confounds import MOTION, read_confounds
from boldgraph.study.readers.series import read_series
from boldgraph.study.readers.subject_table import read_subject_table

SUBJECTS = {"small": {"subjects": 24}, "paper": {"subjects": 208}, "tenfold": {"subjects": 2_080}}
VOLUMES = {
    "small": {"volumes": 175, "regions": 116},
    "paper": {"volumes": 800, "regions": 234},
    "tenfold": {"volumes": 8_000, "regions": 234},
}
GROUPS = ["control", "case"]
REPEATS = 5

Tools = dict[str, Callable[[], Any]]


@register_speed_case(**SUBJECTS)
def time_discovery(seed: int, subjects: int) -> Iterator[Measurement]:
    """Find each run's repetition time, events and anatomy, with a sidecar for every subject."""
    import bids  # noqa: F401  (its import is not timed)

    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory)
        expected = _write_study(root, subjects, np.random.default_rng(seed))
        for tool, discover in {
            "boldgraph": _discover_with_boldgraph,
            "pybids": _discover_with_pybids,
        }.items():
            actual, seconds = measure_cpu_time(
                partial(discover, root), 3 if discover is _discover_with_boldgraph or subjects < 1_000 else 1
            )
            correct_count = sum(actual.get(name) == metadata for name, metadata in expected.items())
            yield Measurement(
                "BIDS discovery", tool, seconds, f"{correct_count:,} of {subjects:,} runs right"
            )
        with contextlib.redirect_stdout(io.StringIO()) as stdout:
            _, seconds = measure_cpu_time(partial(check_study, _make_config(root)), 2)
        runs = stdout.getvalue().partition("\nScans")[2].split()[0].rstrip(",")
        yield Measurement("check a raw study", "boldgraph", seconds, f"{runs} runs found")


@register_speed_case(**VOLUMES)
def time_series_io(seed: int, volumes: int, regions: int) -> Iterator[Measurement]:
    """Read and write one scan's tables. The peers are given the format."""
    rng = np.random.default_rng(seed)
    exact = pd.DataFrame(rng.normal(size=(volumes, regions))).add_prefix("region")
    rounded = exact.round(6)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "table.tsv")
        pandas = partial(pd.read_csv, path, sep="\t")
        tools = {"boldgraph": partial(read_series, path), "pandas": pandas}
        numpy = {"numpy.loadtxt": partial(np.loadtxt, path, skiprows=1, delimiter="\t")}
        for feature, table in {"read series": rounded, "read series of 17 digits": exact}.items():
            table.to_csv(path, sep="\t", index=False)
            yield from _compare_tools(feature, tools | numpy, partial(_describe_mismatches, table))

        path.write_text("Rat 1\n" + rounded.to_csv(sep=";", decimal=",", index_label="volume"))
        tools["pandas"] = partial(pd.read_csv, path, sep=";", decimal=",", skiprows=1, index_col=0)
        yield from _compare_tools(
            "read series from a spreadsheet", tools, partial(_describe_mismatches, rounded)
        )

        confounds = rounded.set_axis([*MOTION, *(f"c{n}_derivative1" for n in range(regions - 6))], axis=1)
        confounds.iloc[0, 6:] = np.nan
        confounds.to_csv(path, sep="\t", index=False, na_rep="n/a")
        tools = {"boldgraph": partial(read_confounds, path), "pandas": lambda: pandas().fillna(0)}
        yield from _compare_tools("read confounds", tools, partial(_describe_mismatches, confounds.fillna(0)))

        def describe_write_error(_: None) -> str:
            return f"relative error {np.abs(pandas() / exact - 1).max(axis=None):.0e}"

        tools = {
            "boldgraph": partial(tsv.write_table, path, exact),
            "pandas": partial(exact.to_csv, path, sep="\t", index=False, float_format="%.7g"),
            "numpy.savetxt": partial(
                np.savetxt, path, exact, "%.7g", "\t", header="\t".join(exact), comments=""
            ),
        }
        yield from _compare_tools("write series", tools, describe_write_error, repeats=2)


@register_speed_case(**SUBJECTS)
def time_subject_tables(seed: int, subjects: int) -> Iterator[Measurement]:
    """Read and write subject tables. boldgraph infers the format and validates; the peers only parse."""
    rng = np.random.default_rng(seed)
    subject_table = _make_participants(subjects, rng)
    betas = pd.DataFrame(rng.normal(size=(subjects, 116)).round(6)).add_prefix("region")
    config = resolve_config()
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "table.tsv")
        pandas = partial(pd.read_csv, path, sep="\t")

        def read_groups() -> list[str | None]:
            joined = join_participants(read_subject_table(path, Diagnostics()), None, config, Diagnostics())
            return [participant.group for participant in joined.participants]

        subject_table.to_csv(path, sep="\t", index=False)
        tools = {"boldgraph": read_groups, "pandas": lambda: pandas()["group"]}
        yield from _compare_tools(
            "read participants", tools, partial(_describe_mismatches, subject_table["group"])
        )

        subject_table[["participant_id", "group"]].join(betas).to_csv(path, sep="\t", index=False)
        tools = {
            "boldgraph": partial(read_betas, path),
            "pandas": lambda: pandas(index_col=0).drop(columns="group"),
            "numpy.loadtxt": partial(np.loadtxt, path, skiprows=1, usecols=range(2, 118)),
        }
        yield from _compare_tools("read betas", tools, partial(_describe_mismatches, betas))

        long_table = subject_table[["participant_id"]].join(betas).melt("participant_id", var_name="region")
        tools = {
            "boldgraph": partial(tsv.write_table, path, long_table),
            "pandas": partial(long_table.to_csv, path, sep="\t", index=False, float_format="%.7g"),
        }
        yield from _compare_tools(
            "write a table of results", tools, lambda _: _describe_mismatches(long_table, pandas()), 2
        )


@register_speed_case(
    small={"subjects": 12, "volumes": 175, "regions": 116},
    paper={"subjects": 24, "volumes": 800, "regions": 234},
    tenfold={"subjects": 240, "volumes": 800, "regions": 234},
)
def time_cohort_checks(seed: int, subjects: int, volumes: int, regions: int) -> Iterator[Measurement]:
    """Check in-memory series. The first subject has excessive motion, and the second lacks a region."""
    rng = np.random.default_rng(seed)
    subject_table = _make_participants(subjects, rng)
    motion = np.r_[0.9, rng.uniform(0.05, 0.3, subjects - 1)]
    runs = rng.standard_normal((subjects, volumes, regions), np.float32)
    runs[1, :, 0] = np.nan
    names, limits = [f"region{n}" for n in range(regions)], QualityLimits(0.5, 10, 0.25)

    def run_quality_checks() -> SeriesCohort:
        participants = [Participant(*row[:2], {"age": str(row[2])}) for row in subject_table.to_numpy()]
        scans = [
            ScanRecord(participant.id, participant.id, {"mean_fd": mean_fd}, names, run)
            for participant, mean_fd, run in zip(participants, motion, runs, strict=True)
        ]
        selection = select_cohort(participants, scans, InclusionPolicy(limits), [])
        summarize_quality(selection, GROUPS, limits, packed := build_series_cohort(selection), None)
        return packed

    packed, seconds = measure_cpu_time(run_quality_checks, 2)
    excluded = sorted(set(subject_table["participant_id"]) - set(packed.subjects))
    yield Measurement(
        "inclusion and all quality checks", "boldgraph", seconds, f"leaves out {', '.join(excluded)}"
    )

    def correlate_with_scipy() -> np.ndarray:
        upper = np.triu_indices(regions, 1)
        z = np.arctanh([np.corrcoef(run.T)[upper] for run in runs[2:]])
        return stats.pearsonr(z, motion[2:, None]).statistic

    exact = correlate_with_scipy()
    tools: Tools = {
        "boldgraph": lambda: compute_motion_correlations(runs[2:, None], motion[2:], [0] * subjects)[0],
        "numpy.corrcoef and scipy": correlate_with_scipy,
    }
    yield from _compare_tools(
        "connectivity against motion", tools, lambda r: f"error {abs(r - exact).max():.0e}", 2
    )

    def compare_with_scipy() -> list[float]:
        ages = (ages for _, ages in subject_table["age"].groupby(subject_table["group"]))
        counts = stats.contingency.crosstab(subject_table["group"], subject_table["site"]).count
        return [stats.kruskal(*ages).pvalue, stats.chi2_contingency(counts).pvalue]

    tools = {
        "boldgraph": lambda: [
            compare_groups(name, subject_table[name], subject_table["group"], GROUPS)["p_value"]
            for name in ("age", "site")
        ],
        "scipy": compare_with_scipy,
    }
    yield from _compare_tools("balance of the groups", tools, lambda p: f"p = {p[0]:.4f} and {p[1]:.4f}")

    with tempfile.TemporaryDirectory() as directory:
        path, flat = Path(directory, "cohort.npz"), [run for (run,) in packed.runs]

        def save_and_load() -> list[np.ndarray]:
            packed.save(path)
            return [run for (run,) in SeriesCohort.load(path).runs]

        def describe_equality(loaded: list[np.ndarray]) -> str:
            equal_count = sum(map(partial(np.array_equal, equal_nan=True), loaded, flat, strict=False))
            return f"{equal_count} of {len(flat)} runs equal"

        yield from _compare_tools(
            "pack and load the cohort", {"boldgraph": save_and_load}, describe_equality, 2
        )


@register_validation_case
def validate_selection_leakage(seed: int, cohorts: int = 400) -> Iterator[Measurement]:
    """Test on null cohorts whether selecting scan length and regions outside the folds inflates the AUC."""
    rng = np.random.default_rng(seed)
    for case, confounding in {
        "lengths and gaps at random": 0.0,
        "lengths and gaps confounded with group": 0.5,
    }.items():
        scores, seconds = measure_cpu_time(
            lambda confounding=confounding: pd.DataFrame(
                _score_null_cohort(rng, confounding) for _ in range(cohorts)
            )
        )
        for choice, auc in scores.items():
            yield Measurement(
                f"{case}: {choice}", "boldgraph", seconds, f"AUC {auc.mean():.3f} ± {auc.sem():.3f}"
            )


def _score_null_cohort(rng: np.random.Generator, confounding: float) -> dict[str, float]:
    """Return the mean four-fold AUC of 24 subjects, by where scan length and regions are selected."""
    labels, sites = np.arange(24) % 2 == 1, np.zeros(24)
    lengths = np.where(rng.random(24) < 0.5 + confounding * (labels - 0.5), 160, 40) + rng.integers(0, 20, 24)
    missing = rng.random((24, 12)) < np.outer(1 + 2 * confounding * (2 * labels - 1), [0.2] * 4 + [0] * 8)
    mixing = np.eye(12) + 0.3 * rng.normal(size=(12, 12))
    series = [rng.normal(size=(length, 12)) @ mixing for length in lengths]

    def select_length_and_regions(rows: np.ndarray) -> tuple[int | None, np.ndarray]:
        subset = labels[rows], sites[rows]
        return select_volume_limit(lengths[rows], *subset), select_regions(missing[rows], *subset)

    def compute_features(cap: int | None, regions: np.ndarray) -> dict[str, np.ndarray]:
        """Return correlations, alone and with the scan length and missing regions that could leak."""
        present = ~missing[:, regions]
        matrices = np.array([np.corrcoef(run[:cap, regions].T) for run in series])
        matrices *= present[:, None] & present[:, :, None]
        length = np.log([len(run[:cap]) for run in series])
        edges = matrices[:, *np.triu_indices(len(regions), 1)]
        return {"correlations": edges, "with length and gaps": np.column_stack([edges, length, present])}

    fixed = {
        "never": compute_features(None, np.arange(12)),
        "once": compute_features(*select_length_and_regions(np.arange(24))),
    }
    scores = defaultdict(list)
    for train, test in StratifiedKFold(4).split(labels, labels):
        for choice, sets in (
            fixed | {"in each fold": compute_features(*select_length_and_regions(train))}
        ).items():
            for name, values in sets.items():
                decision_values = (
                    RidgeClassifier().fit(values[train], labels[train]).decision_function(values[test])
                )
                scores[f"{name}, chosen {choice}"].append(roc_auc_score(labels[test], decision_values))
    return pd.DataFrame(scores).mean().to_dict()


def _compare_tools(
    feature: str, tools: Tools, accuracy: Callable[[Any], str], repeats: int = REPEATS
) -> Iterator[Measurement]:
    for tool, call in tools.items():
        result, seconds = measure_cpu_time(call, repeats)
        yield Measurement(feature, tool, seconds, accuracy(result))


def _describe_mismatches(expected: Any, actual: Any) -> str:
    mismatch_rate = np.mean(np.asarray(actual) != np.asarray(expected))
    return f"{mismatch_rate:.0%} of the values are inexact" if mismatch_rate else "exact"


def _make_participants(subjects: int, rng: np.random.Generator) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "participant_id": [f"sub-{number:05}" for number in range(subjects)],
            "group": GROUPS * (subjects // 2),
            "age": rng.integers(18, 60, subjects),
            "sex": rng.choice(["F", "M"], subjects),
            "site": rng.permutation(["north", "south"] * (subjects // 2)),
        }
    )


def _write_study(root: Path, subjects: int, rng: np.random.Generator) -> dict[str, tuple[float, str, str]]:
    image = nib.Nifti1Image(np.ones((4, 4, 4, 6), np.int16), np.diag([50, 50, 50, 1])).to_bytes()
    labels = np.arange(64, dtype=np.int16).reshape(4, 4, 4) // 16
    nib.save(nib.Nifti1Image(labels, np.diag([50, 50, 50, 1])), root / "atlas.nii")
    (root / "dataset_description.json").write_text('{"Name": "benchmark", "BIDSVersion": "1.9.0"}')
    (root / "task-a_bold.json").write_text('{"TaskName": "a", "RepetitionTime": 9}')
    expected, rows = {}, ["participant_id\tgroup\tage\n"]
    for number in range(subjects):
        name, seconds = f"sub-{number:05}", float(rng.integers(1, 4))
        for datatype in ("anat", "func"):
            (root / name / datatype).mkdir(parents=True)
        run = root / name / "func" / f"{name}_task-a"
        (root / name / "anat" / f"{name}_T1w.nii").write_bytes((root / "atlas.nii").read_bytes())
        Path(f"{run}_bold.nii").write_bytes(image)
        Path(f"{run}_bold.json").write_text(json.dumps({"RepetitionTime": seconds}))
        Path(f"{run}_events.tsv").write_text("onset\tduration\ttrial_type\n0\t10\tface\n20\t10\thouse\n")
        rows.append(f"{name}\t{('control', 'case')[number % 2]}\t{rng.integers(18, 60)}\n")
        expected[f"{run.name}_bold.nii"] = (seconds, f"{run.name}_events.tsv", f"{name}_T1w.nii")
    (root / "participants.tsv").write_text("".join(rows))
    return expected


def _make_config(root: Path) -> Config:
    return resolve_config({"input": root, "atlas": {"image": root / "atlas.nii"}})


def _discover_with_boldgraph(root: Path) -> dict[str, tuple[float, str, str]]:
    study = load_study(_make_config(root))
    return {
        scan.files[0].name: (scan.metadata["RepetitionTime"], scan.events.name, scan.anatomy.image.name)
        for scan in study.scans
    }


def _discover_with_pybids(root: Path) -> dict[str, tuple[float, str, str]]:
    """Query pybids in its fastest mode: without validation, and once for each suffix."""
    from bids import BIDSLayout

    layout = BIDSLayout(root, validate=False)
    events, anatomy = (
        {file.filename.partition("_")[0]: file.filename for file in layout.get(suffix=suffix)}
        for suffix in ("events", "T1w")
    )
    return {
        run.filename: (run.get_metadata()["RepetitionTime"], events[subject], anatomy[subject])
        for run in layout.get(suffix="bold", extension=".nii")
        for subject in [run.filename.partition("_")[0]]
    }
