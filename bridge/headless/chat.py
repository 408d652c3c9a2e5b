"""A headless chat as it is being written: its record, and the bubbles of its last turn. It does no I/O."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Literal
from urllib.parse import quote

from bridge.cursor.decoding import record, records, string
from bridge.cursor.excerpts import TEXT_LIMIT
from bridge.cursor.layouts.headless import HeadlessRecord
from bridge.cursor.tools import clip_call
from bridge.cursor.watch.limits import KEEP, limit_bubble, limit_head, limit_todos
from bridge.headless.calls import decode_call, decode_todos, is_over, is_todo_update, merge_update
from bridge.headless.makes import Json, Make, is_watch, starts_background_command
from bridge.headless.permissions import complete_request, is_side_request
from bridge.headless.transcripts import BubbleRow
from bridge.model import Ask, Bubble, Role, ToolUse

Ending = Literal["finished", "stopped", "failed"]
LONGEST_PROSE = 10 * TEXT_LIMIT  # characters of one bubble; what follows begins the next
SHORTEST_REPEAT = 40  # characters of a whole message that, sent twice running, is shown once
_OURS = "\0"  # as the id of a message, which no chunk of the agent's then adds to
WENT_ON = "The agent went on by itself."


@dataclass(slots=True, eq=False)
class _Call:
    """A tool call, by whichever ids and messages it arrives."""

    position: int  # of its bubble
    fields: Json  # its `tool_call`, with the updates laid over it
    asks: tuple[Ask, ...] = ()
    is_announced: bool = True  # False while only a request has told of it, so that no update may ever end it
    may_ask_again: bool = False  # it has so far asked only for something on its way
    is_cancelled: bool = False

    @property
    def is_running(self) -> bool:
        return not (self.is_cancelled or is_over(self.fields))


class HeadlessChat:
    """`changed` is told whether the change is only more words, which can wait for others."""

    def __init__(
        self,
        kept: HeadlessRecord,
        now: Callable[[], float],
        changed: Callable[[str, bool], None],
        name_model: Callable[[str], str],
    ) -> None:
        self.record, self._now, self._changed, self._name_model = kept, now, changed, name_model
        self._bubbles: dict[int, Bubble] = {}  # by position
        self._unsaved: set[int] = set()
        self._calls: list[_Call] = []
        self._by_id: dict[str, _Call] = {}  # by the agent's id, which can hold anything, and can be used again
        self._todos: dict[str, Json] = {}
        self._prompt_position = 0
        self._unheard: int | None = None  # the position of a prompt that the agent has not begun on
        self._hidden: set[int] = set()
        self._suspect = ""  # a chunk that is a failure, unless the agent goes on
        self._message_id = ""  # of the message that the last chunk was part of
        self.make = Make()
        self.is_unsaved = False
        self.was_refused = False  # the agent turned the last prompt down before it had done anything
        self.background_commands = 0  # that the agent has started, and has not been woken by
        self.open_watches: set[str] = set()  # the ids of Cursor's `Watching:` calls, which outlast their turn
        self.is_asking_to_start = False  # with no checkpoint, so that the agent does not have the last prompt yet
        self.may_skip_checkpoint = False
        self.named_as_unsaved: set[str] = set()  # files that the thread has been told no checkpoint keeps

    @property
    def id(self) -> str:
        return self.record.head.id

    @property
    def prompt_id(self) -> str:
        """The id of the last prompt that was added since the bridge started."""
        return str(self._prompt_position)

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
        self._calls, self._by_id = [], {}

    def take_over(self, start: int, bubbles: list[Bubble]) -> None:
        """Hold the stored turn that a crash has left running, so that it can be ended."""
        self._bubbles = dict(enumerate(bubbles, start))

    # A turn

    def begin(self, prompt: str) -> None:
        """Begin a turn. Its prompt is a reply's receipt, so the thread sees it only once the agent works on it."""
        self.forget_saved()
        self.open_watches.clear()  # they end with their prompt
        position = self._add_prompt(text=prompt)
        if position:  # a chat's first prompt is no reply
            self._unheard = position
            self._hidden.add(position)

    def begin_answer(self, words: str) -> None:
        """Begin a turn with words that answer a request, so that the agent's work and calls go on in it."""
        self._add_prompt(text=words)
        for call in self._calls:
            if call.is_running and not call.asks:  # it may yet ask, which shows only in the last turn
                self._put(call.position, replace(self._bubbles[call.position], tools=()))
                call.position = self._add("assistant")
                self._write_call(call)

    def begin_unprompted(self) -> None:
        """Begin a turn for work that the agent has taken up by itself."""
        self.forget_saved()
        self.background_commands = max(self.background_commands - 1, 0)
        self._add_prompt(text="", is_injected=True)
        self.remark(WENT_ON)

    def _add_prompt(self, text: str, is_injected: bool = False) -> int:
        self._prompt_position = self._add("user", text=text, is_injected=is_injected)
        kept = self.record
        kept.head, kept.status, kept.reason = replace(kept.head, updated_at=self._now()), "running", ""
        self.was_refused = False
        return self._prompt_position

    def end(self, ending: Ending, reason: str = "") -> None:
        if ending == "finished" and self._suspect:
            ending, reason = "failed", self._suspect.strip()
            self.was_refused = self._unheard is not None
        elif ending == "finished":
            self.show_prompt()  # some of an agent's own commands answer nothing
        self._suspect = ""
        self.cancel_calls(has_finished=ending == "finished")
        if reason and ending != "finished":
            self._add("assistant", error=reason)
        self._unheard, self.record.status, self.record.reason = None, ending, reason
        self.touch()

    def cancel_calls(self, has_finished: bool = False) -> None:
        """End the calls that still run. Cursor leaves a call in progress for ever when its turn is cut off."""
        for call in (call for call in self._calls if call.is_running):
            was_only_approved = not call.is_announced and call.asks[-1].was_accepted
            if is_watch(call.fields) or (has_finished and was_only_approved):
                call.fields["status"] = "completed"
            else:
                call.is_cancelled = True
            self._write_call(call)
        # Those of a turn that a crash cut off are known only by their bubbles.
        for position, bubble in list(self._bubbles.items()):
            if any(tool.status == "running" for tool in bubble.tools):
                self._put(position, replace(bubble, tools=tuple(map(_cancel, bubble.tools))))

    def list_running_calls(self, since: int = 0) -> list[Json]:
        """Return the calls that the agent has begun and not ended, from that position of the chat on."""
        running = (call for call in self._calls if call.is_running and call.is_announced)
        return [call.fields for call in running if call.position >= since]

    def has_calls(self) -> bool:
        """Whether the agent has made a call or a request since its last prompt or wake."""
        return bool(self._calls)

    def remark(self, text: str) -> None:
        """Add words of the bridge's own."""
        self._add("assistant", text=text, is_injected=True, is_remark=True)

    def show_prompt(self) -> None:
        """Let the thread see the turn's prompt, now that the agent is known to have it."""
        if self._unheard is not None:
            self._hidden.discard(self._unheard)
            self._put(self._unheard, self._bubbles[self._unheard])
            self._unheard = None

    def take_update(self, update: Json) -> None:
        """Take a `session/update`. Kinds that are not named here say nothing of the turn."""
        text = string(record(update.get("content")).get("text"))
        if is_over(update):
            self.open_watches.discard(string(update.get("toolCallId")))
        match update.get("sessionUpdate"):
            case "agent_message_chunk" if self.make.is_failure_text(text):
                self._suspect += text
                if self.record.status == "finished":  # it came after the turn's end
                    self.end("finished")
            case "agent_message_chunk" if text:
                self._take_words("text", text, update)
            case "agent_thought_chunk" if text:
                self._take_words("thinking", text, update)
            case "tool_call":
                self._show_work()
                self._take_call(update)
            case "tool_call_update" if call := self._by_id.get(string(update.get("toolCallId"))):
                self._update_call(call, update)
            case "plan":
                self.take_todos(records(update.get("entries")), merges=False)
            case "session_info_update" if title := string(update.get("title")).strip():
                self.record.head = limit_head(replace(self.record.head, name=title))
                self.touch()

    def add_link(self, target: str) -> None:
        """Add prose that links to a file which the agent has made, so that a picture is posted like any other."""
        self._show_work()
        name = PurePath(target).name.replace("]", "").replace("[", "")
        self._add("assistant", text=f"[{name}]({quote(target, safe='/:%')})\n\n")
        self._message_id = _OURS

    def take_todos(self, entries: list[Json], merges: bool, call_id: str = "") -> None:
        """Take a to-do update. It counts as a call, unless it only repeats one."""
        self._show_work()
        self._set_todos(entries, merges)
        last = self._calls[-1] if self._calls and self._calls[-1].position == self.record.length - 1 else None
        if call := self._by_id.get(call_id):
            self._update_call(call, {"rawInput": {"_toolName": "updateTodos", **record(call.fields.get("rawInput"))}})
        elif call_id or not (last and is_todo_update(last.fields)):
            call = self._add_call(call_id, {"status": "completed", "rawInput": {"_toolName": "updateTodos"}})
            call.is_announced = False

    def _set_todos(self, entries: list[Json], merges: bool) -> None:
        earlier = self._todos if merges else {}
        keyed = {string(entry.get("id")) or str(place): entry for place, entry in enumerate(entries)}
        self._todos = earlier | {key: earlier.get(key, {}) | entry for key, entry in keyed.items()}
        self.record.todos = limit_todos(decode_todos(list(self._todos.values())))
        self.touch()

    # Requests

    def find_call(self, request: Json) -> Json:
        """Return what has been said of the running call that a request's `toolCall` is about, or nothing."""
        call = self._find_requesting_call(request)
        return dict(call.fields) if call else {}

    def open_ask(self, ask: Ask, request: Json) -> None:
        """Show a request on its call, which is added if the agent has not announced it."""
        if not self.is_asking_to_start:
            self._show_work()
        call, call_id = self._find_requesting_call(request), string(request.get("toolCallId"))
        if call is None:
            call = self._add_call(call_id, {})
            call.is_announced = False
        call.may_ask_again = is_side_request(request, call.fields)
        describes_call = not call.is_announced or (self._by_id.get(call_id) is call and not call.may_ask_again)
        if describes_call and ask.kind == "approval":
            # A request's content says what would be done, and must not pass for a result.
            described = complete_request(request, call.fields)
            announced = {} if described is request else {"content": call.fields.get("content")}
            call.fields = {key: value for key, value in described.items() if key not in ("content", "status")}
            call.fields |= announced
        call.asks += (ask,)
        self._write_call(call)

    def close_ask(self, ask: Ask) -> None:
        """Record how a request was settled. Its call goes on only if it was accepted."""
        for call in self._calls:
            if call.asks and call.asks[-1].id == ask.id:
                call.asks, call.is_cancelled = (*call.asks[:-1], ask), not ask.was_accepted
                if ask.was_accepted and ask.kind != "approval" and not call.is_announced:
                    call.fields["status"] = "completed"
                self._write_call(call)

    def _find_requesting_call(self, request: Json) -> _Call | None:
        def can_ask(call: _Call) -> bool:
            is_in_this_turn = call.position > self._prompt_position
            return call.is_running and is_in_this_turn and (call.may_ask_again or not call.asks)

        call = self._by_id.get(string(request.get("toolCallId")))
        if call and can_ask(call):
            return call
        if request.get("kind") != "fetch":
            return None
        # Cursor asks for a fetch under an id of its own.
        words = string(request.get("title")).split()
        fetches = (call for call in self._calls if call.fields.get("kind") == "fetch" and can_ask(call))
        return next((call for call in fetches if record(call.fields.get("rawInput")).get("url") in words), None)

    # Calls

    def _take_call(self, announced: Json) -> None:
        """Take a `tool_call`. Its id can be that of an earlier call, or of this one if a request came first."""
        call_id = string(announced.get("toolCallId"))
        call = self._by_id.get(call_id)
        if call and call.is_running:
            if not call.asks:  # it is announced anew
                call.fields = {}
        elif not (call and not call.is_announced and (is_over(announced) or is_todo_update(call.fields))):
            call = self._add_call(call_id, {})
        self._update_call(call, announced)

    def _update_call(self, call: _Call, update: Json) -> None:
        call.fields, call.is_announced = merge_update(call.fields, update), True
        arguments = record(call.fields.get("rawInput"))
        if is_watch(call.fields) and call.is_running:
            self.open_watches.add(string(update.get("toolCallId")))
        has_result = update.get("status") == "completed" and (update.get("content") or update.get("rawOutput"))
        if has_result and call.asks and not call.asks[-1].was_rejected:  # it withdrew its request, and went ahead
            call.is_cancelled = False
        if update.get("status") == "completed" and not call.is_cancelled:
            if is_todo_update(call.fields) and "_toolName" not in arguments:  # opencode sends no `plan`
                self._set_todos(records(arguments["todos"]), merges=bool(arguments.get("merge")))
            if arguments.get("targetModeId"):  # Cursor sends no update for that
                self.record.settings["mode"] = string(arguments["targetModeId"])
            self.background_commands += starts_background_command(call.fields)
        self._write_call(call)

    def _add_call(self, call_id: str, fields: Json) -> _Call:
        call = _Call(self._add("assistant"), fields)
        self._calls.append(call)
        if call_id:
            self._by_id[call_id] = call
        self._write_call(call)
        return call

    def _write_call(self, call: _Call) -> None:
        bubble = self._bubbles[call.position]
        tools = list(decode_call(bubble.id, call.fields, self.make))
        if call.is_cancelled:
            tools = [replace(tool, status="cancelled") for tool in tools]
        if call.asks:
            tools[0] = _with_asks(tools[0], call.asks)
        self._put(call.position, replace(bubble, tools=tuple(tools)))

    # Bubbles

    def _show_work(self) -> None:
        self.show_prompt()
        if suspect := self._suspect:
            self._suspect = ""
            self._extend("text", suspect)

    def _take_words(self, part: Literal["text", "thinking"], words: str, update: Json) -> None:
        self._show_work()
        last = self._bubbles.get(self.record.length - 1)
        if last and last.role == "assistant" and len(words) >= SHORTEST_REPEAT and last.text == words:
            return  # Claude and qwen send some of their own notices twice
        message_id = string(update.get("messageId")) or string(record(update.get("_meta")).get("source"))
        is_next_message, self._message_id = message_id != self._message_id, message_id
        self._extend(part, words, is_next_message)

    def _extend(self, part: Literal["text", "thinking"], words: str, is_next_message: bool = False) -> None:
        position = self.record.length - 1
        last = self._bubbles.get(position)
        so_far: str = getattr(last, part) if last and last.role == "assistant" and not last.is_remark else ""
        if last and 0 < len(so_far) < LONGEST_PROSE and not is_next_message:
            grown = replace(last, text=so_far + words) if part == "text" else replace(last, thinking=so_far + words)
            self._put(position, grown, is_only_words=bool(so_far.strip()))
        else:
            self._add("assistant", **{part: words})

    def _add(self, role: Role, **parts: object) -> int:
        position, model = self.record.length, None
        if role == "assistant" and (chosen := self.record.settings.get("model")):
            model = self._name_model(chosen)
        self.record.length += 1
        self._put(position, Bubble(str(position), role, created_at=self._now(), model=model, **parts))  # type: ignore[arg-type]
        return position

    def _put(self, position: int, bubble: Bubble, is_only_words: bool = False) -> None:
        self._bubbles[position] = bubble
        self._unsaved.add(position)
        self.record.head = replace(self.record.head, active_at=self._now())
        self.touch(is_only_words)


def _for_thread(bubble: Bubble) -> Bubble:
    """Cut a bubble to what a thread shows of it, and what the privacy rule needs to judge its calls."""
    tools = tuple(clip_call(tool, KEEP) for tool in bubble.tools)
    limited = limit_bubble(replace(bubble, tools=tools))
    return replace(limited, text=bubble.text) if bubble.role == "user" else limited  # a receipt compares all its words


def _with_asks(tool: ToolUse, asks: tuple[Ask, ...]) -> ToolUse:
    """Give a call its requests. One that asks a question or offers a plan is stored under that name."""
    *earlier, ask = asks
    tool = replace(tool, ask=ask, earlier_asks=tuple(earlier))
    if ask.kind == "plan":
        return replace(tool, name="CreatePlan", kind="plan", subject="", params={"plan": ask.text})
    if ask.kind == "question":
        subject = " ".join(question.prompt for question in ask.questions)
        return replace(
            tool, name="AskQuestion", kind="question", subject=subject, params={}, result=ask.answer or tool.result
        )
    if ask.edits and not tool.files:
        files = tuple(edit.path for edit in ask.edits)
        return replace(tool, subject=", ".join(files), files=files)
    return tool


def _cancel(tool: ToolUse) -> ToolUse:
    if tool.status != "running":
        return tool
    return replace(tool, status="cancelled", ask=tool.ask and replace(tool.ask, is_open=False))
