"""Logging in, permissions, and the gateway."""

import aiohttp
import discord
import pytest

from bridge.demo.discord import LoopbackDiscord, Permission
from tests.demo.discord import loopback
from tests.demo.discord.loopback import INTENTS, Bot, connected, point_at, refused

server, bot, channel, thread = loopback.server, loopback.bot, loopback.channel, loopback.thread


async def test_bot_finds_its_server_over_the_gateway_and_over_rest(server, bot, channel):
    assert (bot.user.id, bot.application.owner.id) == (server.bot_id, server.owner_id)
    assert bot.application.flags.gateway_message_content_limited
    assert channel.permissions_for(channel.guild.me).manage_threads
    assert [guild.id async for guild in bot.fetch_guilds()] == [server.guild_id]
    guild = await bot.fetch_guild(server.guild_id)
    assert [each.name for each in await guild.fetch_channels()] == ["cursor"]
    assert len(await guild.fetch_roles()) == 3
    assert (await guild.fetch_member(server.stranger_id)).name == "stranger"
    _, url, budget = await bot.http.get_bot_gateway()
    assert (url, budget["remaining"]) == (server.gateway_url, 999)


async def test_application_of_a_team_is_owned_by_a_stand_in(monkeypatch):
    async with LoopbackDiscord(team=True) as server, Bot() as bot:
        point_at(server, monkeypatch)
        await bot.login(server.token)
        assert bot.application.team.owner.id == server.owner_id != bot.application.owner.id


async def test_bot_joins_later_and_is_kicked(server):
    server.joined = False
    async with connected(server) as bot:
        assert [guild async for guild in bot.fetch_guilds()] == list(bot.guilds) == []
        with refused(50001):
            await bot.fetch_channel(server.channel_id)
        server.invite_bot()
        (guild,) = await server.until(lambda: bot.seen("guild_join"))
        assert guild.get_channel(server.channel_id).name == "cursor"
        server.kick_bot()
        await server.until(lambda: not bot.guilds)


async def test_wrong_token_fails_at_login(server):
    async with Bot() as bot:
        with pytest.raises(discord.LoginFailure):
            await bot.login("wrong")


async def test_token_reset_after_login_closes_with_4004(server):
    async with Bot() as bot:
        await bot.login(server.token)
        server.token = "another"
        with pytest.raises(discord.ConnectionClosed, match="4004"):
            await bot.connect()


async def test_asking_for_content_with_the_switch_off_closes_with_4014(server):
    server.message_content = False
    async with Bot() as bot:
        with pytest.raises(discord.PrivilegedIntentsRequired):
            await bot.start(server.token)
        assert not bot.application.flags.gateway_message_content_limited


async def test_content_is_blank_without_the_intent_unless_the_bot_is_mentioned(server):
    server.message_content = False
    async with connected(server, intents=INTENTS - (1 << 15)) as bot:
        mention = server.say(server.channel, f"<@{server.bot_id}> hello").content
        server.say(server.channel, "private")
        await server.until(lambda: bot.heard() == [mention, ""])
        assert [each.content async for each in bot.get_channel(server.channel_id).history()] == ["", mention]


@pytest.mark.parametrize("code", [None, 4000])
async def test_resume_replays_what_was_missed_in_order(server, bot, code):
    server.say(server.channel, "before")
    server.gateway.drop(code=code)
    server.say(server.channel, "one")
    server.say(server.channel, "two")
    await server.until(lambda: bot.seen("resumed"))
    assert bot.heard() == ["before", "one", "two"]
    assert (server.gateway.identifies, server.gateway.resumes) == (1, 1)


@pytest.mark.parametrize("resumable", [False, True])
async def test_lost_or_lapsed_session_replays_nothing(server, bot, resumable):
    server.gateway.drop(resumable=resumable)
    server.say(server.channel, "missed")
    server.clock.advance(server.rules.resume_window + 1 if resumable else 0)
    await server.until(lambda: len(bot.seen("ready")) == 2)
    server.say(server.channel, "heard")
    assert await server.until(bot.heard) == ["heard"]
    assert server.gateway.identifies == 2


async def test_two_connections_on_one_token_both_get_every_event(server, bot):
    async with connected(server) as other:
        assert server.gateway.connections == 2
        server.say(server.channel, "to both")
        await server.until(lambda: bot.heard() == other.heard() == ["to both"])
    await server.until(lambda: server.gateway.connections == 1)


async def test_refused_first_connection_ends_the_client_and_a_new_one_connects(server):
    server.gateway.refuse()
    async with Bot() as bot:
        with pytest.raises(AttributeError):  # a bug in discord.py, which the daemon has to survive
            await bot.start(server.token)
    async with connected(server):
        assert server.gateway.identifies == 1


async def test_outage_refuses_connections_and_ends_on_the_same_port(server, bot, channel):
    await server.outage(True)
    await server.until(lambda: bot.seen("disconnect"))
    with pytest.raises(aiohttp.ClientConnectorError):
        await channel.send("lost")
    server.say(server.channel, "meanwhile")
    await server.outage(False)
    assert await server.until(bot.heard) == ["meanwhile"]
    await channel.send("back")
    assert server.channel.texts == ["back"]


@pytest.mark.parametrize(("frame", "code"), [("nonsense", 4002), ('{"op": 2, "d": 7}', 4002), ('{"op": 3}', 4003)])
async def test_uncompressed_client_is_acknowledged_and_closed_for_a_bad_frame(server, frame, code):
    async with aiohttp.ClientSession() as http, http.ws_connect(server.gateway_url) as socket:
        assert (await socket.receive_json())["d"] == {"heartbeat_interval": 41250}
        await socket.send_json({"op": 1, "d": None})
        assert (await socket.receive_json())["op"] == 11
        await socket.send_str(frame)
        assert (await socket.receive()).data == code


async def test_hidden_channel_gives_no_access_and_no_events(server, bot, channel, thread):
    elsewhere = server.add_channel("elsewhere")
    server.remove_permission(Permission.VIEW_CHANNEL, server.channel)
    with refused(50001, 403):
        await thread.send("hello")
    server.say(thread.id, "unseen")
    server.say(elsewhere, "seen")
    await server.until(lambda: "seen" in bot.heard())
    assert "unseen" not in bot.heard()
    assert channel.name == "___hidden___"
    assert [each.name for each in await channel.guild.fetch_channels()] == ["elsewhere"]


async def test_send_messages_plays_no_part_inside_threads(server, channel, thread):
    server.remove_permission(Permission.SEND_MESSAGES)
    await thread.send("fine")
    with refused(50013, 403):
        await channel.send("no")
    server.remove_permission(Permission.SEND_MESSAGES_IN_THREADS, server.channel)
    with refused(50013):
        await thread.send("no")
    server.grant_permission(Permission.SEND_MESSAGES_IN_THREADS, server.channel)
    await thread.send("again")
    server.say(thread.id, "people keep theirs", by=server.stranger_id)
    assert server.threads[thread.id].texts == ["fine", "again"]


async def test_overwrites_resolve_as_discord_py_resolves_them(server, bot, channel):
    attach = Permission.ATTACH_FILES
    steps = [(server.guild_id, "deny", False), (server.bot_role.id, "allow", True), (server.bot_id, "deny", False)]
    for target, side, expected in steps:
        server.overwrite(server.channel, target, **{side: attach})
        fetched = await bot.fetch_channel(channel.id)
        assert fetched.permissions_for(channel.guild.me).attach_files is expected
        assert server.may(server.bot, server.channel, attach) is expected


async def test_history_is_empty_without_the_permission_to_read_it(server, channel):
    message = await channel.send("there")
    server.remove_permission(Permission.READ_MESSAGE_HISTORY)
    assert [each async for each in channel.history()] == []
    with refused(50013):
        await message.add_reaction("✅")
    with refused(160002):
        await message.reply("no")
