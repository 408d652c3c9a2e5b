"""Reads the config file, the environment and the stored token into `Settings`."""

import hashlib
import os
import shlex
import tomllib
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from bridge.base.paths import config_dir
from bridge.daemon.settings.faults import (
    describe_bad_syntax,
    describe_bad_value,
    find_unknown_name,
    list_setting_variables,
)
from bridge.daemon.settings.schema import ENV_PREFIX, Settings
from bridge.daemon.settings.token import keep_private, stored_token
from bridge.errors import SetupError

TOKEN_VARIABLE = f"{ENV_PREFIX}DISCORD__TOKEN"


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
    token = settings.discord.token or stored_token()
    if not token:
        raise SetupError(f"There is no bot token; run `cursor-bridge setup`, or set {TOKEN_VARIABLE}.")
    return settings.model_copy(update={"discord": settings.discord.model_copy(update={"token": token})})


def fingerprint(settings: Settings) -> str:
    """Return a hash of the settings, less the token, by which two processes can compare theirs."""
    return hashlib.sha256(settings.model_dump_json().encode()).hexdigest()[:16]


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
        fault = describe_bad_syntax(error, text, file)
    raise SetupError(fault)  # outside the handler, since the first error carries the text, and so the token


def validate_config(values: dict[str, Any], text: str, file: Path) -> Settings:
    """Make settings of `values`, as parsed from `text`, and the environment's overrides, or raise a SetupError."""
    if fault := find_unknown_name(values, text, file):
        raise SetupError(fault)
    try:
        return Settings(**{"discord": {}, **values})
    except ValidationError as error:
        fault = describe_bad_value(error, text, file)
    raise SetupError(fault)
