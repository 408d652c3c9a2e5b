"""Discord's API as we use it: where to connect, error codes, the permissions that we need, and rate limit buckets."""

import asyncio
import logging
import os
import ssl
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

import aiohttp
import discord
import discord.http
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


UNKNOWN_CHANNEL = 10003
UNKNOWN_MESSAGE = 10008
TOO_LARGE = 40005
MISSING_ACCESS = 50001
MISSING_PERMISSIONS = 50013
THREAD_ARCHIVED = 50083
ALREADY_HAS_THREAD = 160004
THREAD_LOCKED = 160005
TOO_MANY_THREADS = 160006
AUTOMOD = (200000, 200001)
HARMFUL_LINK = 240000
UPLOADS_LIMITED = 400001

ABOUT_THE_THREAD = (UNKNOWN_CHANNEL, THREAD_ARCHIVED, THREAD_LOCKED, TOO_MANY_THREADS)
BLOCKED_TEXT = (*AUTOMOD, HARMFUL_LINK)


def is_transient(error: discord.HTTPException) -> bool:
    """Return whether a request failed through a server error or a rate limit, and so may work later."""
    return error.status >= 500 or error.status == 429


def is_refusal(error: discord.HTTPException) -> bool:
    """Return whether Discord turned a request down for a cause other than the token, the pace or the thread's state."""
    return 400 <= error.status < 500 and error.status not in (401, 429) and error.code not in ABOUT_THE_THREAD


def is_about_access(error: discord.HTTPException) -> bool:
    """Return whether Discord forbids a request for want of a permission, or gives no cause."""
    return error.status == 403 and error.code in (0, MISSING_ACCESS, MISSING_PERMISSIONS)


def is_about_the_message(error: discord.HTTPException) -> bool:
    """Return whether a refusal certainly concerns one message. Any other could also be a loss of access."""
    names_the_cause = error.status in (400, 413) or error.code in (*BLOCKED_TEXT, UPLOADS_LIMITED, UNKNOWN_MESSAGE)
    return names_the_cause and is_refusal(error)


ParentChannel = discord.TextChannel | discord.ForumChannel  # one that can hold threads

_REQUIRED_PERMISSIONS = {
    "view_channel": "View Channel",
    "send_messages": "Send Messages",
    "send_messages_in_threads": "Send Messages in Threads",
    "create_public_threads": "Create Public Threads",
    "read_message_history": "Read Message History",
    "add_reactions": "Add Reactions",
    "attach_files": "Attach Files",
}
# The bridge runs without these.
_RECOMMENDED_PERMISSIONS = {
    "manage_threads": "Manage Threads (to be sure of archiving, and to pin a forum's overview)",
    "pin_messages": "Pin Messages (to pin the overview)",
    "view_audit_log": "View Audit Log (to tell your closing a thread from Discord's)",
}

INVITE_PERMISSIONS = discord.Permissions(**dict.fromkeys([*_REQUIRED_PERMISSIONS, *_RECOMMENDED_PERMISSIONS], True))


def missing_permissions(channel: ParentChannel, member: discord.Member) -> list[str]:
    """Return the required permissions that a member lacks in a channel, as Discord's settings name them."""
    granted = channel.permissions_for(member)
    if not granted.view_channel:
        return [_REQUIRED_PERMISSIONS["view_channel"]]
    needless = "create_public_threads" if isinstance(channel, discord.ForumChannel) else None
    return [name for flag, name in _REQUIRED_PERMISSIONS.items() if flag != needless and not getattr(granted, flag)]


def missing_recommended(channel: ParentChannel, member: discord.Member) -> list[str]:
    """Return the optional permissions that a member lacks in a channel, each with what it is for."""
    granted = channel.permissions_for(member)
    needless = "pin_messages" if isinstance(channel, discord.ForumChannel) else None
    return [name for flag, name in _RECOMMENDED_PERMISSIONS.items() if flag != needless and not getattr(granted, flag)]


# Keeps discord.py from sleeping through a rate limit while other work waits behind the call.
# discord.py 2.7 holds back the answer to the request that empties a bucket until the bucket's window ends, which for a
# new thread is five minutes. Its own cure, `max_ratelimit_timeout`, refuses requests that a bucket still has room for.
# The patch relies on private code, so pyproject.toml pins the version, and `test_buckets.py` notices a change.

MAX_WAIT_SECONDS = 30.0  # for a bucket or after a 429; discord.py takes no less. Past it comes `RateLimited`

_max_wait = ContextVar("max_wait", default=MAX_WAIT_SECONDS)
_refills: set[asyncio.Task[None]] = set()


class EmptyBucket(discord.RateLimited):
    """A rate limit's bucket is empty for too long to wait, so the request was never made."""


class _PatchedRatelimit(discord.http.Ratelimit):
    """A bucket that refills in the background, and refuses a request only when it is empty."""

    def __init__(self, max_ratelimit_timeout: float | None) -> None:
        super().__init__(None)

    async def acquire(self) -> None:
        wait = (self.expires or 0) - asyncio.get_running_loop().time()
        if self.remaining <= 0 and wait > _max_wait.get():
            raise EmptyBucket(wait)
        await super().acquire()

    async def __aexit__(self, *failure: Any) -> None:
        refill = asyncio.create_task(super().__aexit__(*failure))
        _refills.add(refill)
        refill.add_done_callback(_refills.discard)


@contextmanager
def patch_rate_limiter() -> Iterator[None]:
    """Patch discord.py for the block: a request returns once Discord answers, and only an empty bucket refuses one."""
    usual, discord.http.Ratelimit = discord.http.Ratelimit, _PatchedRatelimit  # type: ignore[misc]
    try:
        yield
    finally:
        discord.http.Ratelimit = usual  # type: ignore[misc]
        for refill in _refills:
            refill.cancel()


@contextmanager
def without_waiting() -> Iterator[None]:
    """Make an empty bucket raise `EmptyBucket` at once in the block. For a request that a wait would make stale."""
    token = _max_wait.set(0)
    try:
        yield
    finally:
        _max_wait.reset(token)
