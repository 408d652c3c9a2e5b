"""What a notice must know beyond its chat (is the user away, can a reply or Stop get through), and away-time notes."""

import asyncio
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from bridge.base.head import ChatHead
from bridge.base.workspace import Workspace
from bridge.daemon.mirror.markdown import escape
from bridge.daemon.mirror.notices import Situation, is_away
from bridge.daemon.mirror.posts import Item, Post
from bridge.daemon.mirror.progress import StopOffer
from bridge.daemon.mirror.takeover import has_provider_failed
from bridge.daemon.protocols import ENDED, Approve, Presence, Reach, Send, Stop, Turn
from bridge.daemon.replies.new_chats import is_being_launched
from bridge.daemon.store.database import ASKED_TO_STOP, AWAY

if TYPE_CHECKING:
    from bridge.daemon.app import App


PRESENCE_LASTS_SECONDS = 3
PRESENCE_REFRESH_SECONDS = 60  # while hooks ask, since each reading costs a process
PRESENCE_STALE_SECONDS = 90
LOOKUP_WAIT_SECONDS = 0.02  # the source's other chats wait meanwhile

POLLS_PER_LOOKUP = 3
LAST_CALL = "<@{owner}> ⏰ **{title}** still waits for your answer, and goes out of reach <t:{until}:R>.\n> {gist}"


@dataclass(slots=True)
class _StopLookup:
    prompt_id: str
    at: float
    task: asyncio.Task[tuple[str | None, Reach]]
    # The last answer. Only a window is slow to give the first, and a window can stop a turn.
    can_stop: bool = True
    is_request: bool = False


class Situations:
    """Finds out whether the user is away and what could reach a chat, in the background, since both can be slow."""

    def __init__(self, app: "App") -> None:
        self._app, self._store, self._dispatch = app, app.store, app.dispatch
        self._presence, self._read_at = Presence(), float("-inf")
        self._refresh: asyncio.Task[bool] | None = None
        self._looking = asyncio.Lock()  # turns that end together share one subprocess
        self._lookups: dict[str, tuple[Turn, asyncio.Task[Situation]]] = {}
        self._stop_lookups: dict[str, _StopLookup] = {}

    async def learn(self, chat: ChatHead, turn: Turn, began_in_discord: bool) -> Situation | None:
        """Look up the situation for a turn's notice. Return None if that is slow: ask again later, or `abandon` it."""
        asked_for, lookup = self._lookups.pop(chat.id, (None, None))
        if lookup is None or asked_for != turn:
            lookup = asyncio.create_task(self._look_up(chat, turn, began_in_discord))
        await asyncio.wait([lookup], timeout=LOOKUP_WAIT_SECONDS)
        if lookup.done():
            return lookup.result()
        self._lookups[chat.id] = turn, lookup
        lookup.add_done_callback(lambda done: None if done.cancelled() else self._app.chats.revisits.wake(chat.id))
        return None

    def abandon(self, chat_id: str) -> None:
        """Cancel a chat's unfinished lookup, if it has one."""
        if abandoned := self._lookups.pop(chat_id, None):
            abandoned[1].cancel()

    async def _look_up(self, chat: ChatHead, turn: Turn, began_in_discord: bool) -> Situation:
        name, reach = await self._dispatch.choose(chat, Approve if turn.needs_approval else Send)
        is_proven = name is None or self._dispatch.routes[name].is_deadline_proven(chat)
        is_settled_here = reach.obstacle is None and (turn.runs_process or turn.waits_on is None)
        can_continue = not is_settled_here and (await self._dispatch.reach_by_continuing(chat)).obstacle is None
        recipient_id = self._app.teammates.find_recipient(chat.id)
        situation = Situation(recipient_id, await self.is_away(), began_in_discord, reach, can_continue)
        if has_provider_failed(turn) and chat.workspace and not Workspace(chat.workspace).is_remote:
            situation = replace(situation, other_agents=tuple(await self._app.headless.list_others(chat)))
        if name is None:
            return situation
        route = self._dispatch.routes[name]
        return replace(
            situation,
            survives_lock=route.survives_lock,
            can_answer_question=route.can_answer_question,
            is_deadline_proven=is_proven,
        )

    def seems_away(self) -> bool:
        """Return at once whether the last reading shows the user away, and renew it if it is old.

        A desktop that cannot tell counts as present.
        """
        age = self._app.clock.monotonic() - self._read_at
        if age > PRESENCE_REFRESH_SECONDS and (self._refresh is None or self._refresh.done()):
            self._refresh = asyncio.create_task(self.is_away())
        is_idle = (self._presence.idle_seconds or 0) >= self._app.timings.idle_away
        has_left = age < PRESENCE_STALE_SECONDS and (is_idle or bool(self._presence.is_locked))
        return has_left or bool(self._app.store.facts.get(AWAY))

    async def is_away(self, max_age: float = PRESENCE_LASTS_SECONDS) -> bool:
        """Return whether the user is away, reading the desktop unless that was done within `max_age` seconds."""
        clock, says_away = self._app.clock, bool(self._app.store.facts.get(AWAY))
        async with self._looking:
            if not says_away and clock.monotonic() - self._read_at > max_age:
                self._presence = await self._app.read_presence()
                self._read_at = clock.monotonic()
        return is_away(self._presence, says_away, self._app.timings)

    async def find_stop_offer(self, chat: ChatHead, turn: Turn) -> StopOffer:
        """Return whether a turn's progress shows a Stop button, says that a stop was asked for, or does neither."""
        facts, fact = self._app.store.facts, ASKED_TO_STOP + chat.id
        if turn.phase in ENDED:
            self._stop_lookups.pop(chat.id, None)
            if facts.get(fact):
                await facts.set(fact, "")  # a prompt that is edited and sent again keeps its id
            return "none"
        if facts.get(fact) == turn.prompt_id:
            return "asked"
        lookup = await self._find_stop_route(chat, turn.prompt_id)
        has_no_call_to_deny = lookup.is_request and turn.waits_on is not None
        return "button" if lookup.can_stop and not has_no_call_to_deny else "none"

    async def _find_stop_route(self, chat: ChatHead, prompt_id: str) -> _StopLookup:
        now, lookup = self._app.clock.monotonic(), self._stop_lookups.get(chat.id)
        if lookup is None or lookup.prompt_id != prompt_id:
            lookup = self._stop_lookups[chat.id] = _StopLookup(prompt_id, now, self._ask_for_stop(chat))
            await asyncio.wait([lookup.task], timeout=LOOKUP_WAIT_SECONDS)
        if lookup.task.done():
            # One that has failed is made again, and its error is this chat's problem.
            del self._stop_lookups[chat.id]
            route, _ = lookup.task.result()
            self._stop_lookups[chat.id] = lookup
            lookup.can_stop, lookup.is_request = route is not None, self._dispatch.is_request(route, Stop)
            # A window that could stop this turn is not asked again, or its button would blink whenever it is busy.
            could_improve = lookup.is_request or not lookup.can_stop
            if could_improve and now - lookup.at >= self._app.settings.sync.poll_interval * POLLS_PER_LOOKUP:
                lookup.at, lookup.task = now, self._ask_for_stop(chat)
        return lookup

    def _ask_for_stop(self, chat: ChatHead) -> asyncio.Task[tuple[str | None, Reach]]:
        return asyncio.create_task(self._dispatch.choose(chat, Stop))

    def wants_note(self, chat_id: str, prompt: str | None) -> bool:
        """Return whether a chat's agent should be told that the user is on a phone.

        It does no I/O, since a hook waits.
        """
        app = self._app
        if not app.settings.delivery.tell_agent:
            return False
        if prompt is not None:
            is_reply = any(reply.state == "sending" for reply in self._store.inbox.open(chat_id))
            if is_reply or is_being_launched(self._store.facts, prompt, app.clock.now()):
                return True
        is_new = chat_id not in app.directory.heads and prompt is not None
        is_mirrored = app.directory.includes(chat_id) if is_new else app.directory.could_get_reply(chat_id)
        return is_mirrored and self.seems_away()

    async def give_last_call(self, chat_id: str, until: float) -> None:
        """Warn once for each question that its chat goes out of reach at `until`, unless another route stays."""
        binding, fact = self._store.bindings.get_bound(chat_id), f"last call:{chat_id}"
        if binding is None or not binding.mirror.asked:
            return
        asked = binding.mirror.asked[-1]
        if asked.settled_at or self._store.facts.get(fact) == asked.key:
            return
        if binding.state.closed_by or self._store.inbox.open(chat_id) or not self._app.directory.includes(chat_id):
            return
        reaches = await self._dispatch.list_lockproof_reaches(self._app.directory.find_head(chat_id))
        if all(reach.until for reach in reaches):
            owner, title = self._app.teammates.find_recipient(chat_id), escape(binding.title)
            text = LAST_CALL.format(owner=owner, title=title, until=int(until), gist=asked.gist)
            await self._store.outbox.add(chat_id, Item(f"last call:{asked.key}", (Post(text, pings=True),)))
        await self._store.facts.set(fact, asked.key)
