"""The library's messages, and how they are made of Cursor's bubbles. Only what reads a chat's messages loads this."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from bridge.base.model import Role, ToolStatus, ToolUse
from bridge.cursor.heads import StoredChat
from bridge.history.folding import Fold
from bridge.history.sessions import tool_status


@dataclass(frozen=True, slots=True)
class ToolCall:
    """One use of a tool by the agent, and how it ended."""

    name: str  # Cursor's stored name
    status: ToolStatus
    params: dict[str, Any] = field(default_factory=dict)
    result: str | None = None  # only when completed
    error: str | None = None  # only when it failed
    files: list[str] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class MessageMetadata:
    """How a message was stored."""

    corrupted: bool = False
    bubble_type: int | None = None  # Cursor's number: 1 for the user, 2 for the assistant


@dataclass(frozen=True, slots=True)
class MessagePart:
    """One thought, piece of text or tool call."""

    kind: Literal["thinking", "text", "tool_call"]
    text: str | None = None  # for the first two kinds
    tool_call: ToolCall | None = None


@dataclass(frozen=True, slots=True)
class Message:
    """A prompt, or a piece of the agent's prose with the thinking before it and the tool calls after it.

    The `parts` of all messages, one after another, are the chat in its recorded order.

    A thought that led to a call is among the parts of that call's message, though it is a later message's `thinking`.
    """

    id: str
    role: Role
    content: str  # never empty
    timestamp: datetime | None = None
    tool_calls: list[ToolCall] = field(default_factory=list)
    thinking: str | None = None
    model: str | None = None
    metadata: MessageMetadata = MessageMetadata()
    parts: list[MessagePart] = field(default_factory=list, compare=False, repr=False)


def to_message(folded: Fold, chat: StoredChat) -> Message:
    """Return the library's `Message` for a group of bubbles."""
    bubble_type = None
    if chat.source == "editor":
        bubble_type = 1 if folded.role == "user" else 2
    parts = list(_to_parts(folded, chat))
    return Message(
        id=folded.lead.id,
        role=folded.role,
        content=folded.content,
        timestamp=chat.moment(folded.created_at),
        tool_calls=[part.tool_call for part in parts if part.tool_call],
        thinking=folded.thinking or None,
        model=folded.model,
        metadata=MessageMetadata(
            corrupted=any(bubble.is_corrupted for bubble in folded.bubbles),
            bubble_type=bubble_type,
        ),
        parts=parts,
    )


def _to_parts(folded: Fold, chat: StoredChat) -> Iterator[MessagePart]:
    for kind, bubble in folded.order:
        if kind == "tools":
            for tool in bubble.tools:
                yield MessagePart("tool_call", tool_call=_to_tool_call(tool, chat, bubble.created_at))
        else:
            yield MessagePart(kind, bubble.thinking if kind == "thinking" else folded.content)


def _to_tool_call(tool: ToolUse, chat: StoredChat, called_at: float | None) -> ToolCall:
    status = tool_status(tool, chat, called_at)
    result = tool.result if status == "completed" else None
    return ToolCall(tool.name, status, dict(tool.params), result, tool.error, list(tool.files))
