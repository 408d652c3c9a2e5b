"""A call's outcome is read from wherever Cursor stored it, by history and by the daemon alike."""

import base64
import json

import pytest

from bridge import LibraryConfig, get_session
from bridge.cursor.bubbles import decode_bubble
from bridge.daemon.mirror.progress import progress_post, tool_line
from bridge.demo.cursor import ScriptedCursor
from tests.cursor.watching import by_id

SHELL, ENDED = "run_terminal_cmd", "RUN_TERMINAL_COMMAND_ENDED_REASON_EXECUTION_"


def call(name, result=None, extra=None, keep=None, **fields):
    stored = {"name": name, "status": "completed", "additionalData": extra}
    stored["result"] = None if result is None else json.dumps(result)
    return decode_bubble(json.dumps({"toolFormerData": stored | fields}).encode(), "b", "assistant", keep).tools[0]


@pytest.mark.parametrize(
    ("name", "result", "mark", "status", "text"),
    [
        (SHELL, {"output": "no\n", "exitCodeV2": 2, "notInterrupted": True}, "success", "error", "no\n[exit code 2]"),
        (SHELL, {"output": "no", "exitCode": -1}, None, "error", "no\n[exit code -1]"),
        (SHELL, {"exitCodeV2": 1}, "success", "error", "[exit code 1]"),
        (SHELL, {"output": "no", "endedReason": ENDED + "FAILED"}, None, "error", "no"),
        (SHELL, {"output": "ok", "exitCodeV2": 0}, "success", "completed", "ok"),
        (SHELL, {"rejected": False, "notInterrupted": True}, "success", "completed", ""),
        (SHELL, {}, "cancelled", "cancelled", None),
        (SHELL, None, "cancelled", "cancelled", None),
        (SHELL, {"output": "half"}, "cancelled", "cancelled", "half"),
        (SHELL, {"output": "half", "endedReason": ENDED + "ABORTED"}, None, "cancelled", "half"),
        (SHELL, {"output": "ok", "notInterrupted": True}, "cancelled", "completed", "ok"),
        ("web_search", {}, "cancelled", "cancelled", None),
        ("read_file", {"contents": "x"}, "cancelled", "completed", "x"),
        ("edit_file", {"applyFailed": True}, None, "error", '{"applyFailed": true}'),
        ("mcp-db-query", {"result": '{"isError":true}'}, None, "error", '{"result": "{\\"isError\\":true}"}'),
        ("mcp-db-query", {"result": "isError is a flag"}, None, "completed", '{"result": "isError is a flag"}'),
        ("mcp-ci-last", {"exitCode": 1, "job": "a"}, None, "completed", '{"exitCode": 1, "job": "a"}'),
    ],
)
def test_call_stored_as_completed_ends_as_its_result_says(name, result, mark, status, text):
    tool = call(name, result, {"status": mark})
    assert (tool.status, tool.error if status == "error" else tool.result) == (status, text)


def test_command_that_is_still_loading_runs_though_it_is_marked_cancelled():
    assert call(SHELL, None, {"status": "cancelled"}, status="loading").status == "running"


def test_failed_command_among_the_earliest_tool_results_is_an_error():
    listed = [{"toolName": SHELL, "result": {"output": "no", "exitCode": 3}}]
    (tool,) = decode_bubble(json.dumps({"toolResults": listed}).encode(), "b", "assistant").tools
    assert (tool.status, tool.error) == ("error", "no\n[exit code 3]")


def test_search_with_no_result_gives_its_counts():
    counts = {"totalMatches": 3, "totalFiles": 1, "topFiles": [{"uri": "./a.py", "matchCount": 3}]}
    assert json.loads(call("ripgrep_raw_search", None, counts | {"isPruned": True}).result) == counts
    assert call("ripgrep_raw_search", {"output": "a.py:1"}, counts).result == "a.py:1"


@pytest.fixture
def cursor(tmp_path, clock):
    with ScriptedCursor(tmp_path / "User", clock=clock) as cursor:
        yield cursor


@pytest.mark.parametrize(
    ("result", "mark", "status", "shown"),
    [
        ({"output": "x" * 9000, "exitCodeV2": 127}, "success", "error", "`make` (failed)"),
        ({}, "cancelled", "cancelled", "`make` (cancelled)"),
    ],
)
def test_thread_and_library_agree_on_how_a_command_ended(cursor, watcher, result, mark, status, shown):
    chat = cursor.new_chat()
    chat.prompt("build it")
    running = chat.shell("make", None)
    watcher.start(chat)
    chat.end_tool(running, result, additional={"status": mark})
    view = by_id(watcher.scan())[chat.id]
    assert tool_line(view.entries[-1].bubble.tools[0]).endswith(shown)
    assert ("1 failed" in progress_post(view.entries, None, ()).text) == (status == "error")
    assert get_session(chat.id, LibraryConfig(cursor.user_dir)).messages[1].tool_calls[0].status == status


def test_scripted_command_that_ends_well_is_not_left_marked_cancelled(cursor):
    chat = cursor.new_chat()
    chat.end_tool(chat.shell("make", None), {"output": "ok"})
    assert get_session(chat.id, LibraryConfig(cursor.user_dir)).messages[0].tool_calls[0].status == "completed"


def test_wake_up_in_the_editor_is_cursors_own_but_a_quoted_one_is_the_users(cursor, watcher):
    wake_up = "<system_notification>\nThe build ended.\n</system_notification>\n<user_query>Go on.</user_query>"
    chat = cursor.new_chat()
    chat.prompt(f"What is this? {wake_up}")
    chat.prompt(wake_up)
    view = by_id(watcher.start(chat))[chat.id]
    assert [entry.bubble.is_injected for entry in view.entries] == [False, True]


def field(number, *values):
    """A length-delimited field of protobuf, of under 16,384 bytes."""

    def varint(value):
        return bytes([value] if value < 128 else [value & 127 | 128, value >> 7])

    content = b"".join(value.encode() if isinstance(value, str) else value for value in values)
    return varint(number << 3 | 2) + varint(len(content)) + content


OPTIONS = [field(3, field(1, label.lower()), field(2, label)) for label in ("Thé", "Coffee")]
QUESTIONS = field(2, field(1, "q"), field(2, "Which? " * 30), *OPTIONS, b"\x20\x01"), field(2, field(2, "Why?"))
ASKED = field(23, field(1, field(1, "Drinks"), *QUESTIONS))


@pytest.mark.parametrize("params", [None, "", "{}"])
def test_open_question_is_read_before_its_parameters_are_saved(params):
    binary = base64.b64encode(ASKED).decode()
    ask = call("ask_question", keep=4096, status="loading", params=params, toolCallBinary=binary).ask
    assert (ask.text, ask.is_open) == ("Drinks", True)
    assert [(each.prompt, each.options, each.allow_multiple) for each in ask.questions] == [
        ("Which? " * 30, ("Thé", "Coffee"), True),
        ("Why?", (), False),
    ]
    saved = json.dumps({"questions": [{"prompt": "Later?"}]})
    assert call("ask_question", params=saved, toolCallBinary=binary).ask.questions[0].prompt == "Later?"


@pytest.mark.parametrize("binary", ["é", "A", 7, base64.b64encode(ASKED[:-9]).decode()])
def test_question_whose_binary_form_is_unsound_waits_for_its_parameters(binary):
    ask = call("ask_question", status="loading", toolCallBinary=binary).ask
    assert (ask.text, ask.questions, ask.is_open) == ("", (), True)
