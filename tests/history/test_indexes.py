"""The indexes of `find` and `search` keep up with Cursor, outlast damage, and wait for no other process."""

import os
import sqlite3
import stat
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import pytest

from bridge import LibraryConfig, find_sessions, search_sessions
from bridge.base import paths
from bridge.daemon.discord.history.jobs import HistoryJobs
from bridge.daemon.settings import CursorSettings
from bridge.history import cache, index
from bridge.history import search as text_search
from bridge.history.find.api import find_chats
from bridge.history.find.index import WordIndex
from bridge.history.search import TextIndex, iter_search
from tests.history.profiles import talk


def find(word, **options):
    return sorted(found.session.name for found in find_chats(word, **options))


def search(word, **options):
    return sorted({hit.session.name for hit in iter_search(word, **options)})


both = pytest.mark.parametrize("look", [find, search])


def index_file():
    (path,) = paths.cache_dir().glob("*.db")
    return path


def chats_read(look):
    totals = [0]
    look("x", progress=lambda done, total: totals.append(total))
    return totals[-1]


def test_find_notices_every_kind_of_change_and_keeps_nothing_of_a_deleted_chat(cursor):
    with cursor.back_at(1e9):
        chat, other = talk(cursor, name="A"), talk(cursor, "zebra elsewhere", name="B")
        answer = chat.say("horse")
        for change, expected in [
            (lambda: None, ["B"]),
            (lambda: chat.rewrite(answer, "zebra"), ["A", "B"]),
            (other.delete, ["A"]),
            (lambda: chat.put_raw(answer, None), []),
            (lambda: chat.rename("Zebra"), ["Zebra"]),
            (lambda: chat.rename("A"), []),
            (lambda: chat.shell("feed zebra"), ["A"]),
        ]:
            change()
            assert find("zebra") == expected
    assert b"elsewhere" not in index_file().read_bytes()


@pytest.mark.parametrize(("look", "kind"), [(find, WordIndex), (search, TextIndex)])
def test_in_a_big_profile_a_silent_rewrite_is_never_shown_stale_and_is_found_in_its_turn(
    cursor, monkeypatch, look, kind
):
    monkeypatch.setattr(cache, "ROUTINE_ROWS", 0)
    monkeypatch.setattr(text_search, "SHOWN_ROWS", 0)
    for name in ("rows_for_each_write", "min_rows"):
        monkeypatch.setattr(kind, name, 1)
    with cursor.back_at(1e9):
        chats = [cursor.new_chat(name=name) for name in "ABCDE"]
        answers = [chat.say(f"old{chat.name}") for chat in chats]
    look("x")
    for chat, answer in zip(chats, answers, strict=True):
        chat.rewrite(answer, "zebra")
    assert look("oldD") == look("oldC") == []
    assert [look("zebra") for _ in chats][-1] == list("ABCDE")
    for chat, answer in zip(chats, answers, strict=True):
        chat.rewrite(answer, "horse")
    assert look("zebra", config=LibraryConfig(limit=2)) == []


@pytest.mark.parametrize(("look", "kind"), [(find, WordIndex), (search, TextIndex)])
def test_a_lookup_in_one_project_leaves_the_others_their_share_of_the_comparing(cursor, monkeypatch, look, kind):
    monkeypatch.setattr(cache, "ROUTINE_ROWS", 0)
    monkeypatch.setattr(kind, "min_rows", 1)
    with cursor.back_at(1e9):
        chats = [cursor.new_chat(f"/work/{name}", name) for name in "ABCD"]
        answers = [chat.say("horse") for chat in chats]
    look("x")
    for chat, answer in zip(chats, answers, strict=True):
        chat.rewrite(answer, "zebra")
    assert look("zebra", config=LibraryConfig(workspace="/work/A")) == ["A"]
    assert look("zebra") == list("ABCD")


def test_find_reads_only_changed_chats_again_and_keeps_its_files_owner_only(cursor):
    chats = [talk(cursor) for _ in range(3)]
    assert (chats_read(find), chats_read(find)) == (3, 0)
    chats[0].say("more")
    assert chats_read(find) == 1
    find_sessions("x", redact=True)
    assert {stat.S_IMODE(path.stat().st_mode) for path in paths.cache_dir().iterdir()} == {0o600}


@both
def test_an_index_made_by_other_code_is_replaced(cursor, monkeypatch, look):
    talk(cursor)
    look("x")
    old = index_file()
    kind, _, owner = old.name.split("-")
    old.with_name(f"{kind}-4-{owner}").touch()  # as the first release named it
    monkeypatch.setattr(cache, "code_version", lambda: 1)
    assert (chats_read(look), index_file().name) == (1, f"{kind}-00000001-{owner}")


@both
@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda page: bytes(len(page)), id="zeroed"),
        pytest.param(lambda page: page.replace(b"ebra", b"ibra"), id="a letter changed"),
        pytest.param(lambda page: page[:3] + b"\0\0" + page[5:], id="its rows lost"),
        pytest.param(lambda page: page[:-300] + bytes(300), id="its end zeroed"),
    ],
)
@pytest.mark.first_case_quick
def test_damage_to_any_page_of_an_index_changes_no_answer(cursor, caplog, look, damage):
    for name in "AB":
        talk(cursor, f"a zebra for {name}", name=name)
    look("zebra")
    path, size = index_file(), 4096
    sound = path.read_bytes()
    for start in range(0, len(sound), size):
        path.write_bytes(sound[:start] + damage(sound[start : start + size]) + sound[start + size :])
        assert look("zebra") == look("zebra") == ["A", "B"], f"page {start // size + 1}"
    assert (chats_read(look), caplog.text) == (0, "")


def test_the_list_of_words_is_checked_again_only_on_another_day_or_after_another_write(cursor, monkeypatch):
    now = time.time()
    monkeypatch.setattr(index, "time", SimpleNamespace(time=lambda: now, monotonic=time.monotonic))
    talk(cursor, "zebra", name="A")
    find("zebra")
    checks, check = [], WordIndex._checksum
    monkeypatch.setattr(WordIndex, "_checksum", lambda self: checks.append(1) or check(self))

    def count_checks():
        checks.clear()
        assert find("zebra") == ["A"]
        return len(checks)

    assert count_checks() == 0
    os.utime(index_file())
    assert (count_checks(), count_checks()) == (1, 0)
    now += 86_400
    assert (count_checks(), count_checks()) == (1, 0)


def misspell_zebra(path):
    path.write_bytes(path.read_bytes().replace(b"ebra", b"ibra"))


def test_damage_that_left_the_file_s_date_alone_is_not_sealed_in_by_the_next_write(cursor):
    talk(cursor, "zebra", name="A")
    find("zebra")
    before = index_file().stat()
    misspell_zebra(index_file())
    os.utime(index_file(), ns=(before.st_atime_ns, before.st_mtime_ns))
    talk(cursor)
    assert find("zebra") == ["A"]


def test_a_search_that_is_held_open_does_not_vouch_for_another_s_write(cursor):
    talk(cursor, "zebra", name="A")
    talk(cursor, "horse", name="B")
    search("zebra")
    with closing(iter_search("horse")) as held:
        next(held)
        misspell_zebra(index_file())
    assert search("zebra") == ["A"]


@both
def test_an_indexer_that_is_suspended_between_chats_holds_up_no_other(cursor, caplog, monkeypatch, look):
    monkeypatch.setattr(index, "_BATCH_BYTES", 1)
    for name in "ABC":
        talk(cursor, "zebra", name=name)
    is_suspended, may_go_on = threading.Event(), threading.Event()

    def suspend(done, total):
        if done == 1:
            is_suspended.set()
            may_go_on.wait(30)

    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(look, "zebra", progress=suspend)
        try:
            assert is_suspended.wait(30)
            assert (chats_read(look), look("zebra"), first.done()) == (2, list("ABC"), False)
        finally:
            may_go_on.set()
        assert first.result() == list("ABC")
    assert (chats_read(look), caplog.text) == (0, "")


@both
@pytest.mark.parametrize("lock", ["BEGIN IMMEDIATE", "PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE"])
def test_an_indexer_that_is_suspended_with_the_lock_costs_a_short_wait_and_no_result(cursor, monkeypatch, look, lock):
    assert index.BUSY_SECONDS <= 2
    monkeypatch.setattr(index, "BUSY_SECONDS", 0.02)
    talk(cursor, "zebra", name="A")
    look("zebra")
    talk(cursor, "zebra", name="B")
    with closing(sqlite3.connect(index_file(), isolation_level=None)) as suspended:
        suspended.executescript(lock)
        assert look("zebra") == ["A", "B"]
    assert chats_read(look) == 1  # the shared index was not thrown away


@pytest.mark.parametrize("fault", ["no folder", "full disk"])
def test_find_works_when_its_index_cannot_be_written(cursor, home, caplog, monkeypatch, fault):
    talk(cursor, "zebra", name="A")
    if fault == "no folder":
        (home / ".cache").write_text("a file where the folder should be")
    else:
        connect = sqlite3.connect

        def cramped(path, **options):
            db = connect(path, **options)
            if str(path).endswith(".db"):
                db.execute("PRAGMA max_page_count = 3")
            return db

        monkeypatch.setattr(sqlite3, "connect", cramped)
    assert find("zebra") == ["A"]
    assert "for this search alone" in caplog.text


def test_discord_s_search_sees_no_code_output_or_thinking_that_the_desk_has_indexed(cursor):
    chat = talk(cursor, "Look around", "Done")
    chat.edit_file(".env", "", "quokka=1\n")
    chat.shell("cat .env", "quokka=1")
    chat.think("quokka")
    assert find_sessions("quokka", redact=True) and search_sessions("quokka", deep=True)
    jobs = HistoryJobs(CursorSettings(data_path=cursor.user_dir))
    assert jobs.find("around", None, 5) and jobs.search("around", None, 5)
    assert jobs.find("quokka", None, 5) == jobs.search("quokka=", None, 5) == []
