"""Format numbers, lists and names for messages and reports."""

import re
from collections.abc import Iterable

MAX_ITEM_LENGTH = 300  # characters: enough for a path, but not for a file that was read as one cell

_CONTROL_CHARACTERS = re.compile(r"\x1b\[[0-9;]*m|[\x00-\x08\x0e-\x1f\x7f\u200b\ufeff]")


def normalize_whitespace(text: str) -> str:
    """Return `text` on one line, with single spaces and without control characters."""
    return " ".join(_CONTROL_CHARACTERS.sub("", text).split())


def format_sentence(text: str) -> str:
    """Return `text` with normalized whitespace, ending in a full stop unless it ends in `?` or `!`."""
    text = normalize_whitespace(text)
    return text if not text or text.endswith((".", "?", "!")) else f"{text}."


def format_number(value: float) -> str:
    """Format `value` to three significant digits, or as a grouped integer from 1,000 up."""
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"


def format_range(values: Iterable[float]) -> str:
    """Format the minimum and maximum of `values` as `2 to 5`, or as `2` if they are equal."""
    sorted_values = sorted(values) or [0]
    return format_number(sorted_values[0]) + (
        "" if sorted_values[0] == sorted_values[-1] else f" to {format_number(sorted_values[-1])}"
    )


def format_count(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def truncate_items(items: Iterable[str], limit: int | None) -> tuple[str, ...]:
    """Return the first `limit` items and a count such as `7 more`, unless only one would be omitted."""
    names = tuple(items)
    if limit is None or len(names) <= limit + 1:
        return names
    return (*names[:limit], f"{len(names) - limit:,} more")


def format_list(items: Iterable[object], limit: int | None = 8, last: str = "and") -> str:
    """Join `items` as `a, b and c`, or as `a, b and 7 more` above `limit`. `last` is the conjunction."""
    names = [normalize_whitespace(name)[:MAX_ITEM_LENGTH] for name in truncate_items(map(str, items), limit)]
    return f" {last} ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def format_section(title: str, lines: Iterable[str], limit: int = 10) -> str:
    """Format `title` above `lines`, which are indented and truncated to `limit`."""
    return "\n  ".join([title, *truncate_items(lines, limit)])
