"""What one run is asked to compute, and in which directory."""

import secrets
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from pathlib import Path

from boldgraph.errors import InputError
from boldgraph.execution.output_validation import validate_output_directory
from boldgraph.provenance.digests import hash_json
from boldgraph.provenance.output_directory import SUBSETS, OutputDirectory
from boldgraph.study.capabilities import validate_analyses
from boldgraph.study.ids import parse_participant_id
from boldgraph.study.model import Study


@dataclass(frozen=True)
class RunRequest:
    study: Study  # at the group level, only the selected participants
    output_directory: OutputDirectory
    selected: frozenset[str] = frozenset()  # the ids in `participants`; empty for all
    unselected: frozenset[str] = frozenset()  # the study's other ids, whose results are left alone
    reuse_directory: Path | None = None  # the full study's output, whose per-scan results a subset copies
    model_directory: Path | None = None  # for `boldgraph predict`: the output that holds the model
    run_id: str = field(default_factory=lambda: f"{datetime.now():%Y-%m-%dT%H%M%S}_{secrets.token_hex(2)}")

    @property
    def is_concurrent(self) -> bool:
        """Whether runs on other participants may use the output directory at the same time."""
        return bool(self.selected) and self.study.config.level == "participant"

    @property
    def locked_participants(self) -> frozenset[str]:
        """Those whose results the run locks; empty if it locks the whole output directory."""
        return self.selected if self.is_concurrent else frozenset()

    @cached_property
    def scope(self) -> str:
        """Equal for runs that exclude each other, and so may delete each other's temporary files."""
        return _hash_participants(self.selected) if self.is_concurrent else "study"

    @property
    def run_directory(self) -> Path:
        """Holds the job specifications and scratch space. A later run deletes it."""
        return self.output_directory.private / "run" / f"{self.scope}-{self.run_id}"

    @property
    def backup_directory(self) -> OutputDirectory:
        """Receives edited outputs, and users' files that lie where an output belongs."""
        return OutputDirectory(self.output_directory.private / "set-aside" / self.run_id)

    def is_unselected(self, participant: str | None) -> bool:
        return participant in self.unselected


def create_request(study: Study) -> RunRequest:
    """Apply `participants` to `study`. Raise InputError, having written nothing, if the run cannot work."""
    directory = OutputDirectory(study.config.output)
    validate_output_directory(directory.root, study.root)
    request = select_participants(study, directory)
    if request.unselected and study.config.level == "group" and _has_full_study(directory, request.selected):
        subset = OutputDirectory(directory.root / SUBSETS / _hash_participants(request.selected))
        request = replace(request, output_directory=subset, reuse_directory=directory.root)
    validate_analyses(request.study)
    return request


def select_participants(study: Study, directory: OutputDirectory) -> RunRequest:
    selected = frozenset(map(parse_participant_id, study.config.participants))
    if not selected:
        return RunRequest(study, directory)
    known = frozenset(participant.id for participant in study.participants)
    if unknown := selected - known:
        raise InputError(
            f"{study.root} has no {', '.join(sorted(unknown))}. Use the ids of its participants table."
        )
    if study.config.level == "group":
        participants = tuple(participant for participant in study.participants if participant.id in selected)
        study = replace(
            study,
            participants=participants,
            scans=tuple(scan for scan in study.scans if scan.participant in selected),
            groups=tuple(group for group in study.groups if any(group == p.group for p in participants)),
            omitted=tuple(
                participant for participant in study.participants if participant.id not in selected
            ),
        )
    return RunRequest(study, directory, selected, known - selected)


def _has_full_study(directory: OutputDirectory, selected: frozenset[str]) -> bool:
    """Whether `directory` holds group results of the whole study, with participants outside `selected`."""
    record = directory.read_record("cohort/study") or directory.cache.read_record("cohort/study")
    if record is None or record.settings.get("omitted"):
        return False
    return any(participant["id"] not in selected for participant in record.settings["participants"])


def _hash_participants(participants: frozenset[str]) -> str:
    return f"n{len(participants)}_{hash_json(sorted(participants))[:8]}"
