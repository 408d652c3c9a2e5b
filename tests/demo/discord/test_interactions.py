"""Commands, buttons, menus and modals."""

import asyncio
import io

import discord
import pytest
from discord import app_commands, ui

from bridge.demo.discord import Refusal
from tests.demo.discord import loopback
from tests.demo.discord.loopback import connected, refused

server, bot, channel, thread = loopback.server, loopback.bot, loopback.channel, loopback.thread


@pytest.fixture
async def ask(server, bot):
    """Run /ask, and return both ends of the interaction for the test to answer."""
    arrived = asyncio.Queue()

    @bot.tree.command(name="ask")
    async def command(interaction: discord.Interaction):
        arrived.put_nowait(interaction)

    await bot.tree.sync()

    async def ask(where=server.channel):
        return await server.command(where, "ask", wait=False), await arrived.get()

    return ask


async def test_command_gets_its_options_and_autocomplete(server, bot, thread):
    chats = app_commands.Group(name="chats", description="Chats")

    @chats.command()
    async def find(interaction: discord.Interaction, name: str, count: app_commands.Range[int, 1, 5] = 1):
        await interaction.response.send_message(
            f"{interaction.user} {interaction.channel} {name * count}", ephemeral=True
        )

    @find.autocomplete("name")
    async def complete(interaction, typed: str):
        return [app_commands.Choice(name=typed.upper(), value=typed)]

    guild = discord.Object(server.guild_id)
    bot.tree.add_command(chats, guild=guild)
    (synced,) = await bot.tree.sync(guild=guild)
    assert [each.id for each in await bot.tree.sync(guild=guild)] == [synced.id]
    assert [each.id for each in await bot.tree.fetch_commands(guild=guild)] == [synced.id]
    assert await bot.tree.fetch_commands() == []

    answer = await server.command(thread.id, "chats find", name="ab", count=2, by=server.stranger_id)
    assert (answer.text, answer.ephemeral) == ("stranger Fix the build abab", True)
    assert server.threads[thread.id].posts == []
    offered = await server.autocomplete(thread.id, "chats find", "name", "fi")
    assert offered.choices == [{"name": "FI", "value": "fi"}]
    for name, options, complaint in [
        ("missing", {}, "registered no command"),
        ("chats find", {}, "needs name"),
        ("chats find", {"name": "a", "count": 6}, "from 1 to 5"),
        ("chats find", {"name": 3}, "does not take"),
    ]:
        with pytest.raises(ValueError, match=complaint):
            await server.command(thread.id, name, **options)


async def test_invalid_command_fails_the_sync(server, bot):
    with refused(50035):
        await bot.http.bulk_upsert_global_commands(server.bot_id, [{"name": "a", "description": "x" * 101}])
    assert server.commands == {}


async def test_first_follow_up_replaces_thinking_and_keeps_its_privacy(server, ask):
    seen, interaction = await ask()
    await interaction.response.defer()
    assert seen.deferred and seen.answers[0].loading
    await interaction.followup.send("result", ephemeral=True, file=discord.File(io.BytesIO(b"1"), "a.md"))
    extra = await interaction.followup.send("aside", ephemeral=True)
    await extra.edit(content="edited aside")
    await interaction.edit_original_response(attachments=[discord.File(io.BytesIO(b"2"), "b.md")])
    assert [(each.text, each.ephemeral) for each in seen.answers] == [("result", False), ("edited aside", True)]
    assert await (await interaction.original_response()).attachments[0].read() == b"2"
    await interaction.delete_original_response()
    assert server.channel.posts == []
    server.clock.advance(15 * 60)
    with refused(50027, 401):
        await interaction.followup.send("too late")


async def test_command_returns_only_once_thinking_is_over(server, bot):
    @bot.tree.command()
    async def slow(interaction: discord.Interaction):
        await interaction.response.defer(ephemeral=True)
        await bot.fetch_user(server.owner_id)
        await interaction.edit_original_response(content="done")

    await bot.tree.sync()
    server.faults.delay("GET", seconds=0.05)
    assert (await server.command(server.channel, "slow")).text == "done"


async def test_answer_after_three_seconds_is_unknown(server, ask):
    seen, interaction = await ask()
    server.clock.advance(3.1)
    with refused(10062, 404):
        await interaction.response.send_message("late")
    assert seen.expired


async def test_unanswered_command_comes_back_expired(server, ask):
    server.rules.interaction_deadline = 0.01
    assert (await server.command(server.channel, "ask")).expired


async def test_only_one_of_two_machines_can_answer(server, ask):
    async with connected(server) as other:
        seen, interaction = await ask()
        (twin,) = await server.until(lambda: other.seen("interaction"))
        await interaction.response.send_message("first")
        with refused(40060):
            await twin.response.send_message("second")
    assert (seen.text, seen.attempts) == ("first", 2)


async def test_command_is_refused_in_an_archived_thread(server, ask, thread):
    server.close_thread(thread.id)
    with pytest.raises(Refusal, match="50083"):
        await ask(thread.id)


class Prompt(ui.Modal, title="New agent"):
    prompt = ui.Label(text="Prompt", component=ui.TextInput(max_length=10))
    mode = ui.Label(text="Mode", component=ui.Select(options=[discord.SelectOption(label="Plan", value="plan")]))
    note = ui.TextInput(label="Note", default="none", required=False)

    async def on_submit(self, interaction):
        await interaction.response.send_message(
            f"{self.prompt.component.value} {self.mode.component.values} {self.note}"
        )


class Controls(ui.View):
    @ui.button(label="Stop", custom_id="stop")
    async def halt(self, interaction, button):
        button.disabled = True
        await interaction.response.edit_message(content=f"Stopped by {interaction.user}", view=self)

    @ui.button(label="New")
    async def new(self, interaction, button):
        await interaction.response.send_modal(Prompt())

    @ui.select(options=[discord.SelectOption(label="Quiet", value="q")])
    async def level(self, interaction, menu):
        await interaction.response.defer()
        await interaction.edit_original_response(content=menu.values[0])


async def test_button_and_menu_update_their_message(server, channel):
    message = server.messages[(await channel.send("Working", view=Controls())).id]
    assert message.buttons == ["Stop", "New"]
    await server.press(message, "Stop")
    assert message.content == "Stopped by owner"
    with pytest.raises(ValueError, match="disabled"):
        await server.press(message, "stop")
    assert (await server.select(message, "Quiet")).deferred
    await server.until(lambda: message.content == "q")


async def test_button_on_a_private_answer_opens_a_modal_that_is_submitted(server, ask):
    seen, interaction = await ask()
    await interaction.response.send_message("Choose", view=Controls(), ephemeral=True)
    opened = await server.press(seen.answers[0], "New")
    assert opened.modal["title"] == "New agent"
    for values, complaint in [({"Mode": "Plan"}, "required"), ({"Prompt": "x" * 11}, "from 0 to 10")]:
        with pytest.raises(ValueError, match=complaint):
            await server.submit(opened, values)
    assert (await server.submit(opened, {"Prompt": "go", "Mode": "Plan"})).text == "go ['plan'] none"


async def test_modal_cannot_answer_a_modal(server, bot, ask):
    seen, interaction = await ask()
    await interaction.response.send_modal(ui.Modal(title="One").add_item(ui.TextInput(label="A")))
    await server.submit(seen, {"A": "a"}, wait=False)
    _, submitted = await server.until(lambda: len(bot.seen("interaction")) == 2 and bot.seen("interaction"))
    with refused(50035):
        await submitted.response.send_modal(Prompt())
