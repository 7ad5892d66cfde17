"""Read a run's BIDS events: onset and duration in seconds, and trial type."""

import math
import re
from pathlib import Path

import pandas as pd

from boldgraph.errors import InputError
from boldgraph.io.tables.table import read_text_table
from boldgraph.study.readers.trials import DURATION_NAMES, ONSET_NAMES, get_trial_types

_OTHER_UNIT = re.compile(r"[(\[]\s*(?!(s|secs?|seconds?)\s*[)\]])(.*)[)\]]", re.IGNORECASE)


def read_events(path: Path) -> pd.DataFrame:
    """Return the columns `onset`, `duration` (seconds) and `trial_type`, in the file's row order.

    BIDS allows `n/a` in any column: an event without an onset or a trial type is dropped, and one without a
    duration is an impulse. `attrs["notes"]` reports the count of each.
    """
    table = read_text_table(path, ONSET_NAMES)
    timing_columns = [table.require_column(ONSET_NAMES), table.require_column(DURATION_NAMES)]
    for column in timing_columns:
        if unit := _OTHER_UNIT.search(table.header[column]):
            raise InputError(f"{path}: {table.header[column]} is in {unit[2]}. Give it in seconds.")
    events, impulse_count = [], 0
    for row_index, ((onset, duration), trial_type) in enumerate(
        zip(table.parse_numbers(timing_columns), get_trial_types(table), strict=True)
    ):
        for column in timing_columns:
            if not table.rows[row_index][column]:
                raise InputError(
                    f"{table.format_location(row_index, column)} is empty. Write a time in seconds, or n/a."
                )
        if duration < 0:
            raise InputError(
                f"{table.format_location(row_index, timing_columns[1])}: "
                "a duration cannot be negative. Correct it."
            )
        if trial_type and not math.isnan(onset):
            impulse_count += math.isnan(duration)
            events.append((onset, 0.0 if math.isnan(duration) else duration, trial_type))
    if not events:
        raise InputError(f"{path} has no event with an onset. Give onsets in seconds, or remove the file.")
    frame = pd.DataFrame(events, columns=["onset", "duration", "trial_type"])
    counts = {
        "Events left out for lack of an onset or a trial type": len(table.rows) - len(events),
        "Events modelled as impulses for lack of a duration": impulse_count,
    }
    frame.attrs["notes"] = [f"{description}: {count}." for description, count in counts.items() if count]
    return frame
