"""What the paste route needs from a desktop. Every call may block, so only the worker process makes them."""

import shutil
import subprocess
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal

from bridge.base.processes import run_process
from bridge.errors import BridgeError

Key = Literal["focus_chat", "select_all", "copy", "paste", "left", "right", "plus", "backspace", "enter", "mod+enter"]
ClipboardItems = list[dict[str, bytes]]  # each copied thing, in each of its formats

CANNOT_RESTORE = (
    "The clipboard holds something, such as copied files, that could not be put back after a paste. "
    "Copy some text at the desk."
)
NOT_RESTORED = "The desktop did not take back what had been copied."

TOOL_TIMEOUT = 10.0


class DesktopError(BridgeError):
    """The desktop could not do as asked. A key may or may not have been pressed."""


class ToolTimeout(DesktopError):
    """A tool ran out of time."""


class Interrupted(DesktopError):
    """A guard held back a key, which therefore was not pressed."""


@dataclass(frozen=True, slots=True)
class DesktopWindow:
    """A top-level window of any program."""

    id: str
    title: str
    is_cursor: bool


class Desktop(ABC):
    """One platform's screen lock, windows, keyboard and clipboard."""

    def obstacle(self) -> str | None:
        """Return what this desktop lacks for pasting and how to fix that, or None."""
        return None

    def ask_permissions(self) -> str | None:
        """Have the system ask the user for what pasting needs. Returns what they have yet to allow, and for whom."""
        return None

    @abstractmethod
    def is_locked(self) -> bool | None:
        """Whether the screen is locked, or None if that is unknown."""

    @abstractmethod
    def idle_seconds(self) -> float | None:
        """Return the seconds since the last keyboard or mouse input, or None if that is unknown."""

    def stays_idle(self, seconds: float) -> bool:
        """Wait, and return whether there was no input for that long. It is for desktops that keep no idle time."""
        return False

    @abstractmethod
    def cursor_windows(self) -> list[DesktopWindow]:
        """Return Cursor's windows."""

    @abstractmethod
    def active_window(self) -> DesktopWindow | None:
        """Return the window that has the focus, if any."""

    @abstractmethod
    def activate(self, window: DesktopWindow) -> None:
        """Ask for the window to be raised, which the desktop may refuse."""

    def prepare_keys(self) -> None:
        """Do any slow setup for `press` now, so that no delay comes between a guard and its key."""
        return

    @abstractmethod
    def press(self, key: Key) -> None:
        """Press a key or shortcut in whichever window has the focus."""

    def clipboard(self) -> str:
        """Return the clipboard's text, which is empty if it holds something else."""
        import pyperclip

        try:
            return pyperclip.paste() or ""
        except UnicodeDecodeError:
            return ""

    def set_clipboard(self, text: str) -> None:
        """Put text on the clipboard."""
        import pyperclip

        pyperclip.copy(text)

    @abstractmethod
    def check_clipboard(self) -> None:
        """Raise if the clipboard's formats show that it could not be put back. This reads none of its content."""

    @abstractmethod
    def save_clipboard(self) -> ClipboardItems:
        """Return the clipboard's content for `restore_clipboard`, or raise if it could not be put back."""

    @abstractmethod
    def restore_clipboard(self, items: ClipboardItems) -> None:
        """Put back what `save_clipboard` returned."""


def run_tool(*command: str) -> str:
    """Run a desktop tool, and return its output as text."""
    return run_tool_for_bytes(*command).decode(errors="replace")


def run_tool_for_bytes(*command: str) -> bytes:
    """Run a desktop tool, and return its output. Raises a DesktopError if it fails or times out."""
    try:
        done = run_process(command, timeout=TOOL_TIMEOUT)
    except subprocess.TimeoutExpired as error:
        raise ToolTimeout(f"`{command[0]}` did not answer.") from error
    except OSError as error:
        raise DesktopError(f"`{command[0]}` did not run: {error}") from error
    if done.returncode:
        message = (done.stderr or done.stdout).decode(errors="replace").strip()
        if len(message) > 200:
            message = f"{message[:120]}…{message[-80:]}"  # an error's number comes last
        raise DesktopError(f"`{command[0]}` failed: {message}")
    return bytes(done.stdout)


def list_missing_tools(*programs: str) -> list[str]:
    """Return those of the programs that are not on the PATH."""
    return [program for program in programs if not shutil.which(program)]
