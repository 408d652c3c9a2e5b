"""What a new agent is told of the chat that it carries on, ahead of the user's own words."""

import re
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

from bridge.base.model import Ask, Bubble
from bridge.base.redact import redact_hidden_values

MAX_RECAP_TURNS = 3
MAX_RECAP_FILES = 50
MAX_GOAL, MAX_PROMPT, MAX_ANSWER = 4000, 2000, 4000  # characters; the export has the rest

OPENING = "Carry on from an earlier chat"
WORDS_HEADING = "\n\n## The user now says\n"
NO_WORDS = "Carry on. If the earlier chat left a question open, ask it again in plain text."
STILL_RUNS = "The earlier agent may still be running in this folder, so check the files before you change them."
_ASK_HEADINGS = {
    "approval": "A command that has NOT been approved",
    "question": "An open question",
    "plan": "A plan under review",
}
_GOAL = re.compile(r"^## Its goal\n((?:> .*\n)*)", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class ChatRecap:
    """What a new agent needs to know of an earlier chat."""

    goal: str
    turns: tuple[tuple[str, str], ...]  # the last prompts, each with its closing prose
    files: tuple[str, ...]
    export_path: str = ""


def make_recap(bubbles: Iterable[Bubble]) -> ChatRecap:
    """Collect a chat's goal, its last turns and the files that it changed."""
    goal = ""
    turns: deque[tuple[str, str]] = deque(maxlen=MAX_RECAP_TURNS)
    files: dict[str, None] = {}
    for bubble in bubbles:
        changes = (tool for tool in bubble.tools if tool.kind in ("edit", "delete") and tool.status == "completed")
        files |= dict.fromkeys(file for tool in changes for file in tool.files)
        if bubble.is_injected or not bubble.text.strip():
            continue
        if bubble.role == "user":
            goal = goal or _find_goal(bubble.text)
            turns.append((_cut_middle(find_own_words(bubble.text) or bubble.text, MAX_PROMPT), ""))
        else:
            prompt = turns.pop()[0] if turns else ""
            turns.append((prompt, _cut_middle(bubble.text, MAX_ANSWER)))
    return ChatRecap(_cut_middle(goal, MAX_GOAL), tuple(turns), tuple(files)[-MAX_RECAP_FILES:])


def write_briefing(
    title: str | None, past: ChatRecap, words: str, ask: Ask | None = None, is_running: bool = False, undos: str = ""
) -> str:
    """Write the first prompt of a chat that carries on from another: a recap of that one, and then the user's words.

    All of the old chat is quoted, so that nothing in it can pass for the user's new words.
    The values of an agent's `env` are taken out, since the new agent may be another.
    """
    turns = (
        f"The user:\n{_quote_lines(prompt)}\nThe agent:\n{_quote_lines(answer or '(nothing)')}"
        for prompt, answer in past.turns
    )
    sections = {"Its goal": _quote_lines(past.goal), "Its last turns": "\n\n".join(turns)}
    if ask:
        sections[_ASK_HEADINGS[ask.kind]] = _quote_lines(_cut_middle(_spell_out_ask(ask), MAX_ANSWER))
    sections["Files that it changed"] = _quote_lines("\n".join(past.files))
    sections["What its agent had yet to be told"] = _quote_lines(undos) if undos else ""
    if past.export_path:
        sections["The whole chat"] = f"Read {past.export_path} if you need more."
    if is_running:
        sections["Take care"] = STILL_RUNS
    opening = f"{OPENING}: {' '.join(title.split())}" if title else f"{OPENING}."
    recap = "\n\n".join([opening, *(f"## {heading}\n{text}" for heading, text in sections.items() if text)])
    return f"{redact_hidden_values(recap)}{WORDS_HEADING}{words.strip() or NO_WORDS}"


def find_own_words(prompt: str) -> str:
    """Return the user's part of a briefing, or "" for any other prompt."""
    return prompt.partition(WORDS_HEADING)[2] if prompt.startswith(OPENING) else ""


def _find_goal(first_prompt: str) -> str:
    """Return a chat's goal: its first prompt, or the goal that it inherited if that prompt is a briefing."""
    inherited = _GOAL.search(first_prompt) if find_own_words(first_prompt) else None
    return re.sub(r"(?m)^> ", "", inherited[1]) if inherited else first_prompt


def _spell_out_ask(ask: Ask) -> str:
    lines = [ask.text]
    for question in ask.questions:
        lines += [question.prompt, *(f"{number}. {option}" for number, option in enumerate(question.options, 1))]
    return "\n".join(filter(None, lines))


def _cut_middle(text: str, limit: int) -> str:
    text = redact_hidden_values(text.strip())  # before the cut, which could leave half of one
    return text if len(text) <= limit else f"{text[: limit // 2]}\n[…]\n{text[-limit // 2 :]}"


def _quote_lines(text: str) -> str:
    return "\n".join(f"> {line}" for line in text.splitlines())
