"""Turns a snapshot of a chat that has a thread into posts in the store."""

import asyncio
from dataclasses import replace

from bridge.core.context import CoreContext
from bridge.core.launches import was_launched
from bridge.core.pictures import add_pictures
from bridge.core.situations import Situations
from bridge.core.stops import Stops
from bridge.live import ChatView
from bridge.sync import notices
from bridge.sync.binding import Binding
from bridge.sync.mirror import plan_thread
from bridge.sync.plan import Plan, Shown
from bridge.sync.questions import note_questions
from bridge.sync.turn import Turn


class Mirroring:
    """Applies the rules of `sync/`: first what the agent said, then the notice that its turn has ended or waits."""

    def __init__(self, context: CoreContext, situations: Situations, stops: Stops) -> None:
        self._context, self._situations, self._stops = context, situations, stops

    async def update(self, binding: Binding, view: ChatView, turn: Turn, receipts: set[str], is_trusted: bool) -> bool:
        """Bring a thread up to date with its chat. Returns whether the view can be dropped."""
        store, timings, now = self._context.store, self._context.timings, self._context.clock.now()
        heard = binding.mirror.heard.get(turn.prompt_id)
        if heard and not turn.heard_answer and now - heard.at < timings.gap_wait:
            turn = replace(turn, is_ahead=True)  # a restart has lost the hook's word, and the disk is still behind it
        launch = turn.prompt_id if was_launched(store.facts, view) else None
        shown = Shown(*await store.outbox.known(binding.chat_id, view.start), receipts, launch)
        verbosity = binding.verbosity or self._context.settings.sync.verbosity
        stop = await self._stops.find_offer(view.head, turn)
        # Off the event loop, since a long catch-up has much to redact and split.
        plan = await asyncio.to_thread(
            plan_thread, view, turn, binding.mirror, shown, verbosity, now, timings, is_trusted, stop
        )
        await add_pictures(self._context, plan, view, turn, shown)
        if not turn.is_ahead:
            notices.retire_notice(plan, view, turn, now, timings)
            if not is_trusted or binding.mirror.is_old_news:
                notices.pass_over_notice(plan, view, turn)
        plan.mirror = replace(plan.mirror, is_old_news=False)
        note_questions(plan, turn, shown.known, now)
        is_due, is_holding = notices.is_due(plan, view, turn, now), plan.is_holding or turn.is_ahead
        if is_due:
            # Prose goes first: learning the situation can take a while.
            await store.apply(binding, plan)
            plan = Plan(plan.mirror)
            began_in_discord = turn.prompt_id in receipts or launch is not None or turn.is_witnessed
            if situation := await self._situations.learn(view.head, turn, began_in_discord):
                notices.add_notice(plan, binding, view, turn, situation, now, timings)
                note_questions(plan, turn, shown.known, now)
                is_due = False
        else:
            self._situations.abandon(binding.chat_id)
        is_pending = turn.is_open_ended or is_due or is_holding or plan.is_blocked or plan.mirror.owes_ping
        plan.mirror = replace(plan.mirror, fingerprint="" if is_pending else view.fingerprint)
        await store.apply(binding, plan)
        return not is_pending
