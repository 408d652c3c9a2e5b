"""An agent's process, the keeper that ends it, and the ACP connection to it, with its failures as sentences."""

import asyncio
import itertools
import logging
import os
import re
import secrets
import subprocess
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Self

import msgspec

from bridge.base.async_processes import EXIT_TIMEOUT, spawn
from bridge.base.processes import module_command
from bridge.base.waiting import wait_at_most
from bridge.cursor.decoding import ANYTHING, decode, first_string, record, string
from bridge.daemon.agents.acp.content import AgentMake, Json
from bridge.daemon.keeper import MARK_VARIABLE, encode_order
from bridge.daemon.machine import require_readable
from bridge.daemon.mirror.posts import shown
from bridge.errors import BridgeError

log = logging.getLogger(__name__)


MAX_LINE_BYTES = 16 * 2**20
MAX_STDERR_BYTES = 4000
FINAL_OUTPUT_SECONDS = 0.2  # for the output of an agent that has exited while a child of its holds the pipes open
EXIT_CHECK_SECONDS = 0.5
END_SECONDS = 10  # for the keeper to end an agent, which takes it 4 at most unless the machine is overloaded
KEEPER_RESTART_SECONDS = 0.5
KILLED_STATUS = -9  # SIGKILL

HUGE_LINE = f"The agent sent a message of over {MAX_LINE_BYTES >> 20} MiB, and was ended. Ask it for less output."
EXITED = "The agent's program ended{status}.{last_words}"
KILLED = "The agent's program was killed, perhaps because that machine ran out of memory."

# JSON holds neither ESC nor BEL unescaped. No branch reads past the next ESC, so the cost is linear.
_TERMINAL_ESCAPE = re.compile(
    rb"""
      \A (?!\s*+\{) [^\x07\x1b]*+ (?:\x07|\x1b\\)   # the rest of a title that held a line break
    | \x1b [\]PX^_] [^\x07\x1b]*+                   # OSC and its kin, whose terminators match below
    | \x1b \[ [0-?]*+ [ -/]*+ [@-~]                 # CSI
    | \x1b [ -/]*+ [0-z|}~]?                        # short ones, such as ESC \\ and ESC ( B
    | \x07
    """,
    re.VERBOSE,
)


def _strip_escapes(output: bytes) -> bytes:
    """Remove the terminal escapes with which an agent, or a plugin of its, sets a title or a colour."""
    if b"\x1b" not in output and b"\x07" not in output:
        return output
    return _TERMINAL_ESCAPE.sub(b"", output)


class Keeper:
    """Runs one `keeper.py` while any agent runs. It ends agents and their children, even if the daemon is killed."""

    def __init__(self) -> None:
        self._agent_pids: dict[str, int] = {}  # by mark
        self._endings: dict[str, asyncio.Event] = {}  # by mark
        self._process: asyncio.subprocess.Process | None = None
        self._listening: asyncio.Task[None] | None = None
        self._lock = asyncio.Lock()  # around the process's start and end

    async def make_mark(self) -> str:
        """Return a mark for an agent that is about to start. It is kept from now until `end`."""
        async with self._lock:
            if self._listening is None:
                await self._start()
                self._listening = asyncio.create_task(self._listen())
            mark = secrets.token_hex(16)
            self.keep(mark, 0)
        return mark

    def keep(self, mark: str, agent_pid: int) -> None:
        """Tell the keeper the process id of the agent that has this mark."""
        self._agent_pids[mark] = agent_pid
        self._send(mark)

    async def end(self, mark: str) -> None:
        """End an agent and its children, and wait until they are gone. The keeper goes with the last agent."""
        ended = self._endings[mark] = asyncio.Event()
        self._send(mark)
        await wait_at_most(END_SECONDS, ended.wait())
        async with self._lock:
            del self._agent_pids[mark], self._endings[mark]
            if not self._agent_pids:
                await self._stop()

    async def _start(self) -> None:
        self._process = await spawn(module_command("bridge.daemon.keeper"), stderr=subprocess.DEVNULL)
        for mark in self._agent_pids:
            self._send(mark)

    async def _stop(self) -> None:
        assert self._listening and self._process and self._process.stdin
        self._listening.cancel()
        self._listening = None
        self._process.stdin.close()
        await wait_at_most(EXIT_TIMEOUT, self._process.wait())

    def _send(self, mark: str) -> None:
        """Tell the keeper what to do with an agent. If it has died, the next one is told."""
        assert self._process and self._process.stdin
        if not self._process.stdin.is_closing():
            order = encode_order("end" if mark in self._endings else "keep", mark, self._agent_pids[mark])
            self._process.stdin.write(order)

    async def _listen(self) -> None:
        """Take the keeper's answers, and replace it if it dies."""
        while True:
            assert self._process and self._process.stdout
            async for line in self._process.stdout:
                if ended := self._endings.get(line.decode().strip()):
                    ended.set()
            await asyncio.sleep(KEEPER_RESTART_SECONDS)
            with suppress(OSError):  # it is tried again
                async with self._lock:
                    await self._start()


class AgentProcess:
    """A running agent, whose keeper ends it and its children."""

    def __init__(self, agent: asyncio.subprocess.Process, keeper: Keeper, mark: str) -> None:
        self._agent, self._keeper, self._mark = agent, keeper, mark
        self._ending: asyncio.Task[None] | None = None
        self._stderr, self._fault = b"", ""
        self._is_closing = False
        self._draining = asyncio.create_task(self._drain_stderr())
        self._watching = asyncio.create_task(self._watch_for_exit())
        self.is_replaying = False  # what it sends now is history, of which a huge line can be skipped

    @classmethod
    async def start(
        cls, command: Sequence[str], folder: str, environment: Mapping[str, str], keeper: Keeper | None = None
    ) -> Self:
        """Start an agent in `folder`. Unless it is given a keeper to share, it has one of its own."""
        await require_readable(folder)  # the event loop waits while a new process enters it
        keeper = keeper or Keeper()
        mark = await keeper.make_mark()
        # The program's own folder, where a script's interpreter usually is too.
        path = os.pathsep.join([*os.get_exec_path(environment), os.path.dirname(command[0])])
        marked = {**environment, "PATH": path, MARK_VARIABLE: mark}
        try:
            agent = await spawn(command, cwd=folder, env=marked, limit=MAX_LINE_BYTES)
        except BaseException:
            await keeper.end(mark)
            raise
        keeper.keep(mark, agent.pid)
        return cls(agent, keeper, mark)

    def send(self, message: dict[str, Any]) -> bool:
        """Write a message, and return False if the agent has gone. It does not wait, since a hung agent never reads."""
        assert self._agent.stdin
        if self._agent.stdin.is_closing():
            return False
        self._agent.stdin.write(msgspec.json.encode(message) + b"\n")
        return True

    async def receive(self) -> dict[str, Any] | None:
        """Return the agent's next message, or None once its output has ended or it has sent too long a line."""
        assert self._agent.stdout
        while True:
            try:
                line = await self._agent.stdout.readline()
            except ValueError:
                if self.is_replaying:
                    continue
                self._fault = HUGE_LINE
                return None
            await asyncio.sleep(0)  # a full buffer is read without a pause, which would starve every other chat
            if not line:
                return None
            message = decode(_strip_escapes(line), ANYTHING)
            if isinstance(message, dict) and message.get("jsonrpc") == "2.0":
                return message

    async def close(self) -> None:
        """End the agent and all its children, and wait until they are gone."""
        self._is_closing = True
        await self._end_processes()
        with suppress(ProcessLookupError):
            self._agent.kill()  # in case no keeper could run
        self._watching.cancel()
        self._draining.cancel()
        self._agent._transport.close()  # type: ignore[attr-defined]  # asyncio has no public way to close the pipes

    async def explain_end(self) -> str:
        """Return a sentence that says why the agent's output has ended."""
        await asyncio.wait([self._watching, self._draining], timeout=FINAL_OUTPUT_SECONDS + EXIT_CHECK_SECONDS)
        code = self._agent.returncode
        if code == KILLED_STATUS and not (self._fault or self._is_closing):
            return KILLED
        lines = _strip_escapes(self._stderr).decode(errors="replace").strip().splitlines()
        last_words = f" Its last words: {shown(lines[-1], 200)}" if lines else ""
        status = f" with status {code}" if code else ""
        return self._fault or EXITED.format(status=status, last_words=last_words)

    async def _drain_stderr(self) -> None:
        assert self._agent.stderr
        while chunk := await self._agent.stderr.read(2**16):
            self._stderr = (self._stderr + chunk)[-MAX_STDERR_BYTES:]
            await asyncio.sleep(0)

    async def _watch_for_exit(self) -> None:
        """Once the agent has exited, have its children ended, so that its output ends too."""
        while self._agent.returncode is None:
            await wait_at_most(EXIT_CHECK_SECONDS, self._agent.wait())  # `wait` also waits for the pipes
        self._end_processes()

    def _end_processes(self) -> asyncio.Future[None]:
        """Have the keeper end the agent and its children, once. The result can be awaited."""
        self._ending = self._ending or asyncio.create_task(self._keeper.end(self._mark))
        return asyncio.shield(self._ending)


# The JSON-RPC connection to one agent's process, with its errors worded for the user.
# The `acp` package is not used. Importing it costs the daemon 0.8 seconds and 30 MB for good, and its typed client
# refuses Cursor's plans, which Cursor takes for a yes.

SIGNED_OUT = "The agent is not signed in ({message}). {advice}"
NO_SERVICE = "The agent cannot reach its service ({message}). Check that machine's network, and the agent's sign-in."
AGENT_REFUSED = "The agent reported an error: {message}."
AUTH_REQUIRED, METHOD_NOT_FOUND, INTERNAL_ERROR = -32000, -32601, -32603
CANCEL_REQUEST = "$/cancel_request"

# Takes a method and its parameters. It returns None for a method that it does not know.
MessageHandler = Callable[[str, Json], Awaitable[Json | None]]


class AgentError(BridgeError):
    """A request to an agent failed. `code` is JSON-RPC's if the agent refused it, and None if the agent has gone."""

    def __init__(self, sentence: str, code: int | None = None, is_offline: bool = False) -> None:
        super().__init__(sentence)
        self.code, self.is_offline = code, is_offline


class AgentConnection:
    """Sends requests and notifications to an agent, and runs `handler` in a task for each that the agent sends."""

    def __init__(self, process: AgentProcess, handler: MessageHandler) -> None:
        self.process, self._handler = process, handler
        self.make = AgentMake()  # until the agent has said
        self.is_closed = False  # by either side
        self._ids = itertools.count()
        # Keyed by the `repr` of an id, since an agent can send any JSON as one, and `true` must not pass for 1.
        self._responses: dict[str, asyncio.Future[Json | None]] = {}
        self._handling: dict[asyncio.Task[None], str | None] = {}  # the value is None for a notification
        self._reader = asyncio.create_task(self._read_messages())

    async def request(self, method: str, params: Json) -> Json:
        """Send a request and return its result. Raises an AgentError if the agent refuses it or has gone."""
        request_id = next(self._ids)
        response = None
        if self._send({"id": request_id, "method": method, "params": params}):
            future = self._responses[repr(request_id)] = asyncio.Future()
            try:
                response = await future
            except asyncio.CancelledError:
                self.notify(CANCEL_REQUEST, {"requestId": request_id})
                raise
            finally:
                del self._responses[repr(request_id)]
        if response is None:
            raise AgentError(await self.process.explain_end())
        if "error" in response and "result" not in response:
            raise self._describe_error(record(response["error"]))
        return record(response.get("result"))

    def notify(self, method: str, params: Json) -> None:
        """Send a notification. If the agent has gone it is dropped: its open requests fail too, and say why."""
        self._send({"method": method, "params": params})

    async def close(self) -> None:
        """Fail the open requests, end the agent's process, and cancel the handlers that still run."""
        self._disconnect()
        try:
            await self.process.close()
        finally:
            tasks = [self._reader, *self._handling]
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    def _send(self, message: Json) -> bool:
        """Write a message, and return False if the agent has gone."""
        return not self.is_closed and self.process.send({"jsonrpc": "2.0", **message})

    def _disconnect(self) -> None:
        self.is_closed = True
        for future in self._responses.values():
            if not future.done():
                future.set_result(None)

    async def _read_messages(self) -> None:
        try:
            while message := await self.process.receive():
                self._dispatch(message)
        except Exception:
            log.exception("An agent's output cannot be read")
        finally:
            self._disconnect()

    def _dispatch(self, message: Json) -> None:
        method, params = message.get("method"), record(message.get("params"))
        key = repr(message["id"]) if "id" in message else None
        if method is None:
            if key and key in self._responses:
                with suppress(asyncio.InvalidStateError):  # it was answered twice, or has just been cancelled
                    self._responses[key].set_result(message)
        elif method == CANCEL_REQUEST and key is None:
            for task, handled_key in self._handling.items():
                if "requestId" in params and handled_key == repr(params["requestId"]):
                    task.cancel()
        else:
            task = asyncio.create_task(self._run_handler(message))
            self._handling[task] = key
            task.add_done_callback(self._handling.pop)

    async def _run_handler(self, message: Json) -> None:
        """Pass a message to the handler, and send the response if it is a request."""
        method = string(message["method"])
        response: Json = {"error": {"code": METHOD_NOT_FOUND, "message": "Method not found"}}
        try:
            result = await self._handler(method, record(message.get("params")))
            if result is not None:
                response = {"result": result}
        except Exception:
            log.exception("An agent's %s message cannot be handled", method)
            response = {"error": {"code": INTERNAL_ERROR, "message": "Internal error"}}
        if "id" in message:
            self._send({"id": message["id"], **response})

    def _describe_error(self, error: Json) -> AgentError:
        """Word a JSON-RPC error for the user, with the agent's own message."""
        code, message = error.get("code"), string(error.get("message")) or "Error"
        if not isinstance(code, int):
            code = INTERNAL_ERROR
        details = string(error.get("data")) or first_string(record(error.get("data")), ("message", "details"))
        if details not in message:
            message = f"{message}: {details}"
        message = shown(message, 300).removesuffix(".")
        if code == AUTH_REQUIRED:
            return AgentError(SIGNED_OUT.format(message=message, advice=self.make.sign_in), code)
        if code == INTERNAL_ERROR and "session services" in message:  # Cursor's words for a bad key, or no network
            return AgentError(NO_SERVICE.format(message=message), code, is_offline=True)
        return AgentError(AGENT_REFUSED.format(message=message), code)
