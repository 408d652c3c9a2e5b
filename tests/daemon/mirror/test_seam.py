"""The core works with any source and route, goes by what they say of themselves, and keeps their troubles apart."""

import asyncio
import re

import pytest

from bridge.daemon.app import KINDS
from bridge.daemon.directory import EXCLUDED
from bridge.daemon.protocols import AgentKind, Reach
from bridge.daemon.replies import presses
from bridge.demo.cursor import DesktopBridge, ScriptedCursor
from tests.daemon.asking import working_chat
from tests.daemon.discord.using import checked, said
from tests.daemon.reading import button, has_problem, is_well
from tests.needs import ROOT
from tests.simulators.memory.chats import MemoryChats
from tests.simulators.memory.ports import MemoryRoute, MemorySource


async def has_commands(rig):
    await rig.discord.until(lambda: rig.discord.commands.get(rig.discord.guild_id))


async def test_one_route_can_carry_every_command(rig):
    await rig.start()
    await has_commands(rig)
    chat, thread = await working_chat(rig)
    for command, label, answer in [("make", "Approve", "✅ Approved `make`"), ("rm", "Reject", "🚫 Rejected `rm`")]:
        chat.ask_approval(command)
        assert checked(await rig.discord.press(await rig.post(thread, f"{command}\n```"), label)) == answer
    assert await said(rig, thread, "stop") == presses.STOPPED
    form = await rig.discord.command(thread, "new")
    told = checked(await rig.discord.submit(form, {"Prompt": "Add a basket"}))
    assert told.endswith(f"<#{rig.discord.thread('Add a basket').id}>")


async def test_the_source_and_route_in_the_manual_work_as_printed(rig):
    page = (ROOT / "docs/dev/extending.md").read_text("utf-8")
    module, registration = re.findall(r"```python\n(.*?)```", page, re.S)
    names = {}
    exec(module, names)
    rig.kinds.append(eval(registration, names))
    await rig.start()
    thread = await rig.thread("Parrot")
    await rig.post(thread, "finished")
    await rig.reaction(rig.discord.say(thread, "Polly"), "✅")
    await rig.post(thread, "You said: Polly")
    assert not rig.route.sent


async def test_each_chat_is_reached_only_by_the_routes_of_its_source(rig, home):
    with ScriptedCursor(home / "User") as cursor:
        async with DesktopBridge(cursor, home / ".cursor" / "desktop-bridge") as desktop:
            rig.config["cursor"]["data_path"] = str(cursor.user_dir)
            rig.kinds = [*KINDS, *rig.kinds]
            await rig.start()
            ours, our_thread = await rig.idle_chat("In memory")
            theirs = cursor.new_chat(name="In the editor")
            theirs.turn("Hello", "Hi")
            for thread in (our_thread, await rig.thread("In the editor")):
                await rig.reaction(rig.discord.say(thread, f"To {thread.name}"), "✅")
    assert (rig.route.sent, desktop.sent) == ([(ours.id, "To In memory")], [(theirs.id, "To In the editor")])


async def test_a_source_that_fails_is_a_problem_until_it_is_back_and_stops_no_other(rig):
    class Failing(MemorySource):
        is_broken = True

        async def run(self, emit):
            if self.is_broken:
                raise OSError("no such agent")
            await super().run(emit)

    rig.kinds.append(AgentKind("other", "other", lambda app: Failing(app, MemoryChats(rig.clock)), {}))
    await rig.start()
    await has_problem(rig, "The other source failed: OSError")
    await rig.discord.until(lambda: any("no such agent" in text for text in rig.discord.channel.texts))
    _, thread = await rig.idle_chat()
    await rig.reaction(rig.discord.say(thread, "Go on"), "✅")
    Failing.is_broken = False
    await is_well(rig)


async def test_a_chat_whose_read_hangs_holds_up_no_other(rig):
    class Hanging(MemorySource):
        async def read(self, chat_id, start=None):
            reads.append(chat_id)
            await asyncio.Event().wait()

    slow, reads = MemoryChats(rig.clock), []
    routes = {"slow": lambda app: MemoryRoute(slow)}
    rig.kinds.append(AgentKind("slow", "slow", lambda app: Hanging(app, slow), routes))
    await rig.start()
    slow.new_chat(name="Slow").turn("Hello", "Hi")
    rig.discord.say(await rig.thread("Slow"), "Anyone?")
    await rig.discord.until(lambda: reads)
    _, thread = await rig.idle_chat()
    await rig.reaction(rig.discord.say(thread, "Go on"), "✅")


@pytest.mark.parametrize(
    ("offer", "survives_lock", "is_lost"),
    [
        (Reach(), True, False),
        (Reach(), False, True),
        (Reach("It is off."), True, True),
    ],
)
@pytest.mark.first_case_quick
async def test_what_is_out_of_reach_goes_by_what_the_route_says(rig, offer, survives_lock, is_lost):
    rig.route.offer, rig.route.survives_lock = offer, survives_lock
    await rig.start()
    await rig.idle_chat()
    status = await rig.status()
    assert [chat["name"] for chat in status["outOfReach"]] == ["Fix login"] * is_lost
    route = {"name": "memory", "usable": offer.obstacle is None, "reason": offer.obstacle, "optional": False}
    assert status["routes"] == [route]


async def test_a_project_that_is_left_out_is_kept_from_discord_whatever_its_source(rig):
    await rig.start()
    chat, thread = await working_chat(rig)
    stop = await button(rig, thread, "Stop")
    await rig.stop()
    rig.config["cursor"]["exclude"] = ["shop"]
    await rig.start()
    chat.say("A secret")
    rig.cursor.new_chat(name="Another secret").turn("Hello", "Hi")
    await rig.reaction(rig.discord.say(thread, "Go on"), "❌")
    assert checked(await rig.discord.press(stop, "Stop")) == f"Nothing was done. {EXCLUDED}"
    await rig.polls()
    assert "secret" not in str([request.body for request in rig.discord.requests]) and chat.phase == "running"


async def test_a_chat_with_no_name_gets_its_thread_when_the_wait_is_over_with_no_further_news(rig):
    await rig.start()
    rig.cursor.new_chat().prompt("Its first words")
    await rig.polls()
    assert (await rig.status())["pendingChats"] == 1 and not rig.discord.threads
    rig.clock.ahead = rig.timings.name_wait
    await rig.thread("Its first words")
