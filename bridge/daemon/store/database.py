"""Opens `bridge.db` and runs its transactions, and writes through the two tables held in memory: facts and bindings.

Statements run on the event loop, since one takes far less time than a trip to a thread. Only a commit, which waits for
the disk, runs in a thread. SQLite never waits for another program's lock, which would hold up the loop: we do.
"""

import asyncio
import sqlite3
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import msgspec

from bridge.base.paths import private_dir
from bridge.base.versioning import Migration, migrate
from bridge.daemon.mirror.binding import Binding
from bridge.daemon.replies.notes import find_title_key
from bridge.daemon.store.migrations import APPLICATION_ID, STORE_MIGRATIONS
from bridge.errors import BridgeError, SetupError

BUSY_SECONDS = 5  # for which a statement waits for another program's lock, before it fails
BUSY_RETRY_SECONDS = 0.02

# The names of facts.
FIRST_START = "first_start"
STORE_ID = "store_id"  # keeps a new store's nonces apart from a lost one's
AWAY = "away"
PASTE_PAUSED = "paste_paused"
HAS_ADOPTED = "has_adopted"
LATE_ENDINGS = "late_endings"
ASKED_TO_STOP = "asked_to_stop:"  # before a chat's id; its value is the prompt of that turn
LAST_PRESS = "last_press:"  # before a chat's id: the key of the request that a button last settled, and when
SUBAGENT_NOTICE = "subagent_notice:"  # before a subagent's id: the key of its notice, while that stands
HANDOVERS = "handovers"
ALLOWED_AFTER = "allowed_after"
ORIGINS = "origins"
PROMPT_TAKEN_BACK = "prompt_taken_back:"  # before a chat's id
REPLIES_TAKEN_BACK = "replies_taken_back:"  # before a chat's id; its value lists prompts' ids and hashes
TITLE_TAKEN_BACK = "title_taken_back:"  # before a title's key; its value is the title to show instead
HAD_OTHER_MACHINE = "had_rival:"  # before the id of a channel in which another machine's overview was seen
HAS_UNQUOTED_NOTES = "has_unquoted_notes"
LEARNT = "learnt"  # of each version of Cursor, as `daemon/agents/editor/learnt.py` writes it


async def _run_when_unlocked(execute: Callable[[str, Any], sqlite3.Cursor], sql: str, values: object) -> list[Any]:
    """Run a statement and return its rows, trying again while another program has the store locked."""
    deadline = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            return execute(sql, values).fetchall()
        except sqlite3.OperationalError as error:
            if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() >= deadline:
                raise
        await asyncio.sleep(BUSY_RETRY_SECONDS)


class Transaction:
    """Reads and writes that commit together, and the callbacks to run once they have."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self.has_written = False
        self.on_commit: list[Callable[[], None]] = []  # memory follows the disk, and never runs ahead of it

    async def read(self, sql: str, *values: object) -> list[Any]:
        """Return a query's rows, as this transaction has left them."""
        return await _run_when_unlocked(self._connection.execute, sql, values)

    async def write(self, sql: str, *values: object) -> None:
        """Run one statement that changes the store."""
        self.has_written = True
        await _run_when_unlocked(self._connection.execute, sql, values)

    async def write_many(self, sql: str, rows: Sequence[Sequence[object]]) -> None:
        """Run a statement once for each row of values."""
        if rows:
            self.has_written = True
            await _run_when_unlocked(self._connection.executemany, sql, rows)

    def run_callbacks(self) -> None:
        """Run what waited for the commit."""
        for action in self.on_commit:
            action()


class StoreDatabase:
    """The connection to `bridge.db`, which one transaction or read uses at a time."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._disk_thread = ThreadPoolExecutor(1, thread_name_prefix="store")
        self._lock = asyncio.Lock()

    @classmethod
    async def open(cls, path: Path, owner_id: int = 0, steps: Sequence[Migration] = STORE_MIGRATIONS) -> Self:
        """Open, create or migrate the store. `owner_id` becomes the author of old replies that have none."""
        private_dir(path.parent)
        if not path.exists():
            path.touch(mode=0o600)  # SQLite gives the -wal and -shm files the same mode
        try:
            await asyncio.to_thread(_check_and_migrate, path, owner_id, steps)
        except sqlite3.OperationalError as error:
            raise BridgeError(f"Cannot open {path} ({error}): check that its disk has room.") from None
        except (sqlite3.DatabaseError, msgspec.DecodeError) as error:
            raise damaged_store_error(path, error) from None
        # With IMMEDIATE, a write that meets a lock has not begun, and so can be tried again.
        connection = sqlite3.connect(path, timeout=0, isolation_level="IMMEDIATE", check_same_thread=False)
        try:
            # A "sending" that a power cut forgot would be sent twice.
            await _run_when_unlocked(connection.execute, "PRAGMA synchronous = FULL", ())
        except BaseException:
            connection.close()
            raise
        return cls(connection)

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Transaction]:
        """Open a transaction, which commits when the block ends and rolls back if it raises."""
        async with self._lock:
            transaction = Transaction(self._connection)
            try:
                yield transaction
            except BaseException:
                self._connection.rollback()
                raise
            if transaction.has_written:
                await self._commit(transaction)
            else:
                transaction.run_callbacks()

    async def _commit(self, transaction: Transaction) -> None:
        """Commit and run the callbacks, even if the caller is cancelled meanwhile. Roll back if the commit fails."""
        commit = asyncio.get_running_loop().run_in_executor(self._disk_thread, self._connection.commit)
        cancellation = None
        while not commit.done():
            try:
                await asyncio.wait([commit])
            except asyncio.CancelledError as error:
                cancellation = error
        if failure := commit.exception():
            self._connection.rollback()
            raise cancellation or failure
        transaction.run_callbacks()
        if cancellation:
            raise cancellation

    async def read(self, sql: str, *values: object) -> list[Any]:
        """Return a query's rows, once any open transaction has ended."""
        async with self._lock:
            return await _run_when_unlocked(self._connection.execute, sql, values)

    async def close(self) -> None:
        """Close the connection, once any open transaction has ended."""
        async with self._lock:
            await asyncio.get_running_loop().run_in_executor(self._disk_thread, self._connection.close)
        self._disk_thread.shutdown()


def _check_and_migrate(path: Path, owner_id: int, steps: Sequence[Migration]) -> None:
    """Refuse a file that is newer, foreign or damaged, and bring any other to today's format."""
    with closing(sqlite3.connect(path)) as connection:

        def read_value(sql: str) -> Any:
            return connection.execute(sql).fetchall()[0][0]

        version = read_value("PRAGMA user_version")
        if version > len(steps):
            raise SetupError(
                f"{path} was written by a newer cursor-bridge (format {version}; this one knows {len(steps)}) "
                "and was left untouched: upgrade cursor-bridge."
            )
        if read_value("SELECT count(*) FROM sqlite_master") and read_value("PRAGMA application_id") != APPLICATION_ID:
            raise damaged_store_error(path, "it belongs to another program")
        if (verdict := read_value("PRAGMA quick_check(1)")) != "ok":
            raise damaged_store_error(path, " ".join(verdict.split()))
        connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")
        migrate(connection, steps, owner_id=owner_id)


def damaged_store_error(path: Path, cause: object) -> SetupError:
    """Return the error that says that the store is damaged, and how to go on."""
    return SetupError(
        f"The bridge's own database {path} is damaged ({cause}) and was left untouched: move it and its -wal file "
        "aside and start again, and your threads will be picked up with no old reply sent twice."
    )


class Facts:
    """The table of named text values. Reads come from memory."""

    def __init__(self, database: StoreDatabase) -> None:
        self._database = database
        self._values: dict[str, str] = {}

    async def load(self) -> None:
        """Read every stored fact into memory."""
        self._values = dict(await self._database.read("SELECT name, value FROM facts"))

    def get(self, name: str) -> str:
        """Return a fact's committed value, or the empty string if it is unset."""
        return self._values.get(name, "")

    def find_all(self, prefix: str) -> dict[str, str]:
        """Return the facts whose names begin with `prefix`, by the rest of their names."""
        return {name.removeprefix(prefix): value for name, value in self._values.items() if name.startswith(prefix)}

    async def read(self, transaction: Transaction, name: str) -> str:
        """Return a fact as this transaction has left it, which `get` does only after the commit."""
        rows = await transaction.read("SELECT value FROM facts WHERE name = ?", name)
        return str(rows[0][0]) if rows else ""

    async def set(self, name: str, value: str) -> None:
        """Store a fact, in a transaction of its own."""
        await self.change(name, lambda _: value)

    async def change(self, name: str, change: Callable[[str], str]) -> None:
        """Replace a fact with what `change` makes of its latest value."""
        async with self._database.transaction() as transaction:
            await self.save(transaction, name, change(self.get(name)))

    async def save(self, transaction: Transaction, name: str, value: str) -> None:
        """Write a fact as part of a transaction, if it has changed."""
        if value != self.get(name):
            await transaction.write("REPLACE INTO facts VALUES (?, ?)", name, value)
            transaction.on_commit.append(lambda: self._values.update({name: value}))


class Bindings:
    """The table of chats' threads, by chat id. Reads come from memory."""

    def __init__(self, database: StoreDatabase, facts: Facts, changed: Callable[[str], None]) -> None:
        self._database, self._facts, self._changed = database, facts, changed
        self._by_chat: dict[str, Binding] = {}
        self._by_thread: dict[int, str] = {}

    async def load(self) -> None:
        """Read every stored binding into memory."""
        for (record,) in await self._database.read("SELECT record FROM bindings"):
            self._remember(msgspec.json.decode(record, type=Binding))

    def __getitem__(self, chat_id: str) -> Binding:
        return self._by_chat[chat_id]

    def get(self, chat_id: str) -> Binding | None:
        """Return the chat's binding, even if its thread was deleted, or None if it has none."""
        return self._by_chat.get(chat_id)

    def get_bound(self, chat_id: str) -> Binding | None:
        """Return the chat's binding, or None if it has none or its thread was deleted."""
        binding = self.get(chat_id)
        return binding if binding and not binding.is_unbound else None

    def of_thread(self, thread_id: int | None) -> Binding | None:
        """Return the binding of a thread, or None if the thread is no chat's."""
        return self._by_chat[self._by_thread[thread_id]] if thread_id in self._by_thread else None

    def all(self) -> list[Binding]:
        """Return every binding, including those whose threads were deleted."""
        return list(self._by_chat.values())

    async def add(self, binding: Binding) -> Binding:
        """Store a binding unless its chat already has a live one, and return the one that it then has."""
        async with self._database.transaction() as transaction:
            if self.get_bound(binding.chat_id) is None:
                await self.save(transaction, binding)
        return self[binding.chat_id]

    async def change(self, chat_id: str, change: Callable[[Binding], Binding]) -> Binding:
        """Apply `change` to the latest binding and return the result, so that no task undoes another's change."""
        async with self._database.transaction() as transaction:
            await self.save(transaction, change(self[chat_id]))
        return self[chat_id]

    async def save(self, transaction: Transaction, binding: Binding) -> None:
        """Write a binding, but not a title that was taken back, which its chat still has as its name."""
        if (title := self.screen_title(binding.chat_id, binding.title)) != binding.title:
            binding = replace(binding, title=title)
        await self.write(transaction, binding)

    def screen_title(self, chat_id: str, title: str) -> str:
        """Return a chat's title, or its replacement if it was made from words that were taken back."""
        return self._facts.get(TITLE_TAKEN_BACK + find_title_key(chat_id, title)) or title

    async def write(self, transaction: Transaction, binding: Binding) -> None:
        """Write a binding as it is, if it has changed. Memory and listeners follow at the commit."""
        if binding != self.get(binding.chat_id):
            record = msgspec.json.encode(binding).decode()
            await transaction.write("REPLACE INTO bindings VALUES (?, ?)", binding.chat_id, record)
            transaction.on_commit += [lambda: self._remember(binding), lambda: self._changed(binding.chat_id)]

    def _remember(self, binding: Binding) -> None:
        before = self.get(binding.chat_id)
        if before and before.thread_id:
            self._by_thread.pop(before.thread_id, None)
        if binding.thread_id:
            self._by_thread[binding.thread_id] = binding.chat_id
        self._by_chat[binding.chat_id] = binding


async def write_when_there_is_room(write: Callable[[], Awaitable[None]], pause: float) -> None:
    """Call `write` until it succeeds, so that a full disk does not leave finished work shown as under way for good."""
    while True:
        try:
            return await write()
        except sqlite3.OperationalError:
            await asyncio.sleep(pause)
