"""What the daemon does by the clock: it keeps chats in reach while the user is away, and notices an upgrade."""

import asyncio
import itertools
import logging
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from bridge.daemon.machine import KeepAwake, blocks_chosen_sleep, is_on_battery
from bridge.daemon.mirror.binding import worth_keeping_active
from bridge.daemon.status.health import Stalls
from bridge.daemon.status.report import Problem, describe_own_fault
from bridge.daemon.store.database import AWAY, LEARNT
from bridge.daemon.workers import Workers, wait_for_tick

if TYPE_CHECKING:
    from bridge.daemon.app import App


log = logging.getLogger(__name__)


BATTERY_SECONDS = 55 * 60  # for which a waiting hook keeps the machine awake, whatever its power
REVIEW_POLLS = 30  # between looks at the power and the threads
PRESENCE_LASTS_SECONDS = 150
LAST_CALL_SECONDS = 30 * 60  # before a hook leaves, but at most a quarter of its wait


PRUNE_SECONDS = 24 * 3600
BEATS_PER_REVIEW = 3  # of the problems and of staying awake, which are most of what an idle beat costs


class Heartbeat:
    """Beats once a poll interval: announces problems, checks the threads, and keeps the machine awake."""

    def __init__(self, app: "App") -> None:
        self._app, self._hooks = app, app.hooks
        self._stalls, self._awake = Stalls(app), KeepAwake()
        self._stays_up, self._reviewed_at, self._pruned_at = False, float("-inf"), 0.0
        self._stored_changes, self._has_trouble = 0, False
        # Apart from the beat, so that a program that hangs holds up no notice.
        jobs = {"staying awake": self._keep_awake, "pruning": app.chats.prune_store, "noting": self._store_learnt}
        timings = app.timings
        self._background_jobs = Workers("A chore", lambda name: jobs[name](), timings.retry_first, timings.retry_max)

    async def run(self) -> None:
        """Beat until cancelled. A beat that fails is a problem until one succeeds."""
        for count in itertools.count(1):
            try:
                await self._beat(count)
                self._app.problems.clear("heartbeat")
            except Exception as error:
                if self._app.problems.set("heartbeat", describe_own_fault(repr(error))):
                    log.exception("A check of the bridge failed")
            await wait_for_tick(self._app.settings.sync.poll_interval)

    async def close(self) -> None:
        """Stop the background jobs, let the machine sleep, and store what was learnt of Cursor."""
        await self._background_jobs.close()
        await self._awake.close()
        try:
            await self._store_learnt()
        except Exception as error:  # a store that cannot be written must not hold up a stop
            log.debug("What was last learnt of Cursor is not stored: %r", error)

    async def _beat(self, count: int) -> None:
        sync, now = self._app.settings.sync, self._app.clock.now()
        self._app.sleep.check()
        if count % BEATS_PER_REVIEW == 1:
            self._announce_problems()
            self._background_jobs.wake("staying awake")
        self._app.overviews.tick(self._has_trouble)
        self._hooks.waits.note_ignored()
        if self._hooks.observations.changes != self._stored_changes:
            self._background_jobs.wake("noting")
        if now - self._pruned_at > PRUNE_SECONDS:
            self._pruned_at = now
            self._background_jobs.wake("pruning")
        if count % sync.archive_check_every == 0:
            heads = self._app.directory.list_heads()
            self._app.discord.check_threads(
                worth_keeping_active(heads, sync.keep_active_count, sync.keep_active_hours, now)
            )
        await self._stalls.look()

    def _announce_problems(self) -> None:
        problems, channel_id = self._app.problems.find_all(), self._app.settings.discord.channel_id
        self._has_trouble = any(problem.stops_mirroring for problem in problems)
        first_by_topic = {problem.topic: problem for problem in reversed(problems) if problem.topic}
        for topic, problem in first_by_topic.items():
            self._app.discord.announcer.announce(topic, channel_id, problem.notice or problem.text)

    async def _store_learnt(self) -> None:
        changes = self._hooks.observations.changes
        await self._app.store.facts.set(LEARNT, self._hooks.observations.dump())
        self._stored_changes = changes

    async def _keep_awake(self) -> None:
        """Keep the machine awake while a turn or a reply needs it, and warn of chats that go out of reach."""
        app, now = self._app, self._app.clock.now()
        is_busy = self._app.chats.has_live_turn() or now - self._hooks.waits.find_newest_start() < BATTERY_SECONDS
        if now - self._reviewed_at >= REVIEW_POLLS * app.settings.sync.poll_interval:
            self._reviewed_at = now
            await self._give_last_calls(now)
            self._stays_up = await self._should_stay_up(now)
        await self._awake.set(is_busy or self._stays_up)

    async def _should_stay_up(self, now: float) -> bool:
        """Return whether to stay awake with no turn running: on mains power, while a reply is to be expected."""
        app = self._app
        says_away = bool(app.store.facts.get(AWAY))
        if not (says_away or self._expects_reply(now)) or await asyncio.to_thread(is_on_battery):
            return False
        # Where only idle sleep is held off, staying awake changes nothing for someone at the desk.
        return not blocks_chosen_sleep() or await self._app.situations.is_away(PRESENCE_LASTS_SECONDS)

    def _expects_reply(self, now: float) -> bool:
        since = now - self._app.settings.delivery.hook_wait_minutes * 60
        recent = (each for each in self._app.store.bindings.all() if each.mirror.notice.posted_at > since)
        return bool(self._hooks.waits.list_chats()) or any(not each.state.closed_by for each in recent)

    async def _give_last_calls(self, now: float) -> None:
        waits = self._hooks.waits
        for chat_id in waits.list_chats():
            if waiter := waits.find(chat_id):
                until = waits.predict_end(waiter)
                if until - now <= min(LAST_CALL_SECONDS, (until - waiter.since) / 4):
                    await self._app.situations.give_last_call(chat_id, until)


PACKAGE = Path(__file__).parent.parent
LOOK_SECONDS = 300
UPGRADED = (
    "cursor-bridge was updated or removed while it ran, so this is still the earlier version. "
    "Run `cursor-bridge service restart`, or stop it and start it again."
)


class UpgradeWatch:
    """Notices that the program's files have changed under the daemon. The version number may not have."""

    def __init__(self) -> None:
        self._started_with, self._looked_at = _stamp_files(), time.monotonic()
        self._is_upgraded = False

    def look(self, unless_within: float = LOOK_SECONDS) -> None:
        """Compare the files again, unless that was done within so many seconds."""
        if time.monotonic() - self._looked_at >= unless_within:
            self._is_upgraded, self._looked_at = _stamp_files() != self._started_with, time.monotonic()

    def find_problems(self) -> Iterator[Problem]:
        """Yield a problem if the program was updated or removed."""
        self.look()
        if self._is_upgraded:
            yield Problem(UPGRADED)


def _stamp_files() -> int | None:
    paths = (os.path.join(top, name) for top, _, names in os.walk(PACKAGE) for name in names if name.endswith(".py"))
    try:
        return hash(frozenset((path, os.path.getmtime(path)) for path in paths))
    except OSError:  # an installer is at work
        return None
