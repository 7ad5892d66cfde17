"""Layout and drawing helpers shared by all figures."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from boldgraph.report import palette
from boldgraph.stats.significance import ALPHA

PAGE_WIDTH = 9.0  # inches


def create_figure(height: float, width: float = PAGE_WIDTH, constrained: bool = True) -> Figure:
    """Create a figure of `width` by `height` inches.

    Constrained layout is slower than rendering, so figures that position their own axes pass
    `constrained=False`.
    """
    return Figure((width, height), dpi=150, layout="constrained" if constrained else None)


def create_subplots(
    column_count: int, height: float, width: float = PAGE_WIDTH, **subplot_options: Any
) -> tuple[Figure, list[Axes]]:
    """Create a figure with one row of `column_count` axes."""
    figure = create_figure(height, width)
    return figure, list(figure.subplots(1, column_count, squeeze=False, **subplot_options)[0])


def truncate_label(name: object, max_length: int = 30) -> str:
    """Elide the middle of `name` beyond `max_length` characters; its end often names the hemisphere."""
    text = "".join(character if character.isprintable() else " " for character in str(name))
    return text if len(text) <= max_length else f"{text[: max_length - 9]}…{text[-8:]}"


def add_legend(
    figure: Figure, entries: dict[str, dict[str, Any]], location: str = "outside lower center"
) -> None:
    """Add a horizontal legend; `entries` maps each label to its `Line2D` properties."""
    handles = [Line2D([], [], **style) for style in entries.values()]
    # matplotlib hides a label that starts with an underscore.
    labels = [f" {text}" for text in entries]
    figure.legend(handles, labels, loc=location, ncols=min(len(entries), 5), handletextpad=0.3)  # type: ignore[call-overload]


def get_marker_style(color: str, marker: str = "o") -> dict[str, Any]:
    return {"color": color, "marker": marker, "linestyle": "none", "markersize": 6}


def get_p_value_style(p: float) -> dict[str, Any]:
    """Return the text properties of a p-value annotation: bold if `p` ≤ `ALPHA`."""
    weight, color = ("bold", palette.TEXT) if p <= ALPHA else ("normal", palette.GRAY)
    return {"va": "center", "weight": weight, "color": color}


def draw_box_plots(axes: Axes, samples: list[np.ndarray], colors: list[str], vertical: bool = True) -> None:
    """Draw box plots of `samples` at positions 0, 1, ..., with jittered points and 1.5 IQR whiskers."""
    for position, (sample, color) in enumerate(zip(samples, colors, strict=True)):
        sample = sample[np.isfinite(sample)]
        if not sample.size:
            continue
        first_quartile, median, third_quartile = np.percentile(sample, [25, 50, 75])
        inliers = sample[
            np.abs(sample - (first_quartile + third_quartile) / 2)
            <= 2 * (third_quartile - first_quartile) + 1e-12
        ]
        left, right = position - 0.3, position + 0.3
        box_x = [left, right, right, left, left, np.nan, position, position, np.nan, position, position]
        whisker_low, whisker_high = min(inliers.min(), first_quartile), max(inliers.max(), third_quartile)
        box_y = [
            first_quartile,
            first_quartile,
            third_quartile,
            third_quartile,
            first_quartile,
            np.nan,
            whisker_low,
            first_quartile,
            np.nan,
            third_quartile,
            whisker_high,
        ]
        # A golden-ratio sequence gives uniform, deterministic jitter.
        jittered_x = position + 0.4 * ((0.5 + np.arange(sample.size) * 0.618) % 1 - 0.5)
        axis_order = slice(None, None, 1 if vertical else -1)
        marker_size = 3.5 if sample.size < 100 else 2
        axes.plot(*(jittered_x, sample)[axis_order], "o", color=color, alpha=0.45, ms=marker_size, mew=0)
        axes.plot(*(box_x, box_y)[axis_order], color=color, lw=0.9)
        axes.plot(*([left, right], [median, median])[axis_order], color=color, lw=2, solid_capstyle="butt")
