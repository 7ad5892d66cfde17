"""The intermediate files of the joint DAG's steps: arrays, with the partial summary as JSON."""

import json
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from boldgraph.dag.observations import CovarianceTransform, Observations
from boldgraph.dag.resampling import ResamplingScheme
from boldgraph.dag.voxel_screen import VoxelScreen
from boldgraph.io.files import read_arrays, write_arrays


def save_intermediate(path: Path, arrays: dict[str, Any], summary: dict[str, Any]) -> None:
    write_arrays(path, arrays | {"summary": json.dumps(summary)})


def load_intermediate(path: Path) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    arrays = read_arrays(path)
    return arrays, json.loads(arrays.pop("summary").item())


def save_observations(path: Path, observations: Observations, summary: dict[str, Any]) -> None:
    arrays = {name: getattr(observations, name) for name in ("values", "labels", "rows_per_subject")}
    arrays |= vars(observations.scheme)
    if observations.screen:
        arrays |= {
            "voxels": observations.screen.voxels,
            "starts": observations.screen.starts,
            "p": observations.screen.p,
        }
    save_intermediate(path, arrays, summary)


def load_observations(inputs: dict[str, Path]) -> tuple[Observations, dict[str, Any]]:
    """Load the observations and summary, with the shared-signal transform if `inputs` has `shared`."""
    arrays, summary = load_intermediate(inputs["rows"])
    screen = (
        VoxelScreen(arrays["voxels"], arrays["starts"], float(arrays["p"])) if "voxels" in arrays else None
    )
    scheme = ResamplingScheme(*(arrays[field.name] for field in fields(ResamplingScheme)))
    observations = Observations(
        arrays["values"], arrays["labels"], scheme, float(arrays["rows_per_subject"]), None, screen
    )
    if "shared" in inputs:
        arrays, summary = load_intermediate(inputs["shared"])
        observations = replace(observations, transform=CovarianceTransform(**arrays))
    return observations, summary
