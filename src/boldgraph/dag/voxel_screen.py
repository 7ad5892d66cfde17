"""The voxel screen of Zhang et al.: average only the voxels in which the groups differ.

The screen depends on the labels, so every permutation and subsample repeats it.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np


@dataclass(frozen=True)
class VoxelScreen:
    """`voxels` is (subjects, voxels), centred, with region r in the columns `starts[r]:starts[r + 1]`."""

    voxels: np.ndarray
    starts: np.ndarray
    p: float

    def select_voxels(self, labels: np.ndarray) -> np.ndarray:
        """Mark the voxels that pass Student's t-test (the F-test for more than two groups) at level `p`."""
        from scipy.special import betainccinv

        membership = (labels == np.arange(labels.max() + 1)[:, None]).astype(np.float32)
        group_sizes = membership.sum(axis=1)
        sums = (membership @ self.voxels).astype(float)
        grand_term = sums.sum(axis=0) ** 2 / group_sizes.sum()
        between = (1 / group_sizes) @ sums**2 - grand_term
        total = self._sum_of_squares - np.sum(self.voxels[labels < 0] ** 2, axis=0, dtype=float) - grand_term
        # Under the null hypothesis, the between-group fraction of the variance has a beta distribution.
        return between > total * betainccinv(
            (len(group_sizes) - 1) / 2, (group_sizes.sum() - len(group_sizes)) / 2, self.p
        )

    def find_emptied_regions(self, labels: np.ndarray) -> np.ndarray:
        """Return the indices of the regions in which no voxel passes under `labels`."""
        return np.flatnonzero(
            np.diff(np.searchsorted(np.flatnonzero(self.select_voxels(labels)), self.starts)) == 0
        )

    def compute_mean_shift(self, labels: np.ndarray) -> np.ndarray:
        """Return screened minus unscreened means, (subjects, regions); zero where no voxel passes."""
        return (
            self._compute_region_means(np.flatnonzero(self.select_voxels(labels)), self.unscreened_means)
            - self.unscreened_means
        )

    def _compute_region_means(self, voxel_indices: np.ndarray, default_means: np.ndarray) -> np.ndarray:
        bounds = np.searchsorted(voxel_indices, self.starts)
        means = default_means.copy()
        for region in np.flatnonzero(np.diff(bounds)):
            means[:, region] = self.voxels[:, voxel_indices[bounds[region] : bounds[region + 1]]].mean(axis=1)
        return means

    @cached_property
    def unscreened_means(self) -> np.ndarray:
        """The mean over all voxels of each region, (subjects, regions)."""
        subject_count, voxel_count = self.voxels.shape
        return self._compute_region_means(
            np.arange(voxel_count), np.zeros((subject_count, len(self.starts) - 1))
        )

    @cached_property
    def _sum_of_squares(self) -> np.ndarray:
        return np.sum(self.voxels**2, axis=0, dtype=float)
