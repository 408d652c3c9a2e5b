"""The history commands in Discord leave out prompts that were taken back. Those at the desk do not."""

import time

import pytest

from bridge.daemon.discord.history.jobs import HistoryJobs
from bridge.daemon.mirror.binding import Binding
from bridge.daemon.mirror.posts import Item, Post
from bridge.daemon.replies import notes
from bridge.daemon.replies.briefing import ChatRecap, write_briefing
from bridge.daemon.replies.states import Reply, ReplyContent
from bridge.daemon.settings import CursorSettings
from bridge.daemon.store.store import open_store
from bridge.daemon.store.take_backs import Origin
from bridge.daemon.wording import digest
from bridge.demo.cursor import ScriptedCursor
from bridge.history.export.api import export_session
from bridge.history.types import LibraryConfig
from tests.daemon.discord.using import SHOP

SECRET = "horse9"
WORDS = f"Log in with {SECRET}"


@pytest.fixture
def cursor(home):
    with ScriptedCursor(home / "Cursor/User") as cursor:
        yield cursor


@pytest.fixture
async def store(home):
    async with open_store(home / "bridge.db") as store:
        yield store


def make_jobs(cursor, store):
    return HistoryJobs(CursorSettings(data_path=cursor.user_dir), store.take_backs.collect())


def assert_left_out(cursor, store, chat):
    jobs = make_jobs(cursor, store)
    for format in ("markdown", "html", "json"):
        file = jobs.export(chat.id, format)
        assert SECRET not in repr(file) and b"Carry on then" in file.data
    assert not [hit for hit in jobs.search(SECRET, None, 5) if hit.chat.id == chat.id]
    assert not jobs.find(SECRET, None, 5)
    assert jobs.search("Carry on then", None, 5)
    assert SECRET in export_session(chat.id, LibraryConfig(cursor.user_dir))


async def deliver(cursor, store, prompt, *replies, has_receipt=True):
    """Make a chat that has had `prompt`, and store the replies, from id 7 on, as one batch that gave it."""
    chat = cursor.new_chat(SHOP, "Wallet")
    chat.turn("Hello", "Hi")
    chat.turn(prompt, "Done")
    chat.turn("Carry on then", "Fine")
    await store.bindings.add(Binding(chat.id, 1, "Wallet"))
    messages = make_jobs(cursor, store)._open_allowed(chat.id).read()[1]
    receipt = next(message.id for message in messages if message.content.text == prompt)
    for reply_id, text in enumerate(replies, 7):
        reply = Reply(reply_id, chat.id, ReplyContent(text), 0, "delivered", reaction="✅").with_attempt(at=time.time())
        if reply_id > 7:
            reply = reply.with_attempt(sent_with=7)
        else:
            reply = reply.with_attempt(
                receipt=receipt if has_receipt else None, joined_text=prompt * (len(replies) > 1)
            )
        await store.take_in(chat.id, reply_id, reply)
    return chat


@pytest.mark.parametrize("has_receipt", [True, False])
@pytest.mark.parametrize("replies", [[WORDS], ["First this", WORDS]])
@pytest.mark.parametrize("change", ["deleted", "edited"])
@pytest.mark.first_case_quick
async def test_delivered_reply_is_left_out_for_good(cursor, store, has_receipt, replies, change):
    chat = await deliver(cursor, store, "\n\n".join(replies), *replies, has_receipt=has_receipt)
    assert make_jobs(cursor, store).find(SECRET, None, 5)  # so the index has the words
    reply_id = 6 + len(replies)
    await (store.inbox.delete(reply_id) if change == "deleted" else store.inbox.edit(reply_id, "Log in", 1))
    await store.prune_replies()
    assert_left_out(cursor, store, chat)
    assert notes.LEFT_OUT.strip("[]") in make_jobs(cursor, store).export(chat.id, "markdown").data.decode()
    assert SECRET not in repr((store.take_backs.collect(), await store.inbox.find(7)))


async def test_same_words_in_another_prompt_stay(cursor, store):
    chat = await deliver(cursor, store, WORDS, WORDS)
    chat.turn(WORDS, "Again")
    await store.inbox.delete(7)
    assert [hit.lines for hit in make_jobs(cursor, store).search(SECRET, None, 5)] == [1]


async def test_later_reply_that_quotes_the_message_is_left_out_too(cursor, store):
    prompt = f"> {WORDS}\n\nTry that again"
    chat = await deliver(cursor, store, prompt, prompt)
    await store.take_in(chat.id, 5, Reply(5, chat.id, ReplyContent(WORDS), 0, "failed"))
    await store.inbox.delete(5)
    assert_left_out(cursor, store, chat)


async def test_message_that_began_a_chat_is_left_out_with_its_title(cursor, store):
    chat = cursor.new_chat(SHOP, WORDS)
    chat.turn(WORDS, "Done")
    chat.turn("Carry on then", "Fine")
    await store.take_backs.take_back_origin(Origin(1, 1, chat.id, notes.hash_title(WORDS), 0), "Untitled", None)
    assert_left_out(cursor, store, chat)


async def test_briefing_shows_only_the_users_new_words(cursor, store):
    chat = cursor.new_chat(SHOP, "Wallet (continued)")
    chat.turn(write_briefing(WORDS, ChatRecap(WORDS, ((WORDS, "Done"),), ()), "Carry on then"), "Fine")
    assert_left_out(cursor, store, chat)


async def test_new_thread_shows_a_mark_for_a_prompt_that_had_no_receipt_and_takes_no_title_from_it(cursor, store):
    chat = await deliver(cursor, store, WORDS, WORDS, has_receipt=False)
    await store.inbox.delete(7)
    await store.unbind(chat.id)
    await store.bindings.add(Binding(chat.id, 1, WORDS))
    await store.outbox.add(chat.id, Item(f"prompt:{digest(WORDS)}:late", (Post(f"> {WORDS}"),), "", "late", 2))
    assert [row.post for row in await store.outbox.list_unsent(chat.id)] == [notes.HIDDEN_REPLY]
    assert SECRET not in store.bindings[chat.id].title


@pytest.mark.parametrize("suffix", ["~transcript", "~backup2"])
def test_another_copy_of_a_chat_hides_the_same_words_though_its_prompts_have_other_ids(suffix):
    titles = {notes.find_title_key("opened", WORDS): "Chat"}
    taken_back = notes.TakenBack(frozenset({"opened"}), {"answered": frozenset({"bubble-1"})}, titles)
    assert taken_back.screen_title(f"opened{suffix}", WORDS) == "Chat"
    assert taken_back.screen_prompt(f"opened{suffix}", "0", WORDS, is_first=True) == notes.LEFT_OUT
    assert taken_back.screen_prompt(f"opened{suffix}", "2", "Go on", is_first=False) == "Go on"
    assert taken_back.screen_prompt(f"answered{suffix}", "2", WORDS, is_first=False) == notes.LEFT_OUT
    assert taken_back.describe(f"answered{suffix}") == taken_back.describe("answered") != ""
