"""Atlas preparation: number the regions 1..R, name them by label value, and check the template overlap."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from nibabel.affines import apply_affine

from boldgraph.errors import InputError
from boldgraph.imaging.grid import Grid, transform_points
from boldgraph.preprocess.registration.template import Template

LABEL_TOLERANCE = 0.2  # scaled integers deviate by less; interpolated labels by up to 0.5
BRAIN_DISTANCE_TOLERANCE = 2.0  # u outside the template's brain that still count as overlap
MIN_BRAIN_OVERLAP = 0.9


def convert_to_labels(values: np.ndarray) -> np.ndarray:
    """Convert `values` to integer labels. Non-positive and non-finite values become background (0)."""
    if values.dtype.kind == "f":
        values = np.where(np.isfinite(values) & (values > 0), values, 0)
        if (rounding_errors := abs(values - np.rint(values))).max() > LABEL_TOLERANCE:
            raise InputError(
                f"it holds values such as {values.flat[rounding_errors.argmax()]:.6g}, which are not labels. "
                "Give a label image, and resample labels only by nearest neighbour."
            )
        values = np.rint(values).astype(np.int64)
    labels = np.maximum(values, 0)
    if not labels.any():
        raise InputError("it has no regions. Give an image of whole, positive labels.")
    return labels


def number_regions(
    labels: np.ndarray, affine: np.ndarray, names: Mapping[int, str] | None
) -> tuple[np.ndarray, pd.DataFrame]:
    """Return the image renumbered 1..R in order of label value, and a table with a row for each region.

    The columns are region, label, the centroid x, y, z (mm) and voxels. A name without voxels gets no row.
    """
    voxels = np.nonzero(labels.T)[::-1]  # in storage order, which is fastest
    values, sizes = np.unique(labels[voxels], return_counts=True)
    region_indices = np.searchsorted(values, labels[voxels])
    unnamed = [value for value in values.tolist() if names is not None and value not in names]
    if 2 * len(unnamed) > len(values):
        raise InputError(
            f"its table names only {len(values) - len(unnamed)} of its {len(values)} labels, and not "
            f"{unnamed[0]}, for one. Set atlas.labels to the table that belongs to this image."
        )
    image = np.zeros_like(labels, np.int16)
    image[voxels] = region_indices + 1
    centroids = apply_affine(
        affine, np.transpose([np.bincount(region_indices, index) / sizes for index in voxels])
    )
    regions = [(names or {}).get(value, f"label {value}") for value in values.tolist()]
    table = {"region": regions, "label": values, **dict(zip("xyz", centroids.T.round(3), strict=True))}
    return image, pd.DataFrame(table | {"voxels": sizes})


def check_overlap(labels: np.ndarray, affine: np.ndarray, template: Template) -> None:
    """Raise InputError for an atlas of another space or species. It may extend beyond a cropped template."""
    brain_length = (np.ptp(np.argwhere(template.mask.data), axis=0) * template.mask.grid.spacing).max()
    field_of_view = Grid(labels.shape, affine).extent.max()
    if field_of_view < brain_length / 4:
        raise InputError(
            f"it spans {field_of_view:.0f} mm, but the template's brain is {brain_length:.0f} mm long. "
            "Set species, and template.image to the atlas's own template."
        )
    points = transform_points(affine, np.array(np.nonzero(labels.T)[::-1], np.float32))
    in_view = template.mask.grid.contains_indices(transform_points(template.mask.grid.inverse, points))
    overlap_count = (
        template.distance.sample_points(points[:, in_view]) < BRAIN_DISTANCE_TOLERANCE * template.unit
    ).sum()
    if overlap_count < max(MIN_BRAIN_OVERLAP * in_view.sum(), len(in_view) / 2):
        raise InputError(
            f"only {overlap_count / len(in_view):.0%} of it lies on the template's brain, so the two are "
            "not in one space. Set template.image to the atlas's own template, and check species."
        )
