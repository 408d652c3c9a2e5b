"""Starts child processes, under one rule: none inherits the bridge's settings or a variable that holds the bot's token.

Every child is started here, or by `async_processes`, which builds on this. `env` is what a child would get but for the
rule, and is our own environment by default. This module loads no asyncio, so that a worker starts quickly.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from bridge.errors import BridgeError

ENV_PREFIX = "CURSOR_BRIDGE_"
# Tells an agent or a command which work it is, so that a `service restart` in it does not wait for itself.
# `CURSOR_CONVERSATION_ID` would not do, since Cursor's CLI can overwrite it.
OWN_WORK_VARIABLE = "BRIDGE_OWN_WORK"
NO_WINDOW = getattr(subprocess, "CREATE_NO_WINDOW", 0)  # or Windows opens a console for each child of the service
MIN_SECRET_LENGTH = 8  # anything shorter is no real token, and would match innocent variables such as PATH
LENGTH_BYTES = 8  # of the number that precedes each message between the daemon and a worker

_secrets: set[str] = set()


def hide_from_children(secret: str) -> None:
    """Keep each variable that contains `secret`, whatever its name, from all children that start after this."""
    if len(secret) >= MIN_SECRET_LENGTH:
        _secrets.add(secret)


def child_environment(env: Mapping[str, str] | None = None, without: tuple[str, ...] = ()) -> dict[str, str]:
    """Return `env`, or our own environment, less our settings, our secrets and the names with a prefix in `without`."""
    if env is None:
        env = os.environ
    prefixes, secrets = (ENV_PREFIX, *without), tuple(_secrets)
    return {
        name: value
        for name, value in env.items()
        if not name.upper().startswith(prefixes) and not any(secret in value for secret in secrets)
    }


def run_process(
    command: Sequence[str], *, timeout: float, env: Mapping[str, str] | None = None, **options: Any
) -> subprocess.CompletedProcess[Any]:
    """Run a program to its end, as `subprocess.run` does. By default its input is empty and its output is captured."""
    options = {"input": "", "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    return subprocess.run(command, timeout=timeout, env=child_environment(env), creationflags=NO_WINDOW, **options)


def start_process(
    command: Sequence[str], *, env: Mapping[str, str] | None = None, **options: Any
) -> subprocess.Popen[Any]:
    """Start a program, as `subprocess.Popen` does."""
    options.setdefault("creationflags", NO_WINDOW)
    return subprocess.Popen(command, env=child_environment(env), **options)


def module_command(module: str, *arguments: str) -> tuple[str, ...]:
    """Return the command that runs one of our modules, and never a namesake in the current folder."""
    return (sys.executable, "-P", "-m", module, *arguments)


def encode_message(message: object) -> bytes:
    """Pickle a call or its answer, and put its length first. Both ends of the pipe are our own code."""
    data = pickle.dumps(message)
    return len(data).to_bytes(LENGTH_BYTES) + data


def serve_calls(handle: Callable[..., object]) -> None:
    """Be the child of a `WorkerProcess`: answer each call with `handle(*arguments)`, until the input closes.

    A BridgeError is raised again in the caller. Any other error ends this process.
    """
    # Libraries print warnings, and xclip lives on with whatever it inherits: neither may have our pipes.
    calls, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    nowhere = os.open(os.devnull, os.O_RDWR)
    os.dup2(nowhere, 0)
    os.dup2(nowhere, 1)
    while length := calls.read(LENGTH_BYTES):
        arguments = pickle.loads(calls.read(int.from_bytes(length)))
        try:
            answer = handle(*arguments)
        except BridgeError as error:
            answer = error
        answers.write(encode_message(answer))
        answers.flush()
