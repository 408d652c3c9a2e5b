"""Chats that the editor did not store: the CLI's, and those that survive only as transcripts."""

from types import SimpleNamespace

import pytest

from bridge import export_session
from bridge.history.export.options import FORMATS
from tests.history.export.chats import each, exported
from tests.history.profiles import line, store, transcript


def call(call_id, name, **arguments):
    return {"type": "tool-call", "toolCallId": call_id, "toolName": name, "args": arguments}


def result(call_id, text, **more):
    return {"role": "tool", "content": [{"type": "tool-result", "toolCallId": call_id, "result": text, **more}]}


@pytest.fixture
def cli_chat(home):
    blocks = [
        {"type": "reasoning", "text": "Plan it", "signature": "OPAQUE"},
        {"type": "text", "text": "Editing"},
        call("1", "StrReplace", path="/shop/a.py", old_string="old", new_string="new"),
        call("2", "Shell", command="make"),
        call("3", "Read", path="b.py"),
    ]
    messages = [
        {"role": "system", "content": "OPAQUE"},
        {"role": "user", "content": "<user_query>Rename it</user_query>"},
        {"role": "assistant", "content": blocks, "providerOptions": {"cursor": {"modelName": "gpt-5"}}},
        result("1", "ok"),
        result("2", "no rule", isError=True),
    ]
    store(home / ".cursor/chats/0/cli", messages, {"cwd": "/shop"}, name="Rename", blobEncryptionKey="OPAQUE")
    return SimpleNamespace(id="cli")


@pytest.fixture
def logged_chat(home):
    prompt = "<timestamp>Friday, May 1, 2026, 9:05 AM (UTC+2)</timestamp><user_query>Rename it</user_query>"
    patch = {"type": "tool_use", "name": "ApplyPatch", "input": "*** Update File: a.py\n@@\n-old\n+new\n"}
    mcp = {"type": "tool_use", "name": "CallMcpTool", "input": {"server": "user-github", "toolName": "issues"}}
    transcript(home, "log", line("user", prompt) + line("assistant", "Editing", patch, mcp) + '{"role": "OPAQUE')
    return SimpleNamespace(id="log")


def test_a_cli_chat_exports_with_its_thinking_results_and_diffs(cli_chat):
    document = exported(cli_chat)
    assert (document["session"]["models"], document["environment"]["workspace"]) == (["gpt-5"], "/shop")
    assert [thought["text"] for thought in each(document, "thinking")] == ["Plan it"]
    assert [(c["status"], c["output"], c["error"]) for c in each(document, "toolCalls")] == [
        ("completed", "ok", None),
        ("error", None, "no rule"),
        ("cancelled", None, None),
    ]
    (change,) = each(document, "codeChanges")
    assert (change["diff"], change["note"]) == (
        "--- a/a.py\n+++ b/a.py\n@@ -1,1 +1,1 @@\n-old\n+new\n",
        "line numbers were not recorded",
    )


def test_a_transcript_exports_with_its_own_time_zone_its_servers_and_its_patches(logged_chat):
    document = exported(logged_chat)
    assert document["session"]["createdAt"] == document["messages"][0]["timestamp"] == "2026-05-01T09:05:00+02:00"
    assert [(s["name"], s["tools"]) for s in document["mcpConfiguration"]["servers"]] == [("github", ["issues"])]
    assert [(change["file"], change["linesAdded"]) for change in each(document, "codeChanges")] == [("a.py", 1)]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("source", ["cli_chat", "logged_chat"])
@pytest.mark.first_case_quick
def test_every_format_has_the_words_and_none_of_the_wrappers(request, source, format):
    text = export_session(request.getfixturevalue(source).id, format=format, redact=False)
    assert [word for word in ("Rename it", "Editing", "OPAQUE", "user_query") if word in text] == [
        "Rename it",
        "Editing",
    ]
