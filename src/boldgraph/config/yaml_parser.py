"""Parse YAML without implicit typing.

YAML's type resolution is wrong for a study: it reads the id 010 as 8 and the group NO as false. So every
scalar is read as text, and the models determine its type.
"""

from collections.abc import Iterator
from typing import Any

import yaml

from boldgraph.common.formatting import normalize_whitespace
from boldgraph.errors import InputError

MAX_DEPTH = 8

_NULL_SCALARS = ("", "~", "null", "Null", "NULL")


def parse_yaml(text: str, source: str) -> Any:
    """Return `text` as dicts, lists, strings and None. `source` names it in error messages.

    Tags construct nothing. Aliases, duplicate keys and nesting beyond `MAX_DEPTH` raise InputError.
    """
    events = yaml.parse(text.replace("\xa0", " "), getattr(yaml, "CBaseLoader", yaml.BaseLoader))
    try:
        documents = [
            _parse_node(next(events), events, source, 0)
            for event in events
            if isinstance(event, yaml.DocumentStartEvent)
        ]
    except yaml.YAMLError as error:
        raise InputError(_format_syntax_error(error, text, source)) from None
    if len(documents := [document for document in documents if document is not None]) > 1:
        raise InputError(f"{source} has several documents. Remove the `---` between them.")
    return documents[0] if documents else None


def _format_syntax_error(error: yaml.YAMLError, text: str, source: str) -> str:
    mark, cause = getattr(error, "problem_mark", None), getattr(error, "problem", error)
    if mark and mark.line < len(lines := text.splitlines()):
        source += f", line {mark.line + 1} ({normalize_whitespace(lines[mark.line])[:60]})"
        if "\t" in lines[mark.line]:
            cause = "a tab cannot indent YAML; use spaces"
    return (
        f"Invalid YAML in {source}: {cause}. "
        "Write `key: value`, and quote values that contain `:`, `#`, `[` or `{`."
    )


def _parse_node(event: Any, events: Iterator[Any], source: str, depth: int) -> Any:
    if isinstance(event, yaml.ScalarEvent):
        return None if event.value in _NULL_SCALARS and not event.style else event.value
    if isinstance(event, yaml.AliasEvent) or depth > MAX_DEPTH:
        raise InputError(
            f"{source}, line {event.start_mark.line + 1}: aliases (*name) and nesting beyond "
            f"{MAX_DEPTH} levels are not supported. Write the value out."
        )
    items = []
    while not isinstance(item := next(events), yaml.CollectionEndEvent):
        items.append(_parse_node(item, events, source, depth + 1))
    if isinstance(event, yaml.SequenceStartEvent):
        return items
    mapping: dict[str, Any] = {}
    for key, value in zip(map(str, items[::2]), items[1::2], strict=True):
        if key in mapping:
            raise InputError(f"{source}: {key} is set twice. Keep one, with all its settings under it.")
        mapping[key] = value
    return mapping
