"""Find the tasks that are stale, and why.

A task is current when its record holds the settings, code and input contents that the study calls for, and
its outputs are unchanged. Modification times, absolute paths and Snakemake's metadata play no part.
"""

from collections.abc import Collection
from dataclasses import dataclass

from boldgraph.common.formatting import format_list
from boldgraph.errors import InputError
from boldgraph.execution.code_digest import compute_code_digest
from boldgraph.execution.request import RunRequest
from boldgraph.execution.task_spec import TaskSpec
from boldgraph.execution.tasks import Task, TaskGraph
from boldgraph.provenance.digests import DigestCache
from boldgraph.provenance.record import Record

NOT_COMPUTED = "not computed yet"


@dataclass(frozen=True, slots=True)
class StaleTask:
    task: Task
    spec: TaskSpec
    reasons: list[str]  # empty where only a parent is stale
    stale_parents: list[str]
    is_requested: bool  # whether this run computes it


@dataclass(frozen=True)
class Plan:
    request: RunRequest
    graph: TaskGraph
    stale: dict[str, StaleTask]  # by id, in topological order
    obsolete: list[str]  # ids of recorded tasks that the study does not have
    digests: DigestCache

    @property
    def due(self) -> list[StaleTask]:
        return [stale for stale in self.stale.values() if stale.is_requested]


def make_plan(
    request: RunRequest,
    graph: TaskGraph,
    targets: Collection[str] | None = None,
    forced: Collection[str] = (),
    digests: DigestCache | None = None,
) -> Plan:
    """Compare each task of `graph` with its record.

    `targets` are the ids of the tasks to bring up to date, by default `graph.targets`. `forced` holds steps
    and task ids to compute even if they are current.
    """
    directory = request.output_directory
    steps = dict.fromkeys(task.step for task in graph.tasks.values())
    if unknown := set(forced) - steps.keys() - graph.tasks.keys():
        raise InputError(
            f"--forcerun: this study has no step {min(unknown)}. It has {format_list(steps, None)}."
        )
    digests = digests or directory.load_digests()
    code = {step: compute_code_digest(step, digests) for step in steps}
    requested = graph.find_ancestors(graph.targets if targets is None else targets)
    stale: dict[str, StaleTask] = {}
    for task_id, task in graph.tasks.items():
        if request.is_unselected(task.participant):
            continue
        is_forced = task_id in requested and (task.step in forced or task_id in forced)
        spec = TaskSpec.from_task(task, graph, code[task.step], request.study.root, is_forced)
        stale_parents = [parent for parent in task.parents if parent in stale]
        if is_forced:
            reasons = ["forced"]
        elif record := directory.read_record(task_id):
            expected = spec.build_expected_record(directory, digests)
            if stale_parents:
                _assume_unchanged_inputs(task, record, expected)
            reasons = record.find_differences(expected) + directory.find_modified_outputs(record, digests)
        else:
            reasons = [NOT_COMPUTED]
        if reasons or stale_parents:
            stale[task_id] = StaleTask(task, spec, reasons, stale_parents, task_id in requested)
    obsolete = [
        task_id
        for task_id in directory.list_task_ids()
        if task_id not in graph.tasks
        and not request.is_unselected(task_id.partition("/")[2].partition("_")[0])
    ]
    return Plan(request, graph, stale, obsolete, digests)


def _assume_unchanged_inputs(task: Task, record: Record, expected: Record) -> None:
    """What stale parents will write is unknown, so their outputs are no reason to report."""
    for role, path in task.inputs.items():
        if isinstance(path, str) and role in record.inputs:
            expected.inputs[role] = record.inputs[role]
