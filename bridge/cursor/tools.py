"""Decodes a tool call: its kind, what it acted on, what it asks of the user, and how it ended.

A call's own `status` says only that it is over. Whether it failed or was cut short is stored beside it, in a place
that depends on the tool and on Cursor's version.
"""

import binascii
import json
import re
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from bridge.base.model import Ask, Question, ToolKind, ToolStatus, ToolUse
from bridge.cursor.decoding import (
    ANYTHING,
    array,
    as_text,
    decode,
    first_string,
    from_uri,
    read_proto_field,
    read_proto_fields,
    read_proto_flag,
    record,
    records,
    string,
)
from bridge.cursor.excerpts import is_cut, trim

_SEARCH_COUNTS = ("totalMatches", "totalFiles", "topFiles")
_COMMAND_FIELDS = ("exitCode", "exitCodeV2", "notInterrupted")
_ERROR_TEXTS = ("clientVisibleErrorMessage", "modelVisibleErrorMessage", "message")
_FAILING_EXIT_LINE = re.compile(r"\s*Exit code: -?0*[1-9]")


class CallEnding(NamedTuple):
    """A tool call's status and output."""

    status: ToolStatus
    text: str | None  # the error of a call that failed, and otherwise its result


class EditorCall(NamedTuple):
    """The parts of `toolFormerData` that bear on how it ended."""

    kind: ToolKind
    status: object
    stored: object  # the result, which is usually a string of JSON
    result: dict[str, Any]  # the same as an object
    extra: dict[str, Any]  # `additionalData`
    error: object
    decision: object

    @property
    def was_rejected(self) -> bool:
        """Whether the user refused the call."""
        return "rejected" in (self.extra.get("status"), self.decision) or bool(self.result.get("rejected"))


def read_editor_ending(call: EditorCall) -> CallEnding:
    """Work out the status and output of a call in the editor's database."""
    status, output = _read_call_status(call), read_output_text(call.kind, call.stored, call.result)
    if status == "error":
        return CallEnding(status, first_string(record(call.error), _ERROR_TEXTS) or string(call.error) or output)
    if status == "cancelled" and not _has_result(call):
        return CallEnding(status, None)
    if call.kind == "search" and not _has_result(call):  # Cursor 3 keeps only counts
        counts = {name: call.extra[name] for name in _SEARCH_COUNTS if name in call.extra}
        output = msgspec.json.encode(counts).decode() if counts else output
    return CallEnding(status, output)


def _read_call_status(call: EditorCall) -> ToolStatus:
    if call.was_rejected or call.status in ("cancelled", "canceled", "aborted"):
        return "cancelled"
    if call.status in ("loading", "running", "pending"):
        return "running"  # whatever `additionalData` says: it reads "cancelled" while a command runs
    if "error" in (call.status, call.extra.get("status")):
        return "error"
    if _was_cut_short(call):
        return "cancelled"
    if shows_failure(call.kind, call.result):
        return "error"
    if call.status == "completed" or call.stored:
        return "completed"
    return "error" if call.error else "running"


def _has_result(call: EditorCall) -> bool:
    return bool(call.result or call.stored) and call.stored != "{}"


def _was_cut_short(call: EditorCall) -> bool:
    is_marked = call.extra.get("status") == "cancelled"
    if call.kind != "shell":
        return is_marked and not _has_result(call)
    # A command that was stopped keeps what it had printed. One that ran to its end says so.
    is_marked |= string(call.result.get("endedReason")).endswith("_ABORTED")
    return is_marked and not call.result.get("notInterrupted")


def shows_failure(kind: ToolKind, result: dict[str, Any]) -> bool:
    """Return whether a result shows a failure, although its call may be stored as a success."""
    if kind == "shell":
        return bool(_exit_code(result)) or string(result.get("endedReason")).endswith("_FAILED")
    if kind == "mcp":
        answer = result.get("result")  # the server's own, which is worth decoding only if it has the flag
        is_flagged = isinstance(answer, dict) or "isError" in string(answer)
        return result.get("isError") is True or (is_flagged and record(answer).get("isError") is True)
    return kind == "edit" and result.get("applyFailed") is True


def _exit_code(result: dict[str, Any]) -> object:
    return result.get("exitCodeV2") or result.get("exitCode")


def read_output_text(kind: ToolKind, stored: object, result: dict[str, Any]) -> str | None:
    """Return what a command printed or a file held, and for any other tool the result as stored."""
    if stored is None or stored == "":
        return None
    text = next((text for key in ("output", "contents") if isinstance(text := result.get(key), str)), None)
    if text is None and kind == "shell" and not result.keys().isdisjoint(_COMMAND_FIELDS):
        text = string(result.get("stdout")) + string(result.get("stderr"))  # usually it has just printed nothing
    if text is not None:
        code = _exit_code(result)
        return f"{text.rstrip()}\n[exit code {code}]".lstrip("\n") if code else text
    return stored if isinstance(stored, str) else msgspec.json.encode(stored).decode()


def read_store_ending(kind: ToolKind, block: dict[str, Any], verdict: dict[str, Any]) -> CallEnding:
    """Work out the status and output of a `tool-result` block of the CLI.

    `verdict` is the `highLevelToolCallResult` of its message.
    """
    stored = block.get("result", block.get("output"))
    # Text is what the model was shown, and stays whole even if it is JSON, as a file that was read may be.
    result = record(stored) if kind == "shell" or not isinstance(stored, str) else {}
    shown = (string(part.get("text")) for part in records(block.get("experimental_content")))
    output = (
        first_string(result, ("value",)) or read_output_text(kind, stored, result) or "\n".join(filter(None, shown))
    )
    text = output or None
    case = record(verdict.get("output"))
    if "rejected" in case:
        return CallEnding("cancelled", text)
    has_failed = (
        any(part.get("isError") for part in (block, verdict, case))
        or bool(case.keys() & {"error", "failure"})
        or shows_failure(kind, result)
        or (kind == "shell" and bool(_FAILING_EXIT_LINE.match(text or "")))
    )
    return CallEnding("error" if has_failed else "completed", text)


# The database's names, then the transcripts'; compared without case, underscores or a version.
_TOOL_NAMES: dict[ToolKind, str] = {
    "shell": "run_terminal_cmd run_terminal_command Shell Bash",
    "read": "read_file read_lints Read",
    "edit": "edit_file search_replace write MultiEdit apply_patch edit_notebook reapply StrReplace Edit",
    "delete": "delete_file Delete",
    "search": "grep_search grep ripgrep_raw_search file_search glob_file_search list_dir codebase_search "
    "semantic_search_full rg Glob LS SemanticSearch",
    "web": "web_search web_fetch",
    "todo": "todo_write",
    "plan": "create_plan",
    "task": "task",
    "question": "ask_question",
}
_KIND_BY_NAME = {name.replace("_", "").lower(): kind for kind, names in _TOOL_NAMES.items() for name in names.split()}
# For a call that was saved without its name.
_NAME_BY_NUMBER = {
    3: "grep_search",
    5: "read_file",
    6: "list_dir",
    7: "edit_file",
    8: "file_search",
    9: "codebase_search",
    11: "delete_file",
    15: "run_terminal_cmd",
    18: "web_search",
    19: "mcp",
    30: "read_lints",
    35: "todo_write",
    38: "edit_file_v2",
    39: "list_dir_v2",
    40: "read_file_v2",
    41: "ripgrep_raw_search",
    42: "glob_file_search",
    43: "create_plan",
    48: "task_v2",
    49: "call_mcp_tool",
    51: "ask_question",
    57: "web_fetch",
}
FILE_PARAMETERS = (
    "relativeWorkspacePath",
    "targetFile",
    "target_file",
    "file_path",
    "filePath",
    "path",
    "target_notebook",
)
CWD_PARAMETERS = ("cwd", "workingDirectory", "working_directory", "workdir")
_QUERY_PARAMETERS = ("pattern", "globPattern", "glob_pattern", "query", "searchTerm", "search_term", "url")
_FOLDER_PARAMETERS = ("targetDirectory", "target_directory", "directoryPath", "relative_workspace_path")
_SUBJECT_PARAMETERS: dict[ToolKind, tuple[str, ...]] = {
    "shell": ("command",),
    "search": _QUERY_PARAMETERS + _FOLDER_PARAMETERS + FILE_PARAMETERS,
    "web": _QUERY_PARAMETERS,
    "plan": ("name", "overview"),
    "task": ("description", "prompt"),
    "question": ("title",),
    "other": ("command", *_QUERY_PARAMETERS, *FILE_PARAMETERS),
}
_PATCH_HEADINGS = ("*** Add File: ", "*** Update File: ", "*** Delete File: ")
_QUESTION_FIELD = 23  # of the protobuf in `toolCallBinary`
_SETTLED_STATUSES = ("rejected", "submitted", "success", "error", "accepted", "approved", "skipped")


class StoredCall(msgspec.Struct, rename="camel", gc=False):
    """A tool call as a bubble's `toolFormerData` stores it."""

    tool: Any = None
    tool_call_id: Any = None
    name: Any = None
    status: Any = None
    params: Any = None
    raw_args: Any = None
    error: Any = None
    user_decision: Any = None
    additional_data: Any = None
    result: msgspec.Raw = msgspec.Raw()
    tool_call_binary: msgspec.Raw = msgspec.Raw()


@lru_cache(maxsize=1024)
def classify_tool(name: str) -> ToolKind:
    """Return the kind of tool that has this name, in any of Cursor's spellings."""
    plain = name.lower().removesuffix("_v2").replace("_", "")
    return _KIND_BY_NAME.get(plain) or ("mcp" if plain.startswith(("mcp", "callmcp", "calldynamictool")) else "other")


def tool_use(call_id: str, name: str, params: dict[str, Any], status: ToolStatus, output: str | None) -> ToolUse:
    """Build a tool call from a source that records only its name, parameters, status and output."""
    name, params = _unwrap_dynamic_call(name, params)
    kind = classify_tool(name)
    files = _list_call_files(kind, params)
    result, error = (None, output) if status == "error" else (output, None)
    return ToolUse(
        call_id, name, kind, status, _describe_subject(name, kind, params, files), params, result, error, files
    )


def with_open_question(call: ToolUse) -> ToolUse:
    """Return a pending call with an open `Ask` if it is a question, and otherwise unchanged."""
    if call.kind != "question":
        return call
    questions = tuple(map(_read_question, records(call.params.get("questions"))))
    return replace(call, ask=Ask("question", string(call.params.get("title")), True, questions))


def clip_call(call: ToolUse, keep: int) -> ToolUse:
    """Cut a call's result, and its parameters unless it is a question, to about `keep` characters."""
    params = call.params if call.kind == "question" else _clip_value(call.params, [keep], 0)
    result, error = call.result and trim(call.result, keep), call.error and trim(call.error, keep)
    return replace(call, params=params, result=result, error=error)


def decode_stored_call(call: StoredCall, bubble_id: str, keep: int | None) -> ToolUse | None:
    """Decode a bubble's tool call, or return None if it has none.

    `keep` cuts the result and the parameters to about that many characters; with 0 they are not even read.
    """
    name = string(call.name) or (_NAME_BY_NUMBER.get(call.tool, "") if isinstance(call.tool, int) else "")
    if not (name or call.tool or call.tool_call_id):
        return None  # prose can carry an empty shell of a call
    name, params = _unwrap_dynamic_call(name or "unknown", record(call.params) or record(call.raw_args))
    kind = classify_tool(name)
    if kind == "question" and not params.get("questions"):
        params = params | _read_binary_question(call.tool_call_binary)
    files = _list_call_files(kind, params)
    subject = _describe_subject(name, kind, params, files)
    if not subject and call.params and call.raw_args:
        params = record(call.raw_args) | params
        files = _list_call_files(kind, params)
        subject = _describe_subject(name, kind, params, files)
    call_id = string(call.tool_call_id) or bubble_id
    if keep == 0:
        cwd = {key: params[key] for key in CWD_PARAMETERS if key in params}  # the subject's paths start there
        return ToolUse(call_id, name, kind, "completed", subject, cwd, files=files)

    stored = decode(call.result, ANYTHING)
    saved = EditorCall(
        kind, call.status, stored, record(stored), record(call.additional_data), call.error, call.user_decision
    )
    status, text = read_editor_ending(saved)
    output, error = (None, text) if status == "error" else (text, None)
    ask = _read_ask(saved, subject or (name if params or kind == "mcp" else ""), params, status)
    if keep is not None:
        if ask and any(is_cut(given) and not record(given) for given in map(string, (call.params, call.raw_args))):
            # The parameters were too big to stay JSON, and their ends are all that can be shown.
            ask = replace(ask, text=ask.text or string(call.params) or string(call.raw_args), is_cut=True)
        params = _clip_value(params, [keep], 0)
        output, error = output and trim(output, keep), error and trim(error, keep)
    return ToolUse(call_id, name, kind, status, subject, params, output, error, files, ask)


def _unwrap_dynamic_call(name: str, params: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Return the name and parameters of the tool that was really called.

    `CallDynamicTool` carries a call to an MCP server, or in the namespace "cursor" to one of Cursor's own tools.
    """
    if name == "CallDynamicTool" and params.get("namespace") == "cursor" and string(params.get("toolName")):
        return params["toolName"], record(params.get("arguments"))
    return name, params


def _read_binary_question(stored: msgspec.Raw) -> dict[str, Any]:
    """Read a question's parameters from `toolCallBinary`, which has them up to 40 seconds before `params` does."""
    try:
        call = binascii.a2b_base64(string(decode(stored, ANYTHING)))
    except ValueError:
        return {}

    def text(message: bytes, number: int) -> str:
        return as_text(read_proto_field(message, number))

    arguments = read_proto_field(read_proto_field(call, _QUESTION_FIELD), 1)
    questions = [
        {
            "id": text(question, 1),
            "prompt": text(question, 2),
            "options": [{"id": text(option, 1), "label": text(option, 2)} for option in read_proto_fields(question, 3)],
            "allowMultiple": read_proto_flag(question, 4),
        }
        for question in read_proto_fields(arguments, 2)
    ]
    return {"title": text(arguments, 1), "questions": questions} if questions else {}


def _clip_value(value: Any, budget: list[int], depth: int) -> Any:
    """Cut a call's parameters to about `budget[0]` characters. They are never posted, so any cut will do."""
    if isinstance(value, str):
        value = value[: max(budget[0], 200)]
        budget[0] -= len(value)
    elif isinstance(value, dict | list):
        budget[0] -= 8 * len(value)
        if depth > 8 or (depth and budget[0] < 0):
            return type(value)()
        if isinstance(value, list):
            return [_clip_value(item, budget, depth + 1) for item in value]
        return {key: _clip_value(item, budget, depth + 1) for key, item in value.items()}
    return value


def _list_call_files(kind: ToolKind, params: dict[str, Any]) -> tuple[str, ...]:
    """Return the paths that a call reads, edits or deletes."""
    if kind not in ("read", "edit", "delete"):
        return ()
    paths = [first_string(params, FILE_PARAMETERS), *map(string, array(params.get("paths")))]
    if not any(paths):
        lines = first_string(params, ("patch", "input")).splitlines()
        paths = [line.partition(": ")[2].strip() for line in lines if line.startswith(_PATCH_HEADINGS)]
    return tuple((from_uri(path) or path) if path.startswith("file://") else path for path in paths if path)


def _describe_subject(name: str, kind: ToolKind, params: dict[str, Any], files: tuple[str, ...]) -> str:
    """Return what a call acts on: its command, files, query or MCP tool."""
    if kind == "mcp":
        call = _unwrap_mcp_call(params)
        server = first_string(call, ("serverName", "server", "namespace", "providerIdentifier"))
        tool = first_string(call, ("toolName", "name"))
        return f"{server}: {tool}" if server and tool else tool or name.removeprefix("mcp-").removeprefix("mcp_")
    return ", ".join(files) or first_string(params, _SUBJECT_PARAMETERS.get(kind, ()))


def _unwrap_mcp_call(params: dict[str, Any]) -> dict[str, Any]:
    calls = records(params.get("tools"))
    if calls:
        return calls[0]
    # Without an envelope, the parameters are the tool's own arguments.
    return params if params.keys() & {"toolName", "serverName", "server", "args", "arguments"} else {"args": params}


def _read_ask(call: EditorCall, subject: str, params: dict[str, Any], status: ToolStatus) -> Ask | None:
    """Return the question, plan or approval that a call puts to the user, if any."""
    kind, extra, was_rejected = call.kind, call.extra, call.was_rejected
    review = record(extra.get("reviewData"))
    is_settled = status in ("cancelled", "error") or extra.get("status") in _SETTLED_STATUSES or bool(call.decision)
    if kind == "question":
        questions = tuple(map(_read_question, records(params.get("questions"))))
        is_waiting = extra.get("status") == "pending" or status == "running"
        is_open = is_waiting and not is_settled and not call.result.get("answers")
        return Ask("question", string(params.get("title")), is_open, questions, was_rejected)
    if kind == "plan":
        # Writing the plan completes the call; only a decision on it closes the ask.
        is_decided = bool(call.decision) or review.get("status") == "Done" or extra.get("status") == "submitted"
        is_open = status in ("running", "completed") and not is_decided
        return Ask("plan", first_string(params, ("plan", "overview")), is_open, (), was_rejected)
    if review.get("status") not in ("Requested", "Done") or review.get("approvalType") in ("allowlist", "full_auto"):
        return None
    if kind == "mcp":
        given = _unwrap_mcp_call(params)
        arguments = given.get("parameters") or given.get("arguments") or given.get("args")
        if arguments:
            subject += "\n" + json.dumps(record(arguments) or arguments, indent=2, ensure_ascii=False)
    is_open = review["status"] == "Requested" and status == "running" and not is_settled
    return Ask("approval", subject, is_open, (), was_rejected)


def _read_question(question: dict[str, Any]) -> Question:
    labels = (
        string(option) or first_string(record(option), ("label", "id")) for option in array(question.get("options"))
    )
    allow_multiple = bool(question.get("allowMultiple") or question.get("allow_multiple"))
    return Question(string(question.get("prompt")), tuple(filter(None, labels)), allow_multiple)
