"""Find the group column, canonicalize the group labels, and identify the control group."""

import re
from collections import Counter
from typing import TYPE_CHECKING, Any

from boldgraph.common.diagnostics import Diagnostics
from boldgraph.common.formatting import format_list, normalize_whitespace
from boldgraph.common.text import (
    canonicalize_labels,
    is_same_label,
    normalize_key,
    normalize_text,
    suggest_choice,
)
from boldgraph.io.tables.table import TextTable, is_number
from boldgraph.stats.formula import list_formula_variables

if TYPE_CHECKING:  # the readers import this module, and must not load the models
    from boldgraph.config.models import Config, GroupsConfig

GROUP_NAMES = (
    *("group", "groups", "group_name", "group_id", "diagnosis", "dx", "dx_group", "research_group"),
    *("condition", "genotype", "treatment", "phenotype"),
)
CONTROL_NAMES = frozenset(
    {"control", "controls", "ctrl", "ctl", "con", "cont", "hc", "hcs", "healthy", "healthycontrol"}
    | {"healthycontrols", "nc", "cn", "normal", "normalcontrol", "td", "tdc", "typicallydeveloping"}
    | {"sham", "wildtype", "wt", "vehicle", "veh", "saline", "placebo", "naive"}
)
MAX_GROUP_COUNT = 20
GROUP_TERM = "group"

_LETTERS = re.compile(r"[^\W\d_]+")


def find_group_column(table: TextTable, column_name: str, diagnostics: Diagnostics) -> int | None:
    """Return the index of column `column_name`, or None.

    If the default name `group` is absent, use the only column with an alias or a control label.
    """
    if (column := table.find_column([column_name])) is not None:
        return column
    if column_name != "group":
        hint = suggest_choice(column_name, table.header)
        diagnostics.add_problem(
            f"{table.path} has no column {column_name}, which groups.column names. {hint}"
        )
        return None
    alias_keys = set(map(normalize_key, GROUP_NAMES))
    columns = [column for column, name in enumerate(table.header) if normalize_key(name) in alias_keys] or [
        column for column in range(len(table.header)) if _has_control(set(table.get_column(column)))
    ]
    names = [table.header[column] for column in columns]
    if len(columns) > 1:
        message = (
            f"{table.path} has no column group; {format_list(names)} could each hold it. Set groups.column."
        )
        diagnostics.add_question("groups.column", names, message)
    elif columns:
        diagnostics.add_note(f"The groups are taken from the column {names[0]}.")
        return columns[0]
    return None


def find_group_variable(config: Config) -> str | None:
    """Return the variable of `design.formula` that stands for `groups.column`, or None.

    That is the column's own name or else `group`, unless `groups.compare` only selects one subgroup.
    """
    if config.design.formula is None:
        return GROUP_TERM
    names = {normalize_key(name): name for name in list_formula_variables(config.design.formula)}
    default_name = None if len(config.groups.compare) == 1 else names.get(GROUP_TERM)
    return names.get(normalize_key(config.groups.column), default_name)


def _has_control(values: set[str]) -> bool:
    return 1 < len(values) <= MAX_GROUP_COUNT and not CONTROL_NAMES.isdisjoint(map(normalize_key, values))


def extract_groups_from_ids(ids: list[str]) -> list[str]:
    """Return the first letters of each id: `sub-wt1` and `sub-tph6` give `wt` and `tph`."""
    return canonicalize_labels(
        match[0] if (match := _LETTERS.search(name.removeprefix("sub-"))) else "" for name in ids
    )


def get_code_labels(values: list[str], sidecar: dict[str, Any], column: str) -> dict[str, str]:
    """Map numeric group codes to the `Levels` of the BIDS `sidecar`; empty unless all codes have one."""
    entry = next(
        (entry for name, entry in sidecar.items() if normalize_key(name) == normalize_key(column)), None
    )
    levels = entry.get("Levels") if isinstance(entry, dict) else None
    codes = set(filter(None, values))
    if not isinstance(levels, dict) or not all(map(is_number, codes)):
        return {}
    names = {
        code: normalize_whitespace(str(level.get("Description", code) if isinstance(level, dict) else level))
        for code in codes
        for key, level in levels.items()
        if is_same_label(key, code)
    }
    return names if len(set(filter(None, names.values()))) == len(codes) else {}


def order_groups(
    counts: Counter[str],
    codes: dict[str, str],
    settings: GroupsConfig,
    requires_control: bool,
    diagnostics: Diagnostics,
) -> tuple[str, ...]:
    """Return the groups to compare, with the control first.

    If `requires_control` and the control is ambiguous, add a question for `groups.control`.
    """
    groups = sorted(counts, key=normalize_text)
    group_summary = format_list((f"{group} ({counts[group]})" for group in groups), MAX_GROUP_COUNT)
    if len(groups) > MAX_GROUP_COUNT:
        diagnostics.add_problem(
            f"The group column has {len(groups)} different values, above the limit of {MAX_GROUP_COUNT}: "
            f"{format_list(groups)}. Set groups.column to a column of group names."
        )
        return ()

    def match_group(setting: str, value: object) -> list[str]:
        spellings = [str(value), *(name for code, name in codes.items() if is_same_label(code, str(value)))]
        matches = [group for group in groups if any(is_same_label(group, text) for text in spellings)]
        if not matches:
            diagnostics.add_problem(
                f"groups.{setting} names {value}, but the groups are {group_summary}. Name one of these."
            )
        return matches[:1]

    if settings.compare:
        compared_groups = {group for value in settings.compare for group in match_group("compare", value)}
        groups = [group for group in groups if group in compared_groups] or groups
        group_summary = format_list((f"{group} ({counts[group]})" for group in groups), MAX_GROUP_COUNT)
    if settings.control is not None:
        controls = match_group("control", settings.control)
    else:
        controls = [group for group in groups if normalize_key(group) in CONTROL_NAMES]
        if len(controls) != 1 and len(groups) > 1 and requires_control:
            message = f"Which group is the control? The groups are {group_summary}. Set groups.control."
            diagnostics.add_question("groups.control", groups, message)
    return tuple(sorted(groups, key=lambda group: [group] != controls))
