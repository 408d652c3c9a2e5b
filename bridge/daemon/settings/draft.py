"""A config that may be absent or unfinished, for `setup` to complete and `doctor` to look at."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import tomlkit
from pydantic import BaseModel, ValidationError

from bridge.base.paths import atomic_file
from bridge.base.processes import ENV_PREFIX
from bridge.daemon.settings import DiscordSettings, Settings
from bridge.daemon.settings.loading import (
    config_file,
    list_setting_variables,
    parse_config,
    read_config,
    validate_config,
)
from bridge.errors import SetupError

_CONFIG_HEADER = """# Written by `cursor-bridge setup`, which keeps your edits. A running bridge follows them at once.
# `cursor-bridge doctor` checks them. These keys can be added under their headings, and have these defaults:
"""
_UNSET_ID = 1  # no real id is this small


@dataclass(frozen=True, slots=True)
class ConfigDraft:
    """A config file's text and settings, in which the channel and the users may still be missing."""

    file: Path
    text: str
    settings: Settings  # its two required ids may be stand-ins; use the properties for those

    @classmethod
    def read(cls, path: Path | None) -> Self:
        """Read the config at `path` or the default one, or begin a new one if there is no such file."""
        file = config_file(path)
        return cls._parse(file, read_config(file) or _make_header())

    @classmethod
    def _parse(cls, file: Path, text: str) -> Self:
        values = parse_config(text, file)
        table = values.setdefault("discord", {})
        for key in ("channel_id", "allowed_user_ids"):
            if isinstance(table, dict) and not _is_usable(key, table.get(key)):
                table[key] = _UNSET_ID
        return cls(file, text, validate_config(values, text, file))

    @property
    def channel_id(self) -> int | None:
        """The main channel's id, or None if it is not set yet."""
        return None if self.settings.discord.channel_id == _UNSET_ID else self.settings.discord.channel_id

    @property
    def user_ids(self) -> tuple[int, ...]:
        """The allowed users' ids, or none if they are not set yet."""
        return () if self.settings.owner_id == _UNSET_ID else self.settings.discord.allowed_user_ids

    def save(self, changes: Mapping[tuple[str, str], Any]) -> Settings:
        """Set these keys, and keep every other key and comment. A link to the file stays a link."""
        document = self._parse_document()
        for (section, key), value in changes.items():
            table = document.get(section, {})
            if _is_same_list(table.get(key), value):
                continue  # a new list would lack the comments between its items
            if value or key in table:
                document.setdefault(section, tomlkit.table())[key] = value
        text = tomlkit.dumps(document)
        settings = validate_config(parse_config(text, self.file), text, self.file)
        self._write(text)
        return settings

    def save_host(self, name: str, command: Sequence[str] | None) -> None:
        """Add a host's entry or set its command, or with None remove it. The rest may still be unfinished."""
        if (variable := f"{ENV_PREFIX}HOSTS") in list_setting_variables():
            raise SetupError(f"{variable} overrides the hosts in the config; change it there, or unset it.")
        document = self._parse_document()
        entries = document.setdefault("hosts", tomlkit.aot())
        place = next((place for place, entry in enumerate(entries) if entry["name"].strip() == name), None)
        if place is not None and command is None:
            del entries[place]
        elif place is not None and command is not None:
            entries[place]["command"] = list(command)
        elif command is not None:
            entries.append({"name": name, "command": list(command)})
        if not entries:
            del document["hosts"]
        text = tomlkit.dumps(document)
        if command is None:
            text = _restore_trailing_comments(self.text, text)
        self._write(self._parse(self.file, text).text)

    def _parse_document(self) -> tomlkit.TOMLDocument:
        """Parse the text for editing. It gets a final newline, or a new entry would run on from its last line."""
        return tomlkit.parse(self.text.removesuffix("\n") + "\n")

    def _write(self, text: str) -> None:
        target = Path(os.path.realpath(self.file))
        try:
            target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with atomic_file(target) as file:
                file.write(text.encode())
        except OSError as error:
            raise SetupError(f"{target} cannot be written ({error.strerror}); name another with --config.") from None


def check_config(file: Path) -> None:
    """Raise a SetupError if the file has a fault. The token and ids may be absent, as a service can have its own."""
    text = read_config(file) or ""
    values = parse_config(text, file)
    if isinstance(table := values.setdefault("discord", {}), dict):
        values["discord"] = {"channel_id": _UNSET_ID, "allowed_user_ids": _UNSET_ID, **table}
    validate_config(values, text, file)


def _make_header() -> str:
    """Return the comment that begins a new config. It lists the keys, since an install has no docs folder."""
    lines = []
    for section, field in Settings.model_fields.items():
        if isinstance(field.default, BaseModel):
            lines.append(f"[{section}]")
            for key, default in field.default.model_dump(mode="json").items():
                lines.append(f"  {key} = {json.dumps('' if default is None else default)}")
    return _CONFIG_HEADER + "".join(f"#   {line}\n" for line in lines)


def _restore_trailing_comments(before: str, after: str) -> str:
    """Put back the comments that followed a removed table. tomlkit takes them along, but they head what comes next."""
    old, new = before.splitlines(keepends=True), after.splitlines(keepends=True)
    rest: list[str] = []
    while old and new and old[-1].strip() == new[-1].strip():
        old.pop()
        rest.append(new.pop())
    while old and old[-1].lstrip()[:1] in ("", "#"):
        rest.append(old.pop())
    return "".join([*new, *reversed(rest)])


def _is_same_list(written: object, value: object) -> bool:
    """Return whether both are lists of the same items. An id may be written with or without quotes."""
    return isinstance(written, list) and isinstance(value, list) and list(map(str, written)) == list(map(str, value))


def _is_usable(key: str, value: object) -> bool:
    """Return whether the value is valid for that key of `[discord]`."""
    try:
        DiscordSettings.model_validate({"channel_id": _UNSET_ID, "allowed_user_ids": _UNSET_ID, key: value})
    except ValidationError:
        return False
    return True
