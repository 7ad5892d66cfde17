"""The joint DAG against FLOP, DAGMA, scikit-learn, bctpy and networkx, on simulated and public data."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import permutations, product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.covariance import graphical_lasso

from benchmarks import _dag_tools as tools
from benchmarks._dag_studies import NULL_BETA_KINDS, DagStudy, build_group_table, simulate_null_betas
from benchmarks._dag_tools import (
    LEAST_SQUARES,
    build_observations,
    compute_cpdags,
    compute_f1,
    compute_fit_f1,
    compute_moments,
    make_rng,
    simulate_study,
)
from benchmarks._null_studies import ABIDE, NULL_STUDY_KINDS, ResampledStudy, draw_null_study, load_background
from benchmarks._planted_studies import PLANTED_STUDIES, draw_planted_study
from benchmarks.harness import (
    Measurement,
    get_test_data_directory,
    measure_cpu_time,
    register_speed_case,
    register_validation_case,
)
from boldgraph.dag.equivalence import compute_cpdag, compute_topological_order
from boldgraph.dag.fit import fit_dags
from boldgraph.dag.inference.analysis import fit_pooled_graph
from boldgraph.dag.inference.measures import compute_graph_measures
from boldgraph.dag.model import DagSettings
from boldgraph.dag.observations import (
    DagDesign,
    Observations,
    build_contrast_observations,
    build_series_observations,
    standardise_runs,
)
from boldgraph.dag.penalties import cross_validate_penalties
from boldgraph.dag.priors import Priors
from boldgraph.dag.scores.bic import build_bic_score
from boldgraph.dag.scores.least_squares import build_least_squares_score, compute_objective
from boldgraph.dag.search.order_search import OrderSearch
from boldgraph.dag.shared_signal import estimate_shared_signal
from boldgraph.dag.skew import orient_edges_by_skew
from boldgraph.dag.undirected import estimate_partial_correlations, fit_group_graphical_lasso
from boldgraph.io import graphs
from boldgraph.simulate.networks import simulate_network_series, simulate_networks
from boldgraph.stats.significance import ALPHA

PERMUTATION_COUNT = 1000  # the default of dag.permutations
NULL_STUDY_COUNT = 200
GRAPH_TEST_STUDY_COUNT = 50  # of those, the studies whose measures and degrees are tested too
NULL_BETA_STUDY_COUNT = 100
POWER_STUDY_COUNT = 20

register_beta_benchmark = register_speed_case(
    small={"subjects": (40, 30), "regions": 11},
    paper={"subjects": (116, 92), "regions": 116},
    tenfold={"subjects": (1160, 920), "regions": 116},
)


@register_beta_benchmark
def benchmark_solvers(seed: int, subjects: tuple[int, int], regions: int) -> Iterator[Measurement]:
    """Time the three solvers. DAGMA runs once, and not at tenfold size, as it uses only covariances."""
    tools.compile_kernels()
    study, repeats = simulate_study(seed, regions, "strong", sizes=subjects), 5 if regions < 20 else 1
    truth, moments, penalties = compute_cpdags(study.weights), compute_moments(study.rows), (0.1, 0.0)

    def describe_accuracy(weights: np.ndarray) -> str:
        value = compute_objective(moments.covariance, weights, penalties)
        return f"F1 {compute_f1(compute_cpdags(abs(weights) > 0.3), truth):.3f}, objective {value:.2f}"

    for name, tool, repeat_count in (
        ("boldgraph", tools.fit_joint_cpdags, 5),
        ("FLOP", tools.fit_flop, repeats),
    ):
        cpdags, seconds = measure_cpu_time(partial(tool, study.rows), repeat_count)
        yield Measurement("DAG, joint BIC", name, seconds, f"F1 {compute_f1(cpdags, truth):.3f}")
    peers = []
    if sum(subjects) < 1000:
        weights, seconds = measure_cpu_time(partial(tools.fit_dagma, study.rows, penalties[0]))
        peers = [Measurement("DAG, joint BIC", "DAGMA", seconds, describe_accuracy(weights))]
        yield from peers
    for solver, feature in (("order", "DAG, least squares"), ("lagrangian", "DAG, Lagrangian solver")):
        settings = replace(LEAST_SQUARES, solver=solver, penalties=penalties)
        result, seconds = measure_cpu_time(
            partial(fit_dags, moments, settings, None, make_rng(seed)), repeats
        )
        yield Measurement(feature, "boldgraph", seconds, describe_accuracy(result.weights))
        yield from (replace(peer, feature=feature) for peer in peers)


@register_beta_benchmark
def benchmark_undirected(seed: int, subjects: tuple[int, int], regions: int) -> Iterator[Measurement]:
    tools.compile_kernels()
    study = simulate_study(seed, regions, "weak", sizes=subjects)
    single_group, truth = compute_moments(study.rows[:1]), (study.weights != 0) | (study.weights.mT != 0)
    correlation = single_group.correlation[0]
    for name, solve in {
        "boldgraph": lambda: fit_group_graphical_lasso(single_group, 0.25, 0.0)[0],
        "scikit-learn": lambda: graphical_lasso(correlation, 0.25, enet_tol=1e-5)[
            1
        ],  # does not converge at the default
    }.items():
        precision, seconds = measure_cpu_time(solve, 5)
        penalty = 0.25 * (np.abs(precision).sum() - np.trace(precision))
        value = np.sum(correlation * precision) - np.linalg.slogdet(precision)[1] + penalty
        yield Measurement("graphical lasso", name, seconds, f"objective {value:.4f}")
    partial_correlation, seconds = measure_cpu_time(
        partial(estimate_partial_correlations, compute_moments(study.rows)), 5
    )
    yield Measurement(
        "group graphical lasso",
        "boldgraph",
        seconds,
        f"skeleton F1 {compute_f1(partial_correlation != 0, truth):.3f}",
    )

    implementations = {
        "boldgraph": compute_graph_measures,
        "bctpy": tools.compute_bctpy_measures,
        "networkx": tools.compute_networkx_measures,
    }
    for name, measure in implementations.items():
        values, seconds = measure_cpu_time(partial(measure, partial_correlation[0] != 0), 5)
        yield Measurement("graph measures", name, seconds, ", ".join(f"{value:.4f}" for value in values))


@register_beta_benchmark
def benchmark_penalties(seed: int, subjects: tuple[int, int], regions: int) -> Iterator[Measurement]:
    tools.compile_kernels()
    study = simulate_networks("directed", seed, subjects, regions)
    for score, name in (("bic", "BIC"), ("least_squares", "least squares")):
        observations, settings = (
            build_observations(study.rows).rescale_regions(by_region=score == "bic"),
            DagSettings(score),
        )
        choose = partial(
            cross_validate_penalties,
            observations,
            observations.labels,
            settings,
            Priors.create_empty(regions),
            make_rng(seed),
        )
        grid_result, seconds = measure_cpu_time(choose)
        f1_score = compute_fit_f1(
            observations.compute_moments(observations.labels),
            study.weights,
            replace(settings, penalties=grid_result.best_penalties),
        )
        yield Measurement(
            f"DAG penalties by cross-validation, {name}", "boldgraph", seconds, f"F1 {f1_score:.3f}"
        )


@register_beta_benchmark
def benchmark_resampling(seed: int, subjects: tuple[int, int], regions: int) -> Iterator[Measurement]:
    """Time a fifth of the default numbers of subsamples and permutations."""
    tools.compile_kernels()
    study = simulate_networks("directed", seed, subjects, regions)
    dag_study = DagStudy.from_arrays(np.vstack(study.rows), build_group_table(subjects), seed)
    subsamples, seconds = measure_cpu_time(partial(dag_study.analysis.fit_subsamples, range(40)))
    stable_f1 = compute_f1(subsamples["joined"] >= 20, (study.weights != 0) | (study.weights.mT != 0))
    yield Measurement("DAG, 40 subsamples", "boldgraph", seconds, f"skeleton F1 {stable_f1:.3f}")
    results, seconds = measure_cpu_time(partial(_run_analysis, dag_study, 0, 200))
    results = replace(results, subsamples=subsamples)
    yield Measurement(
        "DAG, 200 permutations",
        "boldgraph",
        seconds,
        tools.describe_detected_edges(results, study.changed_edges),
    )

    def build_outputs() -> str:
        uncached = replace(results)  # a copy without the cached properties
        uncached.build_difference_table(), uncached.build_measure_table(), uncached.build_hub_table()
        nodes = pd.DataFrame({"region": uncached.regions.astype(str)})
        return graphs.format_graphml(
            nodes, uncached.build_edge_table().astype({"source": str, "target": str})
        )

    yield Measurement("DAG tests, tables and GraphML", "boldgraph", measure_cpu_time(build_outputs, 3)[1])


@register_beta_benchmark
def benchmark_cleaning(seed: int, subjects: tuple[int, int], regions: int) -> Iterator[Measurement]:
    tools.compile_kernels()
    study = simulate_study(seed, regions, "weak", sizes=subjects, shared_signals=1)
    observations = build_observations(study.rows)
    shared, seconds = measure_cpu_time(
        lambda: estimate_shared_signal(observations.compute_pooled_moments(), None, make_rng(seed)), 2
    )
    before, after = (
        compute_fit_f1(variant.compute_moments(observations.labels), study.weights)
        for variant in (observations, replace(observations, transform=shared.transform))
    )
    yield Measurement("shared-signal removal", "boldgraph", seconds, f"F1 {before:.2f} to {after:.2f}")

    voxel_regions = np.arange(355 * regions) % regions  # the paper has 41,236 voxels in 116 regions
    voxels = 100 + make_rng(seed).standard_normal((len(observations.labels), len(voxel_regions)), np.float32)
    screen = build_contrast_observations(
        voxels, voxel_regions, observations.values, DagDesign.from_labels(observations.labels), 0.05
    ).screen
    assert screen is not None
    for name, select in {
        "boldgraph": lambda: screen.select_voxels(observations.labels),
        "SciPy": lambda: stats.ttest_ind(voxels[: subjects[0]], voxels[subjects[0] :]).pvalue < 0.05,
    }.items():
        is_selected, seconds = measure_cpu_time(select, 3)
        yield Measurement("voxel screen", name, seconds, f"{is_selected.sum()} of {len(is_selected)} voxels")


@register_speed_case(
    small={"volumes": 200, "regions": 32},
    paper={"volumes": 800, "regions": 150},
    tenfold={"volumes": 8000, "regions": 150},
)
def benchmark_series(seed: int, volumes: int, regions: int) -> Iterator[Measurement]:
    study = simulate_network_series("directed", seed, (8, 16), regions, volumes)
    observations, seconds = measure_cpu_time(
        partial(build_series_observations, study.series[:, None], DagDesign.from_labels(study.labels)), 3
    )
    f1_score = compute_fit_f1(observations.compute_moments(observations.labels), study.weights)
    yield Measurement("DAG rows from series", "boldgraph", seconds, f"F1 {f1_score:.3f}")
    orient = partial(
        orient_edges_by_skew, study.series, study.weights.any(axis=0), Priors.create_empty(regions)
    )
    directed_edges, seconds = measure_cpu_time(orient, 3)
    yield Measurement(
        "directions from skew", "boldgraph", seconds, f"{directed_edges.sum()} arrows from Gaussian series"
    )


@register_validation_case
def validate_accuracy(seed: int) -> Iterator[Measurement]:
    """Score 20 studies per condition. FLOP is slow, so it is compared on the first three only."""
    tools.compile_kernels()
    for edges, hubs in product(("strong", "weak"), (False, True)):
        studies = [simulate_study(seed + number, 116, edges, hubs) for number in range(20)]
        for name, count, tool in (
            ("boldgraph", 20, lambda study: tools.fit_joint_cpdags(study.rows)),
            ("each group alone", 20, lambda study: tools.fit_separate_cpdags(study.rows)),
            ("descent from the true graph", 20, _descend_from_ground_truth),
            ("boldgraph", 3, lambda study: tools.fit_joint_cpdags(study.rows)),
            ("FLOP", 3, lambda study: tools.fit_flop(study.rows)),
        ):
            estimates, seconds = measure_cpu_time(partial(list, map(tool, studies[:count])))
            scores = [
                compute_f1(estimate, compute_cpdags(study.weights))
                for estimate, study in zip(estimates, studies, strict=False)
            ]
            text = f"F1 {np.mean(scores):.3f} (sd {np.std(scores):.3f})"
            yield Measurement(
                f"{edges}, {_describe_topology(hubs)}, {count} studies", name, seconds / count, text
            )


@register_validation_case
def validate_region_counts(seed: int) -> Iterator[Measurement]:
    tools.compile_kernels()
    for d in (5, 8, 11, 12, 13, 20):
        studies = [simulate_study(seed + n, d, ("weak", "strong")[n % 2], n % 4 > 1) for n in range(40)]
        for name, tool in (("boldgraph", tools.fit_joint_cpdags), ("FLOP", tools.fit_flop)):
            estimates, seconds = measure_cpu_time(partial(list, map(tool, [study.rows for study in studies])))
            scores = [
                compute_f1(estimate, compute_cpdags(study.weights))
                for estimate, study in zip(estimates, studies, strict=True)
            ]
            yield Measurement(f"{d} regions, 40 studies", name, seconds / 40, f"F1 {np.mean(scores):.3f}")
    for d, (edges, hubs) in product((400, 1000), (("weak", False), ("strong", False), ("strong", True))):
        study = simulate_study(seed, d, edges, hubs)
        graphs, seconds = measure_cpu_time(partial(tools.fit_joint_cpdags, study.rows))
        text = f"F1 {compute_f1(graphs, compute_cpdags(study.weights)):.3f}"
        yield Measurement(f"{d} regions, {edges}, {_describe_topology(hubs)}", "boldgraph", seconds, text)


@register_validation_case
def validate_least_squares(seed: int) -> Iterator[Measurement]:
    tools.compile_kernels()
    kinds = [("weak", False), ("strong", True), ("strong", False), ("weak", True)]
    for d, count in ((10, 12), (20, 8), (50, 4), (116, 1)):
        problems = [compute_moments(simulate_study(seed + n, d, *kinds[n % 4]).rows) for n in range(count)]
        values = {}
        for solver in ("order", "lagrangian"):
            fits = (
                fit_dags(moments, replace(LEAST_SQUARES, solver=solver), None, make_rng(seed)).value
                for moments in problems
            )
            values[solver], seconds = measure_cpu_time(partial(np.fromiter, fits, float))
            lower_count = np.sum(values[solver] < values["order"] - 1e-6)
            text = f"objective {values[solver].mean():.2f}, lower than order search in {lower_count}"
            yield Measurement(f"{d} regions, {count} studies", solver, seconds / count, text)

    optimal_count, total_seconds = 0, 0.0
    for number in range(20):
        moments = compute_moments(simulate_study(seed + number, 6, ("strong", "weak")[number % 2]).rows)
        score = build_least_squares_score(moments, LEAST_SQUARES.effective_penalties)
        best = min(
            OrderSearch(score, Priors.create_empty(6), np.array(order)).value
            for order in permutations(range(6))
        )
        result, seconds = measure_cpu_time(partial(fit_dags, moments, LEAST_SQUARES, None, make_rng(seed)))
        optimal_count, total_seconds = optimal_count + (result.value <= best + 1e-6), total_seconds + seconds
    yield Measurement(
        "6 regions, 20 studies",
        "order",
        total_seconds / 20,
        f"as low as the best of all 720 orders in {optimal_count}",
    )


@register_validation_case
def validate_changed_edges(seed: int) -> Iterator[Measurement]:
    """Detect changed edges with the default 200 subsamples and 1,000 permutations."""
    tools.compile_kernels()
    betas = simulate_networks("directed", seed)
    cases = [("116 + 92 betas, 116 regions", np.vstack(betas.rows), (116, 92), betas.changed_edges)]
    for number in range(3):
        study = simulate_network_series("directed", seed + number, (8, 8), 32)
        cases.append((f"8 + 8 series, 32 regions ({number + 1})", study.series, (8, 8), study.changed_edges))
    for case, values, sizes, changed in cases:
        dag_study = DagStudy.from_arrays(values, build_group_table(sizes), seed)
        results, seconds = measure_cpu_time(partial(_run_analysis, dag_study, 200, 1000))
        yield Measurement(case, "boldgraph", seconds, tools.describe_detected_edges(results, changed))


@register_validation_case
def validate_false_positive_rate(seed: int) -> Iterator[Measurement]:
    """Count the studies, of 100 under the null hypothesis, with a significant result at the 5% level."""
    tools.compile_kernels()

    def simulate_betas(n: int) -> DagStudy:
        study = simulate_networks("none", n, (116, 92), 20, edges="weak", hubs=n % 2 == 1)
        return DagStudy.from_arrays(np.vstack(study.rows), build_group_table((116, 92)), n)

    def simulate_series(n: int) -> DagStudy:
        study = simulate_network_series("none", n, (10, 6), 16)
        return DagStudy.from_arrays(study.series, build_group_table((10, 6)), n)

    def simulate_contrasts(n: int) -> DagStudy:
        values = np.vstack(simulate_networks("none", n, (14, 10), 16).rows)
        voxels = np.tile(values, 50) + 2 * make_rng([n, 1]).standard_normal((24, 800))
        means = voxels.reshape(24, 50, 16).mean(axis=1)
        return DagStudy.from_arrays(means, build_group_table((14, 10)), n, voxels=voxels)

    cases = {
        "116 + 92 betas": simulate_betas,
        "10 + 6 series": simulate_series,
        "14 + 10 screened contrasts": simulate_contrasts,
    }
    for case, simulate in cases.items():
        studies, seconds = measure_cpu_time(
            partial(list, (_run_analysis(simulate(n), 0, 199) for n in range(seed, seed + 100)))
        )
        counts = {
            "an edge": sum(len(results.build_characteristic_edge_table()) > 0 for results in studies),
            "density, uncorrected": sum(
                results.build_measure_table().p_value[0] <= 0.05 for results in studies
            ),
            "any measure": sum(
                (results.build_measure_table().p_corrected <= 0.05).any() for results in studies
            ),
            "a degree": sum((results.build_hub_table().p_corrected <= 0.05).any() for results in studies),
        }
        text = "; ".join(f"{name}: {count}" for name, count in counts.items())
        yield Measurement(f"100 studies of {case}, 199 permutations", "boldgraph", seconds / 100, text)


@register_validation_case
def validate_study_designs(seed: int) -> Iterator[Measurement]:
    """The fraction of null studies with a finding, for each kind of design, on real series of 20 regions."""
    if not (data_directory := get_test_data_directory()):
        return
    tools.compile_kernels()
    outcomes = []
    for index, kind in enumerate(NULL_STUDY_KINDS):
        rng, start = make_rng([seed, index]), time.process_time()
        for number in range(NULL_STUDY_COUNT):
            study = draw_null_study(kind, data_directory, rng)
            outcomes.append(_judge_null_study(study, number, number < GRAPH_TEST_STUDY_COUNT))
        text = _format_means(outcomes[-NULL_STUDY_COUNT:], ".1%")
        yield Measurement(f"Null: {kind}", "boldgraph", time.process_time() - start, text)
    yield Measurement("Null: pooled", "boldgraph", 0, _format_means(outcomes, ".1%"))


@register_validation_case
def validate_beta_designs(seed: int) -> Iterator[Measurement]:
    """The fraction of null studies with a finding, on simulated betas of 10 regions."""
    tools.compile_kernels()
    for index, kind in enumerate(NULL_BETA_KINDS):
        rng, start, outcomes = make_rng([seed, index]), time.process_time(), []
        for number in range(NULL_BETA_STUDY_COUNT):
            betas, participants = simulate_null_betas(kind, rng)
            outcomes.append(_judge_null_study(ResampledStudy(list(betas), participants), number, False))
        yield Measurement(
            f"Null betas: {kind}", "boldgraph", time.process_time() - start, _format_means(outcomes, ".1%")
        )


@register_validation_case
def validate_edge_power(seed: int) -> Iterator[Measurement]:
    """The mean number of changed edges found, of three, beside a permutation test of the groups' weights."""
    tools.compile_kernels()

    def simulate_series(sizes: tuple[int, int], number: int) -> dict[str, float]:
        study = simulate_network_series("directed", number, sizes, 20, 60)
        dag_study = DagStudy.from_arrays(study.series, build_group_table(sizes), number)
        return _count_changed_edges(dag_study, study.changed_edges)

    def simulate_betas(sizes: tuple[int, int], number: int) -> dict[str, float]:
        study = simulate_networks("directed", number, sizes, 20, n_changed=3)
        dag_study = DagStudy.from_arrays(np.vstack(study.rows), build_group_table(sizes), number)
        return _count_changed_edges(dag_study, study.changed_edges)

    def plant_edges(name: str, directory: Path, number: int) -> dict[str, float]:
        study = draw_planted_study(
            name, load_background(directory, ABIDE).select_site("NYU"), make_rng(number), 20
        )
        dag_study = DagStudy.from_arrays(study.series, study.participants, number)
        return _count_changed_edges(dag_study, np.reshape(study.planted, (3, 2)).tolist())

    cases = {f"{a} + {b} series of 60 volumes": partial(simulate_series, (a, b)) for a, b in ((5, 5), (8, 8))}
    cases |= {f"{a} + {b} betas": partial(simulate_betas, (a, b)) for a, b in ((30, 30), (116, 92))}
    if data_directory := get_test_data_directory():
        names = [name for name, (effect, *_) in PLANTED_STUDIES.items() if effect == "edges"]
        cases |= {f"NYU, {name}": partial(plant_edges, name, data_directory) for name in names}
    for case, count_edges in cases.items():
        counts, seconds = measure_cpu_time(
            partial(list, map(count_edges, range(seed, seed + POWER_STUDY_COUNT)))
        )
        yield Measurement(f"Power: {case}", "boldgraph", seconds, _format_means(counts, ".2f"))


@register_validation_case
def validate_global_signal(seed: int) -> Iterator[Measurement]:
    tools.compile_kernels()
    for edges, hubs, signals in product(("weak", "strong"), (False, True), (0, 1, 8)):
        scores, total_seconds = [], 0.0
        for number in range(3):
            study = simulate_study(seed + number, 116, edges, hubs, shared_signals=signals)
            observations = build_observations(study.rows)
            shared, seconds = measure_cpu_time(
                partial(estimate_shared_signal, observations.compute_pooled_moments(), None, make_rng(seed))
            )
            variants = (observations, replace(observations, transform=shared.transform))
            scores.append(
                [
                    compute_fit_f1(variant.compute_moments(observations.labels), study.weights)
                    for variant in variants
                ]
            )
            total_seconds += seconds
        text = "F1 {:.2f} to {:.2f}".format(*np.mean(scores, axis=0))
        yield Measurement(
            f"{edges}, {_describe_topology(hubs)}, {signals} shared signals", "auto", total_seconds / 3, text
        )


@register_validation_case
def validate_netsim(seed: int) -> Iterator[Measurement]:
    """Score the first of boldgraph's two groups of 25. The peers fit all subjects as one table."""
    if not (data_directory := get_test_data_directory()):
        return
    tools.compile_kernels()
    for name in ("sim1", "sim2", "sim4", "sim21"):
        table, truth = (
            pd.read_csv(data_directory / "netsim" / name / file, sep="\t")
            for file in ("timeseries.tsv.gz", "edges.tsv")
        )
        regions = make_rng(seed).permutation(table.columns[1:])
        runs = [standardise_runs([run[regions].to_numpy()]) for _, run in table.groupby("participant_id")]
        observations = build_series_observations(
            [[run] for run in runs], DagDesign.from_labels(np.arange(50) // 25)
        )
        methods = {
            "boldgraph": partial(_fit_series_cpdags, observations, runs, seed),
            "boldgraph without skew": partial(_fit_series_cpdags, observations, None, seed),
        }
        yield from _compare_with_ground_truth(name, methods, np.vstack(runs), truth, regions)


@register_validation_case
def validate_sachs(seed: int) -> Iterator[Measurement]:
    if not (data_directory := get_test_data_directory()):
        return
    tools.compile_kernels()
    cells, truth = (
        pd.read_csv(data_directory / "sachs" / name, sep="\t") for name in ("cells.tsv.gz", "edges.tsv")
    )
    proteins = make_rng(seed).permutation(cells.columns[1:])
    logs = np.log(cells[proteins].to_numpy())
    values, resting = (standardise_runs([each]) for each in (logs, logs[cells.condition == "cd3_cd28"]))
    groups = [values[cells.condition == name] for name in cells.condition.unique()]
    methods = {
        "boldgraph": partial(tools.fit_joint_cpdags, [values]),
        "boldgraph, 9 conditions as groups": lambda: tools.fit_joint_cpdags(groups).mean(axis=0)[None] > 0.5,
    }
    yield from _compare_with_ground_truth("Sachs, all cells", methods, values, truth, proteins)
    methods = {"boldgraph": partial(tools.fit_joint_cpdags, [resting])}
    yield from _compare_with_ground_truth("Sachs, cd3_cd28", methods, resting, truth, proteins)


@register_validation_case
def validate_abide(seed: int) -> Iterator[Measurement]:
    """Measure split-half reliability, analysing each half separately with its two groups."""
    if not (data_directory := get_test_data_directory()):
        return
    tools.compile_kernels()
    participants = pd.read_csv(data_directory / "abide1_aal116/participants.tsv", sep="\t")
    files = (
        data_directory / f"abide1_aal116/timeseries/{name}.tsv.gz" for name in participants.participant_id
    )
    runs = [[pd.read_csv(file, sep="\t").to_numpy()] for file in files]
    labels = (participants.group == "autism").to_numpy(int)

    def fit_half(half: np.ndarray) -> np.ndarray:
        observations = build_series_observations([runs[n] for n in half], DagDesign.from_labels(labels[half]))
        observations = replace(
            observations,
            transform=estimate_shared_signal(
                observations.compute_pooled_moments(), None, make_rng(seed)
            ).transform,
        )
        return _fit_series_cpdags(observations, [standardise_runs(runs[n]) for n in half], seed)

    splits = [make_rng([seed, number]).permutation(len(runs)).reshape(2, -1) for number in range(10)]
    cpdags, seconds = measure_cpu_time(lambda: [[fit_half(half) for half in split] for split in splits])
    skeletons, arcs = (
        [compute_f1(a | a.mT, b | b.mT) for a, b in cpdags],
        [compute_f1(a, b) for a, b in cpdags],
    )
    text = f"skeleton F1 {np.mean(skeletons):.3f} (lowest {min(skeletons):.3f}), arcs {np.mean(arcs):.3f}"
    yield Measurement("ABIDE, 10 splits into halves", "boldgraph", seconds / 20, text)


def _descend_from_ground_truth(study: tools.SimulatedNetworks) -> np.ndarray:
    """Descend to the BIC's local minimum nearest the ground truth, an upper bound for any search."""
    order = np.array(compute_topological_order(study.weights.any(axis=0)))
    score = build_bic_score(compute_moments(study.rows), DagSettings().effective_penalties)
    search = OrderSearch(score, Priors.create_empty(len(order)), order, study.weights)
    search.run_descent(make_rng(0))
    search.run_descent(make_rng(0), per_group=True)
    return compute_cpdags(search.weights)


def _run_analysis(study: DagStudy, subsample_count: int, permutation_count: int) -> tools.DagResults:
    return study.build_results(study.estimate_effects(permutation_count), subsample_count, permutation_count)


def _judge_null_study(study: ResampledStudy, seed: int, tests_graphs: bool) -> dict[str, float]:
    """Return whether each test reports a finding. A term other than `group` is judged by effects.tsv."""
    dag_study = DagStudy.from_arrays(study.series, study.participants, seed, study.formula)
    effects = dag_study.estimate_effects(PERMUTATION_COUNT)
    tests = effects[(effects["term"] == study.term) & (effects["kind"] == "main")]
    outcome = {
        "headline": (tests["p_fwer"] <= ALPHA).any(),
        "edge by FWER": (tests["p_fwer"] <= ALPHA).any(),
        "coverage": (tests["ci_low"] * tests["ci_high"] <= 0).mean(),
        "untested": tests["p_value"].isna().all(),
    }
    if study.term == "group":
        findings = dag_study.find_different_edges(effects, PERMUTATION_COUNT)
        outcome |= {
            "headline": len(findings) > 0,
            "presence or direction": (findings["test"] != "weight").any(),
            "label permutation": len(dag_study.find_edges_by_label_permutation(199)) > 0,
        }
        if tests_graphs:
            results = dag_study.build_results(effects, 0, 39)
            outcome["any measure"] = (results.build_measure_table()["p_corrected"] <= ALPHA).any()
            outcome["any degree"] = (results.build_hub_table()["p_corrected"] <= ALPHA).any()
    return outcome


def _count_changed_edges(study: DagStudy, changed: Sequence[Sequence[int]]) -> dict[str, float]:
    """Count the `changed` edges and the other edges that each test of the pooled graph's weights finds."""
    results = study.build_results(study.estimate_effects(PERMUTATION_COUNT), 0, 0)
    findings = results.build_characteristic_edge_table()
    truth, counts = set(map(frozenset, changed)), {}
    for name, edges in {
        "boldgraph": findings[["source", "target"]].to_numpy(),
        "label permutation": study.find_edges_by_label_permutation(PERMUTATION_COUNT),
    }.items():
        pairs = set(map(frozenset, edges))
        counts |= {name: float(len(pairs & truth)), f"{name} other": float(len(pairs - truth))}
    return counts


def _format_means(outcomes: list[dict[str, float]], number_format: str) -> str:
    means = pd.DataFrame(outcomes, dtype=float).mean()
    return "; ".join(f"{name} {value:{number_format}}" for name, value in means.items())


def _fit_series_cpdags(observations: Observations, series: tools.GroupRows | None, seed: int) -> np.ndarray:
    priors = Priors.create_empty(observations.values.shape[1])
    if series:
        known_directions = orient_edges_by_skew(
            series, fit_pooled_graph(observations, DagSettings(), priors, seed), priors
        )
        priors = replace(priors, forbidden=known_directions.T)
    weights = fit_dags(
        observations.compute_moments(observations.labels), DagSettings(), priors, make_rng(seed)
    ).weights
    return np.array([compute_cpdag(group_weights != 0, priors.known_directions) for group_weights in weights])


def _compare_with_ground_truth(
    case: str, methods: dict, values: np.ndarray, edges: pd.DataFrame, names: np.ndarray
) -> Iterator[Measurement]:
    """Score the first graph of each of `methods`, and the peers' graphs of `values`, against `edges`."""
    truth = np.zeros((len(names), len(names)), bool)
    truth[pd.Index(names).get_indexer(edges.source), pd.Index(names).get_indexer(edges.target)] = True
    peers = {
        "FLOP": lambda: tools.fit_flop([values]),
        "DAGMA": lambda: abs(tools.fit_dagma([values], 0.03)) > 0.1,
    }
    for name, tool in (methods | peers).items():
        (cpdag, *_), seconds = measure_cpu_time(tool)
        correct_count, reversed_count, undirected_count = (
            np.sum(truth & mask) for mask in (cpdag & ~cpdag.T, cpdag.T & ~cpdag, cpdag & cpdag.T)
        )
        skeleton = compute_f1(cpdag | cpdag.T, truth | truth.T)
        directions = f"{correct_count} right, {reversed_count} wrong, {undirected_count} open"
        text = f"skeleton F1 {skeleton:.2f}; {directions}"
        yield Measurement(case, name, seconds, text)


def _describe_topology(hubs: bool) -> str:
    return "hubs" if hubs else "random"
