"""Send now and Stop for a chat that no window's companion reaches, as in the Agents window."""

import asyncio

import pytest

from bridge.base import paths
from bridge.daemon.agents.editor.hooks import hook, state
from bridge.daemon.replies import presses
from tests.daemon.agents.paste.desktop.node_window import node_window
from tests.daemon.days import begin_chat, open_day
from tests.daemon.discord.using import CANCEL, SHOP, checked, said, with_button

pytestmark = pytest.mark.slow


@pytest.fixture
async def day(home):
    async with open_day(home, steering=True) as (rig, hooks):
        await rig.start()
        yield rig, hooks, *await begin_chat(rig, hooks, "Fix login")


async def test_deleting_the_urgent_reply_lets_the_agent_work_on(day):
    rig, hooks, chat, thread = day
    reply = rig.discord.say(thread, "Wait")
    await rig.discord.press(await with_button(rig, thread, "Send now"), "Send now")
    await rig.post(thread, "has been asked to stop")
    assert await hooks.try_call(chat, "ls") == state.MAKE_WAY
    rig.discord.delete(reply)
    await rig.discord.until(lambda: not (paths.state_dir() / hook.STEERING_FILE).exists())
    assert await hooks.try_call(chat, "ls") is None


async def test_a_stop_is_a_request_until_the_turn_ends_and_then_holds_what_was_queued(day):
    rig, hooks, chat, thread = day
    reply = rig.discord.say(thread, "and then deploy")
    await rig.reaction(reply, "⏳")
    assert checked(await rig.discord.press(await with_button(rig, thread, "Stop"), "Stop")) == presses.ASKED_TO_STOP
    assert await hooks.try_call(chat, "make") == state.STOP
    assert "Stop" not in (await rig.post(thread, "Asked to stop at its next tool call")).buttons
    chat.say("Stopping here.")
    ending = hooks.finish(chat)
    note = await with_button(rig, thread, "Send anyway")
    await rig.discord.until(lambda: not any("Asked to stop at" in text for text in thread.texts))
    assert not ending.done()
    await rig.discord.press(note, "Send anyway")
    assert await asyncio.wait_for(ending, 30) == "and then deploy"


async def test_a_turn_that_goes_on_after_it_was_asked_to_stop_can_be_stopped_again(day):
    rig, hooks, chat, thread = day
    await said(rig, thread, "stop")
    await rig.post(thread, "Asked to stop at its next tool call")
    await hooks.try_call(chat, "make")
    hooks.finish(chat)
    await rig.post(thread, "was stopped")
    await hooks.fire("beforeSubmitPrompt", {"conversation_id": chat.id, "prompt": "Again", "composer_mode": "agent"})
    chat.rewind(chat.order[0]["bubbleId"], "Again")
    await with_button(rig, thread, "Stop")
    await rig.discord.until(lambda: not any("Asked to stop at" in text for text in thread.texts))


async def test_a_window_that_has_the_project_but_not_the_turn_does_not_keep_it_from_being_asked(home):
    async with open_day(home, steering=True) as (rig, hooks), node_window(SHOP) as window:
        window.commands[CANCEL] = lambda chat_id: None
        rig.wait(gap_wait=1)
        await rig.start()
        chat, thread = await begin_chat(rig, hooks, "Fix login")
        assert await said(rig, thread, "stop") == presses.ASKED_TO_STOP
        assert (window.calls, await hooks.try_call(chat, "make")) == ([(CANCEL, chat.id)], state.STOP)


async def test_an_agent_that_waits_cannot_be_asked(day):
    rig, _, chat, thread = day
    chat.ask_approval("make")
    await rig.post(thread, "needs your approval")
    assert presses.NO_CALL_TO_DENY in await said(rig, thread, "stop")
    await rig.discord.until(lambda: not any("Stop" in post.buttons for post in thread.posts))


async def test_stop_is_offered_only_once_something_can_carry_it(home):
    async with open_day(home) as (rig, hooks):
        await rig.start()
        _, thread = await begin_chat(rig, hooks, "Fix login")
        progress = await rig.post(thread, "Working")
        await rig.discord.until(lambda: not progress.buttons)  # it has one until the routes have answered
        async with node_window(SHOP) as window:
            window.commands[CANCEL] = lambda chat_id: None
            await with_button(rig, thread, "Stop")


async def test_an_urgent_reply_deleted_while_the_bridge_is_off_lets_the_agent_work_on(day):
    rig, hooks, chat, thread = day
    reply = rig.discord.say(thread, "Wait")
    await rig.discord.press(await with_button(rig, thread, "Send now"), "Send now")
    await rig.post(thread, "has been asked to stop")
    await rig.stop()
    rig.discord.delete(reply)
    await rig.start()
    await rig.discord.until(lambda: not (paths.state_dir() / hook.STEERING_FILE).exists())
    assert await hooks.try_call(chat, "ls") is None
