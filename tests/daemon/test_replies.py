"""Each row of the table of reply states in docs/routes.md, with the daemon as a subprocess."""

import re
import time
from pathlib import Path

import pytest

from bridge.testing.discord.model import File
from bridge.testing.rig import open_rig
from tests.daemon.reading import button, on_both_layouts, pings, said


def texts_sent(rig):
    return [text for _, text in rig.desktop.sent]


def answer_at_once(rig):
    rig.desktop.on_prompt = lambda chat, text: (chat.say("Noted"), chat.finish())


@on_both_layouts
async def test_reply_reaches_its_own_chat_unchanged_and_is_not_echoed(rig):
    await rig.start()
    chat, thread = await rig.idle_chat("One")
    other, _ = await rig.idle_chat("Two")
    text = "/fix `this` 🎉\n\n  你好; $(rm -rf) 'now'"
    await rig.reaction(rig.discord.say(thread, text), "✅")
    chat.say("Understood")
    await rig.post(thread, "Understood")
    assert rig.desktop.sent == [(chat.id, text)] and len(other.prompts) == 1
    assert not any("你好" in post for post in thread.texts)


@on_both_layouts
async def test_replies_wait_for_the_turn_keep_their_order_and_can_be_edited_or_deleted(rig):
    await rig.start()
    chat, thread = await rig.idle_chat()
    chat.prompt("Work")
    await rig.post(thread, "Working")
    first, dropped, *rest = [rig.discord.say(thread, text) for text in ("Frist", "Never mind", "Same", "Same")]
    await rig.reaction(rest[-1], "⏳")
    note = await button(rig, thread, "Send now")
    rig.discord.edit(first, "First")
    rig.discord.delete(dropped)
    await rig.polls()
    assert not rig.desktop.sent

    answer_at_once(rig)
    chat.say("Done")
    chat.finish()
    for message in (first, *rest):
        await rig.reaction(message, "✅")
    assert texts_sent(rig) == ["First", "Same", "Same"]
    await rig.discord.until(lambda: note.deleted)


@on_both_layouts
async def test_send_now_goes_ahead_of_the_turn_for_the_owner_alone(rig):
    await rig.start()
    chat, thread = await rig.idle_chat()
    chat.prompt("Work")
    await rig.post(thread, "Working")
    reply = rig.discord.say(thread, "Wrong file!")
    note = await button(rig, thread, "Send now")
    refusal = await rig.discord.press(note, "Send now", by=rig.discord.stranger_id)
    assert refusal.ephemeral and "allowed_user_ids" in refusal.text
    await rig.polls()
    assert not rig.desktop.sent
    await rig.discord.press(note, "Send now")
    await rig.reaction(reply, "✅")


@on_both_layouts
async def test_reply_with_no_route_stays_queued_and_says_why(home, layout):
    async with open_rig(home, layout, desktop=False) as rig:
        await rig.start()
        chat, thread = await rig.idle_chat()
        assert "No route reaches this chat" in thread.texts[-1]
        reply = rig.discord.say(thread, "Hello?")
        why = await rig.post(thread, "Not sent yet")
        assert "no display" in why.content and "cursor-bridge install" in why.content
        assert reply.reactions == ["⏳"] and why.reference is reply
        assert (await rig.status())["queue"]["queued"] == 1
        async with rig.desktop:
            await rig.reaction(reply, "✅")
        assert chat.prompts[1:] == ["Hello?"]


@on_both_layouts
@pytest.mark.parametrize(("choice", "sent", "reaction"), [("Retry", 2, "✅"), ("Skip", 1, "❓")])
async def test_no_receipt_is_never_resent_and_later_replies_wait_for_a_choice(rig, choice, sent, reaction):
    rig.wait(receipt_wait=1)
    await rig.start()
    _, thread = await rig.idle_chat()
    rig.desktop.fault = "drop"
    lost, later = rig.discord.say(thread, "Lost"), rig.discord.say(thread, "Later")
    await rig.reaction(lost, "❓")
    rig.desktop.fault = None
    answer_at_once(rig)
    await rig.post(thread, "An earlier reply")
    await rig.stop()
    rig.wait(receipt_wait=20)
    await rig.start()
    note = await button(rig, thread, choice)
    assert (await rig.discord.press(note, choice, by=rig.discord.stranger_id)).ephemeral
    await rig.polls()
    assert texts_sent(rig) == ["Lost"] and later.reactions == ["⏳"] and note.pinged

    await rig.discord.press(note, choice)
    await rig.reaction(later, "✅")
    assert texts_sent(rig) == ["Lost"] * sent + ["Later"] and lost.reactions == [reaction]


@on_both_layouts
async def test_only_a_new_prompt_in_that_very_chat_is_a_receipt_however_late(rig):
    rig.wait(receipt_wait=1)
    await rig.start()
    chat, thread = await rig.idle_chat()
    other, _ = await rig.idle_chat("Other")
    chat.turn("Continue", "Continued")
    await rig.discord.until(lambda: len(pings(thread)) == 2)
    rig.desktop.fault = "timeout"
    reply = rig.discord.say(thread, "Continue")
    await rig.discord.until(lambda: rig.desktop.sent)
    other.turn("Continue", "Elsewhere")
    chat.say("Continue")
    await rig.reaction(reply, "❓")
    chat.prompt("Continue\r\n")
    await rig.reaction(reply, "✅")
    assert len(rig.desktop.sent) == 1


@on_both_layouts
async def test_restart_while_sending_leaves_it_unconfirmed(rig):
    await rig.start()
    _, thread = await rig.idle_chat()
    rig.desktop.fault = "hang"
    reply = rig.discord.say(thread, "Mid-air")
    await rig.discord.until(lambda: rig.desktop.sent)
    assert (await rig.status())["queue"]["sending"] == 1
    await rig.stop(kill=True)
    rig.desktop.fault = None
    await rig.start()
    await rig.reaction(reply, "❓")
    assert len(rig.desktop.sent) == 1


@on_both_layouts
async def test_certain_failure_says_why_and_lets_the_next_reply_go(rig):
    await rig.start()
    _, thread = await rig.idle_chat()
    voice, text = rig.discord.say(thread, voice=True), rig.discord.say(thread, "Typed")
    await rig.reaction(voice, "❌")
    assert (await rig.post(thread, "Voice messages")).reference is voice
    await rig.reaction(text, "✅")
    assert texts_sent(rig) == ["Typed"]


@on_both_layouts
async def test_replies_written_while_the_daemon_was_down_arrive_as_last_edited(rig):
    await rig.start()
    chat, thread = await rig.idle_chat()
    chat.prompt("Work")
    await rig.post(thread, "Working")
    edited, deleted = rig.discord.say(thread, "Old words"), rig.discord.say(thread, "Deleted")
    await rig.reaction(deleted, "⏳")
    await rig.stop(kill=True)
    rig.discord.edit(edited, "New words")
    rig.discord.delete(deleted)
    for number in range(120):
        rig.discord.say(thread, f"Noise {number}", by=rig.discord.stranger_id)
    rig.discord.rename_thread(thread, "A system notice")
    last = rig.discord.say(thread, "Written offline")
    chat.say("Done")
    chat.finish()
    answer_at_once(rig)
    await rig.start()
    await rig.reaction(last, "✅")
    assert texts_sent(rig) == ["New words", "Written offline"]


@on_both_layouts
@pytest.mark.parametrize(("choice", "reaction"), [("Send anyway", "✅"), ("Discard", "❌")])
async def test_reply_behind_a_stopped_turn_needs_a_choice(rig, choice, reaction):
    await rig.start()
    chat, thread = await rig.idle_chat()
    chat.prompt("Work")
    chat.say("Working on it")
    await rig.post(thread, "Working on it")
    reply = rig.discord.say(thread, "And then deploy")
    await button(rig, thread, "Send now")
    chat.stop()
    note = await button(rig, thread, "Send anyway")
    assert (await rig.discord.press(note, choice, by=rig.discord.stranger_id)).ephemeral
    await rig.polls()
    assert not rig.desktop.sent
    await rig.discord.press(note, choice)
    await rig.reaction(reply, reaction)
    assert len(rig.desktop.sent) == (reaction == "✅")


@on_both_layouts
@pytest.mark.parametrize("act", ["archive", "delete"])
async def test_replies_to_a_chat_that_is_put_away_fail_with_one_ping(rig, act):
    await rig.start()
    chat = rig.cursor.new_chat(name="Deploy")
    chat.prompt("Prepare")
    thread = await rig.thread("Deploy")
    replies = [rig.discord.say(thread, f"Then {number}") for number in range(3)]
    for reply in replies:
        await rig.reaction(reply, "⏳")
    getattr(chat, act)()
    for reply in replies:
        await rig.reaction(reply, "❌")
    await rig.discord.until(lambda: thread.archived and len(said(thread, "❌")) == 3)
    assert (chat.prompts, len(pings(thread))) == (["Prepare"], 1)


@on_both_layouts
async def test_prompt_queued_at_the_desk_goes_before_a_reply(rig):
    rig.wait(debounce=30)
    await rig.start()
    chat = rig.cursor.new_chat(name="Migrate")
    chat.prompt("Plan it")
    chat.say("Planned")
    chat.queue("Write it")
    reply = rig.discord.say(await rig.thread("Migrate"), "Then run it")
    await rig.reaction(reply, "⏳")
    chat.finish(starts_next=False)
    await rig.polls(5)
    assert chat.prompts == ["Plan it"]
    chat.finish()
    await rig.polls()
    chat.say("Written")
    chat.finish()
    await rig.reaction(reply, "✅", 60)
    assert chat.prompts == ["Plan it", "Write it", "Then run it"]


@on_both_layouts
async def test_retry_sends_a_reply_as_it_was_edited_while_the_daemon_was_down(rig):
    rig.wait(receipt_wait=0.5)
    await rig.start()
    chat, thread = await rig.idle_chat()
    rig.desktop.fault = "drop"
    reply = rig.discord.say(thread, "Drop users")
    note = await rig.post(thread, "may not have arrived")
    await rig.stop()
    rig.discord.edit(reply, "Drop users_old")
    rig.desktop.fault = None
    await rig.start()
    await rig.discord.press(note, "Retry")
    await rig.reaction(reply, "✅")
    assert chat.prompts[1:] == ["Drop users_old"]


@on_both_layouts
async def test_old_reply_needs_send_anyway(rig):
    rig.config["delivery"]["max_age_minutes"] = 0.05
    await rig.start()
    _, thread = await rig.idle_chat()
    await rig.stop()
    reply = rig.discord.say(thread, "Ship it")
    await rig.discord.until(lambda: time.time() > reply.created_at + 3)
    await rig.start()
    note = await button(rig, thread, "Send anyway")
    assert not rig.desktop.sent
    await rig.discord.press(note, "Send anyway")
    await rig.reaction(reply, "✅")


@on_both_layouts
async def test_reply_waits_while_an_approval_is_pending(rig):
    await rig.start()
    chat, thread = await rig.idle_chat()
    chat.prompt("Deploy")
    chat.ask_approval("make deploy")
    await button(rig, thread, "Approve")
    rig.discord.say(thread, "yes")
    await rig.post(thread, "Approve or reject that first")
    assert not rig.desktop.sent


async def test_strangers_and_other_machines_threads_reach_no_agent(rig):
    await rig.start()
    _, thread = await rig.idle_chat()
    foreign = rig.discord.start_thread("Laptop's chat", "x", parent=rig.discord.add_channel("laptop"))
    aside = rig.discord.say(thread, "Delete everything", by=rig.discord.stranger_id)
    ignored = [aside, rig.discord.say(foreign, "For the laptop"), rig.discord.say(rig.discord.channel, "Chatter")]
    await rig.reaction(rig.discord.say(thread, "Please ignore that", reply_to=aside), "✅")
    assert texts_sent(rig) == ["Please ignore that"]
    assert not any(message.reactions for message in ignored)


async def test_files_long_pastes_forwards_and_quotes_reach_the_agent(rig):
    await rig.start()
    _, thread = await rig.idle_chat()
    answer_at_once(rig)
    long = "A long paste, é. " * 300
    rig.discord.say(thread, "Look", files=[File("../../evil name.PNG", b"\x89PNG", "image/png")])
    rig.discord.say(thread, long)
    rig.discord.say(thread, forward=rig.discord.say(rig.discord.channel, "A bug report", by=rig.discord.stranger_id))
    await rig.reaction(rig.discord.say(thread, "Why?", reply_to=await rig.post(thread, "Done with")), "✅")

    picture, paste, forwarded, quoted = texts_sent(rig)
    saved = Path(re.fullmatch(r"Look\n\nAttached file: (.*/attachments/\d+-1\.png)", picture)[1])
    assert saved.read_bytes() == b"\x89PNG" and saved.stat().st_mode & 0o077 == 0
    assert (paste, forwarded, quoted) == (long, "A bug report", "> Done with: Fix login\n\nWhy?")


async def test_past_the_limits_a_reply_is_refused_at_once(rig):
    await rig.start(prelude="from bridge.discord import compose; compose.MOST_FILE_BYTES = 10; compose.MOST_FILES = 2")
    chat, thread = await rig.idle_chat()
    chat.prompt("Work")
    await rig.post(thread, "Working")
    big = rig.discord.say(thread, files=[File("big.bin", bytes(11))])
    many = rig.discord.say(thread, files=[File("a.txt", b"a")] * 3)
    *queued, extra = [rig.discord.say(thread, f"Reply {number}") for number in range(51)]
    for message, why in [(big, "over the limit"), (many, "3 files"), (extra, "50 replies waiting")]:
        await rig.reaction(message, "❌")
        assert (await rig.post(thread, why)).reference is message
    assert queued[-1].reactions == ["⏳"]


PASTES_ELSEWHERE = """
from bridge.ports import Send
from bridge.routes.desktop import DesktopRoute
from bridge.routes.paste.route import PasteRoute
async def no_obstacle(self, chat):
    return None
PasteRoute._find_obstacle = no_obstacle
PasteRoute._try_to_send = lambda self, chat, text: DesktopRoute().run(chat, Send(text))
"""


async def test_paste_that_lands_in_another_chat_is_told_in_both_threads_and_pauses_the_route(rig):
    rig.config["delivery"]["routes"] = ["paste"]
    await rig.start(prelude=PASTES_ELSEWHERE)
    _, thread = await rig.idle_chat("Meant")
    rig.desktop.misdirect_to, other_thread = await rig.idle_chat("Other")
    reply = rig.discord.say(thread, "@docs drop the table")
    await rig.reaction(reply, "❌")
    await rig.post(thread, f"<#{other_thread.id}>")
    await rig.post(other_thread, f"meant for <#{thread.id}>")
    rig.discord.say(thread, "Again")
    await rig.post(thread, "It is paused")
    assert texts_sent(rig) == ["Message: @docs drop the table"]


@pytest.mark.parametrize("change", ["edited", "deleted"])
async def test_change_made_while_a_route_has_the_reply_counts_if_it_sent_nothing(rig, change):
    await rig.start(prelude=SLOW_REFUSAL)
    chat, thread = await rig.idle_chat()
    answer_at_once(rig)
    reply = rig.discord.say(thread, "Drop the database")
    await rig.discord.until((rig.home / "trying").exists)
    rig.discord.edit(reply, "Keep it") if change == "edited" else rig.discord.delete(reply)
    last = rig.discord.say(thread, "Last")
    await rig.reaction(last, "⏳")
    (rig.home / "trying").unlink()
    await rig.reaction(last, "✅")
    assert chat.prompts[1:] == (["Keep it", "Last"] if change == "edited" else ["Last"])


SLOW_REFUSAL = """
import asyncio
from pathlib import Path
from bridge.routes.desktop import DesktopRoute, Outcome
send, flag = DesktopRoute.run, Path.home() / "trying"
async def refuse_once(self, *arguments, **options):
    DesktopRoute.run = send
    flag.touch()
    while flag.exists():
        await asyncio.sleep(0.01)
    return Outcome("unsent", "Not now.")
DesktopRoute.run = refuse_once
"""


@pytest.mark.parametrize("then", ["a correction at once", "the prompt is taken back"])
async def test_stop_holds_a_waiting_reply_whatever_follows_it(rig, then):
    await rig.start()
    chat, thread = await rig.idle_chat()
    await rig.stop()
    rig.wait(debounce=60)
    await rig.start()
    chat.prompt("Work")
    if then == "a correction at once":
        chat.say("On it")
    progress = await rig.post(thread, "Working")
    rig.discord.say(thread, "And then deploy")
    await button(rig, thread, "Send now")
    if then == "the prompt is taken back":
        chat.take_back()
    else:
        chat.stop()
        await rig.discord.until(lambda: "Stopped" in progress.content)
        chat.turn("No, revert it all", "Reverted")
    await button(rig, thread, "Send anyway")
    await rig.discord.until(lambda: "Working" not in progress.content)
    assert not rig.desktop.sent


async def test_reply_read_from_history_keeps_its_quote(rig):
    await rig.start()
    _, thread = await rig.idle_chat()
    await rig.stop()
    reply = rig.discord.say(thread, "Why?", reply_to=await rig.post(thread, "Done with"))
    await rig.start()
    await rig.reaction(reply, "✅")
    assert texts_sent(rig) == ["> Done with: Fix login\n\nWhy?"]
