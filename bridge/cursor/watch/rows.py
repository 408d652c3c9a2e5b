"""Rows as the live reader takes them: a huge one is never loaded whole, nor hashed at every look."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zlib import crc32

from bridge.cursor.database import Blob, CursorDatabase, RowCounter
from bridge.cursor.order import BubbleOrder
from bridge.cursor.roots import BUBBLE_PREFIX, ROOT_PREFIX
from bridge.cursor.watch.huge_json import BLOCK_BYTES, drop_bulk, shrink_row

HUGE_BYTES = 1_000_000
ALWAYS_HASHED_BYTES = 4_000_000  # above the biggest root that has been reported
REHASHED_BYTES_PER_SECOND = 5_000_000  # of a bigger row, while its size and its first block stay the same
_MAX_CACHED_CHECKSUMS = 1000
_MAX_SHRUNK_ROWS = 32
_MAX_SHRUNK_BYTES = 250_000  # of each

Checksum = tuple[int, int]


@dataclass(frozen=True, slots=True)
class HugeRow:
    """A row that is too big to load whole."""

    checksum: Checksum
    read: Callable[[], bytes]  # shrunk; only inside the snapshot in which the row was found


LiveRow = bytes | HugeRow


def row_checksum(row: LiveRow | None) -> Checksum:
    """Return a row's size and CRC, or (0, 0) if it is missing or empty."""
    if isinstance(row, HugeRow):
        return row.checksum
    return (len(row), crc32(row)) if row else (0, 0)


def load_row(row: LiveRow) -> bytes:
    """Return a row as JSON that is small enough to decode."""
    return row.read() if isinstance(row, HugeRow) else drop_bulk(row)


@dataclass(slots=True)
class _CachedChecksum:
    signature: Checksum  # the row's size, and the hash of its first block
    checksum: Checksum
    at: float
    is_unverified: bool = False  # it has since been taken on trust


class HugeRowCache:
    """Caches the checksums and shrunk contents of huge rows from one pass to the next."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._hashed: dict[str, _CachedChecksum] = {}
        self._shrunk: dict[tuple[str, Checksum], bytes] = {}

    def recall_checksum(self, key: str, blob: Blob) -> Checksum:
        """Return a row's checksum, from the cache if its size and first block are the same.

        `take_due` sees to a change that those do not show.
        """
        if blob.size <= ALWAYS_HASHED_BYTES:
            return _hash_blob(blob)
        signature = blob.size, crc32(blob.read_start(BLOCK_BYTES))
        known = self._hashed.pop(key, None)
        if known and known.signature == signature:
            known.is_unverified = True
        else:
            known = _CachedChecksum(signature, _hash_blob(blob), self._clock())
        self._hashed[key] = known
        _keep_newest(self._hashed, _MAX_CACHED_CHECKSUMS)
        return known.checksum

    def has_unverified(self) -> bool:
        """Return whether any checksum has been reused without hashing its row again."""
        return any(known.is_unverified for known in self._hashed.values())

    def take_due(self) -> str | None:
        """Forget a checksum that has been trusted for long enough, and return its row's key.

        The next read hashes it.
        """
        now = self._clock()
        unverified = ((known.at, key, known) for key, known in self._hashed.items() if known.is_unverified)
        for at, key, known in sorted(unverified):
            if abs(now - at) * REHASHED_BYTES_PER_SECOND >= known.signature[0]:
                self.forget(key)
                return key
        return None

    def forget(self, key: str) -> None:
        """Drop a row's cached checksum."""
        self._hashed.pop(key, None)

    def forget_all(self) -> None:
        """Drop every cached checksum."""
        self._hashed.clear()

    def read(self, key: str, blob: Blob, current: Checksum) -> bytes:
        """Return a huge row shrunk, from the cache if its checksum is the same."""
        with closing(blob.read_blocks(BLOCK_BYTES)) as blocks:  # an open blob would hold up Cursor's checkpoints
            shrunk = self._shrunk.pop((key, current), None) or shrink_row(blocks, blob.size)
        if len(shrunk) <= _MAX_SHRUNK_BYTES:
            self._shrunk[key, current] = shrunk
            _keep_newest(self._shrunk, _MAX_SHRUNK_ROWS)
        return shrunk


def _hash_blob(blob: Blob) -> Checksum:
    crc = 0
    for block in blob.read_blocks(BLOCK_BYTES):
        crc = crc32(block, crc)
    return blob.size, crc


def _keep_newest(entries: dict[Any, Any], count: int) -> None:
    while len(entries) > count:
        del entries[next(iter(entries))]


class LiveDatabase(CursorDatabase):
    """The global database. With `is_exact`, no row is taken on trust. Read rows inside a snapshot."""

    def __init__(
        self,
        path: Path,
        timeout: float,
        huge: HugeRowCache,
        row_counter: RowCounter | None = None,
        is_exact: bool = False,
    ) -> None:
        super().__init__(path, timeout, row_counter)
        self._huge, self._is_exact = huge, is_exact

    def root(self, chat_id: str) -> LiveRow | None:
        """Return a chat's root row: None if there is none, and empty for a tombstone."""
        return self._find(ROOT_PREFIX, [chat_id]).get(chat_id)

    def bubbles(self, chat_id: str, ids: Sequence[str], order: BubbleOrder | None = None) -> dict[str, LiveRow]:
        """Return those bubbles that are written, in rows of their own or inside the root that `order` came from."""
        found = {name: row for name, row in self._find(f"{BUBBLE_PREFIX}{chat_id}:", ids).items() if row}
        if order and order.inline:
            return {name: order.inline[name] for name in ids if name in order.inline} | found
        return found

    def _find(self, prefix: str, names: Sequence[str]) -> dict[str, LiveRow]:
        found = self.values_or_blobs(prefix, names, HUGE_BYTES).items()
        return {name: self._wrap(prefix + name, row) if isinstance(row, Blob) else row for name, row in found}

    def _wrap(self, key: str, blob: Blob) -> HugeRow:
        current = _hash_blob(blob) if self._is_exact else self._huge.recall_checksum(key, blob)
        return HugeRow(current, lambda: self._huge.read(key, blob, current))
