import shutil
import sqlite3
from contextlib import closing

import pytest

from bridge.cursor.database import CursorDatabase
from bridge.cursor.watch.window import GRACE_SECONDS
from bridge.demo.cursor import ScriptedCursor
from bridge.errors import DatabaseLockedError
from tests.cursor.test_live import old_chat, only
from tests.cursor.watching import Watcher, by_id, texts


def assert_no_news(scan, health):
    assert (scan.health, scan.heads, scan.views, scan.deleted) == (health, (), (), frozenset())
    assert "state.vscdb" in scan.detail


def test_cursor_installed_later_is_picked_up(tmp_path, clock):
    watcher = Watcher(tmp_path / "data", clock)
    with closing(watcher.reader):
        assert_no_news(watcher.scan(), "missing")
        assert (watcher.reader.watch_dirs(), watcher.reader.view("x")) == ([], None)
        with ScriptedCursor(tmp_path / "data" / "User", "C", clock=clock) as cursor:
            chat = old_chat(cursor)
            assert [(head.id, head.workspace) for head in watcher.scan().heads] == [(chat.id, chat.workspace)]
        assert watcher.reader.user_dir() == cursor.user_dir


@only("C-upsert", "F-replace")
def test_news_waits_behind_a_lock(scripted, watcher):
    chat = old_chat(scripted)
    scripted.db.execute("PRAGMA journal_mode = DELETE")
    watcher.start(chat)
    chat.prompt("while locked")
    with closing(sqlite3.connect(scripted.db.path, isolation_level=None)) as holder:
        holder.execute("BEGIN EXCLUSIVE")
        assert_no_news(watcher.scan(), "locked")
        assert watcher.reader.view(chat.id) is None
    scan = watcher.scan()
    assert (texts(by_id(scan)[chat.id])[-1], scan.was_replaced) == ("while locked", False)


@pytest.mark.parametrize("is_first", [True, False])
@only("C-upsert", "F-upsert")
@pytest.mark.first_case_quick
def test_failure_at_any_query_of_a_scan_loses_no_news(scripted, clock, monkeypatch, is_first):
    real, countdown = CursorDatabase.rows, [-1]

    def failing(database, *arguments):
        countdown[0] -= database.path == scripted.db.path
        if countdown[0] == 0 and database.path == scripted.db.path:
            raise DatabaseLockedError(database.path)
        return real(database, *arguments)

    monkeypatch.setattr(CursorDatabase, "rows", failing)
    for failing_query in range(1, 500):
        watcher = Watcher(scripted.user_dir, clock)
        with closing(watcher.reader):
            talking, doomed = scripted.new_chat(), scripted.new_chat()
            early = talking.prompt("early")
            for number in range(6):
                talking.say(str(number))
            watcher.follow = {talking.id: "", doomed.id: ""}
            if not is_first:
                watcher.start()
            talking.rewrite(early, "rewritten")
            talking.rename("Named")
            doomed.delete()
            born = scripted.new_chat()
            countdown[0] = failing_query
            scan, countdown[0] = watcher.scan(), -1
            if scan.health == "ok":
                break
            assert_no_news(scan, "locked")
            scan = watcher.scan()
            assert texts(by_id(scan)[talking.id])[0] == "rewritten"
            assert (born.id in by_id(scan), doomed.id in scan.deleted) == (True, True)
            assert watcher.heads[talking.id].name == "Named"
        for chat in (talking, doomed, born):
            chat.delete()
        scripted.db.execute("DELETE FROM cursorDiskKV")
    assert 5 < failing_query < 499


@pytest.mark.first_case_quick
def test_vacuum_is_no_news_and_later_rows_still_wake(scripted, watcher):
    with scripted.batch():
        chats = [old_chat(scripted) for _ in range(30)]
    watcher.start()
    scripted.vacuum()
    scan = watcher.scan()
    assert (scan.health, scan.heads, scan.views, scan.was_replaced) == ("ok", (), (), False)
    with scripted.lagging_list():
        chats[0].prompt("after")
        assert by_id(watcher.scan()).keys() == {chats[0].id}


@only("F-upsert")
def test_reused_rowid_still_wakes_its_chat(scripted, watcher):
    with scripted.batch():
        chats = [old_chat(scripted) for _ in range(30)]
    scripted.put("inlineDiff:x", "{}")
    watcher.start()
    scripted.db.execute("DELETE FROM cursorDiskKV WHERE key = 'inlineDiff:x'")
    with scripted.lagging_list():
        chats[0].prompt("again")
        assert chats[0].id in by_id(watcher.scan())


@pytest.mark.parametrize("how", ["promoted", "copied over"])
def test_older_file_in_its_place_is_a_replacement_and_deletes_nothing(scripted, watcher, how):
    kept = old_chat(scripted)
    backup = scripted.snapshot()
    kept.turn("lost", "too")
    lost = old_chat(scripted)
    scripted.db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    watcher.start(kept, lost)
    if how == "promoted":
        scripted.restore(backup)
    else:
        shutil.copyfile(backup.path, scripted.db.path)
    scan = watcher.scan()
    assert (scan.health, scan.was_replaced, scan.deleted) == ("ok", True, frozenset())
    assert texts(by_id(scan)[kept.id]) == ["why", "because"]
    assert not watcher.scan().was_replaced


@only("F-upsert", "F-replace")
def test_copy_that_lacks_only_the_last_bubble_is_a_replacement(scripted, watcher):
    chat = scripted.new_chat()
    chat.prompt("go")
    backup = scripted.snapshot()
    chat.say("lost")
    scripted.db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    watcher.start(chat)
    shutil.copyfile(backup.path, scripted.db.path)
    scan = watcher.scan()
    assert (scan.was_replaced, texts(by_id(scan)[chat.id])) == (True, ["go"])


def test_checkpoints_are_never_held_up_nor_taken_for_a_replacement(scripted, watcher):
    chat = old_chat(scripted)
    watcher.start(chat)
    for number in range(3):
        chat.say(str(number))
        if number % 2:
            watcher.scan()
        assert scripted.db.execute("PRAGMA wal_checkpoint(TRUNCATE)") == [(0, 0, 0)]
        assert not watcher.scan().was_replaced


@only("C-upsert", "F-upsert")
def test_missing_garbled_and_emptied_files_are_unknown_until_they_recover(scripted, watcher):
    chat = old_chat(scripted)
    watcher.start(chat)
    chat.prompt("unseen")
    backup = scripted.snapshot()
    scripted.delete_database()
    assert_no_news(watcher.scan(), "missing")
    scripted.db.path.write_bytes(b"not a database" * 100)
    assert_no_news(watcher.scan(), "unreadable")
    scripted.delete_database()
    scripted.db.open()
    assert_no_news(watcher.scan(), "emptied")
    scripted.restore(backup)
    scan = watcher.scan()
    assert (texts(by_id(scan)[chat.id])[-1], scan.deleted) == ("unseen", frozenset())


@only("F-upsert")
def test_rows_that_all_vanish_are_not_deletions(scripted, watcher):
    chat = old_chat(scripted)
    watcher.start(chat)
    scripted.db.execute("DELETE FROM cursorDiskKV")
    assert_no_news(watcher.scan(), "emptied")
    fresh = scripted.new_chat()
    scan = watcher.scan()
    assert (by_id(scan).keys(), scan.deleted, scan.was_replaced) == ({fresh.id}, frozenset(), True)


@only("C-upsert")
def test_locked_workspace_never_makes_an_archived_chat_look_open(scripted, watcher):
    hidden, other = old_chat(scripted, "/a"), old_chat(scripted, "/b")
    hidden.archive()
    with scripted.workspace_db("/a").locked() as is_shut:
        assert is_shut
        assert [head.id for head in watcher.scan().heads] == [other.id]
    assert [(head.id, head.is_archived) for head in watcher.scan().heads] == [(hidden.id, True)]


def complaint_after_grace(watcher, clock):
    watcher.settle()
    clock.now += GRACE_SECONDS + 1
    return watcher.scan().not_understood


def stray(chat, number):
    chat.put_raw(f"stray-{number}", {"type": 2, "text": "where do I go?"})


def unknown_order(chat):
    chat.cursor.put(f"composerData:{chat.id}", chat.root | {"fullConversationHeadersOnly": {"tree": "elsewhere"}})


def unknown_log(chat):
    chat.cursor.put(f"composerData:{chat.id}", chat.root | {"headerLog": {"segments": ["a"]}})


def order_stays_empty(chat):
    chat.cursor.put(f"composerData:{chat.id}", chat.root | {"messageTree": "x", "status": "completed"})
    stray(chat, 1)
    stray(chat, 2)


def order_stops_growing(chat):
    for number in range(6):
        stray(chat, number)


def unknown_types(chat):
    for _ in range(3):
        chat.add({"type": 7, "text": "new kind"})


def binary_bubbles(chat):
    for _ in range(3):
        chat.put_raw(chat.reserve(), b"\x08\x96\x01")


def text_moved(chat):
    for _ in range(3):
        chat.add({"body": "the words"})
    chat.finish()


@pytest.mark.parametrize(
    "change",
    [unknown_order, unknown_log, order_stays_empty, order_stops_growing, unknown_types, binary_bubbles, text_moved],
)
@only("C-upsert", "F-replace")
def test_unknown_format_is_a_standing_complaint_until_the_chat_reads_again(scripted, watcher, clock, change):
    chat = scripted.new_chat()
    chat.prompt("go")
    watcher.start(chat)
    change(chat)
    assert "Update cursor-bridge" in complaint_after_grace(watcher, clock)
    assert watcher.scan().not_understood
    for _ in range(6):
        chat.say("readable")
    assert watcher.scan().not_understood is None


def prose_moved(chat):
    chat.prompt("go")
    chat.add({"body": "looking"})
    chat.read_file("a.py")
    chat.add({"body": "found it"})
    chat.finish()


def type_renamed(chat):
    chat.turn("go", "done")
    chat.order = [{"bubbleId": header["bubbleId"], "role": "x"} for header in chat.order]
    chat.save()


def keys_moved(chat):
    put = chat.cursor.db.put
    chat.cursor.db.put = lambda key, *rest: put(f"v2/{key}" if chat.id in key else key, *rest)
    chat.turn("go", "done")
    del chat.cursor.db.put


def ends_without_prose(chat):
    chat.prompt("go")
    chat.read_file("a.py")
    chat.finish()


def list_lags(chat):
    with chat.cursor.lagging_list():
        chat.turn("go", "done")


@pytest.mark.parametrize(
    ("turn", "complaint"),
    [
        (prose_moved, "no words from the agent"),
        (type_renamed, "which messages are prompts"),
        (keys_moved, "no chat's record does"),
        (ends_without_prose, None),
        (list_lags, None),
    ],
)
@only("C-upsert", "E-replace")
def test_turns_that_would_show_nothing_are_a_complaint(scripted, watcher, clock, turn, complaint):
    chat = old_chat(scripted)
    watcher.start(chat)
    for _ in range(4):
        clock.now += 20
        turn(chat)
        watcher.settle()
    found = complaint_after_grace(watcher, clock)
    assert complaint in found if complaint else found is None


@only("F-upsert")
def test_roots_that_keep_failing_are_a_complaint_but_one_is_not(scripted, watcher):
    chat = old_chat(scripted)
    watcher.start(chat)
    complaints = []
    for version in range(3):
        scripted.put(f"composerData:{chat.id}", b"\x00binary %d" % version)
        scan = watcher.scan()
        assert (scan.views, scan.deleted) == ((), frozenset())
        complaints.append(bool(scan.not_understood))
    assert complaints == [False, False, True]


def test_broken_row_late_root_and_rewind_raise_no_alarm(scripted, watcher, clock):
    chat = scripted.new_chat()
    prompt = chat.prompt("go")
    watcher.start(chat)
    chat.put_raw(chat.reserve(), '{"type": 2, "text": "cut o')
    for number in range(8):
        stray(chat, number)
    clock.now += 30
    scan = watcher.scan()
    assert (scan.not_understood, texts(by_id(scan)[chat.id])) == (None, ["go", "cut o"])
    chat.order += [{"bubbleId": f"stray-{number}", "type": 2} for number in range(8)]
    chat.save()
    assert complaint_after_grace(watcher, clock) is None
    chat.rewind(prompt, "again")
    assert complaint_after_grace(watcher, clock) is None


@only("F-upsert")
def test_missing_chunk_makes_the_view_partial_until_it_arrives(scripted, watcher):
    chat = scripted.new_chat()
    for number in range(3):
        chat.turn(f"q{number}", f"a{number}")
    key = f"composerConvHeaders:{chat.id}:000001"
    chunk = scripted.db.get(key)
    scripted.put(key, None)
    assert by_id(watcher.start(chat))[chat.id].is_partial
    scripted.put(key, chunk)
    view = by_id(watcher.scan())[chat.id]
    assert (view.is_partial, texts(view)[-1]) == (False, "a2")
