"""Posts, written before they are sent.

A row's `digest` is what its message should be and `shown` what it is, the empty string meaning no message.
`attempt` is set from just before a send until its outcome is known. Rows packed into one message share its id.
A row that is appended to a message gets that id before the edit, which unlike a send can safely be made twice.
A post's text is kept only while it is needed, which for one that shares its message is until it is pruned.
"""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

import msgspec

from bridge.daemon.mirror.binding import Binding
from bridge.daemon.mirror.markdown import MESSAGE_LIMIT, clip
from bridge.daemon.mirror.posts import Item, Post, StoredItem, hash_post, is_overfull, retired
from bridge.daemon.replies.notes import HIDDEN_PROMPT, HIDDEN_REPLY, replace_titles
from bridge.daemon.store.database import (
    PROMPT_TAKEN_BACK,
    REPLIES_TAKEN_BACK,
    Bindings,
    Facts,
    StoreDatabase,
    Transaction,
)
from bridge.daemon.wording import hash_message

MAX_PACKED_POSTS = 200
_APPENDING = "+"  # as `shown`: its message may not show it yet
_STAND_IN = "?"  # as `shown`: its message only keeps its place

_DUE = "(digest != shown OR attempt IS NOT NULL)"
_ATTEMPTED = f"chat_id = ? AND {_DUE} AND attempt NOT NULL"
# Looked for only from a little before a given row, so that a long thread costs no more than a short one.
_IN_MESSAGE = (
    "message_id = ? AND id >= coalesce("
    f"(SELECT id FROM posts WHERE chat_id = ? AND id <= ? ORDER BY id DESC LIMIT 1 OFFSET {2 * MAX_PACKED_POSTS}), 0)"
)
_SELECT_TO_INSERT = "SELECT chat_id, item, part, record, digest FROM posts"
_INSERT = "INSERT INTO posts (chat_id, item, part, record, digest) VALUES (?, ?, ?, ?, ?)"
_REPLACE_POST = "UPDATE posts SET record = ?, digest = ? WHERE id = ?"


@dataclass(frozen=True, slots=True)
class PostRow:
    """A stored post, and how far its message has got."""

    id: int
    chat_id: str
    item: str
    post: Post | None  # None: its message should go
    digest: str
    attempt: str | None  # the hash of the text of a send whose outcome is unknown
    message_id: int | None
    is_appending: bool = False
    has_stand_in: bool = False


def _to_columns(post: Post) -> tuple[str, str]:
    """Return the values of a post's `record` and `digest` columns."""
    return msgspec.json.encode(post).decode(), hash_post(post)


def _retitled(post: Post, binding: Binding) -> Post:
    """Return the post with no stale title in its text or in the file that holds a long text."""
    old, title = binding.stale_titles, binding.title
    text = clip(replace_titles(post.text, old, title), MESSAGE_LIMIT)
    return replace(post, text=text, file=post.file and replace_titles(post.file, old, title))


class Outbox:
    """The tables of items and their posts: what each thread should show, and what it does show."""

    def __init__(
        self, database: StoreDatabase, facts: Facts, bindings: Bindings, changed: Callable[[str], None]
    ) -> None:
        self._database, self._facts, self._bindings, self._changed = database, facts, bindings, changed
        self.moves: Counter[str] = Counter()  # how often each chat's queue has moved, to tell when one has stalled

    async def read_items(self, chat_id: str, start: int) -> tuple[dict[str, StoredItem], str | None]:
        """Return a chat's stored items from a position on, and the key of the one that can still grow.

        That is the newest item but for notes, progress and endings.
        """
        async with self._database.transaction() as transaction:
            rows = await transaction.read(
                "SELECT key, digest, post_count, bubble_id, position, is_gone FROM items INDEXED BY items_by_position "
                "WHERE chat_id = ? AND position >= ?",
                chat_id,
                start,
            )
            newest = await transaction.read(
                "SELECT item FROM posts WHERE chat_id = ? AND digest != '' AND substr(item, 1, instr(item, ':')) "
                "NOT IN ('reply:', 'progress:', 'finished:', 'asks:', 'usage:') ORDER BY id DESC LIMIT 1",
                chat_id,
            )
        return {key: StoredItem(*fields) for key, *fields in rows}, newest[0][0] if newest else None

    async def add(self, chat_id: str, item: Item) -> None:
        """Queue one item, in a transaction of its own."""
        async with self._database.transaction() as transaction:
            await self.put(transaction, chat_id, [item])

    async def put(self, transaction: Transaction, chat_id: str, items: list[Item]) -> None:
        """Queue items. One whose key is stored already has its posts edited, added or deleted to match."""
        items = [self._without_taken_back(chat_id, item) for item in items]
        for item in items:
            if item.is_last and item.posts and await self._has_outgrown(transaction, chat_id, item):
                await self._remove_from_messages(transaction, chat_id, item.key)
        await transaction.write_many(
            "REPLACE INTO items VALUES (?, ?, ?, ?, ?, ?, 0)",
            [(chat_id, item.key, item.digest, len(item.posts), item.bubble_id, item.position) for item in items],
        )
        await transaction.write_many(
            f"{_INSERT} ON CONFLICT (chat_id, item, part) "
            "DO UPDATE SET record = excluded.record, digest = excluded.digest "
            "WHERE digest != excluded.digest",
            [(chat_id, item.key, part, *_to_columns(post)) for item in items for part, post in enumerate(item.posts)],
        )
        await transaction.write_many(
            "UPDATE posts SET record = NULL, digest = '' WHERE chat_id = ? AND item = ? AND part >= ?",
            [(chat_id, item.key, len(item.posts)) for item in items],
        )
        transaction.on_commit.append(lambda: self._changed(chat_id))

    def _without_taken_back(self, chat_id: str, item: Item) -> Item:
        """Return the item with any prompt or title that the user has taken back replaced."""
        if item.key.startswith("prompt:") and item.posts:
            if item.position == 0 and self._facts.get(PROMPT_TAKEN_BACK + chat_id):
                return replace(item, posts=(HIDDEN_PROMPT,))
            text_hash = item.key.split(":")[1]
            if text_hash in self._facts.get(REPLIES_TAKEN_BACK + chat_id).split():
                return replace(item, posts=(HIDDEN_REPLY,))
        binding = self._bindings.get(chat_id)
        if binding and binding.stale_titles:
            return replace(item, posts=tuple(_retitled(post, binding) for post in item.posts))
        return item

    async def hide_first_prompt(self, transaction: Transaction, chat_id: str) -> None:
        """Queue an edit that replaces the chat's first prompt with a placeholder."""
        await transaction.write(
            "UPDATE posts SET record = ?, digest = ? WHERE chat_id = ? AND digest NOT IN ('', ?) AND item IN "
            "(SELECT key FROM items WHERE chat_id = ? AND position = 0 AND key GLOB 'prompt:*')",
            *_to_columns(HIDDEN_PROMPT),
            chat_id,
            hash_post(HIDDEN_PROMPT),
            chat_id,
        )
        if self._bindings.get(chat_id):
            transaction.on_commit.append(lambda: self._changed(chat_id))

    async def replace_titles(self, transaction: Transaction, binding: Binding) -> None:
        """Take a chat's stale titles out of the posts whose text is still kept."""
        sql = "SELECT id, record FROM posts WHERE chat_id = ? AND record NOT NULL"
        for row_id, record in await transaction.read(sql, binding.chat_id):
            post = msgspec.json.decode(record, type=Post)
            if (new := _retitled(post, binding)) != post:
                await transaction.write(_REPLACE_POST, *_to_columns(new), row_id)

    async def has_item(self, transaction: Transaction, chat_id: str, key: str) -> bool:
        """Return whether any post of that item is stored."""
        return bool(await transaction.read("SELECT 1 FROM posts WHERE chat_id = ? AND item = ?", chat_id, key))

    async def find_post(self, chat_id: str, key: str, transaction: Transaction | None = None) -> Post | None:
        """Return an item's first post, or None if its text is no longer kept. That of a post with buttons is."""
        sql = "SELECT record FROM posts WHERE chat_id = ? AND item = ? AND part = 0 AND record NOT NULL"
        rows = await (transaction or self._database).read(sql, chat_id, key)
        return msgspec.json.decode(rows[0][0], type=Post) if rows else None

    async def _has_outgrown(self, transaction: Transaction, chat_id: str, item: Item) -> bool:
        """Return whether the item's first post no longer fits in its message, below the posts that share it."""
        sql = "SELECT id, message_id FROM posts WHERE chat_id = ? AND item = ? AND part = 0 AND message_id NOT NULL"
        for row_id, message_id in await transaction.read(sql, chat_id, item.key):
            sql = f"SELECT record FROM posts WHERE chat_id = ? AND {_IN_MESSAGE} AND id < ? AND record NOT NULL"
            above = await transaction.read(sql, chat_id, message_id, chat_id, row_id, row_id)
            return is_overfull([*(msgspec.json.decode(record, type=Post) for (record,) in above), item.posts[0]])
        return False

    async def _remove_from_messages(self, transaction: Transaction, chat_id: str, key: str) -> None:
        """Take an item's posts out of their messages. Putting it again then makes new rows, at the thread's end."""
        await transaction.write(
            "UPDATE posts SET part = -id, record = NULL, digest = '' WHERE chat_id = ? AND item = ?", chat_id, key
        )
        await transaction.write(
            f"DELETE FROM posts WHERE chat_id = ? AND item = ? AND message_id IS NULL AND NOT {_DUE}", chat_id, key
        )

    async def requeue(self, chat_id: str, key: str) -> None:
        """Move an item of one post behind all the others that wait, out of any message that it is in."""
        async with self._database.transaction() as transaction:
            sql = f"{_SELECT_TO_INSERT} WHERE chat_id = ? AND item = ? AND record NOT NULL"
            if wanted := await transaction.read(sql, chat_id, key):
                await self._remove_from_messages(transaction, chat_id, key)
                await transaction.write_many(_INSERT, wanted)

    async def append(self, rows: Sequence[PostRow], message_id: int) -> None:
        """Assign rows to an existing message, before it is edited. Stop at the first that has changed since."""
        async with self._database.transaction() as transaction:
            for row in rows:
                if not await transaction.read("SELECT 1 FROM posts WHERE id = ? AND digest = ?", row.id, row.digest):
                    break
                sql = "UPDATE posts SET message_id = ?, shown = ? WHERE id = ?"
                await transaction.write(sql, message_id, _APPENDING, row.id)

    async def undo_append(self, chat_id: str) -> None:
        """Undo `append` for rows whose edit was not made, so that they get a message of their own."""
        async with self._database.transaction() as transaction:
            sql = f"UPDATE posts SET message_id = NULL, shown = '' WHERE chat_id = ? AND {_DUE} AND shown = ?"
            await transaction.write(sql, chat_id, _APPENDING)

    async def mark_gone(self, transaction: Transaction, chat_id: str, keys: list[str]) -> None:
        """Record that these items are no longer in their chat. Their messages stay."""
        rows = [(chat_id, key) for key in keys]
        await transaction.write_many("UPDATE items SET is_gone = 1 WHERE chat_id = ? AND key = ?", rows)

    async def retire(self, transaction: Transaction, chat_id: str, key: str) -> None:
        """Take an item's buttons away, and its ping if that has not gone out."""
        sql = "SELECT id, record FROM posts WHERE chat_id = ? AND item = ? AND record IS NOT NULL"
        for row_id, record in await transaction.read(sql, chat_id, key):
            post = retired(msgspec.json.decode(record, type=Post))
            await transaction.write(_REPLACE_POST, *_to_columns(post), row_id)
            transaction.on_commit.append(lambda: self._changed(chat_id))

    async def has_unsent_prompt(self, transaction: Transaction, chat_id: str) -> bool:
        """Return whether a prompt of the chat is still waiting to be posted."""
        sql = "SELECT 1 FROM posts WHERE chat_id = ? AND item GLOB 'prompt:*' AND message_id IS NULL AND digest != ''"
        return bool(await transaction.read(sql, chat_id))

    async def forget(self, transaction: Transaction, chat_id: str) -> None:
        """Delete all of a chat's items and posts from the store."""
        await transaction.write("DELETE FROM posts WHERE chat_id = ?", chat_id)
        await transaction.write("DELETE FROM items WHERE chat_id = ?", chat_id)

    async def list_due(self, chat_id: str, failing: Collection[int] = ()) -> list[PostRow]:
        """Return the next rows to act on, the most pressing first. `failing` are the ids of edits that have failed.

        New posts go before edits, but for one that completes the prose of the last message, so that no ping is ever
        sent below half an answer.
        """
        rank = """CASE
            WHEN attempt NOT NULL THEN 0
            WHEN shown = ? THEN 1
            WHEN message_id IS NULL THEN 3
            WHEN id IN (SELECT value FROM json_each(?)) THEN 5
            WHEN message_id = ? AND item GLOB 'prose:*' THEN 2
            ELSE 4
        END"""
        binding = self._bindings.get(chat_id)
        values = _APPENDING, msgspec.json.encode(list(failing)).decode(), binding and binding.posted_up_to
        return await self._select_rows(chat_id, "posts_due", f"{_DUE} ORDER BY {rank}, id LIMIT 4", *values)

    async def list_erasures(self, chat_id: str) -> list[PostRow]:
        """Return the due rows that only take the user's words out of a message: a transcript, or a hidden prompt."""
        erases = "((digest = '' AND item GLOB 'reply:*:transcript') OR digest = ?)"
        wanted = f"{_DUE} AND message_id NOT NULL AND attempt IS NULL AND {erases} ORDER BY id LIMIT 4"
        return await self._select_rows(chat_id, "posts_due", wanted, hash_post(HIDDEN_PROMPT))

    async def list_unsent(self, chat_id: str) -> list[PostRow]:
        """Return the posts that have no message yet, in order: enough of them to fill one."""
        wanted = f"{_DUE} AND message_id IS NULL AND record NOT NULL ORDER BY id LIMIT {MAX_PACKED_POSTS}"
        return await self._select_rows(chat_id, "posts_due", wanted)

    async def list_in_message(self, message_id: int, near: PostRow) -> list[PostRow]:
        """Return the rows that a message shows. One whose text has been dropped has no post."""
        condition = f"{_IN_MESSAGE} AND digest != '' ORDER BY id"
        return await self._select_rows(near.chat_id, "posts_in_order", condition, message_id, near.chat_id, near.id)

    async def _select_rows(self, chat_id: str, index: str, condition: str, *values: object) -> list[PostRow]:
        rows = await self._database.read(
            f"SELECT id, item, record, digest, attempt, message_id, shown = ?, shown = ? FROM posts INDEXED BY {index} "
            f"WHERE chat_id = ? AND {condition}",
            _APPENDING,
            _STAND_IN,
            chat_id,
            *values,
        )
        return [
            PostRow(row_id, chat_id, item, msgspec.json.decode(record, type=Post) if record else None, *rest)
            for row_id, item, record, *rest in rows
        ]

    async def list_items_shown_before(self, chat_id: str, message_id: int) -> list[str]:
        """Return the keys of the chat's last items that were posted before a message, newest first."""
        rows = await self._database.read(
            "SELECT item FROM posts WHERE chat_id = ? AND message_id < ? AND item NOT GLOB 'reply:*' "
            "AND item NOT GLOB 'ping:*' ORDER BY id DESC LIMIT 200",
            chat_id,
            message_id,
        )
        return [item for (item,) in rows]

    async def list_items_being_sent(self, chat_id: str) -> list[str]:
        """Return the keys of the items in the send whose outcome is not recorded yet. The thread may show them."""
        rows = await self._database.read(f"SELECT item FROM posts INDEXED BY posts_due WHERE {_ATTEMPTED}", chat_id)
        return [item for (item,) in rows]

    async def list_uploads(self) -> set[str]:
        """Return the copies of files that pending posts still need."""
        rows = await self._database.read(f"SELECT json_extract(record, '$.upload[0]') FROM posts WHERE {_DUE}")
        return {copy for (copy,) in rows}

    async def count_pending(self) -> dict[str, int]:
        """Return how many posts wait to be sent, edited or deleted, for each chat that has any."""
        return dict(await self._database.read(f"SELECT chat_id, count(*) FROM posts WHERE {_DUE} GROUP BY chat_id"))

    async def mark_sending(self, rows: Sequence[PostRow], text: str, is_stand_in: bool = False) -> None:
        """Record that these rows are about to be sent as one message. A thread has one attempt at a time."""
        text_hash = hash_message(text)
        async with self._database.transaction() as transaction:
            values = [(text_hash, _STAND_IN if is_stand_in else row.digest, row.id) for row in rows]
            await transaction.write_many("UPDATE posts SET attempt = ?, shown = ? WHERE id = ?", values)

    async def mark_not_sent(self, chat_id: str) -> None:
        """Record that the chat's attempt made no message, so that its rows are sent again."""
        async with self._database.transaction() as transaction:
            await transaction.write(f"UPDATE posts SET attempt = NULL, shown = '' WHERE {_ATTEMPTED}", chat_id)

    async def mark_sent(self, row: PostRow, message_id: int) -> None:
        """Record that the attempt that this row is part of has become a message."""
        async with self._database.transaction() as transaction:
            attempted = await transaction.read(f"SELECT id FROM posts WHERE {_ATTEMPTED}", row.chat_id)
            values = [(message_id, row_id) for (row_id,) in attempted]
            await transaction.write_many("UPDATE posts SET attempt = NULL, message_id = ? WHERE id = ?", values)
            binding = self._bindings[row.chat_id]
            await self._bindings.save(transaction, replace(binding, posted_up_to=max(binding.posted_up_to, message_id)))
            await self._drop_text(transaction, message_id, row, is_newest=True)
            if binding.posted_up_to < message_id:
                await self._drop_text(transaction, binding.posted_up_to, row, is_newest=False)
        self.moves[row.chat_id] += 1

    async def mark_done(self, row: PostRow, others: Sequence[PostRow] = ()) -> None:
        """Record that a message needs no further edit for these rows: it shows them, or never will."""
        async with self._database.transaction() as transaction:
            values = [(each.digest, each.id) for each in (row, *others)]
            await transaction.write_many("UPDATE posts SET attempt = NULL, shown = ? WHERE id = ?", values)
            is_newest = row.message_id == self._bindings[row.chat_id].posted_up_to
            await self._drop_text(transaction, row.message_id, row, is_newest)
        self.moves[row.chat_id] += 1

    async def note_stand_in(self, row: PostRow) -> None:
        """Record that the row's message shows a stand-in, and has yet to be edited into its post."""
        async with self._database.transaction() as transaction:
            await transaction.write("UPDATE posts SET shown = ? WHERE id = ?", _STAND_IN, row.id)

    async def store_accepted_form(self, row: PostRow, form: Post) -> None:
        """Store the form of a post that Discord accepted, so that an edit for a neighbour does not try the original."""
        async with self._database.transaction() as transaction:
            sql = "UPDATE posts SET record = ? WHERE id = ? AND digest = ? AND record NOT NULL"
            await transaction.write(sql, _to_columns(form)[0], row.id, row.digest)

    async def mark_deleted(self, row: PostRow) -> None:
        """Remove a row whose message was deleted, and queue it afresh if its post is still wanted."""
        async with self._database.transaction() as transaction:
            # If the part is wanted again it needs a new row, or its nonce would name the deleted message.
            sql = f"{_SELECT_TO_INSERT} WHERE id = ? AND digest != ''"
            wanted = await transaction.read(sql, row.id)
            await transaction.write("DELETE FROM posts WHERE id = ?", row.id)
            await transaction.write_many(_INSERT, wanted)
        self.moves[row.chat_id] += 1

    async def _drop_text(
        self, transaction: Transaction, message_id: int | None, near: PostRow, is_newest: bool
    ) -> None:
        """Forget the text of a post that has its message to itself, unless an edit may yet be made from it."""
        sql = f"SELECT id, record FROM posts WHERE chat_id = ? AND {_IN_MESSAGE}"
        match await transaction.read(sql, near.chat_id, message_id, near.chat_id, near.id):
            case [(row_id, str(record))]:
                post = msgspec.json.decode(record, type=Post)
                if not (post.buttons or post.is_progress or (post.is_prose and is_newest)):
                    await transaction.write("UPDATE posts SET record = NULL WHERE id = ? AND digest = shown", row_id)
