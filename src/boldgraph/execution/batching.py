"""Group the tasks that are due into jobs, since starting a process costs more than most tasks."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from boldgraph.execution.tasks import Task

_MAX_BATCH_SECONDS = 900
# Below these, starting another job costs more than it gains.
_MIN_LOCAL_SECONDS = 2
_MIN_CLUSTER_SECONDS = 120


@dataclass(frozen=True)
class Cost:
    """An estimate for one core."""

    seconds: float = 1.0
    megabytes: float = 1000


@dataclass(frozen=True)
class Batch:
    """Tasks of one step that one job runs in turn. The job takes the wildcards of the first."""

    tasks: list[Task]
    cost: Cost

    @property
    def id(self) -> str:
        return self.tasks[0].id


def make_batches(
    tasks: Sequence[Task], estimate_cost: Callable[[Task], Cost], slot_count: int, is_cluster: bool
) -> list[Batch]:
    """Batch `tasks`, given in topological order, for `slot_count` parallel jobs.

    A batch holds tasks of one step and one depth in the graph, so that batches cannot form a cycle.
    """
    depths: dict[str, int] = {}
    layers = defaultdict(list)
    for task in tasks:
        depths[task.id] = 1 + max((depths.get(parent, 0) for parent in task.parents), default=0)
        layers[depths[task.id], task.step].append((task, estimate_cost(task)))
    min_seconds = _MIN_CLUSTER_SECONDS if is_cluster else _MIN_LOCAL_SECONDS
    return [batch for key in sorted(layers) for batch in _split_layer(layers[key], slot_count, min_seconds)]


def _split_layer(layer: list[tuple[Task, Cost]], slot_count: int, min_seconds: float) -> list[Batch]:
    """Split `layer` into consecutive parts of about equal cost."""
    total_seconds = sum(cost.seconds for _, cost in layer) or 1
    part_count = max(min(slot_count, int(total_seconds / min_seconds)), 1)
    part_count *= math.ceil(total_seconds / part_count / _MAX_BATCH_SECONDS)
    parts, elapsed = defaultdict(list), 0.0
    for task, cost in layer:
        parts[int((elapsed + cost.seconds / 2) / total_seconds * part_count)].append((task, cost))
        elapsed += cost.seconds
    return [
        Batch(
            [task for task, _ in part],
            Cost(sum(cost.seconds for _, cost in part), max(cost.megabytes for _, cost in part)),
        )
        for part in parts.values()
    ]
