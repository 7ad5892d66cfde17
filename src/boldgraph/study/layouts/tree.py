"""A cached index of a study's directories, with parsed BIDS names and the inheritance principle."""

import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from boldgraph.common.diagnostics import Diagnostics
from boldgraph.common.formatting import format_list
from boldgraph.errors import InputError
from boldgraph.io.files import TABLE_FORMATS, read_json, split_name

# In the specification's order. Any other `key-value` in a name is kept too, after these.
ENTITIES = ("sub", "ses", "task", "acq", "ce", "rec", "dir", "run", "echo", "part")
_INDEX_ENTITIES = ("run", "echo")


@dataclass(frozen=True, slots=True)
class BidsFile:
    """A file name, parsed into BIDS entities, suffix and extension."""

    directory: str  # relative to the study root, with forward slashes; empty for the root
    name: str
    stem: str
    extension: str  # lower case, without .gz
    entities: dict[str, str]
    suffix: str  # lower case
    is_dangling: bool = False  # a broken symbolic link


def parse_file_name(name: str, directory: str = "", is_dangling: bool = False) -> BidsFile:
    stem, extension = split_name(name)
    tokens = stem.split("_")
    suffix = "" if "-" in tokens[-1] else tokens.pop().lower()
    entities: dict[str, str] = {}
    for word in tokens:
        key, dash, label = word.partition("-")
        if dash and label and key.isalpha():
            entities[key.lower()] = label
        elif list(entities) == ["sub"]:  # sub-rat_01 is not BIDS, but it is common
            entities["sub"] += f"_{word}"
    return BidsFile(directory, name, stem, extension, entities, suffix, is_dangling)


def is_same_entity_label(key: str, first: str | None, second: str | None) -> bool:
    """Compare two labels of entity `key`, ignoring letter case; `run-01` equals `run-1`."""
    if first == second or first is None or second is None:
        return first == second
    return _normalize_entity_label(key, first) == _normalize_entity_label(key, second)


def get_entity_key(entities: dict[str, str], without: Collection[str] = ()) -> frozenset[tuple[str, str]]:
    """Return a hashable key that is equal for equivalent `entities`, ignoring those in `without`."""
    return frozenset(
        (key, _normalize_entity_label(key, label)) for key, label in entities.items() if key not in without
    )


def _normalize_entity_label(key: str, label: str) -> str:
    return label.lstrip("0") if key in _INDEX_ENTITIES else label.casefold()


class StudyTree:
    """The files under `root`. Each directory is listed once, on first use."""

    def __init__(self, root: Path, diagnostics: Diagnostics) -> None:
        self.root, self.diagnostics = root, diagnostics
        self._listings: dict[str, tuple[list[str], list[BidsFile]]] = {}
        self._by_suffix: dict[tuple[str, str], dict[str | None, list[BidsFile]]] = {}
        self._sidecar_errors: dict[frozenset[tuple[str, str]], str] = {}
        self._errors_by_stem: dict[tuple[str, str], str] = {}
        self._sidecars: dict[tuple[str, str], dict[str, Any]] = {}

    def get_path(self, file: BidsFile) -> Path:
        return Path(f"{self.root}/{file.directory}/{file.name}")

    def list_directories(self, directory: str = "") -> list[str]:
        """Return the subdirectories of `directory`, relative to the root."""
        return self._scan_directory(directory)[0]

    def list_files(self, directory: str = "") -> list[BidsFile]:
        return self._scan_directory(directory)[1]

    def find_subdirectory(self, directory: str, name: str) -> str | None:
        """Return the subdirectory of `directory` whose name in lower case is `name`, or None."""
        return next(
            (path for path in self.list_directories(directory) if path.rpartition("/")[2].lower() == name),
            None,
        )

    def walk_directories(self, directory: str, depth: int) -> Iterator[str]:
        yield directory
        for child in self.list_directories(directory) if depth else ():
            yield from self.walk_directories(child, depth - 1)

    def list_subjects(self) -> list[str]:
        return [
            directory for directory in self.list_directories() if directory[:4].lower() in ("sub-", "sub_")
        ]

    def list_sessions(self, subject: str) -> list[str]:
        """Return the directories that may hold `func`, `anat` and `fmap`: `subject` and its sessions."""
        return [
            subject,
            *(path for path in self.list_directories(subject) if path[len(subject) :][:5].lower() == "/ses-"),
        ]

    def list_subject_files(self, subject: str, datatype: str) -> list[BidsFile]:
        directories = (self.find_subdirectory(session, datatype) for session in self.list_sessions(subject))
        return [file for directory in directories if directory for file in self.list_files(directory)]

    def get_metadata(self, file: BidsFile, suffix: str | None = None) -> dict[str, Any]:
        """Merge the sidecars that apply to `file`; the nearest and most specific takes precedence."""
        merged: dict[str, Any] = {}
        for sidecar in self._find_applicable(file, suffix or file.suffix, (".json",)):
            merged |= self.read_sidecar(sidecar)
        return merged

    def read_sidecar(self, file: BidsFile) -> dict[str, Any]:
        if (key := (file.directory, file.name)) not in self._sidecars:
            self._sidecars[key] = {}
            try:
                self._sidecars[key] = read_json(self.get_path(file))
            except InputError as error:
                self._record_sidecar_error(file, str(error))
        return self._sidecars[key]

    def read_optional_json(self, file: BidsFile) -> dict[str, Any]:
        """Return the content of a file that no scan depends on, or an empty dict if it is invalid."""
        try:
            return read_json(self.get_path(file))
        except InputError:
            return {}

    def list_sidecar_errors(self, file: BidsFile) -> list[str]:
        """Return the errors of the subject's invalid sidecars, among those read, that apply to `file`."""
        key = get_entity_key(file.entities) if self._sidecar_errors else frozenset()
        errors = [message for entities, message in self._sidecar_errors.items() if entities <= key]
        return errors + list(filter(None, [self._errors_by_stem.get((file.directory, file.stem))]))

    def _record_sidecar_error(self, file: BidsFile, message: str) -> None:
        """Record `message` for the scans of the sidecar's subject, or for the study if it has no subject."""
        scan_message = f"its sidecar {message.replace(str(self.get_path(file)), file.name)}"
        if not ("sub" in file.entities and file.directory.lower().startswith("sub-")):
            stems = [other.stem for other in self.list_files(file.directory)]
            if file.directory and stems.count(file.stem) > 1:  # as timeseries/rat1.json beside rat1.csv
                self._errors_by_stem[file.directory, file.stem] = scan_message
            else:
                self.diagnostics.add_problem(message)
            return
        # A field map's entities are not those of the runs that it corrects.
        is_field_map = file.directory.lower().endswith("/fmap")
        names = ("sub", "ses") if is_field_map else ("sub", "ses", "task", "acq", "ce", "dir", "run")
        entities = get_entity_key({key: file.entities[key] for key in names if key in file.entities})
        self._sidecar_errors[entities] = scan_message

    def find_table(self, file: BidsFile, suffix: str) -> Path | None:
        """Return the nearest and most specific table with `suffix` that applies to `file`, or None."""
        if not (tables := self._find_applicable(file, suffix, TABLE_FORMATS)):
            return None
        closest = tables[-1]
        candidates = [
            t for t in tables if t.directory == closest.directory and len(t.entities) == len(closest.entities)
        ]
        if len(candidates) > 1:
            names = format_list(table.name for table in candidates)
            self.diagnostics.add_problem(
                f"{self.root / closest.directory} has {names} for the same scan. Keep one."
            )
        return self.require_file(closest)

    def require_file(self, file: BidsFile) -> Path:
        """Return the path of `file`, and report a problem if it is a broken symbolic link."""
        if file.is_dangling:
            self.diagnostics.add_problem(
                "broken symbolic link. Fetch the content (`datalad get`), or remove the link.",
                self.get_path(file),
            )
        return self.get_path(file)

    def _find_applicable(self, file: BidsFile, suffix: str, extensions: Collection[str]) -> list[BidsFile]:
        """Return the files with `suffix` that `file` inherits from, in rising precedence."""
        parts = file.directory.split("/") if file.directory else []
        subject = file.entities.get("sub", "").casefold()
        applicable_files = []
        for depth in range(len(parts) + 1):
            if candidates := self._index_by_suffix("/".join(parts[:depth]), suffix):
                matches = [
                    other
                    for other in (*candidates.get(None, ()), *candidates.get(subject, ()))
                    if other.extension in extensions
                    and all(
                        is_same_entity_label(key, label, file.entities.get(key))
                        for key, label in other.entities.items()
                    )
                ]
                applicable_files += sorted(
                    matches, key=lambda other: (len(other.entities), other.stem == file.stem)
                )
        return applicable_files

    def _index_by_suffix(self, directory: str, suffix: str) -> dict[str | None, list[BidsFile]]:
        """Index the files with `suffix` by subject, so that a shared directory is searched only once."""
        if (key := (directory, suffix)) not in self._by_suffix:
            index = self._by_suffix.setdefault(key, {})
            for file in self.list_files(directory):
                if file.suffix == suffix:
                    index.setdefault(file.entities.get("sub", "").casefold() or None, []).append(file)
        return self._by_suffix[key]

    def _scan_directory(self, directory: str) -> tuple[list[str], list[BidsFile]]:
        if directory not in self._listings:
            directories, files = self._listings[directory] = ([], [])
            try:
                with os.scandir(f"{self.root}/{directory}") as iterator:
                    entries = sorted(iterator, key=lambda entry: entry.name)
            except PermissionError as error:
                if not directory:
                    raise InputError(f"{self.root}: {error.strerror}. Obtain read permission.") from None
                self.diagnostics.add_problem(
                    f"{error.strerror}. Obtain read permission.", self.root / directory
                )
                entries = []
            for entry in entries:
                if entry.name.startswith((".", "~$")) or entry.name == "lost+found":  # not study data
                    continue
                if entry.is_dir():
                    directories.append(f"{directory}/{entry.name}" if directory else entry.name)
                else:
                    files.append(parse_file_name(entry.name, directory, not entry.is_file()))
        return self._listings[directory]
