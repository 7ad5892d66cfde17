"""The settings that a study of connectivity matrices cannot use, as they need the order of time points."""

from copy import replace

from boldgraph.common.diagnostics import Diagnostics
from boldgraph.config.models import Config


def restrict_to_static(config: Config, diagnostics: Diagnostics) -> Config:
    """Return `config` with one window and without skew, and report a model that reads time series."""
    if "classification" in config.analyses and "sarn_bfs_paper" in config.classification.models:
        diagnostics.add_problem(
            "classification.models has sarn_bfs_paper, which reads time series, but the input is "
            "connectivity matrices. Use sarn_bfs instead."
        )
    diagnostics.add_note(
        "Connectivity matrices have no time points, so there is no denoising, dynamic connectivity or "
        "orientation of edges by skew."
    )
    return replace(
        config,
        windows=replace(config.windows, count=1, length=None, step=None),
        classification=replace(config.classification, single_windows=False),
        dag=replace(config.dag, skew=False),
    )
