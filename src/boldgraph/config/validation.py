"""Validate one layer of settings: normalize its keys, parse its text, and report every error at once."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from boldgraph.common.diagnostics import Diagnostics
from boldgraph.common.formatting import format_list, normalize_whitespace
from boldgraph.common.text import find_closest_match, normalize_key, normalize_text
from boldgraph.config.fields import FROM_SPECIES, Section, get_member_types, is_section, normalize_number
from boldgraph.config.models import FIELDS, Config

# Some of the settings, nested as in config.yaml, with JSON values.
type Layer = dict[str, Any]

_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_NUMBER = re.compile(r"[-+]?(\d{1,18}\.?\d*|\.\d+)(e[-+]?\d{1,2})?")
_TYPE_NAMES = {
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
    "string": "text",
    "array": "a list, as in [a, b]",
}
_BOUND_NAMES = {"minimum": "at least", "exclusiveMinimum": "above", "maximum": "at most"}


def validate_layer(settings: Mapping[str, Any], source: str) -> Layer:
    """Return `settings` with the models' keys and types, or raise an InputError that lists all errors."""
    errors: list[str] = []
    layer = _coerce_section(settings, Config, "", errors)
    errors += _find_invalid_values(layer)
    diagnostics = Diagnostics()
    for error in errors:
        diagnostics.add_problem(f"{source}: {error}")
    diagnostics.raise_problems()
    return layer


def _coerce_section(
    settings: Mapping[str, Any], model: type[Section], prefix: str, errors: list[str]
) -> Layer:
    """Return the known keys of `settings` with coerced values, and append unknown keys to `errors`."""
    field_names = {normalize_key(name): name for name in model.model_fields}
    section: Layer = {}
    for raw_key, raw_value in settings.items():
        key, dot, subkey = normalize_whitespace(str(raw_key)).partition(".")  # smoothing.fwhm: 6
        value = {subkey: raw_value} if dot else raw_value
        if (name := field_names.get(normalize_key(key))) is None:
            errors.append(_format_unknown_key(prefix + key, value))
            continue
        annotation = model.model_fields[name].annotation
        if is_section(annotation) and isinstance(value, Mapping | None):
            value = _coerce_section(value or {}, annotation, f"{prefix}{name}.", errors)
        else:
            value = coerce_value(value, annotation)
        if isinstance(value, dict) and isinstance(section.get(name), dict):
            value = section[name] | value
        section[name] = value
    return section


def coerce_value(value: Any, annotation: Any) -> Any:
    """Convert `value` to the type `annotation` if unambiguous; else return it for pydantic to reject."""
    types = get_member_types(annotation)
    origins = [get_origin(member) for member in types]
    if origins == [dict] and isinstance(value, Mapping | None):
        value_type = get_args(types[0])[1]
        items = (value or {}).items()
        return {normalize_whitespace(str(key)): coerce_value(item, value_type) for key, item in items}
    is_list = origins == [list] or (
        origins == [Literal, list] and normalize_key(str(value)) not in _get_choices(annotation)
    )
    if is_list and isinstance(value, str | int | float | None):  # the brackets are optional
        value = [] if value is None else [item.strip() for item in str(value).split(",")]
    if list in origins and isinstance(value, list | tuple):
        (item_type,) = get_args(types[origins.index(list)])
        return [coerce_value(item, item_type) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if not isinstance(value, str | int | float):
        return value
    text = normalize_text(str(value))
    for choice in _get_choices(annotation):
        if normalize_key(choice) == normalize_key(text):
            return choice
    if bool in types and text in _BOOLEANS:
        return _BOOLEANS[text]
    if (int in types or float in types) and _NUMBER.fullmatch(text):
        return int(text) if text.isdecimal() else normalize_number(float(text))
    return str(value) if str in types or Path in types else value


def _get_choices(annotation: Any) -> list[str]:
    types = get_member_types(annotation)
    return [choice for member in types if get_origin(member) is Literal for choice in get_args(member)]


def _find_invalid_values(layer: Layer) -> Iterator[str]:
    """Yield a message for each value in `layer` that the models reject."""
    try:
        Config.model_validate(layer)
    except ValidationError as error:
        for details in error.errors(include_url=False):
            if details["type"] == "missing":  # a layer is partial
                continue
            # A location may continue past the keys, into list indices and union members.
            keys: list[str] = []
            value: Any = layer
            for part in map(str, details["loc"]):
                if not isinstance(value, dict) or part not in value:
                    break
                keys.append(part)
                value = value[part]
            key = ".".join(keys)
            field = FIELDS.get(key) or FIELDS[".".join(keys[:-1])]  # an entry of a dict setting
            if value is not None or FROM_SPECIES not in field.metadata:
                yield _format_invalid_value(key, value, field)


def _format_unknown_key(key: str, value: Any) -> str:
    if isinstance(value, Mapping) and len(value) == 1:
        key = f"{key}.{next(iter(value))}"
    key = key[:100]
    section, _, name = key.rpartition(".")
    siblings = {other.rpartition(".")[2]: other for other in FIELDS if other.rpartition(".")[0] == section}
    same_name_keys = [other for other in FIELDS if other.rpartition(".")[2] == name]
    suggestion = (
        siblings.get(find_closest_match(name, siblings, 0.75) or "")
        or " or ".join(same_name_keys)
        or find_closest_match(key, FIELDS, 0)
    )
    return f"{key} is not a setting. Did you mean {suggestion}?"


def _format_invalid_value(key: str, value: Any, field: FieldInfo) -> str:
    value_text = "empty" if value is None else f"'{normalize_whitespace(str(value))[:60]}'"
    if is_section(field.annotation):
        expected = f"a section with the keys {format_list(field.annotation.model_fields, 20)}"
    elif get_origin(field.annotation) is list and (choices := _get_choices(get_args(field.annotation)[0])):
        expected = f"a list without repeats from {format_list(choices, 20)}"
        if isinstance(value, list):
            value_text = format_list(item for item in value if item not in choices) or value_text
    else:
        expected = field.description or _describe_type(TypeAdapter(field.rebuild_annotation()).json_schema())
    return f"{key} cannot be {value_text}. Use {expected}."


def _describe_type(schema: dict[str, Any]) -> str:
    """Describe the values that the JSON Schema `schema` of one setting accepts, other than null."""
    if "anyOf" in schema:
        return ", or ".join(_describe_type(member) for member in schema["anyOf"] if member["type"] != "null")
    if "enum" in schema:
        return f"one of {format_list(schema['enum'], 20, 'or')}"
    if "const" in schema:
        return schema["const"]
    if schema.get("format") == "path":
        return "a path"
    bounds = [f"{name} {schema[keyword]}" for keyword, name in _BOUND_NAMES.items() if keyword in schema]
    return ", ".join([_TYPE_NAMES[schema["type"]], *bounds])
