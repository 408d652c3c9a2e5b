"""What users stored with a release opens, whole, in every later one."""

import json
import sqlite3
from collections import Counter
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import msgspec
import pytest

from bridge.base import paths
from bridge.base.versioning import FieldMoves, Migration
from bridge.cursor.layouts import headless
from bridge.cursor.locate import Profile, default_user_dir
from bridge.daemon.agents.acp.roster import NamedAgent
from bridge.daemon.agents.acp.transcripts import Transcripts
from bridge.daemon.mirror.posts import Button, Post, hash_post
from bridge.daemon.store.database import FIRST_START
from bridge.daemon.store.store import open_store
from bridge.daemon.wording import digest
from bridge.errors import BridgeError, DatabaseUnreadableError, SetupError
from tests.daemon.store.stored_fields import STORED_TYPES
from tests.released.releases import RELEASES
from tests.released.state import restore_database

HERE = Path(__file__).parent
FIRST_STORE = HERE / "format-1.sql"
STORES = [FIRST_STORE, *(release / "store.sql" for release in RELEASES)]
TRANSCRIPTS = [dump for release in RELEASES for dump in release.glob("headless.sql")]
TRANSCRIPTS += HERE.parent.glob("**/transcripts-ca10dad.sql")  # killed while a request was open
OWNER = 42


def each(dumps):
    return pytest.mark.parametrize("dump", dumps, ids=lambda dump: dump.parent.name)


def run_sql(path, sql):
    with closing(sqlite3.connect(path)) as database, database:
        return database.execute(sql).fetchall()


def read_records(path, place):
    table, column = place.split(".")
    return [raw for (raw,) in run_sql(path, f"SELECT {column} FROM {table} WHERE {column} NOT NULL")]


def assert_holds(loaded, stored):
    """A renamed field would otherwise fall back to its default, unnoticed."""
    if isinstance(stored, dict):
        for name, value in stored.items():
            assert_holds(loaded[name], value)
    elif isinstance(stored, list):
        for pair in zip(loaded, stored, strict=True):
            assert_holds(*pair)
    else:
        assert loaded == stored


def assert_decodes_whole(raw, kind):
    assert_holds(json.loads(msgspec.json.encode(msgspec.json.decode(raw, type=kind))), json.loads(raw))


def count_values(record):
    if isinstance(record, dict | list):
        return sum(map(count_values, record.values() if isinstance(record, dict) else record), Counter())
    return Counter([repr(record)])


@each(STORES)
@pytest.mark.parametrize("place", ["bindings.record", "posts.record", "replies.record"])
async def test_every_value_of_a_released_store_reaches_a_field(home, dump, place):
    restore_database(dump, path := home / "bridge.db")
    before = read_records(path, place)
    async with open_store(path, owner_id=OWNER):
        pass
    for old, new in zip(before, read_records(path, place), strict=True):
        assert count_values(json.loads(old)) <= count_values(json.loads(new))
        assert_decodes_whole(new, STORED_TYPES["bridge"][place])


async def test_the_first_format_keeps_what_was_pending(home):
    restore_database(FIRST_STORE, home / "bridge.db")
    async with open_store(home / "bridge.db") as store:
        replies = [(reply.text, reply.state) for reply in store.inbox.open()]
        assert replies == [("Commit it", "unconfirmed"), ("And push", "queued")]
        assert "Not posted yet." in [row.post.text for row in await store.outbox.list_due("chat-1")]
        assert len(await store.inbox.receipts("chat-1")) == 1 and float(store.facts.get(FIRST_START)) > 0


@each(STORES)
async def test_an_open_reply_keeps_its_author_or_gets_the_owner(home, dump):
    restore_database(dump, path := home / "bridge.db")
    authors = dict(run_sql(path, "SELECT id, json_extract(record, '$.author_id') FROM replies"))
    async with open_store(path, owner_id=OWNER) as store:
        replies = store.inbox.open()
    assert replies and all(reply.author_id == (authors[reply.id] or OWNER) for reply in replies)


async def test_a_store_with_a_broken_record_is_refused_and_not_migrated(home):
    restore_database(FIRST_STORE, path := home / "bridge.db")
    run_sql(path, "UPDATE replies SET record = '{' WHERE id = (SELECT max(id) FROM replies WHERE is_alive)")
    before = read_records(path, "bindings.record")
    with pytest.raises(SetupError, match="damaged"):
        async with open_store(path):
            pass
    assert read_records(path, "bindings.record") == before and run_sql(path, "PRAGMA user_version") == [(1,)]


@each(STORES)
def test_a_released_post_has_the_hash_that_it_was_stored_with(home, dump):
    restore_database(dump, path := home / "bridge.db")
    rows = run_sql(path, "SELECT record, digest FROM posts WHERE record NOT NULL")
    assert rows and all(hash_post(msgspec.json.decode(record, type=Post)) == stored for record, stored in rows)


def test_the_hash_of_a_post_covers_the_same_text_as_in_the_first_release():
    buttons = (Button("retry", "1.0", "Again"), Button("skip", "1.0"))
    post = Post("It's\n🧪", "a", buttons, True, 7, upload=("copy", "name"), is_prose=True, is_question=True)
    assert hash_post(post) == digest(
        """Post(text="It's\\n🧪", file='a', buttons=(Button(action='retry', subject='1.0'), """
        "Button(action='skip', subject='1.0')), pings=False, reply_to=7, is_progress=False)"
    )


def read_as_history():
    chats = headless.read_chats(Profile(default_user_dir(), default_user_dir() / "state.vscdb"))
    return [(chat.head, [bubble for bubble, _ in headless.bubbles(chat)]) for chat, _ in chats]


def read_as_daemon():
    with closing(Transcripts(paths.transcripts_file())) as transcripts:
        chats, _ = transcripts.load(NamedAgent("cursor", ()))
        return [(chat.head, transcripts.read(chat.head.id, 0, is_whole=True)) for chat in chats]


@each(TRANSCRIPTS)
def test_released_transcripts_read_the_same_before_and_after_the_daemon_migrates_them(dump):
    restore_database(dump, path := paths.transcripts_file())
    untouched, before = path.read_bytes(), read_as_history()
    assert path.read_bytes() == untouched and len(before[0][1]) == len(read_records(path, "bubbles.shown"))
    named = [(replace(head, agent="cursor"), bubbles) for head, bubbles in before]
    assert read_as_daemon() == named == read_as_history()
    assert run_sql(path, "PRAGMA user_version") == [(len(headless.TRANSCRIPT_MIGRATIONS),)]
    for place, kind in STORED_TYPES["headless"].items():
        for raw in read_records(path, place):
            assert_decodes_whole(raw, kind)


def test_history_applies_the_renames_that_a_file_has_not_had(monkeypatch):
    restore_database(TRANSCRIPTS[0], path := paths.transcripts_file())
    whole, steps = read_as_daemon(), headless.TRANSCRIPT_MIGRATIONS
    run_sql(path, """UPDATE bubbles SET shown = replace(shown, '"text":', '"words":') WHERE is_prompt""")
    rename = Migration(len(steps) + 1, "rename", moves=[FieldMoves("bubbles", "rowid", "shown", {"words": "text"})])
    assert read_as_history() != whole
    monkeypatch.setattr(headless, "TRANSCRIPT_MIGRATIONS", (*steps, rename))
    assert read_as_history() == whole


def test_newer_transcripts_are_refused():
    restore_database(TRANSCRIPTS[0], paths.transcripts_file())
    run_sql(paths.transcripts_file(), "PRAGMA user_version = 99")
    with pytest.raises(DatabaseUnreadableError, match="newer"):
        read_as_history()
    with pytest.raises(BridgeError, match="newer"):
        read_as_daemon()


def test_a_field_can_move_into_an_object_that_takes_its_name():
    record = {"chats": [{"notice": "key", "notice_at": None, "old": 1}, {}, None]}
    paths = {"notice": "notice.key", "notice_at": "notice.at", "old": None}
    FieldMoves("", "", "", paths, within="chats.*").apply(record)
    assert record == {"chats": [{"notice": {"key": "key", "at": None}}, {}, None]}
