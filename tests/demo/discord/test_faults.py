"""Faults, and what a test sees of the server."""

import asyncio

import aiohttp
import discord
import pytest

from bridge.demo.discord import LoopbackDiscord
from tests.demo.discord import loopback

server, bot, channel, thread = loopback.server, loopback.bot, loopback.channel, loopback.thread

SEND = "POST", "/channels/*/messages"


@pytest.mark.parametrize("stored", [False, True])
async def test_failure_comes_before_or_after_storing(server, channel, stored):
    server.faults.fail(*SEND, stored=stored)
    with pytest.raises(discord.DiscordServerError):
        await channel.send("unsure")
    await channel.send("next")
    assert server.channel.texts == ["unsure"] * stored + ["next"]


@pytest.mark.parametrize("stored", [False, True])
async def test_cut_connection_leaves_the_outcome_unknown(server, channel, stored):
    server.faults.cut(*SEND, stored=stored)
    with pytest.raises(aiohttp.ClientConnectionError):
        await channel.send("unsure")
    assert server.channel.texts == ["unsure"] * stored
    assert (server.requests[-1].fault, server.requests[-1].status) == ("cut", None)


async def test_fault_hits_only_matching_requests_and_only_so_often(server, channel):
    fault = server.faults.fail(*SEND, status=403, code=50013, times=2, when=lambda each: each.body["content"] == "bad")
    await (await channel.send("good")).create_thread(name="A longer path")
    for _ in range(2):
        with loopback.refused(50013, 403):
            await channel.send("bad")
    await channel.send("bad")
    assert (fault.hits, server.channel.texts) == (2, ["good", "bad"])
    with pytest.raises(ValueError, match="can match nothing"):
        server.faults.fail("POST", "channels")


async def test_held_request_takes_effect_even_after_its_client_is_gone(server, channel):
    held = server.faults.delay(*SEND)
    sending = asyncio.create_task(channel.send("slow"))
    await server.until(lambda: held.hits)
    sending.cancel()
    await asyncio.gather(sending, return_exceptions=True)
    assert server.channel.texts == []
    held.end()
    await server.until(lambda: server.channel.texts == ["slow"])


@pytest.mark.parametrize(
    ("kind", "start"),
    [("application/json", '{"con'), ("multipart/form-data; boundary=b", "--b\r\nContent-Disposition: form-data; na")],
)
async def test_client_that_dies_mid_request_stores_nothing(server, channel, kind, start):
    _, writer = await asyncio.open_connection(*server.origin.removeprefix("http://").split(":"))
    head = f"POST /api/v10/channels/{channel.id}/messages HTTP/1.1\r\nHost: x\r\nAuthorization: Bot {server.token}\r\n"
    writer.write(f"{head}Content-Type: {kind}\r\nContent-Length: 999\r\n\r\n{start}".encode())
    await channel.send("before")
    writer.close()
    await channel.send("after")
    assert server.channel.texts == ["before", "after"]


async def test_discord_py_waits_out_a_429(server, channel):
    server.faults.rate_limit(*SEND, seconds=0.01, times=2)
    await channel.send("patient")
    assert [each.status for each in server.requests][-3:] == [429, 429, 200]


async def test_timeout_shows_the_condition_the_threads_and_the_failures(server, thread):
    await thread.send("what was really said")
    with loopback.refused(50006):
        await thread.send("")
    with pytest.raises(AssertionError, match=r"(?s)no such thread.*Fix the build.*really said.*50006"):
        await server.until(lambda: server.thread("no such thread"), timeout=0)


async def test_error_in_a_listener_fails_the_test_instead_of_passing_for_a_500():
    with pytest.raises(ZeroDivisionError):
        async with LoopbackDiscord() as server, aiohttp.ClientSession() as http:
            server.listen(lambda _: 1 / 0)
            url = f"{server.api_url}/channels/{server.channel_id}/messages"
            await http.post(url, json={"content": "x"}, headers={"Authorization": f"Bot {server.token}"})


async def test_request_log_is_bounded():
    async with LoopbackDiscord(log_size=2) as server, aiohttp.ClientSession() as http:
        for n in range(3):
            await http.get(f"{server.api_url}/gateway?n={n}")
    assert [each.query["n"] for each in server.requests] == ["1", "2"]
