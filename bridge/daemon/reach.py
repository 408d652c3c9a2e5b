"""Whether the user is away, and which chats a reply would get through to."""

import asyncio
import time
from dataclasses import dataclass
from typing import Self

import msgspec

from bridge.delivery.worker import Delivery
from bridge.desk.presence import read_presence
from bridge.editor.hooks import hooks_installed
from bridge.editor.windows import Companion
from bridge.model import ChatHead, ChatView, Presence
from bridge.routes.hook import HookRoute
from bridge.settings import Settings
from bridge.store.facts import AWAY
from bridge.store.store import Store
from bridge.sync.binding import Binding
from bridge.sync.notices import Reach, Situation, is_away
from bridge.sync.timings import Timings
from bridge.sync.turn import Turn, written
from bridge.sync.wording import digest

PRESENCE_LASTS = 3
LAUNCHES = "launches"  # a fact, so that a turn that ends after a restart still pings
MOST_LAUNCHES = 50
LAUNCH_SECONDS = 120


@dataclass(frozen=True, slots=True)
class Launch:
    """A prompt given to `/new`. Cursor may not tell us the chat's id, so it is known by words and time. Stored."""

    words: str
    at: float

    @classmethod
    def of(cls, prompt: str, at: float) -> Self:
        return cls(digest(*prompt.split()), at)

    def began(self, view: ChatView) -> bool:
        """Whether the chat's present turn is its first, and this prompt's."""
        prompts = [bubble for bubble in written(view.entries) if bubble.role == "user"]
        if len(view.prompts) != 1 or not prompts:
            return False
        sent = Launch.of(prompts[0].text, prompts[0].created_at or view.head.updated_at or 0)
        return sent.words == self.words and -1 <= sent.at - self.at < LAUNCH_SECONDS


class Reachability:
    def __init__(
        self,
        settings: Settings,
        store: Store,
        delivery: Delivery,
        hook: HookRoute,
        companion: Companion,
        timings: Timings,
    ) -> None:
        self._settings, self._store, self._timings = settings, store, timings
        self._delivery, self._hook, self._companion = delivery, hook, companion
        self._presence, self._presence_until = Presence(), 0.0
        self._looking = asyncio.Lock()  # turns that end together share one subprocess

    async def situation(self, view: ChatView, turn: Turn, began_in_discord: bool) -> Situation:
        obstacle = await self._companion.obstacle(view.head.workspace, "accept") if turn.needs_approval else None
        reach = Reach() if turn.needs_approval else await self.reach(view.head)
        began_in_discord = began_in_discord or self.was_launched(view)
        return Situation(self._settings.owner_id, await self.is_away(), began_in_discord, reach, obstacle)

    def was_launched(self, view: ChatView) -> bool:
        return len(view.prompts) == 1 and any(launch.began(view) for launch in self._launches())

    async def expect(self, launch: Launch) -> None:
        await self._store.facts.set(
            LAUNCHES, msgspec.json.encode([*self._launches(), launch][-MOST_LAUNCHES:]).decode()
        )

    def _launches(self) -> list[Launch]:
        return msgspec.json.decode(self._store.facts.get(LAUNCHES) or "[]", type=list[Launch])

    async def is_away(self) -> bool:
        says_away = bool(self._store.facts.get(AWAY))
        async with self._looking:
            if not says_away and time.monotonic() > self._presence_until:
                self._presence, self._presence_until = await read_presence(), time.monotonic() + PRESENCE_LASTS
        return is_away(self._presence, says_away, self._timings)

    async def reach(self, chat: ChatHead) -> Reach:
        route = await self._delivery.usable_route(chat)
        return Reach(route, self._hook.reachable_until(chat.id) if route == "hook" else None)

    async def out_of_reach(self) -> list[Binding]:
        """The open threads, most recent first, whose chat no reply will get to once the screen locks."""
        routes = {route.name: route for route in self._delivery.routes}
        if "desktop" in routes and await routes["desktop"].obstacle(None) is None:
            return []
        will_wait = "hook" in routes and self._settings.delivery.hook_wait_minutes > 0 and hooks_installed()

        def is_covered(binding: Binding) -> bool:
            is_at_work = binding.mirror.phase in ("running", "waiting") and "://" not in (binding.workspace or "")
            return self._hook.reachable_until(binding.chat_id) is not None or (will_wait and is_at_work)

        bindings = [b for b in self._store.bindings.all() if b.thread_id and self._settings.mirrors(b.workspace)]
        lost = [binding for binding in bindings if not binding.state.closed_by and not is_covered(binding)]
        return sorted(lost, key=lambda binding: -binding.posted_up_to)
