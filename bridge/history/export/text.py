"""Wording, code blocks and code references, as the Markdown, the HTML and the terminal all need them."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import unquote

import msgspec

from bridge.cursor.decoding import from_uri

if TYPE_CHECKING:  # `list` needs this module, and start-up is most of its time
    from bridge.cursor.context.types import AttachedFile, FullToolCall, Model

NOT_RECORDED = "not recorded"

_ESCAPES = re.compile(r"(?:\x1b\[|\x9b)[0-?]{0,64}[ -/]{0,8}[@-~]|\x1b\][^\x07\x1b\n]{0,2048}(?:\x07|\x1b\\)")
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_PLAIN_BYTES = bytes({9, 10, *range(32, 256)} - {0x7F, 0xC2, 0xE2})  # in UTF-8, none of these starts a control
_JSON_CONTROLS = re.compile(rb"\x7f|\xc2[\x80-\x9f]")  # JSON lets these stand unescaped, and terminals obey them
# The keys under which Cursor keeps an edited file's two versions.
_CONTENT_HASH = re.compile(r'"(?:before|after)ContentId": ?"composer\.content\.\w*"(?:, ?)?')
_VERBS = {
    "shell": "Run",
    "read": "Read",
    "edit": "Edit",
    "delete": "Delete",
    "search": "Search",
    "web": "Web",
    "todo": "To-dos",
    "plan": "Plan",
    "task": "Subagent",
    "question": "Question",
}


def without_escapes(text: str) -> str:
    """Remove a terminal's escape sequences, such as colours."""
    return _ESCAPES.sub("", text)


def printable(text: str) -> str:
    """Remove or replace anything that would drive a terminal or reorder what is shown."""
    suspects = text.encode(errors="replace").translate(None, _PLAIN_BYTES)  # many times quicker than the pattern
    if not suspects or not _CONTROLS.search(text):
        return text
    return _CONTROLS.sub("\ufffd", without_escapes(text).replace("\r\n", "\n").replace("\r", "\n"))


def indented_json(encoded: bytes) -> bytes:
    """Indent encoded JSON, and escape its control characters so that it is safe to print with nothing lost."""
    if b"\x7f" in encoded or b"\xc2" in encoded:
        encoded = _JSON_CONTROLS.sub(lambda found: b"\\u%04x" % found[0][-1], encoded)
    return msgspec.json.format(encoded, indent=2)


def pretty(value: object) -> str:
    """Return a value as indented JSON."""
    return indented_json(msgspec.json.encode(value)).decode()


def one_line(text: str, limit: int = 200) -> str:
    """Return the text as one printable line of at most `limit` characters."""
    line = " ".join(printable(text[: limit * 4]).split())
    return line if len(line) <= limit else line[: limit - 1] + "…"


def when(time: datetime | None) -> str:
    """Format a time in UTC, or say that it was not recorded."""
    return time.astimezone(UTC).strftime("%Y-%m-%d %H:%M UTC") if time else NOT_RECORDED


def number(value: int | None) -> str:
    """Format a number with commas, or say that it was not recorded."""
    return NOT_RECORDED if value is None else f"{value:,}"


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, as in "1 chat" or "2 matches"."""
    if count != 1:
        noun += "es" if noun.endswith("ch") else "s"
    return f"{count:,} {noun}"


def duration(milliseconds: int) -> str:
    """Format milliseconds in the units that suit them, as in "1.5 s" or "2 min 5 s"."""
    if milliseconds < 1000:
        return f"{milliseconds} ms"
    if milliseconds < 59_950:
        return f"{milliseconds / 1000:.1f} s"
    minutes, seconds = divmod(round(milliseconds / 1000), 60)
    return f"{minutes} min {seconds} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def time_taken(recorded: int | None, estimated: int | None) -> str:
    """Format a recorded and an estimated duration side by side, as in "2.0 s + ~1.5 s". They are never added up."""
    parts = [] if recorded is None else [duration(recorded)]
    return " + ".join(parts if estimated is None else [*parts, f"~{duration(estimated)}"])


def model_name(model: "Model | str") -> str:
    """Return a model's name as Cursor shows it: "default" is Auto."""
    name = model if isinstance(model, str) else model.name
    return "Auto" if name == "default" else name


def verb(call: "FullToolCall") -> str:
    """Return a short label for what a call does, such as "Run", or else its server's or tool's name."""
    return _VERBS.get(call.kind) or call.server or call.tool


def useful_output(output: str | None, *, is_redundant: bool) -> str:
    """Return a call's output, or "" if it adds nothing. `is_redundant` where a diff or the call's text says it."""
    if not output or is_redundant:
        return ""
    if output.startswith('{"') and "ContentId" in output:
        output = _CONTENT_HASH.sub("", output).replace(",}", "}")
    return "" if output == "{}" else output


def relative(text: str, workspace: str | None) -> str:
    """Make the paths in a text relative to the workspace."""
    if not workspace or len(workspace) < 2 or workspace not in text:
        return text
    return re.sub(rf"(?<![\w.~/\\]){re.escape(workspace)}[/\\]", "", text)


def file_label(file: "AttachedFile", workspace: str | None) -> str:
    """Return an attached file's relative path, with its selected lines."""
    lines = f":{file.selection.start}-{file.selection.end}" if file.selection else ""
    return relative(file.path, workspace) + lines


def place_name(project: str | None, branch: str | None) -> str:
    """Return a project's name, and for a worktree also its branch."""
    return f"{project_name(project)} · {branch}" if branch else project_name(project)


def project_name(workspace: str | None) -> str:
    """Return the name of a workspace's folder, or "No project"."""
    if not workspace:
        return "No project"
    return re.split(r"[/\\]", workspace.rstrip("/\\"))[-1] or workspace


MAX_NAME_LENGTH = 300  # characters
_MAX_PATH_LENGTH = 4096


def shorten(name: str, limit: int = MAX_NAME_LENGTH) -> str:
    """Return a name as one line, cut in the middle if it must be, since it ends in what matters most."""
    if len(name) > 2 * _MAX_PATH_LENGTH:
        name = name[:_MAX_PATH_LENGTH] + name[-_MAX_PATH_LENGTH:]
    line = one_line(name, 2 * _MAX_PATH_LENGTH)
    return line if len(line) <= limit else f"{line[: limit // 3]}…{line[limit // 3 + 1 - limit :]}"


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
