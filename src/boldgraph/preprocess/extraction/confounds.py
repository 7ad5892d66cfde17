"""A run's confounds table, with fMRIPrep's column names."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from boldgraph.errors import ScanError
from boldgraph.preprocess.regression.strategies import (
    MOTION_COLUMNS,
    compute_framewise_displacement,
    get_available_columns,
)

DISPLACEMENT_COLUMN = "framewise_displacement"
NON_STEADY_PREFIX = "non_steady_state_outlier"


def validate_confounds(confounds: pd.DataFrame | None, volume_count: int) -> pd.DataFrame:
    """Check that `confounds` has `volume_count` rows and return it; None gives a table without columns."""
    if confounds is None:
        return pd.DataFrame(index=range(volume_count))
    if len(confounds) != volume_count:
        raise ScanError(
            f"The confounds have {len(confounds)} rows, but the series has {volume_count} volumes. "
            "Give the confounds of this run, cut to the same volumes."
        )
    return confounds


def rescale_lengths(table: pd.DataFrame, scale: float) -> pd.DataFrame:
    """Multiply the translations and framewise displacement by `scale`, the correction of the image header."""
    length_columns = [name for name in (*MOTION_COLUMNS[:3], DISPLACEMENT_COLUMN) if name in table]
    return table.assign(**{name: table[name] * scale for name in length_columns})


def count_flagged_non_steady(table: pd.DataFrame) -> int | None:
    """Return the number of leading volumes that `table` flags as non-steady, or None if it has no flags."""
    flags = table.filter(like=NON_STEADY_PREFIX)
    return int(np.argmin(flags.to_numpy().any(1))) if flags.size else None


def merge_confounds(
    supplied: pd.DataFrame, measured: Mapping[str, np.ndarray], non_steady: int, head_radius: float
) -> pd.DataFrame:
    """Return the `supplied` columns, followed by the `measured` columns that it lacks.

    Framewise displacement is always recomputed with `head_radius` (mm), because another tool may have used a
    human radius for a rodent.
    """
    columns = {
        name: supplied[name].to_numpy()
        for name in get_available_columns(supplied, list(supplied))
        if not name.startswith(NON_STEADY_PREFIX)
    }
    if get_available_columns(supplied, MOTION_COLUMNS) == MOTION_COLUMNS:
        columns[DISPLACEMENT_COLUMN] = compute_framewise_displacement(
            supplied[MOTION_COLUMNS].to_numpy(float), head_radius
        )
        columns[DISPLACEMENT_COLUMN][0] = np.nan
    has_components = any(name.startswith("a_comp_cor") for name in supplied)
    for name, values in measured.items():
        if not (has_components and name.startswith("a_comp_cor")):
            columns.setdefault(name, values)
    columns |= {
        f"{NON_STEADY_PREFIX}{t:02d}": (np.arange(len(supplied)) == t).astype(int) for t in range(non_steady)
    }
    return pd.DataFrame(columns)


def summarise_confounds(table: pd.DataFrame, non_steady: int) -> dict[str, float | None]:
    """Return mean and maximum FD and mean DVARS over the steady volumes; None where a column is missing."""
    steady_rows = table.reindex(columns=[DISPLACEMENT_COLUMN, "dvars"]).iloc[non_steady + 1 :]
    statistics = {
        "mean_fd": steady_rows[DISPLACEMENT_COLUMN].mean(),
        "max_fd": steady_rows[DISPLACEMENT_COLUMN].max(),
        "mean_dvars": steady_rows["dvars"].mean(),
    }
    return {
        name: round(float(value), 5) if np.isfinite(value) else None for name, value in statistics.items()
    }
