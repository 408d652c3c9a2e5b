"""The config's keys, with their defaults and the values that they take."""

import json

from bridge.settings import Settings
from tests.released.surface import facts, path


def describe():
    prefix, joint = (Settings.model_config[name] for name in ("env_prefix", "env_nested_delimiter"))
    yield "config", {"variables": f"{prefix}SECTION{joint}KEY"}
    schema = Settings.model_json_schema()
    yield from _describe_table("config", schema, schema["$defs"])


def _describe_table(name, table, definitions):
    for key, schema in table.get("properties", {}).items():
        value = schema.get("items", schema)
        value = value | definitions.get(value.get("$ref", "").rpartition("/")[2], {})
        has_default = "default" in schema and not isinstance(schema["default"], dict)  # a section's keys have their own
        known = facts(
            required=key in table.get("required", ()),
            default=json.dumps(schema["default"]) if has_default else None,
            choices=value.get("enum"),
            least=_bound(value, "minimum", "exclusiveMinimum", "ge", "gt"),
            most=_bound(value, "maximum", "exclusiveMaximum", "le", "lt"),
        )
        yield path(name, key), known
        yield from _describe_table(path(name, key), value, definitions)


def _bound(schema, *spellings):
    return next((schema[spelling] for spelling in spellings if spelling in schema), None)
