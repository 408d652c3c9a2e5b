"""How a chat records its calls, and that the transcripts of a release still open."""

import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from bridge.base.head import ChatHead
from bridge.base.model import Ask
from bridge.cursor.layouts.headless import HeadlessRecord
from bridge.daemon.agents.acp.chat import HeadlessChat
from bridge.daemon.agents.acp.roster import NamedAgent
from bridge.daemon.agents.acp.transcripts import CRASHED, ChatLibrary

ASK = Ask("approval", "", True, id="request")
EDIT = {"toolCallId": "e", "kind": "edit", "title": "Edit", "locations": [{"path": "a.py"}]}
DIFF = {"content": [{"type": "diff", "path": "a.py", "oldText": "a", "newText": "b"}]}


@pytest.fixture
def chat():
    chat = HeadlessChat(HeadlessRecord(ChatHead("chat"), ""), lambda: 0, lambda *_: None, str)
    chat.begin("Go")
    return chat


def list_calls(chat):
    return [(position, tool.status) for position, _, bubble in chat.take_unsaved()[1] for tool in bubble.tools]


def complete(chat, **fields):
    chat.apply_update({"sessionUpdate": "tool_call_update", "toolCallId": "e", "status": "completed", **fields})


def test_an_approved_edit_whose_agent_fails_is_not_called_done(chat):
    chat.open_ask(ASK, EDIT)
    chat.close_ask(replace(ASK, is_open=False, was_accepted=True))
    chat.end("failed", "It crashed.")
    assert list_calls(chat) == [(1, "cancelled")]


def test_an_approved_edit_keeps_the_diff_that_it_was_announced_with(chat):
    chat.apply_update({"sessionUpdate": "tool_call", **EDIT, **DIFF})
    chat.open_ask(ASK, EDIT | DIFF)
    chat.close_ask(replace(ASK, is_open=False, was_accepted=True))
    complete(chat)
    assert list_calls(chat) == [(1, "completed")]


@pytest.mark.parametrize(("was_rejected", "status"), [(False, "completed"), (True, "cancelled")])
def test_an_edit_that_goes_ahead_after_its_request_was_withdrawn_counts(chat, was_rejected, status):
    chat.open_ask(ASK, EDIT)
    chat.close_ask(replace(ASK, is_open=False, was_rejected=was_rejected))
    complete(chat, **DIFF)
    assert list_calls(chat) == [(1, status)]


def test_a_running_call_goes_on_in_the_turn_that_a_written_answer_begins(chat):
    chat.apply_update({"sessionUpdate": "tool_call", **EDIT, **DIFF})
    chat.begin_answer("Blue")
    assert chat.find_call({"toolCallId": "e"})["content"] == DIFF["content"]
    chat.open_ask(ASK, {"toolCallId": "e"})
    assert list_calls(chat) == [(3, "running")]


async def test_the_transcripts_of_release_ca10dad_open_whole(home):
    with closing(sqlite3.connect(home / "headless.db")) as old:
        old.executescript(Path(__file__).with_name("transcripts-ca10dad.sql").read_text(encoding="utf-8"))
    library = ChatLibrary(home / "headless.db", lambda: 0)
    await library.load(NamedAgent("cursor", ()))
    (chat,) = library.chats.values()
    bubbles = await library.read_whole(chat)
    await library.close()
    assert [bubble.text for bubble in bubbles[1:] if bubble.text] == ["Testing", "You chose id-blue"]
    calls = [(tool.ask.text, tool.status, tool.ask.is_open) for bubble in bubbles for tool in bubble.tools]
    assert calls == [
        ("make test", "completed", False),
        ("Choose", "completed", False),
        ("rm -r build", "cancelled", False),
    ]
    assert (
        bubbles[-1].error == CRASHED and library.name_choice("cursor", "model", chat.record.settings["model"]) == "Auto"
    )
