"""The older and the outlying layouts, and the inputs that broke other readers."""

import hashlib
import json
import os

import pytest

from bridge import LibraryConfig, SessionNotFoundError, get_session, list_sessions, search_sessions
from bridge.cursor.watch.reader import LiveReader
from tests.history.profiles import (
    bare_chat,
    contents,
    line,
    listing,
    places,
    prompt_line,
    store,
    talk,
    transcript,
    workspace,
)
from tests.needs import sample

HELLO = prompt_line("hello")


def test_null_and_cut_off_roots_leave_the_other_chats_alone(cursor, caplog):
    good = talk(cursor)
    for number, value in enumerate([None, "", '{"composerId": "cut", "name": "Hal', "[]", "null", 7, b"\xff"]):
        cursor.db.write("cursorDiskKV", {"key": f"composerData:bad{number}", "value": value})
    assert list(places()) == [good.id]
    assert "bad2 is damaged" in caplog.text


def test_chat_whose_root_is_cut_off_keeps_its_name_and_messages(cursor):
    chat = talk(cursor, name="Saved", listed=False)
    cursor.put(f"composerData:{chat.id}", '{"name": "Saved", "fullConversationHeadersOnly": [{"bubb')
    assert (get_session(chat.id).name, contents(chat.id)) == ("Saved", ["why", "because"])


def test_migrated_workspace_attributes_by_header_or_pane_or_not_at_all(cursor):
    for chat_id in ("by-header", "by-pane", "selected", "nowhere"):
        bare_chat(cursor, chat_id)
    cursor.db.write("composerHeaders", {"composerId": "by-header", "workspaceId": "w", "value": "{}"})
    items = {
        "composer.composerData": {"selectedComposerIds": ["selected", "never-saved"]},
        "workbench.panel.composerChatViewPane.p1": {"workbench.panel.aichat.view.by-pane": {"size": 1}},
    }
    workspace(cursor, "w", {"folder": "file:///app"}, **items)
    assert places() == {"by-header": "/app", "by-pane": "/app", "selected": "/app", "nowhere": None}
    assert get_session("by-pane").workspace == "/app"


@pytest.mark.parametrize(
    ("described", "place"),
    [
        ({"workspace": "file:///gone/all.code-workspace"}, "/gone/all.code-workspace"),
        ({"workspace": "vscode-remote://wsl%2BUbuntu/a.code-workspace"}, "vscode-remote://wsl+Ubuntu/a.code-workspace"),
        ({"folder": "file:///h%3A/My%20App"}, "H:\\My App"),
        ({"folder": "vscode-remote://tunnel%2Bbox/srv/app"}, "vscode-remote://tunnel+box/srv/app"),
    ],
)
def test_workspace_is_listed_once_under_its_full_identity(cursor, described, place):
    bare_chat(cursor, "c")
    workspace(cursor, "w", described, **listing("c"))
    talk(cursor, workspace="/srv/app")
    talk(cursor, workspace="vscode-remote://tunnel%2Bother/srv/app")
    assert places(workspace=place) == places(workspace=next(iter(described.values()))) == {"c": place}


def test_all_storage_folders_of_one_project_are_found_despite_a_broken_one(cursor):
    for name in "abc":
        bare_chat(cursor, name)
        workspace(cursor, name, {"folder": "file:///app"}, **listing(name, "a"))
    workspace(cursor, "broken", "?")
    (cursor.user_dir / "workspaceStorage/broken/state.vscdb").write_text("garbage" * 99)
    (cursor.user_dir / "workspaceStorage/.DS_Store").touch()
    assert places(workspace="/app") == dict.fromkeys("abc", "/app")


def test_ids_that_are_not_uuids_read_like_any_other(cursor):
    for chat_id in ("task-abc", "a:b", "é"):
        bare_chat(cursor, chat_id)
        assert [(message.id, message.content) for message in get_session(chat_id).messages] == [("x/t:1", "hello")]
    assert len(search_sessions("hello", LibraryConfig(include_hidden=True))) == 3


def test_layout_a(cursor):
    lexical = json.dumps({"root": {"children": [{"type": "paragraph", "children": [{"text": "And then?"}]}]}})
    bubbles = [
        {"type": "user", "delegate": {"a": "Why?"}},
        {"type": "ai", "rawText": "Because", "modelType": "gpt-4"},
        {"type": "user", "initText": lexical},
        {"type": "user"},
    ]
    tabs = [
        {"tabId": "t1", "chatTitle": "Regex help", "lastSendTime": 1725000000000, "bubbles": bubbles},
        {"tabId": "t2", "bubbles": [{"type": "user"}]},
    ]
    workspace(cursor, "w", {"folder": "file:///app"}, **{"workbench.panel.aichat.view.aichat.chatdata": {"tabs": tabs}})
    cursor.delete_database()
    (session,) = list_sessions().data
    assert (session.name, session.workspace, session.timestamp.year) == ("Regex help", "/app", 2024)
    assert [(message.role, message.content, message.model) for message in session.messages] == [
        ("user", "Why?", None),
        ("assistant", "Because", "gpt-4"),
        ("user", "And then?", None),
    ]


def test_layout_b(cursor):
    calls = {"b2": {"name": "read_file", "status": "completed", "params": '{"targetFile": "a.py"}'}}
    conversation = [{"bubbleId": "b1", "type": 1, "text": "Look"}, {"bubbleId": "b2", "type": 2, "text": "Looking"}]
    capabilities = [{"type": 15, "data": {"bubbleDataMap": json.dumps(calls)}}]
    cursor.put(
        "composerData:b", {"createdAt": 1730000000000, "conversation": conversation, "capabilities": capabilities}
    )
    session = get_session("b")
    assert contents("b") == ["Look", "Looking"]
    assert (session.messages[1].tool_calls[0].files, session.messages[1].timestamp) == (["a.py"], session.timestamp)


def test_real_transcript_gives_the_known_answers(home):
    transcript(home, "t", sample("agent-transcript.jsonl").read_text())
    messages = get_session("t").messages
    prompts = [message.content for message in messages if message.role == "user"]
    assert prompts == ["Generate a file with all the HBO shows from the 90's in it"]
    assert sum(len(message.tool_calls) for message in messages) == 10
    assert "[REDACTED]" not in repr(messages)


def test_cli_acp_and_transcripts_need_no_user_folder(home):
    reply = [
        {"type": "reasoning", "text": "Hm", "providerOptions": {"cursor": {"modelName": "gpt-5"}}},
        {"type": "text", "text": "Running"},
        {"type": "tool-call", "toolCallId": "1", "toolName": "Shell", "args": {"command": "ls"}},
        {"type": "tool-call", "toolCallId": "2", "toolName": "Read", "args": {"path": "a"}},
    ]
    messages = [
        {"role": "system", "content": "You are"},
        {"role": "user", "content": "<user_info>OS</user_info> and more"},
        {"role": "user", "content": [{"type": "text", "text": "<user_query>List</user_query>"}]},
        {"role": "assistant", "content": reply},
        {"role": "tool", "content": [{"type": "tool-result", "toolCallId": "2", "result": "gone", "isError": True}]},
        {"role": "tool", "content": [{"type": "tool-result", "toolCallId": "1", "result": "a.py"}]},
        b'{"role": "assistant", "content": "cut o',
    ]
    store(home / ".cursor/chats/md5/cli", messages, {"cwd": "/home/dev/shop"}, name="Files", createdAt=1790000000000)
    store(home / ".cursor/acp-sessions/acp", messages[2:3], blobEncryptionKey="KEY")
    (home / ".cursor/chats/md5/no-store").mkdir()
    (home / ".cursor/chats/md5/garbled").mkdir()
    (home / ".cursor/chats/md5/garbled/store.db").write_text("garbage" * 99)
    transcript(home, "cli", HELLO)
    transcript(home, "t", HELLO)

    assert places() == {"cli": "/home/dev/shop", "acp": None, "t": "/home/dev/shop"}
    assert (get_session("cli").name, contents("cli")) == ("Files", ["List", "Running", "cut o"])
    answer = get_session("cli").messages[1]
    assert (answer.thinking, answer.model) == ("Hm", "gpt-5")
    outcomes = [(call.status, call.result, call.error) for call in answer.tool_calls]
    assert outcomes == [("completed", "a.py", None), ("error", None, "gone")]
    assert [hit.session.id for hit in search_sessions("running")] == ["cli"]


def test_cli_chat_is_placed_by_the_hash_of_a_known_project(home):
    store(home / ".cursor/chats" / hashlib.md5(b"/app").hexdigest() / "cli", [{"role": "user", "content": "hi"}])
    assert (places(), places(workspace="/app")) == ({"cli": None}, {"cli": "/app"})


def test_transcript_folder_is_matched_to_a_known_project_and_never_reversed(cursor, home):
    cursor.workspace_db("/home/dev/my-app")
    transcript(home, "known", HELLO, "home-dev-my-app")
    transcript(home, "unknown", HELLO, "home-dev-other-app")
    assert places() == {"known": "/home/dev/my-app", "unknown": None}

    cursor.workspace_db("/home/dev/my/app")
    read = {"type": "tool_use", "name": "Read", "input": {"path": "/home/dev/my-app/a.py"}}
    transcript(home, "telling", HELLO + line("assistant", "", read), "home-dev-my-app")
    assert places() == {"known": None, "telling": "/home/dev/my-app", "unknown": None}


@pytest.mark.parametrize(
    ("tag", "expected"),
    [
        ("Friday, May 1, 2026, 9:05 AM (UTC+2)", "2026-05-01T09:05:00+02:00"),
        ("Friday, May 1, 2026, 12:05\u202fAM (UTC-3:30)", "2026-05-01T00:05:00-03:30"),
        ("Tuesday, Sep 1, 2026, 12:30 PM (UTC)", "2026-09-01T12:30:00+00:00"),
    ],
)
def test_transcript_keeps_its_tagged_time_and_its_finished_lines(home, caplog, tag, expected):
    prompt = line("user", f"<timestamp>{tag}</timestamp>\n<user_query>\nHi\n</user_query>")
    transcript(home, "t", prompt + line("assistant", "Hello") + '{"role": "assistant", "message": {"con')
    (session,) = list_sessions().data
    assert session.timestamp.isoformat() == session.messages[0].timestamp.isoformat() == expected
    assert (contents("t"), caplog.text) == (["Hi", "Hello"], "")


def test_transcript_with_no_time_is_dated_by_its_file_and_its_messages_not_at_all(home):
    os.utime(transcript(home, "t", HELLO), (1e9, 1e9))
    session = get_session("t")
    assert (session.timestamp.year, session.messages[0].timestamp) == (2001, None)


def test_plain_text_transcripts_subagents_and_contentless_ones(home):
    text = "user:\n<user_query>\nHi\n</user_query>\n\nassistant:\n[Thinking] Hm\n[Tool call] Read\n  path: a.py\n\n"
    transcript(home, "", text + "[Tool result] Read\n\nassistant:\nDone\n", name="old.txt")
    transcript(home, "", HELLO, name="parent/subagents/child.jsonl")
    transcript(home, "ended", '{"type":"turn_ended","status":"success"}\n')
    assert list(places()) == ["old"]
    assert (contents("old"), contents("child")) == (["Hi", "[Read a.py]", "Done"], ["hello"])
    assert get_session("old").messages[2].thinking == "Hm"


def test_database_wins_over_a_transcript_unless_it_has_nothing(cursor, home):
    talk(cursor, id="both")
    talk(cursor, id="deleted").delete()
    cursor.new_chat("/app", "Named", "hollow")
    for chat_id in ("both", "deleted", "hollow", "alone"):
        transcript(home, chat_id, HELLO)
    assert places() == {"both": "/home/dev/shop", "hollow": "/app", "alone": "/home/dev/shop"}
    assert (contents("both"), contents("hollow"), get_session("hollow").name) == (
        ["why", "because"],
        ["hello"],
        "Named",
    )
    with pytest.raises(SessionNotFoundError):
        get_session("deleted")

    daemon = LiveReader(None)
    assert {head.id for head in daemon.scan({}).heads} == {"both", "hollow"}
    daemon.close()


def test_cli_placeholder_name_does_not_hide_a_real_one(home):
    store(home / ".cursor/chats/md5/c", [{"role": "user", "content": "hi"}], {"title": "New Agent"}, name="Files")
    assert get_session("c").name == "Files"
