"""Turns that a stop of the bridge or a crash cuts off, and Resume."""

import asyncio
import shutil

import pytest

from bridge.daemon.agents.acp import resuming
from bridge.daemon.agents.acp.route import LOST_PAST
from bridge.daemon.agents.acp.transcripts import CRASHED, CUT_OFF
from bridge.daemon.control import ask_daemon
from bridge.daemon.replies import presses
from tests.daemon.agents.acp.rigging import add_cli, answer, deliver, ended, idle_chat, new_chat, start
from tests.daemon.discord.using import checked, said, with_button
from tests.simulators.rig import open_rig

slow = pytest.mark.slow


async def busy_chat(rig, last_step="!wait never"):
    thread = await new_chat(rig, f"Paint the shed\n!say Sanding\n{last_step}")
    await answer(rig, thread, "Sanding")
    return thread


async def restart(rig, thread):
    """Stop the bridge and start it again. Return the notice that offers Resume."""
    await rig.stop()
    assert not rig.cli.list_alive()
    await start(rig)
    return await with_button(rig, thread, "Resume")


async def press_resume(rig, notice):
    return checked(await rig.discord.press(notice, "Resume"))


async def test_a_stop_cancels_the_turn_and_resume_finishes_it_once_in_the_same_session(rig):
    await start(rig)
    thread = await busy_chat(rig)
    notice = await restart(rig, thread)
    assert len(rig.cli.list_requests("session/cancel")) == 1
    assert notice.pinged and f"was cut off. {CUT_OFF}" in notice.text

    answers = await asyncio.gather(press_resume(rig, notice), press_resume(rig, notice))
    assert set(answers) == {presses.RESUMED, presses.NOT_DONE.format(reason=resuming.MOVED_ON)}
    await ended(rig, thread)
    await rig.post(thread, resuming.IN_SAME_SESSION)
    await rig.discord.until(lambda: not notice.buttons)
    _, resumed = rig.cli.prompts
    assert "was cut off" in resumed and "\n> Paint the shed\n" in resumed
    assert (len(rig.cli.list_requests("session/new")), len(rig.cli.list_requests("session/load"))) == (1, 1)
    assert not any("Their last message" in text for text in thread.texts)


@slow
async def test_an_agent_that_ignores_the_cancel_is_ended_in_time_and_a_resumed_turn_can_be_resumed(rig):
    rig.wait(agent_cancel=0.5)
    await start(rig)
    thread = await busy_chat(rig, "!hang")
    rig.cli.behave(script=["say Priming", "hang"])
    first = await restart(rig, thread)
    await press_resume(rig, first)
    await answer(rig, thread, "Priming")
    await rig.discord.until(lambda: not first.buttons)
    rig.cli.behave(script=["say Painted"])
    await press_resume(rig, await restart(rig, thread))
    await ended(rig, thread)
    assert rig.cli.prompts[2] == rig.cli.prompts[1]


@slow
async def test_a_second_signal_ends_the_wait_for_an_agent_and_its_turn_is_still_recorded(rig):
    rig.wait(agent_cancel=600)
    await start(rig)
    thread = await busy_chat(rig, "!hang")
    rig._serving.cancel()
    await rig.discord.until(lambda: rig.cli.list_requests("session/cancel"))
    assert CUT_OFF in (await restart(rig, thread)).text


@slow
async def test_a_turn_that_the_agent_had_ended_just_before_the_stop_has_finished(rig):
    rig.wait(agent_quiet=10, agent_cancel=40)  # in which the turn still counts as running
    await start(rig)
    thread = await busy_chat(rig, "")
    await rig.stop()
    assert rig.cli.list_requests("session/cancel")
    await start(rig)
    assert not (await ended(rig, thread)).buttons


@slow
async def test_resume_with_a_lost_session_gives_a_summary_and_says_so(rig):
    await start(rig)
    thread = await busy_chat(rig)
    notice = await restart(rig, thread)
    shutil.rmtree(rig.cli.folder / "projects")
    await press_resume(rig, notice)
    await ended(rig, thread)
    await rig.post(thread, resuming.IN_NEW_SESSION)
    await rig.post(thread, LOST_PAST)
    assert "> Sanding" in rig.cli.prompts[1] and "was cut off" in rig.cli.prompts[1]


@slow
async def test_resume_does_nothing_once_a_reply_has_taken_the_chat_on(rig):
    await start(rig)
    thread = await busy_chat(rig)
    rig.cli.behave(session_seconds=2)
    notice = await restart(rig, thread)
    rig.discord.say(thread, "Leave the shed")
    await rig.discord.until(lambda: rig.cli.list_requests("session/load"))
    assert resuming.MOVED_ON in await press_resume(rig, notice)
    await ended(rig, thread)
    assert rig.cli.prompts[1:] == ["Leave the shed"]


@slow
async def test_resume_does_nothing_once_the_chat_is_continued_in_another(rig):
    await start(rig)
    thread = await busy_chat(rig)
    notice = await restart(rig, thread)
    assert "<#" in await said(rig, thread, "continue", where="headless")
    assert await press_resume(rig, notice) == presses.CARRIED_ON
    assert not rig.cli.list_requests("session/load")


@slow
async def test_a_resume_that_cannot_start_the_agent_says_why_and_can_be_pressed_again(rig):
    rig.wait(slow_retry=0.1)
    await start(rig)
    thread = await busy_chat(rig)
    notice = await restart(rig, thread)
    rig.cli.behave(is_signed_out=True)
    assert "not signed in" in await press_resume(rig, notice)
    rig.cli.behave(is_signed_out=False)
    await rig.polls()
    assert await press_resume(rig, notice) == presses.RESUMED


@slow
async def test_a_reply_that_the_agent_had_not_begun_on_is_delivered_by_resume_and_not_offered_again(rig):
    await start(rig)
    thread = await idle_chat(rig)
    reply = rig.discord.say(thread, "Now the door\n!wait never")
    await rig.discord.until(lambda: len(rig.cli.prompts) == 2)
    notice = await restart(rig, thread)
    await rig.reaction(reply, "❓")
    await press_resume(rig, notice)
    await rig.reaction(reply, "✅")
    await ended(rig, thread, 2)
    await rig.discord.until(lambda: not any("Retry" in post.buttons for post in thread.posts))
    assert len(rig.cli.prompts) == 3 and "> Now the door" in rig.cli.prompts[2]
    assert not any("Now the door" in post.text for post in thread.posts)


@slow
async def test_a_turn_whose_agent_crashes_gets_resume_and_one_that_failed_or_was_stopped_does_not(rig):
    rig.wait(agent_cancel=3)
    await start(rig)
    thread = await new_chat(rig, "!say Sanding\n!crash Out of memory")
    await press_resume(rig, await with_button(rig, thread, "Resume", "Out of memory"))
    await ended(rig, thread)
    await deliver(rig, thread, "!error No credit")
    assert "Resume" not in (await ended(rig, thread, 2, "failed")).buttons

    await deliver(rig, thread, "!say Priming\n!hang")
    stopping = asyncio.create_task(rig.discord.command(thread, "stop"))
    await rig.discord.until(lambda: rig.cli.list_requests("session/cancel"))
    await rig.stop()
    stopping.cancel()
    await start(rig)
    assert not (await ended(rig, thread, ending="stopped")).buttons


@slow
async def test_the_daemon_says_which_turns_a_restart_would_cut_off(rig):
    async def list_turns():
        return sorted((await asyncio.to_thread(ask_daemon, "turns"))["turns"].values())

    await start(rig)
    await idle_chat(rig)
    assert await list_turns() == []
    await busy_chat(rig)
    await with_button(rig, await new_chat(rig, "Build it\n!run make"), "Approve")
    asking, working = await list_turns()
    assert asking.startswith("Build it") and asking.endswith("(shop) waits for your answer in Discord")
    assert working.startswith("Paint the shed") and working.endswith("(shop) is working")


@slow
async def test_after_kill_9_no_agent_or_shell_is_left_and_each_turn_gets_resume(home):
    async with open_rig(home, desktop=False) as rig:
        add_cli(rig)
        await start(rig)
        threads = [await new_chat(rig, f"Task {number}\n!spawn\n!say Sanding\n!hang") for number in range(2)]
        for thread in threads:
            await answer(rig, thread, "Sanding")
        assert len(rig.cli.list_alive()) == 4
        await rig.stop(kill=True)
        await rig.discord.until(lambda: not rig.cli.list_alive())
        await start(rig)
        for thread in threads:
            await press_resume(rig, await with_button(rig, thread, "Resume", CRASHED))
            await ended(rig, thread)
        await rig.stop()


@slow
@pytest.mark.parametrize("has_acted", [False, True])
async def test_resume_sends_a_command_again_by_itself_unless_the_agent_had_acted_on_it(rig, has_acted):
    rig.cli.behave(commands=[{"name": "team/deploy"}])
    await start(rig)
    thread = await idle_chat(rig)
    await rig.stop()
    rig.cli.behave(script=["say Looking", "run make" if has_acted else "wait never"])
    await start(rig)
    await said(rig, thread, "command", name="team/deploy", arguments="staging")
    await (with_button(rig, thread, "Approve") if has_acted else answer(rig, thread, "Looking"))
    notice = await restart(rig, thread)
    rig.cli.behave(script=["say Deployed"])
    await press_resume(rig, notice)
    await ended(rig, thread, 2)
    if has_acted:
        assert resuming.BEGUN_COMMAND in rig.cli.prompts[2]
    else:
        assert rig.cli.prompts[1:] == ["/team/deploy staging"] * 2
        await rig.post(thread, resuming.COMMAND_SENT_AGAIN)


@slow
async def test_a_reply_that_is_retried_while_resume_starts_the_agent_reaches_it_once(rig):
    await start(rig)
    thread = await idle_chat(rig)
    reply = rig.discord.say(thread, "Now the door\n!wait never")
    await rig.discord.until(lambda: len(rig.cli.prompts) == 2)
    notice = await restart(rig, thread)
    note = await with_button(rig, thread, "Retry")
    rig.cli.behave(script=["say Painted"], session_seconds=2)
    resumed = asyncio.create_task(press_resume(rig, notice))
    await rig.discord.until(lambda: rig.cli.list_requests("session/load"))
    await rig.discord.press(note, "Retry")
    assert await resumed == presses.RESUMED
    await rig.reaction(reply, "✅")
    await deliver(rig, thread, "And the gate")
    assert rig.cli.prompts[3:] == ["And the gate"]


@slow
async def test_resume_does_not_bring_a_deleted_message_back_into_the_thread(rig):
    await start(rig)
    thread = await idle_chat(rig)
    reply = rig.discord.say(thread, "Now the door\n!wait never")
    await rig.discord.until(lambda: len(rig.cli.prompts) == 2)
    notice = await restart(rig, thread)
    await with_button(rig, thread, "Retry")
    rig.discord.delete(reply)
    await rig.discord.until(lambda: not any("Retry" in post.buttons for post in thread.posts))
    await press_resume(rig, notice)
    await ended(rig, thread, 2)
    assert not any("Now the door" in text or "Cursor" in text for text in thread.texts)
