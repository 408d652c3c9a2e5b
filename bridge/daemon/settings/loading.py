"""Reads the config, the environment and the token into `Settings`, and follows edits. No error quotes a value."""

import asyncio
import difflib
import hashlib
import logging
import os
import re
import shlex
import time
import tomllib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from bridge.base.paths import config_dir
from bridge.base.processes import ENV_PREFIX, hide_from_children
from bridge.cursor.database import Stamp, file_stamp
from bridge.daemon.logs import hide_in_log
from bridge.daemon.settings import AgentSettings, CursorSettings, HostSettings, ProjectSettings, Settings
from bridge.daemon.settings.token import keep_private, stored_token
from bridge.daemon.status.report import Problem
from bridge.daemon.workers import wait_for_tick
from bridge.errors import BridgeError, SetupError

log = logging.getLogger(__name__)

Location = tuple[str | int, ...]

LIST_SECTIONS = {"projects": ProjectSettings, "hosts": HostSettings}  # the sections that are lists of tables
REPEATED_SECTIONS = {**LIST_SECTIONS, "agents": AgentSettings}  # each is set by one variable, as a whole
_TABLES: dict[str, Any] = {name: field.annotation for name, field in Settings.model_fields.items()}
_TABLES.update(REPEATED_SECTIONS)
SECTION_KEYS = {section: tuple(table.model_fields) for section, table in _TABLES.items()}
_NESTED_NAMES = [
    f"{section}__{key}" for section, keys in SECTION_KEYS.items() if section not in REPEATED_SECTIONS for key in keys
]
SETTING_VARIABLES = [f"{ENV_PREFIX}{name}".upper() for name in (*REPEATED_SECTIONS, *_NESTED_NAMES)]
TOKEN_VARIABLE = f"{ENV_PREFIX}DISCORD__TOKEN"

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
    "dict": 'must be a table, like {{ NAME = "value" }}',
    "value_error": "{error}",
}

LOOK_SECONDS = 1.0
SETTLE_SECONDS = 0.3  # half of a file can be a valid config, and lack the `exclude`
RETRY_SECONDS = 60  # for what is no fault of the file, such as a locked keyring
REFUSED = "The edited config is not in use, so the earlier settings still apply. {fault}"


def default_config_path() -> Path:
    """Return where the config is when `--config` is not given."""
    return config_dir() / "config.toml"


def config_file(path: Path | None) -> Path:
    """Return `path` with `~` expanded, or the default config's path if it is None."""
    return Path(os.path.expanduser(path)) if path else default_config_path()


def load_settings(path: Path | None = None) -> Settings:
    """Return the settings in force, or raise a SetupError that names the fault, its place and the fix."""
    file = config_file(path)
    text = read_config(file)
    if text is None and (path or not list_setting_variables() - {TOKEN_VARIABLE}):
        option = f" --config {shlex.quote(str(file))}" if path else ""
        raise SetupError(f"There is no config at {file}; run `cursor-bridge setup{option}` to make one.")
    values = parse_config(text or "", file)
    if isinstance(values.get("discord"), dict) and values["discord"].get("token"):
        keep_private(file)
    settings = validate_config(values, text or "", file)
    if text and any(agent.env for agent in settings.agents.values()):
        _keep_env_private(file)
    token = settings.discord.token or stored_token()
    if not token:
        raise SetupError(f"There is no bot token; run `cursor-bridge setup`, or set {TOKEN_VARIABLE}.")
    hide_from_children(token.get_secret_value())
    return settings.model_copy(update={"discord": settings.discord.model_copy(update={"token": token})})


def _keep_env_private(file: Path) -> None:
    """Make a config that holds an agent's `env` owner-only, since that is where API keys go."""
    if os.name != "posix" or not file.stat().st_mode & 0o077:
        return
    try:
        file.chmod(0o600)
    except OSError as error:
        log.warning("%s holds an agent's `env`, and other users can read it (%s).", file, error.strerror)
    else:
        log.warning("%s holds an agent's `env` and was open to other users. It is owner-only now.", file)


class _WithoutDiscord(Settings):
    discord: Any = None


def load_cursor_settings(path: Path | None = None) -> CursorSettings:
    """Return `[cursor]` as it is in force, for a command that needs no config, Discord account or token.

    A config that is faulty raises a SetupError, since it may have been meant to exclude something.
    """
    file = config_file(path)
    text = read_config(file)
    if text is None and path:
        raise SetupError(f"There is no config at {file}; name one that exists, or leave --config out.")
    return validate_config(parse_config(text or "", file), text or "", file, _WithoutDiscord).cursor


def fingerprint(settings: Settings) -> str:
    """Return a hash of the settings, less the token, by which two processes can compare theirs."""
    values = [value.get_secret_value() for agent in settings.agents.values() for value in agent.env.values()]
    text = "\0".join([settings.model_dump_json(), *values])  # the dump masks them
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def read_config(file: Path) -> str | None:
    """Return the text of a UTF-8 file, with or without a BOM, or None if there is no such file."""
    try:
        return file.read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        return None
    except OSError as error:
        raise SetupError(f"{file} cannot be read ({error.strerror}); name a config file that you own.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
    # Outside the handler, since the first error carries the file's bytes, and so the token.
    raise SetupError(
        f"{file}, line {line}: this is in another encoding than UTF-8, such as the UTF-16 that Windows PowerShell "
        "writes; open the file in an editor and save it as UTF-8."
    )


def parse_config(text: str, file: Path) -> dict[str, Any]:
    """Parse a config's TOML, or raise a SetupError that names the faulty line."""
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        fault = _describe_bad_syntax(error, text, file)
    raise SetupError(fault)  # outside the handler, since the first error carries the text, and so the token


def validate_config(values: dict[str, Any], text: str, file: Path, schema: type[Settings] = Settings) -> Settings:
    """Make settings of `values`, as parsed from `text`, and the environment's overrides, or raise a SetupError."""
    if fault := _find_unknown_name(values, text, file):
        raise SetupError(fault)
    try:
        return schema(**{"discord": {}, **values})
    except ValidationError as error:
        fault = _describe_bad_value(error, text, file)
    raise SetupError(fault)


def list_setting_variables() -> set[str]:
    """Return the names of the environment variables that are meant as settings, well spelt or not."""
    sections = tuple(f"{ENV_PREFIX}{section}".upper() for section in SECTION_KEYS)
    names = {name.upper() for name, value in os.environ.items() if value}
    return {name for name in names if name.startswith(sections) or (name.startswith(ENV_PREFIX) and "__" in name)}


class ConfigWatch:
    """Follows the config at `path`, or the default one, so that an edit takes effect with no restart."""

    def __init__(self, path: Path | None) -> None:
        self._path, self.file = path, config_file(path).absolute()
        self._stamp: Stamp | None = None  # so the first look reads the file, which may have changed since the start
        self._retry_at = float("inf")
        self._fault: str | None = None

    async def await_change(self, current: Settings) -> Settings:
        """Wait until the file has valid settings that differ from `current`, and return them."""
        while True:
            await wait_for_tick(min(current.sync.poll_interval, LOOK_SECONDS))
            stamp = file_stamp(self.file)
            if stamp == self._stamp and time.monotonic() < self._retry_at:
                continue
            await asyncio.sleep(SETTLE_SECONDS)
            if file_stamp(self.file) == stamp and (edited := await self._load(stamp)) and edited != current:
                hide_in_log(edited.discord.token.get_secret_value())
                return edited

    async def _load(self, stamp: Stamp) -> Settings | None:
        self._stamp, self._retry_at = stamp, float("inf")
        try:
            settings = await asyncio.to_thread(load_settings, self._path)
        except (BridgeError, OSError) as error:
            if not isinstance(error, SetupError):
                self._retry_at = time.monotonic() + RETRY_SECONDS
            self.refuse(error)
            return None
        self._fault = None
        return settings if file_stamp(self.file) == stamp else None

    def refuse(self, error: Exception) -> None:
        """Report that the file is not in use, until it is edited again."""
        if (fault := REFUSED.format(fault=error)) != self._fault:
            log.warning("%s", fault)
        self._fault = fault

    def find_problems(self) -> Iterator[Problem]:
        """Yield a problem while the edited file is not in use."""
        if self._fault:
            yield Problem(self._fault, "config")


# Saying what is wrong with a config: where, what, and the fix. No value is quoted, since any may be the token.


def _describe_bad_syntax(error: tomllib.TOMLDecodeError, text: str, file: Path) -> str:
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


def _find_unknown_name(values: dict[str, Any], text: str, file: Path) -> str | None:
    """Return a message about the first variable, section or key that is unknown or misplaced, or None."""
    for name in sorted(list_setting_variables() - set(SETTING_VARIABLES)):
        return f"{name} is not a setting; did you mean {difflib.get_close_matches(name, SETTING_VARIABLES, 1, 0)[0]}?"
    for section, content in values.items():
        if section not in SECTION_KEYS:
            return _describe_unknown((section,), SECTION_KEYS, text, file)
        if section == "agents":
            if fault := _find_unknown_agent_key(content, text, file):
                return fault
            continue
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


def _find_unknown_agent_key(agents: Any, text: str, file: Path) -> str | None:
    if not isinstance(agents, dict) or not all(isinstance(table, dict) for table in agents.values()):
        return f"{_locate(('agents',), text, file)}: give each agent a heading like [agents.claude], with keys below."
    for name, table in agents.items():
        for key in table:
            if key not in SECTION_KEYS["agents"]:
                return _describe_unknown(("agents", name, key), SECTION_KEYS["agents"], text, file)
    return None


def _describe_bad_value(error: ValidationError, text: str, file: Path) -> str:
    """Return a message that names the first invalid value's line or variable, and what it must be."""
    first = error.errors(include_input=False)[0]
    location = first["loc"]
    wording = _REQUIREMENTS.get(first["type"]) or _REQUIREMENTS.get(first["type"].split("_")[0])
    requirement = wording.format_map(first.get("ctx", {})) if wording else f"is not valid ({first['msg']})"
    names = [part for part in location if isinstance(part, str)]
    variable = ENV_PREFIX + "__".join(names[:1] if names[0] in REPEATED_SECTIONS else names).upper()
    if variable in list_setting_variables() or not file.exists():
        return f"{variable} {requirement}."
    return f"{_locate(location, text, file)}: {'.'.join(names)} {requirement}."


def _describe_unknown(location: Location, known: Iterable[str], text: str, file: Path) -> str:
    name = str(location[-1])
    sections = [section for section, keys in SECTION_KEYS.items() if name in keys]
    sections.sort(key=lambda section: section == "agents")
    if sections:
        heading = "agents.NAME" if sections[0] == "agents" else sections[0]
        fix = f"did you mean to put it under [{heading}]?"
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
