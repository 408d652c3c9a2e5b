"""The end of one chat, remembered so that a pass re-reads little and decodes only what changed."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from zlib import crc32

from bridge.cursor import roots
from bridge.cursor.decoding import decode, seconds, string
from bridge.cursor.excerpts import shorten
from bridge.cursor.heads import Sighting, sighting
from bridge.cursor.order import Order, Slot
from bridge.cursor.watch.limits import limit_todos, read_bubble
from bridge.cursor.watch.rota import Rota
from bridge.cursor.watch.rows import Checksum, LiveDatabase, Row, checksum, load
from bridge.live import ChatView, Entry
from bridge.model import ChatHead, Excerpt

TAIL = 4  # the bubbles that a fingerprint covers
RECENT_SECONDS = 60  # Cursor saves changed bubbles up to 40 s late
_RESTS_AFTER_SECONDS = 3
_FIRST_VERSION_WITH_APPROVALS = 17
_BATCH = 64


def fingerprint(root: Checksum, tail: Iterable[Checksum]) -> str:
    """Stored by the daemon. Changing the recipe costs one needless view of each chat, and nothing else."""
    return f"{root[0]:x}-{root[1]:08x}-{crc32(repr(list(tail)).encode()):08x}"


@dataclass(frozen=True, slots=True)
class Record:
    """What a root says, with its order list."""

    checksum: Checksum
    sighting: Sighting
    order: Order
    outline: ChatView  # with no head, fingerprint or entries yet
    is_cloud: bool

    @property
    def tail(self) -> tuple[str, ...]:
        return tuple(slot.id for slot in self.order.slots[-TAIL:])


def read_record(database: LiveDatabase, chat_id: str, raw: Row, previous: Record | None = None) -> Record | None:
    """None for a damaged root, since half of an order list would look like a rewind."""
    root = decode(load(raw), roots.ROOT)
    if root is None:
        return None
    order = roots.read_order(database, chat_id, root, previous.order if previous else None)
    prompts = tuple([(position, slot.id) for position, slot in enumerate(order.slots) if slot.type in (1, "user")])
    seen = sighting(root, chat_id)
    is_recent_format = isinstance(root.version, int) and root.version >= _FIRST_VERSION_WITH_APPROVALS
    outline = ChatView(
        seen.head,
        "",
        start=prompts[-2][0] if len(prompts) > 1 else 0,
        prompts=prompts,
        status=roots.status(root),
        run_started_at=seconds(root.unfinished_run_at),
        queued_prompts=roots.queued_prompts(root),
        todos=limit_todos(roots.todos(root)),
        draft=shorten(roots.draft(root)),
        records_approvals=is_recent_format or bool(root.header_log),
        is_partial=order.is_partial,
        mode=string(root.unified_mode),
    )
    is_cloud = bool(root.created_from_background_agent) or root.status == "generating"
    return Record(checksum(raw), seen, order, outline, is_cloud)


@dataclass(slots=True)
class _Seen:
    checksum: Checksum
    entry: Entry | None  # None once the cache is dropped
    weight: int


class Window:
    """Call `move` and `check` inside the snapshot in which the record was read."""

    def __init__(self, chat_id: str, record: Record, now: float, start: int | None = None) -> None:
        self._chat_id, self._asked_start = chat_id, start
        self.record = record
        self.changed_at = now
        self.has_news = False  # the caller clears it
        self.is_behind = False  # the caller sets it at each commit, which may have changed any row
        self.weight = 0  # roughly the bytes that the decoded bubbles take
        self._slots: dict[str, Slot] = {}
        self._rows: dict[str, _Seen] = {}
        self._recent: dict[str, float] = {}  # when each last changed, oldest first
        self._unsettled: set[str] = set()
        self._stale: set[str] = set()
        self._rota = Rota()
        self._place()

    @property
    def start(self) -> int:
        if self._asked_start is None:
            return self.record.outline.start
        return min(max(self._asked_start, 0), len(self.record.order.slots))

    @property
    def is_swept(self) -> bool:
        return self._rota.is_done and not self._stale and not self.is_behind

    def is_at_work(self, now: float) -> bool:
        return self.record.outline.status == "running" or now - self.changed_at < _RESTS_AFTER_SECONDS

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.record.checksum, (self._rows[bubble_id].checksum for bubble_id in self.record.tail))

    def lists(self, bubble_id: str) -> bool:
        return bubble_id in self._slots or any(slot.id == bubble_id for slot in self.record.order.slots)

    def move(self, record: Record, now: float) -> None:
        before, self.record, self.changed_at = self.record, record, now
        self.has_news = True
        count = len(before.order.slots)
        has_only_grown = record.order.slots[count - 1 : count] == before.order.slots[-1:]
        self._place()
        if not has_only_grown or record.outline.status != before.outline.status or record.order.inline:
            self.distrust()  # a rewind, or the save that ends a turn

    def distrust(self) -> None:
        self._stale.update(self._slots)

    def _place(self) -> None:
        slots = self.record.order.slots
        self._slots = {slot.id: slot for slot in slots[max(0, min(self.start, len(slots) - TAIL)) :]}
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
            self._rota.restart()
            while self._recent and now - next(iter(self._recent.values())) > RECENT_SECONDS:
                del self._recent[next(iter(self._recent))]
            wanted.update(self.record.tail, list(self._recent)[-TAIL - share :], list(self._unsettled)[-TAIL:])
        swept = {*self._rota.take(share, self._slots.keys)} & self._slots.keys() - wanted
        self._stale |= wanted | swept
        self._read(database, wanted, now)
        if self._read(database, swept, now):
            # Cursor's timer saves many bubbles at once, so one late change predicts others.
            self._stale |= self._slots.keys() - wanted - swept
            self._read(database, set(self._stale), now)

    def _read(self, database: LiveDatabase, bubble_ids: set[str], now: float, is_for_view: bool = False) -> bool:
        has_changed = False
        ids = list(bubble_ids) if len(bubble_ids) < 2 else [each for each in self._slots if each in bubble_ids]
        for at in range(0, len(ids), _BATCH):
            batch = ids[at : at + _BATCH]
            found = database.bubbles(self._chat_id, batch, self.record.order)
            for bubble_id in batch:
                has_changed |= self._store(bubble_id, found.get(bubble_id), now, is_for_view)
            self._stale.difference_update(batch)
        return has_changed

    def _store(self, bubble_id: str, raw: Row | None, now: float, is_for_view: bool) -> bool:
        current, before = checksum(raw), self._rows.get(bubble_id)
        has_changed = before is None or before.checksum != current
        if before and not has_changed and (before.entry or not is_for_view):
            return False
        role = self._slots[bubble_id].role
        bubble = read_bubble(load(raw), bubble_id, role) if raw else None
        weight = 400
        if bubble:
            weight += len(bubble.text) + len(bubble.thinking)
            weight += len(bubble.text.whole) if isinstance(bubble.text, Excerpt) else 0
            weight += sum(1500 + len(tool.result or "") + len(tool.subject) for tool in bubble.tools)
        self._rows[bubble_id] = _Seen(current, Entry(bubble_id, bubble.role if bubble else role, bubble), weight)
        self.weight += weight - (before.weight if before else 0)
        if bubble is None or any(tool.status == "running" or (tool.ask and tool.ask.is_open) for tool in bubble.tools):
            self._unsettled.add(bubble_id)
        else:
            self._unsettled.discard(bubble_id)
        if has_changed:
            self._recent.pop(bubble_id, None)
            self._recent[bubble_id] = self.changed_at = now
            self.has_news = True
        return has_changed

    def drop_cache(self) -> None:
        """Keep the checksums, so that changes are still noticed."""
        for row in self._rows.values():
            row.entry, row.weight = None, 0
        self.weight = 0

    def view(self, database: LiveDatabase, head: ChatHead, now: float) -> ChatView:
        self._read(database, self._stale | {name for name, row in self._rows.items() if row.entry is None}, now, True)
        rows = self._rows
        entries = tuple([entry for slot in self.record.order.slots[self.start :] if (entry := rows[slot.id].entry)])
        return replace(self.record.outline, head=head, fingerprint=self.fingerprint, entries=entries, start=self.start)
