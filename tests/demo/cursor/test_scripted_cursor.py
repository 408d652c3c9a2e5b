"""The scripted Cursor, read with nothing but sqlite3."""

import json
import sqlite3
from contextlib import closing

import pytest

from bridge.demo.cursor import ScriptedCursor
from tests.needs import sample


def query(path, sql, *parameters):
    with closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True, timeout=0)) as connection:
        return connection.execute(sql, parameters).fetchall()


def row(cursor, key):
    [(value,)] = query(cursor.db.path, "SELECT value FROM cursorDiskKV WHERE key = ?", key)
    return value and json.loads(value)


def rowid(cursor, key):
    return query(cursor.db.path, "SELECT rowid FROM cursorDiskKV WHERE key = ?", key)


def lists(cursor):
    """The entries in each of the three places where a chat can be listed."""

    def entries(path, key):
        values = query(path, "SELECT value FROM ItemTable WHERE key = ?", key)
        return [entry for (value,) in values for entry in json.loads(value).get("allComposers", [])]

    [workspace] = cursor.user_dir.glob("workspaceStorage/*/state.vscdb")
    found = {
        "workspace": entries(workspace, "composer.composerData"),
        "global": entries(cursor.db.path, "composer.composerHeaders"),
    }
    if query(cursor.db.path, "SELECT 1 FROM sqlite_master WHERE name = 'composerHeaders'"):
        found["table"] = [json.loads(value) for (value,) in query(cursor.db.path, "SELECT value FROM composerHeaders")]
    return {place: heads for place, heads in found.items() if heads}


@pytest.fixture
def cursor(tmp_path):
    with ScriptedCursor(tmp_path, chunk_size=2) as cursor:
        yield cursor


@pytest.mark.parametrize(("layout", "place"), [("C", "workspace"), ("D", "global"), ("E", "table"), ("F", "table")])
def test_each_layout_lists_a_chat_in_its_own_place_until_it_is_deleted(tmp_path, layout, place):
    with ScriptedCursor(tmp_path, layout) as cursor:
        chat = cursor.new_chat(name="Login")
        chat.archive()
        assert {at: [(h["name"], h["isArchived"]) for h in heads] for at, heads in lists(cursor).items()} == {
            place: [("Login", True)]
        }
        chat.delete()
        assert lists(cursor) == {}
        assert row(cursor, f"composerData:{chat.id}") is None


def test_the_newest_layout_keeps_the_order_only_in_chunks(cursor):
    chat = cursor.new_chat(id="c")
    ids = [chat.prompt("a"), chat.say("b"), chat.say("c")]
    root = row(cursor, "composerData:c")
    assert (root["fullConversationHeadersOnly"], root["headerLog"]["chunkCount"]) == ([], 2)
    assert [h["bubbleId"] for n in range(2) for h in row(cursor, f"composerConvHeaders:c:00000{n}")] == ids


def test_a_running_chat_is_stored_as_aborted(cursor):
    chat = cursor.new_chat(id="c")
    seen = []
    for step in (lambda: chat.prompt("go"), chat.finish, lambda: chat.prompt("again"), chat.stop):
        step()
        root = row(cursor, "composerData:c")
        seen.append((root["status"], "unfinishedRunAt" in root))
    assert seen == [("aborted", True), ("completed", False), ("aborted", True), ("aborted", False)]


@pytest.mark.parametrize(("writes", "is_kept"), [("upsert", True), ("replace", False)])
def test_a_rewritten_row_keeps_its_rowid_only_when_upserted(tmp_path, writes, is_kept):
    with ScriptedCursor(tmp_path, writes=writes) as cursor:
        chat = cursor.new_chat(id="c")
        bubble = chat.say("Hal")
        before = rowid(cursor, f"bubbleId:c:{bubble}")
        chat.rewrite(bubble, "Half \ud83d")
        assert (rowid(cursor, f"bubbleId:c:{bubble}") == before) is is_kept
        assert row(cursor, f"bubbleId:c:{bubble}")["text"] == "Half \ud83d"


def test_a_lagging_list_catches_up_afterwards(cursor):
    with cursor.lagging_list():
        cursor.new_chat(id="c").prompt("go")
        assert row(cursor, "composerData:c")["headerLog"]["count"] == 1
        assert lists(cursor) == {}
    assert [head["composerId"] for head in lists(cursor)["table"]] == ["c"]


def test_a_rewind_keeps_the_prompts_id_and_leaves_tombstones(cursor):
    chat = cursor.new_chat(id="c")
    prompt, answer = chat.prompt("one"), chat.say("1")
    chat.rewind(prompt, "two")
    assert row(cursor, "composerConvHeaders:c:000000") == [{"bubbleId": prompt, "type": 1}]
    assert (row(cursor, f"bubbleId:c:{prompt}")["text"], row(cursor, f"bubbleId:c:{answer}")) == ("two", None)


def test_a_rejected_call_still_reads_as_requested(cursor):
    chat = cursor.new_chat(id="c")
    bubble = chat.ask_approval("rm -r build")
    chat.reject()
    data = row(cursor, f"bubbleId:c:{bubble}")["toolFormerData"]["additionalData"]
    assert (data["reviewData"]["status"], data["status"]) == ("Requested", "rejected")
    with pytest.raises(LookupError):
        chat.approve()


def test_a_lock_shuts_out_new_readers(cursor):
    with cursor.locked() as shuts_out, pytest.raises(sqlite3.OperationalError, match="locked"):
        query(cursor.db.path, "SELECT 1 FROM ItemTable")
    assert shuts_out
    assert query(cursor.db.path, "SELECT count(*) FROM ItemTable") == [(1,)]


def test_a_restored_backup_is_the_older_chat_which_then_carries_on(cursor):
    chat = cursor.new_chat(id="c")
    chat.turn("one", "1")
    snapshot = cursor.snapshot()
    chat.turn("two", "2")
    inode = cursor.db.path.stat().st_ino
    cursor.restore(snapshot)
    assert cursor.db.path.stat().st_ino != inode
    assert row(cursor, "composerData:c")["headerLog"]["count"] == 2
    chat.prompt("three")
    assert len(row(cursor, "composerConvHeaders:c:000001")) == 1


def test_a_vacuum_renumbers_rows_and_loses_none(cursor):
    cursor.new_chat(id="c").turn("one", "1")
    everything = "SELECT key, value FROM cursorDiskKV ORDER BY key"
    before, number = query(cursor.db.path, everything), rowid(cursor, "composerData:c")
    cursor.vacuum()
    assert query(cursor.db.path, everything) == before
    assert rowid(cursor, "composerData:c") != number


def test_the_real_sample_is_stored_unchanged_or_replayed_as_a_run(tmp_path):
    real = json.loads(sample("cursor-3.6-chat.json").read_text("utf-8"))
    with ScriptedCursor(tmp_path / "whole", "D") as cursor:
        chat = cursor.load(real)
        assert row(cursor, f"composerData:{chat.id}") == real["data"]
        assert [row(cursor, f"bubbleId:{chat.id}:{b['bubbleId']}") for b in real["bubbles"]] == real["bubbles"]
    with ScriptedCursor(tmp_path / "live") as cursor:
        assert [(len(chat.order), chat.is_running) for chat in cursor.replay(real)] == [(n, True) for n in range(1, 23)]
        assert row(cursor, f"composerData:{chat.id}")["status"] == "completed"
