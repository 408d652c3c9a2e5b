"""The daemon's client for the worker process that touches the desktop.

Each use starts a fresh process, because pyautogui fixes its display and key map at import, and a desktop call can hang.
"""

import asyncio
import os
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from bridge.base.async_processes import WorkerCrash, WorkerProcess
from bridge.base.processes import module_command
from bridge.daemon.agents.paste.desktop.linux import session_environment
from bridge.daemon.agents.paste.desktop.protocol import ClipboardItems, DesktopError, DesktopWindow, Key
from bridge.daemon.protocols import Presence

NO_DISPLAY = "There is no display to paste into. Log in to the desktop, or start the bridge from inside it."
NO_ANSWER = "The desktop stopped answering."

ANSWER_TIMEOUT = 15.0
KEY_TIMEOUT = 5.0  # the checks that allowed a key go stale
EXIT_GRACE_SECONDS = 2.0  # to let go of a key that is down


class DesktopClient:
    """Calls the worker process's `Desktop`. Each method raises a DesktopError if that fails or times out."""

    def __init__(self, worker: WorkerProcess) -> None:
        self._worker = worker
        self.last_key_at: float | None = None  # epoch seconds

    async def presence(self) -> Presence:
        """Return whether the screen is locked, and the time since the last input, which may be our own."""
        is_locked, idle_seconds = await self._call("presence")
        return Presence(is_locked=is_locked, idle_seconds=idle_seconds)

    async def cursor_windows(self) -> list[DesktopWindow]:
        """Return Cursor's windows. Raises if this desktop cannot be pasted into."""
        return list(await self._call("cursor_windows"))

    async def ask_permissions(self) -> str | None:
        """Have the system ask for what pasting needs, and return what the user has yet to allow."""
        lacking = await self._call("ask_permissions")
        return str(lacking) if lacking else None

    async def stays_idle(self, seconds: float) -> bool:
        """Wait, and return whether there was no input for that long."""
        return bool(await self._call("stays_idle", seconds, timeout=seconds + ANSWER_TIMEOUT))

    async def active_window(self) -> DesktopWindow | None:
        """Return the window that has the focus, if any."""
        window: DesktopWindow | None = await self._call("active_window")
        return window

    async def activate(self, window: DesktopWindow) -> None:
        """Ask for a window to be raised, which the desktop may refuse."""
        await self._call("activate", window)

    async def clipboard(self) -> str:
        """Return the clipboard's text, which is empty if it holds something else."""
        return str(await self._call("clipboard"))

    async def set_clipboard(self, text: str) -> None:
        """Put text on the clipboard."""
        await self._call("set_clipboard", text)

    async def check_clipboard(self) -> None:
        """Raise if the clipboard's formats show that it could not be put back."""
        await self._call("check_clipboard")

    async def save_clipboard(self) -> ClipboardItems:
        """Return all that the clipboard holds, or raise if it could not be put back."""
        return list(await self._call("save_clipboard"))

    async def restore_clipboard(self, saved: ClipboardItems) -> None:
        """Put back what `save_clipboard` returned."""
        await self._call("restore_clipboard", saved)

    async def prepare_keys(self) -> None:
        """Have the worker do its slow setup for `press` now."""
        await self._call("prepare_keys")

    async def press(self, window: DesktopWindow, *keys: Key) -> None:
        """Press keys in turn. Raises `Interrupted` if `window` loses focus, the screen locks or the user is back."""
        for key in keys:
            await self._call("press", key, window.id, time.time() + KEY_TIMEOUT)
            self.last_key_at = time.time()

    async def _call(self, name: str, *arguments: object, timeout: float = ANSWER_TIMEOUT) -> Any:
        try:
            async with asyncio.timeout(timeout):
                return await self._worker.call(name, arguments)
        except (TimeoutError, WorkerCrash) as error:
            raise DesktopError(NO_ANSWER) from error


@asynccontextmanager
async def connect_desktop() -> AsyncIterator[DesktopClient]:
    """Start a worker process for the length of the block. Raises a DesktopError if there is no display."""
    environment = await asyncio.to_thread(session_environment)
    needs_display = sys.platform not in ("darwin", "win32")
    if needs_display and not (environment.get("DISPLAY") or environment.get("WAYLAND_DISPLAY")):
        raise DesktopError(NO_DISPLAY)
    command = module_command("bridge.daemon.agents.paste.desktop.worker", str(os.getpid()))
    try:
        # No pipe for errors, which xclip would inherit and hold open.
        worker = await WorkerProcess.start(command, env=environment, stderr=asyncio.subprocess.DEVNULL)
    except WorkerCrash as crash:
        raise DesktopError(f"The process that pastes could not be started: {crash}") from crash
    try:
        yield DesktopClient(worker)
    finally:
        await worker.close(EXIT_GRACE_SECONDS)
