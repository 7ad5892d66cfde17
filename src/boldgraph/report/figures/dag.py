"""Plot the DAG stage: graphs, edge differences, graph measures, hubs and the penalty grid."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from boldgraph.common.formatting import format_number
from boldgraph.report import palette
from boldgraph.report.dag_results import DagResults
from boldgraph.report.display_names import MEASURES
from boldgraph.report.figures import graphs
from boldgraph.report.figures.brain import BrainAtlas
from boldgraph.report.figures.drawing import (
    add_legend,
    create_figure,
    create_subplots,
    get_marker_style,
    get_p_value_style,
    truncate_label,
)
from boldgraph.report.figures.export import CaptionedFigure
from boldgraph.report.results import StageResults
from boldgraph.report.values import format_p_value, is_missing
from boldgraph.stats.significance import ALPHA

_MARKERS = "osD^vP"


def plot_figures(results: StageResults, brain: BrainAtlas | None) -> Iterator[CaptionedFigure]:
    dag_results = DagResults(results)
    yield from graphs.plot_figures(dag_results, brain)
    styles = {
        group: get_marker_style(color, _MARKERS[index % len(_MARKERS)])
        for index, (group, color) in enumerate(palette.assign_group_colors(dag_results.groups).items())
    }
    if dag_results.is_tested and len(results["differences"]):
        yield _plot_edge_differences(results["differences"], styles)
    yield _plot_graph_measures(results["measures"], styles)
    yield _plot_hubs(results["hubs"], styles)
    if len(results["penalties"]):
        yield _plot_penalty_grid(results["penalties"])


def _plot_edge_differences(differences: pd.DataFrame, styles: dict[str, dict]) -> CaptionedFigure:
    top = differences.head(int(np.clip((differences["p_corrected"] <= ALPHA).sum(), 10, 25)))
    figure, (axes,) = create_subplots(1, 0.9 + 0.22 * len(top))
    symbols = np.where(top["directed"], "→", "—")
    labels = [
        f"{truncate_label(source, 36)} {symbol} {truncate_label(target, 36)}"
        for source, symbol, target in zip(top.source, symbols, top.target, strict=True)
    ]
    _draw_dot_plot(axes, labels, top[[f"weight_{group}" for group in styles]].to_numpy(float), styles)
    axes.axvline(0, color=palette.GRAY, lw=0.6)
    axes.set_xlabel("Weight")
    for row, p in enumerate(top["p_corrected"]):
        axes.text(
            1.02,
            row,
            f"p = {format_p_value(p)} (FDR)",
            transform=axes.get_yaxis_transform(),
            **get_p_value_style(p),
        )
    add_legend(figure, {truncate_label(group): style for group, style in styles.items()})
    caption = (
        f"The {len(top)} edges with the smallest p-values, of {len(differences):,} tested. P-values are "
        "FDR-corrected; only those in bold are findings. Two samples of one population also differ in "
        "their weights."
    )
    return CaptionedFigure("differences", "Edge weights by group", caption, figure, top)


def _plot_graph_measures(measures: pd.DataFrame, styles: dict[str, dict]) -> CaptionedFigure:
    graph_kinds = list(measures["graph"].unique())
    figure = create_figure(0.4 + 2.0 * len(graph_kinds))
    grid = figure.subplots(len(graph_kinds), len(MEASURES), squeeze=False)
    offsets = dict(zip(styles, np.linspace(-0.16, 0.16, len(styles)), strict=True))
    for (kind, measure), rows in measures.groupby(["graph", "measure"]):
        axes = grid[graph_kinds.index(kind), list(MEASURES).index(measure)]
        for row in rows.itertuples():
            x = row.matched + offsets[row.group]
            axes.plot([x, x], [row.low, row.high], color=styles[row.group]["color"], lw=1.2)
            axes.plot(x, row.value, clip_on=False, **styles[row.group])
        tests = rows.drop_duplicates("matched").sort_values("matched")
        labels = [
            ("matched" if row.matched else "as fitted")
            + ("" if is_missing(row.p_corrected) else f"\np = {format_p_value(row.p_corrected)}")
            for row in tests.itertuples()
        ]
        axes.set_xticks(range(len(labels)), labels)
        for tick, p in zip(axes.get_xticklabels(), tests["p_corrected"], strict=True):
            tick.set_fontweight(get_p_value_style(p)["weight"])
        y_max = 1.15 * rows[["value", "high"]].max(axis=None)
        axes.set(xlim=(-0.5, len(labels) - 0.5), ylim=(0, y_max or 1), title=MEASURES[measure])
        axes.yaxis.set_major_locator(MaxNLocator(4))
    for kind, row in zip(graph_kinds, grid, strict=True):
        row[0].set_ylabel(f"{kind.capitalize()} graph")
    add_legend(figure, {truncate_label(group): style for group, style in styles.items()})
    caption = (
        "Points are the fit on all the data. Lines show how far 95% of the subsamples spread: a sign of "
        "stability, not a confidence interval. “Matched” cuts each graph to the edge count of the sparsest, "
        "because every measure moves with density. P-values are FWER-corrected."
    )
    return CaptionedFigure("measures", "Graph measures", caption, figure, measures)


def _plot_hubs(hubs: pd.DataFrame, styles: dict[str, dict]) -> CaptionedFigure:
    panels = list(hubs.groupby(["graph", "kind"], sort=False))
    figure = create_figure(0.3 + 2.2 * ((len(panels) + 1) // 2))
    plotted_rows = []
    for index, ((graph, kind), rows) in enumerate(panels):
        axes = figure.add_subplot((len(panels) + 1) // 2, 2, index + 1)
        degree, is_hub = (
            rows.pivot(index="region", columns="group", values=name) for name in ("degree", "hub")
        )
        top = degree.max(axis=1).nlargest(8).index
        labels, groups = [truncate_label(region, 34) for region in top], list(styles)
        _draw_dot_plot(
            axes, labels, degree.loc[top, groups].to_numpy(), styles, is_hub.loc[top, groups].to_numpy()
        )
        axes.set_title(f"{kind.capitalize()}-degree" if graph == "directed" else "Degree, undirected graph")
        axes.set_xlim(0, 1.08 * degree.max(axis=None) or 1)
        plotted_rows.append(rows[rows["region"].isin(top)])
    add_legend(figure, {truncate_label(group): style for group, style in styles.items()})
    caption = (
        "The regions of highest degree. A filled marker is a hub: its degree is more than two standard "
        "deviations above its group's mean. Being a hub in one group only is not a finding: the table has "
        "the tests."
    )
    return CaptionedFigure("hubs", "Hubs", caption, figure, pd.concat(plotted_rows))


def _plot_penalty_grid(grid: pd.DataFrame) -> CaptionedFigure:
    loss = grid.pivot(index="shared", columns="per_group", values="loss")
    figure, (axes,) = create_subplots(1, 3.4, 5.2)
    figure.colorbar(axes.imshow(loss, "cividis", origin="lower", aspect="auto"), label="Held-out loss")
    axes.set_xticks(range(loss.shape[1]), map(format_number, loss.columns))
    axes.set_yticks(range(loss.shape[0]), map(format_number, loss.index))
    axes.set(xlabel="Penalty within a group", ylabel="Penalty across groups")
    for row in grid[grid["chosen"]].itertuples():
        position = loss.columns.get_loc(row.per_group), loss.index.get_loc(row.shared)
        axes.plot(*position, "*", ms=15, color="white", mec=palette.TEXT)
    caption = "The loss on held-out subjects; lower is better. The star marks the penalties that were used."
    return CaptionedFigure("penalties", "Penalties by cross-validation", caption, figure, grid)


def _draw_dot_plot(
    axes: Axes,
    labels: list[str],
    values: np.ndarray,
    styles: dict[str, dict],
    filled: np.ndarray | None = None,
) -> None:
    """Draw one row per label and one marker per group; `values` and `filled` are (labels, groups)."""
    positions = np.arange(len(labels))
    filled = np.ones(values.shape, bool) if filled is None else filled
    axes.hlines(positions, values.min(axis=1), values.max(axis=1), color=palette.LIGHT_GRAY, lw=2, zorder=1)
    offsets = np.linspace(-0.16, 0.16, len(styles))  # keeps equal values from overlapping
    for column, is_filled, style, offset in zip(values.T, filled.T, styles.values(), offsets, strict=True):
        axes.plot(column[is_filled], positions[is_filled] + offset, **style)
        axes.plot(column[~is_filled], positions[~is_filled] + offset, mfc="white", **style)
    axes.set_yticks(positions, labels)
    axes.set_ylim(len(labels) - 0.4, -0.6)
