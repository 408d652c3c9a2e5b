"""Makes a huge row into a small one of the same shape, in one pass and with bounded memory.

No parser runs over the whole. With its escapes masked, a block's quotes tell whether it ends inside a string, and
that is all it takes to find a long string and to pass over its middle. The usual decoders read what is left.
"""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain

import msgspec

from bridge.cursor.decoding import as_text, decode, decode_in_place
from bridge.cursor.excerpts import MAX_COMPARED_CHARS, TEXT_LIMIT, format_omission_note, shorten_unread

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


def shrink_row(blocks: Iterable[bytes], size: int) -> bytes:
    """Return a huge row, given in blocks, with its long strings cut and its bulky fields replaced by notes."""
    skeleton = _cut_strings(blocks, SKELETON_BYTES, MAX_COMPARED_CHARS)
    if skeleton is None:
        # Left unclosed, it reads as damaged: a bubble then shows the note, and a root is not taken for an empty chat.
        return b'{"text":' + msgspec.json.encode(format_omission_note(size))
    return drop_bulk(skeleton)


def drop_bulk(row: bytes | bytearray) -> bytes:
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
