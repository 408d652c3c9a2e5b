"""The end of one chat, remembered so that a pass re-reads little and decodes only what changed."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from zlib import crc32

from bridge.base.live import ChatView, Entry
from bridge.base.model import ChatHead, Excerpt
from bridge.cursor.decoding import decode, string, to_epoch_seconds
from bridge.cursor.excerpts import shorten
from bridge.cursor.heads import HeadVersion, build_head_version
from bridge.cursor.order import BubbleOrder, OrderSlot
from bridge.cursor.roots import ROOT_DECODER, count_queued_prompts, read_draft, read_order, read_run_status, read_todos
from bridge.cursor.watch.limits import limit_todos, read_bubble
from bridge.cursor.watch.rota import RoundRobin
from bridge.cursor.watch.rows import Checksum, LiveDatabase, LiveRow, load_row, row_checksum

TAIL_BUBBLES = 4  # the bubbles that a fingerprint covers
RECENT_SECONDS = 60  # Cursor saves changed bubbles up to 40 s late
_IDLE_AFTER_SECONDS = 3
_FIRST_VERSION_WITH_APPROVALS = 17
_BUBBLES_PER_QUERY = 64


def make_fingerprint(root: Checksum, tail: Iterable[Checksum]) -> str:
    """Combine the checksums of a root and its last bubbles into the string that the daemon stores.

    Changing the recipe costs one needless view of each chat, and nothing else.
    """
    return f"{root[0]:x}-{root[1]:08x}-{crc32(repr(list(tail)).encode()):08x}"


@dataclass(frozen=True, slots=True)
class RootRecord:
    """A decoded root, with its order list."""

    checksum: Checksum
    head_version: HeadVersion
    order: BubbleOrder
    outline: ChatView  # with no head, fingerprint or entries yet
    is_cloud: bool

    @property
    def tail(self) -> tuple[str, ...]:
        """The ids of the last bubbles, which the fingerprint covers."""
        return tuple(slot.id for slot in self.order.slots[-TAIL_BUBBLES:])


def read_record(
    database: LiveDatabase, chat_id: str, raw: LiveRow, previous: RootRecord | None = None
) -> RootRecord | None:
    """Decode a root and read its order.

    Return None for a damaged one, since half an order list would look like a rewind.
    """
    root = decode(load_row(raw), ROOT_DECODER)
    if root is None:
        return None
    order = read_order(database, chat_id, root, previous.order if previous else None)
    prompts = tuple([(position, slot.id) for position, slot in enumerate(order.slots) if slot.type in (1, "user")])
    seen = build_head_version(root, chat_id)
    is_recent_format = isinstance(root.version, int) and root.version >= _FIRST_VERSION_WITH_APPROVALS
    outline = ChatView(
        seen.head,
        "",
        start=prompts[-2][0] if len(prompts) > 1 else 0,
        prompts=prompts,
        status=read_run_status(root),
        run_started_at=to_epoch_seconds(root.unfinished_run_at),
        queued_prompts=count_queued_prompts(root),
        todos=limit_todos(read_todos(root)),
        draft=shorten(read_draft(root)),
        records_approvals=is_recent_format or bool(root.header_log),
        is_partial=order.is_partial,
        mode=string(root.unified_mode),
    )
    is_cloud = bool(root.created_from_background_agent) or root.status == "generating"
    return RootRecord(row_checksum(raw), seen, order, outline, is_cloud)


@dataclass(slots=True)
class _CachedRow:
    checksum: Checksum
    entry: Entry | None  # None once the cache is dropped
    weight: int


class BubbleWindow:
    """The cached last bubbles of one chat. Call `move` and `check` inside the snapshot in which the record was read."""

    def __init__(self, chat_id: str, record: RootRecord, now: float, start: int | None = None) -> None:
        self._chat_id, self._asked_start = chat_id, start
        self.record = record
        self.changed_at = now
        self.has_changes = False  # the caller clears it
        self.is_behind = False  # the caller sets it at each commit, which may have changed any row
        self.weight = 0  # roughly the bytes that the decoded bubbles take
        self._slots: dict[str, OrderSlot] = {}
        self._rows: dict[str, _CachedRow] = {}
        self._recent: dict[str, float] = {}  # when each last changed, oldest first
        self._unsettled: set[str] = set()
        self._stale: set[str] = set()
        self._sweep = RoundRobin()
        self._fit_to_record()

    @property
    def start(self) -> int:
        """The position of the first bubble in a view."""
        if self._asked_start is None:
            return self.record.outline.start
        return min(max(self._asked_start, 0), len(self.record.order.slots))

    @property
    def is_swept(self) -> bool:
        """Whether every row has been re-read since the last commit."""
        return self._sweep.is_done and not self._stale and not self.is_behind

    def is_active(self, now: float) -> bool:
        """Return whether the chat is running or has only just changed."""
        return self.record.outline.status == "running" or now - self.changed_at < _IDLE_AFTER_SECONDS

    @property
    def fingerprint(self) -> str:
        """The fingerprint of the chat as last read."""
        return make_fingerprint(
            self.record.checksum, (self._rows[bubble_id].checksum for bubble_id in self.record.tail)
        )

    def lists(self, bubble_id: str) -> bool:
        """Return whether the chat's order list has the bubble."""
        return bubble_id in self._slots or any(slot.id == bubble_id for slot in self.record.order.slots)

    def move(self, record: RootRecord, now: float) -> None:
        """Switch to a newer record of the chat, and mark the rows that need reading."""
        before, self.record, self.changed_at = self.record, record, now
        self.has_changes = True
        count = len(before.order.slots)
        has_only_grown = record.order.slots[count - 1 : count] == before.order.slots[-1:]
        self._fit_to_record()
        if not has_only_grown or record.outline.status != before.outline.status or record.order.inline:
            self.mark_stale()  # a rewind, or the save that ends a turn

    def mark_stale(self) -> None:
        """Mark every row to be read again."""
        self._stale.update(self._slots)

    def _fit_to_record(self) -> None:
        """Fit the window to the record's order list, dropping the rows that have left it."""
        slots = self.record.order.slots
        self._slots = {slot.id: slot for slot in slots[max(0, min(self.start, len(slots) - TAIL_BUBBLES)) :]}
        for bubble_id in self._rows.keys() - self._slots.keys():
            self.weight -= self._rows.pop(bubble_id).weight
            self._recent.pop(bubble_id, None)
            self._unsettled.discard(bubble_id)
        self._stale = (self._stale & self._slots.keys()) | (self._slots.keys() - self._rows.keys())

    def check(self, database: LiveDatabase, now: float, share: int, written: Collection[str]) -> None:
        """Re-read what is likeliest to have changed and about `share` rows more, leaving the rest to later passes."""
        wanted = self._stale | (self._slots.keys() & written)
        if self.is_behind:
            self.is_behind = False
            self._sweep.restart()
            while self._recent and now - next(iter(self._recent.values())) > RECENT_SECONDS:
                del self._recent[next(iter(self._recent))]
            wanted.update(
                self.record.tail, list(self._recent)[-TAIL_BUBBLES - share :], list(self._unsettled)[-TAIL_BUBBLES:]
            )
        swept = {*self._sweep.take(share, self._slots.keys)} & self._slots.keys() - wanted
        self._stale |= wanted | swept
        self._read(database, wanted, now)
        if self._read(database, swept, now):
            # Cursor's timer saves many bubbles at once, so one late change predicts others.
            self._stale |= self._slots.keys() - wanted - swept
            self._read(database, set(self._stale), now)

    def _read(self, database: LiveDatabase, bubble_ids: set[str], now: float, is_for_view: bool = False) -> bool:
        """Read those rows into the cache, and return whether any has changed."""
        has_changed = False
        ids = list(bubble_ids) if len(bubble_ids) < 2 else [each for each in self._slots if each in bubble_ids]
        for at in range(0, len(ids), _BUBBLES_PER_QUERY):
            batch = ids[at : at + _BUBBLES_PER_QUERY]
            found = database.bubbles(self._chat_id, batch, self.record.order)
            for bubble_id in batch:
                has_changed |= self._store(bubble_id, found.get(bubble_id), now, is_for_view)
            self._stale.difference_update(batch)
        return has_changed

    def _store(self, bubble_id: str, raw: LiveRow | None, now: float, is_for_view: bool) -> bool:
        """Decode and cache a row unless it is cached already, and return whether it has changed."""
        current, before = row_checksum(raw), self._rows.get(bubble_id)
        has_changed = before is None or before.checksum != current
        if before and not has_changed and (before.entry or not is_for_view):
            return False
        role = self._slots[bubble_id].role
        bubble = read_bubble(load_row(raw), bubble_id, role) if raw else None
        weight = 400
        if bubble:
            weight += len(bubble.text) + len(bubble.thinking)
            weight += len(bubble.text.whole) if isinstance(bubble.text, Excerpt) else 0
            weight += sum(1500 + len(tool.result or "") + len(tool.subject) for tool in bubble.tools)
        self._rows[bubble_id] = _CachedRow(current, Entry(bubble_id, bubble.role if bubble else role, bubble), weight)
        self.weight += weight - (before.weight if before else 0)
        if bubble is None or any(tool.status == "running" or (tool.ask and tool.ask.is_open) for tool in bubble.tools):
            self._unsettled.add(bubble_id)
        else:
            self._unsettled.discard(bubble_id)
        if has_changed:
            self._recent.pop(bubble_id, None)
            self._recent[bubble_id] = self.changed_at = now
            self.has_changes = True
        return has_changed

    def drop_cache(self) -> None:
        """Forget the decoded bubbles but keep their checksums, so that changes are still noticed."""
        for row in self._rows.values():
            row.entry, row.weight = None, 0
        self.weight = 0

    def view(self, database: LiveDatabase, head: ChatHead, now: float) -> ChatView:
        """Return the chat's view, reading whichever rows are stale or no longer cached."""
        self._read(database, self._stale | {name for name, row in self._rows.items() if row.entry is None}, now, True)
        rows = self._rows
        entries = tuple([entry for slot in self.record.order.slots[self.start :] if (entry := rows[slot.id].entry)])
        return replace(self.record.outline, head=head, fingerprint=self.fingerprint, entries=entries, start=self.start)
