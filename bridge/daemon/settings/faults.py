"""Describes what is wrong with a config: where, what, and the fix. No value is quoted, since any may be the token."""

import difflib
import os
import re
import tomllib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from bridge.daemon.settings.schema import (
    ENV_PREFIX,
    CursorSettings,
    DeliverySettings,
    DiscordSettings,
    HeadlessSettings,
    HostSettings,
    ProjectSettings,
    SyncSettings,
    VoiceSettings,
)

Location = tuple[str | int, ...]

SECTION_KEYS = {
    "discord": tuple(DiscordSettings.model_fields),
    "cursor": tuple(CursorSettings.model_fields),
    "sync": tuple(SyncSettings.model_fields),
    "delivery": tuple(DeliverySettings.model_fields),
    "headless": tuple(HeadlessSettings.model_fields),
    "voice": tuple(VoiceSettings.model_fields),
    "projects": tuple(ProjectSettings.model_fields),
    "hosts": tuple(HostSettings.model_fields),
}
LIST_SECTIONS = ("projects", "hosts")  # the sections that are lists of tables
_NESTED_NAMES = [
    f"{section}__{key}" for section, keys in SECTION_KEYS.items() if section not in LIST_SECTIONS for key in keys
]
SETTING_VARIABLES = [f"{ENV_PREFIX}{name}".upper() for name in (*LIST_SECTIONS, *_NESTED_NAMES)]
_REQUIREMENTS = {
    "missing": "is missing; add it",
    "greater_than": "must be more than {gt:g}",
    "greater_than_equal": "must be at least {ge:g}",
    "less_than_equal": "must be at most {le:g}",
    "literal_error": "must be {expected}",
    "bool": "must be true or false",
    "int": "must be a whole number",
    "float": "must be a number, like 1 or 0.5",
    "finite": "must be a number, like 1 or 0.5",
    "string": "must be text in quotes",
    "tuple": "must be a list in [brackets]",
    "value_error": "{error}",
}


def list_setting_variables() -> set[str]:
    """Return the names of the environment variables that are meant as settings, well spelt or not."""
    sections = tuple(f"{ENV_PREFIX}{section}".upper() for section in SECTION_KEYS)
    names = {name.upper() for name, value in os.environ.items() if value}
    return {name for name in names if name.startswith(sections) or (name.startswith(ENV_PREFIX) and "__" in name)}


def describe_bad_syntax(error: tomllib.TOMLDecodeError, text: str, file: Path) -> str:
    """Return a message that names the line of a TOML error, its likely cause and the fix."""
    lines = text.rstrip("\n").split("\n")
    at = re.search(r"at line (\d+)", str(error))
    number = min(int(at[1]), len(lines)) if at else _find_last_valid_line(lines) + 1
    line = lines[min(number, len(lines)) - 1]
    if re.search("[“”‘’]", line):
        fault = 'it has curly quotes; use straight ones (")'
    elif re.search("[\xa0\u200b\ufeff\u3000]", line):
        fault = "it has an invisible character; type the line again"
    elif re.search(r'"[^"]*\\', line):
        fault = "a backslash in double quotes starts an escape; put the path in 'single quotes'"
    elif re.search("twice|overwrite", str(error)):
        fault = "this repeats an earlier key or heading; keep only one"
    elif re.search("Unclosed|Unterminated|Illegal character", str(error)) or not at:
        fault = "a quote, bracket or comma is missing here or just above; add it"
    else:
        fault = 'this is not valid TOML; write key = "text", key = 1.5 or key = ["a", "b"]'
    return f"{file}, line {number}: {fault}."


def find_unknown_name(values: dict[str, Any], text: str, file: Path) -> str | None:
    """Return a message about the first variable, section or key that is unknown or misplaced, or None."""
    for name in sorted(list_setting_variables() - set(SETTING_VARIABLES)):
        return f"{name} is not a setting; did you mean {difflib.get_close_matches(name, SETTING_VARIABLES, 1, 0)[0]}?"
    for section, content in values.items():
        if section not in SECTION_KEYS:
            return _describe_unknown((section,), SECTION_KEYS, text, file)
        is_list = isinstance(content, list)
        tables = content if is_list else [content]
        if is_list != (section in LIST_SECTIONS) or not all(isinstance(table, dict) for table in tables):
            heading = f"[[{section}]]" if section in LIST_SECTIONS else f"[{section}]"
            return f"{_locate((section,), text, file)}: write this as the heading {heading}, with its keys below."
        for index, table in enumerate(tables):
            for key in table:
                if key not in SECTION_KEYS[section]:
                    location = (section, index, key) if is_list else (section, key)
                    return _describe_unknown(location, SECTION_KEYS[section], text, file)
    return None


def describe_bad_value(error: ValidationError, text: str, file: Path) -> str:
    """Return a message that names the first invalid value's line or variable, and what it must be."""
    first = error.errors(include_input=False)[0]
    location = first["loc"]
    wording = _REQUIREMENTS.get(first["type"]) or _REQUIREMENTS.get(first["type"].split("_")[0])
    requirement = wording.format_map(first.get("ctx", {})) if wording else f"is not valid ({first['msg']})"
    names = [part for part in location if isinstance(part, str)]
    variable = ENV_PREFIX + "__".join(names[:1] if names[0] in LIST_SECTIONS else names).upper()
    if variable in list_setting_variables() or not file.exists():
        return f"{variable} {requirement}."
    return f"{_locate(location, text, file)}: {'.'.join(names)} {requirement}."


def _describe_unknown(location: Location, known: Iterable[str], text: str, file: Path) -> str:
    name = str(location[-1])
    sections = [section for section, keys in SECTION_KEYS.items() if name in keys]
    if sections:
        fix = f"did you mean to put it under [{sections[0]}]?"
    elif close := difflib.get_close_matches(name.lower(), list(known), 1, 0.55):
        fix = f"did you mean `{close[0]}`?"
    else:
        fix = f"remove it, or use one of {', '.join(known)}."
    shown = f"`{name}`" if re.fullmatch(r"[\w -]{1,23}", name) else "this"  # a longer one may be a stray token
    return f"{_locate(location, text, file)}: {shown} is not a setting here; {fix}"


def _locate(location: Location, text: str, file: Path) -> str:
    """Return the file and line of a key, or of its table.

    The parser keeps no positions, so this finds the first line whose addition brings the key about.
    """
    best_depth, best_line, previous = 0, 0, 0
    for count, values in _parse_prefixes(text.split("\n")):
        if (depth := _match_depth(values, location)) > best_depth:
            best_depth, best_line = depth, previous + 1
        previous = count
    return f"{file}, line {best_line}" if best_line else str(file)


def _find_last_valid_line(lines: list[str]) -> int:
    return max((count for count, _ in _parse_prefixes(lines)), default=0)


def _parse_prefixes(lines: list[str]) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield the length and the values of each run of first lines that is valid by itself."""
    for count in range(1, len(lines) + 1):
        try:
            yield count, tomllib.loads("\n".join(lines[:count]))
        except tomllib.TOMLDecodeError:
            continue


def _match_depth(values: Any, location: Location) -> int:
    """Return how many steps of a location exist in the values."""
    for depth, part in enumerate(location):
        try:
            values = values[part]
        except (LookupError, TypeError):
            return depth
    return len(location)
