"""What a new agent is told of the chat that it carries on, ahead of the user's own words."""

import re
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

from bridge.model import Ask, Bubble

LAST_TURNS = 3
MOST_FILES = 50
LONGEST_GOAL, LONGEST_PROMPT, LONGEST_ANSWER = 4000, 2000, 4000  # characters; the export has the rest

OPENING = "Carry on from an earlier chat"
WORDS_HEADING = "\n\n## The user now says\n"
NO_WORDS = "Carry on. If the earlier chat left a question open, ask it again in plain text."
STILL_RUNS = "The earlier agent may still be running in this folder, so check the files before you change them."
_OPEN = {
    "approval": "A command that has NOT been approved",
    "question": "An open question",
    "plan": "A plan under review",
}
_GOAL = re.compile(r"^## Its goal\n((?:> .*\n)*)", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Recollection:
    goal: str
    turns: tuple[tuple[str, str], ...]  # the last prompts, each with its closing prose
    files: tuple[str, ...]
    export_path: str = ""


def recollect(bubbles: Iterable[Bubble]) -> Recollection:
    goal, turns, files = None, deque[tuple[str, str]](maxlen=LAST_TURNS), dict[str, None]()
    for bubble in bubbles:
        changes = (tool for tool in bubble.tools if tool.kind in ("edit", "delete") and tool.status == "completed")
        files |= dict.fromkeys(file for tool in changes for file in tool.files)
        if bubble.is_injected or not bubble.text.strip():
            continue
        if bubble.role == "user":
            goal = goal or _find_goal(bubble.text)
            turns.append((_cut(find_own_words(bubble.text) or bubble.text, LONGEST_PROMPT), ""))
        else:
            turns.append((turns.pop()[0] if turns else "", _cut(bubble.text, LONGEST_ANSWER)))
    return Recollection(_cut(goal or "", LONGEST_GOAL), tuple(turns), tuple(files)[-MOST_FILES:])


def write_briefing(
    title: str | None, past: Recollection, words: str, ask: Ask | None = None, is_running: bool = False
) -> str:
    """All of the old chat is quoted, so that nothing in it can pass for the user's new words."""
    turns = (
        f"The user:\n{_quote(prompt)}\nThe agent:\n{_quote(answer or '(nothing)')}" for prompt, answer in past.turns
    )
    sections = {
        "Its goal": _quote(past.goal),
        "Its last turns": "\n\n".join(turns),
        _OPEN[ask.kind] if ask else "": _quote(_cut(_spell_out(ask), LONGEST_ANSWER)) if ask else "",
        "Files that it changed": _quote("\n".join(past.files)),
        "The whole chat": past.export_path and f"Read {past.export_path} if you need more.",
        "Take care": STILL_RUNS if is_running else "",
    }
    opening = f"{OPENING}: {' '.join(title.split())}" if title else f"{OPENING}."
    told = "\n\n".join([opening, *(f"## {heading}\n{text}" for heading, text in sections.items() if text)])
    return f"{told}{WORDS_HEADING}{words.strip() or NO_WORDS}"


def find_own_words(prompt: str) -> str:
    """The user's part of a briefing. Empty for any other prompt."""
    return prompt.partition(WORDS_HEADING)[2] if prompt.startswith(OPENING) else ""


def _find_goal(first_prompt: str) -> str:
    """A chat that itself carries on from another has that one's goal."""
    inherited = _GOAL.search(first_prompt) if find_own_words(first_prompt) else None
    return re.sub(r"(?m)^> ", "", inherited[1]) if inherited else first_prompt


def _spell_out(ask: Ask) -> str:
    lines = [ask.text]
    for question in ask.questions:
        lines += [question.prompt, *(f"{number}. {option}" for number, option in enumerate(question.options, 1))]
    return "\n".join(filter(None, lines))


def _cut(text: str, limit: int) -> str:
    text = text.strip()
    return text if len(text) <= limit else f"{text[: limit // 2]}\n[…]\n{text[-limit // 2 :]}"


def _quote(text: str) -> str:
    return "\n".join(f"> {line}" for line in text.splitlines())
