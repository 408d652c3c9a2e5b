"""The requests that an agent has open. Each stays open until it is answered or cancelled: there is no default."""

import asyncio
import uuid
from collections.abc import Awaitable
from dataclasses import dataclass, field, replace

from bridge.base.model import Ask
from bridge.daemon.agents.acp.chat import HeadlessChat
from bridge.daemon.agents.acp.makes import Json
from bridge.daemon.agents.acp.permissions import limit_ask
from bridge.daemon.agents.acp.requests import NOT_OFFERED, AgentRequest, CursorPlan, check_responses, format_response
from bridge.daemon.protocols import Answer, Choose, Decision, Reject
from bridge.errors import BridgeError

NOT_OPEN = "The agent is no longer waiting for that."


@dataclass(slots=True, eq=False)
class _PendingRequest:
    task: asyncio.Task[object] | None  # that waits for the result, and then sends it
    result: asyncio.Future[Json | None] = field(default_factory=asyncio.Future)
    request: AgentRequest | None = None  # until it has been read
    ask: Ask | None = None  # as shown, from when it is


@dataclass(frozen=True, slots=True)
class Settlement:
    """The effect of a user's decision: the result for the agent, and the request as the thread will then show it."""

    result: Json
    ask: Ask


class OpenRequests:
    """The open requests of one session. The thread shows one at a time, in the order in which they came."""

    def __init__(self, chat: HeadlessChat) -> None:
        self._chat = chat
        self._queue: list[_PendingRequest] = []
        self.was_plan_accepted = False  # of Cursor's, which then waits for a prompt to carry it out

    @property
    def is_waiting(self) -> bool:
        """Whether any request is open."""
        return bool(self._queue)

    async def put(self, reading: Awaitable[AgentRequest]) -> Json | None:
        """Show a request once it has been read, and return the user's result for it, or None if it is cancelled."""
        pending = _PendingRequest(asyncio.current_task())
        self._queue.append(pending)
        try:
            pending.request = await reading
            self._show_next()
            return await pending.result
        finally:
            if pending in self._queue:  # the agent has taken it back, or has gone
                self._close(pending, None)
                self._show_next()

    def prepare(self, decision: Decision) -> Settlement:
        """Return what a decision would do, without doing it. Raises a BridgeError if it does not fit the request."""
        first = self._queue[0] if self._queue else None
        if not (first and first.request and first.ask and first.ask.id == decision.call_id):
            raise BridgeError(NOT_OPEN)
        request, ask = first.request, replace(first.ask, is_open=False)
        if isinstance(decision, Reject):
            return Settlement(request.encode_rejection(), replace(ask, was_rejected=True))
        if isinstance(decision, Answer):
            check_responses(ask.questions, decision.responses)
            answer = "; ".join(filter(None, map(format_response, ask.questions, decision.responses)))
            return Settlement(
                request.encode_answers(decision.responses), replace(ask, was_accepted=True, answer=answer)
            )
        index = decision.place if isinstance(decision, Choose) else ask.find_only("allow_once")
        if index is None or not 0 <= index < len(ask.options):
            raise BridgeError(NOT_OFFERED)
        option = ask.options[index]
        answer = option.name if isinstance(decision, Choose) else ""
        settled = replace(ask, was_accepted=not option.rejects, was_rejected=option.rejects, answer=answer)
        return Settlement(request.encode_choice(index), settled)

    async def settle(self, settlement: Settlement) -> None:
        """Close the shown request with a settlement fresh from `prepare`, and wait until its result has been sent."""
        first = self._queue[0]
        if isinstance(first.request, CursorPlan):
            self.was_plan_accepted = settlement.ask.was_accepted
        self._close(first, settlement)
        self._show_next()
        if first.task and first.request and first.request.is_from_agent:
            await asyncio.wait([first.task])

    def cancel_all(self) -> None:
        """Close every open request as cancelled."""
        for pending in list(self._queue):
            self._close(pending, None)

    def _show_next(self) -> None:
        first = self._queue[0] if self._queue else None
        if first and first.request and first.ask is None:
            first.ask = limit_ask(replace(first.request.ask, id=uuid.uuid4().hex))
            self._chat.open_ask(first.ask, first.request.call)

    def _close(self, pending: _PendingRequest, settlement: Settlement | None) -> None:
        self._queue.remove(pending)
        if pending.ask:
            self._chat.close_ask(settlement.ask if settlement else replace(pending.ask, is_open=False))
        if not pending.result.done():
            pending.result.set_result(settlement.result if settlement else None)
