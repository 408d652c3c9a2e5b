"""The JSON-RPC connection to one agent's process, with its errors worded for the user.

The `acp` package is not used. Importing it costs the daemon 0.8 seconds and 30 MB for good, and its typed client
refuses Cursor's plans, which Cursor takes for a yes.
"""

import asyncio
import itertools
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress

from bridge.cursor.decoding import first_string, record, string
from bridge.daemon.agents.acp.makes import AgentMake, Json
from bridge.daemon.agents.acp.process import AgentProcess
from bridge.daemon.mirror.posts import shown
from bridge.errors import BridgeError

log = logging.getLogger(__name__)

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
