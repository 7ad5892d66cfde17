"""Fit a range of the subsamples or of the permutations."""

from typing import Literal

from boldgraph.dag.inference.analysis import DagAnalysis
from boldgraph.dag.model import DagSettings
from boldgraph.dag.priors import Priors
from boldgraph.io.files import write_arrays
from boldgraph.steps.context import StepSettings, TaskContext
from boldgraph.steps.dag._storage import load_intermediate, load_observations


class Settings(StepSettings):
    seed: int
    draws: Literal["subsamples", "permutations"]
    range: tuple[int, int]  # the first index, and one past the last
    undirected: bool


def run_step(context: TaskContext[Settings]) -> None:
    observations, _ = load_observations(context.inputs)
    fit_arrays, summary = load_intermediate(context.inputs["fit"])
    penalties = (summary["penalties"]["per_group"], summary["penalties"]["shared"])
    settings = DagSettings(summary["score"], summary["solver"], penalties, summary["threshold"])
    priors = Priors(fit_arrays["required"], fit_arrays["forbidden"])
    analysis = DagAnalysis(
        observations,
        settings,
        priors,
        fit_arrays["tested"],
        context.settings.seed,
        context.settings.undirected,
    )
    refit = analysis.fit_subsamples if context.settings.draws == "subsamples" else analysis.fit_permutations
    is_skipped = context.settings.draws == "permutations" and not summary["is_permutable"]
    write_arrays(context.prepare_output("draws"), {} if is_skipped else refit(range(*context.settings.range)))
