"""Least-squares rigid registration of volumes with the same contrast and grid, and SPM's six parameters."""

from typing import NamedTuple

import numpy as np

from boldgraph.errors import ScanError
from boldgraph.imaging.grid import Grid, transform_points
from boldgraph.imaging.smoothing import apply_separable_filter, make_smoothing_matrices
from boldgraph.imaging.spline import PAD, CubicSpline

MIN_SLICES_3D = 4  # with fewer slices, through-plane motion cannot be estimated
TOLERANCE = 0.03  # relative to the smallest voxel size, so that it holds for every species
MAX_ITERATIONS = 32
MIN_OVERLAP = 0.25
MIN_POINTS = 20
_F = np.float32
_NO_STRUCTURE_MESSAGE = "The images show too little structure to realign by. Check that this is a BOLD run."


class RigidFit(NamedTuple):
    transform: np.ndarray  # (4, 4): from world coordinates in the reference to those in the volume
    converged: bool
    residual_ratio: float  # the fraction of the reference's variance that is unexplained


class RigidReference:
    """A volume prepared for inverse-compositional Gauss-Newton, so that its Jacobian is computed once.

    Let f be the reference at the `point_count` points x of largest gradient g, and r = (x - centre) / radius.
    A row of the Jacobian is [g, r x g, f, r f]: translation, rotation, gain, and the gain gradient caused by
    moving under a surface coil. The sampling spline smooths; `smoothing_fwhm` (mm) adds to that.
    """

    def __init__(
        self, volume: np.ndarray, grid: Grid, point_count: int = 32_000, smoothing_fwhm: float = 0
    ) -> None:
        self.grid, self.is_resolved = grid, np.array(grid.shape) >= MIN_SLICES_3D
        self.parameter_basis = self._build_parameter_basis()
        self.filters = (
            make_smoothing_matrices(grid, smoothing_fwhm, normalised=range(3)) if smoothing_fwhm else None
        )
        self.tolerance = TOLERANCE * float(grid.spacing.min())
        spline = self._build_spline(volume)
        self.points = self._select_gradient_points(spline, point_count)
        self.values = spline(self.points)
        self.total, self.variance = float(self.values.sum()), float(self.values.var())
        self.max_index = np.array(grid.shape, _F)[:, None] - 1
        self.edge_distance = self._compute_edge_distance(self.points)

        offsets = 0.05 * np.eye(3, dtype=_F)[:, :, None]
        index_gradient = np.array([spline(self.points + h) - spline(self.points - h) for h in offsets]) * 10
        linear, centroid = grid.affine[:3, :3], self.points.mean(1, keepdims=True)
        gradient = np.linalg.inv(linear).T.astype(_F) @ index_gradient
        radial_vectors = linear.astype(_F) @ (self.points - centroid)
        self.centre = linear @ centroid[:, 0] + grid.affine[:3, 3]
        self.radius = float(np.sqrt((radial_vectors**2).sum(0).mean()))
        radial_vectors /= self.radius
        rigid = self.parameter_basis.T.astype(_F) @ np.vstack(
            [gradient, np.cross(radial_vectors, gradient, axis=0)]
        )
        gain = self.values / self.radius
        self.jacobian = np.vstack([rigid, gain, radial_vectors * gain])
        jacobian_float64 = self.jacobian.astype(float)
        self.hessian = jacobian_float64 @ jacobian_float64.T
        eigenvalues = np.linalg.eigvalsh(self.hessian[: len(rigid), : len(rigid)])
        if not eigenvalues[0] > 1e-8 * self.hessian.trace():
            raise ScanError(_NO_STRUCTURE_MESSAGE)
        # A ridge term, because a single slice has no through-plane gain gradient.
        self.hessian += 1e-7 * self.hessian.trace() * np.eye(len(self.hessian))

    def fit_volume(self, volume: np.ndarray, start: np.ndarray) -> RigidFit:
        """Register `volume` to the reference, beginning at the (4, 4) world transform `start`."""
        spline, transform, residual_ratio = self._build_spline(volume), start, np.inf
        for _ in range(MAX_ITERATIONS):
            matrix = self.grid.get_index_transform(transform).astype(_F)
            values = spline(self.points, matrix)
            tapered_indices, weight_reduction = self._compute_edge_taper(matrix)
            overlap = len(values) - weight_reduction.sum()
            intensity_sum = values.sum() - weight_reduction @ values[tapered_indices]
            if overlap < MIN_OVERLAP * len(values) or intensity_sum == 0:
                return RigidFit(start, False, np.inf)
            gain = (self.total - weight_reduction @ self.values[tapered_indices]) / intensity_sum
            residual = values * gain - self.values
            residual[tapered_indices] *= 1 - weight_reduction
            residual_ratio = float(residual @ residual / overlap) / self.variance
            tapered_jacobian = self.jacobian.take(tapered_indices, axis=1)
            solution = np.linalg.solve(
                self.hessian - (tapered_jacobian * weight_reduction) @ tapered_jacobian.T,
                self.jacobian @ residual,
            )
            step = self.parameter_basis @ solution[: self.parameter_basis.shape[1]]
            transform = transform @ np.linalg.inv(
                make_rigid_transform(step[:3], step[3:] / self.radius, self.centre)
            )
            if step @ step < self.tolerance**2:
                return RigidFit(transform, True, residual_ratio)
        return RigidFit(transform, False, residual_ratio)

    def _build_spline(self, volume: np.ndarray) -> CubicSpline:
        return CubicSpline(
            apply_separable_filter(volume, self.filters) if self.filters else volume, interpolate=False
        )

    def _select_gradient_points(self, spline: CubicSpline, point_count: int) -> np.ndarray:
        """Return the indices (3, n) of largest gradient, excluding the outer layer of voxels.

        They are jittered, because points on the lattice bias the fit towards whole-voxel shifts.
        """
        volume = spline.coefficients[PAD:-PAD, PAD:-PAD, PAD:-PAD]
        inner = [slice(1, -1) if is_resolved else slice(None) for is_resolved in self.is_resolved]
        squared_gradient = np.zeros(volume[tuple(inner)].shape, _F)
        for axis in np.flatnonzero(self.is_resolved):
            forward_slices, backward_slices = (
                (*inner[:axis], part, *inner[axis + 1 :]) for part in (slice(2, None), slice(-2))
            )
            difference = volume[forward_slices] - volume[backward_slices]
            squared_gradient += (difference / _F(self.grid.spacing[axis])) ** 2
        point_count = min(point_count, squared_gradient.size // 2 + 1)
        threshold = np.partition(squared_gradient.ravel(), -point_count)[-point_count]
        is_selected = (squared_gradient >= threshold) & (squared_gradient > 0)
        if is_selected.sum() < MIN_POINTS:
            raise ScanError(_NO_STRUCTURE_MESSAGE)
        selected_indices = np.array(np.nonzero(is_selected), _F)
        jitter = np.random.default_rng(0).random((3, *is_selected.shape), _F)[:, is_selected] + _F(0.5)
        return np.ascontiguousarray(selected_indices + jitter * self.is_resolved[:, None])

    def _build_parameter_basis(self) -> np.ndarray:
        """Return a (6, k) basis of the translations and rotations that are identifiable on the grid."""
        if self.is_resolved.all():
            return np.eye(6)
        if self.is_resolved.sum() < 2:
            raise ScanError(f"Images of {self.grid.shape[::-1]} voxels are too small to realign.")
        axes = self.grid.affine[:3, :3] / self.grid.spacing
        basis = np.zeros((6, 3))
        basis[:3, :2], basis[3:, 2] = axes[:, self.is_resolved], np.cross(*axes[:, self.is_resolved].T)
        return basis

    def _compute_edge_distance(self, points: np.ndarray) -> np.ndarray:
        return np.minimum(points, self.max_index - points)[self.is_resolved].min(0)

    def _compute_edge_taper(self, matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices of the points that `matrix` maps near the edge, and their weight reduction.

        The reduction is 1 from half a voxel inside the edge outwards.
        """
        edge_indices = np.flatnonzero(
            self.edge_distance < 1 + self.grid.compute_max_displacement(matrix).max()
        )
        edge_distance = self._compute_edge_distance(
            transform_points(matrix, self.points.take(edge_indices, axis=1))
        )
        return edge_indices[edge_distance < 1], np.minimum(2 - 2 * edge_distance[edge_distance < 1], 1)


def make_rigid_transform(shift: np.ndarray, rotation: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Return the (4, 4) rotation by the vector `rotation` (radians) about `centre`, followed by `shift`."""
    x, y, z = rotation
    cross, angle = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]]), np.sqrt(x * x + y * y + z * z) + 1e-30
    transform = np.eye(4)
    transform[:3, :3] += np.sin(angle) / angle * cross + (1 - np.cos(angle)) / angle**2 * cross @ cross
    transform[:3, 3] = centre + shift - transform[:3, :3] @ centre
    return transform


def compute_motion_parameters(transforms: np.ndarray, centre: np.ndarray | None = None) -> np.ndarray:
    """Return (volumes, 6) parameters: x, y, z in mm, and pitch, roll, yaw in radians.

    Rotations are about `centre`, by default the world origin. As in SPM's rp_*.txt, the inverse of each
    transform is Translate(x, y, z) Rx(-pitch) Ry(roll) Rz(-yaw).
    """
    inverse = np.linalg.inv(transforms)
    rotation, shift = inverse[:, :3, :3], inverse[:, :3, 3]
    if centre is not None:
        shift = shift + rotation @ centre - centre
    pitch = np.arctan2(rotation[:, 1, 2], rotation[:, 2, 2])
    roll = np.arcsin(np.clip(rotation[:, 0, 2], -1, 1))
    yaw = np.arctan2(rotation[:, 0, 1], rotation[:, 0, 0])
    return np.column_stack([shift, pitch, roll, yaw])
