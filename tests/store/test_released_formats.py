"""What users stored with a release opens, whole, in every later one."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import msgspec

from bridge.store.facts import FIRST_START
from bridge.store.migrations import STEPS
from bridge.store.store import open_store

HERE = Path(__file__).parent


def assert_holds(loaded, stored):
    """A renamed field would otherwise fall back to its default, unnoticed."""
    if isinstance(stored, dict):
        for name, value in stored.items():
            assert_holds(loaded[name], value)
    elif isinstance(stored, list):
        for pair in zip(loaded, stored, strict=True):
            assert_holds(*pair)
    else:
        assert json.loads(json.dumps(loaded)) == stored


def test_every_format_has_a_kept_store():
    assert {path.name for path in HERE.glob("*.sql")} == {f"format-{number + 1}.sql" for number in range(len(STEPS))}


async def test_format_1_opens_whole(home):
    with closing(sqlite3.connect(home / "bridge.db")) as old:
        old.executescript((HERE / "format-1.sql").read_text(encoding="utf-8"))
        records = [
            record
            for rows in ("bindings", "replies WHERE is_alive ORDER BY id", "posts WHERE digest != shown ORDER BY id")
            for (record,) in old.execute(f"SELECT record FROM {rows}")
        ]
    async with open_store(home / "bridge.db") as store:
        replies, posts = store.inbox.open(), [row.post for row in await store.outbox.due("chat-1")]
        for loaded, record in zip([*store.bindings.all(), *replies, *posts], records, strict=True):
            assert_holds(msgspec.to_builtins(loaded), json.loads(record))
        assert [(reply.text, reply.state) for reply in replies] == [
            ("Commit it", "unconfirmed"),
            ("And push", "queued"),
        ]
        assert "Not posted yet." in [post.text for post in posts]
        assert len(await store.inbox.receipts("chat-1")) == 1 and float(store.facts.get(FIRST_START)) > 0
