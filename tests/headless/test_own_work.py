"""Work that no prompt began, and a prompt that stays open with no work behind it."""

import pytest

from bridge.core import presses
from bridge.headless.session import STILL_WATCHING
from tests.daemon.reading import pings
from tests.discord.using import checked, said, with_button
from tests.headless.rigging import deliver, ended, new_chat, start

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
async def test_work_after_a_turns_end_is_a_turn_with_its_request_and_its_ping(rig, make):
    if make != "cursor":
        rig.wait(agent_settle=600)  # these say when they are done
    thread, request = await wake_after_turn(rig, make)
    assert request.pinged and "It is green." in "".join(thread.texts)
    await rig.discord.press(request, "Approve")
    assert "Published." in (await ended(rig, thread, 2)).text and len(pings(thread)) == 3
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
