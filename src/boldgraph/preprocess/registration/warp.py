"""Nonlinear registration: greedy composition of small smooth updates that increase the local correlation.

The statistics are masked, not the image, so the skull exerts no force and the brain's outline can still move.
Smooth quantities (local statistics, the displacement) are stored at nodes: every second grid point.
"""

from dataclasses import dataclass

import numpy as np

from boldgraph.imaging.grid import Grid
from boldgraph.imaging.smoothing import apply_separable_filter, make_gaussian_matrix
from boldgraph.preprocess.registration.block_correlation import VARIANCE_FLOOR
from boldgraph.preprocess.registration.mapping import DisplacementField
from boldgraph.preprocess.registration.pyramid import ImagePyramid, RegistrationReference

WARP_RIM_WIDTH = 1.5  # u beyond the brain that is compared
WINDOW_SIGMA = 1.5  # cells: sigma of the local statistics
STEP_SIZE_RANGE = (0.4, 0.05)  # cells: the largest displacement in a level's first and last iteration
BIAS_SIGMA = 6.0  # u: sigma of the intensity matching between the two images


@dataclass(frozen=True)
class WarpParameters:
    """The (level, iterations) `schedule`, and the sigmas in cells that smooth each update and the field."""

    schedule: tuple[tuple[int, int], ...]
    fluid: float
    elastic: float


WARP_PRESETS = {
    "full": WarpParameters(((4, 40), (3, 40), (2, 40), (1, 12)), fluid=3.5, elastic=0.7),
    "stiff": WarpParameters(((2, 20), (1, 8)), fluid=5.0, elastic=1.5),
    "none": WarpParameters((), fluid=0.0, elastic=0.0),
}


def _make_node_grid(grid: Grid) -> Grid:
    return Grid(tuple(n // 2 + 1 for n in grid.shape), grid.affine @ np.diag([2.0, 2.0, 2.0, 1.0]))


def _make_downsampling_matrices(grid: Grid, sigma: float) -> list[np.ndarray]:
    return [make_gaussian_matrix(n, sigma, 2.0 * np.arange(n // 2 + 1)) for n in grid.shape]


def _make_upsampling_matrices(grid: Grid) -> list[np.ndarray]:
    offsets = [np.arange(n)[:, None] / 2 - np.arange(n // 2 + 1) for n in grid.shape]
    return [np.maximum(1 - abs(offset), 0).astype(np.float32) for offset in offsets]


def _make_diffusion_matrix(size: int, sigma: float) -> np.ndarray:
    """Return a smoothing matrix of variance exactly sigma^2, which a sampled Gaussian lacks for sigma < 1."""
    difference = np.diff(np.eye(size), axis=0)
    steps = int(np.ceil(2 * sigma**2))
    step = np.eye(size) - sigma**2 / (2 * steps) * difference.T @ difference
    return np.linalg.matrix_power(step, steps).astype(np.float32)


def _filter_components(vectors: np.ndarray, matrices: list[np.ndarray]) -> np.ndarray:
    return np.stack([apply_separable_filter(component, matrices) for component in vectors])


def _estimate_bias_correction(f: np.ndarray, v: np.ndarray, mask: np.ndarray, sigma: float) -> np.ndarray:
    """Return the smooth gain that removes the coil bias of `v` relative to `f`.

    Uncorrected bias would be mistaken for structure in homogeneous tissue.
    """
    gaussians = [make_gaussian_matrix(n, sigma) for n in f.shape]
    return np.clip(
        (apply_separable_filter(mask * f, gaussians) + 1e-5)
        / (apply_separable_filter(mask * v, gaussians) + 1e-5),
        0.2,
        5,
    )


def estimate_warp(
    reference: RegistrationReference,
    moving: ImagePyramid,
    transform: np.ndarray,
    parameters: WarpParameters,
    squared: bool,
) -> DisplacementField:
    """Return the field D for which `moving` at transform(x + D(x)) best matches `reference` at x.

    With local moments of the reference f and the warped image v, the force is ((f - mean_f) - cov / var_v (v
    - mean_v)) / sqrt(var_f var_v) grad v, times the correlation if `squared`.
    """
    nodes = _make_node_grid(reference.get_grid(3))
    field = DisplacementField(np.zeros((3, *nodes.shape), np.float32), nodes.affine)
    for level, iterations in parameters.schedule:
        fixed, cell_size = reference.get_level(level), level * reference.unit
        grid, f, volume = fixed.grid, fixed.values, moving.get_smoothed(cell_size)
        nodes, upsampling = _make_node_grid(grid), _make_upsampling_matrices(grid)
        window = _make_downsampling_matrices(grid, WINDOW_SIGMA)
        fluid = _make_downsampling_matrices(grid, parameters.fluid)
        elastic = [_make_diffusion_matrix(n, parameters.elastic / 2) for n in nodes.shape]
        field = DisplacementField(field.resample_to_grid(nodes), nodes.affine)

        weight = ((fixed.distance <= WARP_RIM_WIDTH) & moving.grid.contains_grid(grid, transform)).astype(
            np.float32
        )
        weight_sum = apply_separable_filter(weight, window) + 1e-4
        mean_f = apply_separable_filter(weight * f, window) / weight_sum
        var_f = (
            np.maximum(apply_separable_filter(weight * f * f, window) / weight_sum - mean_f**2, 0)
            + VARIANCE_FLOOR
        )
        initial_warped = volume.resample_to_grid(
            grid, transform, _filter_components(field.vectors, upsampling)
        )
        bias_correction = _estimate_bias_correction(
            f, initial_warped, weight * (fixed.distance < -1), BIAS_SIGMA / level
        )
        for step in np.linspace(*STEP_SIZE_RANGE, iterations):
            v = bias_correction * volume.resample_to_grid(
                grid, transform, _filter_components(field.vectors, upsampling)
            )
            weighted = weight * v
            mean_v, vv, fv = (
                apply_separable_filter(moment, window) / weight_sum
                for moment in (weighted, weighted * v, weighted * f)
            )
            var_v, cov = np.maximum(vv - mean_v**2, 0) + VARIANCE_FLOOR, fv - mean_f * mean_v
            gain = cov / (var_f * var_v) if squared else 1 / np.sqrt(var_f * var_v)
            slope = cov / var_v
            residual = apply_separable_filter(gain, upsampling) * f
            residual -= apply_separable_filter(gain * slope, upsampling) * v
            residual -= apply_separable_filter(gain * (mean_f - slope * mean_v), upsampling)
            residual *= weight
            update = np.stack(
                [
                    apply_separable_filter(residual * _compute_central_difference(v, axis), fluid)
                    for axis in range(3)
                ]
            )
            update *= step * cell_size / max(np.sqrt((update**2).sum(axis=0).max()), 1e-12)
            field = DisplacementField(
                _filter_components(update + field.resample_to_grid(nodes, displacement=update), elastic),
                nodes.affine,
            )
    return field


def _compute_central_difference(values: np.ndarray, axis: int) -> np.ndarray:
    """Return central differences along `axis`. They wrap only at the grid's faces, which have no weight."""
    flat, stride = values.ravel(), values.strides[axis] // values.itemsize
    out = np.zeros_like(flat)
    np.subtract(flat[2 * stride :], flat[: -2 * stride], out=out[stride:-stride])
    return out.reshape(values.shape)
