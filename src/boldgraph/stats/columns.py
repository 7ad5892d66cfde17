"""Conventional column names, and a column's levels. Study discovery imports this, so it needs no NumPy."""

import math
import re
from collections.abc import Collection, Iterable, Sequence

from boldgraph.common.formatting import format_list
from boldgraph.common.text import canonicalize_labels, is_same_label, normalize_key
from boldgraph.errors import InputError

MAX_LEVEL_COUNT = 12  # of a tested factor
COVARIATE_ALIASES = {
    "site": ("site", "site_id", "site_name", "centre", "center", "institution", "scanner"),
    "age": ("age", "age_at_scan", "age_years", "age_months", "age_weeks", "age_days"),
    "sex": ("sex", "gender"),
    "motion": ("motion", "mean_fd", "fd_mean", "func_mean_fd", "mean_framewise_displacement"),
}
ENTITY_ALIASES = {
    "ses": ("ses", "session", "session_id"),
    "acq": ("acq", "acquisition"),
    "task": ("task",),
    "run": ("run", "run_id"),
    "dir": ("dir",),
}
COLUMN_ALIASES = COVARIATE_ALIASES | ENTITY_ALIASES | {"repetition_time": ("repetition_time", "tr")}
SUBJECT_COLUMNS = (
    *("participant_id", "participant", "subject_id", "subject", "sub", "animal_id", "animal"),
    *("mouse_id", "mouse", "rat_id", "rat", "patient_id"),
)
CLUSTER_COLUMNS = ("litter", "litter_id", "cage", "cage_id", "family", "family_id")
CONDITION_COLUMNS = ("condition", "treatment", "drug", "visit", "timepoint")
# Of the clusters with several subjects: a few discordant families do not make the others independent.
MIN_UNIFORM_CLUSTER_FRACTION = 0.8

# Numbers in these columns are codes, not quantities.
_FACTOR_KEYS = frozenset(
    {normalize_key(alias) for name in ("site", "sex", *ENTITY_ALIASES) for alias in COLUMN_ALIASES[name]}
    | {"group", "arm", "batch", "cohort", "condition", "diagnosis", "genotype", "treatment", "visit"}
    | {"echo", "litter", "cage", "family"}
)
_REFERENCE_KEYS = (
    *("control", "controls", "ctrl", "hc", "healthy", "wt", "wildtype", "sham", "placebo", "saline"),
    *("vehicle", "baseline", "pre", "before", "no", "none", "off"),
)


def is_factor_name(name: str) -> bool:
    """Return whether the numbers in a column called `name` are codes."""
    return normalize_key(name) in _FACTOR_KEYS


def canonicalize_levels(cells: Iterable[str]) -> list[str]:
    """Return one spelling for each level, with `1.0` as `1` and "" where missing."""
    return [re.sub(r"^(-?\d+)\.0+$", r"\1", label) for label in canonicalize_labels(cells)]


def parse_number(label: str) -> float:
    """Return the finite number in `label`, or NaN. BIDS writes the oldest age as 89+."""
    try:
        number = float(label.removesuffix("+"))
    except ValueError:
        return math.nan
    return number if math.isfinite(number) and "_" not in label else math.nan


def is_continuous(name: str, labels: Sequence[str]) -> bool:
    """Return whether `labels` are mostly numbers, more than two distinct ones, and no codes by `name`."""
    numbers = [number for number in map(parse_number, labels) if not math.isnan(number)]
    return not is_factor_name(name) and len(set(numbers)) > 2 and 2 * len(numbers) > sum(map(bool, labels))


def sort_levels(labels: Iterable[str]) -> list[str]:
    """Return the distinct `labels` in natural order, after any with a usual name for a reference level."""
    levels = sorted(set(labels) - {""}, key=_get_natural_sort_key)
    return sorted(levels, key=lambda level: normalize_key(level) not in _REFERENCE_KEYS)


def move_reference_first(name: str, levels: Sequence[str], reference: str) -> list[str]:
    if not any(is_same_label(level, reference) for level in levels):
        raise InputError(
            f"The reference level {reference!r} does not occur in {name}, "
            f"which has {format_list(levels)}. Name one of those."
        )
    return sorted(levels, key=lambda level: not is_same_label(level, reference))


def check_level_count(name: str, levels: Collection[str]) -> None:
    """Refuse a column of identifiers or free text as a tested variable."""
    if len(levels) > MAX_LEVEL_COUNT:
        raise InputError(
            f"design.formula names {name}, which has {len(levels)} levels "
            f"({format_list(levels, 3)}); the limit is {MAX_LEVEL_COUNT}. "
            "Merge levels, or give numbers for a continuous predictor."
        )


def is_within_subjects(varying_fraction: float, is_factor: bool) -> bool:
    """Classify a variable that varies within `varying_fraction` of the subjects.

    A continuous variable must vary in more than half: slopes would otherwise leave most subjects out.
    """
    return varying_fraction > (0 if is_factor else 0.5)


def _get_natural_sort_key(label: str) -> list[str | int]:
    parts = re.split(r"([0-9]{1,18})", label.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]
