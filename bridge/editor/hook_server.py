"""Answers Cursor's hooks: passes on what they tell, and keeps a `stop` hook waiting until there is a reply for it."""

import time
from collections import OrderedDict, deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol

from bridge import paths
from bridge.cursor.decoding import encodable
from bridge.cursor.excerpts import shorten, shorten_prompt, take_start
from bridge.editor import hook
from bridge.editor.learnt import Notebook
from bridge.editor.steering import Steering
from bridge.editor.waits import Waiter, Waits
from bridge.live import HookEvent
from bridge.sync.closing import find_closing_question
from bridge.sync.wording import digest

LINGER_SECONDS = 15.0  # for the turn to settle and the inbox to hand over what is queued, however short the wait
SPARE_SECONDS = 60  # before its `timeout`, by which a hook has left
UNSAVED_SECONDS = 90  # for Cursor to save a new chat and its workspace, since a first turn can end sooner
ECHO_SECONDS = 2.0  # the same event again within this time is one event, fired by two entries
MOST_COMMANDS = 200
MOST_CHATS = 1000  # that are remembered, not counting those of the last hour
RECENT_SECONDS = 3600
ACTIVITY = frozenset(
    {"afterAgentResponse", "afterAgentThought", "afterFileEdit", "afterMCPExecution", "postToolUseFailure"}
)

NOTE = (
    "The user is following from a phone, and cannot answer the question tool's card there. "
    "To ask something, ask in prose and end your turn. To show a picture or another file, link its path in Markdown."
)


class ReplyProspects(Protocol):
    """Hooks also fire for excluded projects and for runs that nobody can answer, and those are not kept waiting."""

    def could_get_reply(self, chat_id: str) -> bool: ...

    def is_unknown(self, chat_id: str) -> bool: ...

    def has_queued_reply(self, chat_id: str) -> bool: ...


@dataclass(frozen=True, slots=True)
class _Heard:
    """An event without its text."""

    kind: str
    at: float
    generation: str
    identity: str


@dataclass(slots=True)
class _Chat:
    touched_at: float = 0
    last: _Heard | None = None
    version: str = ""  # of its Cursor
    generations: tuple[str, str] = ("", "")  # of the last prompt but one, and of the last
    has_moved_on: bool = False  # any hook from before our start is out of date
    prompts_ahead: int = 0  # heard from a hook, and not yet from the disk
    is_inline_edit: bool = False
    has_note: bool = False  # in this turn
    has_question: bool = False  # at the end of this turn's answer


class HookServer:
    """The daemon's end of every hook. It keeps none waiting until a route asks for that."""

    def __init__(self, clock: Callable[[], float] = time.time, notebook: Notebook | None = None) -> None:
        self._clock, self.notebook = clock, notebook or Notebook()
        self.waits, self.steering = Waits(clock, self.notebook), Steering(paths.state_dir(), clock)
        self._known: ReplyProspects | None = None
        self.wait_seconds = 0.0
        self.on_event: list[Callable[[HookEvent], None]] = []
        self.on_reattach: list[Callable[[], None]] = []  # a hook from before a restart is back, which is no event
        # Whether to give a chat's agent NOTE. It is told the prompt, or None in the middle of a turn.
        self.wants_note: Callable[[str, str | None], bool] = lambda chat_id, prompt: False
        self._chats: OrderedDict[str, _Chat] = OrderedDict()  # least recently touched first
        self._commands: deque[tuple[str, float]] = deque(maxlen=MOST_COMMANDS)  # that have run, and when they ended
        self._prompts_have_modes = False
        self._is_closed = False

    # The hooks' side

    async def handle(self, payload: dict[str, Any]) -> dict[str, Any]:
        """Take one hook's payload, and return its answer. At a turn's end, that waits for a reply."""
        if self._is_closed:
            return {hook.COME_BACK: True}
        if payload.get(hook.ASKS_WAIT):
            return {hook.WAIT_SECONDS: max(self.wait_seconds, LINGER_SECONDS)}
        version = self.notebook.see_version(payload.get("cursor_version"))
        chat_id = _find_chat_id(payload)
        if chat_id is None:
            return {}
        # None of these is a sign of life: a call in the background can end long after its turn.
        match payload.get("hook_event_name"):
            case "preToolUse":
                return self.steering.judge(chat_id, _find_generation(payload))
            case "postToolUse":
                return self._give_note(chat_id, None)
            case "afterShellExecution":
                self._commands.append((_command_key(chat_id, payload.get("command")), self._clock()))
                return {}
        event = _event(chat_id, payload, self._clock())
        if event is None or self._is_inline_edit(event, payload):
            return {}
        event = self._place_in_turn(event, _find_generation(payload))
        self._touch(chat_id).version = version
        if hook.WAITING_SINCE in payload:
            return await self._reattach(event, payload)
        if self._is_echo(event, payload):
            return {}
        if event.kind == "stop":
            return await self._take_ending(event, payload)
        if event.kind == "prompt":
            return self._take_prompt(event)
        if event.text:
            self._touch(chat_id).has_question = bool(find_closing_question(event.text))
        self._announce(event)
        return {}

    def _place_in_turn(self, event: HookEvent, generation: str) -> HookEvent:
        """A turn's last hooks can come after the next prompt's."""
        chat = self._touch(event.chat_id)
        if event.kind == "prompt" and generation != chat.generations[1]:
            chat.generations = chat.generations[1], generation
        return replace(event, generation=generation, is_late=bool(generation) and generation == chat.generations[0])

    def _take_prompt(self, event: HookEvent) -> dict[str, Any]:
        self._begin_turn(event.chat_id, event.text)
        self._touch(event.chat_id).prompts_ahead += 1
        self._announce(event)
        return self._give_note(event.chat_id, event.text)

    def _begin_turn(self, chat_id: str, prompt: str | None) -> None:
        chat = self._touch(chat_id)
        chat.has_note = chat.has_question = False
        self.waits.see_prompt(chat_id, prompt)
        self.steering.end_turn(chat_id)
        self._move_on(chat_id)

    def _give_note(self, chat_id: str, prompt: str | None) -> dict[str, Any]:
        chat = self._touch(chat_id)
        if chat.has_note or chat.is_inline_edit or not self.wants_note(chat_id, prompt):
            return {}
        chat.has_note = True
        return {"additional_context": NOTE}

    async def _take_ending(self, event: HookEvent, payload: dict[str, Any]) -> dict[str, Any]:
        self._move_on(event.chat_id)
        # To Cursor, a turn that has heeded the request to stop has completed.
        told = replace(event, status="aborted") if self.steering.end_turn(event.chat_id) else event
        waiter = self._make_waiter(event, payload, event.at, event.at + self._choose_wait(event))
        if waiter.until <= event.at:
            self._announce(told)
            return {}
        return await self.waits.hold(event.chat_id, waiter, lambda: self._announce(told))

    def _choose_wait(self, event: HookEvent) -> float:
        if self._known is None or not self._is_worth_waiting(self._known, event.chat_id, event.at):
            return 0
        if event.status == "aborted" and not self.waits_after_stop(event.chat_id):
            return 0
        return max(self.wait_seconds, LINGER_SECONDS if self._known.has_queued_reply(event.chat_id) else 0)

    def _is_worth_waiting(self, known: ReplyProspects, chat_id: str, since: float) -> bool:
        """A chat that Cursor has yet to save has the benefit of the doubt, since its hook cannot be called back."""
        return known.could_get_reply(chat_id) or (self._clock() - since < UNSAVED_SECONDS and known.is_unknown(chat_id))

    def _make_waiter(self, event: HookEvent, payload: dict[str, Any], since: float, until: float) -> Waiter:
        timeout, chat = payload.get(hook.TIMEOUT), self._touch(event.chat_id)
        timeout = timeout if isinstance(timeout, int | float) else hook.USUAL_TIMEOUT
        until = min(until, since + timeout - min(SPARE_SECONDS, timeout / 4))
        is_relayed = bool(payload.get(hook.IS_RELAYED))
        waiter = Waiter(since, until, event.status or "", chat.version, is_relayed, chat.has_question)
        if (known := self._known) and known.is_unknown(event.chat_id):
            waiter.is_wanted = lambda: self._is_worth_waiting(known, event.chat_id, since)
        return waiter

    def _announce(self, event: HookEvent) -> None:
        for listener in self.on_event:
            listener(event)

    def _announce_return(self) -> None:
        for listener in self.on_reattach:
            listener()

    def _touch(self, chat_id: str) -> _Chat:
        """What is remembered of a chat, which is now the last to be forgotten."""
        chat = self._chats.setdefault(chat_id, _Chat())
        chat.touched_at = now = self._clock()
        self._chats.move_to_end(chat_id)
        while len(self._chats) > MOST_CHATS:
            if now - next(iter(self._chats.values())).touched_at <= RECENT_SECONDS:
                break
            self._chats.popitem(last=False)
        return chat

    def _is_inline_edit(self, event: HookEvent, payload: dict[str, Any]) -> bool:
        """An inline edit's prompt has no mode. That tells it apart only in a Cursor whose other prompts have one."""
        chat = self._touch(event.chat_id)
        is_cli = str(payload.get("cursor_version"))[:4].isdigit()  # its version is a date, and it has no inline edits
        if event.kind == "prompt" and not is_cli:
            if payload.get("composer_mode"):
                self._prompts_have_modes = True
                chat.is_inline_edit = False
            elif self._prompts_have_modes and chat.last is None:
                chat.is_inline_edit = True
        return chat.is_inline_edit

    def _is_echo(self, event: HookEvent, payload: dict[str, Any]) -> bool:
        """Whether this repeats the chat's last event, or trails the end of its own turn. If not, it is noted."""
        generation = event.generation
        identity = digest(payload["hook_event_name"], event.text, event.status, payload.get("loop_count"))
        chat = self._touch(event.chat_id)
        last = chat.last
        if last and generation and last.generation == generation and abs(event.at - last.at) < ECHO_SECONDS:
            is_straggler = event.kind == "activity" and last.kind == "stop"
            if is_straggler or identity == last.identity:
                return True
        chat.last = _Heard(event.kind, event.at, generation, identity)
        return False

    async def _reattach(self, event: HookEvent, payload: dict[str, Any]) -> dict[str, Any]:
        chat_id, since, until = event.chat_id, payload[hook.WAITING_SINCE], payload.get(hook.WAITING_UNTIL)
        if not (isinstance(since, int | float) and isinstance(until, int | float)):
            return {}
        # A relay can be lost while this server stays, and then the hook of the chat's latest turn is still good.
        chat, generation = self._touch(chat_id), event.generation
        is_latest = payload.get(hook.IS_RELAYED) and generation and chat.last and chat.last.generation == generation
        if chat.has_moved_on and not is_latest:
            return {}
        if (rival := self.waits.find(chat_id)) and rival.since >= since:
            return {}
        waiter = self._make_waiter(event, payload, since, min(until, since + self.wait_seconds))
        return await self.waits.hold(chat_id, waiter, self._announce_return)

    def _move_on(self, chat_id: str) -> None:
        self._touch(chat_id).has_moved_on = True
        self.waits.dismiss(chat_id, {})

    # The daemon's side

    def keep_waiting(self, minutes: float, known: ReplyProspects) -> None:
        """From now on, hold the hook of each turn that ends for that long, if a reply could come."""
        self.wait_seconds, self._known = min(minutes * 60, hook.LONGEST_WAIT_SECONDS), known

    def reachable_until(self, chat_id: str) -> float | None:
        waiter = self.waits.find(chat_id)
        return self.waits.foresee_end(waiter) if waiter else None

    def waiting_chats(self) -> set[str]:
        return self.waits.list_chats()

    def waits_after_stop(self, chat_id: str) -> bool:
        """It does until the chat's Cursor has shown that it ignores a follow-up after a stopped turn."""
        self.waits.note_ignored()
        chat = self._chats.get(chat_id)
        return not (self.notebook[chat.version] if chat and chat.version else self.notebook.current).ignores("aborted")

    def ask_to_stop(self, chat_id: str, is_stop: bool) -> None:
        """Have the running turn's further calls denied. Raises OSError if the hook cannot be told."""
        last = self._touch(chat_id).last
        self.steering.ask(chat_id, last.generation if last and last.kind != "stop" else "", is_stop)

    def has_run(self, chat_id: str, command: str, since: float) -> bool:
        wanted = _command_key(chat_id, command)
        return any(key == wanted and at > since for key, at in self._commands)

    def release(self, chat_id: str) -> None:
        """The disk shows a new prompt in this chat, so a hook waiting since before that prompt is let go."""
        # The disk lags: after a quick turn, the waiter is already the one for this very prompt.
        chat = self._touch(chat_id)
        if chat.prompts_ahead:
            chat.prompts_ahead -= 1
        else:
            chat.last = chat.last and replace(chat.last, generation="")
            self._begin_turn(chat_id, None)

    async def close(self) -> None:
        """Release every waiter. Its hook looks for the next daemon, in case this is a restart."""
        self._is_closed = True
        await self.waits.dismiss_all({hook.COME_BACK: True})


def _command_key(chat_id: object, command: object) -> str:
    return digest(chat_id, *take_start(str(command)).split())


def _find_chat_id(payload: dict[str, Any]) -> str | None:
    """None also for a subagent."""
    chat_id = payload.get("conversation_id")
    if not chat_id or not isinstance(chat_id, str):
        return None
    return None if chat_id.startswith("task-") or payload.get("parent_conversation_id") else chat_id


def _find_generation(payload: dict[str, Any]) -> str:
    return str(payload.get("generation_id") or "")


def _event(chat_id: str, payload: dict[str, Any], now: float) -> HookEvent | None:
    match payload:
        case {"hook_event_name": "beforeSubmitPrompt"}:
            text = payload.get("prompt")
            return HookEvent(chat_id, "prompt", now, text=shorten_prompt(text) if isinstance(text, str) else "")
        case {"hook_event_name": "stop", "status": "completed" | "aborted" | "error"}:
            return HookEvent(chat_id, "stop", now, status=payload["status"])
        case {"hook_event_name": "afterAgentResponse", "text": str(answer)}:
            return HookEvent(chat_id, "activity", now, text=encodable(shorten(answer)))
        case {"hook_event_name": str(name)} if name in ACTIVITY:
            return HookEvent(chat_id, "activity", now)
    return None
