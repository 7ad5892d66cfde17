"""PEPOLAR distortion correction: opposite phase encoding displaces two images in opposite directions.

With d the shift in voxels along that axis and d' its derivative, coarse-to-fine Gauss-Newton minimises
|F(x + d)(1 + d') - R(x - d)(1 - d')|^2 + SMOOTHNESS_WEIGHT |grad d|^2.
"""

from collections.abc import Sequence

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from boldgraph.imaging.grid import Grid
from boldgraph.imaging.smoothing import apply_separable_filter, make_smoothing_matrices, to_float32
from boldgraph.imaging.spline import CubicSpline
from boldgraph.preprocess.motion.rigid import RigidReference

SMOOTHNESS_WEIGHT = 0.05
LEVELS = ((8, 8), (4, 4), (2, 4), (2, 4), (2, 4), (1, 2))  # FWHM and knot spacing, in voxels
ITERATIONS_PER_LEVEL = 3


def estimate_pepolar_shift(forward: np.ndarray, reverse: np.ndarray, grid: Grid, axis: int) -> np.ndarray:
    """Return each voxel's shift along `axis` in `forward`, allowing for motion between the two images."""
    intensity_scale = np.percentile(forward, 98)
    forward, reverse = forward / intensity_scale, reverse * (forward.sum() / reverse.sum()) / intensity_scale
    # Weight by inverse intensity, so that tissue far from a surface coil contributes equally.
    local_mean = (
        apply_separable_filter(
            forward + reverse, make_smoothing_matrices(grid, 12 * grid.spacing.min(), range(3))
        )
        / 2
    )
    weight = 1 / np.maximum(local_mean, 0.2)
    shift, transform = np.zeros(grid.shape, np.float32), np.eye(4)
    for fwhm, knot_spacing in LEVELS:
        filters = make_smoothing_matrices(grid, fwhm * grid.spacing.min(), range(3))
        index_transform = grid.get_index_transform(transform)
        aligned_reverse = CubicSpline(reverse)(grid.get_indices(), index_transform).reshape(grid.shape)
        problem = _PepolarProblem(
            apply_separable_filter(forward, filters),
            apply_separable_filter(aligned_reverse, filters),
            weight,
            grid,
            axis,
        )
        basis = [
            _make_linear_basis(n, knot_spacing * grid.spacing.min() / voxel_size)
            for n, voxel_size in zip(grid.shape, grid.spacing, strict=True)
        ]
        for _ in range(ITERATIONS_PER_LEVEL):
            shift = problem.update_shift(shift, basis)
        if fwhm == 2:  # at coarser levels, residual distortion would be mistaken for motion
            corrected_forward, corrected_reverse = problem.correct_images(shift)
            reference = RigidReference(corrected_forward, grid, point_count=8_000)
            fit = reference.fit_volume(corrected_reverse, np.eye(4))
            transform = transform @ fit.transform if fit.converged else transform
    return shift


class _PepolarProblem:
    """The least-squares problem for the two images at one smoothing level."""

    def __init__(
        self, forward: np.ndarray, reverse: np.ndarray, weight: np.ndarray, grid: Grid, axis: int
    ) -> None:
        self.splines = CubicSpline(forward), CubicSpline(reverse)
        self.weight, self.points, self.axis = weight, grid.get_indices(), axis
        self.derivative = np.asarray(np.gradient(np.eye(grid.shape[axis]), axis=0), np.float32)
        self.smoothness_weights = (SMOOTHNESS_WEIGHT * (grid.spacing[axis] / grid.spacing) ** 2).astype(
            np.float32
        )

    def sample_images(self, shift: np.ndarray, offset: float = 0) -> list[np.ndarray]:
        """Return F(x + d + offset) and R(x - d + offset), where d is `shift`."""
        values = []
        for spline, sign in zip(self.splines, (1, -1), strict=True):
            points = self.points.copy()
            points[self.axis] += sign * shift.ravel() + offset
            values.append(spline(points).reshape(shift.shape))
        return values

    def correct_images(self, shift: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        (forward, reverse), shift_derivative = self.sample_images(shift), np.gradient(shift, axis=self.axis)
        return forward * (1 + shift_derivative), reverse * (1 - shift_derivative)

    def compute_residual(self, shift: np.ndarray) -> np.ndarray:
        return self.weight * np.subtract(*self.correct_images(shift))

    def compute_cost(self, shift: np.ndarray, residual: np.ndarray) -> float:
        roughness = sum(self.smoothness_weights[a] * (np.diff(shift, axis=a) ** 2).sum() for a in range(3))
        return float((residual**2).sum() + roughness)

    def update_shift(self, shift: np.ndarray, basis: Sequence[np.ndarray]) -> np.ndarray:
        """Return `shift` after one Gauss-Newton step in `basis`, halved until it lowers the cost."""
        shift_derivative = np.gradient(shift, axis=self.axis)
        image_gradients = np.subtract(self.sample_images(shift, 0.25), self.sample_images(shift, -0.25)) * 2
        shift_jacobian = self.weight * (
            image_gradients[0] * (1 + shift_derivative) + image_gradients[1] * (1 - shift_derivative)
        )
        derivative_jacobian = self.weight * np.add(*self.sample_images(shift))
        residual = self.compute_residual(shift)

        derivative_basis = [
            self.derivative @ matrix if a == self.axis else matrix for a, matrix in enumerate(basis)
        ]
        terms = [(shift_jacobian, basis), (derivative_jacobian, derivative_basis)]
        differences = [np.diff(np.eye(len(matrix), dtype=np.float32), axis=0) for matrix in basis]
        # For each axis, the three matrices from a shift to the gradient of its penalty at the knots.
        penalty_gradients = [
            [
                matrix.T @ differences[a].T @ differences[a] * self.smoothness_weights[a]
                if b == a
                else matrix.T
                for b, matrix in enumerate(basis)
            ]
            for a in range(3)
        ]
        penalty_hessians = [
            [factor @ matrix for factor, matrix in zip(factors, basis, strict=True)]
            for factors in penalty_gradients
        ]
        shape = tuple(matrix.shape[1] for matrix in basis)

        def apply_adjoint(values: np.ndarray) -> np.ndarray:
            return np.add(
                *(
                    apply_separable_filter(factor * values, [matrix.T for matrix in matrices])
                    for factor, matrices in terms
                )
            )

        def apply_normal_matrix(flat: np.ndarray) -> np.ndarray:
            knots = flat.reshape(shape).astype(np.float32)
            change = np.add(*(factor * apply_separable_filter(knots, matrices) for factor, matrices in terms))
            return (
                apply_adjoint(change)
                + sum(apply_separable_filter(knots, matrices) for matrices in penalty_hessians)
            ).ravel()

        gradient = (
            apply_adjoint(residual)
            + sum(apply_separable_filter(shift, matrices) for matrices in penalty_gradients)
        ).ravel()
        diagonal = sum(
            apply_separable_filter(factor**2, [matrix.T**2 for matrix in matrices])
            for factor, matrices in terms
        )
        diagonal = np.ravel(
            diagonal + sum(np.einsum("i,j,k->ijk", *map(np.diag, matrices)) for matrices in penalty_hessians)
        )
        size = (len(gradient),) * 2
        jacobi = LinearOperator(size, lambda flat: flat / diagonal, dtype=np.float32)
        system = LinearOperator(size, apply_normal_matrix, dtype=np.float32)
        knots, _ = cg(system, -gradient, rtol=0.02, maxiter=25, M=jacobi)
        step = apply_separable_filter(knots.reshape(shape).astype(np.float32), basis)
        initial_cost = self.compute_cost(shift, residual)
        for halvings in range(4):
            trial = shift + step / 2**halvings
            if self.compute_cost(trial, self.compute_residual(trial)) < initial_cost:
                return trial
        return shift


def _make_linear_basis(size: int, spacing: float) -> np.ndarray:
    """Return the (size, knots) matrix of linear interpolation between knots about `spacing` voxels apart."""
    knot_count = min(size, int(np.ceil((size - 1) / spacing)) + 1)
    return to_float32(
        np.clip(1 - abs(np.linspace(0, knot_count - 1, size)[:, None] - np.arange(knot_count)), 0, 1)
    )
