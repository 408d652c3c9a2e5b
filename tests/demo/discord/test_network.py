"""What the way between Discord and a bot does to requests and events."""

import asyncio

import aiohttp
import discord
import pytest

from tests.demo.discord import loopback

server, bot, channel = loopback.server, loopback.bot, loopback.channel


async def test_with_latency_an_event_comes_before_or_after_its_answer_but_in_order(server, bot, channel):
    server.rules.latency, server.rules.event_lag = 0.05, 0
    await channel.send("early")
    assert bot.heard() == ["early"]
    server.rules.latency, server.rules.event_lag = 0, 0.5
    late = [str(number) for number in range(5)]
    for text in late:
        await channel.send(text)
    assert len(bot.heard()) < 6
    await server.until(lambda: bot.heard() == ["early", *late])


async def test_event_can_come_twice_or_never(server, bot):
    server.gateway.lose("MESSAGE_CREATE")
    server.say(server.channel, "never")
    server.rules.repeated_events = 1
    server.say(server.channel, "twice")
    await server.until(lambda: bot.heard() == ["twice", "twice"])


async def test_silent_connection_hears_nothing_and_its_session_can_resume(server):
    async with aiohttp.ClientSession() as http, http.ws_connect(server.gateway_url) as old:
        await old.send_json({"op": 2, "d": {"token": server.token, "intents": loopback.INTENTS}})
        _, ready, guild = [await old.receive_json() for _ in range(3)]
        server.gateway.go_silent()
        await old.send_json({"op": 1, "d": guild["s"]})
        server.say(server.channel, "missed")
        async with http.ws_connect(server.gateway_url) as new:
            resume = {"token": server.token, "session_id": ready["d"]["session_id"], "seq": guild["s"]}
            await new.send_json({"op": 6, "d": resume})
            assert [(await new.receive_json())["t"] for _ in range(3)] == [None, "MESSAGE_CREATE", "RESUMED"]
        with pytest.raises(TimeoutError):
            await old.receive(timeout=0.01)


@pytest.mark.parametrize("stored", [False, True])
async def test_request_can_hang_before_it_is_cut(server, channel, stored):
    await channel.send("first")  # discord.py sends one at a time until it has seen the bucket's size
    held = server.faults.cut("POST", stored=stored, seconds=600)
    sending = asyncio.create_task(channel.send("unsure"))
    await server.until(lambda: held.hits)
    await channel.send("next")
    assert not sending.done()
    held.end()
    with pytest.raises(aiohttp.ClientConnectionError):
        await sending
    assert server.channel.texts == ["first"] + ["unsure"] * stored + ["next"]


async def test_error_from_the_proxy_is_a_page_and_not_json(server, channel):
    server.faults.fail("POST", status=503)
    with pytest.raises(discord.DiscordServerError, match="<html>"):
        await channel.send("unsure")
