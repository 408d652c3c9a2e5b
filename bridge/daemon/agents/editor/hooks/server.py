"""Answers Cursor's hooks: passes on their events, and keeps a `stop` hook waiting until there is a reply for it."""

import asyncio
import math
import sys
import time
from collections import OrderedDict, deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from bridge.base import paths
from bridge.cursor.decoding import encodable
from bridge.cursor.excerpts import shorten, shorten_prompt, take_start
from bridge.daemon.agents.editor.hooks import hook
from bridge.daemon.agents.editor.hooks.state import PasteGuard, Steering, Waiter, Waits
from bridge.daemon.agents.editor.hooks.turns import HookTurns, StoredStatus, is_stored_ending
from bridge.daemon.agents.editor.learnt import Observations
from bridge.daemon.mirror.progress import find_closing_question
from bridge.daemon.protocols import HookEvent
from bridge.daemon.wording import STOPPED_PASTE, digest

LINGER_SECONDS = 15.0  # for the turn to settle and the inbox to hand over what is queued, however short the wait
SPARE_SECONDS = 60  # before its `timeout`, by which a hook has left
UNSAVED_SECONDS = 90  # for Cursor to save a new chat and its workspace, since a first turn can end sooner
DUPLICATE_SECONDS = 2.0  # the same event again within this time is one event, fired by two entries
FOLLOW_UP_SECONDS = 10.0  # after a turn, in which Cursor may submit a queued prompt or another hook's follow-up
LATE_HOOK_SECONDS = 10  # by which a prompt's hook can trail its row on a busy machine
SHORTEST_TURN_SECONDS = 2  # a `stop` that comes sooner after a prompt may be the turn's before it
MAX_COMMANDS = 200
MAX_CHATS = 1000  # that are remembered, not counting those of the last hour
RECENT_SECONDS = 3600
STATUS_POLL_SECONDS = 0.2  # between reads of a chat whose `stop` may be an earlier turn's
MAY_GARBLE = sys.platform == "win32"  # PowerShell passes on a hook's input in the wrong code page
ACTIVITY = frozenset({"afterAgentThought", "afterFileEdit", "afterMCPExecution"})

NOTE = (
    "The user is following from a phone, and cannot answer the question tool's card there. "
    "To ask something, ask in prose and end your turn. To show a picture or another file, link its path in Markdown."
)


class ReplyProspects(Protocol):
    """Says which chats could get a reply.

    Hooks also fire for excluded projects and for runs that nobody can answer, and those are not kept waiting.
    """

    def could_get_reply(self, chat_id: str) -> bool:
        """Return whether the chat is mirrored, or will be."""

    def is_unknown(self, chat_id: str) -> bool:
        """Return whether too little of the chat is saved yet to tell."""

    def has_queued_reply(self, chat_id: str) -> bool:
        """Return whether a reply is waiting to go to the chat."""

    async def allows(self, workspace: str | None) -> bool:
        """Return whether the config lets a workspace's chats be mirrored."""


@dataclass(frozen=True, slots=True)
class _SeenEvent:
    """What is kept of an event in order to spot a duplicate."""

    kind: str
    at: float
    generation: str
    identity: str


@dataclass(slots=True)
class _ChatState:
    """What the hooks have reported of one chat."""

    touched_at: float = 0
    last: _SeenEvent | None = None
    version: str = ""  # of its Cursor
    turns: HookTurns = field(default_factory=HookTurns)
    moved_on_at: float = 0  # a hook that began to wait before this is out of date
    prompts_ahead: int = 0  # reported by a hook, and not yet seen on disk
    ahead_since: float = 0  # when the first of those was reported; it stays once the disk has caught up
    is_inline_edit: bool = False
    has_note: bool = False  # in this turn
    has_question: bool = False  # at the end of this turn's answer


class HookServer:
    """The daemon's end of every hook. It keeps none waiting until a route asks for that."""

    def __init__(self, clock: Callable[[], float] = time.time, observations: Observations | None = None) -> None:
        self._clock, self.observations = clock, observations or Observations()
        self.waits, self.steering = Waits(clock, self.observations), Steering(paths.state_dir(), clock)
        self.paste_guard = PasteGuard(clock)
        self._known: ReplyProspects | None = None
        self.wait_seconds = 0.0
        self.on_event: list[Callable[[HookEvent], None]] = []
        self.on_reattach: list[Callable[[], None]] = []  # a hook from before a restart is back, which is no event
        # Each source says how a chat's newest turn is stored, given a `stop`. None if it cannot tell.
        self.status_readers: list[Callable[[HookEvent], Awaitable[StoredStatus | None]]] = []
        # Whether to give a chat's agent NOTE. It is passed the prompt, or None in the middle of a turn.
        self.wants_note: Callable[[str, str | None], bool] = lambda chat_id, prompt: False
        self.take_notes: Callable[[str, str], str] = lambda chat_id, prompt: ""  # what else its agent must be told
        self.on_follow_up: Callable[[str], None] = lambda chat_id: None  # a waiting hook has taken a reply
        self._chats: OrderedDict[str, _ChatState] = OrderedDict()  # least recently touched first
        self._commands: deque[tuple[str, float]] = deque(maxlen=MAX_COMMANDS)  # that have run, and when they ended
        self._prompts_have_modes = False
        self._is_closed = False

    # The hooks' side

    async def handle(self, payload: dict[str, Any]) -> dict[str, Any]:
        """Take one hook's payload, and return its answer. At a turn's end, that waits for a reply."""
        if self._is_closed:
            return {hook.COME_BACK: True}
        if payload.get(hook.ASKS_WAIT):
            return {hook.WAIT_SECONDS: max(self.wait_seconds, LINGER_SECONDS)}
        version = self.observations.see_version(payload.get("cursor_version"))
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
        event = _parse_event(chat_id, payload, self._clock())
        if event is None or self._is_inline_edit(event, payload):
            return {}
        self._touch(chat_id).version = version
        if hook.WAITING_SINCE in payload:
            return await self._reattach(event, payload)
        if event.kind == "activity":
            self._take_activity(event, payload)
            return {}
        if event.kind == "prompt" and self._is_misplaced_paste(event):
            return {hook.BLOCK_PROMPT: STOPPED_PASTE}  # no turn begins, so no event is emitted
        if self._is_duplicate(event, payload):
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
        """Record an answer or other sign of work, and emit it if it is new and of the current turn."""
        chat = self._touch(event.chat_id)
        if earlier := chat.turns.find_earlier(event.generation):
            earlier.has_answer |= bool(event.text) or event.is_text_dropped
        elif not self._is_duplicate(event, payload):
            chat.turns.record(event)
            if event.text:
                chat.has_question = bool(find_closing_question(event.text))
            self._emit(event)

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
        """Return whether a prompt is a reply that has just been pasted into the wrong chat."""
        last = self._touch(prompt.chat_id).last
        is_quiet = last is None or (last.kind == "stop" and prompt.at - last.at > FOLLOW_UP_SECONDS)
        return not prompt.is_text_dropped and self.paste_guard.should_block(prompt.chat_id, prompt.text, is_quiet)

    def _take_prompt(self, event: HookEvent) -> dict[str, Any]:
        """Begin a turn for a prompt, emit it, and return the hook's answer."""
        chat = self._touch(event.chat_id)
        chat.turns.begin(event.generation, event.at)
        self._begin_turn(event.chat_id, None if event.is_text_dropped else event.text)
        self._move_on(event.chat_id)
        if not chat.prompts_ahead:
            chat.ahead_since = event.at
        chat.prompts_ahead += 1
        self._emit(event)
        notes = [*self._give_note(event.chat_id, event.text).values(), self.take_notes(event.chat_id, event.text)]
        return {"additional_context": "\n".join(filter(None, notes))} if any(notes) else {}

    def _begin_turn(self, chat_id: str, prompt: str | None) -> None:
        chat = self._touch(chat_id)
        chat.has_note = chat.has_question = False
        self.waits.see_prompt(chat_id, prompt)
        self.steering.end_turn(chat_id)

    def _give_note(self, chat_id: str, prompt: str | None) -> dict[str, Any]:
        """Return the answer that gives the agent NOTE, if it should have that and has not yet in this turn."""
        chat = self._touch(chat_id)
        if chat.has_note or chat.is_inline_edit or not self.wants_note(chat_id, prompt):
            return {}
        chat.has_note = True
        return {"additional_context": NOTE}

    async def _take_ending(self, event: HookEvent, payload: dict[str, Any]) -> dict[str, Any]:
        """End the current turn, emit that, and keep its hook waiting if a reply could come."""
        turn = self._touch(event.chat_id).turns.current
        is_left_out = await self._is_left_out(event.chat_id, payload)
        if self._touch(event.chat_id).turns.current is not turn:
            return {}  # the next prompt came meanwhile
        self._move_on(event.chat_id)
        # To Cursor, a turn that has heeded the request to stop has completed.
        was_stopped = self.steering.end_turn(event.chat_id)
        ending = replace(event, status="aborted") if was_stopped and event.status == "completed" else event
        waiter = self._make_waiter(event, payload, event.at, event.at + self._choose_wait(event))
        if waiter.until <= event.at or is_left_out:
            self._emit(ending)
            return {}
        return await self.waits.hold(event.chat_id, waiter, lambda: self._emit(ending))

    def _choose_wait(self, event: HookEvent) -> float:
        """Return the seconds for which a `stop` hook should wait."""
        if self._known is None or not self._is_worth_waiting(self._known, event.chat_id, event.at):
            return 0
        if event.status == "aborted" and not self.waits_after_stop(event.chat_id):
            return 0
        return max(self.wait_seconds, LINGER_SECONDS if self._known.has_queued_reply(event.chat_id) else 0)

    def _is_worth_waiting(self, known: ReplyProspects, chat_id: str, since: float) -> bool:
        """Return whether a reply could come for the chat.

        One that Cursor has yet to save has the benefit of the doubt, since its hook cannot be called back.
        """
        return known.could_get_reply(chat_id) or (self._clock() - since < UNSAVED_SECONDS and known.is_unknown(chat_id))

    async def _is_left_out(self, chat_id: str, payload: dict[str, Any]) -> bool:
        """Whether a chat that Cursor has yet to save is only in folders that the config leaves out."""
        known, roots = self._known, payload.get("workspace_roots")
        if known is None or not known.is_unknown(chat_id):
            return False
        if payload.get(hook.IS_RELAYED) or not roots or not isinstance(roots, list):
            return False  # a host's paths are not spelled as its workspaces are
        if any(_may_be_garbled(str(root), payload) for root in roots):
            return False
        return not any([await known.allows(str(root)) for root in roots])

    def _make_waiter(self, event: HookEvent, payload: dict[str, Any], since: float, until: float) -> Waiter:
        """Describe a waiting hook, with a deadline that comes before Cursor would end it."""
        timeout, chat = payload.get(hook.TIMEOUT), self._touch(event.chat_id)
        timeout = timeout if isinstance(timeout, int | float) else hook.FALLBACK_TIMEOUT
        until = min(until, since + timeout - min(SPARE_SECONDS, timeout / 4))
        is_relayed = bool(payload.get(hook.IS_RELAYED))
        waiter = Waiter(since, until, event.status or "", chat.version, is_relayed, chat.has_question)
        if (known := self._known) and known.is_unknown(event.chat_id):
            waiter.is_wanted = lambda: self._is_worth_waiting(known, event.chat_id, since)
        return waiter

    def _emit(self, event: HookEvent) -> None:
        for listener in self.on_event:
            listener(event)

    def _emit_reattach(self) -> None:
        for listener in self.on_reattach:
            listener()

    def _touch(self, chat_id: str) -> _ChatState:
        """Return a chat's state, and make it the last to be forgotten."""
        chat = self._chats.setdefault(chat_id, _ChatState())
        chat.touched_at = now = self._clock()
        self._chats.move_to_end(chat_id)
        while len(self._chats) > MAX_CHATS:
            if now - next(iter(self._chats.values())).touched_at <= RECENT_SECONDS:
                break
            self._chats.popitem(last=False)
        return chat

    def _is_inline_edit(self, event: HookEvent, payload: dict[str, Any]) -> bool:
        """Return whether an event is of an inline edit, and not of a chat.

        An inline edit's prompt has no mode. That tells it apart only in a Cursor whose other prompts have one.
        """
        chat = self._touch(event.chat_id)
        is_cli = str(payload.get("cursor_version"))[:4].isdigit()  # its version is a date, and it has no inline edits
        if event.kind == "prompt" and not is_cli:
            if payload.get("composer_mode"):
                self._prompts_have_modes = True
                chat.is_inline_edit = False
            elif self._prompts_have_modes and chat.last is None:
                chat.is_inline_edit = True
        return chat.is_inline_edit

    def _is_duplicate(self, event: HookEvent, payload: dict[str, Any]) -> bool:
        """Return whether an event repeats the chat's last, or trails the end of its own turn. If not, remember it."""
        generation = event.generation
        identity = digest(payload["hook_event_name"], event.text, event.status, payload.get("loop_count"))
        chat = self._touch(event.chat_id)
        last = chat.last
        if last and generation and last.generation == generation and abs(event.at - last.at) < DUPLICATE_SECONDS:
            is_straggler = event.kind == "activity" and last.kind == "stop"
            if is_straggler or identity == last.identity:
                return True
        chat.last = _SeenEvent(event.kind, event.at, generation, identity)
        return False

    async def _reattach(self, event: HookEvent, payload: dict[str, Any]) -> dict[str, Any]:
        """Resume the wait of a hook that has lost its daemon or relay, unless its chat has moved on."""
        chat_id, since, until = event.chat_id, payload[hook.WAITING_SINCE], payload.get(hook.WAITING_UNTIL)
        if not (isinstance(since, int | float) and isinstance(until, int | float)):
            return {}
        # A relay can be lost while this server stays, and then the hook of the chat's latest turn is still good.
        chat, generation = self._touch(chat_id), event.generation
        is_latest = payload.get(hook.IS_RELAYED) and generation and chat.turns.current.generation == generation
        if since < chat.moved_on_at and not is_latest:
            return {}
        if (other := self.waits.find(chat_id)) and other.since >= since:
            return {}
        waiter = self._make_waiter(event, payload, since, min(until, since + self.wait_seconds))
        return await self.waits.hold(chat_id, waiter, self._emit_reattach)

    def _move_on(self, chat_id: str, at: float = math.inf) -> None:
        """Let the chat's hook go if it has waited since before `at`, and refuse any such hook that comes back."""
        chat, waiter = self._touch(chat_id), self.waits.find(chat_id)
        chat.moved_on_at = max(chat.moved_on_at, at)
        if waiter is None or waiter.since < at:
            self.waits.dismiss(chat_id, {})

    # The daemon's side

    def keep_waiting(self, minutes: float, known: ReplyProspects) -> None:
        """From now on, hold the hook of each turn that ends for that long, if a reply could come."""
        self.wait_seconds, self._known = min(minutes * 60, hook.MAX_WAIT_SECONDS), known

    def waits_after_stop(self, chat_id: str) -> bool:
        """Return whether a hook waits after a stopped turn. It does until Cursor is seen to ignore its follow-up."""
        self.waits.note_ignored()
        chat = self._chats.get(chat_id)
        observed = self.observations[chat.version] if chat and chat.version else self.observations.current
        return not observed.ignores("aborted")

    def ask_to_stop(self, chat_id: str, is_stop: bool) -> None:
        """Have the running turn's further calls denied. Raises OSError if the hook cannot be notified."""
        self.steering.ask(chat_id, self._touch(chat_id).turns.running_generation, is_stop)

    def has_run(self, chat_id: str, command: str, since: float) -> bool:
        """Return whether a hook has reported the end of this shell command after `since`."""
        wanted = _command_key(chat_id, command)
        return any(key == wanted and at > since for key, at in self._commands)

    def release(self, chat_id: str, sent_at: float | None = None) -> None:
        """Take note of a new last prompt on disk, and let go a hook that has waited since before it.

        One that was sent before the hooks' own prompts begins no turn. The disk shows such a prompt when a chat is
        first read, and when a later one is taken back.
        """
        chat = self._touch(chat_id)
        if sent_at is not None and sent_at < chat.ahead_since - LATE_HOOK_SECONDS:
            return
        # The disk lags: after a quick turn, the waiter is already the one for this very prompt.
        if chat.prompts_ahead:
            chat.prompts_ahead -= 1
        else:
            chat.last = chat.last and replace(chat.last, generation="")
            chat.turns.see_stored_prompt()
            self._begin_turn(chat_id, None)
            self._move_on(chat_id, math.inf if sent_at is None else sent_at + SHORTEST_TURN_SECONDS)

    async def close(self) -> None:
        """Release every waiter. Its hook looks for the next daemon, in case this is a restart."""
        self._is_closed = True
        await self.waits.dismiss_all({hook.COME_BACK: True})


def _command_key(chat_id: object, command: object) -> str:
    return digest(chat_id, *take_start(str(command)).split())


def _find_generation(payload: dict[str, Any]) -> str:
    return str(payload.get("generation_id") or "")


def _may_be_garbled(text: str, payload: dict[str, Any]) -> bool:
    """Return whether PowerShell may have changed this text of a hook's payload. An ASCII pipe leaves only "?"."""
    return MAY_GARBLE and not payload.get(hook.IS_RELAYED) and (not text.isascii() or "??" in text)


def _parse_event(chat_id: str, payload: dict[str, Any], now: float) -> HookEvent | None:
    """Turn a hook's payload into an event, or None if it is of no interest. Text that may be garbled is dropped."""
    event = HookEvent(chat_id, "activity", now, generation=_find_generation(payload))
    match payload:
        case {"hook_event_name": "beforeSubmitPrompt"}:
            text, roots = payload.get("prompt"), payload.get("workspace_roots")
            if isinstance(roots, list) and not payload.get(hook.IS_RELAYED):
                event = replace(event, roots=tuple(map(str, roots)))
            # A prompt is only compared and never shown, so its question marks do no harm.
            if not isinstance(text, str) or _may_be_garbled(text.replace("?", ""), payload):
                return replace(event, kind="prompt", is_text_dropped=True)
            return replace(event, kind="prompt", text=shorten_prompt(text))
        case {"hook_event_name": "stop", "status": "completed" | "aborted" | "error"}:
            return replace(event, kind="stop", status=payload["status"])
        case {"hook_event_name": "afterAgentResponse", "text": str(text)} if not _may_be_garbled(text, payload):
            return replace(event, text=encodable(shorten(text)))
        case {"hook_event_name": "afterAgentResponse"}:
            return replace(event, is_text_dropped=True)
        case {"hook_event_name": str(name)} if name in ACTIVITY:
            return event
    return None
