"""From fMRI scans to group statistics, classification and directed networks."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from boldgraph.classify.estimator import SARNClassifier
    from boldgraph.connectivity.windows import windowed_connectivity
    from boldgraph.dag.estimator import JointDAG
    from boldgraph.preprocess.motion.realign import realign
    from boldgraph.stats.estimator import GroupComparison

__version__ = "0.1.0"
__all__ = ["GroupComparison", "JointDAG", "SARNClassifier", "realign", "windowed_connectivity"]

# Nipype asks a server for its newest version unless these are set before it is imported.
os.environ["NIPYPE_NO_ET"] = os.environ["NO_ET"] = "1"

_MODULES = {
    "GroupComparison": "stats.estimator",
    "JointDAG": "dag.estimator",
    "SARNClassifier": "classify.estimator",
    "realign": "preprocess.motion.realign",
    "windowed_connectivity": "connectivity.windows",
}


def __getattr__(name: str) -> Any:
    """Import a public name on first use, so that `import boldgraph` loads nothing heavy."""
    if name not in _MODULES:
        raise AttributeError(f"module 'boldgraph' has no attribute {name!r}")
    return getattr(import_module(f"boldgraph.{_MODULES[name]}"), name)
