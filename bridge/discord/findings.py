"""What the Cursor side hands to the commands. The history process imports this too, so it loads no discord.py."""

import io
import zipfile
from dataclasses import dataclass
from typing import Literal

from bridge.model import ChatHead

Format = Literal["markdown", "html", "json"]
Scope = Literal["turn", "edited turn", "chat"]  # of edits: the last turn, the last that has any, or all


@dataclass(frozen=True, slots=True)
class Upload:
    name: str
    data: bytes

    def to_zip(self) -> "Upload":
        """Return a zip archive that holds this one file."""
        packed = io.BytesIO()
        with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(self.name, self.data)
        return Upload(f"{self.name}.zip", packed.getvalue())


@dataclass(frozen=True, slots=True)
class Hit:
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
    path: str
    added: int
    removed: int
    note: str = ""


@dataclass(frozen=True, slots=True)
class Changes:
    files: tuple[ChangedFile, ...]
    patch: Upload  # redacted
    turns_ago: int = 0


@dataclass(frozen=True, slots=True)
class Stats:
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
class Found:
    chat: ChatHead
    excerpt: str  # redacted, and empty when only the title matches
    highlights: tuple[tuple[int, int], ...]
    missing: tuple[str, ...]  # of the query's words
    is_nearest: bool  # no chat has them all
