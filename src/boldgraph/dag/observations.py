"""Subject-level data for resampling: any labelling of the subjects gives the groups' `Moments`.

Under a within-subject factor, a subject has one observation at each level.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from boldgraph.dag.model import Moments, compute_covariance
from boldgraph.dag.resampling import EXCLUDED_LABEL, ResamplingScheme
from boldgraph.dag.voxel_screen import VoxelScreen

# Counting every effective time point gives dense graphs that do not replicate.
MAX_ROWS_PER_GROUP = 120


@dataclass(frozen=True)
class DagDesign:
    """Each subject's group index, the covariates to regress out, (subjects, columns), and the resampling."""

    labels: np.ndarray
    covariates: np.ndarray
    scheme: ResamplingScheme

    @classmethod
    def from_labels(cls, labels: np.ndarray) -> DagDesign:
        """Create a design without covariates and with a single exchangeability block."""
        return cls(
            labels, np.empty((len(labels), 0)), ResamplingScheme.from_strata(np.zeros(len(labels), int))
        )

    @property
    def matrix(self) -> np.ndarray:
        return np.column_stack(
            [np.eye(self.labels.max() + 1)[self.labels], _standardise_columns(self.covariates)]
        )

    @property
    def is_estimable(self) -> bool:
        """Whether every group contrast is linearly independent of the covariates."""
        covariate_rank = np.linalg.matrix_rank(
            replace(self, labels=np.zeros_like(self.labels)).matrix, rtol=1e-9
        )
        return bool(np.linalg.matrix_rank(self.matrix, rtol=1e-9) == covariate_rank + self.labels.max())


@dataclass(frozen=True)
class CovarianceTransform:
    """An affine map of a covariance S to filter' S filter + offset. Both matrices are (d, d)."""

    filter: np.ndarray
    offset: np.ndarray

    def __call__(self, covariance: np.ndarray) -> np.ndarray:
        return self.filter.T @ covariance @ self.filter + self.offset

    def rescale_regions(self, scale: np.ndarray) -> CovarianceTransform:
        return CovarianceTransform(self.filter * scale, self.offset * np.outer(scale, scale))


@dataclass(frozen=True)
class Observations:
    """`values` holds betas, (subjects, d), or each subject's correlation matrix, (subjects, d, d)."""

    values: np.ndarray
    labels: np.ndarray  # each subject's group index
    scheme: ResamplingScheme
    rows_per_subject: float  # effective number of independent rows
    transform: CovarianceTransform | None = None
    screen: VoxelScreen | None = None

    @property
    def group_count(self) -> int:
        return int(self.labels.max()) + 1

    def compute_moments(self, labels: np.ndarray, *, screened: bool = True) -> Moments:
        """Return the groups' moments under `labels`, in which EXCLUDED_LABEL omits a subject."""
        membership = labels == np.arange(labels.max() + 1)[:, None]
        if self.values.ndim == 3:
            sums = membership.astype(self.values.dtype) @ self.values.reshape(len(labels), -1)
            covariance = (sums / membership.sum(axis=1)[:, None]).reshape(-1, *self.values.shape[1:])
        else:
            values = self._apply_screen(labels) if screened else self.values
            covariance = np.array([compute_covariance(values[is_member]) for is_member in membership])
        return self._build_moments(covariance, membership.sum(axis=1))

    def compute_held_out_moments(self, training_labels: np.ndarray, labels: np.ndarray) -> Moments:
        """Return the moments of the subjects that `training_labels` excludes.

        The voxel screen and the group means come from the training subjects alone.
        """
        test_labels = np.where(training_labels == EXCLUDED_LABEL, labels, EXCLUDED_LABEL)
        if self.values.ndim == 3:
            return self.compute_moments(test_labels)
        values = self._apply_screen(training_labels)
        parts = [
            values[test_labels == k] - values[training_labels == k].mean(axis=0)
            for k in range(self.group_count)
        ]
        counts = np.array([len(part) for part in parts])
        return self._build_moments(np.array([part.T @ part / len(part) for part in parts]), counts)

    def compute_pooled_moments(self) -> Moments:
        """Return the moments of all subjects as one group, without the voxel screen, which needs groups."""
        return self.compute_moments(np.zeros_like(self.labels), screened=False)

    def permute_labels(self, rng: np.random.Generator) -> np.ndarray:
        return self.scheme.permute_labels(self.labels, rng)

    def subsample_labels(self, rng: np.random.Generator, fraction: float = 0.8) -> np.ndarray:
        """Return labels that keep a `fraction` of each group, drawn without replacement."""
        return self.scheme.subsample_labels(self.labels, rng, fraction)

    def rescale_regions(self, *, by_region: bool) -> Observations:
        """Scale to unit pooled variance: every region if `by_region`, else the median region only."""
        scale = 1 / self.compute_pooled_moments().standard_deviations[0]
        d = len(scale)
        transform = self.transform or CovarianceTransform(np.eye(d), np.zeros((d, d)))
        return replace(
            self, transform=transform.rescale_regions(scale if by_region else np.full(d, np.median(scale)))
        )

    def _apply_screen(self, labels: np.ndarray) -> np.ndarray:
        return self.values + self.screen.compute_mean_shift(labels) if self.screen else self.values

    def _build_moments(self, covariance: np.ndarray, counts: np.ndarray) -> Moments:
        return Moments(
            self.transform(covariance) if self.transform else covariance, counts * self.rows_per_subject
        )


def build_beta_observations(betas: np.ndarray, design: DagDesign) -> Observations:
    """Regress the group means and covariates out of `betas`, (subjects, d). A NaN becomes zero.

    The means are removed before any permutation, which would otherwise turn a group difference in activation
    into covariance between regions.
    """
    labels, matrix, values = design.labels, design.matrix, np.zeros(betas.shape)
    for region, column in enumerate(betas.T):
        is_finite = np.isfinite(column)
        if is_finite.any() and np.ptp(column[is_finite]) > 0:
            effects = np.linalg.lstsq(matrix[is_finite], column[is_finite], rcond=1e-9)[0]
            values[is_finite, region] = column[is_finite] - matrix[is_finite] @ effects
    covariate_rank = np.linalg.matrix_rank(matrix, rtol=1e-9) - labels.max() - 1
    return Observations(values, labels, design.scheme, float(1 - covariate_rank / len(labels)))


def build_contrast_observations(
    voxels: np.ndarray, voxel_regions: np.ndarray, betas: np.ndarray, design: DagDesign, p_threshold: float
) -> Observations:
    """Build observations that repeat the voxel screen at `p_threshold` for every labelling.

    `voxels` is (subjects, voxels), and `voxel_regions` holds each voxel's region index. A voxel that is NaN
    or 0 in any subject is dropped; a region without voxels keeps its `betas`.
    """
    valid_voxels = np.flatnonzero((np.isfinite(voxels) & (voxels != 0)).all(axis=0))
    valid_voxels = valid_voxels[np.argsort(voxel_regions[valid_voxels], kind="stable")]
    starts = np.searchsorted(voxel_regions[valid_voxels], np.arange(betas.shape[1] + 1))
    values = voxels[:, valid_voxels] - voxels[:, valid_voxels].mean(axis=0, dtype=float)
    effects = np.linalg.pinv(design.matrix, rtol=1e-9)[design.labels.max() + 1 :] @ values
    values -= _standardise_columns(design.covariates) @ effects
    screen = VoxelScreen(np.asfortranarray(values, np.float32), starts, p_threshold)
    means = np.where(np.diff(starts) > 0, screen.unscreened_means, betas)
    return replace(build_beta_observations(means, design), screen=screen)


def build_series_observations(runs: Sequence[Sequence[np.ndarray]], design: DagDesign) -> Observations:
    """Regress the covariates out of each subject's correlations over its `runs`, each (time, d).

    Subjects have equal weight regardless of scan length. A missing correlation is imputed with the mean over
    subjects.
    """
    labels, covariates, d = design.labels, design.covariates, runs[0][0].shape[1]
    values = np.empty((len(runs), d, d), np.float32)
    has_data = np.empty((len(runs), d))
    for subject, subject_runs in enumerate(runs):
        series = standardise_runs(subject_runs)
        has_data[subject] = series.any(axis=0)
        values[subject] = series.T @ series / len(series)
    mean = values.sum(axis=0, dtype=float) / np.maximum(has_data.T @ has_data, 1)
    np.fill_diagonal(mean, 1.0)
    for subject in np.flatnonzero(~has_data.all(axis=1)).tolist():
        values[subject] = np.where(np.outer(has_data[subject], has_data[subject]), values[subject], mean)

    if covariates.shape[1]:
        basis, singular_values, _ = np.linalg.svd(_standardise_columns(covariates), full_matrices=False)
        basis = basis[:, singular_values > 1e-9].astype(np.float32)
        flat = values.reshape(len(runs), -1)
        flat -= basis @ (basis.T @ flat)
    max_row_count = MAX_ROWS_PER_GROUP * (labels.max() + 1) / len(labels)
    mean_volume_count = sum(len(run) for subject_runs in runs for run in subject_runs) / len(runs)
    return Observations(
        values,
        labels,
        design.scheme,
        float(min(estimate_effective_row_count(values), mean_volume_count, max_row_count)),
    )


def estimate_effective_row_count(correlations: np.ndarray) -> float:
    """Return the sample size at which Fisher's z has the variance of `correlations`, (subjects, d, d).

    This accounts for autocorrelation, filtering and true between-subject differences together.
    """
    upper = np.triu_indices(correlations.shape[1], 1)
    total, squares = np.zeros((2, len(upper[0])))
    for matrix in correlations:
        z = np.arctanh(np.clip(matrix[upper].astype(float), -0.999, 0.999))
        total += z
        squares += z * z
    variance = np.mean(squares - total**2 / len(correlations)) / max(len(correlations) - 1, 1)
    return float(3 + 1 / max(variance, 1e-9))


def standardise_runs(runs: Sequence[np.ndarray]) -> np.ndarray:
    """Concatenate one subject's `runs` with zero mean and unit variance. A missing region is zero."""
    parts = [_standardise_columns(run) for run in runs]
    return _standardise_columns(np.concatenate(parts)) if len(parts) > 1 else parts[0]


def _standardise_columns(columns: np.ndarray) -> np.ndarray:
    """Return `columns` with zero mean and unit variance; a column that is constant or has a NaN is zero."""
    centred = np.subtract(columns, columns[0], dtype=float)  # makes a constant column exactly zero
    centred -= centred.mean(axis=0)
    variance = np.einsum("ti,ti->i", centred, centred) / len(centred)
    centred /= np.sqrt(np.where(variance > 0, variance, 1.0))
    centred[:, np.isnan(variance)] = 0.0
    return centred
