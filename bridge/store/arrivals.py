"""What is known of the replies that may be about to come. It is only in memory."""

from collections.abc import Callable

TYPING_SECONDS = 10  # for which Discord's sign that someone is typing stands


class Arrivals:
    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now
        self._heard_at: dict[str, float] = {}
        self._typed_at: dict[str, float] = {}
        self._unread: set[str] = set()

    def note_typing(self, chat_id: str) -> None:
        self._typed_at[chat_id] = self._now()

    def note_message(self, chat_id: str) -> None:
        """It has been heard of. Its files may take a while to fetch."""
        self._typed_at.pop(chat_id, None)
        self._heard_at[chat_id] = self._now()
        self._unread.add(chat_id)

    def note_all_read(self, chat_id: str) -> None:
        self._unread.discard(chat_id)

    def find_wait(self, chat_id: str, quiet_seconds: float) -> float:
        """How much longer another message should be expected."""
        if chat_id in self._unread:
            return quiet_seconds
        until = max(self._heard_at.get(chat_id, 0) + quiet_seconds, self._typed_at.get(chat_id, 0) + TYPING_SECONDS)
        return max(until - self._now(), 0)
