"""Read and write boldgraph's own tables: BIDS TSV with `n/a`, `true` and `false`.

Users' tables, whose format is inferred, are read by `io.tables`.
"""

import csv
from pathlib import Path

import numpy as np
import pandas as pd

from boldgraph.io.formulas import escape_formula, unescape_formula

TEXT_COLUMNS = (
    *("participant_id", "scan", "group", "site", "sex", "reason"),
    *("region", "source", "target", "contrast", "model", "metric"),
)
_POWERS_OF_TEN = np.array([float(f"1e{power}") for power in range(309)])


def write_table(path: Path, table: pd.DataFrame, digits: int = 7) -> None:
    """Write `table` without its index, with floats rounded to `digits` significant digits."""
    is_all_float = table.size and all(dtype.kind == "f" for dtype in set(table.dtypes.tolist()))
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter="\t", lineterminator="\n")
        writer.writerow(map(_format_cell, table.columns.tolist()))
        if is_all_float and not np.isinf(values := table.to_numpy(float)).any():
            for row in _round_significant(values, digits):
                file.write("\t".join(map(repr, row.tolist())).replace("nan", "n/a") + "\n")
        else:
            writer.writerows(
                zip(*(_format_column(column, digits) for _, column in table.items()), strict=True)
            )


def read_table(path: Path) -> pd.DataFrame:
    """Read a table, keeping `TEXT_COLUMNS` as strings so that the id `007` or the group `NA` is intact."""
    table = pd.read_csv(
        path, sep="\t", dtype=dict.fromkeys(TEXT_COLUMNS, str), na_values=["n/a"], keep_default_na=False
    )
    for name in [name for name, dtype in table.dtypes.items() if dtype.kind == "O"]:
        texts = [text for text in table[name].unique() if isinstance(text, str)]
        if replacements := {text: unescape_formula(text) for text in texts if unescape_formula(text) != text}:
            table[name] = table[name].replace(replacements)
    return table.rename(columns=unescape_formula)


def read_numbers(path: Path) -> pd.DataFrame:
    """Read a numeric table, such as series or confounds, as exactly rounded float64."""
    table = pd.read_csv(path, sep="\t", dtype=float, na_values=["n/a"], keep_default_na=False)
    # pandas returns column-major values, and the rounding of sums and matrix products depends on the layout.
    values = np.array(table, order="C")
    return pd.DataFrame(values, columns=list(map(unescape_formula, table.columns)), copy=False)


def _round_significant(values: np.ndarray, digits: int) -> np.ndarray:
    """Round `values` to `digits` significant digits, keeping all digits before the decimal point."""
    exponent = np.floor(np.log10(np.fmax(np.abs(values), 1e-290))).astype(int)
    scale = _POWERS_OF_TEN[np.maximum(digits - 1 - exponent, 0)]
    return np.rint(values * scale) / scale


def _format_column(column: pd.Series, digits: int) -> list[str]:
    if column.dtype.kind == "f":
        float_format = f"%.{digits}g"
        return [
            float_format % value if value == value else "n/a" for value in column.to_numpy(float).tolist()
        ]
    codes, values = pd.factorize(column)
    return np.array([*map(_format_cell, values.tolist()), "n/a"], object)[codes].tolist()


def _format_cell(value: object) -> str:
    return str(value).lower() if isinstance(value, bool | np.bool) else escape_formula(str(value))
