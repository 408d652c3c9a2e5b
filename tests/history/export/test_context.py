import os
import sqlite3
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bridge import analyze_session, export_session
from bridge.cursor.context.config import MAX_TEXT_BYTES
from bridge.cursor.layouts.transcripts import slug
from bridge.demo.cursor import rows
from tests.history.export.chats import each, everywhere, exported, put
from tests.tiers import scale_examples


def test_every_kind_of_attachment_is_kept(cursor):
    document = exported(everywhere(cursor, "it"))
    kinds = ["file", "folder", "image", "link", "link", "commit", "pullRequest", "terminal", "quote", "doc"]
    assert [item["type"] for item in each(document, "attachments")] == kinds
    assert all(document["context"].values())
    assert each(document, "webSearches") == [{"query": "it", "results": [{"url": "it", "title": "it"}]}]


def test_text_from_the_chat_and_from_today_s_disk_are_told_apart(chat, project):
    put(project / "a.py", "today\n")
    lines = {"selectionStartLineNumber": 9, "positionLineNumber": 4}
    selection = {"uri": rows.uri(f"{project}/a.py"), "range": lines, "text": "```py\nthen\n```"}
    chat.prompt("Go", context={"selections": [selection]})
    chat.prompt("Again", files=["a.py"])
    chat.prompt("And again", files=["a.py"])
    assert [(f["content"], f["selection"], f["source"]) for f in exported(chat)["context"]["files"]] == [
        ("then", {"start": 4, "end": 9}, "chat"),
        ("today\n", None, "disk"),
    ]


def test_a_file_that_is_gone_binary_huge_or_no_file_is_noted_and_skipped(chat, project):
    put(project / "binary", "a\0b")
    put(project / "huge", "a" * (MAX_TEXT_BYTES + 1))
    os.mkfifo(project / "pipe")
    chat.prompt("Go", files=["gone", "binary", "huge", "pipe", "nul\0"])
    files = exported(chat)["context"]["files"]
    assert [file["note"] for file in files] == ["gone", "binary", "too large", "not a regular file", "unreadable"]
    assert {file["content"] for file in files} == {None}


def test_a_remote_chat_s_path_is_not_read_from_this_machine(cursor, project):
    chat = cursor.new_chat(f"vscode-remote://ssh-remote%2Bbox{project}")
    chat.prompt("Go", files=[str(put(project / "a.py", "local"))])
    assert exported(chat)["context"]["files"][0]["note"] == "on another machine"


def test_rules_come_from_the_chat_the_project_and_the_user(cursor, chat, project, home):
    for name in (".cursor/rules/api/style.mdc", ".cursor/rules/tests.mdc", "AGENTS.md"):
        put(project / name, "today")
    (project / ".cursorrules").symlink_to(put(home / "id_rsa", "a key"))
    cursor.put("aicontext.personalContext", "Be brief", "ItemTable")
    prompt = chat.prompt("Go", rules=["tests.mdc"])
    cursor.put(f"messageRequestContext:{chat.id}:{prompt}", {"cursorRules": [{"name": "style", "body": "then"}]})
    document = exported(chat)
    found = [
        (r["path"].split("/")[-1], r["content"], r["source"], bool(r["appliedAt"])) for r in document["cursorRules"]
    ]
    assert found == [
        ("tests.mdc", "today", "disk", True),
        ("style.mdc", "then", "chat", True),
        ("AGENTS.md", "today", "disk", False),
        (".cursorrules", None, "disk", False),
        ("User rules", "Be brief", "disk", False),
    ]
    assert document["messages"][0]["context"]["rules"] == [rule["path"] for rule in document["cursorRules"][:2]]


def test_mcp_servers_show_their_tools_and_never_their_settings(cursor, chat, project, home):
    private = {"env": {"A": "zzsecret"}, "headers": {"B": "zzsecret"}, "args": ["zzsecret"], "url": "zzsecret"}
    put(home / ".cursor/mcp.json", {"mcpServers": {"my-db": private, "off": {}}})
    put(project / ".cursor/mcp.json", '{"mcpServers": {"own": {"url": "http://a"}, // ours\n}}')
    put(home / ".cursor/projects" / slug(str(project)) / "mcps/user-my-db/tools/explain.json", {})
    cursor.put("mcpService.knownServerIds", ["user-removed", "project-0-other-x", "browser"], "ItemTable")
    cursor.workspace_db(str(project)).put("cursor/disabledMcpServers", ["user-off"], "ItemTable")
    chat.prompt("Go")
    chat.tool("mcp-my-db-run-query", {"sql": "select 1"}, {})
    chat.tool("call_mcp_tool", {"server": "user-gone", "toolName": "ping"}, {})
    document = exported(chat)
    assert [call["server"] for call in each(document, "toolCalls")] == ["my-db", "gone"]
    assert {s["name"]: (s["enabled"], s["tools"], s["source"]) for s in document["mcpConfiguration"]["servers"]} == {
        "my-db": (True, ["explain", "run-query"], "disk"),
        "gone": (None, ["ping"], "chat"),
        "off": (False, [], "disk"),
        "own": (True, [], "disk"),
        "browser": (True, [], "disk"),
    }
    assert "zzsecret" not in export_session(chat.id, redact=False)


def test_a_subagent_and_its_parent_name_each_other(chat):
    chat.prompt("Go")
    child = chat.subagent("Count", "Count the words")
    assert each(exported(chat), "toolCalls")[0]["subagentId"] == child.id
    assert exported(child)["session"]["parentId"] == chat.id


def test_plans_questions_and_to_dos_read_as_prose(chat):
    chat.plan("1. Copy")
    chat.ask_question("When?", ["Now", "Later"])
    chat.todos({"Copy": "completed", "Switch": "pending"})
    texts = [call["text"] for call in each(exported(chat), "toolCalls")]
    assert texts == ["1. Copy", "When?\n- Now\n- Later", "☑ Copy  \n☐ Switch"]


def test_a_checkpoint_lists_its_files(cursor, chat):
    cursor.put(f"checkpointId:{chat.id}:c1", {"files": [{"uri": rows.uri("/a.py")}]})
    chat.prompt("Go", checkpointId="c1")
    assert exported(chat)["messages"][0]["checkpointFiles"] == ["/a.py"]


def test_recorded_and_estimated_durations_are_kept_apart(chat):
    chat.prompt("Go")
    chat.shell("timed")
    chat.order[-1] |= {"startedAtMs": 5000, "completedAtMs": 5250}
    chat.shell("untimed")
    chat.shell("last, so that only the user's pause follows")
    chat.prompt("Thanks")
    calls = each(exported(chat), "toolCalls")
    assert [(call["duration"], call["estimatedDuration"]) for call in calls] == [
        (250, None),
        (None, 1000),
        (None, None),
    ]


def test_tokens_on_a_bubble_with_no_text_join_the_reply(chat):
    chat.prompt("Go")
    chat.say("Done")
    chat.add({"tokenCount": {"inputTokens": 900, "outputTokens": 40}})
    assert [message["tokenCount"] for message in exported(chat)["messages"]] == [None, {"input": 900, "output": 40}]


KEYS = (
    "context selections fileSelections cursorRules mcpDescriptors images tools uri path range text lines name richText "
    "checkpointId tokenCount inputTokens contextWindowStatusAtCreation tokensUsed webReferences startLineNumber "
    "diff chunks diffString oldStart precomputedDiff afterContentId edits old_string patch startedAtMs files"
)
keys = st.sampled_from(KEYS.split())
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=6),
    max_leaves=20,
)


@pytest.mark.parametrize("format", ["markdown", "html"])
@settings(max_examples=scale_examples(60))
@given(fields=st.dictionaries(keys, values, max_size=8))
@pytest.mark.first_case_quick
def test_fields_of_any_type_never_stop_an_export(cursor, format, fields):
    chat = cursor.new_chat()
    chat.add({**fields, "text": "Go"}, rows.USER)
    chat.add({**fields, "text": "Done"})
    chat.tool("edit_file_v2", {**fields, "path": "a.py"}, fields, additional=fields)
    assert "Done" in export_session(chat.id, format=format)
    assert analyze_session(chat.id).tool_usage.calls == 1


@pytest.mark.parametrize(
    ("stored", "rules"), [('"Never" say "sorry"', ['"Never" say "sorry"']), ('"a\\nb"', ["a\nb"]), ('""', [])]
)
def test_personal_rules_keep_their_own_quotes(cursor, chat, stored, rules):
    chat.turn("Hi", "Hello")
    with closing(sqlite3.connect(cursor.db.path, isolation_level=None)) as db:
        db.execute("INSERT INTO ItemTable VALUES ('aicontext.personalContext', ?)", (stored,))
    assert [rule["content"] for rule in exported(chat)["cursorRules"]] == rules
