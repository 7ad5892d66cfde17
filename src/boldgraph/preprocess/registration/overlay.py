"""Mosaics for visual quality control: a scan in template space, with the template's contours."""

import numpy as np
from nibabel.affines import apply_affine
from PIL import Image, ImageDraw

from boldgraph.imaging.grid import Grid
from boldgraph.preprocess.registration.mapping import SpatialMapping
from boldgraph.preprocess.registration.template import Template
from boldgraph.preprocess.registration.volume import ImageVolume

SLICE_POSITIONS = (0.25, 0.4, 0.55, 0.75)  # as fractions of the brain's extent
PIXELS_PER_UNIT = 2
MARGIN = 7  # u
GREY_LEVELS = 32
BRAIN_COLOUR, TISSUE_COLOUR = (255, 92, 60), (80, 200, 255)  # RGB of the two contours


def render_overlay(
    scan: ImageVolume, template: Template, mapping: SpatialMapping | None = None
) -> Image.Image:
    """Render rows of axial, coronal and sagittal slices, with left on the left and anterior to the right.

    The contours are the template's brain mask and its main tissue boundary. If `mapping` is None, `scan` is
    already in template space.
    """
    unit, distance = template.unit, template.distance
    brain = apply_affine(distance.affine, np.argwhere(distance.data < 0)[::23])
    grid = Grid.from_points(brain, unit / PIXELS_PER_UNIT, MARGIN * unit)
    tissue = template.image.smooth_and_downsample(0.75 * unit)
    tissue_threshold = _compute_isodata_threshold(
        tissue.sample_points(brain.T)[distance.sample_points(brain.T) < -2 * unit]
    )

    planes = [
        _make_slice_grid(grid, axis, brain[:, axis].min() + position * np.ptp(brain[:, axis]))
        for axis in (2, 1, 0)
        for position in SLICE_POSITIONS
    ]
    slices = [
        mapping.resample_scan(scan, plane).data if mapping else scan.resample_to_grid(plane, clamp=False)
        for plane in planes
    ]
    depths = [-distance.resample_to_grid(plane) / unit for plane in planes]
    brain_values = np.concatenate(
        [values[(depth > 0) & (values > 0)] for values, depth in zip(slices, depths, strict=True)]
    )
    display_max = 1.15 * np.percentile(brain_values, 98) if brain_values.size else 1.0

    tiles = []
    for plane, values, depth in zip(planes, slices, depths, strict=True):
        tile = np.round(np.clip(values / display_max, 0, 1) ** 0.8 * (GREY_LEVELS - 1)).astype(np.uint8)
        tile[_find_outline(tissue.resample_to_grid(plane) > tissue_threshold) & (depth > 1.5)] = (
            GREY_LEVELS + 1
        )
        tile[_find_outline(depth > 0)] = GREY_LEVELS
        tiles.append(tile.squeeze().T[::-1])
    return _build_mosaic(
        [tiles[start : start + len(SLICE_POSITIONS)] for start in range(0, len(tiles), len(SLICE_POSITIONS))]
    )


def _make_slice_grid(grid: Grid, axis: int, position: float) -> Grid:
    affine = grid.affine.copy()
    affine[axis, 3] = position
    return Grid(tuple(1 if n == axis else size for n, size in enumerate(grid.shape)), affine)


def _find_outline(inside: np.ndarray) -> np.ndarray:
    return np.any([inside != np.roll(inside, 1, axis) for axis in range(3)], axis=0)


def _compute_isodata_threshold(values: np.ndarray) -> float:
    """Return the threshold midway between the means of the `values` below and above it."""
    threshold = float(values.mean())
    for _ in range(10):
        if (brighter := values > threshold).any() and not brighter.all():
            threshold = float(values[brighter].mean() + values[~brighter].mean()) / 2
    return threshold


def _build_mosaic(rows: list[list[np.ndarray]]) -> Image.Image:
    """Join the tiles in `rows` into a palette image, which compresses well."""
    width = max(tile.shape[1] for row in rows for tile in row)

    def pad_tile(tile: np.ndarray) -> np.ndarray:
        padding = width - tile.shape[1]
        return np.pad(tile, ((0, 0), (padding // 2, padding - padding // 2)))

    image = Image.fromarray(np.block([[pad_tile(tile) for tile in row] for row in rows]))
    image.putpalette(
        [*np.repeat(np.linspace(0, 255, GREY_LEVELS).astype(int), 3).tolist(), *BRAIN_COLOUR, *TISSUE_COLOUR]
    )
    ImageDraw.Draw(image).text((4, 4), "L", fill=GREY_LEVELS - 1)
    return image
