"""Runs the bridge from login on. Each function returns what to tell the user."""

import os
import sys
import time
from pathlib import Path

from bridge.admin.services.launchd import Launchd
from bridge.admin.services.logon_task import LogonTask
from bridge.admin.services.starter import NotStartedError, Starter, read_variables
from bridge.admin.services.systemd import Systemd
from bridge.daemon.control import ask_daemon
from bridge.editor.installation import COMMAND_VARIABLE
from bridge.errors import BridgeError
from bridge.settings import load_settings
from bridge.settings.faults import VARIABLES, variables
from bridge.settings.loading import TOKEN_VARIABLE
from bridge.settings.token import store_token

STARTERS: dict[str, Starter] = {"linux": Systemd(), "darwin": Launchd(), "win32": LogonTask()}
START_SECONDS = 30
NOT_INSTALLED = "The service is not installed; `cursor-bridge service install` adds it."
ANOTHER_RUNS = "A bridge that was started by hand is running. Stop it, or the service cannot start."

# A service inherits nothing from the terminal, yet must find the same folders, programs, settings and network.
FOLDERS = ("XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME")
CURSOR = ("CURSOR_CONFIG_DIR", "CURSOR_DESKTOP_BRIDGE_DIR", COMMAND_VARIABLE)
PROXIES = ("HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY", "NO_PROXY")
NETWORK = (*PROXIES, *map(str.lower, PROXIES), "SSL_CERT_FILE", "SSL_CERT_DIR")
CARRIED = ("PATH", *FOLDERS, *CURSOR, "PYTHON_KEYRING_BACKEND", *NETWORK)


def service_file() -> Path:
    return _find_starter().file


def is_service_installed() -> bool:
    return sys.platform in STARTERS and service_file().exists()


def is_service_running() -> bool:
    return is_service_installed() and _find_starter().is_running()


def install_service(config: Path | None) -> list[str]:
    """Write the service file, and start or restart the service."""
    starter = _find_starter()
    settings = load_settings(config)  # a service that could only fail is not worth installing
    told = []
    if TOKEN_VARIABLE in variables():
        told.append(
            f"A service cannot see {TOKEN_VARIABLE}, so the token is now in {store_token(settings.discord.token)}."
        )
    if "archive-v0" in Path(sys.executable).parts:
        told.append("This copy runs from uv's cache, which gets cleared. Use `uv tool install`, and run this again.")
    if _runs_by_hand():
        told.append(ANOTHER_RUNS)
    command = [sys.executable, "-P", "-m", "bridge", "run"]  # -P: a folder named `bridge` at home is not us
    if config:
        command += ["--config", str(config.expanduser().absolute())]
    overrides = [name for name in os.environ if name.upper() in set(VARIABLES) - {TOKEN_VARIABLE}]  # any case counts
    told.append(f"Wrote {starter.file}.")
    try:
        starter.install(command, read_variables([*CARRIED, *overrides]))
    except NotStartedError as error:
        return [*told, str(error)]
    return [*told, "It is started, and starts at each login. `cursor-bridge logs` shows its log."]


def uninstall_service() -> list[str]:
    starter = _find_starter()
    if not starter.file.exists():
        return ["The service is not installed."]
    left_to_do = starter.uninstall()
    return [f"Removed {starter.file}. Your config and threads are kept.", *filter(None, [left_to_do])]


def restart_service() -> str:
    """Returns only once the new daemon answers."""
    starter = _find_installed_starter()
    if _runs_by_hand():
        raise BridgeError(ANOTHER_RUNS)
    if refusal := starter.restart():
        raise BridgeError(f"The service was not restarted ({refusal}); run `cursor-bridge service install`.")
    deadline = time.monotonic() + START_SECONDS
    while ask_daemon("status") is None:
        if time.monotonic() > deadline:
            raise BridgeError(f"The service was restarted, but the bridge does not answer; {_point_to_logs(starter)}")
        time.sleep(0.2)
    return "The service is restarted, and the bridge answers."


def describe_service() -> str:
    """Raises unless it runs."""
    starter = _find_installed_starter()
    if starter.is_running():
        return f"The service is running, from {starter.file}. `cursor-bridge status` shows how the bridge is."
    if _runs_by_hand():
        raise BridgeError(f"The service is installed, but not running. {ANOTHER_RUNS}")
    fix = f"{_point_to_logs(starter)} Then run `cursor-bridge service restart`."
    raise BridgeError(f"The service is installed, but not running; {fix}")


def _runs_by_hand() -> bool:
    return ask_daemon("status") is not None and not is_service_running()


def _point_to_logs(starter: Starter) -> str:
    return f"`cursor-bridge logs` says why, or else {starter.own_log} does."


def _find_starter() -> Starter:
    if sys.platform not in STARTERS:
        raise BridgeError("There is no service for this system; add `cursor-bridge run` to your start-up programs.")
    return STARTERS[sys.platform]


def _find_installed_starter() -> Starter:
    if not service_file().exists():
        raise BridgeError(NOT_INSTALLED)
    return _find_starter()
