"""Reads rows within size limits: a huge row is shrunk in one pass, and never loaded whole or hashed at every poll."""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any
from zlib import crc32

import msgspec

from bridge.base.head import ChatHead
from bridge.base.model import Ask, Bubble, Role, Todo, ToolUse
from bridge.cursor.bubbles import decode_bubble
from bridge.cursor.database import Blob, CursorDatabase, RowCounter
from bridge.cursor.decoding import as_text, decode, decode_in_place
from bridge.cursor.excerpts import (
    MAX_COMPARED_CHARS,
    TEXT_LIMIT,
    format_omission_note,
    is_cut,
    shorten,
    shorten_prompt,
    shorten_unread,
    trim,
)
from bridge.cursor.roots import BUBBLE_PREFIX, ROOT_PREFIX, BubbleOrder

BLOCK_BYTES = 128 * 1024  # at least an excerpt's window, however it is escaped
FIELD_BYTES = 2_000_000  # of a list or object that is decoded
SKELETON_BYTES = 64_000_000  # of a row, once its long strings are cut
_SALVAGED_BYTES = 200_000  # of a row that is damaged

# Strings that hold JSON, with the size to which each must shrink to stay JSON.
_NESTED = dict.fromkeys((b"params", b"rawArgs", b"result", b"error", b"richText"), FIELD_BYTES)
_NESTED[b"bubbleDataMap"] = SKELETON_BYTES
_ORDER_FIELDS = ("fullConversationHeadersOnly", "conversation", "conversationMap", "capabilities")
_OPENED_FIELDS = ("toolFormerData", "additionalData", "thinking")  # what is read of these may lie beside what is huge

_FIELD_NAME = re.compile(rb'"(\w+)"\s*:\s*\Z')
_UNFINISHED = re.compile(rb"(?:[\xc0-\xff][\x80-\xbf]{0,3}|(?:\\u[dD][89abAB]\w\w)?(?:\\(?:u\w{0,3})?)?)\Z")
_STRING_DECODER = msgspec.json.Decoder(str)
_FIELDS_DECODER = msgspec.json.Decoder(dict[str, msgspec.Raw])

_Block = tuple[bytes, bytes]  # as stored, and with its escaped quotes and backslashes masked

HUGE_BYTES = 1_000_000
ALWAYS_HASHED_BYTES = 4_000_000  # above the biggest root that has been reported
REHASHED_BYTES_PER_SECOND = 5_000_000  # of a bigger row, while its size and its first block stay the same
_MAX_CACHED_CHECKSUMS = 1000
_MAX_SHRUNK_ROWS = 32
_MAX_SHRUNK_BYTES = 250_000  # of each

Checksum = tuple[int, int]

KEPT_CHARS = 4096  # characters of what a thread shows only the start of: a tool's result or subject, a to-do, a title


@dataclass(frozen=True, slots=True)
class _HugeRow:
    """A row that is too big to load whole."""

    checksum: Checksum
    read: Callable[[], bytes]  # shrunk; only inside the snapshot in which the row was found


LiveRow = bytes | _HugeRow


def row_checksum(row: LiveRow | None) -> Checksum:
    """Return a row's size and CRC, or (0, 0) if it is missing or empty."""
    if isinstance(row, _HugeRow):
        return row.checksum
    return (len(row), crc32(row)) if row else (0, 0)


def load_row(row: LiveRow) -> bytes:
    """Return a row as JSON that is small enough to decode."""
    return row.read() if isinstance(row, _HugeRow) else _drop_bulk(row)


@dataclass(slots=True)
class _CachedChecksum:
    signature: Checksum  # the row's size, and the hash of its first block
    checksum: Checksum
    at: float
    is_unverified: bool = False  # it has since been taken on trust


class HugeRowCache:
    """Caches the checksums and shrunk contents of huge rows from one pass to the next."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._hashed: dict[str, _CachedChecksum] = {}
        self._shrunk: dict[tuple[str, Checksum], bytes] = {}

    def recall_checksum(self, key: str, blob: Blob) -> Checksum:
        """Return a row's checksum, from the cache if its size and first block are the same.

        `take_due` sees to a change that those do not show.
        """
        if blob.size <= ALWAYS_HASHED_BYTES:
            return _hash_blob(blob)
        signature = blob.size, crc32(blob.read_start(BLOCK_BYTES))
        known = self._hashed.pop(key, None)
        if known and known.signature == signature:
            known.is_unverified = True
        else:
            known = _CachedChecksum(signature, _hash_blob(blob), self._clock())
        self._hashed[key] = known
        _keep_newest(self._hashed, _MAX_CACHED_CHECKSUMS)
        return known.checksum

    def has_unverified(self) -> bool:
        """Return whether any checksum has been reused without hashing its row again."""
        return any(known.is_unverified for known in self._hashed.values())

    def take_due(self) -> str | None:
        """Forget a checksum that has been trusted for long enough, and return its row's key.

        The next read hashes it.
        """
        now = self._clock()
        unverified = ((known.at, key, known) for key, known in self._hashed.items() if known.is_unverified)
        for at, key, known in sorted(unverified):
            if abs(now - at) * REHASHED_BYTES_PER_SECOND >= known.signature[0]:
                self.forget(key)
                return key
        return None

    def forget(self, key: str) -> None:
        """Drop a row's cached checksum."""
        self._hashed.pop(key, None)

    def forget_all(self) -> None:
        """Drop every cached checksum."""
        self._hashed.clear()

    def read(self, key: str, blob: Blob, current: Checksum) -> bytes:
        """Return a huge row shrunk, from the cache if its checksum is the same."""
        with closing(blob.read_blocks(BLOCK_BYTES)) as blocks:  # an open blob would hold up Cursor's checkpoints
            shrunk = self._shrunk.pop((key, current), None) or shrink_row(blocks, blob.size)
        if len(shrunk) <= _MAX_SHRUNK_BYTES:
            self._shrunk[key, current] = shrunk
            _keep_newest(self._shrunk, _MAX_SHRUNK_ROWS)
        return shrunk


def _hash_blob(blob: Blob) -> Checksum:
    crc = 0
    for block in blob.read_blocks(BLOCK_BYTES):
        crc = crc32(block, crc)
    return blob.size, crc


def _keep_newest(entries: dict[Any, Any], count: int) -> None:
    while len(entries) > count:
        del entries[next(iter(entries))]


class LiveDatabase(CursorDatabase):
    """The global database. With `is_exact`, no row is taken on trust. Read rows inside a snapshot."""

    def __init__(
        self,
        path: Path,
        timeout: float,
        huge: HugeRowCache,
        row_counter: RowCounter | None = None,
        is_exact: bool = False,
    ) -> None:
        super().__init__(path, timeout, row_counter)
        self._huge, self._is_exact = huge, is_exact

    def root(self, chat_id: str) -> LiveRow | None:
        """Return a chat's root row: None if there is none, and empty for a tombstone."""
        return self._find(ROOT_PREFIX, [chat_id]).get(chat_id)

    def bubbles(self, chat_id: str, ids: Sequence[str], order: BubbleOrder | None = None) -> dict[str, LiveRow]:
        """Return those bubbles that are written, in rows of their own or inside the root that `order` came from."""
        found = {name: row for name, row in self._find(f"{BUBBLE_PREFIX}{chat_id}:", ids).items() if row}
        if order and order.inline:
            return {name: order.inline[name] for name in ids if name in order.inline} | found
        return found

    def _find(self, prefix: str, names: Sequence[str]) -> dict[str, LiveRow]:
        found = self.values_or_blobs(prefix, names, HUGE_BYTES).items()
        return {name: self._wrap(prefix + name, row) if isinstance(row, Blob) else row for name, row in found}

    def _wrap(self, key: str, blob: Blob) -> _HugeRow:
        current = _hash_blob(blob) if self._is_exact else self._huge.recall_checksum(key, blob)
        return _HugeRow(current, lambda: self._huge.read(key, blob, current))


# Shrinking a huge row. No parser runs over the whole. With its escapes masked, a block's quotes tell whether it ends
# inside a string, which is all it takes to find a long string and skip its middle. The usual decoders read the rest.


def shrink_row(blocks: Iterable[bytes], size: int) -> bytes:
    """Return a huge row, given in blocks, with its long strings cut and its bulky fields replaced by notes."""
    skeleton = _cut_strings(blocks, SKELETON_BYTES, MAX_COMPARED_CHARS)
    if skeleton is None:
        # Left unclosed, it reads as damaged: a bubble then shows the note, and a root is not taken for an empty chat.
        return b'{"text":' + msgspec.json.encode(format_omission_note(size))
    return _drop_bulk(skeleton)


def _drop_bulk(row: bytes | bytearray) -> bytes:
    """Return the row with a note in place of each list or object that is too big to decode. An order list stays."""
    if len(row) <= FIELD_BYTES:
        return bytes(row)
    fields = decode_in_place(row if isinstance(row, bytearray) else bytearray(row), _FIELDS_DECODER)
    return bytes(row[:_SALVAGED_BYTES]) if fields is None else msgspec.json.encode(_drop_bulky_fields(fields))


def _drop_bulky_fields(fields: dict[str, msgspec.Raw], depth: int = 0) -> dict[str, object]:
    kept: dict[str, object] = dict(fields)
    for name, value in fields.items():
        if len(value) > FIELD_BYTES and name not in _ORDER_FIELDS and memoryview(value)[0] != ord('"'):
            inner = decode(value, _FIELDS_DECODER) if name in _OPENED_FIELDS and depth < 2 else None
            kept[name] = _drop_bulky_fields(inner, depth + 1) if inner else format_omission_note(len(value))
    return kept


def _mask_escapes(blocks: Iterable[bytes]) -> Iterator[_Block]:
    """Yield each block with a copy whose escapes are masked.

    Each block ends with a whole character, so any stretch of a string can be decoded by itself.
    """
    carried = b""
    for block in blocks:
        block = carried + block
        masked = block.replace(b"\\\\", b"__").replace(b'\\"', b"__") if b"\\" in block else block
        unfinished = _UNFINISHED.search(masked, max(len(masked) - 12, 0))
        end = unfinished.start() if unfinished else len(block)
        carried = block[end:]
        yield block[:end], masked[:end]
    yield carried, carried


def _cut_strings(stored: Iterable[bytes], max_bytes: int, max_text_chars: int) -> bytearray | None:
    """Return the JSON with its long strings cut, or None if more than `max_bytes` would be left.

    A string named `text` may be a prompt, and has its own limit.
    """
    kept = bytearray()
    opened: list[bytes] = []  # the string that is open, if any, from after its quote
    blocks = _mask_escapes(stored)
    for block, masked in blocks:
        if opened and sum(map(len, opened)) > TEXT_LIMIT // 2:
            found = _FIELD_NAME.search(bytes(kept[-64:]))
            name = found[1] if found else b""
            string = _LongString(opened, chain([(block, masked)], blocks))
            kept += msgspec.json.encode(string.read(name, max_text_chars if name == b"text" else TEXT_LIMIT))
            opened, (block, masked) = [], string.rest
        quotes = masked.count(b'"')
        if opened and not quotes:
            opened.append(block)
            continue
        ends_inside = bool(opened) != bool(quotes % 2)
        end = masked.rfind(b'"') if ends_inside else len(block)
        kept += b'"' * bool(opened) + b"".join(opened) + block[:end]
        opened = [block[end + 1 :]] if ends_inside else []
        if len(kept) > max_bytes:
            return None
    kept += b'"' * bool(opened) + b"".join(opened)
    return kept


class _LongString:
    """One string, read from the blocks up to its closing quote. `rest` is what follows that in its block."""

    def __init__(self, begun: list[bytes], blocks: Iterator[_Block]) -> None:
        self.rest: _Block = b"", b""
        self._size = 0
        self._last: deque[bytes] = deque(maxlen=3)
        self._pieces = self._count(chain(begun, self._read_to_quote(blocks)))

    def _read_to_quote(self, blocks: Iterator[_Block]) -> Iterator[bytes]:
        for block, masked in blocks:
            if (end := masked.find(b'"')) >= 0:
                self.rest = block[end + 1 :], masked[end + 1 :]
                yield block[:end]
                return
            yield block

    def _count(self, pieces: Iterator[bytes]) -> Iterator[bytes]:
        for piece in filter(None, pieces):
            self._size += len(piece)
            self._last.append(piece)
            yield piece

    def read(self, name: bytes, limit: int) -> str:
        """Return the whole string, or a shortened one if it has over `limit` characters."""
        texts, length = [], 0
        for piece in self._pieces:
            texts.append(_unescape(piece))
            length += len(texts[-1])
            if length > limit:
                return self._shorten(name, texts)
        return "".join(texts)

    def _shorten(self, name: bytes, texts: list[str]) -> str:
        opening = "".join(texts[:3])
        is_json = name in _NESTED and opening.startswith(("{", "["))
        if is_json:
            inside = (text.encode() for text in chain(texts, map(_unescape, self._pieces)))
            if (shrunk := _cut_strings(inside, _NESTED[name], TEXT_LIMIT)) is not None:
                return as_text(bytes(shrunk))
        deque(self._pieces, maxlen=0)
        if is_json and name == b"richText":
            return format_omission_note(self._size)  # its ends would be markup, and not words
        return shorten_unread(opening, _unescape(b"".join(self._last)), self._size)


def _unescape(piece: bytes) -> str:
    return decode(b'"%b"' % piece, _STRING_DECODER) or ""


# Limiting what has been decoded. History uses the same decoders without this.


def read_bubble(raw: bytes, bubble_id: str, listed_role: Role) -> Bubble:
    """Decode a bubble's row with every text held to the size limit."""
    return limit_bubble(decode_bubble(raw, bubble_id, listed_role, KEPT_CHARS))


def limit_bubble(bubble: Bubble) -> Bubble:
    """Return the bubble with every text held to the size limit."""
    return replace(
        bubble,
        text=shorten_prompt(bubble.text) if bubble.role == "user" else shorten(bubble.text),
        thinking=shorten(bubble.thinking),
        tools=tuple(map(_limit_tool, bubble.tools)),
        error=bubble.error and shorten(bubble.error),
    )


def limit_head(head: ChatHead) -> ChatHead:
    """Return the head with an overlong name trimmed."""
    return replace(head, name=trim(head.name, KEPT_CHARS)) if head.name and len(head.name) > KEPT_CHARS else head


def limit_todos(todos: tuple[Todo, ...]) -> tuple[Todo, ...]:
    """Return the to-dos with overlong texts trimmed."""
    return tuple(Todo(trim(todo.text, KEPT_CHARS), todo.status) for todo in todos)


def _limit_tool(tool: ToolUse) -> ToolUse:
    return replace(
        tool,
        name=trim(tool.name, KEPT_CHARS),
        subject=trim(tool.subject, KEPT_CHARS),
        files=tuple(trim(file, KEPT_CHARS) for file in tool.files),
        ask=tool.ask and _limit_ask(tool.ask),
    )


def _limit_ask(ask: Ask) -> Ask:
    text = shorten(ask.text)
    questions = tuple(
        replace(each, prompt=shorten(each.prompt), options=tuple(map(shorten, each.options))) for each in ask.questions
    )
    parts = [text, *(part for each in questions for part in (each.prompt, *each.options))]
    if questions and sum(map(len, parts)) > TEXT_LIMIT:  # they are posted as one text
        text, questions = shorten("\n".join(parts)), ()
        parts = [text]
    return replace(ask, text=text, questions=questions, is_cut=ask.is_cut or any(map(is_cut, parts)))
