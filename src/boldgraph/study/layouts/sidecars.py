"""Convert sidecar values, as converters write them, to those that BIDS defines."""

import math
from itertools import pairwise
from typing import Any

from boldgraph.common.diagnostics import Diagnostics

DIRECTIONS = ("i", "j", "k", "i-", "j-", "k-")
MAX_SPARSE_FRACTION = 0.9  # of the repetition time that a sparse acquisition may take
MIN_SLICE_TIME_SPAN = 0.01  # seconds; one EPI slice takes longer
VOLUME_TIMING_TOLERANCE = 0.01  # a fraction of the mean interval


def parse_number(value: object) -> float | None:
    """Return `value` as a finite number, which a converter may have quoted or put in a list; else None."""
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    try:
        number = float(str(value))
    except ValueError:
        return None
    if not math.isfinite(number):
        return None
    return value if isinstance(value, int) else number


def parse_direction(value: object) -> str | None:
    """Return the BIDS code of a direction such as `j-`, `y-` or `-y`, or None if it is no axis."""
    text = str(value).strip().lower()
    axis = text.strip("+-").translate(str.maketrans("xyz", "ijk"))
    code = axis + "-" * text.count("-")
    return code if code in DIRECTIONS else None


def normalize_sidecar(sidecar: dict[str, Any], diagnostics: Diagnostics) -> dict[str, Any]:
    """Return `sidecar` with valid directions and times. An unreadable value is dropped with a note."""
    parsers = {
        **dict.fromkeys(("PhaseEncodingDirection", "SliceEncodingDirection"), parse_direction),
        **dict.fromkeys(("TotalReadoutTime", "EffectiveEchoSpacing", "StartTime", "DelayTime"), parse_number),
    }
    normalized = {key: value for key, value in sidecar.items() if value is not None}
    for key in (key for key in parsers if key in normalized):
        if (value := parsers[key](normalized.pop(key))) is not None:
            normalized[key] = value
        else:
            diagnostics.add_note(
                f"The sidecars' {key} {sidecar[key]!r:.30} is not a BIDS value and is ignored."
            )
    if "RepetitionTime" not in normalized and (interval := _find_interval(normalized.get("VolumeTiming"))):
        normalized["RepetitionTime"] = interval
    return normalized


def get_sparse_acquisition_time(sidecar: dict[str, Any]) -> float | None:
    """Return the seconds that one volume takes if a delay follows it, from a normalized `sidecar`."""
    if (repetition_time := parse_number(sidecar.get("RepetitionTime"))) is None:
        return None
    seconds = repetition_time - sidecar.get("DelayTime", 0)
    if "VolumeTiming" in sidecar:
        durations = (sidecar.get("FrameAcquisitionDuration"), sidecar.get("AcquisitionDuration"))
        slice_times = sorted(set(_parse_numbers(sidecar.get("SliceTiming"))))
        if len(slice_times) > 1:
            seconds = slice_times[-1] * len(slice_times) / (len(slice_times) - 1)
        seconds = next(filter(None, map(parse_number, durations)), seconds)
    return seconds if 0 < seconds < MAX_SPARSE_FRACTION * repetition_time else None


def get_usable_slice_times(times: list[float] | None) -> list[float] | None:
    """Return `times`, or None if they differ by less than any acquisition in seconds could."""
    return None if not times or 0 < max(times) - min(times) < MIN_SLICE_TIME_SPAN else times


def _parse_numbers(values: object) -> list[float]:
    """Return the numbers in the list `values`, or an empty list if it holds anything else."""
    items = values if isinstance(values, list) else []
    numbers = [number for number in map(parse_number, items) if number is not None]
    return numbers if len(numbers) == len(items) else []


def _find_interval(volume_timing: object) -> float | None:
    """Return the interval between the times in `volume_timing`, or None unless they are evenly spaced."""
    if len(times := _parse_numbers(volume_timing)) < 2:
        return None
    interval = (times[-1] - times[0]) / (len(times) - 1)
    deviation = max(abs(end - start - interval) for start, end in pairwise(times))
    return round(interval, 6) if deviation < VOLUME_TIMING_TOLERANCE * interval else None
