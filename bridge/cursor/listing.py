"""Finds every chat of a profile, once each. No list of Cursor's is complete, so this takes their union."""

import logging
import os
from collections import defaultdict
from dataclasses import replace
from functools import cache, cached_property, partial
from pathlib import Path
from zlib import crc32

import msgspec

from bridge import paths
from bridge.cursor import heads, roots
from bridge.cursor.database import Database, read_once
from bridge.cursor.decoding import as_bytes, decode, salvage
from bridge.cursor.heads import Sighting
from bridge.cursor.layouts import global_list, header_table, workspace_list
from bridge.cursor.locate import DATABASE, Profile, children
from bridge.cursor.memo import EditorChat, KeptWorkspace, Memo, choose_roots, lasting_stamp, root_places
from bridge.cursor.stored import StoredChat
from bridge.errors import DatabaseNotFoundError, DatabaseUnreadableError
from bridge.worktrees import Worktrees

log = logging.getLogger(__name__)


class Listing:
    """One search of the disk, for the chats whose id begins with `prefix`."""

    def __init__(self, profile: Profile, database: Database | None, prefix: str = "") -> None:
        self._profile, self._database, self._prefix = profile, database, prefix
        self._folder_of = cache(partial(workspace_list.folder_of, profile.workspace_storage))
        self._shown_in: dict[str, str] = {}
        self._listed_in_workspaces: dict[str, list[Sighting]] = defaultdict(list)
        self._deleted: set[str] = set()
        self._chats: dict[str, StoredChat] = {}
        self.memo = Memo()  # for the next listing, once `all` has run

    def quick(self) -> StoredChat | None:
        """The chat with exactly that id, if the global database has all there is to know about it."""
        if self._prefix not in self._table_rows and self._prefix not in self._global_list:
            return None
        chat = _reported(self._editor_chat(self._prefix, self._root(self._prefix)))
        if not chat or not chat.head.workspace or chat.is_empty:
            return None
        chat = _placed(chat, Worktrees())
        return None if chat.head.worktree and chat.head.worktree.is_guess else chat

    def all(
        self, known_folder: str | None = None, old: Memo | None = None, is_thorough: bool = True
    ) -> list[StoredChat]:
        """`old` is an earlier listing's memo. With `is_thorough`, nothing is taken from it on trust."""
        old = old or Memo()
        new = Memo(lasting_stamp(self._profile.global_db), is_thorough=is_thorough)
        for workspace_id in children(self._profile.workspace_storage):
            new.workspaces[workspace_id] = self._workspace(workspace_id, old.workspaces.get(workspace_id))
        is_same = new.stamp and new.stamp == old.stamp and new.workspaces == old.workspaces
        self.memo = old if is_same and old.is_thorough >= is_thorough else self._read_editor_chats(old, new)

        for chat_id, known in self.memo.chats.items():
            if chat := _reported(known):
                self._chats[chat_id] = chat
            else:
                self._deleted.add(chat_id)
        for workspace in self.memo.workspaces.values():
            for chat in workspace.chats:
                if self._wants(chat.head.id):
                    self._add(chat)
        if paths.transcripts_file().exists():
            self._read_headless_chats()
        if any(map(children, self._profile.agent_dirs)):
            self._read_agent_dirs(known_folder)
        worktrees = Worktrees(cache(partial(self._known_folders, None)))
        return [_placed(chat, worktrees) for chat in self._chats.values()]

    def _wants(self, chat_id: str) -> bool:
        """The first source that has a chat's messages wins, and no other revives a deleted one."""
        known = self._chats.get(chat_id)
        return chat_id.startswith(self._prefix) and chat_id not in self._deleted and (not known or known.is_empty)

    def _add(self, chat: StoredChat) -> None:
        known, chat = self._chats.get(chat.head.id), replace(chat, head=heads.titled(chat.head))
        if known and chat.is_empty:
            return
        if known:
            merged = heads.merge([Sighting(known.head)], Sighting(chat.head)).head
            head = replace(merged, workspace=known.head.workspace or merged.workspace, is_draft=False)
            chat = replace(chat, head=head, workspace_id=known.workspace_id)
        self._chats[chat.head.id] = chat

    @cached_property
    def _table_rows(self) -> dict[str, header_table.Row]:
        """Left undecoded, since a memo makes that needless for most."""
        query = header_table.query(self._database) if self._database else None
        rows = self._database.rows(query, (-1, -1)) if self._database and query else []
        return {as_bytes(row[1]).decode(errors="replace"): row for row in rows if row[1]}

    @cached_property
    def _global_list(self) -> dict[str, list[Sighting]]:
        found = defaultdict(list)
        for entry in heads.entries(global_list.value(self._database) if self._database else None):
            if seen := heads.listed(entry):
                found[seen.head.id].append(seen)
        return found

    def _workspace(self, workspace_id: str, old: KeptWorkspace | None) -> KeptWorkspace:
        folder = os.path.join(self._profile.workspace_storage, workspace_id)
        stamp = lasting_stamp(os.path.join(folder, DATABASE), os.path.join(folder, "workspace.json"))
        if stamp and old and old.stamp == stamp:
            return old
        from bridge.cursor.layouts import aichat, workspace_inline  # they load the decoders of messages

        def contents(database: Database) -> tuple[list[bytes], list[str], bytes]:
            return workspace_list.entries(database), workspace_list.shown_chats(database), aichat.value(database)

        path = Path(folder, DATABASE)
        try:
            entries, shown, oldest = read_once(path, contents)
        except DatabaseNotFoundError:
            return KeptWorkspace(stamp, folder=self._folder_of(workspace_id))
        except DatabaseUnreadableError as error:
            log.warning("Skipping a workspace. %s", error)
            return KeptWorkspace(None)
        chats = list(workspace_inline.chats(entries, path))
        chats += aichat.chats(oldest, path, self._folder_of(workspace_id)) if oldest else ()
        listed = [seen for entry in entries if (seen := heads.listed(entry, workspace_id))]
        return KeptWorkspace(stamp, listed, shown, chats, self._folder_of(workspace_id))

    def _read_editor_chats(self, old: Memo, new: Memo) -> Memo:
        for workspace_id, workspace in new.workspaces.items():
            for seen in workspace.listed:
                self._listed_in_workspaces[seen.head.id].append(seen)
            for chat_id in workspace.shown:
                self._shown_in.setdefault(chat_id, workspace_id)
        compared = choose_roots(self._database, old, new) if self._database else set()
        places = root_places(self._database) if self._database else {}
        folders = crc32(msgspec.msgpack.encode([workspace.folder for workspace in new.workspaces.values()]))
        sources = self._table_rows, self._global_list, self._listed_in_workspaces, self._shown_in, places
        for chat_id in dict.fromkeys([*places, *self._table_rows, *self._global_list, *self._listed_in_workspaces]):
            if not chat_id.startswith(self._prefix):
                continue
            sign = crc32(msgspec.msgpack.encode([source.get(chat_id) for source in sources]), folders)
            known = old.chats.get(chat_id)
            if not known or known.sign != sign or chat_id in compared:
                raw = self._root(chat_id)
                if (
                    not (known and known.sign == sign and known.chat and known.chat.stamp == _stamp(raw))
                    or known.is_damaged
                ):
                    known = self._editor_chat(chat_id, raw)
                    known.sign = sign
            new.chats[chat_id] = known
        return new

    def _root(self, chat_id: str) -> bytes | None:
        return self._database.value(roots.PREFIX + chat_id) if self._database else None

    def _editor_chat(self, chat_id: str, raw: bytes | None) -> EditorChat:
        if raw == b"":
            return EditorChat(None)
        root = decode(raw, roots.ROOT) if raw else None
        is_damaged = bool(raw and not root)
        if root:
            is_empty = not roots.has_bubbles(root)
        else:
            root = salvage(raw, roots.ROOT) if raw else None
            has_rows = self._database and self._database.names(f"{roots.BUBBLE_PREFIX}{chat_id}:", 1)
            is_empty = not (has_rows or (root and _holds_bubbles(root)))
        in_table = header_table.listed(self._table_rows[chat_id]) if chat_id in self._table_rows else None
        lists = [
            *filter(None, [in_table]),
            *self._global_list.get(chat_id, ()),
            *self._listed_in_workspaces.get(chat_id, ()),
        ]
        own = heads.sighting(root or heads.HeadFields(), chat_id) if root or not lists else None
        merged = heads.merge(lists, own)
        head, workspace_id = heads.titled(merged.head), merged.workspace_id or self._shown_in.get(chat_id)
        if head.workspace is None:
            candidates = filter(None, (workspace_id, self._shown_in.get(chat_id)))
            head = replace(head, workspace=next(filter(None, map(self._folder_of, candidates)), None))
        is_running = root is not None and roots.status(root) == "running"
        chat = StoredChat(head, "editor", self._profile.global_db, _stamp(raw), is_empty, is_running, workspace_id)
        version = root.version if root and isinstance(root.version, int) and 0 < root.version < 2**63 else 0
        return EditorChat(chat, is_damaged=is_damaged, version=version)

    def _known_folders(self, also: str | None) -> set[str]:
        folders = [also, *map(self._folder_of, self.memo.workspaces)]
        folders += (chat.head.workspace for chat in self._chats.values())
        return set(filter(None, folders))

    def _read_headless_chats(self) -> None:
        from bridge.cursor.layouts import headless

        try:
            for chat, session_ids in headless.read_chats(self._profile):
                self._deleted.update(session_ids)  # Cursor's own records of it are not chats of their own
                if self._wants(chat.head.id):
                    self._add(chat)
        except (DatabaseNotFoundError, DatabaseUnreadableError) as error:
            log.warning("Skipping the headless chats. %s", error)

    def _read_agent_dirs(self, known_folder: str | None) -> None:
        # Imported here because start-up is most of what `list` costs.
        from bridge.cursor.layouts import agent_store, transcripts

        projects = transcripts.projects(self._profile.agent_dirs)
        folders = self._known_folders(known_folder) | {project.workspace for project in projects if project.workspace}
        by_md5 = agent_store.index_by_md5(folders)
        for agent_dir in self._profile.agent_dirs:
            for path in agent_store.find(agent_dir):
                try:
                    # Even a store that is not wanted names a project, which a transcript may need.
                    chat = agent_store.chat(path, by_md5)
                except (DatabaseNotFoundError, DatabaseUnreadableError) as error:
                    log.warning("Skipping a chat of Cursor's CLI. %s", error)
                    continue
                folders.update(filter(None, [chat.head.workspace]))
                if self._wants(chat.head.id):
                    self._add(chat)

        by_slug = defaultdict(list)
        for folder in sorted(folders):
            by_slug[transcripts.slug(folder)].append(folder)
        for found in transcripts.find(projects):
            if self._wants(found.id):
                try:
                    self._add(transcripts.chat(found, by_slug[transcripts.slug(found.project.name)]))
                except DatabaseUnreadableError as error:
                    log.warning("Skipping a transcript. %s", error)


def _placed(chat: StoredChat, worktrees: Worktrees) -> StoredChat:
    """Never in a memo, since a worktree can come and go with no change to its chat."""
    head = worktrees.place(chat.head)
    return chat if head is chat.head else replace(chat, head=head)


def _reported(known: EditorChat) -> StoredChat | None:
    """Its chat, after a warning of whatever is wrong with it."""
    if known.is_damaged and known.chat:
        log.warning("The record of chat %s is damaged.", known.chat.head.id)
    elif known.version > roots.NEWEST_VERSION:
        roots.warn_if_newer(roots.Root(version=known.version))
    return known.chat


def _stamp(root: bytes | None) -> str:
    return "" if root is None else f"{crc32(root):x}"


def _holds_bubbles(damaged: roots.Root) -> bool:
    """Only layout B keeps anything worth saving in the root itself."""
    return len(damaged.conversation) > 40
