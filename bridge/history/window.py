"""How full the context window is at each message: Cursor's reading where there is one, and an estimate between."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, pairwise

import msgspec

from bridge.cursor.context.types import ContextWindow, FullMessage, MessageContext, Share

CHARACTERS_PER_TOKEN = 4
_EMPTY_CONTEXT = len(msgspec.json.encode(MessageContext()))
_RESULTS = {"read": "Files read", "shell": "Terminal output", "search": "Search results", "mcp": "MCP results"}


def estimate_tokens(message: FullMessage) -> dict[str, int]:
    """Estimate a message's tokens, by what they are spent on."""
    sizes = {
        "Prompts" if message.type == "user" else "Replies": len(message.content.text or ""),
        "Thinking": sum(len(thought.text) for thought in message.thinking),
        "Edits": sum(len(change.diff or "") for change in message.code_changes),
    }
    if message.attachments:
        sizes["Attachments"] = len(msgspec.json.encode(message.context)) - _EMPTY_CONTEXT
    for call in message.tool_calls:
        if call.kind != "edit":
            label = _RESULTS.get(call.kind, "Other tools")
            sizes[label] = sizes.get(label, 0) + len(call.subject) + len(call.output or call.error or "")
    return {label: math.ceil(size / CHARACTERS_PER_TOKEN) for label, size in sizes.items()}


def with_context_windows(
    messages: Iterable[FullMessage], overhead: Sequence[Share], final: ContextWindow | None
) -> Iterator[FullMessage]:
    """Yield the messages, each with its `context_window` filled in.

    `overhead` is in the window before any message. `final` is Cursor's reading after the last one.
    """
    base = used = sum(share.tokens for share in overhead)
    limit = final.limit if final else None
    for message, following in pairwise(chain(messages, [None])):
        assert message is not None
        if following is None and final:
            message.context_window = final
        if recorded := message.context_window:
            used, limit = recorded.used, recorded.limit or limit
            message.context_window = ContextWindow(used, limit, "recorded")
        used += sum(estimate_tokens(message).values())
        used = min(used, limit or used)
        if not recorded:
            message.context_window = ContextWindow(used, limit, "estimated")
        if message.summarized:
            used = base
        yield message
