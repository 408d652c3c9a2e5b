"""Reads what an agent sends, in the dialect of each make of agent: tool calls, to-dos and pictures."""

import base64
import contextlib
import hashlib
import mimetypes
import re
import shlex
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import msgspec

from bridge.base import paths
from bridge.base.model import Todo, ToolStatus, ToolUse
from bridge.cursor.decoding import first_string, record, records, string
from bridge.cursor.excerpts import TEXT_LIMIT, shorten
from bridge.cursor.tools import tool_use
from bridge.daemon.mirror.posts import shown
from bridge.daemon.wording import ATTACHED
from bridge.errors import BridgeError

Json = dict[str, Any]

CURSOR_SIGN_IN = "Run `agent login` on that machine."
OTHER_SIGN_IN = "Sign in with its own program on that machine."
# By a word in the name that an agent gives itself. The rest of that name has changed between releases.
SIGN_IN_BY_MAKE = {
    "claude": "Run `claude /login` on that machine.",
    "codex": "Run `codex login` on that machine.",
    "opencode": "Run `opencode auth login` on that machine.",
    "qwen": "Run `qwen` on that machine, and use its `/auth`.",
    "gemini": "Run `gemini` on that machine, and use its `/auth`.",
    "copilot": "Run `copilot login` on that machine.",
}

# Cursor reports a failure in a chunk of its own, and then ends the turn as if all were well.
_CURSOR_FAILURE = re.compile(
    r"""
      \n\n(?:Error:\ \S|[^\n]*(?<![\w.])(?:(?:Non)?Retriable|ActionRequired|Connect)Error:\ ).*
    | \s*(?:
        Error:\ \[\w+\].*
      | (?:Error:\ )?(?:(?:Non)?Retriable|ActionRequired|Connect)Error:\ .*
      | (?:Upgrade\ your\ plan|Add\ a\ payment\ method|Please\ sign\ in|Check\ your\ settings)\ to\ continue\b.*
      | Request\ blocked\b.*
      | Something\ went\ wrong\ communicating\ with\ the\ server\b.*
    )
    """,
    re.DOTALL | re.VERBOSE,
)
# Where a call carries its command's exit code: Cursor and qwen, opencode, Codex, and the terminal extension.
_EXIT_CODE_PATHS = (
    ("rawOutput", "exitCode"),
    ("rawOutput", "metadata", "exit"),
    ("rawOutput", "exit_code"),
    ("_meta", "terminal_exit", "exit_code"),
)

# ACP's kinds, by the names that Cursor's transcripts use.
_TOOL_NAMES = {
    "execute": "Shell",
    "read": "Read",
    "edit": "Edit",
    "delete": "Delete",
    "search": "Grep",
    "fetch": "WebFetch",
}
_NO_FILE = "-- /dev/null"  # Cursor leaves a patch's two heading lines in a new file's diff
_FAILED_EDIT_KEYS = ("error", "rejected", "permissionDenied")  # keys of the output of an edit that was not made

MAX_IMAGE_BYTES = 10 * 2**20  # a larger one is passed by its path alone
IMAGE_RETENTION_SECONDS = 7 * 24 * 3600  # a picture that an agent has sent
IMAGE_NOT_SAVED = "The agent sent a picture that cannot be shown ({cause})."
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_ATTACHED = re.compile(rf"^{re.escape(ATTACHED)}(.+)$", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class AgentMake:
    """Which agent program this is (Cursor's, Claude, qwen or another), as far as its answer to `initialize` shows."""

    name: str = ""  # in lower case. Cursor's agent gives none.
    is_cursor: bool = False
    sign_in: str = OTHER_SIGN_IN

    @classmethod
    def from_initialize(cls, hello: Json) -> Self:
        """Read the make from the result of `initialize`."""
        name, methods = string(record(hello.get("agentInfo")).get("name")).lower(), records(hello.get("authMethods"))
        if "cursor" in name or any(method.get("id") == "cursor_login" for method in methods):
            return cls(name, is_cursor=True, sign_in=CURSOR_SIGN_IN)
        if sign_in := SIGN_IN_BY_MAKE.get(cls(name).identity):
            return cls(name, sign_in=sign_in)
        descriptions = (first_string(method, ("description", "name")) for method in methods)
        ways = [shown(description, 150) for description in descriptions if description]
        if not ways:
            return cls(name)
        return cls(name, sign_in=f"{OTHER_SIGN_IN} It offers: {'; '.join(ways[:3])}.")

    @property
    def identity(self) -> str:
        """What tells this make from others, in all its releases. It is empty for an agent that gives no name."""
        if self.is_cursor:
            return "cursor"
        return next((word for word in SIGN_IN_BY_MAKE if word in self.name), self.name)

    @property
    def may_be_cursor(self) -> bool:
        """Whether to allow for Cursor's quirks: true for Cursor, and for any agent that gives no name."""
        return self.is_cursor or not self.name

    @property
    def marks_end_of_own_turn(self) -> bool:
        """Whether it signals the end of work that no prompt began. With other makes, only silence shows that."""
        return "claude-agent-acp" in self.name or self.name == "qwen-code"

    @property
    def can_move_session(self) -> bool:
        """Whether it loads a session in another folder than it began in. opencode loads one, and then always fails."""
        return "claude-agent-acp" in self.name

    def is_failure_text(self, chunk: str) -> bool:
        """Whether a turn has failed if this chunk of prose is its last."""
        return self.may_be_cursor and bool(_CURSOR_FAILURE.fullmatch(chunk))


def ends_own_turn(method: str, params: Json) -> bool:
    """Whether a message is Claude's or qwen's sign that it has stopped working."""
    update = record(params.get("update"))
    is_claudes = update.get("sessionUpdate") == "usage_update" and "_claude/origin" in record(update.get("_meta"))
    return is_claudes or method == "_qwencode/end_turn"


# Tool calls and to-dos


def merge_update(call: Json, update: Json) -> Json:
    """Return a call with an update's fields applied. An empty field changes nothing."""
    return call | {key: value for key, value in update.items() if value}


def has_call_ended(call: Json) -> bool:
    """Whether the agent has said that a call has ended."""
    return call.get("status") in ("completed", "failed")


def is_todo_update(call: Json) -> bool:
    """Whether a call only writes the agent's to-do list."""
    arguments = read_arguments(call)
    has_todos = isinstance(arguments.get("todos"), list) and not name_mcp_tool(call)
    return has_todos or arguments.get("_toolName") == "updateTodos"


def is_watch(call: Json) -> bool:
    """Whether this is the call with which Cursor keeps a prompt open while a background shell runs."""
    return string(call.get("title")).startswith("Watching: ")


def starts_background_command(call: Json) -> bool:
    """Whether a call of Claude's or qwen's leaves a command running, whose end will wake the agent."""
    arguments = record(call.get("rawInput"))
    return bool(arguments.get("run_in_background") or arguments.get("is_background"))


def name_mcp_tool(call: Json) -> str:
    """Return `server: tool` for a call that Claude or qwen marks as one to an MCP server, or else nothing."""
    meta = record(call.get("_meta"))
    for name in (meta.get("toolName"), record(meta.get("claudeCode")).get("toolName"), call.get("name")):
        if string(name).startswith("mcp__"):
            return string(name).removeprefix("mcp__").replace("__", ": ", 1)
    return ""


def decode_call(call_id: str, call: Json, make: AgentMake) -> tuple[ToolUse, ...]:
    """Decode a `tool_call`, with its updates merged, into a `ToolUse` for each file that it edits, or else one."""
    title, status = string(call.get("title")), _find_call_status(call, make)
    mcp_tool = name_mcp_tool(call)
    name = _TOOL_NAMES.get(string(call.get("kind"))) or title or "Tool"
    if mcp_tool:
        name, title = "MCP", ""
    elif is_todo_update(call):
        name, title = "TodoWrite", ""
    arguments = read_arguments(call)
    params = {key: shorten(value) if isinstance(value, str) else value for key, value in arguments.items()}
    if name == "Shell":
        params["command"] = shorten(find_command(call))
    elif paths := list_paths(call):
        params.setdefault("path", paths[0])
    output = shorten(_find_call_output(call)) or None
    edits = [_make_edit_params(*diff) for diff in list_diffs(call)]
    if edits:
        name = "Edit"
    uses = []
    for use_params in edits or [params]:
        use = tool_use(call_id, name, use_params, status, output)
        fallback = "" if title == use.name else title
        uses.append(replace(use, subject=mcp_tool or use.subject or fallback))
    return tuple(uses)


def read_arguments(call: Json) -> Json:
    """Return a call's `rawInput` as an object, whatever it is."""
    given = call.get("rawInput")
    if isinstance(given, dict) or not given:
        return record(given)
    key = "command" if call.get("kind") == "execute" else "input"
    return record(given) or {key: given}


def find_command(call: Json) -> str:
    """Return the command of a call that runs one. Cursor's requests have it only in the title, in backticks."""
    command, title = read_arguments(call).get("command"), string(call.get("title"))
    if isinstance(command, list):
        return shlex.join(map(str, command))
    is_quoted = len(title) > 1 and title[0] == title[-1] == "`"
    return string(command) or (title[1:-1] if is_quoted else title)


def list_paths(call: Json) -> list[str]:
    """Return the paths that a call says it acts on."""
    return [path for place in records(call.get("locations")) if (path := string(place.get("path")))]


def list_texts(call: Json) -> list[str]:
    """Return the blocks of text in a call's content."""
    texts = (string(record(part.get("content")).get("text")) for part in records(call.get("content")))
    return [text for text in texts if text.strip()]


def list_diffs(call: Json) -> list[tuple[str, str, str]]:
    """Return the path, the old text and the new text of each diff in a call's content."""
    diffs = []
    for part in records(call.get("content")):
        if part.get("type") == "diff":
            path, old, new = (string(part.get(key)) for key in ("path", "oldText", "newText"))
            if old == _NO_FILE:
                old = ""
                if new.startswith("++ "):
                    new = new.partition("\n")[2]
            diffs.append((path, old, new))
    return diffs


def _find_call_status(call: Json, make: AgentMake) -> ToolStatus:
    if not has_call_ended(call):
        return "running"
    if call["status"] == "failed" or _has_failing_exit_code(call):
        return "error"
    output = record(call.get("rawOutput"))
    if call.get("kind") in ("edit", "delete") and any(map(output.get, _FAILED_EDIT_KEYS)):
        return "error"
    # Cursor's calls never fail. An edit that a hook has blocked ends with nothing to show.
    if call.get("kind") == "edit" and make.may_be_cursor and not (call.get("content") or call.get("rawOutput")):
        return "cancelled"
    return "completed"


def _has_failing_exit_code(call: Json) -> bool:
    """Whether a call's command has exited with another code than 0."""
    if record(record(call.get("rawOutput")).get("metadata")).get("exit", 0) is None:  # opencode has killed it
        return True
    for *parents, key in _EXIT_CODE_PATHS:
        holder = call
        for parent in parents:
            holder = record(holder.get(parent))
        if holder.get(key) not in (None, 0, "0"):
            return True
    return False


def _find_call_output(call: Json) -> str:
    raw = call.get("rawOutput")
    streams = "".join(string(record(raw).get(stream)) for stream in ("stdout", "stderr"))
    if output := streams or string(raw) or first_string(record(raw), ("content", "error")):
        return output
    # Until a call has begun, its content only describes it.
    return "\n".join(list_texts(call)) if call.get("status") not in (None, "pending") else ""


def _make_edit_params(path: str, old: str, new: str) -> Json:
    if max(len(old), len(new)) > TEXT_LIMIT:
        return {"path": path}
    return {"path": path, "old_string": old, "new_string": new} if old else {"path": path, "contents": new}


def decode_todos(entries: list[Json]) -> tuple[Todo, ...]:
    """Read the entries of ACP's `plan`, or an agent's own to-dos."""
    todos = []
    for entry in entries:
        status = string(entry.get("status")).lower().removeprefix("todo_status_")
        known = status if status in ("in_progress", "completed", "cancelled") else "pending"
        todos.append(msgspec.convert({"text": string(entry.get("content")), "status": known}, Todo))
    return tuple(todo for todo in todos if todo.text)


# Pictures


def list_images(text: str, attachments: Path) -> list[Json]:
    """Return an image block for each picture attached to a reply. A path that the text merely names is never read."""
    blocks = []
    for path in map(Path, dict.fromkeys(_ATTACHED.findall(text))):
        kind = mimetypes.guess_type(path.name)[0]
        is_attached_image = path.parent == attachments and kind in _IMAGE_TYPES and path.is_file()
        if is_attached_image and path.stat().st_size <= MAX_IMAGE_BYTES:
            blocks.append({"type": "image", "data": base64.b64encode(path.read_bytes()).decode(), "mimeType": kind})
    return blocks


def save_image(block: Json, workspace: str) -> Path:
    """Save an image block where the chat's thread may upload it from, and delete that project's old ones."""
    kind = string(block.get("mimeType"))
    if kind not in _IMAGE_TYPES:
        raise BridgeError(IMAGE_NOT_SAVED.format(cause="it is not PNG, JPEG, GIF or WebP"))
    try:
        data = base64.b64decode(string(block.get("data")))
        folder = paths.private_dir(paths.pictures_dir(workspace))
        for old in folder.iterdir():
            with contextlib.suppress(OSError):
                if time.time() - old.stat().st_mtime > IMAGE_RETENTION_SECONDS:
                    old.unlink()
        path = folder / f"picture-{hashlib.sha256(data).hexdigest()[:12]}.{kind.removeprefix('image/')}"
        with paths.atomic_file(path) as file:
            file.write(data)
    except (ValueError, OSError) as error:
        raise BridgeError(IMAGE_NOT_SAVED.format(cause=getattr(error, "strerror", None) or "it is damaged")) from None
    return path
