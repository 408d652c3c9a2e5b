"""The store's tables as one object, the changes that span several of them, and the pruning of old replies and posts."""

import secrets
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path

import msgspec

from bridge.base.head import ChatHead
from bridge.daemon.mirror.binding import Binding, Plan, apply_thread_event, follow_chat_head, without_thread
from bridge.daemon.mirror.posts import Item
from bridge.daemon.replies import states
from bridge.daemon.replies.notes import is_taken_back
from bridge.daemon.store.database import (
    FIRST_START,
    HAS_UNQUOTED_NOTES,
    STORE_ID,
    Bindings,
    Facts,
    StoreDatabase,
    Transaction,
    damaged_store_error,
)
from bridge.daemon.store.inbox import Inbox
from bridge.daemon.store.outbox import Outbox
from bridge.daemon.store.take_backs import TakeBacks

# Pruning makes the store grow with the number of chats, and not with all that they say.
KEEP_SECONDS = 30 * 24 * 3600
KEPT_TURNS = 2  # as far back as a chat's bubbles are watched for changes
_DISCORD_EPOCH = 1_420_070_400

ARCHIVED = "This chat was archived in Cursor while this waited. Write it again if you still want it."


class Store:
    """All that the daemon keeps across restarts: facts, bindings, posts and replies."""

    def __init__(self, database: StoreDatabase, now: Callable[[], float]) -> None:
        self._database, self._now = database, now
        self.listeners: list[Callable[[str], None]] = []  # called with the id of a chat whose records changed
        self.facts = Facts(database)
        self.bindings = Bindings(database, self.facts, self._changed)
        self.outbox = Outbox(database, self.facts, self.bindings, self._changed)
        self.take_backs = TakeBacks(database, self.facts, self.bindings, self.outbox)
        self.inbox = Inbox(database, self.outbox, self.take_backs, self._changed, now)

    def _changed(self, chat_id: str) -> None:
        for listener in self.listeners:
            listener(chat_id)

    async def apply(self, planned_for: Binding, plan: Plan) -> None:
        """Queue a plan's posts, together with the record that they were planned."""
        chat_id = planned_for.chat_id
        async with self._database.transaction() as transaction:
            binding = self.bindings[chat_id]
            if binding.generation != planned_for.generation:
                return
            await self.outbox.mark_gone(transaction, chat_id, plan.gone)
            for key in plan.retired:
                await self.outbox.retire(transaction, chat_id, key)
            if plan.items:
                await self.outbox.put(transaction, chat_id, plan.items)
            binding = replace(binding, mirror=plan.mirror)
            await self.bindings.save(
                transaction, apply_thread_event(binding, "new_turn") if plan.has_desk_prompt else binding
            )

    async def follow(self, head: ChatHead, is_trusted: bool) -> None:
        """Copy a chat's name and archive flag to its binding. If it was just archived, fail its queued replies."""
        async with self._database.transaction() as transaction:
            before = self.bindings[head.id]
            if is_trusted and head.is_archived and not before.is_chat_archived:
                queued = (reply for reply in self.inbox.open(head.id) if reply.state == "queued")
                for reply in states.fail_together(queued, ARCHIVED, self._now()):
                    await self.inbox.save(transaction, reply)
            await self.bindings.save(transaction, follow_chat_head(before, head, is_trusted))

    async def end(self, chat_id: str, final_note: Item) -> None:
        """Record that a chat was deleted: queue a final note for its thread, which is then archived."""
        async with self._database.transaction() as transaction:
            binding = self.bindings[chat_id]
            for key in (binding.mirror.progress.key, binding.mirror.notice.key):
                await self.outbox.retire(transaction, chat_id, key)
            await self.outbox.put(transaction, chat_id, [final_note])
            binding = replace(binding, is_chat_deleted=True, is_chat_archived=True)
            await self.bindings.save(transaction, apply_thread_event(binding, "chat_archived"))

    async def take_in(self, chat_id: str, message_id: int, reply: states.Reply | None) -> None:
        """Store a reply, if the message was one, and move the thread's reading position past it."""
        async with self._database.transaction() as transaction:
            if reply:
                await self.inbox.add(transaction, reply)
            binding = self.bindings[chat_id]
            await self.bindings.save(transaction, replace(binding, read_up_to=max(binding.read_up_to, message_id)))

    async def take_in_offer(self, key: str, reply: states.Reply) -> bool:
        """Store the reply that an item's button offers, and take the button away. Return False if it has gone."""
        async with self._database.transaction() as transaction:
            post = await self.outbox.find_post(reply.chat_id, key, transaction)
            if post is None or not post.buttons:
                return False
            await self.inbox.add(transaction, reply)
            await self.outbox.retire(transaction, reply.chat_id, key)
        return True

    async def post_with_fact(self, chat_id: str, items: list[Item], name: str, value: str) -> None:
        """Store a fact together with the items that report it. A chat whose thread was deleted gets no items."""
        async with self._database.transaction() as transaction:
            await self.facts.save(transaction, name, value)
            if self.bindings.get_bound(chat_id):
                await self.outbox.put(transaction, chat_id, items)

    def is_launch_taken_back(self) -> bool:
        """Return whether a chat is being started with words that have been taken back. Which chat is not known yet."""
        continuing = (reply for reply in self.inbox.open() if reply.state == "continuing")
        return any(self.take_backs.launching.values()) or any(map(is_taken_back, continuing))

    async def unbind(self, chat_id: str) -> None:
        """Record that a chat's thread was deleted: fail its open replies, and forget its posts."""
        async with self._database.transaction() as transaction:
            for reply in self.inbox.open(chat_id):
                await self.inbox.save(transaction, states.fail(reply, "Its thread was deleted.", self._now()))
            has_prompted = await self.outbox.has_unsent_prompt(transaction, chat_id)
            await self.outbox.forget(transaction, chat_id)
            await self.bindings.save(transaction, without_thread(self.bindings[chat_id], has_prompted))

    async def prune_replies(self) -> None:
        """Forget the settled replies that are older than a month.

        The receipt of one that was taken back stays, or a new thread would show it as a prompt.
        """
        old = "id < ? AND json_extract(record, '$.state') NOT IN ('queued', 'sending', 'unconfirmed', 'continuing')"
        first_of_batch = "coalesce(nullif(json_extract(record, '$.attempt.sent_with'), 0), id)"
        taken_back = (
            "json_extract(record, '$.content.is_withdrawn') "
            "OR json_extract(record, '$.content.late_edit') NOT NULL "
            "OR json_extract(record, '$.content.text') = ''"
        )
        kept = f"receipt NOT NULL AND id IN (SELECT {first_of_batch} FROM replies WHERE {taken_back})"
        emptied = "json_set(record, '$.content.text', '', '$.attempt.joined_text', '', '$.content.late_edit', NULL)"
        first_id = _find_first_id_kept(self._now())
        async with self._database.transaction() as transaction:
            await transaction.write(f"UPDATE replies SET record = {emptied} WHERE {old} AND {kept}", first_id)
            await transaction.write(f"DELETE FROM replies WHERE {old} AND NOT ({kept})", first_id)

    async def prune_posts(self, chat_id: str) -> None:
        """Forget a chat's old posts. Never call it while a plan is being made, which would put the floor back."""
        async with self._database.transaction() as transaction:
            binding = await _prune_posts(transaction, self.bindings[chat_id], self._now())
            await self.bindings.save(transaction, binding)


@asynccontextmanager
async def open_store(path: Path, now: Callable[[], float] = time.time, owner_id: int = 0) -> AsyncIterator[Store]:
    """Open and load the store, migrating it if need be. `owner_id` is the author for old replies that have none."""
    database = await StoreDatabase.open(path, owner_id)
    try:
        store = Store(database, now)
        try:
            for table in (store.facts, store.bindings, store.inbox):
                await table.load()
        except msgspec.DecodeError as error:
            raise damaged_store_error(path, error) from None
        if not store.facts.get(FIRST_START):
            await store.facts.set(STORE_ID, secrets.token_hex(8))
            await store.facts.set(FIRST_START, repr(now()))
        if not store.facts.get(HAS_UNQUOTED_NOTES):
            async with database.transaction() as transaction:
                await store.inbox.unquote_notes(transaction)
                await store.facts.save(transaction, HAS_UNQUOTED_NOTES, "yes")
        yield store
    finally:
        await database.close()


def _find_first_id_kept(now: float) -> int:
    """Return the lowest message id that is too recent to prune. Discord's ids begin with the time."""
    return int((now - KEEP_SECONDS - _DISCORD_EPOCH) * 1000) << 22


async def _prune_posts(transaction: Transaction, binding: Binding, now: float) -> Binding:
    """Forget a chat's old posts. Return its binding with the floor raised, so that none is ever posted again."""
    chat_id = binding.chat_id
    prompts = await transaction.read(
        "SELECT position FROM items WHERE chat_id = ? AND key GLOB 'prompt:*' AND NOT is_gone "
        "ORDER BY position DESC LIMIT ?",
        chat_id,
        KEPT_TURNS + 1,
    )
    if len(prompts) <= KEPT_TURNS:
        return binding
    floor = prompts[KEPT_TURNS - 1][0]
    # Everything from the first post that is still needed, and from the start of any message that it shares.
    ((first, message_id),) = await transaction.read(
        "SELECT min(id), message_id FROM posts LEFT JOIN items ON items.chat_id = posts.chat_id AND key = item "
        "WHERE posts.chat_id = ? AND (message_id >= ? OR posts.digest != shown OR attempt NOT NULL "
        "OR (position >= ? AND NOT is_gone))",
        chat_id,
        _find_first_id_kept(now),
        floor,
    )
    if first is None:
        return binding
    sql = "SELECT min(id) FROM posts WHERE chat_id = ? AND (id = ? OR message_id = ?)"
    ((first,),) = await transaction.read(sql, chat_id, first, message_id)
    ((floor,),) = await transaction.read(
        "SELECT min(?, coalesce(min(position), ?)) FROM items WHERE chat_id = ? AND NOT is_gone "
        "AND key IN (SELECT item FROM posts WHERE chat_id = ? AND id >= ?)",
        floor,
        floor,
        chat_id,
        chat_id,
        first,
    )
    # A post with buttons stays, since they must be taken away one day.
    await transaction.write(
        "DELETE FROM posts WHERE chat_id = ? AND id < ? AND NOT coalesce(json_array_length(record, '$.buttons'), 0)",
        chat_id,
        first,
    )
    await transaction.write(
        "DELETE FROM items WHERE chat_id = ? AND (position IS NULL OR position < ? OR is_gone) "
        "AND key NOT IN (SELECT item FROM posts WHERE chat_id = ?)",
        chat_id,
        floor,
        chat_id,
    )
    position = replace(binding.mirror.position, floor=max(binding.mirror.position.floor, floor))
    return replace(binding, mirror=replace(binding.mirror, position=position))
