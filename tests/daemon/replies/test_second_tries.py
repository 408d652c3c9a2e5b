"""Continue, Retry and Send anyway do what they show, whatever became of the try before them."""

import asyncio

import pytest

from bridge.daemon.discord.history.runner import HistoryRunner
from bridge.daemon.protocols import Outcome, Reach
from bridge.daemon.replies import continuations, delivery
from bridge.daemon.replies.briefing import ChatRecap
from bridge.daemon.store.inbox import Inbox
from bridge.daemon.store.outbox import Outbox
from tests.daemon.asking import REDIS, ask, held, working_chat
from tests.daemon.discord.using import checked, said, with_button
from tests.daemon.replies.test_reach import offer, start
from tests.daemon.replies.test_replies import texts_sent
from tests.daemon.replies.test_setbacks import TWO, new_chats_prompt, recap, stuck_replies  # noqa: F401

pytestmark = pytest.mark.slow


def hold_up_next_send(rig):
    """Return a future, with whose result the next send ends. After it, the chat is out of reach."""
    gate = rig.route.gate = asyncio.get_running_loop().create_future()
    gate.add_done_callback(lambda _: offer(rig, Start=Reach()))
    offer(rig, Reach())
    return gate


def watch_calls(monkeypatch, owner, name):
    """Return a list that grows whenever a call of that method has ended."""
    calls, method = [], getattr(owner, name)

    async def watched(*given):
        result = await method(*given)
        calls.append(given)
        return result

    monkeypatch.setattr(owner, name, watched)
    return calls


def watch_presses(monkeypatch):
    """Return an event that is set once Continue has been pressed."""
    pressed, press = asyncio.Event(), continuations.ChatContinuer.press

    async def watched(self, *given):
        pressed.set()
        return await press(self, *given)

    monkeypatch.setattr(continuations.ChatContinuer, "press", watched)
    return pressed


@pytest.mark.parametrize("ending", ["unsent", "refused", "sent"])
async def test_a_continue_during_a_try_waits_for_how_it_ends(rig, monkeypatch, ending):
    rig.wait(receipt_wait=600)
    pressed = watch_presses(monkeypatch)
    thread, (first,), note = await stuck_replies(rig, TWO[:1])
    gate = hold_up_next_send(rig)
    await rig.discord.until(lambda: rig.route.sent)
    await rig.reaction(rig.discord.say(thread, TWO[1]), "⏳")
    press = asyncio.ensure_future(rig.discord.press(note, "Continue"))
    await pressed.wait()
    await rig.polls(2)
    gate.set_result(Outcome(ending, "The agent did not start."))
    interaction = await press
    if ending == "sent":
        assert len(rig.cursor.chats) == 1
        assert checked(interaction) == continuations.ON_ITS_WAY
    else:
        assert TWO[0] in new_chats_prompt(rig)
        await rig.reaction(first, "➡️")


async def test_continue_takes_no_reply_past_one_that_waits_for_a_choice(rig):
    offer(rig, Start=Reach())
    await start(rig)
    chat, thread = await working_chat(rig)
    rig.discord.say(thread, "Copy the data to staging")
    await rig.reaction(rig.discord.say(thread, "then delete the original"), "⏳")
    await rig.post(thread, "goes when the turn ends")
    chat.stop()
    await rig.post(thread, delivery.BEHIND)
    await said(rig, thread, "continue", prompt="Go on")
    await rig.post(thread, "Continued in")
    assert "delete the original" not in new_chats_prompt(rig)


async def behind_a_refusal(rig):
    """Return a thread, two replies that were written while a third was being refused, and the first one's note."""
    await start(rig)
    _, thread = await rig.idle_chat()
    gate = rig.route.gate = asyncio.get_running_loop().create_future()
    rig.discord.say(thread, "Run the tests")
    await rig.discord.until(lambda: rig.route.sent)
    messages = [rig.discord.say(thread, text) for text in TWO]
    await rig.reaction(messages[-1], "⏳")
    gate.set_result(Outcome("refused", "Stopped."))
    return thread, messages, await held(rig, thread, messages[0], "")


async def test_one_tap_sends_all_that_waited_behind_a_refused_reply(rig):
    _, messages, note = await behind_a_refusal(rig)
    await rig.discord.press(note, "Send anyway")
    await rig.reaction(messages[0], "✅")
    assert texts_sent(rig) == ["Run the tests", "\n\n".join(TWO)]


async def test_discarding_the_first_reply_behind_a_refused_one_does_not_send_the_next(rig):
    thread, messages, note = await behind_a_refusal(rig)
    await rig.discord.press(note, "Discard")
    await held(rig, thread, messages[1], "")
    assert texts_sent(rig) == ["Run the tests"]


async def test_a_retry_that_is_refused_says_why_and_offers_the_choice_again(rig):
    rig.wait(receipt_wait=0.2)
    rig.route.outcome = Outcome("sent")
    await start(rig)
    chat, thread = await working_chat(rig)
    messages = [rig.discord.say(thread, text) for text in TWO]
    await rig.reaction(messages[-1], "⏳")
    chat.finish()
    note = await with_button(rig, thread, "Retry")
    rig.route.outcome = Outcome("refused", "Another field has the focus.")
    await rig.discord.press(note, "Retry")
    note = await with_button(rig, thread, "Retry", "Another field has the focus.")
    rig.route.outcome = None
    await rig.discord.press(note, "Retry")
    for message in messages:
        await rig.reaction(message, "✅")
    assert texts_sent(rig) == ["\n\n".join(TWO)] * 3


async def refused_replies(rig, texts):
    thread, messages, _ = await stuck_replies(rig, texts)
    rig.route.outcome = Outcome("refused", "No.")
    offer(rig, Reach())
    await rig.reaction(messages[-1], "❌")
    return thread, messages, await with_button(rig, thread, "Continue", "Not delivered")


@pytest.mark.parametrize("change", ["deleted", "edited twice"])
async def test_words_taken_back_during_a_continue_that_fails_are_not_in_the_next(rig, monkeypatch, change):
    thread, (first, second), note = await refused_replies(rig, ["Log in", "with hunter2"])
    changes, run = watch_calls(monkeypatch, Inbox, "delete" if change == "deleted" else "edit"), rig.route.run

    async def take_back_and_fail(head, command):
        rig.discord.delete(second) if change == "deleted" else rig.discord.edit(second, "with hunter3")
        await rig.discord.until(lambda: any(second.id in given for given in changes))
        await rig.discord.until(lambda: note.deleted)
        return Outcome("unsent", "Not now.")

    monkeypatch.setattr(rig.route, "run", take_back_and_fail)
    assert "Not now." in checked(await rig.discord.press(note, "Continue"))
    monkeypatch.setattr(rig.route, "run", run)
    if change != "deleted":
        rig.discord.edit(second, "with my key")
        await rig.discord.until(lambda: any("with my key" in given for given in changes))
    await rig.discord.until(lambda: not any("Starting a new chat" in post.text for post in thread.posts))
    await rig.discord.press(await with_button(rig, thread, "Continue", "Not delivered"), "Continue")
    await rig.reaction(first, "➡️")
    assert "hunter" not in new_chats_prompt(rig)


async def test_a_failed_reply_that_is_deleted_as_continue_begins_starts_no_agent(rig, monkeypatch):
    _, (message,), note = await refused_replies(rig, ["Go on"])
    deletions = watch_calls(monkeypatch, Inbox, "delete")

    async def delete_and_recall(self, chat_id):
        rig.discord.delete(message)
        await rig.discord.until(lambda: any(message.id in given for given in deletions))
        return ChatRecap("A goal", (), ())

    monkeypatch.setattr(HistoryRunner, "recall", delete_and_recall)
    assert checked(await rig.discord.press(note, "Continue")) == continuations.SETTLED
    assert len(rig.cursor.chats) == 1


async def test_an_answer_below_a_question_whose_post_is_not_recorded_yet_is_not_held(rig, monkeypatch):
    await start(rig)
    chat, thread = await working_chat(rig)
    may_record, mark_sent = asyncio.Event(), Outbox.mark_sent

    async def record_late(self, row, message_id):
        if any(REDIS in post.text for post in thread.posts):
            await may_record.wait()
        await mark_sent(self, row, message_id)

    monkeypatch.setattr(Outbox, "mark_sent", record_late)
    ask(chat, "card", REDIS)
    await rig.post(thread, REDIS)
    lookups = watch_calls(monkeypatch, Outbox, "list_items_shown_before")
    rig.discord.say(thread, "Yes")
    await rig.discord.until(lambda: lookups)
    await rig.polls(2)
    may_record.set()
    await rig.discord.until(lambda: rig.route.sent or any("Send anyway" in post.buttons for post in thread.posts))
    assert texts_sent(rig) == ["Yes"]
