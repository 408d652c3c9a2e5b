"""Copies of the files that wait in the outbox, so that what is posted is what was there when it was queued."""

import hashlib
import os
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from bridge.base import paths
from bridge.base.head import Worktree
from bridge.cursor.locate import children
from bridge.daemon.mirror.posts import Item, upload_item
from bridge.daemon.project.privacy import find_places
from bridge.daemon.project.reading import MissingFileError, fetch_file
from bridge.daemon.settings import Settings
from bridge.errors import BridgeError

COPY_GRACE_SECONDS = 600  # a copy is made before the post that needs it is stored
EMPTY_FILE = "It is empty."
NO_ROOM = "The bridge cannot keep a copy of it ({cause}): check the disk."


def _spool_dir() -> Path:
    return paths.state_dir() / "uploads"


def copy_for_upload(
    settings: Settings, workspace: str | None, typed: str, prefix: str, position: int, worktree: Worktree | None = None
) -> Item:
    """Keep a redacted copy of a chat's file, and return the item that posts it. A BridgeError says why not."""
    file = fetch_file(find_places(settings, workspace, worktree), typed)
    if not file.data:
        raise MissingFileError(EMPTY_FILE)
    copy = hashlib.sha256(file.data).hexdigest()
    try:
        with paths.atomic_file(paths.private_dir(_spool_dir()) / copy) as target:
            target.write(file.data)
    except OSError as error:
        raise BridgeError(NO_ROOM.format(cause=error.strerror)) from None
    return upload_item(prefix, file.path, file.name, copy, position)


def has_copy(copy: str) -> bool:
    """Return whether the copy of that name can be read."""
    return os.access(_spool_dir() / copy, os.R_OK)


def read_copy(copy: str) -> bytes:
    """Return the bytes of the copy of that name."""
    return (_spool_dir() / copy).read_bytes()


def has_copies() -> bool:
    """Return whether any copy is on disk."""
    return bool(children(_spool_dir()))


def remove_copies(still_needed: Collection[str]) -> None:
    """Delete the copies that are not in `still_needed`, except those made in the last `COPY_GRACE_SECONDS`."""
    for path in _spool_dir().glob("*"):
        with suppress(OSError):
            if path.name not in still_needed and time.time() - path.stat().st_mtime > COPY_GRACE_SECONDS:
                path.unlink()
