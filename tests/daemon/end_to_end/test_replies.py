"""Replies to the editor's chats, where Cursor's disk, a route of its or a crash matters. replies/ has the rest."""

import pytest

from tests.daemon.reading import button, on_both_layouts, pings, said
from tests.simulators.rig import open_rig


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
async def test_reply_with_no_route_stays_queued_and_says_why(home, layout):
    async with open_rig(home, layout, desktop=False) as rig:
        await rig.start()
        chat, thread = await rig.idle_chat()
        assert "This chat is out of reach now" in thread.texts[-1]
        reply = rig.discord.say(thread, "Hello?")
        why = await rig.post(thread, "Not sent yet")
        assert why.content == "⏳ Not sent yet: this chat is out of reach, and `/status` says what to set up."
        await rig.discord.until(lambda: rig.discord.commands.get(rig.discord.guild_id))
        reasons = (
            (await rig.discord.command(thread, "status"))
            .text.partition(f"waits in <#{thread.id}>")[2]
            .partition("**Routes")[0]
        )
        assert all(words in reasons for words in ("no display", "cursor-bridge install", "A new chat: "))
        assert reply.reactions == ["⏳"] and why.reference is reply
        assert (await rig.status())["queue"]["queued"] == 1
        async with rig.desktop:
            await rig.reaction(reply, "✅")
        assert chat.prompts[1:] == ["Hello?"]


@on_both_layouts
@pytest.mark.slow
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
    rig.wait(receipt_wait=1)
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


@pytest.mark.slow
async def test_a_reply_that_cursor_has_yet_to_save_at_a_restart_is_not_put_in_doubt(rig):
    rig.wait(receipt_wait=600)
    await rig.start()
    chat, thread = await rig.idle_chat()
    rig.desktop.fault = "timeout"
    reply = rig.discord.say(thread, "Saved late")
    await rig.discord.until(lambda: rig.desktop.sent)
    await rig.stop()
    await rig.start()
    await rig.polls(10)
    assert reply.reactions == ["⏳"] and not said(thread, "may not have arrived")
    chat.prompt("Saved late")
    await rig.reaction(reply, "✅")


@on_both_layouts
@pytest.mark.slow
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
    assert texts_sent(rig) == ["New words\n\nWritten offline"]


@on_both_layouts
@pytest.mark.parametrize("act", ["archive", "delete"])
@pytest.mark.slow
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
@pytest.mark.slow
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


PASTES_ELSEWHERE = """
from bridge.daemon.protocols import Send
from bridge.daemon.agents.editor.desktop_route import DesktopRoute
from bridge.daemon.agents.paste.route import PasteRoute
async def no_obstacle(self, chat):
    return None
PasteRoute._find_obstacle = no_obstacle
PasteRoute._try_to_send = lambda self, chat, text: DesktopRoute().run(chat, Send(text))
"""


@pytest.mark.slow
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
    await rig.post(thread, "out of reach")
    assert "It is paused" in (await rig.status())["lastReply"]["reason"]
    assert texts_sent(rig) == ["Message: @docs drop the table"]


@pytest.mark.parametrize("then", ["a correction at once", "the prompt is taken back"])
@pytest.mark.slow
async def test_stop_holds_a_waiting_reply_whatever_follows_it(rig, then):
    await rig.start()
    chat, thread = await rig.idle_chat()
    await rig.stop()
    rig.wait(debounce=60)
    await rig.start()
    chat.prompt("Work")
    if then == "a correction at once":
        chat.say("On it")
    await rig.post(thread, "Working")
    rig.discord.say(thread, "And then deploy")
    await button(rig, thread, "Send now")
    if then == "the prompt is taken back":
        chat.take_back()
    else:
        chat.stop()
        await rig.post(thread, "Stopped")
        chat.turn("No, revert it all", "Reverted")
    await button(rig, thread, "Send anyway")
    await rig.discord.until(lambda: not any("Working" in text for text in thread.texts))
    assert not rig.desktop.sent
