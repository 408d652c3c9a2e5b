"""Finds every chat of a profile once, as the union of Cursor's lists, and keeps a memo for the next listing."""

import logging
import os
from collections import defaultdict
from dataclasses import replace
from functools import cache, cached_property, partial
from pathlib import Path
from zlib import crc32

import msgspec

from bridge.base import paths
from bridge.base.workspace import Worktrees
from bridge.cursor.database import CursorDatabase, read_once
from bridge.cursor.decoding import decode, salvage
from bridge.cursor.heads import (
    HeadFields,
    HeadVersion,
    StoredChat,
    build_head_version,
    decode_list_entry,
    merge_heads,
    split_chat_list,
    with_clean_title,
)
from bridge.cursor.layouts.lists import (
    HeaderTable,
    list_aichat_chats,
    list_inline_chats,
    read_aichat_value,
    read_global_list,
    read_shown_chats,
    read_workspace_folder,
    read_workspace_list,
)
from bridge.cursor.locate import DATABASE, Profile, children
from bridge.cursor.memo import (
    EVERY_ROOT,
    CachedEditorChat,
    CachedWorkspace,
    Memo,
    choose_roots_to_compare,
    stable_stamp,
)
from bridge.cursor.roots import (
    BUBBLE_PREFIX,
    NEWEST_VERSION,
    ROOT_DECODER,
    ROOT_PREFIX,
    ChatRoot,
    has_bubbles,
    read_run_status,
    warn_of_newer_format,
)
from bridge.errors import DatabaseNotFoundError, DatabaseUnreadableError

log = logging.getLogger(__name__)


class ChatListing:
    """One search of the disk, for the chats whose id begins with `prefix`."""

    def __init__(self, profile: Profile, database: CursorDatabase | None, prefix: str = "") -> None:
        self._profile, self._database, self._prefix = profile, database, prefix
        self._folder_of = cache(partial(read_workspace_folder, profile.workspace_storage))
        self._table = HeaderTable(database)
        self._shown_in: dict[str, str] = {}
        self._listed_in_workspaces: dict[str, list[HeadVersion]] = defaultdict(list)
        self._deleted: set[str] = set()
        self._headless_sessions: set[str] = set()
        self._chats: dict[str, StoredChat] = {}
        self.memo = Memo()  # for the next listing, once `all` has run

    def quick(self) -> StoredChat | None:
        """Return the chat whose id is exactly the prefix, if the global database has all there is to know about it."""
        if not self._table.read(self._prefix) and self._prefix not in self._global_list:
            return None
        chat = _warn_and_unwrap(self._build_editor_chat(self._prefix, self._read_root(self._prefix)))
        if not chat or not chat.head.workspace or chat.is_empty:
            return None
        chat = _with_worktree(chat, Worktrees())
        return None if chat.head.worktree and chat.head.worktree.is_guess else chat

    def all(
        self, known_folder: str | None = None, old: Memo | None = None, root_budget: int = EVERY_ROOT
    ) -> list[StoredChat]:
        """Return every matching chat.

        `old` is an earlier listing's memo. Up to `root_budget` roots that show no sign of change are compared with it.
        """
        old = old or Memo()
        new = Memo(stable_stamp(self._profile.global_db), root_budget)
        for workspace_id in children(self._profile.workspace_storage):
            new.workspaces[workspace_id] = self._read_workspace(workspace_id, old.workspaces.get(workspace_id))
        is_same = new.stamp and new.stamp == old.stamp and new.workspaces == old.workspaces
        is_current = is_same and old.root_budget >= root_budget and not old.turns_left
        self.memo = old if is_current else self._read_editor_chats(old, new)

        for chat_id, known in self.memo.chats.items():
            if chat := _warn_and_unwrap(known):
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
        return [_with_worktree(chat, worktrees) for chat in self._chats.values()]

    def _wants(self, chat_id: str) -> bool:
        """Return whether to add that chat from a further source.

        The first source that has a chat's messages wins, and no other revives a deleted one.
        """
        if chat_id in self._deleted or chat_id in self._headless_sessions:
            return False
        known = self._chats.get(chat_id)
        return chat_id.startswith(self._prefix) and (not known or known.is_empty)

    def _add(self, chat: StoredChat) -> None:
        """Add a chat, merging its head with that of an empty version found earlier."""
        known, chat = self._chats.get(chat.head.id), chat.with_head(with_clean_title(chat.head))
        if known and chat.is_empty:
            return
        if known:
            merged = merge_heads([HeadVersion(known.head)], HeadVersion(chat.head)).head
            head = replace(merged, workspace=known.head.workspace or merged.workspace, is_draft=False)
            chat = msgspec.structs.replace(chat, head=head, workspace_id=known.workspace_id)
        self._chats[chat.head.id] = chat

    @cached_property
    def _global_list(self) -> dict[str, list[HeadVersion]]:
        found = defaultdict(list)
        for entry in split_chat_list(read_global_list(self._database) if self._database else None):
            if seen := decode_list_entry(entry):
                found[seen.head.id].append(seen)
        return found

    def _read_workspace(self, workspace_id: str, old: CachedWorkspace | None) -> CachedWorkspace:
        """Read one workspace's database, or return `old` if its files are unchanged."""
        folder = os.path.join(self._profile.workspace_storage, workspace_id)
        stamp = stable_stamp(os.path.join(folder, DATABASE), os.path.join(folder, "workspace.json"))
        if stamp and old and old.stamp == stamp:
            return old

        def contents(database: CursorDatabase) -> tuple[list[bytes], list[str], bytes]:
            return read_workspace_list(database), read_shown_chats(database), read_aichat_value(database)

        path = Path(folder, DATABASE)
        try:
            entries, shown, aichat_value = read_once(path, contents)
        except DatabaseNotFoundError:
            return CachedWorkspace(stamp, folder=self._folder_of(workspace_id))
        except DatabaseUnreadableError as error:
            log.warning("Skipping a workspace. %s", error)
            return CachedWorkspace(None)
        chats = list(list_inline_chats(entries, path))
        if aichat_value:
            chats += list_aichat_chats(aichat_value, path, self._folder_of(workspace_id))
        listed = [seen for entry in entries if (seen := decode_list_entry(entry, workspace_id))]
        return CachedWorkspace(stamp, listed, shown, chats, self._folder_of(workspace_id))

    def _read_editor_chats(self, old: Memo, new: Memo) -> Memo:
        """Fill `new` with the editor's chats, reusing from `old` those that have not changed."""
        for workspace_id, workspace in new.workspaces.items():
            for seen in workspace.listed:
                self._listed_in_workspaces[seen.head.id].append(seen)
            for chat_id in workspace.shown:
                self._shown_in.setdefault(chat_id, workspace_id)
        table, global_list, in_workspaces = self._table.checksums, self._global_list, self._listed_in_workspaces
        listed = dict.fromkeys([*table, *global_list, *in_workspaces])
        compared = choose_roots_to_compare(self._database, old, new, listed) if self._database else set()
        row_ids = self._database.row_ids(ROOT_PREFIX) if self._database else {}
        folders = crc32(msgspec.msgpack.encode([workspace.folder for workspace in new.workspaces.values()]))
        for chat_id in row_ids | listed:
            if not chat_id.startswith(self._prefix):
                continue
            entries = table.get(chat_id), global_list.get(chat_id), in_workspaces.get(chat_id)
            inputs = entries, self._shown_in.get(chat_id), row_ids.get(chat_id)
            inputs_hash = crc32(msgspec.msgpack.encode(inputs), folders)
            known = old.chats.get(chat_id)
            if known and known.inputs_hash != inputs_hash:
                known = None
            if known is None or chat_id in compared:
                raw = self._read_root(chat_id)
                if known is None or known.is_damaged or not known.chat or known.chat.stamp != _hash_root(raw):
                    known = self._build_editor_chat(chat_id, raw)
                    known.inputs_hash = inputs_hash
            new.chats[chat_id] = known
        return new

    def _read_root(self, chat_id: str) -> bytes | None:
        return self._database.value(ROOT_PREFIX + chat_id) if self._database else None

    def _build_editor_chat(self, chat_id: str, raw: bytes | None) -> CachedEditorChat:
        """Build a chat from its root's row and its entries in every list."""
        if raw == b"":
            return CachedEditorChat(None)
        root = decode(raw, ROOT_DECODER) if raw else None
        is_damaged = bool(raw and not root)
        if root:
            is_empty = not has_bubbles(root)
        else:
            root = salvage(raw, ROOT_DECODER) if raw else None
            has_rows = self._database and self._database.names(f"{BUBBLE_PREFIX}{chat_id}:", 1)
            is_empty = not (has_rows or (root and _holds_bubbles(root)))
        in_table = self._table.read(chat_id)
        lists = [
            *filter(None, [in_table]),
            *self._global_list.get(chat_id, ()),
            *self._listed_in_workspaces.get(chat_id, ()),
        ]
        own = build_head_version(root or HeadFields(), chat_id) if root or not lists else None
        merged = merge_heads(lists, own)
        head, workspace_id = with_clean_title(merged.head), merged.workspace_id or self._shown_in.get(chat_id)
        if head.workspace is None:
            candidates = filter(None, (workspace_id, self._shown_in.get(chat_id)))
            head = replace(head, workspace=next(filter(None, map(self._folder_of, candidates)), None))
        is_running = root is not None and read_run_status(root) == "running"
        chat = StoredChat(head, "editor", self._profile.global_db, _hash_root(raw), is_empty, is_running, workspace_id)
        version = root.version if root and isinstance(root.version, int) and 0 < root.version < 2**63 else 0
        return CachedEditorChat(chat, is_damaged=is_damaged, version=version)

    def _known_folders(self, also: str | None) -> set[str]:
        folders = [also, *map(self._folder_of, self.memo.workspaces)]
        folders += (chat.head.workspace for chat in self._chats.values())
        return set(filter(None, folders))

    def _read_headless_chats(self) -> None:
        from bridge.cursor.layouts import headless

        try:
            for chat, session_ids in headless.read_chats(self._profile):
                self._headless_sessions.update(session_ids)  # Cursor's own records of it are not chats of their own
                if self._wants(chat.head.id):
                    self._add(chat)
        except (DatabaseNotFoundError, DatabaseUnreadableError) as error:
            log.warning("Skipping the headless chats. %s", error)

    def _read_agent_dirs(self, known_folder: str | None) -> None:
        """Add the chats in the CLI's stores and in transcripts."""
        # Imported here because start-up is most of what `list` costs.
        from bridge.cursor.layouts.agent_store import find_stores, index_by_md5, read_store_chat
        from bridge.cursor.layouts.transcripts import (
            find_transcripts,
            list_transcript_projects,
            read_transcript_chat,
            slug,
        )

        projects = list_transcript_projects(self._profile.agent_dirs)
        folders = self._known_folders(known_folder) | {project.workspace for project in projects if project.workspace}
        by_md5 = index_by_md5(folders)
        stores = defaultdict(list)
        for agent_dir in self._profile.agent_dirs:
            for path in find_stores(agent_dir):
                try:
                    # Even a store that is not wanted names a project, which a transcript may need.
                    chat = read_store_chat(path, by_md5)
                except (DatabaseNotFoundError, DatabaseUnreadableError) as error:
                    log.warning("Skipping a chat of Cursor's CLI. %s", error)
                    continue
                folders.update(filter(None, [chat.head.workspace]))
                stores[chat.head.id].append(chat)
        for same_id in stores.values():
            self._add_stores(same_id)

        by_slug = defaultdict(list)
        for folder in sorted(folders):
            by_slug[slug(folder)].append(folder)
        for found in find_transcripts(projects):
            if self._wants(found.id):
                try:
                    self._add(read_transcript_chat(found, by_slug[slug(found.project.name)]))
                except DatabaseUnreadableError as error:
                    log.warning("Skipping a transcript. %s", error)

    def _add_stores(self, same_id: list[StoredChat]) -> None:
        """Add the chats in the stores that have one id. Resuming one from another place begins a new chat under it."""
        from bridge.cursor.layouts.agent_store import drop_copied_stores

        if same_id[0].head.id in self._headless_sessions:
            namesakes = [chat for chat in same_id if chat.path.parent.parent.name != "acp-sessions"]
        else:
            first, *namesakes = drop_copied_stores(same_id)
            if not self._wants(first.head.id):
                return
            self._add(first)
        for chat in map(StoredChat.as_namesake, namesakes):
            if self._wants(chat.head.id) and not chat.is_empty:
                self._add(chat)


def _with_worktree(chat: StoredChat, worktrees: Worktrees) -> StoredChat:
    """Return the chat with its worktree.

    That is never in a memo, since a worktree can come and go with no change to its chat.
    """
    if chat.head.worktree or worktrees.find(chat.head.workspace):
        return chat.with_head(worktrees.place(chat.head))
    return chat


def _warn_and_unwrap(known: CachedEditorChat) -> StoredChat | None:
    """Return the entry's chat, after logging a warning of whatever is wrong with it."""
    if known.is_damaged and known.chat:
        log.warning("The record of chat %s is damaged.", known.chat.head.id)
    elif known.version > NEWEST_VERSION:
        warn_of_newer_format(known.version)
    return known.chat


def _hash_root(root: bytes | None) -> str:
    return "" if root is None else f"{crc32(root):x}"


def _holds_bubbles(damaged: ChatRoot) -> bool:
    """Return whether a damaged root holds bubbles worth salvaging, as only layout B's can."""
    return len(damaged.conversation) > 40
