"""Pearson correlation in time windows."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from boldgraph.errors import InputError

MIN_WINDOW_LENGTH = 4  # volumes; Fisher's z has no finite variance below it


def make_window_slices(
    volume_count: int, count: int = 4, length: int | None = None, step: int | None = None
) -> list[slice]:
    """Return `count` equal parts, or windows of `length` volumes that start `step` (or `length`) apart.

    Trailing volumes that fill no window are dropped, and nothing is padded.
    """
    if any(value is not None and value < 1 for value in (count, length, step)):
        raise InputError(
            f"Window count, length and step must be at least 1, but got {count=}, {length=}, {step=}."
        )
    if length is None:
        if step is not None:
            raise InputError(f"windows.step={step} requires windows.length: set both, or neither.")
        if volume_count < count * MIN_WINDOW_LENGTH:
            raise InputError(
                f"{volume_count} volumes are too few for {count} windows of at least {MIN_WINDOW_LENGTH}: "
                "lower windows.count."
            )
        length = volume_count // count
        return [slice(index * length, (index + 1) * length) for index in range(count)]
    if not MIN_WINDOW_LENGTH <= length <= volume_count:
        raise InputError(
            f"Windows of {length} volumes do not suit a series of {volume_count}: "
            f"set windows.length between {MIN_WINDOW_LENGTH} and the length of the series."
        )
    return [slice(start, start + length) for start in range(0, volume_count - length + 1, step or length)]


def compute_correlations(series: np.ndarray, windows: Sequence[slice]) -> np.ndarray:
    """Return the Pearson matrices, (windows, regions, regions), of `series`, (time, regions).

    A region that is constant or has a NaN in a window has NaN correlations there.
    """
    matrices = np.empty((len(windows), series.shape[1], series.shape[1]))
    for matrix, window in zip(matrices, windows, strict=True):
        centered = center_series(series[window])
        np.matmul(centered.T, centered, out=matrix)
        del centered  # so that the next window reuses its memory
        scale = 1 / np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), np.nan))
        matrix *= scale
        matrix *= scale[:, None]
        matrix.clip(-1, 1, out=matrix)
    return matrices


def center_series(series: np.ndarray) -> np.ndarray:
    """Subtract each column's mean, in float64.

    The first volume is subtracted first, so a constant column gives exact zeros.
    """
    centered = np.subtract(series, series[0], dtype=np.float64)
    centered -= np.full(len(series), 1 / len(series)) @ centered
    return centered


def windowed_connectivity(
    series: ArrayLike, count: int = 4, length: int | None = None, step: int | None = None
) -> np.ndarray:
    """Compute Pearson correlations in each window: (time, regions) -> (windows, regions, regions).

    The windows are `count` equal parts, or slide if `length` is given; see `make_window_slices`.
    A region that is constant in a window, or has a NaN there, has NaN correlations in it.
    """
    values = np.asarray(series, dtype=np.float64)
    if values.ndim != 2:
        raise InputError(f"series must have shape (time, regions), but has shape {values.shape}.")
    return compute_correlations(values, make_window_slices(len(values), count, length, step))
