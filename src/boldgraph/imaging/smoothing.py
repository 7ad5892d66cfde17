"""Gaussian smoothing as in SPM. A linear filter along one axis is represented as a small matrix."""

import math
from collections.abc import Sequence

import numpy as np

from boldgraph.imaging.grid import Grid

FWHM_PER_SIGMA = math.sqrt(8 * math.log(2))


def make_smoothing_kernel(fwhm: float) -> np.ndarray:
    """Return a Gaussian of `fwhm` voxels convolved with the linear B-spline, normalised to sum to 1.

    k(i) = F(i + 1) - 2 F(i) + F(i - 1) for |i| <= 6 s, where F(x) = x Phi(x / s) + s phi(x / s).
    """
    sigma = fwhm / FWHM_PER_SIGMA
    radius = math.floor(6 * sigma + 0.5)
    if radius == 0:
        return np.ones(1)
    z = np.arange(-radius - 1, radius + 2) / sigma
    cumulative = np.array([math.erfc(-value / math.sqrt(2)) / 2 for value in z])
    kernel = np.diff(z * cumulative + np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi), 2)
    return kernel / kernel.sum()


def make_smoothing_matrices(grid: Grid, fwhm: float, normalised: Sequence[int] = ()) -> list[np.ndarray]:
    """Return an (n, n) smoothing matrix of `fwhm` mm for each axis of `grid`.

    The volume is zero-padded, except along the `normalised` axes, where each row is rescaled to sum to 1.
    """
    matrices = []
    for axis, (n, spacing) in enumerate(zip(grid.shape, grid.spacing, strict=True)):
        kernel = make_smoothing_kernel(fwhm / spacing)
        tail = np.pad(kernel[len(kernel) // 2 :], (0, n))
        matrix = tail[np.abs(np.arange(n) - np.arange(n)[:, None])]
        matrices.append(to_float32(matrix / matrix.sum(1, keepdims=True) if axis in normalised else matrix))
    return matrices


def make_spm_matrices(grid: Grid, fwhm: float) -> list[np.ndarray]:
    """Return SPM's smoothing matrices: zero padding within slices, renormalisation across slices."""
    return make_smoothing_matrices(grid, fwhm, normalised=[0])


def make_gaussian_matrix(size: int, sigma: float, positions: np.ndarray | None = None) -> np.ndarray:
    """Return the (positions, size) matrix of Gaussian averages of `size` samples, with `sigma` in samples.

    By default, `positions` are the samples themselves.
    """
    offsets = np.arange(size) - (np.arange(size) if positions is None else positions)[:, None]
    weights = np.exp(-0.5 * (offsets / max(sigma, 0.1)) ** 2)
    return to_float32(weights / weights.sum(axis=1, keepdims=True))


def to_float32(matrix: np.ndarray) -> np.ndarray:
    """Convert `matrix` to float32, zeroing tiny entries whose products would be denormal and very slow."""
    return np.where(abs(matrix) < 1e-9, 0, matrix).astype(np.float32)


def apply_separable_filter(volume: np.ndarray, matrices: Sequence[np.ndarray]) -> np.ndarray:
    """Apply one (outputs, inputs) matrix along each of the three axes of `volume`."""
    first, second, third = matrices
    rows = (volume.reshape(-1, volume.shape[2]) @ third.T).reshape(*volume.shape[:2], -1)
    planes = second @ rows
    return (first @ planes.reshape(len(planes), -1)).reshape(-1, *planes.shape[1:])
