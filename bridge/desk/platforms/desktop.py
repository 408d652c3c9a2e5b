"""What the paste route needs from a desktop. Every call may block, so only the worker process makes them."""

import shutil
import subprocess
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal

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


class NoAnswer(DesktopError):
    """A tool ran out of time."""


class Interrupted(DesktopError):
    """A guard held back a key, which therefore was not pressed."""


@dataclass(frozen=True, slots=True)
class DesktopWindow:
    id: str
    title: str
    is_cursor: bool


class Desktop(ABC):
    def obstacle(self) -> str | None:
        """What this desktop lacks for pasting, and the fix."""
        return None

    def ask_permissions(self) -> str | None:
        """Have the system ask the user for what pasting needs. Returns what they have yet to allow, and for whom."""
        return None

    @abstractmethod
    def is_locked(self) -> bool | None: ...

    @abstractmethod
    def idle_seconds(self) -> float | None: ...

    def stays_idle(self, seconds: float) -> bool:
        """Whether input pauses that long from now on, for a desktop that keeps no idle time."""
        return False

    @abstractmethod
    def cursor_windows(self) -> list[DesktopWindow]: ...

    @abstractmethod
    def active_window(self) -> DesktopWindow | None: ...

    @abstractmethod
    def activate(self, window: DesktopWindow) -> None:
        """Ask for the window to be raised, which the desktop may refuse."""

    def prepare_keys(self) -> None:
        """Do whatever is slow now, so that nothing is between a guard and its key."""
        return

    @abstractmethod
    def press(self, key: Key) -> None: ...

    def clipboard(self) -> str:
        """The clipboard's text; empty when it holds something else."""
        import pyperclip

        try:
            return pyperclip.paste() or ""
        except UnicodeDecodeError:
            return ""

    def set_clipboard(self, text: str) -> None:
        import pyperclip

        pyperclip.copy(text)

    @abstractmethod
    def check_clipboard(self) -> None:
        """Raise if the clipboard's formats show that it could not be put back. This reads none of its content."""

    @abstractmethod
    def save_clipboard(self) -> ClipboardItems:
        """Return the clipboard's content for `restore_clipboard`, or raise if it could not be put back."""

    @abstractmethod
    def restore_clipboard(self, items: ClipboardItems) -> None: ...


def run(*command: str) -> str:
    """Run a desktop tool, and return its output as text."""
    return run_for_bytes(*command).decode(errors="replace")


def run_for_bytes(*command: str) -> bytes:
    try:
        done = subprocess.run(command, capture_output=True, timeout=TOOL_TIMEOUT)
    except subprocess.TimeoutExpired as error:
        raise NoAnswer(f"`{command[0]}` did not answer.") from error
    except OSError as error:
        raise DesktopError(f"`{command[0]}` did not run: {error}") from error
    if done.returncode:
        said = (done.stderr or done.stdout).decode(errors="replace").strip()
        said = said if len(said) <= 200 else f"{said[:120]}…{said[-80:]}"  # an error's number comes last
        raise DesktopError(f"`{command[0]}` failed: {said}")
    return done.stdout


def missing(*programs: str) -> list[str]:
    return [program for program in programs if not shutil.which(program)]
