"""Look up a variable for each scan, in the study's tables and in the scans' names."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from boldgraph.common.diagnostics import Diagnostics
from boldgraph.common.text import canonicalize_labels, normalize_key
from boldgraph.io.tables.table import TextTable
from boldgraph.stats.columns import COLUMN_ALIASES, ENTITY_ALIASES
from boldgraph.study.covariates import parse_covariate
from boldgraph.study.scan_tables import MatchedTable, Observation, normalize_entity_label

ABSENT_ENTITY_LEVEL = "none"

# Observation name -> canonical text. A missing value has no entry.
type Values = dict[str, str]

_STANDARD_NAMES = {normalize_key(alias): name for name, names in COLUMN_ALIASES.items() for alias in names}


def get_standard_name(name: str) -> str:
    """Return `age` for `Age (weeks)` or `age_days`, and the normalized `name` if it is no alias."""
    return _STANDARD_NAMES.get(normalize_key(name), normalize_key(name))


@dataclass(frozen=True)
class VariableSources:
    """The tables in rising precedence: participants, sessions, scans. A scan's entities override them."""

    observations: Sequence[Observation] = ()
    tables: Sequence[MatchedTable] = ()

    @cached_property
    def entity_keys(self) -> list[str]:
        return list(dict.fromkeys(key for observation in self.observations for key in observation.entities))

    def list_columns(self) -> list[str]:
        return list(dict.fromkeys(name for source in self.tables for name in source.table.header if name))

    def has_variable(self, name: str) -> bool:
        return get_standard_name(name) in self.entity_keys or any(
            _find_column(source.table, name) is not None for source in self.tables
        )

    def read_labels(self, name: str) -> Values:
        """Read the columns called `name` as text, even if they hold numbers."""
        return self.read_columns(name, lambda table, column: canonicalize_labels(table.get_column(column)))

    def read_variable(self, name: str, diagnostics: Diagnostics, is_requested: bool = True) -> Values:
        """Read the entity or the columns called `name`. Invalid numbers are errors if `is_requested`."""
        key = get_standard_name(name)
        if key in ENTITY_ALIASES or key in self.entity_keys:
            return self._read_entity(key, name)
        return self.read_columns(
            name, lambda table, column: parse_covariate(table, column, key, is_requested, diagnostics)
        )

    def read_columns(self, name: str, parse: Callable[[TextTable, int], list[str]]) -> Values:
        """Merge the tables' columns called `name`, after `parse` has converted their cells."""
        values: Values = {}
        for source in self.tables:
            if (column := _find_column(source.table, name)) is not None:
                values |= source.select_values(parse(source.table, column), self.observations)
        return dict(zip(values, canonicalize_labels(values.values()), strict=True))

    def _read_entity(self, key: str, name: str) -> Values:
        in_names = {each.name: each.entities[key] for each in self.observations if key in each.entities}
        in_tables = {scan: label.removeprefix(f"{key}-") for scan, label in self.read_labels(name).items()}
        values = in_tables | in_names
        spellings: dict[str, str] = {}
        for label in (*sorted(set(in_names.values())), *sorted(set(values.values()))):
            spellings.setdefault(normalize_entity_label(key, label), label)
        # A name without the entity is the default acquisition, not a scan with a missing value.
        absent = {each.name: ABSENT_ENTITY_LEVEL for each in self.observations} if in_names else {}
        return absent | {scan: spellings[normalize_entity_label(key, text)] for scan, text in values.items()}


def collect_values[K: Hashable](values: Mapping[str, str], keys: Mapping[str, K]) -> dict[K, set[str]]:
    """Return the distinct `values` of the observations that share each of `keys`, such as a subject."""
    collected: dict[K, set[str]] = defaultdict(set)
    for name, key in keys.items():
        if name in values:
            collected[key].add(values[name])
    return dict(collected)


def count_varying(values: Mapping[str, str], keys: Mapping[str, Hashable]) -> int:
    """Count the `keys` whose observations differ in `values`."""
    return sum(len(distinct) > 1 for distinct in collect_values(values, keys).values())


def count_repeated(keys: Iterable[Hashable]) -> int:
    return sum(count > 1 for count in Counter(keys).values())


def _find_column(table: TextTable, name: str) -> int | None:
    key = get_standard_name(name)
    aliases = COLUMN_ALIASES.get(key, ()) if key == normalize_key(name) or key in ENTITY_ALIASES else ()
    return table.find_column([name, *aliases])
