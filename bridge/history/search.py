"""`search`: finds literal text in every chat, through an index where it can and otherwise in Cursor's files.

The index is a copy of every message's content, a small part of what Cursor stores. Any substring must be found, so it
is scanned rather than looked up: first each chat's distinct words, then the text of the chats that may match.
A deep search has no index, since that would be nearly as big as Cursor's database.
"""

import logging
import sys
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

import msgspec

from bridge.base.head import ChatHead
from bridge.cursor.heads import StoredChat
from bridge.cursor.memo import ROOTS_PER_TURN
from bridge.cursor.reader import Reader
from bridge.errors import InvalidConfigError
from bridge.history.cache import IndexingPass, cache_path, fold_readable, has_same_rows, has_same_text, settled_stamp
from bridge.history.export.text import fold_case, useful_output
from bridge.history.folding import Fold, call_text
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
from bridge.history.sessions import Period, When, narrow_chats, open_reader, sort_chats, to_session, workspace_of
from bridge.history.types import LibraryConfig, Session

if TYPE_CHECKING:
    from bridge.base.model import ToolUse

log = logging.getLogger(__name__)


SearchKind = Literal["message", "thinking", "command", "diff", "output"]


@dataclass(frozen=True, slots=True)
class SearchResult:
    """One line that holds the query."""

    session: Session
    match: str  # the matching line
    message_index: int
    offset: int  # where the query starts in the message's content
    context_before: list[str] = field(default_factory=list)
    context_after: list[str] = field(default_factory=list)
    kind: SearchKind = "message"  # any other is from a deep search, and `offset` is then in that text


class LineMatch(NamedTuple):
    """A line that holds a match, with the lines around it."""

    line: str
    offset: int  # in the whole content
    before: list[str]
    after: list[str]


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


SHOWN_ROWS = 2000  # compared whole, in the chats whose matches come first
_SEGMENT_CHARACTERS = 16_000
_CONTENTS = 1 << BLOCK_BITS - 1  # a segment's text is this far after the folded form that is scanned
_VOCABULARY = (1 << BLOCK_BITS) - 1  # a chat's last block has each of its words once
_IS_VOCABULARY = f"id & {_VOCABULARY} = {_VOCABULARY}"
_END = b"\xff"  # follows a chat's last segment, so that a lost one is missed; no text has this byte
_BETWEEN = b"\xfe"  # parts the messages of a folded segment; UTF-8 never has this byte either
_SEGMENT = msgspec.msgpack.Decoder(tuple[int, list[str]])


class TextIndex(ChatIndex):
    """Every message's content, in segments that are scanned for a substring."""

    # Each search reads every chat's words, so they are also kept side by side.
    schema = f"CREATE INDEX IF NOT EXISTS vocabularies ON blocks (id, checksum, content) WHERE {_IS_VOCABULARY};"
    rows_for_each_write = 120_000  # which covers a profile of about 1 GB
    _rows_compared = 0

    def _to_blocks(self, chat: StoredChat, reading: IndexingPass) -> Blocks:
        blocks: Blocks = []
        words: set[bytes] = set()
        for place, (first, segment) in enumerate(_segments(reading.messages())):
            folded = [fold_case(content).encode() for content in segment]
            words.update(b" ".join(folded).split())
            blocks.append((place, _BETWEEN.join(folded)))
            blocks.append((_CONTENTS + place, msgspec.msgpack.encode((first, segment))))
        return [*blocks, (len(blocks) // 2, _END), (_VOCABULARY, b" ".join(sorted(words)))]

    def _verify(self) -> None:
        numbers = {block_id >> BLOCK_BITS for block_id, _ in self._blocks_where(_IS_VOCABULARY)}
        if numbers != {number for (number,) in self._db.execute("SELECT number FROM chats")}:
            raise DamageError("a chat's list of words is missing")

    def narrow(self, chats: Sequence[StoredChat], needle: str) -> list[StoredChat]:
        """Leave out the chats whose words show that they cannot hold `needle`."""
        longest = max(needle.encode(errors="surrogatepass").split(), key=len, default=b"")
        if not longest:
            return list(chats)
        sql = f"SELECT id >> {BLOCK_BITS} FROM blocks WHERE {_IS_VOCABULARY} AND instr(content, ?)"
        holders = {number for (number,) in self._db.execute(sql, (longest,))}
        return [chat for chat in chats if not (state := self.states.get(chat.head.id)) or state.number in holders]

    def candidates(self, chat_id: str, needle: str) -> Iterator[tuple[int, str]]:
        """Yield the index and content of each of a chat's messages that holds `needle`."""
        first, wanted = self.states[chat_id].number << BLOCK_BITS, needle.encode(errors="surrogatepass")
        for expected_id, (block_id, folded) in enumerate(self._blocks(first, first + _CONTENTS), first):
            if block_id != expected_id:
                break
            if folded == _END:
                return
            if wanted in folded:
                start, contents = _SEGMENT.decode(self._block(block_id + _CONTENTS))
                for at, folded_content in enumerate(folded.split(_BETWEEN)):
                    if wanted in folded_content:
                        yield start + at, contents[at]
        raise DamageError("a block is missing")

    def is_stale(self, reader: Reader, chat: StoredChat, stamp: str) -> bool:
        """Return whether a chat that is about to be shown has changed.

        The first few are compared row by row, and the others by their prompts and prose.
        """
        state = self.states[chat.head.id]
        if chat.source != "editor":
            return state.stamp != chat.stamp
        if (state.stamp, state.checked) == (chat.stamp, stamp):
            return False
        if self._rows_compared >= SHOWN_ROWS:
            return state.seen != stamp and not has_same_text(reader, chat, state)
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


def search_sessions(
    query: str,
    config: LibraryConfig | None = None,
    *,
    since: When | None = None,
    until: When | None = None,
    deep: bool = False,
) -> list[SearchResult]:
    """Find every line that holds `query`, whatever its case: newest chat first, and in order within a chat.

    With `deep`, diffs, commands, their output and thinking are searched too, which reads each chat whole.
    """
    return list(iter_search(query, config, period=Period.parse(since, until), deep=deep))


def iter_search(
    query: str,
    config: LibraryConfig | None = None,
    progress: IndexProgress = lambda done, total: None,
    *,
    period: Period | None = None,
    deep: bool = False,
    allows: Callable[[ChatHead], bool] = lambda head: True,
    redact: bool = False,
) -> Iterator[SearchResult]:
    """Stream the results of `search_sessions`. `progress` is called for the chats that must be read whole.

    A chat that `allows` refuses is not read. With `redact`, each text is searched as it reads without its secrets, so
    a guess at one matches nothing. A result's lines and offset are then those of the redacted text.
    """
    if not isinstance(query, str) or not query:
        raise InvalidConfigError("query", query, "one character or more")
    config, needle = config or LibraryConfig(), fold_case(query)
    end = None if config.limit is None else min(config.offset + config.limit, sys.maxsize)
    with open_reader(config) as reader:
        stamp = settled_stamp(reader.profile.global_db)
        every = reader.chats(workspace_of(config), root_budget=ROOTS_PER_TURN)
        chats = [chat for chat in narrow_chats(every, config, period) if allows(chat.head)]
        if deep:
            texts = _deep_texts(reader, sort_chats(chats), needle, progress)
        else:
            texts = _message_texts(reader, RefreshScope(stamp, every, chats), needle, progress)
        with closing(texts):
            results = _to_results(reader, texts, needle, config.context, redact)
            yield from islice(results, min(config.offset, sys.maxsize), end)


_Text = tuple[StoredChat, int, SearchKind, str]  # a text that may match, after its chat, message's index and kind


def _to_results(
    reader: Reader, texts: Iterator[_Text], needle: str, context: int, is_redacted: bool
) -> Iterator[SearchResult]:
    session = None
    for chat, message_index, kind, text in texts:
        for hit in matching_lines(_redact_if_matching(text, needle) if is_redacted else text, needle, context):
            if session is None or session.id != chat.head.id:
                session = to_session(reader.profile, chat)
            yield SearchResult(session, hit.line, message_index, hit.offset, hit.before, hit.after, kind)


def _message_texts(
    reader: Reader, scope: RefreshScope, needle: str, progress: IndexProgress
) -> Generator[_Text, None, None]:
    """Yield the content of the messages that may match, with the index's help if it can be used."""
    path = cache_path("search", reader.profile)
    index = _open_text_index(reader, path, scope, progress)
    try:
        try:
            chats = index.narrow(scope.wanted, needle) if index else scope.wanted
        except INDEX_ERRORS as error:
            delete_if_damaged(path, error)
            chats = scope.wanted
        for chat in sort_chats(chats):
            for message_index, content in _candidate_messages(reader, index, chat, needle, scope.stamp):
                yield chat, message_index, "message", content
    finally:
        if index:
            index.close()


def _deep_texts(
    reader: Reader, chats: list[StoredChat], needle: str, progress: IndexProgress
) -> Generator[_Text, None, None]:
    """Yield every text of those chats that matches, under the message with which `show` prints it."""
    from bridge.cursor.context.chat import ChatContext  # a plain search starts sooner without it

    for done, chat in enumerate(chats):
        progress(done, len(chats))
        bubbles = ChatContext(reader, chat).bubbles(only="changes")
        for message_index, message in enumerate(fold_readable(chat, bubbles)):
            found = [(kind, text) for kind, text in _message_parts(message) if needle in fold_case(text)]
            if not (found or message.has_prose) and message.calls and needle in fold_case(message.content):
                found = [("message", message.content)]  # the summary of a call also has its tool's name
            yield from ((chat, message_index, kind, text) for kind, text in found)
    progress(len(chats), len(chats))


def _message_parts(message: Fold) -> Iterator[tuple[SearchKind, str]]:
    """Yield a message's thoughts, text and calls in their recorded order. Its bubbles come from a `ChatContext`."""
    from bridge.cursor.context.chat import detail_of

    for kind, bubble in message.order:
        if kind == "thinking":
            yield "thinking", bubble.thinking
        elif kind == "text":
            yield "message", message.content
        else:
            for tool, changes in zip(bubble.tools, detail_of(bubble).changes, strict=True):
                yield from _call_parts(tool, [change.diff for change in changes if change.diff])


def _call_parts(tool: "ToolUse", diffs: list[str]) -> Iterator[tuple[SearchKind, str]]:
    yield "command", tool.subject
    if text := call_text(tool):
        yield "command", text
    elif tool.kind in ("mcp", "task", "other"):  # their subjects do not say what they were asked
        for value in tool.params.values():
            if value != tool.subject:
                yield "command", value if isinstance(value, str) else msgspec.json.encode(value).decode()
    yield from (("diff", diff) for diff in diffs)
    yield "output", tool.error or useful_output(tool.result, is_redundant=bool(diffs or text))


def _redact_if_matching(content: str, needle: str) -> str:
    """Return a text without its secrets, or "" if it does not hold `needle`.

    The whole text is redacted, because one line of a private key does not look like a secret.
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
