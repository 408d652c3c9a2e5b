"""The names of a project's files, as hints for the speech model, which would spell them as they sound."""

import asyncio
import difflib
import os
import re
from itertools import islice

from bridge.errors import BridgeError
from bridge.git import run_git

MOST_NAMES = 10_000
MOST_MENTIONS = 10  # in one note
MOST_WORDS_IN_NAME = 3
LEAST_LIKENESS = 0.7
LISTING_SECONDS = 3
_NAME = re.compile(r"\w[\w.-]{0,50}\.\w{1,10}")
_EXTENSION = re.compile(r"(?<=\w)(?:\.| dot )([^\W\d]\w{0,9})\b", re.IGNORECASE)


async def list_file_names(workspace: str | None) -> list[str]:
    """Those that git does not ignore, or without git those at the top. A remote, missing or slow project has none."""
    if not (workspace and os.path.isabs(workspace)):
        return []
    try:
        async with asyncio.timeout(LISTING_SECONDS):
            paths = await _list_paths(workspace)
    except OSError:  # which a timeout is too
        return []
    return await asyncio.to_thread(_keep_names, paths)


async def _list_paths(folder: str) -> list[str]:
    try:
        return (await run_git(folder, "ls-files", "-z", "--cached", "--others", "--exclude-standard")).split("\0")
    except BridgeError:
        return await asyncio.to_thread(os.listdir, folder)


def _keep_names(paths: list[str]) -> list[str]:
    return list(islice(filter(_NAME.fullmatch, dict.fromkeys(map(os.path.basename, paths))), MOST_NAMES))


def pick_hints(words: str, file_names: list[str]) -> list[str]:
    """The names that a transcript seems to mention. None if it has spelt them all as the project does."""
    by_sound = {_squash(name): name for name in file_names}
    meant: list[str] = []
    for extension in islice(_EXTENSION.finditer(words), MOST_MENTIONS):
        before = words[: extension.start()].split()
        spoken = [_squash("".join([*before[-count:], extension[1]])) for count in range(1, MOST_WORDS_IN_NAME + 1)]
        matches = [
            (difflib.SequenceMatcher(None, sound, heard).ratio(), len(sound), by_sound[sound])
            for heard in spoken
            for sound in difflib.get_close_matches(heard, by_sound, 1, LEAST_LIKENESS)
        ]
        if matches:
            meant.append(max(matches)[2])
    return [] if all(name in words for name in meant) else list(dict.fromkeys(meant))


def _squash(text: str) -> str:
    return re.sub(r"[\W_]", "", text).lower()
