"""The daemon's reader: what changed in Cursor since the last look, at a cost in proportion to the change."""

import logging
import os
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from bridge.cursor import heads, roots
from bridge.cursor.database import Tally, read_once
from bridge.cursor.locate import locate
from bridge.cursor.watch import new_rows
from bridge.cursor.watch.catalog import TABLE, WORKSPACE_RANK, Catalog
from bridge.cursor.watch.connection import BUSY_SECONDS, Connection
from bridge.cursor.watch.doubts import Doubts
from bridge.cursor.watch.rota import Rota
from bridge.cursor.watch.rows import Checksum, HugeRows, LiveDatabase, Row, checksum
from bridge.cursor.watch.window import Record, Window, fingerprint, read_record
from bridge.cursor.watch.workspaces import Workspaces
from bridge.errors import BridgeError, DatabaseLockedError, DatabaseNotFoundError
from bridge.live import ChatView, CursorHealth, Scan
from bridge.model import ChatHead
from bridge.worktrees import Worktrees

log = logging.getLogger(__name__)

LIVE_SECONDS = 600  # how long after a change a chat is checked after every commit
# While another connection is open, a closing Cursor makes no checkpoint, and its backup lacks the newest rows. So once
# no chat has changed for this long, as when Cursor is not running, its databases are open only while they are read.
HOLD_SECONDS = 10
CACHE_SECONDS = 120
CACHE_BYTES = 24_000_000
_ROWS_PER_PASS = 60  # shared among the live chats
_FEWEST_ROWS_PER_CHAT = 2
_CHATS_PER_BUSY_PASS = 4
_CHATS_PER_QUIET_PASS = 48
_MOST_LIVE = 64


@dataclass(frozen=True, slots=True)
class _Known:
    """All that is kept of a quiet chat's root."""

    checksum: Checksum
    tail: tuple[str, ...] | None = None  # None when deleted or damaged
    active_at: float = 0


class LiveReader:
    """For one thread only. News is owed from when it is noticed until a good scan has returned it."""

    def __init__(self, data_path: Path | None, clock: Callable[[], float] = time.time) -> None:
        self._data_path, self._clock = data_path, clock
        self._tally = Tally()
        self._huge = HugeRows(clock)
        self._connection = Connection(self._tally, self._huge)
        self._profile = locate(data_path)
        self._workspaces = Workspaces(self._profile.workspace_storage, self._tally, self._see_workspace)
        self._catalog = Catalog(lambda workspace_id: self._workspaces.folder_of(workspace_id))
        self._worktrees = Worktrees()
        self._doubts = Doubts()
        self._known: dict[str, _Known] = {}
        self._windows: dict[str, Window] = {}
        self._reported: dict[str, ChatHead] = {}
        self._follow: dict[str, str] = {}
        self._fingerprints: dict[str, str] = {}  # of the last view of each chat
        self._followed_rota, self._root_rota = Rota(), Rota()
        self._is_first = True
        self._to_check: dict[str, list[str]] = {}  # with the ids of their new bubbles
        self._owed_views: set[str] = set()
        self._owed_deleted: set[str] = set()
        self._told_deleted: set[str] = set()
        self._root_changed_at = self._news_at = clock()
        self._is_swept = False  # the last pass found nothing left to read
        self._is_awaited = threading.Event()

    def scan(self, follow: Mapping[str, str], hints: Collection[str] = (), is_timed: bool = True) -> Scan:
        """`follow` has the fingerprint last stored for each chat that has or awaits a thread.

        A scan that is not timed has someone waiting for it, so it leaves resting chats, and most of the sweep, to the
        next timed one.
        """
        self._tally.rows = 0
        self._owed_views.update(hints)
        now = self._clock()
        health: CursorHealth
        try:
            if self._is_at_rest(follow):
                return Scan(not_understood=self._doubts.complaint(now), rows_read=self._tally.rows)
            self._is_swept = False
            database = self._open()
            if not self._connection.has_committed or self._has_chats(database):
                may_end_sweep = is_timed and not self._connection.has_committed and not self._is_awaited.is_set()
                scan = self._pass(database, follow, now, is_timed)
                self._is_swept = may_end_sweep and not scan.rows_read
                self._let_go_if_idle(scan, now)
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
        return Scan(health, detail, not_understood=self._doubts.complaint(now), rows_read=self._tally.rows)

    def make_way(self) -> None:
        """From any thread: a `view` is coming, so the scan before it puts off all that can wait."""
        self._is_awaited.set()

    def view(self, chat_id: str, start: int | None = None) -> ChatView | None:
        """A fresh read, which `scan` never hears of."""
        self._is_awaited.clear()
        self._worktrees = Worktrees(self._workspaces.list_folders)
        now = self._clock()
        try:
            with LiveDatabase(locate(self._data_path).global_db, BUSY_SECONDS, self._huge, is_exact=True) as database:
                if self._is_first:
                    self._workspaces.poll()
                    self._catalog.read_global(database, has_committed=True, is_full=True)
                with database.snapshot():
                    record = read_record(database, chat_id, database.root(chat_id) or b"")
                    return self._view(database, chat_id, Window(chat_id, record, now, start), now) if record else None
        except BridgeError as error:
            log.debug("Cannot read chat %s: %s", chat_id, error)
            return None

    def find_held(self, chat_ids: Collection[str]) -> set[str]:
        """Those that are the editor's, as far as is known."""
        try:
            if self._is_first:
                chat_roots = read_once(self.global_db(), lambda database: database.names(roots.PREFIX), BUSY_SECONDS)
                return set(chat_roots).intersection(chat_ids)
        except BridgeError as error:
            log.debug("Cannot tell which chats are the editor's: %s", error)
        return {chat_id for chat_id in chat_ids if chat_id in self._catalog}

    def focused_chat(self, workspace: str) -> str | None:
        try:
            return self._workspaces.focused_chat(workspace)
        except BridgeError as error:
            log.debug("Cannot tell which chat has the focus: %s", error)
            return None

    def watch_dirs(self) -> list[Path]:
        """A few folders, to be watched without their subfolders. They change as the user moves between projects."""
        folders = [self._profile.global_db.parent, *self._workspaces.active_dirs()]
        return [folder for folder in folders if os.path.isdir(folder)]

    def user_dir(self) -> Path:
        return self._profile.user_dir

    def global_db(self) -> Path:
        return self._profile.global_db

    def close(self) -> None:
        self._connection.close()
        self._workspaces.close()

    def _is_at_rest(self, follow: Mapping[str, str]) -> bool:
        """Whether a pass would find nothing, so that the global database can stay closed."""
        has_work = self._owed_views or follow != self._follow or self._huge.has_doubts() or not self._is_swept
        if has_work or not self._connection.is_untouched(self._profile.global_db):
            return False
        self._workspaces.poll(is_at_rest=True)
        self._workspaces.close()
        return not self._catalog.touched

    def _let_go_if_idle(self, scan: Scan, now: float) -> None:
        if scan.views or scan.heads:
            self._news_at = now
        elif abs(now - self._news_at) > HOLD_SECONDS:
            self._connection.let_go()
            self._workspaces.close()

    def _open(self) -> LiveDatabase:
        if self._is_first and (profile := locate(self._data_path)) != self._profile:  # Cursor has been installed
            self._workspaces.close()
            self._profile = profile
            self._workspaces = Workspaces(profile.workspace_storage, self._tally, self._see_workspace)
        return self._connection.refresh(self._profile.global_db)

    def _has_chats(self, database: LiveDatabase) -> bool:
        """Deleting a chat leaves a tombstone, so no rows at all means that something else happened."""
        if not database.has_table("cursorDiskKV"):
            return False
        return not any(known.tail for known in self._known.values()) or bool(database.names(roots.PREFIX, 1))

    def _see_workspace(self, workspace_id: str, entries: list[bytes], shown: list[str]) -> None:
        self._catalog.see_list((WORKSPACE_RANK, workspace_id), entries)
        self._catalog.see_shown(workspace_id, shown)

    def _pass(self, database: LiveDatabase, follow: Mapping[str, str], now: float, is_timed: bool) -> Scan:
        connection = self._connection
        self._worktrees = Worktrees(self._workspaces.list_folders)
        self._find_candidates(database, follow)
        if is_timed and (key := self._huge.take_due()):
            for chat_id, bubble_ids in new_rows.group_by_chat([key], self._catalog).items():
                self._to_check.setdefault(chat_id, []).extend(bubble_ids)
        self._workspaces.poll()
        self._catalog.read_global(database, connection.has_committed, connection.needs_full_read)
        if not self._is_first:
            self._owed_views.update(self._changed_heads())

        checked: dict[str, ChatView | None] = {}
        at_work = [name for name, window in self._windows.items() if not window.is_swept and window.is_at_work(now)]
        pressing = [*self._to_check, *self._owed_views, *at_work]
        for chat_id in chain(pressing, self._can_wait(database, follow, is_timed)):
            if chat_id not in checked:
                with database.snapshot():
                    checked[chat_id] = self._check(database, chat_id, follow.get(chat_id), now)
        views = self._place([view for view in checked.values() if view])
        if connection.was_replaced and not connection.needs_full_read:
            connection.needs_full_read = True  # a root that went back in time has just given it away
            return self._pass(database, follow, now, is_timed)

        changed = self._changed_heads()
        # A locked list may say "archived" of a chat that we know only by its root.
        withheld = set() if self._workspaces.is_complete else changed.keys() - self._owed_views
        withheld = {chat_id for chat_id in withheld if not self._catalog.is_listed(chat_id)}
        news = {chat_id: head for chat_id, head in changed.items() if chat_id not in withheld}
        if not self._is_first and not connection.was_replaced:
            for _ in filter(self._has_turn_in_list_alone, news.values()):
                self._doubts.see_turn_in_list_alone(now)
        scan = Scan(
            heads=tuple(news.values()),
            views=tuple(views),
            deleted=frozenset(self._owed_deleted),
            not_understood=self._doubts.complaint(now),
            was_replaced=connection.was_replaced,
            rows_read=self._tally.rows,
        )
        self._reported |= news
        self._fingerprints.update((view.head.id, view.fingerprint) for view in views)
        self._catalog.touched = withheld
        self._to_check, self._owed_views, self._owed_deleted = {}, set(), set()
        self._is_first = False
        self._is_awaited.clear()  # the view may never come
        connection.settle()
        self._shed(now)
        return scan

    def _find_candidates(self, database: LiveDatabase, follow: Mapping[str, str]) -> None:
        connection = self._connection
        due: list[str] = []
        if connection.was_rewritten or connection.needs_full_read:
            present = database.names(roots.PREFIX)
            if vanished := self._known.keys() - set(present):
                connection.was_replaced = connection.needs_full_read = True
                for chat_id in vanished:
                    del self._known[chat_id]
            if connection.needs_full_read:
                connection.mark = new_rows.mark(database)
                due += [*database.names(roots.PREFIX), *follow]
        if connection.was_replaced:
            self._catalog.forget_edits()
            self._huge.forget_all()
            for window in self._windows.values():
                window.distrust()
        if connection.has_committed:
            for window in self._windows.values():
                window.is_behind = True
            woken, connection.mark = new_rows.since(database, connection.mark, self._catalog)
            for chat_id, bubble_ids in woken.items():
                self._to_check.setdefault(chat_id, []).extend(bubble_ids)
                self._huge.forget(roots.PREFIX + chat_id)  # listing a new bubble need not change a root's size
            if not self._is_first:
                self._owed_views.update(woken)
            if not connection.needs_full_read:
                self._followed_rota.restart()
                self._root_rota.restart()
        if follow != self._follow:
            due += [
                chat_id
                for chat_id, given in follow.items()
                if given != self._follow.get(chat_id)
                and (chat_id not in self._follow or given != self._fingerprints.get(chat_id))
            ]
            self._follow = dict(follow)
        for chat_id in due:
            self._to_check.setdefault(chat_id, [])

    def _can_wait(self, database: LiveDatabase, follow: Mapping[str, str], is_timed: bool) -> Iterator[str]:
        """The resting live chats, then this pass's share of the sweep. What it leaves out stays owed."""
        for chat_id in [name for name, window in self._windows.items() if is_timed and not window.is_swept]:
            if self._is_awaited.is_set():
                return
            yield chat_id
        is_quiet = is_timed and not self._connection.has_committed
        for _ in range(_CHATS_PER_QUIET_PASS if is_quiet else _CHATS_PER_BUSY_PASS):
            if self._is_awaited.is_set():
                return
            due = self._followed_rota.take(1, lambda: self._by_age(follow))
            due += self._root_rota.take(1, lambda: self._by_age({*database.names(roots.PREFIX)} - follow.keys()))
            if not due:
                return
            for chat_id in due:
                self._to_check.setdefault(chat_id, [])  # in case this pass fails
            yield from due

    def _by_age(self, chat_ids: Collection[str]) -> list[str]:
        known = self._known
        return sorted(chat_ids, key=lambda chat_id: known[chat_id].active_at if chat_id in known else float("inf"))

    def _head(self, chat_id: str, fresh_root: heads.Sighting | None = None) -> ChatHead:
        """Every head that leaves the reader comes from here, so that none lacks its repository."""
        return self._worktrees.place(self._catalog.head(chat_id, fresh_root))

    def _changed_heads(self) -> dict[str, ChatHead]:
        current = (self._head(name) for name in sorted(self._catalog.touched) if not self._is_deleted(name))
        return {head.id: head for head in current if head != self._reported.get(head.id)}

    def _has_turn_in_list_alone(self, head: ChatHead) -> bool:
        """A root is saved at each send, well before the list."""
        before, known, window = self._reported.get(head.id), self._known.get(head.id), self._windows.get(head.id)
        if head.is_draft or (window and window.record.is_cloud):
            return False
        seen_at = max(self._root_changed_at, known.active_at if known else 0, head.created_at or 0)
        return (head.updated_at or 0) > max(seen_at + 1, (before and before.updated_at) or 0)

    def _is_deleted(self, chat_id: str) -> bool:
        return chat_id in self._known and self._known[chat_id].checksum == checksum(None)

    def _check(self, database: LiveDatabase, chat_id: str, given: str | None, now: float) -> ChatView | None:
        raw = database.root(chat_id)
        current, known, window = checksum(raw), self._known.get(chat_id), self._windows.get(chat_id)
        if raw == b"":
            if (known and known.checksum != current) or given is not None:
                self._see_deleted(chat_id)
            self._known[chat_id] = _Known(current)
            return None
        record, is_lively = window.record if window else None, False
        if raw and (known is None or known.checksum != current or (record and record.order.is_partial)):
            record = read_record(database, chat_id, raw, record)
            is_lively = self._see_root(chat_id, current, record, now)
        tail = self._known[chat_id].tail if raw else None
        if raw is None or tail is None:
            self._windows.pop(chat_id, None)
            self._see_strays(database, chat_id, None, now)
            return None

        if window is None:
            if given is not None and chat_id not in self._owed_views:
                if self._quiet_fingerprint(database, chat_id, raw, tail) != given:
                    self._owed_views.add(chat_id)
            elif is_lively:
                self._owed_views.add(chat_id)
            if chat_id not in self._owed_views and not is_lively:
                return None
            record = record or read_record(database, chat_id, raw)
            if record is None:
                return None
            self._known[chat_id] = replace(self._known[chat_id], tail=record.tail)  # a late chunk can move it
            window = Window(chat_id, record, now)
        elif record and record != window.record:
            window.move(record, now)
        return self._check_window(database, chat_id, window, given, now)

    def _check_window(
        self, database: LiveDatabase, chat_id: str, window: Window, given: str | None, now: float
    ) -> ChatView | None:
        is_new = chat_id not in self._windows
        written = self._to_check.get(chat_id, ())
        share = max(_FEWEST_ROWS_PER_CHAT, _ROWS_PER_PASS // (len(self._windows) or 1))
        if is_new:
            window.check(database, now, share, ())
            window.has_news = False
            if len(self._windows) < _MOST_LIVE or not self._is_first:
                self._windows[chat_id] = window
        else:
            window.check(database, now, share if window.is_behind else 8 * share, written)
        if window.has_news or given not in (None, window.fingerprint):
            self._owed_views.add(chat_id)
        window.has_news = False
        if chat_id not in self._owed_views:
            return None
        view = self._view(database, chat_id, window, now)
        window.has_news = False
        self._see_strays(database, chat_id, window, now)
        if not self._is_first or given is not None:
            self._doubts.see_view(window.record, view, now)
        return view

    def _see_strays(self, database: LiveDatabase, chat_id: str, window: Window | None, now: float) -> None:
        """New bubbles that the chat's order list does not name. A rewind's tombstones are none."""
        unlisted = [name for name in self._to_check.get(chat_id, ()) if not (window and window.lists(name))]
        if strays := database.bubbles(chat_id, unlisted[-16:]):
            self._doubts.see_strays(chat_id, window.record if window else None, strays.keys(), now)

    def _see_deleted(self, chat_id: str) -> None:
        if chat_id not in self._told_deleted:
            self._owed_deleted.add(chat_id)
            self._told_deleted.add(chat_id)
        self._windows.pop(chat_id, None)
        self._reported.pop(chat_id, None)
        self._doubts.forget(chat_id)

    def _see_root(self, chat_id: str, current: Checksum, record: Record | None, now: float) -> bool:
        """Take in a root that has changed. True for a chat that was at work when we first looked."""
        known = self._known.get(chat_id)
        if not self._is_first and (known is None or known.checksum != current):
            self._owed_views.add(chat_id)
            self._root_changed_at = now
            self._doubts.see_changed_root()
        if self._is_deleted(chat_id):  # a backup has brought it back
            self._owed_deleted.discard(chat_id)
            self._told_deleted.discard(chat_id)
            self._catalog.touched.update([chat_id] if chat_id in self._catalog else [])
        if record is None:
            self._known[chat_id] = _Known(current)
            if not self._is_first:
                self._doubts.see_bad_root(chat_id, now)
            return False
        active_at = heads.last_active(record.sighting.head)
        if known and active_at < known.active_at and self._connection.was_rewritten:
            self._connection.was_replaced = True
        self._known[chat_id] = _Known(current, record.tail, active_at)
        self._catalog.see_root(record.sighting)
        if not self._is_first:
            return False
        active_at = max(heads.last_active(self._catalog.head(chat_id)), record.outline.run_started_at or 0)
        return record.outline.status == "running" or now - active_at <= LIVE_SECONDS

    def _quiet_fingerprint(self, database: LiveDatabase, chat_id: str, raw: Row, tail: tuple[str, ...]) -> str:
        found = database.bubbles(chat_id, tail)
        if len(found) < len(tail) and (record := read_record(database, chat_id, raw)):
            tail = record.tail
            found = database.bubbles(chat_id, tail, record.order)  # they may be inside the root
        return fingerprint(self._known[chat_id].checksum, (checksum(found.get(bubble_id)) for bubble_id in tail))

    def _view(self, database: LiveDatabase, chat_id: str, window: Window, now: float) -> ChatView:
        view = window.view(database, self._head(chat_id, window.record.sighting), now)
        if not view.records_approvals and self._catalog.is_listed(chat_id, TABLE):
            return replace(view, records_approvals=True)
        return view

    def _place(self, views: list[ChatView]) -> list[ChatView]:
        """A chat at work shows which workspace is in use, or that one of the old ones must be."""
        if self._is_first:
            return views
        for view in views:
            for workspace_id in self._catalog.listing_workspaces(view.head.id):
                self._workspaces.activate(workspace_id)
        if all(view.head.workspace or view.head.is_subagent or self._catalog.is_listed(view.head.id) for view in views):
            return views
        self._workspaces.check_all()
        return [replace(view, head=self._head(view.head.id)) for view in views]

    def _shed(self, now: float) -> None:
        weight = 0
        newest_first = sorted(self._windows.items(), key=lambda item: -item[1].changed_at)
        for rank, (chat_id, window) in enumerate(newest_first):
            weight += window.weight
            quiet_for = now - window.changed_at
            if rank >= _MOST_LIVE or (quiet_for > LIVE_SECONDS and window.is_swept):
                del self._windows[chat_id]
            elif window.weight and (quiet_for > CACHE_SECONDS or (rank and weight > CACHE_BYTES)):
                window.drop_cache()
