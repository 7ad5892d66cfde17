"""Normalise, smooth and average in regions as one linear operator: y_t = R G N x_t.

N samples the run at the template's points, G smooths, and R averages each region. Row r of W = R G N is
N' G' R_r, so smoothing and warping are done once for each region instead of once for each volume.
"""

from functools import cached_property

import numpy as np
from scipy import sparse

from boldgraph.imaging.grid import Grid
from boldgraph.imaging.smoothing import apply_separable_filter, make_smoothing_matrices
from boldgraph.imaging.trilinear import apply_interpolation
from boldgraph.preprocess.extraction.region_means import (
    Box,
    build_sparse_rows,
    compute_partial_volumes,
    crop_to_support,
    iter_region_weights,
)

WEIGHT_CUTOFF = 1e-5  # relative to a row's largest weight
_BLOCK_VOXELS = 4096
_F = np.float32


class TemplateResampler:
    """The resampling and smoothing of a run's volumes from the grid `source` to the template `grid`.

    `points` (3, *grid.shape) holds each template point's position in the run, in voxels. Only `valid` voxels
    contribute: smoothing by `fwhm` mm is normalised by their mask m, G(m x) / G(m).
    """

    def __init__(self, grid: Grid, points: np.ndarray, source: Grid, valid: np.ndarray, fwhm: float) -> None:
        self.grid, self.source, self.valid = grid, source, valid.astype(_F).ravel()
        self.points = np.ascontiguousarray(points, _F)
        self.filters = [
            np.where(matrix < WEIGHT_CUTOFF * matrix.max(), 0, matrix)
            for matrix in make_smoothing_matrices(grid, fwhm)
        ]
        self.coverage = self.interpolate_volume(self.valid)
        self.smoothed_coverage = np.maximum(apply_separable_filter(self.coverage, self.filters), _F(1e-6))

    def interpolate_volume(self, volume: np.ndarray) -> np.ndarray:
        """Return N x: trilinear values on the template grid, and zero outside the run's field of view."""
        values = np.zeros(self.grid.shape, _F)
        apply_interpolation(
            volume.reshape(self.source.shape), self.points.reshape(3, -1), values.ravel(), False
        )
        return values

    def apply_adjoint(self, values: np.ndarray, box: Box = ()) -> np.ndarray:
        """Return N' v, flat: the `values` in `box` of the template grid, distributed to the run's voxels."""
        volume, points = np.zeros(self.source.shape, _F), self.points[(slice(None), *box)]
        apply_interpolation(volume, np.ascontiguousarray(points).reshape(3, -1), values.ravel(), True)
        return volume.ravel()

    def normalise_volume(self, volume: np.ndarray) -> np.ndarray:
        """Return G N x: `volume` in template space, smoothed, and zero where the run has no data."""
        return (
            apply_separable_filter(self.interpolate_volume(volume.ravel() * self.valid), self.filters)
            * self._scale
        )

    def project_map(self, image: np.ndarray, grid: Grid) -> np.ndarray:
        """Return the mean of the template-space `image` in each of the run's voxels, flat."""
        image, overlaps = compute_partial_volumes(image, grid, self.grid)
        return (
            self.apply_adjoint(apply_separable_filter(image.astype(_F), overlaps))
            * self.valid
            / self._density
        )

    def compute_region_weights(
        self, atlas: np.ndarray, grid: Grid, region_count: int
    ) -> tuple[sparse.csr_array, np.ndarray]:
        """Return W (regions, voxels), whose rows sum to 1, and the covered fraction of each region."""
        indices, weights = [np.empty(0, np.int32)] * region_count, [np.empty(0, _F)] * region_count
        coverage = np.zeros(region_count)
        for region, box, average in iter_region_weights(atlas, grid, self.grid, region_count):
            average = average * self.coverage[box]
            coverage[region] = average.sum()
            if coverage[region] > 0:
                smoothed_box, filters = crop_to_support(
                    [matrix[:, voxel_range] for matrix, voxel_range in zip(self.filters, box, strict=True)]
                )
                smoothed = apply_separable_filter(average / self.smoothed_coverage[box], filters)
                smoothed[smoothed < WEIGHT_CUTOFF * smoothed.max()] = 0
                row = self.apply_adjoint(smoothed, smoothed_box) * self.valid
                indices[region] = np.flatnonzero(row > 0).astype(np.int32)
                weights[region] = row[indices[region]] / _F(row[indices[region]].sum(dtype=float))
        return build_sparse_rows(weights, indices, self.source.size), np.clip(coverage, 0, 1)

    @cached_property
    def _scale(self) -> np.ndarray:
        return (self.coverage >= 0.5) / self.smoothed_coverage

    @cached_property
    def _density(self) -> np.ndarray:
        return np.maximum(self.apply_adjoint(np.ones(self.grid.shape, _F)), _F(1e-6))


class RegionOperator:
    """Sparse `weights` (rows, voxels) as dense blocks of adjacent voxels, which BLAS multiplies fastest."""

    def __init__(self, weights: sparse.csr_array) -> None:
        columns, self.row_count = weights.tocsc(), weights.shape[0]
        self.voxels = np.flatnonzero(np.diff(columns.indptr))
        self.blocks = []
        for start in range(0, len(self.voxels), _BLOCK_VOXELS):
            voxel_range = slice(start, start + _BLOCK_VOXELS)
            block_weights = columns[:, self.voxels[voxel_range]]
            rows = np.flatnonzero(np.bincount(block_weights.indices))
            self.blocks.append((voxel_range, rows, block_weights[rows].toarray().T))

    def __call__(self, block: np.ndarray) -> np.ndarray:
        """Return (volumes, rows) for `block`, the (volumes, len(self.voxels)) values at `self.voxels`."""
        result = np.zeros((len(block), self.row_count))
        for voxel_range, rows, weights in self.blocks:
            result[:, rows] += block[:, voxel_range] @ weights
        return result

    def compute_noise_correlation(self) -> np.ndarray:
        """Return W W' scaled to a unit diagonal: the correlation between rows under white noise."""
        gram = np.zeros((self.row_count, self.row_count))
        for _, rows, weights in self.blocks:
            gram[np.ix_(rows, rows)] += weights.T.astype(float) @ weights
        scale = np.sqrt(np.maximum(np.diag(gram), 1e-300))
        return gram / scale / scale[:, None]
