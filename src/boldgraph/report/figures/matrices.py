"""Plot a term's mean connectivity matrices and its estimated effect, ordered by network."""

from collections.abc import Iterator
from math import ceil
from textwrap import fill

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.spatial.distance import squareform

from boldgraph.report import palette
from boldgraph.report.figures.drawing import PAGE_WIDTH, create_figure, truncate_label
from boldgraph.report.figures.export import CaptionedFigure
from boldgraph.report.figures.scan_values import ScanValues
from boldgraph.report.statistics_results import TermResults

MAX_PANELS = 6  # of each kind
MAX_LABELED_REGIONS = 30
_COLUMN_COUNT = 3


def plot_matrices(term: TermResults, scans: ScanValues) -> Iterator[CaptionedFigure]:
    """Yield the mean of each level and the effect; for an interaction, its simple effects."""
    regions = np.array(scans.regions, object)
    sources, targets = np.triu_indices(len(regions), 1)
    index = pd.MultiIndex.from_arrays([regions[sources], regions[targets]], names=["source", "target"])
    means = {} if term.is_interaction else _compute_means(term, scans)
    edges = term.tables["edges"].query("feature == 'connectivity' and estimate.notna()").sort_index()
    effects = {
        str(contrast): rows.set_index(["source", "target"])["estimate"].reindex(index).to_numpy()
        for contrast, rows in edges.groupby("contrast", sort=False)
    }
    source_data = pd.DataFrame(
        {f"mean: {title}": values for title, values in means.items()}
        | {f"estimate: {title}": values for title, values in effects.items()},
        index,
    )
    panels = [
        (title, values, label, float(np.nanpercentile(np.abs([*kind.values()]), 99)) or 1)
        for kind, label in ((means, "Mean (Fisher's z)"), (effects, "Estimate (Fisher's z)"))
        for title, values in list(kind.items())[:MAX_PANELS]
    ]
    if not panels:
        return
    column_count = min(len(panels), _COLUMN_COUNT)
    figure = create_figure(3.7 * ceil(len(panels) / column_count), PAGE_WIDTH * column_count / _COLUMN_COUNT)
    for position, (title, values, label, limit) in enumerate(panels):
        axes = figure.add_subplot(ceil(len(panels) / column_count), column_count, position + 1)
        matrix = squareform(values, checks=False)[np.ix_(scans.network_order, scans.network_order)]
        np.fill_diagonal(matrix, np.nan)
        image = axes.imshow(matrix, palette.DIVERGING_COLORMAP, vmin=-limit, vmax=limit)
        axes.set_title(fill(truncate_label(title, 60), 32), size=9)
        _label_matrix_axes(axes, scans, show_labels=position % column_count == 0)
        figure.colorbar(image, axes.inset_axes((0.1, -0.08, 0.8, 0.035)), label=label, location="bottom")
    covariates = "adjusted for the covariates" if term.design["covariates"] else "without covariates"
    caption = "The means are over subjects, and unadjusted. " * bool(means)
    caption += f"Estimates are the linear model's, {covariates}, and are not thresholded. Regions are "
    caption += "ordered by network." if scans.networks else "in the order of the input."
    if max(len(means), len(effects)) > MAX_PANELS:
        caption += " The TSV file has the remaining levels and contrasts."
    title = f"{term.title}: functional connectivity matrices"
    yield CaptionedFigure(f"matrices_{term.number}", title, caption, figure, source_data.reset_index())


def _compute_means(term: TermResults, scans: ScanValues) -> dict[str, np.ndarray]:
    """Return the mean Fisher's z (edges,) of each level, or of all subjects if `term` is continuous."""
    assert scans.fisher_z is not None
    subjects = scans.average_by_subject(term, scans.fisher_z)
    if subjects.empty:
        return {}
    if not term.design["levels"][term.name]:
        subjects = subjects.groupby(level=0).mean()
        return {f"All subjects (n = {len(subjects):,})": subjects.mean().to_numpy(float)}
    return {
        f"{term.name} = {level} (n = {len(rows):,})": rows.mean().to_numpy(float)
        for level, rows in subjects.groupby(level=1, observed=True)
    }


def _label_matrix_axes(axes: Axes, scans: ScanValues, show_labels: bool) -> None:
    """Separate and name the networks or, without networks, name the regions if they fit."""
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set_visible(True)
    if scans.networks:
        networks = scans.region_networks[scans.network_order]
        starts = np.flatnonzero(np.r_[True, networks[1:] != networks[:-1]])
        sizes = np.diff(starts, append=len(networks))
        for start in starts[1:]:
            axes.axhline(start - 0.5, color=palette.TEXT, lw=0.3)
            axes.axvline(start - 0.5, color=palette.TEXT, lw=0.3)
        is_labeled = sizes >= len(networks) / MAX_LABELED_REGIONS
        positions, labels = (starts + (sizes - 1) / 2)[is_labeled], list(networks[starts][is_labeled])
    else:
        positions = np.arange(0, len(scans.regions), ceil(len(scans.regions) / MAX_LABELED_REGIONS))
        labels = [scans.regions[position] for position in positions]
    if show_labels:
        axes.set_yticks(positions, [truncate_label(label, 20) for label in labels], size=5.5)
