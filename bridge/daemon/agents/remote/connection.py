"""One run of the relay, over the standard input and output of a host's command. `relay.py` describes the messages.

All that comes back is a stranger's input: it is bounded in size and rate, and checked against its type.
"""

import asyncio
import contextlib
import inspect
import itertools
import json
import os
import re
import secrets
import shlex
import shutil
import signal
import sys
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any, TypeVar
from urllib.parse import unquote

import msgspec

from bridge.base.async_processes import spawn
from bridge.base.waiting import wait_at_most
from bridge.base.workspace import ATTACHED_CONTAINER, DEV_CONTAINER, NESTED_HOST, SSH, WSL, decode_authority, split_host
from bridge.daemon.agents.editor.hooks import hook
from bridge.daemon.agents.remote import relay
from bridge.daemon.mirror.posts import shown
from bridge.errors import BridgeError

# A remote workspace is `vscode-remote://KIND+PLACE/path`, and each kind spells its place in its own way. A host's full
# name is `KIND+PLACE` with the place decoded. The kind may be left out, and then the name stands for any kind.

_AUTHORITY = re.compile(r"vscode-remote://([^/]+)", re.IGNORECASE)


@lru_cache(maxsize=1024)
def find_host_name(workspace: str | None) -> str | None:
    """Return the full name of a workspace's host, or None if it has none."""
    found = _AUTHORITY.match(workspace or "")
    return decode_authority(unquote(found[1])) if found else None


def normalize_host_name(typed: str) -> str:
    """Return the name to store for what a user typed, which may be a URI or still encoded. SSH needs no kind."""
    name = find_host_name(typed.strip()) or decode_authority(re.sub("(?i)%2B", "+", typed.strip()))
    return name.removeprefix(f"{SSH}+")


def match_host_name(full_name: str, names: Iterable[str]) -> str | None:
    """Return the configured name that stands for a host, or None. One with the kind goes before one without."""
    by_key = {name.casefold(): name for name in names}
    return by_key.get(full_name.casefold()) or by_key.get(split_host(full_name)[1].casefold())


def suggest_command(name: str) -> tuple[str, ...]:
    """Return the usual command prefix that runs a program on a host, or () if there is none."""
    kind, place = split_host(name)
    if re.search(NESTED_HOST, place) or not place or place.startswith("-"):
        return ()
    if kind == SSH:
        with_port = re.fullmatch(r"([^:]+):(\d+)", place)
        return ("ssh", "-p", with_port[2], with_port[1]) if with_port else ("ssh", place)
    if kind == WSL:
        return ("wsl.exe", "--distribution", place, "--exec")
    if kind == DEV_CONTAINER and re.search(r"[/\\]", place):
        return (_locate("devcontainer"), "exec", "--workspace-folder", place)
    if kind in (ATTACHED_CONTAINER, DEV_CONTAINER):
        return (_locate("docker"), "exec", "--interactive", place)
    return ()


def _locate(program: str) -> str:
    """Return a program's full path, since a service has a shorter PATH than the terminal that adds a host."""
    return shutil.which(program) or program


MIN_PYTHON = (3, 8)
LOGIN_SECONDS = 30.0
CALL_SECONDS = 15.0
LEASE_SECONDS = 25.0  # shorter than the wait for a receipt, so a reply cannot arrive once it is in doubt
EXIT_SECONDS = 1.0
MAX_BANNER_LINES = 1000
MAX_MESSAGES_A_SECOND = 1000
MAX_BYTES_A_SECOND = 4 * 2**20
MAX_UNREAD_BYTES = 16 * 2**20
KEPT_ERROR_BYTES = 4000

# Python's prompt takes its program from the first line of input. So the arguments need no quoting, and are the same
# whether the command hands them to a shell, as ssh does, or not, as docker does.
PYTHON = ("python3", "-ISqi")
# No prompt, no terminal, and none of the keys, ports or displays that the user forwards when at the keyboard.
SSH_OPTIONS = (
    "BatchMode=yes",
    "RequestTTY=no",
    "RemoteCommand=none",
    "ControlMaster=no",
    "ClearAllForwardings=yes",
    "ForwardAgent=no",
    "ForwardX11=no",
)
_START = """
import os, sys
try:
    print("\\n{greeting} %d.%d" % sys.version_info[:2], flush=True)
    if sys.version_info >= {oldest}:
        hook = type(sys)("hook")
        exec({hook_source}, vars(hook))
        relay = {{"hook": hook}}
        exec({relay_source}, relay)
        relay["serve"]({lease})
except BaseException as error:
    print(repr(error), file=sys.stderr, flush=True)
finally:
    os._exit(0)
"""

NO_PROGRAM = "cannot be reached, since `{program}` does not start ({why}); install it, or correct the host's command."
UNREACHABLE = "cannot be reached{words}; check that it is on, and that `{command} true` works with no prompt."
LOGIN_REFUSED = (
    "refuses a login with no prompt{words}; give it a key that needs no typing, and run `{command} true` once by hand."
)
NO_PYTHON = "has no `python3`{words}; install Python 3.8 or later there."
OLD_PYTHON = "has Python {version}; make `python3` there 3.8 or later."
SILENT = "does not answer; check that it is on, and that `{command} python3 -V` works with no prompt."
LOST = "has dropped the connection{words}; the bridge tries again by itself."
GARBAGE = "sent something that is no message of the relay; check that nothing in its login scripts keeps printing."
FAILED = "reports a fault ({why}); put that right there."
REFUSALS = {
    relay.BUSY: "is held by another bridge, or by a lost connection that ends within a minute; give it to one bridge.",
    relay.NOT_INSTALLED: "does not have the hooks; run `{install}`.",
    relay.WINDOWS: "runs Windows, where the relay does not work; open the project in WSL there.",
}

Result = TypeVar("Result")


class HostError(BridgeError):
    """Something is wrong with a host. It reads "cause; fix"."""


class LoginRefusedError(HostError):
    """The host refuses our login. Trying again soon would not help, and servers ban those who do."""


class GarbageError(HostError):
    """The host sent something that is no message. It stays a problem, since the next connection would hide it."""


class _Message(msgspec.Struct, tag_field="kind", tag=str.lower):
    number: int


class Done(_Message):
    """The result of a call."""

    result: Any


class Failed(_Message):
    """A call that the relay could not carry out."""

    why: str


class Hook(_Message):
    """A request from a hook on the host."""

    payload: dict[str, Any]


class Gone(_Message):
    """The hook with this number has hung up."""


def format_install_command(name: str) -> str:
    """Return the command that installs the hooks on a host."""
    return f"cursor-bridge install --host {shlex.quote(name)}"


def sanitize_host_text(text: str) -> str:
    """Make text from a host short and safe for a terminal and for Discord."""
    return shown("".join(char if char.isprintable() else " " for char in text[:KEPT_ERROR_BYTES]), 200)


class HostConnection:
    """A running relay, made by `connect`. Once it has a fault it stays broken, and every call raises that."""

    def __init__(self, name: str, command: Sequence[str], process: asyncio.subprocess.Process) -> None:
        assert process.stdin and process.stdout and process.stderr
        self.name, self._command, self._process = name, command, process
        self._input, self._output = process.stdin, process.stdout
        self.fault: asyncio.Future[HostError] = asyncio.Future()
        self.on_hook: Callable[[Hook | Gone, int], None] = lambda message, size: None
        self._numbers = itertools.count(1)
        self._calls: dict[int, asyncio.Future[Done | Failed]] = {}
        self._errors = b""
        self._tasks = [asyncio.create_task(self._drain_errors(process.stderr))]

    async def call(self, name: str, result: type[Result], /, **arguments: Any) -> Result:
        """Call a method of the relay's `RelayCalls`, and return its result, checked as `result`. Raises HostError."""
        number = next(self._numbers)
        reply = self._calls[number] = asyncio.Future()
        try:
            self._send(kind="call", number=number, name=name, arguments=arguments)
            either: list[asyncio.Future[Any]] = [reply, self.fault]
            await asyncio.wait(either, timeout=CALL_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        finally:
            del self._calls[number]
        if not reply.done():
            raise self.give_up(SILENT)
        match reply.result():
            case Failed(why=why):
                raise self.describe(REFUSALS.get(why, FAILED), why=sanitize_host_text(why))
            case Done(result=value):
                try:
                    return msgspec.convert(value, result)
                except msgspec.ValidationError:
                    raise self.give_up(GARBAGE) from None

    def answer(self, number: int, payload: dict[str, Any]) -> None:
        """Send the answer for the hook with this number."""
        self._send(kind="answer", number=number, payload=payload)

    def describe(self, fault: str, **fields: str) -> HostError:
        """Make the error for a fault's template, with the host's name and its last line of stderr."""
        lines = self._errors.decode(errors="replace").replace(">>> ", "").strip().splitlines()
        words = f" ({sanitize_host_text(lines[-1]).replace('; ', ', ')})" if lines else ""
        text = fault.format(
            words=words, command=shlex.join(self._command), install=format_install_command(self.name), **fields
        )
        kind = {LOGIN_REFUSED: LoginRefusedError, GARBAGE: GarbageError}.get(fault, HostError)
        return kind(f"The host {self.name} {text}")

    def give_up(self, fault: str) -> HostError:
        """Break the connection, unless it is broken already. Returns what broke it."""
        if not self.fault.done():
            self.fault.set_result(self.describe(fault))
        return self.fault.result()

    async def start(self) -> None:
        """Send the relay's source to the host's Python, and wait until it runs. Raises HostError."""
        greeting = secrets.token_hex(16)
        start = _START.format(
            greeting=greeting,
            oldest=MIN_PYTHON,
            hook_source=ascii(inspect.getsource(hook)),
            relay_source=ascii(inspect.getsource(relay)),
            lease=LEASE_SECONDS,
        )
        self._input.write(f"exec({start!r})\n".encode())
        try:
            async with asyncio.timeout(LOGIN_SECONDS):
                version = await self._skip_banner(greeting)
        except TimeoutError:
            raise self.give_up(SILENT) from None
        except ValueError:
            raise self.give_up(GARBAGE) from None
        if version is None:
            raise self.give_up(await self._explain_no_start())
        if version < MIN_PYTHON:
            raise self.describe(OLD_PYTHON, version=".".join(map(str, version)))
        self._tasks.append(asyncio.create_task(self._read_messages()))

    async def close(self) -> None:
        """End the relay by closing its input, and then end the command, with any proxy that it has started."""
        self.give_up(LOST)
        for task in self._tasks:
            task.cancel()
        self._input.close()
        try:
            await self._await_exit()
        finally:
            with contextlib.suppress(OSError):
                if sys.platform != "win32" and self._process.returncode is None:
                    os.killpg(self._process.pid, signal.SIGKILL)
            self._process._transport.close()  # type: ignore[attr-defined]  # asyncio has no public way to close pipes
        await self._await_exit()

    def _send(self, **message: Any) -> None:
        if self._input.transport.get_write_buffer_size() > MAX_UNREAD_BYTES:
            self.give_up(SILENT)
        if not self.fault.done() and not self._input.is_closing():
            self._input.write(json.dumps(message).encode() + b"\n")

    async def _skip_banner(self, greeting: str) -> tuple[int, int] | None:
        """Read past what a login prints. Returns Python's version, or None if the command has ended first."""
        for _ in range(MAX_BANNER_LINES):
            if not (line := await self._output.readline()):
                return None
            if found := re.fullmatch(rf"{greeting} (\d{{1,3}})\.(\d{{1,3}})\s*".encode(), line):
                return int(found[1]), int(found[2])
        raise ValueError("The banner has no end.")

    async def _read_messages(self) -> None:
        try:
            while (line := await self._output.readline()).endswith(b"\n"):
                message = msgspec.json.decode(line, type=Done | Failed | Hook | Gone)
                if isinstance(message, Hook | Gone):
                    self.on_hook(message, len(line))
                elif (reply := self._calls.get(message.number)) and not reply.done():
                    reply.set_result(message)
                await asyncio.sleep(1 / MAX_MESSAGES_A_SECOND + len(line) / MAX_BYTES_A_SECOND)
        except (ValueError, msgspec.DecodeError, RecursionError):
            self.give_up(GARBAGE)
        else:
            await asyncio.wait(self._tasks[:1], timeout=EXIT_SECONDS)
        finally:
            self.give_up(LOST)

    async def _drain_errors(self, errors: asyncio.StreamReader) -> None:
        while chunk := await errors.read(2**16):
            self._errors = (self._errors + chunk)[-KEPT_ERROR_BYTES:]
            await asyncio.sleep(len(chunk) / MAX_BYTES_A_SECOND)

    async def _await_exit(self) -> None:
        await wait_at_most(EXIT_SECONDS, self._process.wait())

    async def _explain_no_start(self) -> str:
        """Return the template of the fault that best explains why the command ended at once."""
        await asyncio.wait(self._tasks, timeout=EXIT_SECONDS)
        await self._await_exit()
        if self._process.returncode == 127 or re.search(rb"python3.{0,40}(not found|No such file)", self._errors):
            return NO_PYTHON
        is_refused = re.search(rb"Permission denied \(|Host key verification|authentication failures", self._errors)
        return LOGIN_REFUSED if is_refused else UNREACHABLE


@contextlib.asynccontextmanager
async def connect(name: str, command: Sequence[str]) -> AsyncIterator[HostConnection]:
    """Start the relay on a host. Nothing can ask for a password: the command has no terminal, and no askpass."""
    command = command or suggest_command(name)
    if not command:
        raise HostError(
            f"The host {name} has no usual command that reaches it; "
            f"run `{format_install_command(name)} --command '…'`, "
            "with the words that go before a program to run it there."
        )
    program, *arguments = command
    is_ssh = re.search(r"(?i)(?:^|[/\\])ssh(?:\.exe)?$", program)
    options = [word for option in SSH_OPTIONS for word in ("-o", option)] if is_ssh else []
    try:
        process = await spawn(
            [os.path.expanduser(program), *options, *arguments, *PYTHON],
            env={**os.environ, "SSH_ASKPASS_REQUIRE": "never", "WSL_UTF8": "1"},
            limit=relay.LINE_LIMIT,
        )
    except (OSError, ValueError) as error:
        why = getattr(error, "strerror", None) or error
        raise HostError(f"The host {name} {NO_PROGRAM.format(program=program, why=why)}") from None
    connection = HostConnection(name, command, process)
    try:
        await connection.start()
        yield connection
    finally:
        await connection.close()
