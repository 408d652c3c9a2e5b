"""macOS: a LaunchAgent."""

import os
import plistlib
import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from bridge.base.paths import APP
from bridge.cli.service.manager import (
    OLD_UMASK,
    RESTART_SECONDS,
    USUAL_UMASK,
    NotStartedError,
    read_umask,
    run_manager,
    run_manager_for_output,
    write_file,
)

LABEL = f"local.{APP}"


class Launchd:
    """Runs the daemon as a LaunchAgent of the user."""

    @property
    def file(self) -> Path:
        return Path.home() / "Library" / "LaunchAgents" / f"{LABEL}.plist"

    @property
    def own_log(self) -> str:
        return str(Path.home() / "Library" / "Logs" / f"{APP}.log")

    def install(self, command: list[str], environment: dict[str, str]) -> None:
        log = Path(self.own_log)
        log.parent.mkdir(parents=True, exist_ok=True)
        log.touch(mode=0o600)
        write_file(self.file, agent_plist(command, environment, log))
        if refusal := self.restart():
            raise NotStartedError(
                f"It is not running yet, because launchd did not take it ({refusal}). Log in again, or run:\n"
                f"  launchctl bootstrap {_domain()} ~/Library/LaunchAgents/{LABEL}.plist"
            )

    def uninstall(self) -> None:
        run_manager("launchctl", "bootout", f"{_domain()}/{LABEL}")  # fails if it was not loaded, which is as good
        self.file.unlink()

    def restart(self) -> str | None:
        """Unload the agent and load it again. `kickstart` would wait out the pause that follows a crash."""
        was_loaded = run_manager("launchctl", "bootout", f"{_domain()}/{LABEL}") is None
        run_manager("launchctl", "enable", f"{_domain()}/{LABEL}")
        deadline = time.monotonic() + (20 if was_loaded else 0)  # bootout returns before the old one has gone
        while (
            refusal := run_manager("launchctl", "bootstrap", _domain(), str(self.file))
        ) and time.monotonic() < deadline:
            time.sleep(0.5)
        return refusal

    def is_running(self) -> bool:
        return '"PID" =' in run_manager_for_output("launchctl", "list", LABEL)[1]

    def repair_old_service(self) -> None:
        is_old = re.search(rb"<key>Umask</key>\s*<integer>%d<" % OLD_UMASK, self.file.read_bytes())
        if is_old and read_umask() == OLD_UMASK:
            os.umask(USUAL_UMASK)


def _domain() -> str:
    return f"gui/{os.getuid()}"


def agent_plist(command: Sequence[str], environment: Mapping[str, str], log: Path | None) -> bytes:
    """Return the LaunchAgent's file. launchd cannot tell exit 78 from a crash, so it restarts after both."""
    return plistlib.dumps(
        {
            "Label": LABEL,
            "ProgramArguments": list(command),
            "EnvironmentVariables": dict(environment),
            "RunAtLoad": True,
            "KeepAlive": {"SuccessfulExit": False},
            "ThrottleInterval": RESTART_SECONDS,
            "ProcessType": "Interactive",  # or macOS delays its timers and its disk reads
            **({"StandardOutPath": str(log), "StandardErrorPath": str(log)} if log else {}),
        }
    )
