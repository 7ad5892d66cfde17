"""Stream a run through its corrections and the region operator, and compute confounds in the same pass."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice

import numpy as np
from scipy import ndimage, sparse

from boldgraph.errors import ScanError
from boldgraph.imaging.grid import Grid, transform_points
from boldgraph.imaging.run import BoldRun
from boldgraph.preprocess.extraction import metrics
from boldgraph.preprocess.extraction.operator import RegionOperator, TemplateResampler
from boldgraph.preprocess.extraction.region_means import build_sparse_rows
from boldgraph.preprocess.motion.correction import RunCorrection
from boldgraph.preprocess.regression.cosines import make_cosine_drift

GridImage = tuple[np.ndarray, Grid]
BLOCK_VOLUMES = 32  # volumes per matrix product
MAX_SAMPLED_VALUES = 2**21  # each for brain and tissue: longer runs store fewer voxels' series
MIN_TISSUE_FRACTION = 0.9
MIN_TISSUE_VOXELS = 10
COMPCOR_HIGH_PASS = 128.0  # seconds, before CompCor


@dataclass(frozen=True, eq=False)
class RegisteredRun:
    """A run with its transform to template space. `correction` is None if the run is preprocessed."""

    run: BoldRun
    correction: RunCorrection | None
    resampler: TemplateResampler

    @classmethod
    def from_raw(
        cls,
        run: BoldRun,
        correction: RunCorrection,
        mean: np.ndarray,
        mapping: np.ndarray,
        grid: Grid,
        fwhm: float,
    ) -> RegisteredRun:
        """Wrap a raw run. `mapping` (3, *grid.shape) is each template point's world position in `mean`."""
        has_signal = abs(mean) > 0.005 * np.percentile(abs(mean), 99)  # scanners and users zero parts
        valid = correction.compute_coverage_mask(run.grid) & has_signal
        points = transform_points(run.grid.inverse, mapping)
        return cls(run, correction, TemplateResampler(grid, points, run.grid, valid, fwhm))

    @classmethod
    def from_preprocessed(cls, run: BoldRun, fwhm: float) -> RegisteredRun:
        """Wrap a run in template space. Voxels that are zero in its first 8 volumes count as masked out."""
        grid, valid = run.grid, np.zeros(run.grid.shape, bool)
        for volume in islice(run, 8):
            valid |= volume != 0
        return cls(
            run, None, TemplateResampler(grid, grid.get_indices().reshape(3, *grid.shape), grid, valid, fwhm)
        )

    def iter_corrected_volumes(self, voxels: np.ndarray | slice = slice(None)) -> Iterator[np.ndarray]:
        """Yield the values of each corrected volume at the flat indices `voxels`."""
        if self.correction is None:
            return (volume.ravel()[voxels] for volume in self.run)
        return self.correction.correct_run(self.run, voxels)

    def get_normalised_run(self) -> BoldRun:
        """Return the smoothed run in template space."""
        return BoldRun(
            self.resampler.grid,
            self.run.volume_count,
            lambda: map(self.resampler.normalise_volume, self.iter_corrected_volumes()),
            repetition_time=self.run.repetition_time,
        )

    def compute_contrasts(self, weights: np.ndarray, percent: bool) -> np.ndarray:
        """Return contrast images (contrasts, *grid.shape) for `weights` (volumes, contrasts).

        If `percent`, values are in percent of each voxel's mean. The sum over time comes first, so only the
        results are resampled. NaN marks voxels without data.
        """
        is_used = weights.any(1)
        columns = np.column_stack([weights, is_used / max(int(is_used.sum()), 1)])
        totals = np.zeros((columns.shape[1], self.run.grid.size))
        for row, volume in zip(columns, self.iter_corrected_volumes(), strict=True):
            totals += row[:, None] * volume
        *effects, mean = (self.resampler.normalise_volume(total.astype(np.float32)) for total in totals)
        if percent:  # mask means near zero, where the percentage would be unbounded noise
            return 100 * np.array(effects) / np.where(mean > 0.05 * np.percentile(mean, 99), mean, np.nan)
        return np.where(self.resampler.coverage >= 0.5, effects, np.nan)


@dataclass(frozen=True, eq=False)
class ExtractionResult:
    series: np.ndarray  # (volumes, regions), NaN where a region is not covered
    coverage: np.ndarray  # (regions,)
    confounds: dict[str, np.ndarray]  # by fMRIPrep's column names
    tsnr: float
    smoothing_correlation: float  # the median over regions of the largest correlation under white noise
    carpet: np.ndarray


def extract_region_series(
    registered: RegisteredRun,
    atlas: GridImage,
    region_count: int,
    brain: GridImage | None = None,
    tissues: Mapping[str, GridImage] | None = None,
    non_steady: int = 0,
    min_coverage: float = 0.5,
) -> ExtractionResult:
    """Return the series of the labels 1..region_count, and the confounds of the unsmoothed data.

    `atlas`, `brain` and `tissues` are in template space. If `brain` is None, the atlas is the brain mask.
    """
    run, resampler = registered.run, registered.resampler
    weights, coverage = resampler.compute_region_weights(*atlas, region_count)
    is_covered = (coverage >= min_coverage - 1e-3) & (coverage > 0)
    in_brain = resampler.project_map(*(brain or (atlas[0] > 0, atlas[1]))) >= 0.5
    if not (is_covered.any() and in_brain.any()):
        raise ScanError("The scan covers no region of the atlas. Check that it is in the template's space.")
    masks = {"global_signal": np.flatnonzero(in_brain)} | _select_tissue_voxels(
        resampler, in_brain, tissues or {}
    )
    averages = [np.full(len(voxels), 1 / len(voxels), np.float32) for voxels in masks.values()]
    signals = build_sparse_rows(averages, list(masks.values()), run.grid.size)
    operator = RegionOperator(sparse.vstack([weights, signals], format="csr"))

    brain_indices, *tissue_index_sets = (
        np.searchsorted(operator.voxels, voxels) for voxels in masks.values()
    )
    tissue_indices = np.unique(np.concatenate([brain_indices[:0], *tissue_index_sets]))
    max_voxels = min(max(MAX_SAMPLED_VALUES // run.volume_count, 256), 4096)
    sampled_indices = [
        voxels[metrics.subsample_indices(len(voxels), max_voxels)]
        for voxels in (brain_indices, tissue_indices)
    ]
    means, raw_dvars, brain_series, tissue_series = _accumulate_series(
        registered, operator, brain_indices, sampled_indices
    )

    steady = brain_series[non_steady:]
    median_intensity = abs(float(np.median(steady.mean(0)))) or 1.0
    confounds = dict(zip(masks, means[:, region_count:].T, strict=True))
    confounds["dvars"] = raw_dvars * 1000 / median_intensity
    confounds["std_dvars"] = raw_dvars / (metrics.compute_expected_dvars(steady) or np.nan)
    if len(tissue_indices):
        components = metrics.compute_compcor(
            tissue_series[non_steady:],
            make_cosine_drift(len(steady), run.repetition_time or 0, COMPCOR_HIGH_PASS),
        )
        for k, component in enumerate(components.T):
            confounds[f"a_comp_cor_{k:02d}"] = np.pad(component, (non_steady, 0))

    noise = operator.compute_noise_correlation()[:region_count, :region_count][np.ix_(is_covered, is_covered)]
    smoothing_correlation = float(np.median((noise - np.eye(len(noise))).max(1)))
    series = np.where(is_covered, means[:, :region_count], np.nan)
    return ExtractionResult(
        series,
        coverage,
        confounds,
        metrics.compute_tsnr(steady),
        smoothing_correlation,
        metrics.compute_carpet(brain_series),
    )


def _accumulate_series(
    registered: RegisteredRun, operator: RegionOperator, brain: np.ndarray, sampled_indices: list[np.ndarray]
) -> list[np.ndarray]:
    """Return the operator's output, the unscaled DVARS in `brain`, and the series at `sampled_indices`."""
    volume_count = registered.run.volume_count
    means, raw_dvars = np.empty((volume_count, operator.row_count)), np.full(volume_count, np.nan)
    series = [np.empty((volume_count, len(voxels)), np.float32) for voxels in sampled_indices]
    block, previous = np.empty((BLOCK_VOLUMES, len(operator.voxels)), np.float32), None
    for t, values in enumerate(registered.iter_corrected_volumes(operator.voxels)):
        block[t % BLOCK_VOLUMES] = values
        if t % BLOCK_VOLUMES == BLOCK_VOLUMES - 1 or t == volume_count - 1:
            means[t - t % BLOCK_VOLUMES : t + 1] = operator(block[: t % BLOCK_VOLUMES + 1])
        for table, voxels in zip(series, sampled_indices, strict=True):
            table[t] = values.take(voxels)
        current = values.take(brain)
        if previous is not None:
            previous -= current
            raw_dvars[t] = np.sqrt(previous @ previous / len(brain))
        previous = current
    return [means, raw_dvars, *series]


def _select_tissue_voxels(
    resampler: TemplateResampler, brain: np.ndarray, maps: Mapping[str, GridImage]
) -> dict[str, np.ndarray]:
    """Return the indices of each tissue's pure voxels, away from the brain's surface.

    Where voxels are too coarse to be pure, the `MIN_TISSUE_VOXELS` purest are selected.
    """
    eroded_mask = ndimage.binary_erosion(
        brain.reshape(resampler.source.shape), iterations=2, border_value=1
    ).ravel()
    voxels = {}
    for name, (image, grid) in maps.items():
        fraction = resampler.project_map(image, grid) * eroded_mask
        threshold = min(
            MIN_TISSUE_FRACTION * fraction.max(),
            np.partition(fraction, -MIN_TISSUE_VOXELS)[-MIN_TISSUE_VOXELS],
        )
        if (indices := np.flatnonzero(fraction >= max(threshold, 0.5 * image.max(), 1e-6))).size:
            voxels[name] = indices
    return voxels
