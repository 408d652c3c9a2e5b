"""Brings the store up to date with one view of a chat that has a thread."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace

from bridge.daemon.source import Source
from bridge.model import ChatView
from bridge.settings import Settings
from bridge.store.store import Store
from bridge.sync import notices
from bridge.sync.binding import Binding
from bridge.sync.mirror import Plan, Thread, plan_thread
from bridge.sync.notices import Situation
from bridge.sync.questions import note_questions
from bridge.sync.timings import Timings
from bridge.sync.turn import Turn

AskSituation = Callable[[ChatView, Turn, bool], Awaitable[Situation]]

PATIENCE = 0.02  # every other chat waits meanwhile


class Mirroring:
    def __init__(
        self,
        settings: Settings,
        store: Store,
        source: Source,
        situation: AskSituation,
        was_launched: Callable[[ChatView], bool],
        timings: Timings,
    ) -> None:
        self._settings, self._store, self._source, self._timings = settings, store, source, timings
        self._situation, self._was_launched = situation, was_launched
        self._asking: dict[str, tuple[Turn, asyncio.Future[Situation]]] = {}

    async def update(self, binding: Binding, view: ChatView, turn: Turn, receipts: set[str], is_trusted: bool) -> bool:
        """True when nothing more will happen until the chat changes."""
        store, timings, now = self._store, self._timings, time.time()
        launch = turn.prompt_id if self._was_launched(view) else None
        thread = Thread(*await store.outbox.known(binding.chat_id, view.start), receipts, launch)
        verbosity = binding.verbosity or self._settings.sync.verbosity
        # Off the event loop, since a long catch-up has much to redact and split.
        plan = await self._source.call(
            lambda: plan_thread(view, turn, binding.mirror, thread, verbosity, now, timings, is_trusted)
        )
        if not turn.is_ahead:
            notices.retire_notice(plan, view, turn, now, timings)
            if not is_trusted or binding.mirror.is_old_news:
                notices.pass_over_notice(plan, view, turn)
        plan.mirror = replace(plan.mirror, is_old_news=False)
        note_questions(plan, turn, thread.known, now)
        is_due, is_holding = notices.is_due(plan, view, turn), plan.is_holding
        if is_due:
            # Prose goes first: learning the situation can take a while.
            await store.apply(binding, plan)
            plan = Plan(plan.mirror)
            if situation := await self._learn_situation(view, turn, turn.prompt_id in receipts):
                notices.add_notice(plan, binding, view, turn, situation, now, timings)
                note_questions(plan, turn, thread.known, now)
                is_due = False
        elif abandoned := self._asking.pop(binding.chat_id, None):
            abandoned[1].cancel()
        is_live = turn.phase == "running" or turn.needs_approval  # a restart of Cursor ends either, and writes no row
        owes_more = is_due or is_holding or plan.is_blocked or plan.mirror.owes_ping
        is_pending = is_live or owes_more or not turn.is_settled
        plan.mirror = replace(plan.mirror, fingerprint="" if is_pending else view.fingerprint)
        await store.apply(binding, plan)
        return not is_pending

    async def _learn_situation(self, view: ChatView, turn: Turn, began_in_discord: bool) -> Situation | None:
        """None while the desktop or a route is slow to answer. The next poll asks again."""
        asked_for, asking = self._asking.pop(view.head.id, (None, None))
        if asking is None or asked_for != turn:
            asking = asyncio.ensure_future(self._situation(view, turn, began_in_discord))
        await asyncio.wait([asking], timeout=PATIENCE)
        if asking.done():
            return asking.result()
        self._asking[view.head.id] = turn, asking
        return None
