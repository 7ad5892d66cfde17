"""Field types and constraints of the configuration models, and introspection of their annotations."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, TypeGuard, Union, get_args, get_origin

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    WithJsonSchema,
)
from pydantic.fields import FieldInfo
from pydantic_core import core_schema

from boldgraph.common.text import normalize_text


class Section(BaseModel):
    """Base of the configuration models. Types are strict: `validation.coerce_value` parses text first."""

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)


def normalize_number(value: float) -> float:
    """Return an integral `value` as an int, so that 6 and 6.0 give the same provenance records."""
    return int(value) if value == int(value) else value


def normalize_case(value: object) -> object:
    """Return text in lower case, and any other `value` unchanged."""
    return normalize_text(value) if isinstance(value, str) else value


def _parse_path(value: object) -> object:
    return Path(value) if isinstance(value, str) and value else value  # Path("") would be "."


def _check_unique(items: list[Any]) -> list[Any]:
    if len(set(items)) < len(items):
        raise ValueError("The list has duplicate items.")
    return items


class _NormalizedNumber:
    """Apply `normalize_number` to a float. It must follow the bounds, or the JSON Schema loses them."""

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> core_schema.CoreSchema:
        serializer = core_schema.plain_serializer_function_ser_schema(normalize_number)
        return core_schema.no_info_after_validator_function(
            normalize_number, handler(source), serialization=serializer
        )


class _UniqueItems:
    """Constraint on a list: no item is repeated."""

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> core_schema.CoreSchema:
        return core_schema.no_info_after_validator_function(_check_unique, handler(source))

    def __get_pydantic_json_schema__(self, schema: Any, handler: Any) -> dict[str, Any]:
        return handler(schema) | {"uniqueItems": True}


class _SpeciesDefault:
    """Marker of a setting that may be null in a layer, and then resolves from resources/species.yaml."""

    def __get_pydantic_json_schema__(self, schema: Any, handler: Any) -> dict[str, Any]:
        return {"anyOf": [handler(schema), {"type": "null"}]}


NORMALIZED = _NormalizedNumber()
UNIQUE = _UniqueItems()
FROM_SPECIES = _SpeciesDefault()
PAIR = Field(min_length=2, max_length=2)

Text = Annotated[str, Field(min_length=1)]
PathSetting = Annotated[
    Path, BeforeValidator(_parse_path), WithJsonSchema({"type": "string", "format": "path", "minLength": 1})
]
NonNegative = Annotated[float, Field(ge=0), NORMALIZED]
Positive = Annotated[float, Field(gt=0), NORMALIZED]
Proportion = Annotated[float, Field(ge=0, le=1), NORMALIZED]
ResampleCount = Annotated[int, Field(ge=0, le=100_000)]


def is_section(annotation: Any) -> TypeGuard[type[Section]]:
    return isinstance(annotation, type) and issubclass(annotation, Section)


def iter_fields(model: type[Section], prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Yield the dotted key and the field of each section and setting of `model`."""
    for name, field in model.model_fields.items():
        yield prefix + name, field
        if is_section(field.annotation):
            yield from iter_fields(field.annotation, f"{prefix}{name}.")


def get_member_types(annotation: Any) -> list[Any]:
    """Return the members of a union without `Annotated` metadata; any other type is its only member."""
    if get_origin(annotation) is Annotated:
        return get_member_types(get_args(annotation)[0])
    if get_origin(annotation) is Union:
        return [member for argument in get_args(annotation) for member in get_member_types(argument)]
    return [annotation]
