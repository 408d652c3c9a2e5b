"""The `terminal` source: chats of `agent` in a terminal. Hooks say when turns begin and end; the store trails them."""

import asyncio
import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

from bridge.base.head import ChatHead
from bridge.base.model import Bubble, ChatView, Entry
from bridge.cursor.database import Stamp, database_stamp
from bridge.cursor.layouts import agent_store
from bridge.cursor.locate import locate
from bridge.cursor.watch.cli_store import CliStore, StoreEnd, read_head, read_unplaced_head
from bridge.daemon.agents.editor.hooks.turns import StoredStatus
from bridge.daemon.protocols import (
    ENDED,
    Emit,
    Event,
    HookEvent,
    Listed,
    Phase,
    Snapshot,
    Source,
    Turn,
    last_turn,
    list_earlier_prompts,
    written_bubbles,
)
from bridge.daemon.status.report import Problem
from bridge.daemon.wording import same_words
from bridge.daemon.workers import Timings
from bridge.errors import BridgeError, DatabaseLockedError, DatabaseNotFoundError

if TYPE_CHECKING:
    from bridge.daemon.app import App


# What a terminal chat's last turn is doing. Its hooks say when turns begin and end, and its store trails them.
# This part does no I/O and has no clock. The store saves each message whole, so an answer with no call ends a turn.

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
        elif event.kind != "stop":
            return
        elif last_stop and _are_one_interrupt(last_stop, event):
            if last_stop is self._stop:
                self._stop = replace(last_stop, status="aborted")
            else:
                self._next_stop = replace(last_stop, status="aborted")
        elif self._next_prompt or self._stop:
            self._next_stop = event
            self._take_later_ending()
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
            self._take_later_ending()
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
            is_settled=phase != "failed" or now - self._stop_at >= SAME_MOMENT_SECONDS,  # a Ctrl+C can look like one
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

    def _take_later_ending(self) -> None:
        """Replace a stop or a failure with the next `stop`, if a background task has since woken the agent.

        The store alone does not show that, since it may have saved the end of the interrupted turn late.
        """
        stop, later = self._stop, self._next_stop
        if not (stop and later) or stop.status not in _ENDINGS or self._next_prompt:
            return
        if min(self._changed_at, later.at) - stop.at > self._timings.blank_wait:
            self._stop, self._next_stop = later, None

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


def _are_one_interrupt(first: HookEvent, second: HookEvent) -> bool:
    """Whether these are the two `stop` hooks of a Ctrl+C, one aborted and one an error. Either can arrive first."""
    return {first.status, second.status} == {"aborted", "error"} and second.at - first.at < SAME_MOMENT_SECONDS


def _find_prompt(view: ChatView) -> Bubble:
    return written_bubbles(last_turn(view))[0]


def _find_last_bubble(view: ChatView) -> Bubble:
    return written_bubbles(view.entries)[-1]


def _is_answered(end: StoreEnd) -> bool:
    last = _find_last_bubble(end.view)
    return last.role == "assistant" and not last.tools


# The `terminal` source: the chats of `agent` in a terminal, from their stores and hooks.
# `agent -p` leaves the same store, and fires no prompt or `stop` hook. So only those hooks make a chat one of ours, and
# only its thread keeps it so through a restart.

FAST_POLL_SECONDS = 0.02  # between checks of the files of a chat whose turn runs
SEARCHES_PER_POLL = 4  # for the store of a chat that a hook has named
POLLS_PER_SWEEP = 10  # of the idle chats, which only a run without hooks can change unannounced
WARM_SECONDS = 15  # after a hook or a write, while more can follow

TERMINAL_UNREADABLE = "A terminal chat cannot be read, so its thread may be missing messages. {detail}"
NOT_UNDERSTOOD = "Its turn has ended, but {path} shows no prompt. Update cursor-bridge."


@dataclass(slots=True)
class _TerminalChat:
    """A terminal chat that is being followed."""

    store: CliStore
    turn: TerminalTurn
    stamp: Stamp | None = None  # of its files when they were last read; None asks for another read
    needs_reread: bool = False  # as after a write, whose commit can trail its stamp
    warm_until: float = 0
    last_snapshot: Snapshot | None = None
    fault: str = ""

    @property
    def is_running(self) -> bool:
        """Whether its turn was running in the last snapshot."""
        return self.last_snapshot is not None and self.last_snapshot.turn.phase == "running"

    @property
    def is_blocked(self) -> bool:
        """Whether its turn is waiting or stalled. An answer at the desk resumes it, with no hook."""
        return self.last_snapshot is not None and self.last_snapshot.turn.phase in ("waiting", "stalled")


class TerminalSource(Source):
    """Follows the chats of Cursor's interactive CLI. It does nothing until a hook or a thread names one."""

    def __init__(self, app: "App") -> None:
        self._app, self._now = app, app.clock.now
        self._agent_dirs = locate(app.settings.cursor.data_path).agent_dirs
        self._chats: dict[str, _TerminalChat] = {}
        self._unlocated: dict[str, TerminalTurn] = {}  # named by a hook, and most often the editor's
        self._hints: set[str] = set()
        self._woken = asyncio.Event()
        self._reading = asyncio.Lock()  # so that snapshots leave in the order in which they were read
        self._search_at = self._sweep_at = 0.0
        app.hooks.on_event.append(self._apply_hook)
        app.hooks.status_readers.append(self._find_stored_status)
        app.directory.ask_of_unlisted(self._find_unlisted)
        app.problems.watch(self._find_problems)
        app.sleep.on_waking.append(self._reset_stall_timers)

    async def run(self, emit: Emit) -> None:
        await emit(await self._resume_followed())
        while True:
            self._woken.clear()
            if events := await self._poll_chats():
                await emit(events)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._choose_pause()):
                    await self._woken.wait()

    async def read(self, chat_id: str, start: int | None = None) -> Snapshot | None:
        if (chat := self._chats.get(chat_id)) is None:
            return None
        async with self._reading:
            snapshot = await self._read(chat, start)
            chat.last_snapshot = snapshot or chat.last_snapshot
            # Whatever this read was the first to see is for the loop to follow.
            chat.needs_reread, chat.warm_until = True, self._now() + WARM_SECONDS
            self._woken.set()
            return snapshot

    def hint(self, chat_id: str) -> None:
        if chat_id in self._chats:
            self._hints.add(chat_id)
            self._woken.set()

    def _find_unlisted(self, chat_id: str) -> ChatHead | None:
        """Find a chat whose `stop` hook comes before it is listed. The chat's folder is made with its first prompt."""
        if agent_store.is_acp_session(self._agent_dirs, chat_id):
            return ChatHead(chat_id, kind="headless")
        store = agent_store.locate_stores(self._agent_dirs, [chat_id]).get(chat_id)
        return read_unplaced_head(store, self._agent_dirs) if store else None

    def _apply_hook(self, event: HookEvent) -> None:
        if chat := self._chats.get(event.chat_id):
            chat.turn.apply_hook(event)
            chat.needs_reread, chat.warm_until = True, self._now() + WARM_SECONDS
            self._woken.set()
        elif event.kind != "activity":
            self._unlocated.setdefault(event.chat_id, TerminalTurn(self._app.timings)).apply_hook(event)
            self._search_at = 0
            self._woken.set()

    async def _find_stored_status(self, stop: HookEvent) -> StoredStatus | None:
        chat = self._chats.get(stop.chat_id)
        return chat.turn.find_stored_status(stop.at) if chat else None

    async def _find_stores(self, chat_ids: list[str]) -> dict[str, CliStore]:
        """Return the CLI's store for each of these chats that has one and is not the editor's.

        `agent --resume` takes an editor chat's id for a new store, and that id stays the editor's.
        """
        found = await asyncio.to_thread(agent_store.locate_stores, self._agent_dirs, chat_ids)
        if not (found or self._unlocated):
            return {}
        editors = await self._app.disk.find_held(chat_ids)
        for chat_id in editors:
            self._unlocated.pop(chat_id, None)
        return {chat_id: CliStore(path, self._agent_dirs) for chat_id, path in found.items() if chat_id not in editors}

    async def _resume_followed(self) -> list[Event]:
        """List the chats that have threads. Those that have changed since are read by the first poll."""
        followed, events = self._app.directory.list_followed(), list[Event]()
        for chat_id, store in (await self._find_stores(list(followed))).items():
            turn = self._unlocated.pop(chat_id, None) or TerminalTurn(self._app.timings)
            chat = self._chats.setdefault(chat_id, _TerminalChat(store, turn))
            chat.warm_until, stamp = self._now() + WARM_SECONDS, database_stamp(store.path)
            left_at = chat.turn.resume(followed[chat_id])
            try:
                view = (await asyncio.to_thread(store.read, None, left_at)).view
            except BridgeError:
                events.append(Listed(await asyncio.to_thread(read_head, store.path, self._agent_dirs)))
                continue
            events.append(Listed(view.head))
            if chat.turn.last_hook_at:
                continue
            if view.fingerprint == left_at:
                chat.stamp, chat.warm_until = stamp, 0
            elif view.prompts and view.prompts[-1][1] != self._app.directory.find_last_prompt(chat_id):
                self._app.hooks.release(chat_id)  # a hook that has waited since before that prompt is out of date
        return events

    async def _search(self, now: float) -> None:
        """Start to follow each chat that a hook has named, if its store exists by now."""
        self._search_at = now + self._app.settings.sync.poll_interval / SEARCHES_PER_POLL
        for chat_id, store in (await self._find_stores(list(self._unlocated))).items():
            self._chats[chat_id] = _TerminalChat(store, self._unlocated.pop(chat_id), warm_until=now + WARM_SECONDS)
        # One whose store is later still is searched for again at its `stop`.
        self._unlocated = {
            each: turn for each, turn in self._unlocated.items() if now - turn.last_hook_at < WARM_SECONDS
        }

    async def _poll_chats(self) -> list[Snapshot]:
        """Check the chats that are due, and return the snapshots to emit."""
        self._app.sleep.check()
        if self._unlocated and self._now() >= self._search_at:
            await self._search(self._now())
        now, events = self._now(), []
        is_sweep = now >= self._sweep_at
        if is_sweep:
            self._sweep_at = now + self._app.settings.sync.poll_interval * POLLS_PER_SWEEP
        async with self._reading:
            hints, self._hints = self._hints, set()
            for chat_id, chat in list(self._chats.items()):
                is_live = chat.is_running or chat.is_blocked or now < chat.warm_until
                is_hinted = chat_id in hints
                if not (is_live or is_sweep or is_hinted):
                    continue
                if snapshot := await self._poll_chat(chat, is_hinted):
                    events.append(snapshot)
                elif is_sweep and not is_live:
                    chat.store.drop_cache()
        return events

    async def _poll_chat(self, chat: _TerminalChat, is_hinted: bool) -> Snapshot | None:
        """Return a chat's snapshot if it has changed or a hint asked for it. The store is read only if need be."""
        stamp, was_reread_pending = database_stamp(chat.store.path), chat.needs_reread
        chat.needs_reread = stamp != chat.stamp
        if chat.needs_reread:
            chat.stamp, chat.warm_until = stamp, self._now() + WARM_SECONDS
        if chat.needs_reread or was_reread_pending or is_hinted:
            snapshot = await self._read(chat)
        else:
            self._app.sleep.check()
            snapshot = chat.turn.take_snapshot(self._now())
        if snapshot is None or (snapshot == chat.last_snapshot and not is_hinted):
            return None
        chat.last_snapshot = snapshot
        return snapshot

    async def _read(self, chat: _TerminalChat, start: int | None = None) -> Snapshot | None:
        try:
            end = await asyncio.to_thread(chat.store.read, start)
        except DatabaseLockedError:
            chat.stamp = None
            return None
        except BridgeError as error:
            chat.fault = "" if isinstance(error, DatabaseNotFoundError) else str(error)
            return None
        chat.fault = ""
        self._app.sleep.check()  # the machine may have slept during the read
        if prompt := chat.turn.apply_store(end, self._now()):
            # Not `release`: by now, the hook that waits can be this very turn's.
            self._app.hooks.waits.see_prompt(end.view.head.id, prompt.text)
        return chat.turn.take_snapshot(self._now())

    def _choose_pause(self) -> float | None:
        """Return the seconds until the next poll, or None if there is no chat to poll."""
        now, interval = self._now(), self._app.settings.sync.poll_interval
        if any(chat.is_running or now < chat.warm_until for chat in self._chats.values()):
            return FAST_POLL_SECONDS
        if self._unlocated:
            return interval / SEARCHES_PER_POLL
        if any(chat.is_blocked for chat in self._chats.values()):
            return interval
        return interval * POLLS_PER_SWEEP if self._chats else None

    def _reset_stall_timers(self) -> None:
        """Restart the stall timers after the machine has slept."""
        for chat in self._chats.values():
            if chat.is_running:
                chat.turn.woke_at = self._now()

    def _find_problems(self) -> Iterator[Problem]:
        for chat_id, chat in self._chats.items():
            is_lost = not chat.fault and chat.turn.has_lost_turn(self._now())
            detail = NOT_UNDERSTOOD.format(path=chat.store.path) if is_lost else chat.fault
            if detail and self._app.directory.could_get_reply(chat_id):
                yield Problem(TERMINAL_UNREADABLE.format(detail=detail), "terminal", stops_mirroring=True)
