"""Read a BIDS field map's images and sidecar."""

from collections.abc import Mapping
from typing import Any

from boldgraph.errors import ScanError
from boldgraph.imaging.grid import Grid
from boldgraph.imaging.run import AxisDirection
from boldgraph.io.nifti import open_run
from boldgraph.preprocess.distortion.displacement import DISABLE_HINT, MeasuredFieldMap, PepolarPair
from boldgraph.preprocess.distortion.fieldmap import HERTZ_PER_UNIT, convert_to_radians


def read_field_map(
    files: Mapping[str, str],
    sidecar: Mapping[str, Any],
    species: str,
    grid: Grid,
    phase: AxisDirection | None,
    readout_time: float | None,
) -> MeasuredFieldMap | PepolarPair:
    """Read the field map with the images `files`, by role, and the BIDS metadata `sidecar`.

    `grid`, `phase` (the phase-encoding direction) and `readout_time` (seconds) describe the run to correct.
    """
    runs = {role: open_run(file, species) for role, file in files.items()}
    axis, sign = _require_value(phase, "the run's PhaseEncodingDirection")
    if reverse := runs.get("reverse"):
        code = sidecar.get("PhaseEncodingDirection")
        if code and reverse.parse_direction(code) != AxisDirection(axis, -sign):
            raise ScanError(
                f"The field map's PhaseEncodingDirection ({code}) is not the opposite of the run's. "
                f"Correct the sidecars, {DISABLE_HINT}."
            )
        reverse_readout_time, shift_ratio = sidecar.get("TotalReadoutTime"), 1.0
        if readout_time and reverse_readout_time:
            # Field x readout time is a shift in each image's own voxels.
            shift_ratio = float(
                readout_time * grid.spacing[axis] / (reverse_readout_time * reverse.grid.spacing[axis])
            )
        _require_value(0.1 < shift_ratio < 10, "the run's and the field map's TotalReadoutTime in seconds")
        return PepolarPair(reverse, runs.get("forward"), shift_ratio)

    readout_time = _require_value(readout_time, "the run's TotalReadoutTime")
    if "fieldmap" in runs:
        unit = str(sidecar.get("Units")).strip().lower()
        hertz_per_unit = _require_value(HERTZ_PER_UNIT.get(unit), "the field map's Units, as Hz, rad/s or T")
        field = runs["fieldmap"]
        return MeasuredFieldMap(
            field.compute_mean(1) * hertz_per_unit, field.grid, runs.get("magnitude"), readout_time
        )

    first_echo_time, second_echo_time = (
        _require_value(sidecar.get(key), f"the field map's {key}") for key in ("EchoTime1", "EchoTime2")
    )
    echo_time_difference = _require_value(second_echo_time - first_echo_time, "two different echo times")
    phase_run = runs["phasediff" if "phasediff" in runs else "phase2"]
    radians = convert_to_radians(phase_run.compute_mean(1))
    if "phasediff" not in runs:
        _require_value(runs["phase1"].grid.shape == phase_run.grid.shape, "two phase images of one size")
        radians -= convert_to_radians(runs["phase1"].compute_mean(1))
    return MeasuredFieldMap(
        radians, phase_run.grid, runs.get("magnitude"), readout_time, echo_time_difference
    )


def _require_value(value: Any, description: str) -> Any:
    if not value:
        raise ScanError(
            f"Distortion correction needs {description}. Correct the sidecar or the images, {DISABLE_HINT}."
        )
    return value
