"""Validate the series or matrices that are given to `GroupComparison`, and name their regions."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from boldgraph.common.formatting import format_list
from boldgraph.common.limits import MAX_REGIONS
from boldgraph.errors import InputError
from boldgraph.stats.edge_measures import MIN_WINDOW_LENGTH
from boldgraph.stats.symmetry import ROUNDING_TOLERANCE, is_symmetric


def read_scans(scans: Any, row_count: int) -> tuple[list[list[np.ndarray]], list[str]]:
    """Return the runs of each scan as 2D arrays, and the regions' names.

    A scan is an array, a DataFrame or a list of those. DataFrames are matched by their column names.
    """
    if getattr(scans, "ndim", None) == 2 or not isinstance(scans, Sequence | np.ndarray | pd.Series):
        raise InputError(
            "series must be a list with a (time, regions) array or a connectivity matrix for each scan, "
            f"but it is one {type(scans).__name__}."
        )
    if len(scans) != row_count:
        raise InputError(f"series has {len(scans)} scans, but participants has {row_count} rows.")
    nested = [list(scan) if _is_run_list(scan) else [scan] for scan in scans]
    columns = next((run.columns for runs in nested for run in runs if isinstance(run, pd.DataFrame)), None)
    names = None if columns is None else [str(column) for column in columns]
    if names and len(set(names)) < len(names):
        raise InputError(f"Regions share a name: {format_list(n for n in set(names) if names.count(n) > 1)}.")
    arrays = [[_read_run(run, names, index) for run in runs] for index, runs in enumerate(nested)]
    region_count = len(names) if names else arrays[0][0].shape[1]
    for index, runs in enumerate(arrays):
        if shapes := [run.shape for run in runs if run.shape[1] != region_count]:
            raise InputError(
                f"series[{index}] has shape {shapes[0]}, but other scans have {region_count} regions. "
                "Give each as (time, regions), with the same regions."
            )
    if not 2 <= region_count <= MAX_REGIONS:
        raise InputError(f"The scans have {region_count} regions; between 2 and {MAX_REGIONS} are supported.")
    return arrays, names or [str(index) for index in range(region_count)]


def check_scan_kind(scans: list[list[np.ndarray]]) -> bool:
    """Return whether `scans` are correlation matrices and not series; refuse invalid ones."""
    is_matrix = [len(runs) == 1 and is_symmetric(runs[0]) for runs in scans]
    if any(is_matrix) and not all(is_matrix):
        raise InputError(
            f"series[{is_matrix.index(True)}] is a symmetric matrix, but series[{is_matrix.index(False)}] is "
            "not. Give time series for all scans, or one symmetric correlation matrix for each."
        )
    for index, runs in enumerate(scans):
        if is_matrix[0]:
            largest = np.fmax.reduce(np.abs(runs[0][~np.eye(len(runs[0]), dtype=bool)]))
            if largest > 1 + ROUNDING_TOLERANCE:
                raise InputError(
                    f"series[{index}] has a connectivity of magnitude {largest:.3g}, but Pearson "
                    "correlations are expected. Convert Fisher's z with numpy.tanh."
                )
        elif any(map(is_symmetric, runs)):
            raise InputError(
                f"series[{index}] holds several matrices. Give each its own row of participants."
            )
        elif (length := min(map(len, runs))) < MIN_WINDOW_LENGTH:
            raise InputError(
                f"series[{index}] has {length} volumes; at least {MIN_WINDOW_LENGTH} are needed."
            )
    return is_matrix[0]


def read_networks(networks: Any, regions: list[str]) -> dict[str, str]:
    """Return each region's network from a mapping by region name, or from a label for each region."""
    if networks is None:
        return {}
    if isinstance(networks, pd.Series) and isinstance(networks.index, pd.RangeIndex):
        networks = list(networks)
    if isinstance(networks, Mapping | pd.Series):
        labels = {str(region): network for region, network in networks.items()}
        if not labels.keys() & set(regions):
            raise InputError(f"networks names none of the regions, which are {format_list(regions, 3)}.")
    elif len(networks) != len(regions):
        raise InputError(f"networks has {len(networks)} labels, but there are {len(regions)} regions.")
    else:
        labels = dict(zip(regions, networks, strict=True))
    return {region: str(network) for region, network in labels.items() if not pd.isna(network)}


def _is_run_list(scan: Any) -> bool:
    return isinstance(scan, list | tuple) and len(scan) > 0 and getattr(scan[0], "ndim", None) == 2


def _read_run(run: Any, names: list[str] | None, index: int) -> np.ndarray:
    order = None
    if names and isinstance(run, pd.DataFrame):
        columns = [str(column) for column in run.columns]
        if sorted(columns) != sorted(names):
            different = format_list(sorted(set(columns) ^ set(names)) or ["a repeated name"], 5)
            raise InputError(
                f"series[{index}] does not have the regions of the other scans: see {different}."
            )
        order = None if columns == names else pd.Index(columns).get_indexer(names)
    try:
        array = np.asarray(run)
        array = array if array.dtype in (np.float32, np.float64) else array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"series[{index}] must hold only numbers: {error}") from None
    if array.ndim != 2:
        raise InputError(f"series[{index}] has shape {array.shape}, but (time, regions) is expected.")
    if order is None:
        return array
    return array[np.ix_(order, order)] if is_symmetric(array) else array[:, order]
