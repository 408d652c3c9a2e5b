"""What a notice must know beyond its chat (is the user away, can a reply or Stop get through), and away-time notes."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from bridge.base.live import Presence, Reach
from bridge.base.model import ChatHead
from bridge.daemon.context import CoreContext
from bridge.daemon.dispatch import Dispatch
from bridge.daemon.mirror.markdown import escape
from bridge.daemon.mirror.notices import Situation, is_away
from bridge.daemon.mirror.posts import Item, Post
from bridge.daemon.mirror.progress import StopOffer
from bridge.daemon.protocols import ENDED, Approve, Send, Stop, Turn
from bridge.daemon.replies.launches import is_being_launched
from bridge.daemon.store.database import ASKED_TO_STOP, AWAY

# --- What a notice has to know beyond its chat: whether the user is away, and whether their answer would get through.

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


# --- Whether a running turn's thread may offer Stop.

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


# --- What is done because the user is not at the desk: a note to the agent, and a last call before a chat is lost.

LAST_CALL = "<@{owner}> ⏰ **{title}** still waits for your answer, and goes out of reach <t:{until}:R>.\n> {gist}"


class Absence:
    """Tells the agent that the user is on a phone, and warns the user before a waiting chat goes out of reach."""

    def __init__(self, context: CoreContext, dispatch: Dispatch, situations: Situations) -> None:
        self._context, self._store, self._dispatch, self._situations = context, context.store, dispatch, situations

    def wants_note(self, chat_id: str, prompt: str | None) -> bool:
        """Return whether a chat's agent should be told that the user is on a phone.

        It does no I/O, since a hook waits.
        """
        context = self._context
        if not context.settings.delivery.tell_agent:
            return False
        if prompt is not None:
            is_reply = any(reply.state == "sending" for reply in self._store.inbox.open(chat_id))
            if is_reply or is_being_launched(self._store.facts, prompt, context.clock.now()):
                return True
        is_new = chat_id not in context.directory.heads and prompt is not None
        is_mirrored = context.directory.includes(chat_id) if is_new else context.directory.could_get_reply(chat_id)
        return is_mirrored and self._situations.seems_away()

    async def give_last_call(self, chat_id: str, until: float) -> None:
        """Warn once for each question that its chat goes out of reach at `until`, unless another route stays."""
        binding, fact = self._store.bindings.get_bound(chat_id), f"last call:{chat_id}"
        if binding is None or not binding.mirror.asked:
            return
        asked = binding.mirror.asked[-1]
        if asked.settled_at or self._store.facts.get(fact) == asked.key:
            return
        if binding.state.closed_by or self._store.inbox.open(chat_id) or not self._context.directory.includes(chat_id):
            return
        reaches = (await self._dispatch.list_reaches(self._context.directory.find_head(chat_id), Send)).values()
        if not any(each.obstacle is None and each.survives_lock and each.until is None for each in reaches):
            owner, title = self._context.settings.owner_id, escape(binding.title)
            text = LAST_CALL.format(owner=owner, title=title, until=int(until), gist=asked.gist)
            await self._store.outbox.add(chat_id, Item(f"last call:{asked.key}", (Post(text, pings=True),)))
        await self._store.facts.set(fact, asked.key)
