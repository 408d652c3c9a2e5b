"""`search`: finds literal text in every chat, through an index where it can and otherwise in Cursor's files."""

import logging
import sys
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import msgspec

from bridge.cursor.heads import StoredChat
from bridge.cursor.reader import Reader
from bridge.errors import InvalidConfigError
from bridge.history.cache import cache_path, fold_readable, has_same_rows, settled_stamp
from bridge.history.folding import Fold
from bridge.history.index import (
    BLOCK_BITS,
    INDEX_ERRORS,
    Blocks,
    ChatIndex,
    DamageError,
    IndexProgress,
    RefreshScope,
    delete_if_damaged,
    is_busy,
)
from bridge.history.sessions import HistoryReader, filter_chats, open_reader, to_session, workspace_of
from bridge.history.types import LibraryConfig, SearchResult

log = logging.getLogger(__name__)


# --- Literal matching without regard to case, in any script.


class LineMatch(NamedTuple):
    """A line that holds a match, with the lines around it."""

    line: str
    offset: int  # in the whole content
    before: list[str]
    after: list[str]


def fold_case(text: str) -> str:
    """Return the text in a form that compares equal whatever its case."""
    # Folding turns "İ" into "i" and a combining dot, which would keep "istanbul" from matching.
    return text.replace("İ", "i").casefold()


def match_spans(text: str, needle: str) -> Iterator[tuple[int, int]]:
    """Yield where the case-folded `needle` is in `text`, whose length folding may change ("ß" becomes "ss")."""
    folded = fold_case(text)
    at = folded.find(needle)
    if at < 0:
        return
    is_aligned = len(folded) == len(text)
    origin = range(len(text)) if is_aligned else [n for n, char in enumerate(text) for _ in fold_case(char)]
    while at >= 0:
        yield origin[at], origin[at + len(needle) - 1] + 1
        at = folded.find(needle, at + len(needle))


def matching_lines(content: str, needle: str, context: int) -> Iterator[LineMatch]:
    """Yield each line in which a match starts, with `context` lines on each side."""
    lines: list[str] = []
    number, line_end = -1, -1
    for start, _ in match_spans(content, needle):
        if start <= line_end:
            continue
        lines = lines or content.split("\n")
        while start > line_end:
            number += 1
            line_end += len(lines[number]) + 1
        before = list(map(_strip_cr, lines[max(0, number - context) : number])) if context else []
        after = list(map(_strip_cr, lines[number + 1 : number + 1 + context])) if context else []
        yield LineMatch(_strip_cr(lines[number]), start, before, after)


def _strip_cr(line: str) -> str:
    return line.removesuffix("\r")


# --- The index of `search`: a copy of every message's content, a small part of what Cursor stores.
# Any substring must be found, so it is scanned rather than looked up.

SHOWN_ROWS = 2000  # compared whole, in the chats whose matches come first
_SEGMENT_CHARACTERS = 64_000
_CONTENTS = 1 << BLOCK_BITS - 1  # a segment's text is this far after the folded form that is scanned
_END = b"\xff"  # follows a chat's last segment, so that a lost one is missed; no text has this byte
_SEGMENT = msgspec.msgpack.Decoder(tuple[int, list[str]])


class TextIndex(ChatIndex):
    """Every message's content, in segments that are scanned for a substring."""

    _rows_compared = 0

    def _to_blocks(self, chat: StoredChat, messages: Iterator[Fold]) -> Blocks:
        blocks: Blocks = []
        for place, (first, segment) in enumerate(_segments(messages)):
            blocks.append((place, fold_case("\n".join(segment)).encode()))
            blocks.append((_CONTENTS + place, msgspec.msgpack.encode((first, segment))))
        return [*blocks, (len(blocks) // 2, _END)]

    def candidates(self, chat_id: str, needle: str) -> Iterator[tuple[int, str]]:
        """Yield the index and content of some of a chat's messages, among them all that hold `needle`."""
        first, wanted = self.states[chat_id].number << BLOCK_BITS, needle.encode(errors="surrogatepass")
        for expected_id, (block_id, folded) in enumerate(self._blocks(first, first + _CONTENTS), first):
            if block_id != expected_id:
                break
            if folded == _END:
                return
            if wanted in folded:
                start, contents = _SEGMENT.decode(self._block(block_id + _CONTENTS))
                yield from enumerate(contents, start)
        raise DamageError("a block is missing")

    def is_stale(self, reader: Reader, chat: StoredChat, stamp: str) -> bool:
        """Return whether a chat that is about to be shown has changed. Only the first few are compared row by row."""
        state = self.states[chat.head.id]
        if chat.source != "editor":
            return state.stamp != chat.stamp
        if self._rows_compared >= SHOWN_ROWS or (state.stamp, state.checked) == (chat.stamp, stamp):
            return False
        self._rows_compared += state.size
        return not has_same_rows(reader, chat, state)


def _segments(messages: Iterator[Fold]) -> Iterator[tuple[int, list[str]]]:
    """Group messages' contents into segments, each with the index of its first message."""
    first, segment, size = 0, [], 0
    for message in messages:
        segment.append(message.content)
        size += len(segment[-1])
        if size >= _SEGMENT_CHARACTERS:
            yield first, segment
            first, segment, size = first + len(segment), [], 0
    if segment:
        yield first, segment


# --- Finds text in every chat: through the index when it can be used, and otherwise straight from Cursor's files.


def search_sessions(query: str, config: LibraryConfig | None = None) -> list[SearchResult]:
    """Find every line that holds `query`, whatever its case: newest chat first, and in order within a chat."""
    return list(iter_search(query, config))


def iter_search(
    query: str,
    config: LibraryConfig | None = None,
    progress: IndexProgress = lambda done, total: None,
    *,
    redact: bool = False,
) -> Iterator[SearchResult]:
    """Stream the results of `search_sessions`. `progress` is called for the chats that must be indexed first.

    With `redact`, each message is searched as it reads without its secrets, so a guess at one matches nothing.
    A result's lines and offset are then those of the redacted message.
    """
    if not isinstance(query, str) or not query:
        raise InvalidConfigError("query", query, "one character or more")
    config = config or LibraryConfig()
    end = None if config.limit is None else min(config.offset + config.limit, sys.maxsize)
    with (
        open_reader(config) as reader,
        closing(_search_chats(reader, fold_case(query), config, progress, redact)) as results,
    ):
        yield from islice(results, min(config.offset, sys.maxsize), end)


def _search_chats(
    reader: HistoryReader, needle: str, config: LibraryConfig, progress: IndexProgress, is_redacted: bool
) -> Generator[SearchResult, None, None]:
    stamp = settled_stamp(reader.profile.global_db)
    every = reader.chats(workspace_of(config), is_thorough=True)
    chats = filter_chats(every, config)
    path = cache_path("search", reader.profile)
    index = _open_text_index(reader, path, RefreshScope(stamp, every, chats), progress)
    try:
        for chat in chats:
            session = None
            for message_index, content in _candidate_messages(reader, index, chat, needle, stamp):
                for hit in matching_lines(
                    _redact_if_matching(content, needle) if is_redacted else content, needle, config.context
                ):
                    session = session or to_session(reader.profile, chat)
                    yield SearchResult(session, hit.line, message_index, hit.offset, hit.before, hit.after)
    finally:
        if index:
            index.close()


def _redact_if_matching(content: str, needle: str) -> str:
    """Return a message without its secrets, or "" if it does not hold `needle`.

    The whole message is redacted, because one line of a private key does not look like a secret.
    """
    from bridge.base.redact import redact

    return redact(content) if needle in fold_case(content) else ""


def _open_text_index(reader: Reader, path: Path, scope: RefreshScope, progress: IndexProgress) -> TextIndex | None:
    """Return the index, up to date and rebuilt if it was damaged, or None if it cannot be used."""
    for is_last_try in (False, True):
        index = None
        try:
            index = TextIndex(path)
            index.refresh(reader, scope, progress)
            return index
        except BaseException as error:
            if index:
                index.close()
            if not isinstance(error, INDEX_ERRORS):
                raise
            delete_if_damaged(path, error)
            if is_last_try or is_busy(error):
                log.warning("Searching without an index, which is slower: cannot use %s (%s).", path, error)
                break
    return None


def _candidate_messages(
    reader: Reader, index: TextIndex | None, chat: StoredChat, needle: str, stamp: str
) -> Iterator[tuple[int, str]]:
    """Yield the index and content of messages that may match: from the index while it is sound, then from Cursor."""
    done = 0
    if index and chat.head.id in index.states:
        try:
            for message_index, content in index.candidates(chat.head.id, needle):
                if not done and index.is_stale(reader, chat, stamp):
                    break
                yield message_index, content
                done = message_index + 1
            else:
                return
        except INDEX_ERRORS as error:
            delete_if_damaged(cache_path("search", reader.profile), error)
    yield from islice(
        enumerate(folded.content for folded in fold_readable(chat, reader.bubbles(chat, keep=0))), done, None
    )
