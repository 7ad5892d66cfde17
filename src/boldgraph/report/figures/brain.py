"""Draw brain views of any species from its atlas and optional template.

Views use the neurological convention (left is on the left), in RAS world coordinates.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any, Self

import numpy as np
from contourpy import contour_generator
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

from boldgraph.report import palette


@dataclass(frozen=True)
class AnatomicalView:
    name: str
    x_axis: int  # the world axis that is plotted horizontally
    y_axis: int
    normal_axis: int
    orientation_labels: str  # one letter each for the left and right edge


VIEWS = (
    AnatomicalView("Axial", 0, 1, 2, "LR"),
    AnatomicalView("Coronal", 0, 2, 1, "LR"),
    AnatomicalView("Sagittal", 1, 2, 0, "PA"),
)


@dataclass(frozen=True)
class SampledImage:
    values: np.ndarray
    affine: np.ndarray

    def resample_to_grid(self, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> np.ndarray:
        """Sample the world grid `x` by `y` by `z` (mm) with nearest-neighbour interpolation; 0 outside."""
        grid = np.ix_(x, y, z)
        padded = self._padded
        index = [
            np.rint(sum(weight * axis for weight, axis in zip(row, grid, strict=False) if weight) + row[3])
            for row in np.linalg.inv(self.affine)[:3]
        ]
        return padded[
            tuple(np.clip(i + 1, 0, n - 1).astype(int) for i, n in zip(index, padded.shape, strict=True))
        ]

    @cached_property
    def _padded(self) -> np.ndarray:
        return np.pad(np.nan_to_num(self.values), 1)


@dataclass(frozen=True)
class BrainAtlas:
    """An atlas resampled to a world grid in mm. The label of `regions[index]` is `index + 1`."""

    regions: list[str]
    centroids: np.ndarray  # (regions, 3); NaN for a region without voxels
    grid: tuple[np.ndarray, ...]  # the coordinates along x, y and z
    labels: np.ndarray
    underlay: np.ndarray | None

    @classmethod
    def from_images(
        cls, regions: list[str], centroids: np.ndarray, atlas: SampledImage, template: SampledImage | None
    ) -> Self:
        foreground = atlas.values > 0
        index_bounds = [
            np.flatnonzero(foreground.any(axis=tuple({0, 1, 2} - {axis})))[[0, -1]] for axis in range(3)
        ]
        corners = np.array(list(product(*index_bounds))) @ atlas.affine[:3, :3].T + atlas.affine[:3, 3]
        voxel_size = np.linalg.norm(atlas.affine[:3, :3], axis=0).min()
        max_extent = np.ptp(corners, axis=0).max()
        step = voxel_size * max(1, round(max_extent / voxel_size / 160))
        margin = step * np.ceil(2 + 0.05 * max_extent / step)
        grid = tuple(
            np.arange(axis.min() - margin, axis.max() + margin + step / 2, step) for axis in corners.T
        )
        return cls(
            regions,
            centroids,
            grid,
            atlas.resample_to_grid(*grid),
            template.resample_to_grid(*grid) if template else None,
        )

    def get_mask(self, region: str) -> np.ndarray:
        return self.labels == (self.regions.index(region) + 1 if region in self.regions else -1)

    def get_centroids(self, regions: list[str]) -> np.ndarray:
        """Return the (regions, 3) centroids of `regions` in mm; NaN for a name that is not in the atlas."""
        centroids = dict(zip(self.regions, self.centroids, strict=True))
        return np.array([centroids.get(region, [np.nan] * 3) for region in regions])

    def get_extent(self, view: AnatomicalView) -> tuple[float, float, float, float]:
        x_coordinates, y_coordinates = self.grid[view.x_axis], self.grid[view.y_axis]
        half_step = (x_coordinates[1] - x_coordinates[0]) / 2
        return (
            x_coordinates[0] - half_step,
            x_coordinates[-1] + half_step,
            y_coordinates[0] - half_step,
            y_coordinates[-1] + half_step,
        )

    def find_contours(self, plane: np.ndarray, view: AnatomicalView, level: float = 0.5) -> list[Any]:
        """Return the contours of the 2D array `plane` at `level`, in the mm coordinates of `view`."""
        generator = contour_generator(self.grid[view.x_axis], self.grid[view.y_axis], plane.T.astype(float))
        return list(generator.lines(level))

    @cached_property
    def silhouettes(self) -> dict[AnatomicalView, list[Any]]:
        """The contours of the projected atlas mask, by view."""
        foreground = self.labels > 0
        return {
            view: self.find_contours(_smooth_mask(foreground.max(axis=view.normal_axis)), view)
            for view in VIEWS
        }

    @cached_property
    def intensity_range(self) -> np.ndarray:
        """The underlay's display minimum and maximum, from its percentiles within the atlas mask."""
        tissue = np.asarray(self.underlay)[self.labels > 0]
        return np.percentile(tissue[tissue > 0] if (tissue > 0).any() else tissue, [2, 98]) * [0.7, 1.15]

    def get_view_sizes(self) -> np.ndarray:
        """Return the (views, 2) width and height of each view, in mm."""
        return np.array([np.diff(self.get_extent(view))[::2] for view in VIEWS])

    def add_view_axes(
        self, figure: Figure, view: AnatomicalView, bounds: tuple[float, ...], show_orientation: bool = True
    ) -> Axes:
        """Add frameless axes in mm to `figure`; `bounds` is (left, bottom, width, height) in inches."""
        axes = figure.add_axes(tuple(bounds / np.tile(figure.get_size_inches(), 2)))
        axes.set_axis_off()
        axes.set(xlim=self.get_extent(view)[:2], ylim=self.get_extent(view)[2:])
        for letter, x in zip(view.orientation_labels if show_orientation else "", (0.06, 0.94), strict=False):
            axes.text(x, 0.9, letter, transform=axes.transAxes, color=palette.GRAY, ha="center", size=8)
        return axes


def draw_glass_brain(axes: Axes, brain: BrainAtlas, view: AnatomicalView) -> None:
    for line in brain.silhouettes[view]:
        axes.fill(*line.T, facecolor=palette.BACKGROUND, edgecolor=palette.LIGHT_GRAY, lw=0.8, zorder=0)


def draw_slice(axes: Axes, brain: BrainAtlas, view: AnatomicalView, mask: np.ndarray, color: str) -> float:
    """Draw the slice with the largest area of `mask`, filled with `color`; return its coordinate in mm.

    An empty `mask` draws the glass brain and returns NaN.
    """
    areas = mask.sum(axis=(view.x_axis, view.y_axis))
    if not areas.any():
        draw_glass_brain(axes, brain, view)
        return np.nan
    largest = np.flatnonzero(areas == areas.max())
    slice_index = largest[len(largest) // 2]
    labels = brain.labels.take(slice_index, view.normal_axis)
    if brain.underlay is None:  # without a template, shade neighbouring regions differently
        intensity, foreground = 0.66 + 0.24 * (labels * 0.618 % 1), labels > 0
    else:
        plane, (vmin, vmax) = brain.underlay.take(slice_index, view.normal_axis), brain.intensity_range
        intensity, foreground = np.clip((plane - vmin) / (vmax - vmin or 1), 0, 1), plane > 0.08 * vmax
    background = np.where(foreground, 0.25 + 0.7 * intensity, 1.0).T
    axes.imshow(
        background, "gray", vmin=0, vmax=1, origin="lower", extent=brain.get_extent(view), aspect="auto"
    )
    region_mask = mask.take(slice_index, view.normal_axis)
    overlay = np.zeros((*region_mask.T.shape, 4))
    overlay[region_mask.T] = (*to_rgb(color), 0.75)
    axes.imshow(overlay, origin="lower", extent=brain.get_extent(view), aspect="auto")
    axes.add_collection(LineCollection(brain.find_contours(region_mask, view), colors=color, linewidths=0.8))
    return float(brain.grid[view.normal_axis][slice_index])


def _smooth_mask(plane: np.ndarray) -> np.ndarray:
    """Smooth the binary image `plane` with a box filter, so that its contours are not aliased."""
    smoothed = plane.astype(float)
    for axis in (0, 1, 0, 1):
        smoothed = (np.roll(smoothed, 1, axis) + smoothed + np.roll(smoothed, -1, axis)) / 3
    smoothed[[0, -1]] = smoothed[:, [0, -1]] = 0  # closes every contour
    return smoothed
