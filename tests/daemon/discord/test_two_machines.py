"""Two machines with one bot and one channel: one has it, and the other stands down."""

import asyncio
import time
from contextlib import asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from bridge.daemon.discord import claims
from bridge.daemon.discord.access import machine_name
from bridge.daemon.mirror import overview
from bridge.daemon.mirror.overview import Signature
from bridge.demo.cursor import ScriptedCursor
from tests.daemon.discord.using import BLOG, overview_with, overviews, running_chat, said, start
from tests.daemon.reading import has_problem, is_well
from tests.simulators.rig import Rig

TAKEN = "Another machine"
OWN, TOWER = Signature("laptop", "aa", 5), Signature("tower", "bb", 5)


@pytest.mark.parametrize(
    ("holder", "has_signed", "is_remembered", "is_other_machine"),
    [
        pytest.param(OWN, True, True, False, id="ourselves"),
        pytest.param(Signature("old name", "aa", 9), False, False, False, id="lost store, new name, clock set back"),
        pytest.param(Signature("laptop", "aa", 4), True, True, False, id="a late edit by our last run"),
        pytest.param(Signature("laptop", "aa", 6), True, True, True, id="a copy of our home folder"),
        pytest.param(Signature("laptop", "bb", 1), False, True, True, id="a namesake"),
        pytest.param(Signature("laptop"), False, False, False, id="our own release, and a lost store"),
        pytest.param(Signature("old name"), False, True, False, id="our own release, under another name"),
        pytest.param(Signature("tower"), False, False, True, id="another's release"),
        pytest.param(Signature("tower"), True, True, True, id="another's release that has overwritten ours"),
    ],
)
def test_who_counts_as_another_machine(holder, has_signed, is_remembered, is_other_machine):
    assert overview.is_other_machine(holder, OWN, has_signed, is_remembered) == is_other_machine


def test_a_channel_is_kept_through_a_weekends_sleep_and_a_restart_but_not_for_ever():
    online, stopped = overview.online_text(TOWER, "", 0, 0), overview.stopped_text(TOWER, "", 0)
    assert [overview.has_lapsed(online, hours * 3600, True) for hours in (0, 64, 73)] == [False, False, True]
    assert [overview.has_lapsed(stopped, minutes * 60, False) for minutes in (2, 11)] == [False, True]
    assert overview.has_lapsed(stopped, 0, is_starting=True)


@pytest.fixture
def laptop(memory_rig):
    return memory_rig


def write_as_bot(rig, text, channel=None):
    return rig.discord.say(channel or rig.discord.channel, text, by=rig.discord.bot)


def towers_overview():
    return overview.online_text(TOWER, overview.NO_AGENTS, time.time(), time.time() + 720)


@pytest.mark.parametrize("mend", ["its overview is deleted", "days pass"])
@pytest.mark.first_case_quick
async def test_replacement_says_how_to_take_over_and_leaves_the_old_threads_alone(laptop, monkeypatch, mend):
    monkeypatch.setattr(claims, "DELETION_GRACE_SECONDS", 0)
    discord, theirs = laptop.discord, write_as_bot(laptop, towers_overview())
    old_thread = discord.start_thread("Theirs", "📁 **shop** on tower\n-# chat `theirs`", by=discord.bot)
    await laptop.start()
    laptop.cursor.new_chat(name="Mine").turn("Go", "Done")
    notice = await laptop.post(discord.channel, TAKEN)
    assert notice.pinged and "cursor-bridge setup" in notice.text and "delete its overview" in notice.text
    await has_problem(laptop, f"{TAKEN}, tower")
    assert not theirs.edits and not discord.thread("Mine")

    if mend == "days pass":
        laptop.clock.ahead += overview.KEPT_WHILE_SILENT_SECONDS + 1
        discord.rate_limits.refill("identifies")
    else:
        discord.delete(theirs)
    await overview_with(laptop, f"<#{(await laptop.thread('Mine')).id}>")
    await is_well(laptop)
    press = await discord.command(old_thread, "status", wait=False)
    await laptop.polls()
    assert (press.attempts, (await laptop.status())["threads"], len(overviews(laptop))) == (0, 1, 1)


@pytest.mark.slow
async def test_only_the_shared_one_of_several_channels_is_left(laptop):
    blog = laptop.discord.add_channel("blog")
    laptop.config["projects"] = [{"path": BLOG, "channel_id": blog.id}]
    write_as_bot(laptop, towers_overview(), blog)
    await start(laptop)
    laptop.cursor.new_chat(BLOG, "A post").turn("Go", "Done")
    _, thread = await laptop.idle_chat()
    assert "already uses #blog" in await said(laptop, thread, "status") and not laptop.discord.thread("A post")


@pytest.mark.slow
async def test_machine_that_comes_back_to_a_taken_channel_loses_no_reply_once_it_has_its_own(laptop):
    await laptop.start()
    chat, thread = await laptop.idle_chat()
    await overview_with(laptop, overview.MARK)
    await laptop.stop()
    laptop.discord.edit(overviews(laptop)[0], towers_overview())
    reply = laptop.discord.say(thread, "Meanwhile")
    await laptop.start()
    await has_problem(laptop, TAKEN)
    await laptop.polls()
    assert not reply.reactions
    await laptop.stop()
    assert "tower" in overviews(laptop)[0].text
    laptop.config["discord"]["channel_id"] = laptop.discord.add_channel("laptop").id
    await laptop.start()
    await laptop.reaction(reply, "✅")
    assert chat.prompts[1:] == ["Meanwhile"]


async def test_overview_of_an_earlier_release_is_taken_up_here_and_respected_elsewhere(laptop):
    def released(name):
        return f"🖥️ **{name}** was online <t:1:R>\n-# Next check-in by <t:2:t>.\n{overview.MARK}"

    message = write_as_bot(laptop, released(overview.make_signature(machine_name(), "", 0).name))
    await laptop.start()
    assert await overview_with(laptop, overview.NO_AGENTS) is message
    laptop.discord.edit(message, released("tower"))
    await has_problem(laptop, f"{TAKEN}, tower")


@pytest.mark.slow
async def test_thread_that_was_picked_up_but_whose_chat_is_elsewhere_gets_no_answer(laptop):
    theirs = laptop.discord.start_thread("Theirs", "📁 **shop** on tower\n-# chat `theirs`", by=laptop.discord.bot)
    await start(laptop)
    stop = await laptop.discord.command(theirs, "stop", wait=False)
    await laptop.polls()
    assert ((await laptop.status())["threads"], stop.attempts) == (1, 0)


@pytest.mark.parametrize("starter", [f"📁 **shop** on {machine_name()}\n-# chat `lost`", "-# chat `lost`"])
@pytest.mark.parametrize("is_picked_up", [True, False])
@pytest.mark.slow
async def test_own_thread_whose_chat_was_lost_with_the_store_gets_an_answer(laptop, starter, is_picked_up):
    if not is_picked_up:
        await start(laptop)
    thread = laptop.discord.start_thread("Mine", starter, by=laptop.discord.bot)
    if is_picked_up:
        await start(laptop)
    assert "no chats" in await said(laptop, thread, "chats")


@pytest.mark.slow
async def test_namesakes_threads_are_left_alone_after_a_takeover_and_a_restart(laptop):
    write_as_bot(laptop, overview.stopped_text(TOWER, "", time.time()))
    starter = f"📁 **shop** on {machine_name()}\n-# chat `theirs`"
    theirs = laptop.discord.start_thread("Theirs", starter, by=laptop.discord.bot)
    await start(laptop)
    await overview_with(laptop, overview.NO_AGENTS)
    await laptop.stop()
    await start(laptop)
    use = await laptop.discord.command(theirs, "status", wait=False)
    await laptop.polls()
    assert use.attempts == 0


async def test_agent_that_writes_like_an_overview_takes_no_channel(laptop):
    await laptop.start()
    _, thread = await laptop.idle_chat()
    write_as_bot(laptop, towers_overview(), thread)
    await laptop.polls()
    assert (await laptop.status())["problems"] == []


@asynccontextmanager
async def second_machine(rig):
    with TemporaryDirectory(dir="/tmp") as home, ScriptedCursor(Path(home, "Cursor", "User")) as cursor:
        other = Rig(Path(home), rig.discord, cursor)
        other.config["discord"] = rig.config["discord"]
        try:
            yield other
        finally:
            await other.stop(kill=True)


@pytest.mark.slow
async def test_second_machine_answers_nothing_and_the_first_puts_a_deleted_overview_back(rig):
    discord = rig.discord
    await start(rig)
    _, thread, _ = await running_chat(rig)
    async with second_machine(rig) as other:
        await start(other)
        await has_problem(other, TAKEN)
        discord.delete(overviews(rig)[0])
        await overview_with(rig, f"<#{thread.id}>")
        uses = [await discord.command(thread, "stop"), await discord.command(discord.channel, "status")]
        task = discord.say(discord.channel, "A task")
        await rig.post(discord.channel, "No agent reads this channel")
        await other.polls(60)
        assert [each.attempts for each in uses] == [1, 1]
        assert sum(str(task.id) in str(request.body) for request in discord.requests) == 1
        await has_problem(other, TAKEN)
        assert TAKEN not in str((await rig.status())["problems"])


@pytest.mark.slow
@pytest.mark.parametrize("forum", [False, True])
async def test_of_two_that_start_at_once_exactly_one_stays(rig, forum):
    discord, channel = rig.discord, rig.discord.add_channel("agents", forum=forum)
    rig.config["discord"]["channel_id"] = channel.id
    held = discord.faults.delay("POST", f"/channels/{channel.id}/*", times=2)
    async with second_machine(rig) as other:
        await asyncio.gather(rig.start(), other.start())
        await discord.until(lambda: held.hits == 2)
        held.end()
        await discord.until(lambda: any(TAKEN in message.text for message in discord.messages.values()))
        await asyncio.gather(rig.polls(), other.polls())
        problems = [str((await each.status())["problems"]) for each in (rig, other)]
        assert sum(TAKEN in each for each in problems) == 1 and "failing" not in str(problems)
        assert len(overviews(rig, channel)) == 1
