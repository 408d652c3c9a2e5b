"""History's disposable, owner-only cache files, and the test of whether a cached copy of a chat is stale.

The test compares checksums, since Cursor rewrites rows in place and keeps no log of it.
"""

from __future__ import annotations

import logging
import os
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any
from zlib import crc32

import msgspec
from msgspec.structs import replace

from bridge.base import paths
from bridge.cursor.database import database_stamp, find_last_write
from bridge.cursor.decoding import record, recover
from bridge.cursor.heads import StoredChat, last_active
from bridge.cursor.locate import Profile
from bridge.cursor.memo import CLOCK_TICK_NS
from bridge.cursor.reader import Reader
from bridge.errors import DatabaseNotFoundError, DatabaseUnreadableError

if TYPE_CHECKING:  # a lookup that has nothing to read starts sooner without these
    from bridge.base.model import Bubble
    from bridge.history.folding import Fold

log = logging.getLogger(__name__)

ROUTINE_ROWS = 500  # of any kind, compared by each search, the chats unchecked for longest first
_SETTLING_SECONDS = 600  # a chat that was active this shortly before we read it may have been rewritten since
_MIN_CHAT_ROWS = 40  # what the shortest chat counts for, since each has a cost of its own to compare
_ROW_IDS = msgspec.msgpack.Decoder(list[int])


def cache_path(kind: str, profile: Profile, suffix: str = ".db") -> Path:
    """Return the path of this version's cache file of that kind for that profile."""
    owner = crc32(os.fsencode(os.path.realpath(profile.global_db)))
    return paths.cache_dir() / f"{kind}-{code_version():08x}-{owner:08x}{suffix}"


@cache
def code_version() -> int:
    """Return a checksum of all the program's code, so that a fixed decoder never meets a cache from before the fix.

    It names no module and no folder, so moving code about cannot leave any out. Like Python's own bytecode cache, it
    goes by each file's size and time, since reading them all would slow every command's start.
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
                status = entry.stat()
                total += crc32(b"%d %d" % (status.st_size, status.st_mtime_ns))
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


class IndexedState(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """What a chat was like when an index read it."""

    id: str
    stamp: str  # of the chat's root or file
    summary: int  # of its rows' ids
    size: int
    digest: int  # of its rows' content
    texts: bytes  # the ids of the rows that give its messages their content, or are still blank: a small part of it
    texts_digest: int
    seen: str  # the database's stamp when `summary` and `texts_digest` were last compared
    seen_at: float
    checked: str  # the database's stamp when `digest` was last compared
    checked_at: float
    number: int = 0  # what the index files its copy under

    @property
    def cost(self) -> int:
        """How many rows comparing its prompts and prose counts for."""
        return max(self.size, _MIN_CHAT_ROWS)


class _RowDigest:
    value = last = 0
    last_row = b""

    def add(self, row: bytes) -> None:
        self.last, self.last_row = crc32(row), row
        self.value = crc32(self.last.to_bytes(4), self.value)


def fold_readable(chat: StoredChat, bubbles: Iterable[Bubble]) -> Iterator[Fold]:
    """Fold as many of a chat's bubbles as can be read. A failure of the editor's database is raised.

    A chat's own file, if it is damaged or has just gone, must not stop the search of the others.
    """
    from bridge.history.folding import fold

    try:
        yield from fold(bubbles)
    except (DatabaseNotFoundError, DatabaseUnreadableError) as error:
        if chat.source == "editor":
            raise
        log.warning("Not searching all of chat %s. %s", chat.head.id, error)


class IndexingPass:
    """One pass over a chat for an index, which records the checksums that later show whether it has changed."""

    def __init__(self, reader: Reader, chat: StoredChat, stamp: str) -> None:
        self._reader, self._chat, self._stamp, self._began_at = reader, chat, stamp, time.time()
        self._row_ids = reader.row_ids(chat)
        self._digest = _RowDigest()
        self._sums: dict[str, int] = {}
        self._textless: set[str] = set()
        self._stored_edits: dict[str, dict[str, Any]] = {}  # by bubble id, until their message has been read
        self._stored_prompts: dict[str, dict[str, Any]] = {}  # likewise

    def messages(self) -> Iterator[Fold]:
        """Yield the messages. A call has only its name and subject, and a change to a file also how it ended."""
        for folded in fold_readable(self._chat, self._bubbles()):
            self._textless.discard(folded.lead.id)
            yield folded
            self._stored_prompts.pop(folded.lead.id, None)
            for bubble in folded.calls:
                self._stored_edits.pop(bubble.id, None)

    def stored_call(self, bubble: Bubble) -> dict[str, Any]:
        """Return the `toolFormerData` of an edit in the message that was just read, or {} if it has none."""
        return self._stored_edits.get(bubble.id, {})

    def stored_prompt(self, bubble: Bubble) -> dict[str, Any]:
        """Return what the prompt that was just read was decoded from, or {} for one of the editor's."""
        return self._stored_prompts.get(bubble.id, {})

    def diffs(self, message: Fold) -> Iterator[str]:
        """Yield the diffs of the message that was just read, less those that failed or were rejected."""
        from bridge.cursor.context.changes import code_changes

        for bubble in message.calls:
            if (stored := self._stored_edits.get(bubble.id)) is not None:
                for tool in bubble.tools:
                    changes = code_changes(tool, stored, self._read_row, self._chat.head.workspace)
                    yield from (change.diff for change in changes if change.diff and change.accepted is not False)

    def _read_row(self, key: str) -> bytes | None:
        return self._reader.read_row(self._chat, key)

    def _bubbles(self) -> Iterator[Bubble]:
        from bridge.cursor.bubbles import decode_bubble  # a search that has nothing to read starts sooner without it

        if self._chat.source != "editor":
            for bubble, row in self._reader.raw_bubbles(self._chat):
                if bubble.role == "user":
                    self._stored_prompts[bubble.id] = row
                if bubble.tools:
                    self._stored_edits[bubble.id] = record(row.get("toolFormerData"))
                yield bubble
            return
        digest = self._digest
        for bubble in self._reader.bubbles(self._chat, 0, digest.add):
            self._sums[bubble.id] = digest.last
            if bubble.tools or bubble.thinking:
                self._textless.add(bubble.id)
            if any(tool.kind in ("edit", "delete") for tool in bubble.tools):
                bubble = decode_bubble(digest.last_row, bubble.id, bubble.role)
                self._stored_edits[bubble.id] = record(recover(digest.last_row).get("toolFormerData"))
            yield bubble

    def state(self, chat_stamp: str) -> IndexedState:
        """Return what the chat was like when it was read. Call it once the messages have run out."""
        row_ids, checksum = self._row_ids, self._reader.checksum
        # A row that was not read is a leftover of an edit, or a tombstone that may be filled again.
        unread = {name: at for name, at in row_ids.items() if name not in self._sums}
        sums = self._sums | {name: 0 for name, at in unread.items() if not checksum([at])}
        texts = {at: sums[name] for name, at in row_ids.items() if name in sums and name not in self._textless}
        return IndexedState(
            id=self._chat.head.id,
            stamp=chat_stamp,
            summary=sum(row_ids.values()),
            size=len(row_ids),
            digest=self._digest.value,
            texts=msgspec.msgpack.encode(sorted(texts)),
            texts_digest=sum(texts.values()),
            seen=self._stamp,
            seen_at=self._began_at,
            checked=self._stamp,
            checked_at=self._began_at,
        )


def has_same_rows(reader: Reader, chat: StoredChat, state: IndexedState) -> bool:
    """Return whether every row of the chat is unchanged. No search can afford this for all chats."""
    digest = _RowDigest()
    for _, row in reader.rows(chat):
        digest.add(row)
    return digest.value == state.digest


def has_same_text(reader: Reader, chat: StoredChat, state: IndexedState) -> bool:
    """Return whether the chat has the same row ids, prompts and prose as when it was indexed."""
    has_same_ids = reader.row_summary(chat) == (state.size, state.summary)
    return has_same_ids and reader.checksum(_ROW_IDS.decode(state.texts)) == state.texts_digest


def find_changed_chats(
    reader: Reader, stamp: str, unverified: Sequence[tuple[StoredChat, IndexedState]], word_budget: float
) -> tuple[list[StoredChat], list[IndexedState]]:
    """Compare chats whose root is unchanged with their rows. Return those that changed, and others' new states.

    Prompts and prose are compared in chats of `word_budget` rows in all, those unseen for longest first.
    """
    compared: dict[str, IndexedState | None] = {}  # None for a chat that has changed
    for chat, state in sorted(unverified, key=lambda pair: pair[1].seen_at):
        if word_budget <= 0:
            break
        if state.seen != stamp:
            word_budget -= state.cost
            seen = replace(state, seen=stamp, seen_at=time.time())
            compared[state.id] = seen if has_same_text(reader, chat, state) else None

    row_budget = ROUTINE_ROWS
    for chat, state in sorted(unverified, key=lambda pair: pair[1].checked_at):
        is_due = row_budget > 0 or state.checked_at - last_active(chat.head) < _SETTLING_SECONDS
        if is_due and (latest := compared.get(state.id, state)):
            row_budget -= state.size
            checked = replace(latest, checked=stamp, checked_at=time.time())
            compared[state.id] = checked if has_same_rows(reader, chat, state) else None
    changed = [chat for chat, state in unverified if not compared.get(state.id, state)]
    return changed, list(filter(None, compared.values()))
