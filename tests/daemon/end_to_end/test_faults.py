"""Discord, Cursor and the machine each go wrong, and nothing is lost, doubled or archived for it."""

import resource
import shutil
import signal
import sys

import pytest

from bridge.demo.discord.model import Permission
from tests.daemon.reading import (
    JUMPING_CLOCK,
    MESSAGES,
    chat_threads,
    closed_by,
    has_problem,
    on_both_layouts,
    pings,
    said,
    shows_no_work,
    store_path,
)

pytestmark = pytest.mark.slow


def says(text):
    return lambda request: text in str(request.body)


def three_lines(chat):
    chat.prompt("Go")
    for number in range(3):
        chat.say(f"Line {number}")
    chat.finish()


async def shows_three_lines(rig, thread):
    await rig.discord.until(lambda: said(thread, "Line 2"), 60)
    assert said(thread, "Line") == ["Line 0", "Line 1", "Line 2"]


@pytest.mark.parametrize(
    "fault",
    [
        lambda faults, **to: faults.fail("POST", MESSAGES, stored=True, **to),
        lambda faults, **to: faults.fail("POST", MESSAGES, times=3, **to),
        lambda faults, **to: faults.cut("POST", MESSAGES, **to),
        lambda faults, **to: faults.rate_limit("POST", MESSAGES, times=7, **to),
    ],
    ids=["503 after storing", "503", "cut after storing", "429"],
)
async def test_send_with_an_unknown_outcome_is_posted_once_after_the_nonce_is_forgotten(rig, fault):
    rig.discord.rules.nonce_window = 0
    starter, post = (fault(rig.discord.faults, when=says(text)) for text in ("-# chat `", "Line 1"))
    await rig.start()
    chat, thread = await rig.idle_chat()
    three_lines(chat)
    await shows_three_lines(rig, thread)
    assert starter.hits and post.hits
    assert sum(chat.id in text for text in rig.discord.channel.texts) == 1 and chat_threads(rig) == [thread]


async def test_thread_whose_creation_was_not_confirmed_is_adopted(rig):
    fault = rig.discord.faults.cut("POST", "/channels/*/messages/*/threads")
    await rig.start()
    _, thread = await rig.idle_chat()
    assert fault.hits and chat_threads(rig) == [thread]


@pytest.mark.real_limits
async def test_discords_own_rate_limits_lose_nothing(rig):
    assert rig.discord.rate_limits.enabled
    await rig.start()
    chat, thread = await rig.idle_chat()
    three_lines(chat)
    await shows_three_lines(rig, thread)


@pytest.mark.parametrize("gap", ["resumed", "new session", "outage"])
async def test_gap_in_the_connection_loses_nothing_either_way(rig, gap):
    await rig.start()
    chat, thread = await rig.idle_chat()
    quiet, quiet_thread = await rig.idle_chat("Quiet")
    if gap == "outage":
        await rig.discord.outage(True)
        rig.discord.clock.advance(1800)
    else:
        rig.discord.gateway.drop(resumable=gap == "resumed")
    reply = rig.discord.say(quiet_thread, "Written in the gap")
    three_lines(chat)
    if gap == "outage":
        await rig.polls(5)
        assert not (await rig.status())["connected"]
        await rig.discord.outage(False)
    await shows_three_lines(rig, thread)
    await rig.reaction(reply, "✅")
    assert quiet.prompts[1:] == ["Written in the gap"]


async def test_reply_in_a_resumed_gap_arrives_though_its_thread_is_closed_again(rig):
    await rig.start()
    chat, thread = await rig.idle_chat()
    rig.discord.close_thread(thread)
    await closed_by(rig, chat, "user")
    rig.discord.gateway.drop(resumable=True)
    rig.discord.say(thread, "One more thing")
    rig.discord.close_thread(thread)
    await rig.discord.until(lambda: chat.prompts[1:])
    assert (chat.prompts[1:], rig.discord.gateway.resumes) == (["One more thing"], 1)


@pytest.mark.parametrize("is_brief", [False, True])
@pytest.mark.parametrize("how", ["hidden", "kicked"])
async def test_reply_written_while_the_bot_could_not_see_the_channel_arrives_in_its_turn(rig, how, is_brief):
    await rig.start()
    chat, thread = await rig.idle_chat()
    rig.desktop.on_prompt = lambda chat, _: (chat.say("Noted"), chat.finish())
    discord, view = rig.discord, (Permission.VIEW_CHANNEL, rig.discord.channel)
    discord.remove_permission(*view) if how == "hidden" else discord.kick_bot()
    first = discord.say(thread, "Leave production alone")

    async def has_problems():
        return (await rig.status())["problems"]

    if not is_brief:
        await discord.until(has_problems)
    discord.grant_permission(*view) if how == "hidden" else discord.invite_bot()
    second = discord.say(thread, "Deploy")
    for reply in (first, second):
        await rig.reaction(reply, "✅")
    assert "\n\n".join(chat.prompts[1:]) == "Leave production alone\n\nDeploy"


async def test_hanging_or_deleted_thread_delays_no_other(rig):
    await rig.start()
    stuck, stuck_thread = await rig.idle_chat("Stuck")
    chat, thread = await rig.idle_chat()
    hang = rig.discord.faults.delay("POST", f"/channels/{stuck_thread.id}/messages", when=says("Line 0"))
    three_lines(stuck)
    await rig.discord.until(lambda: hang.hits)
    three_lines(chat)
    await shows_three_lines(rig, thread)
    rig.discord.delete_thread(stuck_thread)
    hang.end()
    await rig.polls(5)
    status = await rig.status()
    assert (status["threads"], status["problems"], chat_threads(rig)) == (1, [], [thread])


@pytest.mark.parametrize("permission", [Permission.SEND_MESSAGES_IN_THREADS, Permission.VIEW_CHANNEL])
async def test_removed_permission_is_named_and_posts_wait_for_it(rig, permission):
    await rig.start()
    chat, thread = await rig.idle_chat()
    rig.discord.remove_permission(permission, rig.discord.channel)
    three_lines(chat)
    await has_problem(rig, "Send Messages in Threads" if permission.name.startswith("SEND") else "View Channel")
    await rig.discord.until(lambda: any(request.status == 403 for request in rig.discord.requests))
    rig.discord.grant_permission(permission, rig.discord.channel)
    await shows_three_lines(rig, thread)
    assert not thread.archived


async def test_send_in_doubt_is_not_repeated_while_the_history_is_hidden(rig):
    rig.discord.rules.nonce_window = 0
    await rig.start()
    chat, thread = await rig.idle_chat()
    rig.discord.remove_permission(Permission.READ_MESSAGE_HISTORY, rig.discord.channel)
    await has_problem(rig, "Read Message History")
    rig.discord.faults.cut("POST", MESSAGES, when=says("Line 0"))
    three_lines(chat)
    await rig.post(thread, "Line 0")
    await rig.polls()
    rig.discord.grant_permission(Permission.READ_MESSAGE_HISTORY, rig.discord.channel)
    await shows_three_lines(rig, thread)


async def test_at_the_cap_the_oldest_idle_thread_makes_room_and_stays_archived(rig):
    rig.discord.rules.active_threads = 2
    rig.config["sync"]["archive_check_every"] = 1
    await rig.start()
    _, idle = await rig.idle_chat("Idle")
    rig.cursor.new_chat(name="Busy").prompt("Work")
    busy = await rig.thread("Busy")
    await rig.idle_chat("New")
    await rig.polls(5)
    assert (idle.archived, idle.archive_changes, busy.archived) == (True, 1, False)


async def test_refused_post_or_title_blocks_nothing(rig):
    rig.discord.rules.automod_words = ["forbidden"]
    rig.discord.faults.fail("POST", MESSAGES, status=400, code=50035, times=99, when=says("Malformed"))
    await rig.start()
    chat = rig.cursor.new_chat(name="A forbidden title")
    chat.prompt("Go")
    chat.say("A forbidden word")
    chat.say("Malformed, says Discord")
    three_lines(chat)
    thread = await rig.thread("Cursor chat")
    await shows_three_lines(rig, thread)
    await rig.post(thread, "AutoMod blocked")
    assert (await rig.post(thread, "as a file")).attachments[0].data == b"Malformed, says Discord"


@on_both_layouts
@pytest.mark.parametrize("fault", ["locked", "vacuumed", "older copy", "deleted", "broken rows"])
async def test_trouble_with_cursors_database_changes_nothing_in_discord(rig, fault):
    await rig.start()
    chat, thread = await rig.idle_chat()
    backup = rig.cursor.snapshot()
    chat.turn("More", "After the backup")
    _, newer_thread = await rig.idle_chat("Newer")
    await rig.discord.until(lambda: len(pings(thread)) == 2)
    for each in (thread, newer_thread):
        await shows_no_work(rig, each)
    await rig.polls()
    before = thread.texts, newer_thread.texts

    if fault == "locked":
        await rig.stop()
        with rig.cursor.locked() as shuts_readers_out:
            assert shuts_readers_out
            await rig.start()
            await has_problem(rig, "state.vscdb")
    elif fault == "vacuumed":
        rig.cursor.vacuum()
    elif fault == "broken rows":
        rig.cursor.put("composerData:broken", '{"composerId": "bro')
        rig.cursor.put("composerData:empty", None)
    else:
        if fault == "deleted":
            rig.cursor.delete_database()
            await has_problem(rig, "state.vscdb")
        rig.cursor.restore(backup)
    await rig.polls(8)
    assert (thread.texts, newer_thread.texts) == before
    three_lines(chat)
    await shows_three_lines(rig, thread)
    await rig.discord.until(lambda: len(pings(thread)) == 3)
    assert thread.archive_changes == newer_thread.archive_changes == 0
    assert len(said(thread, "Done with")) == 1


async def test_database_that_stays_unreadable_is_announced(rig):
    await rig.start(prelude="import bridge.daemon.agents.editor.source as m; m.UNREAD_NOTICE_SECONDS = 0.3")
    await rig.idle_chat()
    rig.cursor.delete_database()
    await rig.discord.until(lambda: any("nothing is being mirrored" in text for text in rig.discord.channel.texts))


async def test_unknown_layout_raises_one_notice(rig):
    await rig.start()
    await rig.idle_chat()
    for number in range(6):
        chat = rig.cursor.new_chat(name=f"Future {number}")
        for turn in range(3):
            rig.cursor.put(f"composerData:{chat.id}", f"\x00a binary format {turn}".encode())
            rig.cursor.put(f"bubbleId:{chat.id}:{turn}", b"\x00binary")
            await rig.polls(0)
    await has_problem(rig, "does not understand")
    await rig.post(rig.discord.channel, "does not understand")
    await rig.polls(5)
    assert sum("does not understand" in text for text in rig.discord.channel.texts) == 1


async def test_reads_never_hold_up_a_checkpoint(rig):
    await rig.start()
    chat, thread = await rig.idle_chat()
    three_lines(chat)
    await shows_three_lines(rig, thread)
    await rig.discord.until(lambda: rig.cursor.db.execute("PRAGMA wal_checkpoint(TRUNCATE)") == [(0, 0, 0)])


async def test_clock_jump_is_no_stall_and_a_reply_from_before_it_needs_confirming(rig):
    await rig.start(prelude=JUMPING_CLOCK)
    chat, thread = await rig.idle_chat()
    chat.prompt("Work")
    await rig.post(thread, "Working")
    await rig.reaction(rig.discord.say(thread, "Then deploy"), "⏳")
    (rig.home / "slept").touch()
    await rig.polls(5)
    chat.say("Awake again")
    chat.finish()
    await rig.post(thread, "a while ago")
    await rig.discord.until(lambda: said(thread, "Awake again"))
    assert not rig.desktop.sent
    assert not any("sign of life" in text for text in thread.texts)


async def test_after_sleep_nothing_is_sent_or_posted_on_stale_knowledge(rig, monkeypatch):
    rig.config["delivery"]["max_age_minutes"] = 1000
    await rig.start(prelude=JUMPING_CLOCK)
    chat, thread = await rig.idle_chat()
    closed_chat, closed = await rig.idle_chat("Closed")
    chat.prompt("Work")
    await rig.post(thread, "Working")
    reply = rig.discord.say(thread, "Then deploy")
    await rig.post(thread, "goes when the turn ends")
    rig.process.send_signal(signal.SIGSTOP)
    with monkeypatch.context() as dead_link:
        dead_link.setattr(type(rig.discord), "emit", lambda *_, **__: None)
        rig.discord.delete(reply)
        rig.discord.close_thread(closed)
    (rig.home / "slept").touch()
    chat.say("Done")
    chat.finish()
    closed_chat.say("Unseen")
    rig.process.send_signal(signal.SIGCONT)
    await rig.reaction(rig.discord.say(thread, "Awake"), "✅")
    await rig.polls()
    assert chat.prompts[2:] == ["Awake"] and closed.archived


async def test_client_that_backs_off_for_long_is_replaced(rig):
    rig.wait(resume_wait=0.5)
    await rig.start(prelude="from discord import backoff; backoff.ExponentialBackoff.delay = lambda self: 1000")
    chat, thread = await rig.idle_chat()
    await rig.discord.outage(True)
    await rig.discord.until(lambda: "Cannot reach Discord" in rig.log)
    three_lines(chat)
    await rig.discord.outage(False)
    await shows_three_lines(rig, thread)


LATE_GUILDS = """
import asyncio
from discord.state import ConnectionState
parse = ConnectionState.parse_guild_create
ConnectionState.parse_guild_create = lambda self, data: asyncio.get_running_loop().call_later(1, parse, self, data)
"""


async def test_server_that_arrives_late_in_a_new_session_costs_no_attachment(rig):
    await rig.start(prelude=LATE_GUILDS)
    chat, thread = await rig.idle_chat()
    rig.discord.gateway.drop(resumable=False)
    await rig.discord.until(lambda: rig.discord.identifies == 2)
    chat.turn("More", "A very long answer. " * 1000)
    assert (await rig.post(thread, "The file has the whole text")).attachments


async def test_reader_that_keeps_raising_is_announced(rig):
    await rig.start(prelude="from bridge.cursor.watch.reader import LiveReader; LiveReader.scan = lambda *_: 1 / 0")
    await rig.discord.until(lambda: any("not being mirrored" in text for text in rig.discord.channel.texts))


NO_WATCHING = """
import watchfiles
def unavailable(*arguments, **options):
    raise OSError(28, "inotify watch limit reached")
watchfiles.awatch = unavailable
"""


async def test_without_file_watching_the_result_is_the_same(rig):
    await rig.start(prelude=NO_WATCHING)
    chat, thread = await rig.idle_chat()
    three_lines(chat)
    await shows_three_lines(rig, thread)
    assert "File watching is unavailable" in rig.log


async def test_file_watching_wakes_the_poller_early(rig):
    rig.config["sync"]["poll_interval"] = 60
    await rig.start()
    chat = rig.cursor.new_chat(name="Fix login")
    chat.prompt("Go")
    await rig.discord.until(lambda: chat.heartbeat() or rig.discord.thread("Fix login"))
    chat.say("At once")
    await rig.post(await rig.thread("Fix login"), "At once")


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
async def test_full_disk_is_reported_and_loses_nothing(rig):
    await rig.start()
    chat, thread = await rig.idle_chat()
    quiet, quiet_thread = await rig.idle_chat("Quiet")
    await rig.polls()
    _, most = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.prlimit(rig.process.pid, resource.RLIMIT_FSIZE, (0, most))
    three_lines(chat)
    reply = rig.discord.say(quiet_thread, "Kept")
    await has_problem(rig, "check the disk")
    await rig.discord.until(lambda: any("check the disk" in text for text in rig.discord.channel.texts))
    assert not rig.desktop.sent
    resource.prlimit(rig.process.pid, resource.RLIMIT_FSIZE, (most, most))
    await shows_three_lines(rig, thread)
    await rig.reaction(reply, "✅")
    assert quiet.prompts[1:] == ["Kept"]
    assert sum("check the disk" in text for text in rig.discord.channel.texts) == 1


@pytest.mark.parametrize("forum", [False, True])
async def test_lost_store_adopts_its_threads_and_sends_no_old_reply(rig, forum):
    rig.config["discord"]["channel_id"] = rig.discord.add_channel("agents", forum=forum).id
    await rig.start()
    chat, thread = await rig.idle_chat()
    await rig.reaction(rig.discord.say(thread, "Delivered before"), "✅")
    chat.say("Line 0")
    await rig.post(thread, "Line 0")
    await rig.stop(kill=True)
    shutil.rmtree(store_path(rig).parent)
    chat.say("Line 1")
    chat.say("Line 2")
    chat.finish()
    await rig.start()
    await shows_three_lines(rig, thread)
    await rig.post(thread, "lost its records")
    await rig.reaction(rig.discord.say(thread, "A new one"), "✅")
    assert chat.prompts[1:] == ["Delivered before", "A new one"] and chat_threads(rig) == [thread]
