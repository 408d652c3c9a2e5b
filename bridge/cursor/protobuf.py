"""Just enough of protobuf's wire format to pick a few fields by number, since Cursor publishes no schema."""

from collections.abc import Iterator

_VARINT, _DELIMITED = 0, 2
_FIXED_WIDTHS = {1: 8, 5: 4}


def parts(message: bytes, number: int) -> list[bytes]:
    """Each value of a field that holds text, bytes or a message."""
    return [value for found, value in _fields(message) if found == number and isinstance(value, bytes)]


def part(message: bytes, number: int) -> bytes:
    """The value of such a field that is not repeated. It is empty when the field is absent."""
    return (parts(message, number) or [b""])[-1]


def is_set(message: bytes, number: int) -> bool:
    return (number, 1) in _fields(message)


def _fields(message: bytes) -> Iterator[tuple[int, bytes | int]]:
    """The numbers and values of the fields, as far as the message is sound."""
    at = 0
    while at < len(message):
        tag, at = _varint(message, at)
        wire_type = tag & 7
        if wire_type == _VARINT:
            value, at = _varint(message, at)
            yield tag >> 3, value
        elif wire_type == _DELIMITED:
            length, at = _varint(message, at)
            if at + length <= len(message):
                yield tag >> 3, message[at : at + length]
            at += length
        else:
            at += _FIXED_WIDTHS.get(wire_type, len(message))


def _varint(message: bytes, at: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(message[at : at + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, at + count + 1
    return 0, len(message)
