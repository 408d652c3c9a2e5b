"""An agent's tool calls and requests, as the values that threads and history are made from."""

from dataclasses import replace
from typing import Any

import msgspec

from bridge.cursor.decoding import first_string, record, records, string
from bridge.cursor.excerpts import TEXT_LIMIT, shorten
from bridge.cursor.tools import tool_use
from bridge.model import Ask, Question, Todo, ToolStatus, ToolUse

Json = dict[str, Any]

# ACP's kinds, by the names that Cursor's transcripts use.
_NAMES = {"execute": "Shell", "read": "Read", "edit": "Edit", "delete": "Delete", "search": "Grep", "fetch": "WebFetch"}
_STATUSES: dict[str, ToolStatus] = {"completed": "completed", "failed": "error"}
_NO_FILE = "-- /dev/null"  # Cursor leaves a patch's two heading lines in a new file's diff


def decode_call(call_id: str, call: Json) -> tuple[ToolUse, ...]:
    """`call` is a `tool_call` with its updates laid over it. One that changes several files is one use for each."""
    title, given, output = string(call.get("title")), record(call.get("rawInput")), call.get("rawOutput")
    name = _NAMES.get(string(call.get("kind"))) or title or "Tool"
    status = _STATUSES.get(string(call.get("status")), "running")
    if status == "completed" and record(output).get("exitCode"):
        status = "error"
    params = {key: shorten(value) if isinstance(value, str) else value for key, value in given.items()}
    if name == "Shell":
        params["command"] = string(params.get("command")) or _unquoted(title)
    elif paths := [path for place in records(call.get("locations")) if (path := string(place.get("path")))]:
        params.setdefault("path", paths[0])
    text = shorten(_find_output(output, records(call.get("content")))) or None
    diffs = [_describe_edit(part) for part in records(call.get("content")) if part.get("type") == "diff"]
    uses = [tool_use(call_id, "Edit" if diffs else name, each, status, text) for each in diffs or [params]]
    return tuple(replace(use, subject=use.subject or (title if use.name != title else "")) for use in uses)


def _unquoted(title: str) -> str:
    return title[1:-1] if len(title) > 1 and title[0] == title[-1] == "`" else title


def _find_output(raw: object, content: list[Json]) -> str:
    streams = "".join(string(record(raw).get(stream)) for stream in ("stdout", "stderr"))
    told = "\n".join(filter(None, (string(record(part.get("content")).get("text")) for part in content)))
    return streams or first_string(record(raw), ("content", "error")) or told or string(raw)


def _describe_edit(diff: Json) -> Json:
    path, old, new = (string(diff.get(key)) for key in ("path", "oldText", "newText"))
    if old == _NO_FILE:
        old, new = "", new.partition("\n")[2] if new.startswith("++ ") else new
    if max(len(old), len(new)) > TEXT_LIMIT:
        return {"path": path}
    return {"path": path, "old_string": old, "new_string": new} if old else {"path": path, "contents": new}


def decode_approval(call: Json, options: list[Json]) -> Ask:
    """What is to be allowed: the command, or else all that the agent says of the call."""
    title, given = _unquoted(string(call.get("title"))), record(call.get("rawInput"))
    if call.get("kind") == "execute":
        text = string(given.get("command")) or title
    else:
        text = "\n".join(filter(None, [title, msgspec.json.encode(given).decode() if given else ""]))
    can_always = any(option.get("kind") == "allow_always" for option in options)
    return Ask("approval", text, is_open=True, is_held=True, can_always=can_always)


def decode_questions(params: Json) -> Ask:
    questions = tuple(
        Question(
            string(each.get("prompt")),
            tuple(first_string(option, ("label", "id")) for option in records(each.get("options"))),
            bool(each.get("allowMultiple")),
        )
        for each in records(params.get("questions"))
    )
    return Ask("question", string(params.get("title")), is_open=True, questions=questions, is_held=True)


def decode_plan(params: Json) -> Ask:
    text = first_string(params, ("plan", "overview", "name"))
    return Ask("plan", text, is_open=True, is_held=True)


def decode_todos(entries: list[Json]) -> tuple[Todo, ...]:
    """Of ACP's `plan`, or of Cursor's to-dos."""
    todos = []
    for entry in entries:
        status = string(entry.get("status")).lower().removeprefix("todo_status_")
        known = status if status in ("in_progress", "completed", "cancelled") else "pending"
        todos.append(msgspec.convert({"text": string(entry.get("content")), "status": known}, Todo))
    return tuple(todo for todo in todos if todo.text)
