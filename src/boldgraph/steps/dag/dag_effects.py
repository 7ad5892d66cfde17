"""Test the pooled graph's weights under every term of the study design."""

from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd

from boldgraph.cohort import BetaCohort, SeriesCohort
from boldgraph.common.formatting import format_list
from boldgraph.dag.inference.effects import (
    POOLED_FDR_COLUMN,
    InteractionFeature,
    WeightFeature,
    add_covariates,
    estimate_edge_effects,
)
from boldgraph.dag.observations import CovarianceTransform
from boldgraph.io.tsv import read_table, write_table
from boldgraph.stats.design import StudyDesign
from boldgraph.stats.hypothesis import TermStatus
from boldgraph.steps.context import StepSettings, TaskContext
from boldgraph.steps.dag._design import encode_covariates, get_scan_betas, list_scan_series
from boldgraph.steps.dag._storage import load_intermediate, save_intermediate
from boldgraph.steps.design import load_design

_TEST_COLUMNS = ("estimate", "ci_low", "ci_high", "p_value", "p_fwer", POOLED_FDR_COLUMN)


class Settings(StepSettings):
    seed: int
    rows: Literal["betas", "contrasts", "series"]
    covariates: list[str]
    resamples: int


def run_step(context: TaskContext[Settings]) -> None:
    fit_arrays, summary = load_intermediate(context.inputs["fit"])
    graph, transform = (
        fit_arrays["tested"],
        CovarianceTransform(**load_intermediate(context.inputs["shared"])[0]),
    )
    scans, design = load_design(context)
    design = add_covariates(
        design, encode_covariates(read_table(context.inputs["labels"]), scans, context.settings.covariates)
    )
    feature: WeightFeature | InteractionFeature
    if context.settings.rows == "series":
        series = list_scan_series(SeriesCohort.load(context.inputs["cohort"]))
        feature = WeightFeature.from_series(series, graph, transform)
    else:
        design, notes = _drop_pooled_terms(design, scans)
        summary["notes"] += notes
        betas = get_scan_betas(BetaCohort.load(context.inputs["cohort"]), scans)
        feature = InteractionFeature.from_betas(betas, graph, transform, design)
    effects = estimate_edge_effects(feature, design, context.settings.resamples, context.settings.seed)

    regions = np.array(summary["regions"], object)
    names = {column: regions[effects[column].to_numpy(int)] for column in ("source", "target")}
    write_table(context.prepare_output("effects"), effects.assign(**names).drop(columns=POOLED_FDR_COLUMN))
    term = design.get_term(summary["term"])
    tests = effects[(effects["term"] == term.name) & (effects["kind"] == "main")]
    summary["adjusted_for"] = list(term.covariates)
    summary["resamples"] = context.settings.resamples if term.status is TermStatus.TESTABLE else 0
    arrays = {column: tests[column].to_numpy(float) for column in _TEST_COLUMNS}
    save_intermediate(context.prepare_output("tests"), arrays, summary)


def _drop_pooled_terms(design: StudyDesign, scans: pd.DataFrame) -> tuple[StudyDesign, list[str]]:
    """Remove the terms that vary between the scans over which a participant's betas are averaged."""
    is_pooled = design.values.groupby(scans["participant_id"].to_numpy()).nunique().max() > 1
    dropped = [term for term in design.terms if is_pooled[list(term.within)].any()]
    note = (
        f"Betas are averaged over a subject's scans, so the edges were not tested for "
        f"{format_list(term.name for term in dropped)}. With dag.rows: series, they are."
    )
    terms = tuple(term for term in design.terms if term not in dropped)
    return replace(design, terms=terms), [note] if dropped else []
