"""Resolve each scan's repetition time from its sidecar, the participants table, the config or its header."""

from collections.abc import Mapping, Sequence

from boldgraph.common.diagnostics import Diagnostics
from boldgraph.config.models import Config
from boldgraph.config.types import Entry
from boldgraph.io.nifti_header import LONGEST_REPETITION, SHORTEST_REPETITION, read_header
from boldgraph.study.layouts.sidecars import get_usable_slice_times, parse_number
from boldgraph.study.model import Scan

HEADER_TOLERANCE = 0.01  # the relative difference in repetition time that rounding can cause


def resolve_timing(
    scan: Scan, entry: Entry, table_times: Mapping[str, float], config: Config, diagnostics: Diagnostics
) -> None:
    """Set `scan.metadata["RepetitionTime"]` in seconds, and validate it and the slice times.

    The precedence is: the sidecar, `table_times` (by scan name), `repetition_time`, the image header.
    """
    configured_time = config.repetition_time
    declared_time = scan.metadata.pop("RepetitionTime", table_times.get(scan.name))
    if declared_time is None:
        seconds = (
            configured_time
            if configured_time is not None or entry == "series"
            else _read_header_repetition_time(scan, diagnostics)
        )
    elif (
        seconds := parse_number(declared_time)
    ) is None or not SHORTEST_REPETITION <= seconds <= LONGEST_REPETITION:
        remedy = "Correct the sidecar or table that gives it."
        scan.errors.append(f"its repetition time, {declared_time!r:.30}, cannot be in seconds. {remedy}")
        return
    elif configured_time not in (None, seconds):
        diagnostics.add_note(
            f"Scans whose own repetition time is given keep it; "
            f"the setting ({configured_time} s) is for the rest."
        )
    if seconds is None:
        if entry == "series" and (dependent_setting := _find_setting_needing_timing(config)):
            diagnostics.add_question(
                "repetition_time",
                [],
                f"{dependent_setting} needs the series' repetition time. Set repetition_time.",
            )
        return
    scan.metadata["RepetitionTime"] = float(seconds)
    if entry != "series":
        _compare_header_repetition_time(scan, seconds, diagnostics)
    if not config.realign.slice_timing:
        scan.metadata.pop("SliceTiming", None)
    if "SliceTiming" in scan.metadata:
        _resolve_slice_times(scan, seconds, diagnostics)


def report_scan_errors(scans: Sequence[Scan], diagnostics: Diagnostics) -> None:
    """Report the scans' errors as problems if no scan is left, or if the run stops for another reason."""
    if diagnostics.problems or all(scan.errors for scan in scans):
        for scan in scans:
            for error in scan.errors:
                diagnostics.add_problem(error, scan.files[0])


def _compare_header_repetition_time(scan: Scan, seconds: float, diagnostics: Diagnostics) -> None:
    header = read_header(scan.files[0])
    if header and header.repetition_time and abs(header.repetition_time / seconds - 1) > HEADER_TOLERANCE:
        diagnostics.add_note(
            f"A repetition time of {seconds:g} s is used for scans whose image header says "
            f"{header.repetition_time:g} s. If the header is right, correct the sidecar, table or setting."
        )


def _resolve_slice_times(scan: Scan, seconds: float, diagnostics: Diagnostics) -> None:
    """Convert SliceTiming to seconds, or record an error if it does not fit the repetition time `seconds`."""
    values = scan.metadata["SliceTiming"]
    items = values if isinstance(values, list) else [values]
    times = [time for time in map(parse_number, items) if time is not None and time >= 0]
    if seconds / 4 < max(times, default=0) / 1000 <= seconds:
        times = [time / 1000 for time in times]
        diagnostics.add_note("The sidecars' SliceTiming is in milliseconds, and is converted to seconds.")
    if len(times) != len(items) or max(times, default=0) > seconds:
        scan.errors.append(
            "its SliceTiming is not a list of seconds within the repetition time. "
            "Correct the sidecar, or set realign.slice_timing to false."
        )
    elif any(times) and not get_usable_slice_times(times):
        diagnostics.add_note(
            "The sidecars' SliceTiming is too short for an acquisition in seconds, so slice timing is not "
            "corrected. Some Bruker converters write it 1,000 times too small."
        )
    scan.metadata["SliceTiming"] = times


def _read_header_repetition_time(scan: Scan, diagnostics: Diagnostics) -> float | None:
    if (header := read_header(scan.files[0])) is None:
        return None  # a corrupt scan, to be excluded by the step that opens it
    if header.repetition_time is not None:
        diagnostics.add_note(
            f"A repetition time of {header.repetition_time:g} s is taken from the image headers."
        )
    elif header.volumes > 1 or len(scan.files) > 1:
        diagnostics.questions["repetition_time"] = []
        scan.errors.append(
            "neither a sidecar nor the header gives the repetition time. Set repetition_time, in seconds."
        )
    return header.repetition_time


def _find_setting_needing_timing(config: Config) -> str | None:
    """Return the name of a setting that needs the repetition time of a series, or None."""
    denoise = config.denoise
    if config.glm.contrast is not None:
        return "glm.contrast"
    if denoise.band is not None:
        return "denoise.band" if any(denoise.band) else None
    return None if denoise.strategy in (None, "none", "detrend") else "The filter of denoise.strategy"
