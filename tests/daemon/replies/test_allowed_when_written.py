"""A message counts only if its author was allowed when they wrote it."""

import pytest

from bridge.daemon.discord.access import WRITTEN_TOO_EARLY
from bridge.daemon.discord.offers import NOT_ALLOWED
from bridge.daemon.protocols import Outcome
from tests.daemon.discord.using import start
from tests.daemon.reading import button


async def restart_allowing(rig, *users):
    await rig.stop()
    rig.config["discord"]["allowed_user_ids"] = [rig.discord.owner_id, *users]
    await start(rig)


@pytest.mark.parametrize("when", ["running", "off", "running, by a clock that is behind"])
@pytest.mark.first_case_quick
async def test_message_from_before_its_author_was_allowed_never_runs_even_if_edited(rig, when):
    discord, guest = rig.discord, rig.discord.stranger_id
    rig.clock.ahead = -20 if when.endswith("behind") else 0
    await rig.start()
    chat, thread = await rig.idle_chat()
    if when == "off":
        await rig.stop()
    early, task = discord.say(thread, "Too early", by=guest), discord.say(discord.channel, "A task", by=guest)
    await restart_allowing(rig, guest)
    await rig.reaction(early, "❌")
    assert not (await rig.post(thread, WRITTEN_TOO_EARLY)).pinged
    discord.edit(early, "Edited since")
    await rig.reaction(discord.say(thread, "In time", by=guest), "✅")
    later_task = discord.say(discord.channel, "Another task", by=guest)
    offer = await button(rig, discord.channel, "Start an agent")
    assert chat.prompts[1:] == ["In time"] and offer.reference is later_task
    assert not any(post.reference is task for post in discord.channel.posts)


async def test_message_written_while_allowed_and_the_bridge_was_off_arrives(rig):
    await rig.start()
    _, thread = await rig.idle_chat()
    await restart_allowing(rig, rig.discord.stranger_id)
    await rig.stop()
    reply = rig.discord.say(thread, "Meanwhile", by=rig.discord.stranger_id)
    await rig.start()
    await rig.reaction(reply, "✅")


@pytest.mark.slow
async def test_what_was_edited_while_its_author_was_removed_does_not_run_once_they_are_back(rig):
    discord, guest = rig.discord, rig.discord.stranger_id
    rig.wait(receipt_wait=0.1)
    await restart_allowing(rig, guest)
    chat, thread = await rig.idle_chat()
    rig.route.outcome = Outcome("unknown")
    reply, task = discord.say(thread, "Harmless", by=guest), discord.say(discord.channel, "A task", by=guest)
    note, offer = await button(rig, thread, "Retry"), await button(rig, discord.channel, "Start an agent")
    await restart_allowing(rig)
    discord.edit(reply, "Harmful")
    discord.edit(task, "Harmful")
    assert (await discord.press(offer, "Start an agent")).text == NOT_ALLOWED
    await restart_allowing(rig, guest)
    assert (await discord.press(offer, "Start an agent")).text == NOT_ALLOWED
    rig.route.outcome = None
    await discord.press(note, "Retry")
    await rig.reaction(reply, "✅")
    assert chat.prompts[1:] == ["Harmless"] and len(rig.cursor.chats) == 1
