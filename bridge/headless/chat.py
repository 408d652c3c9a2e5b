"""A headless chat as it is being written: its record, and the bubbles of its last turn. It does no I/O."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Literal

from bridge.cursor.decoding import record, records, string
from bridge.cursor.excerpts import TEXT_LIMIT, trim
from bridge.cursor.layouts.headless import HeadlessRecord
from bridge.cursor.watch.limits import KEEP, limit_bubble, limit_head, limit_todos
from bridge.headless.calls import Json, decode_call, decode_todos
from bridge.headless.transcripts import BubbleRow
from bridge.model import Ask, Bubble, Role, ToolKind, ToolUse

Ending = Literal["finished", "stopped", "failed"]

LONGEST_PROSE = 10 * TEXT_LIMIT  # characters of one bubble; what follows begins the next
# Cursor tells of a failure in a chunk of its own, and then ends the turn as if all were well.
_FAILURE = re.compile(
    r"\n\nError: \S.*|\s*(?:Error: \[\w+\].*|[^\n]*\bRetriableError: .*"
    r"|(?:Upgrade your plan|Add a payment method|Please sign in|Check your settings) to continue\W*)",
    re.DOTALL,
)


class HeadlessChat:
    """`changed` is told whether the change is only more words, which can wait for others."""

    def __init__(self, kept: HeadlessRecord, now: Callable[[], float], changed: Callable[[str, bool], None]) -> None:
        self.record, self._now, self._changed = kept, now, changed
        self._bubbles: dict[int, Bubble] = {}  # by position
        self._unsaved: set[int] = set()
        self._calls: dict[str, tuple[int, Json]] = {}  # by the agent's id, which can hold anything
        self._todos: dict[str, Json] = {}
        self._unheard: int | None = None  # the position of a prompt that the agent has not begun on
        self._hidden: set[int] = set()
        self._suspect = ""  # a chunk that is a failure, unless the agent goes on
        self.is_unsaved = False

    @property
    def id(self) -> str:
        return self.record.head.id

    def touch(self, is_only_words: bool = False) -> None:
        self.record.revision += 1
        self.is_unsaved = True
        self._changed(self.id, is_only_words)

    def take_unsaved(self) -> tuple[HeadlessRecord, list[BubbleRow]]:
        """Copies for another thread to write. If that fails, `keep_unsaved` them."""
        rows = []
        for position in sorted(self._unsaved):
            bubble = self._bubbles[position]
            rows.append(
                (position, replace(bubble, text="") if position in self._hidden else _for_thread(bubble), bubble)
            )
        self._unsaved, self.is_unsaved = set(), False
        kept = self.record
        return replace(kept, session_ids=list(kept.session_ids), settings=dict(kept.settings)), rows

    def keep_unsaved(self, rows: list[BubbleRow]) -> None:
        for position, _, whole in rows:
            self._bubbles.setdefault(position, whole)
            self._unsaved.add(position)
        self.is_unsaved = True

    def forget_saved(self) -> None:
        """Let go of a turn that nothing more can be added to."""
        self._bubbles = {position: self._bubbles[position] for position in self._unsaved}
        self._calls = {}

    def take_over(self, start: int, bubbles: list[Bubble]) -> None:
        """Hold the stored turn that a crash has left running, so that it can be ended."""
        self._bubbles = dict(enumerate(bubbles, start))

    # A turn

    def begin(self, prompt: str) -> None:
        """A thread takes a prompt's words as its receipt, so it is shown them only once the agent has begun on it."""
        self.forget_saved()
        position = self._add("user", text=prompt)
        self._unheard = position or None  # a chat's first prompt is no reply
        self._hidden |= {position} - {0}
        kept = self.record
        kept.head, kept.status, kept.reason = replace(kept.head, updated_at=self._now()), "running", ""

    def end(self, ending: Ending, reason: str = "") -> None:
        if ending == "finished" and self._suspect:
            ending, reason = "failed", self._suspect.strip()
        self._suspect = ""
        self.cancel_calls()
        if reason:
            self._add("assistant", error=reason)
        self._unheard, self.record.status, self.record.reason = None, ending, reason
        self.touch()

    def cancel_calls(self) -> None:
        """Cursor leaves a call in progress for ever when its turn is cut off."""
        for position, bubble in list(self._bubbles.items()):
            if any(tool.status == "running" for tool in bubble.tools):
                self._put(position, replace(bubble, tools=tuple(_closed(tool, "cancelled") for tool in bubble.tools)))

    def remark(self, text: str) -> None:
        """Words of the bridge's own."""
        self._add("assistant", text=f"*{text}*\n\n")

    def take_update(self, update: Json) -> None:
        """A `session/update`. Kinds that are not named here say nothing of the turn."""
        text = string(record(update.get("content")).get("text"))
        match update.get("sessionUpdate"):
            case "agent_message_chunk" if _FAILURE.fullmatch(text):
                self._suspect += text
                if self.record.status == "finished":  # it came after the turn's end
                    self.end("finished")
            case "agent_message_chunk" if text:
                self._show_work()
                self._extend("text", text)
            case "agent_thought_chunk" if text:
                self._show_work()
                self._extend("thinking", text)
            case "tool_call":
                self._show_work()
                self._update_call(update)
            case "tool_call_update" if string(update.get("toolCallId")) in self._calls:
                self._update_call(update)
            case "plan":
                self.take_todos(records(update.get("entries")), merges=False)
            case "session_info_update" if title := string(update.get("title")).strip():
                self.record.head = limit_head(replace(self.record.head, name=title))
                self.touch()

    def take_todos(self, entries: list[Json], merges: bool) -> None:
        self._show_work()
        earlier = self._todos if merges else {}
        keyed = {string(entry.get("id")) or str(place): entry for place, entry in enumerate(entries)}
        self._todos = earlier | {key: earlier.get(key, {}) | entry for key, entry in keyed.items()}
        self.record.todos = limit_todos(decode_todos(list(self._todos.values())))
        self._add_call("todo", "TodoWrite", "completed")

    # Requests

    def find_call(self, given: Json) -> Json:
        """A request's call, with all that was said of it before."""
        known = self._calls.get(string(given.get("toolCallId")))
        return (known[1] if known else {}) | {key: value for key, value in given.items() if value}

    def open_ask(self, ask: Ask, call: Json) -> int:
        """Returns its bubble's position. Each request has a bubble of its own, so that a press names one alone."""
        self._show_work()
        if ask.kind != "approval":
            return self._add_call(ask.kind, "CreatePlan" if ask.kind == "plan" else "AskQuestion", "running", ask)
        known = self._calls.get(string(call.get("toolCallId")))
        if known and self._bubbles[known[0]].tools[0].ask:
            del self._calls[string(call.get("toolCallId"))]
        position = self._update_call({**call, "status": "pending", "content": []})
        self._change_call(position, lambda tool: replace(tool, ask=ask))
        return position

    def close_ask(self, position: int, outcome: Literal["allowed", "rejected", "cancelled"], result: str = "") -> None:
        def closed(tool: ToolUse) -> ToolUse:
            assert tool.ask
            ask = replace(tool.ask, is_open=False, was_rejected=outcome == "rejected")
            status = "cancelled" if outcome != "allowed" else "running" if ask.kind == "approval" else "completed"
            return replace(tool, ask=ask, status=status, result=result or tool.result)  # type: ignore[arg-type]

        self._change_call(position, closed)

    # Bubbles

    def _show_work(self) -> None:
        if self._unheard is not None:
            self._hidden.discard(self._unheard)
            self._put(self._unheard, self._bubbles[self._unheard])
            self._unheard = None
        if suspect := self._suspect:
            self._suspect = ""
            self._extend("text", suspect)

    def _extend(self, part: Literal["text", "thinking"], words: str) -> None:
        position = self.record.length - 1
        last = self._bubbles.get(position)
        so_far: str = getattr(last, part) if last and last.role == "assistant" else ""
        if last and 0 < len(so_far) < LONGEST_PROSE:
            grown = replace(last, text=so_far + words) if part == "text" else replace(last, thinking=so_far + words)
            self._put(position, grown, is_only_words=bool(so_far.strip()))
        else:
            self._add("assistant", **{part: words})

    def _update_call(self, update: Json) -> int:
        call, call_id = self.find_call(update), string(update.get("toolCallId"))
        position = self._calls[call_id][0] if call_id in self._calls else self._add("assistant")
        self._calls[call_id] = position, call
        bubble = self._bubbles[position]
        first, *rest = decode_call(bubble.id, call)
        if before := next(iter(bubble.tools), None):
            first = replace(
                first, ask=before.ask, status=before.status if before.status == "cancelled" else first.status
            )
        self._put(position, replace(bubble, tools=(first, *rest)))
        return position

    def _add_call(
        self, kind: ToolKind, name: str, status: Literal["running", "completed"], ask: Ask | None = None
    ) -> int:
        params = {"plan": ask.text} if ask and ask.kind == "plan" else {}
        subject = " ".join(question.prompt for question in ask.questions) if ask else ""
        call = ToolUse(str(self.record.length), name, kind, status, subject, params, ask=ask)
        return self._add("assistant", tools=(call,))

    def _change_call(self, position: int, change: Callable[[ToolUse], ToolUse]) -> None:
        bubble = self._bubbles[position]
        self._put(position, replace(bubble, tools=(change(bubble.tools[0]), *bubble.tools[1:])))

    def _add(self, role: Role, **parts: object) -> int:
        position, model = self.record.length, self.record.settings.get("model") if role == "assistant" else None
        self.record.length += 1
        self._put(position, Bubble(str(position), role, created_at=self._now(), model=model, **parts))  # type: ignore[arg-type]
        return position

    def _put(self, position: int, bubble: Bubble, is_only_words: bool = False) -> None:
        self._bubbles[position] = bubble
        self._unsaved.add(position)
        self.record.head = replace(self.record.head, active_at=self._now())
        self.touch(is_only_words)


def _for_thread(bubble: Bubble) -> Bubble:
    tools = tuple(
        replace(
            tool, params={}, result=tool.result and trim(tool.result, KEEP), error=tool.error and trim(tool.error, KEEP)
        )
        for tool in bubble.tools
    )
    limited = limit_bubble(replace(bubble, tools=tools))
    return replace(limited, text=bubble.text) if bubble.role == "user" else limited  # a receipt compares all its words


def _closed(tool: ToolUse, status: Literal["cancelled"]) -> ToolUse:
    if tool.status != "running":
        return tool
    return replace(tool, status=status, ask=tool.ask and replace(tool.ask, is_open=False))
