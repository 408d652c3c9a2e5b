"""Where discord.py connects, and what it asks for."""

import discord
import yarl
from discord.gateway import DiscordWebSocket
from discord.http import Route

INTENTS = discord.Intents(guilds=True, guild_messages=True, message_content=True)

_DISCORD = Route.BASE, DiscordWebSocket.DEFAULT_GATEWAY


def use_endpoints(api_url: str, gateway_url: str) -> None:
    """Point discord.py, for this whole process, at a loopback server; with empty strings, at Discord."""
    Route.BASE = api_url.rstrip("/") or _DISCORD[0]
    DiscordWebSocket.DEFAULT_GATEWAY = yarl.URL(gateway_url) if gateway_url else _DISCORD[1]
