"""When a request that Discord refused or limited may be tried again, for each type of request."""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Literal

import discord

from bridge.daemon.discord import api
from bridge.daemon.discord.api import MAX_WAIT_SECONDS
from bridge.daemon.status.report import Problem
from bridge.daemon.wording import counted

if TYPE_CHECKING:
    from bridge.daemon.app import App


log = logging.getLogger(__name__)

RequestKind = Literal["send", "edit", "progress", "react", "join", "erase"]

_REFUSABLE_ACTS: dict[RequestKind, str] = {
    "edit": "edit its messages",
    "react": "react to replies",
    "join": "add you to a thread",
    "erase": "take out words that you took back",
}


def describe_rate_limit(act: str, seconds: float) -> str:
    """Return the sentence that tells the user how long a rate limit holds posts up."""
    wait = counted(math.ceil(seconds / 60), "minute")
    return f"Discord limits how fast the bot may {act}, so some posts wait for up to {wait}."


class Backoffs:
    """Tracks how long each chat's requests of each type must wait."""

    def __init__(self, app: "App") -> None:
        self._app = app
        self._until: dict[tuple[str, RequestKind], float] = {}
        self._pauses: dict[tuple[str, RequestKind], float] = {}  # the last pause after a failure, until one succeeds
        # An edit that fails backs off alone, so that it holds up no other. By chat and row: its end and its length.
        self._edit_backoffs: dict[str, dict[int, tuple[float, float]]] = {}

    def remaining(self, chat_id: str, *kinds: RequestKind) -> float:
        """Return the seconds until requests of all these types may be made again."""
        return max(0, *(self._until.get((chat_id, kind), 0) - time.monotonic() for kind in kinds))

    def list_failing_edits(self, chat_id: str) -> dict[int, float]:
        """Return, by row, the seconds until each of the chat's failed edits may be tried again."""
        backoffs = self._edit_backoffs.get(chat_id, {})
        return {row_id: max(until - time.monotonic(), 0) for row_id, (until, _) in backoffs.items()}

    def has_failed_edit(self, chat_id: str) -> bool:
        """Return whether an edit in the chat's thread has failed and has yet to succeed."""
        return (chat_id, "edit") in self._pauses or bool(self._edit_backoffs.get(chat_id))

    def start(self, chat_id: str, kind: RequestKind, seconds: float) -> None:
        """Block a chat's requests of one type for that many seconds."""
        now = time.monotonic()
        self._until = {key: until for key, until in self._until.items() if until > now}
        self._until[chat_id, kind] = now + seconds

    def end_refusals(self) -> set[str]:
        """Let what Discord refused be tried again at once. Return the chats that this concerns."""
        for key in self._pauses:
            self._until.pop(key, None)
        for backoffs in self._edit_backoffs.values():
            backoffs.update(dict.fromkeys(backoffs, (0, 0)))
        return {*(chat_id for chat_id, _ in self._pauses), *self._edit_backoffs}

    def forget(self, chat_id: str, kind: RequestKind) -> None:
        """Reset the backoff of a request type and clear its problem, once it has worked or is no longer needed."""
        self._pauses.pop((chat_id, kind), None)
        if kind == "edit":
            self._edit_backoffs.pop(chat_id, None)
        self._app.problems.clear(f"{kind}:{chat_id}")

    @contextmanager
    def catch_refusal(self, chat_id: str, kind: RequestKind, edited_row: int | None = None) -> Iterator[None]:
        """Catch a rate limit or refusal in the block, and back off this request type, or only `edited_row`.

        A refused send, or a fault of the thread itself, is the caller's.
        """
        app = self._app
        try:
            yield
        except discord.RateLimited as limit:
            self.start(chat_id, kind, limit.retry_after)
            if limit.retry_after > MAX_WAIT_SECONDS:
                app.problems.set(
                    f"{kind}:{chat_id}", Problem(describe_rate_limit("write in a thread", limit.retry_after))
                )
        except discord.HTTPException as error:
            if kind not in _REFUSABLE_ACTS or error.status == 401 or error.code in api.ABOUT_THE_THREAD:
                raise
            why = app.link.find_access_problem(app.store.bindings[chat_id].channel_id) or error.text[:200]
            app.problems.set(
                f"{kind}:{chat_id}", Problem(f"Discord does not let the bot {_REFUSABLE_ACTS[kind]}. {why}")
            )
            log.debug("A request to %s for chat %s failed: %s", kind, chat_id, error)
            self._back_off(chat_id, kind, edited_row, is_forbidden=error.status == 403)
        else:
            backoffs = self._edit_backoffs.get(chat_id, {})
            if edited_row:
                backoffs.pop(edited_row, None)
            if not (kind == "edit" and backoffs):
                self.forget(chat_id, kind)

    def _back_off(self, chat_id: str, kind: RequestKind, edited_row: int | None, is_forbidden: bool) -> None:
        """Start a backoff twice as long as the last, or a long one if a permission is missing."""
        timings = self._app.timings

        def lengthen(pause: float) -> float:
            if is_forbidden:
                return timings.slow_retry
            return min(2 * pause or timings.retry_first, timings.retry_max)

        if edited_row:
            backoffs = self._edit_backoffs.setdefault(chat_id, {})
            pause = lengthen(backoffs.get(edited_row, (0, 0))[1])
            backoffs[edited_row] = time.monotonic() + pause, pause
        else:
            pause = self._pauses[chat_id, kind] = lengthen(self._pauses.get((chat_id, kind), 0))
            self.start(chat_id, kind, pause)
