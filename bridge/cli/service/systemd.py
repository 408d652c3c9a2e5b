"""Linux: a systemd user unit."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from bridge.base.paths import APP
from bridge.cli.service.manager import (
    OLD_UMASK,
    RESTART_SECONDS,
    USUAL_UMASK,
    NotStartedError,
    read_umask,
    read_variables,
    run_manager,
    write_file,
)

UNIT = f"{APP}.service"
DESKTOP_TARGET = "graphical-session.target"
DISPLAY = ("DISPLAY", "XAUTHORITY", "WAYLAND_DISPLAY")
OOM_POLICY = "OOMPolicy=continue"


class Systemd:
    """Runs the daemon as a unit of the user's systemd."""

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
        if "\nOOMPolicy=" not in unit and not self._drop_in.exists():
            write_file(self._drop_in, f"[Service]\n{OOM_POLICY}\n".encode())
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
