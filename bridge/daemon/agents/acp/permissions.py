"""Works out what a `session/request_permission` asks for, so that the thread can show all of it."""

import json
import re
import textwrap
from dataclasses import replace
from pathlib import Path

from bridge.base.model import Ask, FileEdit, Option
from bridge.cursor.context.changes import hunks
from bridge.cursor.decoding import ANYTHING, as_text, decode, first_string, record, records, string
from bridge.cursor.excerpts import TEXT_LIMIT
from bridge.daemon.agents.acp.content import (
    Json,
    find_command,
    list_diffs,
    list_paths,
    list_texts,
    merge_update,
    name_mcp_tool,
    read_arguments,
)

MAX_FILE_BYTES = 2_000_000  # of a file that is compared
MAX_DETAIL_LENGTH = 200  # characters of a text that reads as a remark, and needs no code block
NO_DIFF = "The agent has not shown every change that it would make."
NOT_COMPARED = "It replaces all of {path}, which could not be compared."

_PATH_KEYS = ("file_path", "filePath", "filepath", "path")
_OLD_KEYS, _NEW_KEYS = ("old_string", "oldString"), ("new_string", "newString", "content", "contents")
_PATCH_KEYS = ("diff", "patch")
_REPEATING_KEYS = ("edits", "changes", "files", "patchText")  # which say again what a diff shows
_FENCED = re.compile(r"\s*```[\w-]*\n(.*?)\n?```\s*", re.DOTALL)


def complete_request(request: Json, call: Json) -> Json:
    """Fill what a request's `toolCall` leaves out from the running call that it is about.

    Agents reuse ids, so nothing is taken from a call that the request contradicts.
    """
    arguments, announced = read_arguments(request), read_arguments(call)
    compared = ["kind"]
    if call.get("kind") != "edit" or _names_file(string(request.get("title"))):  # "Edit file" fits any edit
        compared.append("title")
    if any(request.get(key) and call.get(key) != request[key] for key in compared):
        return request
    if any(announced.get(key, value) != value for key, value in arguments.items()):
        return request
    if list_paths(request) and list_paths(call) and set(list_paths(request)).isdisjoint(list_paths(call)):
        return request
    if arguments or request.get("content"):
        call = {key: value for key, value in call.items() if key not in ("content", "locations")}
        announced = announced if arguments.keys() & announced.keys() else {}
    return merge_update(call, request) | {"rawInput": announced | arguments}


def _names_file(title: str) -> bool:
    return bool(re.search(r"\w\.\w|[/\\`]|\s\.\w", title))


def is_side_request(request: Json, call: Json) -> bool:
    """Whether a request is for something that a call needs first, as when opencode asks to leave the workspace."""
    return request.get("kind") == "other" and call.get("kind") in ("edit", "execute")


def describe_permission(params: Json, call: Json, workspace: str) -> Ask:
    """Return an `Ask` that shows all of a request. `call` is the running call that it is about. It may read a file."""
    request = complete_request(record(params.get("toolCall")), call)
    options = tuple(
        Option(first_string(option, ("name", "optionId")), string(option.get("kind")))
        for option in records(params.get("options"))
    )
    if is_side_request(request, call):
        ask = _describe_call(call, workspace)
        own = _list_details(read_arguments(request))
        ask = replace(ask, details=(f"It first asks for access to {string(request.get('title'))}", *own, *ask.details))
    else:
        ask = _describe_call(request, workspace)
    return replace(ask, options=options)


def _describe_call(call: Json, workspace: str) -> Ask:
    arguments = {key: value for key, value in read_arguments(call).items() if key != "_toolName"}
    if call.get("kind") == "switch_mode" and (plan := string(arguments.get("plan")) or "\n\n".join(list_texts(call))):
        return Ask("plan", plan, is_open=True)
    if call.get("kind") == "execute" and not name_mcp_tool(call):
        edits, notes = _compare_files(list_diffs(call), workspace)
        ask = _describe_command(call, arguments, workspace)
        return replace(ask, edits=tuple(edits), details=(*ask.details, *notes))
    if call.get("kind") != "edit" and not list_diffs(call):
        return _describe_other(call, arguments)
    edits, notes = _list_edits(call, arguments, workspace)
    if edits:
        return _describe_edits(call, arguments, edits, notes)
    ask = _describe_other(call, arguments)
    if ask.text:
        return ask
    # With no file named either, nothing is left to show, and so nothing can be allowed.
    return replace(ask, title=ask.title if _names_file(ask.title) else "", details=(*ask.details, NO_DIFF))


def _describe_command(call: Json, arguments: Json, workspace: str) -> Ask:
    command, title = find_command(call), string(call.get("title"))
    remarks = [title if command not in title else "", string(arguments.get("description")), *list_texts(call)]
    others = {
        key: value
        for key, value in arguments.items()
        if key not in ("command", "description") and value != workspace  # the usual folder goes without saying
    }
    details = [remark for remark in dict.fromkeys(remarks) if remark and remark != command]
    return Ask("approval", command, is_open=True, details=(*details, *_list_details(others)))


def _describe_edits(call: Json, arguments: Json, edits: list[FileEdit], notes: list[str]) -> Ask:
    title = string(call.get("title"))
    says_more = len(title.split()) > 2 and not any(Path(edit.path).name in title for edit in edits)
    has_diff = any(edit.diff for edit in edits)
    shown_keys = (*_PATH_KEYS, *_OLD_KEYS, *_NEW_KEYS, *_PATCH_KEYS, *(_REPEATING_KEYS if has_diff else ()))
    rest = {key: value for key, value in arguments.items() if key not in shown_keys}
    flags = {key: value for key, value in rest.items() if isinstance(value, bool)}
    details = [*notes, *list_texts(call), *_list_details(flags)]
    text = _format_arguments({key: value for key, value in rest.items() if key not in flags})
    if not (text or notes or all(edit.diff for edit in edits)):
        details.append(NO_DIFF)
    return Ask("approval", text, True, title=title if says_more else "", edits=tuple(edits), details=tuple(details))


def _describe_other(call: Json, arguments: Json) -> Ask:
    title = name_mcp_tool(call) or string(call.get("title"))
    blocks, details = [_format_arguments(arguments)], []
    for text in list_texts(call):
        if fenced := _FENCED.fullmatch(text):
            text = fenced[1]
        if as_arguments := record(decode(text, ANYTHING)):
            blocks.append(_format_arguments(as_arguments))
        elif text in arguments.values():
            continue
        elif fenced or "\n" in text or len(text) > MAX_DETAIL_LENGTH:
            blocks.append(text)
        else:
            details.append(text)
    text = "\n".join(block for block in dict.fromkeys(blocks) if block)
    details += [path for path in list_paths(call) if path not in title and path not in text]
    return Ask("approval", text, is_open=True, title=title, details=tuple(details))


def _format_arguments(arguments: Json) -> str:
    """Write a line for each argument. A text of several lines is indented below its name, and not escaped."""
    lines = []
    for key, value in arguments.items():
        text = value if isinstance(value, str) and value else json.dumps(value, ensure_ascii=False, indent=2)
        lines.append(f"{key}:\n{textwrap.indent(text, '  ')}" if "\n" in text else f"{key}: {text}")
    return "\n".join(lines)


def _list_details(arguments: Json) -> list[str]:
    """Return a remark for each argument that is set."""
    return [_format_arguments({key: value}) for key, value in arguments.items() if value not in (None, False, "")]


def _list_edits(call: Json, arguments: Json, workspace: str) -> tuple[list[FileEdit], list[str]]:
    """Return each file's change, from the best source that the call has, and notes on any that is not exact."""
    diffs = list_diffs(call)
    paths = list(dict.fromkeys(filter(None, [first_string(arguments, _PATH_KEYS), *list_paths(call)])))
    if not diffs and paths:
        if patch := first_string(arguments, _PATCH_KEYS):
            return [_make_file_edit(paths[0], patch), *map(FileEdit, paths[1:])], []
        if not any(isinstance(arguments.get(key), str) for key in _NEW_KEYS):
            return list(map(FileEdit, paths)), []
        diffs = [(paths[0], first_string(arguments, _OLD_KEYS), first_string(arguments, _NEW_KEYS))]
    edits, notes = _compare_files(diffs, workspace)
    compared = {Path(workspace, edit.path) for edit in edits}
    return [*edits, *(FileEdit(path) for path in paths if Path(workspace, path) not in compared)], notes


def _compare_files(diffs: list[tuple[str, str, str]], workspace: str) -> tuple[list[FileEdit], list[str]]:
    edits, notes = [], []
    for path, old, new in diffs:
        # Claude gives no old text when it writes over a file, which would then pass for a new one.
        before = old or _read_comparable_text(Path(workspace, path))
        if before is None:
            notes.append(NOT_COMPARED.format(path=Path(path).name))
        edits.append(_diff_texts(path, before or "", new))
    return edits, notes


def _read_comparable_text(path: Path) -> str | None:
    """Return a file's text, nothing if there is no such file, or None if it cannot be compared."""
    try:
        if not path.exists():
            return ""
        if not path.is_file() or path.stat().st_size > MAX_FILE_BYTES:
            return None
        data = path.read_bytes()
    except (OSError, ValueError):
        return None
    return None if b"\0" in data else as_text(data)


def _diff_texts(path: str, old: str, new: str) -> FileEdit:
    if not (old.endswith("\n") or new.endswith("\n")):  # pieces of a file, whose last line need not end there
        old, new = old and f"{old}\n", new and f"{new}\n"
    # The numbers in a hunk's heading count from the start of the piece, and would mislead.
    lines = ["@@\n" if line.startswith("@@") else line for line in hunks(old, new)]
    return _make_file_edit(path, "".join(lines[1:]), has_headings=False)


def _make_file_edit(path: str, diff: str, has_headings: bool = True) -> FileEdit:
    signs = [line[:1] for line in diff.split("\n") if not (has_headings and line.startswith(("+++ ", "--- ")))]
    return FileEdit(path, signs.count("+"), signs.count("-"), diff)


def limit_ask(ask: Ask) -> Ask:
    """Leave the diffs and details out of a request that is past the size limit, and mark it as cut."""
    parts = [ask.title, *ask.details, *(edit.diff for edit in ask.edits), *(option.name for option in ask.options)]
    parts += [description for question in ask.questions for description in question.descriptions]
    if sum(map(len, parts)) <= TEXT_LIMIT:
        return ask
    return replace(
        ask,
        title=ask.title if len(ask.title) <= MAX_DETAIL_LENGTH else "",
        details=(),
        edits=tuple(replace(edit, diff="") for edit in ask.edits),
        questions=tuple(replace(question, descriptions=()) for question in ask.questions),
        is_cut=True,
    )
