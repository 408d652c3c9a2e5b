"""How a tool call ended, and what it gave back.

A call's own `status` says only that it is over. Whether it failed or was cut short is stored beside it, in a place
that depends on the tool and on Cursor's version.
"""

import re
from typing import Any, NamedTuple

import msgspec

from bridge.base.model import ToolKind, ToolStatus
from bridge.cursor.decoding import first_string, record, records, string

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
