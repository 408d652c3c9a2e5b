"""Linux: a systemd user unit."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from bridge.admin.services.starter import RESTART_SECONDS, NotStartedError, call, read_variables, write_file
from bridge.paths import APP

UNIT = f"{APP}.service"
DESKTOP_TARGET = "graphical-session.target"
DISPLAY = ("DISPLAY", "XAUTHORITY", "WAYLAND_DISPLAY")


class Systemd:
    own_log = f"journalctl --user -u {APP}"

    @property
    def file(self) -> Path:
        return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "systemd" / "user" / UNIT

    def install(self, command: list[str], environment: dict[str, str]) -> None:
        # A desktop that announces itself to systemd hands over its display at each login. Elsewhere, keep today's.
        has_desktop = _systemctl("is-active", DESKTOP_TARGET) is None
        target, display = (DESKTOP_TARGET, {}) if has_desktop else ("default.target", read_variables(DISPLAY))
        write_file(self.file, os.fsencode(unit_text(command, environment | display, target)))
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
        _systemctl("daemon-reload")
        return (
            refusal and f"systemd did not stop it ({refusal}). If it runs, stop it with: systemctl --user stop {UNIT}"
        )

    def restart(self) -> str | None:
        return _systemctl("restart", UNIT)

    def is_running(self) -> bool:
        return _systemctl("is-active", UNIT) is None


def unit_text(command: Sequence[str], environment: Mapping[str, str], target: str) -> str:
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
        "UMask=0077",
        "",
        "[Install]",
        f"WantedBy={target}",
    ]
    return "\n".join(lines) + "\n"


def _quoted(word: str) -> str:
    word = word.replace("%", "%%")
    if re.fullmatch(r"[\w/.:=-]+", word, re.ASCII):
        return word
    escaped = re.sub(r'["\\]', r"\\\g<0>", word)
    return '"' + re.sub(r"[\x00-\x1f]", lambda control: f"\\x{ord(control[0]):02x}", escaped) + '"'


def _systemctl(*arguments: str) -> str | None:
    return call("systemctl", "--user", *arguments)
