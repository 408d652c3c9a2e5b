"""Transcripts and the CLI's stores keep what the model saw, which is more than was typed and said."""

import json

import pytest

from bridge import export_session, get_session
from tests.history.profiles import contents, line, prompt_line, store, transcript

NOTICE = "<system_notification>\nA task has finished.\n</system_notification>"


@pytest.fixture(params=["store", "jsonl", "txt"])
def write(request, home):
    """Saves turns of role and text as the chat "c"."""

    def write(*turns):
        if request.param == "store":
            store(home / ".cursor/chats/md5/c", [{"role": role, "content": text} for role, text in turns])
        elif request.param == "jsonl":
            transcript(home, "c", "".join(line(role, text) for role, text in turns))
        else:
            transcript(home, "", "\n\n".join(f"{role}:\n{text}" for role, text in turns), name="c.txt")

    return write


@pytest.mark.parametrize(
    "untyped",
    [
        NOTICE,
        f"<timestamp>Friday</timestamp>\n{NOTICE}\n<user_query>Say what happened.</user_query>",
        "<user_query>Briefly inform the user about the task result and perform any follow-up actions.</user_query>",
        "Your conversation was summarized due to context constraints. They said <user_query>hi</user_query>",
        "<system_reminder>a</system_reminder>\n<system_reminder>b</system_reminder>",
        "<user_query></user_query>",
    ],
)
def test_row_that_nobody_typed_is_no_prompt(write, untyped):
    write(("user", "<user_query>Start</user_query>"), ("assistant", "One"), ("user", untyped), ("assistant", "Two"))
    assert contents("c") == ["Start", "One", "Two"]


def test_prompt_that_quotes_or_attaches_cursors_tags_is_still_the_users(write):
    attached = f"<attached_files>\n{NOTICE}\n<user_query>in a file</user_query>\n</attached_files>"
    write(("user", f"{attached}\n<user_query>\nWhat is {NOTICE}?\n</user_query>"))
    assert contents("c") == [f"What is {NOTICE}?"]


def test_tagged_thinking_is_thinking_and_a_mention_of_the_tag_is_prose(write):
    write(("user", "Hi"), ("assistant", "<think>\nsecret\n\nplan\n</think>\nUse a <think> tag."))
    answer = get_session("c").messages[1]
    assert (answer.thinking, answer.content) == ("secret\n\nplan", "Use a <think> tag.")


def cursors(**options):
    return {"providerOptions": {"cursor": options}}


@pytest.mark.parametrize("flag", ["isSummary", "loopReminder"])
def test_flagged_blob_is_no_prompt_and_does_not_part_a_call_from_its_result(home, flag):
    messages = [
        {"role": "assistant", "content": [{"type": "tool-call", "toolCallId": "1", "toolName": "Read"}]},
        {"role": "user", "content": "So far: much.", **cursors(**{flag: True})},
        {"role": "tool", "content": [{"type": "tool-result", "toolCallId": "1", "result": "text"}]},
    ]
    store(home / ".cursor/chats/md5/c", messages)
    (message,) = get_session("c").messages
    assert (message.role, message.tool_calls[0].result) == ("assistant", "text")


@pytest.mark.parametrize(
    ("name", "result", "verdict", "status"),
    [
        ("Read", "No such file", {"isError": True}, "error"),
        ("Read", "No such file", {"output": {"isError": True}}, "error"),
        ("Task", "Lost", {"output": {"error": {"error": "Lost"}}}, "error"),
        ("Shell", "It broke", {"output": {"failure": {"exitCode": 1}}, "isError": False}, "error"),
        ("Shell", "Exit code: 127\n\nnot found", None, "error"),
        ("Shell", "Exit code: 0\n\nExit code: 1", {"output": {"success": {}}, "isError": False}, "completed"),
        ("Shell", "Not run", {"output": {"rejected": {}}, "isError": True}, "cancelled"),
        ("Read", '{"output": "dist", "exitCode": 1}', None, "completed"),
    ],
)
def test_cli_call_ends_as_its_message_says(home, name, result, verdict, status):
    answer = {"type": "tool-result", "toolCallId": "1", "result": result}
    messages = [
        {"role": "assistant", "content": [{"type": "tool-call", "toolCallId": "1", "toolName": name}]},
        {"role": "tool", "content": [answer], **cursors(highLevelToolCallResult=verdict)},
    ]
    store(home / ".cursor/chats/md5/c", messages)
    (call,) = get_session("c").messages[0].tool_calls
    expected = {"error": (None, result), "completed": (result, None), "cancelled": (None, None)}[status]
    assert (call.status, call.result, call.error) == (status, *expected)


def test_transcript_line_can_have_its_content_at_the_top(home):
    lines = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": [{"type": "text", "text": "Hello"}]}]
    transcript(home, "c", "".join(json.dumps(each) + "\n" for each in lines))
    assert contents("c") == ["Hi", "Hello"]


def test_dynamic_call_names_its_server_and_tool_or_is_cursors_own_tool(home):
    inputs = [
        {"namespace": "user-tracker", "toolName": "open_ticket", "arguments": {"id": 4}},
        {"namespace": "cursor", "toolName": "Delete", "arguments": {"path": "a.py"}},
    ]
    calls = [{"type": "tool_use", "name": "CallDynamicTool", "input": given} for given in inputs]
    transcript(home, "c", prompt_line("Go") + line("assistant", "", *calls))
    assert contents("c")[1] == "[CallDynamicTool user-tracker: open_ticket]"
    assert get_session("c").messages[1].tool_calls[1].files == ["a.py"]
    servers = json.loads(export_session("c"))["mcpConfiguration"]["servers"]
    assert [(server["name"], server["tools"]) for server in servers] == [("tracker", ["open_ticket"])]
