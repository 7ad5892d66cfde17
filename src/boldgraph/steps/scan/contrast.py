"""Average a user's contrast image in each region to obtain region betas."""

from functools import lru_cache
from pathlib import Path

import numpy as np

from boldgraph.config.types import Species
from boldgraph.errors import ScanError
from boldgraph.io.nifti import load_image
from boldgraph.io.tsv import read_table, write_table
from boldgraph.preprocess.extraction.region_means import RegionMeans
from boldgraph.preprocess.task import build_betas_table
from boldgraph.steps.context import StepSettings, TaskContext


class Settings(StepSettings):
    species: Species
    min_coverage: float


def run_step(context: TaskContext[Settings]) -> None:
    image = load_image(context.inputs["image"], context.settings.species)
    regions = read_table(context.inputs["region_table"])["region"].tolist()
    atlas = context.inputs["atlas"]
    compute_means = _load_region_means(
        atlas, atlas.stat().st_ctime_ns, len(regions), image.shape, tuple(image.affine.ravel())
    )
    betas, coverage = compute_means(np.asarray(image.dataobj))
    betas[coverage < context.settings.min_coverage - 1e-9] = np.nan
    if np.isnan(betas).all():
        raise ScanError(
            f"{context.inputs['image'].name} has no data in any region of the atlas. "
            "Give an unthresholded contrast image in the atlas's space."
        )
    write_table(
        context.prepare_output("betas"),
        build_betas_table(regions, ["image"], betas, np.full_like(betas, np.nan)),
    )
    context.scan_metadata["coverage"] = dict(zip(regions, coverage.round(4).tolist(), strict=True))
    context.scan_metadata["missing_regions"] = [regions[index] for index in np.flatnonzero(np.isnan(betas))]
    context.scan_metadata["notes"] = [*context.scan_metadata.get("notes", ()), *image.extra["notes"]]


@lru_cache(maxsize=2)  # a study's images nearly always share one grid
def _load_region_means(
    atlas: Path, _ctime_ns: int, region_count: int, shape: tuple[int, ...], affine: tuple[float, ...]
) -> RegionMeans:
    """Build the averaging weights for one image grid. `_ctime_ns` only invalidates the cache."""
    return RegionMeans.from_atlas(load_image(atlas), region_count, shape, np.reshape(affine, (4, 4)))
