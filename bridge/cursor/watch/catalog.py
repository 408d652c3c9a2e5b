"""Every chat's head, kept up to date from the global lists, the workspaces' lists and the roots."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from bridge.cursor import heads
from bridge.cursor.database import Database
from bridge.cursor.heads import Sighting
from bridge.cursor.layouts import global_list, header_table
from bridge.cursor.watch.limits import limit_head
from bridge.model import ChatHead

# A list is named by its rank, newest layout first, and its workspace.
Source = tuple[int, str]
TABLE: Source = (0, "")
GLOBAL: Source = (1, "")
WORKSPACE_RANK = 2
_TABLE_PAGE = 1000


@dataclass(slots=True)
class _Chat:
    lists: dict[Source, Sighting] = field(default_factory=dict)
    root: Sighting | None = None
    # Renaming and archiving move no timestamp, so the source that we last saw change is the freshest.
    edits: dict[str, Any] = field(default_factory=dict)


def _edits(before: Sighting | None, after: Sighting, *names: str) -> dict[str, Any]:
    if before is None:
        return {}
    now = {name: getattr(after.head, name) for name in names}
    return {name: value for name, value in now.items() if value is not None and value != getattr(before.head, name)}


class Catalog:
    """A chat that leaves a list keeps its last entry: absence says nothing."""

    def __init__(self, folder_of: Callable[[str], str | None]) -> None:
        self._folder_of = folder_of
        self._chats: dict[str, _Chat] = {}
        self._shown_in: dict[str, str] = {}
        self._seen: dict[Source, set[int]] = {}
        self._global_value = 0
        self._table_query: str | None = None
        self._table_pages: dict[int, tuple[int, ...]] = {}
        self._table_rows: dict[object, int] = {}
        self._table_at = 0
        self._owes_table_lap = False
        self.touched: set[str] = set()  # chats whose head may have changed; the caller empties it

    def __contains__(self, chat_id: object) -> bool:
        return chat_id in self._chats

    def is_listed(self, chat_id: str, source: Source | None = None) -> bool:
        lists = self._chats[chat_id].lists if chat_id in self._chats else {}
        return source in lists if source else bool(lists)

    def listing_workspaces(self, chat_id: str) -> list[str]:
        """The workspaces whose own list is where this chat's changes will show."""
        lists = self._chats[chat_id].lists if chat_id in self._chats else {}
        return [] if TABLE in lists or GLOBAL in lists else [workspace_id for _, workspace_id in lists]

    def head(self, chat_id: str, fresh_root: Sighting | None = None) -> ChatHead:
        chat = self._chats.get(chat_id) or _Chat(root=Sighting(ChatHead(chat_id)))
        edits = chat.edits | (_edits(chat.root, fresh_root, "name", "is_draft") if fresh_root else {})
        merged = heads.merge([seen for _, seen in sorted(chat.lists.items())], fresh_root or chat.root)
        if merged.head.workspace is None:
            candidates = filter(None, (merged.workspace_id, self._shown_in.get(chat_id)))
            edits["workspace"] = next(filter(None, map(self._folder_of, candidates)), None)
        return limit_head(replace(merged.head, **edits) if edits else merged.head)

    def see_root(self, seen: Sighting) -> None:
        chat = self._chats.setdefault(seen.head.id, _Chat())
        if seen != chat.root:
            chat.edits |= _edits(chat.root, seen, "name", "is_draft")
            chat.root = seen
            self.touched.add(seen.head.id)

    def see_list(self, source: Source, entries: list[bytes]) -> None:
        before = self._seen.get(source, set())
        self._see(source, (heads.listed(entry, source[1] or None) for entry in entries if hash(entry) not in before))
        self._seen[source] = set(map(hash, entries))

    def see_shown(self, workspace_id: str, chat_ids: Iterable[str]) -> None:
        for chat_id in chat_ids:
            if chat_id not in self._shown_in:
                self._shown_in[chat_id] = workspace_id
                if chat_id in self._chats:
                    self.touched.add(chat_id)

    def _see(self, source: Source, sightings: Iterable[Sighting | None]) -> None:
        for seen in filter(None, sightings):
            chat = self._chats.setdefault(seen.head.id, _Chat())
            if chat.lists.get(source) == seen:
                continue
            if source not in chat.lists:
                chat.edits.pop("is_archived", None)  # the chat has moved to another list
            chat.edits |= _edits(chat.lists.get(source), seen, "name", "is_draft", "is_archived")
            chat.lists[source] = seen
            self.touched.add(seen.head.id)

    def forget_edits(self) -> None:
        """Another file has taken the global database's place."""
        for chat in self._chats.values():
            chat.edits.clear()

    def read_global(self, database: Database, has_committed: bool, is_full: bool) -> None:
        if is_full:
            self._table_query, self._table_at = header_table.query(database), 0
        if has_committed:
            self._owes_table_lap = True
            value = global_list.value(database)
            if (checksum := hash(value)) != self._global_value:
                self.see_list(GLOBAL, heads.entries(value))
                self._global_value = checksum
        while self._table_query and (self._table_at or self._owes_table_lap):
            self._read_table_page(database, self._table_query)
            if not is_full:
                break

    def _read_table_page(self, database: Database, query: str) -> None:
        """Rows change in place, so the table is compared whole, a page each pass."""
        after = self._table_at
        with database.snapshot():
            digest = count, last, _ = header_table.page_digest(database, query, after, _TABLE_PAGE)
            rows = database.rows(query, (after, _TABLE_PAGE)) if digest != self._table_pages.get(after) else []
        if rows:
            changed = [row for row in rows if self._table_rows.get(row[1]) != hash(row[1:])]
            self._see(TABLE, map(header_table.listed, changed))
            self._table_rows.update((row[1], hash(row[1:])) for row in changed)
            if len(self._table_pages) > 2 * len(self._table_rows) // _TABLE_PAGE + 2:
                self._table_pages.clear()  # replaced rows have moved the pages' edges
            self._table_pages[after] = digest
        if not after:
            self._owes_table_lap = False
        self._table_at = last if count == _TABLE_PAGE else 0
