"""Finds text in every chat: through the index when it can be used, and otherwise straight from Cursor's files."""

import logging
import sys
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path

from bridge.cursor.reader import Reader
from bridge.cursor.stored import StoredChat
from bridge.errors import InvalidConfigError
from bridge.history.cache import cache_path, settled_stamp
from bridge.history.catalog import HistoryReader
from bridge.history.freshness import fold_readable
from bridge.history.index import INDEX_ERRORS, IndexProgress, RefreshScope, delete_if_damaged, is_busy
from bridge.history.matching import fold_case, matching_lines
from bridge.history.sessions import filter_chats, open_reader, to_session, workspace_of
from bridge.history.text_index import TextIndex
from bridge.history.types import LibraryConfig, SearchResult

log = logging.getLogger(__name__)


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
