"""Holds the `stop` hooks that wait for a reply, and records what becomes of each."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from bridge.daemon.agents.editor.learnt import Observations
from bridge.daemon.wording import same_words

MAX_WAITING = 32  # each is a process of some 15 MB
CLOCK_SECONDS = 3.0  # timers stand still while the machine sleeps, so deadlines are checked against the clock
HONOUR_SECONDS = 60  # for a follow-up to show as a prompt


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
        rivals = [each for each, rival in self._waiters.items() if rival.is_relayed == waiter.is_relayed]
        if len(rivals) >= MAX_WAITING:  # remote hosts count apart, so that they push out no hook of this machine
            self.dismiss(min(rivals, key=self._rank), {})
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
            self._observations.note_honoured(
                pending.waiter.version, pending.waiter.ending, pending.at - pending.waiter.since
            )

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
