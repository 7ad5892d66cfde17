"""Compute the classifiers' features from each subject's ROI time series."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from boldgraph.classify.leakage import select_regions, select_volume_limit
from boldgraph.classify.models.sample import CHANNELS, Features, compute_inverse_rms
from boldgraph.connectivity.tangent import compute_fisher_z, compute_tangent_vectors
from boldgraph.connectivity.windows import center_series, compute_correlations, make_window_slices
from boldgraph.errors import InputError

MAX_WINDOWS = 32  # the maximum sequence length of the recurrent layer
MAX_CORRELATION_COUNT = 2_000_000_000  # over all of a cohort's matrices: 8 GB as float32
OVERLAP_FACTOR = 4  # variability is measured in windows that start a quarter of their length apart


@dataclass(frozen=True)
class WindowSpec:
    """`count` windows per subject: equal parts, or sliding windows spread evenly over the scan."""

    count: int = 4
    length: int | None = None
    step: int | None = None

    def limit_to_length(self, min_volume_count: int) -> WindowSpec:
        """Return a copy whose `count` fits `min_volume_count`, since all subjects need the same count."""
        count = len(make_window_slices(min_volume_count, self.count, self.length, self.step))
        return WindowSpec(min(count, MAX_WINDOWS) if self.length else count, self.length, self.step)

    def check_series(self, series: Mapping[str, np.ndarray]) -> None:
        """Raise InputError, naming the subject, if one of `series` is too short for these windows."""
        name = min(series, key=lambda name: len(series[name]))
        try:
            self.get_slices(len(series[name]))
        except InputError as error:
            raise InputError(f"{name}: {error} Or list that subject in quality.exclude.") from None

    def get_slices(self, volume_count: int) -> list[slice]:
        """Return the `count` windows of a series with `volume_count` volumes."""
        slices = make_window_slices(volume_count, self.count, self.length, self.step)
        return [slices[round(position)] for position in np.linspace(0, len(slices) - 1, self.count)]


@dataclass(frozen=True)
class FeatureExtractor:
    """The volumes, regions and windows used for features, in a study and in its new subjects."""

    windows: WindowSpec
    max_volumes: int | None  # each series is truncated to this length; None for no truncation
    region_indices: list[int]

    @classmethod
    def from_cohort(
        cls, series: Sequence[np.ndarray], labels: np.ndarray, sites: np.ndarray, windows: WindowSpec
    ) -> Self:
        """Select the volumes and regions for `series`, which come from `join_runs`.

        `labels` and `sites` are used only to prevent leakage through scan length and missing regions.
        """
        lengths = np.array([len(values) for values in series])
        regions = select_regions(np.array([np.isnan(values[0]) for values in series]), labels, sites)
        if len(regions) < 2:
            raise InputError(
                "Fewer than two regions are equally covered in both groups. Check the scans' coverage, "
                "and exclude the subjects who lack many regions."
            )
        max_volumes = select_volume_limit(lengths, labels, sites)
        return cls(windows.limit_to_length(int(lengths.min())), max_volumes, regions.tolist())

    def extract_features(self, series: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        return compute_features(
            [values[: self.max_volumes, self.region_indices] for values in series],
            self.windows,
        )


def join_runs(runs: Sequence[np.ndarray]) -> np.ndarray:
    """Standardize and concatenate one subject's `runs`. A region that is constant in any run is NaN."""
    series = np.concatenate([_standardize_series(run) for run in runs])
    series[:, np.isnan(series).any(axis=0)] = np.nan
    return series


def check_feature_count(subject_count: int, region_count: int, windows: WindowSpec) -> None:
    """Raise InputError if the cohort's features exceed `MAX_CORRELATION_COUNT`."""
    if subject_count * (windows.count + 1 + len(CHANNELS)) * region_count**2 > MAX_CORRELATION_COUNT:
        raise InputError(
            f"{subject_count} subjects with {windows.count} windows of {region_count} regions are too many: "
            f"the limit is {MAX_CORRELATION_COUNT:,} correlations. Use a coarser atlas, or fewer windows."
        )


def compute_features(series: Sequence[np.ndarray], windows: WindowSpec) -> dict[str, np.ndarray]:
    """Return the `Features` of (time, regions) `series`. Each subject's are computed independently."""
    check_feature_count(len(series), series[0].shape[1], windows)
    subject_windows = [windows.get_slices(len(values)) for values in series]
    min_length = min(slices[0].stop - slices[0].start for slices in subject_windows)
    features: dict[str, np.ndarray] = {}
    for subject_index, (values, slices) in enumerate(zip(series, subject_windows, strict=True)):
        for name, feature in _compute_subject_features(values, slices, min_length).items():
            if name not in features:
                features[name] = np.empty((len(series), *feature.shape), dtype=np.float32)
            features[name][subject_index] = feature
    return features


def select_window(features: Features, index: int) -> Features:
    """Return the features of window `index`, as if it were the whole scan."""
    correlation = features["windows"][:, index]
    return {
        "correlation": correlation,
        "windows": correlation[:, None],
        "channels": compute_tangent_vectors(correlation)[:, None],
        "signals": features["signals"][:, index : index + 1],
    }


def _compute_subject_features(
    series: np.ndarray, slices: list[slice], min_length: int
) -> dict[str, np.ndarray]:
    correlation, windows = compute_correlations(series, [slice(None)]), compute_correlations(series, slices)
    channels = [compute_tangent_vectors(correlation)[0]]
    if len(slices) > 1:
        length = slices[0].stop - slices[0].start
        step = max(length // OVERLAP_FACTOR, len(series) // (OVERLAP_FACTOR * MAX_WINDOWS), 1)
        overlapping = make_window_slices(len(series), length=length, step=step)
        trend = np.tensordot(np.linspace(1, -1, len(slices)), compute_fisher_z(windows), axes=1)
        variability = compute_fisher_z(compute_correlations(series, overlapping)).std(axis=0)
        # Short or noisy scans vary more on every edge. Only the pattern over edges is kept.
        channels += [_normalize_rms(trend), _normalize_rms(variability)]
    signals = np.stack([_standardize_series(series[window][:min_length]).T for window in slices])
    return {
        "correlation": correlation[0],
        "windows": windows,
        "channels": np.stack(channels),
        "signals": signals,
    }


def _normalize_rms(matrix: np.ndarray) -> np.ndarray:
    """Zero the diagonal of `matrix` in place, and return it over its off-diagonal root mean square."""
    np.fill_diagonal(matrix, np.nan)
    finite = matrix[np.isfinite(matrix)]
    np.fill_diagonal(matrix, 0)
    return matrix * compute_inverse_rms(finite[None]) if finite.size else matrix


def _standardize_series(series: np.ndarray) -> np.ndarray:
    """Return the z-scores of each column of `series` as float32. A constant column is NaN."""
    centered = center_series(series)
    std = np.sqrt(np.mean(np.square(centered), axis=0))
    return (centered / np.where(std > 0, std, np.nan)).astype(np.float32)
