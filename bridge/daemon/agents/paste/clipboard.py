"""Borrows the user's clipboard, and restores it only if they have copied nothing since."""

import asyncio
import time

from bridge.daemon.agents.paste.desktop.client import DesktopClient, SavedClipboard
from bridge.daemon.agents.paste.desktop.protocol import DesktopError

CANNOT_COPY = "The clipboard did not take the text. Check that copying works on this desktop."
SET_TIMEOUT = 5.0
CLIPBOARD_POLL_SECONDS = 0.03


class BorrowedClipboard:
    """The user's clipboard while pastes use it: what they had copied, and what we last put there."""

    def __init__(self) -> None:
        self._saved: SavedClipboard | None = None  # None unless borrowed
        self._ours: str | None = None  # what we last put there, or made Cursor put there

    @property
    def is_borrowed(self) -> bool:
        """Whether the user's copy has been saved and not yet given back."""
        return self._saved is not None

    async def borrow(self, desktop: DesktopClient) -> None:
        """Save what the user has copied, unless an earlier paste has. Raises if it could not be put back."""
        if not await self._holds_ours(desktop):
            self._saved, self._ours = await desktop.save_clipboard(), None

    async def put(self, desktop: DesktopClient, text: str) -> None:
        """Copy `text`, and wait until the clipboard holds it. Raises a DesktopError if it never does."""
        await desktop.set_clipboard(text)
        self._ours = text
        deadline = time.monotonic() + SET_TIMEOUT
        while await desktop.clipboard() != text:  # the tools fail in silence, and take the clipboard late
            if time.monotonic() > deadline:
                raise DesktopError(CANNOT_COPY)
            await asyncio.sleep(CLIPBOARD_POLL_SECONDS)

    async def next_copy(self, desktop: DesktopClient, timeout: float) -> str | None:
        """Wait for a copy key to replace our text, and return the new text, or None after `timeout` seconds."""
        deadline = time.monotonic() + timeout
        while True:
            current = await desktop.clipboard()
            if current and current != self._ours:  # it is empty for a moment while it changes hands
                self._ours = current
                return current
            if time.monotonic() > deadline:
                return None
            await asyncio.sleep(CLIPBOARD_POLL_SECONDS)

    async def give_back(self, desktop: DesktopClient) -> None:
        """Restore the user's copy, unless they have copied something else meanwhile."""
        if self._saved is not None and await self._holds_ours(desktop):
            await desktop.restore_clipboard(self._saved)
        self._saved = self._ours = None

    async def _holds_ours(self, desktop: DesktopClient) -> bool:
        return self._ours is not None and await desktop.clipboard() == self._ours
