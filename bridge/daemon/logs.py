"""The daemon's log, with no secret in it: on stderr, and in a file that `cursor-bridge logs` reads."""

import logging
import os
from contextlib import suppress
from io import TextIOWrapper
from logging.handlers import RotatingFileHandler

from bridge.base import paths
from bridge.base.redact import redact

FILE_BYTES = 1_000_000  # and as much again in the one older file

_tokens: set[str] = set()


class _Redacting(logging.Formatter):
    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S")

    def format(self, record: logging.LogRecord) -> str:
        if record.name == "discord.client" and record.msg.startswith("Attempting a reconnect"):
            record.exc_info = None  # a lost connection is no bug
            record.exc_text = None
        text = super().format(record)
        for token in _tokens:
            text = text.replace(token, "[token]")
        return redact(text)


class _PrivateFile(RotatingFileHandler):
    def _open(self) -> TextIOWrapper:
        descriptor = os.open(self.baseFilename, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        return open(descriptor, "a", encoding="utf-8", errors="backslashreplace")


def hide_in_log(token: str) -> None:
    """Have the token redacted wherever it would be logged."""
    _tokens.add(token)


def start_logging(token: str, is_verbose: bool) -> None:
    """Start the daemon's log, with secrets redacted."""
    hide_in_log(token)
    on_screen = logging.StreamHandler()
    on_screen.setFormatter(_Redacting())
    logging.basicConfig(level=logging.WARNING, handlers=[on_screen], force=True)
    with suppress(OSError):  # taking the lock says what is wrong with the folder
        logging.getLogger().addHandler(_open_file())
    logging.getLogger("bridge").setLevel(logging.DEBUG if is_verbose else logging.INFO)


def log_last_words(text: str) -> None:
    """Log why the daemon ends, to the file alone, since the command prints it."""
    with suppress(OSError):
        file = _open_file()
        file.handle(logging.makeLogRecord({"name": __name__, "levelname": "ERROR", "msg": text}))
        file.close()


def _open_file() -> logging.Handler:
    paths.private_dir(paths.state_dir())
    file = _PrivateFile(paths.log_file(), maxBytes=FILE_BYTES, backupCount=1)
    file.setFormatter(_Redacting())
    return file
