"""Read ROI time series, with a row for each time point and a column for each region."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd

from boldgraph.common import limits
from boldgraph.common.formatting import format_list
from boldgraph.common.text import normalize_text
from boldgraph.errors import InputError
from boldgraph.io.files import TABLE_FORMATS, split_name
from boldgraph.io.tables.matrix import NamedMatrix, convert_to_matrix, read_matrix
from boldgraph.io.tables.table import TextTable, read_text_table
from boldgraph.preprocess.extraction.confounds import (
    count_flagged_non_steady,
    merge_confounds,
    validate_confounds,
)
from boldgraph.stats.symmetry import is_symmetric
from boldgraph.study.groups import GROUP_NAMES
from boldgraph.study.ids import ID_NAMES
from boldgraph.study.readers.confounds import read_confounds
from boldgraph.study.readers.labels import read_labels
from boldgraph.study.readers.subject_table import find_id_columns


def read_series(path: Path, labels: Path | None = None, part: str | None = None) -> pd.DataFrame:
    """Return the series in `path` as float64, with NaN where a value is missing.

    The atlas's `labels` table names columns that are headed by label values, or that have no header and are
    sorted by label value. Without it, unnamed columns keep a RangeIndex. `part` selects the variable of a
    .mat file, or one participant's rows in a table of all participants.
    """
    if part is not None and split_name(path.name)[1] in TABLE_FORMATS:
        file_stat = path.stat()
        matrix = convert_to_matrix(_read_stacked_table(path, file_stat.st_size, file_stat.st_ctime_ns)[part])
    else:
        matrix = read_matrix(path, part)
    volume_count, region_count = matrix.values.shape
    if region_count > 2 and is_symmetric(matrix.values):
        raise InputError(
            f"{path} is a symmetric {region_count} by {region_count} matrix, not a time series. "
            "Put connectivity matrices in a directory named connectivity instead of timeseries."
        )
    label_values = [int(name) for name in matrix.names or () if name.isdecimal() and len(name) < 10]
    atlas = read_labels(labels, label_values or None) if labels else {}
    # A header of label values confirms that the columns are regions; a header of 1..n does not.
    if matrix.names is None or label_values == list(range(1, region_count + 1)):
        _validate_orientation(path, matrix.values, len(atlas))
    if not 2 <= region_count <= limits.MAX_REGIONS:
        raise InputError(
            f"{path} has {region_count} columns of numbers in {volume_count} rows; a series has 2 to "
            f"{limits.MAX_REGIONS:,} regions. Give each time point a row and each region a column."
        )
    return pd.DataFrame(matrix.values, columns=resolve_region_names(path, matrix, atlas), copy=False)


def read_signals(
    path: Path,
    confounds_file: Path | None = None,
    head_radius: float = 0.0,
    labels: Path | None = None,
    part: str | None = None,
) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """Return the series with every column named, and its confounds, or None without `confounds_file`.

    Framewise displacement is computed for `head_radius`, in millimetres.
    """
    series = read_series(path, labels, part)
    if isinstance(series.columns, pd.RangeIndex):
        series.columns = [f"region_{index + 1}" for index in series.columns]
    if confounds_file is None:
        return series, None
    confounds = validate_confounds(read_confounds(confounds_file), len(series))
    return series, merge_confounds(confounds, {}, count_flagged_non_steady(confounds) or 0, head_radius)


def resolve_region_names(path: Path, matrix: NamedMatrix, labels: Mapping[int, str]) -> list[str] | None:
    """Return the column names of `matrix` as the atlas's `labels` spell them, or None if it has none."""
    names, column_count = matrix.names, matrix.values.shape[1]
    if names is None:
        if labels and len(labels) != column_count:
            raise InputError(
                f"{path} has {column_count} unnamed columns, but the atlas has {len(labels)} regions. "
                "Add a header of region names or label values."
            )
        return [labels[value] for value in sorted(labels)] or None
    if labels and all(name.isdecimal() and int(name) in labels for name in names):
        names = [labels[int(name)] for name in names]
    elif names == [str(position + 1) for position in range(column_count)]:
        return resolve_region_names(path, NamedMatrix(matrix.values, None), labels)
    elif labels:
        name_by_key = {normalize_text(name): name for name in labels.values()}
        names = [name_by_key.get(normalize_text(name), name) for name in names]
    if duplicates := [name for name, name_count in Counter(names).items() if name_count > 1]:
        raise InputError(
            f"{path} has several columns named {format_list(duplicates)}. Give each region its own name."
        )
    return names


@lru_cache(maxsize=1)  # each participant's task reads the same file
def _read_stacked_table(path: Path, *_version: int) -> dict[str, TextTable]:
    """Split a table of all participants by id. `_version` invalidates the cache when the file changes."""
    table = read_text_table(path, ID_NAMES)
    id_column = find_id_columns(table)[0]
    columns = [
        column
        for column in range(len(table.header))
        if column not in (id_column, table.find_column(GROUP_NAMES))
    ]
    template = replace(table, header=[table.header[column] for column in columns])
    parts: dict[str, TextTable] = {}
    for row, line in zip(table.rows, table.lines, strict=True):
        if row[id_column] not in parts:
            parts[row[id_column]] = replace(template, rows=[], lines=[])
        parts[row[id_column]].rows.append([row[column] for column in columns])
        parts[row[id_column]].lines.append(line)
    return parts


def _validate_orientation(path: Path, values: np.ndarray, atlas_region_count: int) -> None:
    """Raise InputError if the atlas size or the autocorrelation suggests that time is on axis 1."""
    row_count, column_count = values.shape
    if row_count != column_count and atlas_region_count in (row_count, column_count):
        is_transposed = atlas_region_count == row_count
    else:
        row_correlation, column_correlation = compute_lag_correlations(values)
        if column_count > row_count:  # plausible only if the autocorrelation is clearly higher along axis 0
            is_transposed = row_correlation < column_correlation + 0.1
        else:  # the threshold is higher for tables with many more rows than columns
            is_transposed = column_correlation > max(
                0.35, row_correlation + (0.05 if row_count < 4 * column_count else 0.3)
            )
    if is_transposed:
        raise InputError(
            f"{path} may be transposed: it has {row_count} rows and {column_count} columns, "
            "and nothing shows that time runs down the rows. "
            "Save it with a row for each time point and a header of region names."
        )


def compute_lag_correlations(values: np.ndarray) -> tuple[float, float]:
    """Return the lag-1 autocorrelation of `values` along axes 0 and 1, after removing both axes' means."""
    present = ~np.isnan(values)
    centred = np.where(present, values, 0.0)
    for axis in (0, 1):
        mean = centred.sum(axis, keepdims=True) / np.maximum(present.sum(axis, keepdims=True), 1)
        centred = np.where(present, centred - mean, 0.0)
    sum_of_squares = float(np.sum(centred**2)) or 1.0
    row_correlation, column_correlation = (
        np.sum(centred[1:] * centred[:-1]),
        np.sum(centred[:, 1:] * centred[:, :-1]),
    )
    return float(row_correlation) / sum_of_squares, float(column_correlation) / sum_of_squares
