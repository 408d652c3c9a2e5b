"""Finds an agent's program, and makes the environment in which it runs."""

import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from bridge.base.processes import child_environment
from bridge.daemon.login_shell import user_environment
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
    if program := find_program(configured[0]):
        return [program, *configured[1:]]
    raise BridgeError(NO_PROGRAM.format(name=Path(configured[0]).name))


def find_cursor_cli() -> list[str] | None:
    """Return the command that starts Cursor's CLI, or None if it is not installed."""
    if sys.platform == "win32":  # its launcher is a script, which cannot be started without a shell
        versions = Path(os.environ.get("LOCALAPPDATA", ""), "cursor-agent", "versions").glob("*/index.js")
        newest = max(versions, key=lambda script: script.stat().st_mtime, default=None)
        return [str(newest.with_name("node.exe")), str(newest)] if newest else None
    found = filter(None, map(find_program, ("cursor-agent", "agent")))
    # Other makers call their programs `agent` too.
    return next(([program] for program in found if "cursor" in os.path.realpath(program).lower()), None)


def find_program(name: str, own_path: str = "") -> str | None:
    """Find a program on an agent's own PATH or ours, or where such are usually installed: a service's PATH is bare."""
    folders = [*own_path.split(os.pathsep), *os.get_exec_path(), str(Path.home() / ".local" / "bin"), *_SYSTEM_FOLDERS]
    return shutil.which(os.path.expanduser(name), path=os.pathsep.join(filter(os.path.isabs, folders)))


def make_environment(own: Mapping[str, str] | None = None) -> dict[str, str]:
    """Return an agent's environment: the user's, and over it the agent's own, without the bot's token."""
    environment = child_environment({**user_environment(), **(own or {})})
    if "CURSOR_API_KEY" in environment:  # or the CLI would write the key to a file
        environment.setdefault("AGENT_CLI_CREDENTIAL_STORE", "memory")
    if sys.platform == "win32":  # Git Bash sets it, and Cursor's CLI then gives its PowerShell hooks to bash
        environment.pop("MSYSTEM", None)
    return environment | {"DIRENV_DISABLE": "1"}
