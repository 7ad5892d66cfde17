"""Read the columns of a table with a row for each scan as factors and continuous variables."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Self

import numpy as np
import pandas as pd
from scipy.linalg import helmert

from boldgraph.common.text import normalize_key, suggest_choice
from boldgraph.errors import InputError
from boldgraph.stats.columns import (
    COLUMN_ALIASES,
    canonicalize_levels,
    check_level_count,
    is_continuous,
    move_reference_first,
    parse_number,
    sort_levels,
)


@dataclass(frozen=True, eq=False)
class Variable:
    """One column. `values` (scans,) holds numbers, or indices into `levels`; NaN is a missing value."""

    name: str
    values: np.ndarray
    levels: tuple[str, ...] = ()  # the reference level first; empty for a continuous variable
    is_within: bool = False  # whether it varies within subjects

    def select_scans(self, scans: np.ndarray) -> Self:
        """Return the variable for the rows `scans`, without the levels that do not occur there."""
        values = self.values[scans]
        if not self.levels:
            return replace(self, values=values)
        is_known = np.isfinite(values)
        present, values[is_known] = np.unique(values[is_known], return_inverse=True)
        return replace(self, values=values, levels=tuple(self.levels[int(index)] for index in present))

    def encode(self) -> np.ndarray:
        """Return (scans, columns) codes: centred values, or contrasts that sum to zero over the levels.

        Two levels are -1/2 and 1/2, so a coefficient is their difference. More levels get Helmert
        contrasts of the same norm: each level against the levels before it.
        """
        is_known = np.isfinite(self.values)
        if not self.levels:
            return (self.values - (self.values[is_known].mean() if is_known.any() else 0))[:, None]
        codes = np.full((len(self.values), len(self.levels) - 1), np.nan)
        codes[is_known] = -helmert(len(self.levels)).T[self.values[is_known].astype(int)] / np.sqrt(2)
        return codes

    def list_column_names(self) -> list[str]:
        """Return a name for each column of `encode`."""
        return [f"{self.name}[{level}]" for level in self.levels[1:]] if self.levels else [self.name]


def encode_interaction(variables: Sequence[Variable], scan_count: int) -> np.ndarray:
    """Return all products of the variables' codes, (scans, columns). No variables give the intercept."""
    return reduce(multiply_columns, (variable.encode() for variable in variables), np.ones((scan_count, 1)))


def multiply_columns(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the row-wise Kronecker product of two matrices."""
    return (left[:, :, None] * right[:, None]).reshape(len(left), left.shape[1] * right.shape[1])


def find_column(table: pd.DataFrame, name: str) -> str | None:
    """Return the column `name`, in any letter case or under one of its aliases, or None."""
    if name in table.columns:
        return name
    columns = {normalize_key(column): column for column in reversed(table.columns)}
    keys = map(normalize_key, COLUMN_ALIASES.get(name, (name,)))
    return next((columns[key] for key in keys if key in columns), None)


def require_column(table: pd.DataFrame, name: str, setting: str) -> str:
    """Return `find_column`'s result, or raise an InputError that names `setting`."""
    if (column := find_column(table, name)) is None:
        raise InputError(
            f"{setting} names {name}, but the participants table has no such column. "
            f"{suggest_choice(name, list(table.columns))}"
        )
    return column


def read_text(column: Iterable[object]) -> list[str]:
    """Return the cells as stripped text; a null is the empty string."""
    return ["" if pd.isna(cell) else str(cell).strip() for cell in column]


def read_variable(name: str, column: pd.Series, reference: str | None = None) -> Variable:
    """Read `column` as a continuous variable if it holds more than two distinct numbers, else as a factor.

    A categorical dtype, a `reference` level or a name such as `ses` or `batch` makes numbers a factor.
    """
    labels = canonicalize_levels(read_text(column))
    is_categorical = isinstance(column.dtype, pd.CategoricalDtype)
    if not is_categorical and reference is None and is_continuous(name, labels):
        return Variable(name, np.array(list(map(parse_number, labels))))
    levels = sort_levels(labels)
    if is_categorical:
        order = {label: index for index, label in enumerate(read_text(column.cat.categories))}
        levels.sort(key=lambda level: order.get(level, len(order)))
    if reference is not None:
        levels = move_reference_first(name, levels, reference)
    indices = {level: index for index, level in enumerate(levels)}
    return Variable(name, np.array([indices.get(label, np.nan) for label in labels], float), tuple(levels))


def read_tested_variable(table: pd.DataFrame, name: str, reference: str | None) -> Variable:
    """Read the formula's variable `name`, and refuse a column of identifiers or free text."""
    variable = read_variable(name, table[require_column(table, name, "design.formula")], reference)
    check_level_count(name, variable.levels)
    return variable
