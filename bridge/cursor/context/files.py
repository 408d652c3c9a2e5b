"""Reads a file that a chat or a project names, which may be anything or nothing."""

import os
import stat
from pathlib import Path

MAX_TEXT_BYTES = 256_000


def read_text(path: str | Path, largest: int = MAX_TEXT_BYTES) -> tuple[str | None, str | None]:
    """Return a UTF-8 file's text and None, or else None and why it was skipped."""
    # A network path would make Windows send the user's credentials to a host of the chat's choosing.
    if not os.path.isabs(path) or str(path).replace("\\", "/").startswith("//"):
        return None, "not on this machine"
    try:
        found = os.stat(path)
        if not stat.S_ISREG(found.st_mode):  # opening a pipe would hang
            return None, "not a regular file"
        if found.st_size > largest:
            return None, "too large"
        if str(path).endswith((".vscdb", ".vscdb-wal", ".vscdb-shm")):  # closing one would drop SQLite's locks
            return None, "binary"
        with open(path, "rb") as file:
            data = file.read(found.st_size)
        return (None, "binary") if b"\0" in data else (data.decode("utf-8-sig"), None)
    except UnicodeDecodeError:
        return None, "binary"
    except (FileNotFoundError, NotADirectoryError):
        return None, "gone"
    except (OSError, ValueError):
        return None, "unreadable"
