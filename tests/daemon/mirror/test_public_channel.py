"""A channel that strangers can read gets nothing of any chat, and catches up once it is mended."""

from dataclasses import replace

import pytest

from bridge.daemon.mirror.overview import HIDDEN_AGENTS
from bridge.demo.discord import Permission
from tests.daemon.discord.using import overview_with, said, start
from tests.daemon.reading import has_problem, is_well

WHY = "Everyone on the server can read"


@pytest.fixture(params=["text", "forum"])
def channel(request, rig):
    channel = rig.discord.add_channel("agents", forum=request.param == "forum")
    rig.config["discord"]["channel_id"] = channel.id
    return channel


def sent(rig):
    return str([(request.body, [file.data for file in request.files]) for request in rig.discord.requests])


def notices(rig):
    return [message for message in rig.discord.messages.values() if WHY in message.text and message.pinged]


@pytest.mark.first_case_quick
async def test_nothing_is_posted_the_owner_is_told_why_and_all_follows_once_it_is_private(rig, channel):
    rig.discord.show_to_everyone()
    rig.wait(no_progress=0.2)
    await start(rig)
    rig.cursor.new_chat("/code/MARKER", "MARKER title").turn("MARKER prompt", "MARKER answer")
    (notice,) = await rig.discord.until(lambda: notices(rig))
    await overview_with(rig, HIDDEN_AGENTS, channel)
    await rig.polls(5)
    assert "MARKER" not in sent(rig) and "allow_public_channel" in notice.text
    assert [WHY in problem for problem in (await rig.status())["problems"]] == [True]

    rig.discord.show_to_everyone(False)
    thread = await rig.thread("MARKER title")
    await rig.post(thread, "MARKER answer")
    await overview_with(rig, f"<#{thread.id}>", channel)
    await is_well(rig)
    rig.discord.show_to_everyone()
    await rig.discord.until(lambda: len(notices(rig)) == 2)


async def test_channel_that_turns_public_stops_at_once_and_still_carries_replies(rig):
    await start(rig)
    discord = rig.discord
    chat, thread = await rig.idle_chat(workspace="/code/shop")
    discord.overwrite(discord.channel, discord.guild_id, allow=Permission.VIEW_CHANNEL)
    await overview_with(rig, HIDDEN_AGENTS)
    discord.requests.clear()
    chat.head = replace(chat.head, name="MARKER name")
    await rig.reaction(discord.say(thread, "Carry on"), "✅")
    chat.say("MARKER answer")
    chat.head = replace(chat.head, is_archived=True)
    chat.finish()
    task = discord.say(discord.channel, "A task")
    await rig.polls(5)
    assert "MARKER" not in sent(rig) and "shop" not in sent(rig) and not thread.archived
    assert WHY in await said(rig, thread, "status")

    discord.overwrite(discord.channel, discord.guild_id)
    await rig.post(thread, "MARKER answer")
    await discord.until(lambda: thread.archived and any(post.reference is task for post in discord.channel.posts))


@pytest.mark.parametrize("sign", ["the count", "their message"])
@pytest.mark.first_case_quick
async def test_personal_server_works_until_a_stranger_joins_and_again_once_they_leave(rig, sign):
    discord = rig.discord
    discord.show_to_everyone()
    discord.remove_user(discord.stranger_id)
    rig.config["discord"]["allowed_user_ids"].append(discord.stranger_id)  # one who is no member hides no other
    rig.config["sync"]["archive_check_every"] = 5
    await rig.start()
    chat, thread = await rig.idle_chat()
    assert not notices(rig)

    guest = discord.add_user("guest")
    if sign == "their message":
        discord.rules.member_count_lag = 3600
        discord.say(discord.channel, "Hello", by=guest)
    await has_problem(rig, WHY)
    chat.turn("Go on", "MARKER")
    await rig.polls()
    assert "MARKER" not in sent(rig)
    discord.remove_user(guest)
    await rig.post(thread, "MARKER")


async def test_a_team_may_allow_it(rig):
    rig.discord.show_to_everyone()
    rig.config["discord"]["allow_public_channel"] = True
    await rig.start()
    await rig.idle_chat()
    assert (await rig.status())["problems"] == []


@pytest.mark.slow
async def test_only_the_public_one_of_several_channels_is_held_and_a_waiting_chat_follows_the_config(rig):
    discord, public = rig.discord, rig.discord.add_channel("blog")
    discord.overwrite(public, discord.guild_id, allow=Permission.VIEW_CHANNEL)
    rig.config["projects"] = [{"path": "/code/blog", "channel_id": public.id}]
    await start(rig)
    rig.cursor.new_chat("/code/blog", "MARKER").turn("Write", "Written")
    await rig.idle_chat()
    assert "MARKER" not in sent(rig)
    assert WHY in await said(rig, public, "new", project="blog", prompt="Another")

    await rig.stop()
    del rig.config["projects"]
    await rig.start()
    assert (await rig.thread("MARKER")).parent is discord.channel


@pytest.mark.slow
async def test_late_endings_are_summed_up_only_once_it_is_private(rig):
    rig.wait(summary_wait=0.1)
    rig.discord.show_to_everyone()
    await rig.start()
    rig.cursor.new_chat("/code/MARKER", "Old news").turn("Go", "Done")
    await rig.polls()
    rig.clock.ahead += rig.timings.old_news + 1
    rig.discord.rate_limits.refill("identifies")
    await rig.polls(5)
    assert "MARKER" not in sent(rig)
    rig.discord.show_to_everyone(False)
    await rig.discord.until(lambda: any("1 chat ended" in text for text in rig.discord.channel.texts))
