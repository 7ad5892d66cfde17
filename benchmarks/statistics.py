"""The statistics analysis: speed and memory beside nilearn and bctpy, error rates, and power."""

import contextlib
import io
import time
from collections.abc import Iterator
from dataclasses import replace

import bct
import numpy as np
import pandas as pd
from nilearn.mass_univariate import permuted_ols
from scipy.spatial.distance import squareform

from benchmarks._evidence_test import run_evidence_test
from benchmarks._null_studies import (
    ABIDE,
    NULL_STUDY_KINDS,
    UCLA,
    ResampledStudy,
    draw_null_study,
    load_background,
)
from benchmarks._planted_studies import DIFFUSE_STUDIES, PLANTED_STUDIES, draw_planted_study
from benchmarks.harness import (
    Measurement,
    get_test_data_directory,
    measure_cpu_time,
    register_speed_case,
    register_validation_case,
)
from boldgraph import GroupComparison
from boldgraph.simulate.series import simulate_series
from boldgraph.stats.analysis import analyze_study
from boldgraph.stats.connectivity import build_connectivity_features
from boldgraph.stats.covariates import CovariateSetting
from boldgraph.stats.design import build_design
from boldgraph.stats.edge_measures import EdgeMeasures, measure_series
from boldgraph.stats.nbs import DEFAULT_THRESHOLD, ComponentAccumulator
from boldgraph.stats.resampling import draw_sign_flips, run_feature_tests
from boldgraph.stats.significance import ALPHA
from boldgraph.stats.tables import StatisticsTables

RESAMPLE_COUNT = 499
NULL_STUDY_COUNT = 200
POWER_STUDY_COUNT = 30
DIFFUSE_STUDY_COUNT = 25


def _draw_participants(subject_count: int, rng: np.random.Generator) -> pd.DataFrame:
    covariates = pd.DataFrame(rng.standard_normal((subject_count, 3)), columns=["a", "b", "c"])
    return covariates.assign(group=np.arange(subject_count) % 2)


def _run_bctpy_nbs(fisher_z: np.ndarray, is_case: np.ndarray, permutation_count: int, seed: int) -> float:
    """Return the smallest p-value of bctpy's components, or 1 if no edge passes the threshold."""
    matrices = np.array([squareform(row) for row in fisher_z], float)
    with contextlib.redirect_stdout(io.StringIO()), contextlib.suppress(bct.BCTParamError):
        groups = matrices[is_case].T, matrices[~is_case].T
        return min(bct.nbs_bct(*groups, DEFAULT_THRESHOLD, k=permutation_count, seed=seed)[0])
    return 1.0


@register_speed_case(small={"subjects": 40, "regions": 116}, paper={"subjects": 400, "regions": 116})
def resample_edges(seed: int, subjects: int, regions: int) -> Iterator[Measurement]:
    """1,999 resamples of every edge with three covariates."""
    rng = np.random.default_rng(seed)
    table, values = (
        _draw_participants(subjects, rng),
        rng.standard_normal((subjects, regions * (regions - 1) // 2)),
    )
    hypothesis = build_design(table, "group", ["a", "b", "c"]).terms[0].main
    _, seconds = measure_cpu_time(
        lambda: run_feature_tests(values, hypothesis, draw_sign_flips(subjects, 1999, rng)), 2
    )
    yield Measurement("Max-T over edges", "boldgraph", seconds)
    arrays = table[["group"]].to_numpy(), values, table[["a", "b", "c"]].to_numpy()
    _, seconds = measure_cpu_time(lambda: permuted_ols(*arrays, n_perm=1999, random_state=seed, verbose=0), 2)
    yield Measurement("Max-T over edges", "nilearn permuted_ols", seconds)


@register_speed_case(paper={"subjects": 60, "regions": 116})
def resample_components(seed: int, subjects: int, regions: int) -> Iterator[Measurement]:
    """The time of one NBS permutation, the edges' statistics included."""
    rng = np.random.default_rng(seed)
    table, values = (
        _draw_participants(subjects, rng),
        rng.standard_normal((subjects, regions * (regions - 1) // 2)),
    )
    hypothesis, components = (
        build_design(table, "group", []).terms[0].main,
        ComponentAccumulator(regions, DEFAULT_THRESHOLD**2),
    )
    flips = draw_sign_flips(subjects, 9999, rng)
    _, seconds = measure_cpu_time(
        lambda: run_feature_tests(values, hypothesis, flips, lambda wald, _: components.add_chunk(wald))
    )
    yield Measurement("NBS, one permutation", "boldgraph", seconds / 10_000)
    _, seconds = measure_cpu_time(lambda: _run_bctpy_nbs(values, table["group"].to_numpy() == 1, 9, seed))
    yield Measurement("NBS, one permutation", "bctpy", seconds / 10)


@register_speed_case(
    small={"subjects": 24, "regions": 32},
    paper={"subjects": 24, "regions": 150},
    tenfold={"subjects": 400, "regions": 400},
)
def compare_groups(seed: int, subjects: int, regions: int) -> Iterator[Measurement]:
    """All tables from series of 200 volumes, at 9,999 resamples."""
    rng = np.random.default_rng(seed)
    series = rng.standard_normal((subjects, 200, regions), np.float32)
    _, seconds = measure_cpu_time(lambda: GroupComparison().fit(series, _draw_participants(subjects, rng)))
    yield Measurement("GroupComparison", "boldgraph", seconds)


def _analyze_term(
    study: ResampledStudy, seed: int, covariates: CovariateSetting = "auto"
) -> tuple[StatisticsTables, EdgeMeasures]:
    """Run the main hypothesis of `study.term` alone."""
    design = build_design(study.participants, study.formula, covariates)
    design = replace(design, terms=(replace(design.get_term(study.term), follow_ups=()),))
    measures = measure_series([series] for series in study.series)
    features = build_connectivity_features(measures, [str(index) for index in range(measures.region_count)])
    return analyze_study(design, features, RESAMPLE_COUNT, seed), measures


@register_validation_case
def measure_null_rates(seed: int) -> Iterator[Measurement]:
    """The fraction of null studies with a finding, and the coverage of the edges' intervals."""
    if (directory := get_test_data_directory()) is None:
        return
    outcomes = []
    for index, kind in enumerate(NULL_STUDY_KINDS):
        rng, start = np.random.default_rng([seed, index]), time.process_time()
        for study_index in range(NULL_STUDY_COUNT):
            tables, _ = _analyze_term(draw_null_study(kind, directory, rng), study_index)
            headline, edges = tables.omnibus.iloc[-1], tables.edges
            outcomes.append(
                {
                    "headline": headline["p_value"] <= ALPHA,
                    "region": tables.regions["p_fwer_combined"].min() <= ALPHA,
                    "edge": edges["p_fwer"].min() <= ALPHA,
                    "edge by FDR": edges["p_fdr"].min() <= ALPHA,
                    "component": tables.components["p_fwer"].min() <= ALPHA,
                    "unadjusted headline": headline["p_unadjusted"] <= ALPHA,
                    "coverage": (edges["ci_low"] * edges["ci_high"] <= 0).mean(),
                    "untested": headline["status"] != "testable",
                }
            )
        accuracy = _format_means(outcomes[-NULL_STUDY_COUNT:], ".1%")
        yield Measurement(f"Null: {kind}", "boldgraph", time.process_time() - start, accuracy)
    yield Measurement("Null: pooled", "boldgraph", 0, _format_means(outcomes, ".1%"))


def _count_regions(study: ResampledStudy, rng: np.random.Generator, is_confounded: bool) -> dict[str, int]:
    """Return how many planted and other regions each method finds at a family-wise 5%."""
    covariates = ["age"] if is_confounded else []
    tables, measures = _analyze_term(study, int(rng.integers(2**31)), covariates)
    is_case = (study.participants["group"] == "case").to_numpy()
    baseline = run_evidence_test(
        measures, is_case, study.participants[covariates].to_numpy(), RESAMPLE_COUNT, rng
    )
    edges = tables.edges.query("p_fwer <= @ALPHA")
    findings = {
        "boldgraph": set(tables.regions.query("p_fwer_combined <= @ALPHA")["region"].astype(int)),
        "evidence sum": set(np.flatnonzero(baseline <= ALPHA)),
        "max-T": {int(region) for region in (*edges["source"], *edges["target"])},
    }
    counts = {method: len(regions & set(study.planted)) for method, regions in findings.items()}
    return counts | {f"{method} other": len(findings[method]) - count for method, count in counts.items()}


@register_validation_case
def measure_region_power(seed: int) -> Iterator[Measurement]:
    """The planted regions that are found among 45. Every method is given the confound, where there is one."""
    if (directory := get_test_data_directory()) is None:
        return
    backgrounds = {
        "NYU": load_background(directory, ABIDE).select_site("NYU"),
        "UCLA": load_background(directory, UCLA),
    }
    rng, counts = np.random.default_rng(seed), []
    for cohort, background in backgrounds.items():
        for name, (*_, is_confounded) in PLANTED_STUDIES.items():
            start = time.process_time()
            for _ in range(POWER_STUDY_COUNT):
                counts.append(
                    _count_regions(draw_planted_study(name, background, rng, 45), rng, is_confounded)
                )
            accuracy = _format_means(counts[-POWER_STUDY_COUNT:], ".2f")
            yield Measurement(f"{cohort}: {name}", "all", time.process_time() - start, accuracy)
    yield Measurement("Regions: mean", "all", 0, _format_means(counts, ".2f"))


@register_validation_case
def measure_dynamic_power(seed: int) -> Iterator[Measurement]:
    """Five regions of 45 whose connectivity changes over the scan, in short simulated series."""
    rng = np.random.default_rng(seed)
    for effect in ("dynamic", "unlocked"):
        start, counts = time.process_time(), []
        for index in range(POWER_STUDY_COUNT):
            simulated = simulate_series(effect, seed + index, n_volumes=400, n_regions=45)
            participants = pd.DataFrame({"group": np.where(simulated.labels, "case", "control")})
            study = ResampledStudy(list(simulated.series), participants, planted=tuple(simulated.planted))
            counts.append(_count_regions(study, rng, False))
        yield Measurement(
            f"Simulated: {effect}", "all", time.process_time() - start, _format_means(counts, ".2f")
        )


@register_validation_case
def measure_diffuse_power(seed: int) -> Iterator[Measurement]:
    """The fraction of studies in which a weak effect on many of 30 regions is detected."""
    if (directory := get_test_data_directory()) is None:
        return
    rng, background = np.random.default_rng(seed), load_background(directory, ABIDE).select_site("NYU")
    for name in DIFFUSE_STUDIES:
        start, outcomes = time.process_time(), []
        for index in range(DIFFUSE_STUDY_COUNT):
            study = draw_planted_study(name, background, rng, 30)
            tables, measures = _analyze_term(study, index, [])
            is_case = (study.participants["group"] == "case").to_numpy()
            outcomes.append(
                {
                    "headline": tables.omnibus["p_value"].iloc[-1] <= ALPHA,
                    "own NBS": tables.components["p_fwer"].min() <= ALPHA,
                    "bctpy NBS": _run_bctpy_nbs(measures.fisher_z, is_case, 100, index) < ALPHA,
                }
            )
        yield Measurement(
            name.capitalize(), "all", time.process_time() - start, _format_means(outcomes, ".0%")
        )


def _format_means(records: list[dict], specification: str) -> str:
    return ", ".join(f"{name} {mean:{specification}}" for name, mean in pd.DataFrame(records).mean().items())
