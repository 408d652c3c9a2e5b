"""Finds the agent's program, and builds the environment that it is given."""

import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from bridge.cursor.locate import default_user_dir
from bridge.daemon.agents.acp.login_shell import user_environment
from bridge.daemon.settings import Settings
from bridge.daemon.settings.schema import ENV_PREFIX
from bridge.errors import BridgeError

NO_CLI = "Cursor's CLI is not installed: get it from cursor.com/cli, and run `agent login`."
NO_PROGRAM = "The agent `{name}` was not found: correct `command` under `[headless]` in the config."
# Without the flag, a repository's own `.cursor/cli.json` could allow any command.
ACP_ARGUMENTS = ("--disable-project-configs", "acp")
_SYSTEM_FOLDERS = ("/opt/homebrew/bin", "/usr/local/bin")


def find_command(configured: Sequence[str]) -> list[str]:
    """Return the command line that starts an agent, or raise a BridgeError if its program is not installed."""
    if not configured:
        if cli := find_cursor_cli():
            return [*cli, *ACP_ARGUMENTS]
        raise BridgeError(NO_CLI)
    if program := _which(os.path.expanduser(configured[0])):
        return [program, *configured[1:]]
    raise BridgeError(NO_PROGRAM.format(name=Path(configured[0]).name))


def is_headless_only(settings: Settings) -> bool:
    """Whether this machine has an agent to run and never had the editor, whose absence is then no fault."""
    has_editor = settings.cursor.data_path is not None or default_user_dir().exists()
    return not has_editor and bool(settings.headless.command or find_cursor_cli())


def find_cursor_cli() -> list[str] | None:
    """Return the command that starts Cursor's CLI, or None if it is not installed."""
    if sys.platform == "win32":  # its launcher is a script, which cannot be started without a shell
        versions = Path(os.environ.get("LOCALAPPDATA", ""), "cursor-agent", "versions").glob("*/index.js")
        newest = max(versions, key=lambda script: script.stat().st_mtime, default=None)
        return [str(newest.with_name("node.exe")), str(newest)] if newest else None
    found = filter(None, map(_which, ("cursor-agent", "agent")))
    # Other makers call their programs `agent` too.
    return next(([program] for program in found if "cursor" in os.path.realpath(program).lower()), None)


def _which(name: str) -> str | None:
    """Find a program on the PATH, or where such programs are usually installed, since a service has a bare PATH."""
    folders = [*os.get_exec_path(), str(Path.home() / ".local" / "bin"), *_SYSTEM_FOLDERS]
    return shutil.which(name, path=os.pathsep.join(filter(os.path.isabs, folders)))


def make_environment(settings: Settings) -> dict[str, str]:
    """Return an agent's environment: the user's own, without the bot's token."""
    environment = without_token(user_environment(), settings)
    if "CURSOR_API_KEY" in environment:  # or the CLI would write the key to a file
        environment.setdefault("AGENT_CLI_CREDENTIAL_STORE", "memory")
    if sys.platform == "win32":  # Git Bash sets it, and Cursor's CLI then gives its PowerShell hooks to bash
        environment.pop("MSYSTEM", None)
    return environment | {"DIRENV_DISABLE": "1"}


def without_token(environment: Mapping[str, str], settings: Settings) -> dict[str, str]:
    """Return the environment without the bridge's settings, or any other variable that holds the bot's token."""
    token = settings.discord.token.get_secret_value()
    return {
        name: value
        for name, value in environment.items()
        if not name.upper().startswith(ENV_PREFIX) and not (token and token in value)
    }
