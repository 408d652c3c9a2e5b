"""/away"""

from typing import Literal

import discord
from discord import app_commands

from bridge.discord.commands.answering import answer, defer
from bridge.discord.context import Context
from bridge.store.facts import AWAY
from bridge.sync.overview import thread_lines

AWAY_ON = "🚶 **Away.** You are pinged whenever a turn finishes, fails, stalls or needs you, until `/away state:off`."
AWAY_OFF = "🪑 **Back.** At the desk you are pinged only for turns begun in Discord, and for waits that go unanswered."
ALL_IN_REACH = "No open thread is stuck, or will be once the screen locks."
OUT_OF_REACH = "These are stuck, or will be once the screen locks:"
LID = "-# Leave a laptop's lid open: closing it stops the agents and the bridge."
FIX = (
    "-# Before you go, answer those marked ✋ and start a turn in the others: a chat stays in reach for hours after "
    "each turn, once `cursor-bridge install` has been run."
)


def register(tree: app_commands.CommandTree, context: Context) -> None:
    @tree.command(description="Get pinged for every agent, and see which chats will be out of reach")
    @app_commands.describe(state="By default, on")
    async def away(interaction: discord.Interaction, state: Literal["on", "off"] = "on") -> None:
        await defer(interaction)
        await context.store.facts.set(AWAY, "yes" if state == "on" else "")
        if state == "off":
            await answer(interaction, AWAY_OFF)
            return
        lost = await context.agents.out_of_reach()
        reach = [OUT_OF_REACH, *thread_lines(lost, 15), FIX] if lost else [ALL_IN_REACH]
        await answer(interaction, "\n".join([AWAY_ON, *reach, LID]))
