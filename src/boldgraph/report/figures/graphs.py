"""Plot each group's graph and the significant edges, on a glass brain and in a circular layout."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import PathPatch
from matplotlib.path import Path

from boldgraph.common.formatting import format_count, format_list
from boldgraph.report import palette
from boldgraph.report.dag_results import MIN_EDGE_FREQUENCY, DagResults, order_regions_on_circle
from boldgraph.report.figures.brain import VIEWS, BrainAtlas, draw_glass_brain
from boldgraph.report.figures.drawing import PAGE_WIDTH, add_legend, create_figure, truncate_label
from boldgraph.report.figures.export import CaptionedFigure

_MAX_LABEL_LENGTH = 24  # characters
_LEGEND_TEXT = (
    "An edge is directed (an arrow) only where the data or a prior decide the direction, and otherwise "
    "undirected. Thicker edges have larger weights, and dashed edges negative ones. Dark dots are hubs, or "
    "the endpoints of the edges that differ. An edge that differs has the colour of the group in which it "
    "is strongest."
)


@dataclass(frozen=True)
class GraphPanel:
    title: str
    edges: pd.DataFrame  # group, source, target, weight, directed
    highlighted: list[str]  # region names, in descending priority

    @property
    def line_scale(self) -> float:
        """The factor on line width and opacity, which decreases with the edge count."""
        return float(np.clip(np.sqrt(80 / max(len(self.edges), 1)), 0.5, 1.4))


def plot_figures(dag_results: DagResults, brain: BrainAtlas | None) -> Iterator[CaptionedFigure]:
    panels = _build_panels(dag_results)
    source_data = pd.concat([panel.edges.assign(panel=panel.title) for panel in panels])
    source_data = source_data[["panel", "group", "source", "target", "weight", "directed"]]
    selection_note = (
        f"Edges found in at least {MIN_EDGE_FREQUENCY:.0%} of the subsamples. "
        if dag_results.is_subsampled
        else ""
    )
    if dag_results.is_tested and dag_results.significant_edges.empty:
        selection_note = f"No edge differs after FDR correction. {selection_note}"
    title = "The graphs and their difference" if len(dag_results.significant_edges) else "Each group's graph"
    colors = palette.assign_group_colors(dag_results.groups)
    weight_scale = float(np.percentile(source_data["weight"].abs(), 90)) if len(source_data) else 1.0
    centroids = (
        brain.get_centroids(dag_results.regions) if brain else np.full((len(dag_results.regions), 3), np.nan)
    )
    missing_regions = [
        region for region, x in zip(dag_results.regions, centroids[:, 0], strict=True) if np.isnan(x)
    ]
    has_centroids = len(missing_regions) < len(dag_results.regions)
    if brain and has_centroids:
        caption = f"{selection_note}Each region is drawn at its centre. {_LEGEND_TEXT}"
        caption += (
            f" Not in the atlas, and so not drawn: {format_list(missing_regions, 5)}."
            if missing_regions
            else ""
        )
        figure = plot_glass_brains(panels, dag_results.regions, brain, colors, weight_scale)
        yield CaptionedFigure("graphs_brain", f"{title}, on the brain", caption, figure, source_data)
    ordered_regions = order_regions_on_circle(dag_results.regions, centroids)
    layout = (
        "The left hemisphere is on the left, front at the top" if has_centroids else "Regions run clockwise"
    )
    figure = plot_circular_graphs(panels, ordered_regions, colors, weight_scale)
    caption = f"{selection_note}{layout}. {_LEGEND_TEXT}"
    yield CaptionedFigure("graphs_circle", f"{title}, as a circle", caption, figure, source_data)


def _build_panels(dag_results: DagResults) -> list[GraphPanel]:
    panels = []
    for group in dag_results.groups:
        edges = dag_results.stable_edges[dag_results.stable_edges["group"] == group]
        title = f"{truncate_label(group)}: {format_count(len(edges), 'edge')}"
        panels.append(GraphPanel(title, edges, dag_results.get_hubs(group)))
    if len(dag_results.significant_edges):
        significant_edges = dag_results.significant_edges
        endpoints = list(dict.fromkeys(significant_edges[["source", "target"]].to_numpy().ravel()))
        title = f"Difference: {format_count(len(significant_edges), 'edge')}"
        panels.append(GraphPanel(title, significant_edges, endpoints))
    return panels


def plot_glass_brains(
    panels: list[GraphPanel],
    regions: list[str],
    brain: BrainAtlas,
    colors: dict[str, str],
    weight_scale: float,
) -> Figure:
    centroids, sizes = brain.get_centroids(regions), brain.get_view_sizes()
    units_per_inch = sizes[:, 0].sum() / PAGE_WIDTH
    sizes /= units_per_inch
    lefts, row_height = np.cumsum(sizes[:, 0]) - sizes[:, 0], sizes[:, 1].max() + 0.25
    figure = create_figure(row_height * len(panels), constrained=False)
    for row, panel in enumerate(panels):
        top = row_height * (len(panels) - row)
        figure.text(0.05, top - 0.2, panel.title, weight="bold", size=10, transform=figure.dpi_scale_trans)
        for view, left, (view_width, view_height) in zip(VIEWS, lefts, sizes, strict=True):
            axes = brain.add_view_axes(
                figure, view, (left, top - (row_height + 0.25 + view_height) / 2, view_width, view_height)
            )
            draw_glass_brain(axes, brain, view)
            positions = dict(zip(regions, centroids[:, [view.x_axis, view.y_axis]], strict=True))
            _draw_graph(axes, panel, positions, colors, weight_scale, units_per_inch, curvature=0)
    return figure


def plot_circular_graphs(
    panels: list[GraphPanel], ordered_regions: list[str], colors: dict[str, str], weight_scale: float
) -> Figure:
    panel_size, row_count = PAGE_WIDTH / 2, ceil(len(panels) / 2)
    label_length = min(max(map(len, ordered_regions)), _MAX_LABEL_LENGTH)
    font_size = 8 if len(ordered_regions) <= 50 and label_length <= 14 else 6
    label_margin = 0.25 + font_size * label_length / 140  # inches, for the region labels
    axis_limit = panel_size / (panel_size - 2 * label_margin)
    figure = create_figure((panel_size + 0.2) * row_count + 0.3, constrained=False)
    angles = np.pi / 2 - 2 * np.pi * (np.arange(len(ordered_regions)) + 0.5) / len(ordered_regions)
    positions = dict(zip(ordered_regions, np.column_stack([np.cos(angles), np.sin(angles)]), strict=True))
    for index, panel in enumerate(panels):
        row, column = divmod(index, 2)
        left = panel_size / 2 if index == len(panels) - 1 and not column else panel_size * column
        bounds = np.array(
            [left, 0.3 + (panel_size + 0.2) * (row_count - 1 - row), panel_size, panel_size]
        ) / np.tile(figure.get_size_inches(), 2)
        axes = figure.add_axes(tuple(bounds), xlim=(-axis_limit, axis_limit), ylim=(-axis_limit, axis_limit))
        axes.set_axis_off()
        axes.text(0, axis_limit + 0.02, panel.title, weight="bold", size=10, ha="center")
        _draw_graph(axes, panel, positions, colors, weight_scale, 2 * axis_limit / panel_size, curvature=0.8)
        _draw_region_labels(
            axes,
            panel,
            ordered_regions,
            angles,
            font_size,
            label_capacity=np.pi * panel_size / axis_limit * 66 / font_size,
        )
    add_legend(
        figure,
        {truncate_label(group): {"color": color, "lw": 2} for group, color in colors.items()},
        "lower center",
    )
    return figure


def _draw_region_labels(
    axes: Axes,
    panel: GraphPanel,
    ordered_regions: list[str],
    angles: np.ndarray,
    font_size: int,
    label_capacity: float,
) -> None:
    """Label all regions if `label_capacity` allows, and otherwise the highlighted ones that fit."""
    spacing = ceil(len(ordered_regions) / label_capacity)
    labeled_indices: list[int] = []
    for region in dict.fromkeys(panel.highlighted + (ordered_regions if spacing == 1 else [])):
        index = ordered_regions.index(region)
        if any(
            min(abs(index - other), len(ordered_regions) - abs(index - other)) < spacing
            for other in labeled_indices
        ):
            continue
        labeled_indices.append(index)
        x, y = 1.04 * np.cos(angles[index]), 1.04 * np.sin(angles[index])
        highlighted = region in panel.highlighted
        axes.text(
            x,
            y,
            truncate_label(region, _MAX_LABEL_LENGTH),
            size=font_size,
            color=palette.TEXT if highlighted else palette.GRAY,
            weight="bold" if highlighted and spacing == 1 else "normal",
            rotation=np.degrees(angles[index]) + (180 if x < 0 else 0),
            rotation_mode="anchor",
            ha="right" if x < 0 else "left",
            va="center",
        )


def _draw_graph(
    axes: Axes,
    panel: GraphPanel,
    positions: dict[str, np.ndarray],
    colors: dict[str, str],
    weight_scale: float,
    units_per_inch: float,
    curvature: float,
) -> None:
    """Draw the edges and nodes of `panel` at `positions`.

    `units_per_inch` converts inches to data units; `curvature` bends long edges towards the origin.
    """
    edges = panel.edges.assign(
        thickness=np.minimum(np.ceil(3 * panel.edges["weight"].abs().astype(float) / weight_scale), 4),
        negative=panel.edges["weight"] < 0,
    )
    # One path per line style reduces file size and rendering time.
    for (group, thickness, negative), style_edges in edges.groupby(["group", "thickness", "negative"]):
        start, end = (
            np.array([positions[name] for name in style_edges[side]]) for side in ("source", "target")
        )
        length = np.linalg.norm(end - start, axis=1, keepdims=True)
        control_point = (start + end) / 2 * (1 - curvature * (0.15 + length / 2.4))
        direction = (end - control_point) / np.linalg.norm(end - control_point, axis=1, keepdims=True).clip(
            1e-9
        )
        is_directed = style_edges["directed"].to_numpy(bool)
        size = units_per_inch * (0.045 + 0.008 * thickness) * np.sqrt(panel.line_scale)
        tip = end - 0.025 * units_per_inch * direction
        base, half_base = tip - size * direction, 0.36 * size * direction[:, ::-1] * [-1, 1]
        curves = np.stack([start, control_point, np.where(is_directed[:, None], base, end)], axis=1)
        style = {"color": colors[group], "alpha": min(1, 0.4 + 0.4 * panel.line_scale)}
        width = (0.1 + 0.35 * thickness) * panel.line_scale
        path = _build_path(curves, Path.CURVE3)
        axes.add_artist(PathPatch(path, fill=False, lw=width, ls="--" if negative else "-", **style))
        arrowheads = np.stack([tip, base + half_base, base - half_base], axis=1)[is_directed]
        axes.add_artist(PathPatch(_build_path(arrowheads, Path.LINETO), lw=0, **style))
    size = 3 if len(positions) < 200 else 1.5
    axes.plot(*np.array(list(positions.values())).T, "o", ms=size, color=palette.GRAY, mew=0, alpha=0.7)
    highlighted = np.array([positions[region] for region in panel.highlighted]).reshape(-1, 2)
    axes.plot(*highlighted.T, "o", ms=5, color=palette.TEXT, mec="white", mew=0.5)


def _build_path(segments: np.ndarray, code: np.uint8) -> Path:
    """Join `segments` of shape (count, 3, 2) into one path, dropping those with NaN coordinates."""
    segments = segments[np.isfinite(segments).all(axis=(1, 2))]
    return Path(segments.reshape(-1, 2), np.tile([Path.MOVETO, code, code], len(segments)))
