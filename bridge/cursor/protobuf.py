"""Just enough of protobuf's wire format to pick a few fields by number, since Cursor publishes no schema."""

from collections.abc import Iterator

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
