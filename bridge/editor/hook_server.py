"""Answers Cursor's hooks: passes on what they tell, and keeps a `stop` hook waiting until there is a reply for it."""

import asyncio
import time
from collections import OrderedDict, deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from bridge import paths
from bridge.cursor.decoding import encodable
from bridge.cursor.excerpts import shorten, shorten_prompt, take_start
from bridge.editor import hook
from bridge.editor.hook_turns import HookTurns, StoredStatus, is_stored_ending
from bridge.editor.learnt import Notebook
from bridge.editor.paste_guard import PasteGuard
from bridge.editor.steering import Steering
from bridge.editor.waits import Waiter, Waits
from bridge.live import HookEvent
from bridge.sync.closing import find_closing_question
from bridge.sync.wording import STOPPED_PASTE, digest

LINGER_SECONDS = 15.0  # for the turn to settle and the inbox to hand over what is queued, however short the wait
SPARE_SECONDS = 60  # before its `timeout`, by which a hook has left
UNSAVED_SECONDS = 90  # for Cursor to save a new chat and its workspace, since a first turn can end sooner
ECHO_SECONDS = 2.0  # the same event again within this time is one event, fired by two entries
FOLLOW_UP_SECONDS = 10.0  # after a turn, in which Cursor may submit a queued prompt or another hook's follow-up
MOST_COMMANDS = 200
MOST_CHATS = 1000  # that are remembered, not counting those of the last hour
RECENT_SECONDS = 3600
STATUS_POLL_SECONDS = 0.2  # between reads of a chat whose `stop` may be an earlier turn's
ACTIVITY = frozenset({"afterAgentResponse", "afterAgentThought", "afterFileEdit", "afterMCPExecution"})

NOTE = (
    "The user is following from a phone, and cannot answer the question tool's card there. "
    "To ask something, ask in prose and end your turn. To show a picture or another file, link its path in Markdown."
)


class ReplyProspects(Protocol):
    """Hooks also fire for excluded projects and for runs that nobody can answer, and those are not kept waiting."""

    def could_get_reply(self, chat_id: str) -> bool: ...

    def is_unknown(self, chat_id: str) -> bool: ...

    def has_queued_reply(self, chat_id: str) -> bool: ...

    async def allows(self, workspace: str | None) -> bool: ...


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
    turns: HookTurns = field(default_factory=HookTurns)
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
        self.paste_guard = PasteGuard(clock)
        self._known: ReplyProspects | None = None
        self.wait_seconds = 0.0
        self.on_event: list[Callable[[HookEvent], None]] = []
        self.on_reattach: list[Callable[[], None]] = []  # a hook from before a restart is back, which is no event
        # Each source says how a chat's newest turn is stored, given a `stop`. None if it cannot tell.
        self.status_readers: list[Callable[[HookEvent], Awaitable[StoredStatus | None]]] = []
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
        chat_id = hook.find_chat_id(payload)
        if chat_id is None:
            return {}
        # None of these is a sign of life: a call in the background can end long after its turn.
        match payload.get("hook_event_name"):
            case "preToolUse":
                return self._judge_call(chat_id, _find_generation(payload))
            case "postToolUse":
                return self._give_note(chat_id, None)
            case "afterShellExecution":
                self._commands.append((_command_key(chat_id, payload.get("command")), self._clock()))
                return {}
        event = _event(chat_id, payload, self._clock())
        if event is None or self._is_inline_edit(event, payload):
            return {}
        event = replace(event, generation=_find_generation(payload))
        self._touch(chat_id).version = version
        if hook.WAITING_SINCE in payload:
            return await self._reattach(event, payload)
        if event.kind == "activity":
            self._take_activity(event, payload)
            return {}
        if event.kind == "prompt" and self._is_misplaced_paste(event):
            return {hook.BLOCK_PROMPT: STOPPED_PASTE}  # no turn begins, so nobody hears of it
        if self._is_echo(event, payload):
            return {}
        if event.kind == "prompt":
            return self._take_prompt(event)
        if await self._ends_current_turn(event):
            return await self._take_ending(event, payload)
        return {}

    def _judge_call(self, chat_id: str, generation: str) -> dict[str, str]:
        """Answer the steering hook. An earlier turn's id must not be taken for that of the turn to stop."""
        turns = self._touch(chat_id).turns
        return self.steering.judge(chat_id, turns.running_generation if turns.find_earlier(generation) else generation)

    def _take_activity(self, event: HookEvent, payload: dict[str, Any]) -> None:
        chat = self._touch(event.chat_id)
        if earlier := chat.turns.find_earlier(event.generation):
            earlier.has_answer |= bool(event.text)
        elif not self._is_echo(event, payload):
            chat.turns.record(event)
            if event.text:
                chat.has_question = bool(find_closing_question(event.text))
            self._announce(event)

    async def _ends_current_turn(self, stop: HookEvent) -> bool:
        """Whether a `stop` is the current turn's. Any other must end nothing, and take no reply."""
        turns = self._touch(stop.chat_id).turns
        place = turns.place_stop(stop)
        if place == "current" or (place == "unsure" and await self._await_stored_ending(stop, turns)):
            turns.record(stop)
            return True
        turns.record_late_stop(stop)
        return False

    async def _await_stored_ending(self, stop: HookEvent, turns: HookTurns) -> bool:
        """Watch the stored chat until it shows whether the current turn has ended, or another hook settles that."""
        turn, names_earlier = turns.current, turns.find_earlier(stop.generation) is not None
        if not self.status_readers:
            return not names_earlier
        while True:
            statuses = [await read(stop) for read in self.status_readers]
            if self._is_closed or turns.current is not turn or turn.has_stop:
                return False
            stored = next((status for status in statuses if status), None)
            verdict = is_stored_ending(stop, names_earlier, stored, self._clock() - stop.at)
            if verdict is not None:
                return verdict
            await asyncio.sleep(STATUS_POLL_SECONDS)

    def _is_misplaced_paste(self, prompt: HookEvent) -> bool:
        last = self._touch(prompt.chat_id).last
        is_quiet = last is None or (last.kind == "stop" and prompt.at - last.at > FOLLOW_UP_SECONDS)
        return self.paste_guard.should_block(prompt.chat_id, prompt.text, is_quiet)

    def _take_prompt(self, event: HookEvent) -> dict[str, Any]:
        chat = self._touch(event.chat_id)
        chat.turns.begin(event.generation, event.at)
        self._begin_turn(event.chat_id, event.text)
        chat.prompts_ahead += 1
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
        turn = self._touch(event.chat_id).turns.current
        is_left_out = await self._is_left_out(event.chat_id, payload)
        if self._touch(event.chat_id).turns.current is not turn:
            return {}  # the next prompt came meanwhile
        self._move_on(event.chat_id)
        # To Cursor, a turn that has heeded the request to stop has completed.
        was_stopped = self.steering.end_turn(event.chat_id)
        told = replace(event, status="aborted") if was_stopped and event.status == "completed" else event
        waiter = self._make_waiter(event, payload, event.at, event.at + self._choose_wait(event))
        if waiter.until <= event.at or is_left_out:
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

    async def _is_left_out(self, chat_id: str, payload: dict[str, Any]) -> bool:
        """Whether a chat that Cursor has yet to save is only in folders that the config leaves out."""
        known, roots = self._known, payload.get("workspace_roots")
        if known is None or not known.is_unknown(chat_id):
            return False
        if payload.get(hook.IS_RELAYED) or not roots or not isinstance(roots, list):
            return False  # a host's paths are not spelled as its workspaces are
        return not any([await known.allows(str(root)) for root in roots])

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
        is_latest = payload.get(hook.IS_RELAYED) and generation and chat.turns.current.generation == generation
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
        self.steering.ask(chat_id, self._touch(chat_id).turns.running_generation, is_stop)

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
            chat.turns.see_stored_prompt()
            self._begin_turn(chat_id, None)

    async def close(self) -> None:
        """Release every waiter. Its hook looks for the next daemon, in case this is a restart."""
        self._is_closed = True
        await self.waits.dismiss_all({hook.COME_BACK: True})


def _command_key(chat_id: object, command: object) -> str:
    return digest(chat_id, *take_start(str(command)).split())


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
