"""The daemon's client for the worker process that touches the desktop.

Each use starts a fresh process, because pyautogui fixes its display and key map at import, and a desktop call can hang.
"""

import asyncio
import json
import os
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import asdict
from typing import Any

from bridge.base.live import Presence
from bridge.daemon.agents.paste.desktop.linux import session_environment
from bridge.daemon.agents.paste.desktop.protocol import DesktopError, DesktopWindow, Interrupted, Key

NO_DISPLAY = "There is no display to paste into. Log in to the desktop, or start the bridge from inside it."
NO_ANSWER = "The desktop stopped answering."

ANSWER_TIMEOUT = 15.0
KEY_TIMEOUT = 5.0  # the checks that allowed a key go stale
MAX_ANSWER_BYTES = 2**28
CREATE_NO_WINDOW = 0x08000000

SavedClipboard = list[dict[str, str]]  # the worker's `ClipboardItems`, in base64


class DesktopClient:
    """Calls the worker process's `Desktop`. Each method raises a DesktopError if that fails or times out."""

    def __init__(self, process: asyncio.subprocess.Process) -> None:
        self._process = process
        self._is_in_sync = True
        self.last_key_at: float | None = None  # epoch seconds

    async def presence(self) -> Presence:
        """Return whether the screen is locked, and the time since the last input, which may be our own."""
        return Presence(**await self._call("presence"))

    async def cursor_windows(self) -> list[DesktopWindow]:
        """Return Cursor's windows. Raises if this desktop cannot be pasted into."""
        return [DesktopWindow(**window) for window in await self._call("cursor_windows")]

    async def ask_permissions(self) -> str | None:
        """Have the system ask for what pasting needs, and return what the user has yet to allow."""
        lacking = await self._call("ask_permissions")
        return str(lacking) if lacking else None

    async def stays_idle(self, seconds: float) -> bool:
        """Wait, and return whether there was no input for that long."""
        return bool(await self._call("stays_idle", seconds, timeout=seconds + ANSWER_TIMEOUT))

    async def active_window(self) -> DesktopWindow | None:
        """Return the window that has the focus, if any."""
        window = await self._call("active_window")
        return DesktopWindow(**window) if window else None

    async def activate(self, window: DesktopWindow) -> None:
        """Ask for a window to be raised, which the desktop may refuse."""
        await self._call("activate", asdict(window))

    async def clipboard(self) -> str:
        """Return the clipboard's text, which is empty if it holds something else."""
        return str(await self._call("clipboard"))

    async def set_clipboard(self, text: str) -> None:
        """Put text on the clipboard."""
        await self._call("set_clipboard", text)

    async def check_clipboard(self) -> None:
        """Raise if the clipboard's formats show that it could not be put back."""
        await self._call("check_clipboard")

    async def save_clipboard(self) -> SavedClipboard:
        """Return all that the clipboard holds, or raise if it could not be put back."""
        return list(await self._call("save_clipboard"))

    async def restore_clipboard(self, saved: SavedClipboard) -> None:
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
        assert self._process.stdin and self._process.stdout
        if not self._is_in_sync:  # a late answer would be taken for this one
            raise DesktopError(NO_ANSWER)
        self._is_in_sync = False
        try:
            async with asyncio.timeout(timeout):
                self._process.stdin.write(json.dumps([name, arguments]).encode() + b"\n")
                await self._process.stdin.drain()
                answer = json.loads(await self._process.stdout.readline())
        except (OSError, ValueError) as error:
            raise DesktopError(NO_ANSWER) from error
        self._is_in_sync = True
        if "interrupted" in answer:
            raise Interrupted(answer["interrupted"])
        if "error" in answer:
            raise DesktopError(answer["error"])
        return answer["result"]


@asynccontextmanager
async def connect_desktop() -> AsyncIterator[DesktopClient]:
    """Start a worker process for the length of the block. Raises a DesktopError if there is no display."""
    environment = await asyncio.to_thread(session_environment)
    needs_display = sys.platform not in ("darwin", "win32")
    if needs_display and not (environment.get("DISPLAY") or environment.get("WAYLAND_DISPLAY")):
        raise DesktopError(NO_DISPLAY)
    try:
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "bridge.daemon.agents.paste.desktop.worker", str(os.getpid())),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.DEVNULL,
            env={name: value for name, value in environment.items() if not name.startswith("CURSOR_BRIDGE_")},
            limit=MAX_ANSWER_BYTES,
            start_new_session=True,  # Ctrl+C at the daemon's terminal must not leave a key down
            creationflags=CREATE_NO_WINDOW if sys.platform == "win32" else 0,
        )
    except OSError as error:
        raise DesktopError(f"The process that pastes could not be started: {error}") from error
    try:
        yield DesktopClient(process)
    finally:
        assert process.stdin
        process.stdin.close()
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(process.wait(), 2)
        finally:
            with suppress(ProcessLookupError):
                process.kill()
        await process.wait()
