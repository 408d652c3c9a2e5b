"""Builds a headless chat's transcript from its agent's updates. It does no I/O."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Literal
from urllib.parse import quote

from bridge.base.model import Ask, Bubble, Role, ToolUse
from bridge.base.usage import Usage
from bridge.cursor.decoding import record, records, string
from bridge.cursor.excerpts import TEXT_LIMIT
from bridge.cursor.layouts.headless import HeadlessRecord
from bridge.cursor.tools import clip_call
from bridge.cursor.watch.rows import KEPT_CHARS, limit_bubble, limit_head, limit_todos
from bridge.daemon.agents.acp.advertised import apply_usage, read_commands, read_options
from bridge.daemon.agents.acp.content import (
    AgentMake,
    Json,
    decode_call,
    decode_todos,
    has_call_ended,
    is_todo_update,
    is_watch,
    merge_update,
    starts_background_command,
)
from bridge.daemon.agents.acp.permissions import complete_request, is_side_request
from bridge.daemon.wording import NOTE_OPENING, is_slash_command

Ending = Literal["finished", "stopped", "failed"]
BubbleRow = tuple[int, Bubble, Bubble]  # its position, as a thread shows it, and whole

MAX_PROSE_LENGTH = 10 * TEXT_LIMIT  # characters of one bubble; what follows begins the next
MIN_REPEAT_LENGTH = 40  # characters of a whole message that, sent twice running, is shown once
_OWN_MESSAGE_ID = "\0"  # as the id of a message, which no chunk of the agent's then adds to
RESUMED_BY_ITSELF = "The agent went on by itself."


@dataclass(slots=True, eq=False)
class _TrackedCall:
    """A tool call, by whichever ids and messages it arrives."""

    position: int  # of its bubble
    fields: Json  # its `tool_call`, with the updates laid over it
    asks: tuple[Ask, ...] = ()
    is_announced: bool = True  # False while only a request has named it, so that no update may ever end it
    may_ask_again: bool = False  # it has so far asked only for something on its way
    is_cancelled: bool = False

    @property
    def is_running(self) -> bool:
        """Whether the call has neither ended nor been cancelled."""
        return not (self.is_cancelled or has_call_ended(self.fields))


class HeadlessChat:
    """A headless chat in memory: its stored record, and the bubbles of its last turn.

    `on_change` is called with the chat's id, and with whether the change is only streamed text, which can be batched.
    """

    def __init__(
        self,
        chat_record: HeadlessRecord,
        now: Callable[[], float],
        on_change: Callable[[str, bool], None],
        name_model: Callable[[str], str],
    ) -> None:
        self.record, self._now, self._on_change, self._name_model = chat_record, now, on_change, name_model
        self._bubbles: dict[int, Bubble] = {}  # by position
        self._unsaved: set[int] = set()
        self._calls: list[_TrackedCall] = []
        self._by_id: dict[str, _TrackedCall] = {}  # by the agent's id, which can hold anything, and can be used again
        self._todos: dict[str, Json] = {}
        self._prompt_position = 0
        self._unstarted_prompt: int | None = None  # the position of a prompt that the agent has not begun on
        self._hidden: set[int] = set()
        self._failure_text = ""  # a chunk that is a failure, unless the agent goes on
        self._message_id = ""  # of the message that the last chunk was part of
        self.make = AgentMake()
        self.is_unsaved = False
        self.was_refused = False  # the agent turned the last prompt down before it had done anything
        self.background_commands = 0  # that the agent has started, and has not been woken by
        self.open_watches: set[str] = set()  # the ids of Cursor's `Watching:` calls, which outlast their turn
        self.is_asking_to_start = False  # with no checkpoint, so that the agent does not have the last prompt yet
        self.may_skip_checkpoint = False
        self.reported_left_out: set[str] = set()  # files that the thread has been told no checkpoint keeps

    @property
    def id(self) -> str:
        """The chat's id, which is the bridge's own and not that of the agent's session."""
        return self.record.head.id

    @property
    def prompt_id(self) -> str:
        """The id of the last prompt that was added since the bridge started."""
        return str(self._prompt_position)

    def touch(self, is_text_only: bool = False) -> None:
        """Mark the chat as changed and unsaved, and call `on_change`."""
        self.record.revision += 1
        self.is_unsaved = True
        self._on_change(self.id, is_text_only)

    def take_unsaved(self) -> tuple[HeadlessRecord, list[BubbleRow]]:
        """Return copies of the record and the unsaved bubbles, and mark them saved. `restore_unsaved` undoes that."""
        rows = []
        for position in sorted(self._unsaved):
            bubble = self._bubbles[position]
            for_thread = replace(bubble, text="") if position in self._hidden else _clip_for_thread(bubble)
            rows.append((position, for_thread, bubble))
        self._unsaved, self.is_unsaved = set(), False
        copy = replace(self.record, session_ids=list(self.record.session_ids), settings=dict(self.record.settings))
        return copy, rows

    def restore_unsaved(self, rows: list[BubbleRow]) -> None:
        """Mark rows from `take_unsaved` as unsaved again, after their write has failed."""
        for position, _, whole in rows:
            self._bubbles.setdefault(position, whole)
            self._unsaved.add(position)
        self.is_unsaved = True

    def forget_saved(self) -> None:
        """Drop the saved bubbles and the calls from memory, once nothing more can be added to their turn."""
        self._bubbles = {position: self._bubbles[position] for position in self._unsaved}
        self._calls, self._by_id = [], {}

    def restore_turn(self, start: int, bubbles: list[Bubble]) -> None:
        """Load the bubbles of a stored turn that a crash has left running, so that it can be ended."""
        self._bubbles = dict(enumerate(bubbles, start))

    # A turn

    def begin(self, prompt: str) -> None:
        """Begin a turn. Its prompt is a reply's receipt, so the thread sees it only once the agent works on it."""
        self.forget_saved()
        self.open_watches.clear()  # they end with their prompt
        position = self._add_prompt(text=prompt)
        if position:  # a chat's first prompt is no reply
            self._unstarted_prompt = position
            self._hidden.add(position)

    def begin_answer(self, words: str) -> None:
        """Begin a turn with words that answer a request, so that the agent's work and calls go on in it."""
        self._add_prompt(text=words)
        for call in self._calls:
            if call.is_running and not call.asks:  # it may yet ask, which shows only in the last turn
                self._put_bubble(call.position, replace(self._bubbles[call.position], tools=()))
                call.position = self._add_bubble("assistant")
                self._write_call(call)

    def begin_unprompted(self) -> None:
        """Begin a turn for work that the agent has taken up by itself."""
        self.forget_saved()
        self.background_commands = max(self.background_commands - 1, 0)
        self._add_prompt(text="", is_injected=True)
        self.remark(RESUMED_BY_ITSELF)

    def begin_resumed(self, position: int, message: Bubble) -> None:
        """Begin a turn that finishes one which was cut off. It quotes `message`, which so gets its receipt at last."""
        self.forget_saved()
        self.open_watches.clear()
        self._hidden.discard(position)
        self._put_bubble(position, message)
        self._add_prompt(text="", is_injected=True)

    def cut_off(self, reason: str) -> None:
        """End the turn as failed because its agent's process has ended, so that it can be resumed."""
        self.record.is_cut_off = True
        self.end("failed", reason)

    def _add_prompt(self, text: str, is_injected: bool = False) -> int:
        self._prompt_position = self._add_bubble("user", text=text, is_injected=is_injected)
        self._note_usage()
        chat_record = self.record
        chat_record.head = replace(chat_record.head, updated_at=self._now())
        chat_record.status, chat_record.reason = "running", ""
        chat_record.is_cut_off = False
        self.was_refused = False
        return self._prompt_position

    def end(self, ending: Ending, reason: str = "") -> None:
        """End the turn and its running calls. A turn that finishes on one of Cursor's failure texts has failed."""
        if ending == "finished" and self._failure_text:
            ending, reason = "failed", self._failure_text.strip()
            self.was_refused = self._unstarted_prompt is not None
        elif ending == "finished":
            self.show_prompt()  # some of an agent's own commands answer nothing
        self._failure_text = ""
        self.cancel_calls(has_finished=ending == "finished")
        if reason and ending != "finished":
            self._add_bubble("assistant", error=reason)
        self._unstarted_prompt, self.record.status, self.record.reason = None, ending, reason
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
                self._put_bubble(position, replace(bubble, tools=tuple(map(_cancel_if_running, bubble.tools))))

    def list_running_calls(self, since: int = 0) -> list[Json]:
        """Return the calls that the agent has begun and not ended, from that position of the chat on."""
        running = (call for call in self._calls if call.is_running and call.is_announced)
        return [call.fields for call in running if call.position >= since]

    def has_calls(self) -> bool:
        """Whether the agent has made a call or a request since its last prompt or wake."""
        return bool(self._calls)

    def remark(self, text: str) -> None:
        """Add a note from the bridge itself to the transcript."""
        self._add_bubble("assistant", text=text, is_injected=True, is_remark=True)

    def show_prompt(self) -> None:
        """Let the thread see the turn's prompt, now that the agent is known to have it."""
        if self._unstarted_prompt is not None:
            self._hidden.discard(self._unstarted_prompt)
            self._put_bubble(self._unstarted_prompt, self._bubbles[self._unstarted_prompt])
            self._unstarted_prompt = None

    def apply_update(self, update: Json) -> None:
        """Apply a `session/update` to the turn. Kinds that say nothing of the turn are ignored."""
        text = string(record(update.get("content")).get("text"))
        if has_call_ended(update):
            self.open_watches.discard(string(update.get("toolCallId")))
        match update.get("sessionUpdate"):
            case "agent_message_chunk" if self.make.is_failure_text(text):
                self._failure_text += text
                if self.record.status == "finished":  # it came after the turn's end
                    self.end("finished")
            case "agent_message_chunk" if text:
                self._apply_chunk("text", text, update)
            case "agent_thought_chunk" if text:
                self._apply_chunk("thinking", text, update)
            case "tool_call":
                self._confirm_working()
                self._apply_call(update)
            case "tool_call_update" if call := self._by_id.get(string(update.get("toolCallId"))):
                self._update_call(call, update)
            case "plan":
                self.apply_todos(records(update.get("entries")), merges=False)
            case "session_info_update" if title := string(update.get("title")).split(NOTE_OPENING)[0].strip():
                self.record.head = limit_head(replace(self.record.head, name=title))
                self.touch()
            case "usage_update":
                apply_usage(self.record, update)
                self._note_usage()
                self.touch(is_text_only=True)
            case "config_option_update":
                self.take_options(update)
                current = {option.id: option.current for option in self.record.options}
                chosen = self.record.chosen_options
                self.record.chosen_options = {key: current.get(key, value) for key, value in chosen.items()}

    def add_link(self, target: str) -> None:
        """Add prose that links to a file which the agent has made, so that a picture is posted like any other."""
        self._confirm_working()
        name = PurePath(target).name.replace("]", "").replace("[", "")
        self._add_bubble("assistant", text=f"[{name}]({quote(target, safe='/:%')})\n\n")
        self._message_id = _OWN_MESSAGE_ID

    def apply_todos(self, entries: list[Json], merges: bool, call_id: str = "") -> None:
        """Replace the to-do list, or merge into it. The update is shown as a call, unless it only repeats one."""
        self._confirm_working()
        self._set_todos(entries, merges)
        last = self._calls[-1] if self._calls else None
        is_repeat = last and last.position == self.record.length - 1 and is_todo_update(last.fields)
        if call := self._by_id.get(call_id):
            self._update_call(call, {"rawInput": {"_toolName": "updateTodos", **record(call.fields.get("rawInput"))}})
        elif call_id or not is_repeat:
            call = self._add_call(call_id, {"status": "completed", "rawInput": {"_toolName": "updateTodos"}})
            call.is_announced = False

    def _set_todos(self, entries: list[Json], merges: bool) -> None:
        earlier = self._todos if merges else {}
        keyed = {string(entry.get("id")) or str(place): entry for place, entry in enumerate(entries)}
        self._todos = earlier | {key: earlier.get(key, {}) | entry for key, entry in keyed.items()}
        self.record.todos = limit_todos(decode_todos(list(self._todos.values())))
        self.touch()

    # What the agent says of its session

    def take_commands(self, update: Json) -> None:
        """Replace the chat's commands with those of an `available_commands_update`."""
        if (commands := read_commands(update)) != self.record.commands:
            self.record.commands = commands
            self.touch(is_text_only=True)

    def is_command(self, prompt: str) -> bool:
        """Return whether a prompt runs one of the agent's commands, listed or not, and so must go by itself."""
        first_word = prompt.split(maxsplit=1)[:1]
        return is_slash_command(prompt) or any(first_word == [f"/{each.name}"] for each in self.record.commands)

    def take_options(self, message: Json) -> None:
        """Replace the chat's options with those of a result or an update, if it lists them."""
        if "configOptions" in message and (options := read_options(message)) != self.record.options:
            self.record.options = options
            self.touch(is_text_only=True)

    def choose_option(self, option_id: str, value: str) -> None:
        """Record the user's choice for an option, which every later start of the agent repeats."""
        chat_record = self.record
        chat_record.chosen_options = chat_record.chosen_options | {option_id: value}
        chat_record.options = tuple(
            replace(option, current=value) if option.id == option_id else option for option in chat_record.options
        )
        self.touch()

    def _note_usage(self) -> None:
        """Copy the chat's usage to its last bubble that history shows. That is no sign of activity."""
        if self.record.usage == Usage():
            return
        for position in range(self.record.length - 1, -1, -1):
            bubble = self._bubbles.get(position)
            if bubble is None:
                return
            if not bubble.is_injected:
                self._bubbles[position] = replace(bubble, usage=self.record.usage)
                self._unsaved.add(position)
                return

    # Requests

    def find_call(self, request: Json) -> Json:
        """Return the fields of the running call that a request's `toolCall` is about, or an empty dict."""
        call = self._find_requesting_call(request)
        return dict(call.fields) if call else {}

    def open_ask(self, ask: Ask, request: Json) -> None:
        """Show a request on its call, which is added if the agent has not announced it."""
        if not self.is_asking_to_start:
            self._confirm_working()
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

    def _find_requesting_call(self, request: Json) -> _TrackedCall | None:
        def can_ask(call: _TrackedCall) -> bool:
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

    def _apply_call(self, announced: Json) -> None:
        """Apply a `tool_call`. Its id can be that of an earlier call, or of this one if a request came first."""
        call_id = string(announced.get("toolCallId"))
        call = self._by_id.get(call_id)
        if call and call.is_running:
            if not call.asks:  # it is announced anew
                call.fields = {}
        elif call is None or call.is_announced or not (has_call_ended(announced) or is_todo_update(call.fields)):
            call = self._add_call(call_id, {})
        self._update_call(call, announced)

    def _update_call(self, call: _TrackedCall, update: Json) -> None:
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

    def _add_call(self, call_id: str, fields: Json) -> _TrackedCall:
        call = _TrackedCall(self._add_bubble("assistant"), fields)
        self._calls.append(call)
        if call_id:
            self._by_id[call_id] = call
        self._write_call(call)
        return call

    def _write_call(self, call: _TrackedCall) -> None:
        """Rewrite a call's bubble from its fields and requests."""
        bubble = self._bubbles[call.position]
        tools = list(decode_call(bubble.id, call.fields, self.make))
        if call.is_cancelled:
            tools = [replace(tool, status="cancelled") for tool in tools]
        if call.asks:
            tools[0] = _with_asks(tools[0], call.asks)
        self._put_bubble(call.position, replace(bubble, tools=tuple(tools)))

    # Bubbles

    def _confirm_working(self) -> None:
        """Record that the agent is working: show its prompt, and treat any held failure text as ordinary prose."""
        self.show_prompt()
        if held_text := self._failure_text:
            self._failure_text = ""
            self._append_text("text", held_text)

    def _apply_chunk(self, part: Literal["text", "thinking"], words: str, update: Json) -> None:
        self._confirm_working()
        last = self._bubbles.get(self.record.length - 1)
        if last and last.role == "assistant" and len(words) >= MIN_REPEAT_LENGTH and last.text == words:
            return  # Claude and qwen send some of their own notices twice
        message_id = string(update.get("messageId")) or string(record(update.get("_meta")).get("source"))
        is_next_message, self._message_id = message_id != self._message_id, message_id
        self._append_text(part, words, is_next_message)

    def _append_text(self, part: Literal["text", "thinking"], words: str, is_next_message: bool = False) -> None:
        """Append text to the last bubble, or to a new one if that is of another kind or message, or is full."""
        position = self.record.length - 1
        last = self._bubbles.get(position)
        so_far = ""
        if last and last.role == "assistant" and not last.is_remark:
            so_far = getattr(last, part)
        if last and 0 < len(so_far) < MAX_PROSE_LENGTH and not is_next_message:
            grown = replace(last, text=so_far + words) if part == "text" else replace(last, thinking=so_far + words)
            self._put_bubble(position, grown, is_text_only=bool(so_far.strip()))
        else:
            self._add_bubble("assistant", **{part: words})

    def _add_bubble(self, role: Role, **parts: object) -> int:
        position, model = self.record.length, None
        if role == "assistant" and (chosen := self.record.settings.get("model")):
            model = self._name_model(chosen)
        self.record.length += 1
        self._put_bubble(position, Bubble(str(position), role, created_at=self._now(), model=model, **parts))  # type: ignore[arg-type]
        return position

    def _put_bubble(self, position: int, bubble: Bubble, is_text_only: bool = False) -> None:
        self._bubbles[position] = bubble
        self._unsaved.add(position)
        self.record.head = replace(self.record.head, active_at=self._now())
        self.touch(is_text_only)


def _clip_for_thread(bubble: Bubble) -> Bubble:
    """Cut a bubble to what a thread shows of it, and what the privacy rule needs to judge its calls."""
    tools = tuple(clip_call(tool, KEPT_CHARS) for tool in bubble.tools)
    limited = limit_bubble(replace(bubble, tools=tools))
    return replace(limited, text=bubble.text) if bubble.role == "user" else limited  # a receipt compares all its words


def _with_asks(tool: ToolUse, asks: tuple[Ask, ...]) -> ToolUse:
    """Return a call with its requests attached. One that asks a question or offers a plan is renamed to say so."""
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


def _cancel_if_running(tool: ToolUse) -> ToolUse:
    if tool.status != "running":
        return tool
    return replace(tool, status="cancelled", ask=tool.ask and replace(tool.ask, is_open=False))
