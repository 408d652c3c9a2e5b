"""One ACP connection to one agent's process, and its failures as sentences."""

import importlib.util
import sys
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from bridge.cursor.decoding import first_string, record, string
from bridge.errors import BridgeError
from bridge.headless.makes import Json, Make
from bridge.headless.process import AgentProcess
from bridge.sync.posts import shown

if TYPE_CHECKING:
    pass

SIGNED_OUT = "The agent is not signed in ({message}). {advice}"
NO_SERVICE = "The agent cannot reach its service ({message}). Check that machine's network, and the agent's sign-in."
REFUSED = "The agent reported an error: {message}"
AUTH_REQUIRED, INTERNAL = -32000, -32603

# Takes a method and its parameters. It returns None for a method that it does not know.
Handler = Callable[[str, Json], Awaitable[Json | None]]


class AgentError(BridgeError):
    """`code` is JSON-RPC's where the agent refused a request, and None where it has gone."""

    def __init__(self, sentence: str, code: int | None = None, is_offline: bool = False) -> None:
        super().__init__(sentence)
        self.code, self.is_offline = code, is_offline


def _skip_typed_client() -> None:
    """The package's `__init__` builds that client's schema, which would cost the daemon a second and 27 MB for good."""
    if "acp" not in sys.modules and (spec := importlib.util.find_spec("acp")):
        sys.modules["acp"] = importlib.util.module_from_spec(spec)


class Peer:
    """On the library's low-level connection: its typed client refuses Cursor's plans, which Cursor takes for a yes."""

    def __init__(self, process: AgentProcess, handler: Handler) -> None:
        _skip_typed_client()
        from acp.connection import Connection
        from acp.exceptions import RequestError

        async def handle(method: str, params: Any, is_notification: bool) -> Json | None:
            if (result := await handler(method, record(params))) is None and not is_notification:
                raise RequestError.method_not_found(method)
            return result

        self.process, self._refusal = process, RequestError
        self.make = Make()  # until the agent has said
        self._connection: Connection = Connection(handle, process)

    async def ask(self, method: str, params: Json) -> Json:
        try:
            return record(await self._connection.send_request(method, params))
        except ConnectionError:
            raise AgentError(await self.process.explain_end()) from None
        except self._refusal as error:
            raise self._explain(error.code, str(error), error.data) from None

    async def tell(self, method: str, params: Json) -> None:
        try:
            await self._connection.send_notification(method, params)
        except ConnectionError:
            return  # whatever was being asked of it fails too, and says why

    async def until_gone(self) -> None:
        await self._connection.main_loop()

    async def close(self) -> None:
        await self._connection.close()

    def _explain(self, code: int, message: str, data: object) -> AgentError:
        """Word a refusal, with the agent's own message."""
        more = string(data) or first_string(record(data), ("message", "details"))
        message = shown(message if more in message else f"{message}: {more}", 300).removesuffix(".")
        if code == AUTH_REQUIRED:
            return AgentError(SIGNED_OUT.format(message=message, advice=self.make.sign_in), code)
        if code == INTERNAL and "session services" in message:  # Cursor's words for a bad key, or no network
            return AgentError(NO_SERVICE.format(message=message), code, is_offline=True)
        return AgentError(REFUSED.format(message=message) + ".", code)
