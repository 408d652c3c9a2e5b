"""The record of a request, and ways to make chosen requests go wrong."""

import asyncio
import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from bridge.demo.discord.model import File

Kind = Literal["fail", "cut", "delay", "rate_limit"]
Match = Callable[["Request"], object]


@dataclass(slots=True, eq=False)
class Request:
    """One REST request in the server's log, with how it was answered."""

    method: str
    path: str  # without /api/v10
    query: dict[str, str]
    at: float  # time.time() on arrival, so that it compares with other processes
    route: str = ""  # as in Discord's OpenAPI file; empty if the server has no such route
    body: Any = None
    files: list[File] = field(default_factory=list)
    status: int | None = None  # None while in flight, and after a cut
    response: Any = field(default=None, repr=False)
    answered_at: float | None = None
    fault: Kind | None = None


@dataclass(slots=True, eq=False)
class Fault:
    """A rule that breaks matching requests a given number of times."""

    kind: Kind
    method: str
    path: str
    times: float
    when: Match | None
    stored: bool = False
    status: int = 0
    code: int = 0
    seconds: float = 0
    hits: int = 0
    ended: asyncio.Event = field(default_factory=asyncio.Event, repr=False)

    def end(self) -> None:
        """Match no more requests, and let the delayed ones go on."""
        self.ended.set()

    def matches(self, request: Request) -> bool:
        """Return whether the fault applies to a request. In its path, `*` is one segment and `**` any number."""
        if self.hits >= self.times or self.ended.is_set() or self.method not in ("*", request.method):
            return False
        pattern = re.escape(self.path).replace(r"\*\*", ".*").replace(r"\*", "[^/]*")
        return bool(re.fullmatch(pattern, request.path) and (self.when is None or self.when(request)))


class Faults:
    """Each fault hits the next `times` requests that match. In a path, `*` is one segment and `**` is anything.

    With `stored=True` the request takes effect first, and only its answer goes wrong.
    """

    def __init__(self) -> None:
        self._faults: list[Fault] = []

    def fail(
        self,
        method: str = "*",
        path: str = "**",
        *,
        status: int = 503,
        code: int = 0,
        stored: bool = False,
        times: float = 1,
        when: Match | None = None,
    ) -> Fault:
        """Answer matching requests with an error status."""
        return self._add(Fault("fail", method, path, times, when, stored, status, code))

    def cut(
        self,
        method: str = "*",
        path: str = "**",
        *,
        stored: bool = True,
        seconds: float = 0,
        times: float = 1,
        when: Match | None = None,
    ) -> Fault:
        """Close the connection with no answer, after `seconds` of real time or at the fault's `end()`."""
        return self._add(Fault("cut", method, path, times, when, stored, seconds=seconds))

    def delay(
        self,
        method: str = "*",
        path: str = "**",
        *,
        seconds: float = math.inf,
        stored: bool = False,
        times: float = 1,
        when: Match | None = None,
    ) -> Fault:
        """Hold the request for `seconds` of real time, or until the fault's `end()`."""
        return self._add(Fault("delay", method, path, times, when, stored, seconds=seconds))

    def rate_limit(
        self, method: str = "*", path: str = "**", *, seconds: float = 0.05, times: float = 1, when: Match | None = None
    ) -> Fault:
        """Answer matching requests with a 429."""
        return self._add(Fault("rate_limit", method, path, times, when, seconds=seconds))

    def clear(self) -> None:
        """End every fault."""
        for fault in self._faults:
            fault.end()
        self._faults.clear()

    def match(self, request: Request) -> Fault | None:
        """Return the first fault that applies to a request, if any."""
        return next((fault for fault in self._faults if fault.matches(request)), None)

    def _add(self, fault: Fault) -> Fault:
        if not fault.path.startswith(("/", "*")) or fault.path.startswith("/api/") or fault.method.islower():
            raise ValueError(f"{fault.method} {fault.path} can match nothing. Write: 'POST', '/channels/*/messages'.")
        self._faults.append(fault)
        return fault
