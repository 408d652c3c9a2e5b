"""Work that no prompt began, and a prompt that stays open with no work behind it."""

import asyncio

import pytest

from bridge.daemon.agents.acp.route import STOPPED_BACKGROUND
from bridge.daemon.agents.acp.session import STILL_WATCHING
from bridge.daemon.project.checkpoints import Checkpoint, Checkpoints
from bridge.daemon.replies import presses
from tests.daemon.agents.acp.rigging import deliver, ended, new_chat, start
from tests.daemon.discord.using import checked, said, with_button
from tests.daemon.reading import pings

BUILD = ["say The build runs.", "end", "wait built", "say It is green.", "run make publish", "say Published."]


async def wake_after_turn(rig, make):
    rig.cli.behave(make=make, script=BUILD)
    await start(rig)
    thread = await new_chat(rig, "Build and publish")
    await ended(rig, thread)
    await rig.polls(5)
    rig.cli.release("built")
    return thread, await with_button(rig, thread, "Approve", "make publish")


@pytest.mark.parametrize(
    "make", ["claude", *(pytest.param(each, marks=pytest.mark.slow) for each in ("qwen", "cursor"))]
)
@pytest.mark.slow
async def test_work_after_a_turns_end_is_a_turn_with_its_request_and_its_ping(rig, make):
    if make != "cursor":
        rig.wait(agent_settle=600)  # these say when they are done
    thread, request = await wake_after_turn(rig, make)
    assert request.pinged and "It is green." in "".join(thread.texts)
    await rig.discord.press(request, "Approve")
    assert "finished: Published." in (await ended(rig, thread, 2)).text and len(pings(thread)) == 3
    await deliver(rig, thread, "!say Next")
    assert not any("You, in Cursor" in text for text in thread.texts)


@pytest.mark.slow
async def test_such_a_turn_can_be_stopped(rig):
    thread, request = await wake_after_turn(rig, "claude")
    assert checked(await rig.discord.press(await with_button(rig, thread, "Stop"), "Stop")) == presses.STOPPED
    await ended(rig, thread, ending="stopped")
    await rig.discord.until(lambda: request.text.startswith("⏹️ **No longer waiting**"))
    assert len(rig.cli.list_alive()) == 1 and "Published." not in "".join(thread.texts)


@pytest.mark.slow
async def test_a_request_just_after_the_prompts_answer_is_not_cancelled(rig):
    rig.cli.behave(make="claude", script=["say Started.", "end", "run make publish", "say Published."])
    await start(rig)
    thread = await new_chat(rig, "Go")
    await rig.discord.press(await with_button(rig, thread, "Approve"), "Approve")
    await rig.post(thread, "finished: Published.")


@pytest.mark.slow
@pytest.mark.parametrize("then", ["a reply", "its end", "stop"])
async def test_a_watched_command_is_no_stall_and_holds_no_reply(rig, then):
    rig.wait(stall=2)
    await start(rig)
    thread = await new_chat(rig, "!say The server is up.\n!watch done\n!say The server has exited.")
    assert f"The server is up. {STILL_WATCHING}" in (await ended(rig, thread)).text
    await rig.polls(25)
    if then == "a reply":
        await deliver(rig, thread, "Now the tests")
        assert "Heard: Now the tests" in (await ended(rig, thread, 2)).text
    elif then == "its end":
        rig.cli.release("done")
        assert "The server has exited." in (await ended(rig, thread, 2)).text
    else:
        assert await said(rig, thread, "stop") == presses.STOPPED
        assert await said(rig, thread, "stop") == presses.NOT_RUNNING
    assert not any("no sign of life" in text or "(cancelled)" in text for text in thread.texts)


@pytest.mark.slow
async def test_an_idle_agent_is_kept_until_its_background_command_has_woken_it(rig):
    rig.config["headless"] = {"idle_minutes": 0.005}
    rig.cli.behave(make="claude", script=["background make", "end", "wait built", "say It is green."])
    await start(rig)
    thread = await new_chat(rig, "Build")
    await ended(rig, thread)
    await rig.polls(10)
    rig.cli.release("built")
    await ended(rig, thread, 2)
    await rig.discord.until(lambda: not rig.cli.list_alive())


@pytest.mark.slow
async def test_work_after_a_watch_lasts_as_long_as_its_prompt(rig):
    await start(rig)
    thread = await new_chat(rig, "!say Building.\n!watch built\n!say It is green.\n!wait thought\n!say  Published.")
    await ended(rig, thread)
    rig.cli.release("built")
    await with_button(rig, thread, "Stop", "It is green.")
    reply = rig.discord.say(thread, "Then the docs")
    await rig.polls(25)
    assert reply.reactions == ["⏳"]
    rig.cli.release("thought")
    await rig.reaction(reply, "✅")
    assert not rig.cli.list_requests("session/cancel") and "Published." in "".join(thread.texts)


@pytest.mark.slow
async def test_stop_ends_a_background_command_once_the_turn_is_over(rig):
    rig.cli.behave(make="claude", script=["spawn", "background yes"])
    await start(rig)
    thread = await new_chat(rig, "Go")
    await ended(rig, thread)
    assert await said(rig, thread, "stop") == STOPPED_BACKGROUND and not rig.cli.list_alive()


@pytest.mark.slow
async def test_stop_reaches_an_agent_that_woke_while_a_reply_was_being_prepared(rig, monkeypatch):
    saved = asyncio.Event()

    async def take_slowly(*_):
        rig.cli.release("built")
        await saved.wait()
        return Checkpoint("", (), rig.home)

    rig.cli.behave(make="claude", script=["say Building.", "end", "wait built", "say Deploying.", "wait never"])
    await start(rig)
    thread = await new_chat(rig, "Go")
    await ended(rig, thread)
    await rig.polls(5)
    monkeypatch.setattr(Checkpoints, "take", take_slowly)
    reply = rig.discord.say(thread, "More")
    await rig.post(thread, "Deploying.")
    assert await said(rig, thread, "stop") == presses.STOPPED and rig.cli.list_requests("session/cancel")
    saved.set()
    await rig.reaction(reply, "❌")
