"""The files in which history caches what it has worked out. Each is owner-only, and can be deleted at any time."""

import os
import sys
import time
from functools import cache
from pathlib import Path
from zlib import crc32

from bridge.base import paths
from bridge.cursor.database import database_stamp, find_last_write
from bridge.cursor.locate import Profile
from bridge.cursor.memo import CLOCK_TICK_NS


def cache_path(kind: str, profile: Profile, suffix: str = ".db") -> Path:
    """Return the path of this version's cache file of that kind for that profile."""
    owner = crc32(os.fsencode(os.path.realpath(profile.global_db)))
    return paths.cache_dir() / f"{kind}-{code_version():08x}-{owner:08x}{suffix}"


@cache
def code_version() -> int:
    """Return a checksum of all the program's code, so that a fixed decoder never meets a cache from before the fix.

    It names no module and no folder, so moving code about cannot leave any out.
    """
    package = sys.modules[__name__.partition(".")[0]]
    return sum(map(_checksum_code, package.__path__)) & 0xFFFFFFFF


def _checksum_code(folder: str) -> int:
    total = 0
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir():
                if entry.name != "__pycache__":
                    total += _checksum_code(entry.path)
            elif entry.name.endswith((".py", ".pyc")) and entry.is_file():
                with open(entry, "rb", buffering=0) as source:
                    total += crc32(source.read())
    return total


def delete_cache(path: Path) -> None:
    """Delete a cache file and SQLite's side files."""
    for suffix in ("", "-wal", "-shm"):
        Path(f"{path}{suffix}").unlink(missing_ok=True)


def delete_other_versions(path: Path) -> None:
    """Delete the files that other versions of the code made for the same kind and profile."""
    kind, _, owner = path.name.split("-")
    for other in path.parent.glob(f"{kind}-*-{owner}"):
        if other != path:
            delete_cache(other)


def settled_stamp(database: Path) -> str:
    """Return the database's stamp, once any later write is sure to change it.

    A second commit in the same tick of the file system's clock would leave the stamp alone, so outwait the tick.
    """
    stamp = database_stamp(database)
    age = time.time_ns() - find_last_write(stamp)
    if 0 <= age < CLOCK_TICK_NS:
        time.sleep((CLOCK_TICK_NS - age) / 1e9)
    return str(stamp)
