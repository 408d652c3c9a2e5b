"""Spares a running turn the updates that its thread could not show yet.

Most changes to a turn are tool calls, which show only in its progress post, and that is edited once in a while. So
after one such update, the next calls are gathered until the post can be edited again. Nothing else ever waits.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass

from bridge.base.head import ChatHead
from bridge.base.model import Entry
from bridge.daemon.protocols import Snapshot


@dataclass(slots=True)
class _RunningTurn:
    outline: tuple[object, ...]  # as of its last update
    updated_at: float
    calls_shown_at: float = float("-inf")  # the last update that had only tool calls to show
    has_waiting_calls: bool = False


class Pacing:
    """Decides whether a chat is updated now, or at a later revisit. Revisits come every `poll_interval` seconds."""

    def __init__(
        self, progress_every: float, poll_interval: float, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._progress_every, self._poll_interval, self._clock = progress_every, poll_interval, clock
        self._turns: dict[str, _RunningTurn] = {}

    def admit_change(self, head: ChatHead, snapshot: Snapshot) -> bool:
        """Return whether a new snapshot needs an update now, and record that it gets one if so."""
        is_paced = snapshot.turn.phase == "running" and snapshot.is_trusted
        if not is_paced or self._poll_interval > self._progress_every:  # or a revisit would come too late
            self.forget(head.id)
            return True
        now, outline = self._clock(), _make_outline(head, snapshot)
        turn = self._turns.setdefault(head.id, _RunningTurn((), now))
        if outline == turn.outline:
            if now - turn.calls_shown_at < self._progress_every:
                turn.has_waiting_calls = True
                return False
            turn.calls_shown_at = now
        turn.outline, turn.updated_at, turn.has_waiting_calls = outline, now, False
        return True

    def admit_revisit(self, chat_id: str) -> bool:
        """Return whether a revisit should update a chat, and record that it does if so."""
        turn, now = self._turns.get(chat_id), self._clock()
        if turn is None:
            return True
        if not turn.has_waiting_calls:
            return now - turn.updated_at >= self._poll_interval  # or a change has only just done the same
        if now - turn.calls_shown_at < self._progress_every - self._poll_interval / 2:  # the next one is nearer
            return False
        turn.calls_shown_at, turn.updated_at, turn.has_waiting_calls = now, now, False
        return True

    def forget(self, chat_id: str) -> None:
        """Stop pacing a chat, so that its next change and every revisit update it."""
        self._turns.pop(chat_id, None)


def _make_outline(head: ChatHead, snapshot: Snapshot) -> tuple[object, ...]:
    """Return what a thread shows of a snapshot outside its progress post, to compare with another's."""
    entries = [entry for entry in snapshot.view.entries if not _is_bare_call(entry)]
    return head.name, head.is_archived, snapshot.turn, snapshot.closing_words, entries


def _is_bare_call(entry: Entry) -> bool:
    bubble = entry.bubble
    if bubble is None or bubble.text or bubble.error or not bubble.tools:
        return False
    return not any(tool.ask or tool.status == "error" for tool in bubble.tools)
