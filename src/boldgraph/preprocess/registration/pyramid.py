"""Multi-resolution representations of the moving and reference images, computed on demand."""

from dataclasses import dataclass

import numpy as np
from nibabel.affines import apply_affine

from boldgraph.errors import ScanError
from boldgraph.imaging.grid import Grid
from boldgraph.preprocess.registration.block_correlation import BLOCK_SIZE
from boldgraph.preprocess.registration.volume import ImageVolume

MIN_AXIS_VOXELS = 3  # voxels


class ImagePyramid:
    """An image scaled so that bright tissue is about 1, with a cache of smoothed copies."""

    def __init__(self, volume: ImageVolume) -> None:
        if min(volume.data.shape) < MIN_AXIS_VOXELS:
            raise ScanError(
                f"an image of {volume.data.shape} voxels is too thin to register in three dimensions"
            )
        data = volume.data
        bright = data[data > max(data.mean(), 0)]
        if bright.size == 0 or data.min() == data.max():
            raise ScanError("the image is blank, so it cannot be registered")
        scale = np.percentile(bright[:: bright.size // 100_000 + 1], 98)
        # The origin's last digits depend on the storage order, and the optimiser would amplify them.
        affine, quantum = volume.affine.copy(), 2 ** np.round(np.log2(volume.grid.spacing.min()) - 8)
        affine[:3, 3] = np.round(affine[:3, 3] / quantum) * quantum
        scaled = data / np.float32(scale)
        self.volume = ImageVolume(np.clip(scaled, 0, 1.5, out=scaled), affine)
        self.grid = self.volume.grid
        self._smoothed: dict[float, ImageVolume] = {}

    def get_smoothed(self, spacing: float) -> ImageVolume:
        """Return the image smoothed for sampling every `spacing` mm."""
        if spacing not in self._smoothed:
            self._smoothed[spacing] = self.volume.smooth_and_downsample(spacing / 2)
        return self._smoothed[spacing]


@dataclass(frozen=True, eq=False)
class ReferenceLevel:
    """Reference intensities on one grid, and the signed distance (u) to the brain; inf outside the image."""

    grid: Grid
    values: np.ndarray
    distance: np.ndarray


@dataclass(frozen=True, eq=False)
class ReferenceBlocks:
    """The compared points of one level, sorted by block.

    `points` (n, 3) are in mm from the brain's centre; `values` and `block_indices` are (n,).
    """

    values: np.ndarray
    block_indices: np.ndarray
    points: np.ndarray


class RegistrationReference:
    """The fixed image, with the signed `distance` (mm) to its brain's surface, negative inside.

    `unit` is u in mm. Points up to `rim` u outside the brain are also compared: around a brain-only template,
    the dark rim substitutes for the skull.
    """

    def __init__(self, volume: ImageVolume, distance: ImageVolume, unit: float, rim: float) -> None:
        self.pyramid, self.distance, self.unit, self.rim = ImagePyramid(volume), distance, unit, rim
        coarse = Grid.from_points(distance.grid.corners, 2 * unit)
        inside = (distance.resample_to_grid(coarse, clamp=False) < 0) & volume.grid.contains_grid(coarse)
        if not inside.any():
            raise ScanError("the image holds no part of the brain")
        self.brain = apply_affine(coarse.affine, np.argwhere(inside))
        self.centre = self.brain.mean(axis=0)
        self.radius = float(np.sqrt(self.brain.var(axis=0).sum()))
        self._bounds = np.array([self.brain.min(axis=0), self.brain.max(axis=0)])
        self._levels: dict[float, ReferenceLevel] = {}
        self._blocks: dict[float, ReferenceBlocks] = {}

    def get_grid(self, level: float, margin: float = 5.0) -> Grid:
        """Return the grid of spacing `level` u that contains the brain with a margin of `margin` u."""
        return Grid.from_points(self._bounds, level * self.unit, margin * self.unit)

    def get_level(self, level: float) -> ReferenceLevel:
        if level not in self._levels:
            grid = self.get_grid(level)
            distance = self.distance.resample_to_grid(grid) / np.float32(self.unit)
            distance[~self.pyramid.grid.contains_grid(grid)] = np.inf
            self._levels[level] = ReferenceLevel(
                grid, self.pyramid.get_smoothed(level * self.unit).resample_to_grid(grid), distance
            )
        return self._levels[level]

    def get_blocks(self, level: float) -> ReferenceBlocks:
        if level not in self._blocks:
            fixed = self.get_level(level)
            grid, comparison_mask = fixed.grid, fixed.distance <= self.rim
            padded = np.pad(comparison_mask, [(0, -n % BLOCK_SIZE) for n in grid.shape])
            split = padded.reshape([part for n in padded.shape for part in (n // BLOCK_SIZE, BLOCK_SIZE)])
            cells = np.array(np.nonzero(split.transpose(0, 2, 4, 1, 3, 5)))
            voxels = cells[:3] * BLOCK_SIZE + cells[3:]
            self._blocks[level] = ReferenceBlocks(
                fixed.values[tuple(voxels)],
                np.ravel_multi_index(tuple(cells[:3]), split.shape[::2]),
                np.ascontiguousarray(apply_affine(grid.affine, voxels.T) - self.centre, np.float32),
            )
        return self._blocks[level]
