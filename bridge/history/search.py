"""Finds text in every chat: through the index when it can be used, and otherwise straight from Cursor's files."""

import logging
import sqlite3
import sys
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, suppress
from itertools import islice

import msgspec

from bridge.cursor.reader import Reader
from bridge.cursor.stored import StoredChat
from bridge.errors import InvalidConfigError
from bridge.history.index import Index, Progress, discard, folds, index_path
from bridge.history.matching import fold_case, hits
from bridge.history.sessions import narrow, open_reader, to_session, workspace_of
from bridge.history.types import LibraryConfig, SearchResult

log = logging.getLogger(__name__)

_INDEX_FAILURES = (OSError, sqlite3.Error, msgspec.DecodeError)
_CLOCK_TICK_NS = 20_000_000


def search_sessions(query: str, config: LibraryConfig | None = None) -> list[SearchResult]:
    """Every line that holds `query`, whatever its case: newest chat first, and in order within a chat."""
    return list(iter_search(query, config))


def iter_search(
    query: str, config: LibraryConfig | None = None, progress: Progress = lambda done, total: None
) -> Iterator[SearchResult]:
    """The same as a stream. `progress` hears of the chats that the index has to read first."""
    if not isinstance(query, str) or not query:
        raise InvalidConfigError("query", query, "one character or more")
    config = config or LibraryConfig()
    end = None if config.limit is None else min(config.offset + config.limit, sys.maxsize)
    with open_reader(config) as reader, closing(_results(reader, fold_case(query), config, progress)) as results:
        yield from islice(results, min(config.offset, sys.maxsize), end)


def _results(
    reader: Reader, needle: str, config: LibraryConfig, progress: Progress
) -> Generator[SearchResult, None, None]:
    stamp = _stamp(reader)
    every = reader.chats(workspace_of(config))
    chats = narrow(every, config)
    index = _fresh_index(reader, stamp, chats, every, progress)
    try:
        for chat in chats:
            session = None
            for message_index, content in _candidates(reader, index, chat, needle):
                for hit in hits(content, needle, config.context):
                    session = session or to_session(reader.profile, chat)
                    yield SearchResult(session, hit.line, message_index, hit.offset, hit.before, hit.after)
    finally:
        if index:
            index.close()


def _stamp(reader: Reader) -> str:
    """A second commit in the same tick of the file system's clock would leave the stamp alone, so outwait the tick."""
    stamp = reader.file_stamp()
    age = time.time_ns() - max(stamp[2::3], default=0)
    if 0 <= age < _CLOCK_TICK_NS:
        time.sleep((_CLOCK_TICK_NS - age) / 1e9)
    return str(stamp)


def _fresh_index(
    reader: Reader, stamp: str, chats: Sequence[StoredChat], every: Sequence[StoredChat], progress: Progress
) -> Index | None:
    for is_last_try in (False, True):
        index = None
        try:
            index = Index(index_path(reader))
            index.refresh(reader, stamp, chats, every, progress)
            index.freeze()
            return index
        except BaseException as error:
            if index:
                index.close()
            if not isinstance(error, _INDEX_FAILURES):
                raise
            if is_last_try:
                log.warning(
                    "Searching without an index, which is slower: cannot use %s (%s).", index_path(reader), error
                )
            _discard_if_damaged(reader, error)
    return None


def _discard_if_damaged(reader: Reader, error: Exception) -> None:
    code = (getattr(error, "sqlite_errorcode", None) or 0) & 0xFF
    if code not in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_FULL):
        with suppress(OSError):
            discard(index_path(reader))


def _candidates(reader: Reader, index: Index | None, chat: StoredChat, needle: str) -> Iterator[tuple[int, str]]:
    done = 0
    if index and chat.head.id in index:
        try:
            for message_index, content in index.candidates(chat.head.id, needle):
                if not done and index.is_stale(reader, chat):
                    break
                yield message_index, content
                done = message_index + 1
            else:
                return
        except _INDEX_FAILURES as error:
            _discard_if_damaged(reader, error)
    yield from islice(enumerate(folded.content for folded in folds(chat, reader.bubbles(chat, keep=0))), done, None)
