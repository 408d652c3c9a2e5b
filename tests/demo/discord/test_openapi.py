"""The check itself. The `server` fixture applies it to the traffic of the simulator's other tests."""

from dataclasses import replace

import pytest

from tests.demo.discord import loopback, openapi

server, bot, channel, thread = loopback.server, loopback.bot, loopback.channel, loopback.thread


async def test_ordinary_traffic_conforms(server, thread):
    await thread.send("hello")
    openapi.assert_conforms(server.requests)


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        ({"body": {"content": 7}}, "request at $.content"),
        ({"response": {"id": "1"}}, "is a required property"),
        ({"query": {"wait": "1"}}, "unknown query parameter"),
        ({"status": 202}, "undocumented status"),
        ({"route": ""}, "no such operation"),
    ],
)
async def test_wrong_traffic_is_named(server, channel, damage, complaint):
    await channel.send("hello")
    (problem,) = openapi.problems([replace(server.requests[-1], **damage)])
    assert complaint in problem
