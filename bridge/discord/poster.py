"""Sends, edits and deletes one post, exactly once."""

import io
import logging
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import discord

from bridge.discord import codes
from bridge.discord.buttons import view_of
from bridge.discord.context import Context
from bridge.discord.permissions import Channel
from bridge.errors import SetupError
from bridge.store.facts import STORE_ID
from bridge.store.outbox import Row
from bridge.sync.binding import Binding
from bridge.sync.inbox import Reply
from bridge.sync.posts import Post
from bridge.sync.reply_notes import outdated_reactions, reaction_for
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


async def carry_out(context: Context, binding: Binding, thread: discord.PartialMessageable, row: Row) -> None:
    outbox = context.store.outbox
    if row.attempt is not None:
        await _resolve_doubt(context, binding, thread, row)
    elif row.post is None:
        if row.message_id:
            try:
                await thread.get_partial_message(row.message_id).delete()
            except discord.NotFound as error:
                if error.code != codes.UNKNOWN_MESSAGE:
                    raise
        await outbox.deleted(row)
    else:
        await _write(context, binding, thread, row, row.post)


async def _resolve_doubt(context: Context, binding: Binding, thread: discord.PartialMessageable, row: Row) -> None:
    """The nonce is forgotten after a few minutes, so only the history can tell whether a send arrived."""
    require_history(context, binding.channel_id)
    async for message in thread.history(limit=None, after=discord.Object(max(binding.posted_up_to, thread.id))):
        if is_ours(context, message) and likeness(message.content) == row.attempt:
            await context.store.outbox.sent(row, message.id)
            return
    await context.store.outbox.not_sent(row)


async def _write(context: Context, binding: Binding, thread: discord.PartialMessageable, row: Row, post: Post) -> None:
    outbox = context.store.outbox
    if post.file is not None and not _may_attach(context.link.channel(binding.channel_id)):
        post = _without_its_text(post, NO_FILES)
    refusals: list[int] = []
    for form in _forms(post, refusals):
        try:
            if row.message_id:
                await _edit(thread.get_partial_message(row.message_id), form)
                break
            await outbox.attempting(row, form.text)
            message = await _send(context, thread, form, nonce(context, thread.id, row.id))
            await outbox.sent(row, message.id)
            return
        except discord.HTTPException as error:
            if error.code == codes.UNKNOWN_MESSAGE:  # someone deleted it
                break
            is_about_the_post = error.status in (400, 413) or error.code in codes.AUTOMOD
            if not is_about_the_post or error.code in codes.ABOUT_THE_THREAD:
                raise
            log.warning("Discord refused a post in thread %s: %s", thread.id, error)
            refusals.append(error.code)
    await outbox.done(row)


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
    buttons = tuple(button for button in post.buttons if button.action != "approve")
    return replace(post, text=instead, file=None, reply_to=None, buttons=buttons)


def _files(post: Post) -> list[discord.File]:
    return [] if post.file is None else [discord.File(io.BytesIO(post.file.encode()), "message.md")]


async def _send(context: Context, thread: discord.PartialMessageable, post: Post, once: str) -> discord.Message:
    optional: dict[str, Any] = {}
    if post.file is not None:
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


async def react(context: Context, thread: discord.PartialMessageable, reply: Reply) -> None:
    message, reaction = thread.get_partial_message(reply.id), reaction_for(reply)
    try:
        await message.add_reaction(reaction)
        for outdated in outdated_reactions(reply):
            await message.remove_reaction(outdated, discord.Object(context.link.bot_id))
    except discord.HTTPException as error:
        if error.status not in (400, 404) or error.code in codes.ABOUT_THE_THREAD:
            raise
        log.debug("Message %s takes no reaction: %s", reply.id, error)
    await context.store.inbox.change(reply.id, lambda latest: replace(latest, reaction=reaction))
