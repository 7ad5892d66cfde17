"""Expand the Snakemake rules into a study's tasks, from the requested files back to the raw data.

Snakemake's own expansion builds a job object for each task, which takes minutes for 10,000 subjects.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from pydantic_core import to_jsonable_python
from snakemake.io import WILDCARD_REGEX, is_callable, is_flagged

from boldgraph.execution.tasks import Task, TaskGraph
from boldgraph.provenance.record import get_record_path
from boldgraph.study.model import Study

# The input whose files stand for the provenance records of their tasks and of all tasks before those.
RECORDS_ROLE = "records"

type Evaluator = Callable[[SimpleNamespace], Any]


def get_task_name(wildcards: Mapping[str, str]) -> str:
    """Return the value of a rule's wildcard other than `directory`, or "study" if it has none."""
    return next((value for name, value in wildcards.items() if name != "directory"), "study")


class RuleTemplate:
    """One rule's patterns and functions. Paths lose `prefix`, so they start at the output directory."""

    def __init__(self, step: str, rule: Any, prefix: str) -> None:
        self.step, self.prefix = step, prefix
        self.inputs = [(role, self._compile_input(item)) for role, item in _list_items(rule.input)]
        self.params = [(key, _compile_value(value)) for key, value in _list_items(rule.params)]
        outputs = {role: file for role, file in _list_items(rule.output) if file}
        self.outputs = {
            role: self._get_format_string(file) + ("/" if is_flagged(file, "directory") else "")
            for role, file in outputs.items()
        }
        self.patterns = [(file.constant_suffix(), file.regex()) for file in outputs.values()]

    def match_output(self, path: str) -> dict[str, str] | None:
        """Return the wildcards with which the rule writes `path`, or None if it does not."""
        path = self.prefix + path.removesuffix("/")
        for suffix, pattern in self.patterns:
            if path.endswith(suffix) and (match := pattern.match(path)):
                return match.groupdict()
        return None

    def expand_inputs(self, wildcards: SimpleNamespace) -> Iterator[tuple[str, Any]]:
        for role, evaluate in self.inputs:
            value = evaluate(wildcards)
            yield from value.items() if isinstance(value, dict) else [(role, value)]

    def _compile_input(self, item: Any) -> Evaluator:
        if isinstance(item, list):
            parts = [self._compile_input(part) for part in item]
            return lambda wildcards: [part(wildcards) for part in parts]
        if is_callable(item):
            return item if callable(item) else item._file.callable  # `unpack` wraps its function
        pattern = self._get_format_string(item)
        return lambda wildcards: pattern.format_map(vars(wildcards))

    def _get_format_string(self, file: str) -> str:
        return WILDCARD_REGEX.sub(r"{\g<name>}", str(file)).removeprefix(self.prefix)


def _list_items(items: Any) -> list[tuple[str, Any]]:
    """List a directive's names and values. A trailing `_` escapes those that Snakemake reserves."""
    return [((name or "").removesuffix("_"), value) for name, value in items._allitems()]


def _compile_value(value: Any) -> Evaluator:
    return value if callable(value) else lambda _: value


class _GraphBuilder:
    def __init__(self, templates: list[RuleTemplate], study: Study) -> None:
        self.templates = templates
        self.tasks: dict[str, Task] = {}
        self.producers: dict[str, Task] = {}
        self.participants = {scan.name: scan.participant for scan in study.scans}
        self.participants |= {scan.anatomy.name: scan.participant for scan in study.scans if scan.anatomy}

    def resolve_file(self, path: str) -> tuple[str, Task]:
        """Return `path` as its rule spells it, and the task that writes it, after adding that task."""
        path = str(path).removeprefix(self.templates[0].prefix)
        if path not in self.producers and f"{path}/" not in self.producers:
            for template in self.templates:
                if (wildcards := template.match_output(path)) is not None:
                    self._add_task(template, wildcards)
                    break
        path = path if path in self.producers else f"{path}/"
        return path, self.producers[path]

    def _add_task(self, template: RuleTemplate, wildcards: dict[str, str]) -> None:
        namespace, name = SimpleNamespace(wildcards), get_task_name(wildcards)
        inputs: dict[str, Path | str] = {}
        parents: dict[str, None] = {}
        reads_records = False
        for role, value in template.expand_inputs(namespace):
            reads_records |= role == RECORDS_ROLE
            for index, file in enumerate(value if isinstance(value, list | tuple) else [value]):
                key: int | str = index
                if isinstance(file, str):
                    file, producer = self.resolve_file(file)
                    key, parents[producer.id] = producer.name, None
                if role != RECORDS_ROLE:
                    inputs[f"{role}/{key}" if isinstance(value, list | tuple) else role] = file
        if reads_records:
            ancestors = TaskGraph(self.tasks, self.producers, (), {}).find_ancestors(parents)
            inputs |= {f"record/{id}": get_record_path(id) for id in self.tasks if id in ancestors}
        task = Task(
            template.step,
            name,
            to_jsonable_python({key: evaluate(namespace) for key, evaluate in template.params}),
            inputs,
            {role: pattern.format_map(wildcards) for role, pattern in template.outputs.items()},
            wildcards,
            self.participants[name] if "directory" in wildcards else None,
            tuple(parents),
        )
        self.tasks[task.id] = task
        self.producers |= dict.fromkeys(task.outputs.values(), task)


def build_task_graph(step_rules: Mapping[str, Any], target_rule: Any, study: Study, prefix: str) -> TaskGraph:
    """Expand `step_rules`, by step, for the inputs and the param `final_output` of `target_rule`."""
    builder = _GraphBuilder([RuleTemplate(step, rule, prefix) for step, rule in step_rules.items()], study)
    builder.resolve_file(target_rule.params.final_output(None))
    targets = [
        builder.resolve_file(file)[1].id
        for _, files in RuleTemplate("all", target_rule, prefix).expand_inputs(SimpleNamespace())
        for file in files
    ]
    titles = {step: re.split(r"\.?(\n|$)", rule.docstring)[0] for step, rule in step_rules.items()}
    return TaskGraph(builder.tasks, builder.producers, tuple(targets), titles)
