"""Infer the scale of a study's connectivity matrices, and convert them to correlations."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from boldgraph.common.formatting import format_count
from boldgraph.config.types import MatrixScale
from boldgraph.errors import InputError
from boldgraph.stats.symmetry import ROUNDING_TOLERANCE

MIN_INFINITE_Z = 2.5  # software clips r = 1 to 0.99 or more before the transform

type _Diagonal = Literal["unit", "empty", "infinite"]


@dataclass(frozen=True)
class MatrixScales:
    """The scans whose matrices hold Fisher's z, and notes on what was inferred."""

    fisher_z: frozenset[str]
    notes: list[str]


def infer_scales(matrices: Mapping[str, np.ndarray], scale: MatrixScale = "auto") -> MatrixScales:
    """Decide which of the study's `matrices`, by scan name, hold Fisher's z and not correlations.

    A unit diagonal means r, and an infinite one z. With a zero or missing diagonal, only a value beyond
    1 in some such matrix shows the scale. An InputError asks for `scale` where the data do not decide.
    """
    edges = {name: matrix[~np.tri(len(matrix), dtype=bool)] for name, matrix in matrices.items()}
    unbounded = [name for name, values in edges.items() if (np.abs(values) > 1 + ROUNDING_TOLERANCE).any()]
    groups: dict[_Diagonal, list[str]] = {"unit": [], "empty": [], "infinite": []}
    for name, matrix in matrices.items():
        groups[_classify_diagonal(matrix)].append(name)
    if scale == "z":
        fisher_z = set(matrices)
    elif scale == "r":
        fisher_z = set(groups["infinite"])
    elif not groups["empty"] or set(unbounded) & set(groups["empty"]):
        fisher_z = {*groups["infinite"], *groups["empty"]}
    else:
        raise InputError(
            f"The scale of the connectivity matrices is ambiguous: {groups['empty'][0]} has a zero or "
            "missing diagonal and no value beyond 1. Set matrices.scale to r for correlations, or to z for "
            "Fisher's z."
        )
    if invalid := [name for name in unbounded if name not in fisher_z]:
        raise InputError(
            f"The connectivity matrix of {invalid[0]} has a value of magnitude "
            f"{np.nanmax(np.abs(edges[invalid[0]])):.3g}, which is no correlation. Correct the file, or set "
            "matrices.scale to z if all matrices hold Fisher's z."
        )
    notes = []
    if fisher_z:
        notes.append(f"Read as Fisher's z: the connectivity of {format_count(len(fisher_z), 'scan')}.")
    if edges and not any((values < 0).any() for values in edges.values()):
        notes.append(
            "No connectivity matrix has a negative value. If they hold absolute values, an estimate is a "
            "change in the strength of a correlation, whatever its sign."
        )
    return MatrixScales(frozenset(fisher_z), notes)


def convert_to_correlations(matrix: np.ndarray, is_fisher_z: bool) -> np.ndarray:
    """Return `matrix` as symmetric correlations. The diagonal is 1, or NaN for a region without edges."""
    correlations = (matrix + matrix.T) / 2
    correlations = np.tanh(correlations) if is_fisher_z else correlations.clip(-1, 1)
    np.fill_diagonal(correlations, np.nan)
    np.fill_diagonal(correlations, np.where(np.isfinite(correlations).any(axis=0), 1, np.nan))
    return correlations


def _classify_diagonal(matrix: np.ndarray) -> _Diagonal:
    smallest = np.fmin.reduce(matrix.diagonal())
    if smallest > MIN_INFINITE_Z:
        return "infinite"
    return "unit" if abs(smallest - 1) < 10 * ROUNDING_TOLERANCE else "empty"
