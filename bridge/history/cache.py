"""The files in which history keeps what it has worked out. Each is owner-only, and can be deleted at any time."""

import os
import time
from functools import cache
from pathlib import Path
from zlib import crc32

from bridge import paths
from bridge.cursor.database import database_stamp, find_last_write
from bridge.cursor.locate import Profile, children
from bridge.cursor.memo import CLOCK_TICK_NS

_DECIDING_CODE = ("cursor", "cursor/layouts", "files", "history", "history/find", "redact")


def cache_path(kind: str, profile: Profile, suffix: str = ".db") -> Path:
    """Where this version keeps that kind of file for that profile."""
    owner = crc32(os.fsencode(os.path.realpath(profile.global_db)))
    return paths.cache_dir() / f"{kind}-{code_version():08x}-{owner:08x}{suffix}"


@cache
def code_version() -> int:
    """Changes with the code that decides what is stored, so that no mended decoder meets a copy from before it."""
    package, version = os.path.dirname(paths.__file__), 0
    for folder in _DECIDING_CODE:
        for name in children(f"{package}/{folder}"):
            if name.endswith((".py", ".pyc")):
                with open(f"{package}/{folder}/{name}", "rb", buffering=0) as source:
                    version = crc32(source.read(), version)
    return version


def discard(path: Path) -> None:
    for suffix in ("", "-wal", "-shm"):
        Path(f"{path}{suffix}").unlink(missing_ok=True)


def discard_other_versions(path: Path) -> None:
    kind, _, owner = path.name.split("-")
    for other in path.parent.glob(f"{kind}-*-{owner}"):
        if other != path:
            discard(other)


def settled_stamp(database: Path) -> str:
    """A second commit in the same tick of the file system's clock would leave the stamp alone, so outwait the tick."""
    stamp = database_stamp(database)
    age = time.time_ns() - find_last_write(stamp)
    if 0 <= age < CLOCK_TICK_NS:
        time.sleep((CLOCK_TICK_NS - age) / 1e9)
    return str(stamp)
