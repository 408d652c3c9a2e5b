"""Every headless chat, kept on disk. A chat is shown to its thread only as far as it has been saved."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

from bridge.cursor.layouts.headless import HeadlessRecord
from bridge.headless.chat import HeadlessChat
from bridge.headless.transcripts import BubbleRow, Transcripts
from bridge.live import Choice
from bridge.model import Bubble, ChatHead

T = TypeVar("T")

CUT_OFF = "The bridge was stopped during this turn, and the agent with it. Write here to go on."


@dataclass(frozen=True, slots=True)
class SavedEnd:
    record: HeadlessRecord
    prompts: list[int]  # their positions
    start: int
    bubbles: list[Bubble]


class Library:
    def __init__(self, path: Path, now: Callable[[], float]) -> None:
        self._transcripts, self._now = Transcripts(path), now
        self._thread = ThreadPoolExecutor(1, "transcripts")  # one, so that writes and reads keep their order
        self._loading, self._is_loaded = asyncio.Lock(), False
        self.chats: dict[str, HeadlessChat] = {}
        self.offers: dict[str, list[Choice]] = {}
        self.on_change: Callable[[str, bool], None] = lambda chat_id, is_only_words: None

    async def load(self) -> None:
        """Does nothing once it has succeeded. A turn that is stored as running was cut off by a crash."""
        async with self._loading:
            if self._is_loaded:
                return
            records, self.offers = await self._run(self._transcripts.load)
            for kept in records:
                chat = self.chats[kept.head.id] = self._make_chat(kept)
                if kept.status == "running":
                    start = (await self._run(self._transcripts.list_prompts, chat.id))[-1] + 1
                    chat.take_over(start, await self._run(self._transcripts.read, chat.id, start, True))
                    chat.end("failed", CUT_OFF)
            self._is_loaded = True

    def draft(self, head: ChatHead, profile: str) -> HeadlessChat:
        """A chat that is nowhere until it is added to `chats`."""
        return self._make_chat(HeadlessRecord(head, profile))

    async def read(self, chat: HeadlessChat, start: int | None = None) -> SavedEnd:
        """Save a chat, and read it back from position `start` or its last prompt."""
        is_unsaved = chat.is_unsaved
        kept, rows = chat.take_unsaved()
        try:
            return await asyncio.shield(self._run(self._save_and_read, kept, rows if is_unsaved else None, start))
        except Exception:
            chat.keep_unsaved(rows)
            raise

    async def read_whole(self, chat: HeadlessChat) -> list[Bubble]:
        await self.read(chat)
        return await self._run(self._transcripts.read, chat.id, 0)

    async def keep_offers(self, offers: dict[str, list[Choice]]) -> None:
        if self.offers | offers != self.offers:
            await self._run(self._transcripts.save_offers, offers)
            self.offers |= offers

    def name_choice(self, setting: str, value: str) -> str:
        """Return the name under which the agent offers a model or a mode."""
        return next((choice.name for choice in self.offers.get(setting, ()) if choice.value == value), value)

    async def close(self) -> None:
        try:
            for chat in [chat for chat in self.chats.values() if chat.is_unsaved]:
                await self.read(chat)
        finally:
            await self._run(self._transcripts.close)
            self._thread.shutdown()

    def _make_chat(self, kept: HeadlessRecord) -> HeadlessChat:
        def changed(chat_id: str, is_only_words: bool) -> None:
            self.on_change(chat_id, is_only_words)

        return HeadlessChat(kept, self._now, changed, partial(self.name_choice, "model"))

    def _run(self, work: Callable[..., T], *arguments: object) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self._thread, work, *arguments)

    def _save_and_read(self, kept: HeadlessRecord, rows: list[BubbleRow] | None, start: int | None) -> SavedEnd:
        if rows is not None:
            self._transcripts.save(kept, rows)
        prompts = self._transcripts.list_prompts(kept.head.id)
        start = min(prompts[-1], kept.length if start is None else start)
        return SavedEnd(kept, prompts, start, self._transcripts.read(kept.head.id, start))
