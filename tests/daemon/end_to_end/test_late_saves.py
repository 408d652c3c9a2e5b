"""Cursor saves changes to a bubble up to half a minute late, and a reply must not slip through meanwhile."""

import asyncio

import pytest

from tests.daemon.asking import DROP, REDIS, ask, held, working_chat
from tests.daemon.reading import button, pings

pytestmark = pytest.mark.slow


async def end_by_hooks(hooks, chat, answer):
    """Tell the hooks of a turn's end, whatever the disk says. Returns the follow-up that they give."""
    this = {"conversation_id": chat.id, "loop_count": 0}
    await hooks.fire("afterAgentResponse", {**this, "text": answer})
    return (await hooks.fire("stop", {**this, "status": "completed"})).get("followup_message")


@pytest.mark.parametrize("saved", [None, "", "That is"], ids=["no row", "empty", "half"])
async def test_question_that_only_the_hook_has_told_of_holds_a_queued_reply_and_its_answer_then_goes(hooked, saved):
    rig, hooks = hooked
    if saved is not None:  # the disk then shows the end before the hooks have started
        rig.allow_for_slow_hooks()
    await rig.start()
    chat, thread = await working_chat(rig)
    early = rig.discord.say(thread, "yes, go on")
    await rig.post(thread, "goes when the turn ends")
    if saved is not None:
        chat.say(saved)
        chat.finish()
    async with asyncio.TaskGroup() as group:
        ending = group.create_task(end_by_hooks(hooks, chat, f"That is done. {DROP}"))
        await rig.discord.press(await held(rig, thread, early, DROP), "Discard")
        await rig.post(thread, "asks: ")
        rig.discord.say(thread, "no")
    assert ending.result() == "no"


@pytest.mark.parametrize("form", ["card", "prose"])
async def test_yes_does_not_reach_the_next_question_while_the_disk_still_shows_its_own(hooked, form):
    rig, hooks = hooked
    await rig.start()
    chat, thread = await working_chat(rig)
    ask(chat, form, REDIS)
    await rig.discord.until(lambda: pings(thread))
    reply = rig.discord.say(thread, "yes")
    await rig.post(thread, "Not sent yet")
    if form == "prose":
        await hooks.fire("beforeSubmitPrompt", {"conversation_id": chat.id, "prompt": "No", "composer_mode": "agent"})
    else:
        chat.say(DROP)
        chat.finish()
    ending = asyncio.create_task(end_by_hooks(hooks, chat, DROP))
    await rig.polls(10)
    if form == "card":
        chat.answer("No")
    await held(rig, thread, reply, DROP)
    assert not ending.done()
    ending.cancel()
    await asyncio.wait([ending])


@pytest.mark.parametrize(("saved", "debounce"), [("", 0.3), ("That is done.", 10)], ids=["empty", "half"])
async def test_queued_reply_waits_for_the_last_words_to_be_saved(rig, saved, debounce):
    rig.wait(debounce=debounce)
    await rig.start()
    chat, thread = await working_chat(rig)
    reply = rig.discord.say(thread, "yes, go on")
    await button(rig, thread, "Send now")
    bubble = chat.say(saved)
    chat.finish()
    await rig.polls(5)
    chat.rewrite(bubble, f"That is done. {DROP}")
    await held(rig, thread, reply, DROP)
    assert not rig.desktop.sent


async def test_question_on_the_way_holds_nothing_when_the_hook_tells_of_an_ending_without_one(hooked):
    rig, hooks = hooked
    await rig.start()
    chat, thread = await working_chat(rig)
    rig.discord.say(thread, "Then add tests")
    await rig.post(thread, "goes when the turn ends")
    chat.say("Is it cached already? Let me check.")
    chat.say("")
    ending = asyncio.create_task(end_by_hooks(hooks, chat, "It was not. Now it is."))
    await rig.discord.until(lambda: hooks.runs)
    chat.finish()
    assert await ending == "Then add tests"


async def test_notice_that_went_out_before_the_question_was_saved_does_not_count_as_showing_it(rig):
    await rig.start()
    chat, thread = await working_chat(rig)
    bubble = chat.say("That is done.")
    chat.finish()
    await rig.post(thread, "finished")
    await rig.stop()
    early = rig.discord.say(thread, "ok, go on")
    chat.rewrite(bubble, f"That is done. {DROP}")
    await rig.start()
    await rig.discord.press(await held(rig, thread, early, DROP), "Discard")
    await rig.post(thread, "The agent ends by asking")
    await rig.reaction(rig.discord.say(thread, "no"), "✅")
    assert chat.prompts[1:] == ["no"]
