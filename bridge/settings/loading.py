"""Reads the config file, the environment and the stored token into `Settings`."""

import codecs
import hashlib
import os
import shlex
import tomllib
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from bridge.errors import SetupError
from bridge.paths import config_dir
from bridge.settings import faults
from bridge.settings.schema import ENV_PREFIX, Settings
from bridge.settings.token import keep_private, stored_token

TOKEN_VARIABLE = f"{ENV_PREFIX}DISCORD__TOKEN"


def default_config_path() -> Path:
    return config_dir() / "config.toml"


def config_file(path: Path | None) -> Path:
    return Path(os.path.expanduser(path)) if path else default_config_path()


def load_settings(path: Path | None = None) -> Settings:
    """The settings in force, or a SetupError that names the fault, its place and the fix."""
    file = config_file(path)
    text = read_config(file)
    if text is None and (path or not faults.variables() - {TOKEN_VARIABLE}):
        option = f" --config {shlex.quote(str(file))}" if path else ""
        raise SetupError(f"There is no config at {file}; run `cursor-bridge setup{option}` to make one.")
    values = parse_config(text or "", file)
    if isinstance(values.get("discord"), dict) and values["discord"].get("token"):
        keep_private(file)
    settings = validate(values, text or "", file)
    token = settings.discord.token or stored_token()
    if not token:
        raise SetupError(f"There is no bot token; run `cursor-bridge setup`, or set {TOKEN_VARIABLE}.")
    return settings.model_copy(update={"discord": settings.discord.model_copy(update={"token": token})})


def fingerprint(settings: Settings) -> str:
    """Tells whether two processes have the same settings. The token is no part of it."""
    return hashlib.sha256(settings.model_dump_json().encode()).hexdigest()[:16]


def read_config(file: Path) -> str | None:
    """The file's text, however an editor saved it. None if there is no such file."""
    try:
        data = file.read_bytes()
    except FileNotFoundError:
        return None
    except OSError as error:
        raise SetupError(f"{file} cannot be read ({error.strerror}); name a config file that you own.") from None
    try:
        text = data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise SetupError(f"{file}, line {line}: this is not UTF-8 text; save the file as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def parse_config(text: str, file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        fault = faults.bad_syntax(error, text, file)
    raise SetupError(fault)  # outside the handler, since the first error carries the text, and so the token


def validate(values: dict[str, Any], text: str, file: Path) -> Settings:
    """`values`, as parsed from `text`, under the environment's overrides."""
    if fault := faults.unknown_name(values, text, file):
        raise SetupError(fault)
    try:
        return Settings(**{"discord": {}, **values})
    except ValidationError as error:
        fault = faults.bad_value(error, text, file)
    raise SetupError(fault)
