"""The results that the history commands show. The history process imports this too, so it loads no discord.py."""

import io
import zipfile
from dataclasses import dataclass
from typing import Literal

from bridge.base.model import ChatHead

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

    chats: int
    prompts: int
    calls: int
    failures: int
    files: int
    added: int
    removed: int
    tools: dict[str, int]  # most used first
    models: dict[str, int]
    tokens: tuple[int, int] | None  # in and out, as far as Cursor recorded them


@dataclass(frozen=True, slots=True)
class RankedMatch:
    """A chat that matches the words of a query."""

    chat: ChatHead
    excerpt: str  # redacted, and empty when only the title matches
    highlights: tuple[tuple[int, int], ...]
    missing: tuple[str, ...]  # of the query's words
    is_nearest: bool  # no chat has them all
