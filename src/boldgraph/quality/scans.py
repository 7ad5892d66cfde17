"""The per-scan record of the cohort step, and the checks of its QC metrics."""

from dataclasses import dataclass, field, fields
from typing import Any, Self

import numpy as np
import pandas as pd

from boldgraph.common.formatting import format_sentence

VERDICTS = ("passed", "unverified", "failed")


@dataclass(frozen=True)
class QualityLimits:
    max_mean_fd: float  # mm
    min_degrees_of_freedom: float
    max_missing_regions: float  # a fraction of the study's regions

    @classmethod
    def from_options(cls, quality: dict[str, Any]) -> Self:
        """Read the limits from the `quality` section of the configuration."""
        return cls(**{limit.name: quality[limit.name] for limit in fields(cls)})


@dataclass
class ScanRecord:
    """One scan's data and QC status. The arrays' last axis follows `regions`, with NaN for missing ones.

    `quality.include` can override `failed_checks`, but not `blocking_reason`.
    """

    name: str
    participant: str
    metadata: dict[str, Any] = field(default_factory=dict)
    regions: list[str] = field(default_factory=list)
    series: np.ndarray | None = None  # (kept volumes, regions)
    contrasts: list[str] = field(default_factory=list)
    effects: np.ndarray | None = None  # (2, contrasts, regions): betas and their standard errors
    matrix: np.ndarray | None = None  # (regions, regions): connectivity that is given, on its own scale
    glm_error: str | None = None  # the error message, if the GLM failed

    blocking_reason: str | None = None
    failed_checks: list[str] = field(default_factory=list)
    copy_of: list[str] = field(default_factory=list)  # other subjects' scans with the same data
    overruled: bool = False
    concern: float = 0.0  # the largest ratio of a metric to its limit
    missing_regions: int | None = None

    @property
    def included(self) -> bool:
        return self.blocking_reason is None and (self.overruled or not self.failed_checks)

    @property
    def reason(self) -> str | None:
        return None if self.included else self.blocking_reason or " ".join(self.failed_checks)

    @property
    def region_mask(self) -> np.ndarray:
        """A mask (regions,) of the regions that have data."""
        if self.matrix is not None:
            return np.isfinite(self.matrix).any(axis=0)
        if self.series is not None:
            return np.isfinite(self.series).any(axis=0)
        return np.zeros(len(self.regions), bool) if self.effects is None else np.isfinite(self.effects[0, 0])

    @property
    def rounded_repetition_time(self) -> float | None:
        """In seconds, to 10 ms: one protocol's headers and sidecars may differ by less."""
        seconds = self.metadata.get("repetition_time")
        return None if seconds is None else round(seconds, 2)

    def add_note(self, text: str) -> None:
        self.metadata["notes"] = [*self.metadata.get("notes", ()), text]

    def check_limit(self, value: float, limit: float, failure_message: str) -> None:
        """Update `concern`, and record `failure_message` if `value` exceeds `limit`."""
        self.concern = max(self.concern, value / limit if limit else 2.0 * (value > 0))
        if value > limit:
            self.failed_checks.append(failure_message)


def check_scan(scan: ScanRecord, limits: QualityLimits, reported_motion: str | None = None) -> None:
    """Check motion, degrees of freedom and registration against `limits`, updating `scan` in place.

    `reported_motion`, from the participants table, raises the scan's `concern` but never fails it.
    """
    if (motion := scan.metadata.get("mean_fd")) is not None:
        scan.check_limit(
            motion,
            limits.max_mean_fd,
            f"Too much motion: the mean framewise displacement is {motion:.3g} mm, "
            f"over the limit of {limits.max_mean_fd:g} mm (quality.max_mean_fd).",
        )
    elif limits.max_mean_fd and (reported_fd := pd.to_numeric(reported_motion, errors="coerce")) > 0:
        scan.concern = max(scan.concern, float(reported_fd) / limits.max_mean_fd)

    if (degrees_of_freedom := scan.metadata.get("degrees_of_freedom")) is not None:
        failure_message = (
            f"Too few degrees of freedom: denoising leaves {degrees_of_freedom} in "
            f"{scan.metadata['kept_volumes']} volumes, and {max(limits.min_degrees_of_freedom, 1)} "
            "are needed (quality.min_degrees_of_freedom). A wider denoise.band or a lighter "
            "denoise.strategy leaves more."
        )
        scan.check_limit(limits.min_degrees_of_freedom, degrees_of_freedom, failure_message)
        if degrees_of_freedom < 1:
            scan.blocking_reason = scan.blocking_reason or failure_message

    for image, check in (scan.metadata.get("registration") or {}).items():
        if check["verdict"] == "failed":
            scan.concern = max(scan.concern, 2.0)
            scan.failed_checks.append(append_reason(f"The {image} registration failed.", check.get("reason")))
        elif check["verdict"] == "unverified":
            scan.concern = max(scan.concern, 1.0)


def append_reason(verdict: str, reason: str | None) -> str:
    """Return `verdict`, followed by `reason` as a capitalized sentence if there is one."""
    reason = format_sentence(reason or "")
    return f"{verdict} {reason[:1].upper()}{reason[1:]}".rstrip()


def summarize_registration(metadata: dict[str, Any]) -> tuple[str | None, float | None]:
    """Return the worst verdict and the smallest margin of a scan's registrations."""
    checks = (metadata.get("registration") or {}).values()
    verdict = max((check["verdict"] for check in checks), key=VERDICTS.index, default=None)
    return verdict, min(
        (check["margin"] for check in checks if check.get("margin") is not None), default=None
    )
