"""The keys of a JSON document, and the type of each."""

import json

from tests.released.surface import facts, path

# The keys inside these are Cursor's names for tools, models and arguments, and so not ours to promise.
FREE_FORM = ("input", "models", "params", "tools")
TYPES = {dict: "object", list: "list", str: "text", int: "number", float: "number", bool: "boolean"}


def describe_json(command, text):
    """A command that printed nothing has no keys, which the comparison reports."""
    types = {}
    if text:
        _collect(path("json", command), json.loads(text), types)
    return [(name, facts(types=sorted(seen) or None)) for name, seen in types.items()]


def _collect(name, value, types, is_free_form=False):
    types.setdefault(name, set()).update([] if value is None else [TYPES[type(value)]])
    if isinstance(value, list):
        for item in value:
            _collect(path(name, "[]"), item, types)
    elif isinstance(value, dict) and not is_free_form:
        for key, item in value.items():
            _collect(path(name, key), item, types, key in FREE_FORM)
