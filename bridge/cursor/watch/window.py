"""The end of one chat, cached so that a poll decodes only what changed, and its late or unreadable rows."""

import time
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from zlib import crc32

from bridge.base.head import ChatHead
from bridge.base.model import ChatView, Entry, Excerpt
from bridge.base.usage import read_editor_usage
from bridge.cursor.bubbles import decode_bubble
from bridge.cursor.decoding import decode, string, to_epoch_seconds
from bridge.cursor.excerpts import shorten
from bridge.cursor.heads import HeadVersion, build_head_version
from bridge.cursor.roots import (
    BUBBLE_PREFIX,
    ROOT_DECODER,
    BubbleOrder,
    OrderSlot,
    count_queued_prompts,
    read_draft,
    read_order,
    read_run_status,
    read_todos,
)
from bridge.cursor.watch.rows import (
    Checksum,
    HugeRowCache,
    LiveDatabase,
    LiveRow,
    limit_todos,
    load_row,
    read_bubble,
    row_checksum,
)

TAIL_BUBBLES = 4  # the bubbles that a fingerprint covers
RECENT_SECONDS = 60  # Cursor saves changed bubbles up to 40 s late
_IDLE_AFTER_SECONDS = 3
_FIRST_VERSION_WITH_APPROVALS = 17
_BUBBLES_PER_QUERY = 64

_UNLISTED_BUSY_SECONDS = 2.0

GRACE_SECONDS = 45  # a root can follow its bubbles by 30 s
_LAPSE_SECONDS = 600
_MIN_SIGNS = 3
_ANY_CHAT = ""
_FORMAT_ADVICE = "Cursor may have changed how it stores chats, so some are not being mirrored. Update cursor-bridge."


class RoundRobin:
    """Spreads checks over several passes: hands out every name once after each `restart`, a few at a time."""

    def __init__(self) -> None:
        self._remaining: list[str] = []
        self._is_round_pending = False

    @property
    def is_done(self) -> bool:
        """Whether every name has been handed out since the last `restart`."""
        return not self._remaining and not self._is_round_pending

    def restart(self) -> None:
        """Ask for one more full round, to begin when the current one ends."""
        self._is_round_pending = True

    def take(self, count: int, names: Callable[[], Iterable[str]]) -> list[str]:
        """Return the next `count` names, starting from the last. `names` is called only when a round begins."""
        if not self._remaining and self._is_round_pending:
            self._remaining, self._is_round_pending = list(names()), False
        taken = self._remaining[-count:]
        del self._remaining[-count:]
        return taken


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
        usage=read_editor_usage(root.context_usage_percent),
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

    @property
    def is_running(self) -> bool:
        """Whether the root says that a turn is running."""
        return self.record.outline.status == "running"

    def is_working(self, now: float) -> bool:
        """Return whether the chat is running and has only just changed, so that more writes are about to come."""
        return self.is_running and now - self.changed_at < _IDLE_AFTER_SECONDS

    def is_active(self, now: float) -> bool:
        """Return whether the chat is running or has only just changed."""
        return self.is_running or now - self.changed_at < _IDLE_AFTER_SECONDS

    @property
    def fingerprint(self) -> str:
        """The fingerprint of the chat as last read."""
        tail = (self._rows[bubble_id].checksum for bubble_id in self.record.tail)
        return make_fingerprint(self.record.checksum, tail)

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

    def has_moved_at_end(self, database: LiveDatabase) -> bool:
        """Return whether the root, the last two bubbles or a running call has changed, reading no other row."""
        if self._stale or self.record.order.is_partial:
            return True
        if row_checksum(database.root(self._chat_id)) != self.record.checksum:
            return True
        bubble_ids = list({*self.record.tail[-2:], *list(self._unsettled)[-TAIL_BUBBLES:]})
        found = database.bubbles(self._chat_id, bubble_ids, self.record.order)
        return any(row_checksum(found.get(name)) != self._rows[name].checksum for name in bubble_ids)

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


def has_bubble_beyond(global_db: Path, view: ChatView, since: float) -> bool:
    """Return whether the chat has a bubble that `view` lacks. One from before `since` is the orphan of a rewind.

    Cursor writes a new bubble within a second, but may take half a minute to list it and to save the ones before it.
    """
    chat_id = view.head.id
    prefix = f"{BUBBLE_PREFIX}{chat_id}:"
    with LiveDatabase(global_db, _UNLISTED_BUSY_SECONDS, HugeRowCache(time.time)) as database, database.snapshot():
        record = read_record(database, chat_id, database.root(chat_id) or b"")
        if record is None:
            return True
        seen = {slot.id for slot in record.order.slots[: view.end]}
        rows = database.bubbles(chat_id, [name for name in database.names(prefix) if name not in seen])
        times = (decode_bubble(load_row(row), name, "assistant", 0).created_at for name, row in rows.items())
        return any((created_at or 0) >= since for created_at in times)


# Noticing a storage format that we do not know, as opposed to one broken row or a late write


@dataclass(slots=True)
class _Suspicion:
    reason: str
    due: float
    seen_at: float


@dataclass(slots=True)
class _Strays:
    """Bubbles written since a chat's order list last moved."""

    tail: tuple[str, ...]
    since: float
    ids: set[str] = field(default_factory=set)


def _has_lost_its_prose(view: ChatView) -> bool:
    """Return whether two turns have no prose at all, and end in a blank. A single such turn does happen."""
    answers = [entry.bubble for entry in view.entries if entry.bubble and entry.role == "assistant"]
    is_silent = not any(bubble.text for bubble in answers) and sum(bubble.is_blank for bubble in answers) >= 2
    return len(view.prompts) >= 2 and is_silent and answers[-1].is_blank


def _has_unmarked_prompts(view: ChatView) -> bool:
    """Return whether the order list fails to mark the chat's prompts as prompts."""
    marked = {prompt_id for _, prompt_id in view.prompts}
    if not marked:
        return len(view.entries) >= 2 and not view.head.is_subagent and not view.is_partial
    return any(entry.role == "user" and entry.id not in marked for entry in view.entries)


class FormatMonitor:
    """Collects signs that Cursor has changed its storage format, and reports those that last."""

    def __init__(self) -> None:
        self._suspicions: dict[str, _Suspicion] = {}
        self._strays: dict[str, _Strays] = {}
        self._bad_roots: list[str] = []  # a chat for each changed root that did not decode
        self._list_only_turns = 0  # turns that only a list has shown, since a root last changed

    def describe_problem(self, now: float) -> str | None:
        """Return a message for the user if a suspicion has outlasted its grace period, and otherwise None."""
        reason = next((suspicion.reason for suspicion in self._suspicions.values() if suspicion.due <= now), None)
        return reason and f"{reason}. {_FORMAT_ADVICE}"

    def forget(self, chat_id: str) -> None:
        """Drop every suspicion about a chat."""
        self._suspicions.pop(chat_id, None)
        self._strays.pop(chat_id, None)
        self._bad_roots = [other for other in self._bad_roots if other != chat_id]

    def see_bad_root(self, chat_id: str, now: float) -> None:
        """Record that a changed root could not be decoded."""
        self._bad_roots = [*self._bad_roots[1 - _MIN_SIGNS :], chat_id]
        if len(self._bad_roots) == _MIN_SIGNS:
            self._suspect(chat_id, "Chat records keep changing but cannot be decoded", now, due=now)

    def see_changed_root(self) -> None:
        """Record that a root has changed, which shows that turns still reach the roots."""
        self._list_only_turns = 0
        self._suspicions.pop(_ANY_CHAT, None)

    def see_turn_in_list_alone(self, now: float) -> None:
        """Record a turn that a chat list shows and the chat's root does not."""
        self._list_only_turns += 1
        if self._list_only_turns >= _MIN_SIGNS:
            self._suspect(_ANY_CHAT, "The chat list shows new turns, but no chat's record does", now)

    def see_strays(self, chat_id: str, record: RootRecord | None, bubble_ids: Collection[str], now: float) -> None:
        """Record new bubbles that their chat's order list does not name."""
        tail = record.tail if record else ()
        if record and record.is_cloud:
            return
        strays = self._strays.get(chat_id)
        if strays is None or strays.tail != tail:
            strays = self._strays[chat_id] = _Strays(tail, now)
        if len(strays.ids) < 2 * _MIN_SIGNS:
            strays.ids.update(bubble_ids)
        # A prompt that is stopped at once leaves one stray, and a rewind can leave a few.
        if len(strays.ids) >= (2 * _MIN_SIGNS if tail else 2):
            due = strays.since + GRACE_SECONDS
            self._suspect(chat_id, "New messages are missing from their chat's order list", now, due)

    def see_view(self, record: RootRecord, view: ChatView, now: float) -> None:
        """Raise or clear the suspicion about a chat that has changed, by how much of it could be read."""
        chat_id = view.head.id
        last = [entry.bubble for entry in view.entries[-2 * _MIN_SIGNS :] if entry.role == "assistant"]
        # While a turn runs, a model that hides its reasoning leaves blank bubbles.
        is_over = view.status == "completed"
        is_blank = [b is None or (is_over and not (b.text or b.thinking or b.tools or b.error)) for b in last]
        strays = self._strays.get(chat_id)
        if record.order.has_unknown_shape:
            self._suspect(chat_id, "A chat's order list has an unknown shape", now, due=now)
        elif sum(bool(bubble and bubble.is_corrupted) for bubble in last) >= _MIN_SIGNS:
            self._suspect(chat_id, "New messages cannot be decoded", now, due=now)
        elif record.is_cloud:
            self.forget(chat_id)
        elif len(last) >= _MIN_SIGNS and all(is_blank):
            self._suspect(chat_id, "New messages stay missing or blank", now)
        elif is_over and _has_lost_its_prose(view):
            self._suspect(chat_id, "Turns end with no words from the agent", now)
        elif _has_unmarked_prompts(view):
            self._suspect(chat_id, "A chat's order list does not say which messages are prompts", now)
        elif not record.tail and (view.status == "running" or record.order.is_partial):
            self._suspect(chat_id, "A chat is active but its order list stays empty", now)
        elif strays is None or strays.tail != record.tail:
            self.forget(chat_id)
            if view.entries:  # reading works, so trouble that ended long ago was that chat's own
                self._suspicions = {key: d for key, d in self._suspicions.items() if now - d.seen_at < _LAPSE_SECONDS}
        elif len(strays.ids) < 2:
            self._suspicions.pop(chat_id, None)

    def _suspect(self, chat_id: str, reason: str, now: float, due: float | None = None) -> None:
        """Record a suspicion, to report from `due` on or after the grace period. A chat's earlier due time stays."""
        if due is None:
            due = now + GRACE_SECONDS
        before = self._suspicions.get(chat_id)
        self._suspicions[chat_id] = _Suspicion(reason, min(due, before.due) if before else due, now)
