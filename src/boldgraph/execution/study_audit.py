"""Check that an output directory's records are those of the study as it is now."""

from pathlib import Path

from boldgraph.config.loading import read_config, resolve_config
from boldgraph.execution.request import RunRequest, select_participants
from boldgraph.execution.snakefile import load_task_graph
from boldgraph.execution.staleness import make_plan
from boldgraph.provenance.audit import BUNDLED_ROLE_PREFIX, AuditResult
from boldgraph.provenance.digests import DigestCache
from boldgraph.provenance.output_directory import CONFIG, OutputDirectory
from boldgraph.provenance.record import (
    CONFIG_FILE_PREFIX,
    RAW_PREFIX,
    RECORD_DIRECTORY,
    Record,
    describe_setting_changes,
    get_record_path,
)
from boldgraph.study.discover import load_study

_EXTERNAL_PREFIXES = (RAW_PREFIX, CONFIG_FILE_PREFIX)


def load_published_request(
    result: AuditResult, directory: OutputDirectory, source: Path
) -> RunRequest | None:
    """Return the request that `directory`'s config makes of `source`, or None if its table is missing."""
    layer = read_config(directory.root / CONFIG)
    if table_name := layer["groups"].get("table"):  # only its name is published
        table = directory.load_source_path("table") or source / Path(table_name).name
        if not table.exists():
            result.unchecked.append(f"whether the study has changed: put {table.name} in {source}")
            return None
        layer["groups"]["table"] = str(table)
    study = load_study(resolve_config(layer, {"input": str(source), "output": str(directory.root)}))
    return select_participants(study, directory)


def check_against_study(result: AuditResult, request: RunRequest, digests: DigestCache) -> None:
    """Add a fault for each result whose subjects, labels, sidecars, inputs or settings have changed."""
    graph = load_task_graph(request)
    plan = make_plan(request, graph, digests=digests)
    records = {record.id: record for record in result.records}
    recorded = [(records[id], stale) for id, stale in plan.stale.items() if id in records]
    changed_steps = sorted({record.step for record, stale in recorded if record.code != stale.spec.code})
    if changed_steps:
        result.unchecked.append(
            f"the code of {', '.join(changed_steps)}, which differs here (--rerun compares results)"
        )
    for record, stale in recorded:
        reasons = stale.reasons
        if changed_steps or record.step == "describe":
            expected = stale.spec.build_expected_record(request.output_directory, digests)
            reasons = _find_study_changes(record, expected)
        if reasons:
            result.add_stale_outputs(record, reasons[0])
    # Another version may have other group tasks; a change of subjects shows in the cohort's record.
    is_finished_by_other_code = bool(changed_steps) and "crate/study" in records
    for stale in plan.due:
        if stale.task.id not in records and (stale.task.participant or not is_finished_by_other_code):
            result.add_fault(get_record_path(stale.task.id), "is missing: the task has not run")
    for task_id in plan.obsolete:
        if "/sub-" in task_id or not is_finished_by_other_code:
            result.add_fault(get_record_path(task_id), "is out of date: the study no longer has this task")


def compare_with_rerun(result: AuditResult, rerun: OutputDirectory) -> int:
    """Add a fault for each output that differs in `rerun`, and return how many were compared."""
    compared_count = 0
    for record in result.records:
        if any(entry["path"].startswith(f"{RECORD_DIRECTORY}/") for entry in record.inputs.values()):
            continue  # what is made from the records holds the times of the run
        recomputed = rerun.read_record(record.id)
        for path, digest in record.outputs.items():
            compared_count += 1
            if recomputed is None or recomputed.outputs.get(path) != digest:
                result.add_fault(path, "came out differently when computed again")
    return compared_count


def _find_study_changes(record: Record, expected: Record) -> list[str]:
    """Compare what the user controls: the settings that both versions have, and the files from outside."""
    # Notes are prose that versions reword, and the published config is what `expected` was made from.
    keys = (record.settings.keys() & expected.settings.keys()) - {"notes", "config"}
    old, new = (
        {key: settings[key] for key in sorted(keys)} for settings in (record.settings, expected.settings)
    )
    old_inputs, new_inputs = _list_external_inputs(record), _list_external_inputs(expected)
    return [
        *describe_setting_changes(old, new),
        *(f"{new_inputs[key]} is a new or changed input" for key in new_inputs.keys() - old_inputs.keys()),
        *(f"{old_inputs[key]} is no longer an input" for key in old_inputs.keys() - new_inputs.keys()),
    ]


def _list_external_inputs(record: Record) -> dict[str, str]:
    """Return the paths of the user's files by digest, since a configured file is also read from its copy."""
    return {
        entry["sha256"]: entry["path"]
        for role, entry in record.inputs.items()
        if entry["path"].startswith(_EXTERNAL_PREFIXES) and not role.startswith(BUNDLED_ROLE_PREFIX)
    }
