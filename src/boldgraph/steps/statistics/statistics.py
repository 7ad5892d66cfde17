"""Test the study design's terms on connectivity or on regional betas, and write the tables."""

from dataclasses import fields

import pandas as pd

from boldgraph.cohort import ScanArray, SeriesCohort
from boldgraph.errors import InputError
from boldgraph.io.files import write_json
from boldgraph.io.tsv import write_table
from boldgraph.stats.analysis import analyze_study
from boldgraph.stats.design import StudyDesign
from boldgraph.stats.features import MatrixFeature
from boldgraph.stats.scan_features import ScanFeatures, build_scan_features
from boldgraph.stats.significance import ALPHA
from boldgraph.steps.context import StepSettings, TaskContext
from boldgraph.steps.design import load_design
from boldgraph.study.readers.networks import find_networks


class Settings(StepSettings):
    resamples: int
    seed: int
    window_count: int


def run_step(context: TaskContext[Settings]) -> None:
    settings = context.settings
    if "design" not in context.inputs or not context.inputs.keys() & {"series", "matrices", "betas"}:
        raise InputError("No subject remains for the statistics. See group/participants.tsv for the reasons.")
    observations, design = load_design(context)
    measured = _load_activation(context) if "betas" in context.inputs else _load_connectivity(context, design)
    tables = analyze_study(design, measured.features, settings.resamples, settings.seed)
    tables.design.insert(0, "scan", observations["scan"], allow_duplicates=True)
    for table in fields(tables):
        write_table(context.prepare_output(table.name), getattr(tables, table.name))
    summary = {
        "design": design.to_dict(),
        "resamples": settings.resamples,
        "alpha": ALPHA,
        "features": [feature.name for feature in measured.features],
        "notes": measured.notes,
    }
    write_json(context.prepare_output("summary"), summary)


def _load_connectivity(context: TaskContext[Settings], design: StudyDesign) -> ScanFeatures:
    if is_matrix := "matrices" in context.inputs:
        matrices = ScanArray.load(context.inputs["matrices"])
        regions, scans = matrices.regions, [[matrix] for matrix in matrices.values]
    else:
        cohort = SeriesCohort.load(context.inputs["series"])
        regions, scans = cohort.regions, [[run] for runs in cohort.runs for run in runs]
    return build_scan_features(
        design,
        scans,
        regions,
        find_networks(regions, context.inputs.get("network_table"), context.inputs.get("label_table")),
        is_matrix=is_matrix,
        window_count=context.settings.window_count,
    )


def _load_activation(context: TaskContext[Settings]) -> ScanFeatures:
    betas = ScanArray.load(context.inputs["betas"])
    labels = pd.DataFrame({"region": betas.regions})
    return ScanFeatures([MatrixFeature("activation", betas.values, labels)], [])
