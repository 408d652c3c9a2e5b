"""Passes a host's hooks on to the daemon, if they are about chats of that host's own workspaces."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakValueDictionary

from bridge.daemon.agents.editor.hooks import hook
from bridge.daemon.agents.remote.connection import GARBAGE, Gone, Hook, HostConnection
from bridge.daemon.agents.remote.names import find_host_name, normalize_host_name
from bridge.daemon.clock import Clock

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


@dataclass(slots=True)
class DaemonAccess:
    """What a host can reach of the daemon. The two lookups are replaced after a change of the config."""

    handle_hook: HookHandler
    clock: Clock
    find_workspace: Callable[[str], str | None] = lambda chat_id: None
    list_steered: Callable[[], list[str]] = list  # the chats whose turn is asked to stop


@dataclass(slots=True)
class _Caller:
    size: int
    hung_up: asyncio.Future[None] = field(default_factory=asyncio.Future)


class HookGate:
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
