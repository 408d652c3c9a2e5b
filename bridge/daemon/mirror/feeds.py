"""Runs the sources, each apart from the others, and hands their events to `Chats`."""

import asyncio
import logging
from collections.abc import Mapping, Sequence

from bridge.daemon.context import CoreContext
from bridge.daemon.mirror.chats import Chats
from bridge.daemon.protocols import Event, Source
from bridge.daemon.status.problems import describe_own_fault
from bridge.daemon.ticks import wait_for_tick

log = logging.getLogger(__name__)


async def follow_sources(context: CoreContext, sources: Mapping[str, Source], chats: Chats) -> None:
    """Run every source, and revisit its pending updates, until cancelled."""
    async with asyncio.TaskGroup() as group:
        for name, source in sources.items():
            group.create_task(_keep_running(context, name, source, chats))
            group.create_task(_keep_revisiting(context, name, source, chats))


async def _keep_running(context: CoreContext, name: str, source: Source, chats: Chats) -> None:
    """Run a source, and restart it when it fails. The failure is a problem until it emits events again."""
    key, backoff = f"source:{name}", context.timings.retry_first

    async def emit(events: Sequence[Event]) -> None:
        context.problems.clear(key)
        await chats.take(name, events)

    while True:
        try:
            return await source.run(emit)
        except Exception as error:
            if context.problems.set(key, describe_own_fault(f"The {name} source failed: {error!r}")):
                log.exception("The %s source failed, and will be started again", name)
        await asyncio.sleep(backoff)
        backoff = min(backoff * 2, context.timings.retry_max)


async def _keep_revisiting(context: CoreContext, name: str, source: Source, chats: Chats) -> None:
    """Retry a source's pending updates once a poll.

    Time alone can change a thread: a wait for a name or a missing bubble ends, or a ping falls due.
    """
    while True:
        await chats.wait_for_pending_update(name)
        await wait_for_tick(context.settings.sync.poll_interval)
        if source.find_condition().is_current:
            await chats.revisit(name)
