"""`.txt` transcripts escape nothing, so their texts can look like their markers."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge import get_session
from bridge.cursor.layouts import transcripts
from tests.history.profiles import transcript

PROMPT = "user:\n<user_query>\nGo\n</user_query>\n\n"
YAML = "app:\n  name: shop\n  path: /srv\n  description: a shop\n\nuser:\n  id: 1\n\nassistant:\nHello\n<think>\nend"


@pytest.fixture
def read(home):
    def read(text):
        transcript(home, "", text, name="c.txt")
        return get_session("c").messages

    return read


def written(name, arguments):
    return f"[Tool call] {name}\n" + "".join(f"  {key}: {value}\n" for key, value in arguments.items())


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("Write", {"path": "a.yml", "contents": YAML}),
        ("Write", {"contents": YAML, "path": "a.yml"}),
        ("write", {"file_path": "a.yml", "contents": "a:\n  path: b"}),
        ("Write", {"path": "a.css", "contents": "a {\n  color: red;\n\n}\n"}),
        ("Write", {"path": "a.json", "contents": '{"a": 1}'}),
        ("StrReplace", {"path": "a", "old_string": "  x\n  y: 1\n", "new_string": YAML, "replace_all": "true"}),
        ("StrReplace", {"new_string": "", "path": "a", "old_string": "a\nb"}),
        ("edit_file", {"target_file": "a", "code_edit": YAML, "instructions": "Add it"}),
        ("Shell", {"command": f"cat <<E\n{YAML}\nE"}),
        ("Shell", {"command": f"cat <<E\n{YAML}\nE", "description": "Write it", "timeout": "5"}),
        ("Shell", {"command": "ls", "new_option": "1"}),
        ("Grep", {"pattern": "[1]", "-i": "true", "path": "src"}),
        ("mcp_notes_add", {"body": "a\n\nb", "title": "c\nd"}),
    ],
)
def test_arguments_come_back_whole_and_none_becomes_prose(read, name, arguments):
    messages = read(
        f"{PROMPT}assistant:\nOn it.\n{written(name, arguments)}\n[Tool result] {name}\n\nassistant:\nDone."
    )
    assert [message.content for message in messages] == ["Go", "On it.", "Done."]
    assert [(call.name, call.params) for call in messages[1].tool_calls] == [(name, arguments)]


def test_lists_and_objects_are_read_and_a_bare_patch_names_its_file(read):
    calls = written("ReadLints", {"paths": '["a.py", "b.py"]'})
    calls += "[Tool call] ApplyPatch\n  *** Begin Patch\n*** Add File: c.py\n+x\n*** End Patch\n"
    (_, answer) = read(f"{PROMPT}assistant:\n{calls}")
    assert [call.files for call in answer.tool_calls] == [["a.py", "b.py"], ["c.py"]]


@pytest.mark.parametrize(("after", "text"), [(PROMPT, "Go"), ("user:\nStop", "Stop"), ("assistant:\nDone", "Done")])
def test_call_with_no_result_ends_at_the_next_turn(read, after, text):
    messages = read(f"{PROMPT}assistant:\n[Tool call] Shell\n  command: a\nb\n\n{after}")
    assert (messages[1].tool_calls[0].params, messages[2].content) == ({"command": "a\nb"}, text)


def test_prose_after_a_path_is_kept_and_text_under_a_result_is_not_prose(read):
    messages = read(f"{PROMPT}assistant:\n[Tool call] Read\n  path: a\nLooking.\n[Tool result] Read\n  text: x\ny\n")
    assert [message.content for message in messages] == ["Go", "[Read a]", "Looking."]


def test_markers_quoted_in_a_prompt_a_thought_or_a_code_block_are_text(read):
    pasted = f"Explain:\n{PROMPT}assistant:\n[Tool call] Read\nplease"
    thought, prose = "a\nuser:\n[Tool call] Read\nb", "See:\n```\nuser:\nhi\n\nassistant:\n<think>\n```\nuser:\n  id: 1"
    messages = read(f"user:\n<user_query>\n{pasted}\n</user_query>\n\nassistant:\n<think>{thought}</think>{prose}\n")
    assert [(each.content, each.thinking, each.tool_calls) for each in messages] == [
        (pasted, None, []),
        (prose, thought, []),
    ]


def test_every_thought_of_a_turn_is_thinking_even_one_that_was_cut_off(read):
    messages = read(f"{PROMPT}assistant:\n<think>a</think>\nOne\n<think>\nb\n</think>\nTwo\n<think>\nc\n\n{PROMPT}")
    assert [message.thinking for message in messages] == [None, "a", "b", "c", None]
    assert [messages[at].content for at in (1, 2, 4)] == ["One", "Two", "Go"]


def test_prompt_that_is_never_closed_does_not_swallow_the_chat(read):
    messages = read("\ufeffuser:\r\n<user_query>\r\nGo\r\n\r\nassistant:\r\nDone\r\n")
    assert [message.content for message in messages] == ["Go", "Done"]


LINES = [*YAML.split("\n"), *PROMPT.split("\n"), "[Tool call] Write", "[Tool result]", "[Thinking]", "</think>x", "```"]


@given(st.lists(st.sampled_from([*LINES, "  contents: a", "  todos: [", "  command:"]), max_size=30))
def test_any_order_of_lines_is_read_to_the_end(lines):
    sections = list(transcripts.TextTranscriptParser(line.encode() for line in lines).sections())
    assert len(sections) <= 2 * len(lines)
