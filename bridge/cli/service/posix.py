"""The service on macOS, a LaunchAgent, and on Linux, a systemd user unit."""

import os
import plistlib
import re
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from bridge.base.paths import APP
from bridge.cli.service.manager import (
    OLD_UMASK,
    RESTART_SECONDS,
    STOP_SECONDS,
    USUAL_UMASK,
    NotStartedError,
    read_umask,
    read_variables,
    run_manager,
    run_manager_for_output,
    write_file,
)

LABEL = f"local.{APP}"


class Launchd:
    """The `ServiceManager` that runs the daemon as a LaunchAgent of the user."""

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
        deadline = time.monotonic() + (STOP_SECONDS + 5 if was_loaded else 0)  # bootout does not wait for the old one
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
            "ExitTimeOut": STOP_SECONDS,
            "ProcessType": "Interactive",  # or macOS delays its timers and its disk reads
            **({"StandardOutPath": str(log), "StandardErrorPath": str(log)} if log else {}),
        }
    )


UNIT = f"{APP}.service"
DESKTOP_TARGET = "graphical-session.target"
DISPLAY = ("DISPLAY", "XAUTHORITY", "WAYLAND_DISPLAY")
OOM_POLICY = "OOMPolicy=continue"
KILL_MODE = "KillMode=mixed"
STOP_TIMEOUT = f"TimeoutStopSec={STOP_SECONDS}"


class Systemd:
    """The `ServiceManager` that runs the daemon as a unit of the user's systemd."""

    own_log = f"journalctl --user -u {APP}"

    @property
    def file(self) -> Path:
        return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "systemd" / "user" / UNIT

    @property
    def _drop_in(self) -> Path:
        """The file that adds settings to an earlier release's unit, which the user may have edited."""
        return self.file.with_name(f"{UNIT}.d") / f"{APP}-oom.conf"

    def install(self, command: list[str], environment: dict[str, str]) -> None:
        # A desktop that announces itself to systemd hands over its display at each login. Elsewhere, keep today's.
        target = DESKTOP_TARGET
        if _systemctl("is-active", DESKTOP_TARGET) is not None:
            target, environment = "default.target", environment | read_variables(DISPLAY)
        write_file(self.file, os.fsencode(unit_text(command, environment, target)))
        self._remove_drop_in()
        if refusal := _systemctl("daemon-reload") or _systemctl("reenable", UNIT) or self.restart():
            raise NotStartedError(
                f"It is not running yet, because systemd did not take it ({refusal}). In a desktop terminal, run:\n"
                f"  systemctl --user daemon-reload && systemctl --user enable --now {UNIT}\n"
                "Without systemd, add `cursor-bridge run` to your desktop's start-up programs."
            )

    def uninstall(self) -> str | None:
        refusal = _systemctl("disable", "--now", UNIT)
        for leftover in [*self.file.parent.glob(f"*.wants/{UNIT}"), self.file]:
            leftover.unlink()
        self._remove_drop_in()
        _systemctl("daemon-reload")
        if refusal:
            return f"systemd did not stop it ({refusal}). If it runs, stop it with: systemctl --user stop {UNIT}"
        return None

    def restart(self) -> str | None:
        return _systemctl("restart", UNIT)

    def is_running(self) -> bool:
        return _systemctl("is-active", UNIT) is None

    def repair_old_service(self) -> None:
        unit = self.file.read_text(errors="replace")
        if "\nUMask=0077\n" in unit and read_umask() == OLD_UMASK:
            os.umask(USUAL_UMASK | _read_manager_umask())
        missing = [line for line in (OOM_POLICY, KILL_MODE) if f"\n{line.partition('=')[0]}=" not in unit]
        drop_in = "\n".join(["[Service]", *missing, ""]).encode()
        if missing and not (self._drop_in.exists() and self._drop_in.read_bytes() == drop_in):
            write_file(self._drop_in, drop_in)
            _systemctl("daemon-reload")

    def _remove_drop_in(self) -> None:
        with suppress(OSError):  # there is none, or the folder also holds the user's own
            self._drop_in.unlink()
            self._drop_in.parent.rmdir()


def _read_manager_umask() -> int:
    """Return the umask of the systemd that started us, which is strict where the system gives users a strict one."""
    with suppress(OSError):
        if found := re.search(rb"^Umask:\s*([0-7]+)", Path(f"/proc/{os.getppid()}/status").read_bytes(), re.MULTILINE):
            return int(found[1], 8)
    return USUAL_UMASK


def unit_text(command: Sequence[str], environment: Mapping[str, str], target: str) -> str:
    """Return the unit file that runs `command` once systemd reaches `target`."""
    if re.search(r"""["'\\$\x00-\x1f]""", command[0]):  # systemd refuses these in a program's own path
        command = ["/bin/sh", "-c", 'exec "$@"', APP, *command]
    lines = [
        "[Unit]",
        "Description=Cursor agents in Discord",
        *([f"After={target}", f"PartOf={target}"] if target == DESKTOP_TARGET else []),
        "",
        "[Service]",
        "ExecStart=" + " ".join(_quoted(word.replace("$", "$$")) for word in command),
        *(f"Environment={_quoted(f'{name}={value}')}" for name, value in environment.items()),
        "Restart=on-failure",
        "# Discord resets the token of a bot that logs in 1,000 times in a day.",
        f"RestartSec={RESTART_SECONDS}",
        "# 78: only you can fix it. `cursor-bridge doctor` says how.",
        "RestartPreventExitStatus=78",
        "# An agent that runs out of memory must not stop the bridge.",
        OOM_POLICY,
        "# Only the bridge gets SIGTERM, so that it can ask its agents to cancel before they are ended.",
        KILL_MODE,
        STOP_TIMEOUT,
        "",
        "[Install]",
        f"WantedBy={target}",
    ]
    return "\n".join(lines) + "\n"


def _quoted(word: str) -> str:
    """Quote and escape one word for a unit file."""
    word = word.replace("%", "%%")
    if re.fullmatch(r"[\w/.:=-]+", word, re.ASCII):
        return word
    escaped = re.sub(r'["\\]', r"\\\g<0>", word)
    return '"' + re.sub(r"[\x00-\x1f]", lambda control: f"\\x{ord(control[0]):02x}", escaped) + '"'


def _systemctl(*arguments: str) -> str | None:
    return run_manager("systemctl", "--user", *arguments)
