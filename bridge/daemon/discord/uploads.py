"""Files on their way to Discord: a post's upload, and the file of an answer."""

import asyncio
import io

import discord

from bridge.daemon.discord.context import Context
from bridge.daemon.discord.history.runner import Upload
from bridge.daemon.mirror.posts import Post
from bridge.daemon.project import spool
from bridge.errors import BridgeError

TOO_LARGE_ZIPPED = (
    "The file is {size:.1f} MiB even when zipped, and Discord takes {limit:g} here. Fetch it at the desk."
)


def attach_upload(post: Post) -> list[discord.File]:
    """Return a post's upload as attachments for discord.py: one, or none."""
    if post.upload is None:
        return []
    copy, name = post.upload
    return [discord.File(io.BytesIO(spool.read_copy(copy)), name)]


async def fit_to_limit(file: Upload, limit: int) -> Upload:
    """Return the file, zipped if it has more than `limit` bytes. A BridgeError says that it is too large even so."""
    if len(file.data) <= limit:
        return file
    packed = await asyncio.to_thread(file.to_zip)
    if len(packed.data) > limit:
        raise BridgeError(TOO_LARGE_ZIPPED.format(size=len(packed.data) / 2**20, limit=round(limit / 2**20, 1)))
    return packed


async def remove_sent_copies(context: Context) -> None:
    """Delete the spooled copies of files that no post in the outbox needs any more."""
    if spool.has_copies():
        await asyncio.to_thread(spool.remove_copies, await context.store.outbox.list_uploads())
