"""Finds a project's files by parts of their paths, in the time that autocomplete allows.

It walks the folders and does not ask git, which ignores the screenshots and reports that are limit often wanted.
"""

import heapq
import os
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from bridge.daemon.project.places import ProjectFolders
from bridge.errors import BridgeError

# Entered only when what is typed begins with their path, as are hidden folders.
_BULKY_FOLDERS = frozenset(
    {"node_modules", "venv", "__pycache__", "site-packages", "Pods", "agent-transcripts", "mcps"}
)
_SPARE_FACTOR = 4  # git is asked once about all the candidates, and may rule some out


def find_files(places: ProjectFolders, typed: str, limit: int, seconds: float) -> list[Path]:
    """Return up to `limit` files whose paths have all the typed words.

    Those whose own names have them come first, and among equals the newest. The search stops after `seconds`.
    """
    starts, rest = _narrow_search(places, typed.strip())
    words, ranked = rest.casefold().split(), []
    for entry, path in _walk_files(places, starts, time.monotonic() + seconds):
        if all(word in path.casefold() for word in words):
            with suppress(OSError):
                is_by_folder = not all(word in entry.name.casefold() for word in words)
                ranked.append((is_by_folder, -entry.stat().st_mtime, entry.path))
    heapq.heapify(ranked)
    best = (Path(heapq.heappop(ranked)[-1]) for _ in range(len(ranked)))
    allowed = (str(path) for path in best if not places.find_obstacle(path))
    candidates = list(islice(allowed, limit * _SPARE_FACTOR))
    private = places.rule.find_private(candidates)
    return [Path(path) for path in candidates if path not in private][:limit]


def _narrow_search(places: ProjectFolders, typed: str) -> tuple[tuple[Path, ...], str]:
    """Return the folders to look in, and the words to look for. A typed folder spares the rest of a large project."""
    folder, _, rest = typed.rpartition("/")
    with suppress(BridgeError):
        if os.path.isdir(start := places.resolve(folder)):
            return (start,), rest
    return places.roots, typed


def _walk_files(
    places: ProjectFolders, starts: tuple[Path, ...], deadline: float
) -> Iterator[tuple[os.DirEntry[str], str]]:
    """Yield regular files, the shallowest first, each with its path from where the walk began. No link is followed."""
    waiting = deque((start, "") for start in starts)
    while waiting and time.monotonic() < deadline:
        folder, prefix = waiting.popleft()
        if places.find_obstacle(folder):
            continue
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if time.monotonic() > deadline:
                    return
                if entry.is_file(follow_symlinks=False):
                    yield entry, prefix + entry.name
                elif entry.is_dir(follow_symlinks=False) and not (entry.name in _BULKY_FOLDERS or entry.name[0] == "."):
                    waiting.append((Path(entry.path), f"{prefix}{entry.name}/"))
