"""What the hook server tracks: waiting `stop` hooks, turns asked to stop, and pastes under way."""

import asyncio
import errno
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from bridge.base import paths
from bridge.daemon.agents.editor.hooks import hook
from bridge.daemon.agents.editor.learnt import Observations
from bridge.daemon.wording import same_words

MAX_WAITING = 32  # each is a process of some 15 MB
CLOCK_SECONDS = 3.0  # timers stand still while the machine sleeps, so deadlines are checked against the clock
HONOUR_SECONDS = 60  # for a follow-up to show as a prompt

REQUEST_KEPT_SECONDS = 24 * 3600  # for a turn whose end is never reported
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

STOP = "The user has pressed Stop. Make no more tool calls, and end your turn now with one short line and no question."
MAKE_WAY = (
    "The user has a new message for you, which arrives when your turn ends. "
    "Make no more tool calls, and end your turn now with one short line and no question."
)

GUARD_SECONDS = 5.0  # from Enter to its hook, for which Windows has to start PowerShell


@dataclass(slots=True)
class Waiter:
    """A `stop` hook that waits for a reply."""

    since: float
    until: float
    ending: str  # of its turn
    version: str  # of its Cursor
    is_relayed: bool = False
    has_question: bool = False  # its turn ended by asking
    is_wanted: Callable[[], bool] = lambda: True
    answer: asyncio.Future[dict[str, Any]] = field(default_factory=asyncio.Future)
    was_answered: asyncio.Future[bool] = field(default_factory=asyncio.Future)


@dataclass(frozen=True, slots=True)
class _PendingFollowUp:
    """A follow-up that is yet to show as a prompt."""

    text: str
    at: float
    waiter: Waiter


class Waits:
    """The waiting hooks, at most one for each chat. One stays past a limit that was learnt, which may prove wrong."""

    def __init__(self, clock: Callable[[], float], observations: Observations) -> None:
        self._clock, self._observations = clock, observations
        self._waiters: dict[str, Waiter] = {}
        self._pending: dict[str, _PendingFollowUp] = {}

    def find(self, chat_id: str) -> Waiter | None:
        """Return the chat's waiting hook, unless it has none or its time is up."""
        waiter = self._waiters.get(chat_id)
        return waiter if waiter and waiter.until > self._clock() else None

    def list_chats(self) -> set[str]:
        """Return the ids of the chats that have a waiting hook."""
        return set(filter(self.find, self._waiters))

    def find_newest_start(self) -> float:
        """Return when the newest waiting hook began to wait, or 0 if none does."""
        return max((waiter.since for waiter in self._waiters.values()), default=0)

    def predict_end(self, waiter: Waiter) -> float:
        """Return when a hook is expected to leave: at its deadline, or at a limit that Cursor has shown."""
        limit = self._observations[waiter.version].find_wait_limit()
        if limit and self._clock() < waiter.since + limit:
            return min(waiter.until, waiter.since + limit)
        return waiter.until

    def is_proven(self, waiter: Waiter) -> bool:
        """Return whether this version of Cursor has been seen to allow such a wait, and to honour its follow-up."""
        return self._observations[waiter.version].has_held(waiter.ending, self.predict_end(waiter) - waiter.since)

    async def hold(self, chat_id: str, waiter: Waiter, on_waiting: Callable[[], None]) -> dict[str, Any]:
        """Keep a hook until it is dismissed or its time is up, and return its answer."""
        self.dismiss(chat_id, {})
        alike = [each for each, other in self._waiters.items() if other.is_relayed == waiter.is_relayed]
        if len(alike) >= MAX_WAITING:  # remote hosts count apart, so that they push out no hook of this machine
            self.dismiss(min(alike, key=self._rank), {})
        self._waiters[chat_id] = waiter
        was_answered = False
        try:
            on_waiting()  # only now, so that whoever it wakes finds the route open
            while not waiter.answer.done() and (remaining := waiter.until - self._clock()) > 0:
                await asyncio.wait([waiter.answer], timeout=min(remaining, CLOCK_SECONDS))
                if self._observations[waiter.version].find_wait_limit() and self._has_outlived_cut(waiter):
                    self._note_stay(waiter)
                if not (waiter.answer.done() or waiter.is_wanted()):
                    self.dismiss(chat_id, {})
            was_answered = waiter.answer.done()
            return waiter.answer.result() if was_answered else {}
        finally:
            waiter.was_answered.set_result(was_answered)
            self._note_stay(waiter)
            if self._waiters.get(chat_id) is waiter:
                del self._waiters[chat_id]
                if (now := self._clock()) < waiter.until and not waiter.is_relayed:
                    self._observations.note_cut(waiter.version, now - waiter.since, now)

    def dismiss(self, chat_id: str, answer: dict[str, Any]) -> None:
        """Give the chat's waiting hook its answer, if it has one waiting."""
        if waiter := self._waiters.pop(chat_id, None):
            waiter.answer.set_result(answer)

    async def dismiss_all(self, answer: dict[str, Any]) -> None:
        """Give every waiting hook this answer, and wait until they have taken it."""
        leaving = [waiter.was_answered for waiter in self._waiters.values()]
        for chat_id in list(self._waiters):
            self.dismiss(chat_id, answer)
        if leaving:
            await asyncio.wait(leaving)

    async def send_follow_up(self, chat_id: str, text: str) -> bool:
        """Give the chat's waiting hook a follow-up. Returns False if it had gone, and so certainly has nothing."""
        waiter = self._waiters.get(chat_id)
        self.dismiss(chat_id, {"followup_message": text})
        if waiter is None or not await asyncio.shield(waiter.was_answered):
            return False
        if not waiter.is_relayed:
            self._pending[chat_id] = _PendingFollowUp(text, self._clock(), waiter)
            self._observations.note_handed(waiter.version, waiter.ending)
        return True

    def see_prompt(self, chat_id: str, text: str | None) -> None:
        """Record whether a new prompt is the last follow-up. A prompt whose `text` is unknown is taken to be."""
        self.note_ignored()
        if (pending := self._pending.pop(chat_id, None)) and (text is None or same_words(pending.text, text)):
            waiter = pending.waiter
            self._observations.note_honoured(waiter.version, waiter.ending, pending.at - waiter.since)

    def note_ignored(self) -> None:
        """Count as ignored the follow-ups that have not become a prompt in time."""
        for chat_id, pending in list(self._pending.items()):
            if self._clock() - pending.at >= HONOUR_SECONDS:
                del self._pending[chat_id]
                waiter = pending.waiter
                self._observations.note_ignored(waiter.version, waiter.ending, pending.at - waiter.since)

    def _rank(self, chat_id: str) -> tuple[bool, float]:
        """Sort key for eviction: the first to go is the oldest hook whose agent asked no question."""
        return self._waiters[chat_id].has_question, self._waiters[chat_id].since

    def _has_outlived_cut(self, waiter: Waiter) -> bool:
        return any(cut.waited < self._clock() - waiter.since for cut in self._observations[waiter.version].cuts)

    def _note_stay(self, waiter: Waiter) -> None:
        """Record how long a hook of this machine has stayed."""
        if not waiter.is_relayed:
            self._observations.note_hook_wait(waiter.version, min(self._clock(), waiter.until) - waiter.since)


class _StopRequest(msgspec.Struct, frozen=True):
    generation: str  # Cursor's id of the turn; empty until its next call gives that away
    is_stop: bool  # and not just to make way for a reply
    at: float
    has_denied: bool = False


class Steering:
    """The requests for a turn to stop, one a chat. The `steer` hook reads their file, which outlasts a restart."""

    def __init__(self, state_dir: Path, clock: Callable[[], float]) -> None:
        self._file, self._clock = state_dir / hook.STEERING_FILE, clock
        self.on_change: list[Callable[[], None]] = []
        try:
            stored = msgspec.json.decode(self._file.read_bytes(), type=dict[str, _StopRequest])
        except (OSError, msgspec.DecodeError):
            stored = {}
        # With no id, a request could be taken for a turn that began while the bridge was off.
        self._requests = {chat_id: request for chat_id, request in stored.items() if request.generation}

    def list_chats(self) -> list[str]:
        """Return the ids of the chats whose turn is asked to stop."""
        return list(self._requests)

    def ask(self, chat_id: str, generation: str, is_stop: bool) -> None:
        """Ask a turn to end. Raises OSError if the hook's file cannot be written, though not for a full disk."""
        before = self._requests.get(chat_id)
        if before is None or (is_stop and not before.is_stop):
            request = replace(before, is_stop=True) if before else _StopRequest(generation, is_stop, self._clock())
            self._save(self._requests | {chat_id: request})

    def withdraw(self, chat_id: str) -> None:
        """Take back a request to make way for a reply, which has gone. A Stop stands."""
        if (request := self._requests.get(chat_id)) and not request.is_stop:
            self.end_turn(chat_id)

    def end_turn(self, chat_id: str) -> bool:
        """Forget the chat's request. Return whether a Stop cut the turn short, by denying one of its calls."""
        request = self._requests.pop(chat_id, None)
        if request:
            with suppress(OSError):  # a stale list only makes the hook ask
                self._save(self._requests)
        return request is not None and request.is_stop and request.has_denied

    def judge(self, chat_id: str, generation: str) -> dict[str, str]:
        """Return the answer to a `preToolUse` hook: a denial if its turn is asked to stop, and otherwise nothing."""
        request = self._requests.get(chat_id)
        if request is None or not generation or request.generation not in ("", generation):
            return {}
        if not request.has_denied:
            self._requests[chat_id] = replace(request, generation=generation, has_denied=True)
            with suppress(OSError):
                self._save(self._requests)
        return {"permission": "deny", "user_message": STOP if request.is_stop else MAKE_WAY}

    def _save(self, requests: dict[str, _StopRequest]) -> None:
        oldest = self._clock() - REQUEST_KEPT_SECONDS
        requests = {chat_id: request for chat_id, request in requests.items() if request.at > oldest}
        if requests:
            paths.private_dir(self._file.parent)
            self._write(msgspec.json.encode(requests))
        else:
            self._file.unlink(missing_ok=True)
        self._requests = requests
        for listener in self.on_change:
            listener()

    def _write(self, data: bytes) -> None:
        """Write the list. On a full disk it is left empty, which makes the hook ask about every chat."""
        try:
            with paths.atomic_file(self._file) as file:
                file.write(data)
        except OSError as error:
            if error.errno not in _NO_ROOM:
                raise
            with suppress(OSError):  # the hook then cannot write its own log either, and asks for that reason
                os.close(os.open(self._file, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600))


@dataclass(slots=True)
class GuardedPaste:
    """A paste whose Enter is being watched, and what the prompt hooks have shown of it."""

    chat_id: str
    text: str
    idle_chats: set[str]  # the only ones in which it may be blocked
    has_reply: Callable[[str], bool]  # whether the bridge has a reply of that chat's own to send
    started_at: float
    has_arrived: bool = False  # in its own chat
    was_blocked: bool = False

    def exempt_chats_with_replies(self) -> None:
        """Leave alone each chat that has a reply, since the user may have written the same words to both."""
        self.idle_chats = {chat_id for chat_id in self.idle_chats if not self.has_reply(chat_id)}


class PasteGuard:
    """Blocks a pasted reply at its prompt hook, if Enter has submitted it in another chat than its own.

    This is the only way in which the bridge blocks a prompt, so every doubt lets the prompt through. It watches one
    Enter for a few seconds, and blocks only in chats where nothing else could be submitting those words.
    """

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._paste: GuardedPaste | None = None

    @contextmanager
    def watch(
        self, chat_id: str, text: str, idle_chats: set[str], has_reply: Callable[[str], bool]
    ) -> Iterator[GuardedPaste]:
        """Guard a paste whose Enter is about to be pressed."""
        self._paste = paste = GuardedPaste(chat_id, text, idle_chats, has_reply, self._clock())
        paste.exempt_chats_with_replies()
        try:
            yield paste
        finally:
            self._paste = None

    def is_waiting(self) -> bool:
        """Return whether a prompt could still be blocked."""
        paste = self._paste
        if paste is None or paste.has_arrived or paste.was_blocked:
            return False
        paste.exempt_chats_with_replies()
        return bool(paste.idle_chats) and 0 <= self._clock() - paste.started_at < GUARD_SECONDS

    def should_block(self, chat_id: str, prompt: str, is_quiet: bool) -> bool:
        """Return whether a prompt is the guarded paste, submitted in the wrong chat.

        `is_quiet` says that the chat's hooks show no turn that the prompt could follow by itself.
        """
        paste = self._paste
        if paste is None or not same_words(prompt, paste.text):
            return False
        if chat_id == paste.chat_id:
            paste.has_arrived = True
            return False
        if self.is_waiting() and is_quiet and chat_id in paste.idle_chats:
            paste.was_blocked = True
            return True
        return False
