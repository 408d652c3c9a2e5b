"""A reply answers what its writer had seen, and the thread tells which words the agent got."""

import sqlite3
from contextlib import closing

import pytest

from bridge.daemon.protocols import Outcome
from tests.daemon.asking import DROP, REDIS, answer_at_the_desk, ask, held, working_chat
from tests.daemon.reading import button, pings, store_path


@pytest.mark.parametrize("form", ["card", "plan", "prose"])
@pytest.mark.first_case_quick
async def test_answers_to_the_question_that_is_shown_go_with_no_further_tap(rig, form):
    await rig.start()
    chat, thread = await working_chat(rig)
    ask(chat, form, REDIS)
    await rig.discord.until(lambda: pings(thread))
    rig.route.on_prompt = lambda chat, _: (chat.say("Noted"), chat.finish())
    for text in ("yes", "on port 6380"):
        await rig.reaction(rig.discord.say(thread, text), "✅")
    assert chat.prompts[1:] == ["yes", "on port 6380"]


@pytest.mark.parametrize("form", ["card", "plan", "prose"])
@pytest.mark.first_case_quick
async def test_reply_queued_during_a_turn_does_not_answer_a_question_asked_afterwards(rig, form):
    await rig.start()
    chat, thread = await working_chat(rig)
    reply = rig.discord.say(thread, "yes, and add tests")
    await button(rig, thread, "Send now")
    ask(chat, form, DROP)
    note = await held(rig, thread, reply, DROP)
    assert note.pinged and not rig.route.sent
    await rig.discord.press(note, "Send anyway")
    await rig.reaction(reply, "✅")
    assert chat.prompts[1:] == ["yes, and add tests"]


@pytest.mark.parametrize("then", ["asks again", "finishes"])
@pytest.mark.parametrize("form", ["card", "prose"])
@pytest.mark.first_case_quick
async def test_answer_written_while_the_daemon_was_off_is_held_once_the_desk_has_answered(rig, form, then):
    await rig.start()
    chat, thread = await working_chat(rig)
    ask(chat, form, REDIS)
    await rig.discord.until(lambda: pings(thread))
    await rig.stop()
    reply = rig.discord.say(thread, "yes")
    answer_at_the_desk(chat, form)
    ask(chat, form, DROP) if then == "asks again" else (chat.say("Done."), chat.finish())
    await rig.start()
    note = await held(rig, thread, reply, DROP if then == "asks again" else REDIS)
    assert note.pinged and not rig.route.sent
    await rig.discord.press(note, "Discard")
    await rig.reaction(reply, "❌")


@pytest.mark.slow
async def test_send_anyway_for_one_question_is_no_consent_to_answer_the_next(rig):
    await rig.start()
    chat, thread = await working_chat(rig)
    ask(chat, "card", REDIS)
    await rig.discord.until(lambda: pings(thread))
    rig.route.outcome = Outcome("unsent", "No window has it.")
    reply = rig.discord.say(thread, "yes")
    await rig.post(thread, "Not sent yet")
    answer_at_the_desk(chat, "card")
    await rig.discord.press(await held(rig, thread, reply, REDIS), "Send anyway")
    ask(chat, "card", DROP)
    await rig.polls()
    rig.route.outcome = None
    assert (await held(rig, thread, reply, DROP)).pinged
    assert chat.prompts[1:] == []


@pytest.mark.slow
async def test_reply_written_at_an_approval_is_held_once_that_is_settled_and_an_earlier_one_is_not(rig):
    await rig.start()
    chat, thread = await working_chat(rig)
    earlier = rig.discord.say(thread, "Then write the docs")
    chat.ask_approval("make deploy")
    await button(rig, thread, "Approve")
    reply = rig.discord.say(thread, "yes")
    await rig.reaction(reply, "⏳")
    rig.route.on_prompt = lambda chat, _: (chat.say("Noted"), chat.finish())
    chat.reject()
    chat.say("Left alone.")
    chat.finish()
    await rig.reaction(earlier, "✅")
    await held(rig, thread, reply, "make deploy")
    assert chat.prompts[1:] == ["Then write the docs"]


@pytest.mark.slow
async def test_question_that_the_agent_only_put_to_itself_holds_nothing(rig):
    await rig.start()
    chat, thread = await working_chat(rig)
    chat.say("Is it cached already?")
    await rig.post(thread, "cached already")
    reply = rig.discord.say(thread, "Then add tests")
    await button(rig, thread, "Send now")
    chat.read_file("cache.py")
    await rig.polls()
    chat.say("It was not. Now it is.")
    chat.finish()
    await rig.reaction(reply, "✅")


async def test_question_that_streams_into_a_post_above_the_reply_was_not_seen(rig):
    await rig.start()
    chat, thread = await working_chat(rig)
    bubble = chat.say("That is done.")
    await rig.post(thread, "That is done.")
    await rig.stop()
    reply = rig.discord.say(thread, "good, go on")
    chat.rewrite(bubble, f"That is done. {DROP}")
    chat.finish()
    await rig.start()
    await held(rig, thread, reply, DROP)


@pytest.mark.parametrize("when", ["delivered", "sending", "delivered, with the daemon off"])
@pytest.mark.parametrize("change", ["edit", "deletion"])
@pytest.mark.first_case_quick
async def test_change_after_a_route_took_the_reply_is_answered_without_its_words(rig, change, when):
    await rig.start()
    chat, thread = await rig.idle_chat()
    rig.route.outcome = Outcome("sent") if when == "sending" else None
    reply = rig.discord.say(thread, "Drop users")
    await (rig.discord.until(lambda: rig.route.sent) if when == "sending" else rig.reaction(reply, "✅"))
    if when.endswith("off"):
        await rig.stop()
    rig.discord.edit(reply, "Keep users") if change == "edit" else rig.discord.delete(reply)
    if when == "sending":
        await rig.polls()
        chat.prompt("Drop users")
    elif when.endswith("off"):
        await rig.start()
    note = await rig.post(thread, "too late")
    assert note.pinged and ("edit came too late" in note.content) == (change == "edit")
    await rig.stop()
    await rig.start()
    await rig.polls()
    assert sum("too late" in text for text in thread.texts) == 1 and chat.prompts[1:] == ["Drop users"]
    assert not any("Drop users" in str(request.body) for request in rig.discord.requests)


@pytest.mark.parametrize("filler", ["\n" * 90_000, "echo step\n" * 300], ids=["blank", "long"])
@pytest.mark.slow
async def test_approve_stands_with_the_whole_command(rig, filler):
    await rig.start()
    chat, thread = await working_chat(rig)
    chat.ask_approval(f"make build\n{filler}rm -rf data")
    post = await button(rig, thread, "Approve")
    shown = "".join([post.content, *(file.data.decode() for file in post.attachments)])
    assert "make build" in shown and "rm -rf data" in shown


async def test_a_command_that_discord_will_not_show_can_only_be_rejected(rig):
    rig.discord.rules.automod_words = ["forbidden"]
    await rig.start()
    chat, thread = await working_chat(rig)
    chat.ask_approval("echo forbidden\n" + "echo step\n" * 300)
    assert (await button(rig, thread, "Reject")).buttons == ["Reject"]


@pytest.mark.parametrize("form", ["card", "prose"])
@pytest.mark.slow
async def test_question_in_a_store_that_recorded_none_can_be_answered(rig, form):
    await rig.start()
    chat, thread = await working_chat(rig)
    ask(chat, form, REDIS)
    await rig.discord.until(lambda: pings(thread))
    await rig.polls()
    await rig.stop()
    with closing(sqlite3.connect(store_path(rig))) as store, store:
        store.execute("UPDATE bindings SET record = json_remove(record, '$.mirror.asked')")
    await rig.start()
    await rig.reaction(rig.discord.say(thread, "yes"), "✅")
