"""A post's upload on its way to Discord, and what is posted in its place when it cannot go."""

import asyncio
import io
from collections.abc import Iterator

import discord

from bridge.discord.context import Context
from bridge.files import spool
from bridge.sync.binding import Binding
from bridge.sync.posts import Post

NOT_ALLOWED = "the bot lacks Attach Files"
LOST = "the bridge's copy of it has been deleted"
REFUSED = "Discord refused it (error {code})"


def attach(post: Post) -> list[discord.File]:
    if post.upload is None:
        return []
    copy, name = post.upload
    return [discord.File(io.BytesIO(spool.read_copy(copy)), name)]


def list_forms(context: Context, binding: Binding, post: Post, refusals: list[int]) -> Iterator[Post]:
    """The upload, and then a line that says why it is missing, so that it holds up no later post."""
    assert post.upload
    may_attach = context.link.may(binding.channel_id, "attach_files")
    if can_go := may_attach and spool.has_copy(post.upload[0]):
        yield post
    cause = REFUSED.format(code=refusals[-1]) if can_go else LOST if may_attach else NOT_ALLOWED
    yield Post(f"{post.text}\n-# ⚠️ This file is not here, because {cause}.")
    yield Post(f"-# ⚠️ A file is not here, because {cause}.")  # its name may be what AutoMod blocks


async def remove_sent_copies(context: Context) -> None:
    if spool.has_copies():
        await asyncio.to_thread(spool.remove_copies, await context.store.outbox.list_uploads())
