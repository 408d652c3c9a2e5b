"""Runs inside the daemon's process, and gives it a clock and a network that the soak can disturb.

The two processes talk through files in the daemon's home folder.
"""

import asyncio
import os
import socket
import time
from pathlib import Path
from typing import Any

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult

SLEPT = "slept"  # its size is the seconds that the clock has jumped
DNS_DOWN = "dns-down"  # a lookup that begins while this exists never ends
STUCK = "stuck"  # made when a request has long been waiting for DNS or a connection

STUCK_SECONDS = 0.3
MOST_CONNECTIONS = 4  # so that a few threads use them all up, as many threads do the real number


class _Resolver(AbstractResolver):
    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        if (Path.home() / DNS_DOWN).exists():
            await asyncio.Event().wait()
        return [ResolveResult(hostname=host, host="127.0.0.1", port=port, family=socket.AF_INET, proto=0, flags=0)]

    async def close(self) -> None:
        """It holds nothing."""


class _Connector(aiohttp.TCPConnector):
    """Every request looks its host up, as the first does after a quiet minute."""

    def __init__(self, **options: Any) -> None:
        options.update(limit=MOST_CONNECTIONS, resolver=_Resolver(), ttl_dns_cache=0, keepalive_timeout=0)
        super().__init__(**options)

    async def connect(self, *arguments: Any, **options: Any) -> aiohttp.connector.Connection:
        alarm = asyncio.get_running_loop().call_later(STUCK_SECONDS, (Path.home() / STUCK).touch)
        try:
            return await super().connect(*arguments, **options)
        finally:
            alarm.cancel()


def install() -> None:
    real, slept = time.time, str(Path.home() / SLEPT)
    time.time = lambda: real() + os.path.getsize(slept)
    aiohttp.TCPConnector = _Connector  # type: ignore[misc]
