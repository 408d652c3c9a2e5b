"""Keeps every chat's head up to date, from the global lists, the roots and hundreds of workspace databases."""

import logging
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from bridge.base.head import ChatHead
from bridge.base.workspace import Workspace
from bridge.cursor.database import (
    CursorDatabase,
    RowCounter,
    Stamp,
    database_stamp,
    file_stamp,
    find_last_write,
    read_once,
)
from bridge.cursor.heads import HeadVersion, decode_list_entry, merge_heads, split_chat_list
from bridge.cursor.layouts.lists import (
    build_header_query,
    decode_header_row,
    digest_header_page,
    read_focused_chat,
    read_global_list,
    read_shown_chats,
    read_workspace_folder,
    read_workspace_list,
)
from bridge.cursor.locate import DATABASE, children
from bridge.cursor.watch.rows import limit_head
from bridge.cursor.watch.window import RoundRobin
from bridge.errors import BridgeError, DatabaseLockedError

log = logging.getLogger(__name__)

# A list is named by its rank, newest layout first, and its workspace.
ListSource = tuple[int, str]
TABLE_SOURCE: ListSource = (0, "")
GLOBAL_SOURCE: ListSource = (1, "")
_WORKSPACE_RANK = 2
_TABLE_PAGE = 1000

MAX_ACTIVE_WORKSPACES = 8  # these keep a connection and are checked on every pass
_SWEPT_PER_PASS = 16
_SWEPT_WHEN_IDLE = 6  # while the global database, which every turn writes to, is untouched
_WORKSPACE_BUSY_SECONDS = 0.01  # a locked one is tried again on the next pass

# Takes a workspace, its list's entries, and the chats that it has shown.
WorkspaceListener = Callable[[str, list[bytes], list[str]], None]


@dataclass(slots=True)
class _CatalogEntry:
    lists: dict[ListSource, HeadVersion] = field(default_factory=dict)
    root: HeadVersion | None = None
    # Renaming and archiving move no timestamp, so the source that we last saw change is the freshest.
    edits: dict[str, Any] = field(default_factory=dict)


class HeadCatalog:
    """The current head of every chat. One that leaves a list keeps its last entry, since absence says nothing."""

    def __init__(self, folder_of: Callable[[str], str | None]) -> None:
        self._folder_of = folder_of
        self._chats: dict[str, _CatalogEntry] = {}
        self._shown_in: dict[str, str] = {}
        self._seen: dict[ListSource, set[int]] = {}
        self._global_value = 0
        self._table_query: str | None = None
        self._table_pages: dict[int, tuple[int, ...]] = {}
        self._table_rows: dict[object, int] = {}
        self._table_at = 0
        self._is_table_sweep_pending = False
        self.touched: set[str] = set()  # chats whose head may have changed; the caller empties it

    def __contains__(self, chat_id: object) -> bool:
        return chat_id in self._chats

    def is_listed(self, chat_id: str, source: ListSource | None = None) -> bool:
        """Return whether that list, or without `source` any list, has had the chat."""
        lists = self._chats[chat_id].lists if chat_id in self._chats else {}
        return source in lists if source else bool(lists)

    def listing_workspaces(self, chat_id: str) -> list[str]:
        """Return the workspaces whose own list is where this chat's changes will show."""
        lists = self._chats[chat_id].lists if chat_id in self._chats else {}
        return [] if TABLE_SOURCE in lists or GLOBAL_SOURCE in lists else [workspace_id for _, workspace_id in lists]

    def head(self, chat_id: str, fresh_root: HeadVersion | None = None) -> ChatHead:
        """Return a chat's head, merged from every list and from its root or `fresh_root`."""
        chat = self._chats.get(chat_id) or _CatalogEntry(root=HeadVersion(ChatHead(chat_id)))
        edits = dict(chat.edits)
        if fresh_root:
            edits |= _changed_fields(chat.root, fresh_root, "name", "is_draft")
        merged = merge_heads([seen for _, seen in sorted(chat.lists.items())], fresh_root or chat.root)
        if merged.head.workspace is None:
            candidates = filter(None, (merged.workspace_id, self._shown_in.get(chat_id)))
            edits["workspace"] = next(filter(None, map(self._folder_of, candidates)), None)
        return limit_head(replace(merged.head, **edits) if edits else merged.head)

    def see_root(self, seen: HeadVersion) -> None:
        """Record the head in a chat's root."""
        chat = self._chats.setdefault(seen.head.id, _CatalogEntry())
        if seen != chat.root:
            chat.edits |= _changed_fields(chat.root, seen, "name", "is_draft")
            chat.root = seen
            self.touched.add(seen.head.id)

    def _see_list(self, source: ListSource, entries: list[bytes]) -> None:
        """Record a list's entries, decoding only those that have changed."""
        before = self._seen.get(source, set())
        self._record_versions(
            source, (decode_list_entry(entry, source[1] or None) for entry in entries if hash(entry) not in before)
        )
        self._seen[source] = set(map(hash, entries))

    def see_workspace(self, workspace_id: str, entries: list[bytes], shown: list[str]) -> None:
        """Record the entries of a workspace's own list, and the chats that it has had on screen."""
        self._see_list((_WORKSPACE_RANK, workspace_id), entries)
        for chat_id in shown:
            if chat_id not in self._shown_in:
                self._shown_in[chat_id] = workspace_id
                if chat_id in self._chats:
                    self.touched.add(chat_id)

    def _record_versions(self, source: ListSource, versions: Iterable[HeadVersion | None]) -> None:
        for seen in filter(None, versions):
            chat = self._chats.setdefault(seen.head.id, _CatalogEntry())
            if chat.lists.get(source) == seen:
                continue
            if source not in chat.lists:
                chat.edits.pop("is_archived", None)  # the chat has moved to another list
            chat.edits |= _changed_fields(chat.lists.get(source), seen, "name", "is_draft", "is_archived")
            chat.lists[source] = seen
            self.touched.add(seen.head.id)

    def forget_edits(self) -> None:
        """Forget which source changed last, because another file has taken the global database's place."""
        for chat in self._chats.values():
            chat.edits.clear()

    def read_global(self, database: CursorDatabase, has_committed: bool, is_full: bool) -> None:
        """Update from the global list and the header table: all of the table with `is_full`, and otherwise one page."""
        if is_full:
            self._table_query, self._table_at = build_header_query(database), 0
        if has_committed:
            self._is_table_sweep_pending = True
            value = read_global_list(database)
            if (checksum := hash(value)) != self._global_value:
                self._see_list(GLOBAL_SOURCE, split_chat_list(value))
                self._global_value = checksum
        while self._table_query and (self._table_at or self._is_table_sweep_pending):
            self._read_table_page(database, self._table_query)
            if not is_full:
                break

    def _read_table_page(self, database: CursorDatabase, query: str) -> None:
        """Compare the header table's next page. Rows change in place, so all of it is compared, a page each pass."""
        after = self._table_at
        with database.snapshot():
            digest = digest_header_page(database, query, after, _TABLE_PAGE)
            count, last, _ = digest
            rows = database.rows(query, (after, _TABLE_PAGE)) if digest != self._table_pages.get(after) else []
        if rows:
            changed = [row for row in rows if self._table_rows.get(row[1]) != hash(row[1:])]
            self._record_versions(TABLE_SOURCE, map(decode_header_row, changed))
            self._table_rows.update((row[1], hash(row[1:])) for row in changed)
            if len(self._table_pages) > 2 * len(self._table_rows) // _TABLE_PAGE + 2:
                self._table_pages.clear()  # replaced rows have moved the pages' edges
            self._table_pages[after] = digest
        if not after:
            self._is_table_sweep_pending = False
        self._table_at = last if count == _TABLE_PAGE else 0


def _changed_fields(before: HeadVersion | None, after: HeadVersion, *names: str) -> dict[str, Any]:
    """Return those of the named fields that differ in `after`, with their new values."""
    if before is None:
        return {}
    now = {name: getattr(after.head, name) for name in names}
    return {name: value for name, value in now.items() if value is not None and value != getattr(before.head, name)}


class WorkspaceWatcher:
    """Polls hundreds of workspace databases at the cost of a few, and passes each changed list to the listener."""

    def __init__(self, storage: Path, row_counter: RowCounter, listener: WorkspaceListener) -> None:
        self._storage, self._row_counter, self._listener = storage, row_counter, listener
        self._storage_time: int | None = None
        self._stamps: dict[str, Stamp] = {}
        self._folders: dict[str, str] = {}
        self._active: dict[str, tuple[CursorDatabase, Stamp, int] | None] = {}  # least recently used first
        self._locked: set[str] = set()
        self._sweep = RoundRobin()

    @property
    def is_complete(self) -> bool:
        """False while a lock hides a list that has never been read, and True otherwise."""
        return all(self._stamps.get(workspace_id) for workspace_id in self._locked)

    def folder_of(self, workspace_id: str) -> str | None:
        """Return the project behind a storage folder, cached once it is known."""
        if workspace_id not in self._folders and (folder := read_workspace_folder(self._storage, workspace_id)):
            self._folders[workspace_id] = folder
        return self._folders.get(workspace_id)

    def list_folders(self) -> list[str | None]:
        """Return the project behind each storage folder."""
        return [self.folder_of(workspace_id) for workspace_id in self._all()]

    def active_dirs(self) -> list[Path]:
        """Return the storage folders that are checked on every pass."""
        return [self._storage / workspace_id for workspace_id in sorted(self._active)]

    def poll(self, is_idle: bool = False) -> None:
        """Check the active workspaces, the locked ones, and the next few of the others."""
        try:
            storage_time = os.stat(self._storage).st_mtime_ns
        except OSError:
            return
        if storage_time != self._storage_time:
            self._storage_time = storage_time
            self.check_all()
        self._sweep.restart()
        self._check([*self._locked, *self._sweep.take(_SWEPT_WHEN_IDLE if is_idle else _SWEPT_PER_PASS, self._all)])
        for workspace_id in list(self._active):
            self._poll_active(workspace_id)

    def check_all(self) -> None:
        """Read every inactive workspace whose database has changed."""
        self._check(self._all())

    def activate(self, workspace_id: str) -> None:
        """Check a workspace on every pass from now on, in place of the least recently used one."""
        self._active[workspace_id] = self._active.pop(workspace_id, None)
        if len(self._active) > MAX_ACTIVE_WORKSPACES:
            oldest = next(iter(self._active))
            self._disconnect(oldest)
            del self._active[oldest]

    def focused_chat(self, workspace: str) -> str | None:
        """Return the id of the chat that last had the focus in a project.

        A folder can own several storage folders, of which the last one written is in use.
        """
        wanted = Workspace(workspace)
        owned = [name for name in self._all() if (folder := self.folder_of(name)) and Workspace(folder) == wanted]
        if not owned:
            return None
        newest = max(map(self._path, owned), key=lambda path: find_last_write(database_stamp(path)))
        with CursorDatabase(newest, 0.25) as database:
            return read_focused_chat(database)

    def close(self) -> None:
        """Close every database that is held open."""
        for workspace_id in self._active:
            self._disconnect(workspace_id)

    def _all(self) -> list[str]:
        return children(self._storage)

    def _path(self, workspace_id: str) -> Path:
        return self._storage / workspace_id / DATABASE

    def _stamp(self, workspace_id: str) -> Stamp:
        """Return a workspace database's stamp.

        The path is joined as text, since a `Path` costs more than the look does.
        """
        return database_stamp(f"{self._storage}/{workspace_id}/{DATABASE}")

    def _check(self, workspace_ids: list[str]) -> None:
        changed: dict[str, Stamp] = {}
        for workspace_id in workspace_ids:
            if workspace_id not in self._active:
                stamp = self._stamp(workspace_id)
                if stamp != self._stamps.get(workspace_id):
                    changed[workspace_id] = stamp
        # One with no database yet has just been created.
        by_age = sorted(changed, key=lambda workspace_id: find_last_write(changed[workspace_id]) or float("inf"))
        for workspace_id in by_age[:-MAX_ACTIVE_WORKSPACES]:
            self._read(workspace_id)
        for workspace_id in by_age[-MAX_ACTIVE_WORKSPACES:]:
            self.activate(workspace_id)
            self._read(workspace_id)

    def _poll_active(self, workspace_id: str) -> None:
        held = self._active[workspace_id]
        if held is None or held[0].is_frozen:
            if self._stamp(workspace_id) == self._stamps.get(workspace_id):
                return
        else:
            try:
                if (file_stamp(held[0].path), held[0].data_version()) == held[1:]:
                    return
            except BridgeError as error:
                log.debug("Reopening a workspace: %s", error)
        self.activate(workspace_id)
        self._read(workspace_id)

    def _read(self, workspace_id: str) -> None:
        self._disconnect(workspace_id)
        path = self._path(workspace_id)
        stamp, main_stamp = database_stamp(path), file_stamp(path)
        database = None
        try:
            if workspace_id in self._active:
                database = CursorDatabase(path, _WORKSPACE_BUSY_SECONDS, self._row_counter)
                version = database.data_version()
                self._listener(workspace_id, *_read_workspace_chats(database))
                self._active[workspace_id], database = (database, main_stamp, version), None
            else:
                chats = read_once(path, _read_workspace_chats, _WORKSPACE_BUSY_SECONDS, self._row_counter)
                self._listener(workspace_id, *chats)
        except DatabaseLockedError:
            self._locked.add(workspace_id)
            if self._stamps.get(workspace_id):
                self._stamps[workspace_id] = (0,)  # matches nothing, so it is read again
            return
        except BridgeError as error:
            log.debug("Skipping a workspace until it changes: %s", error)
        finally:
            if database:
                database.close()
        self._locked.discard(workspace_id)
        self._stamps[workspace_id] = stamp

    def _disconnect(self, workspace_id: str) -> None:
        if held := self._active.get(workspace_id):
            held[0].close()
            self._active[workspace_id] = None


def _read_workspace_chats(database: CursorDatabase) -> tuple[list[bytes], list[str]]:
    return read_workspace_list(database), read_shown_chats(database)
