"""Watches hundreds of workspace databases at the cost of a few."""

import logging
import os
from collections.abc import Callable
from pathlib import Path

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
from bridge.cursor.layouts.lists import read_focused_chat, read_shown_chats, read_workspace_folder, read_workspace_list
from bridge.cursor.locate import DATABASE, children
from bridge.cursor.watch.rota import RoundRobin
from bridge.errors import BridgeError, DatabaseLockedError

log = logging.getLogger(__name__)

MAX_ACTIVE_WORKSPACES = 8  # these keep a connection and are checked on every pass
_SWEPT_PER_PASS = 16
_SWEPT_WHEN_IDLE = 6  # while the global database, which every turn writes to, is untouched
_WORKSPACE_BUSY_SECONDS = 0.01  # a locked one is tried again on the next pass

WorkspaceListener = Callable[
    [str, list[bytes], list[str]], None
]  # a workspace, its list's entries, the chats it has shown


def _read_workspace_chats(database: CursorDatabase) -> tuple[list[bytes], list[str]]:
    return read_workspace_list(database), read_shown_chats(database)


class WorkspaceWatcher:
    """Polls the workspaces' databases, and passes each changed chat list to the listener."""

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
                self._listener(
                    workspace_id, *read_once(path, _read_workspace_chats, _WORKSPACE_BUSY_SECONDS, self._row_counter)
                )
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
