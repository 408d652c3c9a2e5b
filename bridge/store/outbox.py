"""Posts, written before they are sent.

A row's `digest` is what its message should be and `shown` what it is, the empty string meaning no message.
`attempt` is set from just before a send until its outcome is known. Rows packed into one message share its id.
A post's text is kept only while it is needed, which for a packed one is as long as a neighbour can be edited.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import msgspec

from bridge.store.bindings import Bindings
from bridge.store.database import Database, Transaction
from bridge.sync.posts import Item, Known, Post, retired
from bridge.sync.wording import digest, likeness

MOST_PACKED = 200

_DUE = "(digest != shown OR attempt IS NOT NULL)"
_ATTEMPTED = f"chat_id = ? AND {_DUE} AND attempt NOT NULL"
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


def _encoded(post: Post) -> tuple[str, str]:
    # Whether it pings matters only to the first send, and is no reason for an edit.
    return msgspec.json.encode(post).decode(), digest(replace(post, pings=False))


class Outbox:
    def __init__(self, database: Database, bindings: Bindings, changed: Callable[[str], None]) -> None:
        self._database, self._bindings, self._changed = database, bindings, changed
        self.moves: Counter[str] = Counter()  # how often each chat's queue has moved, to tell when one has stalled

    async def known(self, chat_id: str, start: int) -> tuple[dict[str, Known], str | None]:
        """The items from a position on, and the key of the newest item."""
        async with self._database.transaction() as transaction:
            rows = await transaction.read(
                "SELECT key, digest, post_count, bubble_id, position, is_gone FROM items INDEXED BY items_by_position "
                "WHERE chat_id = ? AND position >= ?", chat_id, start,
            )  # fmt: skip
            newest = await transaction.read(
                "SELECT item FROM posts WHERE chat_id = ? AND item NOT GLOB 'reply:*' ORDER BY id DESC LIMIT 1", chat_id
            )
        return {key: Known(*fields) for key, *fields in rows}, newest[0][0] if newest else None

    async def add(self, chat_id: str, item: Item) -> None:
        async with self._database.transaction() as transaction:
            await self.put(transaction, chat_id, [item])

    async def put(self, transaction: Transaction, chat_id: str, items: list[Item]) -> None:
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
        return await self._rows(
            chat_id, "posts_due", f"{_DUE} ORDER BY attempt IS NULL, message_id NOT NULL, id LIMIT 4"
        )

    async def unsent(self, chat_id: str) -> list[Row]:
        """The posts that have no message yet, in order: enough of them to fill one."""
        wanted = f"{_DUE} AND message_id IS NULL AND record NOT NULL ORDER BY id LIMIT {MOST_PACKED}"
        return await self._rows(chat_id, "posts_due", wanted)

    async def sharing(self, row: Row) -> list[Row]:
        """The other rows that are shown in this row's message."""
        near = "message_id = ? AND id != ? AND record NOT NULL ORDER BY id"
        return await self._rows(row.chat_id, "posts_in_order", near, row.message_id, row.id)

    async def _rows(self, chat_id: str, index: str, condition: str, *values: object) -> list[Row]:
        rows = await self._database.read(
            f"SELECT id, item, record, digest, attempt, message_id FROM posts INDEXED BY {index} "
            f"WHERE chat_id = ? AND {condition}", chat_id, *values,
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
            if len(attempted) == 1:
                await self._shed_text(transaction, row)
            binding = self._bindings[row.chat_id]
            await self._bindings.save(transaction, replace(binding, posted_up_to=max(binding.posted_up_to, message_id)))
        self.moves[row.chat_id] += 1

    async def done(self, row: Row, is_packed: bool = False) -> None:
        """The message is as this row wanted it, or never will be."""
        async with self._database.transaction() as transaction:
            await transaction.write("UPDATE posts SET attempt = NULL, shown = ? WHERE id = ?", row.digest, row.id)
            if not is_packed:
                await self._shed_text(transaction, row)
        self.moves[row.chat_id] += 1

    async def deleted(self, row: Row) -> None:
        async with self._database.transaction() as transaction:
            # If the part is wanted again it needs a new row, or its nonce would name the deleted message.
            sql = "SELECT chat_id, item, part, record, digest FROM posts WHERE id = ? AND digest != ''"
            wanted = await transaction.read(sql, row.id)
            await transaction.write("DELETE FROM posts WHERE id = ?", row.id)
            await transaction.write_many(_INSERT, wanted)
        self.moves[row.chat_id] += 1

    async def _shed_text(self, transaction: Transaction, row: Row) -> None:
        if row.post and not row.post.buttons:
            await transaction.write("UPDATE posts SET record = NULL WHERE id = ? AND digest = shown", row.id)
