"""Turns stored JSON into values without ever raising.

Cursor changes a field's type without notice, so the schemas declare `Any` and the functions here coerce.
A field of the wrong type is then one missing value instead of a lost row.

Text is cleaned here, as it enters: whatever `decode`, `as_text` and `encodable` return can be written as UTF-8.
"""

import re
from codecs import BOM_UTF8
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")

ANYTHING: msgspec.json.Decoder[Any] = msgspec.json.Decoder()
_FAILURES = (msgspec.MsgspecError, ValueError, RecursionError)
# The group is a lone surrogate.
_ESCAPE = re.compile(rb"\\(?:u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|(u[dD][89a-fA-F]\w\w)|\\)")
_DAMAGE = re.compile(r"at line (\d+) column (\d+)$")  # as jiter reports it
_LATEST = 32503680000  # the year 3000; later times are damage, and overflow on some platforms


def decode(raw: bytes | str | msgspec.Raw, decoder: msgspec.json.Decoder[T]) -> T | None:
    """None unless `raw` is JSON of that shape. A BOM, bad UTF-8 and lone surrogates are forgiven."""
    try:
        return decoder.decode(raw)
    except _FAILURES:
        pass
    try:
        return decoder.decode(_repaired(raw)) if raw else None
    except _FAILURES:
        return None


def decode_in_place(raw: bytearray, decoder: msgspec.json.Decoder[T]) -> T | None:
    """Like `decode`, for a value too big to copy. A BOM and lone surrogates are overwritten."""
    with suppress(*_FAILURES):
        return decoder.decode(raw)
    _overwrite_flaws(raw)
    with suppress(*_FAILURES):
        return decoder.decode(raw)
    return None


def salvage(raw: bytes, decoder: msgspec.json.Decoder[T]) -> T | None:
    """As much of a damaged value as comes before the damage."""
    import jiter  # only here, because start-up is most of what `list` costs

    sound = bytes(_repaired(raw))
    for _ in range(2):
        try:
            return decoder.decode(msgspec.json.encode(jiter.from_json(sound, partial_mode="trailing-strings")))
        except _FAILURES as error:
            # jiter forgives only an early end, so the second try ends where the first one stopped.
            if not (place := _DAMAGE.search(str(error))):
                break
            *earlier, last = sound.split(b"\n", int(place[1]))[: int(place[1])]
            sound = b"\n".join([*earlier, last[: int(place[2]) - 1]]) if int(place[2]) else b"\n".join(earlier)
    return None


def recover(raw: bytes) -> dict[str, Any]:
    """A stored object, whole or as far as it can be saved."""
    return record(decode(raw, ANYTHING) or salvage(raw, ANYTHING))


def _repaired(raw: bytes | str | msgspec.Raw) -> bytearray:
    repaired = bytearray(encodable(raw) if isinstance(raw, str) else as_text(bytes(raw)), "utf-8")
    _overwrite_flaws(repaired)
    return repaired


def _overwrite_flaws(raw: bytearray) -> None:
    """JavaScript writes a BOM and lone surrogates, and no strict parser takes either."""
    if raw.startswith(BOM_UTF8):
        raw[: len(BOM_UTF8)] = b" " * len(BOM_UTF8)
    for escape in _ESCAPE.finditer(raw):
        if escape[1]:
            raw[escape.start(1) : escape.end(1)] = b"ufffd"


def as_bytes(value: object) -> bytes:
    """A column's value, whichever type SQLite gave it."""
    if isinstance(value, bytes):
        return value
    return b"" if value is None else str(value).encode()


def as_text(value: object) -> str:
    """A key, a column or a file's bytes as text."""
    return as_bytes(value).decode(errors="replace")


def encodable(text: str) -> str:
    """Text that came as a string, such as a file's name, in a form that can be written as UTF-8."""
    return text.encode(errors="replace").decode()


def string(value: object) -> str:
    return value if isinstance(value, str) else ""


def array(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def record(value: object) -> dict[str, Any]:
    """An object, whether stored as one or as a string of JSON."""
    if isinstance(value, str) and value:
        value = decode(value, ANYTHING)
    return value if isinstance(value, dict) else {}


def records(value: object) -> list[dict[str, Any]]:
    return [item for item in array(value) if isinstance(item, dict)]


def first_string(source: dict[str, Any], keys: tuple[str, ...]) -> str:
    for key in keys:
        if (value := source.get(key)) and isinstance(value, str):
            return value
    return ""


def seconds(value: object) -> float | None:
    """Epoch seconds from epoch milliseconds or an ISO time."""
    if isinstance(value, str):
        try:
            moment = datetime.fromisoformat(value)
            found = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
        except (ValueError, OverflowError):
            return None
        return found if 0 < found < _LATEST else None
    if isinstance(value, int | float) and not isinstance(value, bool) and 0 < value < _LATEST * 1000:
        return value / 1000
    return None


def rich_text(value: object) -> str:
    """The words of an input's saved state: Lexical, ProseMirror, or just the text."""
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
