"""Posts, written before they are sent.

A row's `digest` is what its message should be and `shown` what it is, the empty string meaning no message.
`attempt` is set from just before a send until its outcome is known. Rows packed into one message share its id.
A row that runs on in a message gets that id before the edit, which unlike a send can safely be made twice.
A post's text is kept only while it is needed, which for one that shares its message is until it is pruned.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import msgspec

from bridge.store.bindings import Bindings
from bridge.store.database import Database, Transaction
from bridge.sync.packs import is_overfull
from bridge.sync.posts import Item, Known, Post, retired
from bridge.sync.wording import digest, likeness

MOST_PACKED = 200
_APPENDING = "+"  # as `shown`: its message may not show it yet

_DUE = "(digest != shown OR attempt IS NOT NULL)"
_ATTEMPTED = f"chat_id = ? AND {_DUE} AND attempt NOT NULL"
# Looked for only from a little before a given row, so that a long thread costs no more than a short one.
_IN_MESSAGE = (
    "message_id = ? AND id >= coalesce("
    f"(SELECT id FROM posts WHERE chat_id = ? AND id <= ? ORDER BY id DESC LIMIT 1 OFFSET {2 * MOST_PACKED}), 0)"
)
_SELECT_TO_INSERT = "SELECT chat_id, item, part, record, digest FROM posts"
_INSERT = "INSERT INTO posts (chat_id, item, part, record, digest) VALUES (?, ?, ?, ?, ?)"


@dataclass(frozen=True, slots=True)
class Row:
    id: int
    chat_id: str
    item: str
    post: Post | None  # None: its message should go
    digest: str
    attempt: str | None  # the likeness of a send whose outcome is unknown
    message_id: int | None
    is_appending: bool = False


def _encoded(post: Post) -> tuple[str, str]:
    # Whether it pings matters only to the first send, and is no reason for an edit.
    return msgspec.json.encode(post).decode(), digest(replace(post, pings=False))


class Outbox:
    def __init__(self, database: Database, bindings: Bindings, changed: Callable[[str], None]) -> None:
        self._database, self._bindings, self._changed = database, bindings, changed
        self.moves: Counter[str] = Counter()  # how often each chat's queue has moved, to tell when one has stalled

    async def known(self, chat_id: str, start: int) -> tuple[dict[str, Known], str | None]:
        """The items from a position on, and the key of the newest but for notes and endings, which it can grow past."""
        async with self._database.transaction() as transaction:
            rows = await transaction.read(
                "SELECT key, digest, post_count, bubble_id, position, is_gone FROM items INDEXED BY items_by_position "
                "WHERE chat_id = ? AND position >= ?", chat_id, start,
            )  # fmt: skip
            newest = await transaction.read(
                "SELECT item FROM posts WHERE chat_id = ? AND digest != '' AND substr(item, 1, instr(item, ':')) "
                "NOT IN ('reply:', 'progress:', 'finished:', 'asks:') ORDER BY id DESC LIMIT 1", chat_id,
            )  # fmt: skip
        return {key: Known(*fields) for key, *fields in rows}, newest[0][0] if newest else None

    async def add(self, chat_id: str, item: Item) -> None:
        async with self._database.transaction() as transaction:
            await self.put(transaction, chat_id, [item])

    async def put(self, transaction: Transaction, chat_id: str, items: list[Item]) -> None:
        for item in items:
            if item.is_last and item.posts and await self._has_outgrown(transaction, chat_id, item):
                await self._vacate(transaction, chat_id, item.key)
        await transaction.write_many(
            "REPLACE INTO items VALUES (?, ?, ?, ?, ?, ?, 0)",
            [(chat_id, item.key, item.digest, len(item.posts), item.bubble_id, item.position) for item in items],
        )
        await transaction.write_many(
            f"{_INSERT} ON CONFLICT (chat_id, item, part) "
            "DO UPDATE SET record = excluded.record, digest = excluded.digest "
            "WHERE digest != excluded.digest",
            [(chat_id, item.key, part, *_encoded(post)) for item in items for part, post in enumerate(item.posts)],
        )
        await transaction.write_many(
            "UPDATE posts SET record = NULL, digest = '' WHERE chat_id = ? AND item = ? AND part >= ?",
            [(chat_id, item.key, len(item.posts)) for item in items],
        )
        transaction.on_commit.append(lambda: self._changed(chat_id))

    async def _has_outgrown(self, transaction: Transaction, chat_id: str, item: Item) -> bool:
        sql = "SELECT id, message_id FROM posts WHERE chat_id = ? AND item = ? AND part = 0 AND message_id NOT NULL"
        for row_id, message_id in await transaction.read(sql, chat_id, item.key):
            sql = f"SELECT record FROM posts WHERE chat_id = ? AND {_IN_MESSAGE} AND id < ? AND record NOT NULL"
            above = await transaction.read(sql, chat_id, message_id, chat_id, row_id, row_id)
            return is_overfull([*(msgspec.json.decode(record, type=Post) for (record,) in above), item.posts[0]])
        return False

    async def _vacate(self, transaction: Transaction, chat_id: str, key: str) -> None:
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
                await self._vacate(transaction, chat_id, key)
                await transaction.write_many(_INSERT, wanted)

    async def append(self, rows: Sequence[Row], message_id: int) -> None:
        """These rows run on in a message that is there already. One that has changed since stops them all."""
        async with self._database.transaction() as transaction:
            for row in rows:
                if not await transaction.read("SELECT 1 FROM posts WHERE id = ? AND digest = ?", row.id, row.digest):
                    break
                sql = "UPDATE posts SET message_id = ?, shown = ? WHERE id = ?"
                await transaction.write(sql, message_id, _APPENDING, row.id)

    async def not_appended(self, chat_id: str) -> None:
        async with self._database.transaction() as transaction:
            sql = f"UPDATE posts SET message_id = NULL, shown = '' WHERE chat_id = ? AND {_DUE} AND shown = ?"
            await transaction.write(sql, chat_id, _APPENDING)

    async def mark_gone(self, transaction: Transaction, chat_id: str, keys: list[str]) -> None:
        rows = [(chat_id, key) for key in keys]
        await transaction.write_many("UPDATE items SET is_gone = 1 WHERE chat_id = ? AND key = ?", rows)

    async def retire(self, transaction: Transaction, chat_id: str, key: str) -> None:
        """Take an item's buttons away, and its ping if that has not gone out."""
        sql = "SELECT id, record FROM posts WHERE chat_id = ? AND item = ? AND record IS NOT NULL"
        for row_id, record in await transaction.read(sql, chat_id, key):
            post = retired(msgspec.json.decode(record, type=Post))
            await transaction.write("UPDATE posts SET record = ?, digest = ? WHERE id = ?", *_encoded(post), row_id)
            transaction.on_commit.append(lambda: self._changed(chat_id))

    async def has_unsent_prompt(self, transaction: Transaction, chat_id: str) -> bool:
        sql = "SELECT 1 FROM posts WHERE chat_id = ? AND item GLOB 'prompt:*' AND message_id IS NULL AND digest != ''"
        return bool(await transaction.read(sql, chat_id))

    async def forget(self, transaction: Transaction, chat_id: str) -> None:
        await transaction.write("DELETE FROM posts WHERE chat_id = ?", chat_id)
        await transaction.write("DELETE FROM items WHERE chat_id = ?", chat_id)

    async def due(self, chat_id: str) -> list[Row]:
        """The next rows to act on: one in doubt first, then new posts in order, then edits."""
        order = "attempt IS NULL, message_id NOT NULL AND shown != ?, id"
        return await self._rows(chat_id, "posts_due", f"{_DUE} ORDER BY {order} LIMIT 4", _APPENDING)

    async def unsent(self, chat_id: str) -> list[Row]:
        """The posts that have no message yet, in order: enough of them to fill one."""
        wanted = f"{_DUE} AND message_id IS NULL AND record NOT NULL ORDER BY id LIMIT {MOST_PACKED}"
        return await self._rows(chat_id, "posts_due", wanted)

    async def in_message(self, message_id: int, near: Row) -> list[Row]:
        """The rows that a message shows. One whose text has been shed has no post."""
        condition = f"{_IN_MESSAGE} AND digest != '' ORDER BY id"
        return await self._rows(near.chat_id, "posts_in_order", condition, message_id, near.chat_id, near.id)

    async def _rows(self, chat_id: str, index: str, condition: str, *values: object) -> list[Row]:
        rows = await self._database.read(
            f"SELECT id, item, record, digest, attempt, message_id, shown = ? FROM posts INDEXED BY {index} "
            f"WHERE chat_id = ? AND {condition}", _APPENDING, chat_id, *values,
        )  # fmt: skip
        return [
            Row(row_id, chat_id, item, msgspec.json.decode(record, type=Post) if record else None, *rest)
            for row_id, item, record, *rest in rows
        ]

    async def items_shown_before(self, chat_id: str, message_id: int) -> list[str]:
        """The keys of the last things that the thread showed of its chat when a message was written, newest first."""
        rows = await self._database.read(
            "SELECT item FROM posts WHERE chat_id = ? AND message_id < ? AND item NOT GLOB 'reply:*' "
            "AND item NOT GLOB 'ping:*' ORDER BY id DESC LIMIT 200", chat_id, message_id,
        )  # fmt: skip
        return [item for (item,) in rows]

    async def list_uploads(self) -> set[str]:
        """The copies of files that posts still need."""
        rows = await self._database.read(f"SELECT json_extract(record, '$.upload[0]') FROM posts WHERE {_DUE}")
        return {copy for (copy,) in rows}

    async def backlog(self) -> dict[str, int]:
        return dict(await self._database.read(f"SELECT chat_id, count(*) FROM posts WHERE {_DUE} GROUP BY chat_id"))

    async def attempting(self, rows: Sequence[Row], text: str) -> None:
        """These rows are about to be sent as one message. A thread has one attempt at a time."""
        mark = likeness(text)
        async with self._database.transaction() as transaction:
            values = [(mark, row.digest, row.id) for row in rows]
            await transaction.write_many("UPDATE posts SET attempt = ?, shown = ? WHERE id = ?", values)

    async def not_sent(self, chat_id: str) -> None:
        async with self._database.transaction() as transaction:
            await transaction.write(f"UPDATE posts SET attempt = NULL, shown = '' WHERE {_ATTEMPTED}", chat_id)

    async def sent(self, row: Row, message_id: int) -> None:
        """The attempt that this row is part of has become a message."""
        async with self._database.transaction() as transaction:
            attempted = await transaction.read(f"SELECT id FROM posts WHERE {_ATTEMPTED}", row.chat_id)
            values = [(message_id, row_id) for (row_id,) in attempted]
            await transaction.write_many("UPDATE posts SET attempt = NULL, message_id = ? WHERE id = ?", values)
            binding = self._bindings[row.chat_id]
            await self._bindings.save(transaction, replace(binding, posted_up_to=max(binding.posted_up_to, message_id)))
            await self._shed_text(transaction, message_id, row, is_newest=True)
            if binding.posted_up_to < message_id:
                await self._shed_text(transaction, binding.posted_up_to, row, is_newest=False)
        self.moves[row.chat_id] += 1

    async def done(self, row: Row, others: Sequence[Row] = ()) -> None:
        """The message is as this row and the others in it wanted it, or never will be."""
        async with self._database.transaction() as transaction:
            values = [(each.digest, each.id) for each in (row, *others)]
            await transaction.write_many("UPDATE posts SET attempt = NULL, shown = ? WHERE id = ?", values)
            is_newest = row.message_id == self._bindings[row.chat_id].posted_up_to
            await self._shed_text(transaction, row.message_id, row, is_newest)
        self.moves[row.chat_id] += 1

    async def settle_for(self, row: Row, form: Post) -> None:
        """Discord took only this form of a post, so an edit for a neighbour's sake must not try the post again."""
        async with self._database.transaction() as transaction:
            sql = "UPDATE posts SET record = ? WHERE id = ? AND digest = ? AND record NOT NULL"
            await transaction.write(sql, _encoded(form)[0], row.id, row.digest)

    async def deleted(self, row: Row) -> None:
        async with self._database.transaction() as transaction:
            # If the part is wanted again it needs a new row, or its nonce would name the deleted message.
            sql = f"{_SELECT_TO_INSERT} WHERE id = ? AND digest != ''"
            wanted = await transaction.read(sql, row.id)
            await transaction.write("DELETE FROM posts WHERE id = ?", row.id)
            await transaction.write_many(_INSERT, wanted)
        self.moves[row.chat_id] += 1

    async def _shed_text(self, transaction: Transaction, message_id: int | None, near: Row, is_newest: bool) -> None:
        """Forget the text of a post that has its message to itself, unless an edit may yet be made from it."""
        sql = f"SELECT id, record FROM posts WHERE chat_id = ? AND {_IN_MESSAGE}"
        match await transaction.read(sql, near.chat_id, message_id, near.chat_id, near.id):
            case [(row_id, str(record))]:
                post = msgspec.json.decode(record, type=Post)
                if not (post.buttons or post.is_progress or (post.is_prose and is_newest)):
                    await transaction.write("UPDATE posts SET record = NULL WHERE id = ? AND digest = shown", row_id)
