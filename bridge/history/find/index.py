"""The index of `find`: SQLite's FTS5 over each chat's title, project, prompts, prose, files, commands and code.

Words are indexed as they are written and not by their stems, so that any prefix finds them.
"""

import math
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import IntEnum
from pathlib import Path
from typing import TYPE_CHECKING, Protocol
from zlib import crc32

import msgspec

from bridge.base.head import ChatHead, find_project_of
from bridge.cursor.database import key_range
from bridge.cursor.decoding import in_workspace
from bridge.cursor.heads import StoredChat
from bridge.cursor.reader import Reader
from bridge.history.cache import IndexedState, IndexingPass
from bridge.history.export.text import project_name
from bridge.history.find.query import to_indexed
from bridge.history.index import BLOCK_BITS, Blocks, ChatIndex, DamageError, IndexProgress, RefreshScope

if TYPE_CHECKING:  # a search that has nothing to read starts sooner without these
    from bridge.base.model import ToolUse
    from bridge.history.folding import Fold

KIND_SHIFT = BLOCK_BITS - 4  # a block's id has its kind above this bit
_BLOCK_CHARACTERS = 8000  # an excerpt costs the scan of a few blocks, however long the chat

Passage = tuple[int, int | None, str]  # a turn's number, a message's index, and text from that message
DiffSource = Callable[["Fold"], Iterable[str]]  # gives a message's diffs
PASSAGES = msgspec.msgpack.Decoder(list[Passage])


class PassageKind(IntEnum):
    """Where in a chat a passage comes from, which decides its weight. The weightiest comes first."""

    TITLE = 0
    OPENING = 1  # the first prompt, which says what the chat is for
    PROMPT = 2
    PROJECT = 3
    CHANGE = 4
    PROSE = 5
    COMMAND = 6
    CODE = 7  # the lines that an edit added
    FILE = 8


def kind_of_block(block_id: int) -> int:
    """Return the `PassageKind` that a block's id holds."""
    return block_id >> KIND_SHIFT & 15


def to_blocks(head: ChatHead, messages: Iterable["Fold"], diffs_of: DiffSource, scrub: Callable[[str], str]) -> Blocks:
    """Return a chat's passages as blocks for the index. `scrub` is given each text whole, before any is cut."""
    blocks: Blocks = []
    counts: dict[PassageKind, int] = defaultdict(int)
    waiting: dict[PassageKind, list[Passage]] = defaultdict(list)
    sizes: dict[PassageKind, int] = defaultdict(int)

    def close(kind: PassageKind) -> None:
        blocks.append((kind << KIND_SHIFT | counts[kind], msgspec.msgpack.encode(waiting.pop(kind))))
        counts[kind] += 1
        sizes[kind] = 0

    for kind, turn, message_index, text in _indexed_texts(head, messages, diffs_of):
        shown = scrub(text)
        if kind is PassageKind.CODE:
            shown = scrub(_added_lines(shown))  # some secrets are known by the lines around, and some only unsigned
        for piece in _split_long_text(unicodedata.normalize("NFC", shown)):
            waiting[kind].append((turn, message_index, piece))
            sizes[kind] += len(piece)
            if sizes[kind] >= _BLOCK_CHARACTERS:
                close(kind)
    for kind in list(waiting):
        close(kind)
    return blocks


def _indexed_texts(
    head: ChatHead, messages: Iterable["Fold"], diffs_of: DiffSource
) -> Iterator[tuple[PassageKind, int, int | None, str]]:
    """Yield each text to index, after its kind, its turn and its message's index. Code comes as a diff."""
    if project := find_project_of(head):
        yield PassageKind.PROJECT, 1, None, project_name(project)
    if head.name:
        yield PassageKind.TITLE, 1, None, head.name  # Cursor names a chat after its first turn
    turn, seen = 0, set[tuple[PassageKind, str]]()
    for index, message in enumerate(messages):
        lead = message.lead
        if message.has_prose and (lead.text or lead.error):
            kind = PassageKind.PROSE
            if lead.role == "user":
                turn += 1
                kind = PassageKind.OPENING if turn == 1 else PassageKind.PROMPT
            yield kind, turn, index, message.content
        for tool in message.tools:
            kind = _kind_of_call(tool)
            for subject in (tool.subject,) if kind is PassageKind.COMMAND else tool.files:
                if (kind, subject) not in seen:
                    seen.add((kind, subject))
                    text = subject if kind is PassageKind.COMMAND else in_workspace(subject, head.workspace)
                    yield kind, turn, index, _strip_workspace(text, head.workspace)
        for diff in diffs_of(message):
            yield PassageKind.CODE, turn, index, diff


def _added_lines(diff: str) -> str:
    """Return the lines that a diff of one file adds, without their signs."""
    return "\n".join(line[1:] for line in diff.split("\n")[2:] if line.startswith("+"))


def _kind_of_call(tool: "ToolUse") -> PassageKind:
    if tool.kind == "shell":
        return PassageKind.COMMAND
    has_changed = tool.kind in ("edit", "delete") and tool.status not in ("error", "cancelled")
    return PassageKind.CHANGE if has_changed else PassageKind.FILE


def _strip_workspace(text: str, workspace: str | None) -> str:
    """Make paths relative to the project's folder, so that the folders above it do not match in every chat."""
    if not workspace or len(workspace) < 2:
        return text
    return text.replace(workspace + ("\\" if "\\" in workspace else "/"), "")


def _split_long_text(text: str) -> Iterator[str]:
    """Cut a text into pieces that fit a block: between lines where it can, and otherwise between words."""
    start = 0
    while len(text) - start > _BLOCK_CHARACTERS:
        middle, end = start + _BLOCK_CHARACTERS // 2, start + _BLOCK_CHARACTERS
        breaks = (text.rfind(separator, middle, end) for separator in "\n 。,")
        cut = next((at + 1 for at in breaks if at >= 0), end)
        yield text[start:cut]
        start = cut
    if text:
        yield text[start:]


_BM25_CEILING = 2.2  # FTS5's k1 + 1, which a phrase nears as it fills a row
_NEAR_WORDS = 20
_BLOCK_IDS = msgspec.json.Decoder(list[int])
_FEW_BLOCKS = 1000  # so many cost little to weigh
USUAL_DENSITY = 0.5  # of a phrase in a block that was not weighed


class Phrase(msgspec.Struct, frozen=True):
    """A run of words, which prints as an FTS5 query."""

    words: tuple[str, ...]
    is_prefix: bool = False  # the last word may go on

    def __str__(self) -> str:
        return f'"{" ".join(self.words)}"{"*" * self.is_prefix}'  # a word never has a quote


class PhraseHits(msgspec.Struct, frozen=True):
    """The blocks that have a phrase."""

    block_ids: list[int]  # in order
    densities: dict[int, float]  # how densely each has it, between 0 and 1; empty if they were not weighed


class IndexFilter(Protocol):
    """Takes out of each chat what a search must not see, before it is indexed. Such a search sees no code."""

    def describe(self, head: ChatHead) -> str:
        """Return a text that changes with what is taken out of that chat."""

    def screen_head(self, head: ChatHead) -> ChatHead:
        """Return the chat's head without what must not be seen."""

    def apply(self, head: ChatHead, messages: Iterator["Fold"]) -> Iterator["Fold"]:
        """Return the messages, one for one, without what must not be seen."""


class WordIndex(ChatIndex):
    """A full-text index of each chat's passages, which may be redacted or filtered first."""

    schema = """
    CREATE VIRTUAL TABLE IF NOT EXISTS words USING fts5(text, content = '', tokenize = ascii);
    CREATE VIRTUAL TABLE IF NOT EXISTS vocabulary USING fts5vocab(words, row);
    CREATE TABLE IF NOT EXISTS seal (checksum);
    """
    rows_for_each_write = 40_000

    def __init__(self, path: Path | None, is_redacted: bool, screen: IndexFilter | None = None) -> None:
        super().__init__(path)
        self._is_redacted = is_redacted
        self._screen = screen
        self._block_count = 0

    def _to_blocks(self, chat: StoredChat, reading: IndexingPass) -> Blocks:
        head, messages = chat.head, reading.messages()
        diffs_of: DiffSource = reading.diffs
        if self._screen:
            head, messages = self._screen.screen_head(head), self._screen.apply(head, messages)
            diffs_of = _no_diffs
        if not self._is_redacted:
            return to_blocks(head, messages, diffs_of, str)
        from bridge.base.redact import redact

        return to_blocks(head, messages, diffs_of, redact)

    def _stamp_of(self, chat: StoredChat) -> str:
        head = chat.head
        inputs = f"{head.name} {head.workspace} {head.worktree}"
        if self._screen:
            inputs += f" {self._screen.describe(head)}"
        return f"{chat.stamp} {crc32(inputs.encode('utf-8', 'replace'))}"

    def refresh(self, reader: Reader, scope: RefreshScope, progress: IndexProgress) -> None:
        """Bring the index up to date, and count its blocks."""
        super().refresh(reader, scope, progress)
        self._block_count = self._db.execute("SELECT count(*) FROM words_docsize").fetchone()[0]

    def _verify(self) -> None:
        if any(sealed != self._checksum() for (sealed,) in self._db.execute("SELECT * FROM seal").fetchall()):
            raise DamageError("the list of words does not match its checksum")

    def _checksum(self) -> int:
        """Return a checksum of FTS5's own tables, since it reads a damaged page as one with no matches."""
        checksum = 0
        self._db.execute("PRAGMA cache_size = 10")  # each page is read once, and filling the cache takes as long again
        for sql in (
            "SELECT id, CAST(block AS BLOB) FROM words_data",
            "SELECT count(*), CAST(group_concat(segid || hex(term) || pgno) AS BLOB) FROM words_idx",
        ):
            for number, content in self._db.execute(sql):
                checksum = crc32(content or b"", (checksum + number) & 0xFFFFFFFF)
        self._db.execute("PRAGMA cache_size = -2000")  # SQLite's default
        return checksum

    def _unseal(self) -> None:
        """Drop the checksum before a write. It is tested first, or the next one would vouch for any damage."""
        self._verify_once()
        self._db.execute("DELETE FROM seal")

    def _after_writes(self) -> None:
        if not self._db.execute("SELECT * FROM seal").fetchall():
            with self._writing():
                self._db.execute("REPLACE INTO seal (rowid, checksum) VALUES (1, ?)", (self._checksum(),))

    def _add_block(self, block_id: int, content: bytes) -> None:
        super()._add_block(block_id, content)
        self._db.execute("INSERT INTO words (rowid, text) VALUES (?, ?)", (block_id, _block_words(content)))

    def _remove_block(self, block_id: int, content: bytes) -> None:
        super()._remove_block(block_id, content)
        self._db.execute(
            "INSERT INTO words (words, rowid, text) VALUES ('delete', ?, ?)", (block_id, _block_words(content))
        )

    def _store(self, batch: Sequence[tuple[IndexedState, Blocks]]) -> None:
        self._unseal()
        super()._store(batch)

    def _drop(self, states: Sequence[IndexedState]) -> None:
        if states:
            self._unseal()
            super()._drop(states)
            self._db.execute("INSERT INTO words (words) VALUES ('optimize')")  # or their words would stay on disk

    def other_words(self, word: str, prefix: str, limit: int = -1) -> list[str]:
        """Return the indexed words that begin with `prefix`, as `word` does, other than `word` itself.

        FTS5 counts every use of each word that it lists, so listing a common word is dear.
        """
        first, end = key_range(prefix)
        just_before = word[:-1] + chr(ord(word[-1]) - 1) + "\U0010ffff"
        sql = "SELECT term FROM vocabulary WHERE term >= ? AND term < ? LIMIT ?"
        ranges = ((first, just_before), (word + "\x01", end))
        return [other for bounds in ranges for (other,) in self._db.execute(sql, (*bounds, limit))]

    def look_up(self, phrase: Phrase) -> PhraseHits:
        """Return the blocks that have the phrase.

        Weighing is most of the cost, and tells little of a word that is in very many blocks.
        """
        block_ids = self._matching(str(phrase))
        if not block_ids or len(block_ids) > _FEW_BLOCKS:
            return PhraseHits(block_ids, {})
        rows = self._db.execute("SELECT rowid, bm25(words) FROM words WHERE words MATCH ?", (str(phrase),)).fetchall()
        # FTS5 weighs each spelling by its own rarity. That is divided out, since rarity is judged by whole terms.
        rarity = math.log(max(self._block_count - len(rows) + 0.5, 0.5) / (len(rows) + 0.5))
        scale = -1 / (_BM25_CEILING * (rarity if rarity > 0 else 1e-6))
        return PhraseHits(block_ids, {block_id: score * scale for block_id, score in rows})

    def together(self, phrases: Sequence[Phrase], limit: int = -1) -> list[int]:
        """Return the blocks that have all the phrases within a sentence or two, up to `limit` of them."""
        return self._matching(f"NEAR({' '.join(map(str, phrases))}, {_NEAR_WORDS})", limit)

    def _matching(self, query: str, limit: int = -1) -> list[int]:
        # As one text, since fetching a row costs more than finding it.
        sql = "SELECT group_concat(rowid) FROM (SELECT rowid FROM words WHERE words MATCH ? LIMIT ?)"
        (listed,) = self._db.execute(sql, (query, limit)).fetchone()
        return sorted(_BLOCK_IDS.decode(f"[{listed or ''}]"))

    def passages(self, block_id: int) -> list[Passage]:
        """Return the passages of one block."""
        return PASSAGES.decode(self._block(block_id))

    def changed_files(self, number: int) -> Iterator[Passage]:
        """Yield a passage for each file that the chat with this number changed."""
        first = number << BLOCK_BITS | PassageKind.CHANGE << KIND_SHIFT
        for _, content in self._blocks(first, first + (1 << KIND_SHIFT)):
            yield from PASSAGES.decode(content)


def _no_diffs(message: "Fold") -> Iterable[str]:
    return ()


def _block_words(content: bytes) -> str:
    return to_indexed(text for _, _, text in PASSAGES.decode(content))
