"""Voxel grids, and affine transforms between voxel indices and world coordinates."""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property

import nibabel as nib
import numpy as np
from nibabel.affines import apply_affine, from_matvec, voxel_sizes
from nibabel.spatialimages import SpatialImage

IDENTITY = np.eye(4)
REVERSED_AXES = [2, 1, 0, 3]  # the affine's column order for an array with reversed axes


@dataclass(frozen=True, eq=False)
class Grid:
    """An array shape, and the (4, 4) affine that maps its indices to world coordinates in mm."""

    shape: tuple[int, ...]
    affine: np.ndarray

    @classmethod
    def from_image(cls, image: SpatialImage) -> Grid:
        """Return the grid of `get_image_array(image)`: the image's three spatial axes in reverse order."""
        return cls(tuple(int(n) for n in image.shape[2::-1]), image.affine[:, REVERSED_AXES])

    @classmethod
    def from_points(cls, points: np.ndarray, spacing: float, margin: float = 0.0) -> Grid:
        """Return the axis-aligned grid centred on the bounding box of `points` (n, 3) that contains it.

        `spacing` is the voxel size and `margin` the padding on each side, both in mm.
        """
        low, high = points.min(axis=0) - margin, points.max(axis=0) + margin
        shape = np.maximum(np.ceil((high - low) / spacing - 1e-3).astype(int) + 1, 2)
        origin = (low + high - (shape - 1) * spacing) / 2
        return cls(tuple(shape.tolist()), from_matvec(np.eye(3) * spacing, origin))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def spacing(self) -> np.ndarray:
        return voxel_sizes(self.affine)

    @property
    def extent(self) -> np.ndarray:
        """The side lengths of the field of view, in mm."""
        return self.spacing * self.shape

    @property
    def voxel_volume(self) -> float:
        return abs(float(np.linalg.det(self.affine)))

    @cached_property
    def inverse(self) -> np.ndarray:
        return np.linalg.inv(self.affine)

    @property
    def centre(self) -> np.ndarray:
        return apply_affine(self.affine, (np.array(self.shape) - 1) / 2)

    @property
    def corners(self) -> np.ndarray:
        """The world coordinates (8, 3) of the corner voxels' centres."""
        return apply_affine(self.affine, list(itertools.product(*((0, n - 1) for n in self.shape))))

    def get_indices(self) -> np.ndarray:
        """Return the index of every voxel in memory order, as (3, voxels) float32."""
        return np.indices(self.shape, dtype=np.float32).reshape(3, -1)

    def get_world_points(self, transform: np.ndarray = IDENTITY) -> np.ndarray:
        """Return each voxel centre's world coordinates after `transform`, as (3, *shape) float32."""
        matrix = (transform @ self.affine).astype(np.float32)[:3, :, None, None, None]
        i, j, k = np.indices(self.shape, np.float32, sparse=True)
        return (matrix[:, 3] + matrix[:, 0] * i + matrix[:, 1] * j) + matrix[:, 2] * k

    def get_index_transform(self, transform: np.ndarray) -> np.ndarray:
        """Convert the world `transform` (..., 4, 4) to a transform of this grid's indices."""
        return self.inverse @ transform @ self.affine

    def compute_max_displacement(self, matrices: np.ndarray) -> np.ndarray:
        """Return an upper bound (..., 3), in voxels, on the displacement by the index `matrices`."""
        displacement, half_shape = matrices[..., :3, :] - np.eye(3, 4), np.array(self.shape) / 2
        return abs(displacement[..., :3] @ half_shape + displacement[..., 3]) + abs(displacement[..., :3]) @ (
            half_shape + 1
        )

    def contains_indices(self, indices: np.ndarray) -> np.ndarray:
        """Return which `indices` (3, ...) are in the field of view, which ends at the outer voxel faces."""
        i, j, k = ((index >= -0.5) & (index <= n - 0.5) for index, n in zip(indices, self.shape, strict=True))
        return i & j & k

    def contains_grid(self, grid: Grid, transform: np.ndarray = IDENTITY) -> np.ndarray:
        """Return which voxel centres of `grid` are in this field of view after `transform`."""
        return self.contains_indices(grid.get_world_points(self.inverse @ transform))

    def to_image(self, array: np.ndarray) -> nib.Nifti1Image:
        """Wrap `array` in a NIfTI image, reversing its axes. This inverts `get_image_array`."""
        return nib.Nifti1Image(array.T, self.affine[:, REVERSED_AXES], dtype=array.dtype)


def get_image_array(image: SpatialImage) -> np.ndarray:
    """Return the values of `image` as C-ordered float32, with axes reversed as in `Grid.from_image`."""
    return np.ascontiguousarray(np.asanyarray(image.dataobj).T, dtype=np.float32)


def make_translation(shift: np.ndarray) -> np.ndarray:
    """Return the (4, 4) transform that translates by `shift`."""
    return from_matvec(np.eye(3), np.asarray(shift, float))


def transform_points(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Apply the affine `matrix` to `points` (3, ...), in single precision."""
    rows = matrix[:3].astype(np.float32)
    transformed_points = rows[:, :3] @ points.reshape(3, -1)
    transformed_points += rows[:, 3:]
    return transformed_points.reshape(points.shape)
