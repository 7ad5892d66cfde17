"""Correct slice timing, motion, unwarp and distortion together, with one cubic resampling of each volume."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np

from boldgraph.imaging.grid import Grid, transform_points
from boldgraph.imaging.run import BoldRun
from boldgraph.imaging.spline import CubicSpline
from boldgraph.preprocess.motion.slice_timing import shift_slices


@dataclass(frozen=True, eq=False)
class RunCorrection:
    """The corrections estimated for a run. Shifts are in voxels along the phase-encoding axis.

    Voxel x of the corrected volume t is sampled at transforms[t] (x + distortion(x) + angles[t] @ unwarp(x)).
    """

    transforms: np.ndarray  # (volumes, 4, 4)
    non_steady: int = 0
    slice_axis: int = 0
    slice_shifts: np.ndarray | None = None  # (slices,) in volumes
    phase_axis: int = 1
    distortion: np.ndarray | None = None  # (*shape)
    unwarp: np.ndarray | None = None  # (3, *shape)
    angles: np.ndarray | None = None  # (volumes, 3)

    def correct_run(self, run: BoldRun, voxels: np.ndarray | slice = slice(None)) -> Iterator[np.ndarray]:
        """Yield the values of each corrected volume of `run` at the flat indices `voxels`."""
        volumes = iter(run)
        if self.slice_shifts is not None:  # exclude dummy scans, whose high intensity would cause ringing
            volumes = chain(
                islice(volumes, self.non_steady), shift_slices(volumes, self.slice_shifts, self.slice_axis)
            )
        return self.resample_volumes(enumerate(volumes), run.grid, voxels)

    def resample_volumes(
        self, volumes: Iterable[tuple[int, np.ndarray]], grid: Grid, voxels: np.ndarray | slice = slice(None)
    ) -> Iterator[np.ndarray]:
        """Apply only the spatial corrections to `volumes`, given as (volume index, volume) pairs."""
        points = np.ascontiguousarray(self.get_sample_points(grid)[:, voxels])
        matrices = grid.get_index_transform(self.transforms)
        base_positions = points[self.phase_axis].copy()
        fields = None if self.unwarp is None else np.ascontiguousarray(self.unwarp.reshape(3, -1)[:, voxels])
        jacobian = (
            None
            if self.distortion is None
            else compute_shift_jacobian(self.distortion, self.phase_axis).ravel()[voxels]
        )
        for t, volume in volumes:
            if fields is not None and self.angles is not None:
                points[self.phase_axis] = base_positions + self.angles[t].astype(np.float32) @ fields
            values = CubicSpline(volume)(points, matrices[t])
            yield values if jacobian is None else values * jacobian

    def compute_coverage_mask(self, grid: Grid) -> np.ndarray:
        """Return the mask of voxels whose centre is in the field of view in at least 95% of steady volumes.

        The tolerance keeps one abrupt movement from removing a slice from the whole run.
        """
        matrices = grid.get_index_transform(self.transforms[self.non_steady :])[:, :3].astype(np.float32)
        matrices = matrices[:: len(matrices) // 100 + 1]
        points, half_shape = self.get_sample_points(grid), np.array(grid.shape, np.float32)[:, None] / 2
        max_displacement = grid.compute_max_displacement(matrices).max(0).astype(np.float32)[:, None]
        edge_indices = np.flatnonzero((abs(points + 0.5 - half_shape) + max_displacement > half_shape).any(0))
        edge_points, outside_counts = points[:, edge_indices], np.zeros(grid.size, int)
        outside_counts[edge_indices] = sum(
            ~grid.contains_indices(transform_points(matrix, edge_points)) for matrix in matrices
        )
        return (outside_counts <= 0.05 * len(matrices)).reshape(grid.shape)

    def get_sample_points(self, grid: Grid) -> np.ndarray:
        """Return the indices (3, voxels) of `grid`, displaced by the static distortion."""
        points = grid.get_indices()
        if self.distortion is not None:
            points[self.phase_axis] += self.distortion.ravel()
        return points


def compute_shift_jacobian(shift: np.ndarray, axis: int) -> np.ndarray:
    """Return the Jacobian of `shift` along `axis`, which corrects intensity for compression and expansion."""
    return np.clip(1 + np.gradient(shift, axis=axis), 0.1, None).astype(np.float32)
