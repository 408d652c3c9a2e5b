"""Writes and reads the transcripts of headless chats for the daemon."""

import sqlite3
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from bridge.base.live import Choice
from bridge.base.model import Bubble
from bridge.base.paths import private_dir
from bridge.base.versioning import migrate
from bridge.cursor.layouts.headless import TRANSCRIPT_MIGRATIONS, HeadlessRecord
from bridge.errors import BridgeError

_CANNOT_OPEN = "The transcripts of headless chats cannot be opened ({cause}), and {name} was left untouched. {fix}"
_MOVE_THE_FILE = "If the disk has room, move that file out of the bridge's state folder, and restart the bridge."

BubbleRow = tuple[int, Bubble, Bubble]  # its position, as a thread shows it, and whole


class Transcripts:
    """The daemon's connection to `headless.db`, which the first write creates. It blocks: use one thread at a time."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._connection: sqlite3.Connection | None = None

    def load(self) -> tuple[list[HeadlessRecord], dict[str, list[Choice]]]:
        """Return every chat, and the choices that the agent last offered for each setting."""
        if not self._path.exists():
            return [], {}
        try:
            chats = self._connect().execute("SELECT record FROM chats").fetchall()
            offers = self._connect().execute("SELECT setting, choices FROM offers").fetchall()
            return (
                [msgspec.json.decode(raw, type=HeadlessRecord) for (raw,) in chats],
                {setting: msgspec.json.decode(raw, type=list[Choice]) for setting, raw in offers},
            )
        except (sqlite3.Error, msgspec.DecodeError) as error:
            raise BridgeError(_CANNOT_OPEN.format(cause=error, name=self._path.name, fix=_MOVE_THE_FILE)) from None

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

    def save_offers(self, offers: Mapping[str, Sequence[Choice]]) -> None:
        """Store the choices that the agent offers for these settings."""
        with self._connect() as connection:
            rows = [(setting, msgspec.json.encode(choices)) for setting, choices in offers.items()]
            connection.executemany("REPLACE INTO offers VALUES (?, ?)", rows)

    def list_prompts(self, chat_id: str) -> list[int]:
        """Return the positions of a chat's prompts, in order."""
        sql = "SELECT position FROM bubbles WHERE chat_id = ? AND is_prompt ORDER BY position"
        return [position for (position,) in self._connect().execute(sql, (chat_id,))]

    def read(self, chat_id: str, start: int, is_whole: bool = False) -> list[Bubble]:
        """Return a chat's bubbles from position `start` on, as a thread shows them or, with `is_whole`, uncut."""
        column = "coalesce(whole, shown)" if is_whole else "shown"
        sql = f"SELECT {column} FROM bubbles WHERE chat_id = ? AND position >= ? ORDER BY position"
        return [msgspec.json.decode(raw, type=Bubble) for (raw,) in self._connect().execute(sql, (chat_id, start))]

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
