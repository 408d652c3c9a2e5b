"""Borrows the user's clipboard, and gives it back only if nothing of theirs has replaced ours."""

import asyncio
import time

from bridge.desk.platforms.desktop import DesktopError
from bridge.desk.platforms.hands import Hands, SavedClipboard

CANNOT_COPY = "The clipboard did not take the text. Check that copying works on this desktop."
SET_TIMEOUT = 5.0
POLL = 0.03


class Clipboard:
    def __init__(self) -> None:
        self._users: SavedClipboard | None = None  # None unless borrowed
        self._ours: str | None = None  # what we last put there, or made Cursor put there

    @property
    def is_borrowed(self) -> bool:
        return self._users is not None

    async def borrow(self, hands: Hands) -> None:
        """Save what the user has copied, unless an earlier paste has. Raises if it could not be put back."""
        if not await self._holds_ours(hands):
            self._users, self._ours = await hands.save_clipboard(), None

    async def put(self, hands: Hands, text: str) -> None:
        await hands.set_clipboard(text)
        self._ours = text
        deadline = time.monotonic() + SET_TIMEOUT
        while await hands.clipboard() != text:  # the tools fail in silence, and take the clipboard late
            if time.monotonic() > deadline:
                raise DesktopError(CANNOT_COPY)
            await asyncio.sleep(POLL)

    async def next_copy(self, hands: Hands, timeout: float) -> str | None:
        """The text that a copy key puts in place of ours, or None if none comes in time."""
        deadline = time.monotonic() + timeout
        while True:
            current = await hands.clipboard()
            if current and current != self._ours:  # it is empty for a moment while it changes hands
                self._ours = current
                return current
            if time.monotonic() > deadline:
                return None
            await asyncio.sleep(POLL)

    async def give_back(self, hands: Hands) -> None:
        if self._users is not None and await self._holds_ours(hands):
            await hands.restore_clipboard(self._users)
        self._users = self._ours = None

    async def _holds_ours(self, hands: Hands) -> bool:
        return self._ours is not None and await hands.clipboard() == self._ours
