"""The foot of a turn: its progress while it runs, and which of its prose is the answer when it ends."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from bridge.base.model import Bubble, ChatView, Entry, Todo, ToolKind, ToolUse
from bridge.base.redact import redact
from bridge.daemon.mirror.binding import MirrorProgress
from bridge.daemon.mirror.markdown import clip, escape, inline_code, take_ending
from bridge.daemon.mirror.posts import Button, Post, hold_back_ending, shown
from bridge.daemon.protocols import ENDED, Phase, Turn, last_turn, written_bubbles
from bridge.daemon.wording import counted, digest, duration, project_name

PROGRESS_ITEM = "progress:"  # how the key of a turn's progress begins
MAX_TODOS, MAX_CHANGED_FILES = 4, 5

StopOffer = Literal["button", "asked", "none"]

ICONS: dict[Phase, str] = {
    "running": "⚙️",
    "waiting": "✋",
    "stalled": "💤",
    "finished": "🏁",
    "stopped": "⏹️",
    "failed": "⚠️",
}
_LIVE_LABELS: dict[Phase, str] = {"running": "Working", "waiting": "Waiting for you", "stalled": "Stalled"}
_ENDED_LABELS: dict[Phase, str] = {"finished": "Worked for", "stopped": "Stopped after", "failed": "Failed after"}
_TOOL_VERBS: dict[ToolKind, str] = {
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
_MODE_NAMES = {"chat": "ask"}  # where Cursor stores another word than it shows
_OPEN_TODO_STATES = ("pending", "in_progress")
_PROGRESS_FOOTER = re.compile(
    rf"\n\n(?:\S+ \*\*(?:{'|'.join(_LIVE_LABELS.values())})\*\* · started |"
    rf"-# (?:{'|'.join(_ENDED_LABELS.values())}) \d).*(?:\n.+)*\Z"
)
_TODO_BOXES = {"pending": "☐", "in_progress": "▶", "completed": "☑", "cancelled": "☒"}


def settled_part(tool: ToolUse, text: str) -> str:
    """Return a call's command or output, less an ending that could be half a secret if the call is unfinished."""
    return hold_back_ending(text) if tool.status in ("running", "cancelled") else text


def tool_line(tool: ToolUse) -> str:
    """Describe a tool call in one redacted line, such as "Run `make` (failed)"."""
    is_path = tool.subject and tool.kind in ("read", "edit", "delete")
    subject = project_name(tool.subject) if is_path else settled_part(tool, tool.subject)
    words = [_TOOL_VERBS.get(tool.kind) or inline_code(shown(tool.name, 60))]
    if subject.strip():
        words.append(inline_code(shown(subject, 120)))
    if tool.status in ("error", "cancelled"):
        words.append("(failed)" if tool.status == "error" else "(cancelled)")
    return " ".join(words)


def follow_turn(progress: MirrorProgress, view: ChatView, turn: Turn, is_new: bool) -> MirrorProgress:
    """Record the model, mode and finished to-dos for this turn, since Cursor keeps them only for the whole chat."""
    if is_new:
        progress = replace(progress, earlier_todos=progress.done_todos)
    if is_new or turn.phase not in ENDED:
        progress = replace(progress, model_and_mode=_describe_model_and_mode(view))
    return replace(
        progress, done_todos=tuple(digest(todo.text) for todo in view.todos if todo.status not in _OPEN_TODO_STATES)
    )


def _describe_model_and_mode(view: ChatView) -> str:
    model = next((bubble.model for bubble in written_bubbles(last_turn(view)) if bubble.model), view.model)
    mode = _MODE_NAMES.get(view.mode, view.mode)
    if mode and not mode.lower().endswith("mode"):
        mode = f"{mode[0].upper()}{mode[1:]} mode"
    if model == "default":
        model = "Auto"
    return " · ".join(escape(shown(name, 40)) for name in (model, mode) if name)


def list_own_todos(todos: Sequence[Todo], progress: MirrorProgress) -> list[Todo]:
    """Return this turn's to-dos, leaving out those that an earlier turn finished, which Cursor keeps listed."""
    return [
        todo for todo in todos if todo.status in _OPEN_TODO_STATES or digest(todo.text) not in progress.earlier_todos
    ]


def progress_post(
    entries: Sequence[Entry],
    turn: Turn | None,
    todos: Sequence[Todo],
    model_and_mode: str = "",
    stop: StopOffer = "button",
) -> Post:
    """Build a turn's progress post. `turn` is None once a later prompt has ended it.

    The last lines are the first to go in a full message.
    """
    bubbles = written_bubbles(entries)
    tools = [tool for bubble in bubbles for tool in bubble.tools]
    if not (turn and any(tool.kind == "todo" for tool in tools)):
        todos = ()
    calls = _count_calls(tools)
    lines = []
    buttons: tuple[Button, ...] = ()
    if turn and turn.phase not in ENDED:
        # Discord keeps a relative time current by itself, so the clock needs no edits.
        lines.append(f"{ICONS[turn.phase]} **{_LIVE_LABELS[turn.phase]}** · started <t:{int(turn.started_at)}:R>")
        if stop == "asked":
            lines.append("✋ Asked to stop at its next tool call")
        elif stop == "button":
            buttons = (Button("stop", digest(entries[0].id)),)
        lines += _describe_current_call(tools, turn)
        lines += _list_todo_lines(todos)
        small = [
            _count_todos(todos),
            " · ".join(filter(None, [calls, model_and_mode])),
            *_describe_changes(tools, turn),
        ]
    else:
        phase = turn.phase if turn else "finished"
        times = [bubble.created_at for bubble in bubbles if bubble.created_at and not bubble.is_remark]
        lasted = f"{_ENDED_LABELS[phase]} {duration(max(times) - times[0])}" if times else phase.capitalize()
        small = [" · ".join(filter(None, [lasted, calls])), model_and_mode, *_describe_changes(tools, turn)]
        small.append(_count_todos(todos))
        small += _list_todo_lines([todo for todo in todos if todo.status in _OPEN_TODO_STATES])
    lines += [f"-# {line}" for line in small if line]
    return Post(clip("\n".join(lines), 2000), buttons=buttons, is_progress=True)


def _count_calls(tools: Sequence[ToolUse]) -> str:
    if not tools:
        return ""
    failed = sum(tool.status == "error" for tool in tools)
    return counted(len(tools), "tool call") + (f", {failed} failed" if failed else "")


def _describe_current_call(tools: Sequence[ToolUse], turn: Turn) -> list[str]:
    """Return the line for the call that waits for the user, or else for the newest. A turn with no call has none."""
    if turn.waits_on:
        return [f"Now: {tool_line(turn.waits_on)}"]
    if not tools:
        return []
    # The editor can leave an earlier call marked as running for good.
    running = [tool for tool in tools if tool.status == "running"] if turn.runs_process else []
    tool = running[-1] if running else tools[-1]
    return [f"{'Now' if tool.status == 'running' else 'Last'}: {tool_line(tool)}"]


def without_progress(message: str) -> str:
    """Return a message of ours without the progress lines at its foot."""
    return _PROGRESS_FOOTER.sub("", message)


def _describe_changes(tools: Sequence[ToolUse], turn: Turn | None) -> list[str]:
    """Return the line that names a turn's changed files, and the one that says why it cannot be undone."""
    names = turn.changed_files if turn and turn.changed_files is not None else _name_edited_files(tools)
    lines = [f"Changed {names}"] if names else []
    if turn and turn.undo_obstacle:
        lines.append(f"This turn cannot be undone. {shown(turn.undo_obstacle, 300)}")
    return lines


def _name_edited_files(tools: Sequence[ToolUse]) -> str:
    changes = (tool for tool in tools if tool.kind in ("edit", "delete") and tool.status == "completed")
    files = list(dict.fromkeys(file for tool in changes for file in tool.files))
    names = ", ".join(inline_code(shown(project_name(file), 40)) for file in files[:MAX_CHANGED_FILES])
    if len(files) > MAX_CHANGED_FILES:
        names += f" and {len(files) - MAX_CHANGED_FILES} more"
    return names


def _list_todo_lines(todos: Sequence[Todo]) -> list[str]:
    current = next((index for index, todo in enumerate(todos) if todo.status in _OPEN_TODO_STATES), len(todos))
    first = max(min(current - 1, len(todos) - MAX_TODOS), 0)
    return [f"{_TODO_BOXES[todo.status]} {escape(shown(todo.text, 80))}" for todo in todos[first : first + MAX_TODOS]]


def _count_todos(todos: Sequence[Todo]) -> str:
    return f"{sum(todo.status == 'completed' for todo in todos)} of {len(todos)} to-dos done" if todos else ""


ENDING_CHARACTERS = 3000  # how much of an answer is looked at
MAX_POSTSCRIPT = 160  # characters of prose after a question that still leave it the last word; options are free
MAX_SUMMARY = 200  # characters, which is about what a phone's notification shows
MAX_PARAGRAPH = 1000  # whose start still counts as closing words
MAX_CALLS_AFTER_ANSWER = 2  # such as a last look at the tests, before a word of farewell

_NOT_PROSE = re.compile(r"`[^`\n]*`|https?://\S*[^\s?]")
_ASKS = re.compile(
    r"""(?<![\s?])\?+(?![\w.=?:/;,(\[-])|\s\?(?=[*_]*$)|[？؟]"""
    r"|\b(?:(?:let me know|tell me) (?:which|whether|if (?:i should|you(?:['’]d| would)? (?:like|want|prefer) me))"
    r"|please (?:confirm|choose|pick)|say the word|(?:need|awaiting) your (?:go-ahead|confirmation|approval))\b",
    re.IGNORECASE,
)
_OPTION = re.compile(r"^(?:[ \t]*+(?:[-*+•]|\**\(?\w{1,2}[.)])|[ \t]{2}|\|).*$", re.MULTILINE)
_SIGN_OFF = re.compile(
    r"(?!.*(?:\bbut\b|: ))"  # which would add something
    r"\W*(?:(?:just |please )?let me know|feel free to (?:ask|reach|let|tell|ping)|hope (?:this|that|it) helps"
    r"|happy to|i['’]m (?:here|happy to)"
    r"|if you (?:need|want|have|['’]d like|would like) any)\b[^\n]{0,120}",
    re.IGNORECASE,
)
_GOES_ON = re.compile(r"\? +(?:let me(?! know)|let['’]s|i['’]ll|i will|checking|looking)\b[^?]*$", re.IGNORECASE)
_NO_SENTENCE = re.compile(r"^[ \t]*+(?:\|.*|[-*_=─ ]{3,})$", re.MULTILINE)  # a table's row, or a rule
_LINE_MARKS = re.compile(r"^[ \t>]*+(?:#{1,6} +)?", re.MULTILINE)
_BULLET = re.compile(r"^[-*+•] +(?:\[[ xX]\] )?", re.MULTILINE)
_SENTENCE_END = re.compile(r"(?<=[.!]) +(?=[A-Z])|(?<=[。！])")


def find_closing_question(answer: str) -> str:
    """Return the line with which an answer ends by asking, or "". It errs toward finding one, which costs a tap."""
    lines = take_closing_prose(answer).splitlines()
    postscript = 0
    for line in reversed(lines):
        prose = _NOT_PROSE.sub("code", line).strip()
        is_option = bool(_OPTION.match(line))
        if found := list(_ASKS.finditer(prose)):
            postscript += 0 if is_option else len(prose) - found[-1].end()
            return " ".join(line.split()) if postscript <= MAX_POSTSCRIPT else ""
        postscript += 0 if is_option else len(prose)
        if postscript > MAX_POSTSCRIPT:
            break
    return ""


def is_put_to_user(prose: str) -> bool:
    """Return whether prose ends with a question for the user.

    "Is it cached? Let me check." is none, since the agent answers it itself.
    """
    question = find_closing_question(prose)
    return bool(question) and not _GOES_ON.search(question)


def take_closing_prose(answer: str) -> str:
    """Return the end of an answer, without its blocks of code."""
    return "\n".join(answer.split("```")[::2])[-ENDING_CHARACTERS:]


def list_answer_bubbles(bubbles: Sequence[Bubble]) -> list[Bubble]:
    """Return the bubbles with which a turn answers. The last is often only a postscript to the one before."""
    answer: list[Bubble] = []
    calls = 0  # since the piece in hand
    for bubble in reversed(bubbles):
        calls += sum(tool.kind != "todo" for tool in bubble.tools)
        if bubble.role != "assistant" or bubble.is_injected or not bubble.text.strip():
            continue
        if answer and calls and not _is_postscript(answer[-1].text, bubble.text, calls):
            break
        answer.append(bubble)
        calls = 0
    return [bubble for bubble in reversed(answer) if not is_sign_off(bubble.text)] or answer[:1]


def _is_postscript(text: str, before: str, calls: int) -> bool:
    is_dwarfed = len(text) <= MAX_POSTSCRIPT and len(before) > 2 * MAX_POSTSCRIPT
    return is_sign_off(text) or (is_dwarfed and calls <= MAX_CALLS_AFTER_ANSWER)


def is_sign_off(text: str) -> bool:
    """Return whether a text is only a farewell, such as "Hope this helps"."""
    return bool(_SIGN_OFF.fullmatch(text.strip())) and not find_closing_question(text)


def summarize_answer(answer: str) -> str:
    """Summarize an answer in one line of redacted Markdown: its question, or else its last paragraphs."""
    # Redacted with the lines before it, which can be what shows a word to be a secret.
    ending = take_closing_prose(answer)
    prose = redact(ending)
    if question := find_closing_question(prose):
        return _lead_with_asking(_flatten(_BULLET.sub("", question)))
    blocks = re.split(r"\n\s*\n", _NO_SENTENCE.sub("", prose))
    paragraphs = list(filter(None, map(_flatten, blocks)))
    is_cut = len(ending) == ENDING_CHARACTERS and len(paragraphs) > 1  # so the first could begin inside a secret
    candidates = [each for each in paragraphs[is_cut:] if not is_sign_off(each)]
    *earlier, summary = candidates or paragraphs[-1:] or [""]
    if len(summary) > MAX_PARAGRAPH:
        return f"… {take_ending(summary, MAX_SUMMARY)}"
    if earlier and (summary.startswith(("•", "1. ")) and earlier[-1].endswith(":")):  # a list needs its introduction
        summary = f"{earlier.pop()} {summary}"
    while earlier and len(earlier[-1]) + len(summary) < MAX_SUMMARY:
        summary = f"{earlier.pop()} {summary}"
    return _clip_at_break(summary)


def _flatten(paragraph: str) -> str:
    plain = _BULLET.sub("• ", _LINE_MARKS.sub("", paragraph))
    parts = plain.split("`")
    parts[::2] = [part.replace("**", "") for part in parts[::2]]
    return " ".join("`".join(parts).split())


def _lead_with_asking(line: str) -> str:
    """Drop the sentences ahead of a question until a notification has room for it."""
    sentences = _SENTENCE_END.split(line)
    while len(" ".join(sentences)) > MAX_SUMMARY // 2 and sentences[1:] and not find_closing_question(sentences[0]):
        del sentences[0]
    line = " ".join(sentences)
    return line if len(line) <= 2 * MAX_SUMMARY else f"…{line[-2 * MAX_SUMMARY :]}"


def _clip_at_break(text: str) -> str:
    """Shorten a text for a notification: after a sentence if that keeps enough of it, or else after a word."""
    short = clip(text, MAX_SUMMARY)
    if short == text:
        return text
    for mark in (". ", " "):
        cut = short.rfind(mark, MAX_SUMMARY // 2)
        if cut > 0:
            return f"{short[: cut + 1].rstrip()} …"
    return short
