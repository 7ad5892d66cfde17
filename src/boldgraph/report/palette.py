"""Colour-blind-safe colours (the Okabe-Ito palette), shared by pages and figures."""

from collections.abc import Iterable
from itertools import cycle

BLUE = "#0072B2"
VERMILION = "#D55E00"
GREEN = "#009E73"
PURPLE = "#CC79A7"
ORANGE = "#E69F00"
SKY_BLUE = "#56B4E9"

TEXT = "#1c2530"
GRAY = "#737d89"
LIGHT_GRAY = "#c5ccd4"
BACKGROUND = "#f1f3f6"
DIVERGING_COLORMAP = "RdBu_r"  # blue for negative values, red for positive ones


def assign_group_colors(groups: Iterable[str]) -> dict[str, str]:
    """Map each of `groups` to a colour. Pass the control group first, so that it is always blue."""
    return dict(zip(groups, cycle([BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY_BLUE]), strict=False))
