import json
import sqlite3
import stat
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge import InvalidConfigError, LibraryConfig, search_sessions
from bridge.base import paths
from bridge.demo.cursor import ScriptedCursor
from bridge.history import cache, index, search
from bridge.history.export.text import fold_case
from bridge.history.search import iter_search, matching_lines
from tests.history.profiles import line, talk, transcript


def matches(query, **options):
    return [result.match for result in search_sessions(query, LibraryConfig(**options))]


def index_file():
    (path,) = paths.cache_dir().glob("*.db")
    return path


def chats_read(query="x"):
    totals = [0]
    list(iter_search(query, progress=lambda done, total: totals.append(total)))
    return totals[-1]


def test_one_result_per_matching_line_with_its_place_and_context(cursor):
    chat = talk(cursor, "no", "one\r\ntwo RACE race\r\nthree\nfour\nrace")
    first, second = search_sessions("race", LibraryConfig(context=2))
    assert (first.session.id, first.match, first.message_index, first.offset) == (chat.id, "two RACE race", 1, 9)
    assert (first.context_before, first.context_after) == (["one"], ["three", "four"])
    assert (second.context_before, second.context_after) == (["three", "four"], [])
    assert second.session.messages[second.message_index].content[second.offset :] == "race"


@pytest.mark.parametrize(
    ("text", "query", "offset"),
    [
        ("ПРИВЕТ мир", "привет", 0),
        ("缓存失效", "失", 2),
        ("Maße der Straße", "STRASSE", 9),
        ("İİ İstanbul", "istanbul", 3),
        ("ΟΔΟΣ", "οδος", 0),
        ("ok 🎉", "🎉", 3),
        ('a 100% "x*" (y_', '% "x*" (y_', 5),
        ("a\x00b c", "b c", 2),
        ("end\nstart", "d\ns", 2),
        ("axb", "a.b", None),
        ("axb", "a_b", None),
        ("a?b", "\udcff", None),
    ],
)
def test_query_is_literal_and_ignores_case_in_any_script(cursor, text, query, offset):
    talk(cursor, text, "…")
    assert [result.offset for result in search_sessions(query)] == ([] if offset is None else [offset])


@given(st.text("aAßsİi \n", max_size=30), st.text("aAßsİi ", min_size=1, max_size=3))
def test_hits_are_the_lines_that_hold_the_query(content, query):
    needle = fold_case(query)
    found = list(matching_lines(content, needle, 0))
    assert [hit.line for hit in found] == [text for text in content.split("\n") if needle in fold_case(text)]
    assert all(fold_case(content[hit.offset :]).find(needle) in (0, 1) for hit in found)  # 1: inside an "ß"


def test_empty_query_is_refused(cursor):
    with pytest.raises(InvalidConfigError, match="query"):
        search_sessions("")


def test_workspace_limit_and_offset_narrow_the_results(cursor):
    talk(cursor, "hit 1", "hit 2", workspace="/a", created_at=1e9)
    talk(cursor, "hit 3", "hit 4", workspace="/b").subagent("Sub", "hit 5")
    assert matches("hit", workspace="/a") == ["hit 1", "hit 2"]
    assert matches("hit") == ["hit 3", "hit 4", "hit 1", "hit 2"]
    assert matches("hit", limit=2, offset=1) == ["hit 4", "hit 1"]
    assert "hit 5" in matches("hit", include_hidden=True)


def test_message_index_is_right_across_the_indexs_segments(cursor):
    chat = cursor.new_chat()
    with cursor.batch():
        for number in range(50):
            chat.say("padding " * 1000 + f"\nmark {number}")
    assert [(hit.message_index, hit.match) for hit in search_sessions("mark")] == [(n, f"mark {n}") for n in range(50)]


@pytest.mark.parametrize("writes", ["upsert", "replace"])
def test_index_notices_new_rewritten_and_deleted_messages(tmp_path, writes):
    with ScriptedCursor(tmp_path, writes=writes) as cursor, cursor.back_at(1e9):
        chat, other = cursor.new_chat(), talk(cursor, "word elsewhere")
        prompt, answer, extra = chat.prompt("word 1"), chat.say("word 2"), chat.say("word 3")
        for change, expected in [
            (lambda: None, "word elsewhere,word 1,word 2,word 3"),
            (other.delete, "word 1,word 2,word 3"),
            (lambda: chat.rewrite(answer, "word X"), "word 1,word X,word 3"),
            (lambda: chat.put_raw(extra, None), "word 1,word X"),
            (lambda: chat.say("word 4"), "word 1,word X,word 4"),
            (lambda: chat.rewind(prompt, "word 5"), "word 5"),
        ]:
            change()
            assert ",".join(matches("word", data_path=tmp_path)) == expected
    assert b"elsewhere" not in index_file().read_bytes()


def test_index_notices_a_transcript_that_grows_or_goes(home):
    path = transcript(home, "t", line("user", "word 1"))
    assert matches("word") == ["word 1"]
    path.write_text(line("user", "word 1") + line("assistant", "word 2"))
    assert matches("word") == ["word 1", "word 2"]
    path.unlink()
    assert matches("word") == []


def call(command):
    return json.dumps({"toolFormerData": {"name": "Shell", "params": {"command": command}}})


def thought(text):
    return json.dumps({"thinking": {"text": text}})


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ([call("old"), call("b")], [call("new"), call("b")], ["[Shell new]"]),
        ([call("old"), call("b")], [None, call("b")], ["[Shell b]"]),
        ([call("a"), call("old")], [call("a"), None], ["[Shell a]"]),
        ([thought("old"), thought("b")], [thought("new"), thought("b")], ["[Thinking: new]"]),
        ([thought("a"), call("old")], [thought("a"), call("new")], ["[Shell new]"]),
        ([None, call("b")], [call("new"), call("b")], ["[Shell new]"]),
    ],
)
def test_a_quiet_chats_rewritten_summary_shows_in_the_next_search(cursor, monkeypatch, before, after, expected):
    monkeypatch.setattr(cache, "ROUTINE_ROWS", 0)  # as in a profile too big to compare whole
    with cursor.back_at(1e9):
        chat = cursor.new_chat()
        bubble_ids = [chat.say("soon replaced") for _ in before]
    for rows in (before, after):
        for bubble_id, row in zip(bubble_ids, rows, strict=True):
            chat.put_raw(bubble_id, row)
        found = matches("[")
    assert found == expected


def test_a_call_that_becomes_prose_is_found_at_once_in_a_live_chat_and_in_its_turn_in_a_quiet_one(cursor, monkeypatch):
    monkeypatch.setattr(cache, "ROUTINE_ROWS", 1)

    def at_work():
        chat = cursor.new_chat()
        chat.say("old")
        return chat, chat.shell("ls")

    with cursor.back_at(1e9):
        quiet = [at_work() for _ in range(5)]
    recent = at_work()
    assert len(matches("old")) == 6
    for (chat, bubble_id), text in ((recent, "live"), (quiet[2], "quiet")):
        chat.rewrite(bubble_id, text)
    assert matches("live") == ["live"]
    assert [matches("quiet") for _ in quiet][-1] == ["quiet"]


def test_a_hit_is_never_numbered_from_a_stale_copy(cursor, monkeypatch):
    monkeypatch.setattr(cache, "ROUTINE_ROWS", 0)
    with cursor.back_at(1e9):
        chat = cursor.new_chat()
        _, bubble_id, _ = chat.say("first"), chat.shell("ls"), chat.say("last")
    assert [hit.message_index for hit in search_sessions("last")] == [1]
    chat.rewrite(bubble_id, "now a message of its own")
    assert [hit.message_index for hit in search_sessions("last")] == [2]


def test_a_common_word_does_not_have_every_row_compared(cursor, monkeypatch):
    monkeypatch.setattr(cache, "ROUTINE_ROWS", 0)
    monkeypatch.setattr(search, "SHOWN_ROWS", 4)
    with cursor.back_at(1e9):
        chats = [cursor.new_chat() for _ in range(10)]
        for chat in chats:
            chat.turn("common", "words")
    matches("common")
    cursor.new_chat()
    compared, compare = [], cache.has_same_rows
    monkeypatch.setattr(search, "has_same_rows", lambda *given: compared.append(given) or compare(*given))
    assert (len(matches("common")), len(compared)) == (10, 2)


def test_only_changed_chats_are_read_again(cursor):
    chats = [talk(cursor) for _ in range(3)]
    assert (chats_read(), chats_read()) == (3, 0)
    chats[0].say("more")
    assert chats_read() == 1


def test_index_is_owner_only(cursor):
    talk(cursor)
    results = iter_search("why")
    next(results)
    modes = {path.name[-3:]: stat.S_IMODE(path.stat().st_mode) for path in paths.cache_dir().glob("search-*")}
    assert modes == {".db": 0o600, "wal": 0o600, "shm": 0o600}
    assert stat.S_IMODE(paths.cache_dir().stat().st_mode) == 0o700
    results.close()


@pytest.mark.parametrize("damage", ["deleted", "garbled", "cut", "bad segment"])
def test_damaged_index_is_replaced(cursor, caplog, damage):
    talk(cursor)
    matches("why")
    path = index_file()
    if damage == "deleted":
        path.unlink()
    elif damage == "bad segment":
        with closing(sqlite3.connect(path, isolation_level=None)) as db:
            db.execute("UPDATE blocks SET content = x'c1'")
    else:
        path.write_bytes(b"garbage" * 999 if damage == "garbled" else path.read_bytes()[:5000])
    assert matches("why") == matches("why") == ["why"]
    assert (chats_read(), caplog.text) == (0, "")


def test_search_works_when_the_index_cannot_be_written(cursor, home, caplog):
    talk(cursor)
    (home / ".cache").write_text("a file where the folder should be")
    assert matches("BECAUSE") == ["because"]
    assert "without an index" in caplog.text


def test_search_works_when_the_disk_fills(cursor, caplog, monkeypatch):
    talk(cursor, answer="long " * 50_000 + "\nneedle")
    monkeypatch.setattr(index, "_SCHEMA", index._SCHEMA + "PRAGMA max_page_count = 10;")
    assert matches("needle") == ["needle"]
    assert "full" in caplog.text


@pytest.mark.parametrize("is_busy", [False, True])
@pytest.mark.parametrize("after", ["word B", None])
@pytest.mark.parametrize("before", ["word A", "", None])
@pytest.mark.parametrize(
    "sql", ["UPDATE cursorDiskKV SET value = ? WHERE key = ?", "INSERT INTO cursorDiskKV (value, key) VALUES (?, ?)"]
)
def test_any_change_to_a_quiet_chats_words_shows_in_the_next_search(cursor, monkeypatch, sql, before, after, is_busy):
    monkeypatch.setattr(cache, "ROUTINE_ROWS", 0)  # as in a profile too big to compare whole
    with cursor.back_at(1e9):
        chat = cursor.new_chat()
        key = f"bubbleId:{chat.id}:{chat.say('soon replaced')}"
    with closing(sqlite3.connect(cursor.db.path, isolation_level=None)) as db:
        for text in (before, after):
            db.execute(sql, (None if text is None else json.dumps({"type": 2, "text": text}), key))
            if is_busy:
                talk(cursor)
            assert matches("word") == ([text] if text else [])


def test_a_file_that_goes_during_a_search_does_not_stop_it(cursor, home, caplog):
    talk(cursor)
    path = transcript(home, "t", line("user", "why not"))
    assert [hit.match for hit in iter_search("why", progress=lambda *_: path.unlink(missing_ok=True))] == ["why"]
    assert "Not searching all of chat t" in caplog.text


def test_a_deep_search_finds_each_part_of_a_chat_once_in_order(cursor):
    chat = talk(cursor, "quokka asked")
    chat.think("quokka thought")
    chat.shell("echo quokka", "quokka printed")
    chat.edit_file("a.py", "quokka old\n", "quokka new\n")
    chat.say("quokka said")
    chat.tool("fetch_issue", {"query": "x", "labels": ["quokka"]}, status="error", error="quokka failed")
    assert [(found.message_index, found.kind, found.match) for found in search_sessions("QUOKKA", deep=True)] == [
        (0, "message", "quokka asked"),
        (1, "thinking", "quokka thought"),
        (1, "command", "echo quokka"),
        (1, "output", "quokka printed"),
        (1, "diff", "-quokka old"),
        (1, "diff", "+quokka new"),
        (2, "message", "quokka said"),
        (2, "command", '["quokka"]'),
        (2, "output", "quokka failed"),
    ]
    assert matches("printed") == []
    chat.prompt("More")
    chat.shell("ls")
    assert len(search_sessions("run_terminal", deep=True)) == len(matches("run_terminal")) == 1


def test_a_redacted_deep_search_finds_no_secret_in_output(cursor):
    token = "ghp_" + "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"
    talk(cursor, "Go", "Done").shell("env", token)
    assert [len(list(iter_search(token, deep=True, redact=redact))) for redact in (False, True)] == [1, 0]


@pytest.mark.parametrize("deep", [False, True])
def test_since_and_until_choose_the_chats(cursor, deep):
    with cursor.back_at(1e9):
        talk(cursor, "race then")
    talk(cursor, "race now")
    assert [found.match for found in search_sessions("race", since="7d", deep=deep)] == ["race now"]
    assert [found.match for found in search_sessions("race", until="7d", deep=deep)] == ["race then"]
