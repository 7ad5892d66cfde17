"""Plot the classification stage: predictions, model metrics, confounds and dynamics."""

from collections.abc import Iterator
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from boldgraph.common.formatting import format_list
from boldgraph.report import display_names, palette
from boldgraph.report.figures import regions
from boldgraph.report.figures.brain import BrainAtlas
from boldgraph.report.figures.drawing import create_figure, create_subplots, draw_box_plots, truncate_label
from boldgraph.report.figures.export import CaptionedFigure
from boldgraph.report.results import StageResults
from boldgraph.report.values import format_p_value

_CHANCE_LINE_STYLE: dict[str, Any] = {"color": palette.TEXT, "lw": 0.8, "ls": "--"}


def plot_figures(results: StageResults, brain: BrainAtlas | None) -> Iterator[CaptionedFigure]:
    summary = results.summary
    colors = palette.assign_group_colors([summary["control"], summary["positive"]])
    yield _plot_predictions(results, colors)
    yield _plot_model_metrics(results["folds"], results["summary"], summary["headline"])
    if len(results["confounds"]):
        yield _plot_confound_auc(results["confounds"], results["summary"], summary["headline"])
    if len(results["dynamics"]):
        yield _plot_dynamics_auc(results["dynamics"], summary["dynamics"])
    if len(results["windows"]):
        yield _plot_window_metrics(results["windows"])
    yield from regions.plot_biomarker_figures(results, brain, colors)


def _plot_predictions(results: StageResults, colors: dict[str, str]) -> CaptionedFigure:
    summary, predictions, null_distribution = results.summary, results["predictions"], results["permutations"]
    predictions = predictions[predictions["model"] == summary["headline"]]
    subjects = predictions.groupby(["participant_id", "group"], as_index=False)["probability"].mean()
    figure, axes_row = create_subplots(2, 2.7) if len(null_distribution) else create_subplots(1, 2.7, 4.5)
    samples = [subjects.loc[subjects["group"] == group, "probability"].to_numpy() for group in colors]
    draw_box_plots(axes_row[0], samples, list(colors.values()))
    axes_row[0].axhline(0.5, **_CHANCE_LINE_STYLE)
    axes_row[0].set_xticks(
        [0, 1], [f"{truncate_label(group)} ({summary['sizes'][group]:,})" for group in colors]
    )
    axes_row[0].set(title="Each subject, held out", ylim=(-0.03, 1.03), xlim=(-0.6, 1.6))
    axes_row[0].set_ylabel(f"Probability of {truncate_label(summary['positive'], 18)}")
    point = "a subject's mean in one condition" if summary["within_subject"] else "a subject"
    caption = f"Each point is {point}, predicted as held-out data and averaged over the repeats."
    source_data = subjects
    if len(null_distribution):
        null_distribution = null_distribution[null_distribution["model"] == summary["headline"]]
        observed = null_distribution.loc[null_distribution["permutation"] == 0, "auc"].item()
        axes_row[1].hist(
            null_distribution.loc[null_distribution["permutation"] > 0, "auc"],
            40,
            range=(0, 1),
            color=palette.LIGHT_GRAY,
        )
        axes_row[1].axvline(observed, color=palette.TEXT, lw=2)
        x, alignment = (observed - 0.02, "right") if observed > 0.55 else (observed + 0.02, "left")
        text = f"true labels: {observed:.2f}\np = {format_p_value(summary['p_value'])} (uncorrected)"
        axes_row[1].text(x, 1, text, transform=axes_row[1].get_xaxis_transform(), ha=alignment, va="top")
        axes_row[1].set(title="Permutation test", xlabel="AUC", ylabel="Permutations", xlim=(0, 1.01))
        axes_row[1].yaxis.set_major_locator(MaxNLocator(5, integer=True))
        axes_row[1].margins(y=0.25)
        caption += (
            " The grey bars are the same model's null distribution under permuted labels. True and permuted "
            "labels are compared on the first repeat, whose AUC can differ from the mean of all repeats."
        )
        if summary["adjusted_for"]:
            caption += f" The permutations are conditional on {format_list(summary['adjusted_for'])}."
        source_data = pd.concat([subjects, null_distribution[["permutation", "auc"]]], ignore_index=True)
    return CaptionedFigure(
        "evidence", f"The evidence: {display_names.MODELS[summary['headline']]}", caption, figure, source_data
    )


def _plot_model_metrics(folds: pd.DataFrame, summary: pd.DataFrame, primary_model: str) -> CaptionedFigure:
    models = list(summary["model"].unique())
    figure = create_figure(1.1 + 0.52 * len(models))
    grid = figure.subplots(2, 3, sharex=True, sharey=True)
    values = {pair: rows["value"].to_numpy() for pair, rows in folds.groupby(["model", "metric"])}
    colors = [palette.BLUE if model == primary_model else palette.GRAY for model in models]
    for axes, (metric, title) in zip(grid.flat, display_names.METRICS.items(), strict=True):
        draw_box_plots(axes, [values[model, metric] for model in models], colors, vertical=False)
        axes.axvline(summary.loc[summary["metric"] == metric, "chance"].iloc[0], **_CHANCE_LINE_STYLE)
        axes.set_title(title)
    grid[0, 0].set_yticks(range(len(models)), [display_names.MODELS[model] for model in models])
    grid[0, 0].set(ylim=(len(models) - 0.4, -0.6), xlim=(-0.03, 1.03), xticks=[0, 0.25, 0.5, 0.75, 1])
    caption = (
        "Each point is a test fold; boxes show the median and the quartiles. The dashed line is chance: "
        "the score of a constant prediction. With unequal groups it is well above 0.5 for accuracy, "
        "recall and F1."
    )
    return CaptionedFigure("models", "Every model on the same folds", caption, figure, folds)


def _plot_confound_auc(confounds: pd.DataFrame, summary: pd.DataFrame, primary_model: str) -> CaptionedFigure:
    model_auc = summary[(summary["model"] == primary_model) & (summary["metric"] == "auc")]
    model_auc = model_auc[["mean", "sd"]].rename(columns={"mean": "auc"}).assign(confound=primary_model)
    source_data = pd.concat([confounds, model_auc], ignore_index=True)
    labels = [
        *(display_names.format_variable(name).capitalize() for name in confounds["confound"]),
        "Brain data",
    ]
    figure, (axes,) = create_subplots(1, 0.7 + 0.27 * len(labels), 6)
    _draw_auc_rows(axes, labels, source_data)
    caption = (
        "The mean and SD over the same folds. A confound that classifies as well as the brain data may be "
        "all that the model has learnt."
    )
    return CaptionedFigure("confounds", "What the confounds predict alone", caption, figure, source_data)


def _plot_dynamics_auc(dynamics: pd.DataFrame, test: dict[str, Any]) -> CaptionedFigure:
    labels = {"static": "Static connectivity", "dynamic": "Dynamic connectivity", "both": "Both"}
    figure, (axes,) = create_subplots(1, 1.5, 6)
    _draw_auc_rows(axes, [labels[name] for name in dynamics["features"]], dynamics)
    title = f"The dynamics {'add to' if test['adds'] else 'add nothing clear to'} static connectivity"
    caption = (
        "The gated linear model on each kind of feature: the mean and SD over the same folds. "
        f"Adding the dynamics changes the AUC by {test['gain']:+.2f}; "
        f"p = {format_p_value(test['p_value'])} (uncorrected) for a gain in the Brier score."
    )
    return CaptionedFigure("dynamics", title, caption, figure, dynamics)


def _draw_auc_rows(axes: Axes, labels: list[str], source_data: pd.DataFrame) -> None:
    """Draw the mean and SD of the AUC for each row of `source_data`, and highlight the last row."""
    for position, row in enumerate(source_data.itertuples()):
        color = palette.BLUE if position == len(labels) - 1 else palette.GRAY
        axes.plot([row.auc - row.sd, row.auc + row.sd], [position, position], color=color, lw=1.2)
        axes.plot(row.auc, position, "o", color=color, clip_on=False)
        axes.text(1.03, position, f"{row.auc:.2f}", transform=axes.get_yaxis_transform(), va="center")
    axes.axvline(0.5, **_CHANCE_LINE_STYLE)
    axes.set_yticks(range(len(labels)), labels)
    axes.set(xlim=(0, 1), ylim=(len(labels) - 0.4, -0.6), xlabel="AUC (dashed: chance)")


def _plot_window_metrics(windows: pd.DataFrame) -> CaptionedFigure:
    figure, axes_row = create_subplots(len(display_names.METRICS), 2.1, sharey=True)
    for axes, (metric, title) in zip(axes_row, display_names.METRICS.items(), strict=True):
        rows = windows[windows["metric"] == metric]
        axes.errorbar(rows["window"], rows["mean"], rows["sd"], marker="o", ms=4, color=palette.BLUE, lw=1)
        axes.axhline(rows["chance"].iloc[0], **_CHANCE_LINE_STYLE)
        axes.set(xlabel="Window", ylim=(0, 1.05), xlim=(0.5, len(rows) + 0.5))
        axes.set_title(title, size=9)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    caption = (
        "The mean and SD over the folds, when the model sees one window only. The dashed line is chance."
    )
    return CaptionedFigure("windows", "Each window classified alone", caption, figure, windows)
