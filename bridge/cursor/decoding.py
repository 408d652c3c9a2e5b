"""Turns what Cursor stores (JSON, protobuf, URIs) into values, without ever raising.

Cursor changes a field's type without notice, so the schemas declare `Any` and the functions here coerce.
A field of the wrong type is then one missing value instead of a lost row.
Text is cleaned here, as it enters: whatever `decode`, `as_text` and `encodable` return can be written as UTF-8.
"""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, TypeVar
from urllib.parse import unquote

import msgspec

T = TypeVar("T")

ANYTHING: msgspec.json.Decoder[Any] = msgspec.json.Decoder()
_UNPARSED = msgspec.json.Decoder(msgspec.Raw)
_DECODE_ERRORS = (msgspec.MsgspecError, ValueError, RecursionError)
# The group is a lone surrogate.
_JSON_ESCAPE = rb"\\(?:u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|(u[dD][89a-fA-F]\w\w)|\\)"
_ERROR_POSITION = r"at line (\d+) column (\d+)$"  # as jiter reports it
_MAX_EPOCH_SECONDS = 32503680000  # the year 3000; later times are damage, and overflow on some platforms


def decode(raw: bytes | str | msgspec.Raw, decoder: msgspec.json.Decoder[T]) -> T | None:
    """Decode JSON, or return None if it lacks the decoder's shape.

    A BOM, bad UTF-8 and lone surrogates are forgiven.
    """
    try:
        return decoder.decode(raw)
    except _DECODE_ERRORS:
        pass
    try:
        return decoder.decode(_repair_json(raw)) if raw else None
    except _DECODE_ERRORS:
        return None


def decode_in_place(raw: bytearray, decoder: msgspec.json.Decoder[T]) -> T | None:
    """Decode like `decode`, for a value too big to copy. A BOM and lone surrogates are overwritten in `raw`."""
    with suppress(*_DECODE_ERRORS):
        return decoder.decode(raw)
    _overwrite_flaws(raw)
    with suppress(*_DECODE_ERRORS):
        return decoder.decode(raw)
    return None


def salvage(raw: bytes, decoder: msgspec.json.Decoder[T]) -> T | None:
    """Decode as much of damaged JSON as comes before the damage, or return None."""
    import jiter  # only here, because start-up is most of what `list` costs

    sound = bytes(_repair_json(raw))
    for _ in range(2):
        try:
            return decoder.decode(msgspec.json.encode(jiter.from_json(sound, partial_mode="trailing-strings")))
        except _DECODE_ERRORS as error:
            # jiter forgives only an early end, so the second try ends where the first one stopped.
            if not (place := re.search(_ERROR_POSITION, str(error))):
                break
            line, column = int(place[1]), int(place[2])
            *kept, last = sound.split(b"\n", line)[:line]
            if column:
                kept.append(last[: column - 1])
            sound = b"\n".join(kept)
    return None


def recover(raw: bytes) -> dict[str, Any]:
    """Decode a stored object, whole or as far as it can be salvaged."""
    return record(decode(raw, ANYTHING) or salvage(raw, ANYTHING))


def _repair_json(raw: bytes | str | msgspec.Raw) -> bytearray:
    repaired = bytearray(encodable(raw) if isinstance(raw, str) else as_text(bytes(raw)), "utf-8")
    _overwrite_flaws(repaired)
    return repaired


def _overwrite_flaws(raw: bytearray) -> None:
    """Blank out a BOM and replace lone surrogates, which JavaScript writes and no strict parser takes."""
    if raw.startswith(BOM_UTF8):
        raw[: len(BOM_UTF8)] = b" " * len(BOM_UTF8)
    for escape in re.finditer(_JSON_ESCAPE, raw):
        if escape[1]:
            raw[escape.start(1) : escape.end(1)] = b"ufffd"


def as_bytes(value: object) -> bytes:
    """Return a column's value as bytes, whichever type SQLite gave it."""
    if isinstance(value, bytes):
        return value
    return b"" if value is None else str(value).encode()


def is_json(raw: bytes) -> bool:
    """Return whether a value is whole, valid JSON."""
    return decode(raw, _UNPARSED) is not None


def as_text(value: object) -> str:
    """Decode a key, a column or a file's bytes as UTF-8, replacing what is invalid."""
    return as_bytes(value).decode(errors="replace")


def encodable(text: str) -> str:
    """Replace what cannot be written as UTF-8 in a string, such as a file's name."""
    return text.encode(errors="replace").decode()


def string(value: object) -> str:
    """Return the value if it is a string, and otherwise an empty one."""
    return value if isinstance(value, str) else ""


def array(value: object) -> list[Any]:
    """Return the value if it is a list, and otherwise an empty one."""
    return value if isinstance(value, list) else []


def record(value: object) -> dict[str, Any]:
    """Return the value as a dict, whether it is one or a string of JSON, and otherwise an empty dict."""
    if isinstance(value, str) and value:
        value = decode(value, ANYTHING)
    return value if isinstance(value, dict) else {}


def records(value: object) -> list[dict[str, Any]]:
    """Return the dicts in a list, or [] if the value is no list."""
    return [item for item in array(value) if isinstance(item, dict)]


def first_string(source: dict[str, Any], keys: tuple[str, ...]) -> str:
    """Return the first non-empty string under one of the keys, or an empty one."""
    for key in keys:
        if (value := source.get(key)) and isinstance(value, str):
            return value
    return ""


def to_epoch_seconds(value: object) -> float | None:
    """Convert epoch milliseconds or an ISO time to epoch seconds, or return None."""
    if isinstance(value, str):
        try:
            moment = datetime.fromisoformat(value)
            found = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
        except (ValueError, OverflowError):
            return None
        return found if 0 < found < _MAX_EPOCH_SECONDS else None
    if isinstance(value, int | float) and not isinstance(value, bool) and 0 < value < _MAX_EPOCH_SECONDS * 1000:
        return value / 1000
    return None


def rich_text(value: object) -> str:
    """Return the plain text of an input box's saved state: Lexical, ProseMirror, or just the text."""
    document = record(value)
    if "root" not in document and document.get("type") != "doc":
        return string(value)
    pieces: list[str] = []
    pending: list[Any] = [document.get("root", document)]
    while pending:
        node = pending.pop()
        if isinstance(node, str):
            pieces.append(node)
        elif isinstance(node, dict):
            if node.get("type") in ("paragraph", "linebreak", "hardBreak", "codeBlock", "code"):
                pending.append("\n")
            pending.extend(reversed(records(node.get("children") or node.get("content"))))
            pieces.append(string(node.get("text")) or string(record(node.get("attrs")).get("label")))
    return "".join(pieces).strip()


# Just enough of protobuf's wire format to pick a few fields by number, since Cursor publishes no schema.

_VARINT, _DELIMITED = 0, 2
_FIXED_WIDTHS = {1: 8, 5: 4}


def read_proto_fields(message: bytes, number: int) -> list[bytes]:
    """Return each value of a field that holds text, bytes or a message."""
    return [value for found, value in _parse_proto_fields(message) if found == number and isinstance(value, bytes)]


def read_proto_field(message: bytes, number: int) -> bytes:
    """Return the value of a single field that holds text, bytes or a message. It is empty if the field is absent."""
    return (read_proto_fields(message, number) or [b""])[-1]


def read_proto_flag(message: bytes, number: int) -> bool:
    """Return whether a boolean field is true."""
    return (number, 1) in _parse_proto_fields(message)


def _parse_proto_fields(message: bytes) -> Iterator[tuple[int, bytes | int]]:
    """Yield each field's number and value, as far as the message is undamaged."""
    at = 0
    while at < len(message):
        tag, at = _read_varint(message, at)
        wire_type = tag & 7
        if wire_type == _VARINT:
            value, at = _read_varint(message, at)
            yield tag >> 3, value
        elif wire_type == _DELIMITED:
            length, at = _read_varint(message, at)
            if at + length <= len(message):
                yield tag >> 3, message[at : at + length]
            at += length
        else:
            at += _FIXED_WIDTHS.get(wire_type, len(message))


def _read_varint(message: bytes, at: int) -> tuple[int, int]:
    """Return the varint at `at`, and the offset after it."""
    value = 0
    for count, byte in enumerate(message[at : at + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, at + count + 1
    return 0, len(message)


_URI = re.compile(r"([a-zA-Z][a-zA-Z0-9+.-]+)://([^/]*)(.*)", re.DOTALL)
_DRIVE = re.compile(r"/?([a-zA-Z]):(?:[/\\](.*))?", re.DOTALL)


def from_uri(uri: object) -> str | None:
    """Read a stored URI, which is a percent-encoded string or an object of decoded parts."""
    if isinstance(uri, dict):
        if path := string(uri.get("path")):
            return _format_location(string(uri.get("scheme")) or "file", unquote(string(uri.get("authority"))), path)
        uri = uri.get("external") or uri.get("fsPath")
    if not uri or not isinstance(uri, str):
        return None
    if parts := _URI.fullmatch(uri):
        return _format_location(parts[1], unquote(parts[2]), unquote(parts[3]))
    return _format_location("file", "", uri)


def _format_location(scheme: str, authority: str, path: str) -> str:
    """Return a URI's parts as a local path if they are one, and otherwise as a URI."""
    path = path.rstrip("/") or "/"
    if scheme != "file":
        return f"{scheme}://{authority}{path}"
    if authority and authority != "localhost":
        return f"\\\\{authority}" + path.replace("/", "\\")
    if drive := _DRIVE.fullmatch(path):
        return f"{drive[1].upper()}:\\" + (drive[2] or "").replace("/", "\\").rstrip("\\")
    return path


def in_workspace(path: str, workspace: str | None) -> str:
    """Return a file's whole path. Cursor names a file sometimes that way and sometimes relative to the workspace."""
    if not workspace or re.match(r"[/\\~]|[A-Za-z]:|[\w+-]+://", path):
        return path
    path = path.removeprefix("./")
    if "\\" in workspace:
        return workspace.rstrip("\\") + "\\" + path.replace("/", "\\")
    return f"{workspace.rstrip('/')}/{path}"
