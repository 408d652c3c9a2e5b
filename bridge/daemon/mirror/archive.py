"""Whether a thread should be open. Knows what has happened to it, and nothing of how Discord is asked."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

from bridge.base.model import ChatHead

Closer = Literal["cursor", "user", "discord", "cap", "unknown"]
ThreadStep = Literal["idle", "post", "reopen", "archive", "explain"]
ThreadEvent = Literal[
    "chat_archived",  # or deleted
    "chat_unarchived",
    "new_turn",
    "user_opens",
    "user_closes",
    "evicted",  # to make room under the server's cap on active threads
    "kept_active",
    "reopening",
    "we_archived",
]


@dataclass(frozen=True, slots=True)
class ThreadState:
    """Whether a thread is archived and by whom, and what we intend to do about it."""

    closed_by: Closer | None = None  # None while open
    is_locked: bool = False
    # Recorded before we act, so that after a crash our own change is not taken for the user's.
    intent: Literal["open", "cursor", "user", "cap"] | None = None


def state_after(state: ThreadState, event: ThreadEvent) -> ThreadState:
    """Return a thread's state after an event."""
    reopened = replace(state, intent="open" if state.closed_by else None)
    match event:
        case "chat_archived":
            return replace(state, intent="cursor")
        case "chat_unarchived" | "user_opens":
            return reopened
        case "new_turn" if "cursor" not in (state.intent, state.closed_by):
            return reopened
        case "user_closes" if state.intent != "cursor":
            return replace(state, intent="user")
        case "evicted" if state.intent is None and state.closed_by is None:
            return replace(state, intent="cap")
        case "kept_active" if state.intent is None and state.closed_by == "discord":
            return reopened
        case "reopening":
            return replace(state, closed_by=None, intent=state.intent or "open")
        case "we_archived" if state.intent is not None and state.intent != "open":
            return replace(state, closed_by=state.intent, intent=None)
        case "we_archived":  # the intent changed while the request was under way
            return replace(state, closed_by="cap", intent="open")
    return state


def state_as_reported(state: ThreadState, is_archived: bool, is_locked: bool) -> ThreadState:
    """Return the state corrected by what Discord reports of the thread."""
    state = replace(state, is_locked=is_locked)
    if not is_archived:
        return replace(state, closed_by=None, intent=None if state.intent == "open" else state.intent)
    return state if state.closed_by else replace(state, closed_by="unknown")


def state_with_closer(state: ThreadState, closer: Closer) -> ThreadState:
    """Record who archived the thread, if that was unknown."""
    return replace(state, closed_by=closer) if state.closed_by == "unknown" else state


def next_step(state: ThreadState, has_work: bool) -> ThreadStep:
    """Decide what to do next with a thread.

    `has_work`: it has posts waiting. "explain" means finding out who archived it.
    """
    if state.is_locked:
        return "idle"
    if state.intent == "open":
        return "reopen"
    if state.closed_by is None:
        if has_work:
            return "post"
        return "archive" if state.intent else "idle"
    if state.intent:
        return "reopen" if has_work and state.intent == "cursor" else "archive"
    if state.closed_by == "unknown":
        return "explain"
    return "reopen" if has_work and state.closed_by in ("discord", "cap") else "idle"


def could_be_automatic(idle_seconds: float, auto_archive_minutes: int) -> bool:
    """Return whether a thread was idle long enough for Discord to have archived it by itself."""
    return idle_seconds >= 0.9 * auto_archive_minutes * 60


def worth_keeping_active(heads: Iterable[ChatHead], count: int, hours: float, now: float) -> set[str]:
    """Return the ids of the chats whose threads stay open: the newest `count`, and any used within `hours`."""

    def recency(head: ChatHead) -> float:
        return head.updated_at or head.created_at or 0

    chats = [head for head in heads if not (head.is_archived or head.is_draft or head.is_subagent)]
    chats.sort(key=recency, reverse=True)
    return {head.id for rank, head in enumerate(chats) if rank < count or now - recency(head) <= hours * 3600}
