"""One JSON line for every export, whichever surface made it."""

import json
import os
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from bridge.errors import BridgeError
from bridge.export.options import Options
from bridge.paths import private_dir, state_dir

Surface = Literal["library", "cli", "viewer", "discord"]


def log_path() -> Path:
    return state_dir() / "exports.jsonl"


def record(chat_id: str, options: Options, surface: Surface, destination: str) -> None:
    line = {
        "version": 1,
        "at": datetime.now(UTC).isoformat(timespec="seconds"),
        "surface": surface,
        "sessionId": chat_id,
        "format": options.format,
        "destination": destination,
        "omitted": sorted(options.omit),
        "redacted": options.redact,
        "anonymized": options.anonymize_paths,
        "encrypted": options.is_encrypted,
    }
    try:
        private_dir(log_path().parent)
        # One appending write, so lines from several processes do not mix.
        with open(log_path(), "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(json.dumps(line).encode() + b"\n")
    except OSError as error:
        raise BridgeError(
            f"Nothing was exported, because the audit log {log_path()} cannot be written: "
            f"{error.strerror or error}. Make it writable."
        ) from error
