"""Reports of small studies. The classifier's and DAG's tables are synthetic."""

import copy
import json
from dataclasses import replace
from itertools import product

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from boldgraph.config.loading import resolve_config
from boldgraph.io.tsv import read_table, write_table
from boldgraph.report.display_names import MEASURES, METRICS
from boldgraph.study.discover import load_study
from tests.support import list_tasks, run_tasks

REGIONS = [f"{lobe}_{side}" for lobe in ("Front", "Top", "Back", "Deep") for side in "LR"]


def write_series(directory, groups, regions, group_size, volume_count=60):
    rng = np.random.default_rng(0)
    (directory / "timeseries").mkdir(parents=True)
    ids = [f"sub-{number + 1:02}" for number in range(group_size * max(len(groups), 1))]
    for subject in ids:
        series = pd.DataFrame(rng.normal(size=(volume_count, len(regions))), columns=regions)
        write_table(directory / "timeseries" / f"{subject}.tsv", series)
    columns = {"group": np.repeat(groups, group_size)} if groups else {}
    write_table(directory / "participants.tsv", pd.DataFrame({"participant_id": ids, **columns}))


def add_group_effect(source):
    """Couple the first two regions in the second half of the subjects, and give every subject a score."""
    participants = read_table(source / "participants.tsv")
    for subject in participants["participant_id"][len(participants) // 2 :]:
        series = read_table(source / "timeseries" / f"{subject}.tsv")
        series.iloc[:, 1] += 2 * series.iloc[:, 0]
        write_table(source / "timeseries" / f"{subject}.tsv", series)
    write_table(source / "participants.tsv", participants.assign(score=participants.index))


def write_atlas(directory, regions):
    """Write a block atlas of 4 mm voxels, anterior to posterior, with even-indexed regions on the left."""
    labels = np.zeros((10, 2 * len(regions) + 2, 8), np.int16)
    for index in range(len(regions)):
        x, y = 1 + 4 * (index % 2), 2 * len(regions) - 3 - 4 * (index // 2)
        labels[x : x + 4, y : y + 4, 1:7] = index + 1
    nib.save(
        nib.Nifti1Image(labels, nib.affines.from_matvec(4 * np.eye(3), [-18, -34, -14])),
        directory / "atlas.nii",
    )
    write_table(
        directory / "labels.tsv", pd.DataFrame({"index": range(1, len(regions) + 1), "name": regions})
    )
    return {"image": str(directory / "atlas.nii"), "labels": str(directory / "labels.tsv")}


def make_p_values(outcome, count):
    """Return `count` p-values: two significant, none significant, or all NaN, according to `outcome`."""
    first = {"significant": 0.01, "null": 0.3, "untested": np.nan}[outcome]
    return np.r_[first, first, np.full(count - 2, first + 0.4)]


def make_classification_results(study, regions, outcome):
    rng, (control, positive) = np.random.default_rng(1), study.groups
    models, p = ["ensemble", "sarn_bfs", "sarn", "gat_bfs", "gat"], make_p_values(outcome, len(regions))
    subjects = pd.DataFrame(
        [{"participant_id": participant.id, "group": participant.group} for participant in study.participants]
    )
    folds = pd.DataFrame(
        product(models, [1], [1, 2, 3, 4], METRICS), columns=["model", "repeat", "fold", "metric"]
    )
    folds["value"] = rng.uniform(0.6, 1, len(folds))
    summary = folds.groupby(["model", "metric"], sort=False)["value"].agg(mean="mean", sd="std").reset_index()
    top = pd.DataFrame({"region": regions[:5]})
    tables = {
        "folds": folds,
        "summary": summary.assign(chance=0.5, p_value=np.where(summary["metric"] == "auc", p[0], np.nan)),
        "predictions": subjects.assign(model="ensemble", probability=rng.random(len(subjects))),
        "biomarkers": pd.DataFrame({"rank": range(1, len(regions) + 1), "region": regions}).assign(
            score=np.linspace(0.9, 0.1, len(regions)), selection_frequency=0.5, p_corrected=p, effect="static"
        ),
        "dynamics": pd.DataFrame(
            {"features": ["static", "dynamic", "both"], "auc": [0.8, 0.5, 0.8], "sd": 0.1}
        ),
        "confounds": pd.DataFrame({"confound": ["length", "all"], "auc": 0.71, "sd": 0.1, "p_value": 0.01}),
        "windows": pd.DataFrame(product([1, 2], METRICS), columns=["window", "metric"]).assign(
            mean=0.7, sd=0.1, chance=0.5
        ),
        "signals": top.merge(subjects, "cross").assign(amplitude=lambda rows: rng.random(len(rows))),
        "signal_courses": pd.DataFrame(
            product(regions[:5], study.groups, range(1, 21)), columns=["region", "group", "volume"]
        ).assign(mean=lambda rows: rng.normal(size=len(rows)), sem=0.3),
        "signal_tests": top.assign(t=1.0, p_value=0.3, circular=True),
    }
    permutation_count = 0 if outcome == "untested" else 99
    if permutation_count:
        null = pd.DataFrame({"permutation": range(permutation_count + 1), "model": "ensemble"})
        tables["permutations"] = null.assign(auc=np.r_[0.9, rng.uniform(0.2, 0.8, permutation_count)])
    return tables, {
        **{"control": control, "positive": positive, "sizes": subjects["group"].value_counts().to_dict()},
        **{"regions": len(regions), "folds": 4, "repeats": 1, "models": models},
        **{"headline": "ensemble", "region_model": "sarn_bfs", "alpha": 0.05},
        **{"auc": 0.876, "auc_interval": [0.7, 0.97], "balanced_accuracy": 0.8},
        **{
            "p_value": p[0] if permutation_count else None,
            "significant": outcome == "significant" if permutation_count else None,
        },
        "permutations": {
            "planned": permutation_count,
            "run": permutation_count,
            "stopped_early": False,
            "within_site": False,
        },
        "significant_regions": regions[:2] if outcome == "significant" else [],
        "windows": {"count": 4, "length": None, "step": None},
        "dynamics": {
            "static_auc": 0.8,
            "dynamic_auc": 0.5,
            "both_auc": 0.8,
            "gain": 0,
            "p_value": 0.5,
            "adds": False,
        },
        **{"confounded": ["length"], "covariates": [], "harmonised": False},
        **{"term": "group", "status": "testable", "adjusted_for": ["age"], "within_subject": False},
        "chance_auc": 0.56 if permutation_count else None,
        **{"cropped_to": None, "dropped_regions": [], "notes": []},
    }


def make_dag_results(study, regions, outcome):
    """Return the results of a chain graph whose first edge is directed and whose last is unstable."""
    groups, chain = list(study.groups), pd.DataFrame({"source": regions[:-1], "target": regions[1:]})
    chain = chain.assign(directed=chain.index == 0, weight=np.linspace(0.8, -0.3, len(chain)))
    edges = pd.DataFrame({"group": groups}).merge(
        chain.assign(frequency=np.linspace(1, 0.45, len(chain))), "cross"
    )
    tests = chain.assign(p_value=0.001, p_corrected=make_p_values(outcome, len(chain)), test="weight")
    kinds = pd.DataFrame({"graph": ["directed"] * 3 + ["undirected"], "kind": ["in", "out", "sum", "sum"]})
    hubs = kinds.merge(pd.DataFrame(product(groups, regions), columns=["group", "region"]), "cross")
    columns = ["graph", "measure", "matched", "group"]
    measures = pd.DataFrame(product(["directed"], MEASURES, [False, True], groups), columns=columns)
    grid = pd.DataFrame(product([0.5, 1], [2, 3]), columns=["per_group", "shared"])
    tables = {
        "edges": edges,
        "effects": tests.assign(term="group", kind="main", p_fwer=tests["p_corrected"]),
        "differences": tests.assign(**{f"weight_{group}": 0.2 * n for n, group in enumerate(groups)}),
        "characteristic_edges": tests[tests["p_corrected"] <= 0.05].assign(group=groups[-1], exclusive=False),
        "measures": measures.assign(value=0.2, low=0.1, high=0.3, p_value=0.5, p_corrected=0.9),
        "hubs": hubs.assign(degree=hubs.index % 5, hub=hubs["region"] == regions[1], p_corrected=0.9),
        "penalties": grid.assign(loss=[4, 3, 1, 2], chosen=grid.index == 2),
    }
    return tables, {
        "verdict": {"significant": "different", "null": "none"}.get(outcome, outcome),
        "groups": [{"name": group, "edges": len(chain)} for group in groups],
        **{"alpha": 0.05, "regions": len(regions), "rows": "series", "score": "bic", "solver": "order"},
        "penalties": {"per_group": 1, "shared": 2, "chosen_by": "cv"},
        **{
            "threshold": 0,
            "covariates": [],
            "shared_signal": {"components": 0},
            "screen": None,
            "priors": {},
        },
        **{"skew_directions": 0, "subsamples": 200, "permutations": 0 if outcome == "untested" else 1000},
        **{"factor": "group", "term": "group", "status": "testable", "adjusted_for": ["age"]},
        **{"tested_edges": len(chain), "different_measures": [], "notes": []},
    }


def write_analysis_results(output, analysis, tables, summary):
    directory = output / "group" / analysis
    directory.mkdir()
    for name, table in tables.items():
        write_table(directory / f"{name}.tsv", table)
    (directory / "summary.json").write_text(json.dumps(summary))


def make_describe_record(study):
    config = {key: value for key, value in study.config.model_dump(mode="json").items() if key != "input"}
    config["atlas"] = {"name": None, "image": "code/atlas.nii" if study.config.atlas.image else None}
    record = {"step": "describe", "settings": {"config": config}, "code": "0" * 64, "outputs": {}}
    return record | {"versions": {"boldgraph": "0.1.0", "python": "3.11.2", "numpy": "2.4.6"}}


@pytest.fixture(scope="session")
def make_report(tmp_path_factory):
    """Return a function that builds a report and returns its output directory.

    `classification` and `dag` are None, "significant", "null" or "untested". `edit_input(source)` modifies
    the study before it is loaded, and `edit_results(output)` modifies the results before the report is built.
    """

    def build_report(
        classification=None,
        dag=None,
        *,
        groups=("control", "case"),
        regions=REGIONS,
        group_size=6,
        atlas=False,
        figures=True,
        has_statistics=False,
        edit_input=None,
        edit_results=None,
        **settings,
    ):
        root = tmp_path_factory.mktemp("study")
        source, output = root / "input", root / "output"
        write_series(source, groups, regions, group_size)
        if edit_input:
            edit_input(source)
        settings |= {"input": str(source), "analyses": ["dag"], "statistics": {"resamples": 199}}
        settings |= {"atlas": write_atlas(root, regions)} if atlas else {}
        study = load_study(resolve_config(settings))
        run_tasks([task for task in list_tasks(study, "scan") if task.step != "connectivity"], output)
        if classification:
            results = make_classification_results(study, regions, classification)
            write_analysis_results(output, "classification", *results)
        if dag:
            write_analysis_results(output, "dag", *make_dag_results(study, regions, dag))
        if edit_results:
            edit_results(output)
        analyses = [name for name, outcome in (("classification", classification), ("dag", dag)) if outcome]
        analyses += ["statistics"] * has_statistics
        study = replace(study, config=copy.replace(study.config, analyses=analyses))
        steps = ("statistics", "scan_page", "report", *(["figures"] if figures else []))
        report_tasks = [task for task in list_tasks(study) if task.step in steps]
        run_tasks(report_tasks, output, [make_describe_record(study)])
        return output

    return build_report


@pytest.fixture(scope="session")
def full_report(make_report):
    return make_report("significant", "significant", atlas=True)


@pytest.fixture(scope="session")
def markup_names():
    """Group and region names that contain HTML, SVG, JavaScript, Markdown and mathtext syntax."""
    regions = [
        "<img src=x onerror=alert(1)>",
        "</script><b>",
        r"$\nope{$",
        "_a & 'b'",
        "海馬",
        "007",
        "NA",
        "*[@x]*",
    ]
    return {"groups": ("control", "<i>$x^$</i>"), "regions": regions}


@pytest.fixture(scope="session")
def markup_report(make_report, markup_names):
    return make_report("significant", "significant", atlas=True, **markup_names)


@pytest.fixture(scope="session")
def statistics_report(make_report, markup_names):
    return make_report(has_statistics=True, atlas=True, edit_input=add_group_effect, **markup_names)
