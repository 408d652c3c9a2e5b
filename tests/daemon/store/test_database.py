import asyncio
import sqlite3
from contextlib import closing

import pytest

from bridge.base.versioning import Migration
from bridge.daemon.mirror.binding import Binding
from bridge.daemon.store.database import StoreDatabase
from bridge.daemon.store.migrations import STORE_MIGRATIONS
from bridge.daemon.store.store import open_store
from bridge.errors import BridgeError, SetupError


def add_step(*statements):
    return [*STORE_MIGRATIONS, Migration(len(STORE_MIGRATIONS) + 1, "a later step", statements)]


async def test_memory_follows_a_commit_whose_caller_is_cancelled(home):
    async with open_store(home / "bridge.db") as store:
        saving = asyncio.create_task(store.facts.set("kept", "yes"))
        await asyncio.sleep(0)  # it now waits for the commit
        saving.cancel()
        with pytest.raises(asyncio.CancelledError):
            await saving
        assert store.facts.get("kept") == "yes"
    async with open_store(home / "bridge.db") as store:
        assert store.facts.get("kept") == "yes"


async def test_later_step_runs_once_and_keeps_the_data(home):
    async with open_store(home / "bridge.db") as store:
        await store.facts.set("kept", "yes")
    for _ in range(2):
        database = await StoreDatabase.open(home / "bridge.db", steps=add_step("ALTER TABLE facts ADD COLUMN extra"))
        assert await database.read("SELECT value, extra FROM facts WHERE name = 'kept'") == [("yes", None)]
        await database.close()


async def test_step_that_fails_leaves_the_old_version_whole(home):
    async with open_store(home / "bridge.db") as store:
        await store.facts.set("kept", "yes")
    with pytest.raises(BridgeError):
        await StoreDatabase.open(home / "bridge.db", steps=add_step("DELETE FROM facts", "SELECT * FROM missing"))
    async with open_store(home / "bridge.db") as store:
        assert store.facts.get("kept") == "yes"


async def test_another_programs_database_is_refused(home):
    with closing(sqlite3.connect(home / "bridge.db")) as other:
        other.execute("CREATE TABLE theirs (x)")
    with pytest.raises(SetupError, match="another program"):
        await StoreDatabase.open(home / "bridge.db")


async def test_memory_does_not_run_ahead_of_a_transaction_that_failed(home):
    async with open_store(home / "bridge.db") as store:
        with pytest.raises(OSError, match="full"):
            async with store._database.transaction() as transaction:
                await store.bindings.save(transaction, Binding("chat", 1, "Title"))
                raise OSError("full")
        assert store.bindings.all() == []
    async with open_store(home / "bridge.db") as store:
        assert store.bindings.all() == []


async def test_a_write_outwaits_another_programs_lock_and_the_loop_runs_meanwhile(home):
    async with open_store(home / "bridge.db") as store:
        with closing(sqlite3.connect(home / "bridge.db")) as other:
            other.execute("BEGIN IMMEDIATE")
            other.execute("INSERT INTO facts VALUES ('theirs', 'yes')")
            saving = asyncio.create_task(store.facts.set("kept", "yes"))
            await asyncio.sleep(0)  # it has now met the lock
            other.commit()
            await saving
            assert other.execute("SELECT value FROM facts WHERE name = 'kept'").fetchall() == [("yes",)]


async def test_a_lock_that_stays_fails_the_write_and_not_the_next(home, monkeypatch):
    monkeypatch.setattr("bridge.daemon.store.database.BUSY_SECONDS", 0)
    async with open_store(home / "bridge.db") as store:
        with closing(sqlite3.connect(home / "bridge.db")) as other:
            other.execute("BEGIN IMMEDIATE")
            with pytest.raises(sqlite3.OperationalError, match="locked"):
                await store.facts.set("kept", "no")
        await store.facts.set("kept", "yes")
        assert store.facts.get("kept") == "yes"


async def test_a_reader_holds_up_no_write(home):
    async with open_store(home / "bridge.db") as store:
        with closing(sqlite3.connect(home / "bridge.db")) as reader:
            reader.execute("BEGIN")
            reader.execute("SELECT * FROM facts").fetchall()
            await store.facts.set("kept", "yes")
        assert store.facts.get("kept") == "yes"
