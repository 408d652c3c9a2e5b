"""Plans, to-do lists and questions in words. Cursor stores them as JSON, which nobody wants to read."""

from collections.abc import Iterator
from typing import Any

from bridge.base.model import ToolUse
from bridge.cursor.decoding import array, first_string, record, records, string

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
