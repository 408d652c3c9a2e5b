"""The environment of the user's login shell, which a service lacks. Agents, `/run` and `/ship` all get it."""

import json
import logging
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from bridge.base.processes import start_process
from bridge.errors import BridgeError

log = logging.getLogger(__name__)


TIMEOUT_SECONDS = 5.0  # for each of two tries, which hold up the bridge's start
RETRY_SECONDS = 30.0  # the pause before a last try, and its timeout: just after login, a machine can be slow
POLL_SECONDS = 0.01

SHELL_FAILED = "Your login shell, {shell}, {cause}, so agents may lack its variables, such as `SSH_AUTH_SOCK`."
FIX = "Make its start-up files finish without a terminal, and run `cursor-bridge service restart`."

# It has no character that needs escaping inside single quotes, since shells disagree on how.
_REPORT_SCRIPT = 'import json, os, sys; print(json.dumps([dict(os.environ), os.umask(0)]), file=open(sys.argv[1], "w"))'
_SHELL_LOCAL_VARIABLES = ("_", "PWD", "OLDPWD", "SHLVL", "GPG_TTY")


@dataclass(frozen=True, slots=True)
class LoginEnvironment:
    """What a login shell passes to the programs that it starts."""

    variables: Mapping[str, str]
    umask: int


_adopted: LoginEnvironment | None = None  # one for the process, like the environment that it stands in for


def user_environment() -> Mapping[str, str]:
    """Return the login shell's variables if they were adopted, and otherwise this process's own."""
    return _adopted.variables if _adopted else os.environ


def adopt_login_shell(environment: Mapping[str, str]) -> None:
    """Start a login shell with `environment`, and adopt its variables and umask.

    This blocks. A shell that fails only costs a warning, and is tried again later.
    """
    try:
        _adopt(read_login_shell(environment, TIMEOUT_SECONDS))
    except BridgeError as error:
        log.warning("%s %s", error, FIX)
        with suppress(BridgeError):  # what hangs or replaces the shell is usually in the files for interactive use
            _adopt(read_login_shell(environment, TIMEOUT_SECONDS, is_interactive=False))
        retry = threading.Timer(RETRY_SECONDS, _retry_login_shell, [environment])
        retry.daemon = True
        retry.start()


def _retry_login_shell(environment: Mapping[str, str]) -> None:
    with suppress(BridgeError):
        _adopt(read_login_shell(environment, RETRY_SECONDS))
        log.info("Your login shell has now answered, and agents that start from here on get its variables.")


def _adopt(login: LoginEnvironment) -> None:
    """Keep the variables for agents. The bridge takes only what it needs to find them, and to check out a worktree."""
    global _adopted
    _adopted = login
    os.umask(login.umask)
    added = filter(os.path.isabs, os.get_exec_path(login.variables))  # a relative one would run a project's programs
    os.environ["PATH"] = os.pathsep.join(dict.fromkeys([*os.get_exec_path(), *added]))
    if ssh_agent := login.variables.get("SSH_AUTH_SOCK"):
        os.environ["SSH_AUTH_SOCK"] = ssh_agent


def read_login_shell(environment: Mapping[str, str], timeout: float, is_interactive: bool = True) -> LoginEnvironment:
    """Start the user's shell as a new terminal would, and return its variables and umask."""
    shell = environment.get("SHELL") or _find_account_shell()
    try:
        variables, umask = json.loads(_run_shell(shell, environment, timeout, is_interactive))
    except TimeoutError:
        raise BridgeError(SHELL_FAILED.format(shell=shell, cause=f"did not start within {timeout:g} seconds")) from None
    except OSError as error:
        raise BridgeError(SHELL_FAILED.format(shell=shell, cause=f"cannot be started ({error.strerror})")) from None
    except ValueError:
        raise BridgeError(SHELL_FAILED.format(shell=shell, cause="ended before it ran a command")) from None
    for name in _SHELL_LOCAL_VARIABLES:
        variables.pop(name, None)
    # Some systems' profiles begin PATH afresh, which would lose the folders that the service was installed with.
    shell_path = os.get_exec_path(variables)
    lost = [folder for folder in os.get_exec_path(environment) if folder not in shell_path]
    variables["PATH"] = os.pathsep.join(dict.fromkeys([*lost, *shell_path]))
    return LoginEnvironment(variables, umask)


def _find_account_shell() -> str:
    import pwd  # which Windows lacks

    try:
        return pwd.getpwuid(os.getuid()).pw_shell or "/bin/sh"
    except KeyError:
        return "/bin/sh"


def _run_shell(shell: str, environment: Mapping[str, str], timeout: float, is_interactive: bool) -> bytes:
    """Return the shell's report. It comes by a named pipe, so that no output mixes with it and no secret is on disk."""
    name = os.path.basename(shell)
    flags = [] if name in ("csh", "tcsh") else ["-l"]  # which those refuse beside -c; the dash before the name serves
    if is_interactive:
        flags.append("-i")
    with tempfile.TemporaryDirectory() as folder:
        pipe = os.path.join(folder, "report")
        os.mkfifo(pipe, 0o600)
        with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as reader:
            process = start_process(
                [f"-{name}", *flags, "-c", "exec " + shlex.join([sys.executable, "-ISc", _REPORT_SCRIPT, pipe])],
                executable=shell,
                env=environment,
                cwd=os.path.expanduser("~"),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
            report, deadline = b"", time.monotonic() + timeout
            while process.poll() is None:
                if time.monotonic() > deadline:
                    os.killpg(process.pid, signal.SIGKILL)
                    process.wait()
                    raise TimeoutError
                report += reader.read() or b""
                time.sleep(POLL_SECONDS)
            return report + (reader.read() or b"")
