"""One row `bubbleId:<chat>:<bubble>`: a prompt, a piece of prose, a thought or a tool call."""

from typing import Any

import msgspec

from bridge.cursor.decoding import ANYTHING, decode, first_string, record, records, rich_text, salvage, seconds, string
from bridge.cursor.excerpts import trim
from bridge.cursor.model_text import is_wake_up
from bridge.cursor.outcomes import output_text, tells_of_failure
from bridge.cursor.tools import StoredCall, kind_of, stored_tool_use, tool_use
from bridge.model import Bubble, Role, ToolUse

_YEAR_2001 = 1e9  # `clientStartTime` is sometimes the window's uptime


class _Stored(msgspec.Struct, rename="camel", gc=False):
    type: Any = None
    capability_type: Any = None
    text: Any = None
    raw_text: Any = None
    rich_text: Any = None
    thinking: Any = None
    all_thinking_blocks: Any = None
    created_at: Any = None
    timestamp: Any = None
    timing_info: Any = None
    model_info: Any = None
    model_type: Any = None
    error_details: Any = None
    is_simulated_msg: Any = None
    is_display_only: Any = None
    tool_results: Any = None
    code_blocks: msgspec.Raw = msgspec.Raw()
    tool_former_data: StoredCall | list[Any] | str | float | bool | None = None


_BUBBLE = msgspec.json.Decoder(_Stored)


def decode_bubble(raw: bytes, bubble_id: str, listed_role: Role, keep: int | None = None) -> Bubble:
    """Never raises: what cannot be understood has `is_corrupted`. For `keep`, see `stored_tool_use`."""
    stored = decode(raw, _BUBBLE)
    is_corrupted = stored is None
    if stored is None:
        stored = salvage(raw, _BUBBLE) or _Stored()
    role = listed_role
    if stored.type in (1, "user"):
        role = "user"
    elif stored.type in (2, "ai", "assistant"):
        role = "assistant"
    elif stored.type is not None:
        is_corrupted = True
    if stored.text is not None and not isinstance(stored.text, str):
        is_corrupted = True

    text = string(stored.text) or string(stored.raw_text)
    thinking = ""
    tools: tuple[ToolUse, ...] = ()
    if role == "user":
        text = text or rich_text(stored.rich_text)
    else:
        thinking = _thinking(stored)
        tools = _tools(stored, bubble_id, keep)
        if not text and not tools and len(stored.code_blocks) > 2:
            text = _fenced(stored.code_blocks)
    is_prose = role == "assistant" and stored.capability_type is None and not (thinking or stored.thinking)
    return Bubble(
        bubble_id,
        role,
        text,
        thinking,
        tools,
        seconds(stored.created_at) or _fallback_time(stored),
        string(record(stored.model_info).get("modelName")) or string(stored.model_type) or None,
        _error(stored.error_details) if stored.error_details else None,
        is_injected=bool(stored.is_simulated_msg or stored.is_display_only) or (role == "user" and is_wake_up(text)),
        is_corrupted=is_corrupted,
        is_blank=is_prose and not (text or tools or stored.error_details or is_corrupted),
    )


def _thinking(stored: _Stored) -> str:
    thought = stored.thinking
    text = string(thought.get("text") if isinstance(thought, dict) else thought)
    if text or not stored.all_thinking_blocks:
        return text
    blocks = (first_string(block, ("thinking", "text", "content")) for block in records(stored.all_thinking_blocks))
    return "\n\n".join(filter(None, blocks))


def _tools(stored: _Stored, bubble_id: str, keep: int | None) -> tuple[ToolUse, ...]:
    call = stored.tool_former_data
    if isinstance(call, StoredCall) and (tool := stored_tool_use(call, bubble_id, keep)):
        return (tool,)
    if not stored.tool_results:
        return ()
    return tuple(_listed_tool(call, f"{bubble_id}/{n}", keep) for n, call in enumerate(records(stored.tool_results)))


def _listed_tool(call: dict[str, Any], fallback_id: str, keep: int | None) -> ToolUse:
    """A member of `toolResults`, which only early versions filled."""
    name = first_string(call, ("toolName", "name", "tool")) or "unknown"
    params = record(call.get("params") or call.get("args") or call.get("input") or call.get("parameters"))
    has_failed = bool(call.get("error")) or call.get("status") == "error" or call.get("success") is False
    stored = call.get("error") or call.get("result") or call.get("output")
    kind, result = kind_of(name), record(stored)
    has_failed = has_failed or tells_of_failure(kind, result)
    output = output_text(kind, stored, result)
    if output and keep is not None:
        output = trim(output, keep) if keep else None
    call_id = first_string(call, ("toolCallId", "id")) or fallback_id
    if call.get("status") == "cancelled":
        return tool_use(call_id, name, params, "cancelled", output)
    return tool_use(call_id, name, params, "error" if has_failed else "completed", output)


def _fenced(code_blocks: msgspec.Raw) -> str:
    return "\n\n".join(
        f"```{string(block.get('languageId'))}\n{code.rstrip()}\n```"
        for block in records(decode(code_blocks, ANYTHING))
        if (code := string(block.get("content")))
    )


def _fallback_time(stored: _Stored) -> float | None:
    timing = record(stored.timing_info)
    times = map(seconds, (stored.timestamp, timing.get("clientRpcSendTime"), timing.get("clientStartTime")))
    return next((time for time in times if time and time > _YEAR_2001), None)


def _error(details: object) -> str:
    return first_string(record(details), ("message", "title", "detail")) or string(details) or "The request failed."
