"""Read a study-wide table of betas, with a row for each subject and a column for each region."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from boldgraph.common import limits
from boldgraph.common.diagnostics import Diagnostics
from boldgraph.errors import InputError
from boldgraph.io.tables.matrix import NamedMatrix
from boldgraph.study.readers.series import resolve_region_names
from boldgraph.study.readers.subject_table import (
    find_id_columns,
    find_region_columns,
    read_ids,
    read_subject_table,
)


def read_betas(path: Path, ignore: Sequence[str] = ("group",)) -> pd.DataFrame:
    """Return the region columns as float64, indexed by sorted `participant_id`, with NaN where missing.

    `ignore` names the group column first, and then any other columns that are not regions.
    """
    diagnostics = Diagnostics()
    table = read_subject_table(path, diagnostics, ignore[:1])
    row_by_id = read_ids(table, find_id_columns(table)[0], diagnostics)
    diagnostics.raise_problems()
    columns = find_region_columns(table, ignore, diagnostics)
    if not 2 <= len(columns) <= limits.MAX_REGIONS:
        raise InputError(
            f"{path} has {len(columns)} columns of betas; a study has 2 to {limits.MAX_REGIONS:,} regions. "
            "After participant_id and group, give each region a column of numbers."
        )
    values = np.array(table.parse_numbers(columns))
    names = resolve_region_names(path, NamedMatrix(values, [table.header[column] for column in columns]), {})
    names = names or [table.header[column] for column in columns]
    ids = sorted(row_by_id)
    return pd.DataFrame(
        values[[row_by_id[name] for name in ids]], pd.Index(ids, name="participant_id"), names
    )
