"""Sends, edits and deletes one message, exactly once."""

import io
import logging
import re
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import discord

from bridge.discord import codes, uploads
from bridge.discord.buckets import EmptyBucket, without_waiting
from bridge.discord.buttons import view_of
from bridge.discord.context import Context
from bridge.discord.permissions import Channel
from bridge.errors import SetupError
from bridge.store.facts import STORE_ID
from bridge.store.outbox import Row
from bridge.sync.binding import Binding
from bridge.sync.packs import join_posts
from bridge.sync.posts import CONSENTS, Post
from bridge.sync.wording import digest, likeness

log = logging.getLogger(__name__)

AS_FILE = "📎 Discord would not take this message as text, so here it is as a file."
REFUSED = "⚠️ Discord refused a message here. You can read it in Cursor."
BLOCKED = "⚠️ This server's AutoMod blocked a message here. You can read it in Cursor."
NO_FILES = "⚠️ A long message is left out here, because the bot lacks Attach Files. You can read it in Cursor."


def nonce(context: Context, *parts: object) -> str:
    return digest(context.store.facts.get(STORE_ID), *parts)


async def send_lasting(context: Context, place: discord.abc.Messageable, text: str, *parts: object) -> discord.Message:
    """For a message that comes back when it is deleted, and that the caller has not found in the history."""
    try:
        return await place.send(text, nonce=nonce(context, *parts), silent=True)
    except discord.NotFound as error:
        if error.code != codes.UNKNOWN_MESSAGE:
            raise
    return await place.send(text, silent=True)  # Discord refuses the nonce of a deleted message


def is_ours(context: Context, message: discord.Message) -> bool:
    is_plain = message.type in (discord.MessageType.default, discord.MessageType.reply)
    return is_plain and message.author.id == context.link.bot_id and not message.webhook_id


def require_history(context: Context, channel_id: int) -> None:
    """Without the permission Discord lists no messages, which would pass for "it was not sent"."""
    if not context.link.may(channel_id, "read_message_history"):
        raise SetupError(context.link.complaint(channel_id))


async def resolve_doubt(context: Context, binding: Binding, thread: discord.PartialMessageable, row: Row) -> None:
    """The nonce is forgotten after a few minutes, so only the history can tell whether a send arrived."""
    require_history(context, binding.channel_id)
    async for message in thread.history(limit=None, after=discord.Object(max(binding.posted_up_to, thread.id))):
        if is_ours(context, message) and likeness(message.content) == row.attempt:
            await context.store.outbox.sent(row, message.id)
            return
    await context.store.outbox.not_sent(row.chat_id)


async def send(context: Context, binding: Binding, thread: discord.PartialMessageable, row: Row) -> None:
    if not await _write_some_form(context, binding, row, lambda form: _send_once(context, thread, [row], form)):
        await context.store.outbox.done(row)


async def send_packed(context: Context, thread: discord.PartialMessageable, rows: Sequence[Row]) -> bool:
    """Send the rows as one message. False if Discord refuses something in it."""
    try:
        await _send_once(context, thread, rows, join_posts([row.post for row in rows if row.post]))
    except discord.HTTPException as error:
        if not _is_about_the_post(error):
            raise
        return False
    return True


async def amend(context: Context, binding: Binding, thread: discord.PartialMessageable, row: Row) -> None:
    """Edit or delete a row's message. Any other posts that are packed into it stay."""
    outbox = context.store.outbox
    others = await outbox.sharing(row) if row.message_id else []
    message = thread.get_partial_message(row.message_id or 0)

    async def show(form: Post | None) -> None:
        members = sorted([*others, replace(row, post=form)], key=lambda member: member.id)
        with without_waiting():
            if posts := [member.post for member in members if member.post]:
                await _edit(message, join_posts(posts))
            elif row.message_id:
                await message.delete()

    if row.post:
        await _write_some_form(context, binding, row, show)
        await outbox.done(row, is_packed=bool(others))
        return
    try:
        await show(None)
    except discord.HTTPException as error:
        if not _is_about_the_post(error):
            raise
    await outbox.deleted(row)


async def _send_once(context: Context, thread: discord.PartialMessageable, rows: Sequence[Row], post: Post) -> None:
    outbox, first = context.store.outbox, rows[0]
    await outbox.attempting(rows, post.text)
    try:
        with without_waiting():  # or the thread could be closed, and the backlog grow, before the post goes
            message = await _send(context, thread, post, nonce(context, thread.id, first.id))
        if likeness(message.content) != likeness(post.text):  # the nonce names an earlier try, which landed late
            await _edit(thread.get_partial_message(message.id), post)
    except (EmptyBucket, discord.HTTPException) as error:
        if isinstance(error, EmptyBucket) or _is_about_the_post(error):
            await outbox.not_sent(first.chat_id)
        raise
    await outbox.sent(first, message.id)


async def _write_some_form(
    context: Context, binding: Binding, row: Row, write: Callable[[Post], Awaitable[None]]
) -> bool:
    """Write the fullest form of a row's post that Discord takes. False if it takes none, or the message is gone."""
    assert row.post
    post = row.post
    if post.file is not None and not _may_attach(context.link.channel(binding.channel_id)):
        post = _without_its_text(post, NO_FILES)
    refusals: list[int] = []
    for form in uploads.list_forms(context, binding, post, refusals) if post.upload else _forms(post, refusals):
        try:
            await write(form)
            return True
        except discord.HTTPException as error:
            if error.code == codes.UNKNOWN_MESSAGE:  # someone deleted it
                break
            if not _is_about_the_post(error):
                raise
            log.warning("Discord refused a post in thread %s: %s", binding.thread_id, error)
            refusals.append(error.code)
    return False


def _is_about_the_post(error: discord.HTTPException) -> bool:
    is_refusal = error.status in (400, 413) or error.code in (*codes.AUTOMOD, codes.UNKNOWN_MESSAGE)
    return is_refusal and error.code not in codes.ABOUT_THE_THREAD


def _may_attach(channel: Channel) -> bool:
    return channel.permissions_for(channel.guild.me).attach_files


def _forms(post: Post, refusals: list[int]) -> Iterator[Post]:
    """Ever plainer forms, so that a post that Discord refuses does not hold up the rest."""
    yield post
    if refusals[-1] not in codes.AUTOMOD:
        yield replace(_without_its_text(post, AS_FILE), file="\n\n".join(filter(None, [post.text, post.file])))
    yield _without_its_text(post, BLOCKED if refusals[-1] in codes.AUTOMOD else REFUSED)


def _without_its_text(post: Post, instead: str) -> Post:
    # Nobody should approve a command that they could not read.
    buttons = tuple(button for button in post.buttons if button.action not in CONSENTS)
    mention = re.match(r"<@\d+> ", post.text) if post.pings else None
    return replace(post, text=f"{mention[0] if mention else ''}{instead}", file=None, reply_to=None, buttons=buttons)


def _files(post: Post) -> list[discord.File]:
    return uploads.attach(post) if post.file is None else [discord.File(io.BytesIO(post.file.encode()), "message.md")]


async def _send(context: Context, thread: discord.PartialMessageable, post: Post, once: str) -> discord.Message:
    optional: dict[str, Any] = {}
    if post.file is not None or post.upload:
        optional["files"] = _files(post)
    if post.buttons:
        optional["view"] = view_of(post.buttons)
    if post.reply_to:
        optional["reference"] = thread.get_partial_message(post.reply_to).to_reference(fail_if_not_exists=False)
    mentions = discord.AllowedMentions.none()
    if post.pings:
        mentions.users, mentions.replied_user = [discord.Object(context.settings.owner_id)], True
    return await thread.send(
        post.text, nonce=once, silent=not post.pings, suppress_embeds=True, allowed_mentions=mentions, **optional
    )


async def _edit(message: discord.PartialMessage, post: Post) -> None:
    view = view_of(post.buttons) if post.buttons else None
    nobody = discord.AllowedMentions.none()
    await message.edit(content=post.text, attachments=_files(post), view=view, allowed_mentions=nobody)
