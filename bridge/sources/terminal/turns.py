"""What a terminal chat's last turn is doing. Its hooks say when turns begin and end, and its store trails them.

This file does no I/O and has no clock. The store saves each message whole, so an answer with no call ends a turn.
"""

from dataclasses import replace

from bridge.cursor.watch.cli_store import StoreEnd
from bridge.editor.hook_turns import StoredStatus
from bridge.live import ChatView, Entry, HookEvent
from bridge.model import Bubble
from bridge.ports import Snapshot
from bridge.sync.timings import Timings
from bridge.sync.turn import ENDED, Phase, Turn, last_turn, list_earlier_prompts, written
from bridge.sync.wording import same_words

MAY_BE_ASKING = "It may be asking for an approval in its terminal, or that may have been closed."
SAME_MOMENT_SECONDS = 2
_ENDINGS: dict[str | None, Phase] = {"aborted": "stopped", "error": "failed"}


class TerminalTurn:
    """Joins one chat's hooks to its store."""

    def __init__(self, timings: Timings) -> None:
        self._timings = timings
        self._left_at = self._left_phase = ""
        self._end: StoreEnd | None = None
        self._started_at = self._changed_at = self._grew_at = 0.0
        self._was_announced = False  # a hook told of the stored prompt, which a follow-up's may not
        self._stop: HookEvent | None = None  # of the stored turn
        self._next_prompt: HookEvent | None = None  # that the store does not show yet
        self._next_stop: HookEvent | None = None
        self.heard_at = self.woke_at = 0.0

    def resume(self, fingerprint: str) -> str:
        """Take the fingerprint that the chat's thread has reached. Returns the store's own from that time."""
        self._left_at, _, self._left_phase = fingerprint.partition(":")
        return self._left_at

    def hear(self, event: HookEvent) -> None:
        self.heard_at = self._grew_at = event.at
        last_stop = self._next_stop or (None if self._next_prompt else self._stop)
        if event.kind == "prompt":
            self._next_prompt, self._next_stop = event, None
            self._claim_stored_prompt()
        elif event.kind != "stop" or (last_stop and _is_echo_of_abort(event, last_stop)):
            return
        elif self._next_prompt or self._stop:
            self._next_stop = event
        else:
            self._stop = event

    def see(self, end: StoreEnd, now: float) -> Bubble | None:
        """Take the store as it is now. Returns its last prompt, if that has come since the last look."""
        before, view = self._end, end.view
        if not view.prompts:
            return None
        self._end = end
        if before is None:
            self._changed_at = min(end.written_at, now)
            self._started_at = _find_prompt(view).created_at or self._changed_at
            self._recall_ending(view)
            self._claim_stored_prompt()
        elif view.fingerprint != before.view.fingerprint:
            self._changed_at = self._grew_at = now
            if view.prompts[-1][1] != before.view.prompts[-1][1]:
                self._begin_next(now)
                return _find_prompt(view)
            has_said_more = _find_last_bubble(view).text != _find_last_bubble(before.view).text
            if _is_answered(before) and (has_said_more or not _is_answered(end)):
                self._stop = self._next_stop = None  # a background task has woken the agent, with no prompt
        return None

    def find_stored_status(self, since: float) -> StoredStatus | None:
        """Say how the newest turn stands in the store. An interrupted turn looks like one that is only quiet."""
        if self._end is None or self._next_prompt:
            return None
        if _is_answered(self._end):
            return "completed"
        return "running" if self._changed_at > since else None

    def has_lost_turn(self, now: float) -> bool:
        """Whether a turn has completed of which the store shows nothing at all."""
        stop = self._next_stop or self._stop
        is_over = stop is not None and stop.status == "completed" and now - stop.at > self._timings.blank_wait
        return is_over and self._end is None

    def take_snapshot(self, now: float) -> Snapshot | None:
        if (end := self._end) is None:
            return None
        view, is_ahead = end.view, self._is_ahead(now)
        calls = _find_last_bubble(view).tools if end.has_pending and not is_ahead else ()
        phase = "running" if is_ahead else self._find_phase(end, now)
        waits_on = None if phase in ENDED else next((call for call in calls if call.ask), None)
        phase = "waiting" if waits_on else phase
        turn = Turn(
            view.prompts[-1][1],
            phase,
            self._started_at,
            waits_on=waits_on,
            reason=MAY_BE_ASKING if phase == "stalled" else "",
            is_ahead=is_ahead,
            earlier_prompts=list_earlier_prompts(view),
            ended_at=0 if phase in ("running", "waiting") else max(self._changed_at, self._stop_at),
        )
        view = replace(
            view,
            entries=_date_turn(view, turn),
            head=replace(view.head, updated_at=self._started_at, active_at=self._changed_at),
            fingerprint=f"{view.fingerprint}:{phase}",  # so that an ending that only a hook told outlasts a restart
            status="completed" if phase == "finished" else "aborted" if phase in ENDED else "running",
        )
        return Snapshot(view, turn, grew_at=self._grew_at, changed_at=self._grew_at)

    @property
    def _stop_at(self) -> float:
        return self._stop.at if self._stop else 0

    def _find_phase(self, end: StoreEnd, now: float) -> Phase:
        if self._stop and self._stop.status in _ENDINGS:
            return _ENDINGS[self._stop.status]
        is_answered, is_over = _is_answered(end), self._stop is not None and not end.has_pending
        is_quiet = now - max(self._changed_at, self._stop_at) >= self._timings.blank_wait
        # Either sign alone could be ahead of the other, so it counts only once the other has had its time.
        if (is_answered and is_over) or ((is_answered or is_over) and is_quiet):
            return "finished"
        alive_at = max(self._changed_at, self.heard_at, self.woke_at)
        return "stalled" if now - alive_at > self._timings.stall else "running"

    def _is_ahead(self, now: float) -> bool:
        """A prompt can be taken back or blocked, and then is never stored."""
        prompt, stop, timings = self._next_prompt, self._next_stop, self._timings
        if prompt and now >= (stop.at + timings.blank_wait if stop else prompt.at + timings.hook_trust):
            self._next_prompt = self._next_stop = None
        return self._next_prompt is not None

    def _claim_stored_prompt(self) -> None:
        """The store may have been read before the hook was heard, or for the first time only after it."""
        prompt, end = self._next_prompt, self._end
        if not (prompt and end) or self._was_announced or self._changed_at < prompt.at - SAME_MOMENT_SECONDS:
            return
        if not self._stop and (len(end.view.prompts) == 1 or same_words(_find_prompt(end.view).text, prompt.text)):
            self._begin_next(prompt.at)

    def _begin_next(self, now: float) -> None:
        prompt, stop = self._next_prompt, self._next_stop
        self._started_at, self._was_announced = prompt.at if prompt else now, prompt is not None
        self._stop = stop if stop and (prompt or now - stop.at < self._timings.blank_wait) else None
        self._next_prompt = self._next_stop = None

    def _recall_ending(self, view: ChatView) -> None:
        if view.fingerprint == self._left_at and self._left_phase in ENDED:
            stop = HookEvent(view.head.id, "stop", self._changed_at, status="completed")
            if self._left_phase != "finished":
                stop = replace(stop, status="aborted" if self._left_phase == "stopped" else "error")
            self._stop, self._next_stop = stop, self._next_stop or self._stop


def _date_turn(view: ChatView, turn: Turn) -> tuple[Entry, ...]:
    """With the times at which the turn began and ended. The store has only a prompt's, and only to the minute."""
    times = {view.entries[-1].id: turn.ended_at or None, turn.prompt_id: turn.started_at}
    return tuple(
        replace(entry, bubble=replace(entry.bubble, created_at=times.get(entry.id)))
        if entry.bubble and entry.bubble.created_at != times.get(entry.id)
        else entry
        for entry in view.entries
    )


def _is_echo_of_abort(event: HookEvent, last: HookEvent) -> bool:
    """Ctrl+C fires `stop` twice: as aborted, and then as an error."""
    return (last.status, event.status) == ("aborted", "error") and event.at - last.at < SAME_MOMENT_SECONDS


def _find_prompt(view: ChatView) -> Bubble:
    return written(last_turn(view))[0]


def _find_last_bubble(view: ChatView) -> Bubble:
    return written(view.entries)[-1]


def _is_answered(end: StoreEnd) -> bool:
    last = _find_last_bubble(end.view)
    return last.role == "assistant" and not last.tools
