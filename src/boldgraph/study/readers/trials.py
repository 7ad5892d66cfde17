"""Read the trial types of events tables without pandas, which discovery does not import."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from boldgraph.common.text import canonicalize_labels, normalize_key, normalize_text
from boldgraph.errors import InputError
from boldgraph.io.tables.loading import read_sheets
from boldgraph.io.tables.table import TextTable, find_table, read_text_table
from boldgraph.preprocess.regression.contrasts import BASELINE_TRIAL_TYPES

ONSET_NAMES = ("onset", "onsets", "onset_time", "onset_s", "start")
DURATION_NAMES = ("duration", "durations", "duration_s")
TRIAL_TYPE_NAMES = ("trial_type", "condition", "event_type")
DEFAULT_TRIAL_TYPE = "stimulus"
MAX_PLACEHOLDER_BYTES = 2048


def get_trial_types(table: TextTable) -> list[str]:
    """Return each event's canonical trial type: empty if it is missing, or the default if all are."""
    column = table.find_column(TRIAL_TYPE_NAMES)
    types = [] if column is None else canonicalize_labels(table.get_column(column))
    return types if any(types) else [DEFAULT_TRIAL_TYPE] * len(table.rows)


def read_trial_types(paths: Iterable[Path]) -> set[str]:
    """Return the trial types in `paths`. Invalid files are skipped; the step that uses them reports them."""
    types: set[str] = set()
    for path in set(paths):
        with suppress(InputError):
            types.update(get_trial_types(read_text_table(path, ONSET_NAMES)))
    return types - {""}


def is_placeholder(path: Path) -> bool:
    """Return whether an events file has only a header or baseline events, as is common for resting runs."""
    try:
        if not path.is_file() or path.stat().st_size > MAX_PLACEHOLDER_BYTES:
            return False
        sheets = read_sheets(path)
        if len(sheets[0].rows) == 1:
            return ONSET_NAMES[0] in map(normalize_key, sheets[0].rows[0])
        table = find_table(path, sheets, ONSET_NAMES)
        if table is None or (column := table.find_column(TRIAL_TYPE_NAMES)) is None:
            return False
        return set(map(normalize_text, set(table.get_column(column)))) <= BASELINE_TRIAL_TYPES
    except InputError:
        return False  # the step that uses the file reports the error
