"""What `find_sessions` returns."""

from dataclasses import dataclass
from typing import Literal

from bridge.history.types import Session

MatchKind = Literal["title", "prompt", "prose", "change", "file", "command"]


@dataclass(frozen=True, slots=True)
class FindMatch:
    """An excerpt that shows why a chat was found."""

    kind: MatchKind  # "change" is a file that was edited or deleted, and "file" one that was only looked at
    text: str  # one line, with "…" where it was cut
    highlights: list[tuple[int, int]]  # slices of `text`, in order and apart
    message_index: int | None  # None for a title
    session_id: str  # the chat that holds it: the one that was found, or a subagent of it


@dataclass(frozen=True, slots=True)
class FindResult:
    """One chat that was found, and why."""

    session: Session
    score: float  # higher is better, among the results of one query
    matches: list[FindMatch]  # best first
    missing: list[str]  # the query's words that this chat lacks; seldom any, unless `is_nearest`
    is_nearest: bool = False  # no chat has every word
