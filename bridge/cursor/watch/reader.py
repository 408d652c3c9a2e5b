"""The daemon's reader: what changed in Cursor since the last look, at a cost in proportion to the change."""

import logging
import os
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from bridge.base.head import ChatHead
from bridge.base.model import ChatView, CursorHealth
from bridge.base.workspace import Worktrees
from bridge.cursor.database import RowCounter, read_once
from bridge.cursor.heads import HeadVersion, last_active
from bridge.cursor.locate import locate
from bridge.cursor.roots import ROOT_PREFIX
from bridge.cursor.watch.catalog import TABLE_SOURCE, HeadCatalog, WorkspaceWatcher
from bridge.cursor.watch.connection import BUSY_SECONDS, GlobalConnection, find_new_rows, group_by_chat, read_row_mark
from bridge.cursor.watch.rows import Checksum, HugeRowCache, LiveDatabase, LiveRow, row_checksum
from bridge.cursor.watch.window import (
    BubbleWindow,
    FormatMonitor,
    RootRecord,
    RoundRobin,
    make_fingerprint,
    read_record,
)
from bridge.errors import BridgeError, DatabaseLockedError, DatabaseNotFoundError

log = logging.getLogger(__name__)

LIVE_SECONDS = 600  # how long after a change a chat is checked after every commit
# While another connection is open, a closing Cursor makes no checkpoint, and its backup lacks the newest rows. So once
# no chat has changed for this long, as when Cursor is not running, its databases are open only while they are read.
HOLD_SECONDS = 10
CACHE_SECONDS = 120
CACHE_BYTES = 24_000_000
_ROWS_PER_PASS = 60  # shared among the live chats
_MIN_ROWS_PER_CHAT = 2
_CHATS_PER_BUSY_PASS = 4
_CHATS_PER_QUIET_PASS = 48
_MAX_LIVE_CHATS = 64


@dataclass(frozen=True, slots=True)
class Scan:
    """What changed since the last scan. Unless `health` is "ok", it carries no news."""

    health: CursorHealth = "ok"
    detail: str = ""  # for the user, when not "ok"
    heads: tuple[ChatHead, ...] = ()  # new or changed; all of them the first time
    views: tuple[ChatView, ...] = ()
    deleted: frozenset[str] = frozenset()  # proven by a tombstone, never inferred from absence
    not_understood: str | None = None  # a standing complaint about rows that change but cannot be read
    was_replaced: bool = False  # another file, perhaps an older one, has taken the database's place
    rows_read: int = 0


@dataclass(frozen=True, slots=True)
class _KnownRoot:
    """What is remembered of a chat's root, even while the chat is quiet."""

    checksum: Checksum
    tail: tuple[str, ...] | None = None  # None when deleted or damaged
    active_at: float = 0


class LiveReader:
    """Polls Cursor's databases for changed chats.

    It is for one thread only. A change stays pending from when it is noticed until a successful scan has returned it.
    """

    def __init__(self, data_path: Path | None, clock: Callable[[], float] = time.time) -> None:
        self._data_path, self._clock = data_path, clock
        self._row_counter = RowCounter()
        self._huge = HugeRowCache(clock)
        self._connection = GlobalConnection(self._row_counter, self._huge)
        self._profile = locate(data_path)
        self._catalog = HeadCatalog(lambda workspace_id: self._workspaces.folder_of(workspace_id))
        self._workspaces: WorkspaceWatcher = self._watch_workspaces()
        self._worktrees = Worktrees()
        self._format_monitor = FormatMonitor()
        self._known: dict[str, _KnownRoot] = {}
        self._windows: dict[str, BubbleWindow] = {}
        self._reported: dict[str, ChatHead] = {}
        self._follow: dict[str, str] = {}
        self._fingerprints: dict[str, str] = {}  # of the last view of each chat
        self._followed_sweep, self._root_sweep = RoundRobin(), RoundRobin()
        self._is_first = True
        self._to_check: dict[str, list[str]] = {}  # with the ids of their new bubbles
        self._pending_views: set[str] = set()
        self._pending_deleted: set[str] = set()
        self._reported_deleted: set[str] = set()
        self._root_changed_at = self._changed_at = clock()
        self._swept_rows = _ROWS_PER_PASS  # that the live chats share in the present pass
        self._are_lists_behind = False  # a commit has come since they were read
        self._is_swept = False  # the last pass found nothing left to read
        self._view_is_waiting = threading.Event()

    def scan(self, follow: Mapping[str, str], hints: Collection[str] = (), is_timed: bool = True) -> Scan:
        """Return what has changed since the last successful scan.

        `follow` has the fingerprint last stored for each chat that has or awaits a thread. A scan that is not timed has
        someone waiting for it, so it leaves idle chats and the sweep to the next timed one.
        """
        self._row_counter.rows = 0
        self._pending_views.update(hints)
        now = self._clock()
        health: CursorHealth
        try:
            if self._is_idle(follow):
                return Scan(not_understood=self._format_monitor.describe_problem(now), rows_read=self._row_counter.rows)
            self._is_swept = False
            database = self._open()
            if not is_timed and self._was_woken_for_nothing():
                return Scan(not_understood=self._format_monitor.describe_problem(now))
            if not self._connection.has_committed or self._has_chats(database):
                may_end_sweep = is_timed and not self._connection.has_committed and not self._view_is_waiting.is_set()
                scan = self._run_pass(database, follow, now, is_timed)
                self._is_swept = may_end_sweep and not scan.rows_read
                self._release_if_idle(scan, now)
                return scan
            health, detail = "emptied", f"{database.path} has suddenly lost all its chats."
            if not self._known:
                health, detail = "missing", f"{database.path} has no table of chats. Open a chat in Cursor."
        except DatabaseLockedError as error:
            health, detail = "locked", str(error)
        except DatabaseNotFoundError as error:
            health, detail = "missing", f"{error.path} does not exist. Start Cursor, or set data_path in [cursor]."
        except BridgeError as error:
            health, detail = "unreadable", str(error)
        if self._is_first:
            self._known.clear()  # the next scan is still the first, and must see every root as new
        if health != "locked":
            self._connection.close()
        problem = self._format_monitor.describe_problem(now)
        return Scan(health, detail, not_understood=problem, rows_read=self._row_counter.rows)

    def make_way(self) -> None:
        """Make the scan in progress put off all that can wait, because a `view` is coming. Safe from any thread."""
        self._view_is_waiting.set()

    def view(self, chat_id: str, start: int | None = None) -> ChatView | None:
        """Read a chat afresh, or return None if it cannot be read. This does not affect what `scan` reports."""
        self._view_is_waiting.clear()
        self._worktrees = Worktrees(self._workspaces.list_folders)
        now = self._clock()
        try:
            with LiveDatabase(locate(self._data_path).global_db, BUSY_SECONDS, self._huge, is_exact=True) as database:
                if self._is_first:
                    self._workspaces.poll()
                    self._catalog.read_global(database, has_committed=True, is_full=True)
                with database.snapshot():
                    record = read_record(database, chat_id, database.root(chat_id) or b"")
                    if record is None:
                        return None
                    return self._view(database, chat_id, BubbleWindow(chat_id, record, now, start), now)
        except BridgeError as error:
            log.debug("Cannot read chat %s: %s", chat_id, error)
            return None

    def find_held(self, chat_ids: Collection[str]) -> set[str]:
        """Return those of the chats that are the editor's, as far as is known."""
        try:
            if self._is_first:
                chat_roots = read_once(self.global_db(), lambda database: database.names(ROOT_PREFIX), BUSY_SECONDS)
                return set(chat_roots).intersection(chat_ids)
        except BridgeError as error:
            log.debug("Cannot tell which chats are the editor's: %s", error)
        return {chat_id for chat_id in chat_ids if chat_id in self._catalog}

    def focused_chat(self, workspace: str) -> str | None:
        """Return the id of the chat that last had the focus in a workspace, or None if that is unknown."""
        try:
            return self._workspaces.focused_chat(workspace)
        except BridgeError as error:
            log.debug("Cannot tell which chat has the focus: %s", error)
            return None

    def watch_dirs(self) -> list[Path]:
        """Return a few folders to watch, without their subfolders. They change as the user moves between projects."""
        folders = [self._profile.global_db.parent, *self._workspaces.active_dirs()]
        return [folder for folder in folders if os.path.isdir(folder)]

    def user_dir(self) -> Path:
        """Return Cursor's User folder."""
        return self._profile.user_dir

    def global_db(self) -> Path:
        """Return the path of the global database."""
        return self._profile.global_db

    def close(self) -> None:
        """Close every database. A later scan opens them again."""
        self._connection.close()
        self._workspaces.close()

    def _is_idle(self, follow: Mapping[str, str]) -> bool:
        """Return whether a pass would find nothing, so that the global database can stay closed."""
        has_work = self._pending_views or follow != self._follow or self._huge.has_unverified() or not self._is_swept
        if has_work or not self._connection.is_untouched(self._profile.global_db):
            return False
        self._workspaces.poll(is_idle=True)
        self._workspaces.close()
        return not self._catalog.touched

    def _was_woken_for_nothing(self) -> bool:
        """Return whether there is no commit, hint or failed pass to see to, as at the second look after each write."""
        has_work = self._connection.has_committed or self._to_check or self._pending_views or self._pending_deleted
        return not has_work and self._is_mid_turn()

    def _release_if_idle(self, scan: Scan, now: float) -> None:
        """Close the databases once nothing has changed for `HOLD_SECONDS`."""
        if scan.views or scan.heads:
            self._changed_at = now
        elif abs(now - self._changed_at) > HOLD_SECONDS:
            self._connection.release()
            self._workspaces.close()

    def _open(self) -> LiveDatabase:
        if self._is_first and (profile := locate(self._data_path)) != self._profile:  # Cursor has been installed
            self._workspaces.close()
            self._profile = profile
            self._workspaces = self._watch_workspaces()
        return self._connection.refresh(self._profile.global_db)

    def _watch_workspaces(self) -> WorkspaceWatcher:
        return WorkspaceWatcher(self._profile.workspace_storage, self._row_counter, self._catalog.see_workspace)

    def _has_chats(self, database: LiveDatabase) -> bool:
        """Return False if the database has no table of chats, or has lost them all.

        Deleting a chat leaves a tombstone, so no rows at all means that something else happened.
        """
        if not database.has_table("cursorDiskKV"):
            return False
        return not any(known.tail for known in self._known.values()) or bool(database.names(ROOT_PREFIX, 1))

    def _run_pass(self, database: LiveDatabase, follow: Mapping[str, str], now: float, is_timed: bool) -> Scan:
        """Check the chats that may have changed, and return all the pending changes."""
        connection = self._connection
        self._worktrees = Worktrees(self._workspaces.list_folders)
        self._find_candidates(database, follow)
        if is_timed and (key := self._huge.take_due()):
            for chat_id, bubble_ids in group_by_chat([key], self._catalog).items():
                self._to_check.setdefault(chat_id, []).extend(bubble_ids)
        self._are_lists_behind |= connection.has_committed
        if is_timed or not self._is_mid_turn():
            self._workspaces.poll()
            self._catalog.read_global(database, self._are_lists_behind, connection.needs_full_read)
            self._are_lists_behind = False
        if not self._is_first:
            self._pending_views.update(self._changed_heads())

        checked: dict[str, ChatView | None] = {}
        self._swept_rows = _ROWS_PER_PASS if is_timed else 0
        urgent = [*self._to_check, *self._pending_views, *self._list_active_chats(database, now, is_timed)]
        for chat_id in chain(urgent, self._list_deferrable_chats(database, follow, now, is_timed)):
            if chat_id not in checked:
                with database.snapshot():
                    checked[chat_id] = self._check_chat(database, chat_id, follow.get(chat_id), now)
        views = self._locate_workspaces([view for view in checked.values() if view])
        if connection.was_replaced and not connection.needs_full_read:
            connection.needs_full_read = True  # a root that went back in time has just given it away
            return self._run_pass(database, follow, now, is_timed)

        changed = self._changed_heads()
        # A locked list may say "archived" of a chat that we know only by its root.
        withheld = set() if self._workspaces.is_complete else changed.keys() - self._pending_views
        withheld = {chat_id for chat_id in withheld if not self._catalog.is_listed(chat_id)}
        new_heads = {chat_id: head for chat_id, head in changed.items() if chat_id not in withheld}
        if not self._is_first and not connection.was_replaced:
            for head in new_heads.values():
                if self._has_turn_in_list_alone(head):
                    self._format_monitor.see_turn_in_list_alone(now)
        scan = Scan(
            heads=tuple(new_heads.values()),
            views=tuple(views),
            deleted=frozenset(self._pending_deleted),
            not_understood=self._format_monitor.describe_problem(now),
            was_replaced=connection.was_replaced,
            rows_read=self._row_counter.rows,
        )
        self._reported |= new_heads
        self._fingerprints.update((view.head.id, view.fingerprint) for view in views)
        self._catalog.touched = withheld
        self._to_check, self._pending_views, self._pending_deleted = {}, set(), set()
        self._is_first = False
        self._view_is_waiting.clear()  # the view may never come
        connection.clear_flags()
        self._evict(now)
        return scan

    def _find_candidates(self, database: LiveDatabase, follow: Mapping[str, str]) -> None:
        """Queue the chats that new rows, a rewritten file or a change to `follow` give reason to check."""
        connection = self._connection
        due: list[str] = []
        if connection.was_rewritten or connection.needs_full_read:
            present = database.names(ROOT_PREFIX)
            if vanished := self._known.keys() - set(present):
                connection.was_replaced = connection.needs_full_read = True
                for chat_id in vanished:
                    del self._known[chat_id]
            if connection.needs_full_read:
                connection.mark = read_row_mark(database)
                due += [*database.names(ROOT_PREFIX), *follow]
        if connection.was_replaced:
            self._catalog.forget_edits()
            self._huge.forget_all()
            for window in self._windows.values():
                window.mark_stale()
        if connection.has_committed:
            for window in self._windows.values():
                window.is_behind = True
            woken, connection.mark = find_new_rows(database, connection.mark, self._catalog)
            for chat_id, bubble_ids in woken.items():
                self._to_check.setdefault(chat_id, []).extend(bubble_ids)
                self._huge.forget(ROOT_PREFIX + chat_id)  # listing a new bubble need not change a root's size
            if not self._is_first:
                self._pending_views.update(woken)
            if not connection.needs_full_read:
                self._followed_sweep.restart()
                self._root_sweep.restart()
        if follow != self._follow:
            for chat_id, given in follow.items():
                if chat_id not in self._follow or given not in (self._follow[chat_id], self._fingerprints.get(chat_id)):
                    due.append(chat_id)
            self._follow = dict(follow)
        for chat_id in due:
            self._to_check.setdefault(chat_id, [])

    def _is_mid_turn(self) -> bool:
        """Return whether turns are running, and no other chat has new rows. The lists of chats can then wait."""
        running = {name for name, window in self._windows.items() if window.is_running}
        if not running or self._connection.needs_full_read:
            return False
        return running.issuperset(self._to_check) and running.issuperset(self._pending_views)

    def _list_active_chats(self, database: LiveDatabase, now: float, is_timed: bool) -> list[str]:
        """Return the active chats that a commit may have changed in place.

        Most commits add rows, or change a chat's end. Where that accounts for one, the rest waits for a timed pass.
        """
        active = {name: each for name, each in self._windows.items() if not each.is_swept and each.is_active(now)}
        if is_timed:
            return list(active)
        if not self._connection.has_committed:
            return []
        with database.snapshot():
            others = [name for name in active if name not in self._to_check]
            moved = [name for name in others if active[name].has_moved_at_end(database)]
        return moved if moved or self._to_check else list(active)

    def _list_deferrable_chats(
        self, database: LiveDatabase, follow: Mapping[str, str], now: float, is_timed: bool
    ) -> Iterator[str]:
        """Yield the idle live chats, then this pass's share of the sweep. What it leaves out stays pending."""
        if not is_timed:
            return
        for chat_id in [name for name, window in self._windows.items() if not window.is_swept]:
            if self._view_is_waiting.is_set():
                return
            yield chat_id
        is_working = any(window.is_working(now) for window in self._windows.values())
        is_quiet = not (self._connection.has_committed or is_working)
        for _ in range(_CHATS_PER_QUIET_PASS if is_quiet else _CHATS_PER_BUSY_PASS):
            if self._view_is_waiting.is_set():
                return
            due = self._followed_sweep.take(1, lambda: self._sort_by_age(follow))
            due += self._root_sweep.take(1, lambda: self._sort_by_age({*database.names(ROOT_PREFIX)} - follow.keys()))
            if not due:
                return
            for chat_id in due:
                self._to_check.setdefault(chat_id, [])  # in case this pass fails
            yield from due

    def _sort_by_age(self, chat_ids: Collection[str]) -> list[str]:
        known = self._known
        return sorted(chat_ids, key=lambda chat_id: known[chat_id].active_at if chat_id in known else float("inf"))

    def _head(self, chat_id: str, fresh_root: HeadVersion | None = None) -> ChatHead:
        """Return a chat's head with its worktree. Every head that leaves the reader comes from here."""
        return self._worktrees.place(self._catalog.head(chat_id, fresh_root))

    def _changed_heads(self) -> dict[str, ChatHead]:
        current = (self._head(name) for name in sorted(self._catalog.touched) if not self._is_deleted(name))
        return {head.id: head for head in current if head != self._reported.get(head.id)}

    def _has_turn_in_list_alone(self, head: ChatHead) -> bool:
        """Return whether a list shows a turn that the root lacks.

        A root is saved at each send, well before the list.
        """
        before, known, window = self._reported.get(head.id), self._known.get(head.id), self._windows.get(head.id)
        if head.is_draft or (window and window.record.is_cloud):
            return False
        seen_at = max(self._root_changed_at, known.active_at if known else 0, head.created_at or 0)
        return (head.updated_at or 0) > max(seen_at + 1, (before and before.updated_at) or 0)

    def _is_deleted(self, chat_id: str) -> bool:
        return chat_id in self._known and self._known[chat_id].checksum == row_checksum(None)

    def _check_chat(self, database: LiveDatabase, chat_id: str, given: str | None, now: float) -> ChatView | None:
        """Re-read a chat's root, and return a view if one is due. `given` is the fingerprint that the caller has."""
        raw = database.root(chat_id)
        current, known, window = row_checksum(raw), self._known.get(chat_id), self._windows.get(chat_id)
        if raw == b"":
            if (known and known.checksum != current) or given is not None:
                self._see_deleted(chat_id)
            self._known[chat_id] = _KnownRoot(current)
            return None
        record = window.record if window else None
        was_active = False
        if raw and (known is None or known.checksum != current or (record and record.order.is_partial)):
            record = read_record(database, chat_id, raw, record)
            was_active = self._see_root(chat_id, current, record, now)
        tail = self._known[chat_id].tail if raw else None
        if raw is None or tail is None:
            self._windows.pop(chat_id, None)
            self._see_strays(database, chat_id, None, now)
            return None

        if window is None:
            if given is not None and chat_id not in self._pending_views:
                if self._quiet_fingerprint(database, chat_id, raw, tail) != given:
                    self._pending_views.add(chat_id)
            elif was_active:
                self._pending_views.add(chat_id)
            if chat_id not in self._pending_views and not was_active:
                return None
            record = record or read_record(database, chat_id, raw)
            if record is None:
                return None
            self._known[chat_id] = replace(self._known[chat_id], tail=record.tail)  # a late chunk can move it
            window = BubbleWindow(chat_id, record, now)
        elif record and record != window.record:
            window.move(record, now)
        return self._check_window(database, chat_id, window, given, now)

    def _check_window(
        self, database: LiveDatabase, chat_id: str, window: BubbleWindow, given: str | None, now: float
    ) -> ChatView | None:
        """Re-read some of a chat's latest bubbles, and return a view if one is due."""
        is_new = chat_id not in self._windows
        written = self._to_check.get(chat_id, ())
        share = max(_MIN_ROWS_PER_CHAT, self._swept_rows // (len(self._windows) or 1))
        if is_new:
            window.check(database, now, share, ())
            window.has_changes = False
            if len(self._windows) < _MAX_LIVE_CHATS or not self._is_first:
                self._windows[chat_id] = window
        else:
            window.check(database, now, share if window.is_behind else 8 * share, written)
        if window.has_changes or given not in (None, window.fingerprint):
            self._pending_views.add(chat_id)
        window.has_changes = False
        if chat_id not in self._pending_views:
            return None
        view = self._view(database, chat_id, window, now)
        window.has_changes = False
        self._see_strays(database, chat_id, window, now)
        if not self._is_first or given is not None:
            self._format_monitor.see_view(window.record, view, now)
        return view

    def _see_strays(self, database: LiveDatabase, chat_id: str, window: BubbleWindow | None, now: float) -> None:
        """Report to the format monitor the new bubbles that the order list lacks.

        A rewind's tombstones do not count.
        """
        unlisted = [name for name in self._to_check.get(chat_id, ()) if not (window and window.lists(name))]
        if strays := database.bubbles(chat_id, unlisted[-16:]):
            self._format_monitor.see_strays(chat_id, window.record if window else None, strays.keys(), now)

    def _see_deleted(self, chat_id: str) -> None:
        if chat_id not in self._reported_deleted:
            self._pending_deleted.add(chat_id)
            self._reported_deleted.add(chat_id)
        self._windows.pop(chat_id, None)
        self._reported.pop(chat_id, None)
        self._format_monitor.forget(chat_id)

    def _see_root(self, chat_id: str, current: Checksum, record: RootRecord | None, now: float) -> bool:
        """Record a root that has changed.

        Return True, on the first scan only, for a chat that is or was lately active.
        """
        known = self._known.get(chat_id)
        if not self._is_first and (known is None or known.checksum != current):
            self._pending_views.add(chat_id)
            self._root_changed_at = now
            self._format_monitor.see_changed_root()
        if self._is_deleted(chat_id):  # a backup has brought it back
            self._pending_deleted.discard(chat_id)
            self._reported_deleted.discard(chat_id)
            if chat_id in self._catalog:
                self._catalog.touched.add(chat_id)
        if record is None:
            self._known[chat_id] = _KnownRoot(current)
            if not self._is_first:
                self._format_monitor.see_bad_root(chat_id, now)
            return False
        active_at = last_active(record.head_version.head)
        if known and active_at < known.active_at and self._connection.was_rewritten:
            self._connection.was_replaced = True
        self._known[chat_id] = _KnownRoot(current, record.tail, active_at)
        self._catalog.see_root(record.head_version)
        if not self._is_first:
            return False
        active_at = max(last_active(self._catalog.head(chat_id)), record.outline.run_started_at or 0)
        return record.outline.status == "running" or now - active_at <= LIVE_SECONDS

    def _quiet_fingerprint(self, database: LiveDatabase, chat_id: str, raw: LiveRow, tail: tuple[str, ...]) -> str:
        """Compute the fingerprint of a chat that has no window, without decoding its bubbles."""
        found = database.bubbles(chat_id, tail)
        if len(found) < len(tail) and (record := read_record(database, chat_id, raw)):
            tail = record.tail
            found = database.bubbles(chat_id, tail, record.order)  # they may be inside the root
        checksums = (row_checksum(found.get(bubble_id)) for bubble_id in tail)
        return make_fingerprint(self._known[chat_id].checksum, checksums)

    def _view(self, database: LiveDatabase, chat_id: str, window: BubbleWindow, now: float) -> ChatView:
        view = window.view(database, self._head(chat_id, window.record.head_version), now)
        if not view.records_approvals and self._catalog.is_listed(chat_id, TABLE_SOURCE):
            return replace(view, records_approvals=True)
        return view

    def _locate_workspaces(self, views: list[ChatView]) -> list[ChatView]:
        """Watch the workspaces of the changed chats closely, and search all the others for a chat that none lists."""
        if self._is_first:
            return views
        for view in views:
            for workspace_id in self._catalog.listing_workspaces(view.head.id):
                self._workspaces.activate(workspace_id)
        if all(view.head.workspace or view.head.is_subagent or self._catalog.is_listed(view.head.id) for view in views):
            return views
        self._workspaces.check_all()
        return [replace(view, head=self._head(view.head.id)) for view in views]

    def _evict(self, now: float) -> None:
        """Drop the windows and cached bubbles of chats that have gone quiet or exceed the limits."""
        weight = 0
        newest_first = sorted(self._windows.items(), key=lambda item: -item[1].changed_at)
        for rank, (chat_id, window) in enumerate(newest_first):
            weight += window.weight
            quiet_for = now - window.changed_at
            if rank >= _MAX_LIVE_CHATS or (quiet_for > LIVE_SECONDS and window.is_swept):
                del self._windows[chat_id]
            elif window.weight and (quiet_for > CACHE_SECONDS or (rank and weight > CACHE_BYTES)):
                window.drop_cache()
