"""`boldgraph demo`: simulate a raw study, run the pipeline and compare the results with ground truth."""

import json
from pathlib import Path

import click
import pandas as pd
from rich.console import Console
from rich.table import Table

from boldgraph.cli.launch import ExecutionOptions
from boldgraph.cli.run import run_study
from boldgraph.config.loading import resolve_config
from boldgraph.execution.locking import lock_directory
from boldgraph.execution.output_validation import validate_output_directory
from boldgraph.io.tsv import read_table
from boldgraph.provenance.output_directory import RAW_DATA, OutputDirectory
from boldgraph.simulate.study import GROUND_TRUTH_PATH, SimulationSpec, write_study
from boldgraph.stats.significance import ALPHA


def run_demo(output: Path, options: ExecutionOptions) -> None:
    study = output / RAW_DATA
    validate_output_directory(output, study)
    if not study.exists():
        design = SimulationSpec.from_options("raw", seed=1)
        click.echo(f"Simulating {design.controls + design.cases} subjects in {study}")
        with lock_directory(OutputDirectory(output)), Console(stderr=True).status("Simulating"):
            write_study(study, design, options.cores)
    elif not (study / GROUND_TRUTH_PATH).exists():
        raise click.UsageError(
            f"{output} holds a real study's results. Choose another directory for the demo."
        )
    run_study(resolve_config({"input": str(study), "output": str(output)}), options)
    Console(markup=False).print("", compare_with_ground_truth(study, output))


def compare_with_ground_truth(study_directory: Path, output_directory: Path) -> Table:
    """Tabulate each simulated effect of `study_directory` beside its estimate in `output_directory`."""
    ground_truth = json.loads((study_directory / GROUND_TRUTH_PATH).read_text())
    summary = json.loads((output_directory / "group/classification/summary.json").read_text())
    omnibus = read_table(output_directory / "group/statistics/omnibus.tsv")
    regions = read_table(output_directory / "group/classification/biomarkers.tsv").set_index("region")
    differences = read_table(output_directory / "group/dag/differences.tsv")
    edges = read_table(output_directory / "group/dag/edges.tsv")

    table = Table("Ground truth", "Estimate", box=None)
    study_p = omnibus.loc[omnibus["feature"] == "all", "p_study"].min()
    table.add_row("The groups differ", f"p = {study_p:.2g} (FWER over all features)")
    table.add_row(
        "They can be classified", f"AUC {summary['auc']:.2f}, p = {summary['p_value']:.2g} (uncorrected)"
    )
    for region in ground_truth["regions"]:
        rank, p = regions.loc[region, ["rank", "p_corrected"]]
        table.add_row(f"Region {region}", f"rank {rank:.0f} of {len(regions)}, p = {p:.2g} (FWER)")
    p_values = dict(zip(_list_undirected_edges(differences), differences["p_corrected"], strict=True))
    for source, target in ground_truth["changed_edges"]:
        p = p_values.pop(frozenset((source, target)), None)
        table.add_row(f"{source} -> {target} differs", "missed" if p is None else f"p = {p:.2g} (FDR)")
    null_p_values = regions.drop(ground_truth["regions"])["p_corrected"]
    false_region_count, false_edge_count = (
        sum(null_p_values <= ALPHA),
        sum(p <= ALPHA for p in p_values.values()),
    )
    table.add_row(
        "Nothing else differs", f"{false_region_count} other regions, {false_edge_count} other edges"
    )
    for group, true_edges in ground_truth["edges"].items():
        estimated_edges = set(
            _list_undirected_edges(edges[(edges["group"] == group) & (edges["frequency"] >= 0.5)])
        )
        true_positive_count = len(estimated_edges & set(map(frozenset, true_edges)))
        table.add_row(
            f"{len(true_edges)} edges in the {group} group",
            f"{true_positive_count} of them, and {len(estimated_edges) - true_positive_count} more",
        )
    return table


def _list_undirected_edges(table: pd.DataFrame) -> list[frozenset[str]]:
    return [frozenset(pair) for pair in zip(table["source"], table["target"], strict=True)]
