"""Turns a snapshot of a chat that has a thread into posts in the store."""

import asyncio
from dataclasses import replace

from bridge.base.live import ChatView
from bridge.daemon.context import CoreContext
from bridge.daemon.mirror.binding import Binding
from bridge.daemon.mirror.notices import add_notice, is_notice_due, retire_notice, skip_notice
from bridge.daemon.mirror.pictures import add_pictures
from bridge.daemon.mirror.plan import Plan, ShownItems
from bridge.daemon.mirror.planner import plan_thread
from bridge.daemon.mirror.situations import Situations
from bridge.daemon.mirror.stops import Stops
from bridge.daemon.replies.launches import was_launched
from bridge.daemon.replies.questions import record_questions
from bridge.daemon.turn import Turn


class Mirroring:
    """Stores a thread's posts: first what the agent said, then the notice that its turn has ended or waits."""

    def __init__(self, context: CoreContext, situations: Situations, stops: Stops) -> None:
        self._context, self._situations, self._stops = context, situations, stops

    async def update(self, binding: Binding, view: ChatView, turn: Turn, receipts: set[str], is_trusted: bool) -> bool:
        """Bring a thread up to date with its chat. Returns whether the view can be dropped."""
        store, timings, now = self._context.store, self._context.timings, self._context.clock.now()
        posted = binding.mirror.position.early_answers.get(turn.prompt_id)
        if posted and not turn.early_answer and now - posted.at < timings.gap_wait:
            turn = replace(turn, is_ahead=True)  # a restart has lost the early answer, and the disk is still behind it
        launch = turn.prompt_id if was_launched(store.facts, view) else None
        shown = ShownItems(*await store.outbox.read_items(binding.chat_id, view.start), receipts, launch)
        verbosity = binding.verbosity or self._context.settings.sync.verbosity
        stop = await self._stops.find_offer(view.head, turn)
        # Off the event loop, since a long catch-up has much to redact and split.
        plan = await asyncio.to_thread(
            plan_thread, view, turn, binding.mirror, shown, verbosity, now, timings, is_trusted, stop
        )
        await add_pictures(self._context, plan, view, turn, shown)
        if not turn.is_ahead:
            retire_notice(plan, view, turn, now, timings)
            if not is_trusted or binding.mirror.notice.skips_ending:
                skip_notice(plan, view, turn)
        plan.notice = replace(plan.notice, skips_ending=False)
        record_questions(plan, turn, shown.known, now)
        needs_notice = is_notice_due(plan, view, turn, now)
        is_holding = plan.is_holding or turn.is_ahead
        if needs_notice:
            # Prose goes first: learning the situation can take a while.
            await store.apply(binding, plan)
            plan = Plan(plan.mirror)
            began_in_discord = turn.prompt_id in receipts or launch is not None or turn.is_witnessed
            if situation := await self._situations.learn(view.head, turn, began_in_discord):
                add_notice(plan, binding, view, turn, situation, now, timings)
                record_questions(plan, turn, shown.known, now)
                needs_notice = False
        else:
            self._situations.abandon(binding.chat_id)
        is_pending = turn.is_open_ended or needs_notice or is_holding or plan.is_blocked or plan.notice.is_ping_pending
        plan.position = replace(plan.position, fingerprint="" if is_pending else view.fingerprint)
        await store.apply(binding, plan)
        return not is_pending
