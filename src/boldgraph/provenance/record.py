"""What one task read, did and wrote. Reruns, the audit and the exports rest on these records alone."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from boldgraph.errors import InputError
from boldgraph.provenance.digests import hash_json

FORMAT_VERSION = 1
RECORD_DIRECTORY = "provenance"
RAW_PREFIX = "bids:raw:"  # the BIDS URI of a file in the input directory
CONFIG_FILE_PREFIX = "given:"  # a file outside it: one that the config names, or the bundled template


def get_record_path(task_id: str) -> str:
    return f"{RECORD_DIRECTORY}/{task_id}.json"


@dataclass(frozen=True)
class Record:
    step: str
    name: str
    settings: dict[str, Any]  # with the seed, where the step draws at random
    code: str  # digest of the modules that the step imports
    inputs: dict[str, dict[str, str]]  # role -> path and sha256
    outputs: dict[str, str] = field(default_factory=dict)  # path -> sha256
    versions: dict[str, str] = field(default_factory=dict)
    started: str = ""
    ended: str = ""
    slurm_job: str | None = None

    @property
    def id(self) -> str:
        return f"{self.step}/{self.name}"

    def write(self, root: Path) -> None:
        path = root / get_record_path(self.id)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(_serialize_with_checksum({"format": FORMAT_VERSION, **vars(self)}))

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """Return the record at `path`, or None if it is absent or fails its checksum."""
        try:
            text = path.read_bytes().decode()
            fields = json.loads(text)
            del fields["seal"]
        except FileNotFoundError, ValueError, KeyError, TypeError:
            return None
        if _serialize_with_checksum(fields) != text:
            return None
        if fields.pop("format") > FORMAT_VERSION:
            raise InputError(f"{path} was written by a newer boldgraph. Upgrade, or use another directory.")
        return cls(**fields)

    def find_differences(self, expected: Record) -> list[str]:
        """Describe each setting, code digest and input in which this record differs from `expected`."""
        differences = describe_setting_changes(self.settings, expected.settings)
        roles = self.inputs | expected.inputs
        if self.code != expected.code:
            differences.append("the step's code changed")
            roles = {
                role: entry for role, entry in self.inputs.items() if role in expected.inputs
            }  # may be renamed
        for role in roles:
            old, new = self.inputs.get(role), expected.inputs.get(role)
            if old and not new:
                differences.append(f"{old['path']} is no longer an input")
            elif new and not (old and _is_same_input(old, new)):
                differences.append(f"{new['path']} {'changed' if old else 'is a new input'}")
        return differences


def describe_setting_changes(old: Any, new: Any, key: str = "") -> list[str]:
    if old == new:
        return []
    if isinstance(old, dict) and isinstance(new, dict):
        return [
            change
            for name in old | new
            for change in describe_setting_changes(old.get(name), new.get(name), f"{key}.{name}".lstrip("."))
        ]
    detail = f" from {json.dumps(old)} to {json.dumps(new)}"
    return [f"`{key}` changed{detail if len(detail) < 60 else ''}"]


def _is_same_input(old: dict[str, str], new: dict[str, str]) -> bool:
    """A file that the config names may lie anywhere: in the study, or as its copy among the results."""
    is_external = any(entry["path"].startswith(CONFIG_FILE_PREFIX) for entry in (old, new))
    return old["sha256"] == new["sha256"] and (is_external or old["path"] == new["path"])


def _serialize_with_checksum(fields: dict[str, Any]) -> str:
    return json.dumps(fields | {"seal": hash_json(fields)}) + "\n"
