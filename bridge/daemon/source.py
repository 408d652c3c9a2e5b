"""The Cursor reader on a thread of its own, which no search or export ever shares."""

import asyncio
import logging
import time
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from bridge.cursor import process
from bridge.cursor.live import LiveReader
from bridge.cursor.watch import unlisted
from bridge.model import ChatView, Scan

log = logging.getLogger(__name__)

T = TypeVar("T")

PROCESS_CHECK_SECONDS = 30
PROCESS_WAIT_SECONDS = 0.5


class Source:
    def __init__(self, reader: LiveReader) -> None:
        self._reader = reader
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="cursor-reader")
        self._started_at: float | None = None
        self._asked_at = float("-inf")
        self._asking: asyncio.Task[None] | None = None

    async def call(self, function: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, function)

    async def scan(self, follow: Mapping[str, str], hints: Collection[str], is_timed: bool = True) -> Scan:
        return await self.call(lambda: self._reader.scan(follow, hints, is_timed))

    def make_way(self) -> None:
        self._reader.make_way()

    async def view(self, chat_id: str, start: int | None = None) -> ChatView | None:
        return await self.call(lambda: self._reader.view(chat_id, start))

    async def has_bubble_beyond(self, view: ChatView, since: float) -> bool:
        return await self.call(lambda: unlisted.has_bubble_beyond(self._reader.global_db(), view, since))

    async def focused_chat(self, workspace: str) -> str | None:
        return await self.call(lambda: self._reader.focused_chat(workspace))

    async def watch_dirs(self) -> list[Path]:
        return await self.call(self._reader.watch_dirs)

    def user_dir(self) -> Path:
        return self._reader.user_dir()

    async def cursor_started_at(self) -> float | None:
        """Only a hint. While the process list fails or hangs, its last answer stands."""
        is_asking = self._asking is not None and not self._asking.done()
        if not is_asking and time.monotonic() - self._asked_at > PROCESS_CHECK_SECONDS:
            self._asking = asyncio.create_task(asyncio.to_thread(self._read_process_list))
            await asyncio.wait([self._asking], timeout=PROCESS_WAIT_SECONDS)
        return self._started_at

    def _read_process_list(self) -> None:
        try:
            self._started_at = process.started_at()
        except Exception as error:
            log.debug("The process list cannot be read: %r", error)
        self._asked_at = time.monotonic()

    async def close(self) -> None:
        await self.call(self._reader.close)
        self._thread.shutdown()
