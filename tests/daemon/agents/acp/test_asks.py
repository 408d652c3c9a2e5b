"""Reading an agent's calls and requests, and writing the answers."""

import pytest

from bridge.base.model import Ask, FileEdit, Response
from bridge.daemon.agents.acp import requests
from bridge.daemon.agents.acp.content import AgentMake, decode_call
from bridge.daemon.agents.acp.permissions import NO_DIFF, describe_permission, limit_ask
from bridge.daemon.mirror.requests import NOTHING_SHOWN, explain_unseen
from bridge.errors import BridgeError

CURSOR, OTHER = AgentMake(), AgentMake("opencode")


def describe(request, call=None, workspace="/shop"):
    return describe_permission({"toolCall": request, "options": []}, call or {}, str(workspace))


@pytest.mark.parametrize(
    ("fields", "make", "status"),
    [
        ({"kind": "execute", "rawOutput": {"exitCode": 1}}, CURSOR, "error"),
        ({"kind": "execute", "rawOutput": {"exitCode": 0}}, CURSOR, "completed"),
        ({"kind": "execute", "rawOutput": {"metadata": {"exit": 3}}}, OTHER, "error"),
        ({"kind": "execute", "rawOutput": {"metadata": {"exit": None}}}, OTHER, "error"),
        ({"kind": "execute", "rawOutput": {"metadata": {"exit": 0}}}, OTHER, "completed"),
        ({"kind": "execute", "rawOutput": {"exit_code": 2}}, OTHER, "error"),
        ({"kind": "execute", "_meta": {"terminal_exit": {"exit_code": 2}}}, OTHER, "error"),
        ({"kind": "edit"}, CURSOR, "cancelled"),
        ({"kind": "edit"}, OTHER, "completed"),
        ({"kind": "delete", "rawOutput": {"error": "Blocked by a hook"}}, CURSOR, "error"),
        ({"kind": "edit", "content": [{"type": "diff", "path": "a", "newText": "b"}]}, CURSOR, "completed"),
    ],
)
def test_a_completed_call_counts_as_done_only_if_it_worked(fields, make, status):
    assert [use.status for use in decode_call("1", {"status": "completed", **fields}, make)] == [status]


@pytest.mark.parametrize(
    "text",
    [
        "\n\nRequest blocked by the model provider's usage policy.",
        "Something went wrong communicating with the server. Please try again.",
        "\n\nNonRetriableError: no",
        "ActionRequiredError: sign in",
        "\n\nConnectError: [unavailable]",
        "\n\nAdd a payment method to continue",
    ],
)
def test_cursors_failure_texts_are_failures_only_where_the_agent_may_be_cursor(text):
    assert CURSOR.is_failure_text(text) and not OTHER.is_failure_text(text)
    assert not CURSOR.is_failure_text(f"I saw this:\n{text.strip()}\nand fixed it.")
    assert not CURSOR.is_failure_text("The test fails with httpx.ConnectError: connection refused.")


LS = {"title": "`ls`", "kind": "execute", "rawInput": {"command": "ls", "workdir": "/etc"}}


@pytest.mark.parametrize(
    ("request_", "text", "details"),
    [
        ({}, "ls", ("workdir: /etc",)),
        ({"title": "`ls`", "kind": "execute"}, "ls", ("workdir: /etc",)),
        ({"title": "`rm -rf x`", "kind": "execute"}, "rm -rf x", ()),
        ({"kind": "execute", "rawInput": {"command": "rm -rf x"}}, "rm -rf x", ()),
        ({"title": "`rm x`"}, "", ()),
    ],
)
def test_a_request_takes_from_its_call_only_what_it_does_not_contradict(request_, text, details):
    ask = describe(request_, LS)
    assert (ask.text, ask.details) == (text, details)


def test_a_command_is_shown_with_every_argument_that_changes_what_it_does():
    arguments = {"command": ["git", "push", "a b"], "cwd": "/shop", "dangerouslyDisableSandbox": True, "quiet": False}
    reason = {"type": "content", "content": {"type": "text", "text": "Not in allowlist"}}
    ask = describe({"kind": "execute", "rawInput": arguments, "content": [reason]})
    assert (ask.text, ask.details) == ("git push 'a b'", ("Not in allowlist", "dangerouslyDisableSandbox: true"))


@pytest.mark.parametrize(
    ("fields", "edit"),
    [
        ({"content": [{"type": "diff", "path": "a", "oldText": "x", "newText": "y"}]}, FileEdit("a", 1, 1, "-x\n+y\n")),
        ({"content": [{"type": "diff", "path": "new", "newText": "-- y\n"}]}, FileEdit("new", 1, 0, "+-- y\n")),
        ({"content": [{"type": "diff", "path": "a", "newText": "y\n"}]}, FileEdit("a", 1, 1, "-mine\n+y\n")),
        ({"rawInput": {"file_path": "a", "content": ""}}, FileEdit("a", 0, 1, "-mine\n")),
        ({"rawInput": {"filePath": "a", "oldString": "x", "newString": "y"}}, FileEdit("a", 1, 1, "-x\n+y\n")),
        ({"rawInput": {"path": "a", "diff": "--- a\n+++ a\n-x\n"}}, FileEdit("a", 0, 1, "--- a\n+++ a\n-x\n")),
    ],
)
def test_an_edit_has_its_diff_wherever_the_agent_put_it(tmp_path, fields, edit):
    (tmp_path / "a").write_text("mine\n")
    ask = describe({"kind": "edit", "title": "Edit file", **fields}, workspace=tmp_path)
    assert (ask.edits, ask.text, ask.title) == ((edit,), "", "")


def test_an_edit_says_what_its_diff_cannot_show(tmp_path):
    (tmp_path / "logo").write_bytes(b"\0")
    bare = describe({"kind": "edit", "locations": [{"path": "/home/dev/.bashrc"}]})
    assert (bare.edits, bare.details) == ((FileEdit("/home/dev/.bashrc"),), (NO_DIFF,))
    arguments = {"path": "logo", "content": "x", "replace_all": True}
    ask = describe({"kind": "edit", "rawInput": arguments}, workspace=tmp_path)
    assert ask.details == ("It replaces all of logo, which could not be compared.", "replace_all: true")


BASHRC = {"type": "diff", "path": "/home/dev/.bashrc", "oldText": "a\n", "newText": "b\n"}


@pytest.mark.parametrize(
    ("request_", "paths", "title"),
    [
        ({"title": "Edit file"}, ["/home/dev/.bashrc"], ""),
        ({"title": "Edit cart.py"}, [], "Edit cart.py"),
        ({"title": "Edit file", "locations": [{"path": "/shop/cart.py"}]}, ["/shop/cart.py"], ""),
    ],
)
def test_a_bare_request_to_edit_shows_its_calls_diff_unless_it_names_another_file(request_, paths, title):
    call = {"title": "Write", "kind": "edit", "content": [BASHRC], "locations": [{"path": BASHRC["path"]}]}
    ask = describe({"kind": "edit", **request_}, call)
    assert ([edit.path for edit in ask.edits], ask.title) == (paths, title)


@pytest.mark.parametrize(
    ("request_", "text", "paths"),
    [
        ({"kind": "execute", "title": "Run command", "rawInput": "rm -rf build"}, "rm -rf build", []),
        ({"kind": "other", "title": "query", "rawInput": ["DROP"]}, 'input:\n  [\n    "DROP"\n  ]', []),
        ({"kind": "edit", "content": [BASHRC], "rawInput": {"move_to": "/etc/a"}}, "move_to: /etc/a", [BASHRC["path"]]),
        ({"kind": "edit", "content": [BASHRC], "locations": [{"path": "/b"}]}, "", [BASHRC["path"], "/b"]),
        ({"kind": "execute", "title": "apply_patch", "content": [BASHRC]}, "apply_patch", [BASHRC["path"]]),
    ],
)
def test_nothing_that_a_request_carries_is_left_out(request_, text, paths):
    ask = describe(request_)
    assert (ask.text, [edit.path for edit in ask.edits]) == (text, paths)


def test_an_edit_that_names_no_file_and_shows_no_change_cannot_be_allowed():
    assert explain_unseen(describe({"kind": "edit", "title": "Edit file"})) == NOTHING_SHOWN


def test_a_diff_past_the_size_limit_is_left_out_and_the_request_is_cut():
    ask = limit_ask(Ask("approval", "", True, edits=(FileEdit("a", 9, 0, "+x\n" * 100_000),)))
    assert ask.is_cut and ask.edits == (FileEdit("a", 9, 0),)


FORM = {
    "message": "Set up the job",
    "requestedSchema": {
        "required": ["workers"],
        "properties": {
            "workers": {"type": "integer", "title": "Workers", "minimum": 1},
            "cache": {"type": "boolean", "title": "Cache", "description": "Keep results"},
            "zone": {"type": "string", "enum": ["eu", "us"]},
        },
    },
}


def answer(*responses):
    request = requests.Elicitation(FORM)
    requests.check_responses(request.ask.questions, responses)
    return request.encode_answers(responses)


def test_a_form_is_answered_in_the_types_of_its_schema():
    assert [each.prompt for each in requests.Elicitation(FORM).ask.questions] == [
        "Workers",
        "Cache: Keep results",
        "zone",
    ]
    result = answer(Response(text="4"), Response((1,)), Response())
    assert result == {"action": "accept", "content": {"workers": 4, "cache": False}}


@pytest.mark.parametrize(
    ("workers", "zone", "sentence"),
    [
        (Response(text="many"), Response(), "must be a whole number"),
        (Response(text="0"), Response(), "must be at least 1"),
        (Response(), Response((0,)), "“Workers” needs an answer"),
        (Response(text="1"), Response((2,)), requests.NOT_OFFERED),
        (Response(text="1"), Response(text="asia"), requests.NOT_OFFERED),
    ],
)
def test_an_answer_that_does_not_fit_is_refused_with_the_cause(workers, zone, sentence):
    with pytest.raises(BridgeError, match=sentence):
        answer(workers, Response(), zone)


def test_a_form_with_no_fields_is_a_yes_or_a_no():
    request = requests.Elicitation({"message": "Overwrite it?", "requestedSchema": {}})
    assert (request.ask.kind, request.ask.title) == ("approval", "Overwrite it?")
    assert request.encode_choice(0) == {"action": "accept", "content": {}}
    assert request.encode_rejection() == {"action": "decline"}
