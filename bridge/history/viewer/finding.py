"""Counts the matches in a chat by the rule of export/static/find.js: in the displayed text of `data-find` elements.

It reads the very HTML that the page would get, so it counts nothing hidden, and no secret that the page redacts.
"""

import re
from collections.abc import Callable, Iterator
from html.parser import HTMLParser

import msgspec

from bridge.base.redact import MARK
from bridge.cursor.context.types import FullMessage
from bridge.history.export.reconstruction import Reconstruction
from bridge.history.export.text import printable
from bridge.history.matching import fold_case

MAX_FIND_LENGTH = 200  # characters
_INLINE_MARKUP = str.maketrans("", "", "*_~`\\")


def count_matches(chat: Reconstruction, query: str, render: Callable[[int], str]) -> list[tuple[int, int]]:
    """Return the index of each message that matches, with how many times. `render` gives a message's HTML."""
    if not query.split():
        return []
    pattern = re.compile(r"\s+".join(map(re.escape, query.split())), re.IGNORECASE)
    words = [word for word in re.findall(r"[^\W\d_]+", fold_case(query)) if word not in fold_case(MARK)]
    counts = (
        (index, sum(len(pattern.findall(text)) for text in _FindableTexts.read(render(index))))
        for index in chat.where(lambda message: _may_hold(message, words))
    )
    return [(index, count) for index, count in counts if count]


def _may_hold(message: FullMessage, words: list[str]) -> bool:
    """Return whether a message may have all the words: a quick test that spares most from being rendered."""
    text = fold_case(printable("\n".join(_strings(msgspec.to_builtins(message)))))
    if all(word in text for word in words):
        return True
    return all(word in text.translate(_INLINE_MARKUP) for word in words if word not in text)


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        for item in value:
            yield from _strings(item)
    else:
        yield "null" if value is None else str(value)


class _FindableTexts(HTMLParser):
    """Collects the text of each `data-find` element."""

    def __init__(self) -> None:
        super().__init__()
        self._regions: list[list[str]] = []
        self._tag, self._depth = "", 0  # of the region that is being read

    @classmethod
    def read(cls, html: str) -> list[str]:
        parser = cls()
        parser.feed(html)
        return ["".join(region) for region in parser._regions]

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if self._depth:
            self._depth += tag == self._tag
        elif ("data-find", None) in attrs:
            self._tag, self._depth = tag, 1
            self._regions.append([])

    def handle_endtag(self, tag: str) -> None:
        if self._depth:
            self._depth -= tag == self._tag

    def handle_data(self, data: str) -> None:
        if self._depth:
            self._regions[-1].append(data)
