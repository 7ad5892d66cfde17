"""The unit of computation, reuse and provenance, and a study's graph of them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True, slots=True)
class Task:
    """One rule applied to one set of wildcards.

    An input is a `Path` for a file of the user's, and a `str` for another task's output, relative to the
    output directory. A directory ends in "/". Every output is optional: where a step does not write one,
    the tasks that read it lack that role.
    """

    step: str
    name: str
    settings: dict[str, Any] = field(default_factory=dict)  # the rule's params as JSON, without paths
    inputs: dict[str, Path | str] = field(default_factory=dict)  # by role
    outputs: dict[str, str] = field(default_factory=dict)  # by role
    wildcards: dict[str, str] = field(default_factory=dict)
    participant: str | None = None  # set on per-scan tasks, which pass on metadata and exclusions
    parents: tuple[str, ...] = ()  # ids of the tasks whose outputs it reads

    @property
    def id(self) -> str:
        return f"{self.step}/{self.name}"


@dataclass(frozen=True)
class TaskGraph:
    tasks: dict[str, Task]  # by id, in topological order
    producers: dict[str, Task]  # by output path
    targets: tuple[str, ...]  # ids of the tasks that `rule all` requests
    titles: dict[str, str]  # by step, the first line of its rule's docstring

    def find_ancestors(self, task_ids: Iterable[str]) -> set[str]:
        """Return `task_ids` with every task that they depend on."""
        ancestors = set(task_ids)
        for task_id, task in reversed(self.tasks.items()):
            if task_id in ancestors:
                ancestors.update(task.parents)
        return ancestors
