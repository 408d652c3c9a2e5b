"""A reply's way to ✅: takes each chat's replies in order, tries the routes, and records the receipt.

`states.py` holds the rules that it follows.
"""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from bridge.base.head import ChatHead
from bridge.base.model import ChatView
from bridge.daemon.directory import EXCLUDED, FOLDER_IS_SILENT
from bridge.daemon.mirror.posts import Item, Post
from bridge.daemon.protocols import (
    MakeWay,
    Outcome,
    Reach,
    Reject,
    Send,
    Turn,
    Verdict,
    last_turn,
    written_bubbles,
)
from bridge.daemon.replies import states
from bridge.daemon.replies.obstacles import AT_A_CARD, AT_AN_APPROVAL, OUT_OF_REACH, Obstacles
from bridge.daemon.replies.question_guard import QuestionGuard, find_effect_on_request
from bridge.daemon.replies.states import Reply
from bridge.daemon.status.report import Problem
from bridge.daemon.store.database import PASTE_PAUSED
from bridge.daemon.wording import STOPPED_PASTE
from bridge.daemon.workers import Workers

if TYPE_CHECKING:
    from bridge.daemon.app import App


log = logging.getLogger(__name__)


MAX_GATHER_SECONDS = 30  # however long the user goes on typing
CLOSING_SECONDS = 5  # before a route closes, when gathering ends

DELETED = "This chat was deleted in Cursor."
NOT_ALLOWED = "The config no longer allows its author."
UNREADABLE = "This chat cannot be read now, so its arrival could not be confirmed."
BEHIND = "It waits for your choice about an earlier reply in this thread."
CONTINUE_TAKES_ALL = "Continue also takes the messages after it that show ❌."
RETRY_REFUSED = "The retry was not sent."
NO_ROUTES = "No route is switched on. Add one to `routes` in the config."
BACK_SOON = "The way to this chat should be open again in a moment."
NO_RECEIPT = "It was handed to Cursor, but has not shown up in the chat."
RESTARTED = "The bridge was interrupted while sending it."
CUT_SHORT = "Cursor began a turn with it, but that turn {ending} before Cursor had stored it or the agent had answered."
LOST = "Its turn ended before the agent had begun on it."
REFUSED = "The agent did not begin on it. Write it again if you still want it."
_PASTE_IS_PAUSED = "Pasting is paused until you use `/resume`."
WENT_ASTRAY = f"It was pasted into another chat by mistake{{where}}{{ending}}. {_PASTE_IS_PAUSED}"
WAS_STOPPED = ", and stopped before that agent saw it"
CAME_ASTRAY = (
    "<@{owner}> ⚠️ The last prompt here was meant for <#{thread}>, and was pasted here by mistake. " + _PASTE_IS_PAUSED
)
_VERDICT_REASONS = {
    "aborted": CUT_SHORT.format(ending="was stopped"),
    "error": CUT_SHORT.format(ending="failed"),
    "lost": LOST,
}


@dataclass(frozen=True, slots=True)
class _InFlight:
    """A reply that a route may have sent."""

    reply_id: int
    route: str
    deadline: float  # for its receipt
    timeout_reason: str  # what the thread is told if none comes


class Replies:
    """Carries the replies in the store to their chats, with a worker for each chat that has any."""

    def __init__(self, app: "App") -> None:
        self._questions = QuestionGuard(app)
        self._obstacles = Obstacles(app)
        self._settings, self._timings, self._clock = app.settings, app.timings, app.clock
        self._store, self._directory, self._chats, self._dispatch = app.store, app.directory, app.chats, app.dispatch
        self.workers = Workers("Delivery", self._step, self._timings.retry_first, self._timings.retry_max)
        self._in_flight: dict[str, _InFlight] = {}
        self._backoffs: dict[str, dict[str, tuple[float, str]]] = {}  # by chat and route: until when, and why
        self._gathering_since: dict[str, float] = {}
        self._steered: dict[str, tuple[str, int]] = {}  # the route that has asked a turn to make way, and for what
        for reply in self._store.inbox.open():  # such a request outlasts a restart
            if reply.hold.kind == "steering" and (routes := self._dispatch.list_routes(None, MakeWay)):
                self._steered[reply.chat_id] = routes[0], reply.id
        self._app = app
        app.store.listeners.append(self.wake)
        app.problems.watch(self._find_problems)

    def wake(self, chat_id: str) -> None:
        """Wake the chat's worker, if it has an open reply or a route to settle."""
        if chat_id in self._in_flight or chat_id in self._steered or self._store.inbox.open(chat_id):
            self.workers.wake(chat_id)

    def wake_all(self) -> None:
        """Wake the worker of every chat that has an open reply."""
        for reply in self._store.inbox.open():
            self.wake(reply.chat_id)

    async def record_receipts(self, view: ChatView) -> set[str]:
        """Mark as delivered the replies that this view proves. Return the ids of the chat's prompts from Discord."""
        store, now = self._store, self._clock.now()
        claimed = await store.inbox.receipts(view.head.id)
        for reply, bubble_id in states.match_receipts(store.inbox.alive(view.head.id), view, claimed, now):
            if await store.inbox.change_batch(reply, partial(states.mark_delivered, bubble_id=bubble_id, now=now)):
                claimed = claimed | {bubble_id}
        return claimed

    async def report_stray_paste(self, view: ChatView, turn: Turn, claimed: set[str]) -> None:
        """If a paste has landed in this chat instead of its own, say so in both threads and stop pasting."""
        store = self._store
        reply = states.find_stray_paste(store.inbox.open(), view, turn, claimed)
        if reply is None:
            return
        log.error("Reply %s was meant for chat %s, and turned up in %s.", reply.id, reply.chat_id, view.head.id)
        await store.facts.set(PASTE_PAUSED, "yes")
        here = store.bindings.get_bound(view.head.id)
        if here:
            text = CAME_ASTRAY.format(owner=self._settings.owner_id, thread=store.bindings[reply.chat_id].thread_id)
            await store.outbox.add(view.head.id, Item(f"stray:{reply.id}", (Post(text, pings=True),)))
        where = f", <#{here.thread_id}>" if here and here.thread_id else ""
        was_stopped = any(STOPPED_PASTE in (bubble.error or "") for bubble in written_bubbles(last_turn(view)))
        why = WENT_ASTRAY.format(where=where, ending=WAS_STOPPED if was_stopped else "")
        await store.inbox.change_batch(reply, lambda latest: states.fail_sent(latest, why, self._clock.now()))

    def _find_problems(self) -> Iterator[Problem]:
        return (Problem(f"A delivery keeps failing: {text}") for text in self.workers.failures.values())

    async def _change(self, reply: Reply, change: Callable[[Reply], Reply]) -> Reply | None:
        return await self._store.inbox.change(reply.id, change)

    async def _step(self, chat_id: str) -> float | None:
        """Take the chat's replies one step on. Return the seconds until the next step, or None to wait to be woken."""
        await self._settle_route(chat_id)
        replies = self._store.inbox.open(chat_id)
        if not replies:
            self._obstacles.clear(chat_id)
            self._backoffs.pop(chat_id, None)
            self._gathering_since.pop(chat_id, None)
            return None
        if any(reply.state == "continuing" for reply in replies):
            return None
        binding, is_included = self._store.bindings[chat_id], self._directory.find_inclusion(chat_id)
        if binding.is_chat_deleted or is_included is False:
            await self._store.inbox.fail_all(chat_id, DELETED if binding.is_chat_deleted else EXCLUDED)
            return 0
        if is_included is None:
            await self._obstacles.explain(replies[0], FOLDER_IS_SILENT, is_dead_end=False)
            return self._settings.sync.poll_interval
        allowed = self._settings.discord.allowed_user_ids
        if barred := next((each for each in replies if each.state == "queued" and each.author_id not in allowed), None):
            await self._change(barred, lambda latest: states.fail(latest, NOT_ALLOWED, self._clock.now()))
            return 0
        if await self._apply_turn(chat_id):
            return 0
        if sending := next((reply for reply in replies if reply.state == "sending"), None):
            return await self._await_receipt(sending)
        if not self._store.inbox.is_current(chat_id):
            return None
        latest = self._chats.find_latest(chat_id)
        first = states.choose_next(replies, latest[1] if latest else None)
        if first.state == "unconfirmed" or first.is_held:
            return await self._await_choice(replies)
        if latest and first.hold.question_seen is None:
            return self._settings.sync.poll_interval
        return await self._advance(first)

    async def _await_choice(self, replies: list[Reply]) -> float | None:
        """While the first reply waits for the user's choice, say so under the next one that is queued."""
        if replies[0].state == "unconfirmed" and replies[0].note.is_shared:  # the message that had the note is deleted
            await self._change(replies[0], lambda latest: latest.with_note(is_shared=False))
        if behind := next((reply for reply in replies[1:] if reply.state == "queued"), None):
            await self._obstacles.explain(behind, BEHIND, is_dead_end=False)
        return self._settings.sync.poll_interval if behind else None

    async def _apply_turn(self, chat_id: str) -> bool:
        latest = self._chats.find_latest(chat_id)
        return latest is not None and await self._questions.apply_turn(chat_id, latest[1])

    async def _settle_route(self, chat_id: str) -> None:
        """Tell a route that the reply which it sent, or steered a turn for, no longer needs it."""
        if flight := self._in_flight.get(chat_id):
            reply = self._store.inbox.get(flight.reply_id)
            if reply is None or reply.state != "sending":
                del self._in_flight[chat_id]
                await self._dispatch.settle(flight.route, chat_id)
        if steered := self._steered.get(chat_id):
            reply = self._store.inbox.get(steered[1])
            if reply is None or reply.state != "queued":
                del self._steered[chat_id]
                await self._dispatch.settle(steered[0], chat_id)

    async def _await_receipt(self, reply: Reply) -> float:
        """Wait out a sent reply's deadline, then settle it by the source's verdict, or mark it unconfirmed."""
        flight = self._in_flight.get(reply.chat_id)
        verdict = self._find_verdict(reply)
        if flight and verdict == "pending":
            deadline = self._clock.monotonic() + self._timings.receipt_wait
            self._in_flight[reply.chat_id] = replace(flight, deadline=deadline)
            return self._settings.sync.poll_interval
        is_decided = verdict in ("lost", "refused")
        remaining = flight.deadline - self._clock.monotonic() if flight else self._find_wait_after_restart(reply)
        if remaining > 0 and not is_decided:
            return remaining
        await self._chats.refresh(reply.chat_id)
        verdict = self._find_verdict(reply)
        if verdict == "answered":
            change = partial(states.mark_delivered, bubble_id=None, now=self._clock.now())
            await self._store.inbox.change_batch(reply, change)
        elif verdict == "refused":
            await self._store.inbox.change_batch(reply, self._fail_refused)
        else:
            why = _VERDICT_REASONS.get(verdict or "") or (flight.timeout_reason if flight else RESTARTED)
            why, can_continue = await self._obstacles.offer_continue(reply.chat_id, why)
            change = partial(states.mark_unconfirmed, reason=why, can_continue=can_continue)
            await self._store.inbox.change_batch(reply, change)
        return 0

    def _find_wait_after_restart(self, reply: Reply) -> float:
        """Return the seconds left for the receipt of a reply that was sent before a restart. Cursor saves it late."""
        age = self._clock.now() - reply.attempt.at
        return self._timings.receipt_wait - age if age >= 0 else 0

    def _fail_refused(self, reply: Reply) -> Reply:
        """Fail a reply that the agent refused. It does not ping, since the notice of its turn's end gives the cause."""
        if reply.state != "sending":
            return reply
        return states.fail_sent(reply, REFUSED, self._clock.now()).with_note(is_quiet=True)

    def _find_verdict(self, reply: Reply) -> Verdict | None:
        source = self._chats.find_source(reply.chat_id)
        return source.find_verdict(reply.chat_id, reply.prompt, reply.attempt.at) if source else None

    async def _advance(self, first: Reply) -> float:
        """Send the first queued reply, or record what in its chat it waits for."""
        again = self._settings.sync.poll_interval
        if self._chats.find_latest(first.chat_id) is None and await self._chats.refresh(first.chat_id):
            return 0 if self._chats.find_latest(first.chat_id) else again
        if (latest := self._chats.find_latest(first.chat_id)) is None:
            await self._obstacles.explain(first, UNREADABLE)
            return again
        head, turn = latest
        match states.find_blocker(first, turn, self._clock.now()):
            case "turn":
                self._obstacles.clear(first.chat_id)
                self._gathering_since.pop(first.chat_id, None)
                can_hurry = await self._dispatch.can_hurry(head)
                await self._change(first, partial(states.hold_for_turn, can_hurry=can_hurry))
            case "approval":
                route, reach = await self._dispatch.choose(head, Reject)
                if route and turn.asking:
                    await self._obstacles.explain_approval(first, turn.asking)
                else:
                    await self._obstacles.explain_unreachable(first, AT_AN_APPROVAL, [reach.obstacle or ""])
            case "interrupted":
                await self._change(first, lambda reply: states.set_hold(reply, "interrupted"))
            case None:
                return await self._try_routes(first, head, turn)
        return again

    async def _try_routes(self, reply: Reply, head: ChatHead, turn: Turn) -> float:
        """Try each route in order. If none takes the reply, fail it, steer the turn, or say why it waits."""
        reasons: dict[str, str] = {}
        refusal, should_retry = None, False
        backoffs = self._backoffs.setdefault(head.id, {})
        for route in self._dispatch.list_routes(head, Send):
            until, reason = backoffs.get(route, (0, ""))
            reach = Reach(reason) if self._clock.monotonic() < until else await self._dispatch.reach(route, head, Send)
            if reach.obstacle:
                reasons[route] = reach.obstacle
                should_retry |= reach.should_retry
                continue
            outcome = await self._try_route(reply, route, reach)
            if not isinstance(outcome, Outcome):
                return outcome
            reasons[route] = outcome.reason
            backoffs[route] = self._clock.monotonic() + self._timings.route_retry, outcome.reason
            if outcome.kind == "refused":
                refusal = outcome.reason
        if refusal:
            backoffs.clear()
            await self._fail_batch(reply, refusal)
            return 0
        if not (turn.is_under_way and await self._steer(reply, head, turn)):
            await self._explain_no_route(reply, head, turn, reasons, should_retry)
        return self._settings.sync.poll_interval

    async def _fail_batch(self, first: Reply, refusal: str) -> None:
        """Fail the replies that a route has refused, and hold those behind them, which may mean harm by themselves.

        Those that an earlier try may have delivered become unconfirmed again instead.
        """
        why, can_continue = await self._obstacles.offer_continue(first.chat_id, refusal)
        batch = (await self._store.inbox.find(first.id) or first).batch

        def fail(replies: list[Reply]) -> list[Reply]:
            refused = [each for each in replies if each.is_open and each.batch == batch]
            if retried := [each for each in refused if each.attempt.unconfirmed_count]:
                changed = [states.refuse_retry(each, f"{RETRY_REFUSED} {why}", can_continue) for each in retried]
            elif changed := states.fail_together(refused, refusal, self._clock.now()):
                reason = f"{why} {CONTINUE_TAKES_ALL}" if can_continue and len(changed) > 1 else why
                changed[0] = changed[0].with_note(reason=reason, can_continue=can_continue)
            changed_ids = {each.id for each in changed}
            behind = [each for each in replies if each.id >= first.id and each.id not in changed_ids]
            return [*changed, *states.hold_after_refusal(behind)]

        await self._store.inbox.change_several(first.chat_id, fail)

    async def _steer(self, reply: Reply, head: ChatHead, turn: Turn) -> bool:
        """Ask the running turn, and no later one, to make way for an urgent reply. Return whether a route can."""
        route, _ = await self._dispatch.choose(head, MakeWay)
        if route is None:
            return False
        if reply.hold.kind != "steering":
            outcome = await self._dispatch.run(route, head, MakeWay())
            if outcome.kind != "sent":
                return False
        self._steered[head.id] = route, reply.id
        self._obstacles.clear(head.id)
        await self._change(reply, partial(states.hold_for_steering, turn=turn))
        return True

    async def _explain_no_route(
        self, reply: Reply, head: ChatHead, turn: Turn, reasons: dict[str, str], should_retry: bool
    ) -> None:
        if self._directory.runs_process(head) or not reasons:  # one short cause, which is no matter of reach
            await self._obstacles.explain(reply, " ".join(reasons.values()) or NO_ROUTES, not should_retry)
        elif should_retry:
            await self._obstacles.explain(reply, BACK_SOON, is_dead_end=False)
        else:
            cause = AT_A_CARD if turn.asking and turn.asking.kind == "question" else OUT_OF_REACH
            details = [f"`{name}`: {why}" for name, why in reasons.items()]
            await self._obstacles.explain_unreachable(reply, cause, details)
        self._obstacles.continue_automatically(reply.id, head)

    def _find_gather_wait(self, reply: Reply, reach: Reach) -> float:
        """Return how long to wait for the rest of what the user is saying."""
        quiet, now = self._settings.delivery.gather_seconds, self._clock.now()
        if not quiet or reply.hold.confirmed_at:
            return 0
        latest = self._gathering_since.setdefault(reply.chat_id, now) + MAX_GATHER_SECONDS
        if reach.until:
            latest = min(latest, reach.until - CLOSING_SECONDS)
        return max(min(self._store.inbox.arrivals.find_wait(reply.chat_id, quiet), latest - now), 0)

    async def _try_route(self, reply: Reply, route: str, reach: Reach) -> Outcome | float:
        """Check a fresh read, and send. Return the outcome if the next route may try, or else when to look again."""
        chat_id = reply.chat_id
        if states.is_too_old(reply, self._settings.delivery.max_age_minutes, self._clock.now()):
            await self._change(reply, lambda latest: states.set_hold(latest, "old"))
            return 0
        if wait := self._find_gather_wait(reply, reach):
            return min(wait, self._settings.sync.poll_interval)
        async with self._app.continuations.lock(chat_id):  # a Continue that is pressed meanwhile waits for the outcome
            return await self._send_if_next(reply, route)

    async def _send_if_next(self, reply: Reply, route: str) -> Outcome | float:
        """Send the reply if a fresh read shows that it may go. Return as `_try_route` does."""
        chat_id = reply.chat_id
        view, latest = await self._chats.refresh(chat_id), self._chats.find_latest(chat_id)
        if view is None or view.is_partial or latest is None:
            await self._obstacles.explain(reply, UNREADABLE)
            return self._settings.sync.poll_interval
        turn = latest[1]
        if await self._apply_turn(chat_id) or not self._store.inbox.is_current(chat_id):
            return 0
        queue = self._store.inbox.open(chat_id)
        is_next = queue and states.choose_next(queue, turn).id == reply.id
        if not is_next or states.find_blocker(reply, turn, self._clock.now()):
            return 0
        return await self._send(reply, route, view, turn)

    async def _send(self, reply: Reply, route: str, view: ChatView, turn: Turn) -> Outcome | float:
        """Record the reply's batch as being sent, and hand it to the route. Return as `_try_route` does."""
        chat_id = reply.chat_id
        ids = await self._questions.list_batch(reply, turn)
        may_misaim = self._dispatch.routes[route].may_misaim

        def mark(replies: list[Reply]) -> list[Reply]:
            batch = [each for each in replies if each.id in ids]
            if not batch or batch[0].id != reply.id:
                return []
            marked = states.mark_batch_sending(batch, route, view, self._clock.now(), may_misaim)
            takes_notes = marked and not (turn.waits_on or marked[0].content.is_command)
            if takes_notes and (words := self._app.undo.add_notes(chat_id, marked[0].prompt)):
                marked[0] = marked[0].with_attempt(joined_text=words)  # which its receipt is compared with
            return marked

        sending = next(iter(await self._store.inbox.change_several(chat_id, mark)), None)
        if sending is None:
            return 0
        effect = find_effect_on_request(sending, sending.prompt, turn)
        command = Send(sending.prompt, states.should_interrupt(sending, turn), effect)
        outcome = await self._dispatch.run(route, view.head, command)
        log.info("Reply %s, by %s: %s. %s", reply.id, route, outcome.kind, outcome.reason)
        if outcome.kind in ("sent", "unknown"):
            deadline = self._clock.monotonic() + self._timings.receipt_wait
            self._in_flight[chat_id] = _InFlight(reply.id, route, deadline, outcome.reason or NO_RECEIPT)
            self._obstacles.clear(chat_id)
            self._gathering_since.pop(chat_id, None)
            return 0
        await self._store.inbox.change_batch(sending, states.mark_unsent)
        await self._dispatch.settle(route, chat_id)
        return outcome
