"""Tells whether an index's copy of a chat is stale, since Cursor rewrites rows in place and keeps no log of it."""

import logging
import time
from collections.abc import Iterable, Iterator, Sequence
from zlib import crc32

import msgspec
from msgspec.structs import replace

from bridge.cursor.heads import last_active
from bridge.cursor.reader import Reader
from bridge.cursor.stored import StoredChat
from bridge.errors import DatabaseNotFoundError, DatabaseUnreadableError
from bridge.history.folding import Fold, fold
from bridge.model import Bubble

log = logging.getLogger(__name__)

ROUTINE_ROWS = 500  # of any kind, compared by each search, the chats unchecked for longest first
_SETTLING_SECONDS = 600  # a chat that was active this shortly before we read it may have been rewritten since
_ROW_IDS = msgspec.msgpack.Decoder(list[int])


class State(msgspec.Struct, array_like=True, frozen=True, gc=False):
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


class _Digest:
    value = last = 0
    last_row = b""

    def add(self, row: bytes) -> None:
        self.last, self.last_row = crc32(row), row
        self.value = crc32(self.last.to_bytes(4), self.value)


def folds(chat: StoredChat, bubbles: Iterable[Bubble]) -> Iterator[Fold]:
    """A chat's own file, if it is damaged or has just gone, must not stop the search of the others."""
    try:
        yield from fold(bubbles)
    except (DatabaseNotFoundError, DatabaseUnreadableError) as error:
        if chat.source == "editor":
            raise
        log.warning("Not searching all of chat %s. %s", chat.head.id, error)


class Reading:
    """One pass over a chat, which notes on the way what will later show whether it has changed."""

    def __init__(self, reader: Reader, chat: StoredChat, stamp: str) -> None:
        self._reader, self._chat, self._stamp, self._began_at = reader, chat, stamp, time.time()
        self._row_ids = reader.row_ids(chat)
        self._digest = _Digest()
        self._sums: dict[str, int] = {}
        self._silent: set[str] = set()

    def messages(self) -> Iterator[Fold]:
        """Of a call they have only the name and the subject, and for a change to a file also how it ended."""
        for folded in folds(self._chat, self._bubbles()):
            self._silent.discard(folded.lead.id)
            yield folded

    def _bubbles(self) -> Iterator[Bubble]:
        from bridge.cursor.bubbles import decode_bubble  # a search that has nothing to read starts sooner without it

        digest = self._digest
        for bubble in self._reader.bubbles(self._chat, 0, digest.add):
            self._sums[bubble.id] = digest.last
            if bubble.tools or bubble.thinking:
                self._silent.add(bubble.id)
            if bubble.tools and bubble.tools[0].kind in ("edit", "delete") and digest.last_row:
                bubble = decode_bubble(digest.last_row, bubble.id, bubble.role)
            yield bubble

    def state(self, chat_stamp: str) -> State:
        """Ask once the messages have run out."""
        row_ids, checksum = self._row_ids, self._reader.checksum
        # A row that was not read is a leftover of an edit, or a tombstone that may be filled again.
        sums = self._sums | {name: 0 for name, at in row_ids.items() if name not in self._sums and not checksum([at])}
        texts = {at: sums[name] for name, at in row_ids.items() if name in sums and name not in self._silent}
        rows = sum(row_ids.values()), len(row_ids), self._digest.value
        words = msgspec.msgpack.encode(sorted(texts)), sum(texts.values())
        now = self._stamp, self._began_at
        return State(self._chat.head.id, chat_stamp, *rows, *words, *now, *now)


def has_same_rows(reader: Reader, chat: StoredChat, state: State) -> bool:
    """Compares every row of a chat, which no search can afford for all of them."""
    digest = _Digest()
    for _, row in reader.rows(chat):
        digest.add(row)
    return digest.value == state.digest


def _has_same_words(reader: Reader, chat: StoredChat, state: State) -> bool:
    has_same_ids = reader.row_summary(chat) == (state.size, state.summary)
    return has_same_ids and reader.checksum(_ROW_IDS.decode(state.texts)) == state.texts_digest


def triage(
    reader: Reader, stamp: str, doubtful: Sequence[tuple[StoredChat, State]], word_budget: float
) -> tuple[list[StoredChat], list[State]]:
    """Of chats whose root is as it was, those that have changed, and the new states of others that were compared.

    Prompts and prose are compared in chats of `word_budget` rows in all, those unseen for longest first.
    """
    compared: dict[str, State | None] = {}  # None for a chat that has changed
    for chat, state in sorted(doubtful, key=lambda pair: pair[1].seen_at):
        if state.seen != stamp and word_budget > 0:
            word_budget -= state.size
            seen = replace(state, seen=stamp, seen_at=time.time())
            compared[state.id] = seen if _has_same_words(reader, chat, state) else None

    row_budget = ROUTINE_ROWS
    for chat, state in sorted(doubtful, key=lambda pair: pair[1].checked_at):
        is_due = row_budget > 0 or state.checked_at - last_active(chat.head) < _SETTLING_SECONDS
        if is_due and (latest := compared.get(state.id, state)):
            row_budget -= state.size
            checked = replace(latest, checked=stamp, checked_at=time.time())
            compared[state.id] = checked if has_same_rows(reader, chat, state) else None
    changed = [chat for chat, state in doubtful if not compared.get(state.id, state)]
    return changed, list(filter(None, compared.values()))
