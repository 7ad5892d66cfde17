"""Estimate the global signal without the group labels, and set the scale of the observations."""

from dataclasses import replace

import numpy as np

from boldgraph.config.types import DagScore, GlobalSignalMode
from boldgraph.dag.inference.analysis import RandomStream
from boldgraph.dag.shared_signal import estimate_shared_signal
from boldgraph.steps.context import StepSettings, TaskContext
from boldgraph.steps.dag._storage import load_observations, save_intermediate

_COMPONENT_COUNTS = {"auto": None, "keep": 0, "remove": 1}
_LARGE_VARIANCE_SHARE = 0.3


class Settings(StepSettings):
    seed: int
    global_signal: GlobalSignalMode | int  # or the number of components
    score: DagScore


def run_step(context: TaskContext[Settings]) -> None:
    observations, summary = load_observations(context.inputs)
    setting = context.settings.global_signal
    rng = RandomStream.SHARED_SIGNAL.create_generator(context.settings.seed)
    component_count = setting if isinstance(setting, int) else _COMPONENT_COUNTS[setting]
    shared = estimate_shared_signal(observations.compute_pooled_moments(), component_count, rng)
    # Least squares infers direction from the regions' variances, so their ratios must be preserved.
    observations = replace(observations, transform=shared.transform).rescale_regions(
        by_region=context.settings.score == "bic"
    )

    eigenvalues = np.linalg.eigvalsh(observations.compute_pooled_moments().correlation[0])
    summary["leading_variance_share"] = leading_share = round(float(eigenvalues[-1] / eigenvalues.sum()), 4)
    summary["shared_signal"] = {
        "setting": setting,
        "components": shared.component_count,
        "variance_share": round(shared.variance_share, 4),
    }
    if leading_share > _LARGE_VARIANCE_SHARE and len(eigenvalues) >= 20:
        summary["notes"].append(
            f"One component holds {leading_share:.0%} of the variance that was fitted. If it is a signal "
            "from outside the regions, it adds false edges; dag.global_signal sets how many are removed."
        )
    save_intermediate(context.prepare_output("shared"), vars(observations.transform), summary)
