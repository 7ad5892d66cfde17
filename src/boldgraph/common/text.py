"""Normalize and match user-typed names and labels."""

import difflib
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from itertools import takewhile

from boldgraph.common.formatting import format_list, normalize_whitespace

MISSING_VALUES = frozenset({"", "n/a", "na", "nan", "#n/a", "<na>", "null", "-", ".", "?"})

_NOT_ALPHANUMERIC = re.compile(r"[\W_]+")
_UNIT = re.compile(r"\s*[(\[].*[)\]]\s*$")


def is_missing(text: str) -> bool:
    return text.casefold() in MISSING_VALUES


def normalize_text(text: str) -> str:
    """Normalize Unicode, letter case and whitespace in `text`, and strip trailing full stops."""
    return unicodedata.normalize("NFKC", normalize_whitespace(text)).casefold().rstrip(".")


@lru_cache(maxsize=4096)  # each column lookup normalizes the whole header
def normalize_key(text: str) -> str:
    """Reduce a column name to letters and digits, without its unit: `Age (y)` becomes `age`."""
    text = normalize_text(text)
    return _NOT_ALPHANUMERIC.sub("", _UNIT.sub("", text)) or _NOT_ALPHANUMERIC.sub("", text)


def canonicalize_labels(values: Iterable[str]) -> list[str]:
    """Replace each value by its most frequent spelling, preferring lower case in a tie.

    Missing values become empty strings.
    """
    values = list(values)
    counts = Counter(values)
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    for value, count in counts.items():
        spellings[_normalize_label(value)][normalize_whitespace(value)] += count
    canonical_by_key = {
        key: max(
            spelling_counts,
            key=lambda spelling: (spelling_counts[spelling], not spelling.endswith("."), spelling),
        )
        for key, spelling_counts in spellings.items()
    }
    canonical_by_value = {
        value: "" if is_missing(normalize_whitespace(value)) else canonical_by_key[_normalize_label(value)]
        for value in counts
    }
    return [canonical_by_value[value] for value in values]


def is_same_label(first: str, second: str) -> bool:
    return _normalize_label(first) == _normalize_label(second)


def _normalize_label(value: str) -> str:
    # pandas writes the code 1 as `1.0` in a column with missing values. Signs are kept: Cre+ is not Cre-.
    return re.sub(r"(?<=[^\W\d_])[ _-](?=[^\W\d_])|(?<=\d)\.0+$", "", normalize_text(value))


def count_common_prefix(*sequences: Sequence[object]) -> int:
    """Return the number of leading items that are equal in all `sequences`."""
    return sum(1 for _ in takewhile(lambda items: len(set(items)) == 1, zip(*sequences, strict=False)))


def suggest_choice(name: str, choices: Collection[str]) -> str:
    """Return a hint for an unknown `name`: the closest of `choices`, or else a list of them."""
    closest = find_closest_match(name, choices)
    return f"Did you mean {closest}?" if closest else f"Choose among {format_list(choices, 20)}."


def find_closest_match(name: str, choices: Iterable[str], cutoff: float = 0.6) -> str | None:
    choice_by_key = {normalize_text(choice): choice for choice in choices}
    matches = difflib.get_close_matches(normalize_text(name), choice_by_key, n=1, cutoff=cutoff)
    return choice_by_key[matches[0]] if matches else None
