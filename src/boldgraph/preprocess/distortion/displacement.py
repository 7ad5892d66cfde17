"""Static susceptibility distortion, as a shift in voxels along the phase-encoding axis for each voxel."""

from dataclasses import dataclass

import numpy as np

from boldgraph.errors import ScanError
from boldgraph.imaging.grid import IDENTITY, Grid
from boldgraph.imaging.run import AxisDirection, BoldRun
from boldgraph.imaging.spline import CubicSpline, resample_to_grid
from boldgraph.preprocess.distortion import fieldmap
from boldgraph.preprocess.distortion.pepolar import estimate_pepolar_shift
from boldgraph.preprocess.motion.correction import RunCorrection
from boldgraph.preprocess.motion.realign import compute_realigned_mean, realign
from boldgraph.preprocess.motion.rigid import RigidReference
from boldgraph.preprocess.registration.pipelines import estimate_head_motion
from boldgraph.preprocess.registration.volume import ImageVolume

DISABLE_HINT = "or set realign.distortion to false"


@dataclass(frozen=True, eq=False)
class MeasuredFieldMap:
    """A field map in Hz, or a phase difference in radians if `echo_time_difference` (seconds) is set."""

    values: np.ndarray  # Hz, or radians
    grid: Grid
    magnitude: BoldRun | None
    readout_time: float
    echo_time_difference: float | None = None

    def estimate_shift(self, mean: np.ndarray, grid: Grid, phase: AxisDirection) -> np.ndarray:
        """Return the shift on `grid`, the grid of the run's `mean` image.

        As in fMRIPrep and FSL, it is field x total readout time, towards the phase-encoding direction
        `phase`.
        """
        _check_overlap(mean, grid, self.grid)
        if self.magnitude:
            magnitude = resample_to_grid(self.magnitude.compute_mean(1), self.magnitude.grid, self.grid)
        else:
            magnitude = resample_to_grid(mean, grid, self.grid)
        voxel_shift = self.compute_field_hz(magnitude) * (phase.sign * self.readout_time)
        shift = resample_to_grid(voxel_shift, self.grid, grid)
        if np.percentile(abs(shift[mean > mean.mean()]), 90) > grid.shape[phase.axis] / 4:
            raise ScanError(
                "The field map would move the head by a quarter of the image. Check that its Units are right "
                f"and that TotalReadoutTime and the echo times are in seconds, {DISABLE_HINT}."
            )
        if not self.magnitude:
            return shift
        # The head may have moved since the field map. Even a misaligned field removes most distortion.
        correction = RunCorrection(IDENTITY[None], phase_axis=phase.axis, distortion=shift)
        undistorted = next(correction.resample_volumes([(0, mean)], grid)).reshape(grid.shape)
        transform = estimate_head_motion(
            ImageVolume(magnitude, self.grid.affine), ImageVolume(undistorted, grid.affine)
        )
        return resample_to_grid(voxel_shift, Grid(self.grid.shape, transform @ self.grid.affine), grid)

    def compute_field_hz(self, magnitude: np.ndarray) -> np.ndarray:
        """Return the field in Hz on its own grid, extrapolated beyond the head in `magnitude`."""
        mask = fieldmap.compute_signal_mask(magnitude)
        if self.echo_time_difference:
            field = fieldmap.unwrap_phase(self.values, magnitude) / (2 * np.pi * self.echo_time_difference)
            return fieldmap.extrapolate_field(field, mask, self.grid)
        measured_mask = mask & (self.values != 0)  # converters zero the field outside their mask
        return fieldmap.extrapolate_field(
            self.values, measured_mask if measured_mask.any() else mask, self.grid
        )


@dataclass(frozen=True, eq=False)
class PepolarPair:
    """A PEPOLAR pair: `reverse` has the opposite phase encoding to the run, `forward` has the same.

    If `forward` is None, the run's mean image is used.
    """

    reverse: BoldRun
    forward: BoldRun | None = None
    shift_ratio: float = 1.0  # the run's shift in mm divided by the pair's, for the same field

    def estimate_shift(self, mean: np.ndarray, grid: Grid, phase: AxisDirection) -> np.ndarray:
        """Return the shift on `grid`, the grid of the run's `mean` image."""
        _check_overlap(mean, grid, self.reverse.grid)
        reverse = _compute_mean_image(self.reverse, grid)
        if self.forward is None:  # the symmetric fit estimates the mean of the two shifts
            return estimate_pepolar_shift(mean, reverse, grid, phase.axis) * (2 / (1 + 1 / self.shift_ratio))
        forward = _compute_mean_image(self.forward, grid)
        shift = estimate_pepolar_shift(forward, reverse, grid, phase.axis) * self.shift_ratio
        # The head may have moved between the pair and the run.
        fit = RigidReference(mean, grid).fit_volume(forward, np.eye(4))
        transform = grid.get_index_transform(fit.transform) if fit.converged else None
        return CubicSpline(shift)(grid.get_indices(), transform).reshape(grid.shape)


def _compute_mean_image(run: BoldRun, grid: Grid) -> np.ndarray:
    try:
        realignment = realign(run, sample_count=16)
    except ScanError as error:
        raise ScanError(f"In the field map: {error}") from error
    mean = compute_realigned_mean(
        realignment.sample.values(), realignment.transforms[list(realignment.sample)], run.grid
    )
    return resample_to_grid(mean, run.grid, grid)


def _check_overlap(mean: np.ndarray, grid: Grid, field_grid: Grid) -> None:
    if field_grid.contains_grid(grid)[mean > mean.mean()].mean() < 0.5:
        raise ScanError(
            f"The field map covers under half of the run. Check that the two belong together, {DISABLE_HINT}."
        )
