"""Tests of covariate balance between groups."""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from boldgraph.stats.significance import ALPHA


def compare_groups(
    name: str, values: pd.Series, groups: pd.Series, group_order: list[str]
) -> dict[str, Any] | None:
    """Summarize the covariate `values` in each group, and test for a difference.

    Numbers get the Kruskal-Wallis test, and categories Pearson's chi-square test (with Yates's correction for
    2 x 2). Return None if `values` is constant, or known in fewer than two groups.
    """
    is_known = values.notna().to_numpy()
    known_values, labels = values.to_numpy()[is_known], groups.to_numpy()[is_known]
    samples = {group: sample for group in group_order if len(sample := known_values[labels == group])}
    levels = sorted({value for sample in samples.values() for value in sample.tolist()})
    if len(samples) < 2 or len(levels) < 2:
        return None
    from scipy import stats  # Deferred: the import is slow, and a study without covariates does not need it.

    if pd.api.types.is_numeric_dtype(values):
        numbers = [sample.astype(float) for sample in samples.values()]
        kind, summaries = "number", list(map(_summarize_sample, numbers))
        test = stats.kruskal(*numbers)
        # With equal mean ranks, H can round to below zero, where SciPy's p-value is NaN.
        p_value = float(test.pvalue) if test.statistic > 0 else 1.0
    else:
        kind = "category"
        summaries = [dict.fromkeys(levels, 0) | Counter(sample) for sample in samples.values()]
        p_value = float(stats.chi2_contingency([list(counts.values()) for counts in summaries]).pvalue)
    return {
        "variable": name,
        "kind": kind,
        "groups": dict(zip(samples, summaries, strict=True)),
        "p_value": p_value,
        "differs": p_value < ALPHA,
    }


def _summarize_sample(sample: np.ndarray) -> dict[str, Any]:
    sd = float(sample.std(ddof=1)) if len(sample) > 1 else None
    return {"n": len(sample), "mean": float(sample.mean()), "sd": sd, "median": float(np.median(sample))}
