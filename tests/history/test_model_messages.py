"""Transcripts and the CLI's stores keep what the model saw, which is more than was typed and said."""

import json

import pytest

from bridge import export_session, get_session, list_sessions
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
        "<mcp_meta_tools>\nSome tools.\n</mcp_meta_tools>",
        "<available_subagent_types>a</available_subagent_types>\n<a_later_catalogue of='x'>b</a_later_catalogue>",
        "<timestamp>Friday</timestamp>\n\n<user_query>The above subagent result is already visible to the user. Hush."
        "</user_query>",
        "<user_query>The beginning of the above subagent result is already visible to the user.</user_query>",
    ],
)
def test_row_that_nobody_typed_is_no_prompt(write, untyped):
    write(("user", "<user_query>Start</user_query>"), ("assistant", "One"), ("user", untyped), ("assistant", "Two"))
    assert contents("c") == ["Start", "One", "Two"]


@pytest.mark.parametrize(
    "wordless",
    [
        "[Image]\n<image_files>\n1. /a/b.png\n</image_files>\n<user_query>\n\n</user_query>",
        "<image_files>\n1. /a/b.png\n</image_files>",
        "<attached_files>\na.py\n</attached_files>\n<user_query></user_query>",
    ],
)
def test_prompt_with_no_words_is_kept_and_is_no_title(write, wordless):
    write(("user", wordless), ("assistant", "A kiln"), ("user", "<user_query>Whose?</user_query>"))
    assert (contents("c"), get_session("c").title) == (["[A prompt with no text]", "A kiln", "Whose?"], "Whose?")


def test_picture_block_alone_is_a_prompt(home):
    store(home / ".cursor/chats/md5/c", [{"role": "user", "content": [{"type": "image", "image": "AAAA"}]}])
    assert contents("c") == ["[A prompt with no text]"]


def test_bare_prompt_keeps_its_own_tags(write):
    write(("user", "<error_log>boom</error_log> Why?"))
    assert contents("c") == ["<error_log>boom</error_log> Why?"]


@pytest.mark.parametrize(
    ("text", "fields"),
    [
        ("Go on", {"isSimulatedMsg": True}),
        (f"{NOTICE}\n<user_query>Say what happened.</user_query>", {}),
        ("The above subagent result is already visible to the user. Hush.", {}),
    ],
)
def test_editors_wake_up_is_neither_a_message_nor_a_title(cursor, text, fields):
    chat = cursor.new_chat()
    chat.prompt(text, **fields)
    chat.say("It has finished")
    assert (contents(chat.id), get_session(chat.id).title) == (["It has finished"], "It has finished")


def test_two_stores_under_one_id_are_two_chats_and_a_copy_is_not(home):
    first, second, more = ({"role": "user", "content": text} for text in ("Celadon", "Tenmoku", "Shino"))
    store(home / ".cursor/chats/aaa/c", [second])
    store(home / ".cursor/chats/bbb/c", [second, more])
    store(home / ".cursor/acp-sessions/c", [first])
    found = {session.id: contents(session.id) for session in list_sessions()}
    assert found == {"c": ["Tenmoku", "Shino"], "c~acp-sessions": ["Celadon"]}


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
