"""Choose the within-subject factors of the default formula, and report the conditions that stay pooled."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterator
from itertools import combinations

from boldgraph.common.diagnostics import Diagnostics
from boldgraph.common.formatting import format_list
from boldgraph.common.text import normalize_key
from boldgraph.stats.columns import (
    COLUMN_ALIASES,
    CONDITION_COLUMNS,
    MAX_LEVEL_COUNT,
    sort_levels,
)
from boldgraph.stats.formula import MAX_INTERACTION_ORDER
from boldgraph.study.ids import ID_NAMES
from boldgraph.study.scan_tables import FILE_NAMES
from boldgraph.study.variables import (
    Values,
    VariableSources,
    collect_values,
    count_repeated,
    count_varying,
    get_standard_name,
)

POOLED_ENTITIES = ("run", "dir", "echo")
MAX_UNNAMED_CONDITION_LEVELS = 4
# Beside an interaction, a main effect is the mean over all cells, so a sparse cell would take its power.
MIN_CELL_FRACTION = 1 / 3


def add_default_factors(sources: VariableSources, subjects: Values, tested: dict[str, Values]) -> None:
    """Add to `tested` each entity or usual condition column in which otherwise equal scans differ."""
    entities = [key for key in sources.entity_keys if key not in POOLED_ENTITIES]
    for name in filter(sources.has_variable, dict.fromkeys(["ses", "acq", *entities, *CONDITION_COLUMNS])):
        if (
            len(tested) == MAX_INTERACTION_ORDER
            or count_repeated(_label_cells(subjects, tested).values()) == 0
        ):
            return
        values = _read_condition(sources, name, subjects)
        if count_varying(values, _label_cells(subjects, tested)) and _has_shared_levels(values, subjects):
            tested[name] = values


def build_default_formula(tested: dict[str, Values], subjects: Values) -> tuple[str, list[str]]:
    """Cross the `tested` factors, except those that leave a sparse cell. Return the formula and notes."""
    first, *others = tested
    crossed, added, notes = [first], [], []
    for name in others:
        cells = {scan: tuple(tested[key][scan] for key in crossed) for scan in subjects}
        members = collect_values(subjects, cells)
        split_members = collect_values(
            subjects, {scan: (cells[scan], tested[name][scan]) for scan in subjects}
        )
        levels = set(tested[name].values())
        if all(
            len(split_members.get((cell, level), ())) >= MIN_CELL_FRACTION * len(members[cell])
            for cell in members
            for level in levels
        ):
            crossed.append(name)
        else:
            added.append(name)
            notes.append(
                f"{name} is not crossed with {format_list(crossed)}, "
                "because some combination of their levels has few subjects or none."
            )
    return " + ".join([" * ".join(crossed), *added]), notes


def describe_untested_conditions(
    sources: VariableSources, subjects: Values, tested: dict[str, Values], ignored_keys: Collection[str]
) -> Iterator[str]:
    """Yield a note for each condition that varies within subjects and that the formula does not cover."""
    if not (repeated_count := count_repeated(subjects.values())):
        return
    cells = _label_cells(subjects, tested)
    combinations_by_scan = {scan: cell[1:] for scan, cell in cells.items()}
    named = ["ses", "acq", *sources.entity_keys, *CONDITION_COLUMNS]
    skipped_keys = {*ignored_keys, *POOLED_ENTITIES, *map(normalize_key, (*ID_NAMES, *FILE_NAMES))}
    skipped_keys |= COLUMN_ALIASES.keys() - {"ses", "acq"}
    for name in filter(sources.has_variable, [*named, *_list_discrete_columns(sources, subjects)]):
        if (key := get_standard_name(name)) in skipped_keys:
            continue
        skipped_keys.add(key)
        values = _read_condition(sources, name, subjects)
        levels, varying_count = sort_levels(values.values()), count_varying(values, subjects)
        is_condition = name in named or (
            2 * varying_count > repeated_count and len(levels) <= MAX_UNNAMED_CONDITION_LEVELS
        )
        if not (is_condition and varying_count):
            continue
        description = f"{name} ({format_list(levels, 4)})"
        if count_varying(values, cells):
            yield (
                f"Scans of one subject that differ in {description} are pooled. "
                f"To compare them, add {name} to design.formula."
            )
        elif count_varying(values, combinations_by_scan):
            yield f"{description} varies within subjects and is not tested. design.formula may name it."


def _list_discrete_columns(sources: VariableSources, subjects: Values) -> Iterator[str]:
    """Yield the columns with few distinct cells, of the tables in which a subject may have several rows."""
    participants = {each.name: each.participant for each in sources.observations}
    has_joined_ids = count_varying(participants, subjects) > 0
    for source in sources.tables:
        header = source.table.header
        for column, name in enumerate(header if has_joined_ids or source.has_repeated_rows else ()):
            if (
                name
                and len(set(source.table.get_column(column))) <= MAX_LEVEL_COUNT
                and header.count(name) == 1
            ):
                yield name


def _read_condition(sources: VariableSources, name: str, subjects: Values) -> Values:
    is_entity = get_standard_name(name) in ("ses", "acq", *sources.entity_keys)
    values = sources.read_variable(name, Diagnostics()) if is_entity else sources.read_labels(name)
    return {scan: values[scan] for scan in subjects if scan in values}


def _label_cells(subjects: Values, tested: dict[str, Values]) -> dict[str, tuple[Hashable, ...]]:
    """Return each scan's subject and tested values. Scans that share these are averaged."""
    return {
        scan: (subject, *(values.get(scan) for values in tested.values()))
        for scan, subject in subjects.items()
    }


def _has_shared_levels(values: Values, subjects: Values) -> bool:
    """Return whether two subjects share a pair of levels, which sessions named by their date do not."""
    if len(set(values.values())) > MAX_LEVEL_COUNT:
        return False
    levels = collect_values(values, subjects).values()
    pair_counts = Counter(pair for distinct in levels for pair in combinations(sorted(distinct), 2))
    return max(pair_counts.values(), default=0) > 1
