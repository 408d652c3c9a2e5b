"""Whether a running turn's thread may offer Stop."""

import asyncio
from dataclasses import dataclass

from bridge.base.live import Reach
from bridge.base.model import ChatHead
from bridge.daemon.context import CoreContext
from bridge.daemon.dispatch import Dispatch
from bridge.daemon.mirror.progress import StopOffer
from bridge.daemon.mirror.situations import LOOKUP_WAIT_SECONDS
from bridge.daemon.protocols import Stop
from bridge.daemon.store.facts import ASKED_TO_STOP
from bridge.daemon.turn import ENDED, Turn

POLLS_PER_LOOKUP = 3


@dataclass(slots=True)
class _StopLookup:
    prompt_id: str
    at: float
    task: asyncio.Task[tuple[str | None, Reach]]
    reach: Reach  # the last answer. Only a window is slow to give the first, and a window can stop a turn.


class Stops:
    """Asks the routes in the background, so that a busy window holds up no post."""

    def __init__(self, context: CoreContext, dispatch: Dispatch) -> None:
        self._context, self._dispatch = context, dispatch
        self._lookups: dict[str, _StopLookup] = {}

    async def find_offer(self, chat: ChatHead, turn: Turn) -> StopOffer:
        """Return whether a turn's progress shows a Stop button, says that a stop was asked for, or does neither."""
        facts, fact = self._context.store.facts, ASKED_TO_STOP + chat.id
        if turn.phase in ENDED:
            self._lookups.pop(chat.id, None)
            if facts.get(fact):
                await facts.set(fact, "")  # a prompt that is edited and sent again keeps its id
            return "none"
        if facts.get(fact) == turn.prompt_id:
            return "asked"
        reach = await self._find_reach(chat, turn.prompt_id)
        has_no_call_to_deny = reach.is_request and turn.waits_on is not None
        return "none" if reach.obstacle or has_no_call_to_deny else "button"

    async def _find_reach(self, chat: ChatHead, prompt_id: str) -> Reach:
        now, lookup = self._context.clock.monotonic(), self._lookups.get(chat.id)
        if lookup is None or lookup.prompt_id != prompt_id:
            lookup = self._lookups[chat.id] = _StopLookup(prompt_id, now, self._ask(chat), Reach())
            await asyncio.wait([lookup.task], timeout=LOOKUP_WAIT_SECONDS)
        if lookup.task.done():
            # One that has failed is made again, and its error is this chat's problem.
            del self._lookups[chat.id]
            lookup.reach, self._lookups[chat.id] = lookup.task.result()[1], lookup
            # A window that could stop this turn is not asked again, or its button would blink whenever it is busy.
            could_improve = lookup.reach.obstacle or lookup.reach.is_request
            if could_improve and now - lookup.at >= self._context.settings.sync.poll_interval * POLLS_PER_LOOKUP:
                lookup.at, lookup.task = now, self._ask(chat)
        return lookup.reach

    def _ask(self, chat: ChatHead) -> asyncio.Task[tuple[str | None, Reach]]:
        return asyncio.create_task(self._dispatch.choose(chat, Stop))
