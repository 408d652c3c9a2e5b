"""What the store does with a reply whose message is deleted or edited, however far that reply has come."""

import time
from dataclasses import replace

import msgspec
import pytest

from bridge.daemon.mirror.binding import Binding
from bridge.daemon.mirror.posts import Item, Post
from bridge.daemon.replies import notes
from bridge.daemon.replies.continuations import Handover
from bridge.daemon.replies.notes import note_for
from bridge.daemon.replies.states import Reply, ReplyContent
from bridge.daemon.store.database import HANDOVERS, HAS_UNQUOTED_NOTES
from bridge.daemon.store.store import open_store
from bridge.daemon.store.take_backs import Origin

SECRET = "the code is 4815"
REPLY = Reply(7, "old", ReplyContent(SECRET), 0).with_attempt(at=time.time())
PROMPT = Item("prompt:words:bubble", (Post(f"> {SECRET}"),), position=0)
CHANGES = {
    "deleted": lambda reply: notes.erase_deleted(reply, time.time()),
    "deleted days later": lambda reply: notes.erase_deleted(reply, time.time() + 1e6),
    "edited": lambda reply: notes.replace_edited(reply, "the code is gone", 1),
}


@pytest.fixture
async def store(tmp_path):
    async with open_store(tmp_path / "bridge.db") as store:
        for chat_id in ("old", "new"):
            await store.bindings.add(Binding(chat_id, 1, "Title"))
        yield store


async def waiting_texts(store, chat_id):
    return [row.post.text for row in await store.outbox.list_unsent(chat_id)]


@pytest.mark.parametrize("state", ["queued", "sending", "unconfirmed", "delivered", "failed", "skipped", "continued"])
@pytest.mark.parametrize("change", ["deleted", "deleted days later"])
async def test_transcript_goes_with_its_voice_note(store, state, change):
    await store.take_in("old", 7, replace(REPLY, state=state).with_content(voice="approved"))
    assert SECRET in str(await waiting_texts(store, "old"))
    await store.inbox.change(7, CHANGES[change])
    assert SECRET not in str(await waiting_texts(store, "old"))


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("is_mirrored_first", [True, False])
async def test_prompt_of_a_continued_chat_is_hidden(store, change, is_mirrored_first):
    handover = Handover("press", "old", "Title", "prompt", (7,), False, "new")
    await store.facts.set(HANDOVERS, msgspec.json.encode([handover]).decode())
    await store.take_in("old", 7, replace(REPLY, state="continued"))
    if is_mirrored_first:
        await store.outbox.add("new", PROMPT)
        assert await waiting_texts(store, "new") == [f"> {SECRET}"]
    await store.inbox.change(7, CHANGES[change])
    if not is_mirrored_first:
        await store.outbox.add("new", PROMPT)
    assert await waiting_texts(store, "new") == [notes.HIDDEN_PROMPT.text]


async def test_every_reply_whose_words_can_still_show_is_checked_after_a_gap_however_old(store):
    old = REPLY.with_attempt(at=1)
    shown = [
        *(replace(old, state="delivered").with_content(voice="approved") for _ in range(8)),
        replace(old, state="continued"),
        replace(old, state="failed").with_attempt(at=0).with_content(voice="approved"),
        replace(old, state="failed").with_attempt(at=0).with_note(can_continue=True),
    ]
    others = [
        replace(old, state="withdrawn").with_attempt(at=0),
        replace(old, state="delivered").with_content(text=""),
        old,
    ]
    for reply_id, reply in enumerate([*shown, *others], 1):
        await store.take_in("old", reply_id, replace(reply, id=reply_id))
    assert sorted(reply.id for reply in await store.inbox.list_repeatable("old")) == list(range(1, len(shown) + 1))


def test_continue_cannot_send_what_was_taken_out_of_a_failed_reply():
    failed = replace(REPLY, state="failed").with_note(can_continue=True)
    assert note_for(failed).posts[0].buttons
    assert not note_for(CHANGES["deleted"](failed)).posts[0].buttons
    assert CHANGES["edited"](failed).text == "the code is gone"


async def test_title_is_not_handed_down_by_continue_but_a_chat_of_its_own_may_have_it(store):
    await store.bindings.change("new", lambda binding: replace(binding, title=f"{SECRET} (continued)"))
    await store.take_backs.take_back_origin(Origin(1, 1, "old", notes.hash_title(SECRET), 0), "Untitled", None)
    await store.bindings.add(Binding("later", 1, f"{SECRET} (continued)"))
    await store.bindings.add(Binding("unrelated", 1, SECRET))
    assert [binding.title for binding in store.bindings.all()] == ["Title", "Untitled", "Untitled", SECRET]


async def test_pruning_keeps_the_receipt_that_hides_a_prompt_but_not_its_words(store):
    delivered = replace(REPLY, state="delivered", reaction="✅")
    await store.take_in("old", 7, delivered.with_attempt(receipt="batch", joined_text=SECRET))
    await store.take_in("old", 8, replace(delivered, id=8).with_attempt(sent_with=7))
    await store.take_in("old", 9, replace(delivered, id=9).with_attempt(receipt="untouched"))
    await store.inbox.change(8, CHANGES["deleted"])
    for _ in range(2):
        await store.prune_replies()
        assert await store.inbox.receipts("old") == {"batch"} and not (await store.inbox.find(7)).prompt


async def test_note_in_which_an_earlier_release_quoted_a_deleted_reply_is_rewritten(tmp_path):
    async with open_store(tmp_path / "bridge.db") as store:
        await store.bindings.add(Binding("old", 1, "Title"))
        await store.take_in("old", 7, replace(REPLY, state="delivered").with_content(is_withdrawn=True))
        await store.outbox.add("old", Item("reply:7:deleted", (Post(f"The agent got these words:\n> {SECRET}"),)))
        await store.facts.set(HAS_UNQUOTED_NOTES, "")
    async with open_store(tmp_path / "bridge.db") as store:
        (text,) = await waiting_texts(store, "old")
        assert "too late" in text and SECRET not in text
