"""Wording and text safety, as the Markdown, the HTML and the terminal all need them."""

import re
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import msgspec

if TYPE_CHECKING:  # `list` needs this module, and start-up is most of its time
    from bridge.cursor.context.types import AttachedFile, FullToolCall, Model

NOT_RECORDED = "not recorded"

_ESCAPES = r"(?:\x1b\[|\x9b)[0-?]{0,64}[ -/]{0,8}[@-~]|\x1b\][^\x07\x1b\n]{0,2048}(?:\x07|\x1b\\)"
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_PLAIN_BYTES = bytes({9, 10, *range(32, 256)} - {0x7F, 0xC2, 0xE2})  # in UTF-8, none of these starts a control
_JSON_CONTROLS = rb"\x7f|\xc2[\x80-\x9f]"  # JSON lets these stand unescaped, and terminals obey them
# The keys under which Cursor keeps an edited file's two versions.
_CONTENT_HASH = r'"(?:before|after)ContentId": ?"composer\.content\.\w*"(?:, ?)?'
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
    return re.sub(_ESCAPES, "", text)


def printable(text: str) -> str:
    """Remove or replace anything that would drive a terminal or reorder what is shown."""
    suspects = text.encode(errors="replace").translate(None, _PLAIN_BYTES)  # many times quicker than the pattern
    if not suspects or not _CONTROLS.search(text):
        return text
    return _CONTROLS.sub("\ufffd", without_escapes(text).replace("\r\n", "\n").replace("\r", "\n"))


def fold_case(text: str) -> str:
    """Return the text in a form that compares equal whatever its case."""
    # Folding turns "İ" into "i" and a combining dot, which would keep "istanbul" from matching.
    return text.replace("İ", "i").casefold()


def indented_json(encoded: bytes) -> bytes:
    """Indent encoded JSON, and escape its control characters so that it is safe to print with nothing lost."""
    if b"\x7f" in encoded or b"\xc2" in encoded:
        encoded = re.sub(_JSON_CONTROLS, lambda found: b"\\u%04x" % found[0][-1], encoded)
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
        output = re.sub(_CONTENT_HASH, "", output).replace(",}", "}")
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
