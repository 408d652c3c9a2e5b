"""Runs the Cursor reader on a thread of its own, which no search or export ever shares."""

import asyncio
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from bridge.base.model import ChatView
from bridge.cursor.watch import window
from bridge.cursor.watch.reader import LiveReader, Scan

T = TypeVar("T")


class EditorDisk:
    """Cursor's databases, read without blocking the event loop. Reads happen one at a time, in order."""

    def __init__(self, reader: LiveReader) -> None:
        self._reader = reader
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="cursor-reader")

    async def _call(self, function: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, function)

    async def scan(self, follow: Mapping[str, str], hints: Collection[str], is_timed: bool = True) -> Scan:
        """Poll for changed chats, as `LiveReader.scan` does."""
        return await self._call(lambda: self._reader.scan(follow, hints, is_timed))

    def make_way(self) -> None:
        """Have the scan that is under way put off all that can wait, since a `view` is coming."""
        self._reader.make_way()

    async def view(self, chat_id: str, start: int | None = None) -> ChatView | None:
        """Read one chat afresh, as `LiveReader.view` does."""
        return await self._call(lambda: self._reader.view(chat_id, start))

    async def has_bubble_beyond(self, view: ChatView, since: float) -> bool:
        """Return whether Cursor has stored a bubble since `since` that the view does not list yet."""
        return await self._call(lambda: window.has_bubble_beyond(self._reader.global_db(), view, since))

    async def find_held(self, chat_ids: Collection[str]) -> set[str]:
        """Return those of the chats that are the editor's, as far as is known."""
        return await self._call(lambda: self._reader.find_held(chat_ids))

    async def focused_chat(self, workspace: str) -> str | None:
        """Return the id of the chat that Cursor last saved as focused in a workspace."""
        return await self._call(lambda: self._reader.focused_chat(workspace))

    async def watch_dirs(self) -> list[Path]:
        """Return the folders in which a change means that Cursor has written something."""
        return await self._call(self._reader.watch_dirs)

    def global_db(self) -> Path:
        """Return the path of Cursor's global database."""
        return self._reader.global_db()

    def user_dir(self) -> Path:
        """Return the path of Cursor's User folder."""
        return self._reader.user_dir()

    async def close(self) -> None:
        """Close the databases, and end the thread."""
        await self._call(self._reader.close)
        self._thread.shutdown()
