import json
import subprocess
import sys

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge.cursor import decoding, heads, roots
from bridge.cursor.bubbles import decode_bubble
from bridge.cursor.decoding import decode, rich_text
from bridge.cursor.layouts import agent_store, lists, transcripts

WORDS = st.sampled_from(
    [
        *("completed", "loading", "error", "Requested", "pending", "rejected", "aborted", "user", "assistant", "text"),
        *("ask_question", "create_plan", "edit_file_v2", "mcp-a-b", "tool_use", "tool-call", "doc", "file:///c%3A/x"),
        *("2026-06-01T10:00:00Z", "0001-01-01T00:00:00+23:00", "\ud83d"),
    ]
)
KEYS = st.sampled_from(
    "text type name status uri path id root children content questions options reviewData tools output exitCode "  # noqa: SIM905
    "modelName environment parentComposerId bubbleId data bubbleDataMap paths patch count message".split()
)
LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | WORDS | st.text(st.characters(), max_size=8)
JSON = st.recursive(
    LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4), max_leaves=8
)
MAYBE_NESTED = JSON | JSON.map(json.dumps)


def shaped(names, **special):
    return st.fixed_dictionaries({}, optional=dict.fromkeys(names.split(), MAYBE_NESTED) | special)


CALLS = shaped(
    "tool toolCallId params rawArgs result error userDecision additionalData toolCallBinary",
    name=WORDS,
    status=WORDS | JSON,
)
BUBBLES = shaped(
    "type text richText thinking allThinkingBlocks createdAt timingInfo modelInfo errorDetails toolResults codeBlocks",
    toolFormerData=CALLS | JSON,
)
ROOTS = shaped(
    "composerId name createdAt lastUpdatedAt subagentInfo workspaceIdentifier agentLocation status unfinishedRunAt "
    "text richText todos queueItems headerLog fullConversationHeadersOnly conversation capabilities _v"
)


def bubble(keep=None, **fields):
    return decode_bubble(json.dumps({"type": 2} | fields).encode(), "b", "assistant", keep)


def call(**fields):
    return bubble(toolFormerData={"status": "completed"} | fields).tools[0]


@given(BUBBLES, st.sampled_from([None, 0, 4096]), st.none() | st.integers(0, 200))
def test_any_bubble_whole_or_cut_decodes_to_encodable_values(stored, keep, cut):
    decoded = decode_bubble(json.dumps(stored).encode()[:cut], "b", "assistant", keep)
    assert json.loads(msgspec.json.encode(decoded))["id"] == "b"


@given(st.binary(max_size=60))
def test_any_bytes_decode(raw):
    assert decode_bubble(raw, "b", "user").id == "b"
    assert all(value in raw for value in decoding.read_proto_fields(raw, 1))
    assert roots.parse_order(raw).slots == []


@given(ROOTS)
def test_any_root_or_list_entry_decodes_to_encodable_values(stored):
    raw = json.dumps(stored).encode()
    values = [
        heads.decode_list_entry(raw),
        lists.decode_header_row((1, b"c", None, b"?", 2.5, None, b"1", None, raw)),
    ]
    if root := decode(raw, roots.ROOT_DECODER):
        values += [
            heads.build_head_version(root, "c"),
            roots.read_todos(root),
            roots.read_draft(root),
            roots.read_run_status(root),
        ]
        values += [roots.has_bubbles(root), roots.read_inline_order(root.conversation, root.capabilities)]
    assert json.loads(msgspec.json.encode(values))
    assert values[1].head.id == "c"


@given(shaped("content providerOptions type error", role=WORDS, message=shaped("content")))
def test_any_transcript_line_or_store_message_decodes(stored):
    found = [
        *agent_store._message_to_bubbles("1", stored, False),
        *(transcripts._line_to_bubble("1", stored, False) or ())[:1],
    ]
    assert all(each.role in ("user", "assistant") for each in found)


@given(st.text(min_size=1), st.data())
def test_cut_off_bubble_keeps_the_start_of_its_text(text, data):
    raw = json.dumps({"type": 1, "text": text, "context": {"a": [1, 2]}}, ensure_ascii=False).encode()
    cut = data.draw(st.integers(21, len(raw) - 1))
    saved = decode_bubble(raw[:cut], "b", "assistant")
    assert (saved.is_corrupted, saved.role) == (True, "user")
    assert text.startswith(saved.text.rstrip("\ufffd"))
    assert saved.text == text or cut < raw.rindex(b', "context"')


@pytest.mark.parametrize(
    ("raw", "text"),
    [
        (b'\xef\xbb\xbf{"type":2,"text":"bom"}', "bom"),
        (rb'{"type":2,"text":"a\ud83d b \ud83d\ude00 \\ud83d"}', "a\ufffd b 😀 \\ud83d"),
        (b'{"type":2,"text":"a\xff"}', "a\ufffd"),
        (b'{"type":2,"text":"ok","createdAt":[],"modelInfo":7,"toolFormerData":"?","future":{}}', "ok"),
    ],
)
def test_odd_but_whole_rows_are_not_damage(raw, text):
    decoded = decode_bubble(raw, "b", "assistant")
    assert (decoded.text, decoded.is_corrupted) == (text, False)


@pytest.mark.parametrize(
    "damage", [b"[" * 100_000, b"1\0\0\0", b'"b\0\0', b'"b\nc"}', b"\n\n[1,}", b'"\\q"}', b"NaN}", b'1 "y":2}', b"?}"]
)
def test_text_before_any_kind_of_damage_is_saved(damage):
    saved = decode_bubble('{"text":"é",\n"x":'.encode() + damage, "b", "user")
    assert (saved.text, saved.is_corrupted) == ("é", True)


def test_time_falls_back_to_the_send_time_but_never_to_an_uptime():
    assert bubble(createdAt="2026-06-01T10:00:00.000Z").created_at == 1780308000
    assert bubble(timingInfo={"clientRpcSendTime": 1780308000000}).created_at == 1780308000
    assert bubble(timingInfo={"clientStartTime": 81234.5}).created_at is None


def test_shapes_of_older_write_ups_are_read():
    old = bubble(
        type="assistant",
        createdAt=1780308000000,
        allThinkingBlocks=[{"thinking": "hm"}],
        toolResults=[{"toolName": "read_file", "args": {"path": "a.py"}, "result": "x = 1"}],
    )
    assert (old.created_at, old.thinking) == (1780308000, "hm")
    assert (old.tools[0].files, old.tools[0].result) == (("a.py",), "x = 1")


def test_rich_text_of_both_editors():
    lexical = {"root": {"children": [{"type": "paragraph", "children": [{"text": t}]} for t in "ab"]}}
    prose_mirror = {"type": "doc", "content": [{"type": "paragraph", "content": [{"text": t}]} for t in "ab"]}
    assert [rich_text(json.dumps(lexical)), rich_text(json.dumps(prose_mirror)), rich_text("a\nb")] == ["a\nb"] * 3


@pytest.mark.parametrize(
    ("name", "params", "kind", "subject", "files"),
    [
        ("run_terminal_cmd", {"command": "ls"}, "shell", "ls", ()),
        ("read_file_v2", {"targetFile": "/a"}, "read", "/a", ("/a",)),
        ("search_replace", {"relativeWorkspacePath": "a"}, "edit", "a", ("a",)),
        ("apply_patch", {"patch": "*** Update File: a\n*** Add File: b"}, "edit", "a, b", ("a", "b")),
        ("delete_file", {"target_file": "a"}, "delete", "a", ("a",)),
        ("ripgrep_raw_search", {"pattern": "x", "path": "/src"}, "search", "x", ()),
        ("list_dir_v2", {"targetDirectory": "/src"}, "search", "/src", ()),
        ("web_fetch", {"url": "https://example.com"}, "web", "https://example.com", ()),
        ("mcp-db-query", {"tools": [{"serverName": "db", "name": "query"}]}, "mcp", "db: query", ()),
        ("task_v2", {"description": "Count"}, "task", "Count", ()),
        ("brand_new", {}, "other", "", ()),
    ],
)
def test_calls_are_classified_by_name(name, params, kind, subject, files):
    for field in ("params", "rawArgs"):
        tool = call(name=name, **{field: json.dumps(params)})
        assert (tool.name, tool.kind, tool.subject, tool.files) == (name, kind, subject, files)


def test_nameless_call_goes_by_its_number_and_an_empty_shell_is_no_call():
    assert call(tool=15).kind == "shell"
    assert bubble(text="hi", toolFormerData={"additionalData": {"status": "error"}}).tools == ()


def test_failure_is_an_error_wherever_cursor_put_its_text():
    in_error = call(name="x", status="error", error='{"clientVisibleErrorMessage":"no"}')
    in_result = call(name="x", status="error", result='{"contents":"no"}')
    assert [(tool.error, tool.result) for tool in (in_error, in_result)] == [("no", None)] * 2
    exited = call(name="x", result='{"output":"boom\\n","exitCode":2}', additionalData={"status": "error"})
    assert (exited.status, exited.error) == ("error", "boom\n[exit code 2]")


def test_mcp_approval_shows_the_tool_and_its_arguments_and_an_allowlisted_call_asks_nothing():
    params = json.dumps({"tools": [{"serverName": "db", "name": "query", "parameters": '{"sql":"DROP TABLE t"}'}]})
    asks = [
        call(name="mcp-db-query", status="loading", params=params, additionalData={"reviewData": review}).ask
        for review in ({"status": "Requested"}, {"status": "Requested", "approvalType": "allowlist"})
    ]
    assert (asks[0].text, asks[0].is_open, asks[1]) == ('db: query\n{\n  "sql": "DROP TABLE t"\n}', True, None)


def test_reader_starts_without_what_only_damaged_or_huge_rows_need():
    check = "import sys, bridge.cursor.reader; print(*{'jiter', 'bridge.base.redact'} & sys.modules.keys())"
    assert subprocess.run([sys.executable, "-c", check], capture_output=True, text=True, check=True).stdout == "\n"
