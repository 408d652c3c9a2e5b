"""A refusal, a doubt, a full disk or a slow folder neither splits the user's replies nor loses one."""

import asyncio
import sqlite3
import threading

import pytest

from bridge.daemon import directory
from bridge.daemon.discord.history.runner import HistoryRunner
from bridge.daemon.protocols import Outcome, Reach
from bridge.daemon.replies import continuations, delivery
from bridge.daemon.replies.briefing import ChatRecap
from bridge.daemon.store.database import Transaction
from tests.daemon.asking import working_chat
from tests.daemon.discord.using import checked, said, with_button
from tests.daemon.replies.test_reach import offer, start

TWO = ("Yes, commit", "But do not push")


@pytest.fixture(autouse=True)
def recap(monkeypatch):
    """The rig in memory has no database of Cursor's to recall a chat from."""

    async def recall(self, chat_id):
        return ChatRecap("A goal", (), ())

    monkeypatch.setattr(HistoryRunner, "recall", recall)


def answer_with(outcome):
    async def run(head, command):
        return outcome

    return run


async def stuck_replies(rig, texts):
    """Return a thread whose chat only Continue can carry on, those replies in it, and the note with that button."""
    offer(rig, Start=Reach())
    await start(rig)
    _, thread = await rig.idle_chat()
    messages = [rig.discord.say(thread, text) for text in texts]
    await rig.reaction(messages[-1], "⏳")
    return thread, messages, await with_button(rig, thread, "Continue")


def new_chats_prompt(rig):
    _, new = rig.cursor.chats.values()
    return new.prompts[0]


async def test_a_refusal_fails_the_whole_batch_and_continue_takes_it_whole(rig, monkeypatch):
    thread, messages, _ = await stuck_replies(rig, TWO)
    with monkeypatch.context() as patch:
        patch.setattr(rig.route, "run", answer_with(Outcome("refused", "No.")))
        offer(rig, Reach())
        note = await with_button(rig, thread, "Continue", delivery.CONTINUE_TAKES_ALL)
    for message in messages:
        await rig.reaction(message, "❌")
    await rig.discord.press(note, "Continue")
    for message in messages:
        await rig.reaction(message, "➡️")
    assert new_chats_prompt(rig).endswith("\n\n".join(TWO))


async def test_deleting_the_first_of_a_refused_batch_leaves_continue_to_the_rest(rig, monkeypatch):
    thread, (typo, *rest), _ = await stuck_replies(rig, ["Yes, comit", *TWO])
    with monkeypatch.context() as patch:
        patch.setattr(rig.route, "run", answer_with(Outcome("refused", "No.")))
        offer(rig, Reach())
        first_note = await with_button(rig, thread, "Continue", delivery.CONTINUE_TAKES_ALL)
    rig.discord.delete(typo)
    await rig.discord.until(lambda: not first_note.buttons)
    await rig.discord.press(await with_button(rig, thread, "Continue"), "Continue")
    for message in rest:
        await rig.reaction(message, "➡️")
    assert new_chats_prompt(rig).endswith("\n\n".join(TWO))
    assert "comit" not in new_chats_prompt(rig)


async def test_a_reply_behind_a_refused_one_is_not_sent_by_itself(rig, monkeypatch):
    sending, stopped = asyncio.Event(), asyncio.Event()

    async def refuse_when_stopped(head, command):
        sending.set()
        await stopped.wait()
        return Outcome("refused", "Stopped.")

    await start(rig)
    _, thread = await rig.idle_chat()
    with monkeypatch.context() as patch:
        patch.setattr(rig.route, "run", refuse_when_stopped)
        first = rig.discord.say(thread, "Copy the data to staging")
        await sending.wait()
        second = rig.discord.say(thread, "then delete the original")
        await rig.reaction(second, "⏳")
    stopped.set()
    await rig.reaction(first, "❌")
    note = await with_button(rig, thread, "Send anyway")
    assert not rig.route.sent
    await rig.discord.press(note, "Send anyway")
    await rig.reaction(second, "✅")


async def test_a_request_starts_no_second_agent_after_a_reply_has_continued_its_chat(rig):
    offer(rig, Start=Reach())
    await start(rig)
    chat, thread = await working_chat(rig)
    chat.ask_approval("make")
    request = await with_button(rig, thread, "Continue")
    rig.discord.say(thread, "Use ninja")
    await rig.discord.press(await with_button(rig, thread, "Continue", "Not sent yet"), "Continue")
    await rig.post(thread, "Continued in")
    assert checked(await rig.discord.press(request, "Continue")) == continuations.ALREADY_CONTINUED
    assert len(rig.cursor.chats) == 2


async def test_a_continue_in_doubt_keeps_its_replies_together(rig, monkeypatch):
    rig.wait(gap_wait=0.5)
    thread, messages, note = await stuck_replies(rig, TWO)
    with monkeypatch.context() as patch:
        patch.setattr(rig.route, "run", answer_with(Outcome("unknown")))
        await rig.discord.press(note, "Continue")
        note = await with_button(rig, thread, "Continue", continuations.CHOICE_IS_FOR_ALL)
    await rig.discord.press(note, "Continue")
    for message in messages:
        await rig.reaction(message, "➡️")
    assert new_chats_prompt(rig).endswith("\n\n".join(TWO))


async def test_a_continue_that_meets_a_full_disk_gives_its_reply_back_once_there_is_room(rig, monkeypatch):
    def full(*_):
        raise sqlite3.OperationalError("database or disk is full")

    async def fill_the_disk(head, command):
        patch.setattr(Transaction, "write", full)
        return Outcome("unsent", "No space left.")

    rig.wait(gap_wait=0.5)
    thread, (message,), note = await stuck_replies(rig, ["Go on"])
    with monkeypatch.context() as patch:
        patch.setattr(rig.route, "run", fill_the_disk)
        await rig.discord.press(note, "Continue")
    await rig.discord.press(await with_button(rig, thread, "Continue", continuations.IN_DOUBT), "Continue")
    await rig.reaction(message, "➡️")


async def test_a_reply_waits_for_a_folder_that_is_slow_to_answer(rig, monkeypatch):
    rig.config["cursor"]["exclude"] = ["/code/secret"]
    thread, (message,), _ = await stuck_replies(rig, ["Then test it"])
    await rig.polls()
    await rig.stop()
    answered, allows_chat = threading.Event(), directory.allows_chat
    monkeypatch.setattr(directory, "FOLDER_TIMEOUT", 0.1)
    monkeypatch.setattr(directory, "allows_chat", lambda *given: answered.wait() and allows_chat(*given))
    try:
        await start(rig)
        await rig.post(thread, directory.FOLDER_IS_SILENT)
        assert directory.FOLDER_IS_SILENT in await said(rig, thread, "stop")
    finally:
        answered.set()
    offer(rig, Reach())
    await rig.reaction(message, "✅")
