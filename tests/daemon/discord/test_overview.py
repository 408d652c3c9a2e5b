import re
import time
from dataclasses import replace
from itertools import pairwise
from typing import get_args

import pytest

from bridge.daemon.mirror import overview
from bridge.daemon.mirror.binding import Binding, Mirror
from bridge.daemon.mirror.markdown import length
from bridge.daemon.protocols import Phase
from bridge.demo.discord import Permission
from tests.daemon.discord.using import BLOG, overview_with, overviews, restart, running_chat, said, start

pytestmark = pytest.mark.slow

QUICK_CHECK_INS = "import bridge.daemon.discord.overview as o; o.CHECK_IN_SECONDS = 0.5"


@pytest.fixture(params=["text", "forum"])
def channel(request, rig):
    if request.param == "text":
        return rig.discord.channel
    forum = rig.discord.add_channel("agents", forum=True, tags=["misc", "running"], require_tag=True)
    rig.config["discord"]["channel_id"] = forum.id
    return forum


def lose_the_store(rig):
    for path in rig.home.glob("**/bridge.db*"):
        path.unlink()


def times_in(message):
    return [int(stamp) for stamp in re.findall(r"<t:(\d+):R>", message.text)]


async def test_one_silent_message_follows_the_agents_through_a_stop_and_a_restart(rig, channel):
    await start(rig)
    message = await overview_with(rig, overview.NO_AGENTS, channel)
    chat, thread, _ = await running_chat(rig)
    await overview_with(rig, f"**Running**\n⚙️ <#{thread.id}> · shop", channel)
    chat.ask_approval("ls")
    await overview_with(rig, f"**Waiting for you**\n✋ <#{thread.id}>", channel)
    assert await rig.stop() == 0
    assert "was stopped" in message.text and "online" not in message.text

    chat.approve()
    chat.say("Done.")
    chat.finish()
    await start(rig)
    await overview_with(rig, f"**Done**\n🏁 <#{thread.id}>", channel)
    assert "was online" in message.text
    await said(rig, thread, "close")
    await overview_with(rig, overview.NO_AGENTS, channel)
    assert overviews(rig, channel) == [message] and message.silent and not message.mentions


async def test_a_deleted_overview_comes_back_once(rig, channel):
    await start(rig)
    rig.discord.delete(await overview_with(rig, "online", channel))
    second = await overview_with(rig, "online", channel)
    await rig.stop()
    rig.discord.delete(second)
    await start(rig)
    third = await overview_with(rig, "online", channel)
    if third.channel is not channel:
        assert len(rig.discord.threads) == 1
        rig.discord.delete_thread(third.channel)
        await overview_with(rig, "online", channel)
    await rig.polls()
    assert len(overviews(rig, channel)) == 1


@pytest.mark.parametrize("words", ["was online", "-# chat"], ids=["overview", "starter"])
async def test_message_deleted_before_its_id_was_stored_comes_back_at_once(rig, words):
    channel = rig.discord.channel
    rig.discord.faults.delay(
        "POST", f"/channels/{channel.id}/messages", seconds=60, stored=True, when=lambda sent: words in str(sent.body)
    )

    def shown():
        return next((post for post in channel.posts if words in post.text), None)

    await start(rig)
    rig.cursor.new_chat(BLOG, "Fix login").turn("Hello", "Hi")
    first = await rig.discord.until(shown)
    await rig.stop(kill=True)
    rig.discord.delete(first)
    await start(rig)
    assert (await rig.discord.until(shown)).id > first.id


async def test_a_lost_answer_and_a_lost_store_double_neither_it_nor_a_thread(rig, channel):
    rig.discord.rules.nonce_window = 0
    cut = rig.discord.faults.cut("POST", f"/channels/{channel.id}/*", stored=True)
    await start(rig)
    await rig.discord.until(lambda: cut.hits)
    _, thread = await rig.idle_chat()
    await rig.stop()
    lose_the_store(rig)
    threads = set(rig.discord.threads)
    await start(rig)
    message = await overview_with(rig, f"<#{thread.id}>", channel)
    assert overviews(rig, channel) == [message] and set(rig.discord.threads) == threads


async def test_it_costs_nothing_while_nothing_that_it_shows_changes(rig):
    await start(rig)
    chat, thread, _ = await running_chat(rig)
    message = await overview_with(rig, f"⚙️ <#{thread.id}>")
    edits = message.edits
    chat.say("More words.")
    await rig.post(thread, "More words.")
    await rig.polls(5)
    assert message.edits == edits


async def test_edits_are_throttled_and_the_last_state_is_shown(rig):
    rig.wait(progress_every=1)
    await start(rig)
    chat, thread, _ = await running_chat(rig)
    for number in range(5):
        chat.ask_approval(f"step {number}")
        await rig.post(thread, f"step {number}")
        chat.approve()
        await rig.polls(1)
    chat.fail("No credit")
    message = await overview_with(rig, "· failed")
    edits = [request.at for request in rig.discord.requests if request.path.endswith(f"/messages/{message.id}")]
    assert len(edits) > 1 and min(later - earlier for earlier, later in pairwise(edits)) >= 0.99


async def test_check_ins_move_the_deadline_so_that_after_a_crash_it_shows_as_missed(rig):
    await start(rig, QUICK_CHECK_INS)
    message = await overview_with(rig, "online")
    seen, due = times_in(message)
    await rig.discord.until(lambda: times_in(message)[0] > seen and times_in(message)[1] > due)
    await rig.stop(kill=True)
    await rig.discord.until(lambda: times_in(message)[1] < time.time(), 5)
    assert "If that is past, it is asleep or offline" in message.text


async def test_a_forum_post_that_was_archived_reopens_and_one_that_was_locked_is_left_alone(rig):
    forum = rig.discord.add_channel("agents", forum=True)
    rig.config["discord"]["channel_id"] = forum.id
    await start(rig, QUICK_CHECK_INS)
    post = (await overview_with(rig, "online", forum)).channel
    await rig.discord.until(lambda: post.pinned)
    rig.discord.close_thread(post)
    await rig.discord.until(lambda: not post.archived)
    await rig.stop()
    rig.discord.lock_thread(post)
    rig.discord.close_thread(post)
    await start(rig)
    await rig.polls(5)
    assert post.archived and list(rig.discord.threads.values()) == [post]


async def test_a_projects_channel_has_an_overview_of_its_own(rig):
    blog = rig.discord.add_channel("blog")
    rig.config["projects"] = [{"path": BLOG, "channel_id": blog.id}]
    rig.discord.grant_permission(Permission.PIN_MESSAGES, blog)
    await start(rig)
    (_, first), (_, second) = await rig.idle_chat(), await rig.idle_chat("A post", workspace=BLOG)
    assert str(second.id) not in (await overview_with(rig, f"<#{first.id}>")).text
    own = await overview_with(rig, f"<#{second.id}>", blog)
    await rig.discord.until(lambda: own.pinned)
    assert str(first.id) not in own.text


async def test_it_does_not_look_well_while_cursor_cannot_be_read(rig):
    await start(rig)
    await rig.idle_chat()
    rig.cursor.delete_database()
    await overview_with(rig, overview.TROUBLE)


async def test_a_refusal_shows_in_status_and_it_recovers(rig):
    await start(rig)
    message = await overview_with(rig, "online")
    refusal = rig.discord.faults.fail("PATCH", f"/channels/*/messages/{message.id}", status=403, code=50013, times=99)
    await restart(rig)
    _, thread = await rig.idle_chat()
    assert "The overview in" in await said(rig, thread, "status")
    refusal.end()
    await overview_with(rig, f"<#{thread.id}>")


def test_a_crowd_of_agents_fits_one_message_and_none_is_dropped_in_silence():
    one = Binding("chat", 1, "Title", "/" + "_" * 300, thread_id=2**63)
    crowd = [replace(one, mirror=Mirror(phase=phase)) for phase in get_args(Phase) for _ in range(40)]
    agents = overview.agents_text(crowd, has_trouble=True)
    assert agents.count("<#") + sum(map(int, re.findall(r"and (\d+) more", agents))) == len(crowd)
    signature = overview.make_signature("_" * 255, "0123abcd", 2e9)
    for text in (overview.online_text(signature, agents, 2e9, 2e9), overview.stopped_text(signature, agents, 2e9)):
        assert length(text) <= 2000 and overview.read_signature(text) == signature
