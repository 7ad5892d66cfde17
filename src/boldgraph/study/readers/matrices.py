"""Read one scan's square connectivity matrix, with or without a header and an index column."""

from copy import replace
from pathlib import Path

import numpy as np
import pandas as pd

from boldgraph.common import limits
from boldgraph.common.text import is_missing
from boldgraph.errors import InputError
from boldgraph.io.files import split_name
from boldgraph.io.tables.arrays import ARRAY_FORMATS, read_array
from boldgraph.io.tables.matrix import NamedMatrix, read_numeric_table
from boldgraph.io.tables.table import TextTable, is_number
from boldgraph.stats.symmetry import is_symmetric
from boldgraph.study.readers.labels import read_labels
from boldgraph.study.readers.series import resolve_region_names

MAX_FISHER_Z = 20  # above the z of the largest float64 below 1; it replaces infinity
_INFINITY_NAMES = frozenset({"inf", "+inf", "infinity"})


def read_connectivity(path: Path, labels: Path | None = None, variable: str | None = None) -> pd.DataFrame:
    """Return the symmetric matrix in `path` on its own scale, with region names as columns.

    A region whose connections are all zero or missing is NaN. `labels` is the atlas's label table, and
    `variable` selects one of a .mat file's matrices.
    """
    if split_name(path.name)[1] in ARRAY_FORMATS:
        array, names = read_array(path, variable, allow_infinite=True)
        matrix = NamedMatrix(np.where(array == np.inf, MAX_FISHER_Z, array), names)
    else:
        matrix = _parse_table(read_numeric_table(path))
    row_count, column_count = matrix.values.shape
    if row_count != column_count or not 2 <= row_count <= limits.MAX_REGIONS:
        raise InputError(
            f"{path} has {row_count} rows and {column_count} columns; a connectivity matrix is square, "
            f"with 2 to {limits.MAX_REGIONS:,} regions. Time series belong in the directory timeseries."
        )
    values = _complete_matrix(matrix.values)
    _validate_values(path, values)
    label_values = [int(name) for name in matrix.names or () if name.isdecimal() and len(name) < 10]
    names = resolve_region_names(path, matrix, read_labels(labels, label_values or None) if labels else {})
    return pd.DataFrame(values, columns=names or [f"region_{index + 1}" for index in range(row_count)])


def _parse_table(table: TextTable) -> NamedMatrix:
    """Parse `table` without its index column, whose names order the rows if they are the header's."""
    header, rows, lines = table.header, table.rows, table.lines
    start = int(len(header) == len(rows) + 1 or table.is_text_column(0))
    names, row_names = header[start:], table.get_column(0)
    if start and len(set(names)) == len(rows) and sorted(row_names) == sorted(names):
        order = pd.Index(row_names).get_indexer(names)
        rows, lines = [rows[index] for index in order], [lines[index] for index in order]
    elif start and not any(names) and not any(is_number(name) or is_missing(name) for name in row_names):
        names = row_names
    rows = [[str(MAX_FISHER_Z) if cell.lower() in _INFINITY_NAMES else cell for cell in row] for row in rows]
    values = np.array(replace(table, rows=rows, lines=lines).parse_numbers(range(start, len(header))))
    if any(names) and not all(names):
        raise InputError(f"{table.path}: column {start + names.index('') + 1} has no name. Name it.")
    is_unnamed = not any(names) or names == [str(index) for index in range(len(names))]
    return NamedMatrix(values, None if is_unnamed else names)


def _complete_matrix(values: np.ndarray) -> np.ndarray:
    """Mirror a triangular matrix, and set the regions without any connection to NaN."""
    is_lower = np.tri(len(values), k=-1, dtype=bool)
    has_value = np.nan_to_num(values) != 0
    for is_empty in (is_lower, is_lower.T):
        if not has_value[is_empty].any() and has_value[is_empty.T].any():
            values = np.where(is_empty, values.T, values)
    np.fill_diagonal(has_value, False)
    is_present = has_value.any(axis=0) | has_value.any(axis=1)
    return np.where(np.outer(is_present, is_present), values, np.nan)


def _validate_values(path: Path, values: np.ndarray) -> None:
    edges = np.where(np.eye(len(values), dtype=bool), 0, values)
    if (np.abs(edges) > MAX_FISHER_Z).any():
        raise InputError(
            f"{path} has a value of magnitude {np.nanmax(np.abs(edges)):.3g}, which is neither a correlation "
            "nor Fisher's z. Convert covariances to correlations."
        )
    if not is_symmetric(edges):
        raise InputError(
            f"{path} is not symmetric. Give a matrix of correlations with its rows in the order of its "
            "columns. Time series belong in the directory timeseries."
        )
    diagonal = values.diagonal()[np.isfinite(values.diagonal())]
    is_constant = not diagonal.size or np.ptp(diagonal) < 1e-2
    if not is_constant and diagonal.min() < 8:  # rounding gives r = 1 a z of at least 8, or infinity
        raise InputError(
            f"{path} has a diagonal from {diagonal.min():.3g} to {diagonal.max():.3g}, as covariances do. "
            "Convert them to correlations; if they are correlations, set the diagonal to 1."
        )
