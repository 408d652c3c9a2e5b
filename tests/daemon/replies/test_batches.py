"""Quick messages are one prompt, and each has a reaction of its own."""

import pytest

from bridge.daemon.protocols import Outcome
from bridge.daemon.replies import states
from bridge.daemon.replies.delivery import MAX_GATHER_SECONDS
from bridge.daemon.store.inbox import Arrivals
from bridge.demo.discord.model import Intent
from tests.daemon.asking import ask, working_chat
from tests.daemon.reading import button
from tests.daemon.replies.test_replies import answer_at_once, texts_sent

THREE = ("ok now commit", "but not settings.py", "and don't push")
AS_ONE = "\n\n".join(THREE)


def start_typing(rig, thread, user_id=None):
    discord = rig.discord
    event = {"channel_id": thread.id, "guild_id": discord.guild_id, "user_id": user_id or discord.owner_id}
    data = {name: str(value) for name, value in event.items()} | {"timestamp": int(discord.clock.now())}
    discord.emit("TYPING_START", data, Intent.TYPING, thread)


async def all_show(rig, messages, emoji):
    for message in messages:
        await rig.reaction(message, emoji)


async def test_an_idle_chat_waits_for_the_rest_and_longer_while_its_user_types_but_not_for_ever(rig):
    rig.config["delivery"]["gather_seconds"] = 8
    await rig.start()
    _, thread = await rig.idle_chat()
    messages, began = [], rig.clock.now()
    for text in THREE:
        messages.append(rig.discord.say(thread, text))
        await rig.reaction(messages[-1], "⏳")
        rig.clock.ahead += 3
    while not rig.route.sent:
        assert rig.clock.now() - began < 2 * MAX_GATHER_SECONDS
        start_typing(rig, thread)
        await rig.polls(1)
        rig.clock.ahead += 3
    assert rig.clock.now() - began >= MAX_GATHER_SECONDS
    assert texts_sent(rig) == [AS_ONE]
    await all_show(rig, messages, "✅")
    assert not any("commit" in post.text for post in thread.posts)


async def test_a_strangers_typing_holds_nothing_up(rig):
    rig.config["delivery"]["gather_seconds"] = 5
    await rig.start()
    _, thread = await rig.idle_chat()
    await rig.reaction(rig.discord.say(thread, "Go"), "⏳")
    start_typing(rig, thread, rig.discord.stranger_id)
    await rig.polls(1)
    rig.clock.ahead += 5
    await rig.polls(2)
    assert texts_sent(rig) == ["Go"]


def test_a_message_that_is_still_being_fetched_is_waited_for_and_ends_the_typing():
    now = 0
    arrivals = Arrivals(lambda: now)
    now = 100
    arrivals.note_typing("a")
    arrivals.note_message("a")
    now = 103
    assert (arrivals.find_wait("a", 2), arrivals.find_wait("b", 2)) == (2, 0)
    arrivals.note_all_read("a")
    assert arrivals.find_wait("a", 2) == 0


async def queue_three(rig):
    await rig.start()
    chat, thread = await working_chat(rig)
    messages = [rig.discord.say(thread, text) for text in THREE]
    await rig.reaction(messages[-1], "⏳")
    return chat, thread, messages


@pytest.mark.parametrize("hold", ["none", "stopped", "question"])
@pytest.mark.first_case_quick
async def test_one_tap_sends_them_all(rig, hold):
    chat, thread, messages = await queue_three(rig)
    if hold != "none":
        chat.stop() if hold == "stopped" else ask(chat, "prose", "Shall I drop the table?")
    label = "Send now" if hold == "none" else "Send anyway"
    await rig.discord.press(await button(rig, thread, label), label)
    await all_show(rig, messages, "✅")
    assert texts_sent(rig) == [AS_ONE]


@pytest.mark.parametrize("choice", ["Retry", "Skip", "late receipt", "first deleted"])
@pytest.mark.first_case_quick
async def test_a_batch_with_no_receipt_has_one_note_and_one_fate(rig, choice):
    rig.wait(receipt_wait=0.5)
    rig.route.outcome = Outcome("sent")
    chat, thread, messages = await queue_three(rig)
    chat.finish()
    await all_show(rig, messages, "❓")
    note, rig.route.outcome = await button(rig, thread, "Retry"), None
    assert [post for post in thread.posts if "Retry" in post.buttons] == [note]
    if choice == "late receipt":
        chat.prompt(AS_ONE)
    elif choice == "first deleted":
        rig.discord.delete(messages.pop(0))
        await rig.discord.until(lambda: note.deleted)
        await rig.discord.press(await button(rig, thread, "Retry"), "Retry")
    else:
        await rig.discord.press(note, choice)
    await rig.discord.until(lambda: not any("Retry" in post.buttons for post in thread.posts))
    await all_show(rig, messages, "❓" if choice == "Skip" else "✅")
    again = {"Retry": [AS_ONE], "first deleted": ["\n\n".join(THREE[1:])]}.get(choice, [])
    assert texts_sent(rig) == [AS_ONE, *again]


async def test_what_does_not_fit_one_prompt_goes_in_the_next(rig, monkeypatch):
    monkeypatch.setattr(states, "MAX_BATCH_CHARACTERS", len(THREE[0] + THREE[1]))
    answer_at_once(rig)
    chat, _, messages = await queue_three(rig)
    chat.finish()
    await all_show(rig, messages, "✅")
    assert texts_sent(rig) == ["\n\n".join(THREE[:2]), THREE[2]]
