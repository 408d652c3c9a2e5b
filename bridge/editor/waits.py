"""The `stop` hooks that wait for a reply, and what each one's fate teaches of Cursor."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from bridge.editor.learnt import Notebook
from bridge.sync.wording import same_words

MOST_WAITING = 32  # each is a process of some 15 MB
CLOCK_SECONDS = 3.0  # timers stand still while the machine sleeps, so deadlines are checked against the clock
HONOUR_SECONDS = 60  # for a follow-up to show as a prompt


@dataclass(slots=True)
class Waiter:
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
class _Handed:
    """A follow-up that is yet to show as a prompt."""

    text: str
    at: float
    waiter: Waiter


class Waits:
    """At most one hook waits for each chat. It stays past a limit that has been learnt, which may prove wrong."""

    def __init__(self, clock: Callable[[], float], notebook: Notebook) -> None:
        self._clock, self._notebook = clock, notebook
        self._waiters: dict[str, Waiter] = {}
        self._handed: dict[str, _Handed] = {}

    def find(self, chat_id: str) -> Waiter | None:
        waiter = self._waiters.get(chat_id)
        return waiter if waiter and waiter.until > self._clock() else None

    def list_chats(self) -> set[str]:
        return set(filter(self.find, self._waiters))

    def find_newest_start(self) -> float:
        return max((waiter.since for waiter in self._waiters.values()), default=0)

    def foresee_end(self, waiter: Waiter) -> float:
        limit = self._notebook[waiter.version].find_wait_limit()
        return (
            min(waiter.until, waiter.since + limit) if limit and self._clock() < waiter.since + limit else waiter.until
        )

    def is_proven(self, waiter: Waiter) -> bool:
        return self._notebook[waiter.version].has_held(waiter.ending, self.foresee_end(waiter) - waiter.since)

    async def hold(self, chat_id: str, waiter: Waiter, announce: Callable[[], None]) -> dict[str, Any]:
        """Keep a hook until it is dismissed or its time is up, and return its answer."""
        self.dismiss(chat_id, {})
        rivals = [each for each, rival in self._waiters.items() if rival.is_relayed == waiter.is_relayed]
        if len(rivals) >= MOST_WAITING:  # remote hosts count apart, so that they push out no hook of this machine
            self.dismiss(min(rivals, key=self._rank), {})
        self._waiters[chat_id] = waiter
        was_answered = False
        try:
            announce()  # only now, so that whoever it wakes finds the route open
            while not waiter.answer.done() and (remaining := waiter.until - self._clock()) > 0:
                await asyncio.wait([waiter.answer], timeout=min(remaining, CLOCK_SECONDS))
                if self._notebook[waiter.version].find_wait_limit() and self._has_outlived_cut(waiter):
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
                    self._notebook.note_cut(waiter.version, now - waiter.since, now)

    def dismiss(self, chat_id: str, answer: dict[str, Any]) -> None:
        if waiter := self._waiters.pop(chat_id, None):
            waiter.answer.set_result(answer)

    async def dismiss_all(self, answer: dict[str, Any]) -> None:
        leaving = [waiter.was_answered for waiter in self._waiters.values()]
        for chat_id in list(self._waiters):
            self.dismiss(chat_id, answer)
        if leaving:
            await asyncio.wait(leaving)

    async def hand_over(self, chat_id: str, text: str) -> bool:
        """Give the chat's waiting hook a follow-up. Returns False if it had gone, and so certainly has nothing."""
        waiter = self._waiters.get(chat_id)
        self.dismiss(chat_id, {"followup_message": text})
        if waiter is None or not await asyncio.shield(waiter.was_answered):
            return False
        if not waiter.is_relayed:
            self._handed[chat_id] = _Handed(text, self._clock(), waiter)
            self._notebook.note_handed(waiter.version, waiter.ending)
        return True

    def see_prompt(self, chat_id: str, text: str | None) -> None:
        """Note whether Cursor has honoured the last follow-up. The disk tells of a prompt without its `text`."""
        self.note_ignored()
        if (handed := self._handed.pop(chat_id, None)) and (text is None or same_words(handed.text, text)):
            self._notebook.note_honoured(handed.waiter.version, handed.waiter.ending, handed.at - handed.waiter.since)

    def note_ignored(self) -> None:
        """Give up on the follow-ups that have had their time."""
        for chat_id, handed in list(self._handed.items()):
            if self._clock() - handed.at >= HONOUR_SECONDS:
                del self._handed[chat_id]
                waiter = handed.waiter
                self._notebook.note_ignored(waiter.version, waiter.ending, handed.at - waiter.since)

    def _rank(self, chat_id: str) -> tuple[bool, float]:
        """The first to make room is the oldest whose agent waits for no answer."""
        return self._waiters[chat_id].has_question, self._waiters[chat_id].since

    def _has_outlived_cut(self, waiter: Waiter) -> bool:
        return any(cut.waited < self._clock() - waiter.since for cut in self._notebook[waiter.version].cuts)

    def _note_stay(self, waiter: Waiter) -> None:
        if not waiter.is_relayed:
            self._notebook.note_hook_wait(waiter.version, min(self._clock(), waiter.until) - waiter.since)
