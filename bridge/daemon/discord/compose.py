"""Turns what people really send (screenshots, long pastes, forwards, replies) into the text for the agent."""

import asyncio
import contextlib
import re
import time
from pathlib import Path
from typing import TYPE_CHECKING

import aiohttp
import discord

from bridge.base.paths import atomic_file, private_dir
from bridge.daemon.agents.remote.connection import HostError
from bridge.daemon.agents.remote.hosts import FileUploader
from bridge.daemon.discord import api
from bridge.daemon.mirror.markdown import clip
from bridge.daemon.mirror.progress import without_progress
from bridge.daemon.wording import ATTACHED
from bridge.errors import BridgeError

if TYPE_CHECKING:
    from bridge.daemon.app import App


MENTION_IN_THREAD = (
    "There is no need to mention me: all that you write here goes to this chat's agent. `/help` lists the rest."
)
MENTION_ELSEWHERE = "Write in a chat's thread to answer its agent, or use `/new` to start one. `/help` lists the rest."
MENTION_BESIDE_OFFER = "-# There is no need to mention me. `/help` lists what I can do."

_NO_TASK = re.compile(r"[\s?!.,/]*+(?:help|hi|hello|hey)?[\s?!.]*+", re.IGNORECASE)


def strip_mention(message: discord.Message, bot_id: int) -> str:
    """Return a message's text without mentions of the bot, or of its role, which Discord offers under the same name."""
    guilds = message._state.guilds  # a message from a thread's history does not know its own
    names = [f"!?{bot_id}", *(f"&{guild.self_role.id}" for guild in guilds if guild.self_role)]
    return re.sub(rf"<@(?:{'|'.join(names)})>[,:]? ?", "", message.content)


def is_mentioned(message: discord.Message, bot_id: int) -> bool:
    """Return whether a message mentions the bot or its role."""
    return strip_mention(message, bot_id) != message.content


def only_calls_bot(message: discord.Message, bot_id: int) -> bool:
    """Return whether a message mentions the bot, and has nothing in it for an agent."""
    has_no_task = not message.attachments and bool(_NO_TASK.fullmatch(strip_mention(message, bot_id)))
    return has_no_task and is_mentioned(message, bot_id)


MAX_FILES = 10
MAX_FILE_BYTES = 100 * 1024 * 1024
MAX_TEXT_BYTES = 200_000  # a longer message.txt is passed by path: the Desktop Bridge takes 256 KiB
KEEP_FILES_SECONDS = 7 * 24 * 3600
DOWNLOAD_TRIES = 4
DOWNLOAD_TIMEOUT_SECONDS = 30  # and a second more for each MIN_BYTES_A_SECOND of the file
MIN_BYTES_A_SECOND = 50_000

VOICE_NEEDS_THREAD = "A voice note works only in a chat's thread. Here, type it or use your keyboard's dictation."
NOTHING_TO_READ = "It has no text or file that an agent could read."
TOO_MANY_FILES = f"It has {{count}} files, and the limit is {MAX_FILES}. Send them in several messages."
FILE_TOO_BIG = f"A file is over the limit of {MAX_FILE_BYTES // 2**20} MiB. Send a smaller one."
NOT_COPIED = "Its file could not be copied to where the agent runs. {why} Then send it again."
NO_DOWNLOAD = "Discord would not hand over its file. Send it again."


class Undeliverable(BridgeError):
    """A message cannot be passed to an agent. The error's text says why, for the user."""


async def compose(app: "App", message: discord.Message, uploader: FileUploader | None, earlier: str = "") -> str:
    """Return a message's text for the agent, once its files are saved here or sent through `uploader`.

    For an edited message, `earlier` is what this returned before, and the files that it names are not fetched again.
    """
    bot_id = app.link.bot_id
    if is_voice_note(message):
        raise Undeliverable(VOICE_NEEDS_THREAD)
    files = list_attachments(message)
    if len(files) > MAX_FILES:
        raise Undeliverable(TOO_MANY_FILES.format(count=len(files)))
    if any(file.size > MAX_FILE_BYTES for file in files):
        raise Undeliverable(FILE_TOO_BIG)

    if only_calls_bot(message, bot_id):
        raise Undeliverable(MENTION_IN_THREAD)
    words = [strip_mention(message, bot_id), *map(_read_forwarded, message.message_snapshots)]
    saved = _find_saved(message, files, earlier)
    paths: list[Path | str] = list(saved)
    for number, file in enumerate(files, 1):
        if _is_long_paste(file):
            words.append((await download_attachment(app, message, file)).decode("utf-8-sig", errors="replace"))
        elif not saved:
            name, data = (
                f"{message.id}-{number}{_safe_suffix(file.filename)}",
                await download_attachment(app, message, file),
            )
            if uploader:
                paths.append(await _copy_to_host(data, name, uploader))
            else:
                paths.append(await _save_file(data, private_dir(app.attachments) / name))
    blocks = [text for text in words if text.strip()]
    if paths:
        blocks.append("\n".join(f"{ATTACHED}{path}" for path in paths))
    if not blocks:
        raise Undeliverable(NOTHING_TO_READ)
    return "\n\n".join([*_quote_replied_to(message, bot_id), *blocks])


def is_voice_note(message: discord.Message) -> bool:
    """Return whether a message is a voice note, or forwards one."""
    return message.flags.voice or any(snapshot.flags.voice for snapshot in message.message_snapshots)


def list_attachments(message: discord.Message) -> list[discord.Attachment]:
    """Return a message's files, followed by those of the messages that it forwards."""
    forwarded = [file for snapshot in message.message_snapshots for file in snapshot.attachments]
    return [*message.attachments, *forwarded]


def _is_long_paste(file: discord.Attachment) -> bool:
    """Return whether a file is the `message.txt` that Discord makes of a long paste, and small enough to inline."""
    return file.filename == "message.txt" and file.size <= MAX_TEXT_BYTES


def _find_saved(message: discord.Message, files: list[discord.Attachment], earlier: str) -> list[str]:
    """Return the paths that the message's files got before an edit, or none if the edit has removed a file."""
    paths = re.findall(rf"(?m)^{re.escape(ATTACHED)}(.*[/\\]{message.id}-\d+\.\w+)$", earlier)
    return paths if len(paths) == sum(not _is_long_paste(file) for file in files) else []


def _read_forwarded(snapshot: discord.MessageSnapshot) -> str:
    """Return a forwarded message's text, with its embeds (most of a bot's alert) but without previews of links."""
    lines: list[str | None] = [snapshot.content]
    for embed in snapshot.embeds:
        if embed.type == "rich" and not (embed.url and embed.url in snapshot.content):
            fields = (f"{field.name}: {field.value}" for field in embed.fields)
            lines += [embed.title, embed.url, embed.description, *fields, embed.footer.text]
    return "\n".join(filter(None, lines))


def _quote_replied_to(message: discord.Message, bot_id: int) -> list[str]:
    """Return the message that this one replies to as a quoted block, if its own author or the bot wrote it."""
    quoted = message.reference.resolved if message.reference and message.type is discord.MessageType.reply else None
    if not isinstance(quoted, discord.Message) or not quoted.content.strip():
        return []
    # A stranger's words reach an agent only when the user forwards or copies them.
    if quoted.author.id not in (message.author.id, bot_id):
        return []
    return ["\n".join(f"> {line}" for line in clip(without_progress(quoted.content), 2000).splitlines())]


def _safe_suffix(filename: str) -> str:
    """Return a file's extension, for Cursor to know an image by, or ".bin" if it is odd. Its name is not kept."""
    found = re.search(r"\.[A-Za-z0-9]{1,10}\Z", filename)
    return found[0].lower() if found else ".bin"


async def download_attachment(app: "App", message: discord.Message, file: discord.Attachment) -> bytes:
    """Fetch a message's file, or raise Undeliverable after a few tries, since later replies wait behind it.

    If Discord cannot be reached at all, that error comes through instead, and the caller tries again later.
    """
    for attempt in range(DOWNLOAD_TRIES):
        if attempt:
            await asyncio.sleep(app.timings.retry_first * 2**attempt)
        try:
            async with asyncio.timeout(DOWNLOAD_TIMEOUT_SECONDS + file.size / MIN_BYTES_A_SECOND):
                return await file.read()
        except (discord.NotFound, discord.Forbidden, TimeoutError):
            break
        except (discord.HTTPException, aiohttp.ClientError, OSError):
            continue
    try:
        await app.link.place(message.channel.id).fetch_message(message.id)
    except discord.NotFound as error:
        if error.code != api.UNKNOWN_MESSAGE:
            raise
    raise Undeliverable(NO_DOWNLOAD)


async def _copy_to_host(data: bytes, name: str, uploader: FileUploader) -> str:
    """Copy a file to the remote host where the agent runs, and return its path there."""
    try:
        return await uploader(name, data)
    except HostError as error:
        raise Undeliverable(NOT_COPIED.format(why=error)) from None


async def _save_file(data: bytes, path: Path) -> Path:
    def write() -> None:
        with atomic_file(path) as target:
            target.write(data)

    try:
        await asyncio.to_thread(write)
    except OSError as error:
        raise Undeliverable(f"Its file cannot be saved ({error.strerror}). Make room, and send it again.") from None
    return path


def remove_old_files(folder: Path, still_needed: set[int]) -> None:
    """Delete the saved files that are over a week old, except those of the messages in `still_needed`."""
    for path in folder.glob("*"):
        with contextlib.suppress(OSError):
            is_needed = path.name.partition("-")[0] in map(str, still_needed)
            if not is_needed and time.time() - path.stat().st_mtime > KEEP_FILES_SECONDS:
                path.unlink()
