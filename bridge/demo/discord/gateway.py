"""The gateway: connections, the sessions that outlive them, and the replay of what a session missed."""

import asyncio
import contextlib
import importlib
import json
import secrets
import sys
import time
import zlib
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import msgspec
from aiohttp import WSMsgType, web

from bridge.demo.discord import payloads
from bridge.demo.discord.model import Intent, Json
from bridge.demo.discord.world import World

DISPATCH, HEARTBEAT, IDENTIFY, PRESENCE, RESUME, RECONNECT, INVALID_SESSION, HELLO, ACK = 0, 1, 2, 3, 6, 7, 9, 10, 11
REPLAYABLE = 5000
REPEATABLE = ("MESSAGE_", "THREAD_")


class _Frame(msgspec.Struct):
    op: int
    d: Any = None


class _Login(msgspec.Struct):
    token: str
    intents: int | None = None
    presence: Json | None = None
    session_id: str = ""
    seq: int | None = None


def _compressor(kind: str | None) -> Callable[[bytes], bytes] | None:
    if kind == "zlib-stream":
        deflate = zlib.compressobj(1)
        return lambda data: deflate.compress(data) + deflate.flush(zlib.Z_SYNC_FLUSH)
    if kind != "zstd-stream":
        return None
    # discord.py asks for this on Python 3.14, and wherever zstandard is installed.
    if sys.version_info >= (3, 14):
        stream = importlib.import_module("compression.zstd").ZstdCompressor()
        return lambda data: stream.compress(data, stream.FLUSH_BLOCK)
    zstandard = importlib.import_module("zstandard")
    stream = zstandard.ZstdCompressor().compressobj()
    return lambda data: stream.compress(data) + stream.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)


@dataclass(slots=True, eq=False)
class Connection:
    """One WebSocket to the gateway, with the frames that wait to go out on it."""

    # Frames, or a code to close with, each with the time when it was sent.
    outbox: asyncio.Queue[tuple[float, str | int]] = field(default_factory=asyncio.Queue)
    session: "GatewaySession | None" = None
    is_silent: bool = False

    def put(self, frame: str | int) -> None:
        """Queue a frame's text, or a close code."""
        self.outbox.put_nowait((time.monotonic(), frame))

    def send(self, op: int, data: object = None) -> None:
        """Queue a frame that has no sequence number."""
        self.put(json.dumps({"op": op, "d": data, "s": None, "t": None}))

    def close(self, code: int) -> None:
        """Close the socket with that code, after the queued frames."""
        self.put(code)


@dataclass(slots=True, eq=False)
class GatewaySession:
    """A bot's session, which outlives a connection and keeps its events for a resume."""

    id: str
    intents: int
    connection: Connection | None
    left_at: float = 0
    sequence: int = 0
    sent: deque[tuple[int, str, str]] = field(default_factory=lambda: deque(maxlen=REPLAYABLE))

    def dispatch(self, name: str, data: str) -> None:
        """Number an event, keep it for a resume, and send it."""
        self.sequence += 1
        self.sent.append((self.sequence, name, data))
        self.deliver(self.sequence, name, data)

    def deliver(self, sequence: int, name: str, data: str) -> None:
        """Send a numbered event, if the session is connected."""
        if self.connection:
            self.connection.put(f'{{"op":{DISPATCH},"s":{sequence},"t":"{name}","d":{data}}}')


class Gateway:
    """The WebSocket half of the server, which sends the world's events to each session."""

    def __init__(self, world: World) -> None:
        self.resumes = 0
        self.presence: Json | None = None
        self._world = world
        self._sessions: dict[str, GatewaySession] = {}
        self._refusals = 0
        self._losses: Counter[str] = Counter()
        world.subscribers.append(self._publish)

    @property
    def identifies(self) -> int:
        """How many logins by IDENTIFY the gateway has accepted."""
        return self._world.identifies

    @property
    def connections(self) -> int:
        """How many clients are receiving events."""
        return sum(session.connection is not None for session in self._sessions.values())

    def refuse(self, times: int = 1) -> None:
        """Answer the next attempts to connect with a 503."""
        self._refusals += times

    def drop(self, *, resumable: bool = True, code: int | None = None) -> None:
        """Disconnect every client: with the close `code`, or else by asking it to reconnect, which it does at once.

        Events from now on are replayed if the session is resumable, and are otherwise lost.
        """
        for session in self._sessions.values():
            if connection := session.connection:
                self._detach(connection)
                if code is None:
                    connection.send(RECONNECT)
                else:
                    connection.close(code)
        if not resumable:
            self._sessions.clear()

    def go_silent(self) -> None:
        """Kill every connection without telling its client, as sleep or a change of network does."""
        for session in self._sessions.values():
            if connection := session.connection:
                self._detach(connection)
                connection.is_silent = True

    def lose(self, event: str, times: int = 1) -> None:
        """Never send the next events of this name. No gap in the sequence shows it."""
        self._losses[event] += times

    async def handle(self, http: web.Request) -> web.StreamResponse:
        """Serve one WebSocket until it closes."""
        if self._refusals:
            self._refusals -= 1
            return web.Response(status=503)
        compress = _compressor(http.query.get("compress"))
        socket, connection = web.WebSocketResponse(compress=False, timeout=1), Connection()
        try:
            await socket.prepare(http)
        except ConnectionError:
            return web.Response()
        connection.send(HELLO, {"heartbeat_interval": int(self._world.rules.heartbeat_interval * 1000)})
        writer = asyncio.create_task(_write(self._world, socket, connection, compress))
        try:
            while (frame := await socket.receive()).type in (WSMsgType.TEXT, WSMsgType.BINARY):
                try:
                    self._receive(connection, msgspec.json.decode(frame.data, type=_Frame))
                except msgspec.DecodeError:
                    connection.close(4002)
            if frame.type is WSMsgType.CLOSE and frame.data in (1000, 1001) and connection.session:
                self._sessions.pop(connection.session.id, None)
        finally:
            self._detach(connection)
            connection.close(4000)
            await writer
        return socket

    def _detach(self, connection: Connection) -> None:
        if session := connection.session:
            session.connection, session.left_at, connection.session = None, self._world.clock.now(), None

    def _receive(self, connection: Connection, frame: _Frame) -> None:
        if connection.is_silent:
            return
        if frame.op == HEARTBEAT:
            connection.send(ACK)
        elif frame.op in (IDENTIFY, RESUME):
            login = msgspec.convert(frame.d, _Login)
            if connection.session:
                connection.close(4005)
            elif login.token.removeprefix("Bot ") != self._world.token:
                connection.close(4004)
            elif frame.op == IDENTIFY:
                self._identify(connection, login)
            else:
                self._resume(connection, login)
        elif connection.session is None:
            connection.close(4003)
        elif frame.op == PRESENCE:
            self.presence = frame.d
        else:
            connection.close(4001)

    def _identify(self, connection: Connection, login: _Login) -> None:
        world = self._world
        if not world.rate_limits.admit("identifies"):
            connection.send(INVALID_SESSION, False)
            return
        if not world.rate_limits.admit("daily_identifies"):
            world.token = secrets.token_urlsafe()
            self.drop(resumable=False, code=4004)
            connection.close(4004)
            return
        world.identifies += 1
        switches = {Intent.MESSAGE_CONTENT: world.message_content, Intent.MEMBERS: world.members_intent}
        off = sum(intent for intent, on in switches.items() if not on) | Intent.PRESENCES
        if login.intents is None or login.intents & off:
            connection.close(4013 if login.intents is None else 4014)
            return
        session = connection.session = GatewaySession(secrets.token_hex(16), login.intents, connection)
        self._sessions[session.id] = session
        self.presence = login.presence
        ready = {
            "v": 10,
            "user": payloads.me(world),
            "guilds": [{"id": str(world.guild_id), "unavailable": True}] if world.joined else [],
            "session_id": session.id,
            "resume_gateway_url": world.gateway_url,
            "application": {"id": str(world.bot_id), "flags": payloads.application(world)["flags"]},
        }
        session.dispatch("READY", json.dumps(ready))
        if world.joined and login.intents & Intent.GUILDS:
            session.dispatch("GUILD_CREATE", json.dumps(payloads.guild_create(world)))

    def _resume(self, connection: Connection, login: _Login) -> None:
        self._expire()
        session, seen = self._sessions.get(login.session_id), login.seq or 0
        if session is None or not session.sent[0][0] - 1 <= seen <= session.sequence:
            connection.send(INVALID_SESSION, False)
            return
        if earlier := session.connection:
            self._detach(earlier)
            earlier.close(4000)
        session.connection, connection.session = connection, session
        self.resumes += 1
        for event in session.sent:
            if event[0] > seen:
                session.deliver(*event)
        session.dispatch("RESUMED", "{}")

    def _expire(self) -> None:
        cutoff = self._world.clock.now() - self._world.rules.resume_window
        self._sessions = {id: each for id, each in self._sessions.items() if each.connection or each.left_at > cutoff}

    def _publish(self, name: str, data: Json, intent: Intent) -> None:
        if self._losses[name]:
            self._losses[name] -= 1
            return
        self._dispatch(name, data, intent)
        if name.startswith(REPEATABLE) and self._world.chance.random() < self._world.rules.repeated_events:
            self._dispatch(name, data, intent)

    def _dispatch(self, name: str, data: Json, intent: Intent) -> None:
        self._expire()
        whole = ""
        for session in self._sessions.values():
            if session.intents & intent.value != intent.value:
                continue
            if name in ("MESSAGE_CREATE", "MESSAGE_UPDATE") and not session.intents & Intent.MESSAGE_CONTENT.value:
                session.dispatch(name, json.dumps(payloads.without_content(self._world, data)))
            else:
                whole = whole or json.dumps(data)
                session.dispatch(name, whole)


async def _write(
    world: World, socket: web.WebSocketResponse, connection: Connection, compress: Callable[[bytes], bytes] | None
) -> None:
    with contextlib.suppress(ConnectionError):
        while True:
            sent_at, frame = await connection.outbox.get()
            if isinstance(frame, int):
                await socket.close(code=frame)
                return
            if lag := world.rules.event_lag:
                await asyncio.sleep(sent_at + world.chance.uniform(0, lag) - time.monotonic())
            await (socket.send_bytes(compress(frame.encode())) if compress else socket.send_str(frame))
