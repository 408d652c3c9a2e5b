"""The requests that an agent has open. Each stays so until a press or a cancel: nothing is answered by default."""

import asyncio
import uuid
from collections.abc import Awaitable
from dataclasses import dataclass, field, replace

from bridge.errors import BridgeError
from bridge.headless.asks import NOT_OFFERED, CursorPlan, Request, check_responses, spell_out
from bridge.headless.chat import HeadlessChat
from bridge.headless.makes import Json
from bridge.headless.permissions import limit_ask
from bridge.model import Ask
from bridge.ports import Answer, Choose, Decision, Reject

NOT_OPEN = "The agent is no longer waiting for that."


@dataclass(slots=True, eq=False)
class _Pending:
    task: asyncio.Task[object] | None  # that waits for the result, and then sends it
    result: asyncio.Future[Json | None] = field(default_factory=asyncio.Future)
    request: Request | None = None  # until it has been read
    ask: Ask | None = None  # as shown, from when it is


@dataclass(frozen=True, slots=True)
class Settlement:
    """A decision that fits the shown request: its result for the agent, and the request as the thread will show it."""

    result: Json
    ask: Ask


class Requests:
    """The open requests of one session. The thread shows one at a time, in the order in which they came."""

    def __init__(self, chat: HeadlessChat) -> None:
        self._chat = chat
        self._queue: list[_Pending] = []
        self.was_plan_accepted = False  # of Cursor's, which then waits for a prompt to carry it out

    @property
    def is_waiting(self) -> bool:
        return bool(self._queue)

    async def put(self, reading: Awaitable[Request]) -> Json | None:
        """Show a request once it has been read, and return the user's result for it, or None if it is cancelled."""
        pending = _Pending(asyncio.current_task())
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
        """Work out what a decision would do, and change nothing. A BridgeError says why it does not fit."""
        first = self._queue[0] if self._queue else None
        if not (first and first.request and first.ask and first.ask.id == decision.call_id):
            raise BridgeError(NOT_OPEN)
        request, ask = first.request, replace(first.ask, is_open=False)
        if isinstance(decision, Reject):
            return Settlement(request.write_rejection(), replace(ask, was_rejected=True))
        if isinstance(decision, Answer):
            check_responses(ask.questions, decision.responses)
            answer = "; ".join(filter(None, map(spell_out, ask.questions, decision.responses)))
            return Settlement(request.write_answers(decision.responses), replace(ask, was_accepted=True, answer=answer))
        place = decision.place if isinstance(decision, Choose) else ask.find_only("allow_once")
        if place is None or not 0 <= place < len(ask.options):
            raise BridgeError(NOT_OFFERED)
        option = ask.options[place]
        answer = option.name if isinstance(decision, Choose) else ""
        settled = replace(ask, was_accepted=not option.rejects, was_rejected=option.rejects, answer=answer)
        return Settlement(request.write_choice(place), settled)

    async def settle(self, settlement: Settlement) -> None:
        """Give the agent a result that has just been prepared. Returns once it is on its way."""
        first = self._queue[0]
        if isinstance(first.request, CursorPlan):
            self.was_plan_accepted = settlement.ask.was_accepted
        self._close(first, settlement)
        self._show_next()
        if first.task and first.request and first.request.is_from_agent:
            await asyncio.wait([first.task])

    def cancel_all(self) -> None:
        for pending in list(self._queue):
            self._close(pending, None)

    def _show_next(self) -> None:
        if self._queue and (first := self._queue[0]).request and first.ask is None:
            first.ask = limit_ask(replace(first.request.ask, id=uuid.uuid4().hex))
            self._chat.open_ask(first.ask, first.request.call)

    def _close(self, pending: _Pending, settlement: Settlement | None) -> None:
        self._queue.remove(pending)
        if pending.ask:
            self._chat.close_ask(settlement.ask if settlement else replace(pending.ask, is_open=False))
        if not pending.result.done():
            pending.result.set_result(settlement.result if settlement else None)
