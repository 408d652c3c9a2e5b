"""Passes a host's hooks on to the daemon, if they are about chats of that host's own workspaces."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakValueDictionary

from bridge.clock import Clock
from bridge.editor import hook
from bridge.remote.connection import GARBAGE, Connection, Gone, Hook
from bridge.remote.names import name_host, tidy_name

log = logging.getLogger(__name__)

LISTING_SECONDS = 90.0  # for a new chat's workspace to be known; Cursor's list lags by up to a minute
LOOK_SECONDS = 0.1
MOST_OPEN = 256  # hooks of one host that wait for an answer, or for their chat to be listed
MOST_OPEN_BYTES = 16 * 2**20
LONGEST_SPAN_SECONDS = 30 * 24 * 3600

STRANGER = (
    "spoke for a chat {where}, and was ignored; if that is this host by another name, "
    "give its [[hosts]] entry that name. If not, find out who else can log in there as you."
)
FAILED_ON = "sent a hook that the bridge failed on ({error}); `cursor-bridge run --verbose` logs where."
FLOOD = f"has over {MOST_OPEN} hooks, or {MOST_OPEN_BYTES >> 20} MiB of them, at once; the rest were ignored."

HookHandler = Callable[[dict[str, Any]], Awaitable[dict[str, Any]]]


@dataclass(slots=True)
class Listener:
    """The daemon, as far as a host can reach it. The chats are looked up anew after a change of the config."""

    handle_hook: HookHandler
    clock: Clock
    find_workspace: Callable[[str], str | None] = lambda chat_id: None
    list_steered: Callable[[], list[str]] = list  # the chats whose turn is asked to stop


@dataclass(slots=True)
class _Caller:
    size: int
    hung_up: asyncio.Future[None] = field(default_factory=asyncio.Future)


class Gate:
    """Whose chat it is, is read from Cursor's database here, and never from what the host says."""

    def __init__(
        self,
        connection: Connection,
        listener: Listener,
        owns: Callable[[str], bool],
        complain: Callable[[Exception], None],
    ) -> None:
        self._connection, self._listener, self._owns, self._complain = connection, listener, owns, complain
        self._callers: dict[int, _Caller] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()  # keep a chat's events in order

    def take(self, message: Hook | Gone, size: int) -> None:
        caller = self._callers.get(message.number)
        if isinstance(message, Gone):
            if caller and not caller.hung_up.done():
                caller.hung_up.set_result(None)
        elif caller:
            self._connection.give_up(GARBAGE)
        elif len(self._callers) >= MOST_OPEN or size + sum(c.size for c in self._callers.values()) > MOST_OPEN_BYTES:
            self._complain(self._connection.describe(FLOOD))
            self._connection.answer(message.number, {})
        else:
            self._callers[message.number] = _Caller(size)
            task = asyncio.create_task(self._serve(message))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def close(self) -> None:
        """No hook is left waiting on a relay that has gone. Each comes back by itself through the next one."""
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _serve(self, message: Hook) -> None:
        try:
            payload = await self._admit(message)
            answer = await self._ask(payload, self._callers[message.number].hung_up) if payload else {}
        except Exception as error:
            log.debug("A hook of the host %s failed", self._connection.name, exc_info=True)
            self._complain(self._connection.describe(FAILED_ON, error=type(error).__name__))
            answer = {}
        finally:
            del self._callers[message.number]
        self._connection.answer(message.number, answer)

    async def _admit(self, message: Hook) -> dict[str, Any] | None:
        """The payload as the daemon is to hear it, or None if it is not to."""
        if message.payload.get(hook.ASKS_WAIT):
            return {hook.ASKS_WAIT: True}
        chat_id, payload = hook.find_chat_id(message.payload), self._translate(message.payload)
        if chat_id is None or payload is None:
            return None
        if payload.get("hook_event_name") != "stop" and not self._listener.find_workspace(chat_id):
            self._connection.answer(message.number, {})  # Cursor is waiting, and the event keeps
        workspace = await self._await_workspace(chat_id)
        if workspace and not self._owns(workspace):
            other = name_host(workspace)
            where = f"on the host {tidy_name(other)}" if other else "on this machine"
            self._complain(self._connection.describe(STRANGER, where=where))
            return None
        return payload if workspace else None

    def _translate(self, told: dict[str, Any]) -> dict[str, Any] | None:
        """With times by our clock, and without what the daemon would take as a fact about the Cursor here."""
        payload = {key: value for key, value in told.items() if key != "cursor_version"}
        for key in payload.keys() & {hook.WAITING_SINCE, hook.WAITING_UNTIL}:
            seconds = payload[key]
            if not isinstance(seconds, int | float) or not abs(seconds) < LONGEST_SPAN_SECONDS:
                return None
            payload[key] = self._listener.clock.now() + (min(seconds, 0) if key == hook.WAITING_SINCE else seconds)
        return payload | {hook.IS_RELAYED: True}

    async def _await_workspace(self, chat_id: str) -> str | None:
        """A chat that is not listed yet could be anyone's, so its events are held until it is."""
        clock = self._listener.clock
        deadline = clock.monotonic() + LISTING_SECONDS
        async with self._turns.setdefault(chat_id, asyncio.Lock()):
            while not (workspace := self._listener.find_workspace(chat_id)) and clock.monotonic() < deadline:
                await asyncio.sleep(LOOK_SECONDS)
        return workspace

    async def _ask(self, payload: dict[str, Any], hung_up: asyncio.Future[None]) -> dict[str, Any]:
        """The handler hears even a hook that has hung up already, as most do straight after telling."""
        answering = asyncio.ensure_future(self._listener.handle_hook(payload))
        either: list[asyncio.Future[Any]] = [answering, hung_up]
        try:
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        finally:
            answering.cancel()
            await asyncio.wait([answering])
        return {} if answering.cancelled() else answering.result()
