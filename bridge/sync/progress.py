"""The one message that follows a turn: how long, which tool, the to-dos and the files changed."""

from collections.abc import Sequence

from bridge.live import Entry
from bridge.model import Todo, ToolKind, ToolUse
from bridge.sync.markdown import clip, escape, inline_code
from bridge.sync.posts import Button, Post, hold_back_ending, shown
from bridge.sync.turn import ENDED, Phase, Turn, written
from bridge.sync.wording import counted, digest, duration, project_name

MOST_LINES = 8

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


def progress_post(entries: Sequence[Entry], turn: Turn | None, todos: Sequence[Todo]) -> Post:
    """`turn` is None once a later prompt has ended it."""
    bubbles = written(entries)
    tools = [tool for bubble in bubbles for tool in bubble.tools]
    phase = turn.phase if turn else "finished"
    is_live = phase not in ENDED
    if turn and is_live:
        # Discord keeps a relative time current by itself, so the clock needs no edits.
        heading = f"**{_LIVE[phase]}** · started <t:{int(turn.started_at)}:R>"
    else:
        times = [bubble.created_at for bubble in bubbles if bubble.created_at]
        heading = f"{_OVER[phase]} {duration(max(times) - times[0])}" if times else phase.capitalize()
    if tools:
        failed = sum(tool.status == "error" for tool in tools)
        heading += f" · {counted(len(tools), 'tool call')}" + (f", {failed} failed" if failed else "")
    lines = [f"{ICONS[phase]} {heading}"]
    if is_live and tools:
        lines.append(f"{'Now' if tools[-1].status == 'running' else 'Last'}: {tool_line(tools[-1])}")
    if turn and (is_live or any(tool.kind == "todo" for tool in tools)):
        lines += _todo_lines(todos)
    changes = (tool for tool in tools if tool.kind in ("edit", "delete") and tool.status == "completed")
    files = list(dict.fromkeys(file for tool in changes for file in tool.files))
    if files:
        names = ", ".join(inline_code(shown(project_name(file), 40)) for file in files[:MOST_LINES])
        lines.append(f"Changed {names}" + (f" and {len(files) - MOST_LINES} more" if len(files) > MOST_LINES else ""))
    buttons = (Button("stop", digest(entries[0].id)),) if is_live else ()
    return Post(clip("\n".join(lines), 2000), buttons=buttons, is_progress=True)


def _todo_lines(todos: Sequence[Todo]) -> list[str]:
    current = next((index for index, todo in enumerate(todos) if todo.status in ("pending", "in_progress")), 0)
    first = max(min(current - 1, len(todos) - MOST_LINES), 0)
    lines = [f"{_BOXES[todo.status]} {escape(shown(todo.text, 80))}" for todo in todos[first : first + MOST_LINES]]
    if len(todos) > MOST_LINES:
        lines.append(f"-# {sum(todo.status == 'completed' for todo in todos)} of {len(todos)} to-dos done")
    return lines
