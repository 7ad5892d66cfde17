"""Write the joint DAG's tables, summary and graph exports."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from boldgraph.dag.inference.analysis import merge_batches
from boldgraph.dag.inference.tables import ALPHA_FRACTIONS, MIN_STABLE_FREQUENCY, DagResults
from boldgraph.io import graphs
from boldgraph.io.files import read_arrays, write_json
from boldgraph.io.tsv import read_table, write_table
from boldgraph.stats.significance import ALPHA
from boldgraph.steps.context import StepSettings, TaskContext
from boldgraph.steps.dag._storage import load_intermediate


class Settings(StepSettings):
    """This step has no settings."""


def run_step(context: TaskContext[Settings]) -> None:
    fit_arrays, _ = load_intermediate(context.inputs["fit"])
    test_arrays, summary = load_intermediate(context.inputs["tests"])
    results = DagResults(
        groups=np.array([group["name"] for group in summary["groups"]], object),
        regions=np.array(summary["regions"], object),
        group_sizes=np.array([group["subjects"] for group in summary["groups"]]),
        pooled_edges=fit_arrays["tested"],
        by_prior=fit_arrays["by_prior"],
        by_skew=fit_arrays["by_skew"],
        observed=fit_arrays,
        subsamples=merge_batches([read_arrays(path) for path in context.get_inputs("subsamples").values()]),
        permutations=merge_batches(
            [read_arrays(path) for path in context.get_inputs("permutations").values()]
        ),
        term=summary["term"],
        effects=pd.DataFrame(test_arrays),
    )
    tables = {
        "edges": results.build_edge_table(),
        "differences": results.build_difference_table(),
        "characteristic_edges": results.build_characteristic_edge_table(),
        "measures": results.build_measure_table(),
        "hubs": results.build_hub_table(),
    }
    if "undirected" in results.graph_types:
        tables["undirected_edges"] = results.build_undirected_edge_table()
        tables["overlap"] = results.build_overlap_table()
    for name, table in tables.items():
        write_table(context.prepare_output(name), table)

    nodes = pd.DataFrame({"region": results.regions})
    if "region_table" in context.inputs:
        nodes = nodes.merge(read_table(context.inputs["region_table"])[["region", "x", "y", "z"]], how="left")
    hubs = tables["hubs"].query("graph == 'directed' and kind == 'sum'")
    for group, stem in zip(summary["groups"], _build_file_stems(results.groups.tolist()), strict=True):
        edges = tables["edges"][tables["edges"].group == group["name"]].drop(columns="group")
        group_nodes = nodes.merge(hubs[hubs.group == group["name"]][["region", "degree", "hub"]])
        _export_graph(context.prepare_output("networks"), stem, group_nodes, edges)
        group["edges"] = len(edges)
        group["stable_edges"] = len(edges) - int((edges.frequency < MIN_STABLE_FREQUENCY).sum())
        group["directed_edges"], group["files"] = int(edges.directed.sum()), f"networks/{stem}"

    significant = tables["differences"].query("p_corrected <= @ALPHA")
    unadjusted = significant[f"weight_{results.groups[-1]}"] - significant[f"weight_{results.groups[0]}"]
    significant = significant.assign(weight=significant["estimate"].fillna(unadjusted))
    degree = (
        pd.concat([significant.source, significant.target]).value_counts().reindex(nodes.region, fill_value=0)
    )
    _export_graph(
        context.prepare_output("networks"),
        "differences",
        nodes.assign(degree=degree.to_numpy(), hub=False),
        significant,
    )
    write_json(context.prepare_output("summary"), _complete_summary(summary, results, tables))


def _complete_summary(
    summary: dict[str, Any], results: DagResults, tables: dict[str, pd.DataFrame]
) -> dict[str, Any]:
    subsample_count = len(results.subsamples.get("directed_measures", ()))
    del summary["is_permutable"]
    permutation_count = summary.pop("resamples")
    different_count = len(tables["characteristic_edges"])
    measures = tables["measures"].query("graph == 'directed' and p_corrected <= @ALPHA")
    names = measures.measure + np.where(measures.matched, " (matched)", "")
    if permutation_count and 1 / (permutation_count + 1) / ALPHA_FRACTIONS["weight"] > ALPHA:
        summary["notes"].append("There are too few permutations for any edge to reach significance.")
    verdict = "untested" if not permutation_count else "different" if different_count else "none"
    return (
        {"verdict": verdict, "alpha": ALPHA, "correction": "FDR"}
        | summary
        | {
            "regions": len(results.regions),
            "subsamples": subsample_count,
            "permutations": permutation_count,
            "tested_edges": len(tables["differences"]),
            "different_edges": different_count,
            "different_measures": list(dict.fromkeys(names)),
        }
    )


def _export_graph(directory: Path, stem: str, nodes: pd.DataFrame, edges: pd.DataFrame) -> None:
    files = {
        "graphml": graphs.format_graphml(nodes, edges),
        "edge": graphs.format_brainnet_edges(nodes, edges),
    }
    if "x" in nodes and nodes.x.notna().all():
        files["node"] = graphs.format_brainnet_nodes(nodes)
    for suffix, text in files.items():
        (directory / f"{stem}.{suffix}").write_text(text, encoding="utf-8", newline="\n")


def _build_file_stems(groups: list[str]) -> list[str]:
    """Return a portable file stem for each of `groups`, numbered if two would collide ignoring case."""
    labels = [re.sub(r"[^A-Za-z0-9]+", "_", group)[:60] for group in groups]
    has_collision = len({label.lower() for label in labels}) < len(labels)
    return [f"group-{label}{f'-{number}' if has_collision else ''}" for number, label in enumerate(labels, 1)]
