"""Plot the statistics stage: for each term its matrices, significant edges, regional effects and subjects."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from boldgraph.common.formatting import format_count
from boldgraph.report import display_names, palette
from boldgraph.report.dag_results import order_regions_on_circle
from boldgraph.report.figures import graphs
from boldgraph.report.figures.brain import VIEWS, BrainAtlas, draw_glass_brain
from boldgraph.report.figures.drawing import (
    PAGE_WIDTH,
    create_figure,
    create_subplots,
    get_p_value_style,
    truncate_label,
)
from boldgraph.report.figures.export import CaptionedFigure
from boldgraph.report.figures.matrices import plot_matrices
from boldgraph.report.figures.scan_values import ScanValues
from boldgraph.report.figures.subjects import plot_subject_values
from boldgraph.report.results import StageResults
from boldgraph.report.statistics_results import TermResults, list_term_results
from boldgraph.report.values import format_p_value, is_missing
from boldgraph.stats.significance import ALPHA

MAX_PLOTTED_EDGES = 300  # in one panel
MAX_PLOTTED_COMPONENTS = 3
_SIGN_COLORS = {"positive": palette.VERMILION, "negative": palette.BLUE, "unsigned (F test)": palette.GRAY}


def plot_figures(
    results: StageResults, brain: BrainAtlas | None, scans: ScanValues
) -> Iterator[CaptionedFigure]:
    """Yield the figures `<kind>_<term number>`. Only a significant term gets figures of findings."""
    for term in list_term_results(results):
        if scans.fisher_z is not None and (term.is_significant or not term.is_interaction):
            yield from plot_matrices(term, scans)
        yield from _plot_significant_edges(term, scans, brain)
        if term.is_significant or scans.fisher_z is None:
            yield from _plot_regional_effects(term, brain)
        yield from plot_subject_values(term, scans)


def _plot_significant_edges(
    term: TermResults, scans: ScanValues, brain: BrainAtlas | None
) -> Iterator[CaptionedFigure]:
    edges = term.get_main_rows("edges").query("feature == 'connectivity'")
    selections = {"FWER-corrected": term.get_significant_rows("edges").query("feature == 'connectivity'")}
    for component in term.get_significant_rows("components").head(MAX_PLOTTED_COMPONENTS).itertuples():
        title = f"NBS component {component.component:.0f}, p = {format_p_value(component.p_fwer)} (FWER)"
        selections[title] = edges[edges["component"] == component.component]
    panels = [_build_panel(title, rows) for title, rows in selections.items() if len(rows)]
    if not panels:
        return
    source_data = pd.concat(panel.edges.assign(panel=panel.title) for panel in panels)
    colors = {sign: color for sign, color in _SIGN_COLORS.items() if sign in set(source_data["group"])}
    weight_scale = float(np.percentile(source_data["weight"], 90))
    source_data = source_data[["panel", "source", "target", "estimate", "effect_size", "p_fwer"]]
    caption = (
        f"Vermilion is positive and blue negative ({term.design['contrast']}). "
        if term.design["degrees_of_freedom"] == 1
        else "A test of several levels has no sign. "
    )
    caption += (
        "Thicker edges have larger effect sizes. An NBS component is significant as a whole, which does not "
        "make any one of its edges significant."
    )
    if any(len(rows) > MAX_PLOTTED_EDGES for rows in selections.values()):
        caption += f" A panel shows at most its {MAX_PLOTTED_EDGES} strongest edges."
    centroids = brain.get_centroids(scans.regions) if brain else np.full((len(scans.regions), 3), np.nan)
    order = order_regions_on_circle(scans.regions, centroids)
    order = [scans.regions[index] for index in scans.network_order] if scans.networks else order
    yield CaptionedFigure(
        f"edges_{term.number}",
        f"{term.title}: significant edges and NBS components",
        caption + " Regions are ordered by network." * bool(scans.networks),
        graphs.plot_circular_graphs(panels, order, colors, weight_scale),
        source_data,
    )
    if brain and not np.isnan(centroids).all():
        figure = graphs.plot_glass_brains(panels, scans.regions, brain, colors, weight_scale)
        title = f"{term.title}: significant edges on the brain"
        yield CaptionedFigure(f"edges_brain_{term.number}", title, caption, figure, source_data)


def _build_panel(title: str, rows: pd.DataFrame) -> graphs.GraphPanel:
    edges = rows.head(MAX_PLOTTED_EDGES)
    edges = edges.assign(group=_label_signs(edges), weight=edges["effect_size"].abs(), directed=False)
    endpoints = pd.concat([edges["source"], edges["target"]]).value_counts().index
    return graphs.GraphPanel(f"{title}: {format_count(len(rows), 'edge')}", edges, list(endpoints))


def _label_signs(rows: pd.DataFrame) -> np.ndarray:
    positive, negative, unsigned = _SIGN_COLORS
    return np.select([rows["estimate"] >= 0, rows["estimate"] < 0], [positive, negative], unsigned)


def _plot_regional_effects(term: TermResults, brain: BrainAtlas | None) -> Iterator[CaptionedFigure]:
    # An F test has no signed estimate, so its pairwise contrasts or simple effects stand in for it.
    has_sign = term.design["degrees_of_freedom"] == 1
    rows = term.get_main_rows("regions") if has_sign else term.tables["regions"]
    rows = rows[rows["estimate"].notna() & (rows["feature"] != "dynamic_connectivity")]
    if rows.empty:
        return
    rows = rows[rows["feature"] == rows["feature"].iloc[0]]
    rows = rows.assign(significant=(rows["p_fwer"] <= ALPHA) & term.is_significant)
    measure = display_names.describe_region_measure(rows["feature"].iloc[0], None)
    top = rows.head(int(np.clip(rows["significant"].sum() + 3, 10, 25)))
    figure, (axes,) = create_subplots(1, 0.7 + 0.21 * len(top))
    colors = [
        _SIGN_COLORS[sign] if is_significant else palette.GRAY
        for sign, is_significant in zip(_label_signs(top), top["significant"], strict=True)
    ]
    positions = np.arange(len(top))
    axes.hlines(positions, top["ci_low"], top["ci_high"], colors, lw=1.2)
    axes.scatter(top["estimate"], positions, 25, colors)
    axes.axvline(0, color=palette.TEXT, lw=0.8, ls="--")
    labels = [
        truncate_label(row.region, 45) + ("" if has_sign else f": {truncate_label(row.contrast, 40)}")
        for row in top.itertuples()
    ]
    axes.set_yticks(positions, labels)
    contrast = f": {truncate_label(term.design['contrast'], 60)}" if has_sign else ""
    axes.set(ylim=(len(top) - 0.4, -0.6), xlabel=f"{measure.capitalize()}{contrast}")
    for position, row in enumerate(top.itertuples()):
        if not is_missing(row.p_fwer):
            style = get_p_value_style(row.p_fwer if row.significant else 1)
            text = f"p = {format_p_value(row.p_fwer)} (FWER)"
            axes.text(1.02, position, text, transform=axes.get_yaxis_transform(), **style)
    caption = f"The first {len(top)} of {len(rows):,} estimates, with 95% confidence intervals."
    caption += " Findings are in colour." * bool(top["significant"].any())
    if rows["feature"].iloc[0] == "connectivity":
        caption += (
            " The estimate is the mean over a region's edges, in Fisher's z. The test also detects a change "
            "in few edges or in both directions, so a significant region's interval can include zero."
        )
    yield CaptionedFigure(f"regions_{term.number}", f"{term.title}: regional effects", caption, figure, top)
    if brain and has_sign and rows["significant"].any():
        yield from _plot_effects_on_brain(term, rows, brain)


def _plot_effects_on_brain(
    term: TermResults, rows: pd.DataFrame, brain: BrainAtlas
) -> Iterator[CaptionedFigure]:
    rows = rows[["region", "estimate", "effect_size", "p_fwer", "significant"]]
    rows = rows.assign(**dict(zip("xyz", brain.get_centroids(list(rows["region"])).T, strict=True)))
    rows = rows.dropna(subset=["x", "effect_size"])[::-1]  # the strongest is drawn last
    if rows.empty:
        return
    sizes = brain.get_view_sizes()
    sizes *= (PAGE_WIDTH - 0.9) / sizes[:, 0].sum()
    height, limit = sizes[:, 1].max(), rows["effect_size"].abs().max()
    figure = create_figure(height, constrained=False)
    for view, right, size in zip(VIEWS, np.cumsum(sizes[:, 0]), sizes, strict=True):
        axes = brain.add_view_axes(figure, view, (right - size[0], (height - size[1]) / 2, *size))
        draw_glass_brain(axes, brain, view)
        markers = axes.scatter(
            rows["xyz"[view.x_axis]],
            rows["xyz"[view.y_axis]],
            np.where(rows["significant"], 90, 16),
            rows["effect_size"],
            cmap=palette.DIVERGING_COLORMAP,
            vmin=-limit,
            vmax=limit,
            edgecolors=np.where(rows["significant"], palette.TEXT, "none").tolist(),
            linewidths=0.8,
        )
    figure.colorbar(markers, figure.add_axes((0.91, 0.2, 0.012, 0.6)), label="Effect size")
    caption = (
        f"Effect sizes ({term.design['contrast']}). Each region is drawn at its centre, and the large "
        "outlined ones are significant after FWER correction. Left is on the left."
    )
    title = f"{term.title}: regional effects on the brain"
    yield CaptionedFigure(f"regions_brain_{term.number}", title, caption, figure, rows[::-1])
