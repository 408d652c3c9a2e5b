"""Rate limits: every route's bucket, and what discord.py makes of the headers."""

import re

import aiohttp
import discord
import pytest

from bridge.demo.discord import LoopbackClock, LoopbackDiscord, routes
from bridge.demo.discord.buckets import BUCKETS
from tests.demo.discord import loopback
from tests.simulators.rig import open_rig

server, bot, channel = loopback.server, loopback.bot, loopback.channel


@pytest.fixture
async def frozen():
    """A server with its default limits and a clock that stands still, and a way to call it."""
    async with (
        LoopbackDiscord(clock=LoopbackClock(lambda: 1.8e9)) as server,
        aiohttp.ClientSession(headers={"Authorization": f"Bot {server.token}"}) as http,
    ):

        async def call(method, path):
            async with http.request(method, server.api_url + path, json={"content": "x", "name": "x"}) as response:
                return response

        yield server, call


def test_every_route_has_a_bucket():
    assert BUCKETS.keys() == {(method, each.template) for method, found in routes.ROUTES.items() for each in found}


async def test_every_bucket_describes_itself_in_headers(frozen):
    server, call = frozen
    for (method, template), bucket in BUCKETS.items():
        server.clock.advance(1000)
        headers = (await call(method, re.sub(r"\{\w+\}", "1", template))).headers
        assert headers.get("X-RateLimit-Bucket") == (bucket and bucket.hash), template
        if bucket:
            assert int(headers["X-RateLimit-Remaining"]) == int(headers["X-RateLimit-Limit"]) - 1 < 50


async def test_route_without_a_bucket_fails_the_test(monkeypatch):
    monkeypatch.delitem(BUCKETS, ("GET", "/gateway"))
    with pytest.raises(KeyError, match="/gateway"):
        async with LoopbackDiscord() as server, aiohttp.ClientSession() as http:
            await http.get(f"{server.api_url}/gateway")


async def test_route_that_is_not_simulated_fails_the_rig(tmp_path):
    with pytest.raises(AssertionError, match="GET /stickers/1"):
        async with open_rig(tmp_path, desktop=False) as rig, aiohttp.ClientSession() as http:
            await http.get(f"{rig.discord.api_url}/stickers/1")


@pytest.mark.parametrize(
    ("calls", "size", "seconds", "is_per_channel"),
    [
        (["POST /channels/#/threads", "POST /channels/#/messages/1/threads"], 50, 300, True),
        (
            ["PUT /channels/#/messages/1/reactions/✅/@me", "DELETE /channels/#/messages/2/reactions/⏳/@me"],
            1,
            0.25,
            True,
        ),
        (["PUT /channels/#/messages/pins/1", "DELETE /channels/#/messages/pins/2"], 5, 4, True),
        (["PUT /channels/#/thread-members/1", "DELETE /channels/#/thread-members/@me"], 5, 5, False),
        (["POST /webhooks/1/token#", "PATCH /webhooks/1/token#/messages/@original"], 5, 2, True),
        (["PATCH /channels/#/messages/1"], 5, 5, True),
        (["DELETE /channels/#/messages/1"], 3, 1, True),
        (["GET /channels/#/messages"], 5, 5, True),
        (["PATCH /channels/#"], 5, 15, True),
        (["PUT /applications/1/guilds/#/commands"], 2, 60, True),
    ],
)
async def test_routes_draw_on_one_bucket_until_its_window_ends(frozen, calls, size, seconds, is_per_channel):
    server, call = frozen
    server.rate_limits.overall = 1000, 1

    async def is_limited(turn, place="1"):
        return (await call(*calls[turn % len(calls)].replace("#", place).split())).status == 429

    assert [await is_limited(turn) for turn in range(size + 1)] == [False] * size + [True]
    assert server.requests[-1].response["retry_after"] == seconds
    assert await is_limited(0, place="2") != is_per_channel
    server.clock.advance(seconds)
    assert not await is_limited(0)


async def test_limits_can_be_switched_off_and_changed_within_a_window(frozen):
    server, call = frozen
    send = "POST", f"/channels/{server.channel_id}/messages"
    server.rate_limits.per_channel = 1, 600
    assert [(await call(*send)).status for _ in range(2)] == [200, 429]
    server.rate_limits.enabled = False
    assert {(await call(*send)).status for _ in range(60)} == {200}
    server.rate_limits.enabled, server.rate_limits.per_channel = True, (1, 0.5)
    server.clock.advance(0.5)
    assert [(await call(*send)).status for _ in range(2)] == [200, 429]


@pytest.mark.parametrize("patience", [None, 30])
async def test_max_ratelimit_timeout_makes_one_thread_block_the_next(monkeypatch, patience):
    async with LoopbackDiscord() as server:
        loopback.point_at(server, monkeypatch)
        async with loopback.connected(server, max_ratelimit_timeout=patience) as bot:
            first, second = [await bot.get_channel(server.channel_id).send(text) for text in "ab"]
            await first.create_thread(name="First")
            if patience:
                with pytest.raises(discord.RateLimited) as caught:
                    await second.create_thread(name="Second")
                assert caught.value.retry_after > 200
            else:
                await second.create_thread(name="Second")
    assert len(server.threads) == (1 if patience else 2)


async def test_discord_py_keeps_to_the_limit_by_reading_the_headers(server, channel):
    server.rate_limits.enabled, server.rate_limits.per_channel = True, (2, 0.05)
    for n in range(7):
        await channel.send(str(n))
    assert [each.status for each in server.requests if each.method == "POST"] == [200] * 7


async def test_limits_are_per_channel_and_stricter_for_old_edits():
    async with (
        LoopbackDiscord(clock=LoopbackClock(lambda: 1.8e9), rate_limits=True) as server,
        aiohttp.ClientSession(headers={"Authorization": f"Bot {server.token}"}) as http,
    ):

        async def call(method, path):
            async with http.request(method, f"{server.api_url}/channels/{path}", json={"content": "x"}) as response:
                return response

        sends = [await call("POST", f"{server.channel_id}/messages") for _ in range(6)]
        assert [each.status for each in sends] == [200] * 5 + [429]
        assert [each.headers["X-RateLimit-Remaining"] for each in sends] == list("432100")
        assert sends[-1].headers["Retry-After"] == "5" and "Via" in sends[-1].headers
        assert (await call("POST", f"{server.add_channel('other').id}/messages")).status == 200
        server.clock.advance(3601)
        edits = [await call("PATCH", f"{server.channel_id}/messages/{server.channel.posts[0].id}") for _ in range(4)]
        assert [each.status for each in edits] == [200] * 3 + [429]
        assert server.requests[-1].response["code"] == 30046
        reads = [await call("GET", server.channel_id) for _ in range(47)]
        assert [each.headers.get("X-RateLimit-Global") for each in reads] == [None] * 46 + ["true"]


async def identify(server):
    """What the gateway answers: an event's name, an opcode, or the code that it closes with."""
    async with aiohttp.ClientSession() as http, http.ws_connect(server.gateway_url) as socket:
        await socket.receive()
        await socket.send_json({"op": 2, "d": {"token": server.token, "intents": loopback.INTENTS}})
        frame = await socket.receive()
        return frame.data if frame.type is aiohttp.WSMsgType.CLOSE else frame.json()["t"] or frame.json()["op"]


async def test_identify_is_refused_when_too_soon_and_resets_the_token_when_too_often(frozen):
    server, call = frozen
    server.rate_limits.daily_identifies = 2, 24 * 3600
    assert [await identify(server), await identify(server)] == ["READY", 9]
    server.clock.advance(5)
    assert await identify(server) == "READY"
    server.clock.advance(5)
    assert await identify(server) == 4004
    assert (await call("GET", "/users/@me")).status == 401


async def test_too_many_invalid_requests_block_the_address_for_a_while(server, channel):
    server.rate_limits.enabled, server.rate_limits.invalid_requests = True, (2, 600)
    server.faults.rate_limit("POST", seconds=0.01, times=2)  # a shared limit's 429 does not count
    await channel.send("patient")
    server.faults.fail("POST", status=403, code=50013, times=2)
    for _ in range(2):
        with loopback.refused(50013):
            await channel.send("forbidden")
    with loopback.refused(0, 429):
        await channel.send("blocked")
    server.requests.pop()  # the block's page is no part of the API
    server.clock.advance(600)
    await channel.send("free")
    assert server.channel.texts == ["patient", "free"]
