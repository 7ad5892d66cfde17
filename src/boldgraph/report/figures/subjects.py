"""Plot the subject-level values of a term's strongest findings, joined within subjects."""

from collections.abc import Iterator
from math import ceil
from textwrap import fill

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from boldgraph.report import palette
from boldgraph.report.figures.drawing import (
    PAGE_WIDTH,
    add_legend,
    create_figure,
    get_marker_style,
    truncate_label,
)
from boldgraph.report.figures.export import CaptionedFigure
from boldgraph.report.figures.scan_values import ScanValues
from boldgraph.report.statistics_results import TermResults

MAX_PANELS = 6
_COLUMN_COUNT = 3


def plot_subject_values(term: TermResults, scans: ScanValues) -> Iterator[CaptionedFigure]:
    candidates = ((each, scans.get_finding_values(each)) for each in term.list_findings(2 * MAX_PANELS))
    findings = [(finding, values) for finding, values in candidates if values is not None][:MAX_PANELS]
    if not findings:
        return
    levels = term.design["levels"]
    # The x axis is a continuous variable, or else a within-subject factor, whose points can be joined.
    x_name, *others = sorted(levels, key=lambda name: (bool(levels[name]), name not in term.design["within"]))
    averages = scans.average_by_subject(term, np.column_stack([values for _, values in findings]))
    variables = averages.index.to_frame(index=False).iloc[:, 1:].set_axis(list(levels), axis="columns")
    points = pd.DataFrame(
        {
            "subject": averages.index.get_level_values(0),
            "x": variables[x_name].cat.codes if levels[x_name] else variables[x_name],
            "series": _label_series(variables[others]) if others else "",
        }
    )
    colors = palette.assign_group_colors(points["series"].sort_values().unique())
    is_paired = x_name in term.design["within"]
    column_count = min(len(findings), _COLUMN_COUNT)
    row_count = ceil(len(findings) / column_count)
    figure = create_figure(
        2.6 * row_count + 0.3 * bool(others), PAGE_WIDTH * max(column_count, 2) / _COLUMN_COUNT
    )
    tables = []
    for index, (finding, _) in enumerate(findings):
        axes = figure.add_subplot(row_count, column_count, index + 1)
        values = averages[index].to_numpy(float)
        _draw_points(axes, points.assign(value=values), levels[x_name], colors, is_paired)
        axes.set_title(fill(truncate_label(finding.label, 60), 32), size=8.5)
        y_label = "Fisher's z" if finding.table == "edges" else "Mean Fisher's z"
        axes.set(
            xlabel=truncate_label(x_name),
            ylabel="Beta" if finding.row["feature"] == "activation" else y_label,
        )
        columns = pd.DataFrame(
            {"finding": finding.label, "participant_id": points["subject"], "value": values}
        )
        tables.append(columns.join(variables, suffixes=("", "_variable")))
    if others:
        add_legend(
            figure, {truncate_label(name, 40): get_marker_style(color) for name, color in colors.items()}
        )
    caption = "Each point is a subject's unadjusted value"
    caption += ", and thin lines join the same subject." if is_paired else "."
    caption += " Bars are means." * bool(levels[x_name])
    caption += " These findings were selected for their size, so their effects are overestimates."
    title = f"{term.title}: the strongest findings, by subject"
    yield CaptionedFigure(f"subjects_{term.number}", title, caption, figure, pd.concat(tables))


def _label_series(variables: pd.DataFrame) -> pd.Categorical:
    """Return each row's combination of `variables`; a continuous one is split at its median."""
    factors = pd.DataFrame(
        {
            name: column
            if column.dtype == "category"
            else pd.Categorical.from_codes((column > column.median()).astype(int), ["low", "high"])
            for name, column in variables.items()
        }
    )
    labels = factors.apply(lambda row: ", ".join(f"{name} = {level}" for name, level in row.items()), axis=1)
    return pd.Categorical(labels, labels[factors.sort_values(list(factors)).index].unique())


def _draw_points(
    axes: Axes, points: pd.DataFrame, x_levels: list[str], colors: dict[str, str], is_paired: bool
) -> None:
    """Draw `points` (subject, x, series, value). `x` indexes `x_levels`, or is continuous without them."""
    width = 0.6 / len(colors) if x_levels else 0
    for index, (series, color) in enumerate(colors.items()):
        rows = points[points["series"] == series].dropna(subset="value").sort_values("x", kind="stable")
        centers = rows["x"] + width * (index - (len(colors) - 1) / 2)
        # A golden-ratio sequence gives each subject one deterministic jitter.
        x = centers + 0.6 * width * ((0.5 + pd.factorize(rows["subject"])[0] * 0.618) % 1 - 0.5)
        if is_paired:
            lines = [line.to_numpy() for _, line in rows.assign(x=x).groupby("subject")[["x", "value"]]]
            line_color = color if len(colors) > 1 else palette.GRAY
            axes.add_collection(LineCollection(lines, colors=line_color, linewidths=0.5, alpha=0.35))
        level_colors = np.array([*palette.assign_group_colors(x_levels).values()])
        point_colors = level_colors[rows["x"]] if x_levels and len(colors) == 1 else color
        axes.scatter(x, rows["value"], 14 if len(points) < 200 else 5, point_colors, alpha=0.6, lw=0)
        if x_levels:
            means = rows["value"].groupby(centers).mean()
            axes.hlines(means, means.index - width / 2, means.index + width / 2, palette.TEXT, lw=1.5)
    if x_levels:
        axes.set_xticks(range(len(x_levels)), [truncate_label(level, 14) for level in x_levels])
        axes.tick_params("x", labelrotation=30 * (len(x_levels) > 3))
        axes.set_xlim(-0.6, len(x_levels) - 0.4)
