"""Susceptibility-by-motion correction: distortion along the phase-encoding axis that varies with rotation.

After Andersson et al. (2001), in one linear step. Volume t is displaced by u_t(x) = sum_k q_tk D_k(x), with
q_t its three centred angles and each D_k in a cosine basis. The rigid fit has absorbed part of u_t, so a
rigid adjustment proportional to each angle is estimated jointly and applied to the transforms.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from boldgraph.imaging.grid import Grid
from boldgraph.imaging.smoothing import apply_separable_filter, make_smoothing_matrices
from boldgraph.imaging.spline import make_prefilter
from boldgraph.preprocess.motion.rigid import MIN_SLICES_3D, compute_motion_parameters, make_rigid_transform

MAX_COSINE_COUNT = 10  # along the longest side
FOLD_COUNT = 8  # contiguous cross-validation folds
PENALTIES = 10.0 ** np.arange(-1.5, 2, 0.5)
MIN_ROTATION = np.radians(0.05)
MIN_EXPLAINED = 0.05  # interpolation error alone reached 0.03 in sharp phantoms with little noise
MIN_PHASE_TO_READOUT_RATIO = 4.0


@dataclass(frozen=True, eq=False)
class UnwarpEstimate:
    axis: int
    angles: np.ndarray  # (volumes, 3) radians
    fields: np.ndarray  # (3, *shape) voxels per radian
    transforms: np.ndarray  # (volumes, 4, 4): the adjusted motion
    explained: float  # the fraction of held-out variance that only this axis predicts
    readout_explained: float  # the same along the readout axis, where susceptibility has no effect

    @property
    def is_detected(self) -> bool:
        """Whether the effect is specific to the phase-encoding axis.

        Aliasing, coil bias and drift also correlate with the angles, but equally along both in-plane axes.
        """
        return self.explained > max(MIN_EXPLAINED, MIN_PHASE_TO_READOUT_RATIO * self.readout_explained)


def estimate_unwarp(
    realigned: dict[int, np.ndarray],
    transforms: np.ndarray,
    grid: Grid,
    coverage_mask: np.ndarray,
    in_plane_axes: Sequence[int],
    phase_axis: int | None,
) -> UnwarpEstimate | None:
    """Fit the model to the `realigned` volumes, keyed by volume index.

    `coverage_mask` marks the voxels that every volume covers. If `phase_axis` is None, it is the one of the
    two `in_plane_axes` that explains more. Return None with too few volumes or slices, or too little
    rotation.
    """
    volume_indices = list(realigned)
    angles = compute_motion_parameters(transforms)[:, 3:]
    angles = angles - angles[volume_indices].mean(0)
    if (
        len(volume_indices) < 2 * FOLD_COUNT
        or min(grid.shape) < MIN_SLICES_3D
        or angles[volume_indices].std(0).max() < MIN_ROTATION
    ):
        return None
    if phase_axis is not None and phase_axis not in in_plane_axes:
        in_plane_axes = [phase_axis, in_plane_axes[0]]
    residuals = _VolumeResiduals(list(realigned.values()), grid, coverage_mask)
    models = [_DisplacementModel(residuals, axis, angles[volume_indices]) for axis in in_plane_axes]
    fits = [model.fit_weights(residuals.values) for model in models]
    # At an oblique edge either axis can mimic the other, so each is scored on the other's residuals.
    unique_explained = [
        model.fit_weights(residuals.values - other.predict_residuals(fit.weights)).explained
        for model, other, fit in zip(models, models[::-1], fits[::-1], strict=True)
    ]
    best_index = (
        int(np.argmax(unique_explained)) if phase_axis is None else list(in_plane_axes).index(phase_axis)
    )
    weights = fits[best_index].weights
    fields = np.array([apply_separable_filter(weight, residuals.basis) for weight in weights], np.float32)
    absorbed = residuals.fit_nuisance(models[best_index].compute_response_images(weights))[:, :6]
    adjustments = np.array(
        [
            make_rigid_transform(parameters[:3], parameters[3:], grid.centre)
            for parameters in -angles @ absorbed
        ]
    )
    return UnwarpEstimate(
        in_plane_axes[best_index],
        angles,
        fields,
        transforms @ adjustments,
        unique_explained[best_index],
        unique_explained[1 - best_index],
    )


class _DisplacementFit(NamedTuple):
    explained: float
    weights: np.ndarray  # (3, *cosines along each axis)


class _VolumeResiduals:
    """The difference of each volume from the mean, smoothed and subsampled.

    Two nuisance terms are regressed out: rigid motion, and a smooth gain such as that of a stationary coil.
    """

    def __init__(self, volumes: Sequence[np.ndarray], grid: Grid, coverage_mask: np.ndarray) -> None:
        fwhm = 2 * grid.spacing.min()
        subsampling = [slice(None, None, 2 if spacing < 0.75 * fwhm else 1) for spacing in grid.spacing]
        smoothing = make_smoothing_matrices(grid, fwhm, normalised=range(3))
        filters = [matrix[rows] for matrix, rows in zip(smoothing, subsampling, strict=True)]
        core_mask = (
            apply_separable_filter(np.pad(coverage_mask[1:-1, 1:-1, 1:-1], 1).astype(np.float32), filters)
            > 0.9
        )
        mean = sum(volumes[1:], volumes[0]) / len(volumes)

        def compute_gradient(axis: int) -> np.ndarray:
            spline, matrices = make_prefilter(grid.shape[axis]), list(filters)
            matrices[axis] = filters[axis] @ (spline[3:-1] - spline[1:-3]) / 2
            return core_mask * apply_separable_filter(mean, matrices).astype(float)

        self.gradients = np.array([compute_gradient(axis) for axis in range(3)])
        extent = grid.extent
        indices = np.indices(grid.shape)[:, subsampling[0], subsampling[1], subsampling[2]].reshape(3, -1)
        radial_vectors = grid.affine[:3, :3] @ indices + grid.affine[:3, 3:] - grid.centre[:, None]
        gradient = np.linalg.inv(grid.affine[:3, :3]).T @ self.gradients.reshape(3, -1)
        powers = [np.ones(radial_vectors.shape[1]), *radial_vectors / extent.max()]
        mean_intensity = (core_mask * apply_separable_filter(mean, filters)).ravel()
        gains = [mean_intensity * a * b for a, b in combinations_with_replacement(powers, 2)]
        self.nuisance = np.vstack([gradient, np.cross(radial_vectors, gradient, axis=0), *gains])
        self.nuisance_gram_inverse = np.linalg.pinv(self.nuisance @ self.nuisance.T, rtol=1e-14)
        self.values = self.remove_nuisance(
            np.array(
                [(core_mask * apply_separable_filter(mean - volume, filters)).ravel() for volume in volumes]
            )
        )
        self.total_sum_of_squares = float((self.values**2).sum()) or 1.0

        counts = np.minimum(grid.shape, np.maximum(2, (MAX_COSINE_COUNT * extent / extent.max()).round()))
        self.basis = [
            np.cos(np.pi / n * np.outer(np.arange(n) + 0.5, np.arange(count)))
            for n, count in zip(grid.shape, counts, strict=True)
        ]
        self.sampled_basis = [basis[rows] for basis, rows in zip(self.basis, subsampling, strict=True)]
        z, y, x = np.ix_(*(np.arange(count) / side for count, side in zip(counts, extent, strict=True)))
        self.frequency = np.sqrt(z**2 + y**2 + x**2 + extent.max() ** -2)

    def fit_nuisance(self, images: np.ndarray) -> np.ndarray:
        return images @ self.nuisance.T @ self.nuisance_gram_inverse

    def remove_nuisance(self, images: np.ndarray) -> np.ndarray:
        return images - self.fit_nuisance(images) @ self.nuisance


class _DisplacementModel:
    """residual_t = image gradient x u_t along one axis, by least squares with a penalty on grad D_k."""

    def __init__(self, residuals: _VolumeResiduals, axis: int, angles: np.ndarray) -> None:
        self.residuals, self.gradient, self.angles = residuals, residuals.gradients[axis], angles
        sizes, frequency = residuals.frequency.shape, residuals.frequency.ravel()
        pairs = [(basis.T[:, None] * basis.T).reshape(-1, len(basis)) for basis in residuals.sampled_basis]
        normal = (
            apply_separable_filter(self.gradient**2, pairs)
            .reshape(np.repeat(sizes, 2))
            .transpose(0, 2, 4, 1, 3, 5)
        )
        nuisance_scores = self._project_onto_basis(residuals.nuisance)
        normal = (
            normal.reshape(len(frequency), -1)
            - nuisance_scores.T @ residuals.nuisance_gram_inverse @ nuisance_scores
        )
        # In these coordinates both the data term and the penalty are diagonal, so every fit is a division.
        self.eigenvalues, modes = np.linalg.eigh(normal / np.outer(frequency, frequency))
        self.modes = modes / frequency[:, None]

    def fit_weights(self, values: np.ndarray) -> _DisplacementFit:
        """Fit the cosine weights to `values` (volumes, voxels), with a cross-validated penalty."""
        scores = self._project_onto_basis(values) @ self.modes
        angles, all_rows = self.angles, np.arange(len(values))

        def solve_ridge(rows: np.ndarray, penalty: float) -> np.ndarray:
            centred = angles[rows] - angles[rows].mean(0)
            angle_variances, angle_axes = np.linalg.eigh(centred.T @ centred)
            gain = np.outer(angle_variances, self.eigenvalues)
            return angle_axes @ (
                (centred @ angle_axes).T @ scores[rows] / (gain + penalty * gain.mean() + 1e-30)
            )

        def compute_error_reduction(test: np.ndarray, penalty: float) -> float:
            train = np.delete(all_rows, test)
            predicted = (angles[test] - angles[train].mean(0)) @ solve_ridge(train, penalty)
            return (
                predicted * (2 * (scores[test] - scores[train].mean(0)) - self.eigenvalues * predicted)
            ).sum()

        folds = np.array_split(all_rows, FOLD_COUNT)
        best_reduction, penalty = max(
            (sum(compute_error_reduction(test, penalty) for test in folds), penalty) for penalty in PENALTIES
        )
        weights = (solve_ridge(all_rows, penalty) @ self.modes.T).reshape(3, *self.residuals.frequency.shape)
        return _DisplacementFit(
            float(best_reduction / self.residuals.total_sum_of_squares * (1 - 1 / FOLD_COUNT) ** 2), weights
        )

    def compute_response_images(self, weights: np.ndarray) -> np.ndarray:
        """Return the residual images (3, voxels) for one radian of each angle."""
        return np.array(
            [
                (self.gradient * apply_separable_filter(weight, self.residuals.sampled_basis)).ravel()
                for weight in weights
            ]
        )

    def predict_residuals(self, weights: np.ndarray) -> np.ndarray:
        return self.angles @ self.residuals.remove_nuisance(self.compute_response_images(weights))

    def _project_onto_basis(self, images: np.ndarray) -> np.ndarray:
        cosines = [basis.T for basis in self.residuals.sampled_basis]
        return np.array(
            [
                apply_separable_filter(self.gradient * row.reshape(self.gradient.shape), cosines).ravel()
                for row in images
            ]
        )
