"""Check that a label table belongs to its atlas image, by the label values and the regions' hemispheres."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd

from boldgraph.common.formatting import format_list
from boldgraph.errors import InputError

MIN_LATERALISED_COUNT = 10
MIN_HEMISPHERE_AGREEMENT = 0.75

_HEMISPHERE = re.compile(r"(?<![^\W_])(?:(l|lh|left)|r|rh|right)(?![^\W_])", re.IGNORECASE)


def check_label_table(regions: pd.DataFrame, names: Mapping[int, str] | None) -> list[str]:
    """Return notes on the differences between `names` and `regions`, the table from `number_regions`.

    Raise InputError if their label values differ and the names' hemispheres contradict the image.
    """
    if names is None:
        return []
    values = set(regions["label"].tolist())
    unnamed, unused = sorted(values - names.keys()), sorted(names.keys() - values)
    notes = []
    if unnamed:
        notes.append(f"The label table has no name for the values {format_list(unnamed)}.")
    if unused:
        notes.append(
            f"{len(unused)} of the label table's {len(names)} names, such as {names[unused[0]]}, have no "
            "voxel in the atlas image. Check that atlas.labels belongs to this atlas."
        )
    if (agreement := _compute_hemisphere_agreement(regions)) < MIN_HEMISPHERE_AGREEMENT:
        text = f"only {agreement:.0%} of the left and right names lie in matching hemispheres"
        if notes:
            raise InputError(
                f"its label table has {len(names)} names for {len(values)} labels, and {text}. "
                "Set atlas.labels to the table that belongs to this image."
            )
        notes.append(f"In the label table, {text}. Check that atlas.labels belongs to this atlas.")
    return notes


def _compute_hemisphere_agreement(regions: pd.DataFrame) -> float:
    """Return the fraction of lateralised names that the best midline separates; 1 if there are few.

    Every axis and both directions are tried, because rodent headers often mislabel them.
    """
    matches = [_HEMISPHERE.search(name) for name in regions["region"]]
    is_left = np.array([bool(match[1]) for match in matches if match])
    if len(is_left) < MIN_LATERALISED_COUNT:
        return 1.0
    centroids = regions[["x", "y", "z"]].to_numpy()[[match is not None for match in matches]]
    sides = np.column_stack([centroids < np.median(centroids, axis=0), centroids[:, 0] < 0])
    agreements = (sides == is_left[:, None]).mean(axis=0)
    return float(np.maximum(agreements, 1 - agreements).max())
