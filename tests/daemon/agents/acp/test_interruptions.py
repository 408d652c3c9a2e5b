"""A prompt's way to its agent, when a stop, a restart, an edit of the config or a full disk comes in between."""

import asyncio
import shutil
import sqlite3

import psutil
import pytest

from bridge.daemon.agents.acp.route import LOST_PAST, STOPPED_EARLY, TRANSCRIPT_NOT_SAVED, HeadlessRoute
from bridge.daemon.agents.acp.session import LiveSession
from bridge.daemon.agents.acp.transcripts import Transcripts
from bridge.daemon.protocols import Outcome
from bridge.errors import BridgeError
from tests.daemon.agents.acp.rigging import (
    answer,
    ask_new,
    deliver,
    ended,
    idle_chat,
    new_chat,
    open_rig_with_cli,
    start,
)
from tests.daemon.discord.using import said, with_button
from tests.daemon.project.test_undo import offer, press
from tests.daemon.reading import apply_edit

pytestmark = pytest.mark.slow


async def restart(rig):
    await rig.stop()
    await start(rig)


async def test_a_reply_that_was_stopped_is_not_sent_later_because_its_agent_failed_to_start(rig, monkeypatch):
    is_starting, has_failed = asyncio.Event(), asyncio.Event()

    async def hang(*_):
        is_starting.set()
        await has_failed.wait()
        raise BridgeError("The agent did not answer.")

    rig.wait(slow_retry=0.1)
    await start(rig)
    thread = await idle_chat(rig)
    await restart(rig)
    with monkeypatch.context() as patch:
        patch.setattr(LiveSession, "open", hang)
        reply = rig.discord.say(thread, "Drop the tables")
        await rig.discord.until(is_starting.is_set)
        assert await said(rig, thread, "stop") == STOPPED_EARLY
    has_failed.set()
    await rig.discord.until(lambda: {"✅", "❌"} & set(reply.reactions))
    assert rig.cli.prompts == ["Hello"]


async def test_a_session_that_replaces_a_lost_one_gets_its_summary_once_even_after_its_agent_has_ended(rig):
    await start(rig)
    thread = await idle_chat(rig, "Paint the shed")
    await restart(rig)
    shutil.rmtree(rig.cli.folder / "projects")
    await deliver(rig, thread, "/status")
    await ended(rig, thread, 2)
    await restart(rig)
    await deliver(rig, thread, "Now the door")
    assert "> Heard: Paint the shed" in rig.cli.prompts[2]
    await rig.post(thread, LOST_PAST)
    await ended(rig, thread, 3)
    await restart(rig)
    await deliver(rig, thread, "And the gate")
    assert rig.cli.prompts[3:] == ["And the gate"]


async def test_a_turn_that_send_now_cancels_ends_though_an_edit_of_the_config_interrupts_that(home):
    async with open_rig_with_cli(home) as rig:
        rig.wait(agent_cancel=600)
        await start(rig)
        thread = await new_chat(rig, "!say Busy\n!hang")
        await answer(rig, thread, "Busy")
        reply = rig.discord.say(thread, "Do this instead")
        await rig.discord.press(await with_button(rig, thread, "Send now"), "Send now")
        await rig.discord.until(lambda: rig.cli.list_requests("session/cancel"))
        rig.config["headless"] = {"idle_minutes": 45}
        await apply_edit(rig)
        (agent,) = rig.cli.list_alive()
        psutil.Process(agent).terminate()
        await ended(rig, thread, ending="stopped")
        await rig.discord.press(await with_button(rig, thread, "Retry"), "Retry")
        await rig.reaction(reply, "✅")


def fill_disk(patch):
    def full(*_):
        raise sqlite3.OperationalError("database or disk is full")

    patch.setattr(Transcripts, "save", full)


async def test_a_reply_that_cannot_be_recorded_does_not_reach_its_agent_and_the_thread_says_why(rig, monkeypatch):
    outcomes, run = [], HeadlessRoute.run

    async def run_and_record(*arguments):
        outcomes.append(await run(*arguments))
        return outcomes[-1]

    rig.wait(slow_retry=600)
    await start(rig)
    thread = await idle_chat(rig)
    with monkeypatch.context() as patch:
        fill_disk(patch)
        patch.setattr(HeadlessRoute, "run", run_and_record)
        rig.discord.say(thread, "Now the door")
        await rig.discord.until(lambda: outcomes)
        assert outcomes[0] == Outcome("unsent", TRANSCRIPT_NOT_SAVED)
    assert TRANSCRIPT_NOT_SAVED in (await ended(rig, thread, ending="failed")).text
    assert rig.cli.prompts == ["Hello"]


async def test_a_new_chat_that_cannot_be_recorded_says_so(rig, monkeypatch):
    await start(rig)
    with monkeypatch.context() as patch:
        fill_disk(patch)
        assert TRANSCRIPT_NOT_SAVED in await ask_new(rig, "Hello")
    assert not rig.cli.prompts


@pytest.mark.parametrize("name", ["review", "team/review"])
async def test_the_note_of_an_undo_outlasts_a_command_that_resume_sends_again(rig, name):
    rig.cli.behave(commands=[{"name": name}], script=["say Looking", "wait looked"])
    await start(rig)
    thread = await idle_chat(rig, "!write a.txt one")
    await press(rig, await offer(rig, thread), "Undo")
    await said(rig, thread, "command", name=name)
    await answer(rig, thread, "Looking")
    await restart(rig)
    rig.cli.release("looked")
    await rig.discord.press(await with_button(rig, thread, "Resume"), "Resume")
    await ended(rig, thread, 2)
    await deliver(rig, thread, "Go on")
    assert rig.cli.prompts[1:3] == [f"/{name}"] * 2
    assert "has undone" in rig.cli.prompts[3]
