"""The interface to a system's service manager, and the helpers that its three implementations share."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from bridge.base.paths import atomic_file
from bridge.base.processes import run_process
from bridge.errors import BridgeError

RESTART_SECONDS = 90  # Discord resets the token of a bot that logs in 1,000 times in a day
# The daemon takes up to 3 s to sign off, 10 s for its agents to cancel their turns, and 11 s to end them.
STOP_SECONDS = 30
OLD_UMASK = 0o077  # which earlier releases wrote into the service's file
USUAL_UMASK = 0o022


class NotStartedError(BridgeError):
    """The service's file is written, but the system did not start it."""


class ServiceManager(Protocol):
    """A system's way of running the daemon from login on."""

    @property
    def file(self) -> Path:
        """The service's file, which exists while the service is installed."""

    @property
    def own_log(self) -> str:
        """Where to look for a fault that came before the bridge could log it."""

    def install(self, command: list[str], environment: dict[str, str]) -> None:
        """Write the file, and start or restart the service. Raises NotStartedError."""

    def uninstall(self) -> str | None:
        """Stop the service and remove it. Returns what is left for the user to do."""

    def restart(self) -> str | None:
        """Start the service afresh. Return None if that worked, or else why not."""

    def is_running(self) -> bool:
        """Return whether the service is running."""

    def repair_old_service(self) -> None:
        """Undo what a service file from an earlier release does to agents. The daemon calls this as it starts."""


def read_umask() -> int:
    """Return this process's umask."""
    umask = os.umask(OLD_UMASK)
    os.umask(umask)
    return umask


def read_variables(names: Sequence[str]) -> dict[str, str]:
    """Return those of the named environment variables that are set and not empty."""
    return {name: os.environ[name] for name in names if os.environ.get(name)}


def write_file(path: Path, content: bytes) -> None:
    """Write an owner-only file atomically, creating its folder. Raises BridgeError."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_file(path) as file:
            file.write(content)
    except OSError as error:
        raise BridgeError(f"{path} cannot be written ({error.strerror}); check that you own its folder.") from None


def run_manager(*command: str) -> str | None:
    """Run a command of the service manager. Return None if it worked, or else why not."""
    return run_manager_for_output(*command)[0]


def run_manager_for_output(*command: str) -> tuple[str | None, str]:
    """Run a command of the service manager. Return why it failed, or None, and its output."""
    try:
        done = run_process(command, errors="replace", timeout=120)
    except FileNotFoundError:
        return f"there is no {command[0]}", ""
    except subprocess.TimeoutExpired:
        return f"{command[0]} did not answer", ""
    if done.returncode == 0:
        return None, done.stdout
    return done.stderr.strip().partition("\n")[0] or f"exit {done.returncode}", done.stdout
