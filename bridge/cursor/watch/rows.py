"""Rows as the live reader takes them: a huge one is never loaded whole, nor hashed at every look."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zlib import crc32

from bridge.cursor import roots
from bridge.cursor.database import Blob, Database, Tally
from bridge.cursor.order import Order
from bridge.cursor.watch.huge_json import BLOCK_BYTES, drop_bulk, shrink

HUGE_BYTES = 1_000_000
ALWAYS_HASHED_BYTES = 4_000_000  # above the biggest root that has been reported
REHASHED_BYTES_PER_SECOND = 5_000_000  # of a bigger row, while its size and its first block stay the same
_MOST_REMEMBERED = 1000
_MOST_SHRUNK = 32
_MOST_SHRUNK_BYTES = 250_000  # of each

Checksum = tuple[int, int]


@dataclass(frozen=True, slots=True)
class HugeRow:
    checksum: Checksum
    read: Callable[[], bytes]  # shrunk; only inside the snapshot in which the row was found


Row = bytes | HugeRow


def checksum(row: Row | None) -> Checksum:
    if isinstance(row, HugeRow):
        return row.checksum
    return (len(row), crc32(row)) if row else (0, 0)


def load(row: Row) -> bytes:
    """JSON that is small enough to decode."""
    return row.read() if isinstance(row, HugeRow) else drop_bulk(row)


@dataclass(slots=True)
class _Hashed:
    looks: Checksum  # the row's size, and the hash of its first block
    checksum: Checksum
    at: float
    is_doubted: bool = False  # it has since been taken on trust


class HugeRows:
    """What is remembered of huge rows from one look to the next."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._hashed: dict[str, _Hashed] = {}
        self._shrunk: dict[tuple[str, Checksum], bytes] = {}

    def recall_checksum(self, key: str, blob: Blob) -> Checksum:
        """The last one, if the row looks the same. `take_due` sees to a change that its looks do not show."""
        if blob.size <= ALWAYS_HASHED_BYTES:
            return _hash(blob)
        looks = blob.size, crc32(blob.read_start(BLOCK_BYTES))
        known = self._hashed.pop(key, None)
        if known and known.looks == looks:
            known.is_doubted = True
        else:
            known = _Hashed(looks, _hash(blob), self._clock())
        self._hashed[key] = known
        _keep_newest(self._hashed, _MOST_REMEMBERED)
        return known.checksum

    def has_doubts(self) -> bool:
        return any(known.is_doubted for known in self._hashed.values())

    def take_due(self) -> str | None:
        """The key of a row that has been trusted for long enough. Its next read hashes it."""
        now = self._clock()
        doubted = ((known.at, key, known) for key, known in self._hashed.items() if known.is_doubted)
        for at, key, known in sorted(doubted):
            if abs(now - at) * REHASHED_BYTES_PER_SECOND >= known.looks[0]:
                self.forget(key)
                return key
        return None

    def forget(self, key: str) -> None:
        self._hashed.pop(key, None)

    def forget_all(self) -> None:
        self._hashed.clear()

    def read(self, key: str, blob: Blob, current: Checksum) -> bytes:
        with closing(blob.read_blocks(BLOCK_BYTES)) as blocks:  # an open blob would hold up Cursor's checkpoints
            shrunk = self._shrunk.pop((key, current), None) or shrink(blocks, blob.size)
        if len(shrunk) <= _MOST_SHRUNK_BYTES:
            self._shrunk[key, current] = shrunk
            _keep_newest(self._shrunk, _MOST_SHRUNK)
        return shrunk


def _hash(blob: Blob) -> Checksum:
    crc = 0
    for block in blob.read_blocks(BLOCK_BYTES):
        crc = crc32(block, crc)
    return blob.size, crc


def _keep_newest(entries: dict[Any, Any], count: int) -> None:
    while len(entries) > count:
        del entries[next(iter(entries))]


class LiveDatabase(Database):
    """The global database. With `is_exact`, no row is taken on trust. Read rows inside a snapshot."""

    def __init__(
        self, path: Path, timeout: float, huge: HugeRows, tally: Tally | None = None, is_exact: bool = False
    ) -> None:
        super().__init__(path, timeout, tally)
        self._huge, self._is_exact = huge, is_exact

    def root(self, chat_id: str) -> Row | None:
        """None with no such row, and empty for a tombstone."""
        return self._find(roots.PREFIX, [chat_id]).get(chat_id)

    def bubbles(self, chat_id: str, ids: Sequence[str], order: Order | None = None) -> dict[str, Row]:
        """Those that are written, in rows of their own or inside the root that `order` came from."""
        found = {name: row for name, row in self._find(f"{roots.BUBBLE_PREFIX}{chat_id}:", ids).items() if row}
        if order and order.inline:
            return {name: order.inline[name] for name in ids if name in order.inline} | found
        return found

    def _find(self, prefix: str, names: Sequence[str]) -> dict[str, Row]:
        found = self.values_or_blobs(prefix, names, HUGE_BYTES).items()
        return {name: self._wrap(prefix + name, row) if isinstance(row, Blob) else row for name, row in found}

    def _wrap(self, key: str, blob: Blob) -> HugeRow:
        current = _hash(blob) if self._is_exact else self._huge.recall_checksum(key, blob)
        return HugeRow(current, lambda: self._huge.read(key, blob, current))
