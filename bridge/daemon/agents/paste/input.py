"""Puts text into the input that has the focus, proving each step by selecting all and copying it back.

A copy shows only as a change of the clipboard, and the clipboard cannot be changed while a slow paste may still read
it. So a typed "+" stands in the input: it makes every read-back differ from the last. It also finds out, at the cost of
one harmless character, when the keys are going to a terminal or a file.
"""

import asyncio
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress

from bridge.daemon.agents.paste.clipboard import BorrowedClipboard
from bridge.daemon.agents.paste.desktop.client import DesktopClient
from bridge.daemon.agents.paste.desktop.protocol import DesktopError, DesktopWindow, Key

MARK = "+"
PLACEHOLDER = "(cursor-bridge is using the clipboard)"
EMPTY_COPY_TIMEOUT = 0.3  # an empty input copies nothing, so this wait always runs out
READ_TIMEOUT = 8.0
PASTE_PAUSES = (0.1, 3.0)  # an editor may paste some time after the key, and drop that if other keys come first

HOLDS_TEXT = (
    "The chat's input holds a draft, or the focus stayed in a file, so nothing was pasted. "
    "Send or clear the draft at the desk, then send this again."
)
NOT_AN_INPUT = "The focus did not reach the chat's input. Click in it at the desk, then send this again."
NO_READ_BACK = "The text could not be read back from the chat's input, so Enter was not pressed."
CHANGED = "Cursor changed the text as it was pasted, so Enter was not pressed. Try plainer or shorter text."


class WrongInput(DesktopError):
    """The input is not as it should be, and another try would only do the same again."""


def make_pasteable(text: str) -> str:
    """Return text that is safe to paste: with no control characters, and no last word that opens a menu for Enter."""
    text = text.encode(errors="replace").decode()  # half an emoji has no UTF-8
    text = re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", re.sub(r"\r\n?", "\n", text)).strip()
    return f"{text} " if re.search(r"(?:^|\s)[@/]\S*\Z", text) else text


def _normalize_copied(text: str) -> str:
    """Undo the changes that a browser makes to whatever it copies."""
    return text.replace("\r\n", "\n").replace("\xa0", " ").rstrip("\n")


class ChatInput:
    """The input that has the focus in a Cursor window, driven by keys and read through the clipboard."""

    def __init__(
        self,
        desktop: DesktopClient,
        window: DesktopWindow,
        clipboard: BorrowedClipboard,
        is_in_editor: Callable[[str], Awaitable[bool]],
    ) -> None:
        self._desktop = desktop
        self._window = window
        self._clipboard = clipboard
        self._is_in_editor = is_in_editor
        self._ours: set[str] = set()  # contents that are ours alone, and so may be deleted
        self.stray = ""  # what we may have left there
        self.may_still_paste = False

    async def fill(self, text: str) -> None:
        """Paste `text`. Raises a DesktopError unless the input was empty and now holds exactly that."""
        await self._prove_empty()
        seen = await self._paste_before_mark(text)
        if seen != _normalize_copied(text + MARK):
            if seen.endswith(MARK) and len(seen) <= 2 * len(text) + 1:  # our text, mangled, and not some file
                self._ours.add(seen)
            raise WrongInput(CHANGED)
        await self._press("right", "backspace")
        if await self._read() != _normalize_copied(text):
            raise WrongInput(CHANGED)
        await self._press("right")
        if await self._is_in_editor(text):
            raise WrongInput(NOT_AN_INPUT)

    async def clear(self) -> None:
        """Delete what we put in, if the input holds that and nothing else."""
        if not self._ours or not self.stray or self.may_still_paste:
            return
        with suppress(DesktopError):  # `stray` then stays set, and the user is told
            await self._clipboard.put(self._desktop, PLACEHOLDER)
            if await self._read() in self._ours:
                await self._press("backspace")
                self.stray = ""
            else:
                await self._press("right")

    async def _prove_empty(self) -> None:
        """Type the mark, and raise unless it is all that the input holds."""
        await self._clipboard.put(self._desktop, PLACEHOLDER)
        await self._press("select_all", "copy")
        draft = await self._clipboard.next_copy(self._desktop, EMPTY_COPY_TIMEOUT)
        await self._press("right")
        if draft and draft.strip():
            raise WrongInput(HOLDS_TEXT)
        await self._press("plus")
        self.stray = MARK
        await self._press("select_all", "copy")
        seen = ""
        while not seen.endswith(MARK):  # on a busy machine the first copy may come only now
            copied = await self._clipboard.next_copy(self._desktop, READ_TIMEOUT)
            if copied is None:
                raise WrongInput(NOT_AN_INPUT)
            seen = _normalize_copied(copied)
        if seen != MARK:
            await self._press("right", "backspace")
            self.stray = ""
            raise WrongInput(HOLDS_TEXT)
        self._ours.add(MARK)
        if await self._is_in_editor(MARK):
            raise WrongInput(NOT_AN_INPUT)

    async def _paste_before_mark(self, text: str) -> str:
        """Paste `text` in front of the mark, and return what the input then holds."""
        self._ours |= {_normalize_copied(text), _normalize_copied(text + MARK)}
        for pause in PASTE_PAUSES:
            await self._clipboard.put(self._desktop, text)
            await self._press("left")
            self.stray, self.may_still_paste = text, True
            await self._press("paste")
            await asyncio.sleep(pause)
            if (seen := await self._read()) != MARK:
                self.may_still_paste = False
                return seen
        raise WrongInput(NO_READ_BACK)

    async def _read(self) -> str:
        await self._press("select_all", "copy")
        copied = await self._clipboard.next_copy(self._desktop, READ_TIMEOUT)
        if copied is None:
            raise WrongInput(NO_READ_BACK)
        return _normalize_copied(copied)

    async def _press(self, *keys: Key) -> None:
        await self._desktop.press(self._window, *keys)
