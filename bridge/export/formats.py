"""Each format as a stream of bytes."""

import re
from collections.abc import Iterator

import msgspec

from bridge.export import markdown
from bridge.export.document import Format
from bridge.export.reconstruction import Reconstruction

# JSON lets DEL and the C1 controls stand unescaped, and terminals obey them.
_RAW_CONTROLS = re.compile(rb"\x7f|\xc2[\x80-\x9f]")


def render(chat: Reconstruction, format: Format) -> Iterator[bytes]:
    if format == "json":
        return _json(chat)
    if format == "markdown":
        return map(str.encode, markdown.render(chat))
    from bridge.export import html  # Jinja, markdown-it and Pygments are slow to load

    return map(str.encode, html.render(chat))


def _json(chat: Reconstruction) -> Iterator[bytes]:
    yield _indented(msgspec.json.encode(chat.header)).removesuffix(b"\n}") + b',\n  "messages": ['
    for index in range(len(chat)):
        yield (b",\n    " if index else b"\n    ") + _indented(chat.encoded(index)).replace(b"\n", b"\n    ")
    yield b"\n  ]\n}\n"


def _indented(encoded: bytes) -> bytes:
    if b"\x7f" in encoded or b"\xc2" in encoded:
        encoded = _RAW_CONTROLS.sub(lambda found: b"\\u%04x" % found[0][-1], encoded)
    return msgspec.json.format(encoded, indent=2)
