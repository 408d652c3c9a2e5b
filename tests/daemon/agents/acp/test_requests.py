"""Requests from each make of agent: what the thread shows, what each button sends, and what writing does."""

import pytest

from bridge.daemon.agents.acp import requests as asks
from bridge.daemon.agents.acp.session import UNREADABLE_REQUEST
from bridge.daemon.mirror import notices, requests
from bridge.daemon.replies import presses
from tests.daemon.agents.acp.rigging import deliver, ended, idle_chat, new_chat, start
from tests.daemon.discord.using import checked, with_button
from tests.daemon.reading import pings

slow = pytest.mark.slow


async def start_as(rig, make, script, **habits):
    rig.cli.behave(make=make, script=script, **habits)
    await start(rig)
    return await new_chat(rig, "Go")


def list_chosen(rig):
    return [event["chosen"] for event in rig.cli.list_events("chosen")]


async def press(rig, thread, label, text=""):
    request = await with_button(rig, thread, label, text)
    await rig.discord.press(request, label)
    return request


async def test_a_turn_with_two_approvals_is_at_most_six_posts_and_each_request_says_how_it_was_settled(rig):
    (rig.project / "kiln.toml").write_text("cone = 6\nheat = 900\n")
    script = ["say First the heat.", r"edit kiln.toml cone = 6\nheat = 1250", "say Now the tests.", "run false x"]
    thread = await start_as(rig, "claude", [*script, "say They fail."])
    edit = await with_button(rig, thread, "Approve", "kiln.toml")
    assert "✏️ `kiln.toml` +1 −1\n```diff\n cone = 6\n-heat = 900\n+heat = 1250\n```" in edit.text
    assert checked(await rig.discord.press(edit, "Approve")) == "✅ Approved `Edit kiln.toml`"
    command = await with_button(rig, thread, "Approve", "false x")
    await rig.post(thread, "Now: Run `false x`")
    await rig.discord.press(command, "Approve")
    await ended(rig, thread)
    await rig.post(thread, "2 tool calls, 1 failed")
    await rig.polls()
    assert edit.text.startswith("✅ **Approved**\n") and command.text.startswith("✅ **Approved**\n```\nfalse x")
    assert len(thread.posts) <= 6 and not any(post.buttons for post in thread.posts), thread.posts
    assert len(pings(thread)) == 3 and "Changed `kiln.toml`" in "".join(thread.texts)


@pytest.mark.parametrize(
    ("make", "labels"),
    [
        pytest.param("cursor", ["Allow always"], marks=slow),
        pytest.param("claude", ["Yes, and don't ask again for such commands"], marks=slow),
        ("qwen", ["Always Allow in project", "Always Allow for user"]),
    ],
)
@pytest.mark.slow
async def test_every_other_option_is_a_button_in_the_agents_own_words(rig, make, labels):
    thread = await start_as(rig, make, ["run make"])
    request = await with_button(rig, thread, "Approve")
    assert request.buttons == ["Approve", "Reject", *labels] and "outlasts" not in request.text
    name = labels[-1]
    assert checked(await rig.discord.press(request, labels[-1])) == f"✅ Chosen: {name}"
    await ended(rig, thread)
    await rig.discord.until(lambda: request.text.startswith(f"✅ **Chosen**: {name}"))
    assert list_chosen(rig) == [name] or rig.cli.list_events("choice")[0]["choice"] == "allow-always"


@slow
async def test_a_question_that_comes_as_a_permission_has_no_approve_and_takes_a_button_or_a_name(rig):
    thread = await start_as(rig, "cursor", ["choose Which? Staging, Production", "choose And? Laptop, Pi", "say Done"])
    request = await with_button(rig, thread, "Production")
    assert request.buttons == ["Staging", "Production"] and "needs you to choose" in request.text
    await rig.discord.press(request, "Production")
    await with_button(rig, thread, "Pi")
    await deliver(rig, thread, "pi")
    await ended(rig, thread)
    assert list_chosen(rig) == ["Production", "Pi"] and rig.cli.prompts == ["Go"]


@slow
@pytest.mark.parametrize("make", ["cursor", "opencode", "qwen"])
async def test_an_mcp_call_names_its_tool_and_shows_its_arguments(rig, make):
    request = await with_button(rig, await start_as(rig, make, ['mcp Total is "wrong"']), "Approve")
    assert "create\\_ticket**" in request.text and '```\ntitle: Total is "wrong"\n```' in request.text


@slow
async def test_a_call_that_asks_twice_is_one_call_and_shows_its_edit_both_times(rig):
    thread = await start_as(rig, "opencode", ["edit ~/.bashrc alias x=y", "say Done"])
    first = await press(rig, thread, "Approve", "It first asks for access")
    second = await rig.discord.until(
        lambda: next((post for post in thread.posts if "Approve" in post.buttons and post is not first), None)
    )
    assert all(f"`{rig.home}/.bashrc` +1 −0\n```diff\n+alias x=y" in post.text for post in (first, second))
    await rig.discord.press(second, "Reject")
    await rig.post(thread, "· 1 tool call\n")
    await rig.discord.until(lambda: second.text.startswith("🚫 **Rejected**"))
    assert first.text.startswith("✅ **Approved**") and "Changed" not in "".join(thread.texts)


@slow
async def test_a_request_never_shows_an_earlier_call_with_the_same_id(rig):
    thread = await start_as(rig, "claude", ["run ls", "edit notes.txt new", "run rm x"], call_id="same")
    await press(rig, thread, "Approve", "```\nls\n")
    edit = await with_button(rig, thread, "Approve", "notes.txt")
    assert "ls" not in edit.text.split("\n", 1)[1]
    await rig.discord.press(edit, "Approve")
    assert "notes" not in (await with_button(rig, thread, "Approve", "rm x")).text


@slow
async def test_a_plan_is_markdown_and_build_chooses_no_lasting_option(rig):
    thread = await start_as(rig, "claude", [r"plan # Fix it\n1. Edit `cart.py`", "say Built"])
    request = await with_button(rig, thread, "Build")
    assert "# Fix it\n1. Edit `cart.py`" in request.text and "```" not in request.text
    assert request.buttons == ["Build", "Reject", "Yes, and use auto mode"]
    await rig.discord.press(request, "Build")
    await ended(rig, thread)
    assert list_chosen(rig) == ["Yes, manually approve edits"] and rig.cli.prompts == ["Go"]


@slow
@pytest.mark.parametrize(
    ("make", "key", "expected"),
    [
        (
            "claude",
            "elicited",
            [
                {"action": "accept", "content": {"question_0": "blue"}},
                {"action": "accept", "content": {"question_0_custom": "XL", "question_1": ["lid", "bag"]}},
                {"action": "accept", "content": {"question_0_custom": "Call it z"}},
                {"action": "decline"},
            ],
        ),
        ("qwen", "answers", [{"0": "blue"}, {"0": "XL", "1": "lid, bag"}, {"0": "Call it z"}, None]),
    ],
)
async def test_questions_are_answered_by_button_form_or_writing_within_the_turn(rig, make, key, expected):
    script = ["ask Colour? red, blue", "ask Size? S, M | Extras? +lid, box, bag", "ask Name? x, y", "ask More? p, q"]
    thread = await start_as(rig, make, [*script, "say Thanks"])
    await press(rig, thread, "2. blue")
    opener = await rig.discord.press(await with_button(rig, thread, "Answer"), "Answer")
    assert "needs an answer" in checked(await rig.discord.submit(opener, {}))
    form = {"0.text": "XL", "Extras?": ["1. lid", "3. bag"]}
    assert checked(await rig.discord.submit(opener, form)) == "✅ Answered: XL; lid, bag"
    await with_button(rig, thread, "1. x")
    await deliver(rig, thread, "Call it z")
    await press(rig, thread, "Decline", "More?")
    await ended(rig, thread)
    assert [event[key] for event in rig.cli.list_events(key)] == expected and rig.cli.prompts == ["Go"]
    assert "Call it z" not in "".join(thread.texts)


@pytest.mark.slow
async def test_writing_at_a_request_rejects_it_and_the_words_go_next(rig):
    await start(rig)
    thread = await new_chat(rig, "!run rm -r build\n!say Working on\n!wait never")
    request = await with_button(rig, thread, "Approve")
    await deliver(rig, thread, "No, use mkdir instead")
    await rig.post(thread, "Heard: No, use mkdir instead")
    await rig.discord.until(lambda: request.text.startswith("🚫 **Rejected**"))
    assert [event["choice"] for event in rig.cli.list_events("choice")] == ["reject-once"]
    assert not any("Not sent" in text or "was stopped" in text for text in thread.texts)
    assert not any(text.startswith("Working on") for text in thread.texts)


async def queue_before(rig, request, words):
    """Start a turn, and queue a reply before it makes the request."""
    await start(rig)
    thread = await new_chat(rig, f"!say Busy\n!wait go\n!{request}")
    earlier = rig.discord.say(thread, words)
    await with_button(rig, thread, "Send now")
    rig.cli.release("go")
    return thread, earlier


@slow
async def test_a_reply_from_before_a_request_rejects_it_only_by_its_button_and_never_answers_it(rig):
    thread, earlier = await queue_before(rig, "choose Which? Staging, Production", "Production")
    note = await with_button(rig, thread, "Reject it and send this", "Which?")
    assert list_chosen(rig) == []
    assert checked(await rig.discord.press(note, "Reject it and send this")) == presses.REDIRECTING
    await rig.reaction(earlier, "✅")
    assert rig.cli.prompts[1:] == ["Production"] and list_chosen(rig) == [None]


@slow
@pytest.mark.parametrize(
    ("request_", "label", "words", "prompts"),
    [
        ("run make deploy", "Approve", "Do not deploy", ["Do not deploy", "Then the docs"]),
        ("choose Which? Staging, Production", "Staging", "Staging", ["Then the docs"]),
        ("plan Rewrite it all", "Build", "No, smaller steps", ["No, smaller steps"]),
    ],
)
async def test_an_older_reply_neither_holds_up_nor_joins_what_is_written_at_a_request(
    rig, request_, label, words, prompts
):
    thread, earlier = await queue_before(rig, request_, "Then the docs")
    await with_button(rig, thread, label)
    await deliver(rig, thread, words)
    await (with_button(rig, thread, "Send anyway") if label == "Build" else rig.reaction(earlier, "✅"))
    assert rig.cli.prompts[1:] == prompts


@slow
async def test_a_message_that_is_deleted_before_it_goes_rejects_nothing(rig):
    rig.config["delivery"]["gather_seconds"] = 3
    thread, earlier = await queue_before(rig, "run make test", "Then the docs")
    request = await with_button(rig, thread, "Approve")
    slip = rig.discord.say(thread, "oops")
    await rig.reaction(slip, "⏳")
    rig.discord.delete(slip)
    await rig.polls(40)
    assert "Approve" in request.buttons and earlier.reactions == ["⏳"]


@slow
async def test_what_is_written_after_a_press_waits_for_the_turn_like_any_reply(rig):
    await start(rig)
    thread = await new_chat(rig, "!ask Colour? red, blue\n!wait go")
    await press(rig, thread, "1. red")
    reply = rig.discord.say(thread, "And make it glossy")
    await with_button(rig, thread, "Send now")
    rig.cli.release("go")
    await rig.reaction(reply, "✅")


@slow
async def test_a_turn_that_ends_on_a_reject_does_not_quote_what_was_never_done(rig):
    thread = await start_as(rig, "opencode", ["say Dropping.", "run dropdb shop", "say Dropped."])
    await press(rig, thread, "Reject")
    notice = await ended(rig, thread)
    assert notices.ENDED_ON_REJECTION in notice.text and "Dropping" not in notice.text


@slow
async def test_an_always_allow_button_of_an_earlier_release_does_nothing(rig):
    await start(rig)
    thread = await idle_chat(rig)
    await deliver(rig, thread, "!run make")
    request = await with_button(rig, thread, "Allow always")
    button = request.components[0]["components"][-1]
    button["custom_id"] = button["custom_id"].partition(".")[0]
    assert "nothing was done" in checked(await rig.discord.press(request, "Allow always"))
    assert not rig.cli.list_events("choice")


@slow
@pytest.mark.parametrize("make", ["cursor", "claude", "opencode"])
async def test_a_request_for_a_private_or_excluded_file_shows_none_of_it_and_cannot_be_allowed(rig, make):
    (rig.project / "payroll").mkdir()
    (rig.project / ".env").write_text("WALLET=marker old\n")
    (rig.project / "payroll" / "marker.bin").write_bytes(bytes(51 * 2**20))
    rig.config["cursor"]["exclude"] = [str(rig.project / "payroll")]
    rig.config["sync"]["verbosity"] = "full"
    script = ["edit .env WALLET=marker new", "edit payroll/marker.txt marker", "run echo A=marker >> .env"]
    thread = await start_as(rig, make, script)
    pressed = []
    for _ in script:
        request = await rig.discord.until(
            lambda: next((post for post in thread.posts if "Reject" in post.buttons and post not in pressed), None)
        )
        assert request.buttons == ["Reject"] and requests.PRIVATE in request.text
        pressed.append(request)
        await rig.discord.press(request, "Reject")
    await ended(rig, thread)
    assert "`.env` +1" in pressed[0].text and "Checkpoints leave out 1 other file" in "".join(thread.texts)
    assert not any(
        "marker" in str([request.body, *(file.data for file in request.files)]) for request in rig.discord.requests
    )


@slow
async def test_a_request_that_cannot_be_read_is_refused_in_the_open(rig, monkeypatch):
    def fail(*_):
        raise TypeError("odd")

    monkeypatch.setattr(asks, "decode_request", fail)
    thread = await start_as(rig, "claude", ["run make"])
    await rig.post(thread, UNREADABLE_REQUEST)
    await ended(rig, thread)
    assert list_chosen(rig) == [None]
