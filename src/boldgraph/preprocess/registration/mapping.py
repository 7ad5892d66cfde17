"""The spatial mapping from a template to a scan: a displacement field, then an affine transform."""

from dataclasses import dataclass

import numpy as np
from nibabel.affines import apply_affine

from boldgraph.imaging.grid import IDENTITY, Grid
from boldgraph.preprocess.registration.volume import ImageVolume, transform_vectors


@dataclass(frozen=True, eq=False)
class DisplacementField:
    """Displacements (3, X, Y, Z) in mm, on a grid with the voxel-to-world matrix `affine`."""

    vectors: np.ndarray
    affine: np.ndarray

    @property
    def grid(self) -> Grid:
        return Grid(self.vectors.shape[1:], self.affine)

    def resample_to_grid(
        self, grid: Grid, transform: np.ndarray = IDENTITY, displacement: np.ndarray | None = None
    ) -> np.ndarray:
        """Resample each component trilinearly onto `grid`, and return (3, *grid.shape)."""
        return np.stack(
            [
                ImageVolume(component, self.affine).resample_to_grid(grid, transform, displacement)
                for component in self.vectors
            ]
        )

    def compute_jacobian(self) -> ImageVolume:
        """Return the Jacobian determinant det(I + dD/dx). The grid must be axis-aligned."""
        gradients = np.gradient(self.vectors, *self.grid.spacing.tolist(), axis=(1, 2, 3))
        a, b, c = (
            gradient + np.eye(3, dtype=np.float32)[n, :, None, None, None]
            for n, gradient in enumerate(gradients)
        )
        return ImageVolume(
            np.ascontiguousarray((a * np.cross(b, c, axis=0)).sum(axis=0), np.float32), self.affine
        )


@dataclass(frozen=True, eq=False)
class SpatialMapping:
    """The map from world coordinates x, usually in a template, to transform(x + field(x)) in a scan."""

    transform: np.ndarray
    field: DisplacementField

    def transform_points(self, points: np.ndarray) -> np.ndarray:
        """Return the mapped world coordinates (n, 3) of `points` (n, 3)."""
        displacements = [
            ImageVolume(component, self.field.affine).sample_points(points.T)
            for component in self.field.vectors
        ]
        return apply_affine(self.transform, points + np.transpose(displacements))

    def get_positions(self, grid: Grid) -> np.ndarray:
        """Return the world position (3, *grid.shape) in the scan of each point of the template `grid`."""
        return grid.get_world_points(self.transform) + transform_vectors(
            self.transform, self.field.resample_to_grid(grid)
        )

    def resample_scan(self, scan: ImageVolume, grid: Grid) -> ImageVolume:
        """Resample `scan` onto the template `grid`, with zeros outside its field of view."""
        return ImageVolume(
            scan.resample_to_grid(grid, self.transform, self.field.resample_to_grid(grid), clamp=False),
            grid.affine,
        )
