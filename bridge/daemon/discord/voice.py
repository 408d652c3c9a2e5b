"""Transcribes the voice notes in the inbox, and answers the buttons under a transcript."""

import asyncio
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import discord

from bridge.daemon.discord import api
from bridge.daemon.discord.commands.answering import answer, echo_prompt_on_error, read_form_text
from bridge.daemon.discord.compose import download_attachment, list_attachments
from bridge.daemon.mirror.posts import Button
from bridge.daemon.replies import states
from bridge.daemon.replies.states import Reply
from bridge.daemon.replies.voice import rules
from bridge.daemon.replies.voice.protocol import DAMAGED, MAX_RECORDING_BYTES, TOO_BIG, Recording, list_file_names
from bridge.daemon.replies.voice.transcriber import Transcriber, find_voice_obstacle
from bridge.errors import BridgeError

if TYPE_CHECKING:
    from bridge.daemon.app import App


NO_DOWNLOAD = "Discord would not hand over the recording. Send it again."
OUTDATED = "That transcript has been sent, changed or discarded already, so nothing was done."
KEEP_MARKS = "Leave a [REDACTED] mark whole to keep what it hides. Press Send afterwards."
NO_WORDS = "The form was empty, so the transcript stays as it was. Discard takes it back."


@dataclass(frozen=True, slots=True)
class _Transcription:
    reply_id: int
    task: asyncio.Task[str]


class VoiceNotes:
    """Transcribes each chat's voice notes in turn. It keeps no audio, so after a restart it fetches a recording again.

    A transcription runs beside its chat's worker, where it would look stuck and start over at each reconnection.
    """

    def __init__(self, app: "App") -> None:
        self._app = app
        self._transcriber = Transcriber(app.settings.voice.model)
        self._workers = app.make_discord_workers("Fetching a voice note", self._step)
        self._running: dict[str, _Transcription] = {}

    def wake(self, chat_id: str) -> None:
        """Start the chat's worker if it has a voice note to transcribe."""
        if chat_id in self._running or self._find_untranscribed(chat_id):
            self._workers.wake(chat_id)

    async def close(self) -> None:
        """Cancel the running transcriptions, and end the transcribing process."""
        tasks = [each.task for each in self._running.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self._transcriber.close()

    def _find_untranscribed(self, chat_id: str) -> Reply | None:
        return next(filter(rules.needs_transcript, self._app.store.inbox.open(chat_id)), None)

    async def _step(self, chat_id: str) -> float | None:
        reply, running = self._find_untranscribed(chat_id), self._running.get(chat_id)
        if running and not (reply and reply.id == running.reply_id):  # it was deleted meanwhile
            running.task.cancel()
            await asyncio.gather(self._running.pop(chat_id).task, return_exceptions=True)
            return 0
        if reply is None:
            return None
        replies, now = self._app.store.inbox, self._app.clock.now
        try:
            if running is None:
                await self._begin(reply)
            elif running.task.done():
                words = self._running.pop(chat_id).task.result()
                await replies.change(reply.id, lambda latest: rules.add_transcript(latest, words, now()))
        except BridgeError as error:
            reason = str(error)
            await replies.change(reply.id, lambda latest: states.fail(latest, reason, now()))
        return None

    async def _begin(self, reply: Reply) -> None:
        """Download a voice note, and start its transcription in the background."""
        app = self._app
        if obstacle := find_voice_obstacle(app.settings.voice.model):
            raise BridgeError(obstacle)
        binding = app.store.bindings[reply.chat_id]
        if not (app.link.is_up and binding.thread_id):
            return
        if (audio := await self._download(app.link.place(binding.thread_id), reply)) is not None:
            recording = Recording(audio, await list_file_names(binding.workspace))
            task = asyncio.create_task(self._transcriber.transcribe(recording))
            task.add_done_callback(lambda _: self._workers.wake(reply.chat_id))
            self._running[reply.chat_id] = _Transcription(reply.id, task)

    async def _download(self, thread: discord.PartialMessageable, reply: Reply) -> bytes | None:
        """Return a voice note's audio, or None if its message is gone. The duration its sender claims is ignored."""
        try:
            message = await thread.fetch_message(reply.id)
            files = list_attachments(message)
            if len(files) != 1:
                raise BridgeError(DAMAGED)
            if files[0].size > MAX_RECORDING_BYTES:
                raise BridgeError(TOO_BIG)
            return await download_attachment(self._app, message, files[0])
        except (discord.NotFound, discord.Forbidden) as error:
            if error.code != api.UNKNOWN_MESSAGE:
                raise BridgeError(NO_DOWNLOAD) from None
        await self._app.store.inbox.change(reply.id, lambda gone: states.apply_deletion(gone, self._app.clock.now()))
        return None


async def on_transcript_button(app: "App", interaction: discord.Interaction, button: Button) -> None:
    """Handle Send, Edit or Discard under a transcript."""
    replies, reply_id = app.store.inbox, int(button.subject.partition(".")[0])
    if button.action != "edit_words":
        await interaction.response.defer()
        if not await replies.change(
            reply_id, lambda reply: rules.apply_transcript_button(reply, button, app.clock.now())
        ):
            await answer(interaction, OUTDATED)
    elif (reply := replies.get(reply_id)) and rules.is_transcript_shown(reply):
        await interaction.response.send_modal(_make_transcript_form(reply))
    else:
        await answer(interaction, OUTDATED)


def _make_transcript_form(reply: Reply) -> discord.ui.Modal:
    modal = discord.ui.Modal(title="Edit the transcript", custom_id=f"transcript:{rules.transcript_subject(reply)}")
    shown, secrets = rules.hide_secrets(reply.text)
    hint = KEEP_MARKS if secrets else "Press Send afterwards."
    words: discord.ui.TextInput[Any] = discord.ui.TextInput(
        custom_id="words", style=discord.TextStyle.long, default=shown, max_length=rules.MAX_TRANSCRIPT_LENGTH
    )
    modal.add_item(discord.ui.Label(text="Your words", description=hint, component=words))
    modal.stop()  # `dispatch_component` handles it
    return modal


async def on_transcript_form(app: "App", interaction: discord.Interaction, subject: str) -> None:
    """Replace a transcript with the words from its Edit form."""
    await interaction.response.defer()
    words = read_form_text(interaction).strip()
    replies, reply_id = app.store.inbox, int(subject.partition(".")[0])
    async with echo_prompt_on_error(interaction, words):
        if not words:
            raise BridgeError(NO_WORDS)
        edited = replies.get(reply_id)
        # The marks in a form that was opened on other words may stand for other secrets.
        if edited is None or not rules.is_transcript_shown(edited) or rules.transcript_subject(edited) != subject:
            raise BridgeError(OUTDATED)
        restored = rules.restore_secrets(edited.text, words)
        is_changed = await replies.change(reply_id, lambda reply: rules.correct_transcript(reply, restored))
        reply = replies.get(reply_id)
        if not is_changed and not (reply and rules.is_transcript_shown(reply)):
            raise BridgeError(OUTDATED)
