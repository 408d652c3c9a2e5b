"""`cursor-bridge service`: installs, starts and stops the service that runs the bridge from login on."""

import json
import logging
import os
import sys
import threading
import time
from pathlib import Path
from typing import Annotated

import psutil
import typer

from bridge.base import paths
from bridge.base.processes import OWN_WORK_VARIABLE, module_command
from bridge.cli.service.manager import NotStartedError, ServiceManager, read_umask, read_variables, write_file
from bridge.cli.service.posix import Launchd, Systemd
from bridge.cli.service.windows import LogonTask
from bridge.daemon.agents.editor.installation import COMMAND_VARIABLE
from bridge.daemon.control import STATUS_SECONDS, ask_daemon
from bridge.daemon.keeper import MARK_VARIABLE
from bridge.daemon.login_shell import adopt_login_shell
from bridge.daemon.machine import ask_for_folders
from bridge.daemon.settings.draft import check_config
from bridge.daemon.settings.loading import SETTING_VARIABLES, TOKEN_VARIABLE, list_setting_variables, load_settings
from bridge.daemon.settings.token import store_token
from bridge.errors import BridgeError, SetupError

log = logging.getLogger(__name__)


MANAGERS: dict[str, ServiceManager] = {"linux": Systemd(), "darwin": Launchd(), "win32": LogonTask()}
START_SECONDS = 30
NOT_INSTALLED = "The service is not installed; `cursor-bridge service install` adds it."
ANOTHER_RUNS = "A bridge that was started by hand is running. Stop it, or the service cannot start."
TURN_POLL_SECONDS = 0.5
WAITING = "Waiting for these to end. Ctrl+C leaves the bridge running, and --no-wait cuts them off."
TURNS_UNKNOWN = "The running bridge cannot say which turns are under way, so none is waited for."
OWN_AGENT = "An agent of the bridge cannot restart it on this system: it would be ended halfway. Run this at the desk."
OWN_AGENT_INSTALLS = (
    "An agent of the bridge cannot install the service, which would keep that agent's variables and give them to "
    "every other. Run this at the desk."
)

# A service inherits nothing from the terminal, yet must find the same folders, programs, settings and network.
FOLDERS = ("XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME")
CURSOR = ("CURSOR_CONFIG_DIR", "CURSOR_DESKTOP_BRIDGE_DIR", COMMAND_VARIABLE)
PROXIES = ("HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY", "NO_PROXY")
NETWORK = (*PROXIES, *map(str.lower, PROXIES), "SSL_CERT_FILE", "SSL_CERT_DIR")
CURSOR_CLI = ("NODE_EXTRA_CA_CERTS", "NODE_USE_ENV_PROXY", "AGENT_CLI_CREDENTIAL_STORE")
KEPT_VARIABLES = ("PATH", *FOLDERS, *CURSOR, "PYTHON_KEYRING_BACKEND", *NETWORK, *CURSOR_CLI)
# Names the owner-only file with the rest of what the service keeps from the terminal: its umask, and any password.
KEPT_FILE_VARIABLE = "BRIDGE_SERVICE_FILE"


def service_file() -> Path:
    """Return the path of this system's service file, whether or not it exists."""
    return _find_manager().file


def is_service_installed() -> bool:
    """Return whether this system has our service file."""
    return sys.platform in MANAGERS and service_file().exists()


def is_service_running() -> bool:
    """Return whether the service is installed, and its manager says that it runs."""
    return is_service_installed() and _find_manager().is_running()


def prepare_install(no_wait: bool = False, notice: str = WAITING) -> None:
    """Refuse an install by an agent of the bridge, and wait for the turns that its restart would cut off."""
    if MARK_VARIABLE in os.environ:
        raise BridgeError(OWN_AGENT_INSTALLS)
    if is_service_installed() and not _runs_by_hand():
        _prepare_restart(no_wait, notice)


def install_service(config: Path | None) -> list[str]:
    """Write the service file, and start or restart the service."""
    manager = _find_manager()
    settings = load_settings(config)  # a service that could only fail is not worth installing
    messages = []
    if TOKEN_VARIABLE in list_setting_variables():
        messages.append(
            f"A service cannot see {TOKEN_VARIABLE}, so the token is now in {store_token(settings.discord.token)}."
        )
    if "archive-v0" in Path(sys.executable).parts:
        messages.append(
            "This copy runs from uv's cache, which gets cleared. Use `uv tool install`, and run this again."
        )
    if _runs_by_hand():
        messages.append(ANOTHER_RUNS)
    command = list(module_command("bridge", "run"))
    if config:
        command += ["--config", str(config.expanduser().absolute())]
    setting_names = set(SETTING_VARIABLES) - {TOKEN_VARIABLE}
    overrides = [name for name in os.environ if name.upper() in setting_names]
    messages.append(f"Wrote {manager.file}.")
    environment = read_variables([*KEPT_VARIABLES, *overrides])
    secret = {name: environment.pop(name) for name in list(environment) if _has_password(name, environment[name])}
    paths.private_dir(paths.config_dir())
    write_file(_kept_file(), json.dumps({"umask": read_umask(), "variables": secret}).encode())
    try:
        manager.install(command, environment | {KEPT_FILE_VARIABLE: str(_kept_file())})
    except NotStartedError as error:
        return [*messages, str(error)]
    return [*messages, "It is started, and starts at each login. `cursor-bridge logs` shows its log."]


def _has_password(name: str, value: str) -> bool:
    return name.upper() in PROXIES and "@" in value


def _kept_file() -> Path:
    return paths.config_dir() / "service-environment.json"


def enter_service() -> None:
    """Give a daemon that has no terminal the environment that its agents would have in one. Call before it starts."""
    try:
        if kept_file := os.environ.pop(KEPT_FILE_VARIABLE, None):
            kept = json.loads(Path(kept_file).read_bytes())
            os.umask(kept["umask"])
            os.environ.update(kept["variables"])
        elif is_service_installed() and not _has_terminal():
            _find_manager().repair_old_service()
    except (BridgeError, OSError, ValueError, KeyError) as error:
        log.warning("The service's files cannot be used (%s). Run `cursor-bridge service install`.", error)
    if sys.platform != "win32" and not _has_terminal():
        adopt_login_shell(os.environ)
        # A service starts at login or is started by hand, so now is when someone can answer macOS's dialogs.
        threading.Thread(target=ask_for_folders, daemon=True).start()


def _has_terminal() -> bool:
    return sys.platform != "win32" and psutil.Process().terminal() is not None


def _runs_by_hand() -> bool:
    """Return whether a daemon is running that the service did not start."""
    return ask_daemon("status") is not None and not is_service_running()


def _check_config() -> None:
    """Refuse to stop a running bridge that could not start again with its config file as it now is."""
    status = ask_daemon("status", timeout=STATUS_SECONDS) or {}
    file = status.get("config", {}).get("path")
    if file and os.path.exists(file):
        try:
            check_config(Path(file))
        except SetupError as error:
            raise BridgeError(f"The bridge was left running, since it could not start again. {error}") from None


def _prepare_restart(no_wait: bool, notice: str = WAITING) -> None:
    """Wait until the bridge's agents have no turn under way, and list the turns whenever they change."""
    is_own_agent = MARK_VARIABLE in os.environ
    if is_own_agent and sys.platform != "linux":  # only systemd completes a restart whose caller has gone
        raise BridgeError(OWN_AGENT)
    own_chat = os.environ.get(OWN_WORK_VARIABLE) if is_own_agent else None  # whose turn waits for us
    listed: list[str] = []
    while not no_wait and (turns := _describe_running_turns(own_chat)):
        if turns != listed:
            typer.echo("\n".join(["Now waiting for:" if listed else notice, *turns]))
        listed = turns
        time.sleep(TURN_POLL_SECONDS)


def _describe_running_turns(own_chat: str | None) -> list[str]:
    """Return a line for each turn that a restart would cut off. A daemon that does not answer has none."""
    answer = ask_daemon("turns", timeout=STATUS_SECONDS) or {}
    if "error" in answer:
        typer.echo(TURNS_UNKNOWN)
    lines = (f"  {line}" for chat_id, line in answer.get("turns", {}).items() if chat_id != own_chat)
    return ["".join(filter(str.isprintable, line)) for line in lines]  # an agent chooses its chat's name


def _point_to_logs(manager: ServiceManager) -> str:
    return f"`cursor-bridge logs` says why, or else {manager.own_log} does."


def _find_manager() -> ServiceManager:
    if sys.platform not in MANAGERS:
        raise BridgeError("There is no service for this system; add `cursor-bridge run` to your start-up programs.")
    return MANAGERS[sys.platform]


def _find_installed_manager() -> ServiceManager:
    if not service_file().exists():
        raise BridgeError(NOT_INSTALLED)
    return _find_manager()


NoWait = Annotated[
    bool, typer.Option("--no-wait", help="Cut off the turns that are running. Each gets a Resume button.")
]

app = typer.Typer(
    help="Run the bridge in the background, from login on.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


@app.command()
def install(
    config: Annotated[Path | None, typer.Option(metavar="FILE", help="Use this config file.")] = None,
    no_wait: NoWait = False,
) -> None:
    """Start the bridge now and at each login. Run it again after moving the program."""
    prepare_install(no_wait)
    typer.echo("\n".join(install_service(config)))


@app.command()
def uninstall() -> None:
    """Stop the bridge and remove its service. The config and the threads stay."""
    manager = _find_manager()
    if not manager.file.exists():
        typer.echo("The service is not installed.")
        return
    left_to_do = manager.uninstall()
    _kept_file().unlink(missing_ok=True)
    typer.echo(f"Removed {manager.file}. Your config and threads are kept.")
    if left_to_do:
        typer.echo(left_to_do)


@app.command()
def status() -> None:
    """Say whether the service is installed and running. Exits 1 if it is not."""
    manager = _find_installed_manager()
    if manager.is_running():
        typer.echo(f"The service is running, from {manager.file}. `cursor-bridge status` shows how the bridge is.")
        return
    if _runs_by_hand():
        raise BridgeError(f"The service is installed, but not running. {ANOTHER_RUNS}")
    fix = f"{_point_to_logs(manager)} Then run `cursor-bridge service restart`."
    raise BridgeError(f"The service is installed, but not running; {fix}")


@app.command()
def restart(no_wait: NoWait = False) -> None:
    """Stop the bridge and start it again, as after an update. It first waits for its agents' turns to end."""
    manager = _find_installed_manager()
    if _runs_by_hand():
        raise BridgeError(ANOTHER_RUNS)
    _check_config()
    _prepare_restart(no_wait)
    _check_config()  # again, since the wait has no limit
    if refusal := manager.restart():
        raise BridgeError(f"The service was not restarted ({refusal}); run `cursor-bridge service install`.")
    deadline = time.monotonic() + START_SECONDS
    while ask_daemon("status") is None:
        if time.monotonic() > deadline:
            raise BridgeError(f"The service was restarted, but the bridge does not answer; {_point_to_logs(manager)}")
        time.sleep(0.2)
    typer.echo("The service is restarted, and the bridge answers.")
