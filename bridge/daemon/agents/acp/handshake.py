"""Tries an agent as a chat would start it, for `setup` and `doctor`. It sends no prompt, and so costs nothing."""

import asyncio
import tempfile
from dataclasses import dataclass

from bridge.daemon.agents.acp.agents import START_TIMED_OUT, start_process
from bridge.daemon.agents.acp.content import AgentMake, Json
from bridge.daemon.agents.acp.offers import read_offers
from bridge.daemon.agents.acp.process import AUTH_REQUIRED, AgentConnection, AgentError
from bridge.daemon.agents.acp.roster import NamedAgent
from bridge.daemon.agents.acp.session import INITIALIZE_PARAMS, OTHER_VERSION, PROTOCOL_VERSION
from bridge.errors import BridgeError


@dataclass(frozen=True, slots=True)
class Handshake:
    """What came of starting an agent and beginning a session."""

    fault: str = ""  # the cause and the fix; empty if the session began
    is_signed_out: bool = False
    sign_in: str = ""  # how to, once the agent has said which make it is
    models: int = 0


async def try_agent(agent: NamedAgent, timeout: float) -> Handshake:
    """Start an agent in an empty folder, begin a session, and end the agent."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        try:
            connection = AgentConnection(await start_process(agent, folder), _ignore_message)
        except BridgeError as error:
            return Handshake(str(error))
        try:
            async with asyncio.timeout(timeout):
                return await _begin_session(connection, folder)
        except TimeoutError:
            return Handshake(START_TIMED_OUT.format(seconds=timeout))
        except AgentError as error:
            return Handshake(str(error), error.code == AUTH_REQUIRED, connection.make.sign_in)
        finally:
            await connection.close()


async def _begin_session(connection: AgentConnection, folder: str) -> Handshake:
    hello = await connection.request("initialize", INITIALIZE_PARAMS)
    if (version := hello.get("protocolVersion")) != PROTOCOL_VERSION:
        return Handshake(OTHER_VERSION.format(version=str(version)[:20]))
    connection.make = AgentMake.from_initialize(hello)
    models = read_offers(await connection.request("session/new", {"cwd": folder, "mcpServers": []})).get("model")
    return Handshake(sign_in=connection.make.sign_in, models=len(models.choices) if models else 0)


async def _ignore_message(method: str, params: Json) -> None:
    return None
