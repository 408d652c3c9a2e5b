"""Decodes a bubble (a prompt, prose, a thought or a tool call), and strips the wrappers that nobody typed."""

import re
from datetime import datetime, timedelta, timezone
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
from bridge.cursor.tools import StoredCall, classify_tool, decode_stored_call, read_output_text, shows_failure, tool_use

# What the user attached or picked. With one of these, a message is a prompt even if it has no words.
_ATTACHMENTS = ("image_files", "attached_files", "uploaded_documents", "cursor_commands", "manually_attached_skills")
_INJECTED = (
    *_ATTACHMENTS,
    *("timestamp", "user_info", "rules", "agent_skills", "agent_transcripts", "git_status", "project_layout"),
    *("system_reminder", "open_and_recently_viewed_files", "additional_data", "system_notification"),
    *("dynamic_tools", "external_links", "mcp_meta_tools", "available_subagent_types", "available_subagent_models"),
)
WRAPPERS = ("user_query", *_INJECTED)
# How the prompts begin that Cursor writes itself. A transcript can have one with no other mark.
_CURSOR_PROMPT_STARTS = (
    "Briefly inform the user about the task result and perform any follow-up actions",
    "The above subagent result is already visible to the user.",
    "The beginning of the above subagent result is already visible to the user.",
    "Perform any necessary follow-up actions in response to the subagent",
    "Your conversation was summarized due to context constraints",
)
_OPENING_TAG = re.compile(r"\s*(?:<(\w+)[\s>]|\[Image\])")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_TIMESTAMP_TAG = (  # compiled at its first use, since `list` imports this file and seldom needs it
    r"<timestamp>(?:\w+, )?(\w{3})\w* (\d{1,2}), (\d{4}),?(?: at)? (\d{1,2}):(\d\d)(?::(\d\d))?\s*([AP]M)?"
    r"\s*\((?:UTC|GMT)(?:([-+−])(\d{1,2})(?::?(\d\d))?)?\)"
)


def extract_typed_prompt(blocks: list[dict[str, Any]]) -> str | None:
    """Return what the user typed in a message, without Cursor's wrappers, or None if the user did not send it.

    It is empty for a prompt that is only a picture or a file.
    """
    text = join_block_texts(blocks)
    tags, rest = _split_wrappers(text)
    if "system_notification" in tags or rest.startswith(_CURSOR_PROMPT_STARTS):
        return None
    _, opened, query = rest.partition("<user_query>")
    if opened:
        query, closed, after = query.rpartition("</user_query>")
        typed = (query if closed else after).strip()
    elif text.lstrip().startswith("<user_info>"):
        return None
    else:
        typed = _remove_known_wrappers(text) if rest else ""
    if typed.startswith(_CURSOR_PROMPT_STARTS):
        return None
    has_attachment = not tags.isdisjoint(_ATTACHMENTS) or any(each.get("type") in ("image", "file") for each in blocks)
    return typed if typed or has_attachment else None


def is_wake_up(text: str) -> bool:
    """Return whether a prompt in the editor's database is Cursor's own notice that a task or a subagent has ended."""
    if not text.startswith(("<system_notification>", "<timestamp>", "<user_query>", *_CURSOR_PROMPT_STARTS)):
        return False
    tags, rest = _split_wrappers(text)
    is_notice = "system_notification" in tags and rest.startswith("<user_query>")
    return is_notice or rest.removeprefix("<user_query>").lstrip().startswith(_CURSOR_PROMPT_STARTS)


def _split_wrappers(text: str) -> tuple[set[str], str]:
    """Return the wrappers that a message opens with, and the rest.

    What they hold, such as a file, can quote any tag. Cursor keeps adding catalogues, all named like `mcp_meta_tools`,
    so any such name counts.
    """
    tags, at = set(), 0
    while opened := _OPENING_TAG.match(text, at):
        tag = opened[1]
        if tag is None:  # a picture's mark, which does not close
            tags.add("image_files")
            at = opened.end()
            continue
        is_wrapper = tag in _INJECTED or ("_" in tag and tag != "user_query")
        if not is_wrapper or (end := text.find(f"</{tag}>", opened.end())) < 0:
            break
        tags.add(tag)
        at = end + len(f"</{tag}>")
    return tags, text[at:].lstrip()


def _remove_known_wrappers(text: str) -> str:
    """Return a prompt that has no `<user_query>` without Cursor's wrappers. Any other tag in it may be the user's."""
    for tag in _INJECTED:
        kept, at = [], 0
        while (opened := text.find(f"<{tag}", at)) >= 0 and (end := text.find(f"</{tag}>", opened)) >= 0:
            kept.append(text[at:opened])
            at = end + len(f"</{tag}>")
        text = "".join([*kept, text[at:]])
    return text.strip()


def strip_redaction_marks(text: str) -> str:
    """Remove the `[REDACTED]` marks that Cursor writes into transcripts."""
    return text.replace("[REDACTED]", "").strip()


def split_answer(blocks: list[dict[str, Any]]) -> tuple[str, str]:
    """Return the prose and the thinking of an agent's message.

    Some models put their thinking at the start of the text.
    """
    texts, thoughts = [], []
    for block in blocks:
        if block.get("type") in ("thinking", "reasoning"):
            thoughts.append(first_string(block, ("thinking", "text")))
        elif block.get("type") == "text":
            text = string(block.get("text"))
            if text.lstrip().startswith("<think>"):
                thought, _, text = text.lstrip().removeprefix("<think>").partition("</think>")
                thoughts.append(thought.strip())
                text = text.lstrip("\n")
            texts.append(text)
    return "\n\n".join(texts), "\n\n".join(thoughts).strip()


def list_content_blocks(message: dict[str, Any]) -> list[dict[str, Any]]:
    """Return a message's content as a list of blocks."""
    content = message.get("content")
    return [{"type": "text", "text": content}] if isinstance(content, str) else records(content)


def join_block_texts(blocks: list[dict[str, Any]]) -> str:
    """Join the text of the text blocks."""
    return "\n\n".join(string(block.get("text")) for block in blocks if block.get("type") == "text")


def parse_sent_time(text: str) -> datetime | None:
    """Parse a prompt's `<timestamp>` tag.

    It is read by hand, because `strptime` follows the locale and the tag is always English.
    """
    found = re.search(_TIMESTAMP_TAG, text.partition("<user_query>")[0])
    if not found:
        return None
    month, day, year, hour, minute, second, half, sign, zone_hours, zone_minutes = found.groups()
    offset = timedelta(hours=int(zone_hours or 0), minutes=int(zone_minutes or 0))
    hours = int(hour) % 12 + 12 * (half == "PM") if half else int(hour)
    try:
        zone = timezone(offset if sign == "+" else -offset)
        date = (int(year), _MONTHS.index(month.lower()) + 1, int(day))
        moment = datetime(*date, hours, int(minute), int(second or 0), tzinfo=zone)
    except ValueError:
        return None
    return moment if 1970 < moment.year < 3000 else None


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
