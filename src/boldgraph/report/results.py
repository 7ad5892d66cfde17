"""Load the outputs of upstream steps: a stage's result tables and a scan's metadata."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from boldgraph.io.tsv import read_table


class StageResults:
    """A stage's summary.json and TSV tables, indexed by file stem and read on first access.

    A table that the stage did not write is an empty DataFrame.
    """

    def __init__(self, files: Mapping[str, Path]) -> None:
        self._files = files
        self._tables: dict[str, pd.DataFrame] = {}
        self.summary: dict[str, Any] = json.loads(files["summary.json"].read_bytes())

    def __getitem__(self, name: str) -> pd.DataFrame:
        if name not in self._tables:
            file = self._files.get(f"{name}.tsv")
            self._tables[name] = read_table(file) if file else pd.DataFrame()
        return self._tables[name]


def load_scan_metadata(files: Iterable[Path]) -> dict[str, Any]:
    """Merge the metadata `files` of a scan's denoising and GLM branches, keeping the notes of both."""
    branches = [json.loads(file.read_bytes()) for file in files]
    notes = dict.fromkeys(note for metadata in branches for note in metadata.get("notes", ()))
    return {key: value for metadata in branches for key, value in metadata.items()} | {"notes": list(notes)}
