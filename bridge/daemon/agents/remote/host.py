"""One remote host: keeps its relay running, and passes on the hooks that are about its own workspaces."""

import asyncio
import base64
import contextlib
import hashlib
import logging
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakValueDictionary

import msgspec

from bridge.base.waiting import wait_at_most
from bridge.daemon.agents.editor.hooks import hook
from bridge.daemon.agents.remote.connection import (
    GARBAGE,
    LEASE_SECONDS,
    LOST,
    GarbageError,
    Gone,
    Hook,
    HostConnection,
    HostError,
    LoginRefusedError,
    connect,
    find_host_name,
    format_install_command,
    normalize_host_name,
)
from bridge.daemon.agents.remote.installing import HostHooks, HostPaths, put_hook_files
from bridge.daemon.settings import HostSettings
from bridge.daemon.workers import Clock

log = logging.getLogger(__name__)

LISTING_SECONDS = 90.0  # for a new chat's workspace to be known; Cursor's list lags by up to a minute
LISTING_POLL_SECONDS = 0.1
MAX_OPEN = 256  # hooks of one host that wait for an answer, or for their chat to be listed
MAX_OPEN_BYTES = 16 * 2**20
MAX_SPAN_SECONDS = 30 * 24 * 3600

WRONG_HOST = (
    "spoke for a chat {where}, and was ignored; if that is this host by another name, "
    "give its [[hosts]] entry that name. If not, find out who else can log in there as you."
)
FAILED_ON = "sent a hook that the bridge failed on ({error}); `cursor-bridge run --verbose` logs where."
FLOOD = f"has over {MAX_OPEN} hooks, or {MAX_OPEN_BYTES >> 20} MiB of them, at once; the rest were ignored."

HookHandler = Callable[[dict[str, Any]], Awaitable[dict[str, Any]]]

PING_SECONDS = 5.0
TICK_SECONDS = 1.0  # timers stand still while the machine sleeps, so the clock is looked at this often
RETRY_FIRST_SECONDS, RETRY_MAX_SECONDS = 1.0, 60.0
REFUSED_RETRY_SECONDS = 600.0
MIN_RECHECK_SECONDS = 5.0  # between attempts that someone has asked for
RECONNECT_GRACE_SECONDS = 45.0  # how long a lost host's chats are kept, in case it reconnects
REATTACH_SECONDS = hook.LATE_RETRY_SECONDS + 3  # for its waiting hooks to find a new relay
RECENT_FAULT_SECONDS = 900.0  # for which something that a host did stays a problem
MAX_REMEMBERED_FILES = 500
PIECE_BYTES = 128 * 1024  # of a file, so that a slow line still carries hooks and pings between pieces

CONNECTING = "The bridge is connecting to the host {name}."
NO_STEERING = "Steering is off on the host {name}. `{install} --steering` turns it on."
RELAY_FAILED = "The relay to the host {name} failed ({error!r}); the log says where."
NOT_LISTENING = "has lost the relay's socket; the bridge tries again by itself."


@dataclass(slots=True)
class DaemonAccess:
    """What a host can reach of the daemon. The two lookups are replaced after a change of the config."""

    handle_hook: HookHandler
    clock: Clock
    find_workspace: Callable[[str], str | None] = lambda chat_id: None
    list_steered: Callable[[], list[str]] = list  # the chats whose turn is asked to stop


class _Pong(msgspec.Struct):
    now: float
    hooks_stamp: str
    is_listening: bool


class Host:
    """A remote host, kept connected from when this is made until `close`. `owns` says whether a workspace is on it."""

    def __init__(self, settings: HostSettings, daemon: DaemonAccess, owns: Callable[[str], bool]) -> None:
        self.settings, self.name = settings, settings.name
        self._daemon, self._clock, self._owns = daemon, daemon.clock, owns
        self.clock_lead = 0.0  # seconds by which its clock is ahead of ours
        self._connection: HostConnection | None = None
        self._paths: HostPaths | None = None
        self._fault: HostError | None = None  # why it is not connected
        self._hooks: HostHooks | None = None
        self._hooks_fault: str | None = None
        self._hooks_stamp: str | None = None
        self._copied: dict[tuple[str, bytes], str] = {}  # so that a reply can be edited while the host is away
        self._recent_fault: tuple[str, float] | None = None
        self._changed_at = self._tried_at = self._clock.monotonic()  # the first, of being connected or not
        self._wake_up, self._has_checked = asyncio.Event(), asyncio.Event()
        self._task = asyncio.create_task(self._keep_connected(), name=f"Host {self.name}")

    @property
    def is_connected(self) -> bool:
        """Whether its relay is running."""
        return self._connection is not None and not self._connection.fault.done()

    @property
    def is_expected(self) -> bool:
        """Whether it, or the hooks that wait on it, may well be back in a moment."""
        timeout = REATTACH_SECONDS if self._connection else RECONNECT_GRACE_SECONDS
        return self._clock.monotonic() - self._changed_at < timeout and not self._is_refused

    @property
    def _is_refused(self) -> bool:
        return isinstance(self._fault, LoginRefusedError)

    def list_faults(self) -> Iterator[str]:
        """Yield what is wrong with the connection or the hooks, and any recent misbehaviour."""
        fault = self._hooks_fault if self.is_connected else self._fault
        if fault:
            yield str(fault)
        if self._recent_fault and self._clock.monotonic() - self._recent_fault[1] < RECENT_FAULT_SECONDS:
            yield self._recent_fault[0]

    def find_missing(self, steering: bool) -> str | None:
        """Say what keeps its hooks, or its steering hook, from reaching us, or return None."""
        if not self.is_connected:
            return self._explain_absence()
        if steering and not (self._hooks and self._hooks.has_steering):
            return NO_STEERING.format(name=self.name, install=format_install_command(self.name))
        return self._hooks_fault

    async def recheck(self) -> None:
        """Check its state now, and not at the next ping or attempt to connect."""
        if self._has_checked.is_set():
            backoff = RETRY_MAX_SECONDS if self._is_refused else MIN_RECHECK_SECONDS
            if not self.is_connected and self._clock.monotonic() - self._tried_at < backoff:
                return
            self._has_checked.clear()
            self._wake_up.set()
        await self._has_checked.wait()

    async def confirm(self) -> None:
        """Ping it, and raise HostError unless it answers. A connection that died in silence looks like any other."""
        await self._ping(self._require_connection())

    async def put_file(self, name: str, content: bytes) -> str:
        """Copy a file there, and return its path. After sleep, a message can be here before the host is back."""
        key = name, hashlib.sha256(content).digest()
        if key not in self._copied:
            self._copied[key] = await self._copy(name, content)
            if len(self._copied) > MAX_REMEMBERED_FILES:
                del self._copied[next(iter(self._copied))]
        return self._copied[key]

    async def list_calls(self, chat_id: str, hold: bool) -> list[tuple[str, bool, float]]:
        """Read a chat's call log there, first holding its next calls if asked. Raises HostError if none is kept."""
        connection = self._require_connection()
        await self._check(connection)
        fault = self._hooks.find_missing_tool_hooks(self.name) if self._hooks else self._hooks_fault
        if fault:
            raise HostError(fault)
        return await connection.call("list_calls", list[tuple[str, bool, float]], chat_id=chat_id, hold=hold)

    async def release_calls(self, chat_id: str) -> None:
        """Let a chat's held calls go on."""
        await self._require_connection().call("release_calls", type(None), chat_id=chat_id)

    async def close(self) -> None:
        """Disconnect for good."""
        self._task.cancel()
        await asyncio.wait([self._task])

    async def _copy(self, name: str, content: bytes) -> str:
        """Upload a file in pieces, first waiting for a host that is expected back. Return its path there."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(RECONNECT_GRACE_SECONDS):
                await self.recheck()
                while not self.is_connected and (self._connection or self.is_expected):
                    await asyncio.sleep(TICK_SECONDS)
                    await self.recheck()
        connection = self._require_connection()
        assert self._paths
        for offset in range(0, len(content) or 1, PIECE_BYTES):
            piece = base64.b64encode(content[offset : offset + PIECE_BYTES]).decode()
            is_last = offset + PIECE_BYTES >= len(content)
            await connection.call("put_file", type(None), name=name, offset=offset, content=piece, is_last=is_last)
        return f"{self._paths.folder}/attachments/{name}"

    def _require_connection(self) -> HostConnection:
        if self._connection is None:
            raise HostError(self._explain_absence())
        return self._connection

    def _explain_absence(self) -> str:
        return str(self._fault or CONNECTING.format(name=self.name))

    def _report_fault(self, error: Exception) -> None:
        """Log something that the host did wrong, and show it as a problem for a while."""
        if str(error) not in self.list_faults():
            log.warning("%s", error)
        self._recent_fault = str(error), self._clock.monotonic()

    async def _keep_connected(self) -> None:
        """Connect again and again, with a growing backoff."""
        backoff = RETRY_FIRST_SECONDS
        while True:
            self._tried_at = self._clock.monotonic()
            try:
                await self._connect()
            except HostError as error:
                self._note_fault(error)
            except Exception as error:
                log.exception("The relay to the host %s failed", self.name)
                self._note_fault(HostError(RELAY_FAILED.format(name=self.name, error=error)))
            if self._changed_at - self._tried_at > RETRY_MAX_SECONDS:  # it had been working
                backoff = RETRY_FIRST_SECONDS
            self._wake_up.clear()
            self._has_checked.set()
            has_slept = await self._sleep(REFUSED_RETRY_SECONDS if self._is_refused else backoff)
            backoff = RETRY_FIRST_SECONDS if has_slept else min(backoff * 2, RETRY_MAX_SECONDS)
            if has_slept:
                self._changed_at = self._clock.monotonic()

    def _note_fault(self, fault: HostError) -> None:
        if str(fault) != str(self._fault):
            log.warning("%s", fault)
        self._fault = fault

    async def _connect(self) -> None:
        """Connect to the host, and serve that connection until it fails."""
        async with connect(self.name, self.settings.command) as connection:
            gate = _HookGate(connection, self._daemon, self._owns, self._report_fault)
            connection.on_hook = gate.take
            try:
                self._paths, self._hooks_stamp = await connection.call("describe", HostPaths), None
                await put_hook_files(connection, is_update=True)
                await connection.call("listen", type(None))
                await self._check(connection)
                await self._upgrade_hooks(connection)
                log.info("Connected to the host %s.", self.name)
                self._connection, self._fault, self._changed_at = connection, None, self._clock.monotonic()
                await self._watch(connection)
            except HostError as error:
                if isinstance(error, GarbageError):
                    self._report_fault(error)
                self._note_fault(error)
                raise
            finally:
                if self._connection:
                    self._connection, self._changed_at = None, self._clock.monotonic()
                connection.give_up(LOST)
                await gate.close()

    async def _upgrade_hooks(self, connection: HostConnection) -> None:
        """Bring an earlier release's entries up to date. If that fails, they are reported as out of date."""
        if self._hooks and self._hooks_fault:
            try:
                await self._hooks.upgrade(connection)
            except HostError as error:
                log.warning("%s", error)
            await self._check(connection)

    async def _watch(self, connection: HostConnection) -> None:
        """Ping the host until the connection fails."""
        connection.fault.add_done_callback(lambda _: self._wake_up.set())
        while True:
            self._has_checked.set()
            if await self._sleep(PING_SECONDS):
                raise connection.give_up(LOST)  # the relay's lease has run out meanwhile
            await self._check(connection)

    async def _ping(self, connection: HostConnection) -> _Pong:
        find_workspace = self._daemon.find_workspace
        own = [chat_id for chat_id in self._daemon.list_steered() if self._owns(find_workspace(chat_id) or "")]
        return await connection.call("ping", _Pong, steered=own)

    async def _check(self, connection: HostConnection) -> None:
        """Ping the host, and fetch its hooks.json again if that has changed."""
        pong = await self._ping(connection)
        if not pong.is_listening:
            raise connection.give_up(NOT_LISTENING)
        self.clock_lead = pong.now - self._clock.now()
        if pong.hooks_stamp != self._hooks_stamp:
            assert self._paths
            try:
                self._hooks = await HostHooks.fetch(connection, self._paths)
                self._hooks_fault = self._hooks.find_fault(self.name)
            except HostError as error:
                self._hooks, self._hooks_fault = None, str(error)
            self._hooks_stamp = pong.hooks_stamp

    async def _sleep(self, seconds: float) -> bool:
        """Wait that long, or until woken. Return at once, with True, if the machine turns out to have slept."""
        deadline = self._clock.monotonic() + seconds
        while not self._wake_up.is_set() and (remaining := deadline - self._clock.monotonic()) > 0:
            before = self._clock.now()
            await wait_at_most(min(remaining, TICK_SECONDS), self._wake_up.wait())
            if self._clock.now() - before > LEASE_SECONDS:
                self._wake_up.clear()
                return True
        self._wake_up.clear()
        return False


@dataclass(slots=True)
class _Caller:
    size: int
    hung_up: asyncio.Future[None] = field(default_factory=asyncio.Future)


class _HookGate:
    """Filters one connection's hooks. Whose chat it is comes from Cursor's database here, and never from the host."""

    def __init__(
        self,
        connection: HostConnection,
        daemon: DaemonAccess,
        owns: Callable[[str], bool],
        report_fault: Callable[[Exception], None],
    ) -> None:
        self._connection, self._daemon, self._owns, self._report_fault = connection, daemon, owns, report_fault
        self._callers: dict[int, _Caller] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()  # keep a chat's events in order

    def take(self, message: Hook | Gone, size: int) -> None:
        """Start serving a hook, or note that one has hung up. A flood is answered with nothing."""
        caller = self._callers.get(message.number)
        if isinstance(message, Gone):
            if caller and not caller.hung_up.done():
                caller.hung_up.set_result(None)
        elif caller:
            self._connection.give_up(GARBAGE)
        elif len(self._callers) >= MAX_OPEN or size + sum(c.size for c in self._callers.values()) > MAX_OPEN_BYTES:
            self._report_fault(self._connection.describe(FLOOD))
            self._connection.answer(message.number, {})
        else:
            self._callers[message.number] = _Caller(size)
            task = asyncio.create_task(self._serve(message))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def close(self) -> None:
        """Cancel all hooks, so that none waits on a relay that has gone. Each comes back through the next one."""
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _serve(self, message: Hook) -> None:
        try:
            payload = await self._admit(message)
            answer = await self._ask(payload, self._callers[message.number].hung_up) if payload else {}
        except Exception as error:
            log.debug("A hook of the host %s failed", self._connection.name, exc_info=True)
            self._report_fault(self._connection.describe(FAILED_ON, error=type(error).__name__))
            answer = {}
        finally:
            del self._callers[message.number]
        self._connection.answer(message.number, answer)

    async def _admit(self, message: Hook) -> dict[str, Any] | None:
        """Return the payload to give the daemon, or None if it is to be ignored."""
        if message.payload.get(hook.ASKS_WAIT):
            return {hook.ASKS_WAIT: True}
        chat_id, payload = hook.find_chat_id(message.payload), self._translate(message.payload)
        if chat_id is None or payload is None:
            return None
        if payload.get("hook_event_name") != "stop" and not self._daemon.find_workspace(chat_id):
            self._connection.answer(message.number, {})  # Cursor is waiting, and the event keeps
        workspace = await self._await_workspace(chat_id)
        if workspace and not self._owns(workspace):
            other = find_host_name(workspace)
            where = f"on the host {normalize_host_name(other)}" if other else "on this machine"
            self._report_fault(self._connection.describe(WRONG_HOST, where=where))
            return None
        return payload if workspace else None

    def _translate(self, sent: dict[str, Any]) -> dict[str, Any] | None:
        """Convert a payload's times to our clock, and drop what would pass for a fact about the Cursor here."""
        payload = {key: value for key, value in sent.items() if key != "cursor_version"}
        for key in payload.keys() & {hook.WAITING_SINCE, hook.WAITING_UNTIL}:
            seconds = payload[key]
            if not isinstance(seconds, int | float) or not abs(seconds) < MAX_SPAN_SECONDS:
                return None
            if key == hook.WAITING_SINCE:
                seconds = min(seconds, 0)
            payload[key] = self._daemon.clock.now() + seconds
        return payload | {hook.IS_RELAYED: True}

    async def _await_workspace(self, chat_id: str) -> str | None:
        """Wait until a chat is listed, and return its workspace, or None on timeout.

        Until then it could be anyone's.
        """
        clock = self._daemon.clock
        deadline = clock.monotonic() + LISTING_SECONDS
        async with self._turns.setdefault(chat_id, asyncio.Lock()):
            while not (workspace := self._daemon.find_workspace(chat_id)) and clock.monotonic() < deadline:
                await asyncio.sleep(LISTING_POLL_SECONDS)
        return workspace

    async def _ask(self, payload: dict[str, Any], hung_up: asyncio.Future[None]) -> dict[str, Any]:
        """Return the daemon's answer, or {} if the hook hangs up first. Most do at once, and are still passed on."""
        answering = asyncio.ensure_future(self._daemon.handle_hook(payload))
        either: list[asyncio.Future[Any]] = [answering, hung_up]
        try:
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        finally:
            answering.cancel()
            await asyncio.wait([answering])
        return {} if answering.cancelled() else answering.result()
