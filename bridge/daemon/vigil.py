"""Keeps chats in reach while the user is away: the machine stays awake, and a hook does not leave unannounced."""

import asyncio

from bridge.daemon.agents.editor.hooks.server import HookServer
from bridge.daemon.assembly import Core
from bridge.daemon.context import CoreContext
from bridge.daemon.machine import KeepAwake, blocks_chosen_sleep, is_on_battery
from bridge.daemon.store.facts import AWAY

BATTERY_SECONDS = 55 * 60  # for which a waiting hook keeps the machine awake, whatever its power
REVIEW_POLLS = 30  # between looks at the power and the threads
PRESENCE_LASTS_SECONDS = 150
LAST_CALL_SECONDS = 30 * 60  # before a hook leaves, but at most a quarter of its wait


class Vigil:
    def __init__(self, context: CoreContext, core: Core, hooks: HookServer) -> None:
        self._context, self._core, self._hooks = context, core, hooks
        self._awake = KeepAwake()
        self._stays_up, self._reviewed_at = False, float("-inf")

    async def keep(self) -> None:
        """Called every few heartbeats."""
        context, now = self._context, self._context.clock.now()
        is_busy = self._core.chats.has_live_turn() or now - self._hooks.waits.find_newest_start() < BATTERY_SECONDS
        if now - self._reviewed_at >= REVIEW_POLLS * context.settings.sync.poll_interval:
            self._reviewed_at = now
            await self._give_last_calls(now)
            self._stays_up = await self._should_stay_up(now)
        await self._awake.set(is_busy or self._stays_up)

    async def close(self) -> None:
        await self._awake.close()

    async def _should_stay_up(self, now: float) -> bool:
        """On mains power, while the user is away and a reply is to be expected."""
        context = self._context
        says_away = bool(context.store.facts.get(AWAY))
        if not (says_away or self._expects_reply(now)) or await asyncio.to_thread(is_on_battery):
            return False
        # Where only idle sleep is held off, staying awake changes nothing for someone at the desk.
        return not blocks_chosen_sleep() or await self._core.situations.is_away(PRESENCE_LASTS_SECONDS)

    def _expects_reply(self, now: float) -> bool:
        since = now - self._context.settings.delivery.hook_wait_minutes * 60
        recent = (each for each in self._context.store.bindings.all() if each.mirror.notice.posted_at > since)
        return bool(self._hooks.waiting_chats()) or any(not each.state.closed_by for each in recent)

    async def _give_last_calls(self, now: float) -> None:
        waits = self._hooks.waits
        for chat_id in waits.list_chats():
            if waiter := waits.find(chat_id):
                until = waits.predict_end(waiter)
                if until - now <= min(LAST_CALL_SECONDS, (until - waiter.since) / 4):
                    await self._core.absence.give_last_call(chat_id, until)
