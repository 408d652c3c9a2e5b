"""Wording and text safety that the Markdown, the HTML and the terminal share."""

import re
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import msgspec

if TYPE_CHECKING:  # `list` needs this module, and start-up is most of its time
    from bridge.cursor.context.types import Call, File, Model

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
    return _ESCAPES.sub("", text)


def printable(text: str) -> str:
    """Without anything that would drive a terminal or reorder what is shown."""
    suspects = text.encode(errors="replace").translate(None, _PLAIN_BYTES)  # many times quicker than the pattern
    if not suspects or not _CONTROLS.search(text):
        return text
    return _CONTROLS.sub("\ufffd", without_escapes(text).replace("\r\n", "\n").replace("\r", "\n"))


def indented_json(encoded: bytes) -> bytes:
    """Safe to print, and with nothing lost."""
    if b"\x7f" in encoded or b"\xc2" in encoded:
        encoded = _JSON_CONTROLS.sub(lambda found: b"\\u%04x" % found[0][-1], encoded)
    return msgspec.json.format(encoded, indent=2)


def pretty(value: object) -> str:
    return indented_json(msgspec.json.encode(value)).decode()


def one_line(text: str, limit: int = 200) -> str:
    line = " ".join(printable(text[: limit * 4]).split())
    return line if len(line) <= limit else line[: limit - 1] + "…"


def when(time: datetime | None) -> str:
    return time.astimezone(UTC).strftime("%Y-%m-%d %H:%M UTC") if time else NOT_RECORDED


def number(value: int | None) -> str:
    return NOT_RECORDED if value is None else f"{value:,}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('ch') else 's'}"


def duration(milliseconds: int) -> str:
    if milliseconds < 1000:
        return f"{milliseconds} ms"
    if milliseconds < 59_950:
        return f"{milliseconds / 1000:.1f} s"
    minutes, seconds = divmod(round(milliseconds / 1000), 60)
    return f"{minutes} min {seconds} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def time_taken(recorded: int | None, estimated: int | None) -> str:
    """An estimate wears a ~, and is never added to a recorded figure."""
    parts = [] if recorded is None else [duration(recorded)]
    return " + ".join(parts if estimated is None else [*parts, f"~{duration(estimated)}"])


def model_name(model: "Model | str") -> str:
    name = model if isinstance(model, str) else model.name
    return "Auto" if name == "default" else name


def verb(call: "Call") -> str:
    return _VERBS.get(call.kind) or call.server or call.tool


def telling_output(output: str | None, *, is_told: bool) -> str:
    """A call's output, unless it would add nothing. `is_told` where a diff or the call's text has said it already."""
    if not output or is_told:
        return ""
    if output.startswith('{"') and "ContentId" in output:
        output = _CONTENT_HASH.sub("", output).replace(",}", "}")
    return "" if output == "{}" else output


def relative(text: str, workspace: str | None) -> str:
    """Paths as the project's own people write them."""
    if not workspace or len(workspace) < 2 or workspace not in text:
        return text
    return re.sub(rf"(?<![\w.~/\\]){re.escape(workspace)}[/\\]", "", text)


def file_label(file: "File", workspace: str | None) -> str:
    lines = f":{file.selection.start}-{file.selection.end}" if file.selection else ""
    return relative(file.path, workspace) + lines


def place_name(project: str | None, branch: str | None) -> str:
    """A project's name, and for a worktree also its branch."""
    return f"{project_name(project)} · {branch}" if branch else project_name(project)


def project_name(workspace: str | None) -> str:
    return re.split(r"[/\\]", workspace.rstrip("/\\"))[-1] or workspace if workspace else "No project"
