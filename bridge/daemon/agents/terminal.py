"""The `terminal` source: the chats of `agent` in a terminal, from their stores and hooks.

`agent -p` leaves the same store, and fires no prompt or `stop` hook. So only those hooks make a chat one of ours, and
only its thread keeps it so through a restart.
"""

import asyncio
import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from bridge.base.live import HookEvent
from bridge.base.model import ChatHead
from bridge.cursor.database import Stamp, database_stamp
from bridge.cursor.layouts import agent_store
from bridge.cursor.locate import locate
from bridge.cursor.watch.cli_store import CliStore, read_head, read_unplaced_head
from bridge.daemon.agents.editor.hooks.hook_turns import StoredStatus
from bridge.daemon.agents.terminal_turns import TerminalTurn
from bridge.daemon.parts import Parts
from bridge.daemon.protocols import Event, Listed, Snapshot, Source, Tell
from bridge.daemon.status.problems import Problem
from bridge.errors import BridgeError, DatabaseLockedError, DatabaseNotFoundError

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

    def __init__(self, parts: Parts) -> None:
        self._parts, self._now = parts, parts.clock.now
        self._agent_dirs = locate(parts.settings.cursor.data_path).agent_dirs
        self._chats: dict[str, _TerminalChat] = {}
        self._unlocated: dict[str, TerminalTurn] = {}  # named by a hook, and most often the editor's
        self._hints: set[str] = set()
        self._woken = asyncio.Event()
        self._reading = asyncio.Lock()  # so that snapshots leave in the order in which they were read
        self._search_at = self._sweep_at = 0.0
        parts.hooks.on_event.append(self._apply_hook)
        parts.hooks.status_readers.append(self._find_stored_status)
        parts.known.ask_of_unlisted(self._find_unlisted)
        parts.problems.watch(self._find_problems)
        parts.sleep.on_waking.append(self._reset_stall_timers)

    async def run(self, emit: Tell) -> None:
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
            return ChatHead(chat_id, is_headless=True)
        store = agent_store.locate_stores(self._agent_dirs, [chat_id]).get(chat_id)
        return read_unplaced_head(store, self._agent_dirs) if store else None

    def _apply_hook(self, event: HookEvent) -> None:
        if chat := self._chats.get(event.chat_id):
            chat.turn.apply_hook(event)
            chat.needs_reread, chat.warm_until = True, self._now() + WARM_SECONDS
            self._woken.set()
        elif event.kind != "activity":
            self._unlocated.setdefault(event.chat_id, TerminalTurn(self._parts.timings)).apply_hook(event)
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
        editors = await self._parts.disk.find_held(chat_ids)
        for chat_id in editors:
            self._unlocated.pop(chat_id, None)
        return {chat_id: CliStore(path, self._agent_dirs) for chat_id, path in found.items() if chat_id not in editors}

    async def _resume_followed(self) -> list[Event]:
        """List the chats that have threads. Those that have changed since are read by the first poll."""
        followed, events = self._parts.known.list_followed(), list[Event]()
        for chat_id, store in (await self._find_stores(list(followed))).items():
            turn = self._unlocated.pop(chat_id, None) or TerminalTurn(self._parts.timings)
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
            elif view.prompts and view.prompts[-1][1] != self._parts.known.find_last_prompt(chat_id):
                self._parts.hooks.release(chat_id)  # a hook that has waited since before that prompt is out of date
        return events

    async def _search(self, now: float) -> None:
        """Start to follow each chat that a hook has named, if its store exists by now."""
        self._search_at = now + self._parts.settings.sync.poll_interval / SEARCHES_PER_POLL
        for chat_id, store in (await self._find_stores(list(self._unlocated))).items():
            self._chats[chat_id] = _TerminalChat(store, self._unlocated.pop(chat_id), warm_until=now + WARM_SECONDS)
        # One whose store is later still is searched for again at its `stop`.
        self._unlocated = {
            each: turn for each, turn in self._unlocated.items() if now - turn.last_hook_at < WARM_SECONDS
        }

    async def _poll_chats(self) -> list[Snapshot]:
        """Check the chats that are due, and return the snapshots to emit."""
        self._parts.sleep.check()
        if self._unlocated and self._now() >= self._search_at:
            await self._search(self._now())
        now, events = self._now(), []
        is_sweep = now >= self._sweep_at
        if is_sweep:
            self._sweep_at = now + self._parts.settings.sync.poll_interval * POLLS_PER_SWEEP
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
        if prompt := chat.turn.apply_store(end, self._now()):
            # Not `release`: by now, the hook that waits can be this very turn's.
            self._parts.hooks.waits.see_prompt(end.view.head.id, prompt.text)
        return chat.turn.take_snapshot(self._now())

    def _choose_pause(self) -> float | None:
        """Return the seconds until the next poll, or None if there is no chat to poll."""
        now, interval = self._now(), self._parts.settings.sync.poll_interval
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
            if detail and self._parts.known.could_get_reply(chat_id):
                yield Problem(TERMINAL_UNREADABLE.format(detail=detail), "terminal", stops_mirroring=True)
