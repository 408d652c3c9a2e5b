"""Where discord.py connects, and what it asks for."""

import logging
import os
import ssl
import urllib.request
from contextlib import suppress
from typing import Any

import aiohttp
import discord
import truststore
import yarl
from discord.gateway import DiscordWebSocket
from discord.http import Route

log = logging.getLogger(__name__)

MAX_CONNECTIONS = 32  # without a limit each thread's catch-up opens its own, and macOS allows 256 open files
MESSAGES_PER_PAGE = 100  # the most that one request for a channel's history gives

BAD_CERTIFICATE = (
    "this system does not trust its certificate; check the clock, and if your network inspects traffic, "
    "add its certificate to the system's store or name that in SSL_CERT_FILE"
)
BAD_PROXY = "the proxy {fault}; check HTTPS_PROXY, or the system's proxy settings"

INTENTS = discord.Intents(guilds=True, guild_messages=True, guild_typing=True, message_content=True)

_DEFAULT_ENDPOINTS = Route.BASE, DiscordWebSocket.DEFAULT_GATEWAY


def use_endpoints(api_url: str, gateway_url: str) -> None:
    """Point discord.py, for this whole process, at a loopback server; with empty strings, at Discord."""
    Route.BASE = api_url.rstrip("/") or _DEFAULT_ENDPOINTS[0]
    DiscordWebSocket.DEFAULT_GATEWAY = yarl.URL(gateway_url) if gateway_url else _DEFAULT_ENDPOINTS[1]


def make_client(**options: Any) -> discord.Client:
    """Build a client whose REST calls, gateway and attachments all use the system's certificates and proxy."""
    context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    with suppress(KeyError, OSError):  # outside Linux, truststore does not read this variable
        context.load_verify_locations(os.environ["SSL_CERT_FILE"])
    connector = aiohttp.TCPConnector(limit=MAX_CONNECTIONS, ssl=context)
    return discord.Client(intents=INTENTS, connector=connector, proxy=_find_proxy(), **options)


def explain_failure(error: BaseException) -> str | None:
    """Return the cause of a connection failure and its fix, or None if it is just the network.

    Show this in place of aiohttp's own message, which can hold the proxy's password.
    """
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return BAD_CERTIFICATE
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return BAD_PROXY.format(fault=f"answered with error {error.status}")
    if isinstance(error, aiohttp.ClientConnectorError) and _find_proxy():
        return BAD_PROXY.format(fault="does not answer")
    return None


def _find_proxy() -> str | None:
    """Return the system's HTTP proxy for Discord, if any. discord.py takes one proxy for all its hosts.

    A simulated Discord without TLS gets none, since the proxy would see the token.
    """
    api, proxies = yarl.URL(Route.BASE), urllib.request.getproxies()
    proxy = proxies.get("https") or proxies.get("all")
    if not proxy or api.scheme != "https" or urllib.request.proxy_bypass(api.host or ""):
        return None
    with suppress(ValueError):
        url = yarl.URL(proxy if "://" in proxy else f"http://{proxy}")
        if url.scheme in ("http", "https") and url.host:
            return str(url)
    log.warning("The proxy is not used, since it is not an HTTP one. Set HTTPS_PROXY like http://host:8080.")
    return None
