"""Build the tables of the study page, keyed by their names in templates/report.html."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from boldgraph.common.formatting import format_list, format_number
from boldgraph.report import display_names
from boldgraph.report.dag_results import format_edge
from boldgraph.report.results import StageResults
from boldgraph.report.tables import ESTIMATE_HEADINGS, HtmlTable, TableCell, build_table
from boldgraph.report.task_response import compute_task_response
from boldgraph.report.values import is_missing
from boldgraph.stats.significance import ALPHA

_FWER_HEADINGS = {"p_value": "p (uncorrected)", "p_corrected": "p (FWER)"}
_FDR_HEADINGS = {"p_value": "p (uncorrected)", "p_corrected": "p (FDR)"}
_SUBJECT_HEADINGS = {
    "participant_id": "Subject",
    "group": "Group",
    "included": "Included",
    "reason": "Reason",
}
_COVARIATE_HEADINGS = {
    "site": "Site",
    "age": "Age",
    "sex": "Sex",
    "motion": "Motion (mm)",
    "length": "Volumes",
}
_SCAN_HEADINGS = {
    "scan": "Scan",
    "group": "Group",
    "concern": "Concern",
    "mean_fd": "Mean FD (mm)",
    "max_fd": "Max FD (mm)",
    "mean_dvars": "DVARS",
    "tsnr": "tSNR",
    "kept_volumes": "Volumes kept",
    "degrees_of_freedom": "Degrees of freedom",
    "missing_regions": "Missing regions",
    "registration": "Registration",
    "reason": "Excluded because",
    "overruled": "Kept despite",
}
_ABLATION_MODELS = {
    "gat": ("GAT", False),
    "gat_bfs": ("GAT", True),
    "sarn": ("SARN", False),
    "sarn_bfs": ("SARN", True),
}


def build_cohort_tables(results: StageResults, scan_pages: dict[str, str]) -> dict[str, HtmlTable]:
    quality = results.summary
    subjects = results["participants"].sort_values("included", kind="stable")
    scans = results["scans"].sort_values(["included", "concern"], ascending=[True, False], kind="stable")
    scans = scans.assign(scan=[TableCell(name, link=scan_pages[name]) for name in scans["scan"]])
    regions = [
        {"Region": entry["region"], "Subjects who lack it": entry["subjects"], "Analysed": kind == "missing"}
        for kind in ("dropped", "missing")
        for entry in quality["regions"][kind]
    ]
    response_headings = {
        "region": "Region",
        "contrast": "Contrast",
        "beta": "Mean beta",
        "t": "Mean t",
        "subjects": "Subjects",
    }
    return {
        "subjects": build_table(
            subjects,
            _SUBJECT_HEADINGS | _COVARIATE_HEADINGS,
            "group/participants.tsv",
            _flag_excluded_rows(subjects),
        ),
        "balance": _build_balance_table(quality["balance"]),
        "scans": build_table(scans, _SCAN_HEADINGS, "group/scans.tsv", _flag_excluded_rows(scans)),
        "missing": build_table(pd.DataFrame(regions)),
        "task": build_table(
            compute_task_response(results["contrasts"]), response_headings, "group/contrasts.tsv"
        ),
    }


def build_classification_tables(results: StageResults) -> dict[str, HtmlTable]:
    summary, directory = results["summary"], "group/classification"
    scores = {
        model: {
            row.metric: TableCell(f"{row.mean:.2f} ± {row.sd:.2f}", row.mean) for row in rows.itertuples()
        }
        for model, rows in summary.groupby("model", sort=False)
    }
    p_values = summary[summary["metric"] == "auc"].set_index("model")["p_value"]
    models = [
        {"model": display_names.MODELS[model], **scores[model], "p_value": p_values[model]}
        for model in scores
    ]
    chance = {row.metric: TableCell(f"{row.chance:.2f}", row.chance) for row in summary.itertuples()}
    models.append({"model": "Chance", **chance})
    if results.summary["adjusted_for"] and (chance_auc := results.summary["chance_auc"]) is not None:
        label = f"Chance given {format_list(results.summary['adjusted_for'])}"
        models.append({"model": label, "auc": TableCell(f"{chance_auc:.2f}", chance_auc)})
    row_classes = ["significant" if model == results.summary["headline"] else "" for model in scores]
    row_classes += ["chance"] * (len(models) - len(scores))
    ablation = [
        {"encoder": encoder, "selector": has_selector, **scores[model]}
        for model, (encoder, has_selector) in _ABLATION_MODELS.items()
        if set(_ABLATION_MODELS) <= set(scores)
    ]
    sites, biomarkers = results["sites"], results["biomarkers"]
    rank_headings = {
        "rank": "Rank",
        "region": "Region",
        "score": "Score",
        "selection_frequency": "In a fold's top five gates",
    }
    site_headings = {"model": "Model", "site": "Site left out", "controls": "Controls", "cases": "Cases"}
    return {
        "models": build_table(
            pd.DataFrame(models),
            {"model": "Model", **display_names.METRICS, "p_value": "p (uncorrected)"},
            f"{directory}/summary.tsv",
            row_classes,
        ),
        "ablation": build_table(
            pd.DataFrame(ablation),
            {"encoder": "Encoder", "selector": "Feature selection", **display_names.METRICS},
        ),
        "sites": build_table(
            sites.replace({"model": display_names.MODELS}),
            site_headings | display_names.METRICS,
            f"{directory}/sites.tsv",
        ),
        "biomarkers": build_table(
            biomarkers,
            rank_headings | {"effect": "Effect"} | _FWER_HEADINGS,
            f"{directory}/biomarkers.tsv",
            _flag_significant_rows(biomarkers),
        ),
    }


def build_dag_tables(results: StageResults) -> dict[str, HtmlTable]:
    directory = "group/dag"
    differences, significant_edges = (
        frame.assign(edge=[format_edge(edge) for edge in frame.itertuples()])
        for frame in (results["differences"], results["characteristic_edges"])
    )
    weight_headings = {
        f"weight_{group['name']}": f"Weight, {group['name']}" for group in results.summary["groups"]
    }
    edge_headings = {"edge": "Edge", "group": "Strongest in", "weight": "Weight", "exclusive": "Only there"}
    measures, hubs = results["measures"], results["hubs"]
    hubs = hubs[hubs["hub"] | (hubs["p_corrected"] <= ALPHA)]
    measure_headings = {
        "graph": "Graph",
        "measure": "Measure",
        "matched": "Matched density",
        "group": "Group",
    }
    measure_headings |= {"value": "Value", "low": "Subsamples from", "high": "to"}
    hub_headings = {
        "region": "Region",
        "graph": "Graph",
        "kind": "Kind",
        "group": "Group",
        "degree": "Degree",
        "hub": "Hub",
    }
    overlap = results["overlap"]
    return {
        "differences": build_table(
            differences,
            {
                "edge": "Edge",
                **weight_headings,
                "test": "Test",
                **ESTIMATE_HEADINGS,
                **_FDR_HEADINGS,
                "p_fwer": "p (FWER)",
            },
            f"{directory}/differences.tsv",
            _flag_significant_rows(differences),
        ),
        "effects": _build_effect_table(results["effects"], results.summary["term"]),
        "characteristic": build_table(
            significant_edges, edge_headings | _FDR_HEADINGS, f"{directory}/characteristic_edges.tsv"
        ),
        "measures": build_table(
            measures.replace({"measure": display_names.MEASURES}),
            measure_headings | _FWER_HEADINGS,
            f"{directory}/measures.tsv",
            _flag_significant_rows(measures),
        ),
        "hubs": build_table(
            hubs, hub_headings | _FWER_HEADINGS, f"{directory}/hubs.tsv", _flag_significant_rows(hubs)
        ),
        "overlap": build_table(
            overlap,
            {name: name.replace("_", " ").capitalize() for name in overlap},
            f"{directory}/overlap.tsv",
        ),
    }


def build_provenance_tables(records: list[dict[str, Any]]) -> dict[str, HtmlTable]:
    steps = pd.DataFrame([{"Step": record["step"], "Code digest": record["code"][:12]} for record in records])
    files = [
        {"File": TableCell(path, link=path), "SHA-256": digest}
        for record in records
        for path, digest in record["outputs"].items()
        if path.startswith("group/")
    ]
    return {
        "steps": build_table(
            steps.groupby(["Step", "Code digest"], sort=False).size().reset_index(name="Tasks")
        ),
        "files": build_table(pd.DataFrame(files)),
    }


def _build_effect_table(effects: pd.DataFrame, main_term: str) -> HtmlTable:
    """Tabulate the edges' strongest effects, except the test of `main_term` that differences.tsv holds."""
    effects = effects[(effects["term"] != main_term) | (effects["kind"] != "main")].sort_values(
        "p_fwer", kind="stable"
    )
    effects = effects.assign(
        term=effects["term"].map(display_names.format_term),
        edge=effects["source"] + " — " + effects["target"],
    )
    headings = {"edge": "Edge", "term": "Term", "contrast": "Contrast", **ESTIMATE_HEADINGS}
    headings |= {"p_value": "p (uncorrected)", "p_fwer": "p (FWER)"}
    return build_table(effects, headings, "group/dag/effects.tsv", max_rows=100)


def _build_balance_table(balance: list[dict[str, Any]]) -> HtmlTable:
    def format_distribution(kind: str, values: dict[str, Any]) -> str:
        if kind == "category":
            return ", ".join(f"{level}: {count:,}" for level, count in values.items())
        return " ± ".join(format_number(values[key]) for key in ("mean", "sd") if not is_missing(values[key]))

    rows = [
        {
            "variable": display_names.format_variable(entry["variable"]).capitalize(),
            "p_value": entry["p_value"],
        }
        | {
            f"group/{group}": format_distribution(entry["kind"], values)
            for group, values in entry["groups"].items()
        }
        for entry in balance
    ]
    frame = pd.DataFrame(rows)
    group_headings = {name: name.removeprefix("group/") for name in frame if name.startswith("group/")}
    row_classes = ["flagged" if entry["differs"] else "" for entry in balance]
    return build_table(
        frame, {"variable": "", **group_headings, "p_value": "p (uncorrected)"}, row_classes=row_classes
    )


def _flag_excluded_rows(frame: pd.DataFrame) -> Iterable[str]:
    return ("" if included else "flagged" for included in frame["included"])


def _flag_significant_rows(frame: pd.DataFrame) -> Iterable[str]:
    return ("significant" if p <= ALPHA else "" for p in frame.get("p_corrected", ()))
