"""Two-pass motion correction: average the first steady volumes, then register every volume to the mean."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import chain, compress, islice

import numpy as np
from nibabel.spatialimages import SpatialImage

from boldgraph.errors import ScanError
from boldgraph.imaging.grid import Grid
from boldgraph.imaging.run import BoldRun, get_image_name
from boldgraph.imaging.spline import CubicSpline
from boldgraph.preprocess.motion.rigid import RigidFit, RigidReference, compute_motion_parameters
from boldgraph.preprocess.motion.steady_state import DETECTION_VOLUMES, count_non_steady

REFERENCE_VOLUMES = 8
BASELINE_RESIDUAL_RATIO, MAX_RESIDUAL_RATIO = 0.05, 0.9
MAX_BUFFERED_VOXELS = 2**26  # limits the number of buffered volumes if they are large


@dataclass(frozen=True, eq=False)
class Realignment:
    transforms: np.ndarray  # (volumes, 4, 4): from world coordinates in volume 0 to those in each volume
    converged: np.ndarray  # (volumes,) bool
    non_steady: int  # the number of dummy scans, which the reference excludes
    sample: dict[int, np.ndarray]  # evenly spaced steady volumes, uncorrected, by volume index

    @property
    def parameters(self) -> np.ndarray:
        """The motion parameters (volumes, 6), in the columns of SPM's rp_*.txt."""
        return compute_motion_parameters(self.transforms)


def realign(
    image: SpatialImage | BoldRun, non_steady: int | None = None, sample_count: int = 0
) -> Realignment:
    """Estimate the rigid motion of each volume of a 4D image, buffering only a few volumes at a time.

    `non_steady` is the number of dummy scans to exclude from the reference; None detects it. Up to
    `sample_count` steady volumes are returned in `sample`, which avoids reading the file a second time.
    """
    run = image if isinstance(image, BoldRun) else _convert_to_run(image)
    volumes, max_buffered = _iter_validated_volumes(run), MAX_BUFFERED_VOXELS // run.grid.size
    leading_volumes = list(islice(volumes, min(DETECTION_VOLUMES, max_buffered)))
    non_steady_count = count_non_steady(leading_volumes, run.volume_count, non_steady)
    steady_volumes = leading_volumes[non_steady_count : non_steady_count + REFERENCE_VOLUMES] or list(
        islice(run, non_steady_count, non_steady_count + 4)
    )
    reference_volume = _build_reference_volume(steady_volumes, run.grid)

    positions = np.linspace(non_steady_count, run.volume_count - 1, min(sample_count, max_buffered))
    sample_indices = set(positions.round().astype(int).tolist())
    sample: dict[int, np.ndarray] = {}
    stream = (
        sample.setdefault(t, volume) if t in sample_indices else volume
        for t, volume in enumerate(chain(leading_volumes, volumes))
    )
    transforms, converged = _register_volumes(stream, reference_volume, run.grid, point_count=32_000)
    transforms = transforms @ np.linalg.inv(transforms[0])
    transforms[0] = np.eye(4)
    return Realignment(transforms, converged, non_steady_count, sample)


def compute_realigned_mean(volumes: Iterable[np.ndarray], transforms: np.ndarray, grid: Grid) -> np.ndarray:
    """Return the mean of `volumes` after resampling each by its world transform in `transforms`."""
    points, total = grid.get_indices(), np.zeros(grid.size, np.float32)
    for volume, matrix in zip(volumes, grid.get_index_transform(transforms), strict=True):
        total += CubicSpline(volume)(points, matrix)
    return total.reshape(grid.shape) / len(transforms)


def _convert_to_run(image: SpatialImage) -> BoldRun:
    if not isinstance(image, SpatialImage):
        raise TypeError(
            f"realign needs a nibabel image, not {type(image).__name__}. "
            "Use nibabel.load(path), or nibabel.Nifti1Image(array, affine)."
        )
    if (run := BoldRun.from_images([image])).volume_count < 2:
        raise ScanError(
            f"{get_image_name(image)} has one volume, so there is no motion. Give the whole 4D run."
        )
    return run


def _iter_validated_volumes(run: BoldRun) -> Iterator[np.ndarray]:
    for index, volume in enumerate(run):
        if volume.min() == volume.max():
            raise ScanError(
                f"Volume {index + 1} of {run.volume_count} is blank. Convert the run again, or cut it."
            )
        yield volume


def _build_reference_volume(volumes: list[np.ndarray], grid: Grid) -> np.ndarray:
    """Average the volumes that register to the one nearest to their mean, which excludes corrupt volumes."""
    average = sum(volumes[1:], volumes[0]) / len(volumes)
    medoid = min(volumes, key=lambda volume: float(abs(volume - average).sum()))
    transforms, converged = _register_volumes(volumes, medoid, grid, point_count=8_000)
    if not converged.any():
        return medoid
    return compute_realigned_mean(compress(volumes, converged), transforms[converged], grid)


def _register_volumes(
    volumes: Iterable[np.ndarray], target: np.ndarray, grid: Grid, point_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each volume's transform (volumes, 4, 4) from `target`, and whether its fit converged.

    Each fit starts from the previous pose. If it fails, as after a large movement, it is retried from a fit
    to a smoothed reference.
    """
    fine_reference = RigidReference(target, grid, point_count=point_count)
    get_coarse_reference = cache(
        lambda: RigidReference(target, grid, point_count=8_000, smoothing_fwhm=6 * grid.spacing.min())
    )
    start, baseline_ratio, transforms, converged = np.eye(4), BASELINE_RESIDUAL_RATIO, [], []
    for volume in volumes:
        fit = fine_reference.fit_volume(volume, start)
        if not fit.converged or fit.residual_ratio > 3 * baseline_ratio:
            retry = fine_reference.fit_volume(
                volume, get_coarse_reference().fit_volume(volume, np.eye(4)).transform
            )
            fit = min(fit, retry, key=lambda candidate: candidate.residual_ratio)
        if fit.residual_ratio > MAX_RESIDUAL_RATIO:  # no match: keep the previous pose
            fit = RigidFit(start, False, fit.residual_ratio)
        if fit.converged:
            start, baseline_ratio = fit.transform, max(fit.residual_ratio, BASELINE_RESIDUAL_RATIO)
        transforms.append(fit.transform)
        converged.append(fit.converged)
    return np.array(transforms), np.array(converged)
