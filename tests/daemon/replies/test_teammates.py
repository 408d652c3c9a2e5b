"""Where several people are allowed, pings go to whoever prompted the turn, and the thread says who did what."""

import pytest

from bridge.daemon.protocols import Outcome
from tests.daemon.asking import working_chat
from tests.daemon.discord.using import start
from tests.daemon.reading import button


@pytest.fixture
async def mate(rig):
    """The id of a second allowed user. The daemon is running."""
    rig.config["discord"]["allowed_user_ids"] = [rig.discord.owner_id, rig.discord.stranger_id]
    await start(rig)
    return rig.discord.stranger_id


@pytest.mark.slow
async def test_a_turn_pings_whoever_prompted_it_even_after_a_restart(rig, mate):
    discord, owner = rig.discord, rig.discord.owner_id
    chat, thread = await rig.idle_chat()
    await discord.command(thread, "away")
    await rig.reaction(discord.say(thread, "Build it", by=mate), "✅")
    await rig.stop()
    await start(rig)
    chat.ask_approval(f"echo '<@{owner}>'")
    assert (await button(rig, thread, "Approve")).pinged == (mate,)
    chat.approve()
    chat.say("Built.")
    chat.finish()
    assert (await rig.post(thread, "finished: Built.")).pinged == (mate,)
    chat.turn("From the desk", "Seen.")
    assert (await rig.post(thread, "finished: Seen.")).pinged == (owner,)
    prompt = await rig.post(thread, "From the desk")
    assert f"🧑 <@{owner}>, in Cursor" in prompt.content and not prompt.pinged


async def test_a_chat_that_a_teammate_starts_names_and_pings_them(rig, mate):
    await rig.idle_chat()
    await rig.discord.command(rig.discord.channel, "new", prompt="Add a basket", by=mate)
    thread = await rig.thread("Add a basket")
    await rig.post(thread, f"🧑 <@{mate}>, with /new")
    *_, chat = rig.cursor.chats.values()
    chat.say("Added.")
    chat.finish()
    assert (await rig.post(thread, "finished: Added.")).pinged == (mate,)


@pytest.mark.slow
async def test_someone_who_is_no_longer_allowed_is_not_pinged(rig, mate):
    chat, thread = await rig.idle_chat()
    await rig.reaction(rig.discord.say(thread, "Build it", by=mate), "✅")
    await rig.stop()
    rig.config["discord"]["allowed_user_ids"] = [rig.discord.owner_id]
    await start(rig)
    chat.say("Built.")
    chat.finish()
    assert (await rig.post(thread, "finished: Built.")).pinged == (rig.discord.owner_id,)


async def test_only_the_press_that_counted_is_named(rig, mate):
    chat, thread = await working_chat(rig)
    chat.ask_approval("make")
    request = await button(rig, thread, "Approve")
    await rig.discord.press(request, "Approve", by=mate)
    await rig.discord.command(thread, "stop")
    await rig.discord.command(thread, "stop", by=mate)
    stopped = await rig.post(thread, "told the agent to stop")
    approved = await rig.post(thread, f"<@{mate}> approved `make`")
    assert f"<@{rig.discord.owner_id}>" in stopped.content and not (approved.pinged or stopped.pinged)
    assert sum(post.text.count("told the agent") for post in thread.posts) == 1


@pytest.mark.slow
async def test_a_press_under_a_reply_is_named_by_its_label(rig):
    rig.wait(receipt_wait=0.1)
    rig.config["discord"]["allowed_user_ids"] = [rig.discord.owner_id, mate := rig.discord.stranger_id]
    await start(rig)
    _, thread = await rig.idle_chat()
    rig.route.outcome = Outcome("unknown")
    rig.discord.say(thread, "Build it")
    await rig.discord.press(await button(rig, thread, "Skip"), "Skip", by=mate)
    await rig.post(thread, f"<@{mate}> pressed **Skip**.")


async def test_one_user_alone_is_never_named(rig):
    await start(rig)
    chat, thread = await working_chat(rig)
    chat.ask_approval("make")
    await rig.discord.press(await button(rig, thread, "Approve"), "Approve")
    chat.say("Made.")
    await rig.post(thread, "Made.")
    text = "\n".join(post.content for post in thread.posts)
    assert "🧑 You, in Cursor" in text and "-# <@" not in text
