"""One JSON line for every export, whichever surface made it."""

import json
import os
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from bridge.base.paths import private_dir, state_dir
from bridge.errors import BridgeError
from bridge.history.export.options import ExportOptions

Surface = Literal["library", "cli", "viewer", "discord"]


def audit_log_path() -> Path:
    """Return the path of the log of exports."""
    return state_dir() / "exports.jsonl"


def record_export(chat_id: str, options: ExportOptions, surface: Surface, destination: str) -> None:
    """Append an export to the audit log, or raise a `BridgeError` so that it does not happen."""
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
        private_dir(audit_log_path().parent)
        # One appending write, so lines from several processes do not mix.
        with open(audit_log_path(), "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(json.dumps(line).encode() + b"\n")
    except OSError as error:
        raise BridgeError(
            f"Nothing was exported, because the audit log {audit_log_path()} cannot be written: "
            f"{error.strerror or error}. Make it writable."
        ) from error
