"""Choose the penalties, known directions and tested edges that all refits share, and fit the groups."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd

from boldgraph.cohort import SeriesCohort
from boldgraph.common.formatting import format_list
from boldgraph.config.types import DagScore, DagSolver, PenaltySelection
from boldgraph.dag.inference.analysis import DagAnalysis, RandomStream, fit_pooled_graph
from boldgraph.dag.model import DagSettings
from boldgraph.dag.observations import Observations, standardise_runs
from boldgraph.dag.penalties import cross_validate_penalties
from boldgraph.dag.priors import PRIOR_KINDS, Priors
from boldgraph.dag.scores.bic import MAX_PARENTS, has_reached_parent_limit
from boldgraph.dag.skew import orient_edges_by_skew
from boldgraph.errors import InputError
from boldgraph.io.tsv import write_table
from boldgraph.steps.context import StepSettings, TaskContext
from boldgraph.steps.dag._design import list_scan_series
from boldgraph.steps.dag._storage import load_observations, save_intermediate
from boldgraph.steps.design import load_design
from boldgraph.study.readers.priors import read_prior_edges


class Settings(StepSettings):
    seed: int
    score: DagScore
    solver: DagSolver
    threshold: float | None
    penalties: PenaltySelection | tuple[float, float]
    undirected: bool | Literal["tested"]
    blind: bool  # cross-validate the penalties on permuted labels


def run_step(context: TaskContext[Settings]) -> None:
    observations, summary = load_observations(context.inputs)
    seed = context.settings.seed
    priors, summary["priors"], notes = _load_priors(
        context, summary["regions"], summary.pop("dropped_regions")
    )
    summary["notes"] += notes
    settings, chosen_by = _select_fit_settings(context, observations, priors)
    pooled_edges = fit_pooled_graph(observations, settings, priors, seed)

    by_prior, by_skew = priors.known_directions, np.zeros_like(pooled_edges)
    if "series" in context.inputs and observations.transform:
        by_skew = orient_edges_by_skew(
            (series @ observations.transform.filter for series in _iterate_subject_series(context)),
            pooled_edges,
            priors,
        )
    if by_skew.any():
        priors = replace(priors, forbidden=priors.forbidden | by_skew.T)
        pooled_edges = fit_pooled_graph(observations, settings, priors, seed)

    observed = DagAnalysis(
        observations, settings, priors, pooled_edges, seed, bool(context.settings.undirected)
    ).fit_observed()
    if settings.score == "bic" and has_reached_parent_limit(observed["weights"]):
        summary["notes"].append(
            f"A region reached the limit of {MAX_PARENTS} parents, so edges may be missing."
        )
    summary |= {
        "score": settings.score,
        "solver": settings.solver,
        "penalties": {
            "per_group": settings.effective_penalties[0],
            "shared": settings.effective_penalties[1],
            "chosen_by": chosen_by,
        },
        "threshold": settings.effective_threshold,
        "skew_directions": int((by_skew & observed["weights"].any(axis=0)).sum()),
        "undirected": {False: "none", True: "described", "tested": "tested"}[context.settings.undirected],
    }
    common_arrays = {"tested": pooled_edges, "by_prior": by_prior, "by_skew": by_skew} | vars(priors)
    save_intermediate(context.prepare_output("fit"), observed | common_arrays, summary)


def _iterate_subject_series(context: TaskContext[Settings]) -> Iterator[np.ndarray]:
    """Yield all scans of each subject of the design as one standardised series."""
    series, design = list_scan_series(SeriesCohort.load(context.inputs["series"])), load_design(context)[1]
    for subject in dict.fromkeys(design.subjects[design.is_included]):
        scans = np.flatnonzero(design.is_included & (design.subjects == subject))
        yield standardise_runs([series[scan] for scan in scans])


def _load_priors(
    context: TaskContext[Settings], regions: list[str], dropped_regions: list[str]
) -> tuple[Priors, dict[str, int], list[str]]:
    """Return the priors between `regions`, their count by kind, and a note on any for `dropped_regions`."""
    edges = (
        read_prior_edges(context.inputs["priors"], regions + dropped_regions)
        if "priors" in context.inputs
        else []
    )
    valid_edges = [
        edge for edge in edges if edge[0] not in dropped_regions and edge[1] not in dropped_regions
    ]
    kinds = [kind for _, _, kind in valid_edges]
    ignored_regions = [name for name in dropped_regions if any(name in edge[:2] for edge in edges)]
    names = format_list(ignored_regions)
    note = f"Priors were left out for regions that have too little data to be analysed: {names}."
    return (
        Priors.from_rows(valid_edges, regions),
        {kind: kinds.count(kind) for kind in PRIOR_KINDS},
        [note] if ignored_regions else [],
    )


def _select_fit_settings(
    context: TaskContext[Settings], observations: Observations, priors: Priors
) -> tuple[DagSettings, str]:
    """Return the settings of every fit, and the source of their penalties: default, user or cv."""
    penalties = context.settings.penalties
    settings = DagSettings(context.settings.score, context.settings.solver, None, context.settings.threshold)
    if penalties == "fixed":
        return settings, "default"
    if penalties != "cv":
        return replace(settings, penalties=penalties), "user"
    rng = RandomStream.PENALTIES.create_generator(context.settings.seed)
    # Penalties tuned on the observed labels would bias the permutation test.
    labels = observations.permute_labels(rng) if context.settings.blind else observations.labels
    try:
        grid_result = cross_validate_penalties(observations, labels, settings, priors, rng)
    except ValueError as error:
        raise InputError(f"{error} Set dag.penalties: fixed.") from error
    write_table(context.prepare_output("penalties"), pd.DataFrame(grid_result.to_columns()))
    return replace(settings, penalties=grid_result.best_penalties), "cv"
