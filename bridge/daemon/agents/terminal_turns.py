"""What a terminal chat's last turn is doing. Its hooks say when turns begin and end, and its store trails them.

This file does no I/O and has no clock. The store saves each message whole, so an answer with no call ends a turn.
"""

from dataclasses import replace
from typing import Literal

from bridge.base.live import ChatView, Entry, HookEvent
from bridge.base.model import Bubble
from bridge.cursor.watch.cli_store import StoreEnd
from bridge.daemon.agents.editor.hooks.hook_turns import StoredStatus
from bridge.daemon.protocols import Snapshot
from bridge.daemon.timings import Timings
from bridge.daemon.turn import ENDED, Phase, Turn, last_turn, list_earlier_prompts, written_bubbles
from bridge.daemon.wording import same_words

MAY_BE_ASKING = "It may be asking for an approval in its terminal, or that may have been closed."
SAME_MOMENT_SECONDS = 2
_ENDINGS: dict[str | None, Phase] = {"aborted": "stopped", "error": "failed"}


class TerminalTurn:
    """Works out the state of a terminal chat's last turn from its hook events and its store."""

    def __init__(self, timings: Timings) -> None:
        self._timings = timings
        self._resumed_fingerprint = self._resumed_phase = ""
        self._end: StoreEnd | None = None
        self._started_at = self._changed_at = self._grew_at = 0.0
        self._was_announced = False  # a hook announced the stored prompt, which a follow-up's may not
        self._stop: HookEvent | None = None  # of the stored turn
        self._next_prompt: HookEvent | None = None  # that the store does not show yet
        self._next_stop: HookEvent | None = None
        self.last_hook_at = self.woke_at = 0.0

    def resume(self, fingerprint: str) -> str:
        """Restore the state in the fingerprint that the chat's thread has reached, and return the store's part."""
        self._resumed_fingerprint, _, self._resumed_phase = fingerprint.partition(":")
        return self._resumed_fingerprint

    def apply_hook(self, event: HookEvent) -> None:
        """Record a hook event. A prompt stays pending, with its `stop`, until the store shows it."""
        self.last_hook_at = self._grew_at = event.at
        last_stop = self._next_stop
        if not (last_stop or self._next_prompt):
            last_stop = self._stop
        if event.kind == "prompt":
            self._next_prompt, self._next_stop = event, None
            self._claim_stored_prompt()
        elif event.kind != "stop" or (last_stop and _is_echo_of_abort(event, last_stop)):
            return
        elif self._next_prompt or self._stop:
            self._next_stop = event
        else:
            self._stop = event

    def apply_store(self, end: StoreEnd, now: float) -> Bubble | None:
        """Record the store as it is now, and return its last prompt if that is new since the last call."""
        before, view = self._end, end.view
        if not view.prompts:
            return None
        self._end = end
        if before is None:
            self._changed_at = min(end.written_at, now)
            self._started_at = _find_prompt(view).created_at or self._changed_at
            self._restore_ending(view)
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
        """Return the newest turn's status in the store, or None if unclear: an interrupted turn only looks quiet."""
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
        """Return the chat's snapshot at that time, or None if its store has shown no prompt yet."""
        if (end := self._end) is None:
            return None
        view, is_ahead = end.view, self._is_ahead(now)
        calls = _find_last_bubble(view).tools if end.has_pending and not is_ahead else ()
        phase = "running" if is_ahead else self._find_phase(end, now)
        waits_on = None if phase in ENDED else next((call for call in calls if call.ask), None)
        if waits_on:
            phase = "waiting"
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
        status: Literal["running", "completed", "aborted"] = "running"
        if phase in ENDED:
            status = "completed" if phase == "finished" else "aborted"
        view = replace(
            view,
            entries=_add_turn_times(view, turn),
            head=replace(view.head, updated_at=self._started_at, active_at=self._changed_at),
            fingerprint=f"{view.fingerprint}:{phase}",  # so that an ending that only a hook reported outlasts a restart
            status=status,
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
        alive_at = max(self._changed_at, self.last_hook_at, self.woke_at)
        return "stalled" if now - alive_at > self._timings.stall else "running"

    def _is_ahead(self, now: float) -> bool:
        """Whether a hook has announced a prompt that the store lacks. That expires, as a blocked one never comes."""
        prompt, stop, timings = self._next_prompt, self._next_stop, self._timings
        if prompt is None:
            return False
        expires_at = stop.at + timings.blank_wait if stop else prompt.at + timings.hook_trust
        if now >= expires_at:
            self._next_prompt = self._next_stop = None
        return self._next_prompt is not None

    def _claim_stored_prompt(self) -> None:
        """Match the pending prompt hook to a prompt that is stored already, since either can be seen first."""
        prompt, end = self._next_prompt, self._end
        if not (prompt and end) or self._was_announced or self._changed_at < prompt.at - SAME_MOMENT_SECONDS:
            return
        if not self._stop and (
            len(end.view.prompts) == 1 or prompt.is_text_dropped or same_words(_find_prompt(end.view).text, prompt.text)
        ):
            self._begin_next(prompt.at)

    def _begin_next(self, now: float) -> None:
        prompt, stop = self._next_prompt, self._next_stop
        self._started_at = prompt.at if prompt else now
        self._was_announced = prompt is not None
        self._stop = stop if stop and (prompt or now - stop.at < self._timings.blank_wait) else None
        self._next_prompt = self._next_stop = None

    def _restore_ending(self, view: ChatView) -> None:
        """Restore how the turn ended before a restart, if the store has not changed since."""
        if view.fingerprint == self._resumed_fingerprint and self._resumed_phase in ENDED:
            stop = HookEvent(view.head.id, "stop", self._changed_at, status="completed")
            if self._resumed_phase != "finished":
                stop = replace(stop, status="aborted" if self._resumed_phase == "stopped" else "error")
            self._stop, self._next_stop = stop, self._next_stop or self._stop


def _add_turn_times(view: ChatView, turn: Turn) -> tuple[Entry, ...]:
    """Return the entries with the turn's start and end times. The store has only a prompt's, and only to the minute."""
    times = {view.entries[-1].id: turn.ended_at or None, turn.prompt_id: turn.started_at}
    entries = []
    for entry in view.entries:
        if entry.bubble and entry.bubble.created_at != times.get(entry.id):
            entry = replace(entry, bubble=replace(entry.bubble, created_at=times.get(entry.id)))
        entries.append(entry)
    return tuple(entries)


def _is_echo_of_abort(event: HookEvent, last: HookEvent) -> bool:
    """Whether this is the second `stop` of a Ctrl+C, which fires one as aborted and then one as an error."""
    return (last.status, event.status) == ("aborted", "error") and event.at - last.at < SAME_MOMENT_SECONDS


def _find_prompt(view: ChatView) -> Bubble:
    return written_bubbles(last_turn(view))[0]


def _find_last_bubble(view: ChatView) -> Bubble:
    return written_bubbles(view.entries)[-1]


def _is_answered(end: StoreEnd) -> bool:
    last = _find_last_bubble(end.view)
    return last.role == "assistant" and not last.tools
