"""Runs the sources, and brings each chat's thread up to date with their newest snapshot."""

import asyncio
import logging
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from bridge.base.head import ChatHead
from bridge.base.model import ChatView
from bridge.daemon.mirror.binding import apply_thread_event
from bridge.daemon.mirror.pacing import Pacing
from bridge.daemon.mirror.screening import Screening
from bridge.daemon.mirror.updates import Admission, PendingUpdate, Updates
from bridge.daemon.protocols import Deleted, Event, Listed, Snapshot, Source, Turn
from bridge.daemon.status.report import Problem, describe_own_fault
from bridge.daemon.store.database import HAS_ADOPTED
from bridge.daemon.workers import Workers, wait_for_tick
from bridge.errors import BridgeError

if TYPE_CHECKING:
    from bridge.daemon.app import App


log = logging.getLogger(__name__)


CANNOT_OPEN = "That chat is empty, or is of a kind that cannot have a thread. `/continue` carries it on."
DISK_FAULT = "The bridge cannot write its own database ({error}): check the disk."
UPDATE_STUCK = "An update of a chat's thread has not come back. If this stays, restart the bridge."
WAIT_IS_LIVE_SECONDS = 3600  # so that a forgotten approval does not keep the machine awake for ever


class Chats:
    """The daemon's way to the sources. Each chat has a lock, so that one that is slow or fails holds up no other.

    What is private is taken out on the way in. That takes a moment, in which a source's entry lock keeps a newer
    snapshot from overtaking an older one.
    """

    def __init__(self, app: "App") -> None:
        self._app, self._store, self._directory = app, app.store, app.directory
        self._sources, self._sleep = app.sources, app.sleep
        self._admission = Admission(app)
        self._updates = Updates(app, self._admission)
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._screening = Screening(app)
        self._entry_locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)  # by source
        self._pending: dict[str, PendingUpdate] = {}
        self._has_new_pending = asyncio.Event()
        self._pacing = Pacing(app.timings.progress_every, app.settings.sync.poll_interval)
        self._updating_since: dict[str, float] = {}
        self._has_listed: set[str] = set()  # the sources
        # For a chat that should not wait for the next poll.
        self.revisits = Workers("An update", self._revisit_chat, app.timings.retry_first, app.timings.retry_max)
        app.directory.awaited_sources.update(app.sources)
        app.store.listeners.append(self._hint_if_thread_is_due)
        app.store.listeners.append(self._hint_if_output_is_due)
        app.problems.watch(self._find_problems)

    async def run(self) -> None:
        """Run every source, and revisit its pending updates, until cancelled."""
        async with asyncio.TaskGroup() as group:
            for name, source in self._sources.items():
                group.create_task(self._keep_running(name, source))
                group.create_task(self._keep_revisiting(name, source))

    async def _keep_running(self, name: str, source: Source) -> None:
        """Run a source, and restart it when it fails. The failure is a problem until it emits events again."""
        key, backoff = f"source:{name}", self._app.timings.retry_first

        async def emit(events: Sequence[Event]) -> None:
            self._app.problems.clear(key)
            await self._take(name, events)

        while True:
            try:
                return await source.run(emit)
            except Exception as error:
                if self._app.problems.set(key, describe_own_fault(f"The {name} source failed: {error!r}")):
                    log.exception("The %s source failed, and will be started again", name)
            await asyncio.sleep(backoff)
            backoff = min(backoff * 2, self._app.timings.retry_max)

    async def _keep_revisiting(self, name: str, source: Source) -> None:
        """Retry a source's pending updates once a poll.

        Time alone can change a thread: a wait for a name or a missing bubble ends, or a ping falls due.
        """
        while True:
            while not self._list_pending_updates(name):  # so that an idle daemon revisits nothing
                self._has_new_pending.clear()
                await self._has_new_pending.wait()
            await wait_for_tick(self._app.settings.sync.poll_interval)
            if source.find_condition().is_current:
                await self._update_each(filter(self._pacing.admit_revisit, self._list_pending_updates(name)))

    async def _take(self, kind_name: str, events: Sequence[Event]) -> None:
        """Update the threads with a source's events.

        All go into memory first, so that a store that cannot be written loses none.
        """
        if not events:
            self._directory.awaited_sources.discard(kind_name)
            return
        async with self._entry_locks[kind_name]:
            await self._directory.judge(_list_heads(events))
            events = [await self._screen(kind_name, each) if isinstance(each, Snapshot) else each for each in events]
            self._directory.awaited_sources.discard(kind_name)
            chat_ids = [self._record_event(kind_name, event) for event in events]
        if kind_name not in self._has_listed:
            self._has_listed.add(kind_name)
            for event in events:
                if isinstance(event, Listed) and self._admission.may_have_missed(event.head):
                    self._sources[kind_name].hint(event.head.id)
        # A subagent's notice depends on what its parent is doing, so parents go first.
        heads = self._directory.heads
        subagents = {chat_id for chat_id in chat_ids if (head := heads.get(chat_id)) and head.is_subagent}
        in_order = sorted(dict.fromkeys(chat_ids), key=subagents.__contains__)
        await self._update_each(filter(self._admit_change, in_order))

    def _admit_change(self, chat_id: str) -> bool:
        """Return whether a chat that has changed is updated now. Otherwise a revisit will do it."""
        pending, head = self._pending.get(chat_id), self._directory.heads.get(chat_id)
        has_thread = self._store.bindings.get_bound(chat_id) is not None
        if pending and pending.snapshot and head and has_thread and not self._screening.shows_output(chat_id):
            return self._pacing.admit_change(head, pending.snapshot)
        self._pacing.forget(chat_id)
        return True

    def _list_pending_updates(self, kind_name: str) -> list[str]:
        return [chat_id for chat_id, pending in self._pending.items() if pending.kind_name == kind_name]

    async def _screen(self, kind_name: str, snapshot: Snapshot) -> Snapshot:
        """Return the snapshot less what is private, and with what the rules must know of its kind."""
        if self._app.kinds[kind_name].runs_process:
            snapshot = replace(snapshot, turn=replace(snapshot.turn, runs_process=True))
        return await self._screening.screen(snapshot)

    async def refresh(self, chat_id: str, start: int | None = None) -> ChatView | None:
        """Read a chat now, and take any receipt in it. `find_latest` then has that view's turn."""
        async with self._locks[chat_id]:
            self._sleep.check()
            snapshot = await self.read(chat_id, start)
            await self._update(chat_id)
            return snapshot.view if snapshot else None

    async def open(self, chat_id: str) -> None:
        """Give any chat a thread, or reopen the one that it has."""
        async with self._locks[chat_id]:
            if self._store.bindings.get_bound(chat_id):
                await self._store.bindings.change(chat_id, lambda latest: apply_thread_event(latest, "user_opens"))
                return
            snapshot = await self.read(chat_id)
            if snapshot is None or not snapshot.view.prompts:
                raise BridgeError(CANNOT_OPEN)
            await self._admission.open(snapshot.view)
            await self._update(chat_id)

    def find_latest(self, chat_id: str) -> tuple[ChatHead, Turn] | None:
        """Return a chat's head and its turn as of its last update, or None if it has had none."""
        head, turn = self._directory.heads.get(chat_id), self._updates.turns.get(chat_id)
        return (head, turn) if head and turn else None

    def find_source(self, chat_id: str) -> Source | None:
        """Return the source that listed a chat, or None."""
        kind = self._directory.find_kind(chat_id)
        return self._sources[kind.name] if kind else None

    def list_pending(self) -> dict[str, str | None]:
        """Return the workspace of each new chat that has no thread yet, by chat id."""
        workspaces = {}
        for source in self._sources.values():
            for chat_id, workspace in source.find_condition().unsaved_chats.items():
                if chat_id not in self._directory.heads:
                    workspaces[chat_id] = workspace
        for chat_id in self._admission.pending_since:
            workspaces[chat_id] = self._directory.find_head(chat_id).workspace
        return workspaces

    def has_live_turn(self) -> bool:
        """Return whether some mirrored turn is running, or began to wait for the user within the last hour."""
        waited_since = self._app.clock.now() - WAIT_IS_LIVE_SECONDS
        held = [*(chat_id for chat_id, pending in self._pending.items() if pending.snapshot), *self._updating_since]
        mirrors = [binding.mirror for binding in map(self._store.bindings.get, held) if binding]
        return any(
            mirror.phase == "running" or (mirror.phase == "waiting" and mirror.notice.posted_at > waited_since)
            for mirror in mirrors
        )

    async def prune_store(self) -> None:
        """Delete old replies and posts from the store, each chat's posts under its lock."""
        await self._store.prune_replies()
        for binding in self._store.bindings.all():
            async with self._locks[binding.chat_id]:
                await self._store.prune_posts(binding.chat_id)
            await asyncio.sleep(0)  # the store's reads let nothing else run

    def _record_event(self, kind_name: str, event: Event) -> str:
        """Record an event in the directory and as a pending update, and return its chat's id."""
        if isinstance(event, Deleted):
            chat_id, pending = event.chat_id, PendingUpdate(kind_name, is_deleted=True)
            self._directory.remove(chat_id)
        else:
            head, snapshot = (event.head, None) if isinstance(event, Listed) else (event.view.head, event)
            chat_id, pending = head.id, PendingUpdate(kind_name, snapshot, event.is_trusted)
            self._directory.add(kind_name, head)
        self._pending[chat_id] = pending.after(self._pending.get(chat_id))
        self._has_new_pending.set()
        return chat_id

    async def read(self, chat_id: str, start: int | None = None) -> Snapshot | None:
        """Read a chat from its own source or, before any has listed it, from whichever has it."""
        owner = self._directory.find_kind(chat_id)
        for name in [owner.name] if owner else self._sources:
            if snapshot := await self._sources[name].read(chat_id, start):
                async with self._entry_locks[name]:
                    await self._directory.judge([snapshot.view.head])
                    snapshot = await self._screen(name, snapshot)
                    self._record_event(name, snapshot)
                return snapshot
        return None

    async def _revisit_chat(self, chat_id: str) -> None:
        async with self._locks[chat_id]:
            await self._update(chat_id)

    async def _update_each(self, chat_ids: Iterable[str]) -> None:
        for chat_id in chat_ids:
            # Most chats are only ever listed, and need no lock of their own.
            pending = self._pending.get(chat_id)
            is_only_listed = pending and not (
                pending.snapshot or pending.is_deleted or self._store.bindings.get(chat_id)
            )
            if is_only_listed and self._store.facts.get(HAS_ADOPTED):
                del self._pending[chat_id]
            elif pending and not is_only_listed:
                async with self._locks[chat_id]:
                    await self._update(chat_id)

    async def _update(self, chat_id: str) -> None:
        """Apply a chat's pending update. Call it with the chat's lock held.

        A failure is a problem of this chat alone, whose update stays pending.
        """
        # Until threads from a lost store have been looked for, a chat could end up with two.
        if chat_id not in self._pending or not self._store.facts.get(HAS_ADOPTED):
            return
        if self._awaits_verdict(chat_id):
            return
        pending, problems = self._pending.pop(chat_id), self._app.problems
        left: PendingUpdate | None = pending
        self._updating_since[chat_id] = self._app.clock.monotonic()
        try:
            is_done = await self._updates.apply(chat_id, pending)
            left = None if is_done else replace(pending, is_trusted=True)
            problems.clear(f"chat:{chat_id}")
        except Exception as error:
            is_disk = isinstance(error, sqlite3.OperationalError)
            text = DISK_FAULT.format(error=error) if is_disk else repr(error)
            if problems.set(f"chat:{chat_id}", describe_own_fault(text)):
                log.error("Chat %s cannot be mirrored: %s", chat_id, text, exc_info=not is_disk)
        finally:
            del self._updating_since[chat_id]
            if left:
                newer = self._pending.get(chat_id)
                self._pending[chat_id] = newer.after(left) if newer else left
                self._has_new_pending.set()

    def _awaits_verdict(self, chat_id: str) -> bool:
        """Return whether only a chat's head has changed, which is reported once, and its folder is not judged yet."""
        pending = self._pending[chat_id]
        return not (pending.snapshot or pending.is_deleted) and self._directory.find_inclusion(chat_id) is None

    def _hint_if_thread_is_due(self, chat_id: str) -> None:
        binding = self._store.bindings[chat_id]
        if binding.is_unbound and not binding.mirror.position.prompt_id:
            self.hint(chat_id)

    def _hint_if_output_is_due(self, chat_id: str) -> None:
        if self._screening.lacks_output(chat_id):
            self.hint(chat_id)

    def hint(self, chat_id: str) -> None:
        """Have a snapshot of the chat emitted soon, by whichever source has it."""
        for source in self._sources.values():
            source.hint(chat_id)

    def hint_chats_in(self, workspace: str | None) -> None:
        """Have a folder's chats read again, since what was read while it did not answer was withheld."""
        for chat_id in self._updates.turns:
            source = self.find_source(chat_id)
            if source and self._directory.find_head(chat_id).workspace == workspace:
                source.hint(chat_id)

    def _find_problems(self) -> Iterator[Problem]:
        overdue = self._app.clock.monotonic() - self._app.timings.no_progress
        if any(since < overdue for since in self._updating_since.values()):
            yield Problem(UPDATE_STUCK)


def _list_heads(events: Iterable[Event]) -> Iterator[ChatHead]:
    for event in events:
        if not isinstance(event, Deleted):
            yield event.head if isinstance(event, Listed) else event.view.head
