"""What a notice has to know beyond its chat: whether the user is away, and whether their answer would get through."""

import asyncio
from collections.abc import Awaitable, Callable

from bridge.base.live import Presence
from bridge.base.model import ChatHead
from bridge.daemon.context import CoreContext
from bridge.daemon.dispatch import Dispatch
from bridge.daemon.mirror.notices import Situation, is_away
from bridge.daemon.protocols import Approve, Send
from bridge.daemon.store.facts import AWAY
from bridge.daemon.turn import Turn

PRESENCE_LASTS_SECONDS = 3
PRESENCE_REFRESH_SECONDS = 60  # while hooks ask, since each reading costs a process
PRESENCE_STALE_SECONDS = 90
LOOKUP_WAIT_SECONDS = 0.02  # the source's other chats wait meanwhile

ReadPresence = Callable[[], Awaitable[Presence]]


class Situations:
    """Asks the desktop and the routes in the background, since either can be slow to answer."""

    def __init__(self, context: CoreContext, dispatch: Dispatch, read_presence: ReadPresence) -> None:
        self._context, self._dispatch, self._read_presence = context, dispatch, read_presence
        self._presence, self._read_at = Presence(), float("-inf")
        self._refresh: asyncio.Task[bool] | None = None
        self._looking = asyncio.Lock()  # turns that end together share one subprocess
        self._lookups: dict[str, tuple[Turn, asyncio.Task[Situation]]] = {}
        self.on_lookup_done: Callable[[str], None] = lambda _: None  # called with the chat's id

    async def learn(self, chat: ChatHead, turn: Turn, began_in_discord: bool) -> Situation | None:
        """Look up the situation for a turn's notice. Return None if that is slow: ask again later, or `abandon` it."""
        asked_for, lookup = self._lookups.pop(chat.id, (None, None))
        if lookup is None or asked_for != turn:
            lookup = asyncio.create_task(self._look_up(chat, turn, began_in_discord))
        await asyncio.wait([lookup], timeout=LOOKUP_WAIT_SECONDS)
        if lookup.done():
            return lookup.result()
        self._lookups[chat.id] = turn, lookup
        lookup.add_done_callback(lambda done: done.cancelled() or self.on_lookup_done(chat.id))
        return None

    def abandon(self, chat_id: str) -> None:
        """Cancel a chat's unfinished lookup, if it has one."""
        if abandoned := self._lookups.pop(chat_id, None):
            abandoned[1].cancel()

    async def _look_up(self, chat: ChatHead, turn: Turn, began_in_discord: bool) -> Situation:
        _, reach = await self._dispatch.choose(chat, Approve if turn.needs_approval else Send)
        is_settled_here = reach.obstacle is None and (turn.is_witnessed or turn.waits_on is None)
        can_continue = not is_settled_here and (await self._dispatch.reach_by_continuing(chat)).obstacle is None
        return Situation(self._context.settings.owner_id, await self.is_away(), began_in_discord, reach, can_continue)

    def seems_away(self) -> bool:
        """Return at once whether the last reading shows the user away, and renew it if it is old.

        A desktop that cannot tell counts as present.
        """
        age = self._context.clock.monotonic() - self._read_at
        if age > PRESENCE_REFRESH_SECONDS and (self._refresh is None or self._refresh.done()):
            self._refresh = asyncio.create_task(self.is_away())
        is_idle = (self._presence.idle_seconds or 0) >= self._context.timings.idle_away
        has_left = age < PRESENCE_STALE_SECONDS and (is_idle or bool(self._presence.is_locked))
        return has_left or bool(self._context.store.facts.get(AWAY))

    async def is_away(self, max_age: float = PRESENCE_LASTS_SECONDS) -> bool:
        """Return whether the user is away, reading the desktop unless that was done within `max_age` seconds."""
        clock, says_away = self._context.clock, bool(self._context.store.facts.get(AWAY))
        async with self._looking:
            if not says_away and clock.monotonic() - self._read_at > max_age:
                self._presence = await self._read_presence()
                self._read_at = clock.monotonic()
        return is_away(self._presence, says_away, self._context.timings)
