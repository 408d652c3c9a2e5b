"""How an agent's Markdown points at code: citation fences, links to files, and the boxes of a task list.

These only read. The terminal, the Markdown export and the HTML each show what they find in their own way.
"""

import re
from typing import NamedTuple
from urllib.parse import unquote

from bridge.cursor.uris import from_uri
from bridge.history.export.text import relative

_CITATION = re.compile(r"(?:([\w+#-]{1,30})[: ])??(\d{1,9}):(\d{1,9}):(\S.*)")
_NAMED_FILE = re.compile(r"([A-Za-z][\w+#-]{0,29}):(\S*[./]\S.*)")
# What Cursor and its kin put before a path, and what anonymising leaves before a home folder.
_PATH_PREFIX = re.compile(r"(?:cci:\d+://)?file://(?=~)|mdc:|cci:\d+://|(?:vscode|cursor)://file(?=[/~])")
_NOT_A_FILE = re.compile(r"(?!file:)[A-Za-z][A-Za-z0-9+-]+:(?!\d+(?:[-:]\d+)?$)|//|#|www\.")
# Code such as `rows[0](x)` has a link's shape, so a file needs a dot, a folder, a line or a well-known name.
_LIKE_A_FILE = re.compile(r"[./\\]\w|/$|:\d+(?:-\d+)?$|^(?:[A-Z][a-z]+file|LICENSE|README)(?:#|$)")
_LINES = re.compile(r"(?:#L(\d{1,9})(?:-L?(\d{1,9}))?|:(\d{1,9})(?::\d{1,9})?(?:-(\d{1,9})(?::\d{1,9})?)?)$")
_BOXES = {"[ ] ": "☐ ", "[x] ": "☑ ", "[X] ": "☑ "}


class FileReference(NamedTuple):
    """A file, and perhaps some of its lines."""

    path: str
    start: int | None = None
    end: int | None = None

    def label(self, workspace: str | None = None) -> str:
        """Return it as `src/app/main.py:12-14`, which editors and terminals can open."""
        label = relative(self.path, workspace)
        if self.start is not None:
            label += f":{self.start}"
        if self.end not in (None, self.start):
            label += f"-{self.end}"
        return label

    @property
    def language(self) -> str:
        """The file's extension, or its name if it has none, which is how highlighters know a language."""
        name = re.split(r"[/\\.]", self.path)[-1].lower()
        return name if name.isalnum() else ""

    def is_named_by(self, words: str) -> bool:
        """Return whether a link's own words say no more than `label` does."""
        words = words.strip("` ").removeprefix("./")
        return self.path.endswith(words) or self.label().endswith(words)


def citation(info: str) -> FileReference | None:
    """Return the file that a fence's info string cites, if any: `12:14:src/main.py`, or the older `python:main.py`."""
    info = info.strip()
    if cited := _CITATION.fullmatch(info):
        return FileReference(cited[4], int(cited[2]), int(cited[3]))
    named = _NAMED_FILE.fullmatch(info)
    return FileReference(named[2]) if named else None


def file_link(url: str) -> FileReference | None:
    """Return the file that a link's target names, or None for a web address, an anchor or a bare word."""
    if prefix := _PATH_PREFIX.match(url):
        url = url[prefix.end() :]
    if _NOT_A_FILE.match(url) or not _LIKE_A_FILE.search(url):
        return None
    lines = _LINES.search(url)
    numbers = [int(number) for number in lines.groups() if number] if lines else []
    url = url[: lines.start()] if lines else url
    if url.startswith("file://"):
        return FileReference(from_uri(url) or url, *numbers)
    return FileReference(unquote(url), *numbers)


def with_task_box(item: str) -> str:
    """Return a list item's text with a leading `[ ]` or `[x]` drawn as a box."""
    return _BOXES[item[:4]] + item[4:] if item[:4] in _BOXES else item
