"""What the daemon does by the clock, whatever its sources are doing."""

import itertools
import logging

from bridge.daemon.agents.editor.hooks.server import HookServer
from bridge.daemon.clock import SleepWatch
from bridge.daemon.context import CoreContext
from bridge.daemon.discord.overview import Overviews
from bridge.daemon.discord.session import DiscordSide
from bridge.daemon.mirror.archive import worth_keeping_active
from bridge.daemon.mirror.chats import Chats
from bridge.daemon.status.problems import describe_own_fault
from bridge.daemon.status.stalls import Stalls
from bridge.daemon.store.facts import LEARNT
from bridge.daemon.ticks import wait_for_tick
from bridge.daemon.vigil import Vigil
from bridge.daemon.workers import Workers

log = logging.getLogger(__name__)

PRUNE_SECONDS = 24 * 3600
BEATS_PER_REVIEW = 3  # of the problems and of staying awake, which are most of what an idle beat costs


class Heartbeat:
    """Beats once a poll interval: tells Discord of problems, checks the threads, and keeps the machine awake."""

    def __init__(
        self,
        context: CoreContext,
        sleep: SleepWatch,
        chats: Chats,
        hooks: HookServer,
        discord: DiscordSide,
        overviews: Overviews,
        stalls: Stalls,
        vigil: Vigil,
    ) -> None:
        self._context, self._sleep, self._hooks = context, sleep, hooks
        self._discord, self._overviews, self._stalls = discord, overviews, stalls
        self._vigil, self._pruned_at = vigil, 0.0
        self._stored_changes, self._has_trouble = 0, False
        # Apart from the beat, so that a program that hangs holds up no notice.
        self._jobs = {"staying awake": vigil.keep, "pruning": chats.prune_store, "noting": self._store_learnt}
        timings = context.timings
        self._asides = Workers("A chore", lambda name: self._jobs[name](), timings.retry_first, timings.retry_max)

    async def run(self) -> None:
        for count in itertools.count(1):
            try:
                await self._beat(count)
                self._context.problems.clear("heartbeat")
            except Exception as error:
                if self._context.problems.set("heartbeat", describe_own_fault(repr(error))):
                    log.exception("A check of the bridge failed")
            await wait_for_tick(self._context.settings.sync.poll_interval)

    async def close(self) -> None:
        await self._asides.close()
        await self._vigil.close()
        try:
            await self._store_learnt()
        except Exception as error:  # a store that cannot be written must not hold up a stop
            log.debug("What was last learnt of Cursor is not stored: %r", error)

    async def _beat(self, count: int) -> None:
        sync, now = self._context.settings.sync, self._context.clock.now()
        self._sleep.check()
        if count % BEATS_PER_REVIEW == 1:
            self._tell_of_problems()
            self._asides.wake("staying awake")
        self._overviews.tick(self._has_trouble)
        self._hooks.waits.note_ignored()
        if self._hooks.observations.changes != self._stored_changes:
            self._asides.wake("noting")
        if now - self._pruned_at > PRUNE_SECONDS:
            self._pruned_at = now
            self._asides.wake("pruning")
        if count % sync.archive_check_every == 0:
            heads = self._context.directory.list_heads()
            self._discord.check_threads(
                worth_keeping_active(heads, sync.keep_active_count, sync.keep_active_hours, now)
            )
        await self._stalls.look()

    def _tell_of_problems(self) -> None:
        problems, channel_id = self._context.problems.find_all(), self._context.settings.discord.channel_id
        self._has_trouble = any(problem.stops_mirroring for problem in problems)
        first_by_topic = {problem.topic: problem for problem in reversed(problems) if problem.topic}
        for topic, problem in first_by_topic.items():
            self._discord.announcer.announce(topic, channel_id, problem.notice or problem.text)

    async def _store_learnt(self) -> None:
        changes = self._hooks.observations.changes
        await self._context.store.facts.set(LEARNT, self._hooks.observations.dump())
        self._stored_changes = changes
