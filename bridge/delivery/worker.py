"""Takes each chat's replies in order, and tries the routes. `sync/inbox.py` holds the rules that it follows."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

from bridge.delivery.route import Route
from bridge.model import ChatHead, ChatView, RouteName
from bridge.settings import Settings
from bridge.store.facts import PASTE_PAUSED
from bridge.store.store import Store
from bridge.sync import inbox, questions
from bridge.sync.inbox import MOST_QUEUED, Reply
from bridge.sync.timings import Timings
from bridge.sync.turn import Turn
from bridge.workers import Workers

log = logging.getLogger(__name__)

DELETED = "This chat was deleted in Cursor."
EXCLUDED = "The config no longer includes this chat's project."
UNREADABLE = "This chat cannot be read from Cursor's database now, so its arrival could not be confirmed."
APPROVAL = "The agent is waiting for an approval. Approve or reject that first."
BEHIND = "An earlier reply in this thread has to go first, or be discarded."
PAUSED = "It is paused, because a paste landed in the wrong chat. Look at Cursor, then use `/resume`."
NO_ROUTES = "No route is switched on. Add one to `routes` in the config."
NO_RECEIPT = "It was handed to Cursor, but has not shown up in the chat."
RESTARTED = "The bridge was interrupted while sending it."
CUT_SHORT = "Cursor began a turn with it, but that turn {ending} before Cursor had stored it or the agent had answered."
_ENDINGS = {"aborted": "was stopped", "error": "failed"}


class Turns(Protocol):
    def latest(self, chat_id: str) -> tuple[ChatHead, Turn] | None: ...

    async def refresh(self, chat_id: str) -> ChatView | None:
        """Read the chat now, and take any receipt in it."""

    def find_hooks_verdict(self, reply: Reply) -> str | None:
        """If Cursor's hooks reported this prompt: "answered", or else "aborted" or "error" if its turn ended so."""


@dataclass(frozen=True, slots=True)
class _Flight:
    """A reply that a route may have sent."""

    reply_id: int
    route: Route
    deadline: float  # for its receipt
    doubt: str  # what the thread is told if none comes


class Delivery:
    def __init__(
        self, settings: Settings, store: Store, turns: Turns, routes: Sequence[Route], timings: Timings
    ) -> None:
        self._settings, self._store, self._turns, self._timings = settings, store, turns, timings
        self.routes = routes
        self.workers = Workers("Delivery", self._step, timings.retry_first, timings.retry_most)
        self._in_flight: dict[str, _Flight] = {}
        self._setbacks: dict[str, dict[RouteName, tuple[float, str]]] = {}
        self._blocked_since: dict[str, float] = {}
        store.listeners.append(self.wake)

    def wake(self, chat_id: str) -> None:
        if chat_id in self._in_flight or self._store.inbox.open(chat_id):
            self.workers.wake(chat_id)

    async def obstacle(self, route: Route, chat: ChatHead | None) -> str | None:
        if route.name == "paste" and self._store.facts.get(PASTE_PAUSED):
            return PAUSED
        return await route.obstacle(chat)

    async def usable_route(self, chat: ChatHead) -> RouteName | None:
        for route in self.routes:
            if await self.obstacle(route, chat) is None:
                return route.name
        return None

    async def _change(self, reply: Reply, change: Callable[[Reply], Reply]) -> Reply | None:
        return await self._store.inbox.change(reply.id, change)

    async def _step(self, chat_id: str) -> float | None:
        await self._settle_route(chat_id)
        replies = self._store.inbox.open(chat_id)
        if not replies:
            self._blocked_since.pop(chat_id, None)
            self._setbacks.pop(chat_id, None)
            return None
        binding = self._store.bindings[chat_id]
        if binding.is_chat_deleted or (binding.workspace and not self._settings.mirrors(binding.workspace)):
            await self._store.inbox.fail_all(chat_id, DELETED if binding.is_chat_deleted else EXCLUDED)
            return 0
        if await self._note_turn(chat_id):
            return 0
        if sending := next((reply for reply in replies if reply.state == "sending"), None):
            return await self._await_receipt(sending)
        if not self._store.inbox.is_current(chat_id):
            return None
        if replies[0].state == "unconfirmed" or replies[0].is_held:
            if len(replies) == 1:
                return None
            await self._explain(replies[1], BEHIND)
            return self._settings.sync.poll_interval
        return await self._advance(replies[0])

    async def _note_turn(self, chat_id: str) -> bool:
        """True if that changed any reply."""
        latest = self._turns.latest(chat_id)
        if latest is None:
            return False
        replies = self._store.inbox.open(chat_id)
        note = partial(inbox.behind_turn, turn=latest[1])
        changes: list[tuple[Reply, Callable[[Reply], Reply]]] = [(reply, note) for reply in replies]
        for reply in replies:
            if reply.written_at_question is None:
                changes.append((reply, partial(replace, written_at_question=await self._find_question_seen(reply))))
        is_sure = time.time() >= latest[1].unsure_until
        if is_sure and replies and replies[0].written_at_question is not None:  # the others are judged in their turn
            changes.append((replies[0], await self._prepare_question_check(replies[0], latest[1])))
        changing = [(reply, change) for reply, change in changes if change(reply) != reply]
        for reply, change in changing:
            await self._change(reply, change)
        return bool(changing)

    async def _find_question_seen(self, reply: Reply) -> str:
        shown = await self._store.outbox.items_shown_before(reply.chat_id, reply.id)
        asked = self._store.bindings[reply.chat_id].mirror.asked
        return questions.find_question_seen(asked, shown, reply.written_at, time.time(), self._timings)

    async def _prepare_question_check(self, reply: Reply, turn: Turn) -> Callable[[Reply], Reply]:
        store = self._store
        earlier = await store.inbox.last_delivered(reply.chat_id, MOST_QUEUED) if reply.written_at_question else []
        answered = {each.written_at_question or "" for each in earlier}
        asked = store.bindings[reply.chat_id].mirror.asked
        return partial(inbox.against_questions, turn=turn, asked=asked, answered=answered)

    async def _settle_route(self, chat_id: str) -> None:
        if flight := self._in_flight.get(chat_id):
            reply = self._store.inbox.get(flight.reply_id)
            if reply is None or reply.state != "sending":
                del self._in_flight[chat_id]
                await flight.route.settle(chat_id)

    async def _await_receipt(self, reply: Reply) -> float:
        flight = self._in_flight.get(reply.chat_id)
        if flight and (remaining := flight.deadline - time.monotonic()) > 0:
            return remaining
        await self._turns.refresh(reply.chat_id)
        verdict = self._turns.find_hooks_verdict(reply)
        if verdict == "answered":
            await self._change(reply, lambda latest: inbox.received(latest, None, time.time()))
        else:
            why = CUT_SHORT.format(ending=_ENDINGS[verdict]) if verdict else flight.doubt if flight else RESTARTED
            await self._change(reply, lambda latest: inbox.unconfirmed(latest, why))
        return 0

    async def _advance(self, first: Reply) -> float:
        again = self._settings.sync.poll_interval
        if self._turns.latest(first.chat_id) is None and await self._turns.refresh(first.chat_id):
            return 0 if self._turns.latest(first.chat_id) else again
        if (latest := self._turns.latest(first.chat_id)) is None:
            await self._explain(first, UNREADABLE)
            return again
        head, turn = latest
        match inbox.must_wait(first, turn, time.time()):
            case "turn":
                self._blocked_since.pop(first.chat_id, None)
                await self._change(first, lambda reply: inbox.waiting(reply, "turn"))
            case "approval":
                await self._explain(first, APPROVAL)
            case "interrupted":
                await self._change(first, lambda reply: inbox.waiting(reply, "interrupted"))
            case None:
                return await self._try_routes(first, head)
        return again

    async def _try_routes(self, reply: Reply, head: ChatHead) -> float:
        reasons: dict[RouteName, str] = {}
        refusal = None
        setbacks = self._setbacks.setdefault(head.id, {})
        for route in self.routes:
            until, reason = setbacks.get(route.name, (0, ""))
            if obstacle := reason if time.monotonic() < until else await self.obstacle(route, head):
                reasons[route.name] = obstacle
                continue
            if inbox.is_too_old(reply, self._settings.delivery.max_age_minutes, time.time()):
                await self._change(reply, lambda latest: inbox.waiting(latest, "old"))
                return 0
            view = await self._turns.refresh(head.id)
            latest = self._turns.latest(head.id)
            if view is None or view.is_partial or latest is None:
                await self._explain(reply, UNREADABLE)
                return self._settings.sync.poll_interval
            if await self._note_turn(head.id) or not self._store.inbox.is_current(head.id):
                return 0
            must_wait = inbox.must_wait(reply, latest[1], time.time())
            sending = None if must_wait else await self._mark_sending(reply, route, view)
            if sending is None:
                return 0
            text = inbox.text_for(sending, route.name)
            outcome = await route.send(view.head, text, interrupt=inbox.interrupts(sending, latest[1]))
            log.info("Reply %s, by %s: %s. %s", reply.id, route.name, outcome.kind, outcome.reason)
            if outcome.kind in ("sent", "unknown"):
                deadline = time.monotonic() + self._timings.receipt_wait
                self._in_flight[head.id] = _Flight(reply.id, route, deadline, outcome.reason or NO_RECEIPT)
                self._blocked_since.pop(head.id, None)
                return 0
            await self._change(reply, inbox.unsent)
            await route.settle(head.id)
            reasons[route.name] = outcome.reason
            setbacks[route.name] = time.monotonic() + self._timings.route_retry, outcome.reason
            refusal = outcome.reason if outcome.kind == "refused" else refusal
        if refusal:
            setbacks.clear()
            await self._change(reply, lambda latest: inbox.failed(latest, refusal, time.time()))
            return 0
        lines = "".join(f"\n- `{name}`: {reason}" for name, reason in reasons.items())
        await self._explain(reply, f"No route reaches this chat now.{lines}" if lines else NO_ROUTES)
        return self._settings.sync.poll_interval

    async def _mark_sending(self, reply: Reply, route: Route, view: ChatView) -> Reply | None:
        return await self._change(reply, lambda latest: inbox.sending(latest, route.name, view, time.time()))

    async def _explain(self, reply: Reply, why: str) -> None:
        since = self._blocked_since.setdefault(reply.chat_id, time.monotonic())
        if time.monotonic() - since >= self._timings.explain_after:
            await self._change(reply, lambda latest: inbox.waiting(latest, "obstacle", why))
