"""The scripted Cursor itself: its databases, its lists of chats and its windows."""

import copy
import itertools
import shutil
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from bridge.demo.cursor import rows
from bridge.demo.cursor.chat import ScriptedChat
from bridge.demo.cursor.disk import HEADER_TABLE, KEY_VALUE_TABLES, StateFile, Table, Writes, stringify
from bridge.demo.cursor.rows import SECRET, Layout, Row

WORKSPACE_LIST = "composer.composerData"
GLOBAL_LIST = "composer.composerHeaders"


@dataclass(frozen=True, slots=True)
class SavedProfile:
    """A copy of the global database and of each chat's state, for `ScriptedCursor.restore`."""

    path: Path
    chats: Mapping[str, tuple[Row, Row, list[Row], bool, bool]]


class ScriptedCursor:
    """A stand-in for Cursor's editor, which writes chats to real SQLite files in one of its layouts."""

    def __init__(
        self,
        user_dir: Path,
        layout: Layout = "F",
        writes: Writes = "upsert",
        clock: Callable[[], float] = time.time,
        chunk_size: int = 256,
    ) -> None:
        self.user_dir = user_dir
        self.layout = layout
        self.clock = clock
        self.chats: dict[str, ScriptedChat] = {}
        # Told a hook's event for each call that needs approval. `Hooks.attach` sets it.
        self.on_call: Callable[[str, ScriptedChat, Row], None] = lambda event, chat, call: None
        self._writes = writes
        self._chunk_size = chunk_size
        self._has_table = layout in ("E", "F")
        self._workspaces: dict[str | None, StateFile] = {}
        self._written: dict[str, object] = {}  # chunks and list entries, which Cursor writes only when they change
        self._unsaved: dict[str, ScriptedChat] | None = None
        self._unlisted: dict[str, ScriptedChat] | None = None
        schema = KEY_VALUE_TABLES + (HEADER_TABLE if self._has_table else "")
        self.db = StateFile(user_dir / "globalStorage" / "state.vscdb", writes, schema)
        with self.db.transaction():
            self.put("cursorAuth/accessToken", SECRET, "ItemTable")
            if self._has_table:
                self.put(f"{GLOBAL_LIST}.migratedToTable", "1")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Quit cleanly. The next write starts Cursor again."""
        for database in (self.db, *self._workspaces.values()):
            database.close()

    def now_ms(self) -> int:
        """Return the editor's time in milliseconds."""
        return round(self.clock() * 1000)

    @contextmanager
    def back_at(self, moment: float, step: float = 1.0) -> Iterator[None]:
        """Date the block's writes from `moment` on, each look at the clock taking `step` seconds."""
        present, self.clock = self.clock, itertools.count(moment, step).__next__
        try:
            yield
        finally:
            self.clock = present

    # Chats

    def new_chat(
        self,
        workspace: str | None = "/home/dev/shop",
        name: str | None = None,
        id: str | None = None,
        *,
        draft: bool = False,
        parent: ScriptedChat | None = None,
        created_at: float | None = None,
        model: str = "default",
        listed: bool = True,
    ) -> ScriptedChat:
        """Create an empty chat. `workspace` is a path, a URI, or None for a window with no folder."""
        created = self.now_ms() if created_at is None else round(created_at * 1000)
        root = rows.root(self.layout, id or str(uuid.uuid4()), created, model) | {"isDraft": draft}
        if name is not None:
            root["name"] = name
        if parent is not None:
            root["subagentInfo"] = {"parentComposerId": parent.id}
            parent.root["subagentComposerIds"].append(root["composerId"])
            parent.save()
        return self._adopt(root, workspace, listed)

    def load(self, sample: Mapping[str, Any]) -> ScriptedChat:
        """Write a captured `{head, data, bubbles, content_blobs}` chat, whole and with its own times."""
        with self.batch():
            chat = self._adopt_sample(sample)
            for row, header in _in_order(sample):
                chat.append(row, header)
        return chat

    def replay(self, sample: Mapping[str, Any]) -> Iterator[ScriptedChat]:
        """Play a captured chat as a run that happens now.

        Yields after each bubble, and finishes the turn when exhausted.
        """
        chat = self._adopt_sample(sample)
        for row, header in _in_order(sample):
            if row["type"] == rows.USER:
                chat.start_run()
            chat.append(row | {"createdAt": rows.bubble("", row["type"], self.now_ms())["createdAt"]}, header)
            yield chat
        chat.finish()

    def _adopt_sample(self, sample: Mapping[str, Any]) -> ScriptedChat:
        for digest, text in sample["content_blobs"].items():
            self.put(f"composer.content.{digest}", text)
        head, root = copy.deepcopy((sample["head"], sample["data"]))
        workspace = head.pop("workspaceIdentifier")["uri"]["fsPath"]
        with self.batch():
            chat = self._adopt(root, workspace, listed=True)
            chat.head = head
            chat.prompts = [row["text"] for row in sample["bubbles"] if row["type"] == rows.USER]
        return chat

    def _adopt(self, root: Row, workspace: str | None, listed: bool) -> ScriptedChat:
        self.workspace_db(workspace)
        if self._has_table:
            root["workspaceIdentifier"] = rows.workspace_identifier(workspace)
        chat = self.chats[root["composerId"]] = ScriptedChat(self, root, workspace)
        chat.is_listed = listed
        chat.save()
        return chat

    # Writing

    def put(self, key: str, value: object, table: Table = "cursorDiskKV") -> None:
        """Write a raw row of the global database: text and bytes as they are, None as a tombstone, the rest as JSON."""
        self.db.put(key, value, table)

    def workspace_db(self, workspace: str | None) -> StateFile:
        """Return a workspace's database, creating it on first use."""
        if workspace not in self._workspaces:
            folder = self.user_dir / "workspaceStorage" / rows.workspace_id(workspace)
            folder.mkdir(parents=True, exist_ok=True)
            if workspace:
                kind = "workspace" if workspace.endswith(".code-workspace") else "folder"
                (folder / "workspace.json").write_text(stringify({kind: rows.uri(workspace)["external"]}), "utf-8")
            database = self._workspaces[workspace] = StateFile(folder / "state.vscdb", self._writes)
            if database.get(WORKSPACE_LIST, "ItemTable") is None:
                listing: Row = {"allComposers": []} if self.layout == "C" else {"hasMigratedComposerData": True}
                selection: Row = {"selectedComposerIds": [], "lastFocusedComposerIds": []}
                database.put(WORKSPACE_LIST, selection | listing, "ItemTable")
        return self._workspaces[workspace]

    def focus(self, chat: ScriptedChat) -> None:
        """Make a chat the selected one in its window."""
        database = self.workspace_db(chat.workspace)
        value = database.get(WORKSPACE_LIST, "ItemTable")
        for field in ("selectedComposerIds", "lastFocusedComposerIds"):
            value[field] = [chat.id, *(other for other in value[field] if other != chat.id)]
        database.put(WORKSPACE_LIST, value, "ItemTable")

    @contextmanager
    def batch(self) -> Iterator[None]:
        """Make one commit for all that happens inside, with each root written once. Much faster for big profiles.

        Until then no reader sees any of it, as when Cursor saves late.
        """
        with self.db.transaction():
            if self._unsaved is not None:
                yield
                return
            unsaved = self._unsaved = {}
            try:
                yield
            finally:
                self._unsaved = None
                for chat in unsaved.values():
                    self.save(chat)

    @contextmanager
    def lagging_list(self) -> Iterator[None]:
        """Chats are written as usual, but the chat list hears of nothing until the block ends."""
        unlisted = self._unlisted = {}
        try:
            yield
        finally:
            self._unlisted = None
            for chat in unlisted.values():
                self._save_list_entry(chat)

    def save(self, chat: ScriptedChat) -> None:
        """Write a chat's root and list entry, or defer that to the end of the batch."""
        with self.db.transaction():
            if self._unsaved is not None:
                self._unsaved[chat.id] = chat
                return
            self.put(f"composerData:{chat.id}", None if chat.is_deleted else chat.root | self._save_order(chat))
            if self._unlisted is None:
                self._save_list_entry(chat)
            else:
                self._unlisted[chat.id] = chat

    def _save_order(self, chat: ScriptedChat) -> Row:
        """Write the chunks, if this layout has them, and return what the root says about the order."""
        if self.layout != "F":
            return {"fullConversationHeadersOnly": chat.order}
        size = self._chunk_size
        chunks = [chat.order[start : start + size] for start in range(0, len(chat.order), size)]
        for number, chunk in enumerate(chunks):
            key, text = f"composerConvHeaders:{chat.id}:{number:06d}", stringify(chunk)
            if self._has_changed(key, hash(text)):
                self.put(key, text)
        log = {"count": len(chat.order), "chunkSize": size, "chunkCount": len(chunks), "generation": "g1"}
        return {"fullConversationHeadersOnly": [], "headerLog": log}

    def _save_list_entry(self, chat: ScriptedChat) -> None:
        head = {"type": "head", **chat.head, **{key: chat.root[key] for key in rows.LISTED_FIELDS if key in chat.root}}
        if self.layout != "C":
            head["workspaceIdentifier"] = rows.workspace_identifier(chat.workspace)
        if not self._has_changed(f"list:{chat.id}", (chat.is_listed, stringify(head))):
            return
        if self._has_table and chat.is_listed:
            self.db.write("composerHeaders", rows.header_columns(head))
        elif self._has_table:
            self.db.execute("DELETE FROM composerHeaders WHERE composerId = ?", [chat.id])
        else:
            in_workspace = self.layout == "C"
            database = self.workspace_db(chat.workspace) if in_workspace else self.db
            key = WORKSPACE_LIST if in_workspace else GLOBAL_LIST
            value = database.get(key, "ItemTable") or {}
            others = [entry for entry in value.get("allComposers", []) if entry["composerId"] != chat.id]
            database.put(key, value | {"allComposers": [head, *others] if chat.is_listed else others}, "ItemTable")

    def _has_changed(self, key: str, value: object) -> bool:
        previous, self._written[key] = self._written.get(key), value
        return previous != value

    # Faults

    def locked(self) -> AbstractContextManager[bool]:
        """Hold an exclusive lock. Yields whether readers are shut out, which one that is already connected prevents."""
        return self.db.locked()

    def vacuum(self) -> None:
        """Rebuild the file and renumber its rows, as a VACUUM may."""
        with self.db.transaction():
            self.db.execute("CREATE TEMP TABLE kept AS SELECT key, value FROM cursorDiskKV ORDER BY key")
            self.db.execute("DELETE FROM cursorDiskKV")
            self.db.execute("INSERT INTO cursorDiskKV SELECT key, value FROM kept")
            self.db.execute("DROP TABLE kept")
        self.db.execute("VACUUM")

    def snapshot(self) -> SavedProfile:
        """Copy the global database, as Cursor does for its own backup."""
        path = self.db.path.with_name(f"state.vscdb.backup-{uuid.uuid4().hex[:8]}")
        self.db.copy_to(path)
        states = {c.id: (c.root, c.head, c.order, c.is_listed, c.is_deleted) for c in self.chats.values()}
        return SavedProfile(path, copy.deepcopy(states))

    def restore(self, snapshot: SavedProfile) -> None:
        """Put the older copy in the database's place, as a new file. The chats carry on from how they were then."""
        promoted = Path(shutil.copy(snapshot.path, self.db.path.with_name("state.vscdb.promoted")))
        self.delete_database()
        promoted.replace(self.db.path)
        self.db.open()
        for chat_id, state in copy.deepcopy(snapshot.chats).items():
            chat = self.chats[chat_id]
            chat.root, chat.head, chat.order, chat.is_listed, chat.is_deleted = state

    def delete_database(self) -> None:
        """Delete the global database. The next write starts an empty one."""
        self.db.delete()
        self._written.clear()


def _in_order(sample: Mapping[str, Any]) -> list[tuple[Row, Row]]:
    by_id = {row["bubbleId"]: row for row in sample["bubbles"]}
    return [(by_id[header["bubbleId"]], header) for header in sample["data"]["fullConversationHeadersOnly"]]
