"""Sends, edits and deletes one message exactly once, or posts a fallback if Discord refuses it."""

import io
import logging
import re
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import discord

from bridge.daemon.discord import api
from bridge.daemon.discord.api import EmptyBucket, without_waiting
from bridge.daemon.discord.buttons import make_button_view
from bridge.daemon.discord.commands.answering import NO_MENTIONS
from bridge.daemon.mirror.binding import Binding
from bridge.daemon.mirror.markdown import MESSAGE_LIMIT, clip, length
from bridge.daemon.mirror.posts import CONSENTS, Post, join_posts
from bridge.daemon.project import spool
from bridge.daemon.replies.notes import replace_titles
from bridge.daemon.store.database import STORE_ID
from bridge.daemon.store.outbox import PostRow
from bridge.daemon.wording import digest, hash_message
from bridge.errors import SetupError

if TYPE_CHECKING:
    from bridge.daemon.app import App


log = logging.getLogger(__name__)


# What a thread shows in place of a post that Discord refuses, so that it holds up no later one.
# Each fallback leaves out something of the post, and so has none of its `CONSENTS`: nobody should approve unread.

STAND_IN = "⚠️ Discord has not taken this message yet. The bridge keeps trying."
AS_FILE = "📎 Discord would not take this message as text, so here it is as a file."
REFUSED = "⚠️ Discord refused a message here. You can read it at the desk."
BLOCKED = "⚠️ This server's AutoMod blocked a message here. You can read it at the desk."
HARMFUL_LINK = "⚠️ Discord's link filter blocked a message here. You can read it at the desk."
NO_FILES = "⚠️ A long message is left out here, because {cause}. You can read it at the desk."
FILE_LEFT_OUT = "-# ⚠️ This file is not here, because {cause}."
LINKS_LEFT_OUT = "-# ⚠️ Discord blocked a link in this message, so its links are left out."

NOT_ALLOWED = "the bot lacks Attach Files"
LOST = "the bridge's copy of it has been deleted"
_CAUSES_BY_CODE = {
    api.TOO_LARGE: "it is over this server's size limit",
    api.UPLOADS_LIMITED: "Discord has limited uploads on this server",
}
_URL = re.compile(r"https?://[^\s<>`)]+", re.IGNORECASE)


def list_forms(post: Post, may_attach: bool, refusals: Sequence[int]) -> Iterator[Post]:
    """Yield the post, and then ever plainer forms of it. The caller adds each refusal's code to `refusals`."""
    if post.upload:
        return _list_upload_forms(post, post.upload[0], may_attach, refusals)
    return _list_text_forms(post, may_attach, refusals)


def make_stand_in(post: Post) -> Post:
    """Return a line that keeps the post's place in its thread until the post can be edited in."""
    return _replace_text(post, STAND_IN)


def _list_upload_forms(post: Post, copy: str, may_attach: bool, refusals: Sequence[int]) -> Iterator[Post]:
    """Yield a post with its uploaded file, and then forms that say why the file is missing."""
    if not may_attach:
        cause = NOT_ALLOWED
    elif not spool.has_copy(copy):
        cause = LOST
    else:
        yield post
        cause = _explain_refusal(refusals[-1])
    yield Post(f"{post.text}\n{FILE_LEFT_OUT.format(cause=cause)}")
    yield Post(f"-# ⚠️ A file is not here, because {cause}.")  # its name may be what AutoMod blocks


def _list_text_forms(post: Post, may_attach: bool, refusals: Sequence[int]) -> Iterator[Post]:
    """Yield a text post, then the post as a file, without its file, without links, and last a bare notice."""
    if post.file is None or may_attach:
        yield post
    if may_attach and not {*api.BLOCKED_TEXT, api.UPLOADS_LIMITED, api.TOO_LARGE} & set(refusals):
        yield replace(_replace_text(post, AS_FILE), file="\n\n".join(filter(None, [post.text, post.file])))
    if post.file is not None and not set(api.BLOCKED_TEXT) & set(refusals):
        cause = _explain_refusal(refusals[-1]) if may_attach else NOT_ALLOWED
        yield from _add_note(replace(post, file=None), FILE_LEFT_OUT.format(cause=cause))
        yield _replace_text(post, NO_FILES.format(cause=cause))
    if api.HARMFUL_LINK in refusals:
        yield from _add_note(replace(post, text=_URL.sub("(link)", post.text)), LINKS_LEFT_OUT)
        yield _replace_text(post, HARMFUL_LINK)
    yield _replace_text(post, BLOCKED if refusals[-1] in api.AUTOMOD else REFUSED)


def _explain_refusal(code: int) -> str:
    return _CAUSES_BY_CODE.get(code, f"Discord refused it (error {code})")


def _add_note(post: Post, note: str) -> Iterator[Post]:
    """Yield the post with a note below it, if that fits a message."""
    text = f"{post.text}\n{note}"
    if length(text) <= MESSAGE_LIMIT:
        yield replace(_without_consents(post), text=text)


def _replace_text(post: Post, instead: str) -> Post:
    """Return the post with other text and no file, keeping the mention that makes it a ping."""
    mention = re.match(r"<@\d+> ", post.text) if post.pings else None
    text = f"{mention[0] if mention else ''}{instead}"
    return replace(_without_consents(post), text=text, file=None, upload=None, reply_to=None)


def _without_consents(post: Post) -> Post:
    return replace(post, buttons=tuple(button for button in post.buttons if button.action not in CONSENTS))


# Sends, edits and deletes one message, exactly once.
# A failure may be the post's, and must then hold up no other, or the thread's, and must then lose nothing. Where
# Discord does not say which, a stand-in decides: if that plain line is taken, the thread works, and the post is tried
# as an edit.


class _UnclearRefusal(Exception):
    """Discord refused a post in words that it also uses for a loss of access."""


def make_nonce(app: "App", *parts: object) -> str:
    """Return the nonce by which Discord knows a repeated send: the same for the same parts and store."""
    return digest(app.store.facts.get(STORE_ID), *parts)


async def send_recreatable(app: "App", place: discord.abc.Messageable, text: str, *parts: object) -> discord.Message:
    """Send a silent message that is posted anew if it was deleted. The caller has looked for it in the history."""
    try:
        return await place.send(text, nonce=make_nonce(app, *parts), silent=True)
    except discord.NotFound as error:
        if error.code != api.UNKNOWN_MESSAGE:
            raise
    return await place.send(text, silent=True)  # Discord refuses the nonce of a deleted message


def is_from_bot(app: "App", message: discord.Message) -> bool:
    """Return whether the bot wrote a message, as opposed to a user, a webhook or Discord itself."""
    is_plain = message.type in (discord.MessageType.default, discord.MessageType.reply)
    return is_plain and message.author.id == app.link.bot_id and not message.webhook_id


def require_history(app: "App", channel_id: int) -> None:
    """Raise SetupError unless the bot may read a channel's history.

    Without the permission Discord lists no messages, which would pass for "it was not sent".
    """
    if not app.link.may(channel_id, "read_message_history"):
        raise SetupError(app.link.find_access_problem(channel_id))


async def resolve_unconfirmed_send(
    app: "App", binding: Binding, thread: discord.PartialMessageable, row: PostRow
) -> None:
    """Find out from the thread's history whether an interrupted send arrived, and record the answer.

    The nonce cannot tell, since Discord forgets it after a few minutes.
    """
    require_history(app, binding.channel_id)
    async for message in thread.history(limit=None, after=discord.Object(max(binding.posted_up_to, thread.id))):
        if is_from_bot(app, message) and hash_message(message.content) == row.attempt:
            await app.store.outbox.mark_sent(row, message.id)
            return
    await app.store.outbox.mark_not_sent(row.chat_id)


async def send_row(app: "App", binding: Binding, thread: discord.PartialMessageable, row: PostRow) -> None:
    """Send a row's post as a new message, or a fallback or a stand-in if Discord refuses it."""
    try:
        if not await _write_with_fallbacks(app, binding, row, lambda form: _send_once(app, thread, [row], form)):
            await app.store.outbox.mark_done(row)
    except _UnclearRefusal:
        await send_stand_in(app, thread, row)


async def send_stand_in(app: "App", thread: discord.PartialMessageable, row: PostRow) -> None:
    """Send a plain line to keep a post's place. Its row stays due, now as an edit."""
    assert row.post
    await _send_once(app, thread, [row], make_stand_in(row.post), is_stand_in=True)


async def send_packed(
    app: "App", binding: Binding, thread: discord.PartialMessageable, rows: Sequence[PostRow]
) -> bool:
    """Send the rows as one message. Return False if Discord refuses something in it."""
    try:
        await _send_once(app, thread, rows, join_posts([row.post for row in rows if row.post]))
    except discord.HTTPException as error:
        if not _may_be_about_the_post(app, binding, error):
            raise
        return False
    return True


async def edit_or_delete(app: "App", binding: Binding, thread: discord.PartialMessageable, row: PostRow) -> None:
    """Edit or delete a row's message. Any other posts that are packed into it stay."""
    outbox, others = app.store.outbox, await _list_other_rows(app, row)
    if row.post:
        try:
            await _write_with_fallbacks(app, binding, row, lambda form: _rewrite_message(thread, row, form, others))
        except _UnclearRefusal:
            await _rewrite_message(thread, row, make_stand_in(row.post), others)
            await outbox.note_stand_in(row)
        else:
            await outbox.mark_done(row, others)
        return
    try:
        await _rewrite_message(thread, row, None, others)
    except discord.HTTPException as error:
        if not api.is_about_the_message(error):
            raise
    await outbox.mark_deleted(row)


async def append_posts(app: "App", thread: discord.PartialMessageable, row: PostRow) -> bool:
    """Append new posts to an existing message. Return False if Discord refuses, and they are to be sent instead."""
    others = await _list_other_rows(app, row)
    try:
        await _rewrite_message(thread, row, row.post, others)
    except discord.HTTPException as error:
        if not api.is_refusal(error):
            raise
        await app.store.outbox.undo_append(row.chat_id)
        return False
    await app.store.outbox.mark_done(row, others)
    return True


async def cancel_append(app: "App", thread: discord.PartialMessageable, row: PostRow) -> None:
    """Have posts sent instead of appended. Their message is restored first, since a failed edit may have landed."""
    await _rewrite_message(
        thread, row, None, [other for other in await _list_other_rows(app, row) if not other.is_appending]
    )
    await app.store.outbox.undo_append(row.chat_id)


async def erase_titles(app: "App", binding: Binding, thread: discord.PartialMessageable) -> None:
    """Edit the chat's stale titles out of our messages. The store has shed their text, so the history is read."""
    require_history(app, binding.channel_id)
    async for message in thread.history(limit=None):
        text = replace_titles(message.content, binding.stale_titles, binding.title)
        if is_from_bot(app, message) and text != message.content:
            try:
                await message.edit(content=clip(text, MESSAGE_LIMIT), suppress=True, allowed_mentions=NO_MENTIONS)
            except discord.NotFound as error:
                if error.code != api.UNKNOWN_MESSAGE:
                    raise

    def erased(latest: Binding) -> Binding:
        return replace(latest, shows_stale_titles=latest.stale_titles != binding.stale_titles)

    await app.store.bindings.change(binding.chat_id, erased)


async def _list_other_rows(app: "App", row: PostRow) -> list[PostRow]:
    """Return the other rows that have a post in this row's message."""
    rows = await app.store.outbox.list_in_message(row.message_id, row) if row.message_id else []
    return [other for other in rows if other.post and other.id != row.id]


async def _rewrite_message(
    thread: discord.PartialMessageable, row: PostRow, form: Post | None, others: Sequence[PostRow]
) -> None:
    """Edit a row's message to show `form` among the other rows' posts, or delete it if no post is left."""
    members = sorted([*others, replace(row, post=form)], key=lambda member: member.id)
    message = thread.get_partial_message(row.message_id or 0)
    with without_waiting():
        if posts := [member.post for member in members if member.post]:
            await _edit_post(message, join_posts(posts))
        elif row.message_id:
            await message.delete()


async def _send_once(
    app: "App", thread: discord.PartialMessageable, rows: Sequence[PostRow], post: Post, is_stand_in: bool = False
) -> None:
    """Send one message for these rows, recording the attempt first so that a crash cannot repeat it."""
    outbox, first = app.store.outbox, rows[0]
    await outbox.mark_sending(rows, post.text, is_stand_in)
    try:
        with without_waiting():  # or the thread could be closed, and the backlog grow, before the post goes
            message = await _send_post(app, thread, post, make_nonce(app, thread.id, first.id))
        if hash_message(message.content) != hash_message(
            post.text
        ):  # the nonce names an earlier try, which landed late
            await _edit_post(thread.get_partial_message(message.id), post)
    except (EmptyBucket, discord.HTTPException) as error:
        if isinstance(error, EmptyBucket) or api.is_refusal(error):
            await outbox.mark_not_sent(first.chat_id)
        raise
    await outbox.mark_sent(first, message.id)
    binding = app.store.bindings[first.chat_id]
    if message.mentions and not (binding.has_owner or binding.was_join_tried):  # a ping adds them by itself
        await app.store.bindings.change(first.chat_id, lambda latest: replace(latest, has_owner=True))


async def _write_with_fallbacks(
    app: "App", binding: Binding, row: PostRow, write: Callable[[Post], Awaitable[None]]
) -> bool:
    """Write the fullest form of a row's post that Discord takes. Return False if none, or if the message is gone."""
    assert row.post
    refusals: list[int] = []
    unclear: discord.HTTPException | None = None
    for form in list_forms(row.post, app.link.may(binding.channel_id, "attach_files"), refusals):
        try:
            await write(form)
            if form != row.post:
                await app.store.outbox.store_accepted_form(row, form)
            return True
        except discord.HTTPException as error:
            if error.code == api.UNKNOWN_MESSAGE:  # someone deleted it
                return False
            if not _may_be_about_the_post(app, binding, error):
                raise
            log.warning("Discord refused a post in thread %s: %s", binding.thread_id, error)
            unclear = None if api.is_about_the_message(error) else error
            if unclear and not row.has_stand_in:
                raise _UnclearRefusal from error
            refusals.append(error.code)
    if unclear:
        raise unclear
    return False


def _may_be_about_the_post(app: "App", binding: Binding, error: discord.HTTPException) -> bool:
    has_access = app.link.may(binding.channel_id, "send_messages_in_threads")
    return api.is_about_the_message(error) or (api.is_refusal(error) and has_access)


def _make_files(post: Post) -> list[discord.File]:
    if post.file is None:
        return attach_upload(post)
    return [discord.File(io.BytesIO(post.file.encode()), "message.md")]


async def _send_post(app: "App", thread: discord.PartialMessageable, post: Post, nonce: str) -> discord.Message:
    optional: dict[str, Any] = {}
    if post.file is not None or post.upload:
        optional["files"] = _make_files(post)
    if post.buttons:
        optional["view"] = make_button_view(post.buttons)
    if post.reply_to:
        optional["reference"] = thread.get_partial_message(post.reply_to).to_reference(fail_if_not_exists=False)
    mentions = discord.AllowedMentions.none()
    if post.pings:
        # Only the mention that opens a post is ours. Any other could be the agent's words.
        named = [user for user in app.settings.discord.allowed_user_ids if post.text.startswith(f"<@{user}> ")]
        mentions.users, mentions.replied_user = [discord.Object(named[0] if named else app.settings.owner_id)], True
    return await thread.send(
        post.text, nonce=nonce, silent=not post.pings, suppress_embeds=True, allowed_mentions=mentions, **optional
    )


async def _edit_post(message: discord.PartialMessage, post: Post) -> None:
    view = make_button_view(post.buttons) if post.buttons else None
    await message.edit(content=post.text, attachments=_make_files(post), view=view, allowed_mentions=NO_MENTIONS)


def attach_upload(post: Post) -> list[discord.File]:
    """Return a post's upload as attachments for discord.py: one, or none."""
    if post.upload is None:
        return []
    copy, name = post.upload
    return [discord.File(io.BytesIO(spool.read_copy(copy)), name)]
