"""Recognise event times that are in volumes or milliseconds instead of seconds."""

import numpy as np
import pandas as pd

from boldgraph.errors import ScanError

MIN_MILLISECOND_DURATION = 50.0
MIN_OVERLAP_RATIO = 10.0  # of an event's duration to the interval between onsets


def check_event_units(events: pd.DataFrame, volume_count: int, repetition_time: float) -> list[str]:
    """Raise ScanError if `events` cannot be in seconds; return a note if another unit fits the run better."""
    onsets, durations = events["onset"].to_numpy(float), events["duration"].to_numpy(float)
    if not len(onsets):
        return []
    run_duration, end = volume_count * repetition_time, (onsets + durations).max()
    outside_count = int((onsets >= run_duration).sum())
    fills_volumes = 0.6 * volume_count <= end <= volume_count + 1 and not (onsets % 1).any()
    if 2 * outside_count > len(onsets) and (fills_volumes or 0.1 < onsets.max() / run_duration / 1000 < 1):
        raise ScanError(
            f"{outside_count} of {len(onsets)} events lie outside the run's {run_duration:g} s, so the "
            f"onsets are probably in {'volumes' if fills_volumes else 'milliseconds'}. Give them in seconds."
        )
    intervals = np.diff(np.unique(onsets))
    duration = float(np.median(durations[durations > 0])) if (durations > 0).any() else 0.0
    if intervals.size and duration >= max(MIN_MILLISECOND_DURATION, MIN_OVERLAP_RATIO * np.median(intervals)):
        raise ScanError(
            f"The events last {duration:g} s and start every {np.median(intervals):g} s, so the durations "
            "are probably in milliseconds. Give them in seconds."
        )
    if fills_volumes and intervals.size and not 0.6 * run_duration <= end <= run_duration:
        return [
            f"The events end at {end:g} s of the run's {run_duration:g} s, which fits its {volume_count} "
            "volumes. If the onsets and durations are in volumes, multiply them by the repetition time."
        ]
    return []
