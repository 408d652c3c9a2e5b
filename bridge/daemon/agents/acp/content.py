"""Decodes an agent's tool calls and to-dos into `ToolUse` and `Todo` values."""

import shlex
from dataclasses import replace

import msgspec

from bridge.base.model import Todo, ToolStatus, ToolUse
from bridge.cursor.decoding import first_string, record, records, string
from bridge.cursor.excerpts import TEXT_LIMIT, shorten
from bridge.cursor.tools import tool_use
from bridge.daemon.agents.acp.makes import AgentMake, Json, has_failing_exit_code, name_mcp_tool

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
    if call["status"] == "failed" or has_failing_exit_code(call):
        return "error"
    if call.get("kind") in ("edit", "delete") and any(
        record(call.get("rawOutput")).get(key) for key in _FAILED_EDIT_KEYS
    ):
        return "error"
    # Cursor's calls never fail. An edit that a hook has blocked ends with nothing to show.
    if call.get("kind") == "edit" and make.may_be_cursor and not (call.get("content") or call.get("rawOutput")):
        return "cancelled"
    return "completed"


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
