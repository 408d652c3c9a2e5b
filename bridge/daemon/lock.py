"""One daemon at a time. The system releases the lock however its holder ends."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from bridge.base.paths import private_dir
from bridge.errors import BridgeError

RUNNING = "The bridge is already running: `cursor-bridge status` shows how it is. Stop it before starting another."


@contextmanager
def single_instance(state_dir: Path) -> Iterator[None]:
    path = state_dir / "daemon.lock"
    try:
        private_dir(state_dir)
        if not path.exists():
            path.touch(mode=0o600)
    except OSError as error:
        raise BridgeError(f"Cannot write to {state_dir} ({error.strerror}): check its owner and its disk.") from None
    # SQLite's file lock works on every platform, and is not inherited by a child that outlives us.
    with closing(sqlite3.connect(path, timeout=0, isolation_level=None)) as lock:
        try:
            lock.execute("PRAGMA journal_mode = OFF")
            lock.execute("BEGIN EXCLUSIVE")
        except sqlite3.DatabaseError as error:
            is_busy = error.sqlite_errorcode == sqlite3.SQLITE_BUSY
            raise BridgeError(RUNNING if is_busy else f"Cannot lock {path} ({error}): delete it.") from None
        yield
