"""`boldgraph check`: describe the study and list all its problems, without computing."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict

import click
import numpy as np

from boldgraph.classify.features import WindowSpec, check_feature_count
from boldgraph.cli.contents import StudyContents, inspect_study
from boldgraph.common.diagnostics import Diagnostics
from boldgraph.common.formatting import format_list, format_range, format_section
from boldgraph.config.models import Config
from boldgraph.execution.request import select_participants
from boldgraph.provenance.output_directory import OutputDirectory
from boldgraph.quality.scans import ScanRecord
from boldgraph.steps.design import DesignSettings, build_arguments, build_observations, build_study_design
from boldgraph.study import capabilities
from boldgraph.study.classification import get_classified_factor
from boldgraph.study.discover import discover_study
from boldgraph.study.model import Study


def check_study(config: Config) -> None:
    """Print a summary and the expected exclusions; raise one InputError with all that would stop a run."""
    result = discover_study(config)
    study, diagnostics = result.study, result.diagnostics
    if study is not None:
        selected = None
        if not diagnostics.problems:
            with diagnostics.collect_errors():
                selected = select_participants(study, OutputDirectory(config.output)).study
                capabilities.validate_analyses(selected)
        contents = inspect_study(study, diagnostics)
        if study.scans and len(contents.scan_errors) == len(study.scans):
            for error in contents.scan_errors.values():
                diagnostics.add_problem(error)
            contents.scan_errors.clear()
        for title, text in _summarize_study(study, result.layout, contents, diagnostics):
            click.echo(f"{title:<17}{text}")
        if selected is not None:
            scans = _list_expected_scans(selected, contents)
            requires_design = config.level == "group" and capabilities.list_analyses(selected)
            with (diagnostics if requires_design else Diagnostics()).collect_errors():
                if lines := _describe_design(selected, scans):
                    click.echo(format_section("\nDesign", lines, len(lines)))
                _check_size_limit(selected, scans, contents)
            for note in capabilities.describe_skipped_classification(selected):
                diagnostics.add_note(note)
        for title, lines in {
            "Excluded": _list_exclusions(study, contents),
            "Notes": diagnostics.notes,
        }.items():
            if lines:
                click.echo(format_section(f"\n{title}", lines))
    diagnostics.raise_problems()
    click.echo("\nNo problems found.")


def _list_expected_scans(study: Study, contents: StudyContents) -> list[ScanRecord]:
    """Return a record without data for each scan, or row of betas, that no check has excluded so far."""
    candidates = {participant.id for participant in capabilities.list_candidates(study)}
    excluded = {*contents.scan_errors, *study.config.quality.exclude}
    records = [
        ScanRecord(
            scan.name,
            scan.participant,
            {"repetition_time": scan.metadata.get("RepetitionTime")},
            series=np.empty((contents.volume_counts.get(scan.name, 0), 0)),
        )
        for scan in study.scans
    ] or [ScanRecord(name, name) for name in sorted(candidates)]
    return [
        record
        for record in records
        if record.participant in candidates and excluded.isdisjoint((record.name, record.participant))
        if study.design is None or record.name in study.design.variables
    ]


def _describe_design(study: Study, scans: list[ScanRecord]) -> list[str]:
    """Return the design of `scans` in words, as far as it is known before their motion is measured."""
    if study.design is None or not capabilities.has_tested_terms(study):
        return []
    settings = DesignSettings.model_validate(asdict(study.design))
    observations = build_observations(settings, scans)
    measures_motion = "motion" in settings.measured and (
        study.entry == "raw" or any(scan.confounds for scan in study.scans)
    )
    notes = [*settings.notes]
    if measures_motion:
        notes.append("Motion is measured in the run, which may change the exclusions and the adjustment.")
        if "motion" in settings.factors:
            return [f"Formula: {settings.formula}.", *notes]
    return [*build_study_design(observations, build_arguments(settings, observations)).describe(), *notes]


def _check_size_limit(study: Study, scans: list[ScanRecord], contents: StudyContents) -> None:
    design, factor = study.design, get_classified_factor(study)
    if design and factor and scans and "classification" in capabilities.list_analyses(study):
        # The classifier joins a participant's scans of one level into one sample.
        lengths = Counter[tuple[str, str | None]]()
        for scan in scans:
            level = design.variables[scan.name].get(factor)
            lengths[scan.participant, level] += contents.volume_counts.get(scan.name, 0)
        windows = WindowSpec(**study.config.windows.model_dump())
        if windows.length:
            windows = windows.limit_to_length(max(min(lengths.values()), windows.length))
        check_feature_count(len(lengths), len(contents.regions), windows)


def _summarize_study(
    study: Study, layout: str, contents: StudyContents, diagnostics: Diagnostics
) -> Iterator[tuple[str, str]]:
    """Yield the title and text of each line of the summary."""
    config, scans = study.config, study.scans
    scanned_ids = {scan.participant for scan in scans}
    subjects = [
        participant for participant in study.participants if participant.id in scanned_ids or not scans
    ]
    yield "Study", f"{study.root} ({layout})"
    yield "Species", config.species
    yield "Subjects", str(len(subjects))
    group_sizes = Counter(participant.group for participant in subjects)
    groups = [f"{group} ({group_sizes[group]})" for group in study.groups]
    has_control = groups and "groups.control" not in diagnostics.questions
    if groups or study.design is None:
        control_text = f"; the control is {study.groups[0]}" if has_control else ""
        yield "Groups", (format_list(groups, 20) or "none") + control_text
    if covariates := dict.fromkeys(name for participant in subjects for name in participant.covariates):
        yield "Covariates", format_list(covariates)
    if scans:
        run_counts = Counter(scan.participant for scan in scans).values()
        volume_text = (
            f", of {format_range(contents.volume_counts.values())} volumes"
            if max(contents.volume_counts.values(), default=0) > 1
            else ""
        )
        yield "Scans", f"{len(scans)}, {format_range(run_counts)} a subject{volume_text}"
    if scans and study.entry not in ("matrices", "contrasts"):
        times = Counter(scan.metadata.get("RepetitionTime") for scan in scans)
        time_labels = [f"{seconds:g} s" if seconds else "not given" for seconds, _ in times.most_common()]
        yield "Repetition time", format_list(time_labels)
        kinds = {"anatomy": "anatomy", "field_map": "field map", "events": "events", "confounds": "confounds"}
        counts = {
            label: sum(getattr(scan, kind) is not None for scan in scans) for kind, label in kinds.items()
        }
        if any(counts.values()):
            yield "Scans with", format_list(f"{label} ({count})" for label, count in counts.items() if count)
    if contents.trial_types:
        yield "Trial types", format_list(sorted(contents.trial_types))
    if atlas := config.atlas.name or config.atlas.image or config.atlas.labels:
        yield "Atlas", str(atlas)
    if study.entry in ("raw", "preprocessed") and (config.template.image or config.species == "human"):
        yield "Template", str(config.template.image or "MNI152 (bundled with nilearn)")
    if contents.regions:
        yield "Regions", f"{len(contents.regions)}: {format_list(contents.regions, 3)}"


def _list_exclusions(study: Study, contents: StudyContents) -> list[str]:
    scanned_ids = {scan.participant for scan in study.scans}
    by_reason: dict[str, list[str]] = {}
    for participant in study.participants:
        if reason := participant.excluded or (
            "It has no scan." if study.scans and participant.id not in scanned_ids else None
        ):
            by_reason.setdefault(reason, []).append(participant.id)
    for name, reason in study.config.quality.exclude.items():
        by_reason.setdefault(f"quality.exclude ({reason or 'no reason given'})", []).append(name)
    for name, reason in study.design.excluded.items() if study.design else ():
        by_reason.setdefault(reason, []).append(name)
    scan_errors = [f"{scan}: {error}" for scan, error in contents.scan_errors.items()]
    return [f"{format_list(ids, 5)}: {reason}" for reason, ids in by_reason.items()] + scan_errors
