"""Holds every headless chat, and keeps its transcript in `headless.db`. A thread is shown only what has been saved."""

import asyncio
import sqlite3
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

import msgspec

from bridge.base.head import ChatHead
from bridge.base.model import Bubble
from bridge.base.paths import private_dir
from bridge.base.versioning import migrate
from bridge.cursor.layouts.headless import TRANSCRIPT_MIGRATIONS, HeadlessRecord
from bridge.daemon.agents.acp.chat import BubbleRow, HeadlessChat
from bridge.daemon.agents.acp.roster import NamedAgent
from bridge.daemon.protocols import Choice
from bridge.errors import BridgeError

T = TypeVar("T")
Offers = dict[str, dict[str, list[Choice]]]  # by agent, and then by setting

_CANNOT_OPEN = "The transcripts of headless chats cannot be opened ({cause}), and {name} was left untouched. {fix}"
_MOVE_THE_FILE = "If the disk has room, move that file out of the bridge's state folder, and restart the bridge."
CUT_OFF = "The bridge was stopped during this turn, and the agent with it. Write here to go on."
CRASHED = "The bridge crashed or was killed during this turn, or its machine went down. Write here to go on."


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
        self._saving = asyncio.Lock()  # a chat is marked as saved while its write, which may yet fail, is under way
        self.chats: dict[str, HeadlessChat] = {}
        self.offers: Offers = {}
        self.on_change: Callable[[str, bool], None] = lambda chat_id, is_text_only: None

    async def load(self, original: NamedAgent) -> None:
        """Load the chats from disk, unless that is done. A turn that a crash has left running is ended as failed.

        The chats from before agents had names become those of `original`, for good.
        """
        async with self._loading:
            if self._is_loaded:
                return
            records, self.offers = await self._run_in_thread(self._transcripts.load, original)
            for chat_record in records:
                chat = self.chats[chat_record.head.id] = self._make_chat(chat_record)
                if chat_record.status == "running":
                    start = (await self._run_in_thread(self._transcripts.list_prompts, chat.id))[-1] + 1
                    chat.restore_turn(start, await self._run_in_thread(self._transcripts.read, chat.id, start, True))
                    chat.cut_off(CRASHED)
            self._is_loaded = True

    def draft(self, head: ChatHead, profile: str) -> HeadlessChat:
        """Return a new chat, which is neither listed nor saved until it is added to `chats`."""
        return self._make_chat(HeadlessRecord(head, profile))

    async def read(self, chat: HeadlessChat, start: int | None = None) -> SavedChat:
        """Save a chat, and read it back from position `start` or its last prompt."""
        async with self._saving:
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

    async def read_bubble(self, chat: HeadlessChat, position: int) -> Bubble:
        """Return one saved bubble of a chat, uncut."""
        return await self._run_in_thread(self._transcripts.read_bubble, chat.id, position)

    async def save_offers(self, agent: str, offers: dict[str, list[Choice]]) -> None:
        """Store the models and modes that an agent offers, if they have changed."""
        known = self.offers.setdefault(agent, {})
        if known | offers != known:
            await self._run_in_thread(self._transcripts.save_offers, agent, offers)
            known |= offers

    def list_offers(self, agent: str, setting: str) -> list[Choice]:
        """Return the models or modes that an agent last offered, or none if it has never run."""
        return self.offers.get(agent, {}).get(setting, [])

    def name_choice(self, agent: str, setting: str, value: str) -> str:
        """Return the name under which the agent offers a model or a mode."""
        return next((choice.name for choice in self.list_offers(agent, setting) if choice.value == value), value)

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

        return HeadlessChat(chat_record, self._now, changed, partial(self.name_choice, chat_record.head.agent, "model"))

    def _run_in_thread(self, work: Callable[..., T], *arguments: object) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self._thread, work, *arguments)

    def _save_and_read(self, chat_record: HeadlessRecord, rows: list[BubbleRow] | None, start: int | None) -> SavedChat:
        if rows is not None:
            self._transcripts.save(chat_record, rows)
        prompts = self._transcripts.list_prompts(chat_record.head.id)
        start = min(prompts[-1], chat_record.length if start is None else start)
        return SavedChat(chat_record, prompts, start, self._transcripts.read(chat_record.head.id, start))


class Transcripts:
    """The daemon's connection to `headless.db`, which the first write creates. It blocks: use one thread at a time."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._connection: sqlite3.Connection | None = None

    def load(self, original: NamedAgent) -> tuple[list[HeadlessRecord], Offers]:
        """Return every chat, and the choices that each agent last offered. A chat with no agent gets `original`."""
        if not self._path.exists():
            return [], {}
        try:
            chats = self._connect().execute("SELECT record FROM chats").fetchall()
            records = [msgspec.json.decode(raw, type=HeadlessRecord) for (raw,) in chats]
            if unnamed := [record for record in records if not record.head.agent]:
                self._name_agent(unnamed, original)
            offers: Offers = {}
            for agent, setting, raw in self._connect().execute("SELECT agent, setting, choices FROM offers"):
                offers.setdefault(agent, {})[setting] = msgspec.json.decode(raw, type=list[Choice])
            return records, offers
        except (sqlite3.Error, msgspec.DecodeError) as error:
            raise BridgeError(_CANNOT_OPEN.format(cause=error, name=self._path.name, fix=_MOVE_THE_FILE)) from None

    def _name_agent(self, records: Sequence[HeadlessRecord], agent: NamedAgent) -> None:
        """Give these chats, and the offers that have no agent, to that agent, in one transaction."""
        with self._connect() as connection:
            connection.execute("UPDATE OR REPLACE offers SET agent = ? WHERE agent = ''", (agent.name,))
            for record in records:
                record.head, record.program = replace(record.head, agent=agent.name), agent.program
                connection.execute("REPLACE INTO chats VALUES (?, ?)", (record.head.id, msgspec.json.encode(record)))

    def save(self, record: HeadlessRecord, rows: Sequence[BubbleRow]) -> None:
        """Write a chat's record and its new or changed bubbles, in one transaction."""
        encode, chat_id = msgspec.json.encode, record.head.id
        values = [
            (chat_id, position, whole.role == "user", encode(shown), None if shown == whole else encode(whole))
            for position, shown, whole in rows
        ]
        with self._connect() as connection:
            connection.execute("REPLACE INTO chats VALUES (?, ?)", (chat_id, encode(record)))
            connection.executemany("REPLACE INTO bubbles VALUES (?, ?, ?, ?, ?)", values)

    def save_offers(self, agent: str, offers: Mapping[str, Sequence[Choice]]) -> None:
        """Store the choices that the agent offers for these settings."""
        with self._connect() as connection:
            rows = [(agent, setting, msgspec.json.encode(choices)) for setting, choices in offers.items()]
            connection.executemany("REPLACE INTO offers VALUES (?, ?, ?)", rows)

    def list_prompts(self, chat_id: str) -> list[int]:
        """Return the positions of a chat's prompts, in order."""
        sql = "SELECT position FROM bubbles WHERE chat_id = ? AND is_prompt ORDER BY position"
        return [position for (position,) in self._connect().execute(sql, (chat_id,))]

    def read(self, chat_id: str, start: int, is_whole: bool = False) -> list[Bubble]:
        """Return a chat's bubbles from position `start` on, as a thread shows them or, with `is_whole`, uncut."""
        column = "coalesce(whole, shown)" if is_whole else "shown"
        sql = f"SELECT {column} FROM bubbles WHERE chat_id = ? AND position >= ? ORDER BY position"
        return [msgspec.json.decode(raw, type=Bubble) for (raw,) in self._connect().execute(sql, (chat_id, start))]

    def read_bubble(self, chat_id: str, position: int) -> Bubble:
        """Return the bubble at that position of a chat, uncut."""
        sql = "SELECT coalesce(whole, shown) FROM bubbles WHERE chat_id = ? AND position = ?"
        return msgspec.json.decode(self._connect().execute(sql, (chat_id, position)).fetchone()[0], type=Bubble)

    def close(self) -> None:
        """Close the file. The next use opens it again."""
        if self._connection:
            self._connection.close()
            self._connection = None

    def _connect(self) -> sqlite3.Connection:
        if self._connection is None:
            private_dir(self._path.parent)
            if not self._path.exists():
                self._path.touch(mode=0o600)
            connection = sqlite3.connect(self._path, check_same_thread=False)
            try:
                self._check_and_migrate(connection)
            except BaseException:
                connection.close()
                raise
            self._connection = connection
        return self._connection

    def _check_and_migrate(self, connection: sqlite3.Connection) -> None:
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        if version > len(TRANSCRIPT_MIGRATIONS):
            cause, fix = "a newer cursor-bridge wrote them", "Upgrade cursor-bridge."
            raise BridgeError(_CANNOT_OPEN.format(cause=cause, name=self._path.name, fix=fix))
        # What a power cut took from a transcript would look like a rewind to its thread.
        connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")
        migrate(connection, TRANSCRIPT_MIGRATIONS)
