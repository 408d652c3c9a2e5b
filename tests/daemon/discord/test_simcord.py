"""A second opinion: the whole daemon in this process, on a Discord that we did not write."""

import asyncio
import contextvars
from contextlib import asynccontextmanager
from types import SimpleNamespace

import discord
import pytest
import simcord

from bridge.daemon.app import App
from bridge.daemon.discord.access import NOT_ALLOWED
from bridge.daemon.discord.api import INTENTS
from bridge.daemon.discord.commands.chats import AWAY_ON, NOT_PAUSED
from bridge.daemon.discord.link import DiscordLink
from bridge.daemon.mirror.overview import MARK
from bridge.daemon.replies import presses as actions_turns
from bridge.daemon.settings.loading import load_settings
from bridge.daemon.workers import Workers
from tests.daemon.agents.paste.desktop.processes import until
from tests.daemon.discord.using import ACCEPT, CANCEL, CREATE, REJECT, old_chat, use_tool_hooks


@asynccontextmanager
async def simulated(rig, monkeypatch):
    """Of the rig, only the scripted Cursor and the config are used."""
    for number in range(9):
        old_chat(rig, f"Old {number}", answer=f"needle {number}", days=number + 1)
    client = discord.Client(intents=INTENTS, allowed_mentions=discord.AllowedMentions.none())

    async def attach(link, wire, stop_using):
        link.client = client
        wire(client)
        await client.on_connect()
        await client.on_ready()
        try:
            await asyncio.Event().wait()
        finally:
            await stop_using()

    monkeypatch.setattr(DiscordLink, "run", attach)
    async with simcord.run(client, settle_timeout=60) as env:
        guild = env.create_guild()
        channel = guild.create_text_channel("agents")
        owner, stranger = (guild.add_member(env.create_user(name)) for name in ("owner", "stranger"))
        rig.config["discord"] |= {
            "channel_id": channel.id,
            "allowed_user_ids": [owner.id],
            "allow_public_channel": True,
        }
        rig.wait(name_wait=0.2)
        # simcord waits out all that a command starts, on a clock of its own. The workers outlive any command.
        wake, outside = Workers.wake, contextvars.copy_context()
        monkeypatch.setattr(Workers, "wake", lambda workers, key: outside.copy().run(wake, workers, key))
        daemon = asyncio.create_task(App(load_settings(rig.write_config()), rig.timings).serve())
        try:
            await until(lambda: daemon.result() if daemon.done() else owner.available_commands(channel))
            await until(lambda: any(message.content.endswith(MARK) for message in channel.history()))
            yield SimpleNamespace(channel=channel, owner=owner, stranger=stranger)
        finally:
            daemon.cancel()
            await asyncio.wait([daemon])


def last(result):
    message = [result.response, *result.followups][-1]
    assert message.ephemeral
    return message


async def posted(place, text):
    def find():
        return next((message for message in place.history() if text in message.content), None)

    await until(find)
    return find()


async def press(sim, message, label):
    assert last(await sim.stranger.click(message, label=label)).content == NOT_ALLOWED
    return await sim.owner.click(message, label=label)


async def command(sim, place, name, **options):
    assert last(await sim.stranger.slash(place, name, **options)).content == NOT_ALLOWED
    return last(await sim.owner.slash(place, name, **options))


async def test_an_agent_is_started_approved_rejected_and_stopped(rig, window, monkeypatch):
    use_tool_hooks(rig)
    async with simulated(rig, monkeypatch) as sim:
        (project,) = await sim.owner.autocomplete(sim.channel, "new", "project", "sh")
        assert await sim.stranger.autocomplete(sim.channel, "new", "project", "sh") == []
        assert last(await sim.stranger.slash(sim.channel, "new")).content == NOT_ALLOWED
        form = await sim.owner.slash(sim.channel, "new", project=project["value"])
        started = last(await sim.owner.submit_modal(form, {"prompt": "Add a basket"}))
        (thread,), chat = sim.channel.threads, list(rig.cursor.chats.values())[-1]
        assert started.content.endswith(f"<#{thread.id}>")
        await posted(sim.channel, f"⚙️ <#{thread.id}>")

        for label, shell, told in (("Approve", "make", "✅ Approved"), ("Reject", "rm -r src", "🚫 Rejected")):
            chat.ask_approval(shell)
            assert last(await press(sim, await posted(thread, f"```\n{shell}"), label)).content == f"{told} `{shell}`"
        await until(
            lambda: [each for each in thread.history() if "started <t:" in each.content] == thread.history()[-1:]
        )
        assert last(await press(sim, await posted(thread, "started <t:"), "Stop")).content == actions_turns.STOPPED
        chat.prompt("Again")
        chat.say("On it.")
        assert (await command(sim, thread, "stop")).content == actions_turns.STOPPED
        assert [call[0] for call in window.calls] == [CREATE, ACCEPT, REJECT, CANCEL, CANCEL]


@pytest.mark.slow
async def test_history_is_listed_searched_opened_and_exported(rig, monkeypatch):
    async with simulated(rig, monkeypatch) as sim:
        page = await command(sim, sim.channel, "chats")
        assert "Page 1 of 2" in page.content
        await sim.owner.click(page, label="Older")
        assert "Page 2 of 2" in page.content
        (choice,) = await sim.owner.autocomplete(sim.channel, "open", "chat", "old 8")
        assert "**Old 8**" in last(await sim.owner.select(page, [choice["value"]])).content
        assert "**Old 7**" in (await command(sim, sim.channel, "open", chat="Old 7")).content
        hits = await command(sim, sim.channel, "search", query="NEEDLE 3")
        await sim.owner.click(hits, label="Open 1")
        threads = {thread.name: thread for thread in sim.channel.threads}
        assert set(threads) == {"Old 8", "Old 7", "Old 3"}

        thread, chat = threads["Old 3"], list(rig.cursor.chats.values())[3]
        chat.prompt("Edit")
        chat.edit_file("a.py", "a\n", "b\n")
        assert "-a\n+b" in (await command(sim, thread, "diff")).content
        assert (await command(sim, thread, "export", format="html")).attachments[0].filename.endswith(".html")
        assert "10 prompts in 9 chats" in (await command(sim, sim.channel, "stats")).content
        assert "**final**" in (await command(sim, thread, "verbosity", level="final")).content
        assert (await command(sim, thread, "away")).content.startswith(AWAY_ON)
        assert "`/away` is on" in (await command(sim, thread, "status")).content
        assert (await command(sim, thread, "resume")).content == NOT_PAUSED
        assert (await command(sim, thread, "close")).content.startswith(f"Closing <#{thread.id}>")
