"""Reads a chat's Markdown, for the exports and the terminal: its code, its marks, and how it points at files."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import unquote

from bridge.cursor.decoding import from_uri
from bridge.history.export.text import relative

_LIST_MARK = re.compile(r"(?:[-+*]|\d{1,9}[.)])(?= |$)")
# The indents, quote marks and list marks that a line starts with.
_MARGIN = re.compile(r"(?>(?:[ \t>]|(?:[-+*]|\d{1,9}[.)])(?=[ \t]|$))*)")
TABLE_RULE = re.compile(r"[ >:|]*+-[ :|-]*+")  # the line under a table's head

_OPENING = re.compile(r"(`{3,}+(?!.*`)|~{3,}+)(.*)")
_INDENT = "    "
_MAX_MARGIN = 60  # a block's margin is repeated on all its lines, so a wider one is dropped


class ProseLine(NamedTuple):
    """A line outside any code block, split after its indents, quote marks and list marks."""

    margin: str  # with no tabs
    text: str


class CodeBlock(NamedTuple):
    """A fenced or indented block of code."""

    margin: str  # of the opening fence, with no tabs
    info: str  # what follows the opening fence
    code: str


def split_code(text: str) -> Iterator[ProseLine | CodeBlock]:
    """Yield the text's lines of prose and blocks of code, in order.

    It is more forgiving than CommonMark, as agents are: a fence counts at any indent, and one left open ends with the
    text. A full parser would take most of an export's time, and quadratic time on some quotes.
    """
    lines = text.split("\n")
    at, is_in_list, follows_blank = 0, False, True
    while at < len(lines):
        line = _split_margin(lines[at])
        is_indented = line.margin.startswith(_INDENT) and not is_in_list
        if follows_blank and line.text and not line.margin:
            is_in_list = False
        elif line.margin.strip(" >") and not is_indented:
            is_in_list = True
        if opening := _OPENING.match(line.text):
            code, at = _read_fenced(lines, at + 1, line.margin, opening[1])
            margin = line.margin.lstrip() if is_indented else line.margin
            yield CodeBlock(margin if len(margin) <= _MAX_MARGIN else "", opening[2].strip(), code)
        elif is_indented and follows_blank and line.text:
            code, at = _read_indented(lines, at)
            yield CodeBlock("", "", code)
        else:
            at += 1
            yield line
        follows_blank = not (line.text or line.margin.strip())


def continuation_margin(margin: str) -> str:
    """Return the margin of the lines that go on from one with this margin."""
    return _LIST_MARK.sub(lambda mark: " " * len(mark[0]), margin)


def _split_margin(written: str) -> ProseLine:
    margin = _MARGIN.match(written)
    end = margin.end() if margin else 0
    return ProseLine(written[:end].expandtabs(4), written[end:])


def _read_fenced(lines: list[str], start: int, margin: str, marks: str) -> tuple[str, int]:
    """Return the code, and the number of the line after its closing fence. A fence in a quote ends with the quote."""
    depth, indent = margin.count(">"), len(margin.rpartition(">")[2])
    quotes = re.compile(rf"(?:[ \t]*+>){{{depth}}}")
    code: list[str] = []
    for at in range(start, len(lines)):
        if not (quoted := quotes.match(lines[at])):
            return "\n".join(code), at
        line = lines[at][quoted.end() :]
        words = line.lstrip(" \t")
        lead = line[: len(line) - len(words)].expandtabs(4)
        if words.startswith(marks) and not words.rstrip().strip(marks[0]) and len(lead) < indent + len(_INDENT):
            return "\n".join(code), at + 1
        code.append(line[indent:] if line.startswith(" " * indent) else lead[indent:] + words)
    return "\n".join(code), len(lines)


def _read_indented(lines: list[str], start: int) -> tuple[str, int]:
    end = start + 1
    for at in range(end, len(lines)):
        if lines[at].strip():
            if not lines[at][:4].expandtabs(4).startswith(_INDENT):
                break
            end = at + 1
    return "\n".join(line.expandtabs(4)[len(_INDENT) :] for line in lines[start:end]), end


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


# In these, each group is a mark. An excerpt may have been cut between two marks, and then has "…" at that end.
_FENCE = re.compile(r"(?<!\S)(```+[\w+#-]*)(?!\S)")
_CODE_SPAN = re.compile(r"(?<!`)(`+)(?!`).+?(?<!`)(\1)(?!`)")
_CUT_CODE_SPAN = re.compile(r"^…[^`]*[^`\s(\[*…](`)(?!\w)")
_MARKS = (
    re.compile(r"^(\s*(?:> ?)*(?:#{1,6} |[-*+] (?:\[[ xX]\] )?)?)"),
    re.compile(r"(?<= )(#{2,6} )"),
    re.compile(r"^(\| ).*?( \|)?$"),
    re.compile(r"(?<![\w\]])(!?\[)[^\[\]]+(\]\([^()\s]*(?:\)|(?=…$)))"),
    re.compile(r"(?<![\w*~])(\*{1,3}|~~)(?=[^\s*.]).+?(?<=[^\s*(])(\1)(?![\w*])"),
    re.compile(r"(?<!\w)(_|__(?!\w+__))(?=[^\s_]).+?(?<=[^\s_])(\1)(?!\w)"),
    re.compile(r"^…[^*]*[^\s*(](\*\*)(?![\w*])"),
    re.compile(r"(?<!\S)(\*\*)[^\s*][^*]*…$"),
    re.compile(r"(`)[^`]*…$"),
)


def without_markdown(excerpt: str, highlights: list[tuple[int, int]]) -> tuple[str, list[tuple[int, int]]]:
    """Take Markdown's marks out of one short line, and return it with its highlights moved to match.

    Marks of which any part is highlighted stay, since they are what was looked for.
    """
    highlighted = {at for start, end in highlights for at in range(start, end)}
    dropped: set[int] = set()

    def drop_marks(found: re.Match[str]) -> str:
        """Note a match's marks, and return a blank of its length."""
        marks = {at for group in range(1, found.re.groups + 1) for at in range(*found.span(group))}
        if not marks & highlighted:
            dropped.update(marks)
        return "\0" * len(found[0])

    prose = excerpt
    for pattern in (_FENCE, _CUT_CODE_SPAN, _CODE_SPAN):
        prose = pattern.sub(drop_marks, prose)  # nothing inside code is a mark
    for pattern in _MARKS:
        for found in pattern.finditer(prose):
            drop_marks(found)
    kept = [at for at in range(len(excerpt)) if at not in dropped]
    moved = [(bisect_left(kept, start), bisect_left(kept, end)) for start, end in highlights]
    return "".join(excerpt[at] for at in kept), moved
