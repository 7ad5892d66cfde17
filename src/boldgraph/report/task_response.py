"""Average the first-level contrasts over subjects, as a check of the GLM."""

import pandas as pd


def compute_task_response(contrasts: pd.DataFrame) -> pd.DataFrame:
    """Return mean beta and t over subjects per contrast and region, by descending t within a contrast."""
    if contrasts.empty:
        return contrasts
    means = contrasts.groupby(["contrast", "region"], sort=False).agg(
        beta=("beta", "mean"), t=("t", "mean"), subjects=("beta", "count")
    )
    by_contrast = means[means["subjects"] > 0].reset_index().groupby("contrast", sort=False)
    return pd.concat(
        rows.sort_values(["t", "beta"], ascending=False, kind="stable") for _, rows in by_contrast
    )
