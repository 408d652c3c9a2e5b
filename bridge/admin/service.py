"""Runs the bridge at login: a systemd user unit on Linux, a LaunchAgent on macOS."""

import os
import plistlib
import re
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from bridge.errors import BridgeError
from bridge.paths import APP, atomic_file
from bridge.settings import load_settings
from bridge.settings.faults import VARIABLES, variables
from bridge.settings.loading import TOKEN_VARIABLE
from bridge.settings.token import store_token

UNIT = f"{APP}.service"
LABEL = f"local.{APP}"
RESTART_SECONDS = 90  # Discord resets the token of a bot that logs in 1,000 times in a day
DESKTOP_TARGET = "graphical-session.target"

# A service inherits nothing from the terminal, yet must find the same folders, programs and settings.
FOLDERS = ("XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME")
CARRIED = ("PATH", *FOLDERS, "CURSOR_CONFIG_DIR", "CURSOR_DESKTOP_BRIDGE_DIR", "PYTHON_KEYRING_BACKEND")
DISPLAY = ("DISPLAY", "XAUTHORITY", "WAYLAND_DISPLAY")


def service_file() -> Path:
    if sys.platform == "darwin":
        return Path.home() / "Library" / "LaunchAgents" / f"{LABEL}.plist"
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "systemd" / "user" / UNIT


def install_service(config: Path | None) -> list[str]:
    """Write the service file and (re)start the service. Returns what to tell the user."""
    _require_support()
    settings = load_settings(config)  # a service that could only fail is not worth installing
    told = []
    if TOKEN_VARIABLE in variables():
        told.append(
            f"A service cannot see {TOKEN_VARIABLE}, so the token is now in {store_token(settings.discord.token)}."
        )
    if "archive-v0" in Path(sys.executable).parts:
        told.append("This copy runs from uv's cache, which gets cleared. Use `uv tool install`, and run this again.")
    command = [sys.executable, "-P", "-m", "bridge", "run"]  # -P: a folder named `bridge` at home is not us
    if config:
        command += ["--config", str(config.expanduser().absolute())]
    overrides = [name for name in os.environ if name.upper() in set(VARIABLES) - {TOKEN_VARIABLE}]  # any case counts
    environment = _present([*CARRIED, *overrides])
    return told + (_install_agent if sys.platform == "darwin" else _install_unit)(command, environment)


def uninstall_service() -> list[str]:
    _require_support()
    file = service_file()
    if not file.exists():
        return ["The service is not installed."]
    if sys.platform == "darwin":
        _call("launchctl", "bootout", f"gui/{os.getuid()}/{LABEL}")  # fails if it was not loaded, which is as good
        file.unlink()
        refusal = None
    else:
        refusal = _systemctl("disable", "--now", UNIT)
        for leftover in [*file.parent.glob(f"*.wants/{UNIT}"), file]:
            leftover.unlink()
        _systemctl("daemon-reload")
    told = [f"Removed {file}. Your config and threads are kept."]
    if refusal:
        told.append(f"systemd did not stop it ({refusal}). If it runs, stop it with: systemctl --user stop {UNIT}")
    return told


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


def agent_plist(command: Sequence[str], environment: Mapping[str, str], log: Path | None) -> bytes:
    """launchd cannot tell exit 78 from a crash, so it restarts after both."""
    return plistlib.dumps(
        {
            "Label": LABEL,
            "ProgramArguments": list(command),
            "EnvironmentVariables": dict(environment),
            "RunAtLoad": True,
            "KeepAlive": {"SuccessfulExit": False},
            "ThrottleInterval": RESTART_SECONDS,
            "ProcessType": "Interactive",  # or macOS delays its timers and its disk reads
            "Umask": 0o077,
            **({"StandardOutPath": str(log), "StandardErrorPath": str(log)} if log else {}),
        }
    )


def _install_unit(command: list[str], environment: dict[str, str]) -> list[str]:
    # A desktop that announces itself to systemd hands over its display at each login. Elsewhere, keep today's.
    has_desktop = _systemctl("is-active", DESKTOP_TARGET) is None
    target, display = (DESKTOP_TARGET, {}) if has_desktop else ("default.target", _present(DISPLAY))
    told = [_write(os.fsencode(unit_text(command, environment | display, target)))]
    refusal = _systemctl("daemon-reload") or _systemctl("reenable", UNIT) or _systemctl("restart", UNIT)
    if refusal:
        return [
            *told,
            f"It is not running yet, because systemd did not take it ({refusal}). In a desktop terminal, run:",
            f"  systemctl --user daemon-reload && systemctl --user enable --now {UNIT}",
            "Without systemd, add `cursor-bridge run` to your desktop's start-up programs.",
        ]
    return [*told, f"It is started, and starts at each login. Its log: journalctl --user -u {APP} -f"]


def _install_agent(command: list[str], environment: dict[str, str]) -> list[str]:
    log = Path.home() / "Library" / "Logs" / f"{APP}.log"
    log.parent.mkdir(parents=True, exist_ok=True)
    log.touch(mode=0o600)
    domain = f"gui/{os.getuid()}"
    was_running = _call("launchctl", "bootout", f"{domain}/{LABEL}") is None
    told = [_write(agent_plist(command, environment, log))]
    _call("launchctl", "enable", f"{domain}/{LABEL}")
    deadline = time.monotonic() + (20 if was_running else 0)  # bootout returns before the old one has gone
    while (refusal := _call("launchctl", "bootstrap", domain, str(service_file()))) and time.monotonic() < deadline:
        time.sleep(0.5)
    if refusal:
        return [
            *told,
            f"It is not running yet, because launchd did not take it ({refusal}). Log in again, or run:",
            f"  launchctl bootstrap {domain} ~/Library/LaunchAgents/{LABEL}.plist",
        ]
    return [*told, f"It is started, and starts at each login. Its log: {log}"]


def _require_support() -> None:
    if sys.platform not in ("linux", "darwin"):
        raise BridgeError("Services need Linux or macOS; here, add `cursor-bridge run` to your start-up programs.")


def _present(names: Sequence[str]) -> dict[str, str]:
    return {name: os.environ[name] for name in names if os.environ.get(name)}


def _quoted(word: str) -> str:
    word = word.replace("%", "%%")
    if re.fullmatch(r"[\w/.:=-]+", word, re.ASCII):
        return word
    escaped = re.sub(r'["\\]', r"\\\g<0>", word)
    return '"' + re.sub(r"[\x00-\x1f]", lambda control: f"\\x{ord(control[0]):02x}", escaped) + '"'


def _write(content: bytes) -> str:
    path = service_file()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_file(path) as file:
            file.write(content)
    except OSError as error:
        raise BridgeError(f"{path} cannot be written ({error.strerror}); check that you own its folder.") from None
    return f"Wrote {path}."


def _systemctl(*arguments: str) -> str | None:
    return _call("systemctl", "--user", *arguments)


def _call(*command: str) -> str | None:
    """None if it worked, or else why not."""
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=120)
    except FileNotFoundError:
        return f"there is no {command[0]}"
    except subprocess.TimeoutExpired:
        return f"{command[0]} did not answer"
    return (done.stderr.strip().partition("\n")[0] or f"exit {done.returncode}") if done.returncode else None
