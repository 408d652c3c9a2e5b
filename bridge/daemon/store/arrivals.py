"""Tracks typing and unread messages, so that replies written together can go together. It is only in memory."""

from collections.abc import Callable

TYPING_SECONDS = 10  # for which Discord's sign that someone is typing stands


class Arrivals:
    """The signs, for each chat, that another reply is about to come."""

    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now
        self._message_at: dict[str, float] = {}
        self._typed_at: dict[str, float] = {}
        self._unread: set[str] = set()

    def note_typing(self, chat_id: str) -> None:
        """Record that the user is typing in the chat's thread."""
        self._typed_at[chat_id] = self._now()

    def note_message(self, chat_id: str) -> None:
        """Record that a message has been announced. It is unread until its files have been fetched."""
        self._typed_at.pop(chat_id, None)
        self._message_at[chat_id] = self._now()
        self._unread.add(chat_id)

    def note_all_read(self, chat_id: str) -> None:
        """Record that every announced message of the chat has been read."""
        self._unread.discard(chat_id)

    def find_wait(self, chat_id: str, quiet_seconds: float) -> float:
        """Return for how many more seconds another message should be expected."""
        if chat_id in self._unread:
            return quiet_seconds
        until = max(self._message_at.get(chat_id, 0) + quiet_seconds, self._typed_at.get(chat_id, 0) + TYPING_SECONDS)
        return max(until - self._now(), 0)
