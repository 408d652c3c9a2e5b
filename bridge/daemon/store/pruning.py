"""Forgets old replies and posts, so that the store grows with the number of chats and not with all that they say."""

from dataclasses import replace

from bridge.daemon.mirror.binding import Binding
from bridge.daemon.store.database import Transaction

KEEP_SECONDS = 30 * 24 * 3600
KEPT_TURNS = 2  # as far back as a chat's bubbles are watched for changes
_DISCORD_EPOCH = 1_420_070_400


def first_id_kept(now: float) -> int:
    """Return the lowest message id that is too recent to prune. Discord's ids begin with the time."""
    return int((now - KEEP_SECONDS - _DISCORD_EPOCH) * 1000) << 22


async def prune_replies(transaction: Transaction, now: float) -> None:
    """Forget old replies. The receipt of one that was taken back stays, or a new thread would show it as a prompt."""
    old = "id < ? AND json_extract(record, '$.state') NOT IN ('queued', 'sending', 'unconfirmed', 'continuing')"
    first_of_batch = "coalesce(nullif(json_extract(record, '$.attempt.sent_with'), 0), id)"
    taken_back = (
        "json_extract(record, '$.content.is_withdrawn') "
        "OR json_extract(record, '$.content.late_edit') NOT NULL "
        "OR json_extract(record, '$.content.text') = ''"
    )
    kept = f"receipt NOT NULL AND id IN (SELECT {first_of_batch} FROM replies WHERE {taken_back})"
    emptied = "json_set(record, '$.content.text', '', '$.attempt.joined_text', '', '$.content.late_edit', NULL)"
    await transaction.write(f"UPDATE replies SET record = {emptied} WHERE {old} AND {kept}", first_id_kept(now))
    await transaction.write(f"DELETE FROM replies WHERE {old} AND NOT ({kept})", first_id_kept(now))


async def prune_posts(transaction: Transaction, binding: Binding, now: float) -> Binding:
    """Forget a chat's old posts. Return its binding with the floor raised, so that none is ever posted again."""
    chat_id = binding.chat_id
    prompts = await transaction.read(
        "SELECT position FROM items WHERE chat_id = ? AND key GLOB 'prompt:*' AND NOT is_gone "
        "ORDER BY position DESC LIMIT ?", chat_id, KEPT_TURNS + 1,
    )  # fmt: skip
    if len(prompts) <= KEPT_TURNS:
        return binding
    floor = prompts[KEPT_TURNS - 1][0]
    # Everything from the first post that is still needed, and from the start of any message that it shares.
    ((first, message_id),) = await transaction.read(
        "SELECT min(id), message_id FROM posts LEFT JOIN items ON items.chat_id = posts.chat_id AND key = item "
        "WHERE posts.chat_id = ? AND (message_id >= ? OR posts.digest != shown OR attempt NOT NULL "
        "OR (position >= ? AND NOT is_gone))", chat_id, first_id_kept(now), floor,
    )  # fmt: skip
    if first is None:
        return binding
    sql = "SELECT min(id) FROM posts WHERE chat_id = ? AND (id = ? OR message_id = ?)"
    ((first,),) = await transaction.read(sql, chat_id, first, message_id)
    ((floor,),) = await transaction.read(
        "SELECT min(?, coalesce(min(position), ?)) FROM items WHERE chat_id = ? AND NOT is_gone "
        "AND key IN (SELECT item FROM posts WHERE chat_id = ? AND id >= ?)", floor, floor, chat_id, chat_id, first,
    )  # fmt: skip
    # A post with buttons stays, since they must be taken away one day.
    await transaction.write(
        "DELETE FROM posts WHERE chat_id = ? AND id < ? AND NOT coalesce(json_array_length(record, '$.buttons'), 0)",
        chat_id, first,
    )  # fmt: skip
    await transaction.write(
        "DELETE FROM items WHERE chat_id = ? AND (position IS NULL OR position < ? OR is_gone) "
        "AND key NOT IN (SELECT item FROM posts WHERE chat_id = ?)", chat_id, floor, chat_id,
    )  # fmt: skip
    position = replace(binding.mirror.position, floor=max(binding.mirror.position.floor, floor))
    return replace(binding, mirror=replace(binding.mirror, position=position))
