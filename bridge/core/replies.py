"""Takes each chat's replies in order, and tries the routes. `sync/inbox.py` holds the rules that it follows."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from bridge.core.chats import Chats
from bridge.core.context import CoreContext
from bridge.core.continuations import Continuations
from bridge.core.dispatch import Dispatch
from bridge.live import Outcome, Reach
from bridge.model import ChatHead
from bridge.ports import Approve, Send, Verdict
from bridge.problems import Problem
from bridge.sync import inbox, questions
from bridge.sync.inbox import MOST_QUEUED, Reply
from bridge.sync.turn import Turn
from bridge.workers import Workers

log = logging.getLogger(__name__)

DELETED = "This chat was deleted in Cursor."
EXCLUDED = "The config no longer includes this chat's project."
NOT_ALLOWED = "The config no longer allows its author."
UNREADABLE = "This chat cannot be read from Cursor's database now, so its arrival could not be confirmed."
APPROVAL = "The agent is waiting for an approval. Approve or reject that first."
BEHIND = "An earlier reply in this thread has to go first, or be discarded."
NO_ROUTES = "No route is switched on. Add one to `routes` in the config."
NO_RECEIPT = "It was handed to Cursor, but has not shown up in the chat."
RESTARTED = "The bridge was interrupted while sending it."
CUT_SHORT = "Cursor began a turn with it, but that turn {ending} before Cursor had stored it or the agent had answered."
LOST = "Its turn ended before the agent had begun on it."
CONTINUED_IN = "This chat has been continued in <#{thread}>, so write there."
NO_CONTINUE = "It cannot go on in a new chat either."
STILL_RUNS = "The agent is still running, so a new chat would work on the same files beside it."
_VERDICTS = {
    "aborted": CUT_SHORT.format(ending="was stopped"),
    "error": CUT_SHORT.format(ending="failed"),
    "lost": LOST,
}


@dataclass(frozen=True, slots=True)
class _Flight:
    """A reply that a route may have sent."""

    reply_id: int
    route: str
    deadline: float  # for its receipt
    doubt: str  # what the thread is told if none comes


class Replies:
    """Carries the replies in the store to their chats, with a worker for each chat that has any."""

    def __init__(self, context: CoreContext, chats: Chats, dispatch: Dispatch, continuations: Continuations) -> None:
        self._continuations = continuations
        self._settings, self._timings, self._clock = context.settings, context.timings, context.clock
        self._store, self._directory, self._chats, self._dispatch = context.store, context.directory, chats, dispatch
        self.workers = Workers("Delivery", self._step, self._timings.retry_first, self._timings.retry_most)
        self._in_flight: dict[str, _Flight] = {}
        self._setbacks: dict[str, dict[str, tuple[float, str]]] = {}  # until when a route rests for a chat, and why
        self._blocked_since: dict[str, float] = {}
        context.store.listeners.append(self.wake)
        chats.on_turn.append(self.wake)
        context.problems.watch(self._find_problems)

    def wake(self, chat_id: str) -> None:
        if chat_id in self._in_flight or self._store.inbox.open(chat_id):
            self.workers.wake(chat_id)

    def wake_all(self) -> None:
        for reply in self._store.inbox.open():
            self.wake(reply.chat_id)

    def _find_problems(self) -> Iterator[Problem]:
        return (Problem(f"A delivery keeps failing: {text}") for text in self.workers.failures.values())

    async def _change(self, reply: Reply, change: Callable[[Reply], Reply]) -> Reply | None:
        return await self._store.inbox.change(reply.id, change)

    async def _step(self, chat_id: str) -> float | None:
        await self._settle_route(chat_id)
        replies = self._store.inbox.open(chat_id)
        if not replies:
            self._blocked_since.pop(chat_id, None)
            self._setbacks.pop(chat_id, None)
            return None
        if any(reply.state == "continuing" for reply in replies):
            return None
        binding = self._store.bindings[chat_id]
        if binding.is_chat_deleted or not self._directory.includes(chat_id):
            await self._store.inbox.fail_all(chat_id, DELETED if binding.is_chat_deleted else EXCLUDED)
            return 0
        allowed = (0, *self._settings.discord.allowed_user_ids)  # an earlier version stored no author
        if barred := next((each for each in replies if each.state == "queued" and each.author_id not in allowed), None):
            await self._change(barred, lambda latest: inbox.failed(latest, NOT_ALLOWED, self._clock.now()))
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
            await self._explain(replies[1], BEHIND, is_dead_end=False)
            return self._settings.sync.poll_interval
        return await self._advance(replies[0])

    async def _note_turn(self, chat_id: str) -> bool:
        """Tell the chat's replies what its turn is doing and asking. Returns whether that changed any."""
        latest = self._chats.find_latest(chat_id)
        if latest is None:
            return False
        replies = self._store.inbox.open(chat_id)
        note = partial(inbox.behind_turn, turn=latest[1])
        changes: list[tuple[Reply, Callable[[Reply], Reply]]] = [(reply, note) for reply in replies]
        for reply in replies:
            if reply.written_at_question is None:
                changes.append((reply, partial(replace, written_at_question=await self._find_question_seen(reply))))
        is_sure = self._clock.now() >= latest[1].unsure_until
        if is_sure and replies and replies[0].written_at_question is not None:  # the others are judged in their turn
            changes.append((replies[0], await self._prepare_question_check(replies[0], latest[1])))
        changing = [(reply, change) for reply, change in changes if change(reply) != reply]
        for reply, change in changing:
            await self._change(reply, change)
        return bool(changing)

    async def _find_question_seen(self, reply: Reply) -> str:
        shown = await self._store.outbox.items_shown_before(reply.chat_id, reply.id)
        asked = self._store.bindings[reply.chat_id].mirror.asked
        return questions.find_question_seen(asked, shown, reply.written_at, self._clock.now(), self._timings)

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
                await self._dispatch.settle(flight.route, chat_id)

    async def _await_receipt(self, reply: Reply) -> float:
        flight = self._in_flight.get(reply.chat_id)
        if flight and (remaining := flight.deadline - self._clock.monotonic()) > 0 and self._judge(reply) != "lost":
            return remaining
        await self._chats.refresh(reply.chat_id)
        verdict = self._judge(reply)
        if verdict == "answered":
            await self._change(reply, lambda latest: inbox.received(latest, None, self._clock.now()))
        else:
            why = _VERDICTS[verdict] if verdict else flight.doubt if flight else RESTARTED
            why, can_continue = await self._offer_continue(reply.chat_id, why)
            await self._change(reply, lambda latest: inbox.unconfirmed(latest, why, can_continue))
        return 0

    def _judge(self, reply: Reply) -> Verdict | None:
        source = self._chats.find_source(reply.chat_id)
        return source.find_verdict(reply.chat_id, reply.text, reply.attempted_at) if source else None

    async def _advance(self, first: Reply) -> float:
        again = self._settings.sync.poll_interval
        if self._chats.find_latest(first.chat_id) is None and await self._chats.refresh(first.chat_id):
            return 0 if self._chats.find_latest(first.chat_id) else again
        if (latest := self._chats.find_latest(first.chat_id)) is None:
            await self._explain(first, UNREADABLE)
            return again
        head, turn = latest
        match inbox.must_wait(first, turn, self._clock.now()):
            case "turn":
                self._blocked_since.pop(first.chat_id, None)
                await self._change(first, lambda reply: inbox.waiting(reply, "turn"))
            case "approval":
                route, _ = await self._dispatch.choose(head, Approve)
                await self._explain(first, APPROVAL, is_dead_end=route is None)
            case "interrupted":
                await self._change(first, lambda reply: inbox.waiting(reply, "interrupted"))
            case None:
                return await self._try_routes(first, head)
        return again

    async def _try_routes(self, reply: Reply, head: ChatHead) -> float:
        reasons: dict[str, str] = {}
        refusal, is_only_busy = None, False
        setbacks = self._setbacks.setdefault(head.id, {})
        for route in self._dispatch.list_routes(head, Send):
            until, reason = setbacks.get(route, (0, ""))
            reach = Reach(reason) if self._clock.monotonic() < until else await self._dispatch.reach(route, head, Send)
            if reach.obstacle:
                reasons[route], is_only_busy = reach.obstacle, is_only_busy or reach.is_only_busy
                continue
            outcome = await self._try_route(reply, route, reach)
            if not isinstance(outcome, Outcome):
                return outcome
            reasons[route] = outcome.reason
            setbacks[route] = self._clock.monotonic() + self._timings.route_retry, outcome.reason
            refusal = outcome.reason if outcome.kind == "refused" else refusal
        if refusal:
            setbacks.clear()
            why, can_continue = await self._offer_continue(head.id, refusal)
            await self._change(reply, lambda latest: inbox.failed(latest, why, self._clock.now(), can_continue))
            return 0
        lines = "".join(f"\n- `{name}`: {reason}" for name, reason in reasons.items())
        await self._explain(reply, f"No route reaches this chat now.{lines}" if lines else NO_ROUTES, not is_only_busy)
        self._continue_unasked(reply.id, head)
        return self._settings.sync.poll_interval

    async def _try_route(self, reply: Reply, route: str, reach: Reach) -> Outcome | float:
        """Check a fresh read, and send. Returns the outcome if the next route may try, or else when to look again."""
        chat_id = reply.chat_id
        if inbox.is_too_old(reply, self._settings.delivery.max_age_minutes, self._clock.now()):
            await self._change(reply, lambda latest: inbox.waiting(latest, "old"))
            return 0
        view, latest = await self._chats.refresh(chat_id), self._chats.find_latest(chat_id)
        if view is None or view.is_partial or latest is None:
            await self._explain(reply, UNREADABLE)
            return self._settings.sync.poll_interval
        turn = latest[1]
        if await self._note_turn(chat_id) or not self._store.inbox.is_current(chat_id):
            return 0
        mark = partial(inbox.sending, route=route, view=view, now=self._clock.now(), may_misaim=reach.may_misaim)
        sending = None if inbox.must_wait(reply, turn, self._clock.now()) else await self._change(reply, mark)
        if sending is None:
            return 0
        outcome = await self._dispatch.run(route, view.head, Send(sending.text, inbox.interrupts(sending, turn)))
        log.info("Reply %s, by %s: %s. %s", reply.id, route, outcome.kind, outcome.reason)
        if outcome.kind in ("sent", "unknown"):
            deadline = self._clock.monotonic() + self._timings.receipt_wait
            self._in_flight[chat_id] = _Flight(reply.id, route, deadline, outcome.reason or NO_RECEIPT)
            self._blocked_since.pop(chat_id, None)
            return 0
        await self._change(reply, inbox.unsent)
        await self._dispatch.settle(route, chat_id)
        return outcome

    async def _explain(self, reply: Reply, why: str, is_dead_end: bool = True) -> None:
        since = self._blocked_since.setdefault(reply.chat_id, self._clock.monotonic())
        if self._clock.monotonic() - since >= self._timings.explain_after:
            if is_dead_end and (successor := self._continuations.handovers.find_successor(reply.chat_id)):
                # Left to wait, it would one day reach the old chat, after the user had written it again in the new one.
                if successor.is_linked:
                    thread_id = self._store.bindings[successor.new_id].thread_id
                    await self._store.inbox.fail_all(reply.chat_id, CONTINUED_IN.format(thread=thread_id))
                return
            why, can_continue = await self._offer_continue(reply.chat_id, why) if is_dead_end else (why, False)
            await self._change(reply, lambda latest: inbox.waiting(latest, "obstacle", why, can_continue))

    async def _offer_continue(self, chat_id: str, why: str) -> tuple[str, bool]:
        """A note's words, with what to know before a Continue, and whether one could work."""
        chat = self._directory.find_head(chat_id)
        reach = await self._dispatch.reach_by_continuing(chat)
        if reach.obstacle and not reach.is_only_busy:
            return why if chat.is_headless else f"{why}\n-# {NO_CONTINUE} {reach.obstacle}", False
        latest = self._chats.find_latest(chat_id)
        return f"{why} {STILL_RUNS}" if latest and latest[1].is_under_way else why, True

    def _continue_unasked(self, reply_id: int, chat: ChatHead) -> None:
        """Not beside a running agent, nor with words that would need Send anyway, nor into the editor."""
        reply, latest, delivery = (
            self._store.inbox.get(reply_id),
            self._chats.find_latest(chat.id),
            self._settings.delivery,
        )
        if delivery.when_unreachable == "continue" and reply and reply.can_continue and latest:
            is_stale = inbox.is_too_old(reply, delivery.max_age_minutes, self._clock.now())
            if not (is_stale or latest[1].is_under_way or chat.is_headless):
                self._continuations.press_for_user(reply)
