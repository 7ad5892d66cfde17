"""A 3D image in world coordinates, with trilinear sampling."""

from dataclasses import dataclass

import nibabel as nib
import numpy as np
from nibabel.affines import apply_affine, from_matvec

from boldgraph.imaging.grid import IDENTITY, Grid
from boldgraph.imaging.smoothing import apply_separable_filter, make_gaussian_matrix
from boldgraph.imaging.trilinear import resample_volume


def extract_rigid_transform(transform: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Return the rigid transform nearest to the affine `transform`, equal to it at `centre`."""
    left, _, right = np.linalg.svd(transform[:3, :3])
    return from_matvec(left @ right, apply_affine(transform, centre) - left @ right @ centre)


def transform_vectors(matrix: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Apply the linear part of `matrix` to `vectors` (3, ...), in single precision."""
    return (matrix[:3, :3].astype(np.float32) @ vectors.reshape(3, -1)).reshape(vectors.shape)


@dataclass(frozen=True, eq=False)
class ImageVolume:
    """A C-ordered 3D float32 array, at least two voxels along each axis, and its voxel-to-world affine."""

    data: np.ndarray
    affine: np.ndarray

    @classmethod
    def from_image(cls, image: nib.Nifti1Image) -> ImageVolume:
        """Load `image` in RAS order, so that storage order changes no result. Non-finite values become 0."""
        image = nib.as_closest_canonical(image)
        data = np.asanyarray(image.dataobj).astype(np.float32, order="C")
        data[~np.isfinite(data)] = 0
        return cls(data, image.affine)

    @property
    def grid(self) -> Grid:
        return Grid(self.data.shape, self.affine)

    def to_image(self, dtype: type = np.float32) -> nib.Nifti1Image:
        return nib.Nifti1Image(self.data.astype(dtype), self.affine)

    def resample_to_grid(
        self,
        grid: Grid,
        transform: np.ndarray = IDENTITY,
        displacement: np.ndarray | None = None,
        clamp: bool = True,
    ) -> np.ndarray:
        """Return trilinear values at transform(x + displacement(x)) for the points x of `grid`.

        `displacement` is (3, *grid.shape), in mm. Outside the image, values are the edge's if `clamp`, else
        zero.
        """
        to_voxels = np.linalg.inv(self.affine) @ transform
        shift = np.empty((0, 0, 0, 0), np.float32)
        if displacement is not None:
            shift = transform_vectors(to_voxels, displacement)
        out = np.empty(grid.shape, np.float32)
        resample_volume(self.data, to_voxels @ grid.affine, shift, clamp, out)
        return out

    def sample_points(self, points: np.ndarray, clamp: bool = True) -> np.ndarray:
        """Return trilinear values at the world coordinates `points` (3, ...)."""
        points = np.asarray(points, np.float32)
        origin = Grid((1, 1, points[0].size), np.diag([0.0, 0.0, 0.0, 1.0]))
        return self.resample_to_grid(origin, IDENTITY, points.reshape(3, 1, 1, -1), clamp).reshape(
            points.shape[1:]
        )

    def smooth_and_downsample(self, sigma: float) -> ImageVolume:
        """Smooth to a total Gaussian width of `sigma` mm, and downsample finer axes to that voxel size.

        A voxel's own width counts as 0.35 of its size, so thick slices are not smoothed twice.
        """
        shape, sigmas = np.array(self.data.shape), sigma / self.grid.spacing
        sizes = np.ceil((shape - 1) / np.maximum(sigmas, 1) - 1e-3).astype(int) + 1
        widths = np.sqrt(np.maximum(sigmas**2 - 0.35**2, 0))
        matrices = [
            make_gaussian_matrix(n, width, np.linspace(0, n - 1, size))
            for n, width, size in zip(shape, widths, sizes, strict=True)
        ]
        affine = self.affine @ np.diag([*((shape - 1) / (sizes - 1)), 1])
        return ImageVolume(apply_separable_filter(self.data, matrices), affine)
