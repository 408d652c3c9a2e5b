"""Loads and saves the headless chats. A thread is shown only what has been saved."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

from bridge.base.live import Choice
from bridge.base.model import Bubble, ChatHead
from bridge.cursor.layouts.headless import HeadlessRecord
from bridge.daemon.agents.acp.chat import HeadlessChat
from bridge.daemon.agents.acp.transcripts import BubbleRow, Transcripts

T = TypeVar("T")

CUT_OFF = "The bridge was stopped during this turn, and the agent with it. Write here to go on."


@dataclass(frozen=True, slots=True)
class SavedChat:
    """A chat as it is on disk: its record, and its bubbles from position `start` on."""

    record: HeadlessRecord
    prompts: list[int]  # their positions
    start: int
    bubbles: list[Bubble]


class ChatLibrary:
    """Holds every headless chat in memory, and reads and writes their transcripts off the event loop."""

    def __init__(self, path: Path, now: Callable[[], float]) -> None:
        self._transcripts, self._now = Transcripts(path), now
        self._thread = ThreadPoolExecutor(1, "transcripts")  # one, so that writes and reads keep their order
        self._loading, self._is_loaded = asyncio.Lock(), False
        self.chats: dict[str, HeadlessChat] = {}
        self.offers: dict[str, list[Choice]] = {}
        self.on_change: Callable[[str, bool], None] = lambda chat_id, is_text_only: None

    async def load(self) -> None:
        """Load the chats from disk, unless that is done. A turn that a crash has left running is ended as failed."""
        async with self._loading:
            if self._is_loaded:
                return
            records, self.offers = await self._run_in_thread(self._transcripts.load)
            for chat_record in records:
                chat = self.chats[chat_record.head.id] = self._make_chat(chat_record)
                if chat_record.status == "running":
                    start = (await self._run_in_thread(self._transcripts.list_prompts, chat.id))[-1] + 1
                    chat.restore_turn(start, await self._run_in_thread(self._transcripts.read, chat.id, start, True))
                    chat.end("failed", CUT_OFF)
            self._is_loaded = True

    def draft(self, head: ChatHead, profile: str) -> HeadlessChat:
        """Return a new chat, which is neither listed nor saved until it is added to `chats`."""
        return self._make_chat(HeadlessRecord(head, profile))

    async def read(self, chat: HeadlessChat, start: int | None = None) -> SavedChat:
        """Save a chat, and read it back from position `start` or its last prompt."""
        is_unsaved = chat.is_unsaved
        chat_record, rows = chat.take_unsaved()
        try:
            return await asyncio.shield(
                self._run_in_thread(self._save_and_read, chat_record, rows if is_unsaved else None, start)
            )
        except Exception:
            chat.restore_unsaved(rows)
            raise

    async def read_whole(self, chat: HeadlessChat) -> list[Bubble]:
        """Save a chat, and return all its bubbles as a thread shows them."""
        await self.read(chat)
        return await self._run_in_thread(self._transcripts.read, chat.id, 0)

    async def save_offers(self, offers: dict[str, list[Choice]]) -> None:
        """Store the models and modes that an agent offers, if they have changed."""
        if self.offers | offers != self.offers:
            await self._run_in_thread(self._transcripts.save_offers, offers)
            self.offers |= offers

    def name_choice(self, setting: str, value: str) -> str:
        """Return the name under which the agent offers a model or a mode."""
        return next((choice.name for choice in self.offers.get(setting, ()) if choice.value == value), value)

    async def close(self) -> None:
        """Save the unsaved chats, and close the database."""
        try:
            for chat in [chat for chat in self.chats.values() if chat.is_unsaved]:
                await self.read(chat)
        finally:
            await self._run_in_thread(self._transcripts.close)
            self._thread.shutdown()

    def _make_chat(self, chat_record: HeadlessRecord) -> HeadlessChat:
        def changed(chat_id: str, is_text_only: bool) -> None:
            self.on_change(chat_id, is_text_only)

        return HeadlessChat(chat_record, self._now, changed, partial(self.name_choice, "model"))

    def _run_in_thread(self, work: Callable[..., T], *arguments: object) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self._thread, work, *arguments)

    def _save_and_read(self, chat_record: HeadlessRecord, rows: list[BubbleRow] | None, start: int | None) -> SavedChat:
        if rows is not None:
            self._transcripts.save(chat_record, rows)
        prompts = self._transcripts.list_prompts(chat_record.head.id)
        start = min(prompts[-1], chat_record.length if start is None else start)
        return SavedChat(chat_record, prompts, start, self._transcripts.read(chat_record.head.id, start))
