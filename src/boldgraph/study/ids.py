"""Parse participant ids as path-safe text, and match them between tables and file names."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable

from boldgraph.common.formatting import normalize_whitespace
from boldgraph.errors import InputError

ID_NAMES = (
    *("participant_id", "participant", "subject_id", "subject", "sub_id", "subj_id", "subj", "sub"),
    *("file_id", "animal_id", "animal", "rat_id", "rat", "mouse_id", "mouse", "patient_id", "id"),
)
MAX_ID_BYTES = 80

_PREFIX = re.compile(r"^sub[-_ ]", re.IGNORECASE)
_UNSAFE = re.compile(r"[^\w.+-]+|\.{2,}")
_INSIGNIFICANT = re.compile(r"^sub-(sub(j|ject)?[-_]?(?=\d))?|\.0$|(?<!\d)0+(?=\d)")
_PUNCTUATION = re.compile(r"(?<!\d)[\W_]+|[\W_]+(?!\d)")


def parse_participant_id(text: str) -> str:
    """Return the id in `text`: `007` and `sub-007` give `sub-007`.

    Characters that are unsafe in a path or a shell become hyphens.
    """
    label = strip_subject_prefix(unicodedata.normalize("NFKC", normalize_whitespace(text)))
    label = _UNSAFE.sub("-", label).strip("-.")
    if not label or len(label.encode()) > MAX_ID_BYTES:
        raise InputError(
            f"'{normalize_whitespace(text)[:100]}' cannot be a participant id. "
            f"Use 1 to {MAX_ID_BYTES} letters or digits."
        )
    return f"sub-{label}"


def strip_subject_prefix(text: str) -> str:
    return _PREFIX.sub("", text)


def normalize_participant_id(participant: str) -> str:
    """Return a key for approximate matching, without leading zeros, letter case or punctuation."""
    return _PUNCTUATION.sub("", _INSIGNIFICANT.sub("", participant.casefold()))


def match_ids(table_ids: Iterable[str], scanned_ids: Collection[str]) -> dict[str, str]:
    """Map `table_ids` to `scanned_ids`: by equality, else by a unique match of the normalized ids."""
    table_ids = list(table_ids)
    matches = {name: name for name in table_ids if name in scanned_ids}
    unmatched: dict[str, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for source_index, names in enumerate((table_ids, scanned_ids)):
        for name in names:
            if name not in matches:
                unmatched[normalize_participant_id(name)][source_index].append(name)
    return matches | {rows[0]: files[0] for rows, files in unmatched.values() if len(rows) == len(files) == 1}
