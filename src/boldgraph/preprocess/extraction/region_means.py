"""Partial-volume region means: a voxel's weight is the fraction of the region that lies in it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import nibabel as nib
import numpy as np
from scipy import ndimage, sparse

from boldgraph.imaging.grid import Grid
from boldgraph.imaging.smoothing import apply_separable_filter, to_float32

Box = tuple[slice, ...]
MAX_SUBDIVIDED_VOXELS = 2**26  # voxels


@dataclass(frozen=True)
class RegionMeans:
    """The region means of template-space images, such as contrasts, on one grid.

    A row of `weights` (regions, image voxels) sums to the fraction of its region inside the image.
    """

    weights: sparse.csr_array

    @classmethod
    def from_atlas(
        cls, atlas: nib.Nifti1Image, region_count: int, shape: tuple[int, ...], affine: np.ndarray
    ) -> RegionMeans:
        """Build weights for an `atlas` with labels 1..region_count, and images of `shape` and `affine`."""
        labels, grid = np.asarray(atlas.dataobj), Grid(shape, affine)
        voxels = np.arange(grid.size).reshape(shape)
        indices, fractions = [np.empty(0, int)] * region_count, [np.empty(0, np.float32)] * region_count
        for region, box, average in iter_region_weights(
            labels, Grid(labels.shape, atlas.affine), grid, region_count
        ):
            indices[region], fractions[region] = voxels[box][average > 0], average[average > 0]
        return cls(build_sparse_rows(fractions, indices, grid.size).astype(float))

    def __call__(self, volume: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each region's mean and the fraction of it with data. NaN and zero mark missing voxels."""
        values = volume.ravel()
        valid = np.isfinite(values) & (values != 0)
        total, coverage = self.weights @ np.where(valid, values, 0), self.weights @ valid
        return total / np.where(coverage > 0, coverage, np.nan), coverage.round(3)


def iter_region_weights(
    atlas: np.ndarray, grid: Grid, target: Grid, region_count: int
) -> Iterator[tuple[int, Box, np.ndarray]]:
    """Yield (region index, box of `target`, fraction of the region in each voxel) for each label present."""
    sizes = (
        np.bincount(atlas[atlas > 0], minlength=region_count + 1) * grid.voxel_volume / target.voxel_volume
    )
    atlas, overlaps = compute_partial_volumes(atlas, grid, target)
    for region, extent in enumerate(ndimage.find_objects(atlas, region_count)):
        if extent is not None:
            box, matrices = crop_to_support(
                [matrix[:, index_range] for matrix, index_range in zip(overlaps, extent, strict=True)]
            )
            if all(matrix.size for matrix in matrices):
                indicator = (atlas[extent] == region + 1).astype(np.float32)
                yield region, box, apply_separable_filter(indicator, matrices) / np.float32(sizes[region + 1])


def compute_partial_volumes(
    image: np.ndarray, grid: Grid, target: Grid
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return `image` and, for each axis, the fraction of each `target` voxel that each of its voxels fills.

    An image that is oblique to `target` is first resampled on a subdivision of that grid.
    """
    matrix = target.inverse @ grid.affine
    scales = np.diag(matrix)[:3]
    if abs((matrix[:3, :3] - np.diag(scales)) * grid.shape).max() > 1e-2:
        max_subdivisions = max(2, np.cbrt(MAX_SUBDIVIDED_VOXELS / target.size) // 1)
        subdivisions = np.clip(np.ceil(2 * target.spacing / grid.spacing.min()), 2, max_subdivisions)
        subdivision_affine = np.diag([*1 / subdivisions, 1])
        subdivision_affine[:3, 3] = (1 / subdivisions - 1) / 2
        shape = tuple((subdivisions * target.shape).astype(int))
        image = ndimage.affine_transform(
            image,
            np.linalg.inv(matrix) @ subdivision_affine,
            output_shape=shape,
            order=0,
            mode="grid-constant",
        )
        matrix, scales = subdivision_affine, 1 / subdivisions
    overlaps = []
    for n, size, scale, offset in zip(image.shape, target.shape, scales, matrix[:3, 3], strict=True):
        distances = abs(np.arange(size)[:, None] - (scale * np.arange(n) + offset))
        overlap = np.clip((1 + abs(scale)) / 2 - distances, 0, min(1, abs(scale)))
        overlaps.append(to_float32(overlap.round(4)))  # grids that differ only by rounding are equal
    return image, overlaps


def crop_to_support(matrices: Sequence[np.ndarray]) -> tuple[Box, list[np.ndarray]]:
    """Return the box of outputs that `matrices` can make non-zero, and the matrices' rows in that box."""
    nonzero_rows = [np.flatnonzero(matrix.any(1)) for matrix in matrices]
    box = tuple(slice(rows[0], rows[-1] + 1) if len(rows) else slice(0) for rows in nonzero_rows)
    return box, [
        np.ascontiguousarray(matrix[index_range]) for matrix, index_range in zip(matrices, box, strict=True)
    ]


def build_sparse_rows(
    values: Sequence[np.ndarray], columns: Sequence[np.ndarray], column_count: int
) -> sparse.csr_array:
    """Return a (rows, column_count) CSR array from each row's `values` and `columns`."""
    starts = np.cumsum([0, *map(len, columns)], dtype=np.int32)
    indices = np.concatenate(columns, dtype=np.int32)
    return sparse.csr_array((np.concatenate(values), indices, starts), (len(values), column_count))
