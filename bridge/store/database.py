"""Opens the store, refusing one that is damaged or newer, and runs transactions on it one at a time."""

import asyncio
import sqlite3
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import aiosqlite

from bridge.errors import BridgeError, SetupError
from bridge.paths import private_dir
from bridge.store.migrations import APPLICATION_ID, STEPS


def damaged(path: Path, cause: object) -> SetupError:
    return SetupError(
        f"The bridge's own database {path} is damaged ({cause}) and was left untouched: move it and its -wal file "
        "aside and start again, and your threads will be picked up with no old reply sent twice."
    )


class Transaction:
    def __init__(self, connection: aiosqlite.Connection) -> None:
        self._connection = connection
        self._has_begun = False
        self.on_commit: list[Callable[[], None]] = []  # memory follows the disk, and never runs ahead of it

    async def read(self, sql: str, *values: object) -> list[Any]:
        return list(await self._connection.execute_fetchall(sql, values))

    async def write(self, sql: str, *values: object) -> None:
        self._has_begun = True
        await self._connection.execute_fetchall(sql, values)

    async def write_many(self, sql: str, rows: Sequence[Sequence[object]]) -> None:
        if rows:
            self._has_begun = True
            await self._connection.executemany(sql, rows)

    async def commit(self) -> None:
        if self._has_begun:
            await self._connection.commit()
        for action in self.on_commit:
            action()


class Database:
    def __init__(self, connection: aiosqlite.Connection) -> None:
        self._connection = connection
        self._lock = asyncio.Lock()

    @classmethod
    async def open(cls, path: Path, steps: Sequence[str] = STEPS) -> "Database":
        private_dir(path.parent)
        if not path.exists():
            path.touch(mode=0o600)  # SQLite gives the -wal and -shm files the same mode
        connection = await aiosqlite.connect(path)
        try:
            await _prepare(connection, path, steps)
        except BaseException as error:
            await connection.close()
            if isinstance(error, sqlite3.OperationalError):
                raise BridgeError(f"Cannot open {path} ({error}): check that its disk has room.") from None
            if isinstance(error, sqlite3.DatabaseError):
                raise damaged(path, error) from None
            raise
        return cls(connection)

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Transaction]:
        async with self._lock:
            transaction = Transaction(self._connection)
            try:
                yield transaction
            except BaseException:
                await self._connection.rollback()
                raise
            # The commit goes through even if its caller is cancelled, so memory must hear of it too.
            commit = asyncio.ensure_future(self._commit(transaction))
            try:
                await asyncio.shield(commit)
            except asyncio.CancelledError:
                await asyncio.gather(commit, return_exceptions=True)
                raise

    async def _commit(self, transaction: Transaction) -> None:
        try:
            await transaction.commit()
        except sqlite3.Error:
            await self._connection.rollback()
            raise

    async def read(self, sql: str, *values: object) -> list[Any]:
        async with self._lock:
            return list(await self._connection.execute_fetchall(sql, values))

    async def close(self) -> None:
        await self._connection.close()


async def _prepare(connection: aiosqlite.Connection, path: Path, steps: Sequence[str]) -> None:
    async def ask(sql: str) -> Any:
        return next(iter(await connection.execute_fetchall(sql)))[0]

    version = await ask("PRAGMA user_version")
    if version > len(steps):
        raise SetupError(
            f"{path} was written by a newer cursor-bridge (format {version}; this one knows {len(steps)}) "
            "and was left untouched: upgrade cursor-bridge."
        )
    if await ask("SELECT count(*) FROM sqlite_master") and await ask("PRAGMA application_id") != APPLICATION_ID:
        raise damaged(path, "it belongs to another program")
    if (verdict := await ask("PRAGMA quick_check(1)")) != "ok":
        raise damaged(path, " ".join(verdict.split()))
    await ask("PRAGMA journal_mode = WAL")
    # A "sending" that a power cut forgot would be sent twice.
    await connection.execute_fetchall("PRAGMA synchronous = FULL")
    for number, step in enumerate(steps[version:], version + 1):
        await connection.executescript(
            f"BEGIN; {step}; PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {number}; COMMIT"
        )
