"""Write the study design in the cohort step, and read it in the steps of the analyses."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import pandas as pd

from boldgraph.errors import InputError
from boldgraph.io.files import read_json, write_json
from boldgraph.io.formulas import unescape_formula
from boldgraph.io.tsv import write_table
from boldgraph.quality.scans import ScanRecord
from boldgraph.stats.columns import canonicalize_levels, is_continuous
from boldgraph.stats.design import StudyDesign, build_design
from boldgraph.steps.context import StepSettings, TaskContext
from boldgraph.study.model import Factor

ID_COLUMNS = ("scan", "participant_id")


class DesignSettings(StepSettings):
    """The fields of `study.model.DesignSpecification`."""

    formula: str
    covariates: Literal["auto"] | list[str]
    subject: str
    cluster: str | None
    references: dict[str, str]
    variables: dict[str, dict[str, str]]
    factors: dict[str, Factor]
    group_variable: str | None
    measured: list[str]
    excluded: dict[str, str]
    notes: list[str]


def build_observations(settings: DesignSettings, scans: Sequence[ScanRecord]) -> pd.DataFrame:
    """Return a row of text for each of `scans`: its name, its participant and the design's variables."""
    rows = [
        {"scan": scan.name, "participant_id": scan.participant}
        | settings.variables[scan.name]
        | {name: f"{value:.7g}" for name, value in _measure_scan(scan).items() if name in settings.measured}
        for scan in scans
    ]
    required = [*settings.factors, *([] if settings.covariates == "auto" else settings.covariates)]
    names = [*ID_COLUMNS, *required, *sorted({name for row in rows for name in row})]
    table = pd.DataFrame(rows, columns=list(dict.fromkeys([*names, *filter(None, [settings.cluster])])))
    is_automatic = "repetition_time" in table and "repetition_time" not in required
    if is_automatic and _is_constant_within_sites(table, "repetition_time"):
        table = table.drop(columns="repetition_time")
    return table.astype("str")


def _measure_scan(scan: ScanRecord) -> dict[str, float]:
    values = {
        "motion": scan.metadata.get("mean_fd"),
        "length": None if scan.series is None else len(scan.series),
        "repetition_time": scan.rounded_repetition_time,
    }
    return {name: value for name, value in values.items() if value is not None}


def _is_constant_within_sites(table: pd.DataFrame, name: str) -> bool:
    sites = table["site"].fillna("") if "site" in table else [0] * len(table)
    return bool(table[name].groupby(list(sites)).nunique().max() < 2)


def build_arguments(settings: DesignSettings, observations: pd.DataFrame) -> dict[str, Any]:
    """Return the contents of design.json. If a reference level has no scan, the next one is used."""
    levels = {name: set(canonicalize_levels(observations[name].dropna())) for name in settings.factors}
    for name, values in levels.items():
        if len(values) < 2:
            raise InputError(
                f"The design tests {name}, but the included scans have "
                f"{f'only the value {min(values)}' if values else 'no value of it'}. "
                "Fix the excluded scans, list them in quality.include, or set design.formula without it."
            )
    references = {
        name: next(level for level in settings.factors[name].levels if level in levels[name])
        for name in settings.references
    }
    keys = {"formula", "covariates", "subject", "cluster", "group_variable"}
    return settings.model_dump(include=keys) | {"references": references}


def build_study_design(observations: pd.DataFrame, arguments: Mapping[str, Any]) -> StudyDesign:
    return build_design(
        observations,
        arguments["formula"],
        arguments["covariates"],
        subject=arguments["subject"],
        cluster=arguments["cluster"],
        references=arguments["references"],
    )


def save_design(context: TaskContext[Any], observations: pd.DataFrame, arguments: Mapping[str, Any]) -> None:
    write_table(context.prepare_output("observations"), observations)
    write_json(context.prepare_output("design"), dict(arguments))


def load_design(context: TaskContext[Any]) -> tuple[pd.DataFrame, StudyDesign]:
    """Return the observations and their design, from the input roles `observations` and `design`.

    The table has a row for each included scan, in the order of the flattened `SeriesCohort.runs`.
    Continuous variables are floats; the other columns are text, with NaN where missing.
    """
    arguments = read_json(context.inputs["design"])
    observations = pd.read_csv(
        context.inputs["observations"], sep="\t", dtype=str, na_values=["n/a"], keep_default_na=False
    )
    observations = observations.rename(columns=unescape_formula).map(unescape_formula, na_action="ignore")
    design = build_study_design(observations, arguments)
    labels = {*ID_COLUMNS, arguments["subject"], arguments["cluster"], *arguments["references"]}
    for name in observations.columns.difference(list(filter(None, labels))):
        if is_continuous(name, observations[name].astype(object).fillna("").tolist()):
            observations[name] = pd.to_numeric(observations[name], errors="coerce")
    return observations, design
