"""Read a numeric matrix from a NumPy or MATLAB file, without unpickling."""

import io
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from boldgraph.common import limits
from boldgraph.common.formatting import format_list
from boldgraph.errors import InputError
from boldgraph.io.files import read_bytes, split_name
from boldgraph.io.tables.sheet import make_size_error

ARRAY_FORMATS = (".npy", ".mat")

# CONN stores its tissue signals and first-level covariates in the same cell array as the regions.
_CONN_COVARIATE = re.compile(r"(Grey Matter|White Matter|CSF|realignment|scrubbing)$|QC_|Effect of ")


def read_array(
    path: Path, variable: str | None = None, *, allow_infinite: bool = False
) -> tuple[np.ndarray, list[str] | None]:
    """Return a (rows, columns) float64 array, and its column names if the file has any.

    `variable` selects one of a .mat file's matrices.
    """
    is_npy = split_name(path.name)[1] == ".npy"
    array, names = (_read_npy(path), None) if is_npy else _read_mat(path, variable)
    if not allow_infinite and np.isinf(array).any():
        row, column = np.argwhere(np.isinf(array))[0] + 1
        raise InputError(f"{path}, row {row}, column {column}: the value is infinite. Use NaN for a gap.")
    return np.array(array, dtype=np.float64, order="C"), names


def _is_numeric_matrix(shape: tuple[int, ...], dtype: np.dtype) -> bool:
    return len(shape) == 2 and min(shape) > 1 and dtype.kind in "fiu"


def _read_npy(path: Path) -> np.ndarray:
    """Validate the shape and dtype in the header before allocating the array."""
    file = io.BytesIO(read_bytes(path))
    try:
        is_version_1 = np.lib.format.read_magic(file) == (1, 0)
        shape, _, dtype = (
            np.lib.format.read_array_header_1_0 if is_version_1 else np.lib.format.read_array_header_2_0
        )(file)
        if not _is_numeric_matrix(shape, dtype):
            raise InputError(
                f"{path} holds an array of shape {shape} and type {dtype}. "
                "Save a plain array of numbers, time points by regions; pickled objects are never loaded."
            )
        if shape[0] * shape[1] > limits.MAX_TABLE_CELLS:
            raise make_size_error(path)
        file.seek(0)
        return np.load(file, allow_pickle=False)
    except InputError:
        raise
    except (ValueError, EOFError) as error:
        raise InputError(f"{path} is truncated or is not a NumPy array ({error}). Save it again.") from None


def _read_mat(path: Path, variable: str | None) -> tuple[np.ndarray, list[str] | None]:
    from scipy.io import matlab

    file = io.BytesIO(read_bytes(path))
    try:
        variable_headers = matlab.whosmat(file)
        if sum(np.prod(shape, dtype=float) for _, shape, _ in variable_headers) > limits.MAX_TABLE_CELLS:
            raise make_size_error(path)
        variables = matlab.loadmat(file)
    except InputError:
        raise
    except NotImplementedError:
        raise InputError(f"{path} is a MATLAB 7.3 file. Save it again with save(..., '-v7').") from None
    except (matlab.MatReadError, ValueError, TypeError, IndexError, OSError, zlib.error) as error:
        raise InputError(f"{path} is truncated or is not a MATLAB file ({error}). Save it again.") from None
    if variable is None and (conn_series := _extract_conn_series(variables)):
        return conn_series
    matrices = dict(
        matrix for name, _, _ in variable_headers for matrix in _iterate_mat_matrices(name, variables[name])
    )
    if not matrices:
        raise InputError(f"{path} holds no matrix of numbers. Save one, time points by regions.")
    matching_names = [
        name for name in matrices if variable is None or variable in (name, name[name.find("{") :])
    ]
    if len(matching_names) != 1:
        descriptions = format_list(
            f"{name} ({len(matrix)} x {matrix.shape[1]})" for name, matrix in matrices.items()
        )
        raise InputError(
            f"{path} holds {descriptions}. Say which is the series with the setting series.variable."
        )
    return matrices[matching_names[0]], None


def _extract_conn_series(variables: dict[str, Any]) -> tuple[np.ndarray, list[str]] | None:
    """Return the regions in the cells `data` and `names` of CONN's ROI file, or None for another file."""
    cells, names = (np.ravel(variables.get(key, [])) for key in ("data", "names"))
    if cells.dtype != object or len(cells) != len(names):
        return None
    columns = {
        name: cell[:, 0]
        for cell, name in zip(cells, ("".join(map(str, np.ravel(name))) for name in names), strict=True)
        if isinstance(cell, np.ndarray) and cell.dtype.kind in "fiu" and cell.shape[1:] == (1,)
        if not _CONN_COVARIATE.match(name)
    }
    if len(columns) < 2 or len(set(map(len, columns.values()))) > 1:
        return None
    return np.column_stack(list(columns.values())), list(columns)


def _iterate_mat_matrices(name: str, value: object) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the matrices in `value`, through cells and structs, named by their MATLAB index expression."""
    if not isinstance(value, np.ndarray):
        return
    if _is_numeric_matrix(value.shape, value.dtype):
        yield name, value
    elif value.dtype.names and value.size == 1:
        for field in value.dtype.names:
            yield from _iterate_mat_matrices(f"{name}.{field}", value[field].item())
    elif value.dtype == object:
        for position, item in enumerate(value.ravel(order="F"), start=1):
            yield from _iterate_mat_matrices(f"{name}{{{position}}}", item)
