"""What the commands ask of a system's service manager."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from bridge.errors import BridgeError
from bridge.paths import atomic_file

RESTART_SECONDS = 90  # Discord resets the token of a bot that logs in 1,000 times in a day
OLD_UMASK = 0o077  # which earlier releases wrote into the service's file
USUAL_UMASK = 0o022


class NotStartedError(BridgeError):
    """The service's file is written, but the system did not start it."""


class Starter(Protocol):
    @property
    def file(self) -> Path:
        """It exists while the service is installed."""

    @property
    def own_log(self) -> str:
        """Where a fault shows that came before the bridge could log it."""

    def install(self, command: list[str], environment: dict[str, str]) -> None:
        """Write the file, and start or restart the service. Raises NotStartedError."""

    def uninstall(self) -> str | None:
        """Stop the service and remove it. Returns what is left for the user to do."""

    def restart(self) -> str | None:
        """None if it worked, or else why not."""

    def is_running(self) -> bool: ...

    def repair_old_service(self) -> None:
        """Undo what a service file from an earlier release does to agents. The daemon calls this as it starts."""


def read_umask() -> int:
    umask = os.umask(OLD_UMASK)
    os.umask(umask)
    return umask


def read_variables(names: Sequence[str]) -> dict[str, str]:
    return {name: os.environ[name] for name in names if os.environ.get(name)}


def write_file(path: Path, content: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_file(path) as file:
            file.write(content)
    except OSError as error:
        raise BridgeError(f"{path} cannot be written ({error.strerror}); check that you own its folder.") from None


def call(*command: str) -> str | None:
    """None if it worked, or else why not."""
    return call_for_output(*command)[0]


def call_for_output(*command: str) -> tuple[str | None, str]:
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=120)
    except FileNotFoundError:
        return f"there is no {command[0]}", ""
    except subprocess.TimeoutExpired:
        return f"{command[0]} did not answer", ""
    refusal = done.stderr.strip().partition("\n")[0] or f"exit {done.returncode}"
    return refusal if done.returncode else None, done.stdout
