"""Runs each history job in a process of its own, and defines its results. It loads no discord.py.

A thread would hold the GIL through a first search, and the daemon would keep the library's memory for good.
"""

import asyncio
import contextlib
import io
import time
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from bridge.base.async_processes import call_once
from bridge.base.head import ChatHead
from bridge.base.processes import module_command
from bridge.base.redact import list_hidden_values
from bridge.daemon.replies.briefing import ChatRecap
from bridge.daemon.replies.notes import TakenBack
from bridge.daemon.settings import Settings
from bridge.errors import BridgeError

Format = Literal["markdown", "html", "json"]
Scope = Literal["turn", "edited turn", "chat"]  # of edits: the last turn, the last that has any, or all


@dataclass(frozen=True, slots=True)
class Upload:
    """A file to attach to an answer."""

    name: str
    data: bytes

    def to_zip(self) -> "Upload":
        """Return a zip archive that holds this one file."""
        packed = io.BytesIO()
        with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(self.name, self.data)
        return Upload(f"{self.name}.zip", packed.getvalue())


@dataclass(frozen=True, slots=True)
class ExactMatch:
    """A chat that contains exactly the text searched for."""

    chat: ChatHead
    excerpt: tuple[str, str, str]  # before the first match, the match, and after it; redacted
    lines: int


@dataclass(frozen=True, slots=True)
class Exchange:
    """A turn's prompt and its last prose. Either may be empty."""

    prompt: str
    answer: str = ""


@dataclass(frozen=True, slots=True)
class ChangedFile:
    """One file's lines added and removed, over all of the edits asked about."""

    path: str
    added: int
    removed: int
    note: str = ""


@dataclass(frozen=True, slots=True)
class Changes:
    """The files that an agent edited in a turn or a chat, and their patch."""

    files: tuple[ChangedFile, ...]
    patch: Upload  # redacted
    turns_ago: int = 0


@dataclass(frozen=True, slots=True)
class Stats:
    """The totals that `/stats` shows."""

    scope: str  # such as "3 chats and 1 subagent"
    prompts: int
    calls: int
    failures: int
    files: int
    added: int
    removed: int
    tools: dict[str, int]  # most used first
    models: dict[str, int]
    tokens: tuple[int, int] | None  # in and out, as far as Cursor recorded them
    tokens_note: str  # says so if that total is partial
    context: str = ""  # as the agent reported it, for one chat
    cost: str = ""


@dataclass(frozen=True, slots=True)
class RankedMatch:
    """A chat that matches the words of a query."""

    chat: ChatHead
    excerpt: str  # redacted, and empty when only the title matches
    highlights: tuple[tuple[int, int], ...]
    missing: tuple[str, ...]  # of the query's words
    is_nearest: bool  # no chat has them all


T = TypeVar("T")

COMMAND = module_command("bridge.daemon.discord.history.jobs")
MAX_JOBS_AT_ONCE = 2
JOB_TIMEOUT_SECONDS = 780  # an interaction can be answered for 15 minutes
CHAT_CACHE_SECONDS = 60
TOO_SLOW = "That took too long to answer here. Run it at the desk with `cursor-bridge`."


class HistoryRunner:
    """Answers Discord's questions about old chats by running the methods of `HistoryJobs` in child processes."""

    def __init__(self, settings: Settings, collect_taken_back: Callable[[], TakenBack]) -> None:
        self._collect_taken_back = collect_taken_back
        self._cursor = settings.cursor
        self._slots = asyncio.Semaphore(MAX_JOBS_AT_ONCE)
        self._chats: list[ChatHead] = []
        self._listing: asyncio.Task[None] | None = None
        self._listed_at = 0.0

    async def search(self, query: str, workspace: str | None, max_chats: int) -> list[ExactMatch]:
        """Return the chats that contain exactly the text."""
        return await self._run(list[ExactMatch], "search", query, workspace, max_chats)

    async def find(self, query: str, workspace: str | None, max_chats: int) -> list[RankedMatch]:
        """Return the chats that best match the query's words."""
        return await self._run(list[RankedMatch], "find", query, workspace, max_chats)

    async def chats(self) -> list[ChatHead]:
        """List the chats that the config allows."""
        self._chats = await self._run(list[ChatHead], "chats")
        return self._chats

    async def cached_chats(self, timeout: float) -> list[ChatHead]:
        """Return the cached chats, waiting up to `timeout` for a refresh."""

        async def list_again() -> None:
            with contextlib.suppress(BridgeError):  # the command that follows reports it
                await self.chats()

        if self._listing is None or (self._listing.done() and time.monotonic() - self._listed_at > CHAT_CACHE_SECONDS):
            self._listing, self._listed_at = asyncio.create_task(list_again()), time.monotonic()
        await asyncio.wait([self._listing], timeout=timeout)
        return self._chats

    async def last_turns(self, chat_id: str) -> list[Exchange] | None:
        """Return the last turns of a stored chat, or None if the chat can have a thread instead."""
        return await self._run(list[Exchange], "last_turns", chat_id)

    async def recall(self, chat_id: str) -> ChatRecap:
        """Return what a new chat is told of the one that it continues."""
        return await self._run(ChatRecap, "recall", chat_id)

    async def changes(self, chat_id: str, scope: Scope) -> Changes:
        """Return the files that a chat's agent edited within `scope`, with their patch."""
        return await self._run(Changes, "changes", chat_id, scope)

    async def export(self, chat_id: str, format: Format) -> Upload:
        """Return a chat's export as a file to attach."""
        return await self._run(Upload, "export", chat_id, format)

    async def stats(self, chat_id: str | None, workspace: str | None) -> Stats:
        """Return the totals of one chat, one workspace or all chats."""
        return await self._run(Stats, "stats", chat_id, workspace)

    async def _run(self, _: type[T], job: str, *arguments: Any) -> T:
        """Run the job of that name, and return its result or raise its BridgeError. The first argument is its type."""
        try:
            async with asyncio.timeout(JOB_TIMEOUT_SECONDS), self._slots:
                result: T = await call_once(
                    COMMAND, self._cursor, self._collect_taken_back(), job, arguments, list_hidden_values()
                )
        except TimeoutError:
            raise BridgeError(TOO_SLOW) from None
        return result
