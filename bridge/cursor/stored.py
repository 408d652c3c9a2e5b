"""A chat as found on disk, before any of its bubbles is read."""

from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import Literal

from bridge.base.model import ChatHead

StorageKind = Literal["editor", "aichat", "workspace", "transcript", "store", "headless"]


@dataclass(frozen=True, slots=True)
class StoredChat:
    """A chat's head, and where its bubbles are stored."""

    head: ChatHead
    source: StorageKind
    path: Path  # the file that holds its bubbles
    stamp: str  # changes with its root or its file
    is_empty: bool = False
    is_running: bool = False  # can be left over from a crash
    workspace_id: str | None = None  # a folder of workspaceStorage
    utc_offset: int = 0  # seconds; only transcripts record one

    def moment(self, seconds: float | None) -> datetime | None:
        """Convert one of the chat's times to a datetime in the zone that it was recorded in."""
        return datetime.fromtimestamp(seconds, timezone(timedelta(seconds=self.utc_offset))) if seconds else None
