"""Runs one command in the user's shell, and ends all that it started on request or when the daemon dies."""

import asyncio
import codecs
import secrets
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Self

from bridge.base.processes import OWN_WORK_VARIABLE, module_command, start_process
from bridge.daemon.keeper import MARK_VARIABLE, encode_order
from bridge.daemon.login_shell import user_environment
from bridge.errors import BridgeError

MAX_OUTPUT_BYTES = 2 * 2**20
TRAILING_OUTPUT_SECONDS = 1  # for which output is still read once the shell has exited
CANNOT_START = "Your shell, {shell}, cannot be started there ({cause}). Check `SHELL` and the chat's folder."

# Nobody is there to type, page or read colours.
UNATTENDED = {"GIT_TERMINAL_PROMPT": "0", "PAGER": "cat", "GIT_PAGER": "cat", "GIT_EDITOR": "false", "NO_COLOR": "1"}


class ShellProcess:
    """A running command, with no terminal or input. A keeper process ends it if the daemon is killed."""

    def __init__(self, shell: subprocess.Popen[bytes], keeper: subprocess.Popen[bytes]) -> None:
        self._shell, self._keeper = shell, keeper
        self._pieces: list[str] = []
        self.is_flooding = False  # it has printed more than MAX_OUTPUT_BYTES
        self._reader = threading.Thread(target=self._read, name="run output", daemon=True)
        self._reader.start()

    @classmethod
    async def start(cls, command: str, folder: str, key: str = "") -> Self:
        """Start a command in a folder, or raise a BridgeError. If this is cancelled, the command is ended.

        It is told its `key`, so that a `service restart` in it does not wait for itself.
        """
        starting = asyncio.ensure_future(asyncio.to_thread(cls._start, command, folder, key))  # a folder can hang
        try:
            return await asyncio.shield(starting)
        except asyncio.CancelledError:
            with suppress(BridgeError):
                await (await starting).close()
            raise

    @classmethod
    def _start(cls, command: str, folder: str, key: str) -> Self:
        mark, nowhere = secrets.token_hex(16), subprocess.DEVNULL
        environment = {**user_environment(), **UNATTENDED, "PYTHONUNBUFFERED": "1", MARK_VARIABLE: mark}
        environment[OWN_WORK_VARIABLE] = key
        program = environment.get("COMSPEC") if sys.platform == "win32" else environment.get("SHELL")
        keeper = start_process(
            module_command("bridge.daemon.keeper"),
            stdin=subprocess.PIPE,
            stdout=nowhere,
            stderr=nowhere,
            bufsize=0,
            start_new_session=True,
        )
        assert keeper.stdin
        keeper.stdin.write(encode_order("keep", mark, 0))
        try:
            shell = start_process(
                command,
                shell=True,
                executable=program or None,
                cwd=folder,
                env=environment,
                stdin=nowhere,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                bufsize=0,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            keeper.communicate()
            cause = error.strerror if isinstance(error, OSError) else error
            raise BridgeError(CANNOT_START.format(shell=program, cause=cause)) from None
        keeper.stdin.write(encode_order("keep", mark, shell.pid))
        return cls(shell, keeper)

    @property
    def exit_code(self) -> int | None:
        """The shell's exit code, which is negative for a signal, or None while it runs."""
        return self._shell.poll()

    @property
    def output(self) -> str:
        """All that it has printed so far, on both streams."""
        return "".join(self._pieces)

    async def close(self) -> None:
        """End the command and its children if it still runs. What a finished one has left in the background stays."""
        if self.exit_code is not None and not self.is_flooding:
            self._keeper.kill()
        await asyncio.to_thread(self._wait)

    def _wait(self) -> None:
        # The keeper cannot tell a shell that nobody has reaped from a live one, and would wait out its grace period.
        threading.Thread(target=self._shell.wait, name="run reaper", daemon=True).start()
        self._keeper.communicate()
        self._shell.kill()  # in case someone had ended the keeper
        with suppress(subprocess.TimeoutExpired):
            self._shell.wait(TRAILING_OUTPUT_SECONDS)
        self._reader.join(TRAILING_OUTPUT_SECONDS)

    def _read(self) -> None:
        assert self._shell.stdout
        decoder, room = codecs.getincrementaldecoder("utf-8")("replace"), MAX_OUTPUT_BYTES
        with self._shell.stdout as pipe:
            while chunk := pipe.read(2**16):
                self._pieces.append(decoder.decode(chunk[:room]))
                room -= len(chunk)
                if room < 0:
                    self.is_flooding = True
                    return
