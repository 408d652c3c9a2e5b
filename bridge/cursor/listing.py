"""Finds every chat of a profile, once each. No list of Cursor's is complete, so this takes their union."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from zlib import crc32

from bridge.cursor import heads, roots
from bridge.cursor.database import Database, read_once
from bridge.cursor.decoding import decode, salvage
from bridge.cursor.heads import Sighting
from bridge.cursor.layouts import aichat, global_list, header_table, workspace_inline, workspace_list
from bridge.cursor.locate import DATABASE, Profile, children
from bridge.cursor.stored import StoredChat
from bridge.errors import DatabaseNotFoundError, DatabaseUnreadableError

log = logging.getLogger(__name__)


class Listing:
    """One search of the disk, for the chats whose id begins with `prefix`."""

    def __init__(self, profile: Profile, database: Database | None, prefix: str = "") -> None:
        self._profile, self._database, self._prefix = profile, database, prefix
        self._folder_of = cache(partial(workspace_list.folder_of, profile.workspace_storage))
        self._lists: dict[str, list[Sighting]] = defaultdict(list)
        self._shown_in: dict[str, str] = {}
        self._deleted: set[str] = set()
        self._chats: dict[str, StoredChat] = {}
        self._read_global_lists()

    def quick(self) -> StoredChat | None:
        """The chat with exactly that id, if the global database has all there is to know about it."""
        chat = self._editor_chat(self._prefix) if self._prefix in self._lists else None
        return chat if chat and chat.head.workspace and not chat.is_empty else None

    def all(self, known_folder: str | None = None) -> list[StoredChat]:
        old_chats = list(self._read_workspaces())
        rooted = self._database.names(roots.PREFIX) if self._database else []
        for chat_id in dict.fromkeys([*rooted, *self._lists]):
            if chat_id.startswith(self._prefix) and (chat := self._editor_chat(chat_id)):
                self._chats[chat_id] = chat
        for chat in old_chats:
            if self._wants(chat.head.id):
                self._add(chat)
        if any(map(children, self._profile.agent_dirs)):
            self._read_agent_dirs(known_folder)
        return list(self._chats.values())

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

    def _see(self, seen: Sighting | None) -> None:
        if seen:
            self._lists[seen.head.id].append(seen)

    def _read_global_lists(self) -> None:
        if self._database is None:
            return
        if query := header_table.query(self._database):
            for row in self._database.rows(query, (-1, -1)):
                self._see(header_table.listed(row))
        for entry in heads.entries(global_list.value(self._database)):
            self._see(heads.listed(entry))

    def _read_workspaces(self) -> Iterator[StoredChat]:
        storage = self._profile.workspace_storage
        for workspace_id in children(storage):
            path = storage / workspace_id / DATABASE
            try:
                entries, shown, old = read_once(path, _workspace_contents)
            except DatabaseNotFoundError:
                continue
            except DatabaseUnreadableError as error:
                log.warning("Skipping a workspace. %s", error)
                continue
            for entry in entries:
                self._see(heads.listed(entry, workspace_id))
            for chat_id in shown:
                self._shown_in.setdefault(chat_id, workspace_id)
            yield from workspace_inline.chats(entries, path)
            if old:
                yield from aichat.chats(old, path, self._folder_of(workspace_id))

    def _editor_chat(self, chat_id: str) -> StoredChat | None:
        raw = self._database.value(roots.PREFIX + chat_id) if self._database else None
        if raw == b"":
            self._deleted.add(chat_id)
            return None
        root = decode(raw, roots.ROOT) if raw else None
        if root:
            roots.warn_if_newer(root)
            is_empty = not roots.has_bubbles(root)
        else:
            if raw:
                log.warning("The record of chat %s is damaged.", chat_id)
                root = salvage(raw, roots.ROOT)
            has_rows = self._database and self._database.names(f"{roots.BUBBLE_PREFIX}{chat_id}:", 1)
            is_empty = not (has_rows or (root and _holds_bubbles(root)))
        lists = self._lists.get(chat_id, [])
        own = heads.sighting(root or heads.HeadFields(), chat_id) if root or not lists else None
        merged = heads.merge(lists, own)
        head, workspace_id = heads.titled(merged.head), merged.workspace_id or self._shown_in.get(chat_id)
        if head.workspace is None:
            candidates = filter(None, (workspace_id, self._shown_in.get(chat_id)))
            head = replace(head, workspace=next(filter(None, map(self._folder_of, candidates)), None))
        is_running = root is not None and roots.status(root) == "running"
        stamp = f"{crc32(raw or b''):x}"
        return StoredChat(head, "editor", self._profile.global_db, stamp, is_empty, is_running, workspace_id)

    def _known_folders(self, also: str | None) -> set[str]:
        folders = [also, *map(self._folder_of, children(self._profile.workspace_storage))]
        folders += (seen.head.workspace for sightings in self._lists.values() for seen in sightings)
        folders += (chat.head.workspace for chat in self._chats.values())
        return set(filter(None, folders))

    def _read_agent_dirs(self, known_folder: str | None) -> None:
        # Imported here because start-up is most of what `list` costs.
        from hashlib import md5

        from bridge.cursor.layouts import agent_store, transcripts

        projects = transcripts.projects(self._profile.agent_dirs)
        folders = self._known_folders(known_folder) | {project.workspace for project in projects if project.workspace}
        by_md5 = {md5(folder.encode(errors="replace"), usedforsecurity=False).hexdigest(): folder for folder in folders}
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


def _workspace_contents(database: Database) -> tuple[list[bytes], list[str], bytes]:
    return workspace_list.entries(database), workspace_list.shown_chats(database), aichat.value(database)


def _holds_bubbles(damaged: roots.Root) -> bool:
    """Only layout B keeps anything worth saving in the root itself."""
    return len(damaged.conversation) > 40
