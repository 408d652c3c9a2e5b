"""What the daemon and the transcribing process exchange: requests, limits, and a project's file names as hints."""

import asyncio
import difflib
import os
import re
from dataclasses import dataclass
from itertools import islice

from bridge.daemon.project.git import run_git
from bridge.errors import BridgeError

MAX_RECORDING_MINUTES = 3
MAX_RECORDING_BYTES = 6 * 2**20  # that many minutes at 256 kbit/s, far above what speech is recorded at

TOO_LONG = f"The recording is longer than the limit of {MAX_RECORDING_MINUTES} minutes. Send it in shorter parts."
TOO_BIG = (
    f"The recording is over the limit of {MAX_RECORDING_BYTES // 2**20} MiB and {MAX_RECORDING_MINUTES} minutes. "
    "Send it in shorter parts."
)
DAMAGED = "The recording is damaged, or is not Ogg audio. Record it again."
SILENT = "No speech was heard in the recording. Check the microphone, and record it again."


@dataclass(frozen=True, slots=True)
class Recording:
    """A voice note for the transcribing process."""

    audio: bytes
    file_names: list[str]  # of the project, which may be spoken


MAX_FILE_NAMES = 10_000
MAX_MENTIONS = 10  # in one note
MAX_WORDS_IN_NAME = 3
MIN_SIMILARITY = 0.7
LISTING_TIMEOUT = 3
_FILE_NAME = re.compile(r"\w[\w.-]{0,50}\.\w{1,10}")
_EXTENSION = re.compile(r"(?<=\w)(?:\.| dot )([^\W\d]\w{0,9})\b", re.IGNORECASE)


async def list_file_names(workspace: str | None) -> list[str]:
    """Return the names of a project's files that git does not ignore, or without git of those at its top.

    A remote, missing or slow project has none.
    """
    if not (workspace and os.path.isabs(workspace)):
        return []
    try:
        async with asyncio.timeout(LISTING_TIMEOUT):
            paths = await _list_paths(workspace)
    except OSError:  # which a timeout is too
        return []
    return await asyncio.to_thread(_extract_file_names, paths)


async def _list_paths(folder: str) -> list[str]:
    try:
        return (await run_git(folder, "ls-files", "-z", "--cached", "--others", "--exclude-standard")).split("\0")
    except BridgeError:
        return await asyncio.to_thread(os.listdir, folder)


def _extract_file_names(paths: list[str]) -> list[str]:
    names = dict.fromkeys(map(os.path.basename, paths))
    return list(islice(filter(_FILE_NAME.fullmatch, names), MAX_FILE_NAMES))


def pick_hints(words: str, file_names: list[str]) -> list[str]:
    """Return the file names that a transcript seems to mention, or none if it has spelt them all correctly."""
    by_sound = {_squash(name): name for name in file_names}
    meant: list[str] = []
    for extension in islice(_EXTENSION.finditer(words), MAX_MENTIONS):
        before = words[: extension.start()].split()
        matches = []
        for count in range(1, MAX_WORDS_IN_NAME + 1):
            spoken = _squash("".join([*before[-count:], extension[1]]))
            for sound in difflib.get_close_matches(spoken, by_sound, 1, MIN_SIMILARITY):
                matches.append((difflib.SequenceMatcher(None, sound, spoken).ratio(), len(sound), by_sound[sound]))
        if matches:
            meant.append(max(matches)[2])
    return [] if all(name in words for name in meant) else list(dict.fromkeys(meant))


def _squash(text: str) -> str:
    """Reduce a name to its letters and digits, in lower case."""
    return re.sub(r"[\W_]", "", text).lower()
