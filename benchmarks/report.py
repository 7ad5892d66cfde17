"""Time the brain figures against nilearn's, and the rendering of a scan page."""

import io
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from nilearn import plotting
from scipy import ndimage

from benchmarks.harness import Measurement, measure_cpu_time, register_speed_case
from boldgraph.preprocess.regression.strategies import MOTION_COLUMNS
from boldgraph.report.figures import export, graphs
from boldgraph.report.figures.brain import BrainAtlas, SampledImage
from boldgraph.report.figures.regions import plot_orthogonal_slices
from boldgraph.report.scan_page import render_scan_page
from boldgraph.simulate.raw import Phantom


def _make_atlas(region_count: int, seed: int) -> tuple[Phantom, list[str], np.ndarray]:
    phantom = Phantom.human(region_count, seed)
    labels = np.asarray(phantom.atlas.dataobj)
    centroids = ndimage.center_of_mass(labels > 0, labels, list(phantom.names))
    return phantom, list(phantom.names.values()), nib.affines.apply_affine(phantom.atlas.affine, centroids)


def _make_brain_atlas(phantom: Phantom, names: list[str], centroids: np.ndarray) -> BrainAtlas:
    atlas, template = (
        SampledImage(np.asarray(image.dataobj), image.affine) for image in (phantom.atlas, phantom.template)
    )
    return BrainAtlas.from_images(names, centroids, atlas, template)


def _measure_svg_size(draw) -> int:
    """Return the size in bytes of the figure from `draw()`, saved as SVG by the report's writer."""
    with tempfile.TemporaryDirectory() as directory:
        export.save_figures(
            (export.CaptionedFigure("figure", "", "", draw(), pd.DataFrame()) for _ in range(1)),
            Path(directory),
        )
        return Path(directory, "figure.svg").stat().st_size


def _measure_peer_svg_size(figure: Figure) -> int:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg")
    return buffer.tell()


def _compare_with_nilearn(feature: str, plot_with_boldgraph, plot_with_nilearn) -> Iterator[Measurement]:
    for tool, call, repeats in (
        ("boldgraph", lambda: _measure_svg_size(plot_with_boldgraph), 3),
        ("nilearn", plot_with_nilearn, 2),
    ):
        size, seconds = measure_cpu_time(call, repeats)
        yield Measurement(feature, tool, seconds, f"{size / 1e3:.0f} kB")


# Brain figures do not depend on the subject count, so these sizes scale the region count.
REGION_COUNTS = {
    "small": {"region_count": 32},
    "paper": {"region_count": 116},
    "tenfold": {"region_count": 1160},
}


@register_speed_case(**REGION_COUNTS)
def time_brain_slices(seed: int, region_count: int) -> Iterator[Measurement]:
    phantom, names, centroids = _make_atlas(region_count, seed)
    top = pd.DataFrame({"region": names[:5]})

    def plot_with_boldgraph() -> Figure:
        return plot_orthogonal_slices(
            _make_brain_atlas(phantom, names, centroids), top, [""] * 5, ["red"] * 5
        )[0]

    def plot_with_nilearn() -> int:
        figure = Figure((9, 12))
        for value, centroid, axes in zip(phantom.names, centroids, figure.subplots(5), strict=False):
            mask = nib.Nifti1Image(
                (np.asarray(phantom.atlas.dataobj) == value).astype("u1"), phantom.atlas.affine
            )
            plotting.plot_roi(
                mask, phantom.template, cut_coords=centroid, figure=figure, axes=axes, colorbar=False
            )
        return _measure_peer_svg_size(figure)

    return _compare_with_nilearn("brain slices", plot_with_boldgraph, plot_with_nilearn)


@register_speed_case(**REGION_COUNTS)
def time_glass_brains(seed: int, region_count: int) -> Iterator[Measurement]:
    rng = np.random.default_rng(seed)
    phantom, names = Phantom.human(32, seed), [str(number) for number in range(region_count)]
    voxels = rng.choice(np.argwhere(np.asarray(phantom.atlas.dataobj)), region_count)
    centroids = nib.affines.apply_affine(phantom.atlas.affine, voxels)
    source, target = np.array(np.triu_indices(len(names), 1))[
        :, rng.choice(region_count * (region_count - 1) // 2, 2 * region_count, False)
    ]
    weights = np.zeros((region_count, region_count))
    weights[source, target] = rng.uniform(0.2, 0.8, len(source))
    edges = pd.DataFrame({"source": np.take(names, source), "target": np.take(names, target)})
    edges = edges.assign(group="g", weight=weights[source, target], directed=True)

    def plot_with_boldgraph() -> Figure:
        panels = [graphs.GraphPanel("", edges, [])] * 2
        return graphs.plot_glass_brains(
            panels, names, _make_brain_atlas(phantom, names, centroids), {"g": "blue"}, 0.7
        )

    def plot_with_nilearn() -> int:
        figure = Figure((9, 7))
        for axes in figure.subplots(2):
            with warnings.catch_warnings(action="ignore"):  # nilearn warns about directed graphs
                plotting.plot_connectome(weights, centroids, figure=figure, axes=axes, colorbar=False)
        return _measure_peer_svg_size(figure)

    return _compare_with_nilearn("graphs on the brain", plot_with_boldgraph, plot_with_nilearn)


@register_speed_case(small={"volumes": 200}, paper={"volumes": 800}, tenfold={"volumes": 8000})
def time_scan_page(seed: int, volumes: int) -> Iterator[Measurement]:
    rng, columns = np.random.default_rng(seed), [*MOTION_COLUMNS, "framewise_displacement", "dvars"]
    frames = {
        "denoised": pd.DataFrame(rng.normal(size=(volumes, 150))),
        "confounds": pd.DataFrame(rng.random((volumes, len(columns))), columns=columns),
    }
    page, seconds = measure_cpu_time(
        lambda: render_scan_page("sub-01", "", {"strategy": ""}, frames, {}, 0.5), repeats=7
    )
    yield Measurement("a scan's page", "boldgraph", seconds, f"{len(page) / 1e3:.0f} kB")
