"""Watches hundreds of workspace databases at the cost of a few."""

import logging
import os
from collections.abc import Callable
from pathlib import Path

from bridge.cursor.database import Database, Stamp, Tally, database_stamp, file_stamp, find_last_write, read_once
from bridge.cursor.layouts import workspace_list
from bridge.cursor.locate import DATABASE, children
from bridge.cursor.watch.rota import Rota
from bridge.errors import BridgeError, DatabaseLockedError
from bridge.workspace import Workspace

log = logging.getLogger(__name__)

MOST_ACTIVE = 8  # these keep a connection and are checked on every pass
_SWEPT_PER_PASS = 16
_SWEPT_AT_REST = 6  # while the global database, which every turn writes to, is untouched
_BUSY_SECONDS = 0.01  # a locked one is tried again on the next pass

Listener = Callable[[str, list[bytes], list[str]], None]  # a workspace, its list's entries, the chats it has shown


def _contents(database: Database) -> tuple[list[bytes], list[str]]:
    return workspace_list.entries(database), workspace_list.shown_chats(database)


class Workspaces:
    def __init__(self, storage: Path, tally: Tally, listener: Listener) -> None:
        self._storage, self._tally, self._listener = storage, tally, listener
        self._storage_time: int | None = None
        self._stamps: dict[str, Stamp] = {}
        self._folders: dict[str, str] = {}
        self._active: dict[str, tuple[Database, Stamp, int] | None] = {}  # least recently used first
        self._locked: set[str] = set()
        self._rota = Rota()

    @property
    def is_complete(self) -> bool:
        """False while a lock hides a list that has never been read."""
        return all(self._stamps.get(workspace_id) for workspace_id in self._locked)

    def folder_of(self, workspace_id: str) -> str | None:
        if workspace_id not in self._folders and (folder := workspace_list.folder_of(self._storage, workspace_id)):
            self._folders[workspace_id] = folder
        return self._folders.get(workspace_id)

    def list_folders(self) -> list[str | None]:
        return [self.folder_of(workspace_id) for workspace_id in self._all()]

    def active_dirs(self) -> list[Path]:
        return [self._storage / workspace_id for workspace_id in sorted(self._active)]

    def poll(self, is_at_rest: bool = False) -> None:
        try:
            storage_time = os.stat(self._storage).st_mtime_ns
        except OSError:
            return
        if storage_time != self._storage_time:
            self._storage_time = storage_time
            self.check_all()
        self._rota.restart()
        self._check([*self._locked, *self._rota.take(_SWEPT_AT_REST if is_at_rest else _SWEPT_PER_PASS, self._all)])
        for workspace_id in list(self._active):
            self._poll_active(workspace_id)

    def check_all(self) -> None:
        self._check(self._all())

    def activate(self, workspace_id: str) -> None:
        self._active[workspace_id] = self._active.pop(workspace_id, None)
        if len(self._active) > MOST_ACTIVE:
            oldest = next(iter(self._active))
            self._disconnect(oldest)
            del self._active[oldest]

    def focused_chat(self, workspace: str) -> str | None:
        """A folder can own several storage folders, of which the last one written is in use."""
        wanted = Workspace(workspace)
        owned = [name for name in self._all() if (folder := self.folder_of(name)) and Workspace(folder) == wanted]
        if not owned:
            return None
        with Database(
            max(map(self._path, owned), key=lambda path: find_last_write(database_stamp(path))), 0.25
        ) as database:
            return workspace_list.focused_chat(database)

    def close(self) -> None:
        for workspace_id in self._active:
            self._disconnect(workspace_id)

    def _all(self) -> list[str]:
        return children(self._storage)

    def _path(self, workspace_id: str) -> Path:
        return self._storage / workspace_id / DATABASE

    def _stamp(self, workspace_id: str) -> Stamp:
        """Joined as text, since making a `Path` costs an idle daemon more than the look does."""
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
        for workspace_id in by_age[:-MOST_ACTIVE]:
            self._read(workspace_id)
        for workspace_id in by_age[-MOST_ACTIVE:]:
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
                database = Database(path, _BUSY_SECONDS, self._tally)
                version = database.data_version()
                self._listener(workspace_id, *_contents(database))
                self._active[workspace_id], database = (database, main_stamp, version), None
            else:
                self._listener(workspace_id, *read_once(path, _contents, _BUSY_SECONDS, self._tally))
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
