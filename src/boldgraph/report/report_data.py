"""The inputs of the study page and the methods text."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from boldgraph.config.types import Entry
from boldgraph.report.results import StageResults
from boldgraph.report.statistics_results import TermResults, list_term_results


@dataclass(frozen=True)
class ReportData:
    entry: Entry
    cohort: StageResults
    classification: StageResults | None
    dag: StageResults | None
    scan_metadata: dict[str, dict[str, Any]]  # by scan name
    records: list[dict[str, Any]]  # the provenance record of every upstream task
    statistics: StageResults | None = None
    skipped_analyses: list[str] = field(default_factory=list)  # sentences that give the reasons

    @property
    def design(self) -> dict[str, Any] | None:
        """`StudyDesign.to_dict()`, or None if the study has no tested term."""
        return self.cohort.summary["design"]

    @cached_property
    def terms(self) -> list[TermResults]:
        return list_term_results(self.statistics) if self.statistics else []

    @cached_property
    def config(self) -> dict[str, Any]:
        """The published configuration, with local paths redacted."""
        return next(record for record in self.records if record["step"] == "describe")["settings"]["config"]

    @cached_property
    def versions(self) -> dict[str, str]:
        """Each package's version; versions that differ between steps are joined by "and"."""
        versions: dict[str, set[str]] = {}
        for record in self.records:
            for package, version in record["versions"].items():
                versions.setdefault(package, set()).add(version)
        return {package: " and ".join(sorted(versions[package])) for package in sorted(versions)}

    @cached_property
    def included_scan_metadata(self) -> list[dict[str, Any]]:
        """The metadata of the included scans or, if none is included, of all scans that did not fail."""
        scans = self.cohort["scans"]
        included = [self.scan_metadata[name] for name in scans.loc[scans["included"].astype(bool), "scan"]]
        return included or [
            metadata for metadata in self.scan_metadata.values() if "excluded" not in metadata
        ]
