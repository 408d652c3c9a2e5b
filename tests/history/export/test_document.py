import json
import shutil
from zlib import crc32

import jsonschema
import pytest

from bridge import BridgeError, LibraryConfig, export_session, get_session, list_sessions
from bridge.cursor.locate import default_user_dir
from bridge.demo.cursor import SECRET, ScriptedCursor
from bridge.history.export.document import VERSION, schema
from bridge.history.export.options import FORMATS
from tests.history.export.chats import SCHEMA, each, exported, put
from tests.needs import sample


def test_the_published_schema_is_the_code_s_own():
    assert json.loads(SCHEMA.read_text()) == schema(), (
        "run: python -m bridge.history.export.document > docs/export.schema.json"
    )


def test_the_version_changes_with_the_keys():
    shapes = [schema(), *schema()["$defs"].values()]
    keys = sorted(sorted(shape["properties"]) for shape in shapes)
    assert (VERSION, crc32(json.dumps(keys).encode())) == ("1.1.0", 2457558688), "raise VERSION too"


def test_the_schema_refuses_a_message_without_its_keys(chat):
    chat.turn("Hi", "Hello")
    document = exported(chat)
    del document["messages"][0]["toolCalls"]
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(document, schema())


def test_the_schema_takes_an_export_from_before_keys_were_added(chat):
    chat.turn("Hi", "Hello")
    document = exported(chat)
    del document["environment"]["repository"], document["environment"]["branch"], document["messages"][0]["parts"]
    document["version"] = "1.0.0"
    assert jsonschema.Draft202012Validator(schema()).is_valid(document)


def test_the_real_chat_exports_whole(real_chat):
    document = exported(real_chat)
    calls, changes = each(document, "toolCalls"), each(document, "codeChanges")
    assert [call["status"] for call in calls] == ["completed"] * 6 + ["error"] + ["completed"] * 3
    assert [change["type"] for change in changes] == ["create", "edit", "create"]
    assert changes[1]["diff"] == (
        "--- a/notes.md\n+++ b/notes.md\n@@ -1,2 +1,2 @@\n"
        "-scratch — feature elicitation\n+fixture — feature elicitation\n this file will be edited and searched.\n"
    )
    assert [[t["duration"] for t in message["thinking"]] for message in document["messages"][:3]] == [[], [4705], []]
    assert document["session"]["totalTokens"] is None
    assert document["session"]["subagentIds"] == [calls[-1]["subagentId"]]
    assert document["messages"][0]["checkpointId"] == "78b538ed-72ac-4d9d-928a-600dad480e64"
    assert document["messages"][-1]["contextWindow"] == {"used": 14942, "limit": 200000, "basis": "recorded"}
    assert list(document["summary"].values()) == [0, 2, 0, 9, 1, 10, 0]


@pytest.mark.parametrize("format", FORMATS)
def test_the_real_chat_s_keys_stay_out_even_unredacted(real_chat, format):
    text = export_session(real_chat.id, format=format, redact=False)
    assert real_chat.root["blobEncryptionKey"] not in text
    assert real_chat.root["speculativeSummarizationEncryptionKey"] not in text
    said = {"json": '"totalTokens": null', "markdown": "**Tokens:** not recorded", "html": "tokens not recorded"}
    assert said[format] in text


def test_messages_are_the_library_s_one_for_one(chat):
    chat.prompt("Go")
    chat.think("First")
    chat.shell("ls")
    chat.add({"modelInfo": {"modelName": "gpt-5"}})
    chat.say("Done")
    chat.put_raw(chat.say("Lost"), "{")
    chat.add({})
    chat.prompt("More")
    chat.think("Only a thought")
    mine, theirs = exported(chat)["messages"], get_session(chat.id).messages
    assert [(m["id"], m["model"]["name"], m["corrupted"]) for m in mine] == [
        (m.id, m.model, m.metadata.corrupted) for m in theirs
    ]
    assert mine[2]["model"] == {"name": "gpt-5", "provider": "openai"}


@pytest.mark.parametrize("layout", "CDEF")
def test_every_editor_layout_exports(layout):
    with ScriptedCursor(default_user_dir(), layout) as cursor:
        chat = cursor.new_chat()
        chat.prompt("Go")
        chat.edit_file("a.py", "a\n", "b\n")
    assert each(exported(chat), "codeChanges")[0]["diff"].endswith("-a\n+b\n")
    assert SECRET not in export_session(chat.id, redact=False)


def test_the_oldest_layouts_export(cursor):
    selection = {"uri": {"path": "/gone/a.py"}, "text": "```py\nx = 1\n```"}
    bubbles = [{"type": "user", "text": "Why?", "selections": [selection]}, {"type": "ai", "rawText": "Because"}]
    tabs = {"tabs": [{"tabId": "tab", "bubbles": bubbles}]}
    cursor.workspace_db("/home/dev/shop").put("workbench.panel.aichat.view.aichat.chatdata", tabs, "ItemTable")
    reply = {
        "type": 2,
        "text": "Done",
        "tokenCount": 7,
        "allThinkingBlocks": [{"thinking": "Hm"}],
        "toolResults": [{"toolName": "read_file", "result": "text"}],
        "mcpDescriptors": [{"serverName": "github", "tools": [{"toolName": "get_issue"}]}],
    }
    prompt = {"type": "user", "text": "Go", "createdAt": 1_700_000_000_000, "tokenCount": 3}
    cursor.put("composerData:inline", {"composerId": "inline", "conversation": [prompt, reply]})
    assert exported("tab")["context"]["files"][0]["content"] == "x = 1"
    inline = exported("inline")
    assert inline["session"]["totalTokens"] == 10
    assert inline["messages"][0]["timestamp"] == "2023-11-14T22:13:20Z"
    assert (each(inline, "thinking")[0]["text"], each(inline, "toolCalls")[0]["output"]) == ("Hm", "text")
    assert inline["mcpConfiguration"]["servers"][0]["tools"] == ["get_issue"]


def test_a_transcript_exports_with_no_database_at_all(home):
    path = put(home / ".cursor/projects/p/agent-transcripts/t1/t1.jsonl", "")
    shutil.copy(sample("agent-transcript.jsonl"), path)
    document = exported(list_sessions(LibraryConfig()).data[0].id)
    assert document["summary"]["toolCallsCount"] == 10
    assert "+HBO shows that aired" in each(document, "codeChanges")[0]["diff"]
    assert all("HBO shows" in export_session("t1", format=format) for format in FORMATS)


@pytest.mark.parametrize("format", FORMATS)
def test_an_empty_chat_exports(chat, format):
    assert "Fix login" in export_session(chat.id, format=format)
    assert exported(chat)["messages"] == []


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("part", ["content", "thinking", "tools", "diffs", "context", "rules"])
def test_leaving_a_part_out_removes_it_and_nothing_else(chat, project, format, part):
    put(project / "AGENTS.md", "zzrules")
    put(project / "a.txt", "zzcontext")
    chat.prompt("zzcontent", files=["a.txt"])
    chat.think("zzthinking")
    chat.shell("ls", "zztools")
    chat.tool("search_replace", {"file_path": "b.txt", "old_string": "a", "new_string": "zzdiffs"}, {})
    text = export_session(chat.id, format=format, omit=[part])
    parts = ["content", "thinking", "tools", "diffs", "context", "rules"]
    assert [name for name in parts if f"zz{name}" not in text] == [part]
    assert exported(chat, omit=[part])["omitted"] == [part]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"format": "pdf"}, "json, markdown, html"),
        ({"omit": ["tool"]}, "'tool' is not a part"),
        ({"passphrase": ""}, "empty"),
        ({"recipients": "age1nonsense"}, "not a public key"),
    ],
)
def test_a_wrong_option_is_named(chat, options, complaint):
    with pytest.raises(BridgeError, match=complaint):
        export_session(chat.id, **options)


def test_the_summary_counts_each_file_by_its_net_change(chat):
    chat.prompt("Go")
    chat.edit_file("new.py", "", "a\n")
    chat.edit_file("new.py", "a\n", "b\n")
    chat.edit_file("old.py", "a\n", "a\nb\n")
    chat.edit_file("scratch.py", "", "a\n")
    for name in ("scratch.py", "dead.py"):
        chat.tool("delete_file", {"relativeWorkspacePath": name}, {})
    assert list(exported(chat)["summary"].values())[:5] == [1, 1, 1, 4, 1]


def test_markdown_keeps_its_shape_around_stray_fences(chat):
    from markdown_it import MarkdownIt

    chat.rename("# <b>Bold</b> | *title*")
    chat.prompt("Go")
    chat.say("Cut off in\n```python\ncode")
    chat.shell("cat `x`", "```\n## Not a heading\n````")
    page = MarkdownIt().render(export_session(chat.id, format="markdown"))
    assert "<h1># &lt;b&gt;Bold&lt;/b&gt; | *title*</h1>" in page
    assert [part.partition("<")[0] for part in page.split("<h2>")[1:]] == ["Environment", "Conversation", "Summary"]


@pytest.mark.parametrize("format", FORMATS)
def test_absurdly_nested_input_still_exports(chat, format):
    call = {"name": "odd", "status": "completed", "params": '{"a":' + "[" * 700 + "]" * 700 + "}"}
    chat.add({"toolFormerData": call})
    assert "nested too deeply" in export_session(chat.id, format=format)
