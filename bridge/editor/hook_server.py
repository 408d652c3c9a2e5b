"""Answers Cursor's hooks: passes on what they tell, and keeps a `stop` hook waiting until there is a reply for it."""

import asyncio
import time
from collections import OrderedDict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

from bridge.cursor.decoding import encodable
from bridge.cursor.excerpts import shorten, shorten_prompt, take_start
from bridge.editor import hook
from bridge.editor.learnt import Notebook
from bridge.live import HookEvent
from bridge.sync.wording import digest, same_words

LINGER_SECONDS = 15.0  # for the turn to settle and the inbox to hand over what is queued, however short the wait
ECHO_SECONDS = 2.0  # the same event again within this time is one event, fired by two entries
CLOCK_SECONDS = 1.0  # timers stand still while the machine sleeps, so deadlines are checked against the clock
HONOUR_SECONDS = 60  # for a follow-up to show as a prompt
MOST_COMMANDS = 200
MOST_CHATS = 1000  # that are remembered, not counting those whose hook could still be waiting
ACTIVITY = frozenset(
    {
        "afterAgentResponse",
        "afterAgentThought",
        "afterFileEdit",
        "afterMCPExecution",
        "postToolUse",
        "postToolUseFailure",
    }
)


class ReplyProspects(Protocol):
    """Hooks also fire for excluded projects and for Cursor's CLI, and those are not kept waiting."""

    def could_get_reply(self, chat_id: str) -> bool: ...

    def has_queued_reply(self, chat_id: str) -> bool: ...


@dataclass(slots=True)
class _Waiter:
    since: float
    until: float
    ending: str = "completed"  # of its turn
    answer: asyncio.Future[dict[str, Any]] = field(default_factory=asyncio.Future)
    was_answered: asyncio.Future[bool] = field(default_factory=asyncio.Future)


@dataclass(frozen=True, slots=True)
class _Heard:
    """An event without its text."""

    kind: str
    at: float
    generation: str
    identity: str


@dataclass(frozen=True, slots=True)
class _Handed:
    """A follow-up that is yet to show as a prompt."""

    text: str
    at: float
    ending: str
    waited: float


@dataclass(slots=True)
class _Chat:
    touched_at: float = 0
    last: _Heard | None = None
    has_moved_on: bool = False  # any hook from before our start is out of date
    prompts_ahead: int = 0  # heard from a hook, and not yet from the disk
    is_inline_edit: bool = False
    handed: _Handed | None = None


class HookServer:
    """The daemon's end of every hook. It keeps none waiting until a route asks for that."""

    def __init__(self, clock: Callable[[], float] = time.time, notebook: Notebook | None = None) -> None:
        self._clock, self.notebook = clock, notebook or Notebook()
        self._known: ReplyProspects | None = None
        self.wait_seconds = 0.0
        self.on_event: list[Callable[[HookEvent], None]] = []
        self.on_reattach: list[Callable[[], None]] = []  # a hook from before a restart is back, which is no event
        self._waiters: dict[str, _Waiter] = {}
        self._chats: OrderedDict[str, _Chat] = OrderedDict()  # least recently touched first
        self._commands: deque[tuple[str, float]] = deque(maxlen=MOST_COMMANDS)  # that have run, and when they ended
        self._prompts_have_modes = False
        self._is_closed = False

    # The hooks' side

    async def handle(self, payload: dict[str, Any]) -> dict[str, Any]:
        """Take one hook's payload, and return its answer. For a completed turn, that waits for a reply."""
        if self._is_closed:
            return {hook.COME_BACK: True}
        if payload.get(hook.ASKS_WAIT):
            return {hook.WAIT_SECONDS: max(self.wait_seconds, LINGER_SECONDS)}
        self.notebook.see_version(payload.get("cursor_version"))
        if payload.get("hook_event_name") == "afterShellExecution":
            # No sign of life: a command in the background can end long after its turn.
            self._commands.append((_command_key(payload.get("conversation_id"), payload.get("command")), self._clock()))
            return {}
        event = _event(payload, self._clock())
        if event is None or self._is_inline_edit(event, payload):
            return {}
        if hook.WAITING_SINCE in payload:
            return await self._reattach(event.chat_id, payload)
        if self._is_echo(event, payload):
            return {}
        if event.kind != "activity":
            self._move_on(event.chat_id)
        if event.kind == "prompt":
            self._touch(event.chat_id).prompts_ahead += 1
            self._see_prompt(event.chat_id, event.text)
        # Only a completed turn takes a reply, so that Stop means stop.
        if event.status == "completed" and (seconds := self._choose_wait(event.chat_id)):
            waiter = _Waiter(event.at, event.at + seconds)
            return await self._wait(event.chat_id, waiter, lambda: self._announce(event))
        self._announce(event)
        return {}

    def _choose_wait(self, chat_id: str) -> float:
        if self._known is None or not self._known.could_get_reply(chat_id):
            return 0
        return max(self.wait_seconds, LINGER_SECONDS if self._known.has_queued_reply(chat_id) else 0)

    def _see_prompt(self, chat_id: str, text: str | None) -> None:
        """Note whether Cursor has honoured the last follow-up. The disk tells of a prompt without its `text`."""
        chat = self._touch(chat_id)
        handed, chat.handed = chat.handed, None
        is_soon = handed and self._clock() - handed.at < HONOUR_SECONDS
        if handed and is_soon and (text is None or same_words(handed.text, text)):
            self.notebook.note_honoured(handed.ending, handed.waited)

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
            if now - next(iter(self._chats.values())).touched_at <= hook.LONGEST_WAIT_SECONDS:
                break
            self._chats.popitem(last=False)
        return chat

    def _is_inline_edit(self, event: HookEvent, payload: dict[str, Any]) -> bool:
        """An inline edit's prompt has no mode. That tells it apart only in a Cursor whose other prompts have one."""
        chat = self._touch(event.chat_id)
        if event.kind == "prompt":
            if payload.get("composer_mode"):
                self._prompts_have_modes = True
                chat.is_inline_edit = False
            elif self._prompts_have_modes and chat.last is None:
                chat.is_inline_edit = True
        return chat.is_inline_edit

    def _is_echo(self, event: HookEvent, payload: dict[str, Any]) -> bool:
        """Whether this repeats the chat's last event, or trails the end of its own turn. If not, it is noted."""
        generation = str(payload.get("generation_id") or "")
        identity = digest(payload["hook_event_name"], event.text, event.status, payload.get("loop_count"))
        chat = self._touch(event.chat_id)
        last = chat.last
        if last and generation and last.generation == generation and abs(event.at - last.at) < ECHO_SECONDS:
            is_straggler = event.kind == "activity" and last.kind == "stop"
            if is_straggler or identity == last.identity:
                return True
        chat.last = _Heard(event.kind, event.at, generation, identity)
        return False

    async def _reattach(self, chat_id: str, payload: dict[str, Any]) -> dict[str, Any]:
        since, until = payload[hook.WAITING_SINCE], payload.get(hook.WAITING_UNTIL)
        if not (isinstance(since, int | float) and isinstance(until, int | float)) or self._touch(chat_id).has_moved_on:
            return {}
        if (rival := self._waiters.get(chat_id)) and rival.since >= since:
            return {}
        self._dismiss(chat_id, {})
        return await self._wait(chat_id, _Waiter(since, min(until, since + self.wait_seconds)), self._announce_return)

    async def _wait(self, chat_id: str, waiter: _Waiter, announce: Callable[[], None]) -> dict[str, Any]:
        self._waiters[chat_id] = waiter
        was_answered = False
        try:
            announce()  # only now, so that whoever it wakes finds the route open
            while not waiter.answer.done() and (remaining := waiter.until - self._clock()) > 0:
                await asyncio.wait([waiter.answer], timeout=min(remaining, CLOCK_SECONDS))
            was_answered = waiter.answer.done()
            return waiter.answer.result() if was_answered else {}
        finally:
            waiter.was_answered.set_result(was_answered)
            self.notebook.note_hook_wait(min(self._clock(), waiter.until) - waiter.since)
            if self._waiters.get(chat_id) is waiter:
                del self._waiters[chat_id]

    def _dismiss(self, chat_id: str, answer: dict[str, Any]) -> None:
        if waiter := self._waiters.pop(chat_id, None):
            waiter.answer.set_result(answer)

    def _move_on(self, chat_id: str) -> None:
        self._touch(chat_id).has_moved_on = True
        self._dismiss(chat_id, {})

    # The daemon's side

    def keep_waiting(self, minutes: float, known: ReplyProspects) -> None:
        """From now on, hold the hook of each completed turn for that long, if a reply could come."""
        self.wait_seconds, self._known = min(minutes * 60, hook.LONGEST_WAIT_SECONDS), known

    def reachable_until(self, chat_id: str) -> float | None:
        waiter = self._waiters.get(chat_id)
        return waiter.until if waiter and waiter.until > self._clock() else None

    def waiting_chats(self) -> set[str]:
        return {chat_id for chat_id in self._waiters if self.reachable_until(chat_id) is not None}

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
            self._see_prompt(chat_id, None)
            self._move_on(chat_id)

    async def close(self) -> None:
        """Release every waiter. Its hook looks for the next daemon for a while, in case this is a restart."""
        self._is_closed = True
        waiters = [waiter.was_answered for waiter in self._waiters.values()]
        for chat_id in list(self._waiters):
            self._dismiss(chat_id, {hook.COME_BACK: True})
        if waiters:
            await asyncio.wait(waiters)

    async def hand_over(self, chat_id: str, text: str) -> bool:
        """Give the chat's waiting hook a follow-up. Returns False if it had gone, and so certainly has nothing."""
        waiter = self._waiters.get(chat_id)
        self._dismiss(chat_id, {"followup_message": text})
        if waiter is None or not await asyncio.shield(waiter.was_answered):
            return False
        now = self._clock()
        self._touch(chat_id).handed = _Handed(text, now, waiter.ending, now - waiter.since)
        self.notebook.note_handed(waiter.ending)
        return True


def _command_key(chat_id: object, command: object) -> str:
    return digest(chat_id, *take_start(str(command)).split())


def _event(payload: dict[str, Any], now: float) -> HookEvent | None:
    chat_id = payload.get("conversation_id")
    if not chat_id or not isinstance(chat_id, str):
        return None
    if chat_id.startswith("task-") or payload.get("parent_conversation_id"):  # a subagent
        return None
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
