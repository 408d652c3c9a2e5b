"""A `stop` hook pings at once, with the answer, however far Cursor's disk is behind."""

import asyncio

import pytest

from bridge.daemon.agents.editor.inference import HOOK_LAG_SECONDS
from tests.daemon.asking import DROP, held, working_chat
from tests.daemon.reading import pings, said

SLOW_PRESENCE = """
import asyncio
from bridge.daemon import app as main
from bridge.daemon.protocols import Presence
async def ask_the_desktop():
    await asyncio.sleep(0.2)
    return Presence()
main.read_presence = ask_the_desktop
"""


@pytest.fixture
async def end_by_hooks(hooked):
    """Tells the hooks of a turn's end, and leaves the disk as it is. Returns the task of the waiting `stop`."""
    _, hooks = hooked
    endings = []

    async def end(chat, answer):
        this = {"conversation_id": chat.id, "loop_count": 0}
        await hooks.fire("afterAgentResponse", {**this, "text": answer})
        endings.append(asyncio.create_task(hooks.fire("stop", {**this, "status": "completed"})))
        return endings[-1]

    yield end
    for ending in endings:
        ending.cancel()
    await asyncio.gather(*endings, return_exceptions=True)


@pytest.mark.parametrize("is_killed", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.slow
async def test_the_answer_and_its_ping_go_ahead_of_the_disk_which_then_adds_only_what_was_missing(
    hooked, end_by_hooks, is_killed
):
    rig, _ = hooked
    rig.wait(debounce=0.3 if is_killed else 600)
    await rig.start()
    chat, thread = await working_chat(rig)
    chat.say("Line 1")
    await rig.post(thread, "Line 1")
    await end_by_hooks(chat, "Line 3")
    ping = await rig.post(thread, "finished")
    assert said(thread, "Line") == ["Line 1", "Line 3"] and ping.pinged and "Line 3" in ping.content
    if is_killed:
        await rig.stop(kill=True)
        await rig.start()
        await rig.polls()
    chat.say("Line 2")
    chat.shell("ls")
    chat.say("Line 3")
    chat.finish()
    await rig.post(thread, "Line 2")
    await rig.polls(6)
    assert said(thread, "Line") == ["Line 1", "Line 2", "Line 3"]
    assert thread.posts[-1] is ping and len(pings(thread)) == 1 and len(thread.posts) == 3
    assert "Auto · Agent mode" in thread.texts[1] and not thread.posts[1].buttons


@pytest.mark.slow
async def test_a_reply_to_a_question_that_only_the_ping_and_the_hook_know_of_goes(hooked, end_by_hooks):
    rig, _ = hooked
    await rig.start()
    chat, thread = await working_chat(rig)
    ending = await end_by_hooks(chat, f"Done.\n\n{DROP}")
    await rig.post(thread, f"asks: {DROP}")
    rig.discord.say(thread, "no")
    assert (await ending)["followup_message"] == "no"


@pytest.mark.slow
async def test_the_ping_waits_for_no_poll_where_the_desktop_is_slow_to_say_who_is_there(hooked):
    rig, hooks = hooked
    rig.config["sync"]["poll_interval"] = 60
    await rig.start(prelude=SLOW_PRESENCE)
    chat = rig.cursor.new_chat(name="Fix login")
    await hooks.prompt(chat, "Go")
    chat.say("Done")
    hooks.finish(chat)
    await rig.post(await rig.thread("Fix login"), "finished: Done")


@pytest.mark.slow
async def test_the_answer_to_a_prompt_that_the_disk_lacks_is_not_given_to_the_turn_before(hooked, end_by_hooks):
    rig, hooks = hooked
    await rig.start()
    chat, thread = await working_chat(rig)
    await hooks.fire("beforeSubmitPrompt", {"conversation_id": chat.id, "prompt": "Next", "composer_mode": "agent"})
    await end_by_hooks(chat, "Line 1")
    await rig.polls(6)
    chat.turn("Next", "Line 1")
    await rig.post(thread, "finished: Line 1")
    assert said(thread, ("Line", "-# 🧑"))[1:] == ["-# 🧑 You, in Cursor\n> Next", "Line 1"]


@pytest.mark.slow
async def test_a_question_that_a_sign_off_follows_still_holds_a_queued_reply(hooked):
    rig, hooks = hooked
    await rig.start()
    chat, thread = await working_chat(rig)
    reply = rig.discord.say(thread, "yes, go ahead")
    await rig.reaction(reply, "⏳")
    await rig.polls()
    chat.say(f"The cache is in.\n\n{DROP}")
    chat.todos({"Add cache": "completed"})
    chat.say("Let me know.")
    hooks.finish(chat)
    await held(rig, thread, reply, DROP)
    await rig.post(thread, f"asks: {DROP}")
    assert chat.prompts == ["Add a cache"]


@pytest.mark.slow
async def test_an_answer_is_not_given_to_an_earlier_prompt_with_the_same_words(hooked, end_by_hooks):
    rig, hooks = hooked
    await rig.start()
    chat = rig.cursor.new_chat(name="Twice")
    await hooks.prompt(chat, "continue")
    chat.say("Step one is done.")
    hooks.finish(chat)
    thread = await rig.thread("Twice")
    await rig.post(thread, "finished")
    await asyncio.sleep(HOOK_LAG_SECONDS)  # within which two prompts cannot be told apart
    await hooks.fire("beforeSubmitPrompt", {"conversation_id": chat.id, "prompt": "continue", "composer_mode": "agent"})
    await end_by_hooks(chat, "Step two is done.")
    await rig.polls(6)
    chat.turn("continue", "Step two is done.")
    await rig.post(thread, "finished: Step two")
    await rig.polls()
    assert sum(post.content.count("Step two") for post in thread.posts if not post.pinged) == 1


@pytest.mark.slow
async def test_late_narration_does_not_move_an_answer_below_the_next_prompt(hooked, end_by_hooks):
    rig, _ = hooked
    await rig.start()
    chat, thread = await working_chat(rig)
    chat.say("Early words. " * 40)
    await rig.post(thread, "Early")
    answer = "The answer goes on. " * 38 + "\n\nDo not deploy before the migration."
    ending = await end_by_hooks(chat, answer)
    await rig.post(thread, "finished")
    reply = rig.discord.say(thread, "ok")
    await ending
    with rig.cursor.batch():
        for number in range(3):
            chat.say(f"Late {number}. " + "More narration. " * 17)
            chat.shell("ls")
        chat.say(answer)
        chat.finish()
        chat.prompt("ok")
        chat.say("Next turn.")
    await rig.post(thread, "Next turn")
    await rig.discord.until(lambda: any(b"Late 2" in file.data for post in thread.posts for file in post.attachments))
    await rig.polls()
    (shown,) = (post for post in thread.posts if "Do not deploy" in post.content and not post.pinged)
    assert shown.id < reply.id and b"Late 2" in shown.attachments[0].data


@pytest.mark.slow
async def test_an_answer_whose_hook_trails_the_next_prompts_is_not_taken_for_that_turns(hooked):
    rig, hooks = hooked
    await rig.start()
    chat = rig.cursor.new_chat(name="Queue")
    await hooks.prompt(chat, "First")
    chat.say("Line 1")
    thread = await rig.thread("Queue")
    await rig.post(thread, "Line 1")
    first = {"conversation_id": chat.id, "generation_id": chat.root["latestChatGenerationUUID"]}
    chat.finish()
    await hooks.prompt(chat, "Second")
    await rig.post(thread, "Second")
    await hooks.fire("afterAgentResponse", {**first, "text": "Line 1"})
    late = asyncio.create_task(hooks.fire("stop", {**first, "status": "completed", "loop_count": 0}))
    await rig.polls(10)
    chat.say("Line 2")
    hooks.finish(chat)
    await late
    await rig.post(thread, "Line 2")
    await rig.polls(10)
    assert said(thread, "Line") == ["Line 1", "Line 2"]
