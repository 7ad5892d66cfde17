"""Connect the rules to the records: Snakemake builds its DAG from the jobs that this module plans.

Snakemake has no extension point for content-based staleness or for batching, so `StudyWorkflow` wraps
`Workflow._prepare_dag` and supplies the jobs of the steps' rules. Users' own rules are left alone.
"""

import atexit
import os
import shlex
import sys
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from datetime import datetime
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from snakemake.io import flag
from snakemake.persistence import RECORD_FORMAT_VERSION, MetadataRecord

from boldgraph.common.package_resources import PACKAGE
from boldgraph.errors import InputError
from boldgraph.execution import schedule
from boldgraph.execution.batching import Batch, Cost, make_batches
from boldgraph.execution.exit_status import exit_on_input_error
from boldgraph.execution.locking import lock_directory, lock_shared_files
from boldgraph.execution.request import RunRequest
from boldgraph.execution.rule_expansion import build_task_graph, get_task_name
from boldgraph.execution.schedule import Schedule
from boldgraph.execution.staleness import Plan, make_plan
from boldgraph.execution.step_job import StepJob
from boldgraph.execution.tasks import Task, TaskGraph
from boldgraph.steps.context import list_steps

type Estimate = float | Callable[[Any], float]


class StudyWorkflow:
    """One study's rules within a Snakemake workflow."""

    def __init__(self, workflow: Any, request: RunRequest, prefix: str, request_variable: str) -> None:
        """`prefix` leads from Snakemake's working directory to the output directory.

        `request_variable` names the environment variable that hands `request` to cluster jobs.
        """
        self.request, self.study = request, request.study
        self._workflow, self.prefix, self._request_variable = workflow, prefix, request_variable
        self._locks = ExitStack()  # held until Snakemake exits
        self._shared_files_lock = ExitStack()  # held from planning until the stale results are unpublished
        self._plan: Plan | None = None
        self._batches: dict[str, Batch] = {}  # by task id
        self._costs: dict[str, Cost] = {}  # by batch id
        self._jobs: dict[str, StepJob] = {}
        prepare_dag = workflow._prepare_dag

        def prepare_and_extend_dag(*arguments: Any, **options: Any) -> None:
            # Snakemake's lock would outlive a kill, and `lock_directory` already excludes other runs.
            prepare_dag(*arguments, **options | {"nolock": True})
            self._extend_dag(workflow.dag)

        workflow._prepare_dag = prepare_and_extend_dag

    @property
    def command(self) -> str:
        """The shell command of every step's rule. A conda environment sees nothing of the host's Python."""
        methods = self._workflow.deployment_settings.deployment_method
        python = ["python", "-I"] if any(m.name == "CONDA" for m in methods) else [sys.executable, "-P"]
        launcher = shlex.join([*python, str(PACKAGE / "_launch.py")]).replace("{", "{{").replace("}", "}}")
        return f"exec {launcher} {{params.spec:q}} > {{log:q}} 2>&1"

    def request_memory(self, megabytes: Estimate) -> Callable[..., int]:
        """Return a `mem_mb` function for tasks that need `megabytes` each. It doubles on each retry."""
        return self._make_resource(megabytes, lambda cost: cost.megabytes)

    def request_runtime(self, seconds: Estimate) -> Callable[..., int]:
        """Return a `runtime` function, in minutes and with a margin, for tasks that take `seconds` each."""
        return self._make_resource(seconds, lambda cost: 10 + 4 * cost.seconds / 60)

    @cached_property
    def graph(self) -> TaskGraph:
        return build_task_graph(self._step_rules, self._rules["all"], self.study, self.prefix)

    def _make_resource(self, estimate: Estimate, convert: Callable[[Cost], float]) -> Callable[..., int]:
        def get_amount(wildcards: Any, attempt: int, rulename: str) -> int:
            batch_id = self._get_task_id(rulename, dict(wildcards.items()))
            return round(convert(self._costs.get(batch_id, Cost())) * 2 ** (attempt - 1))

        vars(get_amount)["estimate"] = estimate
        return get_amount

    @cached_property
    def _rules(self) -> dict[str, Any]:
        """The Snakefile's rules by their original names, which `use rule` may have changed."""
        rules = {
            rule.run_func.__code__.co_name.removeprefix("__rule_"): rule
            for rule in self._workflow.rules
            if rule.module_globals.get("pipeline") is self
        }
        if missing := {"all", *list_steps()} - rules.keys():
            raise InputError(f"The module lacks the rule {min(missing)}. Import all with `use rule * from`.")
        return rules

    @cached_property
    def _step_rules(self) -> dict[str, Any]:
        return {step: self._rules[step] for step in list_steps()}

    @cached_property
    def _steps(self) -> dict[str, str]:
        return {rule.name: step for step, rule in self._step_rules.items()}

    @property
    def _is_inspection(self) -> bool:
        """Whether Snakemake only describes the DAG, as for `--dag`, `--summary` and `--report`."""
        return self._workflow.executor_plugin is None

    def _get_task_id(self, rule_name: str, wildcards: dict[str, str]) -> str:
        return f"{self._steps[rule_name]}/{get_task_name(wildcards)}"

    def _extend_dag(self, dag: Any) -> None:
        new_job, initialize = dag.new_job, dag.init

        async def new_step_job(rule: Any, targetfile: str | None = None, **options: Any) -> Any:
            with exit_on_input_error():
                if rule.name not in self._steps:
                    return await new_job(rule, targetfile=targetfile, **options)
                wildcards = (
                    rule.get_wildcards(targetfile) if targetfile else options.get("wildcards_dict") or {}
                )
                if not self._workflow.is_main_process:
                    return self._get_worker_job(dag, rule, wildcards)
                return self._get_job(dag, rule, wildcards, targetfile)

        async def initialize_and_schedule(*arguments: Any, **options: Any) -> None:
            await initialize(*arguments, **options)
            if self._plan is None or self._is_inspection:
                return
            # The plan unpublishes all stale results, so a user's own target must also restore them.
            missing_targets = [self._batches[id] for id in self.graph.targets if id in self._batches]
            if self._find_targets() is None and any(b.id not in self._jobs for b in missing_targets):
                dag.targetrules.add(self._rules["all"])
                await initialize(*arguments, **options)
            if not self._workflow.dryrun:
                self._schedule_start(self._plan)

        dag.new_job, dag.init = new_step_job, initialize_and_schedule

    def _get_worker_job(self, dag: Any, rule: Any, wildcards: dict[str, str]) -> StepJob:
        """Return the job that a cluster node runs. The main process has planned it."""
        if not self._costs and (stored := Schedule.load(self.request)):
            self._costs = stored.costs
        spec_file = schedule.get_spec_file(self.request, self._get_task_id(rule.name, wildcards))
        return StepJob(rule, dag, wildcards, (), (), spec_file)

    def _get_job(self, dag: Any, rule: Any, wildcards: dict[str, str], targetfile: str | None) -> StepJob:
        plan = self._plan = self._plan or self._make_plan(dag)
        task = self.graph.tasks.get(self._get_task_id(rule.name, wildcards))
        if task is None or (targetfile and task.id not in plan.stale and not Path(targetfile).exists()):
            raise InputError(
                f"This study has no result {targetfile or rule.name}: its settings do not call for it, "
                "or its scan is excluded. `snakemake --summary` lists the results."
            )
        batch = self._batches.get(task.id)
        if task.id in plan.stale and not (batch or self._is_inspection):
            raise InputError(
                f"{task.id} is outside this run's `level` and `participants`. Run the group level."
            )
        # One job stands for all of a step's current tasks, unless the DAG is to be shown.
        key = batch.id if batch else task.id if self._is_inspection else task.step
        if key not in self._jobs:
            task = batch.tasks[0] if batch else task
            inputs = self._list_job_inputs(batch.tasks if batch else [task], plan)
            missing = [
                self._get_snakemake_path(p) for p in task.outputs.values() if not self._may_exist(p, plan)
            ]
            spec_file = schedule.get_spec_file(self.request, task.id)
            job = self._jobs[key] = StepJob(rule, dag, task.wildcards, inputs, missing, spec_file)
            if task.id in plan.stale:
                dag.forcefiles.update(job.output)
        return self._jobs[key]

    def _list_job_inputs(self, tasks: list[Task], plan: Plan) -> list[str]:
        """List all inputs for display. To execute, one file of each job that must finish first suffices."""
        if not self._is_inspection:
            parents = {self._batches[id].id for task in tasks for id in task.parents if id in self._batches}
            return [self._get_snakemake_path(self._get_some_output(id, plan)) for id in sorted(parents)]
        (task,) = tasks
        inputs = [path for role, path in task.inputs.items() if not role.startswith("record/")]
        paths = [path for path in inputs if isinstance(path, str) and self._may_exist(path, plan)]
        unlisted = set(task.parents) - {self.graph.producers[path].id for path in paths}
        paths += [self._get_some_output(id, plan) for id in sorted(unlisted)]
        files = [
            *(str(path) for path in inputs if isinstance(path, Path)),
            *map(self._get_snakemake_path, paths),
        ]
        return files if task.id in plan.stale else [flag(file, "ancient") for file in files]

    def _get_snakemake_path(self, path: str) -> str:
        return self.prefix + path.removesuffix("/")

    def _get_some_output(self, task_id: str, plan: Plan) -> str:
        outputs = list(self.graph.tasks[task_id].outputs.values())
        return next((path for path in outputs if self._may_exist(path, plan)), outputs[0])

    def _may_exist(self, path: str, plan: Plan) -> bool:
        return (
            self.graph.producers[path].id in plan.stale
            or (self.request.output_directory.root / path).exists()
        )

    def _find_targets(self) -> list[str] | None:
        """Return the ids of the targeted tasks, or None if a target is `all` or a user's own."""
        settings = self._workflow.dag_settings
        tasks = [self._find_task(target) for target in settings.targets]
        return [task.id for task in tasks if task] if tasks and all(tasks) else None

    def _find_task(self, target: str) -> Task | None:
        """Return the task that a file, or the name of a rule without wildcards, stands for."""
        if target in self._steps:
            return self.graph.tasks.get(self._get_task_id(target, {}))
        path = os.path.relpath(target, self.prefix or os.curdir)
        return self.graph.producers.get(path) or self.graph.producers.get(f"{path}/")

    def _make_plan(self, dag: Any) -> Plan:
        workflow, request = self._workflow, self.request
        if workflow.touch:
            raise InputError("Leave out --touch: contents, not modification times, decide what reruns.")
        forced = {task.id for file in dag.forcefiles if (task := self._find_task(file))}
        forced |= {self._steps[rule.name] for rule in dag.forcerules if rule.name in self._steps}
        # Snakemake takes a misspelt rule for a file; `make_plan` rejects it with the steps' names.
        forced |= {file for file in dag.forcefiles if not dag.output_index.match_producers(file)}
        if workflow.dag_settings.forceall:
            forced &= {task.step for task in self.graph.tasks.values()}
        is_executing = not (self._is_inspection or workflow.dryrun)
        if is_executing:
            self._locks.enter_context(lock_directory(request.output_directory, request.locked_participants))
        targets = self._find_targets()
        if targets is not None:  # Snakemake adds forced rules and files to the targets
            extra = [*dag.targetfiles, *(rule.name for rule in dag.targetrules)]
            targets += [task.id for name in extra if (task := self._find_task(name))]
        elif request.study.config.level == "participant":
            dag.forcerules -= set(self._step_rules.values())
        if request.is_concurrent and is_executing:
            self._shared_files_lock.enter_context(lock_shared_files(request.output_directory))
        plan = make_plan(request, self.graph, targets, forced)
        self._describe_results_to_snakemake()
        if not self._is_inspection:
            is_cluster = workflow.executor_plugin.common_settings.non_local_exec
            slot_count = (workflow.nodes if is_cluster else workflow._cores) or 1
            due = [stale.task for stale in plan.due]
            for batch in make_batches(due, self._estimate_cost, slot_count, is_cluster):
                self._batches |= {task.id: batch for task in batch.tasks}
                self._costs[batch.id] = batch.cost
        return plan

    def _estimate_cost(self, task: Task) -> Cost:
        directive = self._step_rules[task.step].ruleinfo.resources
        resources = directive[1] if directive else {}
        wildcards = SimpleNamespace(task.wildcards)
        estimates: dict[str, Any] = {
            field: getattr(resources.get(name), "estimate", getattr(Cost, field))
            for field, name in (("seconds", "runtime"), ("megabytes", "mem_mb"))
        }
        return Cost(
            **{key: value(wildcards) if callable(value) else value for key, value in estimates.items()}
        )

    def _schedule_start(self, plan: Plan) -> None:
        """Unpublish only once the conda environments exist, so that a failed launch costs no result."""
        workflow, user_hook = self._workflow, self._workflow._onstart

        def start_run() -> None:
            schedule.unpublish_stale_results(plan)
            self._shared_files_lock.close()
            batches = list({batch.id: batch for batch in self._batches.values()}.values())
            schedule.write_job_specs(plan, batches)
            os.environ[self._request_variable] = str(schedule.save_request(self.request))
            task_names: dict[str, list[str]] = defaultdict(list)
            for batch in batches:
                task_names[batch.tasks[0].step] += [task.name for task in batch.tasks]
            logs = {id: str(job.log[0]).removeprefix(self.prefix) for id, job in self._jobs.items()}
            Schedule(self._costs, logs, task_names, self.graph.titles).save(self.request)
            if "run_request" not in workflow.config:  # otherwise the command line reports
                atexit.register(
                    lambda: print(*schedule.describe_run(self.request), sep="\n", file=sys.stderr)
                )

        def start_run_then_user_hook(log: Any) -> None:
            start_run()
            user_hook(log)

        if self._batches and not workflow.execution_settings.no_hooks:
            workflow._onstart = start_run_then_user_hook
        else:
            start_run()

    def _describe_results_to_snakemake(self) -> None:
        """Answer Snakemake's requests for metadata, for `--summary` and `--report`, from the records."""
        persistence = self._workflow.persistence
        read_metadata = persistence.metadata

        def get_metadata(file: str) -> Any:
            task = self._find_task(file)
            if task is None or (record := self.request.output_directory.read_record(task.id)) is None:
                return read_metadata(file)
            return MetadataRecord(
                rule=self._step_rules[task.step].name,
                record_format_version=RECORD_FORMAT_VERSION,
                job_hash=hash(task.id),
                starttime=datetime.fromisoformat(record.started).timestamp(),
                endtime=datetime.fromisoformat(record.ended).timestamp(),
            )

        persistence.metadata = get_metadata
