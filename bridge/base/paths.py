"""Where our own files live, and how they are kept owner-only."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import platformdirs

APP = "cursor-bridge"


def config_dir() -> Path:
    """Return the folder of the config file."""
    return platformdirs.user_config_path(APP, appauthor=False)


def state_dir() -> Path:
    """Return the folder of the daemon's store and log."""
    return platformdirs.user_state_path(APP, appauthor=False)


def cache_dir() -> Path:
    """Return the folder for what can be rebuilt."""
    return platformdirs.user_cache_path(APP, appauthor=False)


def attachments_dir() -> Path:
    """Return the folder for files that come with replies."""
    return state_dir() / "attachments"


def checkpoints_dir() -> Path:
    """Return the folder for the checkpoints of chats' projects."""
    return state_dir() / "checkpoints"


def worktrees_dir() -> Path:
    """Return the folder for the worktrees that the bridge makes.

    It is not in the state folder, which a user may delete, nor in Cursor's, which Cursor tidies by itself.
    """
    return Path.home() / f".{APP}" / "worktrees"


def pictures_dir(workspace: str) -> Path:
    """Return the folder for the pictures that a project's agents send.

    It is not in the state folder, from which nothing may leave.
    """
    import hashlib  # only now, since start-up is most of what `list` costs

    return Path.home() / f".{APP}" / "pictures" / hashlib.sha256(os.fsencode(workspace)).hexdigest()[:16]


def store_file() -> Path:
    """Return the daemon's database of threads, posts and replies."""
    return state_dir() / "bridge.db"


def transcripts_file() -> Path:
    """Return the path of the database that holds headless chats."""
    return state_dir() / "headless.db"


def log_file() -> Path:
    """Return the path of the daemon's log."""
    return state_dir() / "bridge.log"


def private_dir(path: Path) -> Path:
    """Create a folder if need be, make it owner-only, and return it."""
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.chmod(0o700)
    return path


@contextmanager
def atomic_file(path: Path) -> Iterator[BinaryIO]:
    """Open an owner-only file that replaces `path` when the block ends. If the block raises, it leaves no trace."""
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=".partial-")
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, path)
    finally:
        Path(temporary).unlink(missing_ok=True)
