"""Runs each history job in a process of its own.

A thread would hold the GIL through a first search, and the daemon would keep the library's memory for good.
"""

import asyncio
import contextlib
import os
import pickle
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any, TypeVar

from bridge.base.model import ChatHead
from bridge.daemon.discord.history.findings import (
    Changes,
    ExactMatch,
    Exchange,
    Format,
    RankedMatch,
    Scope,
    Stats,
    Upload,
)
from bridge.daemon.replies.briefing import ChatRecap
from bridge.daemon.replies.take_backs import TakenBack
from bridge.daemon.settings import Settings
from bridge.errors import BridgeError

T = TypeVar("T")

MAX_JOBS_AT_ONCE = 2
JOB_TIMEOUT_SECONDS = 780  # an interaction can be answered for 15 minutes
CHAT_CACHE_SECONDS = 60
TOO_SLOW = "That took too long to answer here. Run it at the desk with `cursor-bridge`."


class HistoryRunner:
    """Implements the `History` protocol by running the methods of `HistoryJobs` in child processes."""

    def __init__(self, settings: Settings, collect_taken_back: Callable[[], TakenBack]) -> None:
        self._collect_taken_back = collect_taken_back
        self._cursor = settings.cursor
        self._slots = asyncio.Semaphore(MAX_JOBS_AT_ONCE)
        self._chats: list[ChatHead] = []
        self._listing: asyncio.Task[None] | None = None
        self._listed_at = 0.0

    async def search(self, query: str, workspace: str | None, max_chats: int) -> list[ExactMatch]:
        return await self._run(list[ExactMatch], "search", query, workspace, max_chats)

    async def find(self, query: str, workspace: str | None, max_chats: int) -> list[RankedMatch]:
        return await self._run(list[RankedMatch], "find", query, workspace, max_chats)

    async def chats(self) -> list[ChatHead]:
        self._chats = await self._run(list[ChatHead], "chats")
        return self._chats

    async def cached_chats(self, timeout: float) -> list[ChatHead]:
        async def list_again() -> None:
            with contextlib.suppress(BridgeError):  # the command that follows reports it
                await self.chats()

        if self._listing is None or (self._listing.done() and time.monotonic() - self._listed_at > CHAT_CACHE_SECONDS):
            self._listing, self._listed_at = asyncio.create_task(list_again()), time.monotonic()
        await asyncio.wait([self._listing], timeout=timeout)
        return self._chats

    async def last_turns(self, chat_id: str) -> list[Exchange] | None:
        return await self._run(list[Exchange], "last_turns", chat_id)

    async def recall(self, chat_id: str) -> ChatRecap:
        """Return what a new chat is told of the one that it continues."""
        return await self._run(ChatRecap, "recall", chat_id)

    async def changes(self, chat_id: str, scope: Scope) -> Changes:
        return await self._run(Changes, "changes", chat_id, scope)

    async def export(self, chat_id: str, format: Format) -> Upload:
        return await self._run(Upload, "export", chat_id, format)

    async def stats(self, chat_id: str | None, workspace: str | None) -> Stats:
        return await self._run(Stats, "stats", chat_id, workspace)

    async def _run(self, _: type[T], job: str, *arguments: Any) -> T:
        """Run the job of that name, and return its result or raise its BridgeError. The first argument is its type."""
        try:
            async with asyncio.timeout(JOB_TIMEOUT_SECONDS), self._slots:
                output = await _run_job_process(
                    pickle.dumps((self._cursor, self._collect_taken_back(), job, arguments))
                )
        except TimeoutError:
            raise BridgeError(TOO_SLOW) from None
        result: T | str = pickle.loads(output)
        if isinstance(result, str):
            raise BridgeError(result)
        return result


async def _run_job_process(request: bytes) -> bytes:
    """Start a job's process, give it the request, and return its output."""
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", "bridge.daemon.discord.history.jobs"),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env={name: value for name, value in os.environ.items() if not name.startswith("CURSOR_BRIDGE_DISCORD")},
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
    )
    try:
        output, errors = await process.communicate(request)
    finally:
        if process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
            await process.wait()
    if process.returncode:
        raise RuntimeError(f"A history job ended with {process.returncode}:\n{errors.decode(errors='replace')[-4000:]}")
    return output
