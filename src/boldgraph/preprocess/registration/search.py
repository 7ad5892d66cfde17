"""Initial transforms for a fit: an exhaustive translation search by FFT for each of a few poses."""

import itertools
from collections.abc import Sequence

import numpy as np
from nibabel.affines import apply_affine, from_matvec
from scipy import fft

from boldgraph.imaging.grid import Grid, make_translation
from boldgraph.imaging.smoothing import apply_separable_filter, make_gaussian_matrix
from boldgraph.preprocess.registration.pyramid import ImagePyramid, RegistrationReference
from boldgraph.preprocess.registration.volume import ImageVolume

SEARCH_LEVEL = 3
MIN_OVERLAP = 0.3


def list_axis_rotations() -> list[np.ndarray]:
    """Return the 24 signed axis permutations that are not reflections, beginning with the identity."""
    orders, signs = itertools.permutations(np.eye(3)), list(itertools.product((1, -1), repeat=3))
    signed_permutations = [np.array(order) * sign for order in orders for sign in signs]
    return [matrix for matrix in signed_permutations if np.linalg.det(matrix) > 0]


def make_pitch_rotation(degrees: float) -> np.ndarray:
    """Return the (3, 3) rotation about the left-right axis, the main tilt of heads and slice stacks."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return np.array([[1, 0, 0], [0, cos, -sin], [0, sin, cos]])


def normalise_local_contrast(values: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Standardise `values` by their local mean and deviation within `mask`; return zero outside it."""
    gaussians = [make_gaussian_matrix(n, 1.5) for n in values.shape]
    weight = apply_separable_filter(mask, gaussians) + np.float32(1e-6)
    centred = mask * (values - apply_separable_filter(mask * values, gaussians) / weight)
    return centred / np.sqrt(apply_separable_filter(centred**2, gaussians) / weight + np.float32(0.02**2))


class TranslationSearch:
    """The cross-correlation of the reference, in any pose, with one moving image."""

    def __init__(self, reference: RegistrationReference, moving: ImagePyramid) -> None:
        self._centre, self._cell_size = reference.centre, SEARCH_LEVEL * reference.unit
        fixed = reference.get_level(SEARCH_LEVEL)
        mask = (fixed.distance <= reference.rim).astype(np.float32)
        self._fixed = [
            ImageVolume(volume, fixed.grid.affine)
            for volume in (normalise_local_contrast(fixed.values, mask), mask)
        ]
        self._mask_points = apply_affine(fixed.grid.affine, np.argwhere(mask))[::5] - self._centre

        self._grid = Grid.from_points(moving.grid.corners, self._cell_size)
        in_view = moving.grid.contains_grid(self._grid).astype(np.float32)
        radius = np.linalg.norm(self._mask_points, axis=1).max() / self._cell_size + 2
        self._shape = [
            fft.next_fast_len(int(max(n, radius + 2) + radius), real=True) for n in self._grid.shape
        ]
        contrast = normalise_local_contrast(
            moving.get_smoothed(self._cell_size).resample_to_grid(self._grid), in_view
        )
        self._spectra = fft.rfftn(np.stack([contrast, in_view]), self._shape, axes=(1, 2, 3))

    def find_peaks(self, pose: np.ndarray, signs: Sequence[int]) -> list[tuple[float, np.ndarray]]:
        """Return the (correlation, transform) of the best shift at `pose` (3, 3), for each contrast sign."""
        posed = from_matvec(pose) @ make_translation(-self._centre)
        grid = Grid.from_points(self._mask_points @ pose.T, self._cell_size, self._cell_size)
        fixed = np.stack(
            [volume.resample_to_grid(grid, np.linalg.inv(posed), clamp=False) for volume in self._fixed]
        )
        spectra = self._spectra * fft.rfftn(fixed, self._shape, axes=(1, 2, 3)).conj()
        product, overlap = fft.irfftn(spectra, self._shape, axes=(1, 2, 3), overwrite_x=True)
        mask_size = fixed[1].sum()
        correlation = product / np.sqrt(np.maximum(overlap, MIN_OVERLAP * mask_size) * mask_size)

        peaks = []
        for sign in signs:
            peak = np.unravel_index(correlation.argmax() if sign > 0 else correlation.argmin(), self._shape)
            # Shifts are circular: select the one that puts the brain nearest to the image's centre.
            centred_offset = (np.array(self._grid.shape) - grid.shape) / 2
            cells = peak - np.round((peak - centred_offset) / self._shape) * self._shape
            shift = self._grid.affine[:3, 3] + cells * self._cell_size - grid.affine[:3, 3]
            peaks.append((sign * float(correlation[peak]), make_translation(shift) @ posed))
        return peaks

    def find_initial_transforms(
        self, poses: Sequence[np.ndarray], signs: Sequence[int], count: int
    ) -> list[np.ndarray]:
        """Return the transforms of the `count` highest peaks over all `poses`."""
        peaks = [peak for pose in poses for peak in self.find_peaks(pose, signs)]
        return [transform for _, transform in sorted(peaks, key=lambda peak: -peak[0])[:count]]
