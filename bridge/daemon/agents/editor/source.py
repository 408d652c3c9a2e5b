"""The `editor` source: polls Cursor's databases once a second, and sooner after a hook or a file event."""

import asyncio
import contextlib
import gc
import logging
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import watchfiles

from bridge.base.head import ChatHead
from bridge.base.model import ChatView, ToolUse
from bridge.base.workspace import Worktrees
from bridge.cursor.database import file_stamp
from bridge.cursor.locate import locate
from bridge.cursor.watch.reader import Scan
from bridge.daemon.agents.acp.roster import is_headless_only
from bridge.daemon.agents.editor.disk import EditorDisk
from bridge.daemon.agents.editor.hooks.turns import StoredStatus
from bridge.daemon.agents.editor.installation import ProcessList
from bridge.daemon.agents.editor.turns import HookHistory, TurnTracker, find_stored_status
from bridge.daemon.protocols import (
    Condition,
    Deleted,
    Emit,
    Event,
    HookEvent,
    Listed,
    Snapshot,
    Source,
    Verdict,
    last_turn,
    written_bubbles,
)
from bridge.daemon.status.report import Problem, describe_own_fault
from bridge.daemon.workers import SLEEP_GAP_SECONDS, Workers, find_next_tick

if TYPE_CHECKING:
    from bridge.daemon.app import App


log = logging.getLogger(__name__)


class Poller:
    """Paces the passes over Cursor's databases, and outlives one that fails."""

    def __init__(self, interval: float) -> None:
        self._interval = interval
        self._woken = asyncio.Event()
        self._busy_since: float | None = None
        self.failure: str | None = None
        self.passes = 0

    def busy_seconds(self) -> float:
        """Return how long the present pass has lasted, or 0 between passes."""
        return time.monotonic() - self._busy_since if self._busy_since else 0

    def wake(self) -> None:
        """Start a pass now, or as soon as the present one ends."""
        self._woken.set()

    async def run(self, poll: Callable[[bool], Awaitable[None]]) -> None:
        """Call `poll` for each pass until cancelled.

        Its argument is True for a timed pass, and False for a woken one.
        """
        due = time.monotonic()
        while True:
            self._woken.clear()
            is_timed = time.monotonic() >= due
            failure = await self._attempt(poll(is_timed))
            if is_timed:
                due = find_next_tick(self._interval)  # from the end, so that slow passes never pile up
            if failure or is_timed:
                self.failure = failure
            await self._sleep(max(due - time.monotonic(), 0))

    async def _sleep(self, seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._woken.wait()

    async def _attempt(self, work: Awaitable[None]) -> str | None:
        """Run one pass, and return its error as text, or None."""
        self._busy_since = time.monotonic()
        try:
            await work
        except Exception as error:
            if self.failure != repr(error):
                log.exception("A poll failed")
            return repr(error)
        finally:
            self._busy_since = None
        if not self.passes:
            # The modules and every chat's head are here to stay. Walking them would block the loop for 0.1 s or more.
            gc.freeze()
        self.passes += 1
        return None


UNREAD_NOTICE_SECONDS = 300
UNREAD = "Cursor's chats cannot be read, so nothing is being mirrored. {detail}"
POLL_STUCK = (
    "A look at Cursor's chats has not come back, so nothing is being mirrored. If this stays, restart the bridge."
)
NOT_UNDERSTOOD = (
    "Cursor is writing chats in a way that this bridge does not understand, so threads may be missing messages. "
    "{detail} Update cursor-bridge, and if that does not help, report the output of `cursor-bridge doctor`."
)


class ScanHealth:
    """Keeps how the last scan went, and reports what is wrong with it or with the poller."""

    def __init__(self, app: "App", poller: Poller) -> None:
        self._app, self._poller = app, poller
        self._last = Scan()
        self._read_at: float | None = None
        self._readable_at = app.clock.monotonic()
        app.problems.watch(self._find_problems)

    def record_scan(self, scan: Scan) -> None:
        """Record how a scan went, and log a change of health."""
        if scan.health != self._last.health:
            log.warning("%s", scan.detail or "Cursor's chats can be read again.")
        if scan.health == "ok":
            self._readable_at = self._app.clock.monotonic()
        self._last = Scan(scan.health, scan.detail, not_understood=scan.not_understood)  # without its views
        self._read_at = self._app.clock.now()

    def find_condition(self) -> Condition:
        """Return the last scan's health, and whether it is recent enough to rely on."""
        age = self._app.clock.now() - (self._read_at or 0)
        is_current = self._last.health == "ok" and age < self._app.settings.sync.poll_interval + SLEEP_GAP_SECONDS
        return Condition(is_current, self._last.health, self._last.detail, read_at=self._read_at)

    def _is_terminal_only(self) -> bool:
        """Return whether this machine has Cursor's CLI, and has never had its editor."""
        profile = locate(self._app.settings.cursor.data_path)
        return not profile.user_dir.exists() and any((folder / "chats").is_dir() for folder in profile.agent_dirs)

    def _find_problems(self) -> Iterator[Problem]:
        scan = self._last
        if scan.health != "ok" and not (is_headless_only(self._app.settings) or self._is_terminal_only()):
            is_lasting = self._app.clock.monotonic() - self._readable_at > UNREAD_NOTICE_SECONDS
            topic = "unreadable" if is_lasting and self._app.directory.list_followed() else ""
            notice = UNREAD.format(detail=scan.detail)
            yield Problem(scan.detail, topic, notice, stops_mirroring=bool(topic) or scan.health != "locked")
        if scan.not_understood:
            yield Problem(NOT_UNDERSTOOD.format(detail=scan.not_understood), "not_understood", stops_mirroring=True)
        if self._poller.failure:
            yield describe_own_fault(self._poller.failure)
        if self._poller.busy_seconds() > self._app.timings.no_progress:
            yield Problem(POLL_STUCK)


# Wakes the poller when Cursor's files change. It is only a hint, so the daemon carries on without it.
# While a turn runs it goes by the files' sizes and times, since macOS sends no event for a write to an open file. It
# never opens them, because closing one would drop SQLite's locks. File events report the first write after a pause.

STAMP_CHECK_SECONDS = 0.02  # between looks at the stamp; a line waits for half of this on average
EXPECT_WRITES_SECONDS = 3  # for which those go on after `expect_writes`
STEP_MS = 500  # watchfiles wakes this often even with no event, so a shorter step costs idle CPU
REVIEW_SECONDS = 3  # between looks at which folders are worth watching
QUIET_REVIEW_SECONDS = 15
WATCH_RETRY_SECONDS = 300


def _is_database(_: watchfiles.Change, path: str) -> bool:
    return path.endswith((".vscdb", ".vscdb-wal"))  # our own reads touch the -shm file


class Watcher:
    """Calls `wake` for each change to Cursor's databases that it notices. `interval` is the poll's."""

    def __init__(self, disk: EditorDisk, wake: Callable[[], None], interval: float) -> None:
        self._disk, self._wake, self._interval = disk, wake, interval
        self._expects_writes = asyncio.Event()
        self._expects_until = 0.0

    def expect_writes(self) -> None:
        """Check the database's size and time often for a few seconds.

        Call it again at each poll while writes are due.
        """
        self._expects_until = time.monotonic() + self._interval + EXPECT_WRITES_SECONDS
        self._expects_writes.set()

    async def run(self) -> None:
        """Watch until cancelled."""
        async with asyncio.TaskGroup() as group:
            group.create_task(self._follow_stamps())
            group.create_task(self._follow_events())

    async def _follow_stamps(self) -> None:
        loop = asyncio.get_running_loop()
        with ThreadPoolExecutor(1, thread_name_prefix="cursor-stamps") as thread:
            try:
                while await self._expects_writes.wait():
                    await loop.run_in_executor(thread, self._check_stamps, loop)
                    if time.monotonic() >= self._expects_until:
                        self._expects_writes.clear()
            finally:
                self._expects_until = 0  # which ends the thread

    def _check_stamps(self, loop: asyncio.AbstractEventLoop) -> None:
        """Wake the poller at each change, while writes are expected. A thread's sleep costs less than the loop's."""
        path, seen, had_changed = str(self._disk.global_db()), None, False
        while time.monotonic() < self._expects_until:
            stamp = file_stamp(f"{path}-wal") or file_stamp(path)  # where there is a WAL, every commit goes to it
            if stamp != seen or had_changed:  # twice, since a commit is visible only after its write
                loop.call_soon_threadsafe(self._wake)
            seen, had_changed = stamp, stamp != seen
            time.sleep(STAMP_CHECK_SECONDS)

    async def _follow_events(self) -> None:
        while True:
            try:
                await self._watch(await self._disk.watch_dirs())
            except FileNotFoundError:
                await asyncio.sleep(REVIEW_SECONDS)
            except (OSError, RuntimeError) as error:
                log.warning("File watching is unavailable (%s), so a new turn shows up to a poll later.", error)
                await asyncio.sleep(WATCH_RETRY_SECONDS)

    async def _watch(self, folders: list[Path]) -> None:
        """Follow file events in these folders, until the folders worth watching are others."""
        if not folders:
            await asyncio.sleep(REVIEW_SECONDS)
            return
        reviewed_at = time.monotonic()
        async for changes in watchfiles.awatch(
            *folders,
            watch_filter=_is_database,
            recursive=False,
            debounce=STEP_MS,
            step=STEP_MS,
            rust_timeout=QUIET_REVIEW_SECONDS * 1000,
            yield_on_timeout=True,
        ):
            if changes and not self._expects_writes.is_set():
                self._wake()
            if time.monotonic() - reviewed_at >= REVIEW_SECONDS:
                reviewed_at = time.monotonic()
                if set(await self._disk.watch_dirs()) != set(folders):
                    return


TIDY_SECONDS = 60


class EditorSource(Source):
    """The chats that run in Cursor's own windows."""

    def __init__(self, app: "App") -> None:
        self._app, self._disk = app, app.disk
        self._hook_history, self._processes = HookHistory(), ProcessList()
        self._turns = TurnTracker(app, self._hook_history)
        self._poller = Poller(app.settings.sync.poll_interval)
        self._watcher = Watcher(app.disk, self._poller.wake, app.settings.sync.poll_interval)
        self._health = ScanHealth(app, self._poller)
        self._reading = asyncio.Lock()  # so that snapshots leave in the order in which they were read
        self._hints: set[str] = set()
        self._open_tabs: dict[str, str | None] = {}  # with each window's workspace
        self._placed_by_tab: dict[str, str] = {}  # the workspaces of chats that had none on disk
        self._tidied_at = 0.0
        # Apart from the poll, so that a window that hangs holds up no chat.
        self._tab_checks = Workers("A look", self._look_at_tabs, app.timings.retry_first, app.timings.retry_max)
        app.hooks.on_event.append(self._on_hook_event)
        app.hooks.status_readers.append(self._read_stored_status)

    async def run(self, emit: Emit) -> None:
        async def poll(is_timed: bool) -> None:
            events = await self._scan(is_timed)
            self._watch_running_turns()
            await emit(events)

        async with asyncio.TaskGroup() as group:
            group.create_task(self._poller.run(poll))
            group.create_task(self._watcher.run())

    async def close(self) -> None:
        await self._tab_checks.close()

    async def read(self, chat_id: str, start: int | None = None) -> Snapshot | None:
        self._disk.make_way()  # a pass may hold the lock
        async with self._reading:
            view = await self._disk.view(chat_id, start)
            if view is None:
                return None
            snapshot = await self._make_snapshot(view, await self._find_cursor_start([view]))
            self._watch_running_turns()
            return snapshot

    def hint(self, chat_id: str) -> None:
        self._hints.add(chat_id)

    def find_condition(self) -> Condition:
        return replace(self._health.find_condition(), path=str(self._disk.user_dir()), unsaved_chats=self._open_tabs)

    def find_verdict(self, chat_id: str, prompt: str, since: float) -> Verdict | None:
        return self._hook_history[chat_id].find_verdict(prompt, since)

    async def has_moved_past(self, view: ChatView, call: ToolUse) -> bool:
        """Return whether a hook or a later bubble shows that a call which seems to wait was settled at the desk."""
        asked_at = next(bubble.created_at for bubble in written_bubbles(last_turn(view)) if call in bubble.tools)
        since = max(asked_at or 0, self._app.clock.now() - self._app.timings.gap_wait)
        if await self._disk.has_bubble_beyond(view, since):
            return True
        return call.ask is not None and self._app.hooks.has_run(view.head.id, call.ask.text, since)

    async def _scan(self, is_timed: bool) -> list[Event]:
        """Make one pass, and return its events. A timed one also looks at the turns that time alone can change."""
        async with self._reading:
            self._app.sleep.check()
            hints, self._hints = self._hints, set()
            followed = self._app.directory.list_followed().items()
            follow = {chat_id: self._turns.find_fingerprint(chat_id) or stored for chat_id, stored in followed}
            scan = await self._disk.scan(follow, hints, is_timed)
            self._health.record_scan(scan)
            if is_timed:
                self._tidy()
            return await self._list_events(scan, is_timed) if scan.health == "ok" else []

    async def _list_events(self, scan: Scan, is_timed: bool) -> list[Event]:
        if not (is_timed or scan.views or scan.heads or scan.deleted):
            return []
        started_at = await self._find_cursor_start(list(scan.views))
        is_trusted = not scan.was_replaced
        events: list[Event] = []
        for listed in scan.heads:
            head = await self._place_by_tab(listed)
            self._turns.record_head(head)
            events.append(Listed(head, is_trusted))
        events += [replace(await self._make_snapshot(view, started_at), is_trusted=is_trusted) for view in scan.views]
        for chat_id in scan.deleted:
            self._turns.forget(chat_id)
            events.append(Deleted(chat_id))
        if is_timed:
            events += self._turns.find_changed_by_time(started_at)
        return events

    def _watch_running_turns(self) -> None:
        if self._turns.has_running_turn() and self._health.find_condition().is_current:
            self._watcher.expect_writes()

    async def _make_snapshot(self, view: ChatView, cursor_started_at: float | None) -> Snapshot:
        return self._turns.record_view(replace(view, head=await self._place_by_tab(view.head)), cursor_started_at)

    async def _place_by_tab(self, head: ChatHead) -> ChatHead:
        """Fill in a head's workspace from the window that shows it, since Cursor can save that a minute late."""
        workspace = self._open_tabs.get(head.id) or self._placed_by_tab.pop(head.id, None)
        if head.workspace or not workspace:
            return head
        self._placed_by_tab[head.id] = workspace
        worktree = None if head.worktree and head.worktree.is_guess else head.worktree
        return await asyncio.to_thread(Worktrees().place, replace(head, workspace=workspace, worktree=worktree))

    async def _find_cursor_start(self, views: list[ChatView]) -> float | None:
        """Return when Cursor was started. The process list is read only while a turn is flagged as running."""
        is_needed = any(view.status == "running" for view in views) or self._turns.has_run_flag()
        return await self._processes.find_cursor_start() if is_needed else None

    def _on_hook_event(self, event: HookEvent) -> None:
        self._hook_history.record(event)
        self.hint(event.chat_id)
        self._watcher.expect_writes()
        self._poller.wake()

    async def _read_stored_status(self, stop: HookEvent) -> StoredStatus | None:
        view = await self._disk.view(stop.chat_id)
        return find_stored_status(view, self._hook_history[stop.chat_id]) if view else None

    def _tidy(self) -> None:
        self._tab_checks.wake("open tabs")
        if (now := self._app.clock.now()) - self._tidied_at > TIDY_SECONDS:
            self._tidied_at = now
            self._hook_history.forget_old(now)

    async def _look_at_tabs(self, _: str) -> None:
        open_tabs = await self._app.companion.selected_chats()
        # A chat that leaves this list has only lost its tab.
        self._hints |= open_tabs.keys() - self._open_tabs.keys()
        self._open_tabs = open_tabs
