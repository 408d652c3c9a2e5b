"""A reply's way from ⏳ to its end, whatever the source and route."""

import asyncio
import re
from pathlib import Path

import pytest

from bridge.daemon.discord import compose
from bridge.daemon.protocols import Outcome
from bridge.demo.discord.model import File
from tests.daemon.reading import button


def texts_sent(rig):
    return [text for _, text in rig.route.sent]


def answer_at_once(rig):
    rig.route.on_prompt = lambda chat, text: (chat.say("Noted"), chat.finish())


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
    assert not rig.route.sent

    answer_at_once(rig)
    chat.say("Done")
    chat.finish()
    for message in (first, *rest):
        await rig.reaction(message, "✅")
    assert texts_sent(rig) == ["First\n\nSame\n\nSame"]
    await rig.discord.until(lambda: note.deleted)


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
    assert not rig.route.sent
    await rig.discord.press(note, "Send now")
    await rig.reaction(reply, "✅")


@pytest.mark.parametrize(("choice", "sent", "reaction"), [("Retry", "Lost\n\nLater", "✅"), ("Skip", "Later", "❓")])
@pytest.mark.first_case_quick
async def test_no_receipt_is_never_resent_and_later_replies_wait_for_a_choice(rig, choice, sent, reaction):
    rig.wait(receipt_wait=1)
    await rig.start()
    _, thread = await rig.idle_chat()
    rig.route.outcome = Outcome("sent")
    await rig.reaction(lost := rig.discord.say(thread, "Lost"), "❓")
    later = rig.discord.say(thread, "Later")
    rig.route.outcome = None
    answer_at_once(rig)
    await rig.post(thread, "an earlier reply")
    await rig.stop()
    rig.wait(receipt_wait=20)
    await rig.start()
    note = await button(rig, thread, choice)
    assert (await rig.discord.press(note, choice, by=rig.discord.stranger_id)).ephemeral
    await rig.polls()
    assert texts_sent(rig) == ["Lost"] and later.reactions == ["⏳"] and note.pinged

    await rig.discord.press(note, choice)
    await rig.reaction(later, "✅")
    assert texts_sent(rig) == ["Lost", sent] and lost.reactions == [reaction]


async def test_certain_failure_says_why_and_lets_the_next_reply_go(rig):
    await rig.start()
    _, thread = await rig.idle_chat()
    voice, text = rig.discord.say(thread, voice=True), rig.discord.say(thread, "Typed")
    await rig.reaction(voice, "❌")
    assert (await rig.post(thread, "cursor-bridge setup")).reference is voice
    await rig.reaction(text, "✅")
    assert texts_sent(rig) == ["Typed"]


@pytest.mark.parametrize(("choice", "reaction"), [("Send anyway", "✅"), ("Discard", "❌")])
@pytest.mark.first_case_quick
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
    assert not rig.route.sent
    await rig.discord.press(note, choice)
    await rig.reaction(reply, reaction)
    assert len(rig.route.sent) == (reaction == "✅")


@pytest.mark.slow
async def test_retry_sends_a_reply_as_it_was_edited_while_the_daemon_was_down(rig):
    rig.wait(receipt_wait=0.5)
    await rig.start()
    chat, thread = await rig.idle_chat()
    rig.route.outcome = Outcome("sent")
    reply = rig.discord.say(thread, "Drop users")
    note = await rig.post(thread, "may not have arrived")
    await rig.stop()
    rig.discord.edit(reply, "Drop users_old")
    rig.route.outcome = None
    await rig.start()
    await rig.discord.press(note, "Retry")
    await rig.reaction(reply, "✅")
    assert chat.prompts[1:] == ["Drop users_old"]


async def test_old_reply_needs_send_anyway(rig):
    await rig.start()
    _, thread = await rig.idle_chat()
    await rig.stop()
    reply = rig.discord.say(thread, "Ship it")
    rig.clock.ahead = 61 * 60
    await rig.start()
    note = await button(rig, thread, "Send anyway")
    assert not rig.route.sent
    await rig.discord.press(note, "Send anyway")
    await rig.reaction(reply, "✅")


async def test_reply_waits_while_an_approval_is_pending(rig):
    await rig.start()
    chat, thread = await rig.idle_chat()
    chat.prompt("Deploy")
    chat.ask_approval("make deploy")
    await button(rig, thread, "Approve")
    rig.discord.say(thread, "yes")
    await button(rig, thread, "Reject it and send this")
    assert not rig.route.sent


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

    words, picture, *rest = "\n\n".join(texts_sent(rig)).split("\n\n")
    saved = Path(re.fullmatch(r"Attached file: (.*/attachments/\d+-1\.png)", picture)[1])
    assert saved.read_bytes() == b"\x89PNG" and saved.stat().st_mode & 0o077 == 0
    assert [words, *rest] == ["Look", long, "A bug report", "> Done with: Fix login", "Why?"]


@pytest.mark.slow
async def test_past_the_limits_a_reply_is_refused_at_once(rig, monkeypatch):
    monkeypatch.setattr(compose, "MAX_FILE_BYTES", 10)
    monkeypatch.setattr(compose, "MAX_FILES", 2)
    await rig.start()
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


@pytest.mark.parametrize("change", ["edited", "deleted"])
@pytest.mark.first_case_quick
async def test_change_made_while_a_route_has_the_reply_counts_if_it_sent_nothing(rig, change):
    rig.route.gate = asyncio.Future()
    await rig.start()
    chat, thread = await rig.idle_chat()
    answer_at_once(rig)
    reply = rig.discord.say(thread, "Drop the database")
    await rig.discord.until(lambda: rig.route.sent)
    rig.discord.edit(reply, "Keep it") if change == "edited" else rig.discord.delete(reply)
    last = rig.discord.say(thread, "Last")
    await rig.reaction(last, "⏳")
    rig.route.gate.set_result(Outcome("unsent", "Not now."))
    await rig.reaction(last, "✅")
    assert chat.prompts[1:] == (["Keep it\n\nLast"] if change == "edited" else ["Last"])


async def test_reply_read_from_history_keeps_its_quote(rig):
    await rig.start()
    _, thread = await rig.idle_chat()
    await rig.stop()
    reply = rig.discord.say(thread, "Why?", reply_to=await rig.post(thread, "Done with"))
    await rig.start()
    await rig.reaction(reply, "✅")
    assert texts_sent(rig) == ["> Done with: Fix login\n\nWhy?"]


async def test_one_tap_rejects_an_editors_request_and_sends_the_words_that_were_written_at_it(rig):
    await rig.start()
    chat, thread = await rig.idle_chat()
    chat.prompt("Deploy")
    chat.ask_approval("make deploy")
    request = await button(rig, thread, "Approve")
    reply = rig.discord.say(thread, "No, use staging")
    pressed = await rig.discord.press(await button(rig, thread, "Reject it and send this"), "Reject it and send this")
    await rig.reaction(reply, "✅")
    await rig.discord.until(lambda: request.text.startswith("🚫 **Rejected**"))
    assert pressed.text == "🚫 Rejected `make deploy`" and texts_sent(rig) == ["No, use staging"]
