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
from bridge.history.freshness import folds
from bridge.history.index import FAILURES, Progress, Survey, discard_if_damaged, is_busy
from bridge.history.matching import fold_case, hits
from bridge.history.sessions import narrow, open_reader, to_session, workspace_of
from bridge.history.text_index import TextIndex
from bridge.history.types import LibraryConfig, SearchResult

log = logging.getLogger(__name__)


def search_sessions(query: str, config: LibraryConfig | None = None) -> list[SearchResult]:
    """Every line that holds `query`, whatever its case: newest chat first, and in order within a chat."""
    return list(iter_search(query, config))


def iter_search(
    query: str,
    config: LibraryConfig | None = None,
    progress: Progress = lambda done, total: None,
    *,
    redact: bool = False,
) -> Iterator[SearchResult]:
    """The same as a stream. `progress` hears of the chats that the index has to read first.

    With `redact`, each message is searched as it reads without its secrets, so a guess at one matches nothing.
    A result's lines and offset are then those of the redacted message.
    """
    if not isinstance(query, str) or not query:
        raise InvalidConfigError("query", query, "one character or more")
    config = config or LibraryConfig()
    end = None if config.limit is None else min(config.offset + config.limit, sys.maxsize)
    with (
        open_reader(config) as reader,
        closing(_results(reader, fold_case(query), config, progress, redact)) as results,
    ):
        yield from islice(results, min(config.offset, sys.maxsize), end)


def _results(
    reader: Reader, needle: str, config: LibraryConfig, progress: Progress, is_redacted: bool
) -> Generator[SearchResult, None, None]:
    stamp = settled_stamp(reader.profile.global_db)
    every = reader.chats(workspace_of(config))
    chats = narrow(every, config)
    path = cache_path("search", reader.profile)
    index = _fresh_index(reader, path, Survey(stamp, every, chats), progress)
    try:
        for chat in chats:
            session = None
            for message_index, content in _candidates(reader, index, chat, needle, stamp):
                for hit in hits(_redacted(content, needle) if is_redacted else content, needle, config.context):
                    session = session or to_session(reader.profile, chat)
                    yield SearchResult(session, hit.line, message_index, hit.offset, hit.before, hit.after)
    finally:
        if index:
            index.close()


def _redacted(content: str, needle: str) -> str:
    """The whole message is redacted, because one line of a private key does not look like a secret."""
    from bridge.redact import redact

    return redact(content) if needle in fold_case(content) else ""


def _fresh_index(reader: Reader, path: Path, survey: Survey, progress: Progress) -> TextIndex | None:
    for is_last_try in (False, True):
        index = None
        try:
            index = TextIndex(path)
            index.refresh(reader, survey, progress)
            return index
        except BaseException as error:
            if index:
                index.close()
            if not isinstance(error, FAILURES):
                raise
            discard_if_damaged(path, error)
            if is_last_try or is_busy(error):
                log.warning("Searching without an index, which is slower: cannot use %s (%s).", path, error)
                break
    return None


def _candidates(
    reader: Reader, index: TextIndex | None, chat: StoredChat, needle: str, stamp: str
) -> Iterator[tuple[int, str]]:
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
        except FAILURES as error:
            discard_if_damaged(cache_path("search", reader.profile), error)
    yield from islice(enumerate(folded.content for folded in folds(chat, reader.bubbles(chat, keep=0))), done, None)
