"""Compute whole-run and windowed Pearson functional connectivity from one scan's denoised ROI time series."""

import numpy as np
import pandas as pd

from boldgraph.connectivity.windows import compute_correlations, make_window_slices, windowed_connectivity
from boldgraph.errors import InputError
from boldgraph.io.tsv import read_numbers, write_table
from boldgraph.steps.context import StepSettings, TaskContext


class Settings(StepSettings):
    count: int  # the number of equal windows, if `length` is None
    length: int | None = None  # volumes per sliding window
    step: int | None = None  # volumes between the starts of sliding windows


def run_step(context: TaskContext[Settings]) -> None:
    settings = context.settings
    table = read_numbers(context.inputs["denoised"]).dropna(how="all")
    if len(table):  # empty if every volume is censored
        (matrix,) = compute_correlations(table.to_numpy(), [slice(None)])
        write_table(context.prepare_output("matrix"), pd.DataFrame(matrix, columns=table.columns))
    try:
        windows = make_window_slices(len(table), settings.count, settings.length, settings.step)
    except InputError as error:
        # The scan remains valid for the other analyses; classification reports it in its own error.
        context.scan_metadata.setdefault("notes", []).append(f"No windowed connectivity was stored. {error}")
        return
    np.savez(
        context.prepare_output("connectivity"),
        connectivity=windowed_connectivity(table, settings.count, settings.length, settings.step).astype(
            np.float32
        ),
        regions=np.array(table.columns, dtype=str),
        volumes=np.array([table.index[window][[0, -1]] + 1 for window in windows]),
    )
