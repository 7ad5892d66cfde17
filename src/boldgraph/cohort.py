"""The included subjects' data, as stored for the group analyses.

Subjects are sorted, in the order of the cohort's labels table. A region that is missing for a subject is NaN
throughout that subject's runs; no other value is NaN. `dropped` lists the regions that are not analysed.
"""

from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, Self
from zipfile import ZipFile, ZipInfo

import numpy as np

_NAME_FIELDS = ("subjects", "regions", "dropped")


@dataclass(frozen=True)
class SeriesCohort:
    """Denoised series: `runs[subject][run]` is (volumes, regions) float32, without censored volumes."""

    subjects: list[str]
    regions: list[str]
    runs: list[list[np.ndarray]]
    dropped: list[str] = field(default_factory=list)
    is_surrogate: bool = False  # the runs only reproduce given connectivity matrices, and are not data

    def save(self, path: Path) -> None:
        all_runs = [run for runs in self.runs for run in runs]
        with path.open("wb") as file:
            np.savez(
                file,
                **_encode_names(self),
                is_surrogate=self.is_surrogate,
                run_counts=np.array([len(runs) for runs in self.runs], dtype=np.int64),
                run_lengths=np.array([len(run) for run in all_runs], dtype=np.int64),
            )
        # Stream the runs into one array, to avoid a concatenated copy in memory.
        header = {
            "descr": "<f4",
            "fortran_order": False,
            "shape": (sum(map(len, all_runs)), len(self.regions)),
        }
        with (
            ZipFile(path, "a") as archive,
            archive.open(ZipInfo("values.npy"), "w", force_zip64=True) as values,
        ):
            np.lib.format.write_array_header_1_0(values, header)
            for run in all_runs:
                values.write(run.astype("<f4", copy=False).tobytes())

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path) as stored:
            run_iterator = iter(np.split(stored["values"], np.cumsum(stored["run_lengths"])))
            runs = [list(islice(run_iterator, count)) for count in stored["run_counts"]]
            return cls(runs=runs, is_surrogate=bool(stored.get("is_surrogate")), **_decode_names(stored))


@dataclass(frozen=True)
class BetaCohort:
    """One contrast value for each subject and region: `betas` is (subjects, regions) float64."""

    subjects: list[str]
    regions: list[str]
    betas: np.ndarray
    dropped: list[str] = field(default_factory=list)

    def save(self, path: Path) -> None:
        with path.open("wb") as file:
            np.savez(file, **_encode_names(self), betas=np.ascontiguousarray(self.betas, dtype=np.float64))

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path) as stored:
            return cls(betas=stored["betas"], **_decode_names(stored))


@dataclass(frozen=True)
class ScanArray:
    """A row for each included scan: betas (scans, regions) or correlations (scans, regions, regions)."""

    regions: list[str]
    values: np.ndarray  # NaN where the scan lacks a region or a connection

    def save(self, path: Path) -> None:
        with path.open("wb") as file:
            np.savez(file, regions=np.array(self.regions, dtype=str), values=self.values)

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path) as stored:
            return cls(stored["regions"].tolist(), stored["values"])


def _encode_names(cohort: SeriesCohort | BetaCohort) -> dict[str, Any]:
    return {key: np.array(getattr(cohort, key), dtype=str) for key in _NAME_FIELDS}


def _decode_names(stored: Any) -> dict[str, list[str]]:
    return {key: stored[key].tolist() for key in _NAME_FIELDS}
