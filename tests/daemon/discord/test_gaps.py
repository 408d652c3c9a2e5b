"""Messages that wait to be read or answered, through a gap in the connection, a deleted thread or a full disk."""

import asyncio
import sqlite3

import pytest

from bridge.daemon.store.database import Facts
from bridge.demo.discord import File
from tests.daemon.reading import binding_of, is_well

pytestmark = pytest.mark.slow

FOREVER = float("inf")


@pytest.fixture
def rig(memory_rig):
    return memory_rig


@pytest.mark.parametrize("files", [[], [File("shot.png", b"pixels")]], ids=["text", "picture"])
async def test_an_unread_message_that_is_deleted_during_sleep_is_not_delivered_and_holds_up_no_other(rig, files):
    await rig.start()
    chat, thread = await rig.idle_chat()
    unreadable = rig.discord.faults.fail("GET", f"/channels/{thread.id}/messages", times=FOREVER)
    regretted = rig.discord.say(thread, "Drop the table", files=files)
    kept = rig.discord.say(thread, "Run the tests")
    await rig.discord.until(lambda: unreadable.hits)
    await rig.polls()
    identifies = rig.discord.identifies
    rig.discord.rate_limits.refill("identifies")
    rig.discord.gateway.lose("MESSAGE_DELETE")
    rig.discord.delete(regretted)
    rig.clock.ahead += 60
    await rig.discord.until(lambda: rig.discord.identifies > identifies)
    unreadable.end()
    await rig.reaction(kept, "✅")
    await is_well(rig)
    assert chat.prompts[1:] == ["Run the tests"]


def list_offers(rig, message):
    posts = (each for each in rig.discord.requests if each.method == "POST" and each.status == 200)
    return [each for each in posts if f"start:{message.id}" in str(each.body)]


async def test_a_message_from_a_gap_gets_its_offer_though_a_later_one_was_heard_first(rig):
    channel = rig.discord.channel
    await rig.start()
    await rig.idle_chat()
    await rig.stop()
    missed = rig.discord.say(channel, "Add search")
    survey = rig.discord.faults.delay("GET", "/guilds/*/threads/active")

    async def write_while_it_catches_up():
        await rig.discord.until(lambda: survey.hits)
        heard = rig.discord.say(channel, "Fix the footer")
        await rig.polls()
        survey.end()
        return heard

    _, heard = await asyncio.gather(rig.start(), write_while_it_catches_up())
    await rig.discord.until(lambda: list_offers(rig, heard))
    assert list_offers(rig, missed)


async def test_an_offer_is_not_repeated_while_the_disk_is_full(rig, monkeypatch):
    set_fact, refused = Facts.set, []

    async def set_unless_offered(facts, name, value):
        if name.startswith("offered:"):
            refused.append(name)
            raise sqlite3.OperationalError("database or disk is full")
        await set_fact(facts, name, value)

    await rig.start()
    await rig.idle_chat()
    monkeypatch.setattr(Facts, "set", set_unless_offered)
    first, second = (rig.discord.say(rig.discord.channel, task) for task in ("Add search", "Fix the footer"))
    await rig.discord.until(lambda: len(refused) > 1)
    assert [len(list_offers(rig, message)) for message in (first, second)] == [1, 1]


async def test_an_unread_message_in_a_thread_that_is_deleted_does_not_reach_the_chat_through_its_next_one(rig):
    await rig.start()
    chat, thread = await rig.idle_chat()
    reading = rig.discord.faults.delay("GET", f"/channels/{thread.id}/messages", times=FOREVER)
    rig.discord.say(thread, "Drop the table")
    await rig.discord.until(lambda: reading.hits)
    rig.discord.delete_thread(thread)
    reading.end()
    await rig.discord.until(lambda: binding_of(rig, chat)["is_unbound"])
    await rig.polls()
    chat.turn("Go on", "The answer")
    new = await rig.thread("Fix login")
    await rig.post(new, "finished")
    await rig.reaction(rig.discord.say(new, "Run the tests"), "✅")
    assert "Drop the table" not in str(chat.prompts)
