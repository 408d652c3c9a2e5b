"""The JSON-RPC connection to an agent, against a process in memory."""

import asyncio

import pytest

from bridge.daemon.agents.acp.process import AgentConnection, AgentError


class ProcessInMemory:
    def __init__(self):
        self.output, self.input = asyncio.Queue(), asyncio.Queue()

    def say(self, **message):
        self.output.put_nowait({"jsonrpc": "2.0", **message})

    def send(self, message):
        self.input.put_nowait(message)
        return True

    async def receive(self):
        await asyncio.sleep(0)
        return await self.output.get()

    async def explain_end(self):
        return "It ended."

    async def close(self):
        pass


async def handle(method, params):
    if method == "wait":
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            return {"cancelled": True}
    return {"quotient": 1 / params["divisor"]} if method == "divide" else None


@pytest.fixture
def agent():
    return ProcessInMemory()


@pytest.fixture
async def connection(agent):
    connection = AgentConnection(agent, handle)
    yield connection
    await connection.close()


async def start_request(connection, agent):
    request = asyncio.create_task(connection.request("ask", {}))
    return request, (await agent.input.get())["id"]


async def test_a_response_answers_only_the_request_with_its_exact_id(connection, agent):
    first, first_id = await start_request(connection, agent)
    second, second_id = await start_request(connection, agent)
    for stray in (True, 1.0, "1", [1], None):
        agent.say(id=stray, result={"stray": True})
    agent.say(id=second_id, result={"number": 2})
    agent.say(id=first_id, result=None)
    assert (await first, await second) == ({}, {"number": 2})


@pytest.mark.parametrize("error", [None, "no", {"code": None, "message": 7}])
async def test_a_malformed_error_is_still_a_refusal(connection, agent, error):
    request, request_id = await start_request(connection, agent)
    agent.say(id=request_id, error=error)
    with pytest.raises(AgentError, match="reported an error") as raised:
        await request
    assert raised.value.code == -32603


async def test_the_end_of_the_output_fails_open_and_later_requests(connection, agent):
    request, _ = await start_request(connection, agent)
    agent.output.put_nowait(None)
    for failing in (request, connection.request("ask", {})):
        with pytest.raises(AgentError, match="It ended"):
            await failing
    assert connection.is_closed


async def test_a_request_that_we_give_up_is_cancelled_at_the_agent(connection, agent):
    request, request_id = await start_request(connection, agent)
    request.cancel()
    sent = await agent.input.get()
    assert (sent["method"], sent["params"]) == ("$/cancel_request", {"requestId": request_id})


async def test_a_request_that_the_agent_withdraws_cancels_only_its_handler(connection, agent):
    agent.say(id="kept", method="wait")
    agent.say(id="withdrawn", method="wait")
    agent.say(method="$/cancel_request", params={"requestId": "withdrawn"})
    assert await agent.input.get() == {"jsonrpc": "2.0", "id": "withdrawn", "result": {"cancelled": True}}
    assert agent.input.empty()


async def test_requests_that_cannot_be_handled_get_errors_and_notifications_get_nothing(connection, agent):
    agent.say(method="unknown")
    agent.say(id=0, method="unknown")
    agent.say(id=1, method="divide", params={"divisor": 0})
    agent.say(id=2, method="divide", params={"divisor": 2})
    unknown, failed, answered = [await agent.input.get() for _ in range(3)]
    assert (unknown["id"], unknown["error"]["code"], failed["error"]["code"]) == (0, -32601, -32603)
    assert answered["result"] == {"quotient": 0.5}
