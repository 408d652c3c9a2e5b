"""Finds a chat's window and puts the focus in its input: through the companion, or else by what is already in front."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from bridge.base.live import ChatView, Outcome
from bridge.base.model import ChatHead
from bridge.daemon.agents.editor.companion import LIST_TABS, NO_COMPANION, Companion, EditorWindow, folder_name
from bridge.daemon.agents.paste.desktop.client import DesktopClient
from bridge.daemon.agents.paste.desktop.protocol import DesktopError, DesktopWindow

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


def shows_project(title: str, name: str) -> bool:
    """Whether a window's title names the project. Titles run `file - project - Cursor`, with either end optional."""
    pattern = rf"(?:^|\s[-—]\s){re.escape(name)}(?: \(Workspace\))?(?: \[[^\]]*\])*$"
    return bool(re.search(pattern, re.sub(r"\s[-—]\sCursor$", "", title)))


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
