"""Print the rule graph of a raw task study in Mermaid syntax, for docs/snakemake.md."""

from pathlib import Path

import networkx as nx

from boldgraph.config.loading import resolve_config
from boldgraph.execution.request import RunRequest
from boldgraph.execution.snakefile import load_task_graph
from boldgraph.provenance.output_directory import OutputDirectory
from boldgraph.study.model import Anatomy, DesignSpecification, Factor, Participant, Scan, Study


def build_example_study() -> Study:
    """The rules need only the files' names, so none of them exists."""
    participants = tuple(Participant(f"sub-{index}", "ab"[index % 2]) for index in range(12))
    scans = tuple(
        Scan(
            id,
            id,
            id,
            (Path("bold"),),
            events=Path("events"),
            anatomy=Anatomy(f"{id}_T1w", id, Path("T1w"), "T1w"),
        )
        for id in (participant.id for participant in participants)
    )
    config = resolve_config({"atlas": {"image": "atlas.nii"}, "images": {"bold": True}})
    variables = {participant.id: {"group": str(participant.group)} for participant in participants}
    factors = {"group": Factor(("a", "b"), is_within=False)}
    design = DesignSpecification("group", "auto", "participant_id", None, {}, variables, factors, "group")
    return Study(Path("study"), "raw", config, participants, scans, ("a", "b"), design=design)


def format_rule_graph() -> str:
    tasks = load_task_graph(RunRequest(build_example_study(), OutputDirectory(Path("results")))).tasks
    edges = {(tasks[parent].step, task.step) for task in tasks.values() for parent in task.parents}
    graph = nx.transitive_reduction(nx.DiGraph(edge for edge in edges if edge[0] != edge[1]))
    return "flowchart TD\n" + "".join(
        f"    {source} --> {target}\n" for source, target in sorted(graph.edges)
    )


if __name__ == "__main__":
    print(format_rule_graph(), end="")
