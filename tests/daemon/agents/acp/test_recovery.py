"""Passing errors, in an agent's start, its session and its model, and the checkpoint before each of its turns."""

import asyncio
import sqlite3

import pytest

from bridge.base import paths
from bridge.daemon.agents.acp import content, session
from bridge.daemon.agents.acp.route import LOST_PAST
from bridge.daemon.agents.acp.transcripts import Transcripts
from bridge.daemon.project.checkpoints import Checkpoints
from bridge.daemon.replies import presses
from bridge.daemon.store.database import Transaction
from bridge.errors import BridgeError
from tests.daemon.agents.acp.rigging import answer, ask_new, deliver, ended, git, idle_chat, new_chat, start
from tests.daemon.discord.using import said, with_button

slow = pytest.mark.slow


@slow
@pytest.mark.parametrize(
    "habits", [{"failures": {"session/new": 3}}, {"failures": {"initialize": 1}}, {"exits": "EBUSY", "max_exits": 1}]
)
async def test_a_failed_start_is_tried_again(rig, habits):
    rig.cli.behave(**habits)
    await start(rig)
    await rig.post(await new_chat(rig, "Hello"), "Heard: Hello")
    assert rig.cli.prompts == ["Hello"] and len(rig.cli.list_alive()) == 1


@slow
@pytest.mark.parametrize(("failures", "is_lost"), [(3, False), (99, True)])
async def test_a_failed_load_is_tried_again_before_a_new_session_begins(rig, failures, is_lost):
    await start(rig)
    thread = await idle_chat(rig)
    await rig.stop()
    rig.cli.behave(failures={"session/load": failures})
    await start(rig)
    await deliver(rig, thread, "Go on")
    await ended(rig, thread, 2)
    assert len(rig.cli.list_requests("session/new")) == 1 + is_lost
    assert any(LOST_PAST in text and "the kiln is cold" in text for text in thread.texts) == is_lost


@slow
@pytest.mark.parametrize(
    ("habits", "sentence"),
    [
        ({"failures": {"session/new": 99}}, "the kiln is cold"),
        ({"version": 2}, session.OTHER_VERSION.format(version=2)),
        ({"is_signed_out": True, "make": "opencode"}, "opencode auth login"),
        ({"is_signed_out": True, "make": "claude"}, content.SIGN_IN_BY_MAKE["claude"]),
    ],
)
async def test_a_start_that_keeps_failing_gives_the_agents_own_cause_and_advice_that_fits_it(rig, habits, sentence):
    rig.cli.behave(**habits)
    await start(rig)
    told = await ask_new(rig, "Hello")
    assert sentence in told and "`agent " not in told and not rig.cli.list_alive()


@slow
async def test_agents_start_one_at_a_time(rig):
    rig.cli.behave(session_seconds=0.5)
    await start(rig)
    await asyncio.gather(*(new_chat(rig, f"Task {number}") for number in range(3)))
    assert [event["config"] for event in rig.cli.list_events("config")] == ["opened", "closed"] * 3


@pytest.mark.slow
async def test_after_a_models_error_the_next_reply_simply_goes(rig):
    rig.cli.behave(make="opencode")
    await start(rig)
    thread = await idle_chat(rig)
    await deliver(rig, thread, "!error Your credit balance is too low")
    assert "Your credit balance is too low" in (await ended(rig, thread, ending="failed")).text
    await deliver(rig, thread, "Try again")


@slow
async def test_a_slash_command_goes_alone(rig):
    await start(rig)
    thread = await new_chat(rig, "!say Busy\n!wait go")
    await answer(rig, thread, "Busy")
    replies = [rig.discord.say(thread, text) for text in ("First", "Second", "/compact now", "/usr/bin is full")]
    await rig.reaction(replies[-1], "⏳")
    rig.cli.release("go")
    await rig.reaction(replies[-1], "✅")
    assert rig.cli.prompts[1:] == ["First\n\nSecond", "/compact now", "/usr/bin is full"]


async def test_work_that_an_agent_overwrites_is_in_the_checkpoint_from_before_its_turn(rig):
    (rig.project / "notes.txt").write_text("Three hours of work\n")
    await start(rig)
    thread = await idle_chat(rig, "!write notes.txt one")
    await deliver(rig, thread, "!write notes.txt two")
    await ended(rig, thread, 2)
    (store,) = paths.checkpoints_dir().glob("*.git")
    commits = git(store, "rev-list", "--all").split()
    assert {git(store, "show", f"{commit}:notes.txt") for commit in commits} >= {"Three hours of work", "one"}


@slow
async def test_with_no_checkpoint_the_agent_starts_only_once_the_user_says_so(rig, monkeypatch):
    async def fail(*_):
        raise BridgeError("The folder is over 1 GiB.")

    monkeypatch.setattr(Checkpoints, "take", fail)
    rig.wait(receipt_wait=2)
    await start(rig)
    thread = await new_chat(rig, "!write a.txt one")
    question = await with_button(rig, thread, "Do not start", "The folder is over 1 GiB.")
    assert question.pinged and "Approve" not in question.buttons
    await rig.discord.press(question, "Do not start")
    await rig.post(thread, session.NOT_GIVEN)
    await ended(rig, thread, ending="stopped")
    assert rig.cli.prompts == []

    def has_no_question():
        return not any("Start anyway" in post.buttons for post in thread.posts)

    await rig.discord.until(has_no_question)
    declined = rig.discord.say(thread, "Not this")
    await rig.discord.press(await with_button(rig, thread, "Do not start"), "Do not start")
    await rig.reaction(declined, "❌")
    for count, button in enumerate([0, 1, None], 1):
        await rig.discord.until(has_no_question)
        reply = rig.discord.say(thread, f"Turn {count}")
        if button is not None:
            question = await with_button(rig, thread, "Start anyway")
            await rig.polls(25)
            assert len(rig.cli.prompts) == count - 1 and reply.reactions == ["⏳"]
            await rig.discord.press(question, question.buttons[button])
        await rig.reaction(reply, "✅")
        await ended(rig, thread, count)


@pytest.mark.parametrize("by", ["command", pytest.param("button", marks=slow)])
@pytest.mark.slow
async def test_stop_needs_no_write(rig, monkeypatch, by):
    def full(*_):
        raise sqlite3.OperationalError("database or disk is full")

    await start(rig)
    thread = await new_chat(rig, "!say Filling\n!wait full\n!say  it up.\n!wait never")
    progress = await with_button(rig, thread, "Stop", "Filling")
    with monkeypatch.context() as patch:
        for holder, name in ((Transcripts, "save"), (Transaction, "write"), (Transaction, "write_many")):
            patch.setattr(holder, name, full)
        rig.cli.release("full")
        await rig.discord.until(lambda: len(rig.cli.list_events("saying")) == 2)
        if by == "command":
            assert await said(rig, thread, "stop") == presses.STOPPED
        else:
            assert (await rig.discord.press(progress, "Stop")).text == presses.STOPPED
        assert len(rig.cli.list_requests("session/cancel")) == 1
    await ended(rig, thread, ending="stopped")
