"""Every chat's head, kept up to date from the global lists, the workspaces' lists and the roots."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from bridge.base.model import ChatHead
from bridge.cursor.database import CursorDatabase
from bridge.cursor.heads import HeadVersion, decode_list_entry, merge_heads, split_chat_list
from bridge.cursor.layouts.global_list import read_global_list
from bridge.cursor.layouts.header_table import build_header_query, decode_header_row, digest_header_page
from bridge.cursor.watch.limits import limit_head

# A list is named by its rank, newest layout first, and its workspace.
ListSource = tuple[int, str]
TABLE_SOURCE: ListSource = (0, "")
GLOBAL_SOURCE: ListSource = (1, "")
WORKSPACE_RANK = 2
_TABLE_PAGE = 1000


@dataclass(slots=True)
class _CatalogEntry:
    lists: dict[ListSource, HeadVersion] = field(default_factory=dict)
    root: HeadVersion | None = None
    # Renaming and archiving move no timestamp, so the source that we last saw change is the freshest.
    edits: dict[str, Any] = field(default_factory=dict)


def _changed_fields(before: HeadVersion | None, after: HeadVersion, *names: str) -> dict[str, Any]:
    """Return those of the named fields that differ in `after`, with their new values."""
    if before is None:
        return {}
    now = {name: getattr(after.head, name) for name in names}
    return {name: value for name, value in now.items() if value is not None and value != getattr(before.head, name)}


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

    def see_list(self, source: ListSource, entries: list[bytes]) -> None:
        """Record a list's entries, decoding only those that have changed."""
        before = self._seen.get(source, set())
        self._record_versions(
            source, (decode_list_entry(entry, source[1] or None) for entry in entries if hash(entry) not in before)
        )
        self._seen[source] = set(map(hash, entries))

    def see_shown(self, workspace_id: str, chat_ids: Iterable[str]) -> None:
        """Record that a workspace has had these chats on screen."""
        for chat_id in chat_ids:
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
                self.see_list(GLOBAL_SOURCE, split_chat_list(value))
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
