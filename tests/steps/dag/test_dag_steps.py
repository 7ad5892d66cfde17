"""The joint DAG's planned tasks, run in this process from a cohort's files to the tables."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import networkx as nx
import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from boldgraph.cohort import BetaCohort, SeriesCohort
from boldgraph.config.loading import resolve_config
from boldgraph.dag.constants import CV_FOLD_COUNT
from boldgraph.errors import InputError
from boldgraph.io.files import write_json
from boldgraph.io.tsv import read_table, write_table
from boldgraph.simulate.networks import simulate_network_series, simulate_networks
from boldgraph.stats.tables import TABLE_COLUMNS
from boldgraph.study.capabilities import (
    describe_skipped_dag,
    get_dag_factor,
    get_dag_rows,
    list_analyses,
    validate_analyses,
)
from boldgraph.study.discover import load_study
from boldgraph.study.model import DesignSpecification, Factor, Participant, Scan, Study
from tests.support import list_tasks, run_tasks


def make_region_names(count):
    return [f"r{number}" for number in range(count)]


def make_subject_ids(count):
    return [f"sub-{number:03d}" for number in range(count)]


@pytest.fixture
def run_dag_steps(tmp_path_factory):
    """Run the steps on `values` (betas, or a series per subject), and return the output directory."""

    def run_steps(
        values,
        groups,
        settings=None,
        *,
        columns=None,
        regions=None,
        images=(),
        files=None,
        dropped=(),
        planned_groups=None,
        formula="group",
        sessions=("1",),
        edit_tasks=list,
        **config,
    ):
        root = tmp_path_factory.mktemp("study")
        (root / "work/cohort").mkdir(parents=True)
        subjects, regions = make_subject_ids(len(groups)), regions or make_region_names(values[0].shape[-1])
        table = pd.DataFrame({"participant_id": subjects, "group": groups} | (columns or {}))
        write_table(root / "work/cohort/labels.tsv", table)
        observations = table.merge(pd.DataFrame({"ses": sessions}), how="cross")
        write_table(root / "work/cohort/observations.tsv", observations.assign(scan=observations.index))
        arguments = {
            "formula": formula,
            "covariates": "auto",
            "subject": "animal" if "animal" in table else "participant_id",
            "cluster": None,
            "references": {"group": groups[0]},
        }
        write_json(root / "work/cohort/design.json", arguments)
        if values[0].ndim == 1:
            BetaCohort(subjects, regions, np.array(values), list(dropped)).save(
                root / "work/cohort/betas.npz"
            )
        else:
            SeriesCohort(subjects, regions, [[run] for run in values]).save(root / "work/cohort/series.npz")
        if files:
            shutil.copytree(files, root, dirs_exist_ok=True)
        config = resolve_config(
            {"analyses": ["dag"], "dag": {"subsamples": 10, "permutations": 59} | (settings or {})} | config
        )
        entry = "contrasts" if images else "betas" if values[0].ndim == 1 else "series"
        sources = images or ([] if entry == "betas" else subjects)
        scans = tuple(
            Scan(name, name, name, (Path(file),)) for name, file in zip(subjects, sources, strict=False)
        )
        planned_groups, levels = planned_groups or groups, tuple(dict.fromkeys(groups))
        participants = tuple(map(Participant, subjects, planned_groups, strict=False))
        design = DesignSpecification(
            **arguments,
            variables={participant.id: {"group": participant.group} for participant in participants},
            factors={"group": Factor(levels, False)},
            group_variable="group",
        )
        study = Study(root, entry, config, participants, scans, levels, design=design)
        validate_analyses(study)
        run_tasks(edit_tasks(list_tasks(study, "dag")), root)
        return root / "group/dag"

    return run_steps


def simulate_betas(effect="directed", sizes=(90, 70), d=16, **options):
    networks = simulate_networks(effect, 3, sizes, d, n_changed=2, **options)
    return (
        np.vstack(networks.rows),
        np.repeat(["control", "case", "other"][: len(sizes)], sizes).tolist(),
        networks,
    )


def read_summary(output_directory):
    return json.loads((output_directory / "summary.json").read_text(encoding="utf-8"))


def get_region_pairs(table):
    return {frozenset(edge) for edge in zip(table.source, table.target, strict=True)}


def make_region_pairs(edges):
    return {frozenset((f"r{i}", f"r{j}")) for i, j in edges}


def read_directory_bytes(output_directory: Path):
    return {
        path.relative_to(output_directory): path.read_bytes()
        for path in output_directory.rglob("*")
        if path.is_file()
    }


def test_series_analysis_detects_exactly_the_changed_edges(run_dag_steps):
    study = simulate_network_series("directed", 1, (8, 8), 24)
    output_directory = run_dag_steps(study.series, ["control"] * 8 + ["case"] * 8, {"permutations": 199})
    characteristic = read_table(output_directory / "characteristic_edges.tsv")
    assert get_region_pairs(characteristic) == make_region_pairs(study.changed_edges)
    for i, j in study.changed_edges:
        row = characteristic[characteristic.source.isin([f"r{i}", f"r{j}"])].squeeze()
        assert row.group == ["control", "case"][study.weights[:, i, j].argmax()]
        change = nx.read_graphml(output_directory / "networks/differences.graphml").edges[
            row.source, row.target
        ]
        assert (change["weight"] > 0) == (row.group == "case")
    assert read_summary(output_directory)["verdict"] == "different"
    assert read_summary(output_directory)["skew_directions"] == 0
    edges = read_table(output_directory / "edges.tsv")
    assert list(edges.columns[:6]) == ["group", "source", "target", "weight", "frequency", "directed"]
    assert (edges.direction_frequency[edges.directed] >= 0.8).all()
    assert 0 < edges.directed.sum() < len(edges)


def test_three_group_beta_analysis_writes_every_export(run_dag_steps):
    values, groups, networks = simulate_betas(sizes=(120, 100, 90))
    output_directory = run_dag_steps(values, groups, {"penalties": "cv", "undirected": "tested"})
    differences = read_table(output_directory / "differences.tsv")
    assert get_region_pairs(differences.head(2)) == make_region_pairs(networks.changed_edges)
    assert list(differences.columns[2:5]) == ["weight_control", "weight_case", "weight_other"]
    assert (differences.p_corrected >= differences.p_value).all()
    assert read_table(output_directory / "measures.tsv").p_corrected.notna().all()
    penalty_grid = read_table(output_directory / "penalties.tsv")
    assert (
        penalty_grid.per_group[penalty_grid.loss.idxmin()]
        == read_summary(output_directory)["penalties"]["per_group"]
    )
    assert (read_table(output_directory / "overlap.tsv").jaccard > 0.25).all()

    edges = read_table(output_directory / "edges.tsv").query("group == 'case'")
    graph = nx.read_graphml(output_directory / "networks/group-case.graphml")
    assert nx.is_directed_acyclic_graph(graph)
    assert set(graph.edges) == set(zip(edges.source, edges.target, strict=True))
    matrix = np.loadtxt(output_directory / "networks/group-case.edge")
    np.testing.assert_allclose(matrix, nx.to_numpy_array(graph, make_region_names(16)))


def test_lagrangian_solver_runs_through_every_step(run_dag_steps):
    values, groups, networks = simulate_betas(d=6)
    settings = {"score": "least_squares", "subsamples": 2, "permutations": 19}
    output_directories = [
        run_dag_steps(values, groups, settings | {"solver": solver}) for solver in ("lagrangian", "order")
    ]
    solved, searched = (read_table(output_directory / "edges.tsv") for output_directory in output_directories)
    assert read_summary(output_directories[0])["solver"] == "lagrangian"
    assert len(get_region_pairs(solved) & get_region_pairs(searched)) >= 0.8 * len(
        get_region_pairs(solved) | get_region_pairs(searched)
    )
    assert get_region_pairs(
        read_table(output_directories[0] / "differences.tsv").head(2)
    ) & make_region_pairs(networks.changed_edges)


def merge_draw_tasks(tasks):
    """Let the first task of each kind make all of its draws."""
    draw_counts = {
        task.settings["draws"]: task.settings["range"][1] for task in tasks if task.step == "dag_draws"
    }
    for task in tasks:
        if task.step != "dag_draws":
            yield task
        elif task.settings["range"][0] == 0:
            yield replace(task, settings=task.settings | {"range": [0, draw_counts[task.settings["draws"]]]})


def test_outputs_are_independent_of_batch_count(run_dag_steps):
    values, groups, _ = simulate_betas(d=8)
    expected = read_directory_bytes(run_dag_steps(values, groups))
    assert read_directory_bytes(run_dag_steps(values, groups, edit_tasks=merge_draw_tasks)) == expected
    assert read_directory_bytes(run_dag_steps(values, groups, seed=1)) != expected


def test_analysis_without_resampling_preserves_special_names(run_dag_steps):
    values, groups, _ = simulate_betas(d=8)
    regions = ["<a> & b", "007", "NA", 'say "x"', *make_region_names(4)]
    groups = [{"control": "../a+", "case": "../A-"}[group] for group in groups]
    output_directory = run_dag_steps(
        values, groups, {"subsamples": 0, "permutations": 0, "undirected": False}, regions=regions
    )
    assert read_summary(output_directory)["verdict"] == "untested"
    assert read_table(output_directory / "edges.tsv").frequency.isna().all()
    assert read_table(output_directory / "differences.tsv").p_corrected.isna().all()
    assert not (output_directory / "overlap.tsv").exists()
    files = [
        output_directory / f"{group['files']}.graphml" for group in read_summary(output_directory)["groups"]
    ]
    assert len({file.name.lower() for file in files}) == 2
    assert all(file.parent.name == "networks" and list(nx.read_graphml(file)) == regions for file in files)


def test_two_subjects_per_group_give_empty_tables_and_note(run_dag_steps):
    values, groups, _ = simulate_betas(sizes=(2, 2))
    values[:, 0], values[0, 1] = 3.0, np.nan
    run_summary = read_summary(run_dag_steps(values, groups))
    assert (run_summary["verdict"], run_summary["groups"][0]["edges"]) == ("untested", 0)
    assert run_summary["status"] == "too few to test"
    assert any("too few" in note for note in run_summary["notes"])
    assert not any("series" in note for note in run_summary["notes"])  # a table of betas has none


def test_site_covariate_removes_site_effect(run_dag_steps):
    rng = np.random.default_rng(0)
    site = rng.integers(3, size=160)
    values = rng.standard_normal((160, 6)) + 3 * site[:, None]
    groups, no_resampling = ["control"] * 80 + ["case"] * 80, {"permutations": 0, "subsamples": 0}
    assert len(read_table(run_dag_steps(values, groups, no_resampling) / "edges.tsv")) >= 10
    output_directory = run_dag_steps(
        values, groups, no_resampling | {"covariates": ["site"]}, columns={"site": site}
    )
    assert read_table(output_directory / "edges.tsv").empty
    with pytest.raises(InputError, match="collinear with the groups"):
        run_dag_steps(values, groups, {"covariates": ["site"]}, columns={"site": groups})


def simulate_site_effect(sites):
    """Return series in which r2 drives r6 at site B only."""
    series = np.random.default_rng(0).standard_normal((len(sites), 120, 8))
    series[:, :, 6] += 0.8 * series[:, :, 2] * (np.array(sites) == "B")[:, None]
    return series


def test_site_effect_gives_no_finding_by_default(run_dag_steps):
    sites, groups = np.repeat(list("ABAB"), [16, 4, 4, 16]), ["control"] * 20 + ["case"] * 20
    output_directory = run_dag_steps(simulate_site_effect(sites), groups, columns={"site": sites})
    summary, effects = read_summary(output_directory), read_table(output_directory / "effects.tsv")
    assert (summary["verdict"], summary["adjusted_for"]) == ("none", ["site"])
    assert list(effects.columns) == ["term", "feature", *TABLE_COLUMNS["edges"]]
    assert get_region_pairs(effects.query("p_fwer_unadjusted <= 0.05")) == make_region_pairs([(2, 6)])
    for name in ("measures", "hubs"):
        assert not (read_table(output_directory / f"{name}.tsv").p_corrected <= 0.05).any()


def test_group_equal_to_site_has_estimates_and_no_p_values(run_dag_steps):
    sites, groups = np.repeat(["A", "B"], 8), ["control"] * 8 + ["case"] * 8
    output_directory = run_dag_steps(simulate_site_effect(sites), groups, columns={"site": sites})
    summary = read_summary(output_directory)
    assert (summary["verdict"], summary["status"], summary["permutations"]) == ("untested", "not testable", 0)
    assert any("cannot be separated" in note for note in summary["notes"])
    assert read_table(output_directory / "differences.tsv").estimate.max() > 0.4
    for name in ("differences", "effects", "measures", "hubs"):
        assert read_table(output_directory / f"{name}.tsv").p_value.isna().all()


def test_paired_factorial_series_get_a_test_of_every_term(run_dag_steps):
    study = simulate_network_series("directed", 1, (12, 12), 12, n_changed=1)
    columns = {"animal": [f"m{number % 12}" for number in range(24)], "genotype": ["wt", "ko"] * 12}
    output_directory = run_dag_steps(
        study.series, ["saline"] * 12 + ["drug"] * 12, columns=columns, formula="group * genotype"
    )
    first = read_table(output_directory / "differences.tsv").head(1)
    assert get_region_pairs(first) == make_region_pairs(study.changed_edges)
    assert (
        first.p_corrected.item() <= 0.05
        and first.ci_low.item() < first.estimate.item() < first.ci_high.item() < 0
    )
    effects = read_table(output_directory / "effects.tsv").query("kind == 'main'")
    assert effects.term.unique().tolist() == ["group", "genotype", "group:genotype"]
    assert set(effects.subject_count) == {12}
    assert set(effects.query("p_fwer <= 0.05").term) == {"group"}


def test_term_within_averaged_betas_is_left_out_with_note(run_dag_steps):
    values, groups, _ = simulate_betas(d=6)
    output_directory = run_dag_steps(values, groups, formula="group * ses", sessions=("1", "2"))
    effects = read_table(output_directory / "effects.tsv")
    assert (set(effects.term), set(effects.subject_count)) == ({"group"}, {160})
    assert any("not tested for ses and group:ses" in note for note in read_summary(output_directory)["notes"])


def test_sessions_without_groups_get_a_graph_each_and_a_continuous_formula_gets_a_note(tmp_path):
    simulated = simulate_network_series("directed", 1, (8, 8), 8, n_changed=1)
    root, output_directory, subjects = tmp_path / "study", tmp_path / "results", make_subject_ids(8)
    (root / "timeseries").mkdir(parents=True)
    for index, series in enumerate(simulated.series):
        name = f"{subjects[index % 8]}_ses-{('pre', 'post')[index // 8]}.tsv"
        write_table(root / "timeseries" / name, pd.DataFrame(series, columns=make_region_names(8)))
    write_table(root / "participants.tsv", pd.DataFrame({"participant_id": subjects, "score": range(8)}))
    config = {"input": root, "analyses": ["dag"], "dag": {"subsamples": 5, "permutations": 127}}
    study = load_study(resolve_config(config))
    run_tasks([*list_tasks(study, "scan"), *list_tasks(study, "dag")], output_directory)
    findings = read_table(output_directory / "group/dag/characteristic_edges.tsv")
    assert get_region_pairs(findings.query("group == 'pre'")) == make_region_pairs(simulated.changed_edges)

    study = load_study(resolve_config(config | {"design": {"formula": "score"}}))
    assert not list_tasks(study, "dag")
    assert any("DAG was skipped" in note for note in study.notes)


@pytest.mark.parametrize(
    ("factors", "rows", "expected"),
    [
        (["age", "ses", "sex"], "auto", ("ses", "series")),
        (["age", "ses", "sex"], "betas", ("sex", "betas")),
        (["ses", "group"], "auto", ("group", "betas")),
        (["age"], "auto", (None, "betas")),
    ],
)
def test_graphs_are_fitted_for_groups_or_first_usable_factor(factors, rows, expected):
    subjects, sessions = make_subject_ids(4), ("1", "2")
    variables = {
        f"{subject}_{session}": {
            "age": str(index),
            "ses": session,
            "sex": "FM"[index % 2],
            "group": "ab"[index // 2],
        }
        for index, subject in enumerate(subjects)
        for session in sessions
    }
    levels = {"age": (), "ses": sessions, "sex": ("F", "M"), "group": ("a", "b")}
    design = DesignSpecification(
        " + ".join(factors),
        "auto",
        "participant_id",
        None,
        {},
        variables,
        {name: Factor(levels[name], name == "ses") for name in factors},
        "group" if "group" in factors else None,
    )
    scans = tuple(Scan(name, name[:7], name, (), events=Path("events.tsv")) for name in variables)
    config = resolve_config({"dag": {"rows": rows}})
    study = Study(Path(), "raw", config, tuple(map(Participant, subjects)), scans, (), design=design)
    assert (get_dag_factor(study), get_dag_rows(study)) == expected
    assert ("dag" in list_analyses(study)) == (not describe_skipped_dag(study)) == bool(expected[0])


def test_priors_are_read_from_table_of_region_names(run_dag_steps, tmp_path):
    values, groups, _ = simulate_betas(d=8)
    table = tmp_path / "priors.tsv"
    table.write_text("source\ttarget\tkind\nr1\tr0\trequired\n")
    edges = read_table(run_dag_steps(values, groups, {"priors": str(table), "permutations": 0}) / "edges.tsv")
    assert edges.query("source == 'r1' and target == 'r0'").decided_by.tolist() == ["prior", "prior"]
    table.write_text("source\ttarget\tkind\nr1\tr00\trequired\n")
    with pytest.raises(InputError, match=r"priors\.tsv.*'r00'.*Did you mean 'r0'"):
        run_dag_steps(values, groups, {"priors": str(table)})


def test_prior_on_dropped_region_is_ignored_with_note(run_dag_steps, tmp_path):
    values, groups, _ = simulate_betas(d=8)
    table = tmp_path / "priors.tsv"
    table.write_text("source\ttarget\tkind\nr1\tr0\trequired\nVermis\tr2\trequired\n")
    settings = {"priors": str(table), "permutations": 0}
    output_directory = run_dag_steps(values, groups, settings, dropped=["Pons", "Vermis"])
    assert read_summary(output_directory)["priors"] == {"required": 1, "forbidden": 0, "direction": 0}
    (note,) = [note for note in read_summary(output_directory)["notes"] if "Priors" in note]
    assert "Vermis" in note and "Pons" not in note
    assert get_region_pairs(
        read_table(output_directory / "edges.tsv").query("decided_by == 'prior'")
    ) == make_region_pairs([(1, 0)])


@pytest.mark.parametrize("contrasts", [1, 2])
def test_zhang2020_preset_screens_first_contrast_image(run_dag_steps, tmp_path, contrasts):
    values, groups, _ = simulate_betas("none", sizes=(20, 16), d=6)
    atlas = np.repeat(np.arange(7), 40).reshape(14, 5, 4)
    voxels = np.column_stack([np.zeros(36), values])[:, atlas]
    voxels += np.random.default_rng(0).standard_normal(voxels.shape)
    voxels[20:, 2] += 5.0  # half of the first region
    voxels[3, 13] = np.nan
    images = [tmp_path / f"{name}.nii" for name in make_subject_ids(36)]
    flip = np.array([[-1.0, 0, 0, 13], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
    for path, volume in zip(images, voxels, strict=True):
        stored = volume if contrasts == 1 else np.stack([volume, np.ones_like(volume)], axis=-1)
        nib.save(nib.Nifti1Image(stored[::-1], flip), path)
    files = tmp_path / "files"
    (files / "work").mkdir(parents=True)
    (files / "group").mkdir()
    nib.save(nib.Nifti1Image(atlas.astype(np.int16), np.eye(4)), files / "work/atlas.nii.gz")
    write_table(
        files / "group/regions.tsv",
        pd.DataFrame({"region": make_region_names(6), "x": range(6), "y": 2.0, "z": 1.5}),
    )
    write_table(
        files / "group/scans.tsv",
        pd.DataFrame(
            {"scan": make_subject_ids(36), "participant_id": make_subject_ids(36), "included": True}
        ),
    )

    atlas_file = {"image": str(files / "work/atlas.nii.gz")}
    output_directory = run_dag_steps(
        values, groups, images=images, files=files, preset="zhang2020", atlas=atlas_file
    )
    run_summary = read_summary(output_directory)
    assert (run_summary["rows"], run_summary["score"], run_summary["penalties"]["chosen_by"]) == (
        "contrasts",
        "least_squares",
        "cv",
    )
    assert run_summary["screen"]["voxels"] == 220
    assert 20 <= run_summary["screen"]["kept"] < 60
    assert "r0" not in run_summary["screen"]["emptied_regions"]
    node = (output_directory / "networks/group-case.node").read_text().splitlines()[3].split("\t")
    assert (node[:3], node[5]) == (["3", "2", "1.5"], "r3")


@pytest.mark.parametrize(
    ("settings", "sizes", "message"),
    [
        ({"solver": "lagrangian"}, (9, 9), "least_squares"),
        ({"rows": "series"}, (9, 9), "needs time series"),
        (
            {"penalties": "cv"},
            (9, CV_FOLD_COUNT - 1),
            f"at least {CV_FOLD_COUNT} subjects a group; 'case' has",
        ),
        ({"covariates": ["age"]}, (9, 9), "no values for 'age'"),
        ({}, (9, 1), "'case' has 1. Leave"),
    ],
)
def test_invalid_settings_raise_error_with_remedy(run_dag_steps, settings, sizes, message):
    values, groups, _ = simulate_betas(sizes=sizes, d=5)
    with pytest.raises(InputError, match=message):
        run_dag_steps(values, groups, settings)


@pytest.mark.parametrize(
    ("settings", "sizes", "message"),
    [({}, (9, 1), "has 1.*exclusions"), ({"penalties": "cv"}, (9, 4), "5 subjects in each group")],
)
def test_group_too_small_after_exclusions_raises_error(run_dag_steps, settings, sizes, message):
    values, groups, _ = simulate_betas(sizes=sizes, d=5)
    with pytest.raises(InputError, match=message):
        run_dag_steps(values, groups, settings, planned_groups=["control", "case"] * 9)


def test_netsim_analysis_recovers_directions_and_changed_edge(run_dag_steps, test_data_directory):
    table = pd.read_csv(test_data_directory / "netsim/sim21/timeseries.tsv.gz", sep="\t")
    regions = ["X4", "X2", "X5", "X1", "X3"]
    series = [run[regions].to_numpy() for _, run in table.groupby("participant_id")]
    output_directory = run_dag_steps(series, ["A"] * 25 + ["B"] * 25, {"permutations": 199}, regions=regions)
    truth = pd.read_csv(test_data_directory / "netsim/sim21/edges.tsv", sep="\t")
    directed_edges = read_table(output_directory / "edges.tsv").query("directed")
    assert set(zip(directed_edges.source, directed_edges.target, strict=True)) == set(
        zip(truth.source, truth.target, strict=True)
    )
    characteristic = read_table(output_directory / "characteristic_edges.tsv")
    assert characteristic[["group", "source", "target"]].to_numpy().tolist() == [["A", "X2", "X3"]]
