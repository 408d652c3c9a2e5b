"""Folds Cursor's many bubbles into messages, and puts plans, to-do lists and questions into words.

Thinking joins the prose after it, and tool calls join the prose before them, within one turn. A thought can so
belong to a later message than a call that it led to, and `Fold.order` keeps what really came first.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from bridge.cursor.decoding import array, first_string, record, records, string

if TYPE_CHECKING:  # a lookup that has nothing to read starts sooner without it
    from bridge.base.model import Bubble, Role, ToolUse

MAX_PARTS = 500  # a longer run of calls or thoughts goes on in another message, so that streaming stays small
UNREADABLE = "[This message could not be read]"
NO_TEXT = "[A prompt with no text]"
_SUMMARY_WIDTH = 120

PartKind = Literal["thinking", "text", "tools"]


@dataclass(slots=True)
class Fold:
    """The bubbles that make one message. A bubble with a thought and a call but no prose can be in two."""

    lead: Bubble  # gives the message its id: the prose, or else the first part
    has_prose: bool = False
    thoughts: list[Bubble] = field(default_factory=list)
    calls: list[Bubble] = field(default_factory=list)
    model: str | None = None  # the turn's
    created_at: float | None = None  # its own, or that of the last bubble before it which has one
    # What was recorded up to this message's last text or call, and is in no earlier message's order.
    order: list[tuple[PartKind, Bubble]] = field(default_factory=list)

    @property
    def role(self) -> Role:
        """Who wrote the message."""
        return self.lead.role

    @property
    def bubbles(self) -> list[Bubble]:
        """Each of its bubbles once: the thoughts, the lead, then the calls."""
        return list({id(bubble): bubble for bubble in (*self.thoughts, self.lead, *self.calls)}.values())

    @property
    def tools(self) -> list[ToolUse]:
        """Its tool calls, in order."""
        return [tool for bubble in self.calls for tool in bubble.tools]

    @property
    def thinking(self) -> str:
        """Its thoughts as one text."""
        return "\n\n".join(bubble.thinking for bubble in self.thoughts)

    @property
    def content(self) -> str:
        """Its text, or a bracketed summary if it has none.

        Made from `lead` alone, so that the search index need watch only one row of each message.
        """
        lead = self.lead
        if self.has_prose:
            failure = f"[Error: {lead.error}]" if lead.error else ""
            text = "\n\n".join(part for part in (lead.text, failure) if part.strip())
            return text or (UNREADABLE if lead.is_corrupted else NO_TEXT)
        if self.calls:
            return f"[{_summarize(f'{lead.tools[0].name} {lead.tools[0].subject}')}]"
        return f"[Thinking: {_summarize(lead.thinking)}]"


def fold(bubbles: Iterable[Bubble], created_at: float | None = None) -> Iterator[Fold]:
    """Group bubbles into messages, as a stream. `created_at` is the chat's time, for bubbles that have none."""
    current: Fold | None = None
    thoughts: list[Bubble] = []
    unplaced: list[tuple[PartKind, Bubble]] = []  # the thoughts since the last text or call
    model = None

    def flush() -> Iterator[Fold]:
        """Yield the open message and the pending thoughts, since no prose will come for them."""
        nonlocal current, thoughts, unplaced
        if current and not current.has_prose:
            current.thoughts, thoughts = thoughts, []
            current.order += unplaced
        if current:
            yield current
        if thoughts:
            yield Fold(thoughts[0], False, thoughts, [], model, thoughts[0].created_at or created_at, unplaced)
        current, thoughts, unplaced = None, [], []

    for bubble in bubbles:
        if bubble.role == "user" or len(thoughts) >= MAX_PARTS:
            yield from flush()
        created_at = bubble.created_at or created_at
        if bubble.role == "user":
            model = bubble.model
            if not bubble.is_injected:  # Cursor's own wake-up begins a turn, and is nobody's message
                yield Fold(bubble, True, model=model, created_at=created_at, order=[("text", bubble)])
            continue
        model = bubble.model or model
        if bubble.thinking.strip():
            thoughts.append(bubble)
            unplaced.append(("thinking", bubble))
        is_lost = bubble.is_corrupted and not bubble.tools and not bubble.thinking.strip()
        if bubble.text.strip() or bubble.error or is_lost:
            if current:
                yield current
            current = Fold(bubble, True, thoughts, [], model, created_at, [*unplaced, ("text", bubble)])
            thoughts, unplaced = [], []
        if bubble.tools:
            if current and len(current.calls) >= MAX_PARTS:
                yield current
                current = None
            current = current or Fold(bubble, model=model, created_at=created_at)
            current.calls.append(bubble)
            current.order += [*unplaced, ("tools", bubble)]
            unplaced = []
    yield from flush()


def _summarize(text: str) -> str:
    line = " ".join(text.lstrip()[: 4 * _SUMMARY_WIDTH].split())
    return line if len(line) <= _SUMMARY_WIDTH else line[: _SUMMARY_WIDTH - 1] + "…"


_BOXES = {"completed": "☑", "in_progress": "◐", "cancelled": "☒"}


def call_text(tool: ToolUse) -> str:
    """Return a plan, to-do list or question with its result as Markdown that reads as plain text too, or else ""."""
    if tool.kind == "plan":
        return first_string(dict(tool.params), ("plan", "overview"))
    if tool.kind == "todo":
        return "  \n".join(_todos(tool))
    if tool.kind == "question":
        return "\n\n".join(_questions(tool))
    return ""


def _todos(tool: ToolUse) -> Iterator[str]:
    """Yield a line for each to-do, from the result if it has them, since an update may name only what changed."""
    for todo in records(record(tool.result).get("finalTodos")) or records(tool.params.get("todos")):
        if words := " ".join(first_string(todo, ("content", "id")).split()):
            yield f"{_BOXES.get(string(todo.get('status')), '☐')} {words}"


def _questions(tool: ToolUse) -> Iterator[str]:
    questions = records(tool.params.get("questions"))
    result = record(tool.result)
    by_id = {string(answer.get("questionId")): answer for answer in records(result.get("answers"))}
    for question in questions:
        labels = _labels(question)
        yield "\n- ".join([string(question.get("prompt")), *labels.values()])
        if answer := by_id.pop(string(question.get("id")), None):
            yield _answer(answer, labels)
    yield from (_answer(answer, {}) for answer in by_id.values())
    if questions and tool.result and tool.result != "{}" and "answers" not in result:
        yield f"Answer: {tool.result}"  # outside the editor's database, it is stored as a sentence


def _labels(question: dict[str, Any]) -> dict[str, str]:
    """Return each option's label, by the id that an answer gives for it."""
    options = [record(option) or {"label": option} for option in array(question.get("options"))]
    labels = {first_string(option, ("id", "label")): first_string(option, ("label", "id")) for option in options}
    return {option_id: label for option_id, label in labels.items() if label}


def _answer(answer: dict[str, Any], labels: dict[str, str]) -> str:
    chosen = [labels.get(option_id, option_id) for option_id in map(string, array(answer.get("selectedOptionIds")))]
    words = "; ".join(filter(None, [*chosen, string(answer.get("freeformText")).strip()]))
    return f"Answer: {words}" if words else "Skipped."
