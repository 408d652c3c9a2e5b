"""The lines at the foot of a turn: how long, which model and tool, the to-dos and the files changed."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from bridge.live import ChatView, Entry
from bridge.model import Todo, ToolKind, ToolUse
from bridge.sync.binding import Mirror
from bridge.sync.markdown import clip, escape, inline_code
from bridge.sync.posts import Button, Post, hold_back_ending, shown
from bridge.sync.turn import ENDED, Phase, Turn, last_turn, written
from bridge.sync.wording import counted, digest, duration, project_name

PROGRESS_ITEM = "progress:"  # how the key of a turn's progress begins
MOST_TODOS, MOST_FILES = 4, 5

StopOffer = Literal["button", "asked", "none"]

ICONS: dict[Phase, str] = {
    "running": "⚙️",
    "waiting": "✋",
    "stalled": "💤",
    "finished": "🏁",
    "stopped": "⏹️",
    "failed": "⚠️",
}
_LIVE: dict[Phase, str] = {"running": "Working", "waiting": "Waiting for you", "stalled": "Stalled"}
_OVER: dict[Phase, str] = {"finished": "Worked for", "stopped": "Stopped after", "failed": "Failed after"}
_VERBS: dict[ToolKind, str] = {
    "shell": "Run",
    "read": "Read",
    "edit": "Edit",
    "delete": "Delete",
    "search": "Search",
    "web": "Look up",
    "todo": "Update to-dos",
    "plan": "Plan",
    "task": "Subagent",
    "question": "Ask",
}
_MODES = {"chat": "ask"}  # where Cursor stores another word than it shows
_OPEN = ("pending", "in_progress")
_FOOT = re.compile(
    rf"\n\n(?:\S+ \*\*(?:{'|'.join(_LIVE.values())})\*\* · started |-# (?:{'|'.join(_OVER.values())}) \d).*(?:\n.+)*\Z"
)
_BOXES = {"pending": "☐", "in_progress": "▶", "completed": "☑", "cancelled": "☒"}


def settled_part(tool: ToolUse, text: str) -> str:
    """A call's command or output, without an ending that could be half a secret while the call is not over."""
    return hold_back_ending(text) if tool.status in ("running", "cancelled") else text


def tool_line(tool: ToolUse) -> str:
    is_path = tool.subject and tool.kind in ("read", "edit", "delete")
    subject = project_name(tool.subject) if is_path else settled_part(tool, tool.subject)
    words = [_VERBS.get(tool.kind) or inline_code(shown(tool.name, 60))]
    if subject.strip():
        words.append(inline_code(shown(subject, 120)))
    if tool.status in ("error", "cancelled"):
        words.append("(failed)" if tool.status == "error" else "(cancelled)")
    return " ".join(words)


def follow_turn(mirror: Mirror, view: ChatView, turn: Turn, is_new: bool) -> Mirror:
    """Remember what Cursor keeps only for the whole chat, so that each turn shows its own."""
    if is_new:
        mirror = replace(mirror, earlier_todos=mirror.done_todos)
    if is_new or turn.phase not in ENDED:
        mirror = replace(mirror, setup=_describe_setup(view))
    return replace(mirror, done_todos=tuple(digest(todo.text) for todo in view.todos if todo.status not in _OPEN))


def _describe_setup(view: ChatView) -> str:
    model = next((bubble.model for bubble in written(last_turn(view)) if bubble.model), view.model)
    mode = _MODES.get(view.mode, view.mode)
    if mode and not mode.lower().endswith("mode"):
        mode = f"{mode[0].upper()}{mode[1:]} mode"
    return " · ".join(escape(shown(name, 40)) for name in ("Auto" if model == "default" else model, mode) if name)


def list_own_todos(todos: Sequence[Todo], mirror: Mirror) -> list[Todo]:
    """Without those that an earlier turn saw through, which Cursor keeps in the list."""
    return [todo for todo in todos if todo.status in _OPEN or digest(todo.text) not in mirror.earlier_todos]


def progress_post(
    entries: Sequence[Entry], turn: Turn | None, todos: Sequence[Todo], setup: str = "", stop: StopOffer = "button"
) -> Post:
    """`turn` is None once a later prompt has ended it. The last lines are the first to go in a full message."""
    bubbles = written(entries)
    tools = [tool for bubble in bubbles for tool in bubble.tools]
    todos = todos if turn and any(tool.kind == "todo" for tool in tools) else ()
    failed = sum(tool.status == "error" for tool in tools)
    calls = [counted(len(tools), "tool call") + (f", {failed} failed" if failed else "")] if tools else []
    if turn and turn.phase not in ENDED:
        # Discord keeps a relative time current by itself, so the clock needs no edits.
        lines = [f"{ICONS[turn.phase]} **{_LIVE[turn.phase]}** · started <t:{int(turn.started_at)}:R>"]
        lines += ["✋ Asked to stop at its next tool call"] * (stop == "asked")
        lines += _describe_current_call(tools, turn)
        lines += _list_todo_lines(todos)
        small = [_count_todos(todos), " · ".join(filter(None, [*calls, setup])), _name_changes(tools)]
        buttons: tuple[Button, ...] = (Button("stop", digest(entries[0].id)),) * (stop == "button")
    else:
        phase, times = turn.phase if turn else "finished", [each.created_at for each in bubbles if each.created_at]
        lasted = f"{_OVER[phase]} {duration(max(times) - times[0])}" if times else phase.capitalize()
        left = _list_todo_lines([todo for todo in todos if todo.status in _OPEN])
        lines, buttons = [], ()
        small = [" · ".join([lasted, *calls]), setup, _name_changes(tools), _count_todos(todos), *left]
    lines += [f"-# {line}" for line in small if line]
    return Post(clip("\n".join(lines), 2000), buttons=buttons, is_progress=True)


def _describe_current_call(tools: Sequence[ToolUse], turn: Turn) -> list[str]:
    """Return the line for the call that waits for the user, or else for the newest. A turn with no call has none."""
    if turn.waits_on:
        return [f"Now: {tool_line(turn.waits_on)}"]
    if not tools:
        return []
    # The editor can leave an earlier call marked as running for good.
    running = [tool for tool in tools if tool.status == "running"] if turn.is_witnessed else []
    tool = running[-1] if running else tools[-1]
    return [f"{'Now' if tool.status == 'running' else 'Last'}: {tool_line(tool)}"]


def without_progress(message: str) -> str:
    """The agent's own words in a message of ours."""
    return _FOOT.sub("", message)


def _name_changes(tools: Sequence[ToolUse]) -> str:
    changes = (tool for tool in tools if tool.kind in ("edit", "delete") and tool.status == "completed")
    files = list(dict.fromkeys(file for tool in changes for file in tool.files))
    names = ", ".join(inline_code(shown(project_name(file), 40)) for file in files[:MOST_FILES])
    return names and f"Changed {names}" + (f" and {len(files) - MOST_FILES} more" if len(files) > MOST_FILES else "")


def _list_todo_lines(todos: Sequence[Todo]) -> list[str]:
    current = next((index for index, todo in enumerate(todos) if todo.status in _OPEN), len(todos))
    first = max(min(current - 1, len(todos) - MOST_TODOS), 0)
    return [f"{_BOXES[todo.status]} {escape(shown(todo.text, 80))}" for todo in todos[first : first + MOST_TODOS]]


def _count_todos(todos: Sequence[Todo]) -> str:
    return f"{sum(todo.status == 'completed' for todo in todos)} of {len(todos)} to-dos done" if todos else ""
