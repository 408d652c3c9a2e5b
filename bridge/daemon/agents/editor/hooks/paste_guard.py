"""Stops a pasted reply at its prompt hook, if Enter has submitted it in another chat than its own.

This is the only way in which the bridge blocks a prompt, so every doubt lets the prompt through. The guard lives in
memory for a few seconds around one Enter, and blocks only in chats where nothing else could be submitting those words.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from bridge.daemon.wording import same_words

GUARD_SECONDS = 5.0  # from Enter to its hook, for which Windows has to start PowerShell


@dataclass(slots=True)
class GuardedPaste:
    """A paste whose Enter is being watched, and what the prompt hooks have shown of it."""

    chat_id: str
    text: str
    idle_chats: set[str]  # the only ones in which it may be blocked
    has_reply: Callable[[str], bool]  # whether the bridge has a reply of that chat's own to send
    started_at: float
    has_arrived: bool = False  # in its own chat
    was_blocked: bool = False

    def exempt_chats_with_replies(self) -> None:
        """Leave alone each chat that has a reply, since the user may have written the same words to both."""
        self.idle_chats = {chat_id for chat_id in self.idle_chats if not self.has_reply(chat_id)}


class PasteGuard:
    """Decides whether to block a prompt, for one paste at a time."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._paste: GuardedPaste | None = None

    @contextmanager
    def watch(
        self, chat_id: str, text: str, idle_chats: set[str], has_reply: Callable[[str], bool]
    ) -> Iterator[GuardedPaste]:
        """Guard a paste whose Enter is about to be pressed."""
        self._paste = paste = GuardedPaste(chat_id, text, idle_chats, has_reply, self._clock())
        paste.exempt_chats_with_replies()
        try:
            yield paste
        finally:
            self._paste = None

    def is_waiting(self) -> bool:
        """Return whether a prompt could still be blocked."""
        paste = self._paste
        if paste is None or paste.has_arrived or paste.was_blocked:
            return False
        paste.exempt_chats_with_replies()
        return bool(paste.idle_chats) and 0 <= self._clock() - paste.started_at < GUARD_SECONDS

    def should_block(self, chat_id: str, prompt: str, is_quiet: bool) -> bool:
        """Return whether a prompt is the guarded paste, submitted in the wrong chat.

        `is_quiet` says that the chat's hooks show no turn that the prompt could follow by itself.
        """
        paste = self._paste
        if paste is None or not same_words(prompt, paste.text):
            return False
        if chat_id == paste.chat_id:
            paste.has_arrived = True
            return False
        if self.is_waiting() and is_quiet and chat_id in paste.idle_chats:
            paste.was_blocked = True
            return True
        return False
