"""`boldgraph run`: let Snakemake compute what is due, and print the findings."""

import json
from collections import defaultdict
from pathlib import Path

import click

from boldgraph.cli.launch import ExecutionOptions
from boldgraph.cli.supervisor import execute_request
from boldgraph.common.formatting import format_list, format_section, truncate_items
from boldgraph.config.models import Config
from boldgraph.execution.request import RunRequest, create_request
from boldgraph.execution.staleness import make_plan
from boldgraph.study.discover import load_study

_NOTHING_TO_DO = "Nothing to do: every result is up to date."


def run_study(config: Config, options: ExecutionOptions, dry_run: bool = False) -> None:
    request = create_request(load_study(config))
    if dry_run or options.is_dry_run:
        return _print_plan(request, options)
    if not execute_request(request, options):
        click.echo(_NOTHING_TO_DO)
    _print_findings(request.output_directory.root)


def _print_plan(request: RunRequest, options: ExecutionOptions) -> None:
    from boldgraph.execution.snakefile import load_task_graph  # a real run leaves Snakemake to its child

    graph = load_task_graph(request)
    plan = make_plan(request, graph, forced=graph.tasks if options.forces_all else options.forced_steps)
    task_names: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for stale in plan.due:
        parent_steps = ", ".join(sorted({graph.tasks[parent].step for parent in stale.stale_parents}))
        cause = "; ".join(truncate_items(stale.reasons, 3)) or f"only if the results of {parent_steps} change"
        task_names[stale.task.step][cause].append(stale.task.name)
    for step, by_cause in task_names.items():
        lines = [f"{format_list(names, 3)}: {cause}" for cause, names in by_cause.items()]
        click.echo(format_section(f"{step}: {graph.titles[step]}", lines))
    if plan.obsolete:
        click.echo(f"No longer part of the study, and to be unpublished: {format_list(plan.obsolete, 3)}")
    click.echo(f"Up to {len(plan.due)} tasks would run." if plan.due else _NOTHING_TO_DO)


def _print_findings(output: Path) -> None:
    file = output / "work/findings.json"
    if not file.exists():
        return click.echo(f"The per-scan results are in {output}. Run the group level for the report.")
    findings = json.loads(file.read_text())
    for title, key in (("Findings", "answers"), ("Exclusions", "exclusions"), ("Notes", "notes")):
        if findings[key]:
            click.echo(format_section(click.style(f"\n{title}", bold=True), findings[key], limit=30))
    click.echo(f"\nReport: {output / 'report.html'}")
