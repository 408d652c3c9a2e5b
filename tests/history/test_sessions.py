import json
import pickle
import subprocess
import sys
from datetime import UTC, datetime

import pytest

import bridge
from bridge import (
    BridgeError,
    DatabaseLockedError,
    DatabaseNotFoundError,
    DatabaseUnreadableError,
    InvalidConfigError,
    LibraryConfig,
    SessionNotFoundError,
    get_session,
    list_sessions,
)
from bridge.cursor import roots
from bridge.demo.cursor import SECRET, ScriptedCursor
from tests.history.profiles import talk
from tests.needs import sample


def ids(**options):
    return [session.id for session in list_sessions(LibraryConfig(**options)).data]


@pytest.mark.parametrize("layout", "CDEF")
def test_real_chat_gives_the_known_answers(tmp_path, layout):
    with ScriptedCursor(tmp_path, layout, chunk_size=5) as cursor:
        cursor.load(json.loads(sample("cursor-3.6-chat.json").read_text()))
    (session,) = list_sessions(LibraryConfig(tmp_path)).data
    assert (session.name, session.workspace) == (
        "Tool usage exercise walkthrough",
        "/Users/dev/projects/temp/cursortest2",
    )
    assert session.timestamp == datetime(2026, 6, 1, 18, 33, 16, 904000, UTC)
    assert (session.message_count, session.metadata.cursor_version) == (11, None)
    assert [message.role for message in session.messages] == ["user"] + ["assistant"] * 10
    assert [bool(message.thinking) for message in session.messages] == [False, True] + [False] * 9
    assert {message.model for message in session.messages} == {"default"}
    calls = [call for message in session.messages for call in message.tool_calls]
    assert len(calls) == 10
    assert [(call.error, call.result) for call in calls if call.status != "completed"] == [
        ("Error: File not found", None)
    ]
    edited = [call.files[0].rpartition("/")[2] for call in calls if call.name == "edit_file_v2"]
    assert edited == ["notes.md", "notes.md", "count.sh"]


@pytest.mark.parametrize(
    ("limit", "offset", "expected", "has_more"),
    [(None, 0, "cba", False), (None, 1, "ba", False), (2, 0, "cb", True), (2, 1, "ba", False), (1, 9, "", False)],
)
def test_pages_are_newest_first(cursor, limit, offset, expected, has_more):
    for chat_id, created_at in (("b", 2e8), ("a", 1e8), ("c", 3e8)):
        talk(cursor, id=chat_id, created_at=created_at)
    page = list_sessions(LibraryConfig(limit=limit, offset=offset))
    assert "".join(session.id for session in page.data) == expected
    assert page.pagination == bridge.Pagination(3, limit, offset, has_more)


def test_empty_chats_drafts_and_subagents_are_hidden_but_open(cursor):
    parent = talk(cursor)
    parent.archive()
    hidden = [cursor.new_chat(name="Unused"), cursor.new_chat(draft=True), parent.subagent("Count", "count")]
    assert [(session.id, session.is_archived) for session in list_sessions().data] == [(parent.id, True)]
    assert len(ids(include_hidden=True)) == 4
    assert [get_session(chat.id).message_count for chat in hidden] == [0, 0, 1]


def test_messages_are_read_at_first_use_and_then_kept(cursor):
    chat = talk(cursor)
    (session,) = list_sessions().data
    chat.say("after listing")
    assert session.messages[-1].content == "after listing"
    chat.say("after loading")
    assert (session.message_count, len(list(session.iter_messages()))) == (3, 4)
    assert pickle.loads(pickle.dumps(session)).messages == session.messages
    assert SECRET not in repr((session, session.messages))


def test_a_paused_stream_holds_up_no_checkpoint(cursor):
    chat = cursor.new_chat()
    with cursor.batch():
        for number in range(200):
            chat.say(str(number))
    stream = get_session(chat.id).iter_messages()
    assert next(stream).content == "0"
    chat.say("more")
    assert cursor.db.execute("PRAGMA wal_checkpoint(TRUNCATE)") == [(0, 0, 0)]
    assert len(list(stream)) == 199


def test_a_prefix_must_be_unique_unless_it_is_a_whole_id(cursor):
    for chat_id in ("abc", "abcd", "abx"):
        talk(cursor, id=chat_id)
    assert [get_session(given).id for given in ("abc", "abx", "abcd")] == ["abc", "abx", "abcd"]
    with pytest.raises(SessionNotFoundError, match="abc, abcd, abx"):
        get_session("ab")
    for unknown in ("zz", "", "a%", "\udcff"):
        with pytest.raises(SessionNotFoundError, match="No chat") as raised:
            get_session(unknown)
        assert raised.value.session_id == unknown


def test_a_call_is_running_only_in_a_live_turn(cursor):
    with cursor.back_at(1e9):
        crashed = cursor.new_chat()
        crashed.prompt("go")
        crashed.shell("sleep 1", None)
    live = cursor.new_chat()
    opened_early = {chat: get_session(chat.id) for chat in (crashed, live)}
    for step in (lambda: cursor.back_at(1e9), cursor.batch):
        with step():
            live.prompt("go")
            live.shell("sleep 1", None)

    def statuses(chat):
        return [call.status for message in opened_early[chat].messages for call in message.tool_calls]

    assert (statuses(crashed), statuses(live)) == (["cancelled"], ["cancelled", "running"])


def test_data_path_takes_every_form(home):
    with ScriptedCursor(home / "data" / "User") as cursor:
        chat = talk(cursor)
        inner = cursor.workspace_db(chat.workspace).path
    lone = home / "copy.vscdb"
    lone.write_bytes(cursor.db.path.read_bytes())
    for path in ("~/data/User/", "~/data", "~/data/User/workspaceStorage/", cursor.db.path, inner, lone):
        assert ids(data_path=path) == [chat.id], path


def test_workspace_matches_any_spelling_of_that_folder_only(cursor, home):
    (home / "shop").mkdir()
    (home / "link").symlink_to(home / "shop")
    chat = talk(cursor, workspace=str(home / "shop"))
    talk(cursor, workspace=str(home / "shop2"))
    for spelling in (home / "shop", "~/shop/", "~/link", f"file://{home}/shop", f"{home}/x/../shop"):
        assert ids(workspace=spelling) == [chat.id], spelling


@pytest.mark.parametrize(
    ("field", "value"),
    [("limit", 0), ("limit", "5"), ("offset", -1), ("context", -1), ("workspace", "shop"), ("data_path", 3)],
)
def test_bad_config_names_the_field(field, value):
    with pytest.raises(InvalidConfigError, match=field) as raised:
        LibraryConfig(**{field: value})
    error = pickle.loads(pickle.dumps(raised.value))
    assert (error.field, error.value, isinstance(error, BridgeError)) == (field, value, True)


def test_no_data_says_where_it_looked(home):
    for given, path in ((None, home / ".config/Cursor/User"), ("~/nope", home / "nope"), (home, home)):
        with pytest.raises(DatabaseNotFoundError) as raised:
            ids(data_path=given)
        assert raised.value.path == path


def test_locked_and_garbled_databases_are_errors_of_their_own(cursor):
    talk(cursor)
    with cursor.locked(), pytest.raises(DatabaseLockedError) as raised:
        list_sessions()
    assert raised.value.path == cursor.db.path
    cursor.delete_database()
    cursor.db.path.write_text("something else" * 50)
    with pytest.raises(DatabaseUnreadableError, match="not a database"):
        list_sessions()


def test_damaged_bubble_warns_and_the_rest_loads(cursor, caplog):
    chat = talk(cursor)
    chat.put_raw(chat.reserve(), '{"type": 2, "text": "half a sen')
    chat.put_raw(chat.reserve(), b"\xff\x00")
    chat.reserve()
    chat.put_raw("orphan", {"type": 2, "text": "left over"})
    chat.say("end")
    messages = get_session(chat.id).messages
    assert [(message.content, message.metadata.corrupted) for message in messages[1:]] == [
        ("because", False),
        ("half a sen", True),
        ("[This message could not be read]", True),
        ("end", False),
    ]
    assert caplog.text.count("is damaged") == 2


def test_newer_format_warns_once(cursor, caplog):
    roots.warn_of_newer_format.cache_clear()
    for chat in (talk(cursor), talk(cursor)):
        chat.root["_v"] = 99
        chat.save()
    assert len(ids()) == len(ids()) == 2
    assert caplog.text.count("version 99") == 1


def test_every_public_name_loads_but_only_when_used():
    code = "import sys; before = set(sys.modules); import bridge; print(*set(sys.modules) - before)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["bridge"]
    assert [getattr(bridge, name).__name__ for name in bridge.__all__] == bridge.__all__
    assert not hasattr(bridge, "list_session")


def test_the_parts_of_all_messages_are_the_chat_in_its_recorded_order(cursor):
    chat = cursor.new_chat()
    chat.prompt("go")
    for act, text in ((chat.think, "hm"), (chat.shell, "ls"), (chat.think, "so"), (chat.say, "ok"), (chat.shell, "rm")):
        act(text)
    parts = [part for message in get_session(chat.id).messages for part in message.parts]
    told = [f"{part.kind} {part.text or part.tool_call.params['command']}" for part in parts]
    assert told == ["text go", "thinking hm", "tool_call ls", "thinking so", "text ok", "tool_call rm"]
