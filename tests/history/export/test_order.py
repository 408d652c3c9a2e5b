import re

import jsonschema
import pytest
from typer.testing import CliRunner

from bridge import export_session, get_session
from bridge.cli import show
from bridge.history import folding
from bridge.history.export.document import schema
from bridge.history.export.options import ExportOptions
from bridge.history.export.reconstruction import Reconstruction, steps
from bridge.history.full_chat import ChangedFiles, open_chat
from tests.history.export.chats import each, exported

SCRIPTS = ["HTP", "HTHTHTHTP", "PHTHP", "PHT", "HTH", "PHTH", "HETHE", "HTTTHTTTTHHHP"]


def act_out(chat, script):
    """H is a thought, T a command, E an edit and P prose. Returns the word that marks each, in order."""
    acts = {"H": chat.think, "T": chat.shell, "P": chat.say, "E": lambda word: chat.edit_file(word, "a\n", "b\n")}
    chat.prompt("zzstart")
    words = [f"zz{letter}{number:02}" for number, letter in enumerate(script)]
    for letter, word in zip(script, words, strict=True):
        acts[letter](word)
    return ["zzstart", *words]


def reconstructed(chat, **options):
    return Reconstruction(open_chat(chat.id), ExportOptions(**options))


@pytest.fixture(autouse=True)
def short_runs(monkeypatch):
    monkeypatch.setattr(folding, "MAX_PARTS", 4)


@pytest.mark.parametrize("script", SCRIPTS)
def test_the_json_s_parts_recover_the_recorded_order(chat, script):
    recorded = act_out(chat, script)
    document = exported(chat)
    thoughts, found = each(document, "thinking"), []
    for message in document["messages"]:
        for part in message["parts"]:
            if part["type"] == "thinking":
                found.append(thoughts[part["index"]]["text"])
            elif part["type"] == "toolCall":
                found.append(message["toolCalls"][part["index"]]["subject"].rpartition("/")[2])
            elif part["type"] == "text":
                found.append(message["content"]["text"])
    assert found == recorded
    assert ["\n\n".join(thought["text"] for thought in message["thinking"]) for message in document["messages"]] == [
        message.thinking or "" for message in get_session(chat.id).messages
    ]


@pytest.mark.parametrize("script", SCRIPTS)
def test_steps_come_in_the_recorded_order(chat, script):
    recorded = act_out(chat, script)
    shown = [
        step.thought.text if step.thought else step.call.subject if step.call else message.content.text
        for message in reconstructed(chat).messages()
        for step in steps(message)
    ]
    assert [word.rpartition("/")[2] for word in shown] == recorded


@pytest.mark.parametrize("script", SCRIPTS)
def test_markdown_and_show_follow_the_recorded_order(chat, script):
    recorded = act_out(chat, script)
    for written in (export_session(chat.id, format="markdown"), CliRunner().invoke(show.app, [chat.id]).output):
        assert list(dict.fromkeys(re.findall(r"zz\w+", written))) == recorded
        assert len(re.findall("zzH", written)) == script.count("H")


@pytest.mark.parametrize(
    ("part", "kinds"),
    [
        ("rules", "thought call+ thought call text"),
        ("thinking", "call+ call text"),
        ("tools", "thought change+ thought text"),
        ("diffs", "thought call thought call text"),
    ],
)
def test_a_part_that_is_left_out_leaves_the_rest_in_order(chat, part, kinds):
    act_out(chat, "HEHTP")
    _, *replies = reconstructed(chat, omit=frozenset([part])).messages()
    assert " ".join(step.kind + "+" * len(step.changes) for reply in replies for step in steps(reply)) == kinds


def test_a_thought_is_found_and_redacted_in_the_message_that_shows_it(chat):
    chat.prompt("Go")
    chat.think("DB_PASSWORD=hunter2hunter2")
    chat.shell("ls")
    chat.say("Done")
    lazy = Reconstruction(open_chat(chat.id), ExportOptions(), is_lazy=True)
    assert lazy.where(lambda message: bool(message.thinking)) == [1]
    assert lazy.message(1).thinking[0].text == "DB_PASSWORD=[REDACTED]"


def test_an_export_from_before_parts_still_validates(chat):
    act_out(chat, "HTP")
    document = exported(chat)
    for message in document["messages"]:
        del message["parts"]
    jsonschema.validate(document, schema())


def test_a_file_is_touched_at_its_step_and_reading_it_again_changes_nothing(chat, project):
    chat.prompt("Go")
    chat.think("Look first")
    chat.read_file("a.py", "a\n")
    chat.edit_file(f"{project}/a.py", "a\n", "b\n")
    chat.edit_file("b.py", "a\n", "b\n")
    chat.read_file("b.py", "b\n")
    chat.say("And once more")
    chat.edit_file("b.py", "b\n", "c\n")
    chat.edit_file("c.py", "", "a\n")
    chat.edit_file("c.py", "a\n", "b\n")
    chat.tool("delete_file", {"relativeWorkspacePath": "c.py"}, {})
    assert [(path.removeprefix(f"{project}/"), *rest) for path, *rest in reconstructed(chat).touches] == [
        ("a.py", "read", 1, 1),
        ("a.py", "edited", 1, 2),
        ("b.py", "edited", 1, 3),
        ("c.py", "created", 2, 2),
        ("c.py", "edited", 2, 3),
        ("c.py", "deleted", 2, 4),
    ]


def test_a_file_that_was_made_and_deleted_is_no_change_in_any_count(chat, project):
    chat.prompt("Go")
    chat.edit_file("kept.py", "a\n", "b\n")
    chat.edit_file("scratch.py", "", "a\n")
    chat.tool("delete_file", {"relativeWorkspacePath": "scratch.py"}, {})
    ready, files = reconstructed(chat), ChangedFiles(str(project))
    for change in ready.message(1).code_changes:
        files.add(change)
    summary = ready.header.summary
    assert files.net_changes() == {f"{project}/kept.py": "edited"}
    assert (summary.files_created, summary.files_modified, summary.files_deleted) == (0, 1, 0)
