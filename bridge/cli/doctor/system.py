"""Checks for the ways in which the operating system can hinder agents."""

import os
import sys
from collections.abc import Iterator

from bridge.cli.doctor.exam import CheckContext
from bridge.cli.doctor.report import Check
from bridge.cli.service.service import is_service_installed
from bridge.daemon.agents.acp import login_shell
from bridge.daemon.agents.acp.program import without_token
from bridge.daemon.agents.editor.hooks.config_file import hooks_installed
from bridge.daemon.control import ask_daemon
from bridge.daemon.folders import DIALOG_SECONDS, ask_for_folders
from bridge.errors import BridgeError

SOME_CLOSED = "Agents cannot work in every folder."
GIT_BASH = "Cursor's CLI, if started from Git Bash, gives its hooks to the wrong shell, and they block every prompt."
AVOID_GIT_BASH = "Start `agent` from PowerShell, or with `env -u MSYSTEM agent`. The bridge's own agents are safe."


def check_system(context: CheckContext) -> Iterator[Check]:
    """Check the shell, and the folders that macOS guards."""
    yield from check_shell(context)
    if context.report and (closed := find_closed_folders(is_running=True)):
        yield Check("folders", "warn", SOME_CLOSED, closed)


def check_shell(context: CheckContext) -> Iterator[Check]:
    """Name the Git Bash trap on Windows, and elsewhere a login shell that the service cannot read."""
    if sys.platform == "win32":
        if "MSYSTEM" in os.environ:
            yield Check("shell", "warn", f"This is Git Bash. {GIT_BASH}", AVOID_GIT_BASH)
        elif hooks_installed():
            yield Check("shell", "note", f"{GIT_BASH} {AVOID_GIT_BASH}")
    elif context.settings and is_service_installed():
        try:
            login_shell.read_login_shell(without_token(os.environ, context.settings), login_shell.TIMEOUT_SECONDS)
        except BridgeError as error:
            yield Check("shell", "warn", str(error), login_shell.FIX)


def find_closed_folders(is_running: bool) -> str | None:
    """Have macOS ask for its guarded folders, and return what is still to be allowed.

    A service has permissions of its own. A bridge that is yet to run in this terminal will have the terminal's.
    """
    if sys.platform != "darwin":
        return None
    if not is_running:
        return ask_for_folders()
    answer = ask_daemon("folders", timeout=DIALOG_SECONDS + 5)
    if answer is None or "error" in answer:
        return "The bridge did not say which folders it may read. Run `cursor-bridge service restart`."
    return answer.get("lacking")
