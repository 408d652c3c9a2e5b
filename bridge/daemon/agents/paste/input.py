"""Focuses a chat's input, borrows the clipboard, and puts the text in, proving each step by copying it back."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from bridge.base.head import ChatHead
from bridge.base.model import ChatView
from bridge.base.workspace import Workspace
from bridge.daemon.agents.editor.companion import LIST_TABS, NO_COMPANION, Companion, EditorWindow, folder_name
from bridge.daemon.agents.paste.desktop.client import DesktopClient
from bridge.daemon.agents.paste.desktop.protocol import ClipboardItems, DesktopError, DesktopWindow, Key
from bridge.daemon.protocols import Outcome

CANNOT_COPY = "The clipboard did not take the text. Check that copying works on this desktop."
SET_TIMEOUT = 5.0
CLIPBOARD_POLL_SECONDS = 0.03


class BorrowedClipboard:
    """The user's clipboard while pastes use it: what they had copied, and what we last put there."""

    def __init__(self) -> None:
        self._saved: ClipboardItems | None = None  # None unless borrowed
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


# Puts text into the input that has the focus, proving each step by selecting all and copying it back.
# A copy shows only as a change of the clipboard, and the clipboard cannot be changed while a slow paste may still read
# it. So a typed "+" stands in the input: it makes every read-back differ from the last. It also finds out, at the cost
# of one harmless character, when the keys are going to a terminal or a file.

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


NO_WORKSPACE = "It is not known which project this chat belongs to, so there is no window to paste into."
NOT_IN_FRONT = (
    "This chat is not the one in front in its Cursor window. Select it there, or run `cursor-bridge install` to add "
    "the companion extension, which can open any chat."
)
NO_WINDOW = "No Cursor editor window shows {name}. Open the project at the desk."
TWO_WINDOWS = (
    "Several Cursor windows are called {name}. Close one, or run `cursor-bridge install` to add the companion "
    "extension, which can tell them apart."
)
OTHER_PROJECT = "Cursor has another project called {name} open, but not this chat's. Open it at the desk."
NOT_RAISED = "Cursor's window could not be brought to the front. Click on it at the desk."
NOT_OPENED = "Cursor did not open this chat. Open it at the desk."
COMPANION_GONE = "Cursor's window stopped answering."

RAISE_TIMEOUT = 4.0
FOCUS_PAUSE = 0.2  # Cursor's commands may return before the input has the focus


class FreshChatReader(Protocol):
    """The uncached reads of Cursor's disk that a paste depends on."""

    async def view(self, chat_id: str) -> ChatView | None:
        """Return the chat as it is stored now, or None if that cannot be told."""

    async def focused_chat(self, workspace: str) -> str | None:
        """Return the id of the chat in front in that workspace's window, or None if that cannot be told."""


def _without_app_name(title: str) -> str:
    return re.sub(r"\s[-—]\sCursor$", "", title)


def shows_project(title: str, name: str) -> bool:
    """Whether a window's title names the project. Titles run `file - project - Cursor`, with either end optional."""
    pattern = rf"(?:^|\s[-—]\s){re.escape(name)}(?: \(Workspace\))?(?: \[[^\]]*\])*$"
    return bool(re.search(pattern, _without_app_name(title)))


def _is_namesake(workspace: str, window: EditorWindow) -> bool:
    """Whether a window has another project open whose folder has the same name."""
    other = window.workspace
    return bool(other and folder_name(other) == folder_name(workspace) and Workspace(other) != Workspace(workspace))


def _fits_place(title: str, workspace: str) -> bool:
    """Whether a title agrees with the workspace on being remote, which shows as a label such as `[SSH: box]`."""
    title = _without_app_name(title)
    if Workspace(workspace).is_remote:
        return title.endswith("]")
    return not re.search(r" \[(?:SSH|WSL|Dev Container|Container)\b.*\]$", title)


@dataclass(frozen=True, slots=True)
class PasteTarget:
    """The chat to paste into, and the means to bring its input to the front."""

    chat_id: str
    workspace: str
    chats: FreshChatReader
    companion: Companion
    editor: EditorWindow | None  # None without the companion

    @classmethod
    async def at(cls, chat: ChatHead, chats: FreshChatReader, companion: Companion) -> "PasteTarget":
        """Return the target for a chat. Raises a DesktopError if it is not in front and no companion can open it."""
        if chat.workspace is None:
            raise DesktopError(NO_WORKSPACE)
        editor = await companion.window_for(chat.workspace, "open")
        if not isinstance(editor, Outcome):
            return cls(chat.id, chat.workspace, chats, companion, editor)
        # Only a title is left to go by, and Cursor remembers which chat was in front in a project that is closed.
        is_namesake = partial(_is_namesake, chat.workspace)
        if any(map(is_namesake, await companion.windows(is_namesake))):
            raise DesktopError(OTHER_PROJECT.format(name=folder_name(chat.workspace)))
        target = cls(chat.id, chat.workspace, chats, companion, None)
        if not await target.is_on_chat():
            raise DesktopError(NOT_IN_FRONT if editor.reason == NO_COMPANION else editor.reason)
        return target

    def candidates(self, windows: list[DesktopWindow]) -> list[DesktopWindow]:
        """Return the windows that may be the chat's. Raises if there is none, or several and no companion to choose."""
        name = folder_name(self.workspace)
        editors = [window for window in windows if not window.title.endswith("Cursor Agents")]
        found = [window for window in editors if shows_project(window.title, name)]
        if self.editor:
            found = found or editors
        elif len(found) > 1:
            raise DesktopError(TWO_WINDOWS.format(name=name))
        else:
            found = [window for window in found if _fits_place(window.title, self.workspace)]
        if not found:
            raise DesktopError(NO_WINDOW.format(name=name))
        return found

    async def raise_window(self, desktop: DesktopClient, candidates: list[DesktopWindow]) -> DesktopWindow:
        """Activate each candidate until the chat's window is in front, and return it. Raises if none comes."""
        for candidate in candidates:
            await desktop.activate(candidate)
            if await _wait_until(partial(self._is_active, desktop, candidate)):
                # As the desktop names it when active, which on macOS is more exact than in a list.
                active = await desktop.active_window()
                if active and _is_same_window(active, candidate):
                    return active
        raise DesktopError(NOT_RAISED)

    async def focus_input(self, desktop: DesktopClient, window: DesktopWindow) -> None:
        """Put the focus in the chat's input: through the companion, or else with Cursor's shortcut."""
        if self.editor is None:
            await desktop.press(window, "focus_chat")
        else:
            outcome = await self.companion.act_on(self.editor, "open", self.chat_id)
            if outcome.kind != "sent":
                raise DesktopError(f"{NOT_OPENED} {outcome.reason}")
            if not await _wait_until(self.is_on_chat):
                raise DesktopError(NOT_OPENED)
        await asyncio.sleep(FOCUS_PAUSE)

    async def is_on_chat(self) -> bool:
        """Whether the chat is selected in its window. A companion that cannot list tabs is taken to have opened it."""
        if self.editor:
            if LIST_TABS in self.editor.lacks:
                return True
            if self.chat_id in (await self.companion.selected_in(self.editor) or ()):
                return True
        return await self.chats.focused_chat(self.workspace) == self.chat_id

    async def read_other_tabs(self) -> list[ChatView]:
        """Read the other chats that are open in the window, any of which could have the focus instead."""
        if self.editor is None or LIST_TABS in self.editor.lacks:
            return []
        tabs = await self.companion.selected_in(self.editor) or ()
        views = [await self.chats.view(chat_id) for chat_id in tabs if chat_id != self.chat_id]
        return [view for view in views if view]

    async def is_in_editor(self, text: str) -> bool:
        """Whether the companion finds `text` in a file's editor, so that the keys have missed the chat's input."""
        if self.editor is None:
            return False
        answer = await self.companion.is_in_editor(self.editor, text)
        if answer is None:
            raise DesktopError(COMPANION_GONE)
        return answer

    async def _is_active(self, desktop: DesktopClient, wanted: DesktopWindow) -> bool:
        active = await desktop.active_window()
        if active is None or not _is_same_window(active, wanted):
            return False
        return self.editor is None or await self.companion.is_focused(self.editor)


def _is_same_window(active: DesktopWindow, listed: DesktopWindow) -> bool:
    return active.id == listed.id or (active.id.startswith(f"{listed.id}:") and active.title == listed.title)


async def _wait_until(condition: Callable[[], Awaitable[bool]]) -> bool:
    """Poll a condition, and return whether it came true within `RAISE_TIMEOUT`."""
    deadline = time.monotonic() + RAISE_TIMEOUT
    while not await condition():
        if time.monotonic() > deadline:
            return False
        await asyncio.sleep(0.05)
    return True
