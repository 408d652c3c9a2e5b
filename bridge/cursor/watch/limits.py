"""Holds every text of a decoded bubble or root to the size limit. History uses the same decoders without this."""

from dataclasses import replace

from bridge.base.model import Ask, Bubble, ChatHead, Role, Todo, ToolUse
from bridge.cursor.bubbles import decode_bubble
from bridge.cursor.excerpts import TEXT_LIMIT, is_cut, shorten, shorten_prompt, trim

KEPT_CHARS = 4096  # characters of what a thread shows only the start of: a tool's result or subject, a to-do, a title


def read_bubble(raw: bytes, bubble_id: str, listed_role: Role) -> Bubble:
    """Decode a bubble's row with every text held to the size limit."""
    return limit_bubble(decode_bubble(raw, bubble_id, listed_role, KEPT_CHARS))


def limit_bubble(bubble: Bubble) -> Bubble:
    """Return the bubble with every text held to the size limit."""
    return replace(
        bubble,
        text=shorten_prompt(bubble.text) if bubble.role == "user" else shorten(bubble.text),
        thinking=shorten(bubble.thinking),
        tools=tuple(map(_limit_tool, bubble.tools)),
        error=bubble.error and shorten(bubble.error),
    )


def limit_head(head: ChatHead) -> ChatHead:
    """Return the head with an overlong name trimmed."""
    return replace(head, name=trim(head.name, KEPT_CHARS)) if head.name and len(head.name) > KEPT_CHARS else head


def limit_todos(todos: tuple[Todo, ...]) -> tuple[Todo, ...]:
    """Return the to-dos with overlong texts trimmed."""
    return tuple(Todo(trim(todo.text, KEPT_CHARS), todo.status) for todo in todos)


def _limit_tool(tool: ToolUse) -> ToolUse:
    return replace(
        tool,
        name=trim(tool.name, KEPT_CHARS),
        subject=trim(tool.subject, KEPT_CHARS),
        files=tuple(trim(file, KEPT_CHARS) for file in tool.files),
        ask=tool.ask and _limit_ask(tool.ask),
    )


def _limit_ask(ask: Ask) -> Ask:
    text = shorten(ask.text)
    questions = tuple(
        replace(each, prompt=shorten(each.prompt), options=tuple(map(shorten, each.options))) for each in ask.questions
    )
    parts = [text, *(part for each in questions for part in (each.prompt, *each.options))]
    if questions and sum(map(len, parts)) > TEXT_LIMIT:  # they are posted as one text
        text, questions = shorten("\n".join(parts)), ()
        parts = [text]
    return replace(ask, text=text, questions=questions, is_cut=ask.is_cut or any(map(is_cut, parts)))
