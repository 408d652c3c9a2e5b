"""What every HTTP request goes through: the log, faults, the token and rate limits."""

import asyncio
import contextlib
import json
import math
import time
from collections import deque
from http import HTTPStatus
from typing import Any

from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError

from bridge.demo.discord import routes
from bridge.demo.discord.buckets import BUCKETS
from bridge.demo.discord.faults import Fault, Faults, Request
from bridge.demo.discord.model import Attachment, File
from bridge.demo.discord.refusals import Code, RateLimited, Refusal
from bridge.demo.discord.world import API, World

LARGEST_REQUEST = 25 * 1024 * 1024
INVALID = (401, 403, 429)
UNREADABLE = object()

Answer = tuple[int, Any]


class Rest:
    """The HTTP half of the server, which applies faults and rate limits and calls each route's handler."""

    def __init__(self, world: World, faults: Faults, log: deque[Request]) -> None:
        self._world, self._faults, self._log = world, faults, log

    async def handle(self, http: web.Request) -> web.StreamResponse:
        """Log and answer one HTTP request, with simulated latency each way."""
        request = Request(http.method, http.path.removeprefix(API), dict(http.query), time.time())
        try:
            await _read(http, request)
        except (ConnectionError, HttpProcessingError, web.RequestPayloadError):
            return cut(http)  # the client died while sending, so nothing happened
        self._log.append(request)
        await self._travel()
        response = await self._answer(http, request)
        await self._travel()
        return response

    async def _travel(self) -> None:
        if latency := self._world.rules.latency:
            await asyncio.sleep(self._world.chance.uniform(0, latency))

    async def _answer(self, http: web.Request, request: Request) -> web.StreamResponse:
        route, parts = routes.resolve(request)
        request.route = route.template if route else ""
        if self._world.rate_limits.is_used_up("invalid_requests"):
            return _error_page(request, 429)
        # Without Via, discord.py takes a 429 for a Cloudflare block.
        headers = {"Via": "1.1 google"}
        fault = self._faults.match(request)
        if fault:
            fault.hits += 1
            request.fault = fault.kind

        def perform() -> Answer:
            try:
                return self._perform(http, request, route, parts, headers)
            except Refusal as refusal:
                return refusal.status, refusal.body
            except RateLimited as limited:
                return _slow_down(limited, headers)

        answer = perform() if fault is None or fault.stored else None
        if fault and fault.kind == "cut":
            await _hold(fault)
            return cut(http)
        if fault and fault.status >= 502 and not fault.code:
            return _error_page(request, fault.status)
        if fault:
            answer = await _interfere(fault, headers) or answer
        request.status, body = answer or perform()
        request.answered_at = time.time()
        if request.status in INVALID and headers.get("X-RateLimit-Scope") != "shared":
            self._world.rate_limits.admit("invalid_requests")
        if isinstance(body, Attachment):
            kind = body.content_type or "application/octet-stream"
            return web.Response(body=body.data, headers={"Content-Type": kind})
        request.response = body
        if body is None:
            return web.Response(status=request.status, headers=headers)
        # discord.py compares the content type whole, so it must have no charset.
        return web.Response(
            status=request.status, body=json.dumps(body).encode(), content_type="application/json", headers=headers
        )

    def _perform(
        self,
        http: web.Request,
        request: Request,
        route: routes.Endpoint | None,
        parts: dict[str, str],
        headers: dict[str, str],
    ) -> Answer:
        world = self._world
        if http.path.startswith("/attachments/"):
            return 200, self._download(request)
        if route is None or not http.path.startswith(API):
            raise Refusal(Code.NOT_FOUND)
        if not request.path.startswith(("/interactions/", "/webhooks/")) and request.path != "/gateway":
            if http.headers.get("Authorization") != f"Bot {world.token}":
                raise Refusal(Code.UNAUTHORIZED)
            if world.rate_limits.enabled:
                world.rate_limits.spend("global", 0, world.rate_limits.overall, scope="global")
        if bucket := BUCKETS[request.method, route.template]:
            world.rate_limits.draw(bucket, parts, headers)
        if http.content.total_bytes > LARGEST_REQUEST:
            raise Refusal(Code.TOO_LARGE)
        if request.body is UNREADABLE:
            raise Refusal(Code.INVALID_JSON)
        body = route.handler(routes.Call(world, request, parts))
        return 204 if body is None else route.status, body

    def _download(self, request: Request) -> Attachment:
        with contextlib.suppress(LookupError, ValueError):
            if int(request.query["ex"], 16) > self._world.clock.now():
                return self._world.attachments[int(request.path.split("/")[3])]
        raise Refusal(Code.NOT_FOUND)


async def _read(http: web.Request, request: Request) -> None:
    try:
        if http.content_type != "multipart/form-data":
            raw = await http.read()
            request.body = json.loads(raw) if raw else None
            return
        request.body = {}
        for name, part in (await http.post()).items():
            if isinstance(part, web.FileField):
                with part.file:
                    request.files.append(File(part.filename, part.file.read()))
            elif name == "payload_json":
                request.body = json.loads(part)
    except ValueError:
        request.body = UNREADABLE


async def _hold(fault: Fault) -> None:
    if fault.seconds:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(fault.ended.wait(), None if math.isinf(fault.seconds) else fault.seconds)


def _error_page(request: Request, status: int) -> web.Response:
    """Return an error as the proxy in front of Discord does: a page for people, with no JSON and no Via."""
    request.status, request.answered_at = status, time.time()
    page = f"<!DOCTYPE html>\n<html>\n<head><title>Error {status}</title></head>\n<body></body>\n</html>"
    return web.Response(status=status, text=page, content_type="text/html")


async def _interfere(fault: Fault, headers: dict[str, str]) -> Answer | None:
    if fault.kind == "delay":
        await _hold(fault)
        return None
    if fault.kind == "rate_limit" or fault.status == 429:
        return _slow_down(RateLimited(fault.seconds, scope="shared", code=fault.code), headers)
    known = (reason.value[2] for reason in Code if fault.code and reason.value[1] == fault.code)
    phrase = next((status.phrase for status in HTTPStatus if status == fault.status), "Error")
    return fault.status, {"code": fault.code, "message": next(known, f"{fault.status}: {phrase}")}


def _slow_down(limited: RateLimited, headers: dict[str, str]) -> Answer:
    wait, everywhere = math.ceil(limited.retry_after * 1000) / 1000, limited.scope == "global"
    headers |= {"Retry-After": str(math.ceil(wait)), "X-RateLimit-Scope": limited.scope}
    if everywhere:
        headers["X-RateLimit-Global"] = "true"
    return 429, {
        "message": "You are being rate limited.",
        "retry_after": wait,
        "global": everywhere,
        "code": limited.code,
    }


def cut(http: web.Request) -> web.StreamResponse:
    """Abort a request's connection, so that it gets no answer."""
    if http.transport:
        http.transport.abort()
    return web.Response()
