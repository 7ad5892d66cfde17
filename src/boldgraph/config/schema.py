"""Generate the JSON Schema of config files from the models: `python -m boldgraph.config.schema`."""

from typing import Any

import yaml
from pydantic.json_schema import GenerateJsonSchema

from boldgraph.common import package_resources
from boldgraph.config.models import Config

SCHEMA_PATH = package_resources.ROOT / "workflow" / "schemas" / "config.schema.yaml"
_HEADER = "# Generated from src/boldgraph/config/models.py by `python -m boldgraph.config.schema`.\n"


class _LayerSchemaGenerator(GenerateJsonSchema):
    """A config file is a partial layer, so no key is required."""

    def field_is_required(self, field: Any, total: bool) -> bool:
        return False

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def build_json_schema() -> dict[str, Any]:
    schema = Config.model_json_schema(schema_generator=_LayerSchemaGenerator)
    return {"$schema": _LayerSchemaGenerator.schema_dialect} | schema


def format_json_schema() -> str:
    """Return the text of workflow/schemas/config.schema.yaml."""
    return _HEADER + yaml.safe_dump(build_json_schema(), sort_keys=False, default_flow_style=None, width=110)


if __name__ == "__main__":
    SCHEMA_PATH.write_text(format_json_schema(), encoding="utf-8")
