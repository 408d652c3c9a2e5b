"""One part's trouble holds up nothing else, and whatever does stand still is a problem in `status`."""

import math
import signal

import pytest

from bridge.demo.discord.model import Permission
from tests.daemon.agents.paste.desktop.node_window import node_window
from tests.daemon.discord.using import use_tool_hooks
from tests.daemon.reading import JUMPING_CLOCK, button, closed_by, has_problem, is_well, said

pytestmark = pytest.mark.slow

REACTIONS = "/channels/*/messages/*/reactions/**"

# While the file exists, a request waits as it would for DNS. Closing its session cancels the wait, or leaves it.
SLOW_DNS = """
import asyncio, aiohttp
from pathlib import Path
connect, close, waits = aiohttp.TCPConnector.connect, aiohttp.TCPConnector.close, []
async def slow_connect(self, *arguments, **options):
    if (Path.home() / "no-dns").exists():
        waits.append(asyncio.Future())
        (Path.home() / f"waiting-{len(waits)}").touch()
        await waits[-1]
    return await connect(self, *arguments, **options)
def cancelling_close(self, *arguments, **options):
    (Path.home() / "no-dns").unlink(missing_ok=True)
    for wait in waits if CANCELS else ():
        wait.cancel()
    return close(self, *arguments, **options)
aiohttp.TCPConnector.connect, aiohttp.TCPConnector.close = slow_connect, cancelling_close
"""


@pytest.mark.parametrize("cancels", [True, False], ids=["cancelled", "left waiting"])
async def test_requests_under_way_when_the_client_is_replaced_after_sleep_cost_no_thread(rig, cancels):
    rig.config["delivery"]["max_age_minutes"] = 1000
    await rig.start(prelude=f"{JUMPING_CLOCK}\nCANCELS = {cancels}\n{SLOW_DNS}")
    (posting, posting_thread), (reading, reading_thread) = await rig.idle_chat("Posts"), await rig.idle_chat("Reads")
    await rig.polls()
    (rig.home / "no-dns").touch()
    posting.turn("Go", "Said while falling asleep")
    reply = rig.discord.say(reading_thread, "word " * 500)  # it arrives as a file, which must be fetched
    await rig.discord.until((rig.home / "waiting-2").exists)
    (rig.home / "slept").touch()
    await rig.post(posting_thread, "Said while falling asleep")
    await rig.reaction(reply, "✅")
    assert len(reading.prompts) == 2
    await is_well(rig)


DEAD_WORKERS = """
from pathlib import Path
from bridge.daemon.workers import Workers
wake = Workers.wake
Workers.wake = lambda self, key: None if self.name == NAME and (Path.home() / "dead").exists() else wake(self, key)
"""


@pytest.mark.parametrize(
    ("worker", "problem"),
    [("Updating the thread", "Posts have"), ("Reading the thread", "Reading a reply has"), ("Delivery", "A reply has")],
)
async def test_post_or_reply_that_stands_still_for_no_known_reason_is_a_problem_until_it_moves(rig, worker, problem):
    rig.wait(no_progress=2)
    await rig.start(prelude=f"NAME = {worker!r}\n{DEAD_WORKERS}")
    chat, thread = await rig.idle_chat()
    await rig.discord.until(lambda: "Worked for" in "".join(thread.texts))
    await rig.polls()
    (rig.home / "dead").touch()
    reply = rig.discord.say(thread, "Hello?")
    if problem == "Posts have":
        await rig.discord.until(lambda: chat.prompts[1:])
        chat.say("Unseen")
    await has_problem(rig, f"“Fix login”: {problem} made no progress")
    await rig.discord.until(lambda: any("made no progress" in text for text in rig.discord.channel.texts))
    (rig.home / "dead").unlink()
    rig.discord.say(thread, "Again")
    await rig.reaction(reply, "✅")
    await is_well(rig)


async def test_request_that_hangs_is_a_problem(rig):
    rig.wait(no_progress=2)
    await rig.start()
    chat, thread = await rig.idle_chat()
    hang = rig.discord.faults.delay("POST", f"/channels/{thread.id}/messages")
    chat.turn("Go", "Late")
    await has_problem(rig, "Posts have made no progress")
    hang.end()
    await rig.post(thread, "Late")
    await is_well(rig)


async def test_poll_that_hangs_is_a_problem(rig):
    rig.wait(no_progress=1)
    hang = (
        "import time; from bridge.cursor.watch.reader import LiveReader; LiveReader.scan = lambda *_: time.sleep(600)"
    )
    await rig.start(prelude=hang)
    await has_problem(rig, "has not come back")


async def test_wait_that_has_its_reason_is_no_problem(rig):
    rig.wait(no_progress=1)
    rig.discord.rate_limits.enabled = False  # whose five seconds would be long here
    await rig.start()
    (working, thread), (closed, closed_thread) = await rig.idle_chat("Working"), await rig.idle_chat("Closed")
    working.prompt("Work")
    await rig.post(thread, "started")
    rig.discord.say(thread, "Afterwards")
    await button(rig, thread, "Send now")
    rig.discord.close_thread(closed_thread)
    await closed_by(rig, closed, "user")
    closed.say("Unseen")
    await rig.polls(15)
    status = await rig.status()
    assert status["queue"]["posts"] and status["queue"]["queued"] and status["problems"] == []


async def test_reply_from_someone_who_blocked_the_bot_is_confirmed_in_words_and_blocks_no_post(rig):
    rig.wait(slow_retry=600)
    await rig.start()
    chat, thread = await rig.idle_chat()
    rig.discord.block_bot()
    reply = rig.discord.say(thread, "Carry on")
    assert (await rig.post(thread, "✅ Delivered")).reference is reply
    chat.say("Carrying on")
    await rig.post(thread, "Carrying on")
    await is_well(rig)


@pytest.mark.parametrize("fault", ["no permission", "403", "503"])
async def test_refused_reaction_blocks_no_post_and_is_made_once_it_can_be(rig, fault):
    rig.wait(slow_retry=600)
    await rig.start()
    chat, thread = await rig.idle_chat()
    if fault == "no permission":
        rig.discord.remove_permission(Permission.ADD_REACTIONS, rig.discord.channel)
    else:
        rig.discord.faults.fail("PUT", REACTIONS, status=int(fault), times=math.inf)
    reply = rig.discord.say(thread, "Carry on")
    await has_problem(rig, "does not let the bot react")
    await rig.discord.until(lambda: chat.prompts[1:])
    chat.say("Carrying on")
    await rig.post(thread, "Carrying on")
    rig.discord.faults.clear()
    rig.discord.grant_permission(Permission.ADD_REACTIONS, rig.discord.channel)
    await rig.reaction(reply, "✅")
    await is_well(rig)


async def test_refused_edit_blocks_no_new_post(rig):
    rig.wait(slow_retry=600)
    await rig.start()
    chat, thread = await rig.idle_chat()
    rig.discord.faults.fail("PATCH", f"/channels/{thread.id}/messages/*", status=403, times=math.inf)
    chat.prompt("Go")
    first = chat.say("Line 0")
    await rig.post(thread, "Line 0")
    chat.rewrite(first, "Line 0, mended")
    await has_problem(rig, "does not let the bot edit")
    chat.say("Line 1")
    await rig.discord.until(lambda: said(thread, "Line 1"))


@pytest.mark.parametrize(
    "fault", ["(_ for _ in ()).throw(OSError(5, 'I/O error'))", "time.sleep(600)"], ids=["fails", "hangs"]
)
async def test_process_list_that_cannot_be_read_costs_no_chat(rig, fault):
    await rig.start(prelude=f"import psutil, time; psutil.process_iter = lambda *_: {fault}")
    rig.cursor.new_chat(name="Running").prompt("Work")
    await rig.post(await rig.thread("Running"), "Working")
    assert (await rig.status())["problems"] == []


async def test_hung_editor_window_holds_up_no_chat_of_another(rig):
    use_tool_hooks(rig)
    never_gives_up = "from bridge.daemon.agents.editor import companion; companion.ASK_TIMEOUT = 600"
    async with node_window("/home/dev/shop"), node_window("/home/dev/blog") as hung:
        hung.process.send_signal(signal.SIGSTOP)
        try:
            await rig.start(prelude=never_gives_up)
            chat, thread = await rig.idle_chat()
            chat.prompt("Deploy")
            chat.ask_approval("make deploy")
            assert "needs the desk" not in (await button(rig, thread, "Approve")).content
        finally:
            hung.process.send_signal(signal.SIGCONT)


async def test_refused_slash_commands_stop_being_a_problem_once_they_are_taken(rig):
    refusal = rig.discord.faults.fail("PUT", "/applications/**", status=403, code=50001, times=math.inf)
    await rig.start()
    await has_problem(rig, "refused the slash commands")
    refusal.end()
    await is_well(rig)
    assert rig.discord.commands


async def test_problem_of_a_thread_goes_with_the_thread(rig):
    await rig.start()
    chat, thread = await rig.idle_chat()
    rig.discord.faults.fail("POST", f"/channels/{thread.id}/messages", status=403, times=math.inf)
    chat.say("Refused")
    await has_problem(rig, "refused the bot")
    rig.discord.delete_thread(thread)
    await is_well(rig)


@pytest.mark.parametrize("then", ["another reply", "a post"])
async def test_reply_whose_event_never_comes_is_read_from_the_history_in_its_turn(rig, then):
    rig.config["sync"]["archive_check_every"] = 10_000 if then == "another reply" else 10
    await rig.start()
    chat, thread = await rig.idle_chat()
    await rig.polls()
    rig.desktop.on_prompt = lambda chat, _: (chat.say("Noted"), chat.finish())
    rig.discord.gateway.lose("MESSAGE_CREATE")
    replies = [rig.discord.say(thread, "First")]
    replies += [rig.discord.say(thread, "Second")] if then == "another reply" else []
    if then == "a post":
        chat.say("An afterthought")
    for reply in replies:
        await rig.reaction(reply, "✅")
    assert "\n\n".join(chat.prompts[1:]).split("\n\n") == [reply.content for reply in replies]


async def test_long_rate_limit_is_named_and_is_no_stall(rig):
    rig.wait(no_progress=1)
    rig.discord.rate_limits.per_channel = (4, 300)
    await rig.start()
    chat, _ = await rig.idle_chat()
    chat.turn("More", "Waits")
    await has_problem(rig, "how fast the bot may write")
    await rig.polls(15)
    assert len((await rig.status())["problems"]) == 1


async def test_refused_reaction_is_no_problem_once_its_thread_is_closed(rig):
    await rig.start()
    _, thread = await rig.idle_chat()
    rig.discord.faults.fail("PUT", REACTIONS, status=403, times=math.inf)
    rig.discord.say(thread, "Carry on")
    await has_problem(rig, "does not let the bot react")
    await rig.post(thread, "Working")
    rig.discord.close_thread(thread)
    await is_well(rig)
