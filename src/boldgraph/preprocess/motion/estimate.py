"""Estimate all corrections of a raw run that do not depend on the template."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

import numpy as np

from boldgraph.imaging.grid import Grid
from boldgraph.imaging.run import AxisDirection, BoldRun
from boldgraph.imaging.spline import CubicSpline
from boldgraph.preprocess.motion.correction import RunCorrection
from boldgraph.preprocess.motion.realign import realign
from boldgraph.preprocess.motion.slice_timing import compute_slice_shifts
from boldgraph.preprocess.motion.unwarp import UnwarpEstimate, estimate_unwarp

if TYPE_CHECKING:
    from boldgraph.preprocess.distortion.displacement import MeasuredFieldMap, PepolarPair

SAMPLE_VOLUMES = 64  # evenly spaced volumes, for the mean image and for unwarp


@dataclass(frozen=True)
class CorrectionOptions:
    non_steady: int | None = None  # the number of dummy scans; None detects it
    unwarp: bool | Literal["auto"] = "auto"
    slice_times: tuple[float, ...] = ()  # seconds, as BIDS lists them; empty for no correction
    slice_direction: AxisDirection | None = None
    phase_direction: AxisDirection | None = None  # required with a field map
    acquisition_time: float | None = None  # seconds for one volume, if the acquisition is sparse


@dataclass(frozen=True, eq=False)
class CorrectionEstimate:
    correction: RunCorrection
    mean: np.ndarray  # the corrected mean image, in the head position of volume 0
    unwarp: UnwarpEstimate | None  # the estimate, whether or not it was applied
    unconverged_count: int  # volumes whose fit did not converge


def estimate_correction(
    run: BoldRun, options: CorrectionOptions, field: MeasuredFieldMap | PepolarPair | None = None
) -> CorrectionEstimate:
    """Estimate slice timing, motion, unwarp and, if `field` is given, the static distortion of `run`."""
    grid, phase_direction = run.grid, options.phase_direction
    slice_direction = options.slice_direction or run.slice_direction
    shifts = None
    if options.slice_times and run.repetition_time:
        shifts = compute_slice_shifts(
            options.slice_times[:: slice_direction.sign],
            run.repetition_time,
            grid.shape[slice_direction.axis],
            options.acquisition_time,
        )
    realignment = realign(run, options.non_steady, SAMPLE_VOLUMES)
    correction = RunCorrection(realignment.transforms, realignment.non_steady, slice_direction.axis, shifts)

    def correct_sample(candidate: RunCorrection) -> dict[int, np.ndarray]:
        volumes = candidate.resample_volumes(realignment.sample.items(), grid)
        return {t: volume.reshape(grid.shape) for t, volume in zip(realignment.sample, volumes, strict=True)}

    volumes, unwarp = correct_sample(correction), None
    if options.unwarp:
        slice_axis = (options.slice_direction or _infer_slice_direction(run)).axis
        in_plane_axes = [axis for axis in range(3) if axis != slice_axis]
        coverage_mask = correction.compute_coverage_mask(grid)
        unwarp = estimate_unwarp(
            volumes,
            realignment.transforms,
            grid,
            coverage_mask,
            in_plane_axes,
            phase_direction and phase_direction.axis,
        )
    if unwarp and (options.unwarp is True or unwarp.is_detected):
        correction = replace(
            correction,
            transforms=unwarp.transforms,
            phase_axis=unwarp.axis,
            unwarp=unwarp.fields,
            angles=unwarp.angles,
        )
    mean = _average_volumes(volumes)
    if field and phase_direction:
        correction = _add_distortion(
            correction, field.estimate_shift(mean, grid, phase_direction), phase_direction.axis, grid
        )
    if correction.unwarp is not None or correction.distortion is not None:
        volumes.clear()
        mean = _average_volumes(correct_sample(correction))
    return CorrectionEstimate(
        correction, mean, unwarp, int((~realignment.converged[realignment.non_steady :]).sum())
    )


def _average_volumes(volumes: dict[int, np.ndarray]) -> np.ndarray:
    first, *others = volumes.values()
    return sum(others, first) / len(volumes)


def _infer_slice_direction(run: BoldRun) -> AxisDirection:
    """Return the header's slice direction, unless another axis has over 10% larger voxels."""
    spacing, header_direction = run.grid.spacing, run.slice_direction
    return (
        AxisDirection(int(spacing.argmax()), 1)
        if spacing.max() > 1.1 * spacing[header_direction.axis]
        else header_direction
    )


def _add_distortion(correction: RunCorrection, shift: np.ndarray, axis: int, grid: Grid) -> RunCorrection:
    """Add the static `shift`, and undistort the unwarp fields, which were estimated in distorted space."""
    correction = replace(correction, phase_axis=axis, distortion=shift)
    if correction.unwarp is None:
        return correction
    fields = [
        CubicSpline(field)(correction.get_sample_points(grid)).reshape(grid.shape)
        for field in correction.unwarp
    ]
    return replace(correction, unwarp=np.array(fields))
