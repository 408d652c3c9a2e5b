"""How a request that the bridge holds is shown, and which buttons it gets."""

from dataclasses import replace

import pytest

from bridge.base.model import Ask, FileEdit, Option, Question, Response, ToolUse
from bridge.daemon.mirror import requests
from bridge.daemon.mirror.markdown import MESSAGE_LIMIT, length
from bridge.daemon.mirror.posts import CONSENTS
from bridge.daemon.protocols import Reach

YES, NO, ALWAYS = Option("Yes", "allow_once"), Option("No", "reject_once"), Option("Yes, always", "allow_always")
MAKE = Ask("approval", "make", True, id="1", options=(YES, ALWAYS, NO))


def show(ask):
    call = ToolUse("1", "Shell", "shell", "running", ask=ask)
    return requests.open_request_post("Heading", call, "/shop", Reach(), can_continue=False)


def labels(ask):
    return [button.label or button.action for button in show(ask).buttons]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ((ALWAYS, YES, NO), ["approve", "reject", "Yes, always"]),
        ((ALWAYS, NO), ["reject", "Yes, always"]),
        ((YES, Option("Never", "reject_always")), ["approve", "Never"]),
        (
            (YES, Option("Sandboxed", "allow_once"), NO, Option("Skip", "reject_once")),
            ["Yes", "Sandboxed", "No", "Skip"],
        ),
        ((YES, Option("Approve", "allow_always")), ["approve", "1. Approve"]),
    ],
)
def test_approve_and_reject_stand_only_for_a_single_option_of_their_kind(options, expected):
    assert labels(replace(MAKE, options=options)) == expected


def test_an_option_that_no_button_can_hold_is_in_the_text_whole():
    name = "Yes, and don't ask again for " + "very " * 20 + "broad commands"
    post = show(replace(MAKE, options=(YES, Option(name, "allow_always"))))
    assert f"- {name}\n" in post.text and len(post.buttons[-1].label) <= 80


@pytest.mark.parametrize(
    "ask",
    [
        replace(MAKE, is_cut=True),
        replace(MAKE, is_withheld=True, text="", edits=(FileEdit("/shop/.env", 1, 0),)),
        replace(MAKE, text="API_KEY=abc123def456;rm x"),
        replace(MAKE, text=""),
        replace(MAKE, kind="plan", is_cut=True),
    ],
)
def test_what_is_not_all_shown_can_only_be_refused(ask):
    assert labels(ask) == ["reject"]
    choice = replace(ask, options=(YES, Option("Also", "allow_once")))
    assert requests.read_written_choice(choice, "Yes") is None


@pytest.mark.parametrize(
    "ask",
    [
        replace(MAKE, text="echo start\n" + "echo more\n" * 900 + "rm -rf end"),
        replace(MAKE, kind="plan", text="# start\n" + "- A step of the plan\n" * 900 + "end"),
        replace(
            MAKE, text="", edits=(FileEdit("/shop/a", 900, 0, "+start\n" + "+x\n" * 900), FileEdit("/b", 1, 0, "+end"))
        ),
    ],
)
def test_a_long_request_is_one_post_with_its_start_and_the_whole_in_a_file(ask):
    post = show(ask)
    assert length(post.text) <= MESSAGE_LIMIT and "start" in post.text and requests.IN_FILE in post.text
    assert post.text.count("```") % 2 == 0 and "start" in post.file and "end" in post.file[-20:]
    assert all(name in post.text for name in ("`a` +900 −0", "`/b` +1 −0")[: len(ask.edits)])
    assert any(button.action in CONSENTS for button in post.buttons)


def test_characters_that_would_disguise_a_request_are_spelled_out():
    ask = replace(MAKE, title="a\u202eb", edits=(FileEdit("c\u200b.py", 1, 0, "+d\u2066```"),), details=("e\x1b",))
    text = show(ask).text
    assert all(f"U+{code}>" in text for code in ("202E", "200B", "2066", "001B")) and text.count("```") == 4


@pytest.mark.parametrize(
    ("question", "text", "response"),
    [
        (Question("?", ("Red", "Blue")), " blue. ", Response((1,))),
        (Question("?", ("Red", "Blue")), "1", Response((0,))),
        (Question("?", ("Red", "Blue")), "not blue", None),
        (Question("?", ("2", "1")), "1", Response((1,))),
        (Question("?", ("2", "4", "8")), "3", None),
        (Question("?", ("a", "b", "c"), allow_multiple=True), "c, 1", Response((2, 0))),
        (Question("?", ("Red",), takes_text=True), "Teal", Response(text="Teal")),
        (Question("?", takes_text=True), "/compact", None),
    ],
)
def test_writing_answers_a_question_only_where_its_meaning_is_certain(question, text, response):
    assert requests.read_written_answer(Ask("question", "", True, (question,), id="1"), text) == response


@pytest.mark.parametrize("text", ["Yes", "yes, always", "1"])
def test_writing_never_approves(text):
    assert requests.read_written_choice(MAKE, text) is None and requests.read_written_answer(MAKE, text) is None
