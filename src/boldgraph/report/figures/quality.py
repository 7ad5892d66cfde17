"""Plot the cohort stage: scan quality metrics, QC-FC correlations and the task response."""

from collections.abc import Iterator
from typing import Any

import pandas as pd
from matplotlib.ticker import MaxNLocator

from boldgraph.common.formatting import format_number
from boldgraph.report import palette
from boldgraph.report.figures.brain import BrainAtlas
from boldgraph.report.figures.drawing import PAGE_WIDTH, create_subplots, draw_box_plots, truncate_label
from boldgraph.report.figures.export import CaptionedFigure
from boldgraph.report.figures.regions import TOP_REGION_COUNT, plot_orthogonal_slices
from boldgraph.report.results import StageResults
from boldgraph.report.task_response import compute_task_response
from boldgraph.report.values import is_missing

_METRICS = {
    "mean_fd": ("Mean FD (mm)", "max_mean_fd"),
    "motion": ("Mean FD (mm)", None),
    "tsnr": ("Temporal SNR", None),
    "kept_volumes": ("Volumes kept", None),
    "degrees_of_freedom": ("Degrees of freedom", None),
}


def plot_figures(results: StageResults, brain: BrainAtlas | None) -> Iterator[CaptionedFigure]:
    scans, participants = results["scans"], results["participants"]
    if scans["mean_fd"].isna().all() and "motion" in participants:  # fall back to the participants table
        scans = scans.merge(participants[["participant_id", "motion"]], how="left")
    if metric_names := [name for name in _METRICS if name in scans and scans[name].nunique() > 1]:
        yield _plot_scan_quality(scans, metric_names, results.summary)
    if results.summary["connectivity_motion"]:
        yield _plot_qc_fc(results.summary["connectivity_motion"])
    response = compute_task_response(results["contrasts"])
    if len(response):
        yield _plot_task_response(response[response["contrast"] == response["contrast"].iloc[0]], brain)


def _plot_scan_quality(
    scans: pd.DataFrame, metric_names: list[str], quality: dict[str, Any]
) -> CaptionedFigure:
    colors = palette.assign_group_colors(quality["groups"])
    scans_by_group = {group: scans[scans["group"] == group] for group in colors} or {"all scans": scans}
    figure, axes_row = create_subplots(len(metric_names), 2.6, min(PAGE_WIDTH, 3 * len(metric_names)))
    for axes, name in zip(axes_row, metric_names, strict=True):
        title, limit_key = _METRICS[name]
        samples = [rows.loc[rows["included"], name].to_numpy(float) for rows in scans_by_group.values()]
        draw_box_plots(axes, samples, list(colors.values()) or [palette.BLUE])
        for position, rows in enumerate(scans_by_group.values()):
            excluded_values = rows.loc[~rows["included"], name].to_numpy(float)
            axes.plot([position] * len(excluded_values), excluded_values, "x", color=palette.TEXT, ms=5)
        if quality["limits"].get(limit_key):
            axes.axhline(quality["limits"][limit_key], color=palette.TEXT, lw=0.8, ls="--")
        tick_style: dict[str, Any] = (
            {"rotation": 30, "ha": "right", "rotation_mode": "anchor"} if len(scans_by_group) > 2 else {}
        )
        axes.set_xticks(
            range(len(scans_by_group)), [truncate_label(group, 14) for group in scans_by_group], **tick_style
        )
        axes.set(title=title, xlim=(-0.6, len(scans_by_group) - 0.4))
        axes.yaxis.set_major_locator(MaxNLocator(5, integer=name in ("kept_volumes", "degrees_of_freedom")))
    caption = "Each point is a scan, and a cross an excluded one. Boxes show the median and the quartiles."
    caption += " The dashed line is the limit." if "mean_fd" in metric_names else ""
    return CaptionedFigure(
        "scans", "Scan quality by group", caption, figure, scans[["scan", "group", "included", *metric_names]]
    )


def _plot_qc_fc(qc_fc: dict[str, Any]) -> CaptionedFigure:
    bin_edges, counts = qc_fc["histogram"]["edges"], qc_fc["histogram"]["counts"]
    figure, (axes,) = create_subplots(1, 2.3, 5.5)
    axes.stairs(counts, bin_edges, fill=True, color=palette.LIGHT_GRAY)
    axes.axvline(0, color=palette.TEXT, lw=0.8, ls="--")
    axes.set(xlabel="Correlation with mean FD, across subjects", ylabel="Connections")
    caption = (
        "The median absolute correlation is "
        f"{qc_fc['median_absolute_r']:.2f}, where chance gives {qc_fc['chance_median_absolute_r']:.2f} with "
        f"{qc_fc['subjects']:,} subjects; {qc_fc['significant_share']:.0%} of the connections are "
        "significant, where chance gives 5%."
    )
    if not is_missing(qc_fc["distance_dependence"]):
        caption += (
            f" They correlate at {qc_fc['distance_dependence']:.2f} with the distance between the regions."
        )
    source_data = pd.DataFrame({"low": bin_edges[:-1], "high": bin_edges[1:], "connections": counts})
    return CaptionedFigure(
        "connectivity_motion", "QC-FC: functional connectivity against motion", caption, figure, source_data
    )


def _plot_task_response(response: pd.DataFrame, brain: BrainAtlas | None) -> CaptionedFigure:
    statistic = "t" if response["t"].notna().any() else "beta"
    caption = (
        f"The regions with the largest {statistic} for “{response['contrast'].iloc[0]}”, averaged over the "
        "included subjects of all groups. This describes the task and tests nothing."
    )
    if brain:
        top = response.head(TOP_REGION_COUNT)
        subtitles = [f"{statistic} = {format_number(value)}" for value in top[statistic]]
        figure, top = plot_orthogonal_slices(brain, top, subtitles, [palette.VERMILION] * len(top))
    else:
        top = response.head(12)
        figure, (axes,) = create_subplots(1, 0.6 + 0.21 * len(top), 6.5)
        axes.barh(range(len(top)), top[statistic], 0.7, color=palette.BLUE)
        axes.set_yticks(range(len(top)), [truncate_label(region, 45) for region in top["region"]])
        axes.set(xlabel=f"Mean {statistic}", ylim=(len(top) - 0.4, -0.6))
    return CaptionedFigure("task", "The strongest task responses", caption, figure, top)
