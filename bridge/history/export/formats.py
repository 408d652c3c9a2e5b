"""Each format as a stream of bytes."""

from collections.abc import Iterator

import msgspec

from bridge.history.export import markdown
from bridge.history.export.document import Format
from bridge.history.export.reconstruction import Reconstruction
from bridge.history.export.text import indented_json


def render_export(chat: Reconstruction, format: Format) -> Iterator[bytes]:
    """Render a chat in that format, as a stream of bytes."""
    if format == "json":
        return _render_json(chat)
    if format == "markdown":
        return map(str.encode, markdown.render_markdown(chat))
    from bridge.history.export import html  # Jinja, markdown-it and Pygments are slow to load

    return map(str.encode, html.render_html(chat))


def _render_json(chat: Reconstruction) -> Iterator[bytes]:
    yield indented_json(msgspec.json.encode(chat.header)).removesuffix(b"\n}") + b',\n  "messages": ['
    for index in range(len(chat)):
        yield (b",\n    " if index else b"\n    ") + indented_json(chat.encoded(index)).replace(b"\n", b"\n    ")
    yield b"\n  ]\n}\n"
