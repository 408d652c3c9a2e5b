"""Decodes a row `bubbleId:<chat>:<bubble>`: a prompt, a piece of prose, a thought or a tool call."""

from typing import Any

import msgspec

from bridge.base.model import Bubble, Role, ToolStatus, ToolUse
from bridge.cursor.decoding import (
    ANYTHING,
    decode,
    first_string,
    record,
    records,
    rich_text,
    salvage,
    string,
    to_epoch_seconds,
)
from bridge.cursor.excerpts import trim
from bridge.cursor.model_text import is_wake_up
from bridge.cursor.outcomes import read_output_text, shows_failure
from bridge.cursor.tools import StoredCall, classify_tool, decode_stored_call, tool_use

_YEAR_2001 = 1e9  # `clientStartTime` is sometimes the window's uptime


class _StoredBubble(msgspec.Struct, rename="camel", gc=False):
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


_BUBBLE_DECODER = msgspec.json.Decoder(_StoredBubble)


def decode_bubble(raw: bytes, bubble_id: str, listed_role: Role, keep: int | None = None) -> Bubble:
    """Decode a bubble's row.

    It never raises: what cannot be understood has `is_corrupted`. For `keep`, see `decode_stored_call`.
    """
    stored = decode(raw, _BUBBLE_DECODER)
    is_corrupted = stored is None
    if stored is None:
        stored = salvage(raw, _BUBBLE_DECODER) or _StoredBubble()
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
        thinking = _read_thinking(stored)
        tools = _read_tool_calls(stored, bubble_id, keep)
        if not text and not tools and len(stored.code_blocks) > 2:
            text = _format_code_blocks(stored.code_blocks)
    is_prose = role == "assistant" and stored.capability_type is None and not (thinking or stored.thinking)
    return Bubble(
        bubble_id,
        role,
        text,
        thinking,
        tools,
        to_epoch_seconds(stored.created_at) or _read_fallback_time(stored),
        string(record(stored.model_info).get("modelName")) or string(stored.model_type) or None,
        _read_error_text(stored.error_details) if stored.error_details else None,
        is_injected=bool(stored.is_simulated_msg or stored.is_display_only) or (role == "user" and is_wake_up(text)),
        is_corrupted=is_corrupted,
        is_blank=is_prose and not (text or tools or stored.error_details or is_corrupted),
    )


def _read_thinking(stored: _StoredBubble) -> str:
    thought = stored.thinking
    text = string(thought.get("text") if isinstance(thought, dict) else thought)
    if text or not stored.all_thinking_blocks:
        return text
    blocks = (first_string(block, ("thinking", "text", "content")) for block in records(stored.all_thinking_blocks))
    return "\n\n".join(filter(None, blocks))


def _read_tool_calls(stored: _StoredBubble, bubble_id: str, keep: int | None) -> tuple[ToolUse, ...]:
    call = stored.tool_former_data
    if isinstance(call, StoredCall) and (tool := decode_stored_call(call, bubble_id, keep)):
        return (tool,)
    if not stored.tool_results:
        return ()
    return tuple(
        _decode_tool_result(call, f"{bubble_id}/{n}", keep) for n, call in enumerate(records(stored.tool_results))
    )


def _decode_tool_result(call: dict[str, Any], fallback_id: str, keep: int | None) -> ToolUse:
    """Decode a member of `toolResults`, which only early versions filled."""
    name = first_string(call, ("toolName", "name", "tool")) or "unknown"
    params = record(call.get("params") or call.get("args") or call.get("input") or call.get("parameters"))
    has_failed = bool(call.get("error")) or call.get("status") == "error" or call.get("success") is False
    stored = call.get("error") or call.get("result") or call.get("output")
    kind, result = classify_tool(name), record(stored)
    has_failed = has_failed or shows_failure(kind, result)
    output = read_output_text(kind, stored, result)
    if output and keep is not None:
        output = trim(output, keep) if keep else None
    call_id = first_string(call, ("toolCallId", "id")) or fallback_id
    status: ToolStatus = "error" if has_failed else "completed"
    if call.get("status") == "cancelled":
        status = "cancelled"
    return tool_use(call_id, name, params, status, output)


def _format_code_blocks(code_blocks: msgspec.Raw) -> str:
    """Return a bubble's stored code blocks as Markdown."""
    return "\n\n".join(
        f"```{string(block.get('languageId'))}\n{code.rstrip()}\n```"
        for block in records(decode(code_blocks, ANYTHING))
        if (code := string(block.get("content")))
    )


def _read_fallback_time(stored: _StoredBubble) -> float | None:
    timing = record(stored.timing_info)
    times = map(to_epoch_seconds, (stored.timestamp, timing.get("clientRpcSendTime"), timing.get("clientStartTime")))
    return next((time for time in times if time and time > _YEAR_2001), None)


def _read_error_text(details: object) -> str:
    return first_string(record(details), ("message", "title", "detail")) or string(details) or "The request failed."
