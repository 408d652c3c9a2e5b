"""Replies, unique by Discord message id. A change of state and the note that reports it commit together."""

from collections.abc import Callable, Iterable

import msgspec

from bridge.daemon.mirror.posts import Item
from bridge.daemon.replies import notes as rules
from bridge.daemon.replies.notes import needs_reaction, note_for
from bridge.daemon.replies.states import Reply, expects_receipt, fail_together
from bridge.daemon.replies.voice.rules import transcript_for
from bridge.daemon.store.database import StoreDatabase, Transaction
from bridge.daemon.store.outbox import Outbox
from bridge.daemon.store.take_backs import TakeBacks
from bridge.daemon.wording import same_words

TYPING_SECONDS = 10  # for which Discord's sign that someone is typing stands

_NOT_EDITED_SINCE = "WHERE id = ? AND coalesce(json_extract(record, '$.content.edited_at'), 0) < ?"


class Arrivals:
    """The signs, held only in memory, that a chat is about to get another reply, which could go with the last."""

    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now
        self._message_at: dict[str, float] = {}
        self._typed_at: dict[str, float] = {}
        self._unread: set[str] = set()

    def note_typing(self, chat_id: str) -> None:
        """Record that the user is typing in the chat's thread."""
        self._typed_at[chat_id] = self._now()

    def note_message(self, chat_id: str) -> None:
        """Record that a message has been announced. It is unread until its files have been fetched."""
        self._typed_at.pop(chat_id, None)
        self._message_at[chat_id] = self._now()
        self._unread.add(chat_id)

    def note_all_read(self, chat_id: str) -> None:
        """Record that every announced message of the chat has been read."""
        self._unread.discard(chat_id)

    def find_wait(self, chat_id: str, quiet_seconds: float) -> float:
        """Return for how many more seconds another message should be expected."""
        if chat_id in self._unread:
            return quiet_seconds
        until = max(self._message_at.get(chat_id, 0) + quiet_seconds, self._typed_at.get(chat_id, 0) + TYPING_SECONDS)
        return max(until - self._now(), 0)


class Inbox:
    """The table of replies. Those that are alive, which need a delivery, a reaction or a receipt, are in memory too."""

    def __init__(
        self,
        database: StoreDatabase,
        outbox: Outbox,
        take_backs: TakeBacks,
        changed: Callable[[str], None],
        now: Callable[[], float],
    ) -> None:
        self._database, self._outbox, self._changed, self._now = database, outbox, changed, now
        self._take_backs = take_backs
        self.arrivals = Arrivals(now)
        self._alive: dict[int, Reply] = {}
        # Until a thread has been read again, a queued reply may have been edited or deleted behind our back.
        self._current: set[str] = set()

    async def load(self) -> None:
        """Read the replies that are alive into memory."""
        replies = await _select(self._database, "WHERE is_alive")
        self._alive = {reply.id: reply for reply in replies if self._is_alive(reply)}

    def _is_alive(self, reply: Reply) -> bool:
        return reply.is_open or needs_reaction(reply) or expects_receipt(reply, self._now())

    def get(self, reply_id: int) -> Reply | None:
        """Return a reply that is alive, or None if it is unknown or nothing more can happen to it."""
        return self._alive.get(reply_id)

    def alive(self, chat_id: str | None = None) -> list[Reply]:
        """Return the replies that need a delivery, a reaction or a receipt, oldest first, of one chat or all."""
        return [reply for _, reply in sorted(self._alive.items()) if chat_id in (None, reply.chat_id)]

    def open(self, chat_id: str | None = None) -> list[Reply]:
        """Return the replies whose delivery is not settled, oldest first, of one chat or all."""
        return [reply for reply in self.alive(chat_id) if reply.is_open]

    def is_current(self, chat_id: str) -> bool:
        """Return whether the chat's thread has been read for edits and deletions since any were last missed."""
        return chat_id in self._current

    def mark_current(self, chat_id: str) -> None:
        """Record that the chat's thread has been read again, so that its replies may be sent."""
        self._current.add(chat_id)
        self._changed(chat_id)

    def mark_all_stale(self) -> None:
        """Record that edits and deletions may have been missed in every thread."""
        self._current.clear()

    async def find(self, reply_id: int) -> Reply | None:
        """Read a reply from disk, even a settled one. Return None if there is none."""
        return await _find(self._database, reply_id)

    async def latest(self) -> Reply | None:
        """Return the newest reply of any chat, or None if there is none."""
        return next(iter(await _select(self._database, "ORDER BY id DESC LIMIT 1")), None)

    async def list_after(self, reply: Reply) -> list[Reply]:
        """Read the later replies of the same chat from disk, oldest first, even settled ones."""
        return await _select(self._database, "WHERE id > ? AND chat_id = ? ORDER BY id", reply.id, reply.chat_id)

    async def last_delivered(self, chat_id: str, count: int) -> list[Reply]:
        """Return up to `count` of a chat's delivered replies, newest first."""
        condition = "WHERE chat_id = ? AND json_extract(record, '$.state') = 'delivered' ORDER BY id DESC LIMIT ?"
        return await _select(self._database, condition, chat_id, count)

    async def list_repeatable(self, chat_id: str) -> list[Reply]:
        """Return the settled replies whose words a post or a history command can show, or Continue could still send."""
        return [
            reply
            for reply in await _select(self._database, "WHERE chat_id = ?", chat_id)
            if (reply.attempt.at or reply.content.voice or reply.note.can_continue)
            and not (reply.is_open or reply.content.is_withdrawn)
            and reply.text
        ]

    async def delete(self, reply_id: int) -> None:
        """Record that a reply's message was deleted, and take its words back."""
        async with self._database.transaction() as transaction:
            if reply := await _find(transaction, reply_id):
                await self._take_back(transaction, reply, rules.erase_deleted(reply, self._now()))

    async def edit(self, reply_id: int, text: str, at: float) -> None:
        """Record an edit of a reply's message, unless a later one is recorded already."""
        async with self._database.transaction() as transaction:
            for reply in await _select(transaction, _NOT_EDITED_SINCE, reply_id, at):
                if same_words(text, reply.text):
                    await self.save(transaction, rules.replace_edited(reply, text, at), reply)
                else:
                    await self._take_back(transaction, reply, rules.replace_edited(reply, text, at))

    async def fail_edit(self, reply_id: int, reason: str, at: float) -> None:
        """Record an edit that could not be turned into text, and take the earlier words back."""
        async with self._database.transaction() as transaction:
            for reply in await _select(transaction, _NOT_EDITED_SINCE, reply_id, at):
                after, note = rules.erase_unreadable_edit(reply, reason, at, self._now())
                await self._take_back(transaction, reply, after)
                if note:
                    await self._outbox.put(transaction, reply.chat_id, [note])

    async def _take_back(self, transaction: Transaction, before: Reply, after: Reply) -> None:
        """Save a reply whose words are taken back, and record each prompt that may hold them."""
        later = await _select(transaction, "WHERE chat_id = ? AND id > ? ORDER BY id", before.chat_id, before.id)
        holders = [before, *(reply for reply in later if rules.begins_with_quote(reply, before.text))]
        first_ids = {reply.attempt.sent_with or reply.id for reply in holders if reply.attempt.at}
        firsts = [first for each in first_ids if (first := await _find(transaction, each))]
        await self._take_backs.take_back_batches(transaction, before.chat_id, firsts)
        await self.save(transaction, after, before)
        has_lost_continue = before.state == "failed" and before.note.can_continue and not after.note.can_continue
        if has_lost_continue and (heir := rules.pass_on_continue(before, later)):
            await self.save(transaction, heir, await _find(transaction, heir.id))
        first = await _find(transaction, before.attempt.sent_with or before.id)
        if first and first.attempt.joined_text and not (first.is_open or expects_receipt(first, self._now())):
            await self.save(transaction, first.with_attempt(joined_text=""), first)

    async def unquote_notes(self, transaction: Transaction) -> None:
        """Take changed replies' words out of the notes and transcripts in which earlier releases kept them."""
        changed = (
            "WHERE json_extract(record, '$.content.is_withdrawn') "
            "OR json_extract(record, '$.content.late_edit') NOT NULL"
        )
        for reply in await _select(transaction, changed):
            note = note_for(reply)
            if note and await self._outbox.has_item(transaction, reply.chat_id, note.key):
                await self._outbox.put(transaction, reply.chat_id, [note])
            after = reply.with_content(voice=None) if reply.content.is_withdrawn else reply
            await self._take_back(transaction, reply, after)

    async def receipts(self, chat_id: str) -> set[str]:
        """Return the ids of the chat's prompts that already prove a reply's delivery."""
        rows = await self._database.read("SELECT receipt FROM replies WHERE chat_id = ? AND receipt NOT NULL", chat_id)
        return {receipt for (receipt,) in rows}

    async def find_author(self, chat_id: str, prompt_id: str) -> int:
        """Return who wrote the reply that became this prompt, or 0 if none did."""
        replies = await _select(self._database, "WHERE chat_id = ? AND receipt = ? ORDER BY id", chat_id, prompt_id)
        return replies[0].author_id if replies else 0

    async def add(self, transaction: Transaction, reply: Reply) -> None:
        """Save a new reply, unless its message is stored already."""
        if not await transaction.read("SELECT 1 FROM replies WHERE id = ?", reply.id):
            await self.save(transaction, reply)

    async def change(self, reply_id: int, change: Callable[[Reply], Reply]) -> Reply | None:
        """Apply a transition to a reply's latest state. Return the result, or None if nothing changed."""
        async with self._database.transaction() as transaction:
            before = self.get(reply_id) or await _find(transaction, reply_id)
            if before is None or (after := change(before)) == before:
                return None
            await self.save(transaction, after, before)
        return after

    async def change_several(self, chat_id: str, change: Callable[[list[Reply]], Iterable[Reply]]) -> list[Reply]:
        """Apply a transition to a chat's live replies, all or none. Return those that it changed."""
        async with self._database.transaction() as transaction:
            changed = [reply for reply in change(self.alive(chat_id)) if reply != self.get(reply.id)]
            for reply in changed:
                await self.save(transaction, reply)
        return changed

    async def change_batch(self, member: Reply, change: Callable[[Reply], Reply]) -> list[Reply]:
        """Apply a transition to a reply and those that were sent with it. Return those that it changed."""
        return await self.change_several(
            member.chat_id, lambda replies: [change(each) for each in replies if each.batch == member.batch]
        )

    async def fail_all(self, chat_id: str, reason: str) -> None:
        """Fail every open reply of a chat, for that reason."""
        async with self._database.transaction() as transaction:
            for reply in fail_together(self.open(chat_id), reason, self._now()):
                await self.save(transaction, reply)

    async def save(self, transaction: Transaction, reply: Reply, before: Reply | None = None) -> None:
        """Write a reply, and queue any change to its note or transcript. `before` defaults to the one in memory."""
        before, is_alive = before or self.get(reply.id), self._is_alive(reply)
        await transaction.write(
            "INSERT INTO replies VALUES (?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE "
            "SET receipt = excluded.receipt, is_alive = excluded.is_alive, record = excluded.record",
            reply.id,
            reply.chat_id,
            reply.attempt.receipt,
            is_alive,
            msgspec.json.encode(reply).decode(),
        )
        for describe in (transcript_for, note_for):
            old, new = describe(before) if before else None, describe(reply)
            if old != new:
                items = [new] if new else []
                if old and (new is None or new.key != old.key):
                    items.insert(0, Item(old.key, ()))  # an item with no posts deletes its messages
                await self._outbox.put(transaction, reply.chat_id, items)
        if reply.state == "continued" and rules.is_taken_back(reply):
            await self._take_backs.take_back_continued(transaction, reply.id)

        def remember() -> None:
            self._alive[reply.id] = reply
            if not is_alive:
                del self._alive[reply.id]
            self._changed(reply.chat_id)

        transaction.on_commit.append(remember)


async def _select(source: StoreDatabase | Transaction, condition: str, *values: object) -> list[Reply]:
    rows = await source.read(f"SELECT record FROM replies {condition}", *values)
    return [msgspec.json.decode(record, type=Reply) for (record,) in rows]


async def _find(source: StoreDatabase | Transaction, reply_id: int) -> Reply | None:
    return next(iter(await _select(source, "WHERE id = ?", reply_id)), None)
