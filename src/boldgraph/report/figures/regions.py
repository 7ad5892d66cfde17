"""Plot region-level results: biomarker rankings, ROI time series and orthogonal slices."""

import textwrap
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from boldgraph.common.formatting import format_number
from boldgraph.report import palette
from boldgraph.report.figures.brain import VIEWS, BrainAtlas, draw_slice
from boldgraph.report.figures.drawing import (
    PAGE_WIDTH,
    add_legend,
    create_figure,
    create_subplots,
    draw_box_plots,
    get_p_value_style,
    truncate_label,
)
from boldgraph.report.figures.export import CaptionedFigure
from boldgraph.report.results import StageResults
from boldgraph.report.values import format_p_value, is_missing
from boldgraph.stats.significance import ALPHA

TOP_REGION_COUNT = 5  # as in the paper
_LINE_HEIGHT = 0.14  # inches


def plot_biomarker_figures(
    results: StageResults, brain: BrainAtlas | None, colors: dict[str, str]
) -> Iterator[CaptionedFigure]:
    biomarkers = results["biomarkers"]
    if brain:
        top = biomarkers.head(TOP_REGION_COUNT)
        subtitles = [
            "not tested" if is_missing(p) else f"p = {format_p_value(p)} (FWER)" for p in top["p_corrected"]
        ]
        fill_colors = [palette.VERMILION if p <= ALPHA else palette.SKY_BLUE for p in top["p_corrected"]]
        figure, source_data = plot_orthogonal_slices(brain, top, subtitles, fill_colors)
        caption = (
            "Vermilion regions are significant after FWER correction. Blue ones only rank highest, as some "
            "do in any data. Each slice is where its region is largest; left is on the left."
        )
        yield CaptionedFigure(
            "biomarkers_brain", "The top regions on the brain", caption, figure, source_data
        )
    yield _plot_region_ranking(biomarkers)
    if len(results["signal_tests"]):  # connectivity matrices have no time courses
        yield _plot_region_signals(results, colors)


def plot_orthogonal_slices(
    brain: BrainAtlas, regions: pd.DataFrame, subtitles: list[str], colors: list[str]
) -> tuple[Figure, pd.DataFrame]:
    """Plot one column of axial, coronal and sagittal slices per row of `regions`.

    Return the figure, and `regions` with the columns slice_x, slice_y and slice_z in mm.
    """
    view_sizes = brain.get_view_sizes()
    titles = [textwrap.wrap(truncate_label(region, 72), 26) for region in regions["region"]]
    margin, column_width, title_height = (
        0.25,
        (PAGE_WIDTH - 0.25) / TOP_REGION_COUNT,
        0.28 + _LINE_HEIGHT * max(map(len, titles)),
    )
    view_sizes *= min(0.97 * column_width / view_sizes[:, 0].max(), 5.6 / view_sizes[:, 1].sum())
    height = title_height + view_sizes[:, 1].sum() + 0.18 * len(VIEWS)
    figure = create_figure(height, margin + column_width * len(regions), constrained=False)
    text_style: dict[str, Any] = {"transform": figure.dpi_scale_trans, "ha": "center"}
    slice_coordinates = np.full((len(regions), 3), np.nan)
    for index, (region, subtitle, color) in enumerate(zip(regions["region"], subtitles, colors, strict=True)):
        center_x, top, mask = (
            margin + column_width * (index + 0.5),
            height - title_height,
            brain.get_mask(region),
        )
        for line_index, line in enumerate(reversed(titles[index])):
            figure.text(
                center_x, top + 0.26 + _LINE_HEIGHT * line_index, line, weight="bold", size=8.5, **text_style
            )
        figure.text(center_x, top + 0.09, subtitle, size=8.5, **text_style)
        for view, (view_width, view_height) in zip(VIEWS, view_sizes, strict=True):
            axes = brain.add_view_axes(
                figure,
                view,
                (center_x - view_width / 2, top - view_height, view_width, view_height),
                show_orientation=index == 0,
            )
            coordinate = slice_coordinates[index, view.normal_axis] = draw_slice(
                axes, brain, view, mask, color
            )
            slice_label = f"{'xyz'[view.normal_axis]} = {format_number(round(coordinate, 1) + 0)} mm"
            slice_label = "not in the atlas" if np.isnan(coordinate) else slice_label
            figure.text(
                center_x, top - view_height - 0.1, slice_label, size=7, color=palette.GRAY, **text_style
            )
            if index == 0:
                figure.text(0.1, top - view_height / 2, view.name, rotation=90, va="center", **text_style)
            top -= view_height + 0.18
    return figure, regions.assign(
        **{f"slice_{axis}": slice_coordinates[:, i] for i, axis in enumerate("xyz")}
    )


def _plot_region_ranking(biomarkers: pd.DataFrame) -> CaptionedFigure:
    top = biomarkers.head(int(np.clip((biomarkers["p_corrected"] <= ALPHA).sum() + 5, 12, 30)))
    positions = np.arange(len(top))
    figure, (score_axes, frequency_axes) = create_subplots(
        2, 0.7 + 0.21 * len(top), sharey=True, width_ratios=[3, 2]
    )
    colors = [palette.VERMILION if p <= ALPHA else palette.LIGHT_GRAY for p in top["p_corrected"]]
    score_axes.barh(positions, top["score"], 0.7, color=colors)
    score_axes.set_yticks(positions, [truncate_label(region, 52) for region in top["region"]])
    score_axes.set(
        ylim=(len(top) - 0.4, -0.6),
        title="Score (statistic over its critical value)"
        if top["p_corrected"].notna().any()
        else "Largest |t| of its edges",
    )
    frequency_axes.barh(positions, top["selection_frequency"], 0.7, color=colors)
    frequency_axes.set(xlim=(0, 1), title="Among a fold's top five gates")
    frequency_axes.xaxis.set_major_formatter(PercentFormatter(1))
    for position, row in enumerate(top.itertuples()):
        notes = [] if is_missing(row.p_corrected) else [f"p = {format_p_value(row.p_corrected)}"]
        transform = frequency_axes.get_yaxis_transform()
        frequency_axes.text(
            1.04,
            position,
            ", ".join([*notes, row.effect]),
            transform=transform,
            **get_p_value_style(row.p_corrected),
        )
    caption = (
        f"The first {len(top)} of {len(biomarkers):,} regions; the significant ones are in colour and bold. "
        "P-values are FWER-corrected over all regions. A static effect is in the mean functional "
        "connectivity, a dynamic one in its change over the windows."
    )
    return CaptionedFigure("biomarkers", "Regions by group difference", caption, figure, top)


def _plot_region_signals(results: StageResults, colors: dict[str, str]) -> CaptionedFigure:
    amplitudes, time_series, tests = results["signals"], results["signal_courses"], results["signal_tests"]
    figure = create_figure(0.6 + 0.95 * len(tests))
    grid = figure.subplots(len(tests), 2, squeeze=False, sharex="col", width_ratios=[4, 1])
    for (series_axes, amplitude_axes), test in zip(grid, tests.itertuples(), strict=True):
        for group, color in colors.items():
            rows = time_series[(time_series["region"] == test.region) & (time_series["group"] == group)]
            low, high = rows["mean"] - rows["sem"], rows["mean"] + rows["sem"]
            series_axes.fill_between(rows["volume"], low, high, color=color, alpha=0.18, lw=0)
            series_axes.plot(rows["volume"], rows["mean"], color=color, lw=0.8)
        series_axes.set_title(truncate_label(test.region, 60), size=9)
        series_axes.margins(x=0)
        rows = amplitudes[amplitudes["region"] == test.region]
        samples = [rows.loc[rows["group"] == group, "amplitude"].to_numpy() for group in colors]
        draw_box_plots(amplitude_axes, samples, list(colors.values()))
        amplitude_axes.set_title(f"p = {format_p_value(test.p_value)} (uncorrected)", size=9, weight="normal")
        amplitude_axes.set(xticks=[], xlim=(-0.6, 1.6))
        for axes in (series_axes, amplitude_axes):
            axes.yaxis.set_major_locator(MaxNLocator(2))
    grid[-1, 0].set_xlabel("Volume")
    grid[-1, 1].set_xlabel("Amplitude (SD)")
    add_legend(figure, {truncate_label(group): {"color": color, "lw": 2} for group, color in colors.items()})
    caption = (
        "Left: each group's mean signal and its standard error, in SD. Without a shared stimulus, subjects "
        "do not line up in time and the means are noise. Right: each subject's amplitude, with a t-test as "
        "in the paper. The same data chose these regions, so that test is circular and is no evidence."
    )
    source_data = pd.concat([time_series, amplitudes, tests], ignore_index=True)
    return CaptionedFigure("signals", "The top regions' BOLD signal by group", caption, figure, source_data)
