"""Test and format scalar values from the result tables."""

from math import isnan

from boldgraph.stats.significance import ALPHA


def is_missing(value: object) -> bool:
    return value is None or (isinstance(value, float) and isnan(value))


def format_p_value(p: float) -> str:
    """Format `p` without rounding it across `ALPHA`: 0.0504 is never displayed as 0.050."""
    rounded = f"{p:.2f}" if p >= 0.1 else f"{p:.3f}" if p >= 0.001 else f"{p:.1g}"
    return rounded if (float(rounded) <= ALPHA) == (p <= ALPHA) else f"{p:.7g}"
