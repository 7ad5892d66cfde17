"""Read the motion and the censored volumes that come with a series that another tool denoised."""

from pathlib import Path

import numpy as np
import pandas as pd

from boldgraph.errors import ScanError
from boldgraph.io.tables.table import read_text_table
from boldgraph.preprocess.extraction.confounds import merge_confounds
from boldgraph.preprocess.regression.strategies import MOTION_COLUMNS
from boldgraph.study.readers.confounds import read_confounds

# XCP-D's other columns, `exact_*`, select random volumes for matrices of equal scan time.
OUTLIER_COLUMNS = ("framewise_displacement", "censor_between", "denoising")


def attach_motion(
    series: pd.DataFrame, motion_file: Path | None, outliers_file: Path | None, head_radius: float
) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """Return `series` with a NaN row for each flagged volume, interpolated or removed, and its motion.

    The motion table is longer than the series if volumes were removed without flags.
    """
    if outliers_file is not None:
        flags = _read_outlier_flags(outliers_file)
        if len(series) not in (len(flags), (~flags).sum()):
            raise ScanError(
                f"{outliers_file} flags {flags.sum()} of {len(flags)} volumes, but the series has "
                f"{len(series)}. Copy both files again from one XCP-D run."
            )
        kept = series[~flags] if len(series) == len(flags) else series
        series = kept.set_axis(np.flatnonzero(~flags)).reindex(range(len(flags)))
    if motion_file is None:
        return series, None
    motion = read_confounds(motion_file)
    # XCP-D censors by the parameters from which it has filtered respiration.
    filtered = {name: motion[f"{name}_filtered"] for name in MOTION_COLUMNS if f"{name}_filtered" in motion}
    return series, merge_confounds(motion.assign(**filtered), {}, 0, head_radius)


def _read_outlier_flags(path: Path) -> np.ndarray:
    table = read_text_table(path, OUTLIER_COLUMNS)
    columns = [column for name in OUTLIER_COLUMNS if (column := table.find_column([name])) is not None]
    return (np.array(table.parse_numbers(columns)) > 0).any(axis=1)
